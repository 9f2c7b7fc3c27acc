"""The GPU kernels against the driver's copy, the card's rating and cuBLAS, interleaved in one run.

    python experiments/gpu_speed.py

Exits 1 if a target is missed, and 3 without a card.
"""

import sys

import membench
from membench.errors import MembenchError
from membench.schema.units import GiB, format_size
from membench.suite.gpu.common.card import find_card

ROUNDS = 11


def report(what: str, ours: float, theirs: float, unit: str, target: float | None = None) -> bool:
    met = target is None or ours / theirs >= target
    verdict = "" if target is None else f"  target {target}: {'met' if met else 'MISSED'}"
    print(f"{what:<46} {ours:>9,.0f} / {theirs:>9,.0f} {unit:<7} = {ours / theirs:.3f}{verdict}")
    return met


def streams() -> bool:
    card = find_card()
    size = min(4 * GiB, card.usable_bytes // 2)
    samples = membench.run("gpu-bandwidth", case="read,write,copy,triad,memcpy", size=size, rounds=ROUNDS)
    rate = membench.summarize(samples).set_index("case")["value"]
    print(
        f"{card.name}, driver {samples.attrs['membench']['card']['driver']}; streams of {format_size(size)}"
    )
    met = [
        report(f"{case} / rated bandwidth", rate[case], card.rated_gb_per_s, "GB/s", target)
        for case, target in (("read", 0.88), ("write", None), ("triad", None))
    ]
    return report("copy / the driver's copy", rate["copy"], rate["memcpy"], "GB/s", 0.97) and all(met)


def gemm(dtype: str, size: int, target: float | None = None) -> bool:
    """Each case at its best distance and layout of B, against cuBLAS at its best."""
    shape = dict.fromkeys("mnk", size)
    samples = membench.run("gpu-tile-gemm", dtype=dtype, distance="2,3", cold="none", rounds=ROUNDS, **shape)
    best = membench.summarize(samples).groupby("case", sort=False)["value"].max()
    ours = best.drop("cublas")
    met = [
        report(
            f"{size}^3 {dtype} {case} / cuBLAS",
            rate,
            best["cublas"],
            "GFLOP/s",
            target if rate == ours.max() else None,
        )
        for case, rate in ours.items()
    ]
    return all(met)


if __name__ == "__main__":
    try:
        results = [
            streams(),
            gemm("bf16", 4096, 0.8),
            gemm("fp16", 4096),
            gemm("int8", 4096),
            gemm("bf16", 1024),
            gemm("bf16", 8192),
        ]
    except MembenchError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    sys.exit(0 if all(results) else 1)
