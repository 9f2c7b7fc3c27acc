"""How often `membench kernel` judges a known pair rightly, how near a tuned triad comes to its roof, and how
near `membench.time` comes to timeit.

    python experiments/kernel-targets/targets.py [--part pairs|copies|roofs|timeit] [--level L1|L2|memory]

Each run of a pair is the whole command in a new process, with an empty compile cache. The exit status is 1
if a target is missed.
"""

import argparse
import io
import math
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import membench
from membench.machine import read_machine

HERE = Path(__file__).resolve().parent
PARTS, MORE_PARTS = 50, 51
MOST_SECONDS = 5
GRAIN = 3 * 4096  # whole pages for each of the triad's arrays
TUNING = {
    "L1": {"FUSED": "0,1"},
    "L2": {"AHEAD": "0,512,2048"},
    "memory": {"STREAM": "0,1", "WAYS": "1,2,4", "AHEAD": "512"},
}


def kernel(*arguments: object) -> tuple[pd.DataFrame, float]:
    """The summary, and the command's wall time."""
    command = [sys.executable, "-m", "membench", "kernel", *map(str, arguments), "--format", "csv"]
    with tempfile.TemporaryDirectory() as cache:
        began = time.monotonic()
        done = subprocess.run(
            [*command, "--no-save"],
            env=os.environ | {"XDG_CACHE_HOME": cache},
            capture_output=True,
            text=True,
        )
        seconds = time.monotonic() - began
    if done.returncode not in (0, 4, 5):
        sys.exit(done.stderr)
    return pd.read_csv(io.StringIO(done.stdout)), seconds


def cache_sizes() -> dict[str, int]:
    machine = read_machine()
    cpu = machine.allowed_cpus[0]
    l1, l2 = (machine.cache_bytes(cpu, level) for level in (1, 2))
    return {"L1": l1, "L2": l2, "memory": 4 * machine.cache_in_reach([cpu])}


def against_sum(parts: int, level: str, runs: int) -> pd.DataFrame:
    """A row for each run of sum.c against a copy that sums so many parts. They take turns to be first."""
    grain, rows = MORE_PARTS * 64, []
    size = int(cache_sizes()[level] * {"L1": 1, "L2": 0.9, "memory": 1}[level]) // grain * grain
    given = ["-b", f"x={size}:uint64", "--state", "untouched" if level == "memory" else "warm"]
    given += ["--parameter", f"passes={max(1, (2 << 20) // size)}"]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.c")
        copy.write_text(f"#define PARTS {parts}\n{(HERE / 'sum.c').read_text()}")
        for run in range(runs):
            files, truth = [HERE / "sum.c", copy], PARTS / parts
            if run % 2:
                files, truth = files[::-1], 1 / truth
            summary, seconds = kernel(*files, *given, "--threshold", "1%")
            pair = summary.iloc[1][["ratio", "ratio_low", "ratio_high", "verdict", "clean_share"]]
            rows.append({"truth": truth, **pair, "seconds": seconds})
            print(level, pd.DataFrame(rows[-1:]).round(4).to_string(index=False, header=not run), flush=True)
    return pd.DataFrame(rows)


def met(target: str, outcomes: pd.Series, least_share: float) -> bool:
    is_met = outcomes.sum() >= math.ceil(least_share * len(outcomes) - 1e-9)
    print(f"{target}: {outcomes.sum()} of {len(outcomes)}{'' if is_met else ', MISSED'}")
    return is_met


def pairs(level: str, runs: int) -> list[bool]:
    apart = against_sum(MORE_PARTS, level, runs)
    right = apart["verdict"] == apart["truth"].map(lambda truth: "better" if truth > 1 else "worse")
    return [
        met(f"{level}: 2% more or less work, the right verdict", right, 0.95),
        met(f"{level}: under {MOST_SECONDS} s", apart["seconds"] < MOST_SECONDS, 1),
    ]


def copies(level: str, runs: int) -> list[bool]:
    alike = against_sum(PARTS, level, runs)
    return [
        met(f"{level}: a copy, neither better nor worse", ~alike["verdict"].isin(["better", "worse"]), 0.95),
        met(f"{level}: under {MOST_SECONDS} s", alike["seconds"] < MOST_SECONDS, 1),
    ]


def against_timeit(level: str, runs: int) -> list[bool]:
    """Calls of about 10 us, whatever the level. Each side's figure is the least of its means of 1 ms, as
    timeit advises, since the two do not meet the same moments of a busy host."""
    x, y = np.random.default_rng(0).random((2, 30_000))
    results = []
    for name, (function, *arguments) in {"sum": (np.sum, x), "add": (np.add, x, y)}.items():
        quotients = []
        for _ in range(runs):
            timer = timeit.Timer("f(*a)", globals={"f": function, "a": arguments})
            before = timer.repeat(400, 100)
            ours = membench.time(function, *arguments, state="warm")["time_ns"].min()
            theirs = min(before + timer.repeat(400, 100)) / 100 * 1e9
            quotients.append(ours / theirs)
            print(f"{name}: {ours:.0f} ns, and by timeit {theirs:.0f} ns: {ours / theirs:.3f}")
        results.append(met("  within 15%", pd.Series(quotients).between(0.85, 1.15), 1))
    return results


def roofs(level: str, runs: int) -> list[bool]:
    buffers = ["-b", "a:float64:keep", "-b", "b:float64:keep", "-b", "c:float64:keep", "--state", "untouched"]
    size = cache_sizes()[level] // (1 if level == "memory" else 2)
    command = [HERE / "triad.c", *buffers, "--size", size // GRAIN * GRAIN, "--bytes", "1x"]
    swept, _ = kernel(*command, *(f"-D{macro}={values}" for macro, values in TUNING[level].items()))
    best = swept.loc[swept["value"].idxmax()]
    tuned = [f"-D{macro}={best[macro]}" for macro in TUNING[level]]
    shares = pd.concat(kernel(*command, *tuned, "--roofline")[0] for _ in range(runs))["share_of_roof"]
    print(f"triad in {level}, {' '.join(tuned)}: {', '.join(f'{share:.3f}' for share in shares)}")
    return [met("  at 0.9 to 1.05 of its roof", shares.between(0.9, 1.05), 1)]


TRIALS = {"pairs": (pairs, 20), "copies": (copies, 20), "roofs": (roofs, 3), "timeit": (against_timeit, 3)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    parser.add_argument("--part", choices=TRIALS, action="append", help="default: all")
    parser.add_argument("--level", choices=TUNING, action="append", help="default: all")
    parser.add_argument("--runs", type=int, help="default: 20 of a pair, and otherwise 3")
    given = parser.parse_args()
    results = [
        TRIALS[name][0](level, given.runs or TRIALS[name][1])
        for name in given.part or TRIALS
        for level in (["L2"] if name == "timeit" else given.level or TUNING)
    ]
    sys.exit(not all(map(all, results)))
