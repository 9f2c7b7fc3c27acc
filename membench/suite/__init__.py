"""The built-in experiments: each is the EXPERIMENT of the module that bears its name."""

from __future__ import annotations

import difflib
import functools
import pkgutil
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from membench.engine.experiment import Experiment
from membench.errors import BadInput

if TYPE_CHECKING:
    import pandas as pd


@functools.cache
def _modules() -> dict[str, str]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return {name.replace("_", "-"): name for name in names if not name.startswith("_")}


def find(name: str) -> Experiment | None:
    if name not in _modules():
        return None
    return getattr(import_module(f"{__name__}.{_modules()[name]}"), "EXPERIMENT", None)


def experiments() -> dict[str, Experiment]:
    return {name: experiment for name in _modules() if (experiment := find(name))}


def named(name: str) -> Experiment:
    if experiment := find(str(name)):
        return experiment
    close = difflib.get_close_matches(str(name), experiments(), n=1)
    fix = f"did you mean {close[0]}?" if close else "see 'membench list'"
    raise BadInput(f"there is no experiment {name!r}: {fix}")


def by_experiment(summary: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each experiment's rows, without the columns that only other experiments fill."""
    names = summary["experiment"].unique()
    for name in names:
        part = summary[summary["experiment"] == name].reset_index(drop=True)
        if len(names) > 1:
            declared = find(name)
            own = {"size_bytes", "pages", "value", "low", "high"}
            own |= {*declared.labels, *declared.metrics} if declared else set()
            part = part[[column for column in part if column in own or part[column].notna().any()]]
            identifying = part.columns[: list(part).index("rounds")]
            whole = [c for c in part[identifying].select_dtypes(float) if (part[c] % 1 == 0).all()]
            part = part.astype(dict.fromkeys(whole, "int64"))
        yield str(name), part
