"""A bf16 product with a long K, whose next blocks are prefetched from inside the multiply loop."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from membench.declare import kernels
from membench.declare.experiment import Effort, Experiment
from membench.declare.site import Point
from membench.declare.steps import Buffer, Part, Phase, Plan, Step, Timings
from membench.errors import CheckFailed, Unavailable
from membench.lazy import np
from membench.schema.units import KiB, format_size
from membench.suite.gemm.common import gemm_kernels as native
from membench.suite.gemm.common import matrices, onednn
from membench.suite.gemm.common.ceilings import gemm_figure, gemm_meaning, gemm_table
from membench.suite.gemm.common.products import (
    COLD,
    cold_phases,
    expected_flops_per_second,
    operand_bytes,
    poison,
)
from membench.suite.surveying import SurveyPart

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BLOCK_K = 256
_SHARE_OF_L2 = 0.75  # pages do not fill a cache's sets evenly
_PEAK_BYTES = 4 * KiB  # of its operands, and of its sums
_PEAK_SECONDS = 0.001
# A product this long is bound by its multiplies: reading its operands warms it as well as running it would.
_LONG_SECONDS = 0.015
_PREFETCH_B = native.PREFETCH_B | native.PREFETCH_NEXT_INTO_L1
_PREFETCH = {
    "prefetch-a": native.PREFETCH_A,
    "prefetch-b": _PREFETCH_B,
    "prefetch-ab": native.PREFETCH_A | _PREFETCH_B,
    "upfront": native.PREFETCH_A | _PREFETCH_B | native.PREFETCH_PROLOGUE,
}


@dataclass(frozen=True)
class _Operands:
    """The same buffers in every case. Thread t has its own B, and columns t * n onwards of one C."""

    point: Point
    a: Buffer
    b: list[Buffer]
    c: Buffer
    work: list[Buffer]

    @classmethod
    def declare(cls, point: Point, work_bytes: int) -> _Operands:
        a = point.buffer(2 * point.m * point.k)
        b = point.buffer_per_thread(onednn.packed_bytes(point.k, point.n))
        c = point.buffer(matrices.RESULT_BYTES * point.m * point.n * point.threads)
        return cls(point, a, b, c, point.buffer_per_thread(max(work_bytes, 2 * _PEAK_BYTES)))

    @property
    def product(self) -> matrices.Product:
        return matrices.random_product("bf16", self.point.m, self.point.n, self.point.k)

    def c_of(self, thread: int) -> Part:
        return self.c.part(thread * self.point.n * matrices.RESULT_BYTES)

    def cold_phases(self) -> list[Phase]:
        b, work = ([(buffer, buffer.owner) for buffer in buffers] for buffers in (self.b, self.work))
        return cold_phases(self.point, {"a": [(self.a, 0)], "b": b, "c": [(self.c, 0), *work]})

    def reads(self) -> list[Phase]:
        """Each thread reads A, its B, then its room for partial sums."""
        b = [buffer.part(0, 2 * self.point.k * self.point.n) for buffer in self.b]
        return [Phase(list(map(kernels.read, each))) for each in ([self.a] * len(b), b, self.work)]

    def fill_a(self) -> None:
        self.a.array()[:] = operand_bytes(self.product, "a", "row")

    def check(self, timings: Timings) -> None:
        point = self.point
        c = self.c.array("float32").reshape(point.m, point.threads, point.n)
        for thread in range(point.threads):
            expected = replace(self.product, reference=_rotated(self.product.reference, thread))
            expected.check(c[:, thread], f"the product of {point.case} on thread {thread}")


def _rotated(matrix: NDArray[Any], thread: int) -> NDArray[Any]:
    """Each thread's B is the first's with its columns rotated: one reference serves, yet a mix-up shows."""
    return np.roll(matrix, thread, axis=1) if thread else matrix


@functools.lru_cache(maxsize=16)
def _packed_b(product: matrices.Product, thread: int) -> NDArray[Any]:
    return native.laid_out(_rotated(product.b, thread), "panels", _BLOCK_K)


def plan(point: Point) -> Plan:
    m, n, k, upfront = point.m, point.n, point.k, point.case == "upfront"
    blocking = native.Blocking(
        m,
        n,
        k,
        b_layout=native.LAYOUTS.index("panels"),
        c_stride=n * point.threads,
        block_m=m,
        block_n=n,
        block_k=_BLOCK_K,
        sub_n=native.round_up(n, native.TILE),
        block_count=1,
        prefetch=_PREFETCH.get(point.case, 0),
        # Up front, loads bring the lines: a CPU may drop prefetches that come in a burst.
        distance=-(-k // _BLOCK_K) if upfront else 1,
        hint=native.HINTS.index("load" if upfront else "t1"),
    )
    if upfront:
        _require_room_in_l2(point, sum(blocking.work_sizes("bf16")))
    operands = _Operands.declare(point, sum(blocking.work_sizes("bf16")))
    steps = [
        blocking.step(point.isa, "bf16", (operands.a, b, operands.c_of(thread)), work.part(0), m * n)
        for thread, (b, work) in enumerate(zip(operands.b, operands.work, strict=True))
    ]
    measured = {"onednn": _onednn, "peak": _peak}.get(point.case, _own)(point, operands, steps)
    flops = 0 if point.case == "peak" else 2 * m * n * k
    if flops > _LONG_SECONDS * expected_flops_per_second(point):
        measured = replace(measured, setup=operands.reads(), warm_up=False)
    return replace(
        measured,
        host_bytes=matrices.product_bytes("bf16", m, n, k) + operands.b[0].size * min(point.threads, 16),
    )


def _require_room_in_l2(point: Point, work_bytes: int) -> None:
    most_k = (int(_SHARE_OF_L2 * point.l2) - work_bytes) // (2 * (point.m + point.n))
    if point.k <= most_k:
        return
    fix = f"use --k {most_k // 32 * 32} or less" if most_k >= 32 else "use a smaller --m and --n"
    advice = f"at {point.m} x {point.n}, {fix}" if "k" in point.given else "choose a small --k, such as 256"
    raise Unavailable(f"to be fetched up front, the operands must fit L2 ({format_size(point.l2)}): {advice}")


def _own(point: Point, operands: _Operands, steps: list[Step]) -> Plan:
    def prepare() -> None:
        native.enable(point.isa)
        operands.fill_a()
        poison(operands.c, *operands.work)
        for thread, buffer in enumerate(operands.b):
            packed = _packed_b(operands.product, thread)
            buffer.array()[: packed.size] = packed

    return Plan([*operands.cold_phases(), Phase(steps, timed=True)], prepare=prepare, check=operands.check)


def _onednn(point: Point, operands: _Operands, steps: list[Step]) -> Plan:
    onednn.require_fair_race(point.machine, point.isa)
    matmuls = [
        onednn.Matmul(operands.a, b, operands.c_of(thread), point.n * point.threads)
        for thread, b in enumerate(operands.b)
    ]
    calls = [
        replace(step, kernel=matmul.kernel, pointers=[matmul.address])
        for step, matmul in zip(steps, matmuls, strict=True)
    ]

    def prepare() -> None:
        operands.fill_a()
        for thread, matmul in enumerate(matmuls):
            matmul.create(point.m, _rotated(operands.product.b, thread))
        poison(operands.c)

    def release() -> None:
        for matmul in matmuls:
            matmul.destroy()

    return Plan(
        [*operands.cold_phases(), Phase(calls, timed=True)],
        prepare=prepare,
        check=operands.check,
        derive=lambda timings, thread: {"variant": matmuls[thread].implementation()},
        release=release,
    )


def _peak(point: Point, operands: _Operands, steps: list[Step]) -> Plan:
    """Both ceilings: the time to read the operands from where they are, then multiplies alone."""
    reads = operands.reads()[:2]
    products = int(_PEAK_SECONDS * expected_flops_per_second(point) / 2)
    name = native.kernel_name("gemm_peak_bf16", point.isa)
    halves = [(work.part(0, _PEAK_BYTES), work.part(_PEAK_BYTES, _PEAK_BYTES)) for work in operands.work]
    multiplies = [Step(name, pair, [products], ops=2 * products) for pair in halves]
    timed = Phase(multiplies, timed=True)

    def prepare() -> None:
        native.enable(point.isa)
        random = matrices.random_product("bf16", 1, 1, _PEAK_BYTES // 2).a
        for values, sums in halves:
            values.array(random.dtype)[:] = random[0]
            poison(sums)

    def check(timings: Timings) -> None:
        if not all(abs(sums.array("float32")[0]) < 2 * products for _, sums in halves):
            raise CheckFailed("the peak kernel stored no sum, so its rate means nothing")

    def derive(timings: Timings, thread: int) -> dict[str, Any]:
        # The slowest thread of each read sets its time.
        read_ns = sum(np.max([timings[read, t].time_ns for t in range(point.threads)], 0) for read in reads)
        made = timings[timed, thread].result.astype(np.int64)
        return {"ops": 2 * made, "memory_bound": sum(step.ops for step in steps) / read_ns}

    # Wide units take some microseconds to come up to speed.
    run_up = Phase([replace(step, integers=[products // 4]) for step in multiplies])
    phases = [*operands.cold_phases(), *reads, run_up, timed]
    return Plan(phases, prepare=prepare, check=check, derive=derive)


EXPERIMENT = Experiment(
    "gemm",
    "Does prefetching inside a bf16 GEMM hide cold operands, and how near is it to oneDNN and the peak?",
    {
        "plain": "no prefetch",
        "prefetch-a": "the next block of A is prefetched into L2 inside the loop",
        "prefetch-b": "the same for B, the weights",
        "prefetch-ab": "the same for both",
        "upfront": "A and B are brought into L2 first, inside the timed step; needs a K at which they fit",
        "onednn": "oneDNN's matmul with packed weights",
        "peak": "the multiply instruction alone; also measures the bound that reading A and B sets",
    },
    plan,
    unit="GFLOP/s",
    axes=[
        *matrices.shape_axes((8, 32, 256, 320, 512), (256,), (11008,), (40, 96, 600), ", per thread"),
        COLD,
    ],
    metrics=("memory_bound",),
    isas=native.BACK_ENDS,
    effort=Effort(round_seconds=0.008, most_samples=7),
    baseline={"case": "plain"},
    figure=gemm_figure,
    meaning=gemm_meaning,
    table=gemm_table,
    method=2,
)
SURVEY = SurveyPart(
    [{"case": "plain,prefetch-ab,peak", "m": "8,32", "k": 4096}],
    smoke={"case": "plain,prefetch-ab,peak", "cold": "abc"},
)
