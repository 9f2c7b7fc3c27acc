"""Threads writing column slices of one buffer, against each writing its own."""

from __future__ import annotations

from typing import Any

from membench.analysis.finding import ADVICE, HARMLESS, Chart, Finding, rule
from membench.analysis.ratios import estimate
from membench.analysis.results import USE_SURVEY_POINTS, Results, Unresolved, require_trusted
from membench.analysis.sweeps import where
from membench.declare import Bytes, Experiment, Phase, Plan, Point, Step, Threads, Timings, kernels
from membench.errors import CheckFailed
from membench.lazy import pd
from membench.machine import Machine
from membench.present import figures
from membench.present.tables import beside_baseline
from membench.schema.units import KiB, exact_size, format_size, geometric_range
from membench.suite.sharing.common import slices
from membench.suite.sharing.common.ring import COHERENCE_COUNTERS, STORE, TOTAL_RATE, against_baseline
from membench.suite.surveying import Options, SurveyPart, default_site

MOST_ROWS_OF_HOT_DATA = 8
_FEW_ROWS = "Slices that are harmless in a few rows can be slow in 256, which were not measured."
_WIDTH_HELP = "Bytes that a thread writes in each row."
_WIDTHS = geometric_range(8, 8 * KiB)


def plan(point: Point) -> Plan:
    rows, width = point.rows, point.width
    parts, stride = slices.lay_out(point, rows, width)
    kernel, shape = f"write_rows_{point.store}", [rows, width, stride]
    steps = [
        Step(kernel, [part], [*shape, kernels.pattern(thread + 1)], bytes=rows * width, ops=rows)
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


def figure(summary: pd.DataFrame) -> figures.Figure:
    return figures.lines(
        summary,
        "width_bytes",
        panels=["store", "prefetchers", "threads"],
        title="Writing slices of one buffer, against a buffer each",
        xlabel="bytes of each row that one thread writes",
        ylabel=TOTAL_RATE,
        log_y=True,
    )


def meaning(summary: pd.DataFrame) -> str:
    text = slices.recovery(summary, "width_bytes")
    if summary["rows"].max() < slices.USUAL_ROWS:
        text += f" {_FEW_ROWS}"
    if beside_baseline(summary, EXPERIMENT.baseline).query("case == 'strided'")["has_baseline"].any():
        doing = {"partitioned": "packed rows", "strided": "the shared layout without the sharing"}
        text += f" {against_baseline(summary, 'partitioned', doing)}"
    return text


def _survey_runs(machine: Machine) -> list[Options]:
    few_rows = min(max(default_site(machine).l2 // (64 * KiB), 16), 64)
    return [
        # On Xeons, slices of 1 KiB are slow in 256 rows and not in 64.
        {"case": "strided,interleaved", "width": "32..4KiB", "rows": slices.USUAL_ROWS},
        # Wide slices in rows that stay in L2, where a slower control cannot pass for a recovery.
        {"case": "strided,interleaved", "width": "4KiB..32KiB", "rows": few_rows},
        # Per-thread accumulators. Stores to only a few merge in the store buffer, which hides the sharing.
        {"case": "partitioned,interleaved", "width": "8,32..256", "rows": MOST_ROWS_OF_HOT_DATA},
    ]


@rule("padding", ADVICE, "Pad per-thread data to", "interleave-write")
def _padding(finding: Finding, results: Results) -> None:
    found, hurting, safe = _safe_width(finding, results, hot=True)
    worst: Any = next(found.nlargest(1, "value").itertuples())
    finding.resolve(
        format_size(safe.width_bytes) + _may_be_enough(found, hurting, safe),
        f"Threads that keep writing data {format_size(worst.width_bytes)} apart take {_times(worst)} as "
        f"on private buffers. At {format_size(safe.width_bytes)} apart they take {_times(safe)}.",
        padding_bytes=safe.width_bytes,
        worst_slowdown=worst.value,
    )


@rule("slice-width", ADVICE, "Narrowest shared slice", "interleave-write")
def _slice_width(finding: Finding, results: Results) -> None:
    found, hurting, safe = _safe_width(finding, results, hot=False)
    if finding.evidence["rows"].max() < slices.USUAL_ROWS:
        raise Unresolved(_FEW_ROWS, USE_SURVEY_POINTS)
    finding.resolve(
        f"{format_size(safe.width_bytes)} of each row per thread{_may_be_enough(found, hurting, safe)}",
        f"Writing {hurting.rows} slices of {format_size(hurting.width_bytes)} into one matrix takes "
        f"{_times(hurting)} as writing private ones ({safe.control}){slices.in_which_rounds(hurting)}. "
        f"Slices of {format_size(safe.width_bytes)} take {_times(safe)}.",
        width_bytes=safe.width_bytes,
    )


def _times(row: Any) -> str:
    return f"{estimate(row._asdict())} times as long"


def _may_be_enough(found: pd.DataFrame, hurting: Any, safe: Any) -> str:
    """Names a width below the safe one that is shown neither to hurt nor to be harmless."""
    undecided = found["width_bytes"].iloc[hurting.Index + 1 : safe.Index]
    return f" ({format_size(undecided.iloc[0])} may be enough)" if len(undecided) else ""


def _safe_width(finding: Finding, results: Results, hot: bool) -> tuple[pd.DataFrame, Any, Any]:
    """The slowdown at each width, and the two rows at its `turn`."""
    measured = results.points("interleave-write").get("rows", pd.Series())
    wanted = tuple(measured[(measured <= MOST_ROWS_OF_HOT_DATA) == hot])
    varying = ["width_bytes", "case", "rows", "size_bytes"]
    points = results.sweep("interleave-write", varying, rows=wanted, store="plain")
    found = slices.slowdowns(points, "width_bytes")
    control = found["control"].iloc[0]
    points = where(points, case=(control, "interleaved"))
    drawn = found.filter(["width_bytes", "value", "low", "high", "warnings"])
    drawn["unit"] = f"times as long as {control}"
    x_label = "distance between the threads' data" if hot else "bytes of each row per thread"
    finding.rests_on(points, chart=Chart(drawn, "width_bytes", x_label=x_label, limit=HARMLESS))
    require_trusted(points, also=["smt-siblings"], share=0.5)
    hurting, safe = slices.turn(found)
    if not hurting:
        cause = "With these rows, no width is clearly slower when shared."
        advice = "CPUs that share a cache pay little for sharing: survey two distant ones, under taskset."
        raise Unresolved(cause, advice, "membench core-to-core")
    last, widest = hurting.width_bytes, found["width_bytes"].max()
    if safe:
        require_trusted(where(points, width_bytes=(last, safe.width_bytes)))
        finding.mark((safe.width_bytes, widest))
        return found, hurting, safe
    finding.values = {"more_than_bytes": last}
    still = f"Sharing still takes {_times(hurting)} at {format_size(last)}"
    if last < widest:
        raise Unresolved(f"{still}, and no wider point is clearly harmless.")
    rows = hurting.rows if hot else max(hurting.rows // 4, 2 * MOST_ROWS_OF_HOT_DATA)
    command = f"membench interleave-write --width {exact_size(last)}..{exact_size(8 * last)} --rows {rows}"
    raise Unresolved(f"{still}, the widest measured.", "Measure wider slices.", command)


EXPERIMENT = Experiment(
    "interleave-write",
    "How narrow may the slices be that threads write in one shared buffer?",
    {
        "partitioned": "each thread writes its rows densely, in its own buffer",
        "strided": "its own buffer at the shared layout's stride: the same footprint, no sharing",
        "interleaved": "its column slice of one shared buffer",
    },
    plan,
    axes=[Bytes("width", _WIDTH_HELP, _WIDTHS, [32, KiB], least=8, multiple=8), slices.ROWS, STORE],
    threads=Threads(least=2),
    counters=COHERENCE_COUNTERS,
    baseline={"case": "partitioned"},
    figure=figure,
    meaning=meaning,
    method=2,
)
SURVEY = SurveyPart(_survey_runs, [_padding, _slice_width])
