"""Brings the samples of an earlier release up to date as they are loaded."""

from __future__ import annotations

from membench.lazy import pd
from membench.schema.columns import declared_names, is_reserved, rows_declaring, split_names


def with_own_columns(samples: pd.DataFrame) -> pd.DataFrame:
    """Renames to own_NAME each column that a user declared, where membench has since taken the name."""
    for declaration in ("extra_axes", "extra_metrics"):
        for name in declared_names(samples, declaration):
            if name in samples and is_reserved(name, identifies=declaration == "extra_axes"):
                samples = _moved(samples, declaration, name, _undeclared(samples, name, f"own_{name}"))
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
