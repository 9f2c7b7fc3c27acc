"""Streaming kernels and the driver's copies: their launch shapes, buffers and checks."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass

from membench.errors import CheckFailed
from membench.suite.gemm.common.matrices import POISON_BYTE
from membench.suite.gpu.common.card import Card
from membench.suite.gpu.common.device import Device, u32, u64
from membench.suite.gpu.common.sources import Source
from membench.suite.gpu.common.work import GpuPlan, Work, gpu_plan

VECTOR_BYTES = 16
MOST_BYTES = 1 << 40
ARRAYS = {"read": 1, "read-l2": 1, "write": 1, "copy": 2, "triad": 3, "memcpy": 2}
HOST_CASES = ("to-device-pinned", "to-host-pinned", "to-device-pageable", "to-host-pageable")

_SAMPLE_NS = 500_000  # a hundred times the cost of a launch
_MOST_COPIES = 32  # calls of the driver in one sample
_MOST_GRID_HEIGHT = 65535
_L1_BYTES_PER_CLOCK = 128
_LINK_GB_PER_S = 10  # only to size samples and estimate time
_TOTALS_WORDS = 256 * 32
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
    if case in HOST_CASES:
        stage = functools.partial(_stage_transfer, case, count)
        return gpu_plan(card, stage, [CHECKS], size, host_bytes=size)
    if case == "memcpy":
        return gpu_plan(card, functools.partial(_stage_memcpy, count), [CHECKS], size)
    sweep = choose_sweep(card, case, count)
    stage = functools.partial(stage_kernel, case, count, sweep)
    return gpu_plan(card, stage, [CHECKS, sweep.source], size)


def stage_kernel(case: str, count: int, sweep: Sweep, device: Device, seed: int) -> Work:
    reads = case.startswith("read")
    size = count * VECTOR_BYTES * ARRAYS[case]
    a = device.scratch() if reads else device.allocate(count * VECTOR_BYTES, POISON_BYTE)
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
            _check_sum(device, case, count, seed, launches * sweep.repeats)
        else:
            _check_pattern(device, case, a, count, seed)

    if reads:
        device.fill(a, 0, 4 * _TOTALS_WORDS)
    moved = size * sweep.repeats
    return Work(launch, check, moved, moved // VECTOR_BYTES, rated_gb_per_s=_rating(device.card, size))


def _stage_memcpy(count: int, device: Device, seed: int) -> Work:
    size = count * VECTOR_BYTES
    source, target = _patterned(device, count, seed), device.allocate(size, POISON_BYTE)
    calls = min(_repeats(2 * size, device.card.rated_gb_per_s), _MOST_COPIES)
    return Work(
        functools.partial(_copy_repeatedly, device, target, source, size, calls),
        lambda: _check_pattern(device, "memcpy", target, count, seed),
        bytes=2 * size * calls,
        ops=calls,
        rated_gb_per_s=_rating(device.card, 2 * size),
    )


def _stage_transfer(case: str, count: int, device: Device, seed: int) -> Work:
    size, pinned, to_host = count * VECTOR_BYTES, case.endswith("pinned"), case.startswith("to-host")
    on_card, on_host = _patterned(device, count, seed), device.allocate_host(size, pinned)
    if to_host:
        ctypes.memset(on_host, POISON_BYTE, size)
    else:
        device.copy(on_host, on_card, size)
        device.fill(on_card, POISON_BYTE, size)
        device.wait()

    def check() -> None:
        if to_host:
            device.fill(on_card, POISON_BYTE, size)
            device.copy(on_card, on_host, size)
        _check_pattern(device, case, on_card, count, seed)

    target, source = (on_host, on_card) if to_host else (on_card, on_host)
    calls = min(_repeats(size, _LINK_GB_PER_S), _MOST_COPIES)
    launch = functools.partial(_copy_repeatedly, device, target, source, size, calls)
    return Work(launch, check, bytes=size * calls, ops=calls, blocks_host=not pinned)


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


def _check_sum(device: Device, case: str, count: int, seed: int, repeats: int) -> None:
    def take_total() -> int:
        total = int(device.download(device.scratch(), _TOTALS_WORDS, "uint32").sum())
        device.fill(device.scratch(), 0, 4 * _TOTALS_WORDS)
        return total

    found = take_total()
    device.run(CHECKS, "sum_pattern", u64(device.scratch()), u64(count), u32(seed))
    if (found - repeats * take_total()) % (1 << 32):
        raise CheckFailed(f"{case} is wrong: what it loaded does not add up to {repeats} times its array")
