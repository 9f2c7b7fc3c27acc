"""What the experiments on lines shared between cores have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

from membench.declare import Axis, Point, kernels, size_axis
from membench.declare.steps import Buffer, Phase, Timings
from membench.errors import CheckFailed
from membench.lazy import pd
from membench.machine import Machine
from membench.present import figures
from membench.present.naming import which_point
from membench.present.tables import beside_baseline, relation, worst
from membench.schema.units import KiB

# A quarter of L2 leaves room for the neighbours' buffers, which pass through the same cache.
RING_SIZE = size_axis(lambda site: [min(256 * KiB, site.l2 // 4)], [64 * KiB], least=64)
STORE = Axis("store", "The kind of store.", ["plain"], choices=kernels.STORES)
TOTAL_RATE = "GB/s, all threads (higher is better)"
COHERENCE_COUNTERS = ("cycles", "xsnp_fwd", "l1d_hwpf_miss", "l2_hwpf_miss", "rfo_hitm", "any_hitm")


def one_per_core(most: int) -> Callable[[Machine], list[int]]:
    return lambda machine: [min(most, machine.core_count())]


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


def by_size(summary: pd.DataFrame, title: str, panels: Sequence[str] | str = ()) -> figures.Figure:
    if summary["size_bytes"].nunique() < 3:
        return figures.bars(summary, panels=panels, title=title, ylabel=TOTAL_RATE)
    xlabel = "size per thread"
    return figures.lines(summary, "size_bytes", panels=panels, title=title, xlabel=xlabel, ylabel=TOTAL_RATE)


def against_baseline(summary: pd.DataFrame, baseline: str, doing: Mapping[str, str]) -> str:
    """`doing` describes cases. The sentence is on the first that was measured beside the case `baseline`."""
    compared = beside_baseline(summary, {"case": baseline})
    for case, activity in doing.items():
        rows = compared[compared["case"] == case]
        if case != baseline and (row := worst(rows)):
            # The table may show a greater ratio, in brackets or with a warning.
            firm = "" if row.slowdown >= rows["slowdown"].max() else " among the firm results"
            at = which_point(row, summary)
            subject = f"At worst{firm}{at}, {activity}" if at else activity.capitalize()
            return f"{subject} is {relation(row)} {doing[baseline]}."
    return f"Run '{baseline}' together with another case to see what the difference costs."
