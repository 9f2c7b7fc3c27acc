"""How long the turns of a round's processes are, and how many make a sample.

Turns are brief, so that a disturbance meets all processes alike. A sample is the mean of enough of them to
hold the work that a kernel does only now and then.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from membench.declare.experiment import Effort
from membench.declare.steps import Turn
from membench.engine.conditions import MOST_COST_OF_SHARING
from membench.engine.cpu.team import Recording, Sampling
from membench.engine.cpu.witness import LOST_CPU, SHARED_CORE
from membench.lazy import np

_TURN_SECONDS, _SAMPLE_SECONDS, _LONGEST_SAMPLE_SECONDS = 50e-6, 1e-3, 0.25
_TURN_WITH_THREADS_SECONDS = 500e-6  # of a process whose own threads are stopped and continued
_WAKING_SECONDS = 0.002  # after a pause, for the clock and the vector units
_LONG_PASS_SECONDS = 0.005  # what the process before left behind is a small part of so long a pass
# A call that takes this many times the usual, and longer than an interrupt, has done occasional work.
_SLOW_CALL, _INTERRUPT_NS = 3, 50e3
# A host's unseen stalls look the same, so slow calls must weigh this much, and one or two of them far more.
_LEAST_SHARE, _LEAST_SHARE_OF_FEW, _RECURRING, _LEAST_OCCASIONAL_NS = 0.05, 0.3, 3, 1e6
_PERIODS_IN_A_SAMPLE = 4


@dataclass
class History:
    """Of one version's turns at one point."""

    pass_seconds: float = 0  # lately, with the untimed phases
    passes: int = 0
    timed_ns: float = 0
    usual_call_ns: float = math.inf
    slow_calls: int = 0
    occasional_ns: float = 0
    least_passes: float = 1  # of a sample

    @property
    def is_long(self) -> bool:
        return self.pass_seconds > _LONG_PASS_SECONDS

    def waking(self, share: float) -> Sampling:
        """Before a round, for this share of the time that waking takes."""
        return Sampling(lead_in=1 + int(share * _WAKING_SECONDS / (self.pass_seconds or math.inf)))

    def add(self, turn: Turn, sampling: Sampling, recording: Recording) -> None:
        timing = recording.timings[next(phase for phase in turn.phases if phase.timed), 0]
        kept = (recording.readings["troubles"] & LOST_CPU == 0).all(axis=0)
        in_a_turn = sampling.summed_passes + sampling.lead_in + bool(sampling.lead_in) / 2
        self.pass_seconds = max(recording.own_seconds / (sampling.most * sampling.turns * in_a_turn), 1e-7)
        self.passes += kept.sum() * sampling.turns * sampling.summed_passes
        self.timed_ns += timing.time_ns[kept] @ timing.passes[kept]
        self.usual_call_ns = min(self.usual_call_ns, timing.time_ns.min() / timing.calls[0])
        usual_ns = self.usual_call_ns * timing.calls[0]
        shared = (recording.readings["troubles"] & SHARED_CORE).any(axis=0)[kept]
        allowed_ns = _SLOW_CALL * usual_ns * np.where(shared, MOST_COST_OF_SHARING, 1) + _INTERRUPT_NS
        slow = timing.longest_ns[kept] > allowed_ns
        # A lengthened sample holds several slow calls, of which only the longest is known.
        each = _PERIODS_IN_A_SAMPLE if self.least_passes > 1 else 1
        self.slow_calls += each * slow.sum()
        self.occasional_ns += each * (timing.longest_ns[kept][slow] - usual_ns).sum()
        least_share = _LEAST_SHARE if self.slow_calls >= _RECURRING else _LEAST_SHARE_OF_FEW
        self.least_passes = 1
        if self.occasional_ns > max(least_share * self.timed_ns, _LEAST_OCCASIONAL_NS):
            wanted = _PERIODS_IN_A_SAMPLE * self.passes / self.slow_calls
            self.least_passes = min(wanted, _LONGEST_SAMPLE_SECONDS / self.pass_seconds)


def samplings(
    turns: Sequence[Turn], histories: Sequence[History], with_threads: bool, effort: Effort
) -> list[Sampling]:
    """A lead-in gives each turn the caches and predictors that its process would have if it ran alone."""
    seconds = _TURN_WITH_THREADS_SECONDS if with_threads else _TURN_SECONDS
    # A call of a team lasts until its last thread ends, which a sum over passes would not show.
    is_team = any(phase.timed and len(phase.by_thread()) > 1 for turn in turns for phase in turn.phases)
    lead_ins = [0 if each.is_long else 1 + int(seconds / 2 / each.pass_seconds) for each in histories]
    passes = [1 if is_team or each.is_long else 2 + int(seconds / each.pass_seconds) for each in histories]
    cycle_seconds = sum(h.pass_seconds * (a + b) for h, a, b in zip(histories, lead_ins, passes, strict=True))
    cycles = 1 if is_team else _SAMPLE_SECONDS * len(turns) / cycle_seconds
    cycles = math.ceil(max(cycles, *(h.least_passes / n for h, n in zip(histories, passes, strict=True))))
    samples = min(math.ceil(effort.round_seconds / cycles / cycle_seconds), effort.most_samples)
    return [
        Sampling(samples, samples, turns=cycles, lead_in=lead_in, summed_passes=summed)
        for lead_in, summed in zip(lead_ins, passes, strict=True)
    ]
