"""What the experiments on lines shared between cores have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from membench.declare import kernels
from membench.declare.axes import Axis, Count, size_axis
from membench.declare.experiment import Experiment
from membench.declare.site import Point
from membench.declare.steps import Buffer, Part, Phase, Timings
from membench.errors import CheckFailed
from membench.lazy import pd
from membench.machine import Machine
from membench.present import figures
from membench.present.naming import describe, varying, which_point
from membench.present.tables import beside_baseline, relation, worst
from membench.schema.units import KiB

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A quarter of L2 leaves room for the neighbours' buffers, which pass through the same cache.
RING_SIZE = size_axis(lambda site: [min(256 * KiB, site.l2 // 4)], [64 * KiB], least=64)
STORE = Axis("store", "The kind of store.", ["plain"], choices=kernels.STORES)
ROWS = Count("rows", "Rows that each thread writes.", [256], most=1 << 24)
_RECOVERED = 1.25
TOTAL_RATE = "GB/s, all threads (higher is better)"
COHERENCE_COUNTERS = ("cycles", "xsnp_fwd", "l1d_hwpf_miss", "l2_hwpf_miss", "rfo_hitm", "any_hitm")


def one_per_core(most: int) -> Callable[[Machine], list[int]]:
    return lambda machine: [min(most, machine.core_count())]


def slices(point: Point, rows: int, width: int) -> tuple[list[Part], int]:
    """Each thread's rows, from its first byte to its last, and the distance between rows."""
    stride = width if point.case == "partitioned" else width * point.threads
    if point.case == "interleaved":
        buffers = [point.buffer(rows * stride)] * point.threads
    else:
        buffers = point.buffer_per_thread(rows * stride)
    span = (rows - 1) * stride + width
    return [buffer.part(thread * width % stride, span) for thread, buffer in enumerate(buffers)], stride


def state_warnings(point: Point) -> list[str]:
    """Lines that a core cannot hold are not in the state that the case names."""
    return ["exceeds-l2"] if point.exceeds_l2(point.size) else []


def fill_with_owner(buffers: Iterable[Buffer]) -> Phase:
    return Phase({buffer.owner: kernels.write(buffer, tag=buffer.owner) for buffer in buffers})


def held_modified(point: Point, write: Phase) -> list[Phase]:
    """The phases after which each writing core holds the lines that it wrote.

    Arm cores send a run of whole-line stores that miss past their own caches, so there a load must follow.
    """
    if point.machine.arch != "aarch64":
        return [write]
    written = {thread: cast(Buffer, step.pointers[0]) for thread, step in write.by_thread().items()}
    return [write, Phase({thread: kernels.dirty(buffer, point.line) for thread, buffer in written.items()})]


def expect_sums(timings: Timings, phase: Phase, read: Iterable[tuple[int, Buffer]]) -> None:
    """Checks what each thread read from a buffer that `fill_with_owner` filled."""
    for thread, buffer in read:
        if (timings[phase, thread].result != kernels.pattern_sum(buffer.size, buffer.owner)).any():
            raise CheckFailed(f"thread {thread} read other data than its buffer holds")


def by_size(summary: pd.DataFrame, title: str, panels: Sequence[str] | str = ()) -> Figure:
    if summary["size_bytes"].nunique() < 3:
        return figures.bars(summary, panels=panels, title=title, ylabel=TOTAL_RATE)
    xlabel = "size per thread"
    return figures.lines(summary, "size_bytes", panels=panels, title=title, xlabel=xlabel, ylabel=TOTAL_RATE)


def against_baseline(
    summary: pd.DataFrame, experiment: Experiment, doing: Mapping[str, str], base: str
) -> str:
    """A sentence on the first of the cases in `doing` that was measured beside its baseline."""
    compared = beside_baseline(summary, experiment.baseline)
    for case, activity in doing.items():
        if row := worst(compared[compared["case"] == case]):
            return _at_worst(row, compared, activity, which_point(row, summary), base) + "."
    return f"Run '{experiment.baseline['case']}' together with another case to see what the difference costs."


def recovery(summary: pd.DataFrame, width: str) -> str:
    """A sentence on how much slower `interleaved` is at worst, and from what `width` it recovers."""
    compared = beside_baseline(summary, {"case": "partitioned"})
    shared = compared[compared["case"] == "interleaved"]
    row = worst(shared)
    if row is None:
        return "Run 'partitioned' and 'interleaved' together to see what sharing a buffer costs."
    at = which_point(row, summary, ("case", "size_bytes") if summary[width].nunique() == 1 else ("case",))
    sentence = _at_worst(row, compared, "writing into one buffer", at, "a buffer each")
    everywhere = shared
    for column in varying(shared, [width]):
        shared = shared[shared[column] == getattr(row, column)]
    slow = shared[shared["slowdown"] > _RECOVERED]
    if slow.empty or len(shared) == 1:
        return f"{sentence}."
    wider = shared[width][shared[width] > slow[width].max()]
    if len(wider):
        sentence += f"; from {describe(width, wider.min())} it is at most {_RECOVERED - 1:.0%} slower."
        as_wide = everywhere[everywhere[width] >= wider.min()]
        if other := worst(as_wide[as_wide["resolved"].eq(True) & (as_wide["slowdown"] > _RECOVERED)]):
            sentence += f" Elsewhere{which_point(other, summary)}, it is still {relation(other)} that."
        return sentence
    widest = next(shared.nlargest(1, width).itertuples())
    if widest.Index == row.Index:
        return f"{sentence}."
    return f"{sentence}; at {describe(width, getattr(widest, width))} it is {relation(widest)} that."


def _at_worst(row: Any, compared: pd.DataFrame, activity: str, at: str, base: str) -> str:
    """The table may show a greater ratio than `row`'s, in brackets or with a warning."""
    if not at:
        return f"{activity.capitalize()} is {relation(row)} {base}"
    is_greatest = row.slowdown >= compared.loc[compared["case"] == row.case, "slowdown"].max()
    opening = "At worst" if is_greatest else "At worst among the firm results"
    return f"{opening}{at}, {activity} is {relation(row)} {base}"
