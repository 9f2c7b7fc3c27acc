"""What other tools write: latency curves as a table or from lmbench, and core-to-core-latency's matrices."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass, field

from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import MEASURED, SCHEMA
from membench.schema.units import KiB, MiB
from membench.storage.csv_tables import HEAD_BYTES, parse_table
from membench.storage.possible_values import LOST_DOT

_STRIDE = re.compile(r'"?stride=(\d+)')
_CURVE_ROW = re.compile(r"(\d+\.\d+)\s+(\d+\.\d+)")
_SIZE_GRAIN = 32  # sizes are printed to 10 bytes, and the smallest steps are of 512
_CURVE_COLUMNS = ("size_bytes", "latency_ns")
# The diagonal is empty, so CPU 0's row starts with the delimiter. CPU 1's starts with a time.
_MATRIX_START = re.compile(r'^[" ]*([,;\t])[-+\d.,;\tEe" ]*\n\s*"?\d[\d.,Ee+]*"?\1[" ]*(?:\1|$)', re.M)
# Measured times have fractions. A whole number of ns above these has lost its decimal point.
_MOST_WHOLE_NS, _MOST_WHOLE_L1_NS = 2000, 500


@dataclass
class LmbenchCurve:
    stride: int
    is_random: bool  # by the heading of the block, which only the full suite writes
    is_sequential: bool
    sizes_bytes: list[int] = field(default_factory=list)
    latencies_ns: list[float] = field(default_factory=list)


def lmbench_curves(data: bytes, name: str) -> list[LmbenchCurve]:
    """The blocks of `lat_mem_rd` in a file; none if it is another kind of file."""
    if b"stride=" not in data:
        return []
    curves: list[LmbenchCurve] = []
    heading, in_block = "", False
    for number, line in enumerate(map(str.strip, _text(data).split("\n")), 1):
        if start := _STRIDE.fullmatch(line):
            is_random, is_sequential = map(heading.startswith, ("Random load latency", "Memory load latency"))
            curves.append(LmbenchCurve(int(start[1]), is_random, is_sequential))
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
    sizes, times = curve["size_bytes"], curve["latency_ns"]
    # A curve of the time beyond an L1 hit starts with zeros.
    starts_at_zero = (times == 0) & (times[sizes == sizes.min()] == 0).all()
    for column, is_positive in zip(_CURVE_COLUMNS, (sizes > 0, (times > 0) | starts_at_zero), strict=True):
        if not (usable := is_positive & np.isfinite(curve[column])).all():
            raise BadInput(f"{name}, line {usable.idxmin()} has no positive {column}: mend that line")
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
    head = _text(data[:HEAD_BYTES])
    return "round_id" not in head.lower() and bool(_MATRIX_START.search(head))


def _text(data: bytes) -> str:
    return "\n".join(data.decode(errors="replace").splitlines())


def matrix_samples(data: bytes, name: str) -> pd.DataFrame:
    """Matrices of one-way times as `core-to-core` samples: a case for each matrix, a sample for each pair."""
    times = _matrices(_text(data), name)
    matrix, row, column = np.nonzero(~np.isnan(times))
    cases = pd.Series(["imported", *(f"imported-{number + 1}" for number in range(1, len(times)))])
    # The file names neither its machine nor its benchmark, so its name keeps it apart from others.
    origin = {"schema": SCHEMA, "run": name, "host": name, "experiment": "core-to-core"}
    point = {"case": cases.array.take(matrix), "from_cpu": row, "to_cpu": column, "threads": 2}
    measured = dict.fromkeys(MEASURED, 0) | {"time_ns": times[matrix, row, column], "ops": 1}
    return pd.DataFrame(origin | point | measured | {"unit": "ns", "warnings": "ok"})


def _matrices(text: str, name: str) -> np.ndarray:
    """Indexed by matrix, row and column. One triangle may be empty."""
    start = _MATRIX_START.search(text)
    assert start
    lines = csv.reader(text[start.start() :].split("\n"), delimiter=start[1], skipinitialspace=True)
    matrices: list[list[np.ndarray]] = []
    for number, line in enumerate(lines, text.count("\n", 0, start.start()) + 1):
        if len(times := _latencies(line, f"{name}, line {number}")) < 2 and np.isnan(times).all():
            continue
        if np.isnan(times[0]):
            matrices.append([])
        cpu = len(matrices[-1])
        if len(times) <= cpu or not np.isnan(times[cpu]):
            raise BadInput(f"{name}, line {number} is not CPU {cpu}'s row of a matrix: mend that line")
        matrices[-1].append(times)
    matrices = [rows for rows in matrices if len(rows) > 1]  # a spreadsheet's empty row looks like CPU 0's
    cpus = len(matrices[0])
    # Some programs end each line with a separator.
    if any(len(rows) != cpus or {len(row) - cpus for row in rows} - {0, 1} for rows in matrices):
        raise BadInput(f"{name} is a core-to-core matrix that is not square, so it is truncated or edited")
    return np.array([[row[:cpus] for row in rows] for rows in matrices])


def _latencies(line: list[str], place: str) -> np.ndarray:
    cells = np.array([cell.strip().replace(",", ".") for cell in line], object)
    times = pd.to_numeric(cells, errors="coerce").astype(float)
    if (is_bad := (cells != "") & ~((times > 0) & (times < 1e9))).any():
        raise BadInput(f"{place}: {line[is_bad.argmax()][:40]!r} is no latency in ns: mend that cell")
    if (lost_dot := (times > _MOST_WHOLE_NS) & (times % 1 == 0)).any():
        raise BadInput(f"{place}: {line[lost_dot.argmax()][:40]} ns is far too high: {LOST_DOT}")
    return times
