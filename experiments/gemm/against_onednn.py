"""Races `membench gemm` against oneDNN, and checks its oneDNN case against a stand-alone program.

Every ratio is the median over turns of two measurements made moments apart, so that a busy neighbour
slows both. oneDNN's fp32 matmul is shown too: without bf16 instructions it is the stronger rival.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pandas as pd

import membench
from membench.machine import read_machine
from membench.suite.gemm.common.libraries import ONEDNN

N, K = 256, 11008
OURS = "prefetch-ab"
AGREEMENT = 0.05
LEAST_SHARE_OF_AVX512_BF16_PEAK = 0.9


def stand_alone(program, cpus, m, dtype, cold):
    environment = os.environ | {"OMP_NUM_THREADS": str(len(cpus)), "OMP_PROC_BIND": "true"}
    shape = map(str, (m, N * len(cpus), K))
    command = ["taskset", "-c", ",".join(map(str, cpus)), program, *shape, dtype, "cold" if cold else "warm"]
    samples = 7 if m < 32 else 3 if m < 256 else 1
    return float(subprocess.check_output([*command, str(samples)], env=environment).split()[0])


def one_turn(program, cpus, m, cold):
    rates = {"alone": stand_alone(program, cpus, m, "bf16", cold)}
    options = {"m": m, "n": N, "k": K, "cold": "abc" if cold else "none", "cpus": cpus, "rounds": 1}
    summary = membench.summarize(membench.run("gemm", case=[OURS, "plain", "onednn", "peak"], **options))
    rates |= dict(zip(summary.case, summary.value, strict=True))
    return {
        "isa": summary.isa[0],
        "threads": len(cpus),
        "m": m,
        "cold": cold,
        "GFLOP/s": rates[OURS],
        "best turn": rates[OURS],
        "onednn": rates["onednn"],
        "vs plain": rates[OURS] / rates["plain"],
        "vs onednn": rates[OURS] / rates["onednn"],
        "vs fp32": rates[OURS] / stand_alone(program, cpus, m, "f32", cold),
        "of peak": rates[OURS] / rates["peak"],
        "case/alone": rates["onednn"] / rates["alone"],
    }


def misses(row):
    """On several threads the stand-alone program divides the work in its own way, so it may differ."""
    if row["vs onednn"] < (1.1 if row.m <= 32 else 1):
        yield "oneDNN"
    if row.threads == 1 and abs(row["case/alone"] - 1) > AGREEMENT:
        yield "agreement"
    if row.isa == "avx512-bf16" and row.m == 256 and row["of peak"] < LEAST_SHARE_OF_AVX512_BF16_PEAK:
        yield "peak"


@click.command(help=__doc__)
@click.option("--m", "heights", type=click.IntRange(1), multiple=True, default=(8, 32, 256))
@click.option("--threads", "thread_counts", type=click.IntRange(1), multiple=True, help="Default: 1 and all.")
@click.option("--turns", type=click.IntRange(1), default=11)
def main(heights, thread_counts, turns):
    machine = read_machine()
    cpu_sets = [
        machine.choose_cpus(count) for count in thread_counts or sorted({1, machine.usable_cpu_count})
    ]
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "onednn_alone"), Path(__file__).with_name("onednn_alone.cpp")
        found = ONEDNN.find()
        # -L finds the C++ library that came with oneDNN.
        subprocess.run(
            ["c++", "-O2", source, f"-L{found.binaries[0].parent}", *found.flags, "-o", program], check=True
        )
        points = [(cpus, m, cold) for cpus in cpu_sets for m in heights for cold in (False, True)]
        rows = pd.DataFrame([one_turn(program, *point) for _ in range(turns) for point in points])
    by_point = rows.groupby(["isa", "threads", "m", "cold"])
    table = by_point.median().assign(**{"best turn": by_point["best turn"].max()}).reset_index()
    table["missed"] = [", ".join(misses(row)) for _, row in table.iterrows()]
    print(table.round(2).to_string(index=False))
    sys.exit(1 if table.missed.any() else 0)


if __name__ == "__main__":
    main()
