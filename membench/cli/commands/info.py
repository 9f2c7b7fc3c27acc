"""membench info"""

from __future__ import annotations

import json
from pathlib import Path

import click

from membench.cli.output import FOR_PEOPLE, format_option, print_frame
from membench.errors import BadInput
from membench.machine import Machine, prefetchers, read_machine
from membench.schema.units import format_cpus


@click.command("info")
@click.option("--sysroot", type=Path, metavar="DIR", help="Read a copy of another machine's /sys and /proc.")
@click.option(
    "--check-counters", is_flag=True, help="Run kernels with known counts and compare the counters."
)
@click.option("--restore-prefetchers", is_flag=True, help="Undo what a killed --prefetchers run left behind.")
@format_option
def command(
    sysroot: Path | None, check_counters: bool, restore_prefetchers: bool, output_format: str
) -> None:
    """CPUs, caches, nodes, limits, instruction sets and counters."""
    from membench.cli import machine_summary

    machine = read_machine(sysroot)
    if restore_prefetchers:
        restored = prefetchers.restore_leftover(machine)
        done = f"restored the prefetchers of CPU {format_cpus(restored)}"
        click.echo(done if restored else "no run has left the prefetchers switched", err=True)
        if not check_counters:
            return
    if message := prefetchers.leftover(machine.root):
        click.echo(f"warning: {message}", err=True)
    if check_counters:
        if not machine.live:
            raise BadInput("--check-counters measures this machine, not a capture: drop --sysroot")
        _check_counters(machine, output_format)
    elif output_format == "json":
        click.echo(json.dumps(machine_summary.as_json(machine), indent=2))
    elif output_format == "csv":
        print_frame(machine_summary.cpu_frame(machine), "csv")
    else:
        machine_summary.print_overview(machine, output_format)


def _check_counters(machine: Machine, output_format: str) -> None:
    from membench.suite.counters.self_test import check_counters, conclusion

    results = check_counters(machine)
    if output_format in FOR_PEOPLE:
        # One cause is usually behind every counter that is absent; the conclusion gives it once.
        print_frame(results[results["verdict"] != "not counted"].drop(columns="note"), output_format)
    else:
        print_frame(results, output_format)
    for line in conclusion(results):
        click.echo(line, err=True)
