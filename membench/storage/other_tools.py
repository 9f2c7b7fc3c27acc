"""What other tools write: latency curves as a table or from lmbench, and core-to-core-latency's matrices."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass, field

from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import SCHEMA
from membench.schema.units import KiB, MiB
from membench.storage.csv_tables import parse_table
from membench.storage.possible_values import LOST_DOT

_STRIDE = re.compile(r'"?stride=(\d+)')
_CURVE_ROW = re.compile(r"(\d+\.\d+)\s+(\d+\.\d+)")
_SIZE_GRAIN = 32  # sizes are printed to 10 bytes, and the smallest steps are of 512
_CURVE_COLUMNS = ("size_bytes", "latency_ns")
_MATRIX_HEAD_BYTES = 1 << 16
# CPU 0 has no pair below the diagonal, so its row is empty; CPU 1's has one cell.
_MATRIX_START = re.compile(r'^[" ]*([,;\t])(?:[" ]|\1)*\n\s*"?\d+(?:[.,][\dEe+]+)?"?\1(?:[" ]|\1)*$', re.M)
# Measured times have fractions. A whole number of ns above these has lost its decimal point.
_MOST_WHOLE_NS, _MOST_WHOLE_L1_NS = 2000, 500


@dataclass
class LmbenchCurve:
    stride: int
    heading: str  # the text before the block, which only the full suite writes
    sizes_bytes: list[int] = field(default_factory=list)
    latencies_ns: list[float] = field(default_factory=list)

    @property
    def is_random(self) -> bool:
        return self.heading.startswith("Random load latency")

    @property
    def is_sequential(self) -> bool:
        return self.heading.startswith("Memory load latency")


def lmbench_curves(data: bytes, name: str) -> list[LmbenchCurve]:
    """The blocks of `lat_mem_rd` in a file; none if it is another kind of file."""
    if b"stride=" not in data:
        return []
    curves: list[LmbenchCurve] = []
    heading, in_block = "", False
    for number, line in enumerate(map(str.strip, _text(data).split("\n")), 1):
        if start := _STRIDE.fullmatch(line):
            curves.append(LmbenchCurve(int(start[1]), heading))
            in_block = True
        elif in_block and (row := _CURVE_ROW.fullmatch(line)):
            curves[-1].sizes_bytes.append(round(float(row[1]) * MiB / _SIZE_GRAIN) * _SIZE_GRAIN)
            curves[-1].latencies_ns.append(float(row[2]))
        elif in_block and line[:1].isdigit():
            raise BadInput(f"{name}, line {number} is not a size and a latency: mend or delete that line")
        elif line:
            heading, in_block = line, False
    return curves


def table_curve(data: bytes, name: str) -> pd.DataFrame:
    """A CSV file with one curve in the columns `size_bytes` and `latency_ns`."""
    curve = parse_table(data, name, _CURVE_COLUMNS, (), "a latency curve")
    for column in _CURVE_COLUMNS:
        if not (usable := curve[column] > 0).all():
            raise BadInput(
                f"{name}, line {usable.idxmin()} has no positive {column}: mend or delete that line"
            )
    sizes, times = curve["size_bytes"], curve["latency_ns"]
    if (fraction := sizes % 1 != 0).any():
        raise BadInput(f"{name}, line {fraction.idxmax()}: size_bytes is not whole; give sizes in bytes")
    most = np.where(sizes <= 32 * KiB, _MOST_WHOLE_L1_NS, _MOST_WHOLE_NS)
    if (lost_dot := (times % 1 == 0) & (times > most)).any():
        raise BadInput(f"{name}, line {lost_dot.idxmax()}: latency_ns is far too high: {LOST_DOT}")
    if others := [c for c in curve.columns if curve[c].dtype.kind == "O" and _tells_curves_apart(curve, c)]:
        raise BadInput(f"{name} holds a curve for each {others[0]}: split it, and give one curve at a time")
    return curve


def _tells_curves_apart(table: pd.DataFrame, column: str) -> bool:
    sizes = table.groupby(column)["size_bytes"].nunique()
    return (sizes >= 4).sum() > 1 and sizes.sum() > table["size_bytes"].nunique()


def is_latency_matrix(data: bytes) -> bool:
    head = _text(data[:_MATRIX_HEAD_BYTES])
    return "round_id" not in head and bool(_MATRIX_START.search(head))


def _text(data: bytes) -> str:
    return "\n".join(data.decode("utf-8-sig", "replace").splitlines())


def _lower_triangle(text: str, name: str) -> list[list[float]]:
    """The row of each CPU but the first: its times to the CPUs before it."""
    start = _MATRIX_START.search(text)
    assert start
    lines = csv.reader(text[start.start() :].split("\n"), delimiter=start[1], skipinitialspace=True)
    columns = len(next(lines))
    rows: list[list[float]] = []
    for number, line in enumerate(lines, text.count("\n", 0, start.start()) + 2):
        cells = [cell.strip() for cell in line]
        if not any(cells):
            continue
        cpu = len(rows) + 1
        if len(cells) <= cpu or any(cells[cpu:]):
            raise BadInput(
                f"{name}, line {number} is not CPU {cpu}'s row of a matrix: mend it, or copy it again"
            )
        rows.append([_latency(cell, f"{name}, line {number}") for cell in cells[:cpu]])
    if len(rows) + 1 < columns - 1:  # some programs end each line with a separator
        raise BadInput(f"{name} is a core-to-core matrix that is not square, so it is truncated or edited")
    return rows


def _latency(cell: str, place: str) -> float:
    try:
        time = float(cell.replace(",", ".") or "nan")
    except ValueError:
        time = 0
    if time <= 0 or time >= 1e9:
        raise BadInput(f"{place}: {cell[:40]!r} is no latency in ns: mend that cell")
    if time.is_integer() and time > _MOST_WHOLE_NS:
        raise BadInput(f"{place}: {cell[:40]} ns is far too high: {LOST_DOT}")
    return time


def matrix_samples(data: bytes, name: str) -> pd.DataFrame:
    """A matrix of one-way times as `core-to-core` samples, one for each pair. CPUs count from 0."""
    triangle = _lower_triangle(_text(data), name)
    rows, columns = np.tril_indices(len(triangle) + 1, -1)
    times = np.concatenate(triangle)
    pairs = {"from_cpu": rows, "to_cpu": columns, "threads": 2}
    measured = {
        "round_id": 0,
        "sample_id": 0,
        "thread": 0,
        "start_ns": 0,
        "time_ns": times,
        "bytes": 0,
        "ops": 1,
    }
    # The file names neither its machine nor its benchmark, so its name keeps it apart from others.
    origin = {"schema": SCHEMA, "run": name, "host": name, "experiment": "core-to-core", "case": "imported"}
    return pd.DataFrame(origin | pairs | measured | {"unit": "ns", "warnings": "ok"}).dropna(
        ignore_index=True
    )
