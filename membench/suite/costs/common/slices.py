"""`bandwidth`'s plans, with each pass cut into calls short enough to pace (native/kernels/costs/slices.c)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from membench.declare import Point
from membench.declare.kernels import kernel_address
from membench.declare.steps import Buffer, Phase, Plan, Step, Timings
from membench.lazy import np
from membench.suite.hierarchy.common.streaming import LINE, clear, expect


def in_slices(point: Point, plans: Sequence[Plan], call_bytes: int) -> list[Plan]:
    """The variants of one point, with no call that moves more than `call_bytes`."""
    if plans[0].phases[0].by_thread()[0].bytes <= call_bytes:
        return list(plans)
    progress = point.buffer_per_thread(LINE)
    return [_sliced(plan, point.isa, call_bytes, progress) for plan in plans]


def _sliced(plan: Plan, isa: str, call_bytes: int, progress: Sequence[Buffer]) -> Plan:
    [whole] = plan.phases
    passes_of = whole.by_thread()
    length, passes = passes_of[0].integers
    streams = passes_of[0].bytes // (length * passes)
    slice_bytes = call_bytes // streams // LINE * LINE

    def on_all(name: str, moved: int = 0) -> list[Step]:
        steps = []
        for thread, step in passes_of.items():
            pointers = (progress[thread], partial(kernel_address, step.kernel, isa), *step.pointers)
            steps.append(Step(name, pointers, [length, slice_bytes], moved, moved // LINE))
        return steps

    timed = Phase(on_all("next_slice", slice_bytes * streams), timed=True, steady=True)
    rest = Phase(on_all("rest_of_lap"))

    def check(timings: Timings) -> None:
        """The plan's own check, which is shown the slices as the whole passes that they add up to."""
        assert plan.check
        as_whole = {}
        for thread, buffer in enumerate(progress):
            laps = -(-int(timings[timed, thread].calls.sum()) * slice_bytes // length)
            expect(buffer.array("int64")[0] == laps * length, "next_slice", thread)
            as_whole[whole, thread] = replace(timings[rest, thread], calls=np.array([laps // passes]))
        plan.check({**timings, **as_whole})

    rewind = partial(clear, progress)
    return replace(plan, phases=[timed], finish=[rest, *plan.finish], prepare=rewind, check=check)
