"""One round of one point on the CPU: fresh buffers, the variant trial, the samples and their evidence."""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from membench.counters import CounterPlan, plan_counters
from membench.counters.group import Group
from membench.declare import Effort, Point
from membench.declare.steps import Phase, Plan, Process, Step, Timing, Timings, Turn
from membench.engine.cpu.buffers import BufferPool
from membench.engine.cpu.clock import clock, now_ticks
from membench.engine.cpu.evidence import FLOOR_MULTIPLE, Evidence
from membench.engine.cpu.harness import Harness, measure_harness
from membench.engine.cpu.host import Host
from membench.engine.cpu.hosts import Hosts, hang_seconds, libraries_of
from membench.engine.cpu.memory import Arena
from membench.engine.cpu.siblings import CpuDistance, SiblingProbe
from membench.engine.cpu.team import Job, Recording, Sampling, Team
from membench.engine.cpu.turns import History, samplings
from membench.engine.cpu.wait_budget import WaitBudget
from membench.engine.cpu.witness import Watch
from membench.engine.lasting import CutShort, WatchLoad
from membench.engine.planned import Rows
from membench.errors import Crashed
from membench.lazy import np
from membench.machine import Machine, prefetchers
from membench.native_library import library
from membench.schema.isas import VECTOR_ISAS
from membench.schema.warnings import warning_text

_WAKING_SECONDS = 0.003
_REST_SECONDS, _MOST_RESTS_IN_VAIN = 0.02, 10
_CLOCK_COUNTERS = ("cycles", "cpu-cycles", "ref-cycles", "cpu-clock", "task-clock")
_MOST_REPEATS = 1 << 24
_LONG_PASS_NS = 2e6
# After some milliseconds of rest, busy or not, a Zen 3's vector units run at two thirds speed for 2 ms.
_VECTORS_COOL_SECONDS, _VECTORS_WARM_SECONDS = 0.004, 0.003


class CpuProducer:
    def __init__(
        self,
        machine: Machine,
        effort: Effort,
        counters: Sequence[Any],
        wait_budget: WaitBudget,
        watch_load: WatchLoad | None = None,
    ) -> None:
        self._watch_load = watch_load
        self._machine, self._effort, self._counter_names = machine, effort, counters
        self._best_isa = next(n for n, needs in VECTOR_ISAS.items() if machine.features.issuperset(needs))
        self._wait_budget, self._watch = wait_budget, Watch(machine)
        self._origin = now_ticks()
        self._team: Team | None = None
        self._arena: Arena | None = None
        self._buffers = BufferPool(machine)
        self._hosts = Hosts(machine, self._origin, self._best_isa)
        self._histories: dict[object, History] = defaultdict(History)
        self._woken: set[Process | None] = set()
        self._process: Process | None = None  # of a plan whose steps are a user's functions
        self._harness: Harness | None = None
        self._counter_plans: dict[tuple[int, ...], CounterPlan] = {}
        self._awake: dict[tuple[int, ...], int] = {}
        self._chosen: dict[Point, Plan] = {}
        self._repeats: dict[Phase, int] = {}
        self._sibling_probe, self._cpu_distance = SiblingProbe(), CpuDistance()
        self._rests_in_vain = 0
        self._vectors_used_at = -math.inf

    def __enter__(self) -> CpuProducer:
        clock()
        return self

    def __exit__(self, *_: object) -> None:
        self._hosts.close()
        self._disband()
        self._buffers.close()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._hosts.close()
        self._disband()
        self._buffers.release()
        began = time.monotonic()
        yield
        self._wait_budget.skip(time.monotonic() - began)
        self._watch.skip(time.monotonic() - began)

    def describe(self) -> dict[str, Any]:
        counters: dict[str, Any] = {}
        for plan in sorted(self._counter_plans.values(), key=lambda plan: len(plan.missing)):
            counters = plan.describe() | {"notice": plan.notice}  # the one with most to explain
        harness = vars(self._harness) if self._harness else None
        return {
            "compiler": library().mb_compiler().decode(),
            "harness": harness,
            "quiet": self._watch.describe(),
            "counters": counters,
        }

    def measure(self, point: Point, plans: Sequence[Plan], round_id: int) -> list[Rows]:
        cpus = tuple(plans[0].cpus or point.cpus)
        is_hosted = plans[0].is_hosted
        self._process = Process(libraries_of(plans), len(cpus)) if is_hosted else None
        self._gather(cpus)
        if not point.smoke:
            self._part_hidden_siblings()
            if self._effort.waits:
                self._wait_budget.earn()
            if self._awake.get(cpus) != round_id:
                self._wake(plans[0])
                self._awake[cpus] = round_id
        if cpus not in self._counter_plans:
            self._counter_plans[cpus] = plan_counters(self._counter_names, self._machine, cpus)
        rows: list[Rows] = []
        with contextlib.ExitStack() as stack:
            if is_hosted:
                self._arena = stack.enter_context(self._hosts.lent_to(point, plans[0], self.team, round_id))
            else:
                self._arena = stack.enter_context(self._buffers.lent_to(point, self.team, round_id))
            stack.callback(setattr, self, "_arena", None)
            if "prefetchers" in point.values:
                stack.enter_context(prefetchers.switched(self._machine, cpus, point.prefetchers))
            if point not in self._chosen:
                self._chosen[point] = self._fastest(point, plans) if len(plans) > 1 else plans[0]
            # Events that do not fit together are counted in turn, each pass with samples of its own.
            for counter_pass in range(self._counter_plans[cpus].passes):
                first_sample = int(rows[-1]["sample_id"][-1]) + 1 if rows else 0
                rows += self._sample(point, self._chosen[point], counter_pass, first_sample)
        return rows

    @property
    def team(self) -> Team:
        assert self._team
        return self._team

    def _gather(self, cpus: tuple[int, ...]) -> None:
        if self._team and self._team.cpus == cpus:
            return
        self._disband()
        # Spinning counts against a CPU quota, and Python needs its share of that too.
        quota = self._machine.cpu_quota or math.inf
        can_spin = quota >= min(len(cpus) + 1, len(self._machine.allowed_cpus))
        stay_awake = (
            len(cpus) > 1 and can_spin and not self._process
        )  # they would spin beside a host's threads
        self._team, self._vectors_used_at = Team(cpus, self._origin, stay_awake), -math.inf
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

    def _wake(self, plan: Plan) -> None:
        """After a pause the cores are in deep sleep, and at a low clock for some milliseconds. Meanwhile
        the witnesses learn how wide the cores are."""
        phase = Phase([Step("empty")] * len(self.team.cpus))
        self._run_watched(Job([phase], sampling=Sampling(warm_ups=1, warm_seconds=_WAKING_SECONDS)), plan)

    def _team_in(self, process: Process | None) -> Team:
        return self._hosts.host(process) if process else self.team

    def _run_watched(self, job: Job, plan: Plan) -> Recording:
        team = self._team_in(job.process)
        witnesses = self._watch.witnesses(team.cpus, plan)
        recording = team.run(replace(job, witnesses=witnesses))
        self._watch.learn(witnesses)
        self._wait_budget.spend(recording.waited_seconds)
        return recording

    def _job(self, point: Point, plan: Plan, phases: Sequence[Phase], sampling: Sampling) -> Job:
        isas = (*filter(None, [point.values.get("isa")]), self._best_isa)
        job = Job(phases, isas, sampling, self._repeats, keep_alive=(self._arena, point))
        return replace(job, hang_seconds=hang_seconds(point, plan), process=self._process)

    def _once(self, point: Point, plan: Plan, phases: Sequence[Phase]) -> dict[tuple[Phase, int], Timing]:
        job = self._job(point, plan, phases, Sampling())
        return self._team_in(job.process).run(job).timings if phases else {}

    @contextlib.contextmanager
    def _prepared(self, point: Point, plan: Plan) -> Iterator[Timings]:
        if plan.prepare:
            plan.prepare()
        try:
            yield self._once(point, plan, plan.setup)
        finally:
            if plan.release and not self.team.abandoned:
                plan.release()

    def _run_warm(self, point: Point, plan: Plan, job: Job) -> Recording:
        # A kernel that is given by its address, such as a user's, may use vectors too.
        timed = (step for phase in job.phases if phase.timed for step in phase.by_thread().values())
        if point.smoke or ("isa" not in point.values and all(isinstance(s.kernel, str) for s in timed)):
            return self._run_watched(job, plan)
        if time.monotonic() - self._vectors_used_at > _VECTORS_COOL_SECONDS:
            job = replace(job, sampling=replace(job.sampling, warm_seconds=_VECTORS_WARM_SECONDS))
        recording = self._run_watched(job, plan)
        self._vectors_used_at = time.monotonic()
        return recording

    def _run_long_enough(self, point: Point, plan: Plan, job: Job) -> Recording:
        """Runs the job, again with more calls for as long as a steady phase is too short to time well."""
        wanted_ns = max(self._effort.steady_seconds * 1e9, 4 * FLOOR_MULTIPLE * clock().step_ns)
        steady = [phase for phase in job.phases if phase.steady]
        while True:
            sampling = job.sampling
            if sampling.warm_ups and steady:
                calls = min(self._repeats.get(phase, 1) for phase in steady)
                sampling = replace(sampling, warm_ups=math.ceil(plan.warm_calls / calls))
            if all(phase in self._repeats for phase in steady):  # until then, the samples may be dropped
                sampling = replace(sampling, wait_seconds=self._wait_budget.seconds)
            recording, settled = self._run_warm(point, plan, replace(job, sampling=sampling)), True
            for phase in steady:
                # The threads' own times: the span would count one thread's late start as work.
                threads = [thread for thread, step in phase.by_thread().items() if not step.background]
                took_ns = max(recording.timings[phase, thread].time_ns.min() for thread in threads)
                repeats = self._repeats.setdefault(phase, 1)
                if took_ns < 0.7 * wanted_ns and repeats < _MOST_REPEATS:
                    growth = min(wanted_ns / max(took_ns, 1), 1000)
                    self._repeats[phase], settled = min(math.ceil(repeats * growth), _MOST_REPEATS), False
            if settled:
                return recording

    def _run_lasting(self, point: Point, plan: Plan, job: Job) -> Recording:
        """With no warm-up, since the start is part of the picture. Readings at the ends of so long a window
        cannot tell whether the core was shared within it, so the witnesses do not judge that."""
        assert plan.lasting
        windows = plan.lasting.windows(point.threads)
        job = replace(job, sampling=Sampling(windows, windows), lasting=plan.lasting)
        if self._watch_load:
            job = replace(job, on_moved=self._watch_load(point.case, plan.lasting.seconds))
        return self._team_in(job.process).run(job)

    def _take_turns(
        self, point: Point, plan: Plan, jobs: Mapping[Turn, Job], results: list[Recording]
    ) -> None:
        """First wakes each process alone. `results` keeps what that gave, in case a crash follows."""
        turns, woken = random.sample([*jobs], len(jobs)), {}
        histories = [self._histories[turn.key] for turn in turns]
        for turn, history in zip(turns, histories, strict=True):
            if not (history.is_long and turn.process in self._woken):
                sampling = history.waking(1 / len(turns))
                woken[turn] = self._run_long_enough(point, plan, replace(jobs[turn], sampling=sampling))
                self._woken.add(turn.process)
                if not history.pass_seconds:
                    history.add(turn, sampling, woken[turn])
        if len(woken) == len(jobs):
            results[:] = [woken[turn] for turn in jobs]
        hosts = [self._hosts.host(turn.process) for turn in turns if turn.process]
        chosen = samplings(turns, histories, any(host.has_other_threads for host in hosts), self._effort)
        witnesses = [self._watch.witnesses(host.cpus, plan) for host in hosts]
        timed = [
            replace(jobs[t], sampling=s, witnesses=w)
            for t, s, w in zip(turns, chosen, witnesses, strict=True)
        ]
        recordings = dict(zip(turns, Host.run_together(hosts, timed), strict=True))
        self._watch.learn([witness for of_host in witnesses for witness in of_host])
        for turn, history, sampling in zip(turns, histories, chosen, strict=True):
            history.add(turn, sampling, recordings[turn])
        results[:] = [recordings[turn] for turn in jobs]

    def _fastest(self, point: Point, plans: Sequence[Plan]) -> Plan:
        """A trial whose timings are dropped, so that picking the best does not bias the samples."""
        cost = dict.fromkeys(plans, math.inf)
        for _, alike in groupby(plans, lambda plan: (plan.prepare, tuple(plan.setup))):
            rivals, is_long = list(alike), False
            with self._prepared(point, rivals[0]):
                for plan in _trial_order(rivals, cost, self._effort.trial_passes):
                    sampling = Sampling(1, 3, self._effort.round_seconds / 4, plan.warm_up and not is_long)
                    timings = self._run_long_enough(
                        point, plan, self._job(point, plan, plan.phases, sampling)
                    ).timings
                    timed = [phase for phase in plan.phases if phase.timed]
                    spans_ns = np.sum([_span_ns(timings, phase) for phase in timed], axis=0)
                    # A long steady pass is warm-up enough for the next, which uses the same memory.
                    is_long = all(phase.steady for phase in timed) and spans_ns.min() > _LONG_PASS_NS
                    work = sum(
                        (step.ops or step.bytes) * step.calls * self._repeats.get(phase, 1)
                        for phase, _, step in plan.timed_steps()
                    )
                    cost[plan] = min(cost[plan], float(np.median(spans_ns)) / work)
        return min(cost, key=cost.__getitem__)

    def _sample(self, point: Point, plan: Plan, counter_pass: int, first_sample: int) -> list[Rows]:
        team, effort = self.team, self._effort
        counter_plan = self._counter_plans[team.cpus]
        sampling = Sampling(
            plan.samples or 1, plan.samples or effort.most_samples, effort.round_seconds, plan.warm_up
        )
        with contextlib.ExitStack() as stack:
            from_setup = stack.enter_context(self._prepared(point, plan))
            turns = plan.turns(self._hosts) if plan.turns else [Turn(self._process, plan.phases)]
            groups: dict[Turn, list[Group]] = {}
            jobs = {}
            for turn in turns:
                its = self._team_in(turn.process)
                opened = (counter_plan.open(counter_pass, cpu, its.tid(t)) for t, cpu in enumerate(its.cpus))
                groups[turn] = list(map(stack.enter_context, opened))
                counters = [stack.enter_context(its.counting(group)) for group in groups[turn]]
                job = self._job(point, plan, turn.phases, sampling)
                jobs[turn] = replace(job, counters=counters, process=turn.process)
            throttles = self._machine.throttle_count(team.cpus)
            arenas = [self._hosts.as_seen_by(turn.process) if turn.process else self._arena for turn in turns]
            recordings: list[Recording] = []
            crash = None
            try:
                if plan.turns:
                    self._take_turns(point, plan, jobs, recordings)
                else:
                    run = self._run_lasting if plan.lasting else self._run_long_enough
                    recordings.append(run(point, plan, jobs[turns[0]]))
            except Crashed as error:
                crash = error
            timings = {key: timing for each in recordings for key, timing in each.timings.items()}
            self._hosts.rest()
            # Where the CPUs are after a lasting load says little about where they were during it.
            cpu_distance = CpuDistance() if point.smoke or plan.lasting else self._sibling_probe.locate(team)
            self._cpu_distance = cpu_distance
            throttled = self._machine.throttle_count(team.cpus) > throttles
            if not crash:
                timings = {**from_setup, **self._once(point, plan, plan.finish), **timings}
                if plan.check:
                    plan.check(timings)

            all_rows = []
            for turn, arena, recording in zip(turns, arenas, recordings, strict=False):
                assert arena
                assert self._harness
                cpus = team.cpus[: len(groups[turn])]
                on_one_core = [pair for pair in cpu_distance.on_one_core if max(pair) < len(cpus)]
                evidence = Evidence(
                    self._machine, cpus, self._harness, arena, recording.readings, throttled, on_one_core
                )
                of_phases = {p: evidence.of_phase(p, timings) for p in turn.phases if p.timed and not p.joins}
                for phase, thread, step in Plan(turn.phases).timed_steps():
                    rows = evidence.rows(step, thread, timings[phase, thread])
                    rows |= dict.fromkeys(counter_plan.names)
                    if cpu_distance.crossing_ns:
                        rows["crossing_ns"] = cpu_distance.crossing_ns
                    rows["sample_id"] += first_sample
                    rows["warnings"] |= of_phases[phase] | dict.fromkeys(plan.warnings, True)
                    if plan.variant:
                        rows["variant"] = plan.variant
                    if (phase, thread) in recording.counts:
                        counts, flags = groups[turn][thread].decode(recording.counts[phase, thread])
                        for name in counts.keys() & _CLOCK_COUNTERS:  # they ran during the wait for the start
                            counts[name] = np.round(counts[name] * recording.counted_shares[phase, thread])
                        rows |= counts | {"warnings": rows["warnings"] | flags}
                    for derive in filter(None, [plan.derive, step.derive]):
                        derived = derive(timings, thread)
                        rows |= {**derived, "warnings": rows["warnings"] | derived.get("warnings", {})}
                    rows["warnings"] = warning_text(rows["warnings"], len(rows["time_ns"]))
                    all_rows.append(rows)
        if crash:
            crash.rows = all_rows
            raise crash
        if recordings[0].cut_short:
            raise CutShort(all_rows)
        if not plan.lasting:
            self._watch.note_clocks(all_rows)
        return all_rows


def _trial_order(rivals: Sequence[Plan], cost: Mapping[Plan, float], passes: int) -> Iterator[Plan]:
    """Every rival once, then the better half again and again, by the `cost` known at the time."""
    yield from rivals
    finalists = sorted(rivals, key=cost.__getitem__)[: max(2, len(rivals) // 2)]
    yield from [plan for plan in rivals if plan in finalists] * (passes - 1)


def _span_ns(timings: Timings, phase: Phase) -> Any:
    """By sample, from the earliest start to the latest end."""
    steps = [timings[phase, thread] for thread, step in phase.by_thread().items() if not step.background]
    ends = np.max([step.start_ns + step.time_ns for step in steps], axis=0)
    return ends - np.min([step.start_ns for step in steps], axis=0)
