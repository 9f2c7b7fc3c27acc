"""Where a command's samples and plot go, and what happens when they cannot."""

from __future__ import annotations

import contextlib
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from membench.cli.reporting import note
from membench.errors import BadInput, MembenchError
from membench.lazy import Figure, pd
from membench.present import figures
from membench.stopping import stops_deferred
from membench.storage import files
from membench.storage.csv_tables import csv_text
from membench.storage.destinations import write_files

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def default_path(name: str, suffix: str) -> str:
    return f"results/{name}-{time.strftime('%Y%m%d-%H%M%S')}{suffix}"


def save_figure(figure: Figure, path: Path, force: bool) -> None:
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower())
    write_files({path: image.getvalue()}, force)
    note(f"saved the plot as {path}")


@dataclass(frozen=True)
class Destination:
    path: Path | None
    named: bool = False  # by the user; a default name gives way to one that is free
    force: bool = False

    @classmethod
    def checked(cls, experiment: str, output: str | None, no_save: bool, force: bool) -> Destination:
        """Refuses, before anything is measured, a path that cannot be written."""
        if no_save:
            if output is not None:
                raise BadInput("-o and --no-save contradict each other: drop one")
            return cls(None)
        if output is not None:
            return cls(files.check_destination(output, force), True, force)
        return cls(files.check_destination(default_path(experiment, ".csv"), force=True))

    def save(self, samples: pd.DataFrame, what: str | None = "the samples") -> Path | None:
        """Says that `what` was saved. With None, the caller does."""
        if self.path is None:
            return None
        with stops_deferred(), rescuing(samples, self.path):
            if self.named:
                saved = files.save(samples, self.path, self.force)
            else:
                saved = files.save_new(samples, self.path)
            if what:
                note(f"saved {what} as {saved}")
        return saved

    def save_plot(self, saved: Path | None, draw: Callable[[], Figure]) -> Path | None:
        if saved is None:
            return None
        try:
            write_files({saved.with_suffix(".png"): figures.png_bytes(draw())}, self.force)
        except Exception as error:
            raise MembenchError(f"the plot failed ({error}); the samples are safe in {saved}") from None
        return saved.with_suffix(".png")


@contextlib.contextmanager
def rescuing(samples: pd.DataFrame, wanted: Path) -> Iterator[None]:
    """If the block fails to save the samples as `wanted`, they go elsewhere, and its error says where."""
    try:
        yield
    except (MembenchError, OSError) as error:
        raise MembenchError(f"{error}; {_rescue(samples, wanted)}") from None


def _rescue(samples: pd.DataFrame, wanted: Path) -> str:
    """Puts the samples somewhere else, and says where."""
    for folder in (lambda: wanted.parent, tempfile.gettempdir):
        with contextlib.suppress(MembenchError, OSError):
            return f"the samples are in {files.save_new(samples, Path(folder(), wanted.name))} instead"
    click.echo(csv_text(samples, to_reload=True), nl=False)
    return "the samples were written to standard output instead"
