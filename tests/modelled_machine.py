"""Samples of a made-up machine whose answers are known, for the tests of findings and the report."""

import numpy as np
import pandas as pd

from membench.schema.units import KiB, MiB, geometric_range

CACHES = {1: 32 * KiB, 2: 1 * MiB, 3: 16 * MiB}
_REPORTED = [{"level": level, "size_bytes": size, "line_bytes": 64} for level, size in CACHES.items()]
SIDECAR = {"machine": {"caches": _REPORTED}}


def samples_of(experiment, unit, points, rounds=9, noise=0.02, **fixed):
    """`points`: (columns, true value) each. One sample per round, off by a seeded factor."""
    frame = pd.DataFrame([columns | {"true": value} for columns, value in points])
    frame = frame.merge(pd.DataFrame({"round_id": range(rounds)}), how="cross")
    value = frame.pop("true") * np.exp(np.random.default_rng(0).normal(0, noise, len(frame)))
    common = {"schema": 1, "method": 1, "run": "one", "host": "alpha", "cpu_model": "Modelled CPU"}
    common |= {"experiment": experiment, "size_bytes": 4096, "threads": 1, "pages": "huge", "isa": "avx2"}
    common |= {"sample_id": 0, "thread": 0, "cpu": 0, "start_ns": 0, "bytes": 10**6, "ops": 10**6}
    common |= {"time_ns": value * 1e6 if unit == "ns" else 1e6 / value, "unit": unit, "warnings": "ok"}
    frame = frame.assign(**{name: cell for name, cell in common.items() if name not in frame} | fixed)
    frame.attrs["membench"] = SIDECAR
    return frame


def by_level(size, values):
    return values[sum(size > capacity for capacity in CACHES.values())]


def latency(largest=512 * MiB, experiment="latency", **options):
    sizes = geometric_range(4 * KiB, largest, per_doubling=4)
    points = [({"pages": "huge", "size_bytes": size}, by_level(size, [1, 4, 15, 90])) for size in sizes]
    points += [({"pages": "base", "size_bytes": largest}, 1.5 * points[-1][1])]
    return samples_of(experiment, "ns", points, case="random", **options)


def bandwidth(limit=100, stream=30, **options):
    rates = {"read": [250, 120, 50, 20], "write": [200, 90, 40, 15], "write-stream": [stream] * 4}
    points = [
        ({"case": case, "threads": 1, "size_bytes": size}, by_level(size, values))
        for case, values in rates.items()
        for size in geometric_range(8 * KiB, 256 * MiB)
    ]
    points += [
        ({"case": "read", "threads": threads, "size_bytes": 256 * MiB // threads}, min(20 * threads, limit))
        for threads in (2, 3, 4, 6, 8, 16)
    ]
    return samples_of("bandwidth", "GB/s", points, **options)


def tlb(**options):
    points = [
        ({"case": case, "size_bytes": size}, 1 + spread * (2 * (size > 256 * KiB) + 8 * (size > 8 * MiB)))
        for case, spread in (("packed", 0), ("spread", 1))
        for size in geometric_range(32 * KiB, 64 * MiB)
    ]
    return samples_of("tlb", "ns", points, pages="base", **options)


def parallelism(**options):
    points = [({"chains": chains}, 90 / min(chains, 12)) for chains in (1, 2, 4, 8, 16, 32)]
    fixed = {"case": "random", "size_bytes": 256 * MiB, "extra_axes": "chains"}
    return samples_of("parallelism", "ns", points, **fixed | options)


def core_to_core(cpus=8, far=80, **options):
    points = [
        ({"from_cpu": a, "to_cpu": b}, 20 if a // 4 == b // 4 else far)
        for a in range(cpus)
        for b in range(cpus)
        if a != b
    ]
    return samples_of("core-to-core", "ns", points, case="cas", **options)


def cross_core_write(cross=40, **options):
    points = [({"case": "local"}, 120), ({"case": "cross"}, cross)]
    return samples_of("cross-core-write", "GB/s", points, store="plain", **options)


def numa(**options):
    points = [({"cpu_node": a, "memory_node": b}, 90 + 45 * abs(a - b)) for a in (0, 1) for b in (0, 1, 2)]
    return samples_of("numa", "ns", points, case="latency", **options)


def interleave_write(padding=128, slice_width=2 * KiB, **options):
    points = [
        (
            {"case": case, "rows": rows, "width_bytes": width, "size_bytes": rows * width},
            100 / (5 if case == "interleaved" and width < safe else 1),
        )
        for rows, safe in ((1, padding), (256, slice_width))
        for width in geometric_range(8, 8 * KiB)
        for case in ("partitioned", "interleaved")
    ]
    return samples_of("interleave-write", "GB/s", points, store="plain", **options)


def prefetch(**options):
    """A burst seems fastest, but most of its lines never arrive."""
    gaps = {0: (40, 0.3), 4: (26, 0.8), 8: (24, 0.97), 16: (23, 1), 32: (12, 1)}
    points = [({"gap": gap, "resident": resident}, rate) for gap, (rate, resident) in gaps.items()]
    return samples_of("prefetch", "GB/s", points, case="t1", source="memory", **options)


def tile_gemm(cold=(50, 55, 78, 80, 79), **options):
    points = [
        ({"cold": state, "distance": distance}, rate)
        for state, rates in (("none", [100] * 5), ("ab", cold))
        for distance, rate in enumerate(rates)
    ]
    return samples_of("tile-gemm", "GFLOP/s", points, case="tiled", m=32, n=256, k=4096, **options)


def contention(shared=40, **options):
    points = [
        ({"sharing": sharing, "threads": threads, "fairness": 0.5 + 1 / threads}, time)
        for threads in (2, 4)
        for sharing, time in (("own-line", 5), ("same-word", shared * threads / 4))
    ]
    fixed = {"case": "add", "extra_axes": "sharing", "extra_metrics": "fairness"}
    return samples_of("contention", "ns", points, **fixed | options)


def random_access(**options):
    points = [({"size_bytes": size}, by_level(size, [0.2, 0.6, 2, 8])) for size in (16 * KiB, 256 * MiB)]
    return samples_of("random-access", "ns", points, **{"case": "read"} | options)


def alignment(**options):
    spans = {0: (1, 1), 60: (2, 1), 2048: (1, 1), 4092: (2, 2)}
    times = {"load": [1, 2, 1, 7], "store": [1, 3, 1, 30], "alias": [4, 2, 1, 7]}
    points = [
        ({"case": case, "offset_bytes": offset, "lines_touched": lines, "pages_touched": pages}, time)
        for case, of_case in times.items()
        for (offset, (lines, pages)), time in zip(spans.items(), of_case, strict=True)
    ]
    fixed = {"width_bytes": 8, "extra_axes": "offset_bytes", "extra_metrics": "lines_touched;pages_touched"}
    return samples_of("alignment", "ns", points, **fixed | options)


def page_faults(**options):
    points = [
        ({"pages": "base", "page_bytes": 4 * KiB}, 1000),
        ({"pages": "huge", "page_bytes": 2 * MiB}, 64_000),
    ]
    return samples_of(
        "page-faults", "ns", points, case="touch", size_bytes=2 * MiB, extra_metrics="page_bytes", **options
    )


def whole_survey(**options):
    makers = (latency, bandwidth, tlb, parallelism, core_to_core, cross_core_write, numa)
    makers += (contention, random_access, alignment, page_faults)
    frames = [make(**options) for make in (*makers, interleave_write, prefetch, tile_gemm)]
    return {frame["experiment"].iloc[0]: frame for frame in frames}
