"""Findings that tell the author of a kernel what to do."""

from __future__ import annotations

import pandas as pd

from membench.analysis.findings.finding import Chart, Finding, Unresolved, rounded
from membench.analysis.findings.results import (
    Estimate,
    Results,
    estimate,
    ratio,
    ratios_along,
    require_trusted,
)
from membench.analysis.sweeps import reported_caches, sweeps, where
from membench.units import format_size

SECTION = "Advice for a kernel"
HARMLESS, HARMLESS_AT_WORST = 1.25, 1.6  # a slowdown's median, and the top of its interval
LEAST_GAIN = 1.05
NEAR_BEST = 0.9
ARRIVED = 0.9  # share of the prefetched lines
MOST_ROWS_OF_HOT_DATA = 8
LEAST_LINE_BYTES = 64


def findings(results: Results) -> list[Finding]:
    rules = (
        ("padding", "Pad per-thread data to", "interleave-write", _padding),
        ("slice-width", "Narrowest shared slice", "interleave-write", _slice_width),
        ("streaming-stores", "Streaming stores win", "bandwidth", _streaming_stores),
        ("prefetch-gap", "Prefetch spacing", "prefetch", _prefetch_gap),
        ("prefetch-distance", "Prefetch distance", "tile-gemm", _prefetch_distance),
    )
    return [Finding(id_, SECTION, title, name).judged_by(rule, results) for id_, title, name, rule in rules]


def _padding(finding: Finding, results: Results) -> None:
    width, slowdowns = _safe_width(finding, results, hot=True)
    worst = max(slowdowns, key=lambda narrower: slowdowns[narrower].value)
    finding.resolve(
        format_size(width),
        f"Threads that keep writing data {format_size(worst)} apart run {slowdowns[worst]} times slower than "
        f"on private buffers; {format_size(width)} apart, {slowdowns[width]} times.",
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
    finding.resolve(
        f"{format_size(width)} of each row per thread",
        f"Writing slices of {format_size(narrower)} into one matrix takes {slowdowns[narrower]} times "
        f"as long as writing private ones; at {format_size(width)}, {slowdowns[width]} times.{spills}",
        width_bytes=width,
    )


def _hurts(slowdown: Estimate) -> bool:
    return slowdown.value > HARMLESS and slowdown.low > 1


def _safe_width(finding: Finding, results: Results, hot: bool) -> tuple[int, dict[int, Estimate]]:
    """The first width that is shown to be harmless, after the last one that is shown to hurt."""
    measured = results.points("interleave-write")
    rows = measured.get("rows", pd.Series())
    wanted = tuple(rows[(rows <= MOST_ROWS_OF_HOT_DATA) == hot])
    # The strided control has the shared layout's footprint, so that only sharing tells the two apart.
    cases = ("strided" if len(where(measured, case="strided", rows=wanted)) else "partitioned", "interleaved")
    varying = ["width_bytes", "case", "size_bytes"]
    points = results.sweep("interleave-write", varying, case=cases, rows=wanted, store="plain")
    finding.rests_on(points, chart=Chart(points, "width_bytes"))
    slowdowns = ratios_along(points, "width_bytes", *cases)
    require_trusted(points, also=["smt-siblings"], share=0.5)
    hurting = [width for width, slowdown in slowdowns.items() if _hurts(slowdown)]
    if not hurting:
        raise Unresolved("With these rows, no width is clearly slower when shared.")
    for width, slowdown in slowdowns.items():
        if (
            width > hurting[-1]
            and width >= LEAST_LINE_BYTES
            and slowdown.value <= HARMLESS
            and slowdown.high <= HARMLESS_AT_WORST
        ):
            require_trusted(where(points, width_bytes=(hurting[-1], width)))
            finding.chart = Chart(points, "width_bytes", marks=[(width, max(slowdowns))])
            return width, slowdowns
    finding.values = {"more_than_bytes": hurting[-1]}
    raise Unresolved(
        f"Sharing still takes {slowdowns[hurting[-1]]} times as long at {format_size(hurting[-1])}, and no "
        "wider point is clearly harmless."
    )


def _streaming_stores(finding: Finding, results: Results) -> None:
    cases = ("write-stream", "write")
    points = results.sweep("bandwidth", ["size_bytes", "case"], case=cases)
    finding.rests_on(points, chart=Chart(points, "size_bytes"))
    gains = ratios_along(points, "size_bytes", *cases)
    threads, largest = int(points["threads"].iloc[0]), max(gains)
    require_trusted(where(points, size_bytes=largest))
    if len(gains) < 3:
        raise Unresolved("Fewer than three sizes were measured with both kinds of store.")
    on = "one thread" if threads == 1 else f"{threads} threads"
    detail = (
        f"On {on} at {format_size(largest)}, streaming is {gains[largest]} times as fast as plain stores."
    )
    crowd = _streaming_on_most_threads(results, threads)
    if gains[largest].high < LEAST_GAIN:
        answer, size = f"at no size up to {format_size(largest)} on {on}", None
    elif gains[largest].low > 1 and gains[largest].value >= LEAST_GAIN:
        last_loss = max((size for size, gain in gains.items() if gain.value < LEAST_GAIN), default=0)
        size = min(size for size, gain in gains.items() if size > last_loss and gain.low > 1)
        require_trusted(where(points, size_bytes=size))
        finding.chart = Chart(points, "size_bytes", marks=[(size, largest)])
        answer = f"from {format_size(size)} on {on}"
        detail += f" At {format_size(last_loss)}, {gains[last_loss]} times." if last_loss else ""
    else:
        raise Unresolved(detail + crowd)
    finding.resolve(answer, detail + crowd, from_bytes=size, threads=threads, speedup=gains[largest].value)


def _streaming_on_most_threads(results: Results, threads: int) -> str:
    """One core is limited by its write buffers, and many by memory, where saving the read pays more."""
    points = where(results.points("bandwidth"), case=("write-stream", "write"))
    for rows in sweeps(points[points["threads"] == points["threads"].max()], ["size_bytes", "case"])[:1]:
        if rows["threads"].iloc[0] > threads and rows["size_bytes"].duplicated().any():
            size, gain = max(ratios_along(rows, "size_bytes", "write-stream", "write").items())
            if gain.low > 0:
                return f" On {rows['threads'].iloc[0]} threads at {format_size(size)} each, {gain} times."
    return ""


def _prefetch_gap(finding: Finding, results: Results) -> None:
    measured = where(results.points("prefetch"), source="memory")
    hint = next((case for case in ("t1", "t2", "t0") if len(where(measured, case=case))), "t1")
    points = results.sweep("prefetch", ["gap"], case=hint, source="memory")
    finding.rests_on(points, chart=Chart(points, "gap"))
    if "resident" not in points or len(points) < 3:
        raise Unresolved("It needs three gaps or more, each with the share of lines that arrived.")
    finding.evidence["resident"] = points["resident"].to_numpy()
    require_trusted(points, share=0.75)
    # Real loads always arrive, so what they lose was evicted afterwards, or is the probe's noise.
    loads = where(measured, case="load").groupby("gap")["resident"].median()
    complete = points[points["resident"] >= ARRIVED * points["gap"].map(loads).fillna(1).clip(lower=ARRIVED)]
    if complete.empty:
        raise Unresolved(f"At no gap do more than {points['resident'].max():.0%} of the lines arrive.")
    best = complete.nlargest(1, "value").iloc[0]
    shortfalls = [ratio(point, best) for _, point in complete.iterrows()]
    good = complete[[share.value >= NEAR_BEST or share.high >= 1 for share in shortfalls]]
    require_trusted(good, share=0.5)
    if best["high"] > HARMLESS_AT_WORST * best["low"]:
        raise Unresolved(f"The best rate varies too much between rounds: {estimate(best)} GB/s.")
    least, most = int(good["gap"].min()), int(good["gap"].max())
    finding.chart = Chart(points, "gap", marks=[(least, most)])
    span = f"{least} to {most}" if least < most else str(least)
    burst = points.iloc[0]
    finding.resolve(
        f"{span} instructions apart, for {rounded(best['value'])} GB/s",
        f"With that gap, at least {good['resident'].min():.0%} of the lines prefetched from memory ({hint}) "
        f"are cached afterwards, at up to {estimate(best)} GB/s. With a gap of {burst['gap']}, "
        f"{burst['resident']:.0%} are.",
        gap_least=least,
        gap_most=most,
        gb_per_s=float(best["value"]),
    )


def _prefetch_distance(finding: Finding, results: Results) -> None:
    cold = tuple(set(results.points("tile-gemm").get("cold", ())) - {"none"})
    points = results.sweep("tile-gemm", ["distance"], cold=cold)
    finding.rests_on(points, chart=Chart(points, "distance"))
    if points["distance"].iloc[0] != 0 or len(points) < 2:
        raise Unresolved("It needs a cold product at distance 0 and at others.")
    require_trusted(points.iloc[:1])
    require_trusted(points, share=0.75)
    gains = {int(row["distance"]): ratio(row, points.iloc[0]) for _, row in points.iloc[1:].iterrows()}
    best = max(gains.values(), key=lambda gain: gain.value)
    shape = " x ".join(str(points[side].iloc[0]) for side in "mnk" if side in points)
    # The nearest distance that is about as good as the best keeps the fewest lines waiting in the cache.
    for distance, gain in gains.items():
        if gain.low > 1 and gain.value >= max(LEAST_GAIN, best.value / LEAST_GAIN):
            require_trusted(where(points, distance=distance))
            finding.chart = Chart(points, "distance", marks=[(distance, distance)])
            finding.resolve(
                f"{distance} K-block{'s' * (distance > 1)} ahead, {gain.value:.2f} times as fast",
                f"A {shape} product on cold operands runs {gain} times as fast as with no prefetch.",
                distance=distance,
                speedup=gain.value,
            )
            return
    detail = f"At its best distance, a cold {shape} product runs {best} times as fast as with no prefetch."
    if not all(gain.value < LEAST_GAIN and gain.high < HARMLESS for gain in gains.values()):
        raise Unresolved(detail)
    finding.resolve("none helps a cold tile GEMM", detail, distance=None, speedup=best.value)
