"""Threads writing column slices of one buffer, against each writing its own."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING

from membench.analysis.finding import ADVICE, HARMLESS, HARMLESS_AT_WORST, Chart, Finding
from membench.analysis.ratios import Estimate
from membench.analysis.reported_caches import MeasuredOn, reported_caches
from membench.analysis.results import Results, Unresolved, ratio_points, ratios_along, require_trusted
from membench.analysis.sweeps import where
from membench.declare import kernels
from membench.declare.axes import Bytes
from membench.declare.experiment import Experiment, Threads
from membench.declare.site import Point
from membench.declare.steps import Phase, Plan, Step, Timings
from membench.errors import CheckFailed
from membench.lazy import pd
from membench.machine import Machine
from membench.present import figures
from membench.schema.units import KiB, exact_size, format_size, geometric_range
from membench.suite.sharing.common.ring import COHERENCE_COUNTERS, ROWS, STORE, TOTAL_RATE, recovery, slices
from membench.suite.surveying import Options, SurveyPart, default_site

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_ROWS_OF_HOT_DATA = 8
LEAST_LINE_BYTES = 64


def plan(point: Point) -> Plan:
    rows, width = point.rows, point.width
    parts, stride = slices(point, rows, width)
    steps = [
        Step(
            f"write_rows_{point.store}",
            [part],
            [rows, width, stride, kernels.pattern(thread + 1)],
            bytes=rows * width,
            ops=rows,
        )
        for thread, part in enumerate(parts)
    ]
    # Other cases of the round leave the same patterns in the same memory.
    blank = Phase([kernels.write(part) for part in parts])

    def check(timings: Timings) -> None:
        for thread, part in enumerate(parts):
            written = part.rows("uint64", rows, stride, width)
            if not written.min() == written.max() == kernels.pattern(thread + 1):
                raise CheckFailed(f"the rows of thread {thread} do not hold what it wrote")

    timed = Phase(steps, timed=True, steady=True)
    return Plan([timed], setup=[blank], check=check, columns={"size_bytes": rows * width})


def figure(summary: pd.DataFrame) -> Figure:
    caches = MeasuredOn.of(summary).machine.get("caches", [])
    line = min((cache["line_bytes"] for cache in caches if cache["line_bytes"]), default=64)

    def shade_false_sharing(axes: Axes, rows: pd.DataFrame) -> None:
        left, right = axes.get_xlim()
        if left < line < right:
            label = f"slices narrower than a {line} B line"
            axes.axvspan(left, line / 2**0.5, color="#000000", alpha=0.06, linewidth=0, label=label)
            axes.set_xlim(left, right)

    return figures.lines(
        summary,
        "width_bytes",
        panels=["store", "prefetchers", "threads"],
        title="Writing slices of one buffer, against a buffer each",
        xlabel="bytes of each row that one thread writes",
        ylabel=TOTAL_RATE,
        log_y=True,
        decorate=shade_false_sharing,
    )


def _survey_runs(machine: Machine) -> list[Options]:
    """Rows few enough to stay in L2, where a slower baseline cannot pass for a recovery."""
    widest = 16 * KiB
    rows = min(max(default_site(machine).l2 // (2 * widest), 16), 128)
    return [
        {"width": geometric_range(32, widest), "rows": rows},
        # Per-thread accumulators. Stores to only a few merge in the store buffer, which hides the sharing.
        {"case": "partitioned,interleaved", "width": "8..256", "rows": MOST_ROWS_OF_HOT_DATA},
    ]


def _findings(results: Results) -> list[Finding]:
    return [
        Finding("padding", ADVICE, "Pad per-thread data to", "interleave-write").judged_by(_padding, results),
        Finding("slice-width", ADVICE, "Narrowest shared slice", "interleave-write").judged_by(
            _slice_width, results
        ),
    ]


def _padding(finding: Finding, results: Results) -> None:
    width, slowdowns = _safe_width(finding, results, hot=True)
    worst = max(slowdowns, key=lambda narrower: slowdowns[narrower].value)
    finding.resolve(
        format_size(width) + _may_be_enough(width, slowdowns),
        f"Threads that keep writing data {format_size(worst)} apart take {slowdowns[worst]} times as long as "
        f"on private buffers. At {format_size(width)} apart they take {slowdowns[width]} times as long.",
        padding_bytes=width,
        worst_slowdown=slowdowns[worst].value,
    )


def _slice_width(finding: Finding, results: Results) -> None:
    width, slowdowns = _safe_width(finding, results, hot=False)
    written = where(finding.evidence, width_bytes=width)["size_bytes"].max()
    l2 = reported_caches(results.samples[finding.experiment], results.sidecar(finding.experiment)).get(2)
    spills = (
        " There the rows fill L2, which slows both and may hide a penalty." if l2 and written >= l2 else ""
    )
    narrower = max(other for other, slowdown in slowdowns.items() if other < width and _hurts(slowdown))
    answer = f"{format_size(width)} of each row per thread{_may_be_enough(width, slowdowns)}"
    detail = (
        f"Writing slices of {format_size(narrower)} into one matrix takes {slowdowns[narrower]} times "
        f"as long as writing private ones. Slices of {format_size(width)} take {slowdowns[width]} times "
        f"as long.{spills}"
    )
    if harmless := _harmless_stretch(slowdowns, below=narrower):
        finding.mark((harmless[0], harmless[-1]), (width, max(slowdowns)))
        span = " to ".join(map(format_size, dict.fromkeys([harmless[0], harmless[-1]])))
        answer += f"; {span} is harmless too"
        detail += (
            f" With these {finding.evidence['rows'].iloc[0]} rows, slices of {span} lose at most "
            f"{HARMLESS - 1:.0%} as well. Measure your own number of rows before you rely on that."
        )
    finding.resolve(answer, detail, width_bytes=width, also_harmless_bytes=harmless)


def _harmless_stretch(slowdowns: dict[int, Estimate], below: int) -> list[int]:
    """The longest run of harmless widths below one that hurts, as where the rows still fit in L1."""
    narrower = [width for width in slowdowns if width < below]
    runs = groupby(narrower, lambda width: _is_harmless(width, slowdowns[width]))
    return max((list(widths) for is_harmless, widths in runs if is_harmless), key=len, default=[])


def _may_be_enough(safe: int, slowdowns: dict[int, Estimate]) -> str:
    """Names the widths below the safe one that are shown neither to hurt nor to be harmless."""
    last_hurting = max(width for width, slowdown in slowdowns.items() if _hurts(slowdown))
    undecided = [width for width in slowdowns if last_hurting < width < safe and width >= LEAST_LINE_BYTES]
    return f" ({format_size(undecided[0])} may be enough)" if undecided else ""


def _hurts(slowdown: Estimate) -> bool:
    return slowdown.value > HARMLESS and slowdown.low > 1


def _is_harmless(width: int, slowdown: Estimate) -> bool:
    return width >= LEAST_LINE_BYTES and slowdown.value <= HARMLESS and slowdown.high <= HARMLESS_AT_WORST


def _safe_width(finding: Finding, results: Results, hot: bool) -> tuple[int, dict[int, Estimate]]:
    """The first width that is shown to be harmless, after the last one that is shown to hurt."""
    measured = results.points("interleave-write")
    rows = measured.get("rows", pd.Series())
    wanted = tuple(rows[(rows <= MOST_ROWS_OF_HOT_DATA) == hot])
    # The strided control has the shared layout's footprint, so that only sharing tells the two apart.
    cases = ("strided" if len(where(measured, case="strided", rows=wanted)) else "partitioned", "interleaved")
    varying = ["width_bytes", "case", "size_bytes"]
    points = results.sweep("interleave-write", varying, case=cases, rows=wanted, store="plain")
    slowdowns = ratios_along(points, "width_bytes", *cases)
    drawn = ratio_points(slowdowns, points, "width_bytes", f"times as long as {cases[0]}")
    x_label = "distance between the threads' data" if hot else "bytes of each row per thread"
    finding.rests_on(points, chart=Chart(drawn, "width_bytes", x_label=x_label, limit=HARMLESS))
    require_trusted(points, also=["smt-siblings"], share=0.5)
    hurting = [width for width, slowdown in slowdowns.items() if _hurts(slowdown)]
    if not hurting:
        raise Unresolved(
            "With these rows, no width is clearly slower when shared.",
            "Two CPUs that share a cache pay little for sharing. See which CPUs lie far apart, and survey "
            "two of those under taskset.",
            "membench core-to-core",
        )
    for width, slowdown in slowdowns.items():
        if width > hurting[-1] and _is_harmless(width, slowdown):
            require_trusted(where(points, width_bytes=(hurting[-1], width)))
            finding.mark((width, max(slowdowns)))
            return width, slowdowns
    finding.values = {"more_than_bytes": hurting[-1]}
    last = hurting[-1]
    still = f"Sharing still takes {slowdowns[last]} times as long at {format_size(last)}"
    if last < max(slowdowns):
        raise Unresolved(f"{still}, and no wider point is clearly harmless.")
    if not _hurts(slowdowns[sorted(slowdowns)[-2:][0]]):
        raise Unresolved(f"{still}, the widest measured, but the width before it shows no clear cost.")
    fewer_rows = (
        points["rows"].iloc[0] if hot else max(points["rows"].iloc[0] // 4, 2 * MOST_ROWS_OF_HOT_DATA)
    )
    raise Unresolved(
        f"{still}, the widest measured.",
        "Measure wider slices.",
        f"membench interleave-write --width {exact_size(last)}..{exact_size(8 * last)} --rows {fewer_rows}",
    )


EXPERIMENT = Experiment(
    "interleave-write",
    "How narrow may the slices be that threads write in one shared buffer?",
    {
        "partitioned": "each thread writes its rows densely, in its own buffer",
        "strided": "its own buffer at the shared layout's stride: the same footprint, no sharing",
        "interleaved": "its column slice of one shared buffer",
    },
    plan,
    axes=[
        Bytes(
            "width",
            "Bytes that a thread writes in each row.",
            geometric_range(8, 8 * KiB),
            [32, KiB],
            least=8,
            multiple=8,
        ),
        ROWS,
        STORE,
    ],
    threads=Threads(least=2),
    counters=COHERENCE_COUNTERS,
    baseline={"case": "partitioned"},
    figure=figure,
    meaning=lambda summary: recovery(summary, "width_bytes"),
    method=2,
)
SURVEY = SurveyPart(_survey_runs, _findings)
