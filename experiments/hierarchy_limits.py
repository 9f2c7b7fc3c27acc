"""Holds the hierarchy's experiments to their limits. Name the checks to run; exit status 1 if one fails.

    python experiments/hierarchy_limits.py l1 defaults large

l1        L1 read against the load ports' limit, and L1 latency in cycles, both at the measured clock
defaults  each default run's time from the shell, its peak memory, and the estimate of --dry-run
large     time and memory up to 10 GiB, and the last line of buffers over 4 GiB (needs 11 GiB free)
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import membench
from membench import suite
from membench.declare.steps import Plan
from membench.engine.planner import make_request
from membench.machine import read_machine
from membench.schema.units import GiB, MiB
from membench.suite.hierarchy.common.streaming import SCALAR, SLACK

Verdicts = Iterator[tuple[bool, str]]
NAMES = ["bandwidth", "latency", "stride", "tlb", "parallelism", "core-to-core", "loaded-latency", "numa"]
MOST_SECONDS = {"bandwidth": 25, "latency": 15}


def l1(options: argparse.Namespace) -> Verdicts:
    """The best decile is shown too: in a guest, a sibling thread that cannot be seen may share the core."""
    reads = membench.run("bandwidth", case="read", size="16KiB", threads=1, rounds=200)
    share = reads.bytes / reads.time_ns / reads.measured_ghz / options.load_bytes_per_cycle
    yield (
        share.median() >= 0.9,
        f"L1 read: {share.median():.0%} of {options.load_bytes_per_cycle} B a cycle at "
        f"{reads.measured_ghz.median():.2f} GHz; upper decile {share.quantile(0.9):.0%}, "
        f"{(share >= 0.9).mean():.0%} of the samples at 90% or more",
    )
    loads = membench.run("latency", case="random", size="8KiB", rounds=200)
    cycles = loads.time_ns / loads.ops * loads.measured_ghz
    yield (
        abs(cycles.median() / round(cycles.median()) - 1) <= 0.05,
        f"L1 latency: {cycles.median():.2f} cycles at {loads.measured_ghz.median():.2f} GHz; "
        f"lower decile {cycles.quantile(0.1):.2f}",
    )


def from_shell(name: str, **options: object) -> tuple[float, float, tuple[bool, str]]:
    """Seconds in all, seconds of measuring, and the verdict on peak memory."""
    buffers = make_request(suite.named(name), options, read_machine()).dry_run().memory_bytes.max()
    with tempfile.TemporaryDirectory() as folder:
        arguments = [f"--{key}={value}" for key, value in options.items()]
        command = [sys.executable, "-m", "membench", name, *arguments, "-o", f"{folder}/run.csv"]
        began = time.monotonic()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, peak = time.monotonic() - began, usage.ru_maxrss * 1024
        if status:
            sys.exit(f"failed: {' '.join(command)}")
        measuring = json.loads(Path(folder, "run.json").read_text())["seconds"]
    memory = f"peak {peak / MiB:.0f} MiB for buffers of {buffers / MiB:.0f}"
    return seconds, measuring, (peak <= 1.2 * buffers + 200 * MiB, memory)


def defaults(options: argparse.Namespace) -> Verdicts:
    for name in options.experiments.split(","):
        planned = make_request(suite.named(name), {}, read_machine())
        seconds, measuring, (fits, memory) = from_shell(name)
        points = len(planned.points)
        yield seconds <= MOST_SECONDS.get(name, 60), f"{name}: {seconds:.1f} s for {points} points"
        yield fits, f"{name}: {memory}"
        error = planned.seconds / measuring - 1
        yield abs(error) <= 0.3, f"{name}: measured for {measuring:.1f} s, estimate {error:+.0%}"


def last_word(name: str, case: str, size: int, end: int) -> int:
    """The word before offset `end` from the buffer's end, read by numpy and not by a kernel."""
    experiment, found = suite.named(name), []

    def plan(point):
        plans = experiment.plan(point)
        chosen = plans if isinstance(plans, Plan) else plans[-1]

        def check(timings):
            chosen.check(timings)
            buffer = point.buffers[0]
            word = buffer.part(buffer.size - end - 8, 8)
            found.append(
                word.array("float64")[0] if name == "bandwidth" else word.array("int64")[0] - buffer.address
            )

        return replace(chosen, check=check)

    membench.run(replace(experiment, plan=plan), case=case, size=size, threads=1, rounds=1)
    return found[-1]


def large(_: argparse.Namespace) -> Verdicts:
    per_gib = []
    for gib in (1, 3, 10):
        # In a guest, the first run also makes the host find the memory.
        for _repeat in range(2):
            _, measuring, (fits, memory) = from_shell(
                "bandwidth", case="memset", size=gib * GiB, threads=1, rounds=1
            )
        per_gib.append(measuring / gib)
        yield fits, f"{gib} GiB: {per_gib[-1]:.2f} s a GiB, {memory}"
    yield per_gib[-1] <= 1.5 * per_gib[0], "time grows no faster than the size"
    # These come last: a child's peak memory starts from this process's.
    size = 4 * GiB + 65 * MiB
    yield last_word("bandwidth", "write", size, SLACK) == SCALAR, "write: the last word past 4 GiB is written"
    yield 0 < last_word("latency", "random", size, 56) < size, "latency: the last line past 4 GiB is linked"


def main() -> int:
    checks = {check.__name__: check for check in (l1, defaults, large)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="+", choices=checks)
    parser.add_argument("--experiments", default=",".join(NAMES), help="those that `defaults` runs")
    parser.add_argument("--load-bytes-per-cycle", type=int, default=128, help="load ports times their width")
    options = parser.parse_args()
    missed = 0
    for name in options.checks:
        for met, text in checks[name](options):
            print("ok    " if met else "MISSED", text, flush=True)
            missed += not met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
