"""Small experiments for testing the engine, whose kernels may be Python functions."""

import ctypes
from dataclasses import replace

from membench import suite
from membench.declare.experiment import Effort, Experiment
from membench.declare.steps import Phase, Plan, Step

QUICK = Effort(rounds=2, most_samples=3, span_seconds=0)


def experiment(plan, **changes):
    declared = {"name": "probe", "question": "?", "cases": {"only": ""}, "counters": (), "effort": QUICK}
    return Experiment(**{"plan": plan, **declared, **changes})


def python_step(function, **fields):
    """A step that calls `function()` on its worker thread, and returns what that does."""
    callback = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(lambda _: function() or 0)
    return Step(lambda: ctypes.cast(callback, ctypes.c_void_p).value, **{"ops": 1, **fields})


def sabotaged(name, change, finish_too=False):
    """The experiment with `change` applied to each step that does the measured work."""
    experiment = suite.named(name)

    def mend(phase):
        return Phase({t: change(step) for t, step in phase.by_thread().items()}, phase.timed, phase.steady)

    def plan(point):
        if not (plans := experiment.plan(point)):
            return plans
        first = plans if isinstance(plans, Plan) else plans[0]
        for phase in (*first.setup, *first.phases, *(first.finish if finish_too else ())):
            # The check knows its phases by identity, so they are changed in place.
            object.__setattr__(phase, "steps", mend(phase).steps)
        return first

    return replace(experiment, plan=plan)
