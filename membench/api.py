"""Running and plotting from Python."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from membench import suite
from membench.analysis.compare import compare
from membench.analysis.summary import summarize, summary_with_rounds
from membench.declare.experiment import Experiment
from membench.declare.libraries import notice_edits
from membench.engine.planner import make_request
from membench.engine.runner import run_request
from membench.errors import Crashed
from membench.kernel.operands import Operand
from membench.kernel.own_kernel import kernel_experiment
from membench.kernel.python_calls import PythonFile
from membench.kernel.reading import saved_kernel
from membench.lazy import Figure, pd
from membench.machine import read_machine
from membench.present import figures
from membench.storage.files import load, save
from membench.storage.run import Run

__all__ = ["Operand", "compare", "kernel_experiment", "load", "plot", "run", "save", "summarize", "time"]
_OPTIONS_OF_WORK = ("bytes", "flops", "ops", "roofline", "call_limit")
_OPTIONS_OF_PAIRS = ("precision", "threshold", "tolerance")


def run(experiment: str | Experiment, /, **options: Any) -> pd.DataFrame:
    """Measures an experiment and returns its samples; writes no file.

    Options are those of the command line, with `_` for `-`: size="256KiB", cpus=[0, 1], smoke=True.
    What was skipped or could not be counted is in `samples.attrs["membench"]`.
    """
    if not isinstance(experiment, Experiment):
        experiment = suite.named(experiment)
    notice_edits()
    request = make_request(experiment, options, read_machine())
    if request.machine.binding_notice in request.notes:
        warnings.warn(
            f"default thread counts are cut down, since {request.machine.binding_notice}", stacklevel=2
        )
    return run_request(request).frame()


def time(
    function: Callable[..., Any] | Mapping[str, Callable[..., Any]], /, *arguments: Any, **options: Any
) -> pd.DataFrame:
    """Times `function(*arguments)` in a process of its own, and returns the samples.

    NumPy arrays among the arguments get the cache `state`, by default warm, and are put back if a call
    changes them, unless `keep` is true. Several functions, by name, are paired with the first. Further
    options are `run`'s, and `kernel_experiment`'s for the work and for pairs.
    """
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    functions = function if isinstance(function, Mapping) and function else {name: function}
    own = {key: options.pop(key) for key in (*_OPTIONS_OF_WORK, *_OPTIONS_OF_PAIRS) if key in options}
    with tempfile.TemporaryDirectory(prefix="membench-") as folder:
        file, buffers = PythonFile.written(Path(folder), functions, arguments, options.pop("keep", False))
        baseline = file.functions[0] if len(functions) > 1 else None
        try:
            return run(
                kernel_experiment(file, buffers, baseline=baseline, **own), **{"state": "warm"} | options
            )
        except Crashed as crash:
            if (error := Path(folder, "error")).exists():
                crash.args = (f"the function failed in its process:\n{error.read_text()}",)
            raise


def declaration_of(summary: pd.DataFrame) -> Experiment | None:
    """What gives one experiment's saved summary its table, sentence and figure, if that is known."""
    return suite.find(str(summary["experiment"].iloc[0])) or saved_kernel(summary)


def plot(samples: pd.DataFrame) -> Figure:
    """The figure of the samples' experiment, or one above another if there are several."""
    run = Run.of(samples)
    return plot_summary(summary_with_rounds(run.samples, run.record))


def plot_summary(summary: pd.DataFrame, experiment: Experiment | None = None) -> Figure:
    drawn = []
    for _, part in suite.by_experiment(summary):
        declared = experiment or declaration_of(part)
        drawn.append(declared.figure(part) if declared and declared.figure else figures.any_result(part))
    return drawn[0] if len(drawn) == 1 else figures.stacked(drawn)
