"""Small experiments for testing the engine, whose kernels may be Python functions."""

import ctypes

from membench.engine.experiment import Effort, Experiment
from membench.engine.steps import Step

QUICK = Effort(rounds=2, most_samples=3, span_seconds=0)


def experiment(plan, **changes):
    declared = {"name": "probe", "question": "?", "cases": {"only": ""}, "counters": (), "effort": QUICK}
    return Experiment(**{"plan": plan, **declared, **changes})


def python_step(function, **fields):
    """A step that calls `function()` on its worker thread, and returns what that does."""
    callback = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(lambda _: function() or 0)
    return Step(lambda: ctypes.cast(callback, ctypes.c_void_p).value, **{"ops": 1, **fields})
