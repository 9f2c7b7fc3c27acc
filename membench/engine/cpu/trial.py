"""The trial of a point's variants. Its timings are dropped, so that picking the best biases no sample."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import groupby

from membench.declare import Effort, Phase, Plan, Timings
from membench.engine.cpu.team import LONG_PASS_NS, Sampling
from membench.lazy import Array, np


def fastest(
    plans: Sequence[Plan],
    effort: Effort,
    prepared: Callable[[Plan], AbstractContextManager[object]],
    run: Callable[[Plan, Sampling], Timings],
) -> Plan:
    if len(plans) == 1:
        return plans[0]
    cost = dict.fromkeys(plans, math.inf)
    for _, alike in groupby(plans, lambda plan: (plan.prepare, tuple(plan.setup))):
        rivals, is_long = list(alike), False
        with prepared(rivals[0]):
            for plan in _in_order(rivals, cost, effort.trial_passes):
                timings = run(plan, Sampling(1, 3, effort.round_seconds / 4, plan.warm_up and not is_long))
                timed = [phase for phase in plan.phases if phase.timed]
                spans_ns = np.sum([_span_ns(timings, phase) for phase in timed], axis=0)
                # A long steady pass is warm-up enough for the next, which uses the same memory.
                is_long = all(phase.steady for phase in timed) and spans_ns.min() > LONG_PASS_NS
                work = sum((s.ops or s.bytes) * int(timings[p, t].calls[0]) for p, t, s in plan.timed_steps())
                cost[plan] = min(cost[plan], float(np.median(spans_ns)) / work)
    return min(cost, key=cost.__getitem__)


def _in_order(rivals: Sequence[Plan], cost: Mapping[Plan, float], passes: int) -> Iterator[Plan]:
    """Every rival once, then the better half again and again, by the `cost` known at the time."""
    yield from rivals
    finalists = sorted(rivals, key=cost.__getitem__)[: max(2, len(rivals) // 2)]
    yield from [plan for plan in rivals if plan in finalists] * (passes - 1)


def _span_ns(timings: Timings, phase: Phase) -> Array:
    """By sample, from the earliest start to the latest end."""
    steps = [timings[phase, thread] for thread, step in phase.by_thread().items() if not step.background]
    ends = np.max([step.start_ns + step.time_ns for step in steps], axis=0)
    return ends - np.min([step.start_ns for step in steps], axis=0)
