"""One round of one point on the CPU: its threads, buffers and counters, and the order of a plan's parts."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from membench.counters import CounterPlan, plan_counters
from membench.declare import Point
from membench.declare.steps import Phase, Plan, Process, Timings, Turn
from membench.engine.cpu.buffers import BufferPool
from membench.engine.cpu.clock import clock, now_ticks
from membench.engine.cpu.evidence import Evidence
from membench.engine.cpu.harness import Harness, measure_harness
from membench.engine.cpu.hosts import Hosts, hang_seconds, libraries_of
from membench.engine.cpu.memory import Arena
from membench.engine.cpu.pacing import Pacer
from membench.engine.cpu.siblings import CpuDistance, SiblingProbe
from membench.engine.cpu.team import Job, Recording, Sampling, Team
from membench.engine.cpu.trial import fastest
from membench.engine.lasting import CutShort
from membench.engine.planned import Rows
from membench.engine.request import Request
from membench.errors import Crashed
from membench.machine import prefetchers
from membench.native_library import library
from membench.schema.isas import VECTOR_ISAS

_REST_SECONDS, _MOST_RESTS_IN_VAIN = 0.02, 10


class CpuProducer:
    def __init__(self, request: Request, counters: Sequence[str]) -> None:
        machine = request.machine
        self._machine, self._effort, self._counter_names = machine, request.effort, counters
        self._best_isa = next(n for n, needs in VECTOR_ISAS.items() if machine.features.issuperset(needs))
        self._origin = now_ticks()
        self._pacer = Pacer(request)
        self._team: Team | None = None
        self._arena: Arena | None = None
        self._buffers = BufferPool(machine)
        self._hosts = Hosts(machine, self._origin, self._best_isa)
        self._process: Process | None = None  # of a plan whose steps are a user's functions
        self._harness: Harness | None = None
        self._counter_plans: dict[tuple[int, ...], CounterPlan] = {}
        self._awake: dict[tuple[int, ...], int] = {}
        self._chosen: dict[Point, Plan] = {}
        self._sibling_probe, self._cpu_distance = SiblingProbe(), CpuDistance()
        self._rests_in_vain = 0
        clock()  # is calibrated before any thread starts

    def close(self) -> None:
        self._hosts.close()
        self._disband()
        self._buffers.close()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._hosts.close()
        self._disband()
        self._buffers.release()
        paused_at = time.monotonic()
        yield
        self._pacer.began += time.monotonic() - paused_at

    def describe(self) -> dict[str, Any]:
        counters: dict[str, Any] = {}
        for plan in sorted(self._counter_plans.values(), key=lambda plan: len(plan.missing)):
            counters = plan.describe() | {"notice": plan.notice}  # the one with most to explain
        return {
            "compiler": library().mb_compiler().decode(),
            "harness": vars(self._harness) if self._harness else None,
            "quiet": self._pacer.watch.describe(),
            "counters": counters,
        }

    def measure(self, point: Point, plans: Sequence[Plan], round_id: int) -> list[Rows]:
        cpus = tuple(plans[0].cpus or point.cpus)
        self._process = Process(libraries_of(plans), len(cpus)) if plans[0].is_hosted else None
        self._gather(cpus)
        if not point.smoke:
            self._part_hidden_siblings()
            self._pacer.earn_wait()
            if self._awake.get(cpus) != round_id:
                self._pacer.wake(self.team, plans[0])
                self._awake[cpus] = round_id
        if cpus not in self._counter_plans:
            self._counter_plans[cpus] = plan_counters(self._counter_names, self._machine, cpus)
        rows: list[Rows] = []
        with contextlib.ExitStack() as stack:
            if self._process:
                self._arena = stack.enter_context(self._hosts.lent_to(point, plans[0], self.team, round_id))
            else:
                self._arena = stack.enter_context(self._buffers.lent_to(point, self.team, round_id))
            stack.callback(setattr, self, "_arena", None)
            if "prefetchers" in point.values:
                stack.enter_context(prefetchers.switched(self._machine, cpus, point.prefetchers))
            if point not in self._chosen:
                prepared, run = partial(self._prepared, point), partial(self._try, point)
                self._chosen[point] = fastest(plans, self._effort, prepared, run)
            # Events that do not fit together are counted in turn, each pass with samples of its own.
            for counter_pass in range(self._counter_plans[cpus].passes):
                first_sample = int(rows[-1]["sample_id"][-1]) + 1 if rows else 0
                rows += self._sample(point, self._chosen[point], counter_pass, first_sample)
        return rows

    @property
    def team(self) -> Team:
        assert self._team
        return self._team

    def _team_in(self, process: Process | None) -> Team:
        return self._hosts.host(process) if process else self.team

    def _gather(self, cpus: tuple[int, ...]) -> None:
        if self._team and self._team.cpus == cpus:
            return
        self._disband()
        # Spinning counts against a CPU quota, and Python needs its share of that too.
        quota = self._machine.cpu_quota or math.inf
        can_spin = quota >= min(len(cpus) + 1, len(self._machine.allowed_cpus))
        stay_awake = len(cpus) > 1 and can_spin and not self._process  # not beside a host's threads
        self._team, self._pacer.vectors_used_at = Team(cpus, self._origin, stay_awake), -math.inf
        if not self._harness or len(cpus) > self._harness.threads:
            self._harness = measure_harness(self._team)

    def _disband(self) -> None:
        if self._team:
            self._team.close()
        self._team, self._cpu_distance = None, CpuDistance()

    def _part_hidden_siblings(self) -> None:
        """A host leaves two busy CPUs on one core for seconds, but places them afresh after a rest."""
        cpus = self.team.cpus
        if not self._cpu_distance.on_one_core or self._machine.shares_core(cpus):
            return
        while self._rests_in_vain < _MOST_RESTS_IN_VAIN:
            self._disband()
            time.sleep(_REST_SECONDS)
            self._gather(cpus)
            self._awake.pop(cpus, None)
            if not self._sibling_probe.locate(self.team).on_one_core:
                self._rests_in_vain = 0
                return
            self._rests_in_vain += 1

    def _job(self, point: Point, plan: Plan, phases: Sequence[Phase], sampling: Sampling) -> Job:
        isas = (*filter(None, [point.values.get("isa")]), self._best_isa)
        job = Job(phases, isas, sampling, self._pacer.repeats, keep_alive=(self._arena, point))
        return replace(job, hang_seconds=hang_seconds(point, plan))

    def _once(self, point: Point, plan: Plan, phases: Sequence[Phase]) -> Timings:
        job = self._job(point, plan, phases, Sampling())
        return self._team_in(self._process).run(job).timings if phases else {}

    def _try(self, point: Point, plan: Plan, sampling: Sampling) -> Timings:
        job = self._job(point, plan, plan.phases, sampling)
        return self._pacer.run(self._team_in(self._process), job, point, plan).timings

    @contextlib.contextmanager
    def _prepared(self, point: Point, plan: Plan) -> Iterator[Timings]:
        if plan.prepare:
            plan.prepare()
        try:
            yield self._once(point, plan, plan.setup)
        finally:
            if plan.release and not self.team.abandoned:
                plan.release()

    def _sample(self, point: Point, plan: Plan, counter_pass: int, first_sample: int) -> list[Rows]:
        """After a crash or an interruption, the rows so far are on the exception."""
        recordings: dict[Turn, Recording] = {}
        rows: list[Rows] = []
        crash = None
        with self._prepared(point, plan) as from_setup, contextlib.ExitStack() as stack:
            turns = plan.turns(self._hosts) if plan.turns else [Turn(self._process, plan.phases)]
            jobs = {turn: self._counted_job(point, plan, turn, counter_pass, stack) for turn in turns}
            throttles = self._machine.throttle_count(self.team.cpus)
            arenas = {t: self._hosts.as_seen_by(t.process) if t.process else self._arena for t in turns}
            try:
                self._record(point, plan, jobs, recordings)
            except Crashed as error:
                crash = error
            self._hosts.rest()
            # Where the CPUs are after a lasting load says little about where they were during it.
            is_probed = not (point.smoke or plan.lasting)
            self._cpu_distance = self._sibling_probe.locate(self.team) if is_probed else CpuDistance()
            throttled = self._machine.throttle_count(self.team.cpus) > throttles
            timings = {key: timing for each in recordings.values() for key, timing in each.timings.items()}
            if not crash:
                timings = {**from_setup, **self._once(point, plan, plan.finish), **timings}
                if plan.check:
                    plan.check(timings)
            for turn, recording in recordings.items():
                arena, cpus = arenas[turn], self.team.cpus[: len(recording.readings)]
                assert arena and self._harness
                evidence = Evidence(
                    self._machine, cpus, self._harness, arena, recording, throttled, self._cpu_distance
                )
                counter_names = self._counter_plans[self.team.cpus].names
                rows += evidence.rows(plan, jobs[turn], timings, counter_names, first_sample)
        if crash:
            crash.rows = rows
            raise crash
        if recordings[turns[0]].cut_short:
            raise CutShort(rows)
        if not plan.lasting:
            self._pacer.watch.note_clocks(rows)
        return rows

    def _counted_job(
        self, point: Point, plan: Plan, turn: Turn, counter_pass: int, stack: contextlib.ExitStack
    ) -> Job:
        """The job that takes a turn's samples. Its counters stay open as long as the stack."""
        team, counter_plan = self._team_in(turn.process), self._counter_plans[self.team.cpus]
        opened = (counter_plan.open(counter_pass, cpu, team.tid(t)) for t, cpu in enumerate(team.cpus))
        groups = list(map(stack.enter_context, opened))
        counters = [stack.enter_context(team.counting(group)) for group in groups]
        most_samples = plan.samples or self._effort.most_samples
        sampling = Sampling(plan.samples or 1, most_samples, self._effort.round_seconds, plan.warm_up)
        return replace(self._job(point, plan, turn.phases, sampling), counters=counters, groups=groups)

    def _record(self, point: Point, plan: Plan, jobs: dict[Turn, Job], into: dict[Turn, Recording]) -> None:
        if plan.turns:
            self._pacer.take_turns(self._hosts, jobs, point, plan, into)
            return
        ((turn, job),) = jobs.items()
        run = self._pacer.run_lasting if plan.lasting else self._pacer.run
        into[turn] = run(self._team_in(turn.process), job, point, plan)
