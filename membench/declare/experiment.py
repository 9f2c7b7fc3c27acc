"""The declaration from which an experiment's command line, help, smoke run and figure all follow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from membench.declare.axes import Axis
from membench.declare.site import Point
from membench.declare.steps import Plan
from membench.errors import BadInput
from membench.lazy import Figure, pd
from membench.machine import Machine
from membench.schema.columns import is_reserved
from membench.schema.isas import VECTOR_ISAS
from membench.schema.units import higher_is_better


@dataclass(frozen=True)
class Threads:
    """How many threads an experiment takes. `default` gives thread counts, cut down to the CPUs at hand."""

    least: int = 1
    most: int | None = None
    default: Callable[[Machine], Sequence[int]] | None = None  # None: `least`
    one_count: bool = False  # the rows do not show the count, so a list of counts is refused


@dataclass(frozen=True)
class Effort:
    """How much is measured by default. A 95% interval needs six rounds."""

    rounds: int = 9
    round_seconds: float = 0.002  # sampling of one point in one round; at least one sample is taken
    most_samples: int = 15  # of one point in one round
    steady_seconds: float = 100e-6  # least duration of a steady phase
    trial_passes: int = 3  # timings of each variant when the fastest is picked
    span_seconds: float = 0.8  # rounds are spread over at least this long, to see the machine in more moods
    waits: bool = True  # whether a round goes on for a while in the hope of undisturbed samples
    further_until: float = float("inf")  # seconds into a run without --max-time at which further rounds end


@dataclass(frozen=True)
class Goal:
    """What further rounds are taken for, in place of the points' own precision."""

    unmet: Callable[[pd.DataFrame], pd.DataFrame]  # of the samples, the rows of points that need more
    missed: str  # for the note, if time runs out first
    seconds: float  # without --max-time, further rounds end this long after the start


@dataclass(frozen=True, eq=False)
class Experiment:
    """`plan` turns one point into phases, or raises Unavailable to skip the point with a reason."""

    name: str
    question: str
    cases: Mapping[str, str]  # name: what it measures
    plan: Callable[[Point], Plan | Sequence[Plan]]
    unit: str = "GB/s"  # GB/s and GFLOP/s are rates; a unit that starts with "ns" is a time per op
    axes: Sequence[Axis] = ()
    _: KW_ONLY
    labels: Sequence[str] = ()  # identifying columns that steps set
    metrics: Sequence[str] = ()  # further numeric columns, whose medians the summary shows
    cases_together: bool = False  # one plan labels the steps of all cases; `point.case` lists them, as a,b
    method: int = 1  # raised when the figures change meaning

    # What it needs, and how it is measured.
    threads: Threads = Threads()
    isas: Mapping[str, Sequence[str]] = field(default_factory=lambda: VECTOR_ISAS)  # empty: scalar code
    requires: Callable[[Machine], None] | None = None  # raises Unavailable
    counters: Sequence[str] = ("cycles",)
    effort: Effort = Effort()
    goal: Goal | None = None
    record: Callable[[], Mapping[str, Any]] | None = None  # further keys and `notes` for the sidecar

    # What is made of its summary.
    baseline: Mapping[str, Any] = field(default_factory=dict)  # {"case": "local"}: the table's ratios
    figure: Callable[[pd.DataFrame], Figure] | None = None
    table: Callable[[pd.DataFrame], pd.DataFrame] | None = None  # adds or drops columns for the terminal
    meaning: Callable[[pd.DataFrame], str] | None = None  # the answer, in words
    tells_of: Sequence[str] = ()  # warnings that `meaning` accounts for, so that they cast no doubt on it
    exit_status: Callable[[pd.DataFrame], int] | None = None  # the command's, from the summary

    def __post_init__(self) -> None:
        higher_is_better(self.unit)
        identifying = [*(axis.column for axis in self.axes), *self.labels]
        for name in [*identifying, *self.metrics]:
            if is_reserved(name, identifies=name in identifying):
                raise BadInput(f"the name {name!r} is taken by one of membench's columns: choose another")
