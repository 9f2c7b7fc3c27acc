"""Running and plotting from Python."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from membench import suite
from membench.declare.experiment import Experiment
from membench.lazy import pd
from membench.storage.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def run(experiment: str | Experiment, /, **options: Any) -> pd.DataFrame:
    """Measures an experiment and returns its samples; writes no file.

    Options are those of the command line, with `_` for `-`: size="256KiB", cpus=[0, 1], smoke=True.
    What was skipped or could not be counted is in `samples.attrs["membench"]`.
    """
    from membench.declare.libraries import notice_edits
    from membench.engine.planner import make_request
    from membench.engine.runner import run_request
    from membench.machine import read_machine

    if not isinstance(experiment, Experiment):
        experiment = suite.named(experiment)
    notice_edits()
    request = make_request(experiment, options, read_machine())
    if request.machine.binding_notice in request.notes:
        warnings.warn(
            f"default thread counts are cut down, since {request.machine.binding_notice}", stacklevel=2
        )
    return run_request(request).frame()


def declaration_of(summary: pd.DataFrame) -> Experiment | None:
    """What gives one experiment's saved summary its table, sentence and figure, if that is known."""
    from membench.kernel.reading import saved_kernel

    return suite.find(str(summary["experiment"].iloc[0])) or saved_kernel(summary)


def plot(samples: pd.DataFrame) -> Figure:
    """The figure of the samples' experiment, or one above another if there are several."""
    from membench.analysis.summary import summary_with_rounds

    run = Run.of(samples)
    return plot_summary(summary_with_rounds(run.samples, run.record))


def plot_summary(summary: pd.DataFrame, experiment: Experiment | None = None) -> Figure:
    from membench.present import figures

    drawn = []
    for _, part in suite.by_experiment(summary):
        declared = experiment or declaration_of(part)
        drawn.append(declared.figure(part) if declared and declared.figure else figures.any_result(part))
    return drawn[0] if len(drawn) == 1 else figures.stacked(drawn)
