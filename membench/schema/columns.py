"""The columns of samples and summaries, and what identifies a point."""

from __future__ import annotations

from collections.abc import Iterable

from membench.lazy import pd

SCHEMA = 1

# Any other axis or metric is named in a file's `extra_axes` or `extra_metrics` column.
KNOWN_AXES = (
    *("store", "order", "width_bytes", "cols", "rows", "visit", "reader", "state", "source", "gap"),
    *("from_cpu", "to_cpu", "delay", "read_share", "cpu_node", "memory_node"),
    *("m", "n", "k", "dtype", "a_layout", "b_layout", "c_layout", "distance", "hint", "prefetch_c", "cold"),
    *("library", "kernels", "local", "min_dim", "max_dim", "multiple"),
    *("prefetchers", "placement"),
)
# The CPU's axes that are columns only when their option is given, and what an absent one stands for.
OPTIONAL_AXES = {"prefetchers": None, "placement": "compact", "memory_node": None}
WITNESSED = ("measured_ghz", "core_width", "crossing_ns")
KNOWN_METRICS = ("resident", "load_gb_per_s", "huge_share", *WITNESSED)
PLACEMENT = ("size_bytes", "threads", "pages", "isa")
# Of samples that were taken in turns: the source and case of a row's baseline, where they are not its own,
# and the least change that counts.
PAIRING = ("baseline_source", "baseline_case", "verdict_threshold")
ORIGIN = ("host", "cpu_model", "method")
MEASURED = ("round_id", "sample_id", "thread", "start_ns", "time_ns", "bytes", "ops")
REQUIRED = ("experiment", "case", *MEASURED, "unit", "warnings")
SUMMARIZED = (
    *("rounds", "samples", "value", "low", "high", "other_value", "other_share", "clean_share", "by_round"),
    *("ratio", "ratio_low", "ratio_high", "verdict", "doubtful"),
)
_RESERVED = {*REQUIRED, *ORIGIN, *PAIRING, *SUMMARIZED, "core_width", "crossing_ns"}
_RESERVED |= {"schema", "run", "cpu", "averaged_calls", "variant", "extra_axes", "extra_metrics"}
# Experiments may give these as metrics, but they cannot identify a point.
_SHARED_METRICS = {"measured_ghz", "code_shift", "share_of_roof", "bandwidth_roof"}


def is_reserved(name: str, identifies: bool) -> bool:
    """Whether a declared axis, label or metric of this name would collide with a column of membench's."""
    return name in _RESERVED or (identifies and name in _SHARED_METRICS)


def point_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that identify a point, in samples, round values or a summary.

    `host`, `cpu_model` and `method` are among them only where they tell rows apart.
    """
    axes = [*KNOWN_AXES, *declared_names(frame, "extra_axes")]
    if "time_ns" not in frame:
        # Derived frames put every identifying column first.
        ends = [index for index, column in enumerate(frame.columns) if column in ("run", "rounds")]
        axes += list(frame.columns[: min(ends, default=0)])
    own = [column for column in axes if column not in (*ORIGIN, *PLACEMENT)]
    return _present(frame, [*_differing_origin(frame), "experiment", "case", *own, *PLACEMENT])


def mixes_machines(summary: pd.DataFrame) -> bool:
    """A summary has these columns only where they tell its rows apart."""
    return "host" in summary or "cpu_model" in summary


def metric_columns(samples: pd.DataFrame) -> list[str]:
    return _present(samples, [*KNOWN_METRICS, *declared_names(samples, "extra_metrics")])


def split_names(cells: Iterable[object]) -> list[str]:
    """The distinct names in cells that hold names joined by `;`."""
    names = (name.strip() for cell in cells if isinstance(cell, str) for name in cell.split(";"))
    return [name for name in dict.fromkeys(names) if name]


def _present(frame: pd.DataFrame, columns: list[str]) -> list[str]:
    """In our order, so that reordering a file's columns changes nothing."""
    return [column for column in dict.fromkeys(columns) if column in frame]


def declared_names(frame: pd.DataFrame, column: str) -> list[str]:
    return split_names(frame[column].unique()) if column in frame else []


def rows_declaring(frame: pd.DataFrame, column: str, name: str) -> pd.Series:
    return frame[column].isin([cell for cell in frame[column].unique() if name in split_names([cell])])


def _differing_origin(frame: pd.DataFrame) -> list[str]:
    differing = [c for c in ORIGIN if c in frame and len(frame[c].unique()) > 1]
    # Each experiment counts its own methods.
    if "method" in differing and "experiment" in frame:
        pairs = frame[["experiment", "method"]].drop_duplicates()
        if pairs["experiment"].is_unique:
            differing.remove("method")
    return differing
