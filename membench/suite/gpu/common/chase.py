"""The dependent chase, through global or shared memory."""

from __future__ import annotations

import functools

from membench.errors import CheckFailed
from membench.suite.gpu.common.card import Card
from membench.suite.gpu.common.device import Device, u32, u64
from membench.suite.gpu.common.sources import Source
from membench.suite.gpu.common.work import GpuPlan, Work, gpu_plan

SOURCE = Source("chase.cu")
LINE_BYTES = 128
MOST_BYTES = LINE_BYTES << 31
_L1_SIZED_NODES = 4096  # no card's L1 has more lines
_THREADS = 1024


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


def plan_chase(card: Card, shared: bool, size: int) -> GpuPlan:
    stage = functools.partial(_stage, shared, size // LINE_BYTES)
    return gpu_plan(card, stage, [SOURCE], 0 if shared else size)


def _stage(shared: bool, nodes: int, device: Device, seed: int) -> Work:
    # Loads come in 32s. Fast ones must be many, since the card's timer may tick only once a microsecond.
    warm_loads, loads = (nodes + -nodes % 32, 8192) if nodes <= _L1_SIZED_NODES else (256, 4096)
    start, report = u32(0), device.scratch()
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
