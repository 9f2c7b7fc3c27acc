"""Alternates each kernel of the experiments on costs with a plain stand-alone C loop that does the same.

Each side gives the median of all its samples, disturbed or not. Exits 1 if, by the median over the turns,
membench is more than 10% slower.
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pandas as pd

import membench
from membench.machine import read_machine
from membench.schema.units import KiB, MiB, format_cpus

SLOWEST = 1.10
FEATURES = read_machine().features
VECTOR_CASES = ["gather", "scatter"] if "avx512f" in FEATURES else []
WIDEST = 64 if "avx512f" in FEATURES else 32 if "avx2" in FEATURES else 16
# The options of each experiment, in the order of the stand-alone program's arguments.
POINTS = {
    "contention": {
        "case": ["add", "cas", "spin-lock", "mutex"],
        "sharing": ["own-line", "same-word"],
        "threads": [2],
    },
    "random-access": {
        "case": ["read", "write", "update", *VECTOR_CASES],
        "size": [16 * KiB, 512 * KiB, 256 * MiB],
    },
    "alignment": {"case": ["load", "store", "alias"], "offset": [0, 60, 4092], "width": [8, WIDEST]},
    "page-faults": {"case": ["touch", "populate", "unmap"], "pages": ["base", "huge"]},
    "sustained": {"case": ["read", "write", "copy", "mix"], "size": [256 * MiB]},
}
FURTHER_OPTIONS = {"sustained": {"duration": 0.3}}


@click.command(help=__doc__)
@click.argument("experiments", nargs=-1, type=click.Choice(list(POINTS)))
@click.option("--turns", type=click.IntRange(1), default=9)
def main(experiments, turns):
    cpus = sorted(read_machine().choose_cpus(2))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "stand_alone"), Path(__file__).with_name("stand_alone.c")
        flags = ["-O2", "-march=native", "-funroll-loops", "-fno-tree-vectorize", "-pthread"]
        subprocess.run(["cc", *flags, source, "-o", program], check=True)
        for name, _ in itertools.product(experiments or POINTS, range(turns)):
            for values in itertools.product(*POINTS[name].values()):
                arguments = [name, *map(str, values)]
                alone = subprocess.check_output(["taskset", "-c", format_cpus(cpus), program, *arguments])
                options = {"threads": 1} | FURTHER_OPTIONS.get(name, {})
                options |= dict(zip(POINTS[name], values, strict=True))
                samples = membench.run(name, cpus=cpus, rounds=1, **options)
                rows.append((" ".join(arguments), (samples.time_ns / samples.ops).median(), float(alone)))
    pairs = pd.DataFrame(rows, columns=["point", "membench_ns", "stand_alone_ns"])
    pairs["ratio"] = pairs.membench_ns / pairs.stand_alone_ns
    medians = pairs.groupby("point", sort=False).median()
    medians["holds"] = medians.ratio <= SLOWEST
    print(medians.round(2).to_string())
    sys.exit(0 if medians.holds.all() else 1)


if __name__ == "__main__":
    main()
