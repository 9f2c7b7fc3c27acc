"""Summaries of thousands of saved files at once."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from membench.analysis import schema
from membench.analysis.files import load, parse_samples, sample_files
from membench.analysis.summary import summarize
from membench.analysis.tables import read_bytes
from membench.errors import BadInput
from membench.units import MiB

_BATCH_BYTES = 16 * MiB
_MOST_THREADS = 8


@dataclass
class Fleet:
    """`points` has a row for each path, host and point; `unreadable` says why a file gave none."""

    points: pd.DataFrame
    unreadable: list[str]


@dataclass
class _Batch:
    """Files with one header. Parsed together, they cost a tenth of what they would one by one."""

    header: bytes
    bodies: list[bytes] = field(default_factory=list)
    files: list[tuple[str, Path]] = field(default_factory=list)  # each with the path that named it
    size: int = 0


def read_fleet(paths: Sequence[str]) -> Fleet:
    unreadable: list[str] = []
    threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        jobs = []
        for batch in _batches(paths, unreadable):
            jobs.append(pool.submit(_summarize_batch, batch, unreadable))
            if len(jobs) > threads:
                jobs[-threads - 1].result()  # reading must not run ahead and fill the memory
        summaries = [summary for job in jobs for summary in job.result()]
    if not summaries:
        raise BadInput(unreadable[0])
    axes = dict.fromkeys(column for summary in summaries for column in schema.point_columns(summary))
    ordered = [*(column for column in axes if column not in schema.ORIGIN), "rounds"]
    points = pd.concat(summaries, ignore_index=True)
    return Fleet(points[[*ordered, *points.columns.drop(ordered)]], sorted(unreadable))


def _batches(paths: Sequence[str], unreadable: list[str]) -> Iterator[_Batch]:
    batches: dict[bytes, _Batch] = {}
    for path in dict.fromkeys(paths):
        try:
            files = sample_files(path)
        except BadInput as error:
            unreadable.append(str(error))
            continue
        for file in files:
            try:
                header, _, body = read_bytes(file).partition(b"\n")
            except BadInput as error:
                unreadable.append(str(error))
                continue
            batch = batches.setdefault(header, _Batch(header))
            batch.bodies.append(body)
            batch.files.append((path, file))
            batch.size += len(body)
            if batch.size >= _BATCH_BYTES:
                yield batches.pop(header)
    yield from batches.values()


def _summarize_batch(batch: _Batch, unreadable: list[str]) -> list[pd.DataFrame]:
    """Halves a batch that holds an edited or damaged file, until that file is read by itself."""
    if len(batch.files) == 1:
        ((path, file),) = batch.files
        try:
            samples = load(file)
            return [_summarize_by_host(samples, np.full(len(samples), path, object))]
        except BadInput as error:
            unreadable.append(str(error) if str(file) in str(error) else f"{file}: {error}")
            return []
    if batch.header.count(b",") >= len(schema.REQUIRED) and all(b.endswith(b"\n") for b in batch.bodies):
        lines = [body.count(b"\n") for body in batch.bodies]
        try:
            samples = parse_samples(b"".join([batch.header, b"\n", *batch.bodies]), "a batch")
            if len(samples) == sum(lines):
                names = np.array([path for path, _ in batch.files], object)
                return [_summarize_by_host(samples, np.repeat(names, lines))]
        except BadInput:
            pass
    half = len(batch.files) // 2
    parts = [_Batch(batch.header, batch.bodies[s], batch.files[s]) for s in (slice(half), slice(half, None))]
    return [summary for part in parts for summary in _summarize_batch(part, unreadable)]


def _summarize_by_host(samples: pd.DataFrame, paths: np.ndarray) -> pd.DataFrame:
    """Ranks of one host share its name, so the path too keeps results apart."""
    origin = samples.reindex(columns=list(schema.ORIGIN)).assign(path=paths)
    source = origin.groupby(list(origin), dropna=False, sort=False).ngroup().to_numpy()
    unused = [c for c in (*schema.ORIGIN, "variant", *schema.counter_columns(samples)) if c in samples]
    summary = summarize(samples.drop(columns=unused).assign(host=source))
    summary.attrs = {}
    first_rows = np.unique(source, return_index=True)[1]
    rows = first_rows[summary.pop("host") if "host" in summary else np.zeros(len(summary), int)]
    kept = [*schema.point_columns(summary), "rounds", "value", "low", "high", "unit", "warnings"]
    return summary[kept].assign(**{str(name): cells.array.take(rows) for name, cells in origin.items()})
