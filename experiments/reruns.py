"""Whether answers repeat on this machine: spreads, intervals, false alarms and missed slowdowns.

    python experiments/reruns.py measure FOLDER
    python experiments/reruns.py judge FOLDER

`measure` adds runs to FOLDER, each in a process of its own and with membench's default effort. All four
kinds take about ten minutes; `--only` and `--runs` take a part. `judge` prints what they show.

    sharing   `membench cross-core-write`, as the README gives it
    core      bandwidth and latency of one thread, in half of L1 and in half of L2
    busy      other points, alone and then beside a process that spins on their CPU
    survey    `membench survey`
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd

import membench
from membench.analysis.compare import DEFAULT_THRESHOLD, Comparison, Side, compare_sides
from membench.analysis.points import point_names, shared_columns
from membench.machine import read_machine
from membench.schema.units import higher_is_better
from membench.schema.warnings import CASTING_DOUBT, warning_names
from membench.storage.files import load_all
from membench.storage.run import Run

RUNS = {"sharing": 20, "core": 20, "busy": 2, "survey": 10}
BESIDE_BUSY = {
    "cross-core-write": [],
    "latency": ["--case", "random", "--size", "16KiB,256KiB,4MiB,128MiB"],
    "bandwidth": ["--case", "read", "--size", "16KiB,256KiB,4MiB,128MiB", "--threads", "1"],
    "tlb": [],
}


def run_membench(*arguments: object) -> str:
    command = [sys.executable, "-m", "membench", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def core_cache_bytes() -> list[int]:
    return [read_machine().cache_bytes(min(os.sched_getaffinity(0)), level) for level in (1, 2)]


def measure_sharing(folder: Path) -> None:
    said = run_membench("cross-core-write", "-o", folder / "cross-core-write.csv")
    (folder / "said.txt").write_text(said)


def measure_core(folder: Path) -> None:
    sizes = ",".join(str(size // 2) for size in core_cache_bytes())
    run_membench(
        "bandwidth",
        "--case",
        "read,write,copy,triad",
        "--size",
        sizes,
        "--threads",
        1,
        "-o",
        folder / "bandwidth.csv",
    )
    run_membench("latency", "--case", "random", "--size", sizes, "-o", folder / "latency.csv")


def measure_busy(folder: Path) -> None:
    for name, options in BESIDE_BUSY.items():
        run_membench(name, *options, "-o", folder / "idle" / f"{name}.csv")
        with spinning_on(min(os.sched_getaffinity(0))):
            run_membench(name, *options, "-o", folder / "busy" / f"{name}.csv")


def measure_survey(folder: Path) -> None:
    run_membench("survey", "-o", folder / "survey")


@contextmanager
def spinning_on(cpu: int) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        os.sched_setaffinity(spinner.pid, {cpu})
        try:
            yield
        finally:
            spinner.kill()


def stolen_seconds() -> float:
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def measure(folder: Path, kind: str, runs: int) -> None:
    one_run = {
        "sharing": measure_sharing,
        "core": measure_core,
        "busy": measure_busy,
        "survey": measure_survey,
    }
    for _ in range(runs):
        run = folder / f"{kind}-{time.strftime('%Y%m%dT%H%M%S')}"
        run.mkdir(parents=True)
        began, stolen = time.monotonic(), stolen_seconds()
        one_run[kind](run)
        took = {"seconds": time.monotonic() - began, "stolen": stolen_seconds() - stolen}
        pd.Series(took).to_json(run / "took.txt")


def summaries(runs: list[Path]) -> list[pd.DataFrame]:
    return [by_name(membench.summarize(load_all([run]).frame())) for run in runs]


def by_name(points: pd.DataFrame) -> pd.DataFrame:
    return points.set_axis(point_names(points, shared_columns(points)))


def is_flagged(points: pd.DataFrame) -> pd.Series:
    return points["warnings"].map(lambda cell: bool(CASTING_DOUBT & set(warning_names([cell]))))


def spread(values: pd.DataFrame) -> pd.Series:
    """Of each row, from its 5th to its 95th percentile, in percent of its median."""
    return 100 * (values.quantile(0.95, axis=1) - values.quantile(0.05, axis=1)) / values.median(axis=1)


def judge_sharing(runs: list[Path]) -> None:
    said = [" ".join((run / "said.txt").read_text().split()) for run in runs]
    found = sum(bool(re.search(r"another core has just written is [\d.]+x slower", text)) for text in said)
    print(f"The closing sentence finds `cross` slower in {found} of {len(runs)} runs.")


def judge_core(runs: list[Path]) -> None:
    points = summaries(runs)
    values, clocks, flagged = (
        pd.concat(map(column_of, points), axis=1, ignore_index=True)
        for column_of in (itemgetter("value"), itemgetter("measured_ghz"), is_flagged)
    )
    per_cycle = values * clocks.pow(np.where(points[0]["unit"].map(higher_is_better), -1, 1), axis=0)
    table = {
        "median": values.median(axis=1),
        "spread %": spread(values),
        "flagged runs": flagged.sum(axis=1),
        "unflagged: spread %": spread(values.mask(flagged)),
        "in cycles %": spread(per_cycle.mask(flagged)),
    }
    print(pd.DataFrame(table).to_string())
    print(f"The clock's spread is {spread(clocks).median():.1f}%.")

    checks = []
    for number, run in enumerate(points):
        others = values.drop(columns=number).median(axis=1)
        holds, width = others.between(run["low"], run["high"]), (run["high"] - run["low"]) / run["value"]
        checks.append(pd.DataFrame({"holds": holds, "width": width, "flagged": is_flagged(run)}))
    every = pd.concat(checks)
    for name, part in (("intervals", every), ("unflagged ones", every[~every["flagged"]])):
        print(
            f"Of {len(part)} {name}, {part['holds'].mean():.0%} hold the median of the other runs, "
            f"at a median width of {part['width'].median():.1%}."
        )
    judge_verdicts(runs)


def judge_busy(runs: list[Path]) -> None:
    idle, busy = (pd.concat(summaries([run / side for run in runs])) for side in ("idle", "busy"))
    near = (busy["value"] / idle["value"] - 1).abs() <= 0.15
    wrong = ~near & ~is_flagged(busy) & ~is_flagged(idle)
    print(
        f"Of {len(busy)} points beside a busy process, {near.sum()} are within 15% of the idle value, "
        f"{(~near & ~wrong).sum()} are not and one side is warned, and {wrong.sum()} are neither."
    )
    if wrong.any():
        print(pd.concat({"idle": idle["value"][wrong], "busy": busy["value"][wrong]}, axis=1).to_string())


def judge_survey(runs: list[Path]) -> None:
    findings = [json.loads((run / "survey/findings.json").read_text())["findings"] for run in runs]
    quiet = [each["values"]["own_share"] for found in findings for each in found if each["id"] == "quiet"]
    print(f"The cores were undisturbed for {min(quiet):.0%} to {max(quiet):.0%} of a survey.")
    judge_verdicts([run / "survey" for run in runs])


def slowed_side(samples: pd.DataFrame, factor: float) -> Side:
    slowed = samples.assign(start_ns=factor * samples["start_ns"], time_ns=factor * samples["time_ns"])
    return Side.of(Run.of(slowed), "a run")


def judge_verdicts(runs: list[Path]) -> None:
    """Every run against every later one: as it is, and with its durations stretched.

    No interval depends on another experiment's values, so stretching all shows what stretching one would.
    """
    samples = [load_all([run]).frame() for run in runs]
    sides = {factor: [slowed_side(each, factor) for each in samples] for factor in (1, 1.25, 1.5, 2)}
    pairs = list(itertools.combinations(range(len(runs)), 2))
    for factor, after in sides.items():
        compared = [compare_sides(sides[1][i], after[j], DEFAULT_THRESHOLD) for i, j in pairs]
        points = pd.concat([each.points for each in compared])
        shares = ", ".join(
            f"{n:.0%} {name}" for name, n in points["verdict"].value_counts(normalize=True).items()
        )
        if factor == 1:
            failed = sum(each.regressed for each in compared)
            print(f"Unchanged: {failed} of {len(pairs)} pairs exit 4. Points: {shares}.")
            continue
        caught = pd.concat([caught_by_experiment(each) for each in compared])
        print(
            f"One experiment {factor} times slower: {caught.sum()} of {len(caught)} exit 4. Points: {shares}."
        )
        missed = (~caught).groupby(level=0).sum()
        if factor == 2 and missed.any():
            print(f"Missed, of {len(pairs)} pairs each: {missed[missed > 0].to_dict()}")


def caught_by_experiment(comparison: Comparison) -> pd.Series:
    judged = pd.concat([comparison.points, comparison.experiments])
    return (judged["verdict"] == "worse").groupby(judged["experiment"].to_numpy()).any()


def judge(folder: Path, kind: str) -> None:
    runs = sorted(took.parent for took in folder.glob(f"{kind}-*/took.txt"))
    if len(runs) < 2:
        return
    took = pd.DataFrame([json.loads((run / "took.txt").read_text()) for run in runs])
    seconds = took["seconds"]
    print(f"\n== {kind}: {len(runs)} runs of {seconds.median():.1f} s (at most {seconds.max():.1f})")
    print(f"Steal time was {took['stolen'].sum() / seconds.sum():.1%} of a CPU.")
    {"sharing": judge_sharing, "core": judge_core, "busy": judge_busy, "survey": judge_survey}[kind](runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["measure", "judge"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=list(RUNS))
    parser.add_argument("--runs", type=int)
    options = parser.parse_args()
    pd.set_option("display.float_format", "{:.1f}".format)
    for kind in [options.only] if options.only else RUNS:
        if options.action == "measure":
            measure(options.folder, kind, options.runs or RUNS[kind])
        else:
            judge(options.folder, kind)


if __name__ == "__main__":
    main()
