"""How often `membench kernel` judges a known pair rightly, and how near a tuned triad comes to its roof.

    python experiments/kernel-targets/targets.py [--part pairs|copies|roofs] [--runs N]

Each run is the whole command in a new process, with an empty compile cache. The exit status is 1 if a
target is missed.
"""

import argparse
import io
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from membench.machine import read_machine

HERE = Path(__file__).resolve().parent
PASSES, MORE_PASSES = 50, 51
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
    if done.returncode not in (0, 4):
        sys.exit(done.stderr)
    return pd.read_csv(io.StringIO(done.stdout)), seconds


def against_sum(passes: int, runs: int) -> pd.DataFrame:
    """A row for each run of sum.c against a copy of so many passes. They take turns to be first."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.c")
        copy.write_text(f"#define PASSES {passes}\n{(HERE / 'sum.c').read_text()}")
        for run in range(runs):
            files, truth = [HERE / "sum.c", copy], PASSES / passes
            if run % 2:
                files, truth = files[::-1], 1 / truth
            summary, seconds = kernel(*files, "-b", "x:uint64:warm", "--threshold", "1%")
            pair = summary.iloc[1][["ratio", "ratio_low", "ratio_high", "verdict", "clean_share"]]
            rows.append({"truth": truth, **pair, "seconds": seconds})
    table = pd.DataFrame(rows)
    print(table.round(4).to_string(index=False), end="\n\n")
    return table.assign(held=table["truth"].between(table["ratio_low"], table["ratio_high"]))


def met(target: str, outcomes: pd.Series, least_share: float) -> bool:
    is_met = outcomes.sum() >= math.ceil(least_share * len(outcomes) - 1e-9)
    print(f"{target}: {outcomes.sum()} of {len(outcomes)}{'' if is_met else ', MISSED'}")
    return is_met


def pairs(runs: int) -> list[bool]:
    apart = against_sum(MORE_PASSES, runs)
    right = apart["verdict"] == apart["truth"].map(lambda truth: "better" if truth > 1 else "worse")
    return [
        met("2% more or less work, the right verdict", right, 0.95),
        met(f"under {MOST_SECONDS} s", apart["seconds"] < MOST_SECONDS, 1),
        met("the interval holds the true ratio", apart["held"], 0.9),
    ]


def copies(runs: int) -> list[bool]:
    alike = against_sum(PASSES, runs)
    return [
        met("a copy, neither better nor worse", ~alike["verdict"].isin(["better", "worse"]), 0.95),
        met("the interval holds 1", alike["held"], 0.9),
    ]


def roofs(runs: int) -> list[bool]:
    machine = read_machine()
    cpu = machine.allowed_cpus[0]
    l1, l2 = (machine.cache_bytes(cpu, level) for level in (1, 2))
    buffers = ["-b", "a:float64", "-b", "b:float64", "-b", "c:float64", "--state", "untouched"]
    results = []
    for level, size in {"L1": l1 // 2, "L2": l2 // 2, "memory": 4 * machine.cache_in_reach([cpu])}.items():
        command = [HERE / "triad.c", *buffers, "--size", size // GRAIN * GRAIN, "--bytes", "1x"]
        swept, _ = kernel(*command, *(f"-D{macro}={values}" for macro, values in TUNING[level].items()))
        best = swept.loc[swept["value"].idxmax()]
        tuned = [f"-D{macro}={best[macro]}" for macro in TUNING[level]]
        shares = pd.concat(kernel(*command, *tuned, "--roofline")[0] for _ in range(runs))["share_of_roof"]
        print(f"triad in {level}, {' '.join(tuned)}: {', '.join(f'{share:.3f}' for share in shares)}")
        results.append(met("  at 0.9 to 1.05 of its roof", shares.between(0.9, 1.05), 1))
    return results


PARTS = {"pairs": (pairs, 20), "copies": (copies, 20), "roofs": (roofs, 3)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--part", choices=PARTS, action="append", help="default: all")
    parser.add_argument("--runs", type=int, help="default: 20 of a pair, 3 of a roof")
    given = parser.parse_args()
    results = [PARTS[name][0](given.runs or PARTS[name][1]) for name in given.part or PARTS]
    sys.exit(not all(map(all, results)))
