"""A GPU's load latency from L1 to device memory, and in shared memory."""

from __future__ import annotations

import functools

from membench.analysis.finding import GPU
from membench.analysis.levels import Level
from membench.analysis.results import Results, Unresolved
from membench.declare import Bytes, Point, Site
from membench.errors import CheckFailed, Inapplicable, Unavailable
from membench.lazy import pd
from membench.present import figures
from membench.schema.units import KiB, MiB, format_size, geometric_range
from membench.suite.gpu.common.back_end import gpu_experiment, gpu_survey
from membench.suite.gpu.common.card import Card, find_card
from membench.suite.gpu.common.device import Device, u32, u64
from membench.suite.gpu.common.sources import Source
from membench.suite.gpu.common.work import GpuPlan, Work
from membench.suite.hierarchy.common import level_findings as levels

SOURCE = Source("chase.cu")
LINE_BYTES = 128
_L1_SIZED_NODES = 4096  # no card's L1 has more lines
_THREADS = 1024


def default_sizes(_: Site) -> list[int]:
    """Closest around L2, whose far half may span less than a doubling."""
    card = find_card()
    near, far = (1 << size.bit_length() for size in (card.l2_bytes // 4, card.l2_bytes))
    sizes = [
        *geometric_range(4 * KiB, 64 * KiB),
        *geometric_range(64 * KiB, MiB, 4, KiB),
        *geometric_range(MiB, near, 1, KiB),
        *geometric_range(near, far, 8, KiB),
        *geometric_range(far, 1 << card.beyond_l2.bit_length(), 2, KiB),
    ]
    return sorted({size for size in sizes if size <= card.usable_bytes})


def plan(point: Point, card: Card) -> GpuPlan:
    shared = point.case == "shared"
    if shared and point.size > card.shared_bytes:
        raise (Unavailable if "size" in point.given else Inapplicable)(
            f"a block has at most {format_size(card.shared_bytes)} of shared memory: give a smaller --size"
        )
    stage = functools.partial(_stage, shared, point.size // LINE_BYTES)
    return GpuPlan(stage=stage, device_bytes=0 if shared else point.size, sources=[SOURCE])


def node_at(position: int, nodes: int, seed: int) -> int:
    """The cycle's permutation, as in chase.cu: a bijection of a power of two, repeated until it fits."""
    bits = (nodes - 1).bit_length()
    node = position % nodes
    while True:
        for step in range(3):
            node = (node * 0x9E3779B1 + (seed >> 8 * step)) % (1 << bits)
            node ^= node >> (bits + 1) // 2
        if node < nodes:
            return node


def _stage(shared: bool, nodes: int, device: Device, seed: int) -> Work:
    # Loads come in 32s. Fast ones must be many, since the card's timer may tick only once a microsecond.
    warm_loads, loads = (nodes + -nodes % 32, 8192) if nodes <= _L1_SIZED_NODES else (256, 4096)
    start, report = u32(0), device.allocate(3 * 8)
    cycle, laps = [u32(nodes), u32(seed), start], [u32(warm_loads), u32(loads), u64(report)]
    if shared:
        size = nodes * LINE_BYTES
        launch = device.bind(SOURCE, "chase_shared", cycle + laps, threads=_THREADS, shared_bytes=size)
    else:
        lines = u64(device.allocate(nodes * LINE_BYTES))
        device.run(SOURCE, "link", lines, u32(nodes), u32(seed))
        history = u32(min(2 * nodes, device.card.beyond_l2 // LINE_BYTES))
        launch = device.bind(SOURCE, "chase_global", [lines, *cycle, history, *laps], threads=_THREADS)
    strayed = False

    def own_timing() -> dict[str, float]:
        nonlocal strayed
        time_ns, cycles, last = device.download(report, 3, "uint64").tolist()
        start.value = (start.value + warm_loads + loads) % nodes
        strayed |= last != node_at(start.value, nodes, seed)
        return {"time_ns": time_ns, "cycles_per_load": cycles / loads}

    def check() -> None:
        if strayed:
            raise CheckFailed(f"the chase is wrong: {warm_loads + loads} loads did not end where they should")

    return Work(launch, check, bytes=loads * (4 if shared else 8), ops=loads, own_timing=own_timing)


def meaning(summary: pd.DataFrame) -> str:
    chase, shared = (summary[summary["case"] == case] for case in ("random", "shared"))
    curve = sorted(zip(chase["size_bytes"], chase["value"], strict=True))
    times = [f"{ns:.3g} ns over {format_size(size)}" for size, ns in dict(curve[:1] + curve[-1:]).items()]
    times += [f"{shared['value'].median():.3g} ns in shared memory"] if len(shared) else []
    advice = " 'membench levels' finds the cache sizes in the saved file." if len(curve) > 8 else ""
    return f"A dependent load takes {', '.join(times)}.{advice}"


def _reads_inside(results: Results, curve: levels.Curve, level: Level) -> pd.DataFrame:
    if level.name == "memory":
        return curve.inside(level, results.sweep("gpu-bandwidth", ["size_bytes"], case="read"))
    if level.name != "L2":
        raise Unresolved("The card's bandwidth is measured over all multiprocessors, and latency on one.")
    # Over all multiprocessors, L1 holds about as much as L2 does; this case goes around L1.
    reads = results.sweep("gpu-bandwidth", ["size_bytes"], case="read-l2")
    return reads[reads["size_bytes"].between(level.first_bytes, level.last_bytes)]


EXPERIMENT = gpu_experiment(
    "gpu-latency",
    "How long does a GPU thread wait for a load, from L1 to device memory?",
    {
        "random": "one thread follows a random cycle through global memory, a 128-byte line at a time",
        "shared": "the same cycle in shared memory",
    },
    plan,
    unit="ns",
    axes=[
        Bytes(
            "size",
            "Bytes that the cycle covers: a list (32KiB,8MiB) or a range (4KiB..1GiB).",
            default_sizes,
            smoke=(16 * KiB, 4 * MiB),
            least=2 * LINE_BYTES,
            most=LINE_BYTES << 31,
            per_doubling=2,
        )
    ],
    metrics=("cycles_per_load", "sm_mhz"),
    figure=lambda summary: figures.lines(summary, "size_bytes", title="GPU load latency", log_y=True),
    meaning=meaning,
)
_CARD = levels.Device("gpu-", GPU, "The driver", "The card", _reads_inside, is_gpu=True)
SURVEY = gpu_survey({}, functools.partial(levels.level_findings, device=_CARD), leads=True)
