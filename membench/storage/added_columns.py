"""Columns that a user has added to samples, under the name of an axis."""

from __future__ import annotations

from membench.errors import BadInput
from membench.lazy import pd
from membench.schema.columns import KNOWN_AXES, declared_names, point_columns


def without_added_axes(samples: pd.DataFrame, name: str) -> pd.DataFrame:
    """Some axes are known by their name alone, such as `n`, and a user may add a column of that name."""
    columns, declared = list(samples), declared_names(samples, "extra_axes")
    appended = columns[columns.index("warnings") + 1 :] if columns[0] == "schema" else []
    head = samples.head(2000)  # clears most axes quickly
    for axis in (each for each in KNOWN_AXES if each in samples and each not in declared):
        cuts = head[axis].nunique() > 1 and _parts_by(axis, head) > 1 and _parts_by(axis, samples) > 1
        if cuts and axis not in appended:
            raise BadInput(f"{name} has an added column {axis!r}, which is the name of an axis: rename it")
        # Frames that were concatenated have true axes at the end too, but with other columns or empty cells.
        if cuts or (appended == [axis] and not samples[axis].hasnans and _parts_by(axis, samples)):
            samples = samples.rename(columns={axis: f"added_{axis}"})
    return samples


def _parts_by(axis: str, samples: pd.DataFrame) -> int:
    """The most parts into which a column cuts a thread's samples of a point. 0 if it is needed as an axis."""
    keys = [c for c in ("run", *point_columns(samples), "thread") if c != axis and c in samples]
    if samples.duplicated([*keys, "round_id", "sample_id"]).any():
        return 0
    return samples.groupby(keys, dropna=False)[axis].nunique().max()
