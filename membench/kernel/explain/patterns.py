"""Finds the costly patterns in a trace, and estimates each one's share of the time from a simple model.

The estimates rank causes and hide those that other work outweighs. They are never shown as gains.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from membench.declare.site import Site
from membench.kernel.explain.trace import BRANCHES, Trace
from membench.lazy import np, pd

MISSES = ("set-conflict", "sparse-lines", "memory-bandwidth", "memory-latency")
LINE = 64  # on every x86
# In cycles, roughly as on Intel's and AMD's cores of the last ten years.
_OPERATIONS = {"div|sqrt": 14, "mul|fn?m|crc|(add|sub|min|max)[sp][sd]|cvt": 3, "^v?mov": 0, "": 1}
_LOAD, _SPLIT, _MISPREDICTION, _CONTENDED = 4, 1, 15, 20
_MISS = (0, 3, 12), (0, 12, 100)  # overlapped or chained, of a line in L1, in L2 or beyond
_ISSUE_WIDTH = 4
_REARRANGES = re.compile("mov|perm|shuf|unpck|blend|extr|ins|align|pack")
_HISTORY = 12  # the branch outcomes that the modelled predictor knows
_HEAD_STEPS = 3000  # of each stream, enough to follow its values through the registers
_LEAST_CHASE = 8  # misses that wait for one another


class Geometry(NamedTuple):
    sets: int
    ways: int

    @property
    def size(self) -> int:
        return self.sets * self.ways * LINE


def geometry(site: Site) -> list[Geometry]:
    """Of L1 and L2. Eight ways are assumed where the system reports none."""
    ways = [getattr(site.machine.cache(site.cpus[0], level), "ways", None) or 8 for level in (1, 2)]
    return [Geometry(size // LINE // n, n) for size, n in zip((site.l1, site.l2), ways, strict=True)]


def find_patterns(trace: Trace, l1: Geometry, l2: Geometry) -> pd.DataFrame:
    """A row for each costly event: its `cause`, its `cycles` or the `level` it misses, and its `share`."""
    accesses = trace.accesses.assign(line=trace.accesses["address"] // LINE)
    misses = _misses(accesses, l1, l2)
    splits = accesses[crosses_line(accesses["address"], accesses["width"])]
    events = [misses, _contended(accesses), _mispredictions(trace)]
    events.append(splits.assign(cause="split-lines", cycles=_SPLIT * (1 + splits["stores"])))
    events.append(trace.steps[trace.steps["subnormal"]].assign(cause="subnormals"))
    cycles = {ip: _cycles(each.name) for ip, each in trace.instructions.items()}
    is_wide_load = (misses["cause"] == "memory-bandwidth") & ~misses["stores"] & (misses["width"] > 8)
    for stream, steps in trace.steps.assign(cycles=trace.steps["ip"].map(cycles)).groupby("stream"):
        head, issued = steps.head(_HEAD_STEPS), steps["cycles"].clip(lower=1) / _ISSUE_WIDTH
        stretch = max(_ready_times(trace, head.assign(load=_LOAD)).values()) / len(head) / issued.mean()
        events.append(steps.assign(cause="in-core", cycles=issued * max(stretch, 1), chained=stretch > 2))
        own, missing = misses["stream"] == stream, head.index.isin(misses["step"]).astype(int)
        in_a_row = max(_ready_times(trace, head.assign(cycles=0, load=missing)).values())
        if in_a_row > max(missing.sum() / 2, _LEAST_CHASE):
            misses.loc[own, "chained"] = True
        if (kept := _share_kept(trace, head)) <= 1 / 2:
            misses.loc[own & is_wide_load, "cause"] = "sparse-lines"
            misses.loc[own & is_wide_load, "used"] = round(kept * LINE)
    misses.loc[misses["chained"] & (misses["cause"] != "set-conflict"), "cause"] = "memory-latency"
    patterns = pd.concat(events, ignore_index=True).fillna({"buffer": "", "level": 0, "cycles": 0})
    return patterns.assign(share=time_shares(patterns))


def time_shares(patterns: pd.DataFrame, measured: Collection[str] = ()) -> pd.Series:
    """Each event's. What the `measured` buffers lose beyond L2 is known from a what-if, and left out."""
    level = np.minimum(patterns["level"].astype(int), np.where(patterns["buffer"].isin(measured), 1, 2))
    cycles = patterns["cycles"] + np.array(_MISS)[patterns["chained"].eq(True).astype(int), level]
    # Windows are evenly spaced in the call's time, so a slow one weighs no more than a fast one.
    stream = patterns["stream"]
    weight = stream.map(stream[patterns["cause"] == "in-core"].value_counts(normalize=True))
    return weight * cycles / cycles.groupby(stream).transform("sum")


def _evicted(accesses: pd.DataFrame, cache: Geometry) -> Any:
    """Whether each access misses a least-recently-used cache that is empty when its stream starts."""
    sets: dict[tuple[int, int], dict[int, bool]] = defaultdict(dict)
    missed = []
    for stream, line in zip(accesses["stream"].tolist(), accesses["line"].tolist(), strict=True):
        held = sets[stream, line % cache.sets]
        missed.append(held.pop(line, True))
        held[line] = False
        if len(held) > cache.ways:
            del held[next(iter(held))]
    return np.array(missed, bool)


def _misses(accesses: pd.DataFrame, l1: Geometry, l2: Geometry) -> pd.DataFrame:
    """A conflict is a miss that a fully associative cache of the same size would not have."""
    missed = [_evicted(accesses, cache) for cache in (l1, l2)]
    avoidable = [~_evicted(accesses, Geometry(1, cache.sets * cache.ways)) for cache in (l1, l2)]
    conflict = pd.Series(missed[0] & avoidable[0] | missed[1] & avoidable[1])
    is_first, site = ~accesses.duplicated(["stream", "line"]), accesses["ip"]
    conflict |= conflict.astype(float).where(~is_first).groupby(site).transform("mean") > 0.5
    # A window cannot see where a line was before it began, so the reach of the instruction stands in.
    addresses = accesses.groupby(["ip", "thread"])["address"]
    reach = addresses.transform("max") - addresses.transform("min")
    level = np.where(is_first, np.digitize(reach, [l1.size, l2.size]), 1 + missed[1])

    stride = accesses.groupby(["stream", "ip"])["address"].diff()
    is_steady = (stride.abs() <= 2 * LINE) | (stride == stride.groupby(site).shift())
    steadiness = is_steady.astype(float).where(missed[0] & stride.notna()).groupby(site).transform("mean")
    stays = accesses.assign(stay=accesses.assign(missed=missed[0]).groupby("line")["missed"].cumsum())
    widths = stays["width"].where(~stays.duplicated(["stay", "address"]), 0)
    used = widths.groupby([stays["line"], stays["stay"]]).transform("sum").clip(upper=LINE)
    is_sparse = (used.where(missed[0]).groupby(site).transform("median") <= LINE / 2) & (stride.abs() > 0)
    kinds = {"set-conflict": conflict, "memory-latency": ~(steadiness >= 0.5), "sparse-lines": is_sparse}
    cause = np.select(list(kinds.values()), list(kinds), "memory-bandwidth")
    return accesses.assign(cause=cause, level=level, stride=stride, used=used, chained=False)[missed[0]]


def crosses_line(address: Any, width: Any) -> Any:
    return address % LINE + width > LINE


def _contended(accesses: pd.DataFrame) -> pd.DataFrame:
    """Accesses to lines that two threads use in some one window, and write more than now and then.

    They count in every window: tracing lets one thread get ahead, so the last may see the other alone.
    """

    def is_shared(unit: str) -> pd.Series:
        users = accesses.groupby(["window", unit])
        at_once = (users["thread"].transform("nunique") > 1) & (users["stores"].transform("mean") > 1 / 20)
        return accesses[unit].isin(accesses[unit][at_once])

    marked = accesses.assign(cause="false-sharing", cycles=_CONTENDED, same_bytes=is_shared("address"))
    return marked[is_shared("line")]


def _mispredictions(trace: Trace) -> pd.DataFrame:
    """Branches, each charged at the rate at which it differs from its last run after the same history."""
    steps = trace.steps.assign(target=trace.steps.groupby("stream")["ip"].shift(-1))
    conditional = [ip for ip, each in trace.instructions.items() if BRANCHES in each.writes]
    branches = steps[steps["ip"].isin(conditional)].dropna()
    jumps = branches["target"] != branches.groupby("ip")["target"].transform("first")
    history = sum(jumps.shift(age + 1, fill_value=False) * 2**age for age in range(_HISTORY))
    expected = jumps.astype(float).groupby([branches["ip"], history]).shift()
    rate = (expected - jumps).abs().groupby(branches["ip"]).transform("mean")
    return branches.assign(cause="branch-misses", rate=rate, cycles=rate * _MISPREDICTION)[rate > 0.1]


def _cycles(name: str) -> int:
    return next(cycles for pattern, cycles in _OPERATIONS.items() if re.search(pattern, name))


def _ready_times(trace: Trace, steps: pd.DataFrame) -> dict[int, float]:
    """Of each register, if a step takes its `cycles`, and its `load` more after its address is known."""
    ready: dict[int, float] = defaultdict(float, {BRANCHES: 0})
    for ip, cycles, load in steps[["ip", "cycles", "load"]].to_numpy().tolist():
        each = trace.instructions[ip]
        inputs = [ready[r] for r in each.reads] + [ready[r] + load for r in each.loads_by]
        ready.update(dict.fromkeys(each.writes, max(inputs, default=0) + cycles))
    return ready


def _share_kept(trace: Trace, steps: pd.DataFrame) -> float:
    """Values used for each one loaded. Compilers load whole records, and shuffle the unused fields away."""
    unused: set[int] = set()  # the registers that hold loaded values
    loaded = used = 1
    for each in map(trace.instructions.__getitem__, steps["ip"]):
        loaded += bool(each.loads_by)
        inputs = bool(each.loads_by) + len(unused.intersection(each.reads))
        if inputs and each.writes and _REARRANGES.search(each.name):
            unused.update(each.writes)
        else:
            used += inputs
            unused.difference_update(each.reads, each.writes)
    return used / loaded


def steers(trace: Trace | None, buffer: str) -> bool:
    """Whether what is loaded from the buffer decides a branch, or might for all that is known."""
    if not trace:
        return True
    touches = trace.steps.index.isin(trace.accesses["step"][trace.accesses["buffer"] == buffer])
    return _ready_times(trace, trace.steps.assign(cycles=0, load=touches.astype(int)))[BRANCHES] > 0
