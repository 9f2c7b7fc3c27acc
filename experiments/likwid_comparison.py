"""Runs membench and likwid-bench in alternation, like for like, and prints the ratios as a Markdown table.

    python experiments/likwid_comparison.py LOG.csv --ports 128 64 64

Both tools get the same CPUs, working sets and page size, and run for 0.2 s whatever disturbs them. Each
rate is all bytes over all time. Every measurement is appended to LOG.csv, and a second run carries on
where the first stopped. Exit status 1: the geometric mean is under 1.10, or a cell's median under 0.97.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import membench
from membench.declare.chase import MOST_CHAINS
from membench.declare.site import Site
from membench.machine import read_machine
from membench.schema.units import format_size
from membench.suite.hierarchy import bandwidth
from membench.suite.hierarchy.common.streaming import LINE

# likwid calls STREAM's triad `stream`; its own `triad` has a fourth array.
FAMILIES = {"read": "load", "write": "store", "copy": "copy", "triad": "stream"}
SHARE_LOADED = {"read": 1, "write": 0, "copy": 1 / 2, "triad": 2 / 3}  # of the bytes counted
PAST_L2 = ("L3", "memory")  # where either tool may use non-temporal stores
RUN_SECONDS = 0.2
DECIDING_REPEATS = 2
LEAST_MEAN, LEAST_CELL = 1.10, 0.97
MACHINE = read_machine()
CELL = ["threads", "size_bytes", "level", "operation"]
KEY = ["stage", *CELL, "repeat", "tool", "kernel"]
COLUMNS = [*KEY, "gb_per_s", "ghz", "variant", "latency_ns"]
# glibc 2.35 and later then ask for huge pages under likwid's large arrays. Small ones keep base pages.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.top_pad=4194304"}
# One unbroken round. It must not wait for a quiet moment, since likwid-bench does not.
UNBROKEN = replace(
    bandwidth.EXPERIMENT,
    effort=replace(bandwidth.EXPERIMENT.effort, round_seconds=RUN_SECONDS, most_samples=4000, waits=False),
)


@dataclass(frozen=True)
class Cell:
    cpus: tuple[int, ...]
    size: int  # per thread, over all arrays
    level: str
    operation: str

    @property
    def key(self) -> list:
        return [len(self.cpus), self.size, self.level, self.operation]


class Log:
    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.deadline = path, time.monotonic() + seconds
        if not path.exists():
            path.write_text(",".join(COLUMNS) + "\n")

    def read(self) -> pd.DataFrame:
        return pd.read_csv(self.path)

    def of(self, cell: Cell, tool: str) -> pd.DataFrame:
        rows = self.read()
        return rows[(rows[CELL] == cell.key).all(axis=1) & (rows.tool == tool)]

    def measure(self, stage: str, cell: Cell, repeat: int, tool: str, kernel: str, run: Callable) -> None:
        key = [stage, *cell.key, repeat, tool, kernel]
        if "\n" + ",".join(map(str, key)) + "," in self.path.read_text():
            return
        if time.monotonic() > self.deadline:
            raise TimeoutError
        result = run(cell, kernel)
        with self.path.open("a") as file:
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerow(
                dict(zip(KEY, key, strict=True)) | result
            )


def likwid(*arguments: object) -> str:
    command = ["timeout", "-s", "KILL", "120", "likwid-bench", *map(str, arguments)]
    environment = os.environ | HUGE_PAGES
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout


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
        yield from (Cell(cpus, size, level, name) for level, size in sizes.items() for name in FAMILIES)


def membench_cases(cell: Cell) -> list[str]:
    may_stream = cell.operation != "read" and cell.level in PAST_L2
    return [cell.operation, f"{cell.operation}-stream"] if may_stream else [cell.operation]


def likwid_kernels(cell: Cell) -> list[str]:
    """Every vector kernel of the family that this CPU can run; non-temporal ones only past L2."""
    features = MACHINE.features
    needs = {"sse": "sse2", "avx": "avx", "avx512": "avx512f", "neon": "asimd"}
    widths = "|".join(width for width, feature in needs.items() if feature in features)
    streaming = "(_mem)?" if cell.level in PAST_L2 else ""
    fused = "(_fma)?" if "fma" in features else ""
    form = re.compile(rf"{FAMILIES[cell.operation]}{streaming}_({widths}){fused}")
    names = re.findall(r"^(\w+) - ", likwid_listing("-a"), re.MULTILINE)
    return [name for name in names if form.fullmatch(name)] or [FAMILIES[cell.operation]]


def run_likwid(log: Log, cell: Cell, kernel: str) -> dict:
    threads = len(cell.cpus)
    total = cell.size * threads
    size = f"{total}B" if total < 2**31 else f"{total // 1000}kB"
    expected_rate = log.of(cell, "membench").query("stage == 'screen'").gb_per_s.max() * 1e9
    passes = max(3, round(RUN_SECONDS * expected_rate / total))
    output = likwid("-t", kernel, "-W", f"N:{size}:{threads}", "-i", passes)
    ran_on = set(map(int, re.findall(r"Global Thread \d+ running on hwthread (\d+)", output)))
    if ran_on != set(cell.cpus):
        sys.exit(f"likwid-bench ran on CPUs {sorted(ran_on)}, not on {sorted(cell.cpus)}")
    return {"gb_per_s": float(re.search(r"MByte/s:\s+([\d.]+)", output)[1]) / 1000}


def run_membench(cell: Cell, case: str) -> dict:
    """Disturbed samples count like any other."""
    pages = "huge" if cell.level in PAST_L2 else "base"
    samples = membench.run(UNBROKEN, case=case, size=cell.size, cpus=cell.cpus, pages=pages, rounds=1)
    by_sample = samples.assign(end_ns=samples.start_ns + samples.time_ns).groupby(["round_id", "sample_id"])
    rate = samples.bytes.sum() / (by_sample.end_ns.max() - by_sample.start_ns.min()).sum()
    return {"gb_per_s": rate, "ghz": samples.measured_ghz.median(), "variant": samples.variant.iloc[0]}


def run_chains(cell: Cell, _: str) -> dict:
    """The latency of memory, and the rate of random loads with as many in flight as can be measured."""
    samples = membench.run("parallelism", chains=[1, MOST_CHAINS], size=cell.size, cpus=cell.cpus, rounds=1)
    ns = membench.summarize(samples).set_index("chains").value
    return {"gb_per_s": LINE / ns[MOST_CHAINS], "latency_ns": ns[1]}


def screen(log: Log) -> None:
    for cell in cells():
        for case in membench_cases(cell):
            log.measure("screen", cell, 0, "membench", case, run_membench)
        for kernel in likwid_kernels(cell):
            log.measure("screen", cell, 0, "likwid", kernel, partial(run_likwid, log))


def finalists(log: Log, cell: Cell, tool: str, repeat: int) -> list[str]:
    """Two kernels in the first repeats, and then the one of them with the higher median."""
    runs = log.of(cell, tool)
    ranked = list(runs[runs.stage == "screen"].sort_values("gb_per_s", ascending=False).kernel)
    if tool == "likwid":
        # One noisy screening run must not drop the kernel that is most likely the best.
        ranked.insert(0, min(ranked, key=partial(unlikeliness, cell)))
    both = list(dict.fromkeys(ranked))[:2]
    if repeat < DECIDING_REPEATS:
        return both
    deciding = runs[runs.kernel.isin(both) & (runs.repeat < DECIDING_REPEATS)]
    return [deciding.groupby("kernel").gb_per_s.median().idxmax()]


def unlikeliness(cell: Cell, kernel: str) -> tuple[bool, bool, bool]:
    """Least for the widest vectors, with non-temporal stores in memory and ordinary ones elsewhere."""
    return ("_mem" in kernel) != (cell.level == "memory"), "avx512" not in kernel, "avx" not in kernel


def race(log: Log, repeat: int) -> None:
    for cell in cells():
        theirs = [
            ("likwid", kernel, partial(run_likwid, log)) for kernel in finalists(log, cell, "likwid", repeat)
        ]
        ours = [("membench", case, run_membench) for case in finalists(log, cell, "membench", repeat)]
        turns = [theirs[0], *ours, *theirs[1:]]
        for tool, kernel, run in reversed(turns) if repeat % 2 else turns:
            log.measure("race", cell, repeat, tool, kernel, run)
        if (len(cell.cpus), cell.level, cell.operation) == (1, "memory", "read"):
            log.measure("limit", cell, repeat, "chains", "random", run_chains)


def best_runs(rows: pd.DataFrame, tool: str) -> pd.DataFrame:
    """Of each cell, the repeats of the kernel that stayed in the race."""
    runs = rows[(rows.stage == "race") & (rows.tool == tool)]
    best = runs.groupby([*CELL, "kernel"]).size().groupby(CELL).idxmax()
    return runs.set_index([*CELL, "kernel"]).loc[list(best)].reset_index().set_index([*CELL, "repeat"])


def distance_from_limit(cell: pd.Series, ports: list[int] | None, latency_ns: float) -> str:
    """For each thread."""
    loaded = SHARE_LOADED[cell.operation]
    if cell.level == "memory":
        # An ordinary store fetches its line too, and a non-temporal one does not.
        fetched = cell.membench / cell.threads * (loaded if cell.case.endswith("-stream") else 1)
        return f"{fetched * latency_ns / LINE:.0f} lines in flight" if fetched else ""
    if not ports or cell.level == "L3":
        return f"{cell.bytes_per_cycle:.0f} B/cycle"
    load, store, from_l2 = ports
    limit = from_l2 if cell.level == "L2" else 1 / max(loaded / load, (1 - loaded) / store)
    return f"{cell.bytes_per_cycle:.0f} of {limit:.0f} B/cycle"


def report(rows: pd.DataFrame, ports: list[int] | None) -> bool:
    theirs, ours = best_runs(rows, "likwid"), best_runs(rows, "membench")
    # Each ratio is of two runs made moments apart, so that the machine's drift cancels.
    ratios = (ours.gb_per_s / theirs.gb_per_s).groupby(CELL)
    threads = ours.index.get_level_values("threads")
    table = pd.DataFrame(
        {
            "kernel": theirs.kernel.groupby(CELL).first(),
            "likwid": theirs.gb_per_s.groupby(CELL).median(),
            "case": ours.kernel.groupby(CELL).first(),
            "membench": ours.gb_per_s.groupby(CELL).median(),
            "bytes_per_cycle": (ours.gb_per_s / ours.ghz / threads).groupby(CELL).median(),
            "ratio": ratios.median(),
            "lowest": ratios.min(),
            "highest": ratios.max(),
        }
    ).reset_index()
    chains_rate, latency_ns = rows.loc[rows.stage == "limit", ["gb_per_s", "latency_ns"]].median()
    print("| Threads | Each over | Case | GB/s | likwid's best | GB/s | Ratio | Range | Limit |")
    print("|---" * 9 + "|")
    for _, cell in table.iterrows():
        print(
            f"| {cell.threads} | {format_size(cell.size_bytes)} ({cell.level}) | `{cell.case}` "
            f"| {cell.membench:.1f} | `{cell.kernel}` | {cell.likwid:.1f} | {cell.ratio:.2f} "
            f"| {cell.lowest:.2f} to {cell.highest:.2f} | {distance_from_limit(cell, ports, latency_ns)} |"
        )
    logs = np.log(table.ratio)
    by_level = ", ".join(
        f"{level} {np.exp(mean):.2f}" for level, mean in logs.groupby(table.level).mean().items()
    )
    print(f"\nGeometric mean of {len(table)} cells: {np.exp(logs.mean()):.3f} ({by_level}).")
    print(
        f"A load from memory takes {latency_ns:.0f} ns. {MOST_CHAINS} chains of random loads keep "
        f"{chains_rate * latency_ns / LINE:.0f} lines in flight, which makes {chains_rate:.1f} GB/s."
    )
    return np.exp(logs.mean()) >= LEAST_MEAN and table.ratio.min() >= LEAST_CELL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--repeats", type=int, default=7, help=f"more than {DECIDING_REPEATS}")
    parser.add_argument("--stop-after", type=float, default=np.inf, metavar="SECONDS")
    parser.add_argument(
        "--ports",
        type=int,
        nargs=3,
        metavar=("LOAD", "STORE", "L2"),
        help="bytes a cycle that this core can load from L1, store to L1, and move from L2",
    )
    options = parser.parse_args()
    if options.repeats <= DECIDING_REPEATS:
        parser.error(f"the first {DECIDING_REPEATS} repeats choose the kernels, so --repeats must be more")
    log = Log(options.log, options.stop_after)
    try:
        screen(log)
        for repeat in range(options.repeats):
            race(log, repeat)
    except TimeoutError:
        print("Stopped early: run the same command again to carry on.", file=sys.stderr)
        return 130
    return 0 if report(log.read(), options.ports) else 1


if __name__ == "__main__":
    sys.exit(main())
