"""An experiment's options: its own axes, its back end's, and those of every run."""

from __future__ import annotations

import math

from membench.declare.axes import Axis, Count
from membench.declare.experiment import Experiment
from membench.engine.back_end import BackEnd, HostedExperiment
from membench.engine.cpu.back_end import CpuBackEnd
from membench.errors import BadInput

MOST_ROUNDS = 10_000
MOST_SECONDS = 7 * 24 * 3600

ROUNDS = Count("rounds", "Independent repeats, each on fresh buffers.", (), most=MOST_ROUNDS)


def back_end_of(experiment: Experiment) -> BackEnd:
    return experiment.back_end if isinstance(experiment, HostedExperiment) else CpuBackEnd()


def axes_of(experiment: Experiment) -> list[Axis]:
    """Every option that takes a list and multiplies the points, apart from --threads."""
    case = Axis("case", "Which cases; by default all that can run here.", list(experiment.cases))
    own = {axis.name for axis in experiment.axes}
    added = [axis for axis in back_end_of(experiment).axes(experiment) if axis.name not in own]
    return [case, *experiment.axes, *added]


def option_keys(experiment: Experiment) -> list[str]:
    further = [option.name.replace("-", "_") for option in back_end_of(experiment).options(experiment)]
    return [*(axis.key for axis in axes_of(experiment)), *further, "rounds", "max_time", "smoke"]


def parse_rounds(given: object) -> int:
    rounds, *more = ROUNDS.parse(given)
    if more:
        raise BadInput("--rounds takes one number, not a list")
    return int(rounds)


def parse_seconds(given: object) -> float:
    try:
        seconds = float(str(given).strip().removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MOST_SECONDS:
        raise BadInput(f"--max-time: {given!r} is not a time: give 0 to {MOST_SECONDS} seconds, as in 30")
    return seconds
