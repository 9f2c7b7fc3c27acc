"""The column of a user's axis, label or metric, where membench has since come to use its name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from membench.lazy import pd
from membench.schema.columns import PAIRING, declared_names, rows_declaring, split_names

# The first release left these names to users, so they cannot be refused. Add every new column here.
_TAKEN_LATER = {
    *("core_width", "crossing_ns", "clean_share", "by_round", "doubtful"),
    *("ratio_low", "ratio_high", *PAIRING),
}
# Experiments give these as numbers of their own, so they only cannot identify a point.
_METRICS_TAKEN_LATER = {"measured_ghz", "code_shift", "share_of_roof", "bandwidth_roof"}


def metric_column(name: str) -> str:
    return f"own_{name}" if name in _TAKEN_LATER else name


def axis_column(name: str) -> str:
    """Of an axis or a label."""
    return f"own_{name}" if name in _METRICS_TAKEN_LATER else metric_column(name)


def by_axis_column(values: Mapping[str, Any]) -> dict[str, Any]:
    return {axis_column(name): value for name, value in values.items()}


def with_own_columns(samples: pd.DataFrame) -> pd.DataFrame:
    """Samples of an earlier release, with its users' columns named as they would be today."""
    for declaration, column_of in (("extra_axes", axis_column), ("extra_metrics", metric_column)):
        for name in declared_names(samples, declaration):
            if name in samples and column_of(name) != name:
                samples = _moved(samples, declaration, name, _undeclared(samples, name, column_of(name)))
    return samples


def _undeclared(samples: pd.DataFrame, old: str, new: str) -> str:
    """The first release also allowed NAME and own_NAME side by side."""
    while (_rows_owning(samples, old) & _rows_owning(samples, new)).any():
        new = f"own_{new}"
    return new


def _rows_owning(samples: pd.DataFrame, name: str) -> pd.Series:
    declarations = samples.reindex(columns=["extra_axes", "extra_metrics"])
    as_axis = rows_declaring(declarations, "extra_axes", name)
    return as_axis | rows_declaring(declarations, "extra_metrics", name)


def _moved(samples: pd.DataFrame, declaration: str, old: str, new: str) -> pd.DataFrame:
    """Only in the rows that declare it, since a file may hold other runs too."""
    declares = rows_declaring(samples, declaration, old)
    renamed = {
        cell: ";".join(new if name == old else name for name in split_names([cell]))
        for cell in samples[declaration].dropna().unique()
    }
    samples = samples.assign(**{declaration: samples[declaration].map(renamed)})
    if declares.all():
        return samples.rename(columns={old: new})
    own = samples[old].astype(object).where(declares, samples.get(new)).infer_objects()
    return samples.assign(**{new: own, old: samples[old].mask(declares)})
