"""An experiment's options: its own axes, its back end's, and those of every run."""

from dataclasses import replace

from membench.declare.axes import DURATION, Axis, Count
from membench.declare.experiment import Experiment
from membench.engine.back_end import BackEnd, HostedExperiment
from membench.engine.cpu.back_end import CpuBackEnd

MOST_ROUNDS = 10_000

ROUNDS = Count("rounds", "Independent repeats, each on fresh buffers.", (), most=MOST_ROUNDS)
MAX_TIME = replace(DURATION, name="max-time", least=0)


def back_end_of(experiment: Experiment) -> BackEnd:
    return experiment.back_end if isinstance(experiment, HostedExperiment) else CpuBackEnd()


def axes_of(experiment: Experiment) -> list[Axis]:
    """Every option that takes a list and multiplies the points, apart from --threads."""
    case = Axis("case", "By default all that can run here.", list(experiment.cases), metavar="NAME,...")
    own = {axis.name for axis in experiment.axes}
    added = [axis for axis in back_end_of(experiment).axes(experiment) if axis.name not in own]
    return [case, *experiment.axes, *added]


def option_keys(experiment: Experiment) -> list[str]:
    axes = [*axes_of(experiment), *back_end_of(experiment).options(experiment), ROUNDS, MAX_TIME]
    return [*(axis.key for axis in axes), "smoke"]
