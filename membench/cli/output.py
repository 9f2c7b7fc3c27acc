"""Data on stdout, as a table for people or as CSV or JSON for programs."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from membench.lazy import pd
from membench.present.cells import plain_columns, text_columns
from membench.present.naming import plain_text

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
    for column in text_columns(frame):
        width = column.width
        cells = [column.name, "-" * width, *column.cells]
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([g + c if column.is_numeric else c + g for g, c in zip(gaps, cells, strict=True)])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    columns = plain_columns(frame)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
