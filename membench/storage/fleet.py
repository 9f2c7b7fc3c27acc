"""Reading thousands of saved files at once."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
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
Outcomes = list["pd.DataFrame | str"]  # text says why a file gave no frame


def read_fleet(paths: Sequence[str], reduce: Reduce) -> tuple[list[pd.DataFrame], list[str]]:
    """The reduced frames, and why each file that gave none did not."""
    sources: list[Source] = []
    outcomes: Outcomes = []
    for path in without_strays(paths):
        try:
            sources += [(path, file) for file in sample_files(path)]
        except BadInput as error:
            outcomes.append(str(error))
    jobs = [functools.partial(_read_files, job, reduce) for job in _jobs(sources)]
    for part in in_parallel(jobs, _MOST_PROCESSES):
        outcomes += part
    if not (frames := [each for each in outcomes if not isinstance(each, str)]):
        raise BadInput(outcomes[0])
    return frames, sorted(each for each in outcomes if isinstance(each, str))


def _jobs(sources: list[Source]) -> list[list[Source]]:
    """Files of one name go together, as they are likely to share a header."""
    jobs: dict[int, list[Source]] = {}
    total = 0
    for source in sorted(sources, key=lambda source: source[1].name):
        jobs.setdefault(total // _JOB_BYTES, []).append(source)
        total += os.path.getsize(source[1]) if os.path.isfile(source[1]) else 0
    return list(jobs.values())


def _read_files(sources: list[Source], reduce: Reduce) -> Outcomes:
    outcomes: Outcomes = []
    by_header: dict[bytes, list[tuple[Source, bytes]]] = {}
    for source in sources:
        try:
            header, newline, rows = read_utf8(source[1]).partition(b"\n")
            by_header.setdefault(header + newline, []).append((source, rows))
        except BadInput as error:
            outcomes.append(str(error))
    for header, files in by_header.items():
        outcomes += _read_batch(header, files, reduce)
    return outcomes


def _read_batch(header: bytes, files: list[tuple[Source, bytes]], reduce: Reduce) -> Outcomes:
    """Parses files as one. A batch with an edited or damaged file is halved until that file is alone."""
    if len(files) == 1:
        (path, file), rows = files[0]
        try:
            samples = load_text(header + rows, file).samples
            return [reduce(samples, pd.Categorical([path]).repeat(len(samples)))]
        except BadInput as error:
            return [str(error) if str(file) in str(error) else f"{file}: {error}"]
    if header.count(b",") >= len(REQUIRED) and all(rows.endswith(b"\n") for _, rows in files):
        with suppress(BadInput):
            samples = parse_samples(b"".join([header, *(rows for _, rows in files)]), "")
            paths = pd.Categorical([path for (path, _), _ in files])
            path_of_row = paths.repeat([rows.count(b"\n") for _, rows in files])
            if len(path_of_row) == len(samples):
                return [reduce(samples, path_of_row)]
    half = len(files) // 2
    return _read_batch(header, files[:half], reduce) + _read_batch(header, files[half:], reduce)
