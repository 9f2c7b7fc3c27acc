"""Saved samples: NAME.csv, and beside it NAME.json with the machine and the command."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import REQUIRED, SCHEMA
from membench.schema.warnings import WARNINGS
from membench.storage.csv_tables import csv_text, parse_table, read_bytes, with_plain_text
from membench.storage.destinations import AlreadyExists, StrPath, check_writable, expand_path, write_files

TEXT_COLUMNS = (
    *("run", "host", "cpu_model", "experiment", "case", "pages", "isa", "unit", "warnings"),
    *("variant", "extra_axes", "extra_metrics"),
)
_KIND = "a file of membench samples"
_BESIDE = (".json", ".png")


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
    samples = with_plain_text(parse_samples(read_bytes(path), str(path)))
    sidecar = _read_sidecar(path, samples)
    if sidecar is not None:
        samples.attrs["membench"] = sidecar
    return samples


def sample_files(path: StrPath) -> list[Path]:
    """The file itself, or the CSV files of a survey's folder."""
    path = Path(os.path.expanduser(path))
    if not os.path.isdir(path):
        return [path]
    files = sorted(file for file in path.glob("*.[cC][sS][vV]") if not file.name.startswith("."))
    if not files:
        raise BadInput(f"{path} holds no CSV file: name saved samples, or a folder that survey wrote")
    return files


def load_all(paths: Iterable[StrPath]) -> pd.DataFrame:
    """Files and survey folders as one frame. `attrs["sidecars"]` lists the sidecars that were found."""
    frames = [load(file) for path in paths for file in sample_files(path)]
    sidecars = [frame.attrs["membench"] for frame in frames if frame.attrs]
    samples = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
    samples.attrs["sidecars"] = sidecars
    return samples


def parse_samples(data: bytes, name: str) -> pd.DataFrame:
    required = ["schema", *REQUIRED]
    try:
        samples = parse_table(data, name, required, TEXT_COLUMNS, _KIND)
    except BadInput:
        _refuse_newer_layout(data, name)
        raise
    _refuse_newer(samples, name)
    for column in required:
        _refuse_rows(name, samples[column].isna(), f"has no {column}, so it is truncated or edited")
    for column in ("time_ns", "bytes", "ops"):
        _refuse_rows(name, samples[column] < 0, f"has a negative {column}")
    for column in ("bytes", "ops", "size_bytes"):
        if column in samples and samples[column].dtype.kind == "O":
            is_text = samples[column].notna() & pd.to_numeric(samples[column], errors="coerce").isna()
            _refuse_rows(name, is_text, f"has a {column} that is not a plain number")
    last = samples["warnings"].iloc[-1].rpartition(";")[2]
    names = ("ok", *WARNINGS)
    if not data.endswith((b"\n", b"\r")) and last not in names and any(n.startswith(last) for n in names):
        raise BadInput(f"{name} is truncated, its last line stops early: copy it again, or delete that line")
    return samples.reset_index(drop=True)


def _refuse_rows(name: str, bad: pd.Series, why: str) -> None:
    if bad.any():
        raise BadInput(f"{name}, line {bad.idxmax()} {why}: mend or delete that line")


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
    sidecar = {**samples.attrs.get("membench", {}), "file": {"rows": len(samples), "runs": _runs(samples)}}
    if "schema" not in samples:
        samples = samples.assign(schema=SCHEMA)
    # With `warnings` last, a file that was cut anywhere in a line shows it.
    table = csv_text(samples[[*samples.columns.drop("warnings"), "warnings"]])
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
    beside = path.with_suffix(".json")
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
