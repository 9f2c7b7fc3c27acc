"""Each warning, raised by causing its condition."""

import ctypes
import itertools
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from declaring import experiment, python_step

import membench
from membench.declare import kernels
from membench.declare.experiment import Experiment
from membench.declare.lasting import Lasting
from membench.declare.steps import Phase, Plan, Step
from membench.engine.collector import Collector
from membench.engine.cpu import clock, team, witness
from membench.engine.cpu.siblings import CpuDistance, SiblingProbe, came_from_own_l1
from membench.engine.planner import make_request
from membench.engine.runner import run_request
from membench.machine.topology import Node
from membench.native_library import source_dir
from membench.schema.units import MiB

PR_SET_THP_DISABLE = 41


def having(frame, warning):
    return frame["warnings"].str.split(";").map(lambda names: warning in names)


def writing(point):
    return Plan([Phase([kernels.write(buffer) for buffer in point.buffer_per_thread(4 * MiB)], timed=True)])


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def test_a_busy_process_on_the_same_cpu_marks_samples_preempted(machine):
    cpu = machine.allowed_cpus[0]
    code = f"import os; os.sched_setaffinity(0, [{cpu}]); print(flush=True)\nwhile True: pass"
    plan = Plan([Phase([python_step(lambda: spin(0.04))], timed=True)], samples=2, warm_up=False)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as rival:
        try:
            rival.stdout.readline()
            samples = membench.run(experiment(lambda point: plan), cpus=[cpu], rounds=2)
        finally:
            rival.kill()
    assert len(samples) == 4
    assert having(samples, "preempted").all()
    assert having(membench.summarize(samples), "preempted").all()


def test_only_the_sample_that_lost_its_cpu_is_marked():
    calls = itertools.count()
    step = python_step(lambda: time.sleep(0.01) if next(calls) == 20 else None)
    plan = Plan([Phase([step], timed=True)], samples=41, warm_up=False)
    samples = membench.run(experiment(lambda point: plan), rounds=1)
    marked = having(samples, "preempted")
    assert marked[20]
    assert marked.mean() < 0.5
    assert not having(membench.summarize(samples), "preempted").any()


def test_under_gvisor_one_warning_replaces_the_false_ones(machine):
    """There a thread's CPU time stands still, as it does in a sleep."""
    plan = Plan([Phase([python_step(lambda: time.sleep(0.001))], timed=True)], samples=9)
    sandbox = replace(machine, under_gvisor=True)
    samples = run_request(make_request(experiment(lambda point: plan), {"rounds": 1}, sandbox)).frame()
    assert having(samples, "gvisor").all()
    assert not having(samples, "preempted").all()


def test_a_rising_throttle_count_marks_samples_throttled(machine, monkeypatch):
    assert not having(membench.run(experiment(writing), rounds=2), "throttled").all()
    periods = itertools.count()
    monkeypatch.setattr(type(machine), "throttle_count", lambda self, cpus: next(periods))
    samples = membench.run(experiment(writing), rounds=2)
    assert having(samples, "throttled").groupby(samples["round_id"]).any().all()


def test_huge_pages_that_were_not_granted_are_reported():
    prctl = ctypes.CDLL(None).prctl
    if prctl(*map(ctypes.c_ulong, (PR_SET_THP_DISABLE, 1, 0, 0, 0))):
        pytest.skip("huge pages cannot be disabled for one process here")
    try:
        samples = membench.run(experiment(writing), pages="huge,base", rounds=2)
    finally:
        prctl(*map(ctypes.c_ulong, (PR_SET_THP_DISABLE, 0, 0, 0, 0)))
    assert (samples["huge_share"] == 0).all()
    assert having(samples, "no-huge-pages").tolist() == (samples["pages"] == "huge").tolist()


def test_the_share_of_huge_pages_agrees_with_the_kernels_total():
    def huge_bytes():
        with open("/proc/self/smaps_rollup") as rollup:
            return next(int(line.split()[1]) * 1024 for line in rollup if line.startswith("AnonHuge"))

    def plan(point):
        buffer = point.buffer(64 * MiB)
        derive = lambda timings, thread: {"gained": (huge_bytes() - before) / buffer.size}  # noqa: E731
        return Plan([Phase([Step("empty", ops=1)], timed=True)], derive=derive)

    before = huge_bytes()
    row = membench.run(experiment(plan), rounds=1).iloc[0]
    assert row["huge_share"] == pytest.approx(row["gained"], abs=0.1)
    assert ("no-huge-pages" in row["warnings"]) == (row["huge_share"] < 0.9)


@pytest.fixture
def seen_on_one_core(monkeypatch):
    """What the probe reports, in place of where the host happens to put the CPUs."""
    pairs = []
    monkeypatch.setattr(SiblingProbe, "locate", lambda *_: CpuDistance(pairs))
    return pairs


def test_the_probe_sees_a_shared_l1(two_cpus):
    """A thread shares L1 with itself. Two CPUs may or may not, so they are not asserted on."""
    workers = team.Team(two_cpus, clock.now_ticks())
    try:
        assert SiblingProbe().between(workers, [(1, 1)]).on_one_core == [(1, 1)]
    finally:
        workers.close()


@pytest.mark.parametrize(
    ("first_ns", "again_ns", "shared"),
    [(210, 70, True), (700, 70, False), (2700, 2070, False)],
    ids=["siblings", "two cores", "two cores and a clock that takes 2 µs"],
)
def test_the_probe_tells_siblings_from_cores(first_ns, again_ns, shared):
    assert came_from_own_l1(first_ns, again_ns) == shared


def test_big_and_small_cores_together_are_warned_of(machine, two_cpus):
    for second, expected in ((512, True), (1024, False)):
        cpus = tuple(
            replace(cpu, capacity=second if cpu.cpu == two_cpus[1] else 1024) for cpu in machine.cpus
        )
        samples = run_request(
            make_request(experiment(writing), {"cpus": two_cpus, "rounds": 2}, replace(machine, cpus=cpus))
        ).frame()
        assert set(having(samples, "mixed-cores")) == {expected}


@pytest.mark.skipif(not os.path.exists("/proc/self/numa_maps"), reason="needs a kernel with NUMA")
def test_pages_on_another_node_than_their_cpu_are_warned_of(machine):
    if len(machine.nodes) > 1:
        pytest.skip("needs to know which node the pages come from")
    real, nodes = machine.nodes[0].id, (*machine.nodes, Node(99, (), None))
    for home, expected in ((99, True), (real, False)):
        described = replace(machine, nodes=nodes, cpus=tuple(replace(cpu, node=home) for cpu in machine.cpus))
        samples = run_request(make_request(experiment(writing), {"rounds": 1}, described)).frame()
        assert set(having(samples, "remote-memory")) == {expected}


def test_siblings_that_the_os_does_not_report_are_warned_of(machine, two_cpus, seen_on_one_core):
    two_cores = replace(machine, cpus=tuple(replace(cpu, core=cpu.cpu) for cpu in machine.cpus))
    seen_on_one_core.append((0, 1))
    samples = run_request(
        make_request(experiment(writing), {"cpus": two_cpus, "rounds": 2}, two_cores)
    ).frame()
    assert having(membench.summarize(samples), "smt-siblings").all()


def test_threads_on_one_core_are_smt_siblings(machine, two_cpus, seen_on_one_core):
    one_core = replace(machine, cpus=tuple(replace(cpu, core=0) for cpu in machine.cpus))
    two_cores = replace(machine, cpus=tuple(replace(cpu, core=cpu.cpu) for cpu in machine.cpus))
    for described, expected in ((one_core, True), (two_cores, False)):
        samples = run_request(
            make_request(experiment(writing), {"cpus": two_cpus, "rounds": 2}, described)
        ).frame()
        assert set(having(samples, "smt-siblings")) == {expected}


def test_a_step_as_short_as_the_harness_is_near_the_clock_floor():
    empty = Plan([Phase([Step("empty", ops=1)], timed=True)], samples=9)
    assert having(
        membench.summarize(membench.run(experiment(lambda _: empty, unit="ns"))), "near-clock-floor"
    )[0]
    assert not having(membench.run(experiment(writing), rounds=2), "near-clock-floor").any()


@pytest.mark.parametrize(
    ("times", "warnings", "unsettled"),
    [
        ([100, 101, 99, 100, 102, 100], "ok", False),
        ([100, 120, 80, 100, 130, 70], "ok", True),
        ([100] * 5, "ok", True),
        ([100] * 9, "core-shared", True),
    ],
)
def test_a_point_needs_more_rounds_while_its_clean_ones_are_few_or_scatter(
    machine, times, warnings, unsettled
):
    request = make_request(experiment(writing), {}, machine)
    collector = Collector(request)
    for round_id, time_ns in enumerate(times):
        rows = {"time_ns": np.full(1, time_ns), "start_ns": 0, "bytes": 64, "ops": 1, "warnings": warnings}
        collector.add(request.points[0], round_id, [rows])
    assert (request.points[0] in collector.unsettled(0.015)) == unsettled


def test_each_window_of_a_load_keeps_its_own_warnings(two_cpus):
    def plan(point):
        def derive(timings, thread):
            windows = np.arange(len(timings[load, thread].time_ns))
            return {"warnings": {"exceeds-l2": (windows == 3) & (point.case == "second")}}

        load = Phase([Step("empty", ops=1)] * 2, timed=True)
        return Plan([load], derive=derive, lasting=Lasting(0.3))

    declared = Experiment("probe", "?", {"first": "", "second": ""}, plan, "ns")
    samples = membench.run(declared, cpus=two_cpus, rounds=1)
    marked = samples[samples["warnings"].str.contains("exceeds-l2")]
    assert marked[["case", "sample_id", "thread"]].to_numpy().tolist() == [["second", 3, 0], ["second", 3, 1]]


@pytest.fixture
def engine_with_clock(tmp_path, monkeypatch):
    """Rebuilds the engine with its clock replaced by a C expression of the real `ticks`."""

    def rebuild(expression):
        header, built = tmp_path / "clock.h", tmp_path / "engine.so"
        header.write_text(
            '#include <sched.h>\n#include "arch/arch.h"\n'
            "MB_INLINE uint64_t faulty_ticks(void) { uint64_t ticks = mb_ticks(); "
            f"return {expression}; }}\n#define mb_ticks faulty_ticks\n"
        )
        sources = [source_dir() / f"{name}.c" for name in ("engine", "team", "clock", "counters", "witness")]
        flags = ["-shared", "-fPIC", "-pthread", "-D_GNU_SOURCE", f"-I{source_dir()}", "-include", header]
        subprocess.run([os.environ.get("CC", "cc"), *flags, *sources, "-lm", "-o", built], check=True)
        loaded = ctypes.CDLL(built)
        monkeypatch.setattr("membench.native_library.library", lambda: loaded)
        forget()

    def forget():
        clock.clock.cache_clear()

    yield rebuild
    forget()


def test_a_frozen_clock_is_an_error(engine_with_clock):
    engine_with_clock("ticks * 0 + 5")
    with pytest.raises(membench.Unavailable, match="clock does not advance"):
        membench.run("flush", smoke=True)


def test_a_coarse_clock_gives_a_warning_and_no_impossible_value(engine_with_clock):
    step_ticks = int(clock.clock().ticks_per_ns * 50_000)
    engine_with_clock(f"ticks / {step_ticks} * {step_ticks}")
    samples = membench.run("flush", size="4KiB", rounds=2)
    summary = membench.summarize(samples)
    assert (samples["time_ns"] == 0).any()
    assert having(summary, "near-clock-floor").all()
    # The few samples that happened to span a tick would make a flush look a hundred times slower.
    assert summary["value"].isna().all()


def test_the_clock_is_calibrated_on_one_cpu(monkeypatch):
    allowed, meanwhile = os.sched_getaffinity(0), []
    monkeypatch.setattr(clock.time, "sleep", lambda _: meanwhile.append(len(os.sched_getaffinity(0))))
    clock.clock.__wrapped__()
    assert meanwhile == [1] and os.sched_getaffinity(0) == allowed


def test_clocks_that_are_out_of_step_are_reported(engine_with_clock, two_cpus):
    engine_with_clock(f"ticks + (sched_getcpu() == {two_cpus[1]}) * {int(clock.clock().ticks_per_ns * 1e7)}")
    assert having(membench.run(experiment(writing), cpus=two_cpus, rounds=2), "clocks-disagree").all()


def test_a_thread_that_starts_late_is_reported(engine_with_clock, two_cpus, monkeypatch):
    on_time = membench.run(experiment(writing), cpus=two_cpus)
    engine_with_clock(f"ticks + (sched_getcpu() == {two_cpus[1]}) * {int(clock.clock().ticks_per_ns * 1e9)}")
    monkeypatch.setattr(witness, "LOST_CPU", 0)  # a preempted sample is not called late too
    late = membench.run(experiment(writing), cpus=two_cpus, rounds=2)
    assert having(late, "late-start").all()
    assert not having(on_time, "late-start").all()


def test_a_step_is_warned_only_of_the_threads_that_it_involves(machine, two_cpus):
    one_core = replace(machine, cpus=tuple(replace(cpu, core=0) for cpu in machine.cpus))
    plan = Plan([Phase([Step("empty", ops=1, involves=[0]), Step("empty", ops=1)], timed=True)])
    samples = run_request(
        make_request(experiment(lambda point: plan), {"cpus": two_cpus, "rounds": 2}, one_core)
    ).frame()
    assert having(samples, "smt-siblings").tolist() == (samples["thread"] == 1).tolist()
