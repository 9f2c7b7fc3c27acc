"""The built-in experiments: each module in a family's folder declares the EXPERIMENT that bears its name."""

from __future__ import annotations

import difflib
import functools
import os
import pkgutil
from collections.abc import Iterator
from importlib import import_module

from membench.declare import Count, Experiment
from membench.errors import BadInput
from membench.lazy import pd
from membench.suite.surveying import SurveyPart

FAMILIES = ("hierarchy", "sharing", "costs", "gemm", "gpu")


@functools.cache
def _modules() -> dict[str, str]:
    """By experiment, family after family. What a family shares lies in its package `common`."""
    return {
        module.name.replace("_", "-"): f"{__name__}.{family}.{module.name}"
        for family in FAMILIES
        for module in pkgutil.iter_modules([os.path.join(__path__[0], family)])
        if not module.ispkg
    }


def find(name: str) -> Experiment | None:
    return import_module(_modules()[name]).EXPERIMENT if name in _modules() else None


def experiments() -> dict[str, Experiment]:
    return {name: named(name) for name in sorted(_modules())}


def survey_parts() -> dict[str, SurveyPart]:
    """Of the experiments that take part in the survey, in the order in which they run."""
    parts = {name: getattr(import_module(module), "SURVEY", None) for name, module in _modules().items()}

    def place(name: str) -> tuple[int, bool]:
        return FAMILIES.index(_modules()[name].split(".")[-2]), not getattr(parts[name], "leads", False)

    return {name: part for name in sorted(parts, key=place) if (part := parts[name])}


def named(name: str) -> Experiment:
    if experiment := find(str(name)):
        return experiment
    close = difflib.get_close_matches(str(name), _modules(), n=1)
    fix = f"did you mean {close[0]}?" if close else "see 'membench list'"
    raise BadInput(f"there is no experiment {name!r}: {fix}")


def by_experiment(summary: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each experiment's rows, without the columns that only other experiments fill."""
    names = summary["experiment"].unique()
    for name in names:
        part = summary[summary["experiment"] == name].reset_index(drop=True)
        if declared := find(name):
            _require_counts(part, declared)
        if len(names) > 1:
            own = {"size_bytes", "pages", "value", "low", "high"}
            own |= {*declared.labels, *declared.metrics} if declared else set()
            part = part.loc[:, part.columns.isin(own) | part.notna().to_numpy().any(axis=0)]
            identifying = part.columns[: list(part).index("rounds")]
            whole = [c for c in part[identifying].select_dtypes(float) if (part[c] % 1 == 0).all()]
            part = part.astype(dict.fromkeys(whole, "int64"))
        yield str(name), part


def _require_counts(points: pd.DataFrame, experiment: Experiment) -> None:
    """Only its declaration says which of an experiment's axes are numbers, so `load` cannot check them."""
    for axis in experiment.axes:
        if isinstance(axis, Count) and axis.column in points:
            cells = points[axis.column].dropna()
            numbers = pd.to_numeric(cells, errors="coerce")
            if (is_bad := (numbers % 1 != 0) | (numbers < min(axis.least, 0))).any():
                shown = str(cells[is_bad].iloc[0])[:40]
                raise BadInput(
                    f"{experiment.name} has no {axis.column} of {shown!r}: the file was probably edited, "
                    "or reformatted by a spreadsheet; mend it, or use the original"
                )
