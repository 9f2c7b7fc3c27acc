"""What other tools write: lmbench's `lat_mem_rd` curves, and core-to-core-latency's matrices."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass, field

from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import SCHEMA
from membench.schema.units import MiB

_STRIDE = re.compile(r'"?stride=(\d+)')
_CURVE_ROW = re.compile(r"(\d+\.\d+)\s+(\d+\.\d+)")
_SIZE_GRAIN = 32  # sizes are printed to 10 bytes, and the smallest steps are of 512
# CPU 0 has no pair below the diagonal, so its row is empty; CPU 1's has one cell.
_MATRIX_START = re.compile(rb"(?:\xef\xbb\xbf)?([,;\t])\1*[\r\n]+\"?\d[\d.,]*\"?\1+(?:[\r\n]|$)")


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
    for number, line in enumerate(map(str.strip, data.decode("utf-8-sig", "replace").splitlines()), 1):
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


def is_latency_matrix(data: bytes) -> bool:
    return bool(_MATRIX_START.match(data))


def matrix_samples(data: bytes, name: str) -> pd.DataFrame:
    """A matrix of one-way times as `core-to-core` samples, one for each pair. CPUs count from 0."""
    delimiter = data.removeprefix(b"\xef\xbb\xbf")[:1].decode()
    try:
        cells = pd.read_csv(io.BytesIO(data), sep=delimiter, header=None, dtype=str, skip_blank_lines=False)
        matrix = np.char.replace(cells.to_numpy(str, na_value="nan"), ",", ".").astype(float)
    except ValueError as error:
        raise BadInput(f"{name} is a damaged core-to-core matrix ({str(error).strip()}): mend it") from None
    cpus = matrix.shape[1]
    if len(matrix) < cpus or np.isfinite(matrix[cpus:]).any():
        raise BadInput(f"{name} is a core-to-core matrix that is not square, so it is truncated or edited")
    rows, columns = np.nonzero(~np.isnan(matrix))
    times = matrix[rows, columns]
    if (is_bad := ~((times > 0) & (times < 1e9))).any():
        first = is_bad.argmax()
        raise BadInput(
            f"{name}, line {rows[first] + 1}: {times[first]:g} is no latency in ns: mend that cell"
        )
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
    return pd.DataFrame(origin | pairs | measured | {"unit": "ns", "warnings": "ok"})
