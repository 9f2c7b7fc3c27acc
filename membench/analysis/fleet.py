"""Summaries of thousands of saved files at once."""

from __future__ import annotations

import multiprocessing
import os
import re
import signal
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from membench.analysis import schema
from membench.analysis.files import load, parse_samples, sample_files
from membench.analysis.summary import Array, summarize
from membench.analysis.tables import read_bytes
from membench.errors import BadInput
from membench.units import MiB

_JOB_BYTES = 48 * MiB
_MOST_PROCESSES = 16
_MOST_RUNS = 64
_SAME_IN_A_RUN = ("schema", "run", "experiment", *schema.ORIGIN)
_FIELD = rb'(?:"[^"\n]*"|[^",\n]*),'

Source = tuple[str, Path]  # a path as it was given, and one of its files


@dataclass
class Fleet:
    """`points` has a row for each path, host and point; `unreadable` says why a file gave none."""

    points: pd.DataFrame
    unreadable: list[str]


@dataclass(frozen=True)
class _Lines:
    """Consecutive lines of a file, without the leading columns in which they all agree."""

    first: bytes  # whole
    text: bytes  # each line after a newline
    count: int


@dataclass(frozen=True)
class _File:
    source: Source
    parts: list[_Lines]


def read_fleet(paths: Sequence[str]) -> Fleet:
    sources: list[Source] = []
    unreadable = []
    for path in dict.fromkeys(paths):
        try:
            sources += [(path, file) for file in sample_files(path)]
        except BadInput as error:
            unreadable.append(str(error))
    summaries = []
    for found, reasons in _run_jobs(_jobs(sources)):
        summaries += found
        unreadable += reasons
    if not summaries:
        raise BadInput(unreadable[0])
    axes = dict.fromkeys(column for summary in summaries for column in schema.point_columns(summary))
    ordered = [*(column for column in axes if column not in schema.ORIGIN), "rounds"]
    points = pd.concat(summaries, ignore_index=True)
    return Fleet(points[[*ordered, *points.columns.drop(ordered)]], sorted(unreadable))


def _jobs(sources: list[Source]) -> list[list[Source]]:
    """Files of one name go together, as they are likely to share a header."""
    jobs: dict[int, list[Source]] = {}
    total = 0
    for source in sorted(sources, key=lambda source: source[1].name):
        jobs.setdefault(total // _JOB_BYTES, []).append(source)
        total += os.path.getsize(source[1]) if os.path.isfile(source[1]) else 0
    return list(jobs.values())


def _run_jobs(jobs: list[list[Source]]) -> list[tuple[list[pd.DataFrame], list[str]]]:
    processes = min(len(os.sched_getaffinity(0)), len(jobs), _MOST_PROCESSES)
    if processes < 2:
        return [_summarize_files(job) for job in jobs]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        return list(pool.map(_summarize_files, jobs))


def _summarize_files(sources: list[Source]) -> tuple[list[pd.DataFrame], list[str]]:
    unreadable = []
    batches: dict[tuple[bytes, int], list[_File]] = {}
    for source in sources:
        try:
            header, constant, file = _split(source)
            batches.setdefault((header, constant), []).append(file)
        except BadInput as error:
            unreadable.append(str(error))
    summaries = [s for key, files in batches.items() for s in _summarize_batch(*key, files, unreadable)]
    return summaries, unreadable


def _split(source: Source) -> tuple[bytes, int, _File]:
    """Half of a saved file's bytes repeat its run and host on each line, and need parsing only once."""
    data = read_bytes(source[1])
    header = data[: max(0, data.find(b"\n"))]
    if not data.endswith(b"\n"):
        return header, 0, _File(source, [])
    constant = len(list(takewhile(_SAME_IN_A_RUN.__contains__, header.decode("latin-1").split(","))))
    if not (parts := _cut_by_leading_columns(data, len(header), constant)):
        constant, parts = 0, _cut_by_leading_columns(data, len(header), 0)
    return header, constant, _File(source, parts)


def _cut_by_leading_columns(data: bytes, start: int, columns: int) -> list[_Lines]:
    """A part for each run; none if the runs' lines are mixed."""
    parts: list[_Lines] = []
    while start < len(data) - 1:
        first = data[start + 1 : data.find(b"\n", start + 1)]
        if not (leading := re.match(_FIELD * columns, first)) or len(parts) == _MOST_RUNS:
            return []
        end = data.find(b"\n", data.rfind(b"\n" + leading[0], start, -1) + 1)
        count = int(np.count_nonzero(np.frombuffer(data, np.uint8)[start:end] == ord("\n")))
        text = data[start:end].replace(b"\n" + leading[0], b"\n")
        if end - start - len(text) != count * len(leading[0]):
            return []
        parts.append(_Lines(first, text, count))
        start = end
    return parts


def _summarize_batch(
    header: bytes, constant: int, files: list[_File], unreadable: list[str]
) -> list[pd.DataFrame]:
    """Parses files as one. A batch with an edited or damaged file is halved until that file is alone."""
    if len(files) == 1:
        path, file = files[0].source
        try:
            samples = load(file)
            origins = samples.reindex(columns=list(schema.ORIGIN)).assign(path=path)
            return [_summarize_by_origin(samples, origins, np.arange(len(samples)))]
        except BadInput as error:
            unreadable.append(str(error) if str(file) in str(error) else f"{file}: {error}")
            return []
    if header.count(b",") >= len(schema.REQUIRED) and all(file.parts for file in files):
        try:
            return [_summarize_together(header, constant, files)]
        except BadInput:
            pass
    halves = files[: len(files) // 2], files[len(files) // 2 :]
    return [summary for half in halves for summary in _summarize_batch(header, constant, half, unreadable)]


def _summarize_together(header: bytes, constant: int, files: list[_File]) -> pd.DataFrame:
    *leading, rest = header.split(b",", constant)
    taken_out = [name.decode() for name in leading]
    parts = [part for file in files for part in file.parts]
    firsts = parse_samples(b"\n".join([header, *(part.first for part in parts), b""]), "")
    samples = parse_samples(b"".join([rest, *(part.text for part in parts), b"\n"]), "", taken_out)
    part_of_row = np.repeat(np.arange(len(parts)), [part.count for part in parts])
    if len(firsts) != len(parts) or len(samples) != len(part_of_row):
        raise BadInput("lines and rows do not match")
    for column in taken_out:
        samples[column] = firsts[column].array.take(part_of_row)
    paths = pd.Categorical([file.source[0] for file in files for _ in file.parts])
    if any(column in samples and column not in taken_out for column in schema.ORIGIN):
        origins = samples.reindex(columns=list(schema.ORIGIN)).assign(path=paths.take(part_of_row))
        return _summarize_by_origin(samples, origins, np.arange(len(samples)))
    origins = firsts.reindex(columns=list(schema.ORIGIN)).assign(path=paths)
    return _summarize_by_origin(samples, origins, part_of_row)


def _summarize_by_origin(samples: pd.DataFrame, origins: pd.DataFrame, origin_of_row: Array) -> pd.DataFrame:
    """Ranks of one host share its name, so the path too keeps results apart."""
    number = origins.groupby(list(origins), dropna=False, sort=False, observed=True).ngroup().to_numpy()
    further = (*schema.counter_columns(samples), *schema.metric_columns(samples), "extra_metrics", "variant")
    samples = samples.drop(columns=[*schema.ORIGIN, *further], errors="ignore")
    samples["host"] = number[origin_of_row]
    summary = summarize(samples)
    summary.attrs = {}
    first_rows = np.unique(number, return_index=True)[1]
    rows = first_rows[summary.pop("host") if "host" in summary else np.zeros(len(summary), int)]
    origin = {str(name): cells.array.take(rows).to_numpy(object) for name, cells in origins.items()}
    return summary.drop(columns="samples").assign(**origin)
