"""TLB reach and the cost of a miss, told apart from cache misses by a control with as many lines."""

from __future__ import annotations

from dataclasses import dataclass

from membench.analysis.finding import CACHES, Chart, Finding, rule
from membench.analysis.results import Results, Unresolved, require_trusted
from membench.analysis.sweeps import curve, first_configuration, where
from membench.declare import Effort, Experiment, Plan, Point, Site, Threads
from membench.declare.axes import pages_axis, size_axis
from membench.declare.chase import HEADER_BYTES, Chase, buffer_bytes
from membench.errors import BadInput
from membench.lazy import Axes, Figure, pd
from membench.machine import Machine
from membench.present import figures
from membench.present.naming import which_rows
from membench.schema.units import format_size, geometric_range
from membench.suite.hierarchy.common.marks import mark_sizes
from membench.suite.surveying import FEWEST_ROUNDS, Options, SurveyPart

_MOST_PAGES = 16384  # four times the largest TLBs
_TLB_LEVELS = 2
PARTLY_COVERED = 0.75  # of a TLB miss's full cost


def _sizes(site: Site) -> list[int]:
    """TLBs hold a power of two of pages, or half as many again."""
    counts = (pages * halves // 2 for pages in geometric_range(8, _MOST_PAGES) for halves in (2, 3))
    return [pages * site.machine.page_bytes for pages in counts if pages <= _MOST_PAGES]


def _plan(point: Point) -> Plan:
    page = point.machine.page_bytes
    if point.size < page:
        given, least = format_size(point.size), format_size(page)
        raise BadInput(f"--size: {given} is less than a page: give {least} or more")
    offset = -HEADER_BYTES % page
    buffer, lines = point.buffer(buffer_bytes(offset + point.size)), point.size // page
    if point.case == "packed":
        return Chase(buffer, lines, point.line, offset=offset).plan(point)
    return Chase(buffer, lines, page, skew=point.line, offset=offset).plan(point)


@dataclass(frozen=True)
class TlbLevel:
    reach_bytes: int
    miss_ns: float  # added to each load well past the reach, over a load that hits the first TLB


def translation_ns(rows: pd.DataFrame) -> pd.Series:
    """By size, what a load takes more when each line has a page to itself."""
    return (curve(rows, "spread", "size_bytes") - curve(rows, "packed", "size_bytes")).dropna()


def tlb_levels(rows: pd.DataFrame) -> list[TlbLevel]:
    """Each size after which translation becomes, and stays, dearer. One point makes or moves no step."""
    extra = translation_ns(rows).rolling(3, center=True).median().ffill().bfill()
    lasting = extra[::-1].cummin()[::-1]
    one_cycle = curve(rows, "packed", "size_bytes").min() / 4
    levels: list[TlbLevel] = []
    cost = 0.0
    for _ in range(_TLB_LEVELS):
        covered = lasting[lasting <= 1.5 * cost + one_cycle]
        if covered.empty or extra.index[-1] < 2 * covered.index[-1]:
            break
        reach, cost_before = int(covered.index[-1]), cost
        cost = float(lasting[lasting.index >= 2 * reach].head(3).median())
        if _is_clearly_dearer(rows, reach, cost_before):
            levels.append(TlbLevel(reach, cost))
    return levels


def _is_clearly_dearer(rows: pd.DataFrame, reach: int, cost_before: float) -> bool:
    """Whether the intervals show it at two sizes soon after the reach. Without intervals, the values do."""
    end = rows["low"].where(rows["case"] == "spread", rows["high"])
    least = translation_ns(rows.assign(value=end.fillna(rows["value"])))
    soon_after = least[(least.index > reach) & (least.index <= 8 * reach)]
    return bool((soon_after > cost_before).sum() >= 2)


def _reach_and_cost(rows: pd.DataFrame, level: TlbLevel) -> str:
    """Just past the reach only some loads miss, so the cost is quoted at a size that shows all of it."""
    extra = translation_ns(rows)
    past = extra[extra.index >= 2 * level.reach_bytes].head(3)
    size = int(past.index[int((past - level.miss_ns).abs().argmin())])
    return f"past {format_size(level.reach_bytes)} ({past[size]:.1f} ns at {format_size(size)})"


def _meaning(summary: pd.DataFrame) -> str:
    sentences = []
    reach: dict[object, int] = {}
    chosen = first_configuration(summary, "case", "size_bytes", "pages")
    for pages, rows in chosen.groupby("pages"):
        extra = translation_ns(rows)
        if extra.empty:
            continue
        levels = tlb_levels(rows)
        reach |= {pages: levels[0].reach_bytes} if levels else {}
        steps = ", and again ".join(_reach_and_cost(rows, level) for level in levels)
        at_last = f"{max(extra.iloc[-1], 0):.1f} ns at {format_size(extra.index[-1])}"
        sentences.append(f"On {pages} pages, TLB misses add {f'time {steps}' if steps else at_last}.")
    if reach.keys() == {"base", "huge"} and reach["huge"] <= 2 * reach["base"]:
        refused = summary["warnings"].str.contains("no-huge-pages").any()
        cause = "not all were granted" if refused else "a hypervisor probably maps them in pieces"
        sentences.append(f"Huge pages reach no further: {cause}.")
    if not sentences:
        return "The cost of translation is the difference between spread and packed: run both."
    return " ".join(sentences) + which_rows(chosen, summary)


def _figure(summary: pd.DataFrame) -> Figure:
    def mark(axes: Axes, rows: pd.DataFrame) -> None:
        levels = tlb_levels(first_configuration(rows, "case", "size_bytes"))
        marks = {f"reach {format_size(level.reach_bytes)}": level.reach_bytes for level in levels}
        mark_sizes(axes, marks, top=True)

    title, xlabel = "TLB misses: the gap between spread and packed", "span of the pages"
    return figures.lines(
        summary, "size_bytes", panels="pages", title=title, xlabel=xlabel, log_y=True, decorate=mark
    )


def _survey_runs(machine: Machine) -> list[Options]:
    """From 16 pages to 8192, past the largest TLBs."""
    counts = [pages * halves // 2 for pages in geometric_range(16, 4096) for halves in (2, 3)] + [8192]
    sizes = [pages * machine.page_bytes for pages in counts]
    runs = [{"pages": "base", "size": sizes}, {"pages": "huge", "case": "spread", "size": sizes[::4]}]
    return [run | {"rounds": FEWEST_ROUNDS} for run in runs]


@rule("tlb-reach", CACHES, "TLB reach", "tlb")
def _tlb_reach(finding: Finding, results: Results) -> None:
    points = results.sweep("tlb", ["size_bytes", "case"], case=("spread", "packed"), pages="base")
    finding.rests_on(points, chart=Chart(points, "size_bytes", x_label="span of the pages"))
    require_trusted(points, share=0.75)
    if not (levels := tlb_levels(points)):
        largest = format_size(points["size_bytes"].max())
        raise Unresolved(f"Up to {largest}, translation shows no step beyond the noise.")
    reaches = [level.reach_bytes for level in levels]
    spans = [(level.reach_bytes, _last_partly_covered(points, level)) for level in levels]
    finding.mark(*spans)
    named = [" to ".join(map(format_size, dict.fromkeys(span))) for span in spans]
    steps = ", and again ".join(_reach_and_cost(points, level) for level in levels)
    detail = f"Against the same lines packed together, a page for each line (spread) adds time {steps}."
    if where(points, size_bytes=reaches[0])["warnings"].str.contains("core-shared").any():
        detail += " Another hardware thread was using the core and its TLBs, so they may reach further."
    finding.resolve(
        f"{', then '.join(named)} on base pages",
        detail,
        reach_bytes=reaches,
        reach_high_bytes=[high for _, high in spans],
        miss_ns=[level.miss_ns for level in levels],
    )


def _last_partly_covered(points: pd.DataFrame, level: TlbLevel) -> int:
    """Misses begin early while another hardware thread shares the TLB, so a reach can be a range."""
    extra = translation_ns(points)
    ahead = extra[(extra.index >= level.reach_bytes) & (extra.index <= 2 * level.reach_bytes)]
    return int(max(ahead.index[ahead < PARTLY_COVERED * level.miss_ns], default=level.reach_bytes))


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
        pages_axis(["base", "huge"]),
    ],
    metrics=["measured_ghz"],
    threads=Threads(most=1),
    isas={},
    effort=Effort(rounds=6, round_seconds=0.001),
    baseline={"case": "packed"},
    figure=_figure,
    meaning=_meaning,
    method=2,
)
SURVEY = SurveyPart(_survey_runs, [_tlb_reach], smoke={"pages": "base"})
