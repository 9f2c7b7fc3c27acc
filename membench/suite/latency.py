"""Load-to-use latency by working-set size."""

from __future__ import annotations

from typing import TYPE_CHECKING

from membench.engine.axes import size_axis
from membench.engine.experiment import Effort, Experiment, Threads
from membench.engine.site import MEMORY_TO_CACHE_RATIO, Point, Site
from membench.engine.steps import Plan
from membench.suite._chase import Chase, buffer_bytes
from membench.suite._core_clock import METRIC
from membench.units import KiB, MiB, format_size, geometric_range

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_PER_DOUBLING = 4
_SHARED_BUFFER_BYTES = 32 * MiB
_LOCAL_PAGES = 64  # few enough for the TLB, and more than a stream prefetcher tracks


def _sizes(site: Site) -> list[int]:
    """Close together through the caches, then doublings."""
    last = site.beyond_caches
    caches_end = 1.2 * last / MEMORY_TO_CACHE_RATIO
    sizes = geometric_range(4 * KiB, last, _PER_DOUBLING, multiple=256)
    return [size for size in sizes if size <= caches_end or (size.bit_count() == 1 and size < last / 1.4)] + [
        last
    ]


def _plan(point: Point) -> Plan:
    window = _LOCAL_PAGES * point.machine.page_bytes // point.line if point.case == "page-local" else 0
    # Close sizes ask for equal buffers, and so share a round's page faults.
    span = 1 << (point.size - 1).bit_length() if point.size <= _SHARED_BUFFER_BYTES else point.size
    buffer = point.buffer(buffer_bytes(span))
    return Chase(buffer, point.size // point.line, point.line, window=window).plan(point)


def _table(summary: pd.DataFrame) -> pd.DataFrame:
    if METRIC not in summary:
        return summary
    return summary.assign(derived_cycles=(summary["value"] * summary[METRIC]).round(1))


def _figure(summary: pd.DataFrame) -> Figure:
    from membench.present.hierarchy_figures import latency

    return latency(summary)


def _meaning(summary: pd.DataFrame) -> str:
    from membench.analysis.reaches import first_configuration, measured_levels

    rows = first_configuration(summary, "size_bytes")
    hierarchy = measured_levels(rows)
    parts = [
        f"{level.latency_ns:.1f} ns from {level.name}"
        + (f" (up to about {format_size(level.size_bytes)})" if level.size_bytes else "")
        for level in hierarchy.levels
    ]
    if not parts:
        last = rows.sort_values("size_bytes").iloc[-1]
        return f"A dependent load takes {last['value']:.1f} ns at {format_size(last['size_bytes'])}."
    return " ".join([f"A dependent load takes {', '.join(parts)}.", *hierarchy.notes])


EXPERIMENT = Experiment(
    name="latency",
    question="How long does one load take from each level of the hierarchy?",
    cases={
        "random": "one random cycle through the whole buffer; includes TLB misses",
        "page-local": f"random within {_LOCAL_PAGES} base pages at a time, so that TLB misses are rare",
    },
    plan=_plan,
    unit="ns",
    axes=[size_axis(_sizes, geometric_range(4 * KiB, 1024 * KiB), per_doubling=_PER_DOUBLING)],
    metrics=[METRIC],
    threads=Threads(most=1),
    isas={},
    effort=Effort(rounds=6, round_seconds=0.001),
    figure=_figure,
    meaning=_meaning,
    table=_table,
)
