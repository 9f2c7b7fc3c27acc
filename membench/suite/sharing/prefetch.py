"""Software prefetches, counting only the lines that arrive."""

from __future__ import annotations

import math
from typing import Any

from membench.analysis.finding import ADVICE, HARMLESS_AT_WORST, Chart, Finding, rule
from membench.analysis.ratios import estimate, ratios
from membench.analysis.results import USE_SURVEY_POINTS, Results, Unresolved, require_trusted
from membench.analysis.sweeps import where
from membench.declare import Axis, Count, Effort, Experiment, Phase, Plan, Step, Timings, kernels, size_axis
from membench.declare.site import Point, Site
from membench.errors import Unavailable
from membench.lazy import np, pd
from membench.present import figures
from membench.present.naming import which_point
from membench.schema.units import KiB, format_size, rounded
from membench.suite.sharing.common.ring import COHERENCE_COUNTERS
from membench.suite.surveying import SurveyPart

# Hardware prefetchers work within 4 KiB, so one probing load in each block brings in no other.
_BLOCK_BYTES = 4 * KiB
_LEAST_CONTRAST = 2  # between probing flushed and cached lines
_LOSSLESS_GAP, _LEAST_KEPT = 64, 0.75  # at that gap no CPU is known to drop prefetches
_ARRIVED = 0.9
NEAR_BEST = 0.9


def plan(point: Point) -> Plan:
    if point.exceeds_l2(point.size):
        size, most = format_size(point.size), format_size(point.l2 // 2)
        raise Unavailable(f"{size} cannot stay in L2 until the probe counts what arrived: use at most {most}")
    own = point.buffer_per_thread(point.size)
    random_states = point.buffer_per_thread(8)
    blocks = point.size // _BLOCK_BYTES
    skip = next(skip for skip in range(round(0.38 * blocks), blocks) if math.gcd(skip, blocks) == 1)

    def probe() -> Phase:
        pairs = zip(own, random_states, strict=True)
        return Phase([Step("probe", pair, [blocks, _BLOCK_BYTES, skip]) for pair in pairs])

    flush = Phase([kernels.flush(buffer, point.line) for buffer in own])
    load = Phase([kernels.read(buffer) for buffer in own])
    timed, paced = (
        Phase([kernels.prefetch(buffer, point.line, point.case, gap) for buffer in own], timed=is_timed)
        for gap, is_timed in ((point.gap, True), (_LOSSLESS_GAP, False))
    )
    # A probe's time is placed between its times on flushed and on loaded lines, taken in the same sample.
    after, loaded, flushed, kept = probe(), probe(), probe(), probe()
    source = [flush] if point.source == "memory" else [flush, load]
    # Where nta's lines go to L1 alone, later ones evict them, and the probe misses even those that arrived.
    trial = [paced, kept] if (point.case, point.source) == ("nta", "memory") else []

    def derive(timings: Timings, thread: int) -> dict[str, Any]:
        all_there, none_there = (np.median(timings[phase, thread].time_ns) for phase in (loaded, flushed))
        contrast = none_there - all_there if none_there > _LEAST_CONTRAST * all_there else math.nan

        def found(phase: Phase) -> np.ndarray:
            return np.clip((none_there - timings[phase, thread].time_ns) / contrast, 0, 1).round(3)

        if point.case == "load":  # every load arrives, whatever is evicted afterwards
            return {"resident": found(after)}
        if math.isnan(contrast) or (trial and np.median(found(kept)) < _LEAST_KEPT):
            return {"resident": math.nan, "bytes": 0, "warnings": {"residence-unknown": True}}
        return {"resident": found(after), "bytes": np.rint(found(after) * point.size).astype(np.int64)}

    fill = Phase([kernels.write(buffer) for buffer in own])
    return Plan([*source, timed, after, load, loaded, flush, flushed, *trial], setup=[fill], derive=derive)


def _size(site: Site, most: int) -> list[int]:
    return [max(32 * KiB, min(most, site.l2 // 2))]


def figure(summary: pd.DataFrame) -> figures.Figure:
    parts, series = figures.split(summary, "gap", "case", ["source", "size_bytes", "threads"])
    title = "Prefetching a buffer: how fast, and how much of it arrives"
    drawn, cells = figures.new_figure(summary, title, 2 * len(parts), columns=len(parts), height=2.9)
    styles = figures.series_styles(summary, series)
    for rate, share, (name, rows) in zip(cells, cells[len(parts) :], parts, strict=False):
        resident = rows.assign(value=rows.get("resident", np.nan), low=np.nan, high=np.nan)
        for axes, shown in ((rate, rows), (share, resident)):
            figures.draw_panel(axes, shown, "gap", series, styles, as_bars=rows["gap"].nunique() == 1)
        figures.label_axes(rate, rows, name, "", "GB/s that arrived")
        figures.label_axes(share, rows, "", "idle instructions between prefetches", "share of lines resident")
        share.set_ylim(0, 1.1)
    figures.add_legend(drawn)
    return drawn


def meaning(summary: pd.DataFrame) -> str:
    if "resident" not in summary:
        return "The file has lost its column resident, so the share of lines that arrived is not known."
    hints = summary[(summary["source"] == "memory") & (summary["case"] != "load") & (summary["value"] > 0)]
    if hints.empty:
        return "Run a software hint with --source memory to see how many of its lines arrive."
    delivering = hints[hints["resident"] >= _ARRIVED]
    poorest: Any = next(hints.nsmallest(1, "resident").itertuples())
    loses = f"{poorest.case} at gap {poorest.gap} leaves {poorest.resident:.0%} of the lines cached"
    if delivering.empty:
        return f"No hint brought {_ARRIVED:.0%} of the lines in from memory; {loses}."
    best = next(delivering.nlargest(1, "value").itertuples())
    fastest = f"{best.case} at gap {best.gap}{which_point(best, hints, ('case', 'gap'))}"
    delivers = f"{best.value:.3g} GB/s, with {best.resident:.0%} of the lines arriving"
    ending = f"; {loses}" if poorest.resident < _ARRIVED else ""
    return f"From memory, {fastest} is the fastest hint that delivers: {delivers}{ending}."


@rule("prefetch-gap", ADVICE, "Prefetch spacing", "prefetch")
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
    due = _ARRIVED * points["gap"].map(loads).fillna(1).clip(lower=_ARRIVED)
    complete = points[points["resident"] >= due]
    if complete.empty:
        cause = f"At no gap do more than {points['resident'].max():.0%} of the lines arrive."
        command = "membench prefetch --source memory --gap 0..1024"
        raise Unresolved(cause, "Try the other hints, and longer gaps.", command)
    best = complete.nlargest(1, "value").iloc[0]
    of_best = ratios((point, best) for _, point in complete.iterrows()).set_index(complete.index)
    good = complete[(of_best["value"] >= NEAR_BEST) | (of_best["high"] >= 1)]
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
    detail = f"At a gap of {span}, {arriving} of the lines arrive, at up to {estimate(best)} GB/s."
    # The figure may show higher rates at shorter gaps, which lose lines.
    for _, closer in points[points["gap"] < least].iloc[::-1].iterrows():
        share = "they arrive" if closer.name in complete.index else f"only {closer['resident']:.0%} arrive,"
        detail += f" At a gap of {closer['gap']}, {share} at {rounded(closer['value'])} GB/s."
    answer = f"{span} instructions apart ({hint}), for {rounded(best['value'])} GB/s"
    finding.resolve(answer, detail, gap_least=least, gap_most=most, gb_per_s=float(best["value"]))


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
        size_axis(lambda site: _size(site, 512 * KiB), lambda site: _size(site, 128 * KiB), least=32 * KiB),
        Axis("source", "Where the lines are beforehand.", ["memory", "l2"]),
        Count("gap", "Idle instructions between lines.", [0, 4, 8, 16, 64], [0, 32], least=0, most=4096),
    ],
    isas={},
    counters=COHERENCE_COUNTERS,
    effort=Effort(most_samples=7),
    method=2,
    baseline={"case": "load"},
    figure=figure,
    meaning=meaning,
)
SURVEY = SurveyPart([{"case": "load,t1", "source": "memory"}], [_prefetch_gap], smoke={"source": "memory"})
