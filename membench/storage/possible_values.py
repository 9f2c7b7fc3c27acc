"""Refuses samples with a number that no measurement gives, before anything is computed from it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NoReturn

from membench.counters.names import counter_columns
from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import declared_names, metric_columns

_COUNTS = (
    *("schema", "method", "round_id", "sample_id", "thread", "threads", "size_bytes"),
    *("cpu", "from_cpu", "to_cpu", "cpu_node", "memory_node"),
)
_COUNTED_METRICS = ("page_bytes", "lines_touched", "pages_touched", "code_shift")
# The greatest value of each column that cannot be negative. Those of measurements leave room for a
# disturbed sample, and still catch a value that is a thousand times too large. None has a least value
# above 0, because an emulator is as slow as it likes.
_MOST = {
    **dict.fromkeys((*_COUNTS, "time_ns", "bytes", "ops", "verdict_threshold"), math.inf),
    **dict.fromkeys(("resident", "huge_share"), 1),
    "measured_ghz": 10,
    "core_width": 20,
    "crossing_ns": 1e10,
    "load_gb_per_s": 1e5,
}
# By a pattern of the experiment's name. In a user's experiment these columns may mean anything.
_MOST_BY_EXPERIMENT: dict[str, dict[str, float]] = {
    "alignment": {"lines_touched": math.inf, "pages_touched": math.inf},
    "contention": {"fairness": 1},
    "page-faults": {"faults_per_page": math.inf, "page_bytes": math.inf},
    "dispatch": {"calls_per_s": 1e13},
    "gemm": {"memory_bound": math.inf},
    "gpu-(bandwidth|latency|tile-gemm)": {"share_of_rated": 50, "sm_mhz": 50_000, "cycles_per_load": 1e9},
    "kernel-.*": dict.fromkeys(
        ("code_shift", "share_of_roof", "flops_per_byte", "bandwidth_roof", "compute_roof"), math.inf
    ),
}
_LEAST = {"cpu": -1}  # a GPU's rows have that
_EDITED = "it was probably edited, or reformatted by a spreadsheet; mend it, or use the original file"
LOST_DOT = (
    "a spreadsheet probably took its decimal point for a thousands mark; "
    "use the original file, or import it with English number formats"
)


def require_possible(samples: pd.DataFrame, name: str) -> None:
    """`samples` are indexed by line number."""
    most = dict.fromkeys(counter_columns(samples), math.inf) | _MOST
    _require_within(samples, [*most, *metric_columns(samples)], most, name)
    experiments = samples["experiment"].unique()
    for pattern, own_most in _MOST_BY_EXPERIMENT.items():
        if matching := [each for each in experiments if re.fullmatch(pattern, each)]:
            rows = samples if len(experiments) == 1 else samples[samples["experiment"].isin(matching)]
            _require_within(rows, list(own_most), own_most, name)


def _require_within(samples: pd.DataFrame, columns: list[str], most: Mapping[str, float], name: str) -> None:
    own_axes = declared_names(samples, "extra_axes")  # a user's axis may be named like a built-in metric
    for column in dict.fromkeys(columns):
        if column not in samples or column in own_axes:
            continue
        cells = samples[column]
        if (
            cells.dtype.kind == "O"
            and (is_text := cells.notna() & pd.to_numeric(cells, "coerce").isna()).any()
        ):
            _refuse(cells, is_text.to_numpy(), "not a plain number", name)
        values = cells.to_numpy(float, na_value=np.nan)
        faults = {"not a plain number": np.isinf(values)}
        if column in most:
            faults |= {
                "negative": values < _LEAST.get(column, 0),
                f"above {most[column]:g}": values > most[column],
            }
            if column in (*_COUNTS, *_COUNTED_METRICS):
                faults["not a whole number"] = np.floor(values) < values
        for fault, is_bad in faults.items():
            if is_bad.any():
                _refuse(cells, is_bad, fault, name)


def _refuse(cells: pd.Series, is_bad: np.ndarray, fault: str, name: str) -> NoReturn:
    line, cell = cells.index[is_bad][0], cells[is_bad].iloc[0]
    shown = repr(cell[:40]) if isinstance(cell, str) else f"{cell:.12g}"
    cause = LOST_DOT if fault.startswith("above") and cell % 1 == 0 else _EDITED
    raise BadInput(f"{name}, line {line}: {cells.name} is {shown}, which is {fault}: {cause}")
