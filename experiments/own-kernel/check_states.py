"""Shows that each cache state is what its name says: dependent loads see the latency of where lines are."""

import sys
from pathlib import Path

import numpy as np

import membench

LINE_BYTES, WORDS_IN_LINE = 64, 16
# (slower, faster, by at least this factor) in a buffer that fits L1.
EXPECTED = [("l2", "warm", 1.5), ("remote-dirty", "l2", 2), ("flushed", "l2", 4), ("evicted", "flushed", 0.9)]


def link_lines(arrays, n):
    starts = WORDS_IN_LINE * np.random.default_rng(0).permutation(n["lines"] // LINE_BYTES)
    arrays["lines"][starts] = np.roll(starts, -1)


chase = membench.kernel_experiment(
    Path(__file__).with_name("chase.c"), {"lines": membench.Operand(dtype="uint32")}, fill=link_lines
)
summary = membench.summarize(membench.run(chase, size="16KiB,256KiB"))
summary["ns_a_line"] = summary["value"] * LINE_BYTES / summary["size_bytes"]
table = summary.pivot_table(index="state", columns="size_bytes", values="ns_a_line", sort=False)
print("ns a line", table.round(1).to_string(), sep="\n")

small = table.iloc[:, 0]
missed = [each for each in EXPECTED if each[0] in small and small[each[0]] < each[2] * small[each[1]]]
for slower, faster, factor in missed:
    print(f"{slower} is not {factor} times as slow as {faster}")
sys.exit(1 if missed else 0)
