"""Whether answers repeat on this machine: spreads, intervals, false alarms and missed slowdowns.

    python experiments/reruns.py measure FOLDER
    python experiments/reruns.py judge FOLDER

`measure` adds runs to FOLDER, each in a process of its own and with membench's default effort. All four
kinds take about a quarter of an hour; `--only` and `--runs` take a part. `judge` prints what they show.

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
from membench.analysis.compare import DEFAULT_THRESHOLD, Side, compare_sides
from membench.analysis.points import point_names, shared_columns
from membench.machine import read_machine
from membench.schema.units import higher_is_better
from membench.schema.warnings import CASTING_DOUBT, warning_names
from membench.storage.files import load_all

RUNS = {"sharing": 20, "core": 40, "busy": 3, "survey": 10}
LATER_RUNS = 20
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
    for number, run in enumerate(points[:-LATER_RUNS]):
        later = values.iloc[:, number + 1 :].iloc[:, :LATER_RUNS].median(axis=1)
        holds, width = later.between(run["low"], run["high"]), (run["high"] - run["low"]) / run["value"]
        checks.append(pd.DataFrame({"holds": holds, "width": width, "flagged": is_flagged(run)}))
    if checks:
        every = pd.concat(checks)
        for name, part in (("intervals", every), ("unflagged ones", every[~every["flagged"]])):
            print(
                f"Of {len(part)} {name}, {part['holds'].mean():.0%} hold the median of the next "
                f"{LATER_RUNS} runs, at a median width of {part['width'].median():.1%}."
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
    answers = []
    for run in runs:
        findings = {f["id"]: f for f in json.loads((run / "survey/findings.json").read_text())["findings"]}
        answers.append({name: findings[name]["answer"] for name in ("quiet", "l1", "l2", "l3")})
        answers[-1] |= {f"{name} bytes": findings[name]["values"].get("size_bytes") for name in ("l1", "l2")}
    table = pd.DataFrame(answers)
    print(table[["quiet", "l1", "l2", "l3"]].map(lambda text: str(text).split(" (")[0]).to_string())
    for level in ("l1", "l2"):
        sizes = table[f"{level} bytes"].astype(float)
        near = ((sizes / sizes.median() - 1).abs() <= 0.25).sum()
        print(f"{level.upper()} is within 25% of its median size in {near} of {len(runs)} surveys.")
    judge_verdicts([run / "survey" for run in runs])


def slowed(samples: pd.DataFrame, factor: float) -> pd.DataFrame:
    return samples.assign(start_ns=factor * samples["start_ns"], time_ns=factor * samples["time_ns"])


def is_in_core(points: pd.DataFrame) -> pd.Series:
    """One thread's plain loads and stores, over at most half of L2."""
    plain = points["experiment"].isin(["bandwidth", "latency"]) & ~points["case"].str.contains("stream")
    return plain & (points["threads"] == 1) & (points["size_bytes"] <= core_cache_bytes()[1] / 2)


def judge_verdicts(runs: list[Path]) -> None:
    """Every run against every later one: as it is, and with its durations stretched."""
    samples = [load_all([run]).frame() for run in runs]
    before = [Side.of(each, "a run") for each in samples]
    shares = {}
    for name, factor in (("unchanged", 1), ("2x slower", 2), ("1.25x slower, L1 and L2", 1.25)):
        after = [Side.of(slowed(each, factor), "a run") for each in samples]
        pairs = itertools.combinations(range(len(runs)), 2)
        compared = [compare_sides(before[i], after[j], DEFAULT_THRESHOLD).points for i, j in pairs]
        if "L1" in name:
            compared = [each[is_in_core(each)] for each in compared]
        points = pd.concat(compared, ignore_index=True)
        failed = sum((each["verdict"] == "worse").any() for each in compared)
        print(f"{name}: {failed} of {len(compared)} pairs exit 4, of {len(compared[0])} points each.")
        if factor == 1:
            reasons = 100 * points["reason"].value_counts() / len(points)
        for which, part in ((name, points), (f"{name}, unflagged", points[~is_flagged(points)])):
            shares[which] = 100 * part["verdict"].value_counts(normalize=True)
    verdicts = pd.DataFrame(shares).reindex(["better", "worse", "same", "inconclusive"]).fillna(0)
    print(f"Verdicts, %\n{verdicts.T.to_string()}")
    print(f"Reasons when unchanged, % of all points\n{reasons.to_string(header=False)}")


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
