"""membench info"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from membench.cli.output import FOR_PEOPLE, format_option, is_verbose, print_frame, print_text
from membench.cli.reporting import note
from membench.counters.listing import list_counters
from membench.counters.names import SOFTWARE
from membench.errors import BadInput, Unavailable
from membench.lazy import pd
from membench.machine import Machine, prefetchers, read_machine
from membench.machine.reserved_pages import free_reserved_pages
from membench.native_library import library
from membench.schema.isas import VECTOR_ISAS
from membench.schema.units import counted, format_cpus, format_size
from membench.schema.warnings import WARNINGS
from membench.suite.counters.self_test import check_counters, conclusion

_X86_MATRIX_FEATURES = ("avx512_bf16", "avx512_vnni", "amx_bf16", "amx_int8", "amx_fp16")
_MATRIX_FEATURES = (*_X86_MATRIX_FEATURES, "asimddp", "bf16", "i8mm")
_LINE_FEATURES = ("clflush", "clflushopt", "clwb", "3dnowprefetch")


@click.command("info")
@click.option("--sysroot", type=Path, metavar="DIR", help="Read a copy of another machine's /sys and /proc.")
@click.option("--check-counters", is_flag=True, help="Test the counters on kernels with known counts.")
@click.option("--restore-prefetchers", is_flag=True, help="Undo what a killed --prefetchers run left behind.")
@format_option
def command(
    sysroot: Path | None, check_counters: bool, restore_prefetchers: bool, output_format: str
) -> None:
    """CPUs, caches, nodes, limits, instruction sets and counters."""
    machine = read_machine(sysroot)
    if restore_prefetchers:
        restored = prefetchers.restore_leftover(machine)
        done = f"restored the prefetchers of CPU {format_cpus(restored)}"
        note(done if restored else "no run has left the prefetchers switched")
        if not check_counters:
            return
    if message := prefetchers.leftover(machine.root):
        note(f"warning: {message}")
    if check_counters:
        if not machine.live:
            raise BadInput("--check-counters measures this machine, not a capture: drop --sysroot")
        _check_counters(machine, output_format)
    elif output_format == "json":
        click.echo(json.dumps(_as_json(machine), indent=2))
    elif output_format == "csv":
        print_frame(_cpu_frame(machine), "csv")
    else:
        for part in _overview(machine):
            print_text(part if isinstance(part, str) else "", output_format)
            if not isinstance(part, str):
                print_frame(part, output_format)


def _check_counters(machine: Machine, output_format: str) -> None:
    results = check_counters(machine)
    if output_format in FOR_PEOPLE:
        # One cause is usually behind every counter that is absent; the conclusion gives it once.
        print_frame(results[results["verdict"] != "not counted"].drop(columns="note"), output_format)
    else:
        print_frame(results, output_format)
    for line in conclusion(results):
        note(line)


def _as_json(machine: Machine) -> dict[str, Any]:
    summary = machine.describe()
    del summary["online_cpus"]
    return summary | {
        "cpus": [{"cpu": c.cpu, "core": c.core, "package": c.package, "node": c.node} for c in machine.cpus],
        "allowed_cpus": machine.allowed_cpus,
        "caches": [asdict(cache) for cache in machine.caches],
        "nodes": [node.id for node in machine.nodes],
        "node_details": [asdict(node) for node in machine.nodes],
        "allowed_nodes": machine.allowed_nodes,
        "isas": _isas(machine),
        "prefetcher_control": _prefetcher_control(machine),
        "counters": list_counters(machine),
    }


def _cpu_frame(machine: Machine) -> pd.DataFrame:
    allowed = set(machine.allowed_cpus)
    levels = sorted({cache.level for cache in machine.caches})
    return pd.DataFrame(
        {"cpu": cpu.cpu, "core": cpu.core, "package": cpu.package, "node": cpu.node}
        | {"allowed": cpu.cpu in allowed, "line_bytes": machine.line_bytes(cpu.cpu)}
        | {f"l{level}_bytes": machine.cache_bytes(cpu.cpu, level) for level in levels}
        for cpu in machine.cpus
    )


def _overview(machine: Machine) -> Iterator[str | pd.DataFrame]:
    yield from (f"{label + ':':<14}{text}" for label, text in _facts(machine))
    no_caches = "The kernel reports no caches: 'membench latency' measures them."
    yield _cache_frame(machine) if machine.caches else no_caches
    yield pd.DataFrame(
        {"node": node.id, "cpus": format_cpus(node.cpus) or "none", "memory_bytes": node.memory_bytes}
        for node in machine.nodes
    )
    for node in machine.nodes:
        if node.side_cache_bytes:
            yield f"Node {node.id} lies behind a memory-side cache of {format_size(node.side_cache_bytes)}."
    yield ""
    for kind in list_counters(machine):
        yield from _counters(kind)


def _facts(machine: Machine) -> Iterator[tuple[str, str]]:
    summary = machine.describe()
    yield "Host", f"{machine.host}{'' if machine.live else ' (a capture)'}"
    guest = ", virtual machine" if "hypervisor" in machine.features else ""
    yield "Processor", f"{machine.model_name} ({machine.arch}{guest})"
    if machine.under_gvisor:
        yield "Sandbox", WARNINGS["gvisor"].meaning
    layout = f"{counted(summary['cores'], 'core')} in {counted(summary['packages'], 'package')}"
    yield "CPUs", f"{len(machine.cpus)} online ({summary['online_cpus']}), {layout}"
    quota = f"a quota of {machine.cpu_quota:g} CPUs" if machine.cpu_quota else "no quota"
    yield "Allowed", f"CPU {summary['allowed_cpus']}, {quota}"
    room = f"{format_size(machine.memory_bytes)}, limited by {machine.memory_limited_by}"
    yield "Memory", "unknown" if summary["memory_bytes"] is None else room
    huge = format_size(machine.huge_page_bytes) if machine.huge_page_bytes else "off"
    pools = free_reserved_pages(machine)
    reserved = "".join(
        f"; {free} reserved of {format_size(size)} free" for size, free in pools.items() if free
    )
    yield "Pages", f"{format_size(machine.page_bytes)}; transparent huge pages {huge}{reserved}"
    if machine.memory_policy:
        yield "NUMA policy", machine.memory_policy
    yield "Vector ISAs", " ".join(_isas(machine)) or "none"
    if further := [name for name in (*_MATRIX_FEATURES, *_LINE_FEATURES) if name in machine.features]:
        yield "Also", " ".join(further)
    obstacle = _prefetcher_control(machine)["reason"]
    yield "Prefetchers", obstacle or "can be switched with --prefetchers, as root"
    if machine.live:
        try:
            yield "C library", f"built by {library().mb_compiler().decode()}"
        except Unavailable as error:
            yield "C library", str(error)


def _isas(machine: Machine) -> list[str]:
    return [isa for isa, needed in VECTOR_ISAS.items() if machine.features.issuperset(needed)]


def _prefetcher_control(machine: Machine) -> dict[str, Any]:
    try:
        if machine.live:
            prefetchers.require_control(machine, machine.allowed_cpus)
        else:
            prefetchers.controls(machine, machine.allowed_cpus[0])
    except Unavailable as error:
        return {"available": False, "reason": str(error)}
    return {"available": True, "reason": None}


def _cache_frame(machine: Machine) -> pd.DataFrame:
    alike: dict[tuple[int, int | None, int | None], list[tuple[int, ...]]] = {}
    for cache in machine.caches:
        alike.setdefault((cache.level, cache.size_bytes, cache.line_bytes), []).append(cache.cpus)
    return pd.DataFrame(
        {
            "cache": f"L{level}",
            "size": format_size(size) if size else "unknown",
            "line": format_size(line) if line else "unknown",
            "instances": len(instances),
            "CPUs of each": " | ".join(map(format_cpus, instances[:4])) + " | ..." * (len(instances) > 4),
        }
        for (level, size, line), instances in alike.items()
    )


def _counters(kind: dict[str, Any]) -> Iterator[str | pd.DataFrame]:
    table = f"event table {kind['table']}" if kind["table"] else "not in the event table"
    roles = [event for event in kind["events"] if event["meaning"]]
    others = [event for event in kind["events"] if not event["meaning"]]
    state = f"{sum(role['match'] != 'none' for role in roles)} of the {len(roles)} roles have an event"
    if kind["blocked"]:
        state = f"no hardware event can be counted: {kind['blocked']}"
    more = "" if is_verbose() else " -v lists them."
    yield f"Counters on CPU {format_cpus(kind['cpus'])} ({table}): {state}.{more}"
    if not is_verbose():
        return
    yield pd.DataFrame(
        {
            "role": role["name"],
            "here": role["available"],
            "match": role["match"],
            "code": " ".join(filter(None, (role["code"], role["offcore"]))),
            "counts": role["meaning"]
            + (f" (here: {role['counts_instead']})" if role["counts_instead"] else ""),
        }
        for role in roles
        if role["match"] != "none"
    )
    lists = {
        "Roles with no event here": [role["name"] for role in roles if role["match"] == "none"],
        "perf's names that work here": [event["name"] for event in others if event["available"]],
    }
    for event in others:
        if event["name"] in SOFTWARE and event["reason"] not in (None, "", kind["blocked"]):
            lists.setdefault(f"Not counted, since {event['reason']}", []).append(event["name"])
    yield ""
    yield from (f"{label}: {', '.join(names)}" for label, names in lists.items() if names)
