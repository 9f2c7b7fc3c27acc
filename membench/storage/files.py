"""Saved samples: NAME.csv, and beside it NAME.json with the machine and the command."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import REQUIRED, SCHEMA, declared_names, rows_declaring
from membench.schema.warnings import WARNINGS
from membench.storage.csv_tables import csv_text, parse_table, with_plain_text
from membench.storage.destinations import AlreadyExists, StrPath, check_writable, expand_path, write_files
from membench.storage.migrations import with_own_columns
from membench.storage.other_tools import is_latency_matrix, lmbench_curves, matrix_samples
from membench.storage.possible_values import require_possible
from membench.storage.run import Run
from membench.storage.sources import read_bytes, source_name, uncompressed_name

TEXT_COLUMNS = (
    *("run", "host", "cpu_model", "experiment", "case", "pages", "isa", "unit", "warnings"),
    *("variant", "extra_axes", "extra_metrics", "baseline_source", "baseline_case"),
)
_KIND = "a file of membench samples"
_BESIDE = (".json", ".png")
_REQUIRED = ("schema", *REQUIRED)
_LEADING_ZERO = re.compile(r"0\d+")


def check_destination(path: StrPath, force: bool = False) -> Path:
    """The expanded path, once it is known that samples, sidecar and plot can all be written there."""
    target = _csv_path(path)
    check_writable([target, *map(target.with_suffix, _BESIDE)], force)
    return target


def save(samples: pd.DataFrame, path: StrPath, force: bool = False) -> Path:
    """Writes the samples and their sidecar, both or neither. An existing file is kept unless `force`."""
    target = _csv_path(path)
    check_writable([target, target.with_suffix(".json")], force)
    _write(target, *_serialize(samples), force)
    return target


def save_new(samples: pd.DataFrame, path: StrPath) -> Path:
    """Saves as NAME.csv or, where that is taken, as the first free one of NAME-2.csv, NAME-3.csv, ..."""
    first = _csv_path(path)
    content = _serialize(samples)
    for number in count(1):
        target = first if number == 1 else first.with_stem(f"{first.stem}-{number}")
        if any(os.path.lexists(target.with_suffix(suffix)) for suffix in (target.suffix, *_BESIDE)):
            continue
        try:
            _write(target, *content, force=False)
        except AlreadyExists:
            continue
        break
    return target


def load(path: StrPath) -> pd.DataFrame:
    """The samples in a CSV file, also after a spreadsheet saved it. The sidecar is `attrs["membench"]`."""
    path = Path(os.path.expanduser(path))
    return load_bytes(read_bytes(path), path).frame()


def load_bytes(data: bytes, path: Path) -> Run:
    """As `load`, for a caller that has read the file: a pipe can be read only once."""
    name = source_name(path)
    if path.suffix in _BESIDE and os.path.isfile(table := path.with_suffix(".csv")):
        raise BadInput(f"{name} only accompanies the samples: name {table} instead")
    if is_latency_matrix(data):
        return Run(matrix_samples(data, name))
    samples = with_plain_text(parse_samples(data, name))
    sidecar = _read_sidecar(path, samples)
    return Run(samples, [sidecar] if sidecar else [])


def sample_files(path: StrPath) -> list[Path]:
    """The file itself, or the CSV files of a survey's folder."""
    path = Path(os.path.expanduser(path))
    if not os.path.isdir(path):
        return [path]
    files = sorted(file for file in path.glob("[!.]*") if uncompressed_name(file).suffix.lower() == ".csv")
    if not files:
        raise BadInput(f"{path} holds no CSV file: name saved samples, or a folder that survey wrote")
    return files


def load_all(paths: Iterable[StrPath]) -> Run:
    """Files and survey folders, pooled."""
    return Run.pooled(load_bytes(read_bytes(file), file) for path in paths for file in sample_files(path))


def parse_samples(data: bytes, name: str) -> pd.DataFrame:
    """Files that were joined by `cat` each keep their own header, and so their own columns."""
    parts, line = [], 1
    for start, end in pairwise([0, *_later_headers(data), len(data)]):
        parts.append(_parse_part(data[start:end], name, line))
        line += data.count(b"\n", start, end) if end < len(data) else 0
    return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)


def _later_headers(data: bytes) -> list[int]:
    """Where each header but the first begins."""
    starts = []
    for match in re.finditer(rb"round_id[^\n]*", data):
        start = data.rfind(b"\n", 0, match.start()) + 1
        if all(column.encode() in data[start : match.end()] for column in REQUIRED):
            starts.append(start)
    return starts[1:]


def _parse_part(data: bytes, name: str, first_line: int) -> pd.DataFrame:
    def parse(text_columns: Iterable[str]) -> pd.DataFrame:
        return parse_table(data, name, _REQUIRED, tuple(text_columns), _KIND, first_line)

    try:
        samples = parse(TEXT_COLUMNS)
    except BadInput:
        _refuse_newer_layout(data, name)
        _refuse_curve(data, name)
        raise
    _refuse_newer(samples, name)
    for column in _REQUIRED:
        if (is_empty := samples[column].isna()).any():
            raise BadInput(
                f"{name}, line {is_empty.idxmax()} has no {column}, so it is truncated, edited, or from a "
                "file with other columns: mend or delete that line"
            )
    axes = [axis for axis in declared_names(samples, "extra_axes") if axis in samples]
    if own := {*axes, *declared_names(samples, "extra_metrics")}.intersection(TEXT_COLUMNS):
        samples = parse(column for column in TEXT_COLUMNS if column not in own)
    if doubtful := [axis for axis in axes if samples[axis].dtype.kind != "O" or samples[axis].hasnans]:
        as_text = parse([*TEXT_COLUMNS, *doubtful])
        for axis in doubtful:
            if _was_text(axis, as_text, samples):
                samples[axis] = as_text[axis]
    samples = with_own_columns(samples)
    require_possible(samples, name)
    last = samples["warnings"].iloc[-1].rpartition(";")[2]
    names = ("ok", *WARNINGS)
    if not data.endswith((b"\n", b"\r")) and last not in names and any(n.startswith(last) for n in names):
        raise BadInput(f"{name} is truncated, its last line stops early: copy it again, or delete that line")
    return samples.reset_index(drop=True)


def _was_text(axis: str, as_text: pd.DataFrame, parsed: pd.DataFrame) -> bool:
    """Whether reading an axis as numbers lost something. Older files do not mark 007 or NA as text."""
    declaring = rows_declaring(as_text, "extra_axes", axis)
    texts, values = as_text[axis][declaring].dropna(), parsed[axis][declaring]
    return texts.nunique() > values.nunique() or any(map(_LEADING_ZERO.fullmatch, texts.unique()))


def _refuse_newer(samples: pd.DataFrame, name: str) -> None:
    if "schema" in samples and (newest := samples["schema"].max()) > SCHEMA:
        raise BadInput(f"{name} has schema {newest:g}, newer than this version's {SCHEMA}: upgrade membench")


def _refuse_newer_layout(data: bytes, name: str) -> None:
    """A newer file may lack today's columns, which should not be the complaint."""
    try:
        head = parse_table(data[: data.rfind(b"\n", 0, 1 << 16) + 1], name, ["schema"], (), _KIND)
    except BadInput:
        return
    _refuse_newer(head, name)


def _refuse_curve(data: bytes, name: str) -> None:
    if b"time_ns" not in data and (b"latency_ns" in data or lmbench_curves(data, name)):
        raise BadInput(f"{name} is a latency curve, not samples: read it with 'membench levels'")


def _csv_path(path: StrPath) -> Path:
    target = expand_path(path)
    if target.suffix.lower() != ".csv":
        raise BadInput(f"{target} does not end in .csv: samples are saved as NAME.csv")
    return target


def _serialize(samples: pd.DataFrame) -> tuple[bytes, bytes]:
    if missing := [column for column in REQUIRED if column not in samples]:
        raise BadInput(f"the frame lacks {', '.join(missing)}: save takes samples; a summary has to_csv")
    if samples.empty:
        raise BadInput("there are no samples to save: pass at least one row")
    run = Run.of(samples)
    samples, sidecar = run.samples, {**run.record, "file": {"rows": len(samples), "runs": _runs(samples)}}
    if "schema" not in samples:
        samples = samples.assign(schema=SCHEMA)
    # With `warnings` last, a file that was cut anywhere in a line shows it.
    table = csv_text(samples[[*samples.columns.drop("warnings"), "warnings"]], to_reload=True)
    return table.encode(errors="replace"), json.dumps(sidecar, indent=1, default=_jsonable).encode() + b"\n"


def _write(target: Path, table: bytes, sidecar: bytes, force: bool) -> None:
    write_files({target.with_suffix(".json"): sidecar, target: table}, force)


def _jsonable(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return sorted(value) if isinstance(value, set | frozenset) else str(value)


def _runs(samples: pd.DataFrame) -> list[str]:
    return sorted(map(str, samples["run"].unique())) if "run" in samples else []


def _read_sidecar(path: Path, samples: pd.DataFrame) -> dict[str, Any] | None:
    """None where it is missing, unreadable or another run's: the samples are enough by themselves."""
    beside = uncompressed_name(path).with_suffix(".json")
    try:
        sidecar = json.loads(read_bytes(beside))
    except (ValueError, RecursionError):
        return None
    if not isinstance(sidecar, dict):
        return None
    saved = sidecar.pop("file", None)
    if isinstance(saved, dict) and isinstance(saved.get("rows"), int) and isinstance(saved.get("runs"), list):
        if not all(run in saved["runs"] for run in _runs(samples)):
            return None
        if len(samples) < saved["rows"]:
            raise BadInput(
                f"{path} is truncated, with {len(samples)} of the {saved['rows']} rows that were saved: "
                f"copy it again or, if you removed rows, delete {beside.name}"
            )
    return sidecar
