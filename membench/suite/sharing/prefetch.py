"""Software prefetches, counting only the lines that arrive."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from membench.analysis.finding import ADVICE, HARMLESS_AT_WORST, Chart, Finding
from membench.analysis.ratios import estimate, ratio
from membench.analysis.results import USE_SURVEY_POINTS, Results, Unresolved, require_trusted
from membench.analysis.sweeps import where
from membench.declare import kernels
from membench.declare.axes import Axis, Count, size_axis
from membench.declare.experiment import Effort, Experiment
from membench.declare.site import Point
from membench.declare.steps import Phase, Plan, Step, Timings
from membench.errors import Unavailable
from membench.lazy import np, pd
from membench.present import figures
from membench.present.naming import which_point
from membench.schema.units import KiB, format_size, rounded
from membench.suite.sharing.common.ring import COHERENCE_COUNTERS
from membench.suite.surveying import SurveyPart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Hardware prefetchers work within 4 KiB, so one probing load in each block brings in no other.
_BLOCK_BYTES = 4 * KiB
_LEAST_CONTRAST = 2  # between probing flushed and cached lines
_ARRIVED = 0.9
NEAR_BEST = 0.9


def plan(point: Point) -> Plan:
    if point.exceeds_l2(point.size):
        raise Unavailable(
            f"{format_size(point.size)} cannot stay in L2 until the probe counts what arrived: "
            f"use at most {format_size(point.l2 // 2)}"
        )
    own = point.buffer_per_thread(point.size)
    random_states = point.buffer_per_thread(8)
    blocks = point.size // _BLOCK_BYTES
    skip = next(skip for skip in range(round(0.38 * blocks), blocks) if math.gcd(skip, blocks) == 1)

    def probe() -> Phase:
        pairs = zip(own, random_states, strict=True)
        return Phase([Step("probe", pair, [blocks, _BLOCK_BYTES, skip]) for pair in pairs])

    flush = Phase([kernels.flush(buffer, point.line) for buffer in own])
    load = Phase([kernels.read(buffer) for buffer in own])
    timed = Phase([kernels.prefetch(buffer, point.line, point.case, point.gap) for buffer in own], timed=True)
    # The probe's time is placed between its times on flushed and on loaded lines, taken in the same sample.
    after, loaded, flushed = probe(), probe(), probe()
    source = [flush] if point.source == "memory" else [flush, load]

    def derive(timings: Timings, thread: int) -> dict[str, Any]:
        all_there, none_there = (np.median(timings[phase, thread].time_ns) for phase in (loaded, flushed))
        resident: Any = math.nan
        if none_there > _LEAST_CONTRAST * all_there:
            resident = np.clip((none_there - timings[after, thread].time_ns) / (none_there - all_there), 0, 1)
        if point.case == "load":  # every load arrives, whatever is evicted afterwards
            return {"resident": np.round(resident, 3)}
        if np.isnan(resident).any():
            return {"resident": resident, "bytes": 0, "warnings": {"residence-unknown": True}}
        return {"resident": np.round(resident, 3), "bytes": np.rint(resident * point.size).astype(np.int64)}

    return Plan(
        [*source, timed, after, load, loaded, flush, flushed],
        setup=[Phase([kernels.write(buffer) for buffer in own])],
        derive=derive,
    )


def figure(summary: pd.DataFrame) -> Figure:
    parts, series = figures.split(summary, "gap", "case", ["source", "size_bytes", "threads"])
    title = "Prefetching a buffer: how fast, and how much of it arrives"
    drawn, cells = figures.new_figure(summary, title, 2 * len(parts), columns=len(parts), height=2.9)
    styles = figures.series_styles(summary, series)
    for rate, share, (name, rows) in zip(cells, cells[len(parts) :], parts, strict=False):
        for axes, column in ((rate, "value"), (share, "resident")):
            if rows["gap"].nunique() == 1:
                shown = rows if axes is rate else rows.assign(value=rows[column], low=np.nan, high=np.nan)
                figures.draw_bars(axes, shown, "gap", series, styles, len(parts))
            else:
                figures.draw_lines(axes, rows, "gap", series, styles, column)
                figures.scale_axes(axes, rows, "gap")
        figures.label_axes(rate, rows, name, "", "GB/s that arrived")
        figures.label_axes(share, rows, "", "idle instructions between prefetches", "share of lines resident")
        rate.set_ylim(bottom=0)
        share.set_ylim(0, 1.1)
    figures.add_legend(drawn)
    return drawn


def meaning(summary: pd.DataFrame) -> str:
    hints = summary[(summary["source"] == "memory") & (summary["case"] != "load")].dropna(subset="resident")
    if hints.empty:
        return "Run a software hint with --source memory to see how many of its lines arrive."
    delivering = hints[hints["resident"] >= _ARRIVED]
    poorest: Any = next(hints.nsmallest(1, "resident").itertuples())
    loses = f"{poorest.case} at gap {poorest.gap} leaves {poorest.resident:.0%} of the lines cached"
    if delivering.empty:
        return f"No hint brought {_ARRIVED:.0%} of the lines in from memory; {loses}."
    best = next(delivering.nlargest(1, "value").itertuples())
    at = which_point(best, hints, ("case", "gap"))
    return (
        f"From memory, {best.case} at gap {best.gap}{at} is the fastest "
        f"hint that delivers: {best.value:.3g} GB/s, with {best.resident:.0%} of the lines arriving"
        + (f"; {loses}." if poorest.resident < _ARRIVED else ".")
    )


def _findings(results: Results) -> list[Finding]:
    return [Finding("prefetch-gap", ADVICE, "Prefetch spacing", "prefetch").judged_by(_prefetch_gap, results)]


def _prefetch_gap(finding: Finding, results: Results) -> None:
    measured = where(results.points("prefetch"), source="memory")
    hint = next((case for case in ("t1", "t2", "t0") if len(where(measured, case=case))), "t1")
    points = results.sweep("prefetch", ["gap"], case=hint, source="memory")
    if "resident" not in points or len(points) < 3:
        cause = "It needs three gaps or more, each with the share of lines that arrived."
        raise Unresolved(cause, USE_SURVEY_POINTS)
    shares = points.assign(value=100 * points["resident"], low=math.nan, high=math.nan, unit="% arrived")
    arrivals = Chart(shares, "gap", x_label="idle instructions between prefetches", limit=100 * _ARRIVED)
    finding.rests_on(points, chart=Chart(points.assign(unit="GB/s arrived"), "gap", below=arrivals))
    finding.evidence["resident"] = points["resident"].to_numpy()
    require_trusted(points, share=0.75)
    # Real loads always arrive, so what they lose was evicted afterwards, or is the probe's noise.
    loads = where(measured, case="load").groupby("gap")["resident"].median()
    complete = points[
        points["resident"] >= _ARRIVED * points["gap"].map(loads).fillna(1).clip(lower=_ARRIVED)
    ]
    if complete.empty:
        raise Unresolved(
            f"At no gap do more than {points['resident'].max():.0%} of the lines arrive.",
            "Try the other hints, and longer gaps.",
            "membench prefetch --source memory --gap 0..1024",
        )
    best = complete.nlargest(1, "value").iloc[0]
    shortfalls = [ratio(point, best) for _, point in complete.iterrows()]
    good = complete[[share.value >= NEAR_BEST or share.high >= 1 for share in shortfalls]]
    # The answer is a range, so it stops at the first gap on either side of the best that falls short.
    stretch = (~points["gap"].isin(good["gap"])).cumsum()
    good = good[stretch[good.index] == stretch[points["gap"] == best["gap"]].iloc[0]]
    require_trusted(good, share=0.5)
    if best["high"] > HARMLESS_AT_WORST * best["low"]:
        raise Unresolved(f"The best rate varies too much between rounds: {estimate(best)} GB/s.")
    least, most = int(good["gap"].min()), int(good["gap"].max())
    finding.mark((least, most))
    span = f"{least} to {most}" if least < most else str(least)
    arriving = " to ".join(dict.fromkeys(f"{share:.0%}" for share in good["resident"].agg(["min", "max"])))
    detail = (
        f"At a gap of {span}, {arriving} of the lines prefetched from memory arrive in the cache, "
        f"at up to {estimate(best)} GB/s."
    )
    # The figure may show higher rates at shorter gaps, which lose lines.
    for _, closer in points[points["gap"] < least].iloc[::-1].iterrows():
        rate = f"{rounded(closer['value'])} GB/s"
        loses = f"only {closer['resident']:.0%} arrive, at {rate}"
        detail += f" At a gap of {closer['gap']}, "
        detail += f"they arrive at {rate}." if closer.name in complete.index else f"{loses}."
    finding.resolve(
        f"{span} instructions apart ({hint}), for {rounded(best['value'])} GB/s",
        detail,
        gap_least=least,
        gap_most=most,
        gb_per_s=float(best["value"]),
    )


EXPERIMENT = Experiment(
    "prefetch",
    "Which software prefetches really bring lines in, and how far apart must they be?",
    {
        "load": "a real load of each line",
        "t0": "prefetcht0, or prfm pldl1keep",
        "t1": "prefetcht1, or prfm pldl2keep",
        "t2": "prefetcht2, or prfm pldl3keep",
        "nta": "prefetchnta, or prfm pldl1strm",
        "write": "prefetchw, or prfm pstl1keep",
    },
    plan,
    axes=[
        size_axis(
            lambda site: [max(32 * KiB, min(512 * KiB, site.l2 // 2))],
            lambda site: [max(32 * KiB, min(128 * KiB, site.l2 // 2))],
            least=32 * KiB,
        ),
        Axis("source", "Where the lines are beforehand.", ["memory", "l2"]),
        Count("gap", "Idle instructions between lines.", [0, 4, 8, 16, 64], [0, 32], least=0, most=4096),
    ],
    isas={},
    counters=COHERENCE_COUNTERS,
    effort=Effort(most_samples=7),
    method=2,  # in method 1, the bytes of `load` were scaled by the share that stayed resident
    baseline={"case": "load"},
    figure=figure,
    meaning=meaning,
)
SURVEY = SurveyPart([{"case": "load,t0,t1", "source": "memory"}], _findings, smoke={"source": "memory"})
