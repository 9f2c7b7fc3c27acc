"""How long the commands take on saved results, and how much memory, start-up included.

    python experiments/analysis_speed.py survey,points,matrix,rows RESULTS
    python experiments/analysis_speed.py hosts RESULTS

RESULTS is a survey's folder. The other files are generated from it, in a temporary folder.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from membench.errors import REGRESSED
from membench.storage.csv_tables import csv_text
from membench.storage.files import load_all, sample_files, save

Commands = Iterator[tuple[str, list[str | Path]]]  # what each reads, and its arguments
HOSTS = 1000
RANDOM = np.random.default_rng(0)
# A child's getrusage would include this process's peak memory, so the program prints its own.
PROGRAM = """
import atexit, membench.__main__
atexit.register(lambda: print(open("/proc/self/status").read()))
membench.__main__.main()
"""


def survey(results: Path, scratch: Path) -> Commands:
    yield "the survey", ["show", results]


def points(results: Path, scratch: Path) -> Commands:
    first = load_all([results / "latency.csv"]).samples.iloc[0].to_dict()
    for count in (5_000, 20_000):
        point, round_id = np.divmod(np.arange(9 * count), 9)
        for side in ("old", "new"):
            times = (1000 * RANDOM.lognormal(0, 0.02, len(point))).round(1)
            columns = {"size_bytes": 4096 + 64 * point, "round_id": round_id, "time_ns": times, "run": side}
            save(pd.DataFrame(first | columns), scratch / f"{side}.csv", force=True)
        yield f"{count} points of 9 rounds", ["compare", scratch / "old.csv", scratch / "new.csv"]


def matrix(results: Path, scratch: Path) -> Commands:
    for cpus in (480, 960):
        die = np.arange(cpus) // 60
        times = np.where(die[:, None] == die, 40, 120) * RANDOM.lognormal(0, 0.03, (cpus, cpus))
        triangle = pd.DataFrame(np.where(np.tri(cpus, k=-1), times, np.nan))
        triangle.to_csv(scratch / "matrix.csv", header=False, index=False, float_format="%.4f")
        yield f"a matrix of {cpus} CPUs", ["show", scratch / "matrix.csv"]


def rows(results: Path, scratch: Path) -> Commands:
    samples = load_all([results / "latency.csv"]).samples
    for count in (250_000, 500_000, 1_000_000):
        runs = (samples.assign(run=f"run{number}") for number in range(count // len(samples) + 1))
        save(pd.concat(runs).head(count), scratch / "rows.csv", force=True)
        yield f"{count} rows", ["show", scratch / "rows.csv"]


def hosts(results: Path, scratch: Path) -> Commands:
    """Hosts that differ by 3%. On three of them, one experiment is 1.5 times slower."""
    folders, files = [scratch / f"node{number}" for number in range(HOSTS)], sample_files(results)
    slow = {folders[HOSTS * n // 7]: files[n % len(files)] for n in (1, 3, 6)}
    for file in files:
        samples = load_all([file]).samples
        versions = [slowed(samples, factor) for factor in RANDOM.lognormal(0, 0.03, 20)]
        for folder in folders:
            text = slowed(samples, 1.5) if slow.get(folder) == file else versions[RANDOM.integers(20)]
            folder.mkdir(exist_ok=True)
            (folder / file.name).write_text(text.replace("HOSTNAME", folder.name))
    print(f"slowed: {', '.join(folder.name for folder in slow)}")
    yield f"{HOSTS} surveys", ["compare", "--outliers", *folders]


def slowed(samples: pd.DataFrame, factor: float) -> str:
    stretched = {column: (samples[column] * factor).round(1) for column in ("start_ns", "time_ns")}
    return csv_text(samples.assign(host="HOSTNAME", **stretched))


def measure(arguments: list[str | Path]) -> str:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", PROGRAM, *arguments], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode not in (0, REGRESSED):
        sys.exit(done.stderr)
    peak_mib = int(re.findall(r"VmHWM:\s*(\d+)", done.stdout)[-1]) / 1024
    named = dict.fromkeys(re.findall(r"^node\d+", done.stdout, re.MULTILINE))
    return f"{seconds:5.1f} s {peak_mib:6.0f} MiB  {' '.join(named)}"


def main() -> None:
    kinds = {kind.__name__: kind for kind in (survey, points, matrix, rows, hosts)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", help=f"any of {','.join(kinds)}")
    parser.add_argument("results", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.what.split(","):
            for subject, arguments in kinds[name](options.results, Path(scratch)):
                print(f"{arguments[0]:8}{subject:28}{measure(arguments)}", flush=True)


if __name__ == "__main__":
    main()
