"""Streaming kernels and the driver's copies: their launch shapes, buffers and checks."""

import ctypes
import functools
from dataclasses import dataclass

from membench.errors import CheckFailed
from membench.suite.gemm.common.matrices import POISON_BYTE
from membench.suite.gpu.common.card import Card
from membench.suite.gpu.common.device import Device, u32, u64
from membench.suite.gpu.common.sources import Source
from membench.suite.gpu.common.work import GpuPlan, Work

VECTOR_BYTES = 16
ARRAYS = {"read": 1, "read-l2": 1, "write": 1, "copy": 2, "triad": 3, "memcpy": 2}
HOST_CASES = ("to-device-pinned", "to-host-pinned", "to-device-pageable", "to-host-pageable")

_SAMPLE_NS = 500_000  # a hundred times the cost of a launch
_MOST_COPIES = 32  # calls of the driver in one sample
_MOST_GRID_HEIGHT = 65535
_L1_BYTES_PER_CLOCK = 128
_LINK_GB_PER_S = 10  # only to size samples and estimate time
_TOTALS_BYTES = 256 * 128  # as in bandwidth.cu
_NONE_WRONG = (1 << 64) - 1


@dataclass(frozen=True)
class Sweep:
    """A launch of bandwidth.cu: in each layer of the grid, a block takes `share` vectors `passes` times."""

    threads: int
    unroll: int
    blocks: int
    share: int
    passes: int
    layers: int

    @property
    def source(self) -> Source:
        return Source.of("bandwidth.cu", THREADS=self.threads, UNROLL=self.unroll)

    @property
    def repeats(self) -> int:
        return self.passes * self.layers


CHECKS = Source.of("bandwidth.cu", THREADS=1024, UNROLL=4)


def choose_sweep(card: Card, case: str, count: int) -> Sweep:
    size = count * VECTOR_BYTES * ARRAYS[case]
    # Resident warps drift apart. Where not everything fits, the leaders would have the cache to themselves.
    in_l1 = card.multiprocessors * card.shared_bytes
    if size > (in_l1 if case == "read" else min(in_l1, card.l2_bytes)):
        threads, unroll = 256, 4 if case.startswith("read") else 1
        share = threads * unroll
        layers = min(_repeats(size, card.rated_gb_per_s), _MOST_GRID_HEIGHT)
        return Sweep(threads, unroll, -(-count // share), share, 1, layers)
    share = 32 * -(-count // (32 * card.multiprocessors))
    l1_rate = card.multiprocessors * _L1_BYTES_PER_CLOCK * card.rated_sm_mhz / 1000
    # A small array leaves threads idle, and each pass then lasts as long as one that does not.
    filling = max(size, 1024 * VECTOR_BYTES * card.multiprocessors)
    passes = _repeats(filling, l1_rate if case == "read" else l1_rate / 8)
    return Sweep(1024, 4, -(-count // share), share, passes, 1)


def plan_stream(card: Card, case: str, size: int) -> GpuPlan:
    count = size // (VECTOR_BYTES * ARRAYS.get(case, 1))
    if case in (*HOST_CASES, "memcpy"):
        stage, host_bytes = functools.partial(_stage_copy, case, count), size if case in HOST_CASES else 0
        return GpuPlan(stage=stage, device_bytes=size, host_bytes=host_bytes, sources=[CHECKS])
    sweep = choose_sweep(card, case, count)
    stage = functools.partial(_stage_kernel, case, count, sweep)
    return GpuPlan(stage=stage, device_bytes=size, sources=[CHECKS, sweep.source])


def _stage_kernel(case: str, count: int, sweep: Sweep, device: Device, seed: int) -> Work:
    reads = case.startswith("read")
    size = count * VECTOR_BYTES * ARRAYS[case]
    a = device.allocate(_TOTALS_BYTES, 0) if reads else device.allocate(count * VECTOR_BYTES, POISON_BYTE)
    b = _patterned(device, count, seed) if case != "write" else 0
    c = _patterned(device, count, ~seed) if case == "triad" else 0
    arguments = [u64(a), u64(b), u64(c), u64(count), u32(sweep.share), u32(sweep.passes), u32(seed)]
    grid = (sweep.blocks, sweep.layers)
    kernel = device.bind(sweep.source, case.replace("-", "_"), arguments, grid, sweep.threads)
    launches = 0

    def launch() -> None:
        nonlocal launches
        launches += 1
        kernel()

    def check() -> None:
        if reads:
            _check_sum(device, case, a, count, seed, launches * sweep.repeats)
        else:
            _check_pattern(device, case, a, count, seed)

    moved = size * sweep.repeats
    return Work(launch, check, moved, moved // VECTOR_BYTES, rated_gb_per_s=_rating(device.card, size))


def _stage_copy(case: str, count: int, device: Device, seed: int) -> Work:
    """The driver's copy between an array on the card and another, which may be on the host."""
    size, linked, outward = count * VECTOR_BYTES, case in HOST_CASES, case.startswith("to-host")
    on_card = _patterned(device, count, seed)
    other = device.allocate_host(size, case.endswith("pinned")) if linked else device.allocate(size)
    source, target = (on_card, other) if outward else (other, on_card)

    def check() -> None:
        if outward:
            device.fill(on_card, POISON_BYTE, size)
            device.copy(on_card, other, size)
        _check_pattern(device, case, on_card, count, seed)

    if outward:
        ctypes.memset(other, POISON_BYTE, size)
    else:
        device.copy(other, on_card, size)
        device.fill(on_card, POISON_BYTE, size)
    moved = size * ARRAYS.get(case, 1)
    calls = min(_repeats(moved, _LINK_GB_PER_S if linked else device.card.rated_gb_per_s), _MOST_COPIES)
    launch = functools.partial(_copy_repeatedly, device, target, source, size, calls)
    rated = None if linked else _rating(device.card, moved)
    return Work(launch, check, moved * calls, calls, blocks_host="pageable" in case, rated_gb_per_s=rated)


def _copy_repeatedly(device: Device, target: int, source: int, size: int, calls: int) -> None:
    for _ in range(calls):
        device.copy(target, source, size)


def _repeats(size: int, gb_per_s: float) -> int:
    return max(1, round(_SAMPLE_NS * gb_per_s / size))


def _rating(card: Card, size: int) -> float | None:
    return card.rated_gb_per_s if size >= card.beyond_l2 else None


def _patterned(device: Device, count: int, seed: int) -> int:
    address = device.allocate(count * VECTOR_BYTES)
    device.run(CHECKS, "fill", u64(address), u64(count), u32(seed))
    return address


def _check_pattern(device: Device, case: str, address: int, count: int, seed: int) -> None:
    arguments = u64(address), u64(count), u32(seed), u32(case == "triad")
    first = device.ask(CHECKS, "find_first_wrong", *arguments, initial_byte=0xFF)
    if first != _NONE_WRONG:
        raise CheckFailed(f"{case} is wrong: its output differs from byte {first * VECTOR_BYTES} on")


def _check_sum(device: Device, case: str, totals: int, count: int, seed: int, repeats: int) -> None:
    due = device.allocate(_TOTALS_BYTES, 0)
    device.run(CHECKS, "sum_pattern", u64(due), u64(count), u32(seed))
    found, once = (int(device.download(at, _TOTALS_BYTES // 4, "uint32").sum()) for at in (totals, due))
    if (found - repeats * once) % (1 << 32):
        raise CheckFailed(f"{case} is wrong: what it loaded does not add up to {repeats} times its array")
