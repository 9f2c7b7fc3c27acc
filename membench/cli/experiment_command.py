"""An experiment's command: options from its axes, then plan, measure, save, print and plot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from membench.cli.output import format_option, print_frame
from membench.cli.reporting import note, print_notes, print_summary, progress_bar
from membench.cli.saving import Destination
from membench.declare.axes import DURATION, Axis
from membench.declare.experiment import Experiment
from membench.errors import Interrupted
from membench.storage.run import Run

if TYPE_CHECKING:
    from membench.engine.request import Request

_PARTIAL = "the finished samples, marked partial,"


def experiment_command(experiment: Experiment) -> click.Command:
    def callback(**arguments: Any) -> None:
        run_experiment(experiment, **arguments)

    width = max(map(len, experiment.cases))
    cases = "\n".join(f"  {name:{width}}  {meaning}" for name, meaning in experiment.cases.items())
    help_text = f"{experiment.question}\n\n\b\nCases:\n{cases}"
    parameters = [*measuring_options(experiment), *_output_options()]
    return format_option(click.Command(experiment.name, callback=callback, params=parameters, help=help_text))


def measuring_options(experiment: Experiment) -> list[click.Parameter]:
    """The options that `membench.run` takes too."""
    from membench.engine import options

    parameters: list[click.Parameter] = [_axis_option(axis) for axis in options.axes_of(experiment)]
    parameters += [
        click.Option(
            [f"--{option.name}"], metavar=option.metavar, help=option.help, multiple=option.repeatable
        )
        for option in options.back_end_of(experiment).options(experiment)
    ]
    rounds = f"{options.ROUNDS.help} [default: {experiment.effort.rounds}, and more for noisy points]"
    max_time = "Time budget; noisy points are sampled until it ends."
    if DURATION in experiment.axes:
        rounds, max_time = "Repeats of each load, on fresh buffers. [default: 1]", "The same as --duration."
    return [
        *parameters,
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
    metavar = "NAME,..." if axis.name == "case" else axis.metavar
    return click.Option([f"--{axis.name}", axis.key], metavar=metavar, help=text, multiple=True)


def _output_options() -> list[click.Parameter]:
    output = "Where to save; {host} expands. [default: results/<experiment>-<time>.csv]"
    return [
        click.Option(
            ["--dry-run"], is_flag=True, help="Print the plan and its expected time; measure nothing."
        ),
        click.Option(
            ["--sysroot"], metavar="DIR", help="With --dry-run: plan for a captured /sys and /proc."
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
    sysroot: str | None,
    output: str | None,
    no_save: bool,
    force: bool,
    output_format: str,
    **options: Any,
) -> None:
    from membench.engine.planner import make_request
    from membench.machine import prefetchers, read_machine

    request = make_request(
        experiment, given_options(options), read_machine(Path(sysroot) if sysroot else None)
    )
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
    from membench.cli.live_view import live_view
    from membench.engine.runner import run_request

    try:
        if request.is_lasting:
            with live_view() as draw:
                run = run_request(replace(request, on_rate=draw))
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
    from membench.analysis.summary import summary_with_rounds
    from membench.api import plot_summary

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
