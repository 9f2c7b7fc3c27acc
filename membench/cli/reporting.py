"""What the commands tell people: notes and progress on stderr, the summary on stdout."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from membench import suite
from membench.api import declaration_of
from membench.cli.output import FOR_PEOPLE, is_verbose, plain_text, print_frame, print_text
from membench.declare.experiment import Experiment
from membench.lazy import pd
from membench.present.readout import pools_runs, run_notes, summary_readout
from membench.storage.run import Run

if TYPE_CHECKING:
    from membench.present.report import Page

PAGE_SUFFIXES = (".html", ".htm")
_REDRAW_SECONDS = 0.1


def note(text: str) -> None:
    click.echo(plain_text(text), err=True)


def detail(text: str) -> None:
    """A note that only -v shows."""
    if is_verbose():
        note(text)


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


def note_pooled_runs(run: Run) -> Run:
    if pools_runs(run.samples):
        note("runs of the same point on one host are pooled; 'membench compare' sets them side by side")
    return run


def save_page(page: Page, path: Path, force: bool) -> None:
    from membench.storage.destinations import write_files

    write_files({path: page.html}, force)
    for line in page.notes:
        note(line)
    note(f"saved the report as {path}")
    page.require_whole()


def print_evidence(sidecar: Mapping[str, Any], already_noted: Sequence[str] = ()) -> None:
    for line in run_notes(sidecar):
        if line not in already_noted:
            note(line)


def print_summary(summary: pd.DataFrame, output_format: str, experiment: Experiment | None = None) -> None:
    if output_format not in FOR_PEOPLE:
        print_frame(summary.drop(columns="by_round", errors="ignore"), output_format)
        return
    for index, (_, part) in enumerate(suite.by_experiment(summary)):
        said = summary_readout(part, experiment or declaration_of(part))
        for text in [*[""] * (index > 0), said.heading, ""]:
            print_text(text, output_format)
        print_frame(said.table, output_format)
        for text in ["", *said.legend] if said.legend else []:
            print_text(text, output_format)
        for sentence in said.sentences:
            print_text("", output_format)
            print_text(sentence, output_format)
