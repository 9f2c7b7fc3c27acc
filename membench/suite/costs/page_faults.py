"""What it costs to get pages from the kernel and to give them back (native/kernels/costs/page_faults.c)."""

from __future__ import annotations

import os
import re
from typing import Any

from membench.analysis.finding import CACHES, Finding, rule
from membench.analysis.ratios import Estimate, estimate, ratio
from membench.analysis.results import Results, require_narrow, require_trusted
from membench.analysis.sweeps import first_configuration, where
from membench.declare import Effort, Experiment, Phase, Plan, Point, Step, Threads, Timings
from membench.declare.axes import pages_axis, size_axis
from membench.engine.cpu.layout import reserved_page_bytes
from membench.errors import CheckFailed, Unavailable
from membench.lazy import Figure, np, pd
from membench.present import figures
from membench.present.naming import format_number, which_point
from membench.present.tables import beside_baseline, divided, relation, worst
from membench.schema.units import KiB, MiB, format_size, geometric_range, rounded
from membench.suite.surveying import SurveyPart

_LINUX_NEEDED = {
    "populate": (5, 14),
    "unmap": (5, 7),
    "touch on reserved pages": (5, 18),
    "populate on reserved pages": (6, 6),  # before, it takes them without counting a fault
}
_MOST_FAULTS_PER_PAGE = 1.5  # one huge page that was refused takes hundreds


def _page_bytes(point: Point) -> int:
    """Raises Unavailable if this case cannot be measured on these pages."""
    machine, reserved = point.machine, reserved_page_bytes(point.pages)
    if reserved and point.case == "unmap":
        raise Unavailable("reserved pages cannot be moved out of a buffer to be unmapped: use --pages huge")
    needs = f"{point.case} on reserved pages" if reserved else point.case
    running = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if machine.live and running < (least := _LINUX_NEEDED.get(needs, ())):
        raise Unavailable(f"measuring {needs} needs Linux {'.'.join(map(str, least))} or later")
    page = machine.huge_page_bytes if point.pages == "huge" else reserved or machine.page_bytes
    if not page:
        raise Unavailable("transparent huge pages are off: see /sys/kernel/mm/transparent_hugepage/enabled")
    if point.size < page:
        raise Unavailable(f"a page takes {format_size(page)}: give a larger --size")
    return page


def _plan(point: Point) -> Plan:
    page = _page_bytes(point)
    pages, size = point.size // page, point.size // page * page
    buffers = point.buffer_per_thread(size)

    def on_all(kernel: str, stride: int = page, timed: bool = False) -> Phase:
        return Phase([Step(kernel, [buffer], [size, stride], size, pages) for buffer in buffers], timed)

    # Every base page is touched, so that a huge page that the kernel refuses shows in faults and time.
    give, take = on_all("touch", point.machine.page_bytes, point.case == "touch"), [on_all("pages_discard")]
    if point.case == "populate":
        give = on_all("pages_populate", timed=True)
    elif point.case == "unmap":
        take = [on_all("pages_move_out"), on_all("pages_unmap", timed=True)]
    before, after = (Phase([Step("faults_so_far")] * point.threads) for _ in range(2))

    def faults(timings: Timings, thread: int) -> Any:
        return timings[after, thread].result - timings[before, thread].result

    def check(timings: Timings) -> None:
        for thread in range(point.threads):
            for phase in (give, *take):
                if error := int(timings[phase, thread].result.max()):
                    raise Unavailable(f"the kernel refused {point.case}: {os.strerror(error)}")
            if (fewest := faults(timings, thread).min()) < pages:
                raise CheckFailed(f"{pages} pages took only {fewest} faults, so they were not all new")

    def derive(timings: Timings, thread: int) -> dict[str, Any]:
        per_page = np.round(faults(timings, thread) / pages, 3)
        refused = (per_page > _MOST_FAULTS_PER_PAGE) & (point.pages != "base")
        return {"faults_per_page": per_page, "page_bytes": page, "warnings": {"no-huge-pages": refused}}

    return Plan(
        [before, give, after, *take],
        setup=[on_all("pages_discard")],
        check=check,
        derive=derive,
        columns={"size_bytes": size},
        may_fault=True,
        may_sleep=True,  # on the lock of the address space
    )


def _table(summary: pd.DataFrame) -> pd.DataFrame:
    if "page_bytes" not in summary:
        return summary
    shown = summary.rename(columns={"page_bytes": "ratio_divisor"})
    shown.insert(list(shown).index("high") + 1, "GB/s", summary["page_bytes"] / summary["value"])
    return shown


def _meaning(summary: pd.DataFrame) -> str:
    rows = first_configuration(summary, "pages")
    refused = rows["warnings"].str.contains("no-huge-pages")
    if refused.all():
        return "The kernel did not grant the huge pages, so these are not their costs."
    rows = rows[~refused]
    first = next(rows.itertuples())
    times = " and ".join(map("{} ns on {} pages".format, map(format_number, rows["value"]), rows["pages"]))
    sentence = f"For each page, {first.case}{which_point(first, summary, ('case', 'pages'))} takes {times}."
    if "page_bytes" in summary:
        compared = beside_baseline(divided(rows, rows["page_bytes"]), EXPERIMENT.baseline)
        if row := worst(compared[compared["pages"] != "base"]):
            sentence += f" Per byte, {row.pages} pages are {relation(row)} base pages."
    return sentence + (" The kernel did not grant the huge pages." if refused.any() else "")


def _figure(summary: pd.DataFrame) -> Figure:
    title, ylabel = "Getting pages and giving them back", "ns per page of one thread"
    if "page_bytes" in summary:
        ylabel = "ns per 4 KiB of one thread"
        summary = divided(summary, summary["page_bytes"] / (4 * KiB))
    return figures.lines(summary, "threads", "pages", "case", title=title, ylabel=ylabel, log_y=True)


@rule("page-faults", CACHES, "First touch", "page-faults")
def _first_touch(finding: Finding, results: Results) -> None:
    points = results.sweep("page-faults", ["threads", "pages"], case="touch", threads=1)
    base, huge = where(points, pages="base"), where(points, pages="huge")
    finding.rests_on(points)
    require_trusted(base)
    base_ns = float(base["value"].iloc[0])
    answer = f"{rounded(base_ns)} ns a base page"
    detail = f"The first write to a base page takes {estimate(base.iloc[0])} ns."
    values = {"base_page_ns": base_ns}
    if len(huge) and "no-huge-pages" not in huge["warnings"].iloc[0] and "page_bytes" in points:
        require_trusted(huge)
        scale = huge["page_bytes"].iloc[0] / base["page_bytes"].iloc[0]
        per_page = ratio(base.iloc[0], huge.iloc[0])
        gain = Estimate(scale * per_page.value, scale * per_page.low, scale * per_page.high)
        require_narrow("The gain from huge pages", gain, "times")
        answer += f"; huge pages {gain.value:.1f} times as fast per byte"
        size = format_size(huge["size_bytes"].iloc[0])
        detail += f" Per byte, huge pages come {gain} times as fast, when {size} are freed and taken again."
        values["huge_speedup"] = gain.value
    finding.resolve(answer, f"{detail} A buffer that is kept and used again pays this only once.", **values)


EXPERIMENT = Experiment(
    name="page-faults",
    question="What does it cost to get new pages from the kernel, and to give them back?",
    cases={
        "touch": "write to each page for the first time",
        "populate": "ask for all the pages in one call, madvise(MADV_POPULATE_WRITE)",
        "unmap": "give them all back in one call, munmap",
    },
    plan=_plan,
    unit="ns",
    axes=[size_axis([2 * MiB], [2 * MiB], least=4096), pages_axis(["base", "huge"])],
    metrics=["faults_per_page", "page_bytes"],
    threads=Threads(default=lambda machine: geometric_range(1, machine.core_count())),
    isas={},
    effort=Effort(round_seconds=0.008),
    baseline={"pages": "base"},
    figure=_figure,
    meaning=_meaning,
    table=_table,
)
_ONE_TOUCH = {"case": "touch", "threads": 1}
# In a guest the host's own faults spoil many rounds.
SURVEY = SurveyPart([_ONE_TOUCH | {"rounds": 15}], [_first_touch], smoke=_ONE_TOUCH)
