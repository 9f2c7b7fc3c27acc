"""What unchanged reruns say about the statistics: false verdicts, missed slowdowns and interval coverage.

    python experiments/reruns.py measure FOLDER --runs 24
    python experiments/reruns.py judge FOLDER

`measure` adds runs to FOLDER, each in a process of its own. `judge` compares every run with every later
one, as it is and with every duration doubled, and checks each run's intervals against the next 20 runs.
"""

import argparse
import itertools
import subprocess
import sys
from pathlib import Path

import pandas as pd

import membench
from membench.analysis.compare import DEFAULT_THRESHOLD, Side, compare_sides
from membench.analysis.points import point_names, shared_columns
from membench.storage.files import load_all

# Default effort, at fewer points than the defaults: each cache level and memory, one thread and two.
EXPERIMENTS = {
    "cross-core-write": {},
    "interleave-write": {"width": "32,1KiB"},
    "bandwidth": {"case": "read,triad", "size": "16KiB,512KiB,128MiB", "threads": 1},
    "latency": {"case": "random", "size": "16KiB,256KiB,32MiB"},
}
LATER_RUNS = 20


def measure_once(folder: Path) -> None:
    runs = {name: membench.run(name, counters="none", **options) for name, options in EXPERIMENTS.items()}
    for name, samples in runs.items():
        membench.save(samples, folder / f"{name}.csv")


def measure(folder: Path, runs: int) -> None:
    first = len(list(folder.glob("run*")))
    for number in range(first, first + runs):
        subprocess.run([sys.executable, __file__, "once", folder / f"run{number:03}"], check=True)


def verdict_shares(before: list[Side], after: list[Side], threshold: float) -> str:
    pairs = itertools.combinations(range(len(before)), 2)
    compared = [compare_sides(before[i], after[j], threshold).points for i, j in pairs]
    points = pd.concat(compared, ignore_index=True)
    shares = pd.crosstab(points["experiment"], points["verdict"], margins=True, normalize="index")
    table = 100 * shares.reindex(columns=["better", "worse", "same", "inconclusive"], fill_value=0.0)
    failed = sum((each["verdict"] == "worse").any() for each in compared)
    return f"{table}\n{failed} of {len(compared)} comparisons would exit with status 4"


def coverage(summaries: list[pd.DataFrame]) -> pd.DataFrame:
    named = [summary.set_axis(point_names(summary, shared_columns(summary))) for summary in summaries]
    checks = []
    for number, run in enumerate(named[:-LATER_RUNS]):
        later = pd.concat([other["value"] for other in named[number + 1 :][:LATER_RUNS]], axis=1)
        holds = later.median(axis=1).reindex(run.index).between(run["low"], run["high"])
        checks.append(run.assign(holds=holds, width=(run["high"] - run["low"]) / run["value"]))
    points = pd.concat(checks)
    both = pd.concat([points, points.assign(experiment="All")]).groupby("experiment", sort=False)
    return pd.DataFrame(
        {
            "intervals": both.size(),
            "hold %": 100 * both["holds"].mean(),
            "width %": 100 * both["width"].median(),
        }
    )


def judge(folder: Path, threshold: float) -> None:
    runs = [load_all([run]) for run in sorted(folder.glob("run*"))]
    sides = [Side.of(run, "a run") for run in runs]
    slowed = [Side.of(run.eval("start_ns = 2 * start_ns\ntime_ns = 2 * time_ns"), "a run") for run in runs]
    summaries = [side.summary for side in sides]
    pd.set_option("display.float_format", "{:.1f}".format)
    print(f"{len(runs)} runs of {len(summaries[0])} points")
    print(f"\nVerdicts with nothing changed, %\n{verdict_shares(sides, sides, threshold)}")
    print(f"\nVerdicts on a twofold slowdown, %\n{verdict_shares(sides, slowed, threshold)}")
    if len(runs) > LATER_RUNS:
        print(f"\nIntervals that hold the median of the next {LATER_RUNS} runs\n{coverage(summaries)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["measure", "judge", "once"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=24)
    parser.add_argument("--threshold", type=float, default=DEFAULT_THRESHOLD)
    options = parser.parse_args()
    if options.action == "measure":
        measure(options.folder, options.runs)
    elif options.action == "judge":
        judge(options.folder, options.threshold)
    else:
        measure_once(options.folder)


if __name__ == "__main__":
    main()
