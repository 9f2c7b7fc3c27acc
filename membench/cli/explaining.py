"""`membench kernel --explain`: the causes in place of the summary, and the trace in place of its plot."""

from __future__ import annotations

from typing import Any

from membench.cli.experiment_command import given_options
from membench.cli.output import FOR_PEOPLE, print_frame, print_text
from membench.cli.reporting import note
from membench.cli.saving import Destination
from membench.declare.experiment import Experiment
from membench.errors import BadInput
from membench.lazy import pd
from membench.schema.units import rounded
from membench.storage.run import Run


def explain_kernel(
    experiment: Experiment,
    /,
    *,
    output: str | None,
    no_save: bool,
    force: bool,
    output_format: str,
    **options: Any,
) -> None:
    from membench.kernel.explain.figure import accesses_figure
    from membench.kernel.explain.measuring import explain
    from membench.present.figures import stacked

    if options.pop("dry_run") or options.pop("sysroot"):
        raise BadInput(
            "--explain chooses what to time from what it sees, so it has no --dry-run or --sysroot"
        )
    destination = Destination.checked(experiment.name, output, no_save, force)
    explanations = explain(experiment, given_options(options))
    saved = destination.save(Run.pooled(each.run for each in explanations).frame())
    for line in dict.fromkeys(line for each in explanations for line in each.notes):
        note(line)
    if output_format not in FOR_PEOPLE:
        print_frame(pd.DataFrame([row for each in explanations for row in each.rows]), output_format)
    else:
        for first, *others in (each.rows for each in explanations):
            state = f", with its buffers {first['state']}" if first["state"] else ""
            print_text(f"{first['case']} takes {_duration(first['ns'])}{state}.", output_format)
            for number, row in enumerate([first, *others], 1):
                print_text(f"{number}. {row['cause']}: {row['evidence']} {row['advice']}", output_format)
    if traced := [(each.trace, each.summary) for each in explanations if each.trace]:
        destination.save_plot(saved, lambda: stacked([accesses_figure(*each) for each in traced]))


def _duration(ns: float) -> str:
    unit, size = next(
        ((u, size) for u, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)) if ns >= size), ("ns", 1)
    )
    return f"{rounded(ns / size)} {unit}"
