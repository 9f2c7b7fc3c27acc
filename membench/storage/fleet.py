"""Reading thousands of saved files at once."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from membench.errors import BadInput
from membench.lazy import pd
from membench.processes import in_parallel
from membench.schema.columns import REQUIRED
from membench.schema.units import MiB
from membench.storage.files import load_text, parse_samples, sample_files, without_strays
from membench.storage.sources import read_utf8

_JOB_BYTES = 48 * MiB
_MOST_PROCESSES = 16

Source = tuple[str, Path]  # a path as it was given, and one of its files
# Shrinks samples, given the path of each row, to what is kept of them.
Reduce = Callable[["pd.DataFrame", "pd.Categorical[Any]"], "pd.DataFrame"]


@dataclass
class Fleet:
    """`unreadable` says why a file gave no frame."""

    frames: list[pd.DataFrame]
    unreadable: list[str]


def read_fleet(paths: Sequence[str], reduce: Reduce) -> Fleet:
    fleet = Fleet([], [])
    sources: list[Source] = []
    for path in without_strays(paths):
        try:
            sources += [(path, file) for file in sample_files(path)]
        except BadInput as error:
            fleet.unreadable.append(str(error))
    jobs = [functools.partial(_read_files, job, reduce) for job in _jobs(sources)]
    for part in in_parallel(jobs, _MOST_PROCESSES):
        fleet.frames += part.frames
        fleet.unreadable += part.unreadable
    if not fleet.frames:
        raise BadInput(fleet.unreadable[0])
    return Fleet(fleet.frames, sorted(fleet.unreadable))


def _jobs(sources: list[Source]) -> list[list[Source]]:
    """Files of one name go together, as they are likely to share a header."""
    jobs: dict[int, list[Source]] = {}
    total = 0
    for source in sorted(sources, key=lambda source: source[1].name):
        jobs.setdefault(total // _JOB_BYTES, []).append(source)
        total += os.path.getsize(source[1]) if os.path.isfile(source[1]) else 0
    return list(jobs.values())


def _read_files(sources: list[Source], reduce: Reduce) -> Fleet:
    fleet = Fleet([], [])
    by_header: dict[bytes, list[tuple[Source, bytes]]] = {}
    for source in sources:
        try:
            header, newline, rows = read_utf8(source[1]).partition(b"\n")
            by_header.setdefault(header + newline, []).append((source, rows))
        except BadInput as error:
            fleet.unreadable.append(str(error))
    for header, files in by_header.items():
        _read_batch(header, files, reduce, fleet)
    return fleet


def _read_batch(header: bytes, files: list[tuple[Source, bytes]], reduce: Reduce, fleet: Fleet) -> None:
    """Parses files as one. A batch with an edited or damaged file is halved until that file is alone."""
    if len(files) == 1:
        (path, file), rows = files[0]
        try:
            samples = load_text(header + rows, file).samples
            fleet.frames.append(reduce(samples, pd.Categorical([path]).repeat(len(samples))))
        except BadInput as error:
            fleet.unreadable.append(str(error) if str(file) in str(error) else f"{file}: {error}")
        return
    if header.count(b",") >= len(REQUIRED) and all(rows.endswith(b"\n") for _, rows in files):
        with suppress(BadInput):
            samples = parse_samples(b"".join([header, *(rows for _, rows in files)]), "")
            paths = pd.Categorical([path for (path, _), _ in files])
            path_of_row = paths.repeat([rows.count(b"\n") for _, rows in files])
            if len(path_of_row) == len(samples):
                fleet.frames.append(reduce(samples, path_of_row))
                return
    _read_batch(header, files[: len(files) // 2], reduce, fleet)
    _read_batch(header, files[len(files) // 2 :], reduce, fleet)
