"""Loads the experiment that a user's Python file declares."""

import os
import re
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from membench import suite
from membench.counters import is_counter_name
from membench.declare.axes import Bytes, Pages
from membench.declare.compiling import require_file
from membench.declare.experiment import Experiment
from membench.errors import BadInput, MembenchError
from membench.schema.columns import PLACEMENT

_TAKEN = {
    *PLACEMENT,
    *("size", "cpus", "counters", "prefetchers", "rounds", "max_time", "smoke", "dry_run", "sysroot"),
    *("output", "no_save", "force", "format", "output_format", "help", "memory_bytes", "huge_share"),
    *("slowdown", "resolved", "is_baseline", "has_baseline", "unlike_values"),
}


def load_experiment(path: str | os.PathLike[str]) -> Experiment:
    """Runs the file, which can import its neighbours as a script can, and returns its EXPERIMENT."""
    file = Path(path).absolute()
    require_file(file)
    # Last, so that a neighbour called copy.py or random.py does not hide the library's.
    sys.path.append(str(file.parent))
    with _errors_explained(path):
        experiment = runpy.run_path(str(file)).get("EXPERIMENT")
    if not isinstance(experiment, Experiment):
        raise BadInput(
            f"{path} declares no experiment: set EXPERIMENT = Experiment(...) or kernel_experiment(...)"
        )
    require_free_names(experiment)
    if (case := experiment.baseline.get("case")) and case not in experiment.cases:
        raise BadInput(f"the baseline {case!r} is not a case: choose from {', '.join(experiment.cases)}")
    return replace(experiment, plan=_errors_explained(path)(experiment.plan))


@contextmanager
def _errors_explained(path: str | os.PathLike[str]) -> Iterator[None]:
    file = Path(path).absolute()
    try:
        yield
    except MembenchError:
        raise
    except SyntaxError as error:
        raise BadInput(f"{error.filename or path}, line {error.lineno}: {error.msg}") from None
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise BadInput(f"{where}: {type(error).__name__}: {error}") from None


def require_free_names(experiment: Experiment) -> None:
    """A user's name must not replace one of membench's, in a file name, an option or a column."""
    if not re.fullmatch(r"\w[\w-]*", experiment.name):
        raise BadInput(f"{experiment.name!r} cannot name an experiment: use letters, digits and hyphens")
    if suite.find(experiment.name):
        raise BadInput(
            f"a built-in experiment is called {experiment.name}: rename yours, or their results would mix"
        )
    if not experiment.cases:
        raise BadInput(f"{experiment.name} has no case: give cases={{name: what it measures}}")
    axes = [axis for axis in experiment.axes if axis.column != "size_bytes" or not isinstance(axis, Bytes)]
    names = [
        *(axis.key for axis in axes if not isinstance(axis, Pages)),
        *experiment.labels,
        *experiment.metrics,
    ]
    for name in names:
        require_column_name(name)
        if name in _TAKEN or is_counter_name(name) or names.count(name) > 1:
            raise BadInput(f"the name {name!r} is taken, by an option or a column: choose another")


def require_column_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise BadInput(f"{name!r} cannot be a name here: use a letter, then letters, digits and _")
