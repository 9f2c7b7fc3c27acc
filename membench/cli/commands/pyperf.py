"""`membench pyperf`: an experiment in pyperf's worker processes, or saved samples, as pyperf JSON."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from membench import suite
from membench.analysis.summary import summary_with_rounds
from membench.cli.experiment_command import find_experiment, given_options, measuring_options
from membench.cli.output import format_option
from membench.cli.reporting import note, print_notes, print_summary, progress_bar
from membench.cli.saving import default_path, rescuing
from membench.declare.experiment import Experiment
from membench.engine.planner import make_request
from membench.lazy import pd
from membench.machine import read_machine
from membench.stopping import stops_deferred
from membench.storage.destinations import AlreadyExists, checked_path, write_files
from membench.storage.files import load_all
from membench.storage.run import Run

_PROCESSES, _SMOKE_PROCESSES, _MOST_PROCESSES = 5, 2, 1000


class _Sources(click.Group):
    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        is_file = name == "-" or ".csv" in name.lower() or os.path.exists(name)
        if is_file and not name.endswith(".py") and not suite.find(name):
            return _export_command(name)
        return _measuring_command(name)


@click.group(
    "pyperf",
    cls=_Sources,
    subcommand_metavar="EXPERIMENT|FILE.csv [OPTIONS]",
    options_metavar="",
    short_help="Run an experiment under pyperf, or export samples to it.",
)
def command() -> None:
    """Write pyperf JSON: run an EXPERIMENT in pyperf's worker processes, or export saved samples.

    \b
    membench pyperf cross-core-write --processes 10 -o new.json
    membench pyperf saved.csv -o old.json
    python -m pyperf compare_to old.json new.json
    """


def _output_options() -> list[click.Parameter]:
    where = "Where to save; {host} expands. [default: results/<experiment>-<time>.pyperf.json]"
    return [
        click.Option(["-o", "--output"], metavar="FILE.json", help=where),
        click.Option(["--force"], is_flag=True, help="Replace an existing file."),
    ]


def _measuring_command(name: str) -> click.Command:
    experiment = find_experiment(name)
    processes = click.Option(
        ["-p", "--processes"],
        type=click.IntRange(1, _MOST_PROCESSES),
        metavar="N",
        help=f"Worker processes, each of which runs the whole experiment. [default: {_PROCESSES}]",
    )
    parameters = [*measuring_options(experiment), processes, *_output_options()]
    callback = partial(_measure, name, experiment)
    return format_option(click.Command(name, callback=callback, params=parameters, help=experiment.question))


def _export_command(first: str) -> click.Command:
    def callback(more: tuple[str, ...], output: str | None, force: bool) -> None:
        destination = _Output(Path(first).stem.strip("-") or "samples", output, force)
        note(destination.save(load_all([first, *more]).samples))

    parameters = [click.Argument(["more"], nargs=-1, metavar="[FILE]..."), *_output_options()]
    return click.Command(first, callback=callback, params=parameters, help="Export samples as pyperf JSON.")


def _measure(
    name: str,
    experiment: Experiment,
    /,
    processes: int | None,
    output: str | None,
    force: bool,
    output_format: str,
    **parsed: Any,
) -> None:
    from membench.cli.pyperf_processes import worker_runs

    options, destination = given_options(parsed), _Output(experiment.name, output, force)
    processes = processes or (_SMOKE_PROCESSES if options.get("smoke") else _PROCESSES)
    make_request(experiment, options, read_machine())  # refuses bad input before any worker starts
    runs, metadata = [], {}
    try:
        with progress_bar(experiment.name) as advance:
            for samples, recorded in worker_runs(name, options, processes):
                runs.append(Run.of(samples))
                metadata[samples["run"].iloc[0]] = recorded
                advance(len(runs) / processes)
    finally:  # after Ctrl-C or a failure too
        if runs:
            samples = Run.pooled(runs).samples
            with stops_deferred(), rescuing(samples, destination.path.with_suffix(".csv")):
                saved = destination.save(samples, metadata)
            if len(runs) < processes:
                note(f"only {len(runs)} of {processes} processes finished")
            try:
                print_summary(summary_with_rounds(samples), output_format, experiment)
            finally:
                print_notes(runs[0].record, saved)


class _Output:
    """A path that is checked before anything is measured."""

    def __init__(self, name: str, output: str | None, force: bool) -> None:
        path, fix = output or default_path(name, ".pyperf.json"), "pyperf results are saved as NAME.json"
        self.path = checked_path(path, [".json"], fix, force or output is None)
        self._force = force and output is not None

    def save(self, samples: pd.DataFrame, metadata: Mapping[str, Mapping[str, Any]] | None = None) -> str:
        """Gives the note that says where."""
        from membench.present.pyperf_export import export

        exported = export(samples, metadata)
        exported.suite.dump(text := io.StringIO())
        content, path = text.getvalue().encode(), self.path
        try:
            write_files({path: content}, self._force)
        except AlreadyExists:  # another run took the name meanwhile
            path = path.with_stem(f"{path.stem}-{os.urandom(3).hex()}")
            write_files({path: content})
        for point in exported.left_out:
            note(f"left out, as pyperf holds only times above zero: {point}")
        return f"saved {len(exported.suite)} pyperf benchmarks as {path}"
