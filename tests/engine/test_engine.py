import contextlib
import itertools
import os
import resource
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from declaring import experiment, python_step

import membench
from membench.declare import kernels
from membench.declare.axes import Count
from membench.declare.experiment import Effort, Threads
from membench.declare.steps import Phase, Plan, Step
from membench.engine.back_end import BackEnd, HostedExperiment
from membench.engine.cpu.clock import now_ticks
from membench.engine.cpu.team import Job, Sampling, Team
from membench.engine.planner import make_request
from membench.engine.runner import run_in_turns
from membench.schema.units import KiB, MiB


def run(plan, /, declared=(), **options):
    return membench.run(experiment(plan, **dict(declared)), **options)


def test_threads_are_pinned_in_the_order_named(two_cpus):
    seen = {}

    def plan(point):
        steps = [python_step(lambda t=t: seen.update({t: os.sched_getaffinity(0)})) for t in range(2)]
        return Plan([Phase(steps, timed=True)])

    samples = run(plan, cpus=two_cpus[::-1])
    assert seen == {0: {two_cpus[1]}, 1: {two_cpus[0]}}
    assert dict(zip(samples["thread"], samples["cpu"], strict=True)) == {0: two_cpus[1], 1: two_cpus[0]}


def test_a_phase_starts_only_when_the_last_has_ended_on_every_thread(two_cpus):
    order = []
    slow = Phase({0: python_step(lambda: time.sleep(0.002) or order.append("slow"))})
    timed = Phase({1: python_step(lambda: order.append("timed"))}, timed=True)
    samples = run(lambda point: Plan([slow, timed], samples=3, warm_up=False), cpus=two_cpus, rounds=1)
    assert order == ["slow", "timed"] * 3
    assert samples["thread"].tolist() == [1, 1, 1]


def test_a_warm_up_lasts_as_long_as_asked_and_is_not_recorded(machine):
    calls, origin = [], now_ticks()
    phase = Phase([python_step(lambda: calls.append(None))], timed=True)
    team = Team(machine.allowed_cpus[:1], origin)
    try:
        timing = team.run(Job([phase], sampling=Sampling(3, 3, warm_ups=1, warm_seconds=0.2))).timings[
            phase, 0
        ]
    finally:
        team.close()
    assert len(timing.time_ns) == 3 < len(calls) - 1
    assert timing.start_ns[0] >= 0.2e9


def test_times_agree_with_the_system_clock():
    inner = []

    def pause():
        began = time.perf_counter_ns()
        time.sleep(0.01)
        inner.append(time.perf_counter_ns() - began)

    phase = Phase([python_step(pause)], timed=True)
    began = time.perf_counter_ns()
    samples = run(lambda point: Plan([phase], samples=5, warm_up=False), rounds=1)
    assert (samples["start_ns"] + samples["time_ns"]).max() < time.perf_counter_ns() - began
    assert (samples["time_ns"] > 0.99 * np.array(inner)).all()
    assert (samples["time_ns"] / inner).min() < 1.5


def test_work_is_that_of_all_the_calls_made(nothing_disturbs):
    calls = itertools.count(1)
    step = python_step(lambda: next(calls), bytes=1 << 33, ops=3, calls=5)
    results = []

    def plan(point):
        phase = Phase([step], timed=True)
        return Plan([phase], samples=2, check=lambda timings: results.extend(timings[phase, 0].result))

    samples = run(plan, rounds=1)
    assert results[0] >= 10  # five calls or more warmed up
    assert (results[0] % 5, results[1] - results[0], len(results)) == (0, 5, 2)
    assert samples[["bytes", "ops"]].drop_duplicates().to_numpy().tolist() == [[5 << 33, 15]]


def test_only_a_steady_phase_has_its_calls_multiplied():
    def plan(point):
        return Plan([Phase([Step("empty", ops=1)], timed=True, steady=point.case == "steady")])

    ops = run(plan, {"cases": {"steady": "", "once": ""}}).groupby("case")["ops"]
    assert ops.max()["once"] == 1 < ops.min()["steady"]


def test_background_load_lasts_until_the_foreground_ends_and_gives_no_rows(two_cpus):
    phase = Phase([python_step(lambda: time.sleep(0.002)), Step("empty", ops=1, background=True)], timed=True)

    def check(timings):
        front, load = timings[phase, 0], timings[phase, 1]
        assert (load.start_ns + load.time_ns >= front.start_ns + front.time_ns).all()

    assert set(run(lambda point: Plan([phase], check=check), cpus=two_cpus)["thread"]) == {0}


def test_there_is_no_limit_of_128_threads(machine):
    team = Team([machine.allowed_cpus[t % len(machine.allowed_cpus)] for t in range(130)], 0)
    try:
        assert len({team.tid(thread) for thread in range(130)}) == 130
        phase = Phase({129: python_step(threading.get_native_id)})
        assert team.run(Job([phase], sampling=Sampling())).timings[phase, 129].result[0] > 0
    finally:
        team.close()


def test_a_cpu_that_cannot_be_had_is_an_error_whatever_its_number():
    with pytest.raises(membench.Unavailable, match="CPUs 60000"):
        Team([60000], 0)


def test_the_owner_takes_the_page_faults(two_cpus):
    faults = {}

    def plan(point):
        point.buffer(8 * MiB, owner=1)
        note = lambda t: faults.update({t: resource.getrusage(resource.RUSAGE_THREAD).ru_minflt})  # noqa: E731
        return Plan([Phase([python_step(lambda t=t: note(t)) for t in range(2)], timed=True)])

    run(plan, cpus=two_cpus, pages="base", rounds=1)
    assert faults[1] >= 8 * MiB // resource.getpagesize() > faults[0]


def test_rounds_get_fresh_buffers_and_interleave_the_cases():
    visits = []

    def plan(point):
        buffer = point.buffer(64 * KiB)
        prepare = lambda: visits.append((point.case, buffer.address))  # noqa: E731
        return Plan([Phase([kernels.write(buffer)], timed=True)], prepare=prepare)

    run(plan, {"cases": dict.fromkeys("abc", "")}, rounds=6)
    rounds = [visits[start : start + 3] for start in range(0, 18, 3)]
    assert all(sorted(case for case, _ in round_) == ["a", "b", "c"] for round_ in rounds)
    assert len({tuple(case for case, _ in round_) for round_ in rounds}) > 1
    assert len({address for _, address in visits}) == 6


def test_the_fastest_variant_is_picked_outside_the_samples():
    def plan(point):
        slow, fast = python_step(lambda: time.sleep(0.02)), Step("empty", ops=1)
        return [
            Plan([Phase([step], timed=True)], variant=name, samples=2)
            for name, step in (("slow", slow), ("fast", fast))
        ]

    samples = run(plan, {"effort": Effort(rounds=2, trial_passes=1, span_seconds=0)}, smoke=True)
    assert samples["variant"].tolist() == ["fast"] * 4


@pytest.mark.parametrize("error", [membench.CheckFailed, MemoryError])
def test_a_failure_stops_the_run_and_keeps_what_was_checked(error):
    visits = itertools.count()

    def check(timings):
        if next(visits) == 2:
            raise error("wrong")

    with pytest.raises(error) as failure:
        run(lambda point: Plan([Phase([Step("empty", ops=1)], timed=True)], check=check), rounds=5)
    assert set(failure.value.samples["round_id"]) == {0, 1}
    assert failure.value.samples["warnings"].str.contains("partial").all()


def test_a_noisy_point_gets_more_rounds_within_max_time(nothing_disturbs):
    rounds = itertools.count()

    def plan(point):
        def derive(timings, thread):
            noise = turn % 5 if point.case == "noisy" and (turn := next(rounds)) < 6 else 0
            return {"time_ns": np.full(1, 1e6 * (1 + noise))}

        point.buffer(4 * MiB if point.case == "noisy" else KiB)
        return Plan([Phase([Step("empty", ops=1)], timed=True)], samples=1, derive=derive)

    declared = {"cases": {"noisy": "", "calm": ""}, "effort": Effort(rounds=6, span_seconds=0)}
    counts = run(plan, declared, rounds=6, max_time=20).groupby("case")["round_id"].nunique()
    assert counts["calm"] == 6 < counts["noisy"]
    assert run(plan, declared, rounds=6)["round_id"].nunique() == 6


@pytest.mark.parametrize(("further_until", "has_more"), [(float("inf"), True), (0, False)])
def test_further_rounds_end_when_the_effort_says(further_until, has_more, nothing_disturbs, monkeypatch):
    monkeypatch.setattr("membench.engine.runner._EXTRA_TIME_SHARE", 1000)
    monkeypatch.setattr("membench.engine.runner._USUAL_ERROR", -1)
    monkeypatch.setattr("membench.engine.runner._SHORT_RUN_SECONDS", 0)
    declared = {"effort": Effort(rounds=6, span_seconds=0, further_until=further_until)}
    samples = run(lambda point: Plan([Phase([Step("empty", ops=1)], timed=True)]), declared)
    assert (samples["round_id"].nunique() > 6) == has_more


def test_max_time_cuts_default_rounds_short_and_says_so():
    samples = run(lambda point: Plan([Phase([Step("empty", ops=1)], timed=True)]), max_time=0)
    assert samples["round_id"].nunique() == 1
    assert "after 1 of 2 rounds" in samples.attrs["membench"]["notes"][0]


def test_an_experiments_own_columns_survive_saving(tmp_path):
    def plan(point):
        step = Step("empty", ops=1, calls=1000, labels={"side": "left"})
        return Plan([Phase([step], timed=True)], derive=lambda timings, thread: {"depth": 0.5})

    declared = {
        "axes": [Count("fan-out", "", [1, 2])],
        "labels": ["side"],
        "metrics": ["depth"],
        "unit": "ns",
    }
    path = membench.save(run(plan, declared), tmp_path / "own.csv")
    path.with_suffix(".json").unlink()
    summary = membench.summarize(membench.load(path))
    assert summary[["fan_out", "side", "depth"]].to_numpy().tolist() == [[1, "left", 0.5], [2, "left", 0.5]]


@pytest.mark.parametrize(
    ("phases", "cause"),
    [
        ([Phase([Step("empty", ops=1)])], "measures nothing"),
        ([Phase([Step("empty", ops=1)] * 2, timed=True)], "uses thread 1"),
    ],
)
def test_a_mistaken_declaration_is_named(phases, cause):
    with pytest.raises(membench.BadInput, match=cause):
        run(lambda point: Plan(phases), {"threads": Threads(most=1)})


def test_timed_phases_that_would_merge_into_one_sample_are_refused(two_cpus):
    def plan(point, labelled=False):
        steps = [kernels.read(buffer) for buffer in point.buffer_per_thread(4 * KiB)]
        if labelled:
            steps = [replace(step, labels={"reader": thread}) for thread, step in enumerate(steps)]
        return Plan([Phase({thread: step}, timed=True) for thread, step in enumerate(steps)])

    with pytest.raises(membench.BadInput, match="merged into one sample"):
        run(plan, threads=2)
    samples = run(lambda point: plan(point, labelled=True), {"labels": ["reader"]}, threads=2)
    assert membench.summarize(samples)["reader"].tolist() == [0, 1]


def test_a_misspelt_kernel_fails_before_anything_is_measured():
    prepared = []

    def plan(point):
        kernel = "empty" if point.case == "right" else "emtpy"
        return Plan([Phase([Step(kernel, ops=1)], timed=True)], prepare=lambda: prepared.append(point))

    with pytest.raises(membench.BadInput, match="no built-in kernel 'emtpy'"):
        run(plan, {"cases": {"right": "", "wrong": ""}})
    assert not prepared


def test_an_unknown_unit_fails_at_once():
    with pytest.raises(membench.BadInput, match="'MB/s' is unknown"):
        experiment(None, unit="MB/s")
    with pytest.raises(membench.BadInput, match="'MB/s' is unknown"):
        run(lambda _: Plan([Phase([python_step(pytest.fail)], timed=True)], columns={"unit": "MB/s"}))


def test_an_experiment_may_bring_a_producer_of_its_own():
    class Constant:
        def measure(self, point, plans, round_id):
            times = {"start_ns": np.zeros(1), "time_ns": np.full(1, 50.0)}
            return [{"thread": 0, "cpu": -1, "bytes": 100, "ops": 1, "warnings": "ok", **times}]

        def describe(self):
            return {"device": "constant"}

    class Device(BackEnd):
        def open(self, request):
            return contextlib.nullcontext(Constant())

    hosted = HostedExperiment("probe", "?", {"only": ""}, lambda _: Plan([]), back_end=Device())
    samples = membench.run(hosted, smoke=True)
    assert membench.summarize(samples)["value"].tolist() == [2]
    assert samples.attrs["membench"]["device"] == "constant"


def test_a_run_in_turns_stops_its_threads_after_each_round_and_does_not_count_the_pause(machine):
    declared = experiment(lambda point: Plan([Phase([Step("empty", ops=1)], timed=True)]))
    threads = len(os.listdir("/proc/self/task"))
    turns = run_in_turns(make_request(declared, {"rounds": 3}, machine))
    began = time.monotonic()
    for _ in range(3):
        assert next(turns) is None
        time.sleep(0.05)
        assert len(os.listdir("/proc/self/task")) <= threads
    (finished,) = turns
    assert set(finished.samples["round_id"]) == {0, 1, 2}
    assert finished.record["seconds"] < time.monotonic() - began - 0.14
