"""TLB reach and the cost of a miss, told apart from cache misses by a control with as many lines."""

from __future__ import annotations

from typing import TYPE_CHECKING

from membench.engine.axes import Axis, size_axis
from membench.engine.experiment import Effort, Experiment, Threads
from membench.engine.site import Point, Site
from membench.engine.steps import Plan
from membench.errors import BadInput
from membench.suite._chase import HEADER_BYTES, Chase, buffer_bytes
from membench.suite._core_clock import METRIC
from membench.units import format_size, geometric_range

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_PAGES = 16384  # four times the largest TLBs


def _sizes(site: Site) -> list[int]:
    """TLBs hold a power of two of pages, or half as many again."""
    counts = (pages * halves // 2 for pages in geometric_range(8, _MOST_PAGES) for halves in (2, 3))
    return [pages * site.machine.page_bytes for pages in counts if pages <= _MOST_PAGES]


def _plan(point: Point) -> Plan:
    page = point.machine.page_bytes
    if point.size < page:
        raise BadInput(
            f"--size: {format_size(point.size)} is less than a page: give {format_size(page)} or more"
        )
    offset = -HEADER_BYTES % page
    buffer, lines = point.buffer(buffer_bytes(offset + point.size)), point.size // page
    if point.case == "packed":
        return Chase(buffer, lines, point.line, offset=offset).plan(point)
    return Chase(buffer, lines, page, skew=point.line, offset=offset).plan(point)


def _figure(summary: pd.DataFrame) -> Figure:
    from membench.present.hierarchy_figures import tlb

    return tlb(summary)


def _meaning(summary: pd.DataFrame) -> str:
    from membench.analysis import reaches

    sentences = []
    reach: dict[object, int] = {}
    for pages, rows in reaches.first_configuration(summary, "case", "size_bytes", "pages").groupby("pages"):
        extra = reaches.translation_ns(rows)
        if extra.empty:
            continue
        levels = reaches.tlb_levels(rows)
        reach |= {pages: levels[0].reach_bytes} if levels else {}
        steps = [f"{level.miss_ns:.1f} ns past {format_size(level.reach_bytes)}" for level in levels]
        cost = " and ".join(steps) or f"{max(extra.iloc[-1], 0):.1f} ns at {format_size(extra.index[-1])}"
        sentences.append(f"On {pages} pages, TLB misses add {cost}.")
    if reach.keys() == {"base", "huge"} and reach["huge"] <= 2 * reach["base"]:
        refused = summary["warnings"].str.contains("no-huge-pages").any()
        cause = "not all were granted" if refused else "a hypervisor probably maps them in pieces"
        sentences.append(f"Huge pages reach no further: {cause}.")
    return (
        " ".join(sentences)
        or "The cost of translation is the difference between spread and packed: run both."
    )


EXPERIMENT = Experiment(
    name="tlb",
    question="How much memory do the TLBs cover, and what does a miss cost?",
    cases={
        "spread": "a random cycle over one line of each base page",
        "packed": "as many lines side by side: the same cache misses, and few TLB misses",
    },
    plan=_plan,
    unit="ns",
    axes=[
        size_axis(_sizes, lambda site: _sizes(site)[:14:2], per_doubling=2),
        Axis("pages", "Page size; what was really granted is recorded.", ["base", "huge"]),
    ],
    metrics=[METRIC],
    threads=Threads(most=1),
    isas={},
    effort=Effort(rounds=6, round_seconds=0.001),
    baseline={"case": "packed"},
    figure=_figure,
    meaning=_meaning,
)
