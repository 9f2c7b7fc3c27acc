"""Whether two threads share one core just now. A host may put two of a guest's CPUs there, and not say."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from membench.engine.cpu.team import Job, Sampling, Team
from membench.engine.steps import Phase, Step
from membench.lazy import np

MOST_THREADS = 3  # every pair is tried in every visit
_WORDS = 32
_APART_BYTES = 4096 + 64  # in different pages and different sets of L1
_SAMPLES = 5
# On Zen 5 the first lap takes 3 times the second between siblings, and at least 9 times between cores.
_LEAST_RATIO_BETWEEN_CORES = 5
# No line crosses between cores this fast. A slow clock lowers the ratio, and leaves this alone.
_LEAST_CROSSING_NS = 10


class SiblingProbe:
    """One thread writes a chain of pointers. The other follows it, then follows it again from its own L1."""

    def __init__(self) -> None:
        self._memory = np.zeros(_WORDS * _APART_BYTES, np.uint8)

    def pairs_on_one_core(self, team: Team) -> list[tuple[int, int]]:
        if not 2 <= len(team.cpus) <= MOST_THREADS:
            return []
        return self.sharing_l1(team, list(combinations(range(len(team.cpus)), 2)))

    def sharing_l1(self, team: Team, pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        arguments = [self._memory.ctypes.data.__int__], [_WORDS, _APART_BYTES]
        link, follow = Step("link_words", *arguments), Step("follow_words", *arguments)
        turns = {
            (writer, reader): [Phase({writer: link}), Phase({reader: follow}), Phase({reader: follow})]
            for writer, reader in pairs
        }
        phases = [phase for turn in turns.values() for phase in turn]
        job = Job(phases, sampling=Sampling(_SAMPLES, _SAMPLES, warm_ups=1), keep_alive=self._memory)
        timings = team.run(job).timings

        def shares(reader: int, first: Phase, again: Phase) -> bool:
            first_ns, again_ns = (timings[phase, reader].time_ns for phase in (first, again))
            return came_from_own_l1(float(np.median(first_ns)), float(again_ns.min()))

        return [pair for pair, (_, first, again) in turns.items() if shares(pair[1], first, again)]


def came_from_own_l1(first_ns: float, again_ns: float) -> bool:
    return 0 < first_ns < min(_LEAST_RATIO_BETWEEN_CORES * again_ns, again_ns + _WORDS * _LEAST_CROSSING_NS)
