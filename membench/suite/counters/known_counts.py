"""Workloads whose event counts are known in advance, and what each counter should say about them."""

import ctypes
import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from membench.counters import watchpoint
from membench.counters.syscall import libc
from membench.declare import Point, kernels
from membench.declare.steps import Buffer, Phase, Plan, Step
from membench.schema.units import KiB, MiB

_REPEATS = 64  # so that reading the counters is a small part of what they count
_BEYOND_ANY_TLB = 16384  # pages
_PREFETCHER_REACH = 4 * KiB  # no hardware prefetcher learns much from one access in each of these
_SKIP = 37  # blocks between probes; odd, so that it visits each of a power of two

_watched_word = ctypes.c_uint64()
WATCHPOINT = watchpoint(ctypes.addressof(_watched_word))


@dataclass(frozen=True)
class Workload:
    """Thread 0 is counted; `ops` is what the expectations are relative to."""

    plan: Callable[[Point], Plan]
    threads: int = 1
    pages: str = "huge"


def _counted(step: Step, *before: Phase) -> Plan:
    return Plan([*before, Phase([step], timed=True)], may_fault=True)


def _in_l1(kernel: str, point: Point) -> Plan:
    step = kernels.per_line(kernel, point.buffer(point.l1 // 2), point.line, 0)
    return _counted(replace(step, calls=_REPEATS))


def _additions(point: Point) -> Plan:
    count = 100_000
    return _counted(replace(kernels.prefetch(point.buffer(point.line), point.line, "load", count), ops=count))


def _power_of_two(size: int) -> int:
    return 1 << size.bit_length() - 1


def _probe(point: Point, buffer: Buffer, block: int, skip: int = _SKIP) -> Step:
    """One dependent load in each block."""
    blocks = buffer.size // block
    return Step("probe", [buffer, point.buffer(8)], [blocks, block, skip % blocks], ops=blocks)


def _sparse_stores(point: Point, buffer: Buffer, gap: int) -> Step:
    """Stores with `gap` bytes between their lines, so that whole pages still spread them over the sets."""
    stride = gap + point.line
    rows = buffer.size // stride
    return Step("write_rows_plain", [buffer], [rows, 8, stride, 0], ops=rows)


def _loads_from_l2(point: Point) -> Plan:
    # A quarter of L2, but for small ones: base pages do not fill its sets evenly.
    buffer = point.buffer(_power_of_two(max(4 * point.l1, point.l2 // 4)))
    beyond_the_page = 4 * _PREFETCHER_REACH // point.line + _SKIP
    return _counted(replace(_probe(point, buffer, point.line, beyond_the_page), calls=4))


def _stores_to_l2(point: Point) -> Plan:
    buffer = point.buffer(max(4 * point.l1, point.l2 // 4))
    return _counted(replace(_sparse_stores(point, buffer, 0), calls=4))


def _loads_from_memory(point: Point) -> Plan:
    buffer = point.buffer(4 * MiB)
    return _counted(_probe(point, buffer, _PREFETCHER_REACH), Phase([kernels.flush(buffer, point.line)]))


def _stream_from_memory(point: Point) -> Plan:
    buffer = point.buffer(MiB)
    # The gap leaves the prefetchers time to get ahead of the loads.
    loads = kernels.prefetch(buffer, point.line, "load", 40)
    return _counted(loads, Phase([kernels.flush(buffer, point.line)]))


def _loads_from_a_peer(point: Point) -> Plan:
    buffer = point.buffer(_power_of_two(point.l2 // 2), owner=1)
    return _counted(_probe(point, buffer, _PREFETCHER_REACH), Phase({1: kernels.dirty(buffer, point.line)}))


def _stores_to_a_peer(point: Point) -> Plan:
    stores = _sparse_stores(point, point.buffer(2 * MiB, owner=1), _PREFETCHER_REACH)
    return _counted(stores, Phase({1: stores}))


def _on_many_pages(access: Callable[[Point, Buffer, int], Step], point: Point) -> Plan:
    page = point.machine.page_bytes
    return _counted(access(point, point.buffer(_BEYOND_ANY_TLB * page), page))


def _fresh_pages(point: Point) -> Plan:
    pages, page = 256, point.machine.page_bytes
    buffer = point.buffer(pages * page)

    def discard() -> None:
        libc.madvise(ctypes.c_void_p(buffer.address), ctypes.c_size_t(buffer.size), mmap.MADV_DONTNEED)

    touch = Step("touch", [buffer], [buffer.size, page], ops=pages)
    return replace(_counted(touch), prepare=discard, warm_up=False, samples=1)


def _on_the_watched_word(kernel: str, point: Point) -> Plan:
    return _counted(Step(kernel, [lambda: ctypes.addressof(_watched_word)], [8, 8, 0], ops=1, calls=20))


_HINTS = ("t0", "t1", "nta", "write")
WORKLOADS = {
    "dependent additions": Workload(_additions),
    "loads from L1": Workload(partial(_in_l1, "prefetch_load")),
    "stores to L1": Workload(partial(_in_l1, "dirty")),
    **{f"prefetches ({hint})": Workload(partial(_in_l1, f"prefetch_{hint}")) for hint in _HINTS},
    "loads from L2": Workload(_loads_from_l2),
    "stores to L2": Workload(_stores_to_l2),
    "loads from memory": Workload(_loads_from_memory),
    "a stream from memory": Workload(_stream_from_memory),
    "loads of a peer's dirty lines": Workload(_loads_from_a_peer, threads=2),
    "stores to a peer's dirty lines": Workload(_stores_to_a_peer, threads=2),
    "loads from many pages": Workload(partial(_on_many_pages, _probe), pages="base"),
    "stores to many pages": Workload(partial(_on_many_pages, _sparse_stores), pages="base"),
    "touches of fresh pages": Workload(_fresh_pages, pages="base"),
    "stores to a watched word": Workload(partial(_on_the_watched_word, "dirty")),
    "loads of a watched word": Workload(partial(_on_the_watched_word, "prefetch_load")),
}


@dataclass(frozen=True)
class Expectation:
    """From `low` to `high` counts for each operation of `workload`, and next to none in `control`.

    Without the control, a wrong code that counts every load would pass for a cache miss.
    """

    workload: str
    low: float
    high: float
    control: str | None = "loads from L1"


MOST_IN_CONTROL = 0.1
_EACH, _MOST, _MANY = (0.95, 1.15), (0.6, 1.3), (0.2, 1.5)

EXPECTATIONS = {
    WATCHPOINT: Expectation("stores to a watched word", 1, 1, "loads of a watched word"),
    "page-faults": Expectation("touches of fresh pages", 1, 1.05),
    "cycles": Expectation("dependent additions", 0.95, 2.1, None),
    "all_loads": Expectation("loads from L1", *_EACH, "dependent additions"),
    "all_stores": Expectation("stores to L1", *_EACH),
    "l1_hit": Expectation("loads from L1", *_EACH, "dependent additions"),
    "l1_miss": Expectation("loads from L2", *_MOST),
    "l2_hit": Expectation("loads from L2", *_MOST),
    "l2_miss": Expectation("loads from memory", *_MOST, "loads from L2"),
    "l3_miss": Expectation("loads from memory", *_MOST, "loads from L2"),
    # Prefetches count too, and the adjacent line is often fetched with the one asked for.
    "llc_miss": Expectation("loads from memory", 0.6, 3, "loads from L2"),
    "llc_loads_generic": Expectation("loads from memory", *_MOST),
    "llc_load_misses_generic": Expectation("loads from memory", *_MOST),
    "xsnp_fwd": Expectation("loads of a peer's dirty lines", *_MOST, "loads from memory"),
    "read_hitm": Expectation("loads of a peer's dirty lines", *_MOST, "loads from memory"),
    "rfo_hitm": Expectation("stores to a peer's dirty lines", *_MOST, "stores to L2"),
    "any_hitm": Expectation("stores to a peer's dirty lines", *_MOST, "stores to L2"),
    "rfo_miss": Expectation("stores to a peer's dirty lines", *_MOST, "stores to L2"),
    "rfo_hit": Expectation("stores to L2", *_MOST, "stores to L1"),
    "rfo_all": Expectation("stores to L2", *_MOST, "stores to L1"),
    "l1d_hwpf_miss": Expectation("a stream from memory", *_MANY, "dependent additions"),
    "l2_hwpf_miss": Expectation("a stream from memory", *_MANY),
    "hwpf_l2": Expectation("a stream from memory", *_MANY),
    "swpf_any": Expectation("prefetches (t0)", *_EACH),
    "swpf_t0": Expectation("prefetches (t0)", *_EACH, "prefetches (nta)"),
    "swpf_t1_t2": Expectation("prefetches (t1)", *_EACH, "prefetches (nta)"),
    "swpf_nta": Expectation("prefetches (nta)", *_EACH, "prefetches (t0)"),
    "swpf_w": Expectation("prefetches (write)", *_EACH, "prefetches (t0)"),
    "dtlb_load_walk": Expectation("loads from many pages", *_MOST),
    "dtlb_store_walk": Expectation("stores to many pages", *_MOST, "stores to L1"),
}
