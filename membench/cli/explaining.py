"""`membench kernel --explain`: the causes in place of the summary, and the trace in place of its plot."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from membench.cli.experiment_command import given_options
from membench.cli.output import FOR_PEOPLE, print_frame, print_text
from membench.cli.reporting import note
from membench.cli.saving import Destination
from membench.declare.experiment import Experiment
from membench.errors import BadInput
from membench.kernel.explain.figure import accesses_figure
from membench.kernel.explain.measuring import Explanation
from membench.lazy import pd
from membench.present.figures import stacked
from membench.schema.units import format_duration
from membench.storage.run import Run


def explain_kernel(experiment: Experiment, given: dict[str, Any]) -> None:
    if given.pop("dry_run") or given.pop("sysroot"):
        raise BadInput("--explain chooses what to time as it goes, so it has no --dry-run or --sysroot")
    destination = Destination.checked(experiment.name, *map(given.pop, ("output", "no_save", "force")))
    output_format, options = given.pop("output_format"), given_options(given)
    cases = options["case"].split(",") if "case" in options else experiment.cases
    explanations = [Explanation(experiment, options | {"case": case}) for case in cases]
    run = Run.pooled(each.run for each in explanations)
    causes = [row for each in explanations for row in each.rows]
    saved = destination.save(Run(run.samples, [{**run.record, "causes": causes}]).frame())
    for line in dict.fromkeys(line for each in explanations for line in each.notes):
        note(line)
    print_causes(causes, output_format)
    if traced := [(each.trace, each.as_is) for each in explanations if each.trace]:
        destination.save_plot(saved, lambda: stacked([accesses_figure(*each) for each in traced]))


def print_causes(causes: Sequence[Mapping[str, Any]], output_format: str) -> None:
    if output_format not in FOR_PEOPLE:
        print_frame(pd.DataFrame(causes), output_format)
        return
    for (case, ns, state), rows in groupby(causes, itemgetter("case", "ns", "state")):
        where = f" in the state {state}" if state else ""
        print_text(f"{case} takes {format_duration(ns)}{where}.", output_format)
        for number, row in enumerate(rows, 1):
            print_text(f"{number}. {row['cause']}: {row['evidence']} {row['advice']}", output_format)
