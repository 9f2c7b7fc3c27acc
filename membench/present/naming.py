"""Naming points in legends, headings and sentences."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from membench.analysis.samples import number_groups
from membench.lazy import pd
from membench.schema.columns import point_columns
from membench.schema.units import counted, format_size

# Control characters, line separators, marks that reorder text, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain_text(text: object) -> str:
    """One line that a terminal shows and does not act on: ESC becomes `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_number(value: float) -> str:
    """Three significant digits, or every digit before the point."""
    if value == 0 or not math.isfinite(value) or abs(value) < 1e-4:
        return f"{value:.3g}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(float(f'{value:.3g}')))))}f}"


def in_words(column: str) -> str:
    return column.removesuffix("_bytes").replace("_", " ")


def describe(column: str, value: Any) -> str:
    """One value of an identifying column; empty where there is none."""
    if pd.isna(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if column == "threads":
        return counted(value, "thread")
    if column == "pages":
        return f"{value} pages"
    if column.endswith("_bytes") and not isinstance(value, str):
        return f"{in_words(column)} {format_size(value)}"
    bare = column in ("case", "isa", "host", "cpu_model", "experiment")
    return str(value) if bare else f"{column.replace('_', ' ')} {value}"


def varying(summary: pd.DataFrame, given: Sequence[str] = ()) -> list[str]:
    """The identifying columns that, beyond `given`, are needed to tell the points apart."""
    known = [column for column in given if column in summary]
    group, needed = number_groups(summary, known), []
    columns = point_columns(summary) if len(summary) else []
    # A size may happen to tell thread counts apart, but it does not tell the reader what they are.
    for column in sorted(columns, key=lambda column: column in ("size_bytes", "pages", "isa")):
        if (finer := number_groups(summary, [column], group)).max() > group.max():
            needed.append(column)
            group = finer
    return sorted(needed, key=columns.index)


def groups(rows: pd.DataFrame, columns: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows that agree in `columns`, with a name for them, in order of first appearance."""
    if not columns:
        yield "", rows
        return
    for values, group in rows.groupby(list(columns), sort=False, dropna=False):
        yield ", ".join(filter(None, map(describe, columns, values))), group


def which_point(row: Any, summary: pd.DataFrame, but: Sequence[str] = ("case",)) -> str:
    """In brackets, which of the summary's points a sentence is about; empty if only `but` varies."""
    named = [describe(column, getattr(row, column)) for column in varying(summary, but)]
    return f" ({', '.join(filter(None, named))})" if any(named) else ""


def which_rows(rows: pd.DataFrame, summary: pd.DataFrame, but: Sequence[str] = ()) -> str:
    """A sentence to follow one that is about `rows` alone; empty if only `but` sets them apart."""
    fixed = [column for column in point_columns(summary) if rows[column].nunique(dropna=False) == 1]
    swept = [column for column in point_columns(summary) if column not in fixed]
    named = [
        "the case " * (column == "case") + describe(column, rows[column].iloc[0])
        for column in varying(summary, [*swept, *but])
    ]
    return f" This is for {', '.join(filter(None, named))}." if any(named) else ""
