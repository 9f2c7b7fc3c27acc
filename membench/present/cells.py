"""A frame's cells as the text that the terminal and the report show."""

from __future__ import annotations

import math
import numbers
import re
from dataclasses import dataclass
from typing import Any

from membench.lazy import pd
from membench.present.naming import format_number, plain_text
from membench.schema.units import format_size
from membench.storage.csv_tables import whole_numbers

_FIGURE = re.compile(r"[-+]?[\d./]*[%? ]?")  # a number with a mark


@dataclass(frozen=True)
class TextColumn:
    name: str
    cells: list[str]
    is_numeric: bool

    @property
    def width(self) -> int:
        from rich.cells import cell_len

        return max(map(cell_len, [self.name, *self.cells]))


def text_columns(frame: pd.DataFrame) -> list[TextColumn]:
    """Numbers are rounded, and empty columns left out."""
    columns = []
    for name, values in plain_columns(frame).items():
        is_numeric = all(isinstance(value, numbers.Real | None) for value in values)
        cells = [_cell_text(name, value) for value in values]
        if any(cells) or not values:
            shown_name = plain_text(name.removesuffix("_bytes") if is_numeric else name)
            columns.append(TextColumn(shown_name, cells, is_numeric or all(map(_FIGURE.fullmatch, cells))))
    return columns


def plain_columns(frame: pd.DataFrame) -> dict[str, list[Any]]:
    """Python values, with None for whatever is missing or infinite."""
    return {
        str(name): [
            None if missing or (isinstance(value, float) and math.isinf(value)) else value
            for value, missing in zip(whole_numbers(cells).tolist(), cells.isna(), strict=True)
        ]
        for name, cells in frame.items()
    }


def _cell_text(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and column.endswith("_bytes"):
        return format_size(value)
    if isinstance(value, float):
        return format_number(value)
    return plain_text(",".join(map(str, value)) if isinstance(value, list | tuple) else value)
