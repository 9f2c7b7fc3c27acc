"""Runs membench and likwid-bench in alternation, on the same CPUs and working sets, and prints the ratios.

    python experiments/likwid_comparison.py LOG.csv

Every measurement is appended to LOG.csv, and a second run carries on where the first stopped.
Exit status 1: the geometric mean is under 1.10, or a cell is under 0.95 in every repeat.
"""

import argparse
import csv
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import membench
from membench.engine.site import Site
from membench.machine import read_machine
from membench.schema.units import format_size

# likwid calls STREAM's triad `stream`; its own `triad` has a fourth array.
FAMILIES = {"read": "load", "write": "store", "copy": "copy", "triad": "stream"}
# Bytes that each thread moves in one likwid run: about 0.2 s, in place of its default of several seconds.
VOLUMES = {"L1": 32e9, "L2": 8e9, "L3": 3e9, "memory": 2e9}
PAST_L2 = ("L3", "memory")  # where either tool may use non-temporal stores
FINALISTS = 2
MACHINE = read_machine()
COLUMNS = [
    "stage",
    "operation",
    "level",
    "threads",
    "size_bytes",
    "repeat",
    "tool",
    "kernel",
    "gb_per_s",
    "mean",
]
CELL = ["operation", "level", "threads"]


@dataclass(frozen=True)
class Cell:
    operation: str
    level: str
    cpus: tuple[int, ...]
    size: int  # per thread, over all arrays


class Log:
    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.deadline = path, time.monotonic() + seconds
        if not path.exists():
            path.write_text(",".join(COLUMNS) + "\n")

    def read(self, stage: str) -> pd.DataFrame:
        return pd.read_csv(self.path).query("stage == @stage")

    def measure(self, stage: str, cell: Cell, repeat: int, tool: str, kernel: str, run: Callable) -> None:
        key = [stage, cell.operation, cell.level, len(cell.cpus), cell.size, repeat, tool, kernel]
        if "\n" + ",".join(map(str, key)) + "," in self.path.read_text():
            return
        if time.monotonic() > self.deadline:
            raise TimeoutError
        rates = run(cell, kernel)
        with self.path.open("a") as file:
            csv.writer(file, lineterminator="\n").writerow(key + [f"{rate:.2f}" for rate in rates])


def likwid(*arguments: object) -> str:
    command = ["timeout", "-s", "KILL", "120", "likwid-bench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@cache
def likwid_listing(option: str) -> str:
    return likwid(option)


def cells() -> Iterator[Cell]:
    # likwid takes the first CPUs of its domain N, so membench is given the same ones.
    domain = re.search(r"Tag N: ([\d ]+)", likwid_listing("-p"))[1].split()
    for cpus in dict.fromkeys([(int(domain[0]),), tuple(map(int, domain))]):
        site = Site(MACHINE, cpus)
        sizes = {"L1": site.l1 // 2, "L2": site.l2 // 2, "L3": 4 * site.l2, "memory": 2 * site.beyond_caches}
        if MACHINE.cache_in_reach(cpus) < 2 * len(cpus) * sizes["L3"]:
            del sizes["L3"]
        yield from (Cell(name, level, cpus, size) for level, size in sizes.items() for name in FAMILIES)


def candidates(cell: Cell) -> list[str]:
    """Every vector kernel of the family that this CPU can run; non-temporal ones only past L2."""
    features = MACHINE.features
    needs = {"sse": "sse2", "avx": "avx", "avx512": "avx512f", "neon": "asimd"}
    widths = "|".join(width for width, feature in needs.items() if feature in features)
    streaming = "(_mem)?" if cell.level in PAST_L2 else ""
    fused = "(_fma)?" if "fma" in features else ""
    form = re.compile(rf"{FAMILIES[cell.operation]}{streaming}_({widths}){fused}")
    names = re.findall(r"^(\w+) - ", likwid_listing("-a"), re.MULTILINE)
    return [name for name in names if form.fullmatch(name)] or [FAMILIES[cell.operation]]


def run_likwid(cell: Cell, kernel: str, shortened: bool = True) -> tuple[float, float]:
    threads = len(cell.cpus)
    total = cell.size * threads
    size = f"{total}B" if total < 2**31 else f"{total // 1000}kB"
    length = ["-i", max(10, round(VOLUMES[cell.level] / cell.size))] if shortened else []
    output = likwid("-t", kernel, "-W", f"N:{size}:{threads}", *length)
    ran_on = set(map(int, re.findall(r"Global Thread \d+ running on hwthread (\d+)", output)))
    if ran_on != set(cell.cpus):
        sys.exit(f"likwid-bench ran on CPUs {sorted(ran_on)}, not on {sorted(cell.cpus)}")
    rate = float(re.search(r"MByte/s:\s+([\d.]+)", output)[1]) / 1000
    return rate, rate


def run_membench(cell: Cell, case: str, pages: str) -> tuple[float, float]:
    """The value that membench prints, a median; and all bytes over all time, as likwid averages."""
    length = {"rounds": 3} if cell.level == "memory" else {"max_time": 0.25}  # about as long as likwid's
    samples = membench.run("bandwidth", case=case, size=cell.size, cpus=cell.cpus, pages=pages, **length)
    by_sample = samples.assign(end_ns=samples.start_ns + samples.time_ns).groupby(["round_id", "sample_id"])
    mean = samples.bytes.sum() / (by_sample.end_ns.max() - by_sample.start_ns.min()).sum()
    return membench.summarize(samples).value.item(), mean


def screen(log: Log) -> None:
    for cell in cells():
        for kernel in candidates(cell):
            log.measure("screen", cell, 0, "likwid", kernel, run_likwid)


def finalists(log: Log, cell: Cell) -> list[str]:
    """The screening's two best kernels; only the first, once it has twice beaten the second by half."""
    key = [cell.operation, cell.level, len(cell.cpus)]
    screened, raced = (rows[(rows[CELL] == key).all(axis=1)] for rows in map(log.read, ("screen", "race")))
    first, *others = screened.nlargest(FINALISTS, "mean").kernel
    rates = pd.concat([screened, raced]).groupby("kernel")["mean"]
    lowest, highest, runs = rates.min(), rates.max(), rates.size()
    return [first, *(other for other in others if runs[other] < 2 or lowest[first] < 1.5 * highest[other])]


def alternate(log: Log, repeat: int) -> None:
    """Base pages, which only show the share of huge pages in the result, run in every third repeat."""
    page_sizes = ("huge",) if repeat % 3 else ("huge", "base")
    for cell in cells():
        cases = [cell.operation]
        if cell.operation != "read" and cell.level in PAST_L2:
            cases.append(f"{cell.operation}-stream")
        theirs = [("likwid", kernel, run_likwid) for kernel in finalists(log, cell)]
        ours = [(p, case, partial(run_membench, pages=p)) for p in page_sizes for case in cases]
        turns = [theirs[0], *ours, *theirs[1:]]
        for tool, kernel, run in reversed(turns) if repeat % 2 else turns:
            log.measure("race", cell, repeat, tool, kernel, run)


def check_shortening(log: Log, repeats: int) -> None:
    """likwid's shortened runs against its default ones, in alternation."""
    for repeat in range(repeats):
        for cell in cells():
            if cell.operation == "copy" and len(cell.cpus) == 1:
                kernel = log.read("screen").query(
                    "operation == 'copy' and level == @cell.level and threads == 1"
                )
                best = kernel.nlargest(1, "mean").kernel.item()
                for tool in ("shortened", "default"):
                    log.measure(
                        "length", cell, repeat, tool, best, partial(run_likwid, shortened=tool != "default")
                    )
    medians = log.read("length").pivot_table("mean", "level", "tool", "median")
    print(medians.assign(ratio=medians.shortened / medians.default).round(2).to_string())


def best_runs(race: pd.DataFrame, tool: str) -> pd.DataFrame:
    """Of each cell, the repeats of the kernel whose median is highest."""
    runs = race[race.tool == tool]
    medians = runs.groupby([*CELL, "kernel"]).gb_per_s.median()
    best = medians.groupby(CELL).idxmax()
    return runs.set_index([*CELL, "kernel"]).loc[list(best)].reset_index().set_index([*CELL, "repeat"])


def report(race: pd.DataFrame) -> bool:
    theirs, huge, base = (best_runs(race, tool) for tool in ("likwid", "huge", "base"))
    paired = (huge.gb_per_s / theirs.gb_per_s).groupby(CELL)
    table = pd.DataFrame(
        {
            "size": theirs.size_bytes.groupby(CELL).first().map(format_size),
            "likwid_kernel": theirs.kernel.groupby(CELL).first(),
            "likwid": theirs.gb_per_s.groupby(CELL).median(),
            "case": huge.kernel.groupby(CELL).first(),
            "membench": huge.gb_per_s.groupby(CELL).median(),
        }
    )
    # Each ratio is of two runs made moments apart, so that the machine's drift cancels.
    table["ratio"], table["lowest"], table["highest"] = paired.median(), paired.min(), paired.max()
    table["by_mean"] = (huge["mean"] / theirs.gb_per_s).groupby(CELL).median()
    table["base_pages"] = (base.gb_per_s / theirs.gb_per_s).groupby(CELL).median()
    print(table.sort_index(level=["threads", "level"]).round(2).to_string())
    overall = np.exp(np.log(table[["ratio", "by_mean", "base_pages"]]).mean())
    print(f"\nGeometric means over {len(table)} cells:\n{overall.round(3).to_string()}")
    return overall.ratio >= 1.10 and table.highest.min() >= 0.95


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--stop-after", type=float, default=np.inf, metavar="SECONDS")
    parser.add_argument("--check-shortening", action="store_true", help=check_shortening.__doc__)
    options = parser.parse_args()
    log = Log(options.log, options.stop_after)
    try:
        screen(log)
        if options.check_shortening:
            check_shortening(log, options.repeats)
            return 0
        for repeat in range(options.repeats):
            alternate(log, repeat)
    except TimeoutError:
        print("Stopped early: run the same command again to carry on.", file=sys.stderr)
        return 130
    return 0 if report(log.read("race")) else 1


if __name__ == "__main__":
    sys.exit(main())
