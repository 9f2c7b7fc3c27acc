"""The expected time of a run, from the work that its steps declare. It is a guide, for --dry-run."""

from collections.abc import Sequence

from membench.declare import Effort, Phase, Step
from membench.engine.planned import SMALL_BYTES, Planned

# Rough speeds of one core.
_VISIT_SECONDS, _STEP_SECONDS, _ROWS_SECONDS = 0.6e-3, 25e-6, 200e-6
_STREAMED_BYTES_PER_SECOND = 10e9
_FAULTED_BYTES_PER_SECOND = {"huge": 4e9, "base": 1e9}
_FLOPS_PER_SECOND = 60e9
_SECONDS_PER_OP = 35e-9  # an operation that declares no bytes is taken for a cache miss
_OPAQUE_PLAN_SECONDS = 0.01  # of a device's plan, which has no phases
SURVEY_PART_SECONDS = 0.3  # for each experiment of a survey: its file and its part of the report


def expected_seconds(groups: Sequence[Sequence[Planned]], effort: Effort) -> float:
    """Of the planned rounds. Each group of points shares its buffers."""
    one_round = trials = 0.0
    for group in groups:
        if pages := group[0].columns["pages"]:
            speed = _FAULTED_BYTES_PER_SECOND["base" if pages == "base" else "huge"]
            each = group[0].footprint.memory_bytes / len(group[0].cpus)
            one_round += each / speed / (effort.rounds if each > SMALL_BYTES else 1)  # large ones stay mapped
        for planned in group:
            one_round += _visit_seconds(planned, effort)
            if len(planned.plans) > 1:
                # Every variant once, then the better half again and again.
                passes = len(planned.plans) * (effort.trial_passes + 1) / 2
                trials += passes * _phases_seconds(planned.plans[0].phases, planned, effort)
    return max(one_round * effort.rounds + trials, effort.span_seconds)


def _visit_seconds(planned: Planned, effort: Effort) -> float:
    plan = planned.plans[0]
    if plan.seconds is not None:
        return plan.seconds + _VISIT_SECONDS
    if not plan.phases:
        return _OPAQUE_PLAN_SECONDS
    one_pass = _phases_seconds(plan.phases, planned, effort)
    within_budget = min(effort.most_samples, effort.round_seconds / max(one_pass, 1e-9))
    passes = plan.warm_up + (plan.samples or max(1, within_budget))
    bookkeeping = _VISIT_SECONDS + _STEP_SECONDS * sum(len(phase.by_thread()) for phase in plan.phases)
    bookkeeping += _ROWS_SECONDS * sum(1 for _ in plan.timed_steps())
    return bookkeeping + _phases_seconds([*plan.setup, *plan.finish], planned, effort) + passes * one_pass


def _phases_seconds(phases: Sequence[Phase], planned: Planned, effort: Effort) -> float:
    counts_flops = planned.columns["unit"].startswith("GFLOP")
    total = 0.0
    for phase in phases:
        steps = [_step_seconds(step, counts_flops) for step in phase.by_thread().values()]
        total += max([*steps, effort.steady_seconds if phase.steady else 0])
    return total


def _step_seconds(step: Step, ops_are_flops: bool) -> float:
    streaming = step.bytes / _STREAMED_BYTES_PER_SECOND
    if ops_are_flops:
        return step.calls * (streaming + step.ops / _FLOPS_PER_SECOND)
    return step.calls * (streaming or step.ops * _SECONDS_PER_OP)
