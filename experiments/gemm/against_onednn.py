"""Races `membench gemm` against oneDNN, and prints the ratios as a Markdown table.

A ratio to the case `onednn` is membench's own: it pairs neighbouring rounds that met the same conditions,
over all the turns. Each turn is a new run, with a new trial of the blockings.

oneDNN also runs as a stand-alone program with its own threads and memory, to show that the case does not slow
it. Two programs cannot be paired, so that column divides the fastest calls of each. Without bf16
instructions, oneDNN emulates bf16 slowly, and the only rival is the stand-alone program's fp32 matmul.

Exit status 1: `tuned` is under 1.0 of the case `onednn`, or that is under 0.95 of the program on one thread.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pandas as pd

import membench
from membench.analysis.ratios import ratios
from membench.analysis.summary import summary_with_rounds
from membench.machine import read_machine
from membench.suite.gemm.common.gemm_kernels import BACK_ENDS
from membench.suite.gemm.common.libraries import ONEDNN

N, K, CALLS = 256, 11008, 25
LEAST_SHARE_OF_PROGRAM = 0.95
MACHINE = read_machine()
ISAS = [isa for isa, needs in BACK_ENDS.items() if MACHINE.features.issuperset(needs) and isa != "reference"]
WITH_BF16 = ("amx", "avx512-bf16", "neon-bf16")
ONEDNN_LIMITS = {"avx512-bf16": "AVX512_CORE_BF16", "avx512": "AVX512_CORE", "avx2": "AVX2"}


def build_program(folder):
    program, found = Path(folder, "onednn_alone"), ONEDNN.find()
    source = Path(__file__).with_name("onednn_alone.cpp")
    # -L finds the C++ library that came with oneDNN.
    command = ["c++", "-O2", source, f"-L{found.binaries[0].parent}", *found.flags, "-o", program]
    subprocess.run(command, check=True)
    return program


def fastest_alone(program, isa, cpus, m, cold):
    environment = os.environ | {"OMP_NUM_THREADS": str(len(cpus)), "OMP_PROC_BIND": "true"}
    if isa in ONEDNN_LIMITS:
        environment["ONEDNN_MAX_CPU_ISA"] = ONEDNN_LIMITS[isa]
    dtype, state = "bf16" if isa in WITH_BF16 else "f32", "warm" if cold == "none" else "cold"
    command = ["taskset", "-c", ",".join(map(str, cpus)), program, m, N * len(cpus), K, dtype, state, CALLS]
    return float(subprocess.check_output(list(map(str, command)), env=environment, timeout=120).split()[0])


def fastest_calls(samples):
    """GFLOP/s by case."""
    calls = samples.assign(end_ns=samples.start_ns + samples.time_ns)
    calls = calls.groupby(["case", "run", "round_id", "sample_id"])
    return (calls.ops.sum() / (calls.end_ns.max() - calls.start_ns.min())).groupby("case").max()


def race(program, isa, cpus, m, cold, turns):
    """Prints one row of the table, and returns whether it meets the targets."""
    has_case = isa == ISAS[0] and isa in WITH_BF16
    cases = ["tuned", "prefetch-ab", "peak", *["onednn"] * has_case]
    runs, alone = [], 0
    for _ in range(turns):
        runs.append(membench.run("gemm", case=cases, m=m, n=N, k=K, cold=cold, cpus=cpus, isa=isa, rounds=12))
        alone = max(alone, fastest_alone(program, isa, cpus, m, cold))
    samples = pd.concat(runs, ignore_index=True)
    points = {row["case"]: row for _, row in summary_with_rounds(samples).iterrows()}
    fastest = fastest_calls(samples) / alone
    pairs = [("tuned", "peak"), *[("tuned", "onednn"), ("prefetch-ab", "onednn")] * has_case]
    of_peak, *gains = ratios((points[above], points[below]) for above, below in pairs).itertuples()
    cells = [len(cpus), m, "warm" if cold == "none" else "cold", f"{points['tuned']['value']:.0f}"]
    cells += [f"{of_peak.value:.0%}"]
    cells += [f"{gain.value:.2f} ({gain.low:.2f} to {gain.high:.2f})" for gain in gains] or ["", ""]
    cells += [" / ".join(f"{fastest[case]:.2f}" for case in ("tuned", "onednn") if case in cases)]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    # On several threads the program divides the work in its own way, so it may differ.
    return not has_case or (
        gains[0].value >= 1 and (len(cpus) > 1 or fastest["onednn"] >= LEAST_SHARE_OF_PROGRAM)
    )


@click.command(help=__doc__)
@click.option("--isa", type=click.Choice(ISAS), default=ISAS[0], help="Limits both sides.")
@click.option("--m", "heights", type=click.IntRange(1), multiple=True, default=(8, 32, 256))
@click.option("--threads", "thread_counts", type=click.IntRange(1), multiple=True, help="Default: 1 and all.")
@click.option("--turns", type=click.IntRange(1), default=5)
def main(isa, heights, thread_counts, turns):
    titles = ["Threads", "M", "Operands", "GFLOP/s", "Of peak", "`tuned` vs `onednn`"]
    titles += ["`prefetch-ab` vs `onednn`", "`tuned` / `onednn` vs stand-alone"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    with tempfile.TemporaryDirectory() as folder:
        program = build_program(folder)
        met = [
            race(program, isa, MACHINE.choose_cpus(threads), m, cold, turns)
            for threads in thread_counts or sorted({1, MACHINE.usable_cpu_count})
            for m in heights
            for cold in ("none", "abc")
        ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
