"""The cache sizes that the OS or the card reported, from a run's sidecar."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from membench.lazy import pd
from membench.schema.units import parse_cpus


@dataclass(frozen=True, eq=False)
class MeasuredOn:
    """What a summary's figure and sentences may say of the machine."""

    cpu_model: str = ""
    first_cpu: object = None
    machine: Mapping[str, Any] = field(default_factory=dict)  # from the run's record

    @classmethod
    def of(cls, summary: pd.DataFrame) -> MeasuredOn:
        return summary.attrs.get("measured_on", cls())

    def __deepcopy__(self, memo: object) -> MeasuredOn:
        return self  # pandas copies a frame's attrs in every operation


def reported_caches(samples: pd.DataFrame, sidecar: Mapping[str, Any]) -> dict[int, int]:
    """Bytes by level, for the CPU or the card that was measured; empty where the sidecar does not say."""
    sizes: dict[int, set[int]] = {}
    # People edit sidecars, and the samples are enough without one.
    with suppress(AttributeError, KeyError, TypeError, ValueError, OverflowError):
        if "card" in sidecar:
            return {2: int(sidecar["card"]["l2_bytes"])}
        used = set(samples["cpu"].dropna())
        for cache in sidecar["machine"]["caches"]:
            if cache["size_bytes"] and ("cpus" not in cache or used & set(parse_cpus(cache["cpus"]))):
                sizes.setdefault(int(cache["level"]), set()).add(int(cache["size_bytes"]))
    return {level: min(kinds) for level, kinds in sorted(sizes.items()) if len(kinds) == 1}


def reported_shares(summary: pd.DataFrame, threads: int = 1) -> dict[int, int]:
    """By level, each thread's share of the caches in the sidecar, where the summary's placements agree.

    Of a level that comes in several sizes, one thread has the measured CPU's and several threads have none.
    Empty if there is no usable sidecar.
    """
    with suppress(AttributeError, KeyError, TypeError, ValueError, ArithmeticError):
        machine, cpu = MeasuredOn.of(summary).machine, MeasuredOn.of(summary).first_cpu
        caches = machine["caches"]
        own = [cache for cache in caches if "cpus" in cache and cpu in parse_cpus(cache["cpus"])]
        caches = own if own and threads == 1 else caches
        levels = [cache["level"] for cache in caches]
        # Whether the threads went round the caches, rather than filling one after another; or both.
        rows = summary.reindex(columns=["threads", "placement"])
        placements = set(rows.loc[rows["threads"] == threads, "placement"].isin(["spread"])) or {False}
        shares = {}
        for cache in caches:
            filled = math.ceil(threads * cache["count"] / machine["cores"])
            used = {min(cache["count"], threads if spread else filled) for spread in placements}
            if cache["size_bytes"] and levels.count(cache["level"]) == 1 and len(used) == 1:
                shares[int(cache["level"])] = int(cache["size_bytes"] * used.pop() // threads)
        return shares
    return {}
