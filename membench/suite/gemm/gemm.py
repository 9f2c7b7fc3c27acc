"""A bf16 product with a long K, whose next blocks are prefetched from inside the multiply loop."""

import functools
import itertools
from dataclasses import dataclass, field
from typing import Any

from membench.declare import Effort, Experiment, Point, kernels
from membench.declare.steps import Part, Phase, Plan, Step, Timings
from membench.errors import CheckFailed, Unavailable
from membench.lazy import np
from membench.schema.units import KiB, format_size
from membench.suite.gemm.common import ceilings, matrices, onednn
from membench.suite.gemm.common import gemm_kernels as native
from membench.suite.surveying import SurveyPart

_BLOCK_DEPTHS, _KEPT_PACKINGS = (256, 512), 32
_STRIP_DEPTH, _STRIP_COLUMNS = 2048, 64  # as many bytes of B as a K-block of 512 at N = 256
_SHARE_OF_L2 = 0.75  # pages do not fill a cache's sets evenly
_PEAK_BYTES = 4 * KiB  # of its operands, and of its sums
_PEAK_SECONDS = 0.001
# A product this long is bound by its multiplies: reading its operands warms it as well as running it would.
_LONG_SECONDS = 0.015
# Rough speeds, for deciding how long to measure.
_GFLOPS, _OTHER_GFLOPS = {"amx": 1000, "avx512-bf16": 200, "avx512": 70, "reference": 10}, 35
_A, _B = native.PREFETCH_A, native.PREFETCH_B | native.PREFETCH_NEXT_INTO_L1
_PREFETCH = {"plain": 0, "prefetch-a": _A, "prefetch-b": _B, "prefetch-ab": _A | _B}


class _Operands:
    """The same buffers in every case. Thread t has its own B, and columns t * n onwards of one C."""

    def __init__(self, point: Point) -> None:
        m, n, k = self.shape = point.m, point.n, point.k
        self.point = point
        self.a = point.buffer(2 * m * k)
        self.b = point.buffer_per_thread(onednn.packed_bytes(k, n))
        self.c = point.buffer(matrices.RESULT_BYTES * m * n * point.threads)
        work_bytes = max(sum(_blocking(point, depth).work_sizes("bf16")) for depth in _depths(point))
        self.work = point.buffer_per_thread(max(work_bytes, 2 * _PEAK_BYTES))
        self.cold = native.cold_phases(point, self.a, self.b, self.c, self.work)
        # Each thread reads A, then its B.
        own_b = [buffer.part(0, 2 * k * n) for buffer in self.b]
        self.reads = [Phase(list(map(kernels.read, each))) for each in ([self.a] * point.threads, own_b)]

    def c_of(self, thread: int) -> Part:
        return self.c.part(thread * self.point.n * matrices.RESULT_BYTES)

    def steps(self, blocking: native.Blocking) -> list[Step]:
        isa, elements = self.point.isa, self.point.m * self.point.n
        return [
            blocking.step(isa, "bf16", (self.a, b, self.c_of(b.owner)), work, elements)
            for b, work in zip(self.b, self.work, strict=True)
        ]

    def fill_a_and_c(self) -> None:
        self.a.array()[:] = native.operand_bytes(matrices.random_product("bf16", *self.shape), "a", "row")
        native.poison(self.c, *self.work)

    def check(self, timings: Timings) -> None:
        point, product = self.point, matrices.random_product("bf16", *self.shape)
        c = self.c.array("float32").reshape(point.m, point.threads, point.n)
        for thread in range(point.threads):
            product.check(np.roll(c[:, thread], -thread, 1), f"{point.case}'s product on thread {thread}")

    def plan(self, steps: list[Step], **fields: Any) -> Plan:
        is_long = steps[0].ops > _LONG_SECONDS * _flops_per_second(self.point)
        packings = min(3 * self.point.threads, _KEPT_PACKINGS)
        return Plan(
            [*self.cold, Phase(steps, timed=True)],
            setup=self.reads if is_long else (),
            warm_up=not is_long,
            check=self.check,
            host_bytes=matrices.product_bytes("bf16", *self.shape) + packings * self.b[0].size,
            **fields,
        )


def _b_of(shape: tuple[int, int, int], thread: int) -> Any:
    """Each thread's B is the first's with its columns rotated: one reference serves, yet a mix-up shows."""
    return np.roll(matrices.random_product("bf16", *shape).b, thread, axis=1)


@functools.lru_cache(maxsize=_KEPT_PACKINGS)
def _packed_b(shape: tuple[int, int, int], thread: int, block_k: int) -> Any:
    return native.laid_out(_b_of(shape, thread), "panels", block_k)


@dataclass(frozen=True)
class _Filling:
    """Fills the operands for one depth of K-block. Those of a point are all equal, so that the trial fills
    once and alternates the variants: the order of B's values does not change a product's speed."""

    operands: _Operands
    block_k: int = field(compare=False)

    def __call__(self) -> None:
        native.enable(self.operands.point.isa)
        self.operands.fill_a_and_c()
        for thread, buffer in enumerate(self.operands.b):
            packed = _packed_b(self.operands.shape, thread, self.block_k)
            buffer.array()[: packed.size] = packed


def _flops_per_second(point: Point) -> float:
    return 1e9 * _GFLOPS.get(point.isa, _OTHER_GFLOPS)


def _depths(point: Point) -> list[int]:
    """The K-blocks to try. All of K keeps the sums in registers, but reads B again for each row of tiles.
    Where that costs too much, the deepest block takes a strip of B at a time, and reads A again instead."""
    whole = native.round_up(point.k, 32)
    rereads_little = point.m <= native.TILE or 2 * (point.m + point.n) * point.k <= point.l2
    return sorted(
        {min(depth, whole) for depth in (*_BLOCK_DEPTHS, whole if rereads_little else _STRIP_DEPTH)}
    )


def _blocking(point: Point, block_k: int, prefetch: int = 0, hint: str = "t1") -> native.Blocking:
    blocking = native.Blocking(point.m, point.n, point.k, c_stride=point.n * point.threads)
    blocking.b_layout = native.LAYOUTS.index("panels")
    width = _STRIP_COLUMNS if _STRIP_DEPTH == block_k < point.k else point.n
    blocking.block_m, blocking.block_n, blocking.block_k = point.m, width, block_k
    blocking.block_count = -(-point.n // width)
    blocking.sub_n = native.round_up(point.n, native.TILE)
    blocking.prefetch = prefetch | (native.PREFETCH_IN_TILE if block_k >= point.k else 0)
    blocking.distance, blocking.hint = 1, native.HINTS.index(hint)
    return blocking


def plan(point: Point) -> list[Plan]:
    operands, plans = _Operands(point), []
    if other := {"upfront": _upfront, "onednn": _onednn, "peak": _peak}.get(point.case):
        return [other(point, operands)]
    cases = ("plain", "prefetch-b", "prefetch-ab") if point.case == "tuned" else (point.case,)
    for case, depth in itertools.product(cases, _depths(point)):
        for hint in ("t1",) if case == "plain" else ("t0", "t1"):
            steps = operands.steps(_blocking(point, depth, _PREFETCH[case], hint))
            name = f"k{depth}" if case == "plain" else f"k{depth}_{case.removeprefix('prefetch-')}_{hint}"
            plans.append(operands.plan(steps, prepare=_Filling(operands, depth), variant=name))
    return plans


def _upfront(point: Point, operands: _Operands) -> Plan:
    # Loads bring the lines: a CPU may drop prefetches that come in a burst.
    blocking = _blocking(point, _BLOCK_DEPTHS[0], hint="load")
    blocking.prefetch, blocking.distance = _A | _B | native.PREFETCH_PROLOGUE, point.k // blocking.block_k + 1
    most_k = (int(_SHARE_OF_L2 * point.l2) - sum(blocking.work_sizes("bf16"))) // (2 * (point.m + point.n))
    if point.k > most_k:
        fix = f"use --k {most_k // 32 * 32} or less" if most_k >= 32 else "use a smaller --m and --n"
        fix = f"at {point.m} x {point.n}, {fix}" if "k" in point.given else "choose a small --k, such as 256"
        raise Unavailable(f"upfront needs the operands to fit L2 ({format_size(point.l2)}): {fix}")
    return operands.plan(operands.steps(blocking), prepare=_Filling(operands, blocking.block_k))


def _onednn(point: Point, operands: _Operands) -> Plan:
    onednn.require_fair_race(point.machine, point.isa)
    stride, ours = point.n * point.threads, operands.steps(_blocking(point, _depths(point)[0]))
    matmuls = [onednn.Matmul(operands.a, b, operands.c_of(b.owner), stride) for b in operands.b]
    steps = [matmul.in_place_of(step) for matmul, step in zip(matmuls, ours, strict=True)]

    def prepare() -> None:
        for thread, matmul in enumerate(matmuls):
            matmul.create(point.m, _b_of(operands.shape, thread))
        operands.fill_a_and_c()

    def release() -> None:
        for matmul in matmuls:
            matmul.destroy()

    def derive(timings: Timings, thread: int) -> dict[str, Any]:
        return {"variant": matmuls[thread].implementation()}

    return operands.plan(steps, prepare=prepare, derive=derive, release=release)


def _peak(point: Point, operands: _Operands) -> Plan:
    """Both ceilings: the time to read the operands from where they are, then multiplies alone."""
    products, threads = int(_PEAK_SECONDS * _flops_per_second(point) / 2), range(point.threads)
    name = native.kernel_name("gemm_peak_bf16", point.isa)
    halves = [(work.part(0, _PEAK_BYTES), work.part(_PEAK_BYTES, _PEAK_BYTES)) for work in operands.work]
    # Wide units take some microseconds to come up to speed.
    run_up = Phase([Step(name, pair, [products // 4]) for pair in halves])
    timed = Phase([Step(name, pair, [products], ops=2 * products) for pair in halves], timed=True)

    def prepare() -> None:
        native.enable(point.isa)
        for values, sums in halves:
            values.array()[:] = matrices.random_product("bf16", 1, 1, _PEAK_BYTES // 2).a[0].view("uint8")
            native.poison(sums)

    def check(timings: Timings) -> None:
        if not all(abs(sums.array("float32")[0]) < 2 * products for _, sums in halves):
            raise CheckFailed("the peak kernel stored no sum, so its rate means nothing")

    def derive(timings: Timings, thread: int) -> dict[str, Any]:
        # The slowest thread of each read sets its time.
        read_ns = sum(np.max([timings[read, t].time_ns for t in threads], 0) for read in operands.reads)
        flops = 2 * point.m * point.n * point.k * point.threads
        return {"ops": 2 * timings[timed, thread].result.astype(np.int64), "memory_bound": flops / read_ns}

    return Plan([*operands.cold, *operands.reads, run_up, timed], prepare=prepare, check=check, derive=derive)


EXPERIMENT = Experiment(
    "gemm",
    "Does prefetching inside a bf16 GEMM hide cold operands, and how near is it to oneDNN and the peak?",
    {
        "plain": "no prefetch",
        "prefetch-a": "A is prefetched from inside the multiply loop",
        "prefetch-b": "the same for B, the weights",
        "prefetch-ab": "the same for both",
        "tuned": "prefetches only where that pays: plain, prefetch-b or prefetch-ab, chosen by a trial",
        "upfront": "A and B are brought into L2 first, inside the timed step; needs a K at which they fit",
        "onednn": "oneDNN's matmul with packed weights",
        "peak": "the multiply instruction alone; also measures the bound that reading A and B sets",
    },
    plan,
    unit="GFLOP/s",
    axes=[
        *matrices.shape_axes((8, 32, 256, 320, 512), (256,), (11008,), (40, 96, 600), ", per thread"),
        native.COLD,
    ],
    metrics=("memory_bound",),
    isas=native.BACK_ENDS,
    effort=Effort(round_seconds=0.008, most_samples=7, trial_passes=5),
    baseline={"case": "plain"},
    figure=ceilings.gemm_figure,
    meaning=ceilings.gemm_meaning,
    table=ceilings.gemm_table,
    method=3,
)
_SURVEYED = {"case": "plain,prefetch-ab,peak"}
SURVEY = SurveyPart([_SURVEYED | {"m": "8,32", "k": 4096}], smoke=_SURVEYED | {"cold": "abc"})
