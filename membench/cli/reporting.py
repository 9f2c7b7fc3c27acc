"""What the commands tell people: notes and progress on stderr, the summary on stdout."""

from __future__ import annotations

import contextlib
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import click

from membench import suite
from membench.cli.output import plain_text, print_frame
from membench.engine.experiment import Experiment
from membench.lazy import pd
from membench.present.naming import groups
from membench.present.tables import caveat, legend, terminal_table
from membench.schema.columns import ORIGIN

_REDRAW_SECONDS = 0.1
_TEXT_WIDTH = 100


def note(text: str) -> None:
    click.echo(plain_text(text), err=True)


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None] | None]:
    """Drawn only between points: a refreshing thread would take a CPU from the workers."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task, drawn_at = bar.add_task(escape(plain_text(title)), total=1), 0.0

        def advance(share: float) -> None:
            nonlocal drawn_at
            if time.monotonic() - drawn_at > _REDRAW_SECONDS:
                bar.update(task, completed=share, refresh=True)
                drawn_at = time.monotonic()

        yield advance


def note_pooled_runs(samples: pd.DataFrame) -> pd.DataFrame:
    from membench.schema.columns import point_columns

    if "run" in samples and samples["run"].nunique() > 1:
        keys = point_columns(samples)
        if samples.drop_duplicates([*keys, "run"]).duplicated(keys).any():
            note("runs of the same point on one host are pooled; 'membench compare' sets them side by side")
    return samples


def print_evidence(sidecar: Mapping[str, Any], already_noted: Sequence[str] = ()) -> None:
    for line in sidecar["notes"]:
        if line not in already_noted:
            note(line)
    if notice := sidecar.get("counters", {}).get("notice"):
        note(notice)
    if harness := sidecar.get("harness"):
        skew = "" if harness["skew_ns"] is None else f", start skew {harness['skew_ns']:.0f} ns"
        note(f"harness floor {harness['floor_ns']:.0f} ns{skew}")


def print_summary(summary: pd.DataFrame, output_format: str, experiment: Experiment | None = None) -> None:
    if output_format != "table":
        print_frame(summary, output_format)
        return
    for index, (name, part) in enumerate(suite.by_experiment(summary)):
        declared = experiment or suite.find(name)
        shown = declared.table(part) if declared and declared.table else part
        heading, table = terminal_table(shown, declared.baseline if declared else {})
        _print_wrapped(heading, gap=index > 0)
        click.echo()
        print_frame(table, "table")
        for number, line in enumerate(legend(table)):
            _print_wrapped(line, gap=number == 0)
        for sentence in _meanings(part, declared):
            _print_wrapped(sentence, gap=True)


def _meanings(summary: pd.DataFrame, experiment: Experiment | None) -> Iterator[str]:
    """One for each machine, so that no sentence compares across them."""
    measured = summary[summary["value"].notna()]
    if experiment and experiment.meaning and len(measured):
        for origin, rows in groups(measured, [column for column in ORIGIN if column in summary]):
            yield (f"{origin}: " if origin else "") + experiment.meaning(rows) + caveat(rows)


def _print_wrapped(text: str, gap: bool) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    printable = plain_text(text).encode(encoding, "backslashreplace").decode(encoding)
    click.echo(("\n" if gap else "") + textwrap.fill(printable, _TEXT_WIDTH, break_on_hyphens=False))
