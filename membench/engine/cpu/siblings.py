"""Whether the threads are on one core just now, or how far apart. A host moves a guest's CPUs unseen."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from membench.declare.steps import Phase, Step
from membench.engine.cpu.team import Job, Sampling, Team
from membench.lazy import np

MOST_THREADS = 3  # every pair is tried in every visit
_WORDS = 32
_APART_BYTES = 4096 + 64  # in different pages and different sets of L1
_SAMPLES = 5
# On Zen 5 the first lap takes 3 times the second between siblings, and at least 9 times between cores.
_LEAST_RATIO_BETWEEN_CORES = 5
# No line crosses between cores this fast. A slow clock lowers the ratio, and leaves this alone.
_LEAST_CROSSING_NS = 10


@dataclass(frozen=True)
class CpuDistance:
    on_one_core: Sequence[tuple[int, int]] = ()  # pairs of threads
    crossing_ns: float | None = None  # what loading a line from another thread's cache takes, at most


class SiblingProbe:
    """One thread writes a chain of pointers. The other follows it, then follows it again from its own L1."""

    def __init__(self) -> None:
        self._memory = np.zeros(_WORDS * _APART_BYTES, np.uint8)

    def locate(self, team: Team) -> CpuDistance:
        if not 2 <= len(team.cpus) <= MOST_THREADS:
            return CpuDistance()
        return self.between(team, list(combinations(range(len(team.cpus)), 2)))

    def between(self, team: Team, pairs: Sequence[tuple[int, int]]) -> CpuDistance:
        arguments = [self._memory.ctypes.data.__int__], [_WORDS, _APART_BYTES]
        link, follow = Step("link_words", *arguments), Step("follow_words", *arguments)
        turns = {
            (writer, reader): [Phase({writer: link}), Phase({reader: follow}), Phase({reader: follow})]
            for writer, reader in pairs
        }
        phases = [phase for turn in turns.values() for phase in turn]
        job = Job(phases, sampling=Sampling(_SAMPLES, _SAMPLES, warm_ups=1), keep_alive=self._memory)
        timings = team.run(job).timings

        on_one_core, slowest_ns = [], 0.0
        for (writer, reader), (_, first, again) in turns.items():
            first_ns = float(np.median(timings[first, reader].time_ns))
            if came_from_own_l1(first_ns, float(timings[again, reader].time_ns.min())):
                on_one_core.append((writer, reader))
            slowest_ns = max(slowest_ns, first_ns / _WORDS)
        return CpuDistance(on_one_core, round(slowest_ns, 1) if slowest_ns >= 1 else None)


def came_from_own_l1(first_ns: float, again_ns: float) -> bool:
    return 0 < first_ns < min(_LEAST_RATIO_BETWEEN_CORES * again_ns, again_ns + _WORDS * _LEAST_CROSSING_NS)
