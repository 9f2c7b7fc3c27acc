"""Saved samples: NAME.csv, and beside it NAME.json with the machine and the command."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from membench.errors import BadInput, FileNote
from membench.lazy import np, pd
from membench.schema.columns import REQUIRED, SCHEMA, declared_names, rows_declaring
from membench.schema.paths import without_absolute_paths
from membench.schema.warnings import WARNINGS
from membench.storage.added_columns import without_added_axes
from membench.storage.csv_tables import CUT_SHORT, HEAD_BYTES, csv_text, parse_table
from membench.storage.destinations import AlreadyExists, StrPath, checked_path, write_files
from membench.storage.migrations import with_own_columns
from membench.storage.other_tools import is_latency_matrix, matrix_samples
from membench.storage.possible_values import require_possible
from membench.storage.run import Run
from membench.storage.sources import read_utf8, source_name, uncompressed_name

TEXT_COLUMNS = (
    *("run", "host", "cpu_model", "experiment", "case", "pages", "isa", "unit", "warnings"),
    *("variant", "extra_axes", "extra_metrics", "baseline_source", "baseline_case"),
)
_KIND = "a file of membench samples"
_BESIDE = (".json", ".png")
_REQUIRED = ("schema", *REQUIRED)
_HEADER = re.compile(rb"schema|round.id", re.IGNORECASE)
_LEADING_ZERO = re.compile(r"0\d+")


def check_destination(path: StrPath, force: bool = False, beside: Sequence[str] = _BESIDE) -> Path:
    """The expanded path, once it is known that samples, sidecar and plot can all be written there."""
    return checked_path(path, [".csv"], "samples are saved as NAME.csv", force, beside)


def save(samples: pd.DataFrame, path: StrPath, force: bool = False) -> Path:
    """Writes the samples and their sidecar, both or neither. An existing file is kept unless `force`."""
    target = check_destination(path, force, beside=[".json"])
    run = Run.of(samples)
    rows = run.samples if "schema" in samples else run.samples.assign(schema=SCHEMA)
    # With `warnings` last, a file that was cut anywhere in a line shows it.
    table = csv_text(rows[[*rows.columns.drop("warnings"), "warnings"]], to_reload=True)
    record = json.dumps({**run.record, "file": {"rows": len(rows), "runs": _runs(rows)}}, default=_jsonable)
    sidecar = json.dumps(without_absolute_paths(json.loads(record)), indent=1) + "\n"
    contents = {target.with_suffix(".json"): sidecar, target: table}
    write_files({file: text.encode(errors="replace") for file, text in contents.items()}, force)
    return target


def save_new(samples: pd.DataFrame, first: Path) -> Path:
    """Saves as NAME.csv or, where that is taken, as the first free one of NAME-2.csv, NAME-3.csv, ..."""
    target, numbers = first, count(2)
    while True:
        with suppress(AlreadyExists):
            return save(samples, check_destination(target))
        target = first.with_stem(f"{first.stem}-{next(numbers)}")


def load(path: StrPath) -> pd.DataFrame:
    """The samples in a CSV file, also after a spreadsheet saved it, or in a survey's folder.

    The sidecar is `attrs["membench"]`.
    """
    return load_all([path]).frame()


def load_all(paths: Iterable[StrPath]) -> Run:
    """Files and survey folders, pooled."""
    files = [file for path in without_strays(paths) for file in sample_files(path)]
    return Run.pooled(load_text(read_utf8(file), file) for file in files)


def load_text(data: bytes, path: Path) -> Run:
    """As `load`, for a caller that has read the file: a pipe can be read only once."""
    name = source_name(path)
    if path.suffix in _BESIDE and os.path.isfile(table := path.with_suffix(".csv")):
        raise BadInput(f"{name} only accompanies the samples: name {table} instead")
    if is_latency_matrix(data):
        return Run(matrix_samples(data, name))
    samples = parse_samples(data, name)
    return Run(samples, _read_sidecar(path, samples))


def sample_files(path: StrPath) -> list[Path]:
    """The file itself, or a folder's files of samples."""
    path = Path(os.path.expanduser(path))
    if not os.path.isdir(path):
        return [path]
    files = sorted(file for file in path.glob("[!.]*") if uncompressed_name(file).suffix.lower() == ".csv")
    if not files:
        raise BadInput(f"{path} holds no CSV file: name saved samples, or a folder that survey wrote")
    return list(map(Path, without_strays(files)))


def without_strays(paths: Iterable[StrPath]) -> list[str]:
    """Leaves out what a folder or a glob brings along with samples, and says so of any other CSV."""
    named = list(dict.fromkeys(map(str, paths)))
    strays = {path for path in named if len(named) > 1 and _is_stray(Path(path))}
    if len(strays) == len(named):
        return named
    if tables := sorted(path for path in strays if path.lower().endswith(".csv")):
        warnings.warn(f"left out, as they hold no samples: {', '.join(tables)}", FileNote, stacklevel=2)
    return [path for path in named if path not in strays]


def _is_stray(path: Path) -> bool:
    """A damaged file of samples is no stray, so that reading it fails."""
    table = uncompressed_name(path)
    if not os.path.isfile(path) or (table.suffix == ".csv" and os.path.isfile(table.with_suffix(".json"))):
        return False
    try:
        head = read_utf8(path)[:HEAD_BYTES] if path.suffix not in (*_BESIDE, ".html") else b"other"
    except BadInput:
        return table.suffix != ".csv"
    return bool(head.strip()) and not (_HEADER.search(head) or is_latency_matrix(head))


def parse_samples(data: bytes, name: str) -> pd.DataFrame:
    """Files that were joined by `cat` each keep their own header, and so their own columns."""
    lines = [(data.rfind(b"\n", 0, hit.start()) + 1, hit.end()) for hit in re.finditer(b"round_id.*", data)]
    starts = [start for start, end in lines if b"sample_id" in data[start:end]][1:]
    parts, line = [], 1
    for start, end in pairwise([0, *starts, len(data)]):
        parts.append(_parse_part(data[start:end], name, line))
        line += data.count(b"\n", start, end) if end < len(data) else 0
    return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)


def _parse_part(data: bytes, name: str, first_line: int) -> pd.DataFrame:
    parse = partial(parse_table, data, name, _REQUIRED, kind=_KIND, first_line=first_line)
    try:
        samples = parse(TEXT_COLUMNS)
    except BadInput:
        if b"time_ns" not in data and (b"latency_ns" in data or b"stride=" in data):
            raise BadInput(f"{name} is a latency curve: read it with 'membench levels'") from None
        if newer := re.match(rb"schema\W.*\n(\d+)", data):  # it may lack today's columns
            _refuse_newer(int(newer[1]), name)
        raise
    _refuse_newer(samples["schema"].max(), name)
    for column in _REQUIRED:
        if (is_empty := samples[column].isna()).any():
            raise BadInput(
                f"{name}, line {is_empty.idxmax()} has no {column}, so it is truncated, edited, or from a "
                "file with other columns: mend or delete that line"
            )
    axes = [axis for axis in declared_names(samples, "extra_axes") if axis in samples]
    if own := {*axes, *declared_names(samples, "extra_metrics")}.intersection(TEXT_COLUMNS):
        samples = parse([column for column in TEXT_COLUMNS if column not in own])
    if doubtful := [axis for axis in axes if samples[axis].dtype.kind != "O" or samples[axis].hasnans]:
        as_text = parse([*TEXT_COLUMNS, *doubtful])
        for axis in doubtful:
            if _was_text(axis, as_text, samples):
                samples[axis] = as_text[axis]
    samples = with_own_columns(without_added_axes(samples, name))
    require_possible(samples, name)
    last = samples["warnings"].iloc[-1].rpartition(";")[2]
    names = ("ok", *WARNINGS)
    if not data.endswith((b"\n", b"\r")) and last not in names and any(n.startswith(last) for n in names):
        raise BadInput(f"{name} {CUT_SHORT}")
    return samples.reset_index(drop=True)


def _was_text(axis: str, as_text: pd.DataFrame, parsed: pd.DataFrame) -> bool:
    """Whether reading an axis as numbers lost something. Older files do not mark 007 or NA as text."""
    declaring = rows_declaring(as_text, "extra_axes", axis)
    texts, values = as_text[axis][declaring].dropna(), parsed[axis][declaring]
    return texts.nunique() > values.nunique() or any(map(_LEADING_ZERO.fullmatch, texts.unique()))


def _refuse_newer(schema: float, name: str) -> None:
    if schema > SCHEMA:
        raise BadInput(f"{name} has schema {schema:g}, newer than this version's {SCHEMA}: upgrade membench")


def _jsonable(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return sorted(value) if isinstance(value, set | frozenset) else str(value)


def _runs(samples: pd.DataFrame) -> list[str]:
    return sorted(map(str, samples["run"].unique())) if "run" in samples else []


def _read_sidecar(path: Path, samples: pd.DataFrame) -> list[dict[str, Any]]:
    """None where it is missing, unreadable or another run's: the samples are enough by themselves."""
    try:
        sidecar = json.loads(read_utf8(uncompressed_name(path).with_suffix(".json")))
        saved = sidecar.pop("file", {"rows": 0, "runs": _runs(samples)})
        if not set(_runs(samples)) <= set(saved["runs"]):
            return []
        if len(samples) < saved["rows"]:
            rows = f"{len(samples)} of the {saved['rows']} rows that were saved"
            warnings.warn(f"{path} has {rows}: it was filtered or cut short", FileNote, stacklevel=2)
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        return []
    return [sidecar] if sidecar else []
