"""Storing a GEMM's tile-ordered fp32 result into its output matrix."""

from functools import partial

from membench.declare import Axis, Count, Effort, Experiment, Phase, Plan, Point, Step, Threads, Timings
from membench.declare.kernels import dirty
from membench.errors import CheckFailed
from membench.lazy import Array, np
from membench.present import figures
from membench.suite.sharing.common.ring import COHERENCE_COUNTERS, TOTAL_RATE
from membench.suite.sharing.common.slices import ROWS, lay_out, recovery
from membench.suite.surveying import SurveyPart

ELEMENT_BYTES = 4
TILES = {"rows": None, "16x16": 16, "32x32": 32}


def plan(point: Point) -> Plan:
    rows, cols, side = point.rows, point.cols, TILES[point.order]
    tile_rows, tile_cols = (side, side) if side else (rows, cols)
    width = cols * ELEMENT_BYTES
    outputs, stride = lay_out(point, rows, width)
    results = point.buffer_per_thread(rows * width)
    shape = [rows, cols, stride // ELEMENT_BYTES, tile_rows, tile_cols]
    steps = [
        Step(f"copy_out_{point.store}", [output, result], shape, bytes=2 * result.size, ops=rows * cols)
        for output, result in zip(outputs, results, strict=True)
    ]

    def prepare() -> None:
        for thread, (output, result) in enumerate(zip(outputs, results, strict=True)):
            np.add(np.arange(rows * cols, dtype=np.uint32), thread + 1, out=result.array("uint32"))
            output.rows("uint32", rows, stride, width)[:] = 0

    def check(timings: Timings) -> None:
        for thread, (output, result) in enumerate(zip(outputs, results, strict=True)):
            matrix = output.rows("uint32", rows, stride, width)
            if not is_tiled(matrix, result.array("uint32"), tile_rows, tile_cols):
                raise CheckFailed(f"the matrix of thread {thread} is not its result, tile by tile")

    return Plan(
        [Phase(steps, timed=True, steady=True)],
        # This process wrote the results last, on whichever CPU it ran.
        setup=[Phase([dirty(result, point.line) for result in results])],
        prepare=prepare,
        check=check,
        columns={"size_bytes": 2 * rows * width},
        host_bytes=rows * width,
    )


def is_tiled(matrix: Array, tiles: Array, tile_rows: int, tile_cols: int) -> bool:
    """Whether `tiles` holds the matrix tile after tile, with smaller tiles at the edges."""
    rows, cols = matrix.shape
    whole_cols = cols - cols % tile_cols
    for top in range(0, rows, tile_rows):
        band = matrix[top : top + tile_rows]
        packed = tiles[top * cols :][: band.size]
        whole = band[:, :whole_cols].reshape(len(band), -1, tile_cols).swapaxes(0, 1)
        same_edge = (packed[whole.size :] == band[:, whole_cols:].ravel()).all()
        if not (same_edge and (packed[: whole.size].reshape(whole.shape) == whole).all()):
            return False
    return True


EXPERIMENT = Experiment(
    "copy-out",
    "What does it cost threads to store a GEMM's result into one matrix?",
    {
        "partitioned": "each thread stores into a matrix of its own",
        "interleaved": "each thread stores its columns of one matrix",
    },
    plan,
    axes=[
        Axis("store", "The kind of store.", ["plain", "stream"]),
        Axis("order", "The order of the stores: row by row, or tile by tile.", list(TILES)),
        Count("cols", "fp32 columns per thread.", [32, 64, 256, 1024], [32], most=1 << 24),
        ROWS,
    ],
    threads=Threads(least=2),
    counters=COHERENCE_COUNTERS,
    effort=Effort(most_samples=7),
    baseline={"case": "partitioned"},
    figure=partial(
        figures.lines,
        x="cols",
        panels=["store", "order"],
        title="Storing a GEMM's result into one matrix, or a matrix each",
        xlabel="fp32 columns per thread",
        ylabel=TOTAL_RATE,
    ),
    meaning=lambda summary: recovery(summary, "cols"),
    method=2,
)
SURVEY = SurveyPart([{"order": "32x32", "cols": "32,128,512", "store": "plain"}], smoke={"store": "plain"})
