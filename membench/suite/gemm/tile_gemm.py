"""A product of small tiles inside two levels of blocks, in any layout, prefetching some K-blocks ahead."""

from itertools import pairwise
from typing import Any

from membench.analysis.finding import ADVICE, HARMLESS, LEAST_GAIN, Chart, Finding, rule
from membench.analysis.ratios import ratio
from membench.analysis.results import USE_SURVEY_POINTS, Results, Unresolved, ratio_points, require_trusted
from membench.analysis.sweeps import where
from membench.declare import Count, Effort, Experiment, Phase, Plan, Point, Timings
from membench.errors import Unavailable
from membench.schema.units import counted
from membench.suite.gemm.common import gemm_kernels as native
from membench.suite.gemm.common import matrices
from membench.suite.gemm.common.distance import distance_figure, distance_meaning
from membench.suite.surveying import SurveyPart


def _blocking(point: Point, first_block: int, end_block: int) -> native.Blocking:
    as_given = ("m", "n", "k", "block_m", "block_n", "block_k", "sub_m", "sub_n", "distance")
    panels = native.PREFETCH_A | native.PREFETCH_B | native.PREFETCH_PROLOGUE
    return native.Blocking(
        **{name: point.values[name] for name in as_given},
        **{name: native.LAYOUTS.index(point.values[name]) for name in ("a_layout", "b_layout", "c_layout")},
        c_stride=point.n if point.c_layout == "row" else point.m,
        initial=point.c_initial,
        first_block=first_block,
        block_count=end_block - first_block,
        prefetch=panels | native.PREFETCH_C * (point.prefetch_c == "yes"),
        hint=native.HINTS.index(point.hint),
    )


def _shares(point: Point) -> list[tuple[native.Blocking, int]]:
    """Each thread's run of blocks, counted along the rows of C, and the elements of C in it."""
    across = -(-point.n // point.block_n)
    blocks = across * -(-point.m // point.block_m)
    if blocks < point.threads:
        raise Unavailable(
            f"{point.m} x {point.n} is {blocks} block(s), too few for {point.threads} threads: "
            "raise --m or --n, or lower --block-m or --block-n"
        )

    def elements_before(block: int) -> int:
        row = min(block // across * point.block_m, point.m)
        return row * point.n + min(point.block_m, point.m - row) * (block % across) * point.block_n

    runs = pairwise(blocks * thread // point.threads for thread in range(point.threads + 1))
    return [(_blocking(point, *run), elements_before(run[1]) - elements_before(run[0])) for run in runs]


def plan(point: Point) -> Plan:
    dtype, m, n, k = point.dtype, point.m, point.n, point.k
    isa, shares = native.back_end_for(point.isa, dtype), _shares(point)
    strip = k * matrices.ELEMENT_BYTES[dtype]
    a = point.buffer(m * strip)
    b = point.buffer(n * (native.round_up(strip, 4) if point.b_layout == "vnni" else strip))
    c = point.buffer(m * n * matrices.RESULT_BYTES)
    work = point.buffer_per_thread(sum(shares[0][0].work_sizes(dtype)))
    steps = [
        blocking.step(isa, dtype, (a, b, c), room, elements)
        for (blocking, elements), room in zip(shares, work, strict=True)
    ]

    def prepare() -> None:
        native.enable(isa)
        product = matrices.random_product(dtype, m, n, k)
        a.array()[:] = native.operand_bytes(product, "a", point.a_layout)
        b.array()[:] = native.operand_bytes(product, "b", point.b_layout)
        native.poison(c, *work)

    def check(timings: Timings) -> None:
        order: Any = "C" if point.c_layout == "row" else "F"
        result = c.array(matrices.result_type(dtype)).reshape((m, n), order=order)
        what = f"the {dtype} product (A {point.a_layout}, B {point.b_layout}, C {point.c_layout})"
        matrices.random_product(dtype, m, n, k).check(result, what, point.c_initial)

    return Plan(
        [*native.cold_phases(point, a, [b], c, work), Phase(steps, timed=True)],
        prepare=prepare,
        check=check,
        columns={"isa": isa},
        host_bytes=matrices.product_bytes(dtype, m, n, k) + a.size + b.size,
    )


def _block_axis(name: str, meaning: str, default: int, smoke: int, multiple: int = native.TILE) -> Count:
    text = f"{meaning}; a multiple of {multiple}."
    return Count(name, text, (default,), (smoke,), least=multiple, most=8192, multiple=multiple)


@rule("prefetch-distance", ADVICE, "Prefetch distance", "tile-gemm")
def _prefetch_distance(finding: Finding, results: Results) -> None:
    cold = tuple(set(results.points("tile-gemm").get("cold", ())) - {"none"})
    points = results.sweep("tile-gemm", ["distance"], cold=cold)
    finding.rests_on(points)
    if points["distance"].iloc[0] != 0 or len(points) < 2:
        raise Unresolved("It needs a cold product at distance 0 and at others.", USE_SURVEY_POINTS)
    gains = {int(row["distance"]): ratio(row, points.iloc[0]) for _, row in points.iloc[1:].iterrows()}
    drawn = ratio_points(gains, points, "distance", "times as fast as no prefetch")
    finding.chart = Chart(drawn, "distance", x_label="K-blocks ahead", limit=1)
    require_trusted(points.iloc[:1])
    require_trusted(points, share=0.75)
    best = max(gains.values(), key=lambda gain: gain.value)
    shape = " x ".join(str(points[side].iloc[0]) for side in "mnk" if side in points)
    # The nearest distance that is about as good as the best keeps the fewest lines waiting in the cache.
    for distance, gain in gains.items():
        if gain.low > 1 and gain.value >= max(LEAST_GAIN, best.value / LEAST_GAIN):
            require_trusted(where(points, distance=distance))
            finding.mark((distance, distance))
            finding.resolve(
                f"{counted(distance, 'K-block')} ahead, {gain.value:.2f} times as fast",
                f"A {shape} product on cold operands runs {gain} times as fast as with no prefetch.",
                distance=distance,
                speedup=gain.value,
            )
            return
    detail = f"At its best distance, a cold {shape} product runs {best} times as fast as with no prefetch."
    if not all(gain.value < LEAST_GAIN and gain.high < HARMLESS for gain in gains.values()):
        raise Unresolved(f"{detail} The intervals show neither a gain nor its absence.")
    finding.resolve("none helps a cold tile GEMM", detail, distance=None, speedup=best.value)


EXPERIMENT = Experiment(
    "tile-gemm",
    "How far ahead should a blocked GEMM prefetch, for each layout of its operands?",
    {"blocked": "tiles inside sub-blocks inside blocks; threads take equal runs of blocks"},
    plan,
    unit="GFLOP/s",
    axes=[
        # No stride is a power of two, whose cache conflicts would hide what prefetching does.
        *matrices.shape_axes((64,), (640,), (4160,), smoke=(70, 96, 300)),
        *matrices.tile_axes(hints=("t1", "t0", "t2", "nta")),
        native.COLD,
        _block_axis("block-m", "Rows of a block", 64, 64),
        _block_axis("block-n", "Columns of a block", 128, 64),
        _block_axis("block-k", "Depth of a K-block", 128, 64, multiple=16),
        _block_axis("sub-m", "Rows of a sub-block", 64, 32),
        _block_axis("sub-n", "Columns of a sub-block", 64, 32),
    ],
    isas=native.BACK_ENDS,
    effort=Effort(rounds=15, round_seconds=0.01, most_samples=7),
    baseline={"distance": 0},
    figure=distance_figure,
    meaning=distance_meaning,
    method=2,
)
SURVEY = SurveyPart(
    [{"m": 32, "k": 2048, "b_layout": "vnni", "cold": "abc", "distance": "0,1,2,3,6"}],
    [_prefetch_distance],
    smoke={"b_layout": "vnni", "cold": "abc"},
)
