"""Checks that the default runs show the effects known from other machines, and the harness's own costs.

Needs two idle cores that do not share L2. Runs both families unless one is named. Exits 1 if a figure
misses its bound.
"""

import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import click
import pandas as pd

import membench
from membench.analysis.ratios import ratio
from membench.analysis.summary import summary_with_rounds

SHARING = ("cross-core-read", "interleave-write", "copy-out", "shared-read", "flush", "prefetch")
COSTS = ("contention", "random-access", "alignment", "page-faults")
Figure = tuple[str, float, str, float]  # what, measured, "at least" or "at most", bound


def by_case(samples: pd.DataFrame) -> pd.Series:
    return membench.summarize(samples).set_index("case")["value"]


def sharing_effects() -> list[Figure]:
    write = membench.run("cross-core-write")
    harness = membench.run("cross-core-write", counters="none").attrs["membench"]["harness"]
    read = summary_with_rounds(membench.run("cross-core-read")).set_index("case")
    interleave = membench.run("interleave-write")
    at_32 = by_case(interleave[interleave["width_bytes"] == 32])
    alone = membench.summarize(interleave).query("case == 'partitioned'").set_index("width_bytes")["value"]
    prefetch = membench.summarize(membench.run("prefetch", source="memory"))
    # One core cannot take lines faster than all the cores together can.
    streaming = membench.summarize(membench.run("bandwidth", case="read"))
    memory = streaming.loc[streaming.groupby("threads")["size_bytes"].idxmax(), "value"].max()
    return [
        (
            "cross-core-write: local / cross",
            by_case(write)["local"] / by_case(write)["cross"],
            "at least",
            1.5,
        ),
        (
            "cross-core-read: local / modified, interval's low end",
            ratio(read.loc["local"], read.loc["modified"]).low,
            "at least",
            1.5,
        ),
        (
            "interleave-write: partitioned / interleaved, width 32",
            at_32["partitioned"] / at_32["interleaved"],
            "at least",
            3,
        ),
        # A dip in the baseline would be the loop's own cost, and hide what sharing costs at that width.
        (
            "interleave-write: partitioned, worst dip over the widths",
            (alone / pd.concat([alone.shift(1), alone.shift(-1)], axis=1).min(axis=1, skipna=False)).min(),
            "at least",
            0.7,
        ),
        (
            "prefetch: best GB/s from memory; bound: all cores' read",
            prefetch["value"].max(),
            "at most",
            memory,
        ),
        ("harness floor, ns", harness["floor_ns"], "at most", 60),
        ("median start skew, ns", harness["skew_ns"], "at most", 200),
    ]


def values(name: str, by: str, **options) -> pd.Series:
    return membench.summarize(membench.run(name, **options)).set_index(by)["value"]


def textbook_effects() -> list[Figure]:
    contended = membench.summarize(membench.run("contention", threads=2))
    contended = contended.pivot(index="case", columns="sharing", values="value")
    independent = values("random-access", "size_bytes", case="read")
    memory = independent.index.max()
    dependent = values("latency", "size_bytes", case="random", size=memory)
    load, store = (values("alignment", "offset_bytes", case=c, offset="0,60") for c in ("load", "store"))
    touch = membench.summarize(membench.run("page-faults", case="touch", threads=1)).set_index("pages")
    per_byte = touch["value"] / touch["page_bytes"]
    ratios = [
        *(
            (f"contention: {case}, {sharing} / own-line", times[sharing] / times["own-line"], 3)
            for case, times in contended.iterrows()
            for sharing in ("same-line", "same-word")
        ),
        (
            "random-access: dependent / independent reads of memory",
            dependent[memory] / independent[memory],
            4,
        ),
        ("alignment: load across a line / aligned", load[60] / load[0], 1.1),
        ("alignment: store across a line / aligned", store[60] / store[0], 1.1),
        ("page-faults: time per byte, base / huge", per_byte["base"] / per_byte["huge"], 1.1),
    ]
    return [(what, ratio, "at least", bound) for what, ratio, bound in ratios]


def steady_loads() -> list[Figure]:
    def mean_rate(**options) -> float:
        samples = membench.run("sustained", duration=1, **options)
        return samples["bytes"].sum() / (
            (samples["start_ns"] + samples["time_ns"]).max() - samples["start_ns"].min()
        )

    figures = []
    for load in ({"case": "read"}, {"case": "memcpy"}, {"read_share": 70}):
        flat_out = mean_rate(**load)
        rates = [round(share * flat_out, 2) for share in (0.01, 0.75)]
        miss = max(abs(mean_rate(rate=rate, **load) / rate - 1) for rate in rates)
        what = f"sustained: {load.get('case', 'mix')} at 1% and 75% of flat out, worst miss, %"
        figures.append((what, 100 * miss, "at most", 5))
    return figures


def memory_of_a_long_load() -> list[Figure]:
    """The windows are made short and many, so that three seconds give the most rows that any load can."""
    program = (
        "from membench.declare import lasting; lasting.WINDOW_SECONDS, lasting._MOST_WINDOWS = 1e-9, 10**9; "
        "from membench.__main__ import main; main()"
    )
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", program, "sustained", "--duration", "3", "--size", "64KiB"]
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    peak = usage.ru_maxrss / 1024 if status == 0 else math.inf
    return [("sustained: resident set with the most rows, MiB", peak, "at most", 200)]


def seconds_from_the_shell(*arguments: str, repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "membench", *arguments], cwd=folder, check=True, capture_output=True
            )
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def sharing_run_times() -> list[Figure]:
    return [
        ("--help, s", seconds_from_the_shell("--help", repeats=5), "at most", 0.3),
        ("cross-core-write, s", seconds_from_the_shell("cross-core-write", repeats=5), "at most", 4),
        *((f"{name}, s", seconds_from_the_shell(name), "at most", 10) for name in SHARING),
        (
            "largest resident set, MiB",
            resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024,
            "at most",
            300,
        ),
    ]


def costs_run_times() -> list[Figure]:
    return [(f"{name}, s", seconds_from_the_shell(name), "at most", 10) for name in COSTS]


# In this order: a child's resident set starts from this process's, and the largest child's is kept.
CHECKS = [
    ("sharing", sharing_run_times),
    ("costs", memory_of_a_long_load),
    ("costs", costs_run_times),
    ("sharing", sharing_effects),
    ("costs", textbook_effects),
    ("costs", steady_loads),
]


@click.command(help=__doc__)
@click.argument("family", required=False, type=click.Choice(["sharing", "costs"]))
def main(family: str | None) -> None:
    missed = False
    figures = (figure for name, check in CHECKS if family in (None, name) for figure in check())
    for what, measured, relation, bound in figures:
        holds = measured >= bound if relation == "at least" else measured <= bound
        missed |= not holds
        print(f"{what:58} {measured:7.3g}  {relation} {bound:<5.3g} {'ok' if holds else 'MISSED'}")
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
