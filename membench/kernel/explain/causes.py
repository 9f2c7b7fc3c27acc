"""Ranks the causes by the what-ifs' gains and the trace's patterns, and puts each into words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from membench.kernel.explain.patterns import LINE, MISSES, Geometry, time_shares
from membench.kernel.explain.trace import Trace
from membench.kernel.explain.what_ifs import WhatIf
from membench.lazy import pd

ADVICE = {
    "set-conflict": "Pad the rows by 64 B, or work in blocks.",
    "sparse-lines": "Walk the data in the order of its addresses, or keep the fields in use together.",
    "split-lines": "Align the data, or pad its records, so that no access crosses a multiple of 64 B.",
    "false-sharing": "Give each thread lines of its own, 128 B apart, and combine the results at the end.",
    "tlb": "Ask for huge pages (madvise with MADV_HUGEPAGE), or touch fewer pages.",
    "branch-misses": "Compute both outcomes and select one, or group the inputs that go the same way.",
    "subnormals": "Set flush-to-zero, or keep the values above the subnormal range.",
    "memory-bandwidth": "Move fewer bytes: fuse passes, work in cached blocks, or use smaller types.",
    "memory-latency": "Prefetch, work on several lookups at once, or lay the data out in the order of use.",
    "in-core": "Shorten dependency chains with several accumulators, vectorise, or use cheaper instructions.",
}
COUNTERS = {
    **dict.fromkeys(("set-conflict", "sparse-lines"), "l1_miss"),
    **dict.fromkeys(("memory-bandwidth", "memory-latency"), "l2_miss"),
    **{"false-sharing": "xsnp_fwd", "tlb": "dtlb_load_walk", "branch-misses": "branch-misses"},
}
# Shares of the time from which a cause is listed, and from which it comes before `in-core`.
_LEAST_MEASURED, _MAJOR_MEASURED, _MAJOR_ESTIMATED = 0.1, 0.2, 0.3
_OF_MEMORY = (*MISSES, "tlb")
_LEARNT_NS = 100_000  # a predictor can learn all the branches of a shorter call, if its inputs repeat


class Gain(NamedTuple):
    what_if: WhatIf
    ratio: float
    low: float
    high: float


Gains = Mapping[str, Gain]  # by cause


def _saved(gain: Gain | None) -> float:
    """The share of the time that a what-if saves, if its interval shows a saving."""
    return 1 - 1 / gain.ratio if gain and gain.low > 1 else 0


def ranked(gains: Gains, patterns: pd.DataFrame, call_ns: float) -> list[str]:
    """The causes that matter, weightiest first. Estimates divide the time that the what-ifs leave."""
    measured = {cause: _saved(gains.get(cause)) for cause in ADVICE}
    # Inputs that repeat also stay cached, and lead to the same lines and pages.
    of_memory = [1 - 1 / gains[c].high for c in _OF_MEMORY if measured[c] >= _LEAST_MEASURED]
    measured["branch-misses"] = max(0, measured["branch-misses"] - sum(of_memory))
    settled = {*gains} - {*MISSES, "branch-misses"}  # the what-ifs of these remove only a part of the cost
    if call_ns < _LEARNT_NS or measured["branch-misses"] >= _LEAST_MEASURED:
        settled.add("branch-misses")
    cached = [name for cause in MISSES if cause in gains for name in gains[cause].what_if.operands]
    estimates: Any = time_shares(patterns, cached).groupby(patterns["cause"]).sum() if len(patterns) else {}
    rest = max(0, 1 - sum(measured.values()))
    shares = {c: measured[c] + rest * (0 if c in settled else estimates.get(c, 0)) for c in ADVICE}

    usual = ["in-core", "memory-bandwidth"]  # all code computes, and most streams from L2
    major = [c for c in ADVICE if shares[c] >= _MAJOR_ESTIMATED and c not in usual]
    # Nearly any large buffer gains a little from caching and from huge pages.
    major += [c for c in ADVICE if measured[c] >= (_MAJOR_MEASURED if c in _OF_MEMORY else _LEAST_MEASURED)]
    otherwise = max(usual, key=shares.__getitem__) if len(patterns) else "in-core"
    # Hits in L2 overlap with other work, so their estimate counts half beside a measured gain.
    # A folded buffer also shortens a guest's page walks, which belong to the TLB.
    for cause in {*MISSES} & {*gains}:
        shares[cause] = (shares[cause] + measured[cause]) / 2 - measured["tlb"]
    major.sort(key=lambda cause: -shares[cause])
    minor = sorted((c for c in ADVICE if measured[c] >= _LEAST_MEASURED), key=lambda cause: -measured[cause])
    return list(dict.fromkeys([*(major or [otherwise]), *minor]))


def describe(
    cause: str, gains: Gains, trace: Trace | None, patterns: pd.DataFrame, l1: Geometry, counts: pd.Series
) -> dict[str, Any]:
    """A cause's row. `counts` has the counters' values for one call."""
    row: dict[str, Any] = dict.fromkeys(["buffer", "line", "gain", "gain_low", "gain_high"])
    said = []
    if _saved(gain := gains.get(cause)) >= _LEAST_MEASURED and gain:
        what_if, ratio, low, high = gain
        row.update(buffer=next(iter(what_if.operands), None), gain=ratio, gain_low=low, gain_high=high)
        said.append(f"{what_if.words}, it is {ratio:.2f} times as fast ({low:.2f} to {high:.2f}).")
    elif cause == "in-core":
        said.append("No other cause that was tested takes much of the time.")
    else:
        said.append("Its cost is estimated from the trace, not measured.")
    events = patterns[patterns["cause"].isin(MISSES if cause == "tlb" else [cause])]
    if trace and len(events):
        buffer, ip = events.groupby(["buffer", "ip"])["share"].sum().sort_values().index[-1]
        row.update(buffer=buffer or None, line=trace.source_line(int(ip)))
        said.insert(0, _seen(cause, events[events["buffer"] == buffer], int(ip), row["line"], trace, l1))
    if pd.notna(count := counts.get(COUNTERS.get(cause))):
        said.append(f"The counter {COUNTERS[cause]} reads {count:,.0f} a call.")
    return {"cause": cause, **row, "evidence": " ".join(said), "advice": ADVICE[cause]}


def _seen(cause: str, events: pd.DataFrame, ip: int, line: str | None, trace: Trace, l1: Geometry) -> str:
    """What the trace shows, in a sentence about the instruction at `ip`."""
    own, name = events[events["ip"] == ip], trace.instructions[ip].name
    where, is_chained = line or f"The instruction {name}", own["chained"].mean() > 0.5
    memory = f"`{own['buffer'].iloc[0]}`" if own["buffer"].iloc[0] else "the kernel's own memory"
    does = f"{where} {'stores to' if own['stores'].any() else 'loads from'} {memory}"
    lines = events.drop_duplicates("line")["address"].head(l1.ways)
    for stride, share in lines.sort_values().diff().value_counts(normalize=True).head(1).items():
        if cause in ("set-conflict", "sparse-lines") and share > 0.5 and stride > own["width"].max():
            does += f" with a stride of {stride:,.0f} B"
    sets = (events["line"].head(l1.sets) % l1.sets).nunique()
    is_true = own["same_bytes"].mean() > 0.5
    return {
        "set-conflict": f"{does}, so its lines fall in {sets} of L1's {l1.sets} sets, and each is evicted "
        "before its next use.",
        "sparse-lines": f"{does}, and uses {own['used'].mean():.0f} B of a line's {LINE} while it is in L1.",
        "split-lines": f"{does} {own['width'].max():.0f} B at a time, and "
        f"{len(own) / max((trace.accesses['ip'] == ip).sum(), 1):.0%} of these accesses cross a line.",
        "false-sharing": f"{does} in lines that move between cores: another thread uses "
        + ("the same bytes, so the sharing is true." if is_true else "other bytes of them."),
        "tlb": f"{does} across more pages than the TLB holds.",
        "branch-misses": f"{where} branches in no pattern: about {own['rate'].mean():.0%} of guesses fail.",
        "subnormals": f"{where} meets or makes subnormal numbers.",
        "memory-bandwidth": f"{does} in order, and uses its lines well.",
        "memory-latency": f"{does} "
        + ("at addresses that wait for the last miss." if is_chained else "in no order."),
        "in-core": f"{where} is the costliest by its instructions, such as {name}"
        + (", which wait for one another in a chain." if is_chained else "."),
    }[cause]
