"""Checks that `membench dispatch` agrees with a stand-alone C loop, alternating the two on one CPU."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pandas as pd

import membench
from membench.suite.gemm.common.libraries import LIBXSMM, MKL

TOLERANCE = 0.25


@click.command(help=__doc__)
@click.option("--library", type=click.Choice(["libxsmm", "mkl"]), default="libxsmm")
@click.option("--turns", type=click.IntRange(1), default=9)
def main(library, turns):
    cpu = max(os.sched_getaffinity(0))
    flags = ["-DUSE_MKL", *MKL.find().flags] if library == "mkl" else LIBXSMM.find().flags
    source = Path(__file__).with_name("stand_alone.c")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "stand_alone")
        subprocess.run(["cc", "-O2", source, *flags, "-lm", "-o", program], check=True)
        for _ in range(turns):
            printed = subprocess.check_output(["taskset", "-c", str(cpu), program], text=True)
            alone = dict(line.split() for line in printed.splitlines())
            samples = membench.run("dispatch", library=library, case=list(alone), cpus=[cpu], rounds=1)
            # Disturbed samples count too, as they do in the stand-alone program.
            for case, ns in (samples.time_ns / samples.ops).groupby(samples.case).median().items():
                rows.append((case, ns, float(alone[case])))
    pairs = pd.DataFrame(rows, columns=["case", "membench_ns", "stand_alone_ns"])
    pairs["ratio"] = pairs.membench_ns / pairs.stand_alone_ns
    medians = pairs.groupby("case", sort=False).median()
    medians["agrees"] = (medians.ratio - 1).abs() <= TOLERANCE
    print(medians.round(2).to_string())
    sys.exit(0 if medians.agrees.all() else 1)


if __name__ == "__main__":
    main()
