"""How long the analysis takes at scale: a million rows, and a thousand hosts made from real results.

    python experiments/analysis_speed.py rows RESULTS
    python experiments/analysis_speed.py hosts RESULTS

RESULTS is a CSV of samples or a survey's folder. Generated files go to --scratch and are reused.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from membench.analysis.summary import summarize
from membench.storage.csv_tables import csv_text
from membench.storage.files import load, load_all, sample_files, save

VERSIONS = 20  # of each file, with different noise; hosts draw from them so that generating is quick


def time_rows(results: Path, scratch: Path) -> None:
    plain, spreadsheet = scratch / "million.csv", scratch / "million-semicolons.csv"
    if not spreadsheet.exists():
        samples = load_all([results]).frame()
        samples.attrs = {}
        copies = range(-(-1_000_000 // len(samples)))
        runs = [samples.assign(run=f"run{n}", start_ns=samples["start_ns"] + n) for n in copies]
        million = pd.concat(runs).head(1_000_000)
        save(million, plain, force=True)
        million.to_csv(spreadsheet, sep=";", decimal=",", index=False)
    for path in (plain, spreadsheet):
        start = time.perf_counter()
        samples = load(path)
        loaded = time.perf_counter()
        points = len(summarize(samples))
        print(
            f"{path.name}: {path.stat().st_size / 1e6:.0f} MB, {points} points, "
            f"load {loaded - start:.1f} s, summarize {time.perf_counter() - loaded:.1f} s"
        )


def slowed(samples: pd.DataFrame, factor: float) -> str:
    stretched = {column: (samples[column] * factor).round(1) for column in ("start_ns", "time_ns")}
    return csv_text(samples.assign(host="HOSTNAME", **stretched))


def time_hosts(results: Path, scratch: Path, count: int) -> None:
    files = sample_files(results)
    hosts = [scratch / "hosts" / f"node{number:04}" for number in range(count)]
    planted = {hosts[count * n // 7].name: files[n % len(files)] for n in (1, 3, 6)}
    if not hosts[-1].exists():
        random = np.random.default_rng(0)
        for file in files:
            samples = load(file)
            versions = [slowed(samples, factor) for factor in random.lognormal(0, 0.03, VERSIONS)]
            for host in hosts:
                is_slow = planted.get(host.name) == file
                text = slowed(samples, 1.5) if is_slow else versions[random.integers(VERSIONS)]
                host.mkdir(parents=True, exist_ok=True)
                (host / file.name).write_text(text.replace("HOSTNAME", host.name))
    size = sum(file.stat().st_size for host in hosts for file in host.iterdir())
    start = time.perf_counter()
    command = [sys.executable, "-m", "membench", "compare", "--outliers", "--format", "json", *hosts]
    slow = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    print(
        f"{count} hosts, {count * len(files)} files, {size / 1e6:.0f} MB: {time.perf_counter() - start:.1f} s"
    )
    print(f"slowed {sorted(planted)}\nnamed  {sorted({row['host'] for row in slow})}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["rows", "hosts"])
    parser.add_argument("results", type=Path)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--scratch", type=Path, help="default: a temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.scratch or Path(temporary)
        if options.what == "rows":
            time_rows(options.results, scratch)
        else:
            time_hosts(options.results, scratch, options.hosts)


if __name__ == "__main__":
    main()
