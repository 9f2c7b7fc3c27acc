"""Data on stdout, as a table for people or as CSV or JSON for programs."""

from __future__ import annotations

import json
import math
import numbers
import sys
from typing import Any

import click

from membench.lazy import pd
from membench.present.naming import format_number, plain_text
from membench.schema.units import format_size

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the data.",
)


def print_frame(frame: pd.DataFrame, output_format: str) -> None:
    """CSV and JSON keep every column and digit; the table rounds, and leaves out empty columns."""
    from membench.storage.csv_tables import csv_text

    if output_format == "json":
        text = json.dumps(_records(frame), indent=2, default=str) + "\n"
    elif output_format == "csv":
        text = csv_text(frame.map(lambda cell: plain_text(cell) if isinstance(cell, str) else cell))
    else:
        text = table_text(frame)
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), nl=False)


def table_text(frame: pd.DataFrame) -> str:
    """Aligned columns. No line is wrapped or cut, so that a row stays one line for grep."""
    from rich.cells import cell_len

    columns = []
    for name, values in _columns(frame).items():
        is_numeric = all(isinstance(value, numbers.Real | None) for value in values)
        cells = [_cell_text(name, value) for value in values]
        if values and not any(cells):
            continue
        cells.insert(0, plain_text(name.removesuffix("_bytes") if is_numeric else name))
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([g + c if is_numeric else c + g for g, c in zip(gaps, cells, strict=True)])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _columns(frame: pd.DataFrame) -> dict[str, list[Any]]:
    """Python values, with None for whatever is missing or infinite."""
    from membench.storage.csv_tables import whole_numbers

    return {
        str(name): [
            None if missing or (isinstance(value, float) and math.isinf(value)) else value
            for value, missing in zip(whole_numbers(cells).tolist(), cells.isna(), strict=True)
        ]
        for name, cells in frame.items()
    }


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    columns = _columns(frame)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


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
