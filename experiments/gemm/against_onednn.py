"""Races `membench gemm` against oneDNN, and prints the ratios as a Markdown table.

With bf16 instructions, oneDNN's bf16 matmul runs twice: as a stand-alone program and as the case `onednn`.
Without them it emulates bf16 slowly, so the rival is its fp32 matmul, stand-alone. A rate is the median of
seven calls, disturbed or not, and a ratio is the median over turns of two rates measured moments apart.

Exit status 1: under 1.0 of a rival at M = 256 or under 1.1 on a cold skinny shape, under 90% of the
AVX512-BF16 peak at M = 256, or the two forms of oneDNN differ by over 5% on one thread.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import pandas as pd

import membench
from membench.machine import read_machine
from membench.suite.gemm import gemm
from membench.suite.gemm.common.gemm_kernels import BACK_ENDS
from membench.suite.gemm.common.libraries import ONEDNN

N, K = 256, 11008
OURS = "prefetch-ab"
CALLS = 7
MOST_SKINNY_ROWS = 32
AGREEMENT = 0.05
LEAST_SHARE_OF_AVX512_BF16_PEAK = 0.9
MACHINE = read_machine()
ISAS = [isa for isa, needs in BACK_ENDS.items() if MACHINE.features.issuperset(needs) and isa != "reference"]
WITH_BF16 = ("amx", "avx512-bf16", "neon-bf16")
ONEDNN_LIMITS = {"avx512-bf16": "AVX512_CORE_BF16", "avx512": "AVX512_CORE", "avx2": "AVX2"}
# It must not wait for a quiet moment, since the stand-alone program does not.
UNWAITING = replace(
    gemm.EXPERIMENT, effort=replace(gemm.EXPERIMENT.effort, round_seconds=1, most_samples=CALLS, waits=False)
)


def stand_alone(program, isa, cpus, m, cold):
    environment = os.environ | {"OMP_NUM_THREADS": str(len(cpus)), "OMP_PROC_BIND": "true"}
    if isa in ONEDNN_LIMITS:
        environment["ONEDNN_MAX_CPU_ISA"] = ONEDNN_LIMITS[isa]
    dtype, state = "bf16" if isa in WITH_BF16 else "f32", "cold" if cold else "warm"
    command = ["taskset", "-c", ",".join(map(str, cpus)), program, m, N * len(cpus), K, dtype, state, CALLS]
    return float(subprocess.check_output(list(map(str, command)), env=environment, timeout=120).split()[0])


def in_membench(isa, cpus, m, cold):
    """GFLOP/s by case."""
    cases = [OURS, "plain", "peak", *(["onednn"] if isa == ISAS[0] and isa in WITH_BF16 else [])]
    options = {"m": m, "n": N, "k": K, "cold": "abc" if cold else "none", "cpus": cpus, "isa": isa}
    samples = membench.run(UNWAITING, case=cases, rounds=1, **options)
    calls = samples.assign(end_ns=samples.start_ns + samples.time_ns).groupby(["case", "sample_id"])
    return (calls.ops.sum() / (calls.end_ns.max() - calls.start_ns.min())).groupby("case").median()


def one_turn(program, isa, cpus, m, cold):
    alone, rates = stand_alone(program, isa, cpus, m, cold), in_membench(isa, cpus, m, cold)
    ours, case = rates[OURS], rates.get("onednn", float("nan"))
    return {
        "threads": len(cpus),
        "m": m,
        "cold": cold,
        "rate": ours,
        "of_peak": ours / rates["peak"],
        "vs_plain": ours / rates["plain"],
        "vs_alone": ours / alone,
        "vs_case": ours / case,
        "case_vs_alone": case / alone,
    }


def misses(row, isa):
    least = 1.0 if row.m > MOST_SKINNY_ROWS else 1.1 if row.cold else 0
    if row.vs_alone < least or row.vs_case < least:
        yield f"is under {least} times oneDNN's {'bf16' if isa in WITH_BF16 else 'fp32'} matmul"
    # On several threads the stand-alone program divides the work in its own way, so it may differ.
    if row.threads == 1 and abs(row.case_vs_alone - 1) > AGREEMENT:
        yield f"has the case onednn at {row.case_vs_alone:.2f} of the stand-alone program"
    if isa == "avx512-bf16" and row.m == 256 and row.of_peak < LEAST_SHARE_OF_AVX512_BF16_PEAK:
        yield f"is at {row.of_peak:.0%} of the peak"


def print_table(medians, isa):
    """Each cell is warm / cold."""
    columns = {
        "rate": ("GFLOP/s", ".0f"),
        "of_peak": ("Of peak", ".0%"),
        "vs_plain": ("vs `plain`", ".2f"),
        "vs_alone": (f"vs stand-alone oneDNN, {'bf16' if isa in WITH_BF16 else 'fp32'}", ".2f"),
    }
    if medians.vs_case.notna().any():
        columns["vs_case"] = ("vs the case `onednn`", ".2f")
    print("| Threads | M |", " | ".join(title for title, _ in columns.values()), "|")
    print("|---" * (2 + len(columns)) + "|")
    for (threads, m), pair in medians.groupby(["threads", "m"]):
        cells = (" / ".join(format(x, form) for x in pair[name]) for name, (_, form) in columns.items())
        print(f"| {threads} | {m} |", " | ".join(cells), "|")


@click.command(help=__doc__)
@click.option("--isa", type=click.Choice(ISAS), default=ISAS[0], help="Limits both sides.")
@click.option("--m", "heights", type=click.IntRange(1), multiple=True, default=(8, 32, 256))
@click.option("--threads", "thread_counts", type=click.IntRange(1), multiple=True, help="Default: 1 and all.")
@click.option("--turns", type=click.IntRange(1), default=11)
def main(isa, heights, thread_counts, turns):
    cpu_sets = [
        MACHINE.choose_cpus(count) for count in thread_counts or sorted({1, MACHINE.usable_cpu_count})
    ]
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "onednn_alone"), Path(__file__).with_name("onednn_alone.cpp")
        found = ONEDNN.find()
        # -L finds the C++ library that came with oneDNN.
        subprocess.run(
            ["c++", "-O2", source, f"-L{found.binaries[0].parent}", *found.flags, "-o", program], check=True
        )
        points = [(cpus, m, cold) for cpus in cpu_sets for m in heights for cold in (False, True)]
        rows = pd.DataFrame([one_turn(program, isa, *point) for _ in range(turns) for point in points])
    medians = rows.groupby(["threads", "m", "cold"]).median().reset_index()
    print_table(medians, isa)
    missed = [
        f"M = {row.m}, {'cold' if row.cold else 'warm'}, on {row.threads} thread(s) {miss}."
        for row in medians.itertuples()
        for miss in misses(row, isa)
    ]
    print("", *missed, sep="\n")
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
