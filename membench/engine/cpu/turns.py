"""Processes that take turns within a round. A turn gives one sample: the mean of a millisecond's passes."""

from __future__ import annotations

import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from membench.declare.experiment import Effort
from membench.declare.steps import Turn
from membench.engine.cpu.team import Recording, Sampling
from membench.engine.cpu.witness import LOST_CPU

_TURN_SECONDS, _LONGEST_TURN_SECONDS = 0.0005, 0.25  # and up to twice as long
# The lead-in gives a process the caches, predictors and vector units that it would have if it ran alone.
_LEAD_IN_SECONDS, _LEAD_IN_AFTER_PAUSE_SECONDS = 0.0002, 0.003
_LONG_PASS_SECONDS = 0.02  # what the process before left behind is a small part of so long a pass
_SAMPLES_OF_A_TEAM = 4
# A call that takes this many times the usual, and longer than an interrupt, has done occasional work.
_SLOW_CALL, _INTERRUPT_NS = 3, 50e3
_LEAST_OCCASIONAL_SHARE, _LEAST_OCCASIONAL_NS = 0.03, 1e6
_PERIODS_IN_A_TURN = 4


@dataclass
class _History:
    """Of one process's turns. A sample that is too short to hold its occasional work would understate it."""

    seconds: float = 0  # with the untimed phases
    passes: int = 0
    timed_ns: float = 0
    usual_ns: float = math.inf
    slow_calls: int = 0
    occasional_ns: float = 0
    least_passes: int = 1

    @property
    def pass_seconds(self) -> float:
        return max(self.seconds / self.passes, 1e-7)

    def add(self, turn: Turn, sampling: Sampling, recording: Recording) -> None:
        timing = recording.timings[next(phase for phase in turn.phases if phase.timed), 0]
        self.seconds += recording.sample_seconds * sampling.most
        self.passes += sampling.summed_passes * sampling.most
        if (recording.testimonies["troubles"] & LOST_CPU).any():
            return
        self.timed_ns += timing.time_ns @ timing.passes
        call_ns, longest_ns = timing.time_ns.min(), timing.longest_ns.max()
        self.usual_ns = min(self.usual_ns, call_ns / timing.calls[0])
        usual_ns = self.usual_ns * timing.calls[0]
        if longest_ns > _SLOW_CALL * usual_ns + _INTERRUPT_NS:
            self.slow_calls += 1
            self.occasional_ns += longest_ns - usual_ns
        elif self.occasional_ns > max(_LEAST_OCCASIONAL_SHARE * self.timed_ns, _LEAST_OCCASIONAL_NS):
            wanted = min(
                _PERIODS_IN_A_TURN * self.passes / self.slow_calls, _LONGEST_TURN_SECONDS / self.pass_seconds
            )
            self.least_passes = max(self.least_passes, int(wanted))


class TurnTaker:
    def __init__(self, effort: Effort) -> None:
        self._effort, self._random = effort, random.Random(0)
        self._histories: defaultdict[Hashable, _History] = defaultdict(_History)

    def take(
        self, turns: Sequence[Turn], run: Callable[[Turn, Sampling], Recording], cycles: list[list[Recording]]
    ) -> None:
        """Gives every process a turn, again and again in a new order, until the round is over.

        Each whole cycle is added to `cycles` at once, so that a crash loses none.
        """
        # A call of a team lasts until its last thread ends, which a sum over passes would not show.
        is_team = any(phase.timed and len(phase.by_thread()) > 1 for turn in turns for phase in turn.phases)
        samples, histories = _SAMPLES_OF_A_TEAM if is_team else 1, [self._histories[t.key] for t in turns]

        def cycle(is_first: bool) -> list[Recording]:
            recordings: dict[int, Recording] = {}
            for at in self._random.sample(range(len(turns)), len(turns)):
                sampling = self._sampling(histories[at], samples, is_first, is_first and not recordings)
                recordings[at] = run(turns[at], sampling)
                histories[at].add(turns[at], sampling, recordings[at])
            return [recordings[at] for at in sorted(recordings)]

        is_new = not all(history.passes for history in histories)
        cycles.append(cycle(is_first=True))
        if is_new and min(history.pass_seconds for history in histories) < _LONG_PASS_SECONDS:
            cycles[0] = cycle(is_first=True)  # the other told how long a pass is, after too short a lead-in
        until = (
            time.monotonic() + self._effort.round_seconds - samples * sum(r.sample_seconds for r in cycles[0])
        )
        while (len(cycles) + 1) * samples <= self._effort.most_samples and time.monotonic() < until:
            cycles.append(cycle(is_first=False))

    def _sampling(self, history: _History, samples: int, is_first: bool, after_pause: bool) -> Sampling:
        """The counts vary, or work that comes in every so many calls could always fall in the lead-in."""
        if not history.passes:
            return Sampling(samples, samples, lead_in=1)
        seconds, passes = history.pass_seconds, history.least_passes
        if seconds > _LONG_PASS_SECONDS:
            return Sampling(samples, samples, lead_in=is_first, summed_passes=passes)
        lead_in = 1 + int((_LEAD_IN_AFTER_PAUSE_SECONDS if after_pause else _LEAD_IN_SECONDS) / seconds)
        if samples > 1:
            lead_in += self._random.randint(0, 1)
        else:
            passes = max(passes, 1 + int(_TURN_SECONDS / seconds))
            passes = self._random.randint(passes, 2 * passes)
        return Sampling(samples, samples, lead_in=lead_in, summed_passes=passes)
