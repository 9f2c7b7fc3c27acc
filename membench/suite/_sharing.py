"""What the experiments on lines shared between cores have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from membench.engine import kernels
from membench.engine.axes import Axis, Count, size_axis
from membench.engine.experiment import Experiment
from membench.engine.steps import Buffer, Phase, Timings
from membench.errors import CheckFailed
from membench.present import figures
from membench.present.naming import where
from membench.present.tables import beside_baseline, relation, worst
from membench.units import KiB

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# A quarter of L2 leaves room for the neighbours' buffers, which pass through the same cache.
RING_SIZE = size_axis(lambda site: [min(256 * KiB, site.l2 // 4)], [64 * KiB], least=64)
STORE = Axis("store", "The kind of store.", ["plain"], choices=kernels.STORES)
ROWS = Count("rows", "Rows that each thread writes.", [256], most=1 << 24)
TOTAL_RATE = "GB/s, all threads (higher is better)"


def fill_with_owner(buffers: Iterable[Buffer]) -> Phase:
    return Phase({buffer.owner: kernels.write(buffer, tag=buffer.owner) for buffer in buffers})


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
            at = where(row, summary)
            subject = f"At worst{at}, {activity}" if at else activity.capitalize()
            return f"{subject} is {relation(row)} {base}."
    return f"Run '{experiment.baseline['case']}' together with another case to see what the difference costs."
