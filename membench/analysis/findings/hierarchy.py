"""Findings on one core's view of memory, and on what it takes to saturate it."""

from __future__ import annotations

from dataclasses import replace

import pandas as pd

from membench.analysis.findings.caches import latency_curve, level_findings
from membench.analysis.findings.finding import Chart, Finding, Unresolved, rounded
from membench.analysis.findings.results import (
    Results,
    estimate,
    ratio,
    ratios_along,
    require_narrow,
    require_trusted,
)
from membench.analysis.reaches import TlbLevel, is_still_falling, tlb_levels, translation_ns
from membench.analysis.sweeps import where
from membench.units import format_size

SECTION = "Caches and memory"
SATURATED = 0.9  # of the best rate
LEAST_GAIN = 1.1
PARTLY_COVERED = 0.75  # of a TLB miss's full cost


def findings(results: Results) -> list[Finding]:
    return [
        *level_findings(results, SECTION),
        Finding("tlb-reach", SECTION, "TLB reach", "tlb").judged_by(_tlb_reach, results),
        Finding("huge-pages", SECTION, "Huge pages", "latency").judged_by(_huge_pages, results),
        Finding("misses", SECTION, "Misses in flight", "parallelism").judged_by(_misses_in_flight, results),
        Finding("saturation", SECTION, "Threads to saturate", "bandwidth").judged_by(_saturation, results),
    ]


def _tlb_reach(finding: Finding, results: Results) -> None:
    points = results.sweep("tlb", ["size_bytes", "case"], case=("spread", "packed"), pages="base")
    finding.rests_on(points, chart=Chart(points, "size_bytes"))
    require_trusted(points, share=0.75)
    slowdown = ratios_along(points, "size_bytes", "spread", "packed")
    # A reach counts if, at some size soon after it, a page for each line is clearly slower than the control.
    levels = [
        level
        for level in tlb_levels(points)
        if any(r.low > 1 for size, r in slowdown.items() if level.reach_bytes < size <= 4 * level.reach_bytes)
    ]
    if not levels:
        raise Unresolved(f"Up to {format_size(max(slowdown))}, translation shows no step beyond the noise.")
    reaches = [level.reach_bytes for level in levels]
    spans = [(level.reach_bytes, _last_partly_covered(points, level)) for level in levels]
    finding.chart = Chart(points, "size_bytes", marks=spans)
    named = [" to ".join(map(format_size, dict.fromkeys(span))) for span in spans]
    costs = " and ".join(
        f"{rounded(level.miss_ns)} ns past {format_size(level.reach_bytes)}" for level in levels
    )
    finding.resolve(
        f"{', then '.join(named)} on base pages",
        f"With each line on a page of its own, a load takes longer than with the lines packed: by {costs}.",
        reach_bytes=reaches,
        reach_high_bytes=[high for _, high in spans],
        miss_ns=[level.miss_ns for level in levels],
    )


def _last_partly_covered(points: pd.DataFrame, level: TlbLevel) -> int:
    """Misses begin early while another hardware thread shares the TLB, so a reach can be a range."""
    extra = translation_ns(points)
    ahead = extra[(extra.index >= level.reach_bytes) & (extra.index <= 2 * level.reach_bytes)]
    return int(max(ahead.index[ahead < PARTLY_COVERED * level.miss_ns], default=level.reach_bytes))


def _huge_pages(finding: Finding, results: Results) -> None:
    """Loads from memory are the usual case. Where noise hides the gain there, cached lines may show it."""
    try:
        _huge_page_gain(finding, results, "latency", "random", "random loads")
    except Unresolved as in_memory:
        other = replace(finding, experiment="tlb")
        try:
            _huge_page_gain(other, results, "tlb", "spread", "loads of a line per page")
        except Unresolved:
            raise in_memory from None
        vars(finding).update(vars(other), detail=f"{other.detail} {in_memory}")


def _huge_page_gain(finding: Finding, results: Results, experiment: str, case: str, loads: str) -> None:
    points = results.sweep(experiment, ["size_bytes", "pages"], case=case)
    slowdown = ratios_along(points, "size_bytes", "base", "huge", by="pages")
    size, gain = max(slowdown.items())
    pair, shown = where(points, size_bytes=size), points[points["size_bytes"] >= min(slowdown) / 16]
    finding.rests_on(pair, chart=Chart(shown, "size_bytes", "pages", marks=[(size, size)]))
    if where(pair, pages="huge")["warnings"].str.contains("no-huge-pages").any():
        raise Unresolved(
            "The buffer got no huge pages: see /sys/kernel/mm/transparent_hugepage/enabled. "
            "Very large ones are not used for a buffer under half their size."
        )
    require_trusted(pair)
    loads = f"{loads} over {format_size(size)}"
    detail = f"On huge pages, {loads} run {gain} times as fast as on base pages."
    if gain.low > 1:
        answer = f"{gain.value:.2f} times as fast for {loads}"
    elif gain.low > 1 / LEAST_GAIN and gain.high < LEAST_GAIN:
        answer = f"under 10% for {loads}"
    else:
        raise Unresolved(detail)
    finding.resolve(answer, detail, size_bytes=size, speedup=gain.value, low=gain.low, high=gain.high)


def _misses_in_flight(finding: Finding, results: Results) -> None:
    points = results.points("parallelism")
    points = results.sweep("parallelism", ["chains"], size_bytes=points["size_bytes"].max())
    finding.rests_on(points, chart=Chart(points, "chains"))
    single, best = where(points, chains=1), points.nsmallest(1, "value")
    if single.empty or len(points) < 3:
        raise Unresolved("It needs one chain and at least two larger numbers of chains.")
    require_trusted(pd.concat([single, best]))
    _require_in_memory(results, single)
    overlap = ratio(single.iloc[0], best.iloc[0])
    require_narrow("The overlap", overlap, "misses")
    rising = is_still_falling(points)
    finding.resolve(
        f"{'at least' if rising else 'about'} {overlap.value:.0f} from one core",
        f"With {best['chains'].iloc[0]} independent chains, loads from memory complete {overlap} times "
        "as fast as with one. Gathers and hash probes need that many independent loads to hide latency.",
        misses=overlap.value,
        is_lower_bound=rising,
    )


def _saturation(finding: Finding, results: Results) -> None:
    points = results.sweep("bandwidth", ["threads", "size_bytes"], case="read")
    points = points.sort_values(["threads", "size_bytes"]).drop_duplicates("threads", keep="last")
    finding.rests_on(points, chart=Chart(points, "threads"))
    if len(points) < 2:
        raise Unresolved(f"Reads were measured on {points['threads'].iloc[0]} thread(s) only.")
    # Threads that should have had a core each, and did not, gain nothing for another reason.
    cores = results.sidecar("bandwidth").get("machine", {}).get("cores", points["threads"].max())
    require_trusted(points[points["threads"] <= cores], also=["smt-siblings"], share=0.75)
    _require_in_memory(results, points)
    best, most = points.nlargest(1, "value").iloc[0], points.iloc[-1]
    enough = points[points["value"] >= SATURATED * best["value"]].iloc[0]
    finding.values = {"most_threads": int(most["threads"]), "best_gb_per_s": float(best["value"])}
    if enough["threads"] == most["threads"]:
        raise Unresolved(
            f"Reads still gain at {most['threads']} threads, the most measured: {estimate(most)} GB/s."
        )
    require_trusted(where(points, threads=(enough["threads"], best["threads"])))
    if enough["low"] < SATURATED**3 * best["value"] or most["high"] > enough["value"] / SATURATED**4:
        raise Unresolved(
            f"The intervals leave it open: {estimate(enough)} GB/s on {enough['threads']} thread(s), "
            f"{estimate(most)} on {most['threads']}."
        )
    finding.chart = Chart(points, "threads", marks=[(enough["threads"], most["threads"])])
    finding.resolve(
        f"{enough['threads']} of {most['threads']}, for {rounded(enough['value'])} GB/s",
        f"That many threads read memory at {estimate(enough)} GB/s, within 10% of the best, "
        f"{rounded(best['value'])} GB/s on {best['threads']}. Threads are added one per core, nearest first.",
        threads=int(enough["threads"]),
        gb_per_s=float(enough["value"]),
        **finding.values,
    )


def _require_in_memory(results: Results, points: pd.DataFrame) -> None:
    curve = latency_curve(results)
    if curve.hierarchy.memory is None:
        raise Unresolved("The latency curve does not show where memory begins.")
    smallest = (points["size_bytes"] * points["threads"]).min()
    if not smallest >= curve.past_caches_bytes:
        raise Unresolved(f"A working set of {format_size(smallest)} may still lie partly in a cache.")
