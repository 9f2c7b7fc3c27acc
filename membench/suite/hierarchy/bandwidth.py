"""Streaming bandwidth by working-set size and thread count."""

from __future__ import annotations

from dataclasses import replace

from membench.analysis.sweeps import curve, first_configuration
from membench.declare import Effort, Experiment, Phase, Plan, Step, Threads, Timings, size_axis
from membench.declare.site import MEMORY_TO_CACHE_RATIO, Point, Site
from membench.lazy import pd
from membench.machine import Machine
from membench.present.naming import describe, which_rows
from membench.schema.units import KiB, MiB, format_size, geometric_range
from membench.suite.hierarchy.common.bandwidth_figure import bandwidth_figure
from membench.suite.hierarchy.common.bandwidth_survey import bandwidth_runs, saturation, streaming_stores
from membench.suite.hierarchy.common.streaming import LINE, OPERATIONS, Streams, expect
from membench.suite.surveying import SurveyPart

CASES = {
    "read": "load a",
    "write": "a = s",
    "write-stream": "a = s, with non-temporal stores",
    "copy": "a = b",
    "copy-stream": "a = b, with non-temporal stores",
    "scale": "a = s * b",
    "scale-stream": "a = s * b, with non-temporal stores (only if named)",
    "add": "a = b + c",
    "add-stream": "a = b + c, with non-temporal stores (only if named)",
    "triad": "a = b + s * c",
    "triad-stream": "a = b + s * c, with non-temporal stores",
    "update": "a = a + s",
    "memcpy": "the C library's memcpy",
    "memset": "the C library's memset",
}
_SETTLING_BYTES, _LEAST_SETTLING_PASSES = 128 * MiB, 6
_ON_REQUEST = ("scale-stream", "add-stream")  # the same traffic as copy-stream and triad-stream
_BY_DEFAULT_IN_MEMORY = ("scale", "add")  # STREAM reports them, but their curves are those of copy and triad
# Small arrays are passed over many times in one call, so that the call costs nothing.
_BYTES_PER_CALL = 1 * MiB


def _thread_counts(machine: Machine) -> list[int]:
    """One, the big cores of a hybrid by themselves, and every core."""
    cpus = [machine.cpu(cpu) for cpu in machine.allowed_cpus]
    biggest = max(cpu.capacity for cpu in cpus)
    return [1, len({cpu.core for cpu in cpus if cpu.capacity == biggest}), machine.core_count()]


def _sizes(site: Site) -> list[int]:
    """In fours, with one size in L1. A cache's exact size measures neither level, so it is left out."""
    last = site.beyond_caches
    sizes = [
        size for size in geometric_range(32 * KiB, max(32 * KiB, last), 0.5) if site.l1 < size <= last / 5
    ]
    return [16 * KiB, *(size for size in sizes if size != site.l2), last]


def variants(point: Point, site: Site, case: str, size: int) -> list[str]:
    """The loop shapes of native/kernels/vector/bandwidth.c that can win at this size.

    Narrower vectors can win by keeping a higher clock, or where the core splits wide ones anyway.
    They come first, before wide ones lower the clock.
    """
    if case.startswith("mem"):
        return ["libc"]
    narrow, wide = _shapes(site, case, size)
    if _may_narrow(point):
        return [*(f"{shape}_avx2" for shape in narrow), *wide]
    return list(dict.fromkeys([*wide, *narrow]))


def string_variants(point: Point, site: Site, case: str, size: int) -> list[str]:
    """x86's `rep stos` and `rep movs`. Past the caches they act as the `-stream` cases do."""
    in_l2_or_l3 = size >= site.l1 and _fits_caches(site, size)
    is_allowed = point.isa != "neon" and "isa" not in point.given
    return ["string"] if case in ("write", "copy") and in_l2_or_l3 and is_allowed else []


def _shapes(site: Site, case: str, size: int) -> tuple[list[str], list[str]]:
    """Those for 256 bits on a CPU with wider vectors, and those for the full width, always with `plain`."""
    if size < site.l1:
        if case.endswith("-stream"):
            return [], ["plain"]  # the stores go to memory, and no loop is in their way
        extras = {"write": ["ahead"], "triad": ["ahead", "unfused"]}
        return ["long"], ["plain", "long", *extras.get(case, [])]
    if size < site.l2:
        if case == "read" or case.endswith("-stream"):
            return [], ["plain", "x4"]
        return ["ahead"], ["plain", "ahead"]
    if case == "write-stream":
        return ["plain", "x4"], ["plain", "x4"]
    if case.endswith("-stream"):
        return ["plain", "x4"], ["plain", "far", "x4_far", "x4_l2"]
    # With one array, `far` is the same loop as `ahead`.
    prefetching = ["ahead", "far"] if len(OPERATIONS[case].inputs) > 1 else ["ahead"]
    if _fits_caches(site, size):
        return ["plain", "x4", "x4_l1"], ["plain", *prefetching, "x4_l1", "x4_l2"]
    return ["plain", "x4_l1"], ["plain", prefetching[-1], "x4_l2", "x8_l1"]


def _fits_caches(site: Site, size: int) -> bool:
    return size < site.beyond_caches / MEMORY_TO_CACHE_RATIO


def _settling_passes(site: Site, case: str, size: int) -> int:
    """Untimed passes for a set in L2 or L3, where one is too few.

    The clock takes milliseconds to follow the vector width, and an L3 keeps only lines that it sees reused.
    """
    if case.endswith("-stream") or size < site.l1 or not _fits_caches(site, size):
        return 0
    return max(_LEAST_SETTLING_PASSES, _SETTLING_BYTES // size // (1 if size < site.l2 else 2))


def _may_narrow(point: Point) -> bool:
    return point.isa == "avx512" and "isa" not in point.given


def streaming_plans(point: Point, case: str, size: int, site: Site, node: int | None = None) -> list[Plan]:
    """One plan for each loop shape, over `size` bytes on each of the site's CPUs."""
    settling = 0 if point.smoke else _settling_passes(site, case, size)
    # A wide fill would leave the clock low for the samples that follow it.
    width = "_sse2" if _may_narrow(point) and settling > 0 else ""
    streams = Streams(point, case, size, range(site.threads), node, width)
    threads = list(streams.threads.values())
    passes = max(1, _BYTES_PER_CALL // size)

    def variant(shape: str) -> Plan:
        kernel, moved = f"bandwidth_{case}_{shape}", passes * threads[0].traffic
        steps = [Step(kernel, each.parts, [each.length, passes], moved, moved // LINE) for each in threads]
        timed = Phase(steps, timed=True, steady=True)
        settle = [Phase([replace(step, calls=-(-settling // passes)) for step in steps])] if settling else []

        def check(timings: Timings) -> None:
            streams.check(timings, timed, kernel)
            for thread, arrays in enumerate(threads):
                if arrays.operation.in_place:
                    done, claimed = arrays.passes_in_place(), int(timings[timed, thread].calls.sum()) * passes
                    expect(done.is_integer() and done >= claimed, kernel, thread)

        setup, columns = [*streams.fills, *settle], {"isa": "libc"} if shape == "libc" else {}
        return Plan([timed], setup, streams.verify, check=check, variant=shape, columns=columns)

    shapes = variants(point, site, case, size) + string_variants(point, site, case, size)
    return [variant(shape) for shape in shapes]


def _plan(point: Point) -> list[Plan]:
    if point.case in _ON_REQUEST and "case" not in point.given:
        return []
    is_default_sweep = not point.smoke and not point.given & {"case", "size"}
    if is_default_sweep and point.case in _BY_DEFAULT_IN_MEMORY and point.size < point.beyond_caches:
        return []
    return streaming_plans(point, point.case, point.size, point)


def _meaning(summary: pd.DataFrame) -> str:
    rows = first_configuration(summary, "size_bytes", "threads")
    sentences = []
    for threads in sorted({rows["threads"].min(), rows["threads"].max()}):
        rates = curve(rows[rows["threads"] == threads], rows["case"].iloc[0], "size_bytes")
        sizes = dict.fromkeys(rates.index[[int(rates.argmax()), -1]])
        each = " each" if threads > 1 else ""
        ends = " and ".join(f"{rates[size]:.1f} GB/s over {format_size(size)}{each}" for size in sizes)
        sentences.append(f"On {describe('threads', threads)}, {rows['case'].iloc[0]} runs at {ends}.")
    return " ".join(sentences) + which_rows(rows, summary, ["case", "size_bytes", "threads"])


EXPERIMENT = Experiment(
    name="bandwidth",
    question="How fast can each level of the hierarchy be read, written and copied?",
    cases=CASES,
    plan=_plan,
    axes=[size_axis(_sizes, [16 * KiB, 256 * KiB])],
    metrics=["measured_ghz"],
    threads=Threads(default=_thread_counts),
    effort=Effort(rounds=5, round_seconds=0.0007, further_until=10),
    method=2,  # `write` and `copy` may skip the read of their destination in L2 and L3
    figure=bandwidth_figure,
    meaning=_meaning,
)
SURVEY = SurveyPart(
    bandwidth_runs, [saturation, streaming_stores], smoke={"case": "write,write-stream,read", "threads": 1}
)
