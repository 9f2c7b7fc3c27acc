"""Reads levels, line size, prefetcher and TLB reach and misses in flight off one configuration's summary."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from membench.analysis.levels import Hierarchy, find_levels
from membench.analysis.schema import point_columns
from membench.units import parse_cpus

_PREFETCHED = 0.6  # of the shuffled order's time; open DRAM rows alone do not gain this much
_FLUSHED = 3  # a flushed line takes at least this many times as long as a cached one
_TLB_LEVELS = 2
_FALLING = 1.1


@dataclass(frozen=True)
class TlbLevel:
    reach_bytes: int
    miss_ns: float  # added to each load well past the reach, over a load that hits the first TLB


def first_configuration(summary: pd.DataFrame, *varying: str) -> pd.DataFrame:
    """The rows that differ from the first only in `varying`."""
    fixed = [column for column in point_columns(summary) if column not in varying]
    return summary[summary.groupby(fixed, sort=False, dropna=False).ngroup() == 0]


def reported_shares(summary: pd.DataFrame, threads: int = 1) -> dict[int, int]:
    """By level, each thread's share of the caches in the sidecar, if they fill one core after another.

    Of a level that comes in several sizes, one thread has the measured CPU's and several threads have none.
    Empty if there is no usable sidecar.
    """
    with suppress(AttributeError, KeyError, TypeError, ValueError, ArithmeticError):
        machine, cpu = summary.attrs["membench"]["machine"], summary.attrs.get("first_cpu")
        caches = machine["caches"]
        if threads == 1:
            caches = [
                cache for cache in caches if "cpus" in cache and cpu in parse_cpus(cache["cpus"])
            ] or caches
        levels = [cache["level"] for cache in caches]
        return {
            int(cache["level"]): int(cache["size_bytes"] * used // threads)
            for cache in caches
            if cache["size_bytes"] and levels.count(cache["level"]) == 1
            for used in [min(cache["count"], math.ceil(threads * cache["count"] / machine["cores"]))]
        }
    return {}


def measured_levels(rows: pd.DataFrame) -> Hierarchy:
    return find_levels(rows["size_bytes"], rows["value"], reported=reported_shares(rows))


def curve(rows: pd.DataFrame, case: str, x: str) -> pd.Series:
    return rows[rows["case"] == case].groupby(x)["value"].median().dropna()


def line_bytes(rows: pd.DataFrame) -> int | None:
    """The first distance at which a load no longer suffers from a flush, if the one before it does."""
    times = curve(rows, "same-line", "stride_bytes")
    if times.empty or times.iloc[0] < _FLUSHED * times.min():
        return None
    first_cached = int((times < (times.iloc[0] * times.min()) ** 0.5).argmax())
    inside, outside = times.index[first_cached - 1 : first_cached + 1]
    line = 1 << int(inside).bit_length()
    return line if line <= outside < 2 * line else None


def prefetch_reach_bytes(rows: pd.DataFrame, case: str = "forward") -> int | None:
    """The longest stride of a line or more that clearly beats the same loads in shuffled order."""
    share = (curve(rows, case, "stride_bytes") / curve(rows, "shuffled", "stride_bytes")).dropna()
    helped = share[(share < _PREFETCHED) & (share.index >= (line_bytes(rows) or 64))]
    return None if helped.empty else int(helped.index[-1])


def translation_ns(rows: pd.DataFrame) -> pd.Series:
    """By size, what a load takes more when each line has a page to itself."""
    return (curve(rows, "spread", "size_bytes") - curve(rows, "packed", "size_bytes")).dropna()


def tlb_levels(rows: pd.DataFrame) -> list[TlbLevel]:
    """Each size after which translation becomes, and stays, dearer."""
    extra = translation_ns(rows)
    lasting = extra[::-1].cummin()[::-1]
    one_cycle = curve(rows, "packed", "size_bytes").min() / 4
    levels: list[TlbLevel] = []
    cost = 0.0
    while len(levels) < _TLB_LEVELS:
        covered = lasting[lasting <= 1.5 * cost + one_cycle]
        if covered.empty or extra.index[-1] < 2 * covered.index[-1]:
            break
        reach = int(covered.index[-1])
        cost = float(lasting[lasting.index >= 2 * reach].head(3).median())
        levels.append(TlbLevel(reach, cost))
    return levels


def is_still_falling(rows: pd.DataFrame) -> bool:
    """Whether more chains than were measured might overlap still more misses."""
    times = curve(rows, "random", "chains")
    # With about as many in flight as there are chains, the chains were the limit and not the core.
    return bool(
        times.iloc[-2] > _FALLING * times.iloc[-1] or times.iloc[0] > 0.7 * times.index[-1] * times.min()
    )


def misses_in_flight(rows: pd.DataFrame) -> float | None:
    """By Little's law: one chain's time per load over the best time per load."""
    times = curve(rows, "random", "chains")
    return float(times[1] / times.min()) if 1 in times.index and len(times) > 1 else None
