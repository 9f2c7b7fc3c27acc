"""An experiment's command: options from its axes, then plan, measure, save, print and plot."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from membench import suite
from membench.analysis.summary import summary_with_rounds
from membench.api import plot_summary
from membench.cli.live_view import live_view
from membench.cli.output import format_option, print_frame
from membench.cli.reporting import note, print_notes, print_summary, progress_bar
from membench.cli.saving import Destination
from membench.declare.axes import DURATION, Axis
from membench.declare.experiment import Experiment
from membench.engine.cpu.placement import CPUS
from membench.engine.options import ROUNDS, axes_of, back_end_of
from membench.engine.planner import make_request
from membench.engine.request import Request
from membench.engine.runner import run_request
from membench.errors import Interrupted
from membench.kernel.experiment_files import load_experiment
from membench.machine import prefetchers, read_machine
from membench.storage.run import Run

_PARTIAL = "the finished samples, marked partial,"


def find_experiment(name: str) -> Experiment:
    """One of the suite, or the one in a user's FILE.py."""
    return load_experiment(Path(name)) if name.endswith(".py") else suite.named(name)


def experiment_command(experiment: Experiment) -> click.Command:
    width = max(map(len, experiment.cases))
    cases = "\n".join(f"  {name:{width}}  {meaning}" for name, meaning in experiment.cases.items())
    help_text = f"{experiment.question}\n\n\b\nCases:\n{cases}"
    callback = partial(run_experiment, experiment)
    parameters = [*measuring_options(experiment), *_output_options()]
    return format_option(click.Command(experiment.name, callback=callback, params=parameters, help=help_text))


def measuring_options(experiment: Experiment) -> list[click.Parameter]:
    """The options that `membench.run` takes too."""
    axes = [*axes_of(experiment), *back_end_of(experiment).options(experiment)]
    rounds = f"{ROUNDS.help} [default: {experiment.effort.rounds}, and more for noisy points]"
    max_time = "Time budget; noisy points are sampled until it ends."
    if DURATION in experiment.axes:
        rounds, max_time = "Repeats of each load, on fresh buffers. [default: 1]", "The same as --duration."
    return [
        *map(_axis_option, axes),
        click.Option(["--rounds"], metavar="N", help=rounds),
        click.Option(["--max-time"], metavar="SECONDS", help=max_time),
        click.Option(["--smoke"], is_flag=True, help="Small buffers and few samples: a check, not a result."),
    ]


def given_options(parsed: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `measuring_options` that the user gave. Given twice, an option adds to its list."""
    given = {key: value for key, value in parsed.items() if value not in ((), None, False)}
    return {key: ",".join(value) if isinstance(value, tuple) else value for key, value in given.items()}


def _axis_option(axis: Axis) -> click.Option:
    text = axis.help
    if axis.default and not callable(axis.default) and axis.name != "case":
        text += f" [default: {','.join(axis.describe(value).replace(' ', '') for value in axis.default)}]"
    metavar = axis.metavar or ",".join(axis.names)
    return click.Option([f"--{axis.name}", axis.key], metavar=metavar, help=text, multiple=axis is not CPUS)


def _output_options() -> list[click.Parameter]:
    output = "Where to save; {host} expands. [default: results/<experiment>-<time>.csv]"
    return [
        click.Option(["--dry-run"], is_flag=True, help="Only print the plan and its expected time."),
        click.Option(
            ["--sysroot"], type=Path, metavar="DIR", help="With --dry-run: a copy of /sys and /proc."
        ),
        click.Option(["-o", "--output"], metavar="FILE.csv", help=output),
        click.Option(["--no-save"], is_flag=True, help="Write no file."),
        click.Option(["--force"], is_flag=True, help="Replace existing files."),
    ]


def run_experiment(
    experiment: Experiment,
    /,
    *,
    dry_run: bool,
    sysroot: Path | None,
    output: str | None,
    no_save: bool,
    force: bool,
    output_format: str,
    **options: Any,
) -> None:
    request = make_request(experiment, given_options(options), read_machine(sysroot))
    destination = None if dry_run else Destination.checked(experiment.name, output, no_save, force)
    for line in filter(None, [*(request.notes if dry_run else ()), prefetchers.leftover()]):
        note(line)
    if destination is None:
        plan = request.dry_run()
        print_frame(plan, output_format)
        note(f"{len(plan)} point(s), {request.effort.rounds} round(s); expected time {request.seconds:.1f} s")
    else:
        _measure(request, destination, output_format)


def _measure(request: Request, destination: Destination, output_format: str) -> None:
    try:
        if request.is_lasting:
            with live_view() as watch_load:
                run = run_request(replace(request, watch_load=watch_load))
        else:
            with progress_bar(request.experiment.name) as advance:
                run = run_request(request, advance)
    except (Interrupted, Exception) as stop:
        if (finished := getattr(stop, "samples", None)) is not None:
            if request.is_lasting and isinstance(stop, Interrupted):  # the usual way to end a long load
                _save_and_present(Run.of(finished), _PARTIAL, request, destination, output_format)
            else:
                destination.save(finished, _PARTIAL)
        raise
    _save_and_present(run, "the samples", request, destination, output_format)


def _save_and_present(
    run: Run, what: str, request: Request, destination: Destination, output_format: str
) -> None:
    # Saved first, so that nothing that fails later can lose the samples.
    saved, plot = destination.save(run.frame(), what=None), None
    try:
        summary = summary_with_rounds(run.samples, run.record)
        print_summary(summary, output_format, request.experiment)
        plot = destination.save_plot(saved, lambda: plot_summary(summary, request.experiment))
    finally:
        places = [f"{name} as {path}" for name, path in ((what, saved), ("the plot", plot)) if path]
        print_notes(run.record, f"saved {' and '.join(places)}" if places else "")
    if request.experiment.exit_status:
        click.get_current_context().exit(request.experiment.exit_status(summary))
