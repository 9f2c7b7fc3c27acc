"""How long a job runs: its warm-up, the calls of its steady phases, and its wait for quiet."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from membench.declare import Point
from membench.declare.steps import Phase, Plan, Process, Step, Turn
from membench.engine.cpu.clock import clock
from membench.engine.cpu.evidence import FLOOR_MULTIPLE
from membench.engine.cpu.host import Host
from membench.engine.cpu.hosts import Hosts
from membench.engine.cpu.team import Job, Recording, Sampling, Team
from membench.engine.cpu.turns import History, samplings
from membench.engine.cpu.witness import Watch
from membench.engine.request import Request

_WAKING_SECONDS = 0.003
_MOST_REPEATS = 1 << 24
# After some milliseconds of rest, busy or not, a Zen 3's vector units run at two thirds speed for 2 ms.
_VECTORS_COOL_SECONDS, _VECTORS_WARM_SECONDS = 0.004, 0.003
_WAIT_SECONDS_A_RUN, _LEAST_WAIT_SECONDS, _MOST_WAIT_SECONDS = 1.2, 0.003, 0.04


class WaitBudget:
    """The time that a run may spend waiting for disturbances to pass.

    Each visit to a point earns an equal share. What a quiet one leaves goes to later ones.
    """

    def __init__(self, planned_visits: int, max_time: float | None) -> None:
        self._seconds_a_visit = math.inf if max_time is None else max_time / planned_visits
        share = min(max(_WAIT_SECONDS_A_RUN / planned_visits, _LEAST_WAIT_SECONDS), _MOST_WAIT_SECONDS)
        self._share = min(share, self._seconds_a_visit / 3)
        self._saved = self._due_at = 0.0

    def earn(self, elapsed: float) -> None:
        """A run that is too far behind to end within `max_time` earns nothing."""
        self._due_at += self._seconds_a_visit
        if elapsed < self._due_at:
            self._saved += self._share

    @property
    def seconds(self) -> float:
        return min(self._saved, _MOST_WAIT_SECONDS)

    def spend(self, seconds: float) -> None:
        self._saved = max(0.0, self._saved - seconds)


class Pacer:
    """Runs the jobs of one run, and learns from each how long the next must be."""

    def __init__(self, request: Request) -> None:
        self._effort, self._watch_load = request.effort, request.watch_load
        self._wait_budget = WaitBudget(len(request.points) * request.effort.rounds, request.max_time)
        self._histories: dict[object, History] = defaultdict(History)
        self._woken: set[Process | None] = set()
        self.watch = Watch(request.machine)
        self.repeats: dict[Phase, int] = {}
        self.began = time.monotonic()  # a pause of the run moves it on
        self.vectors_used_at = -math.inf

    def earn_wait(self) -> None:
        if self._effort.waits:
            self._wait_budget.earn(time.monotonic() - self.began)

    def wake(self, team: Team, plan: Plan) -> None:
        """After a pause the cores are in deep sleep, and at a low clock for some milliseconds. Meanwhile
        the witnesses learn how wide the cores are."""
        sampling = Sampling(warm_ups=1, warm_seconds=_WAKING_SECONDS)
        self._run_watched(team, Job([Phase([Step("empty")] * len(team.cpus))], sampling=sampling), plan)

    def _run_watched(self, team: Team, job: Job, plan: Plan) -> Recording:
        witnesses = self.watch.witnesses(team.cpus, plan)
        recording = team.run(replace(job, witnesses=witnesses))
        self.watch.learn(witnesses, time.monotonic() - self.began)
        self._wait_budget.spend(recording.waited_seconds)
        return recording

    def _run_warm(self, team: Team, job: Job, point: Point, plan: Plan) -> Recording:
        # A kernel that is given by its address, such as a user's, may use vectors too.
        timed = (step for phase in job.phases if phase.timed for step in phase.by_thread().values())
        if point.smoke or ("isa" not in point.values and all(isinstance(s.kernel, str) for s in timed)):
            return self._run_watched(team, job, plan)
        if time.monotonic() - self.vectors_used_at > _VECTORS_COOL_SECONDS:
            job = replace(job, sampling=replace(job.sampling, warm_seconds=_VECTORS_WARM_SECONDS))
        recording = self._run_watched(team, job, plan)
        self.vectors_used_at = time.monotonic()
        return recording

    def run(self, team: Team, job: Job, point: Point, plan: Plan) -> Recording:
        """Runs the job, again with more calls for as long as a steady phase is too short to time well."""
        wanted_ns = max(self._effort.steady_seconds * 1e9, 4 * FLOOR_MULTIPLE * clock().step_ns)
        steady = [phase for phase in job.phases if phase.steady]
        while True:
            sampling = job.sampling
            if sampling.warm_ups and steady:
                calls = min(self.repeats.get(phase, 1) for phase in steady)
                sampling = replace(sampling, warm_ups=math.ceil(plan.warm_calls / calls))
            if all(phase in self.repeats for phase in steady):  # until then, the samples may be dropped
                sampling = replace(sampling, wait_seconds=self._wait_budget.seconds)
            recording, settled = self._run_warm(team, replace(job, sampling=sampling), point, plan), True
            for phase in steady:
                # The threads' own times: the span would count one thread's late start as work.
                threads = [thread for thread, step in phase.by_thread().items() if not step.background]
                took_ns = max(recording.timings[phase, thread].time_ns.min() for thread in threads)
                repeats = self.repeats.setdefault(phase, 1)
                if took_ns < 0.7 * wanted_ns and repeats < _MOST_REPEATS:
                    growth = min(wanted_ns / max(took_ns, 1), 1000)
                    self.repeats[phase], settled = min(math.ceil(repeats * growth), _MOST_REPEATS), False
            if settled:
                return recording

    def run_lasting(self, team: Team, job: Job, point: Point, plan: Plan) -> Recording:
        """With no warm-up, since the start is part of the picture. Readings at the ends of so long a window
        cannot tell whether the core was shared within it, so the witnesses do not judge that."""
        assert plan.lasting
        windows = plan.lasting.windows(point.threads)
        on_moved = self._watch_load(point.case, plan.lasting.seconds) if self._watch_load else None
        sampling = Sampling(windows, windows)
        return team.run(replace(job, sampling=sampling, lasting=plan.lasting, on_moved=on_moved))

    def take_turns(
        self, hosts: Hosts, jobs: Mapping[Turn, Job], point: Point, plan: Plan, into: dict[Turn, Recording]
    ) -> None:
        """First wakes each process alone. `into` keeps what that gave, in case a crash follows."""
        turns, woken = random.sample([*jobs], len(jobs)), {}
        histories = [self._histories[turn.key] for turn in turns]
        for turn, history in zip(turns, histories, strict=True):
            if turn.process and not (history.is_long and turn.process in self._woken):
                job = replace(jobs[turn], sampling=history.waking(1 / len(turns)))
                woken[turn] = self.run(hosts.host(turn.process), job, point, plan)
                self._woken.add(turn.process)
                if not history.pass_seconds:
                    history.add(turn, job.sampling, woken[turn])
        if len(woken) == len(jobs):
            into.update({turn: woken[turn] for turn in jobs})
        ring = [hosts.host(turn.process) for turn in turns if turn.process]
        chosen = samplings(turns, histories, any(host.has_other_threads for host in ring), self._effort)
        timed = [
            replace(jobs[turn], sampling=sampling, witnesses=self.watch.witnesses(host.cpus, plan))
            for turn, sampling, host in zip(turns, chosen, ring, strict=True)
        ]
        recordings = dict(zip(turns, Host.run_together(ring, timed), strict=True))
        self.watch.learn([each for job in timed for each in job.witnesses], time.monotonic() - self.began)
        for turn, history, sampling in zip(turns, histories, chosen, strict=True):
            history.add(turn, sampling, recordings[turn])
        into.update({turn: recordings[turn] for turn in jobs})
