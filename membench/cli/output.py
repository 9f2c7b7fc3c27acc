"""Data on stdout: a table or Markdown for people, CSV or JSON for programs."""

from __future__ import annotations

import json
import sys
import textwrap
from collections.abc import Iterable
from typing import Any

import click

from membench.lazy import pd
from membench.present.cells import plain_columns, text_columns
from membench.present.markdown import markdown_table, markdown_text
from membench.present.naming import plain_text
from membench.storage.csv_tables import csv_text

FOR_PEOPLE = ("table", "markdown")
_WRAPPER = textwrap.TextWrapper(110, break_on_hyphens=False, break_long_words=False)
_LONGEST_RULE = 60
_VERBOSE = "membench.verbose"


def format_option(command: Any) -> Any:
    """Adds --format, passed as `output_format`, and -v, which `is_verbose` reads."""

    def remember(context: click.Context, _: click.Parameter, given: bool) -> None:
        context.meta[_VERBOSE] = given or is_verbose()

    formats = click.Choice([*FOR_PEOPLE, "csv", "json"], case_sensitive=False)
    how = "How to print the data. [default: table]"
    command = click.option("--format", "output_format", type=formats, default="table", help=how)(command)
    # A user's axis may have the long name.
    is_taken = any("--verbose" in option.opts for option in getattr(command, "params", ()))
    names = ["-v"] if is_taken else ["-v", "--verbose"]
    what = "Print every row and note."
    return click.option(*names, is_flag=True, expose_value=False, callback=remember, help=what)(command)


def is_verbose() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(_VERBOSE))


def print_frame(frame: pd.DataFrame, output_format: str) -> None:
    """CSV and JSON keep every column and digit; a table rounds, and leaves out empty columns."""
    if output_format == "json":
        columns = plain_columns(frame)
        records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        _write(json.dumps(records, indent=2, default=str) + "\n")
    elif output_format == "csv":
        _write(csv_text(frame.map(lambda cell: plain_text(cell) if isinstance(cell, str) else cell)))
    elif output_format == "markdown":
        _write(markdown_table(text_columns(frame)) + "\n")
    else:
        _write(table_text(frame))


def print_text(text: str, output_format: str) -> None:
    """A paragraph for people. Empty text is a gap."""
    if output_format != "markdown":
        _write(_WRAPPER.fill(plain_text(text)) + "\n")
    elif text:
        _write(markdown_text(text) + "\n\n")


def lines_taken(texts: Iterable[str]) -> int:
    return sum(len(_WRAPPER.wrap(plain_text(text))) for text in texts)


def table_text(frame: pd.DataFrame) -> str:
    """Aligned columns. No line is wrapped or cut, so that a row stays one line for grep."""
    from rich.cells import cell_len

    columns = []
    for column in text_columns(frame):
        width = column.width
        cells = [column.name, "-" * min(width, _LONGEST_RULE), *column.cells]
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([g + c if column.is_numeric else c + g for g, c in zip(gaps, cells, strict=True)])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), nl=False)
