"""The columns of samples and summaries, and what identifies a point."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from membench.columns import KNOWN_AXES as KNOWN_AXES
from membench.columns import KNOWN_METRICS as KNOWN_METRICS
from membench.columns import ORIGIN as ORIGIN
from membench.columns import PLACEMENT as PLACEMENT
from membench.columns import SCHEMA as SCHEMA
from membench.errors import BadInput

if TYPE_CHECKING:
    import pandas as pd

MEASURED = ("round_id", "sample_id", "thread", "start_ns", "time_ns", "bytes", "ops")
REQUIRED = ("experiment", "case", *MEASURED, "unit", "warnings")

DISTURBANCES = ("preempted", "throttled")
KNOWN_WARNINGS = (
    *DISTURBANCES,
    *("unstable", "near-clock-floor", "no-huge-pages", "smt-siblings", "exceeds-l2", "fits-in-cache"),
    *("remote-memory", "mixed-cores", "late-start"),
    *("counters-multiplexed", "counter-approximate", "clocks-disagree", "residence-unknown", "partial"),
)


def higher_is_better(unit: str) -> bool:
    if not unit.startswith(("ns", "GB/s", "GFLOP/s")):
        raise BadInput(f"the unit {unit!r} is unknown: it must be GB/s, GFLOP/s or start with ns")
    return not unit.startswith("ns")


def point_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that identify a point, in samples, round values or a summary.

    `host`, `cpu_model` and `method` are among them only where they tell rows apart.
    """
    axes = [*KNOWN_AXES, *_declared(frame, "extra_axes")]
    if "time_ns" not in frame:
        # Derived frames put every identifying column first.
        ends = [index for index, column in enumerate(frame.columns) if column in ("run", "rounds")]
        axes += list(frame.columns[: min(ends, default=0)])
    own = [column for column in axes if column not in (*ORIGIN, *PLACEMENT)]
    return _present(frame, [*_differing_origin(frame), "experiment", "case", *own, *PLACEMENT])


def metric_columns(samples: pd.DataFrame) -> list[str]:
    return _present(samples, [*KNOWN_METRICS, *_declared(samples, "extra_metrics")])


def counter_columns(samples: pd.DataFrame) -> list[str]:
    from membench.counters import is_counter_name

    taken = {*KNOWN_AXES, *_declared(samples, "extra_axes"), *metric_columns(samples)}
    return sorted(c for c in samples.columns if isinstance(c, str) and c not in taken and is_counter_name(c))


def split_names(cells: Iterable[object]) -> list[str]:
    """The distinct names in cells that hold names joined by `;`."""
    names = (name.strip() for cell in cells if isinstance(cell, str) for name in cell.split(";"))
    return [name for name in dict.fromkeys(names) if name]


def join_warnings(cells: Iterable[object]) -> str:
    return ";".join(name for name in split_names(cells) if name != "ok") or "ok"


def _present(frame: pd.DataFrame, columns: list[str]) -> list[str]:
    """In our order, so that reordering a file's columns changes nothing."""
    return [column for column in dict.fromkeys(columns) if column in frame]


def _declared(frame: pd.DataFrame, column: str) -> list[str]:
    return split_names(frame[column].unique()) if column in frame else []


def _differing_origin(frame: pd.DataFrame) -> list[str]:
    differing = [c for c in ORIGIN if c in frame and len(frame[c].unique()) > 1]
    # Each experiment counts its own methods.
    if "method" in differing and "experiment" in frame:
        pairs = frame[["experiment", "method"]].drop_duplicates()
        if pairs["experiment"].is_unique:
            differing.remove("method")
    return differing
