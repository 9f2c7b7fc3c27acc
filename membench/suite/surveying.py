"""How an experiment takes part in the survey: its module sets SURVEY to a `SurveyPart`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from membench.analysis.finding import Rule
from membench.declare.site import Site
from membench.machine import Machine
from membench.schema.units import MiB

Options = dict[str, Any]
ROUNDS = 9
FEWEST_ROUNDS = 6  # of costly points that a finding rests on
_ROUNDS_WITHOUT_FINDING = 5  # the fewest whose interval is not set by one stalled round
_ALLOWED_SHARE = 0.8  # of the expected time, which is for a slow core
_SPARE_SECONDS = 0.1


@dataclass(frozen=True)
class SurveyPart:
    """`runs` are the options of each run whose samples make up the experiment's file."""

    runs: Sequence[Options] | Callable[[Machine], Sequence[Options]]
    rules: Sequence[Rule] = ()
    smoke: Options = field(default_factory=dict)  # narrows the smoke run, most of whose time is drawing
    leads: bool = False  # it comes before the rest of its family, whose findings may rest on it

    def options(self, machine: Machine, smoke: bool, rounds: int | None = None) -> list[Options]:
        asked = {"rounds": rounds} if rounds else {}
        if smoke:
            return [{"smoke": True} | self.smoke | asked]
        runs = self.runs(machine) if callable(self.runs) else self.runs
        return [
            {"rounds": ROUNDS if self.rules else _ROUNDS_WITHOUT_FINDING} | options | asked
            for options in runs
        ]

    def seconds_allowed(self, expected: float) -> float:
        """For one run. Its waiting for undisturbed samples and its further rounds come out of this."""
        return round(_ALLOWED_SHARE * expected + (_SPARE_SECONDS if self.rules else 0), 2)


def default_site(machine: Machine, threads: int = 1) -> Site:
    return Site(machine, machine.choose_cpus(threads))


def usable_cores(machine: Machine) -> int:
    return min(machine.core_count(), machine.usable_cpu_count)


def is_vast(site: Site) -> bool:
    """Whether a buffer beyond the caches takes about a second to link, in every round of every point."""
    return site.beyond_caches > 512 * MiB


def near_and_far(site: Site, sizes: list[int]) -> tuple[Options, Options]:
    """Small buffers are cheap and noisy, and large ones neither, so they get different numbers of rounds."""
    near = [size for size in sizes if size <= 4 * site.l2]
    return {"size": near}, {"size": sizes[len(near) :], "rounds": FEWEST_ROUNDS}
