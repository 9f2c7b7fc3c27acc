"""What the witness around each sample marks, and where it stays quiet."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from declaring import experiment

import membench
from membench.declare.steps import Phase, Plan, Step
from membench.engine.collector import Collector
from membench.engine.cpu import pacing, producer, witness
from membench.engine.cpu.siblings import CpuDistance, SiblingProbe
from membench.engine.planner import make_request
from membench.engine.runner import run_request

IDLE = experiment(
    lambda point: Plan([Phase([Step("empty", ops=1)] * len(point.cpus), timed=True)]), unit="ns"
)


def with_cores(machine, core_of, **changes):
    return replace(
        machine, cpus=tuple(replace(cpu, core=core_of(cpu.cpu)) for cpu in machine.cpus), **changes
    )


@pytest.mark.parametrize(
    ("arch", "features", "threads_a_core", "team", "expected"),
    [
        ("x86_64", {"hypervisor"}, 1, [0], True),
        ("x86_64", set(), 2, [0], True),
        ("x86_64", set(), 2, [0, 1], False),
        ("x86_64", set(), 1, [0], False),
        ("aarch64", {"hypervisor"}, 1, [0], False),
    ],
)
def test_only_a_core_with_room_for_a_stranger_is_judged(
    larger_machine, arch, features, threads_a_core, team, expected
):
    machine = with_cores(
        larger_machine(4), lambda cpu: cpu // threads_a_core, arch=arch, features=frozenset(features)
    )
    assert witness.can_be_shared(machine, 0, team) == expected


def test_the_features_that_tell_a_cores_width_are_read_from_the_cpu(machine):
    in_cpuinfo = replace(machine, features=frozenset(Path("/proc/cpuinfo").read_text().split()))
    if not in_cpuinfo.features >= machine.features - {"prefetch_ctl_msr", "3dnowprefetch"}:
        pytest.skip("under an emulator, /proc/cpuinfo describes another CPU")
    assert witness.narrowest_own_width(machine) == witness.narrowest_own_width(in_cpuinfo)


def test_every_sample_has_a_plausible_clock_and_the_run_says_how_quiet_it_was():
    samples = membench.run(IDLE, rounds=6)
    quiet = samples.attrs["membench"]["quiet"]
    assert quiet["low_ghz"] - 0.01 <= samples["measured_ghz"].median() <= quiet["high_ghz"] + 0.01
    assert 0 <= quiet["own_share"] <= 1


@pytest.mark.parametrize("judged", [True, False])
def test_a_core_that_never_reaches_its_width_is_shared(machine, monkeypatch, judged):
    if machine.arch != "x86_64":
        pytest.skip("the width is read on x86-64 alone")
    monkeypatch.setattr(witness, "narrowest_own_width", lambda _: 100)
    monkeypatch.setattr(witness, "can_be_shared", lambda *_: judged)
    samples = membench.run(IDLE, rounds=2)
    assert set(samples["warnings"].str.contains("core-shared")) == {judged}


def test_samples_are_marked_afterwards_when_the_core_proves_wider(machine):
    request = make_request(IDLE, {}, machine)
    collector = Collector(request)
    for round_id, width in enumerate([4.2, 5.9, 5.9]):
        rows = {
            "time_ns": np.ones(2),
            "start_ns": 0,
            "cpu": 0,
            "warnings": "ok",
            "core_width": np.full(2, width),
        }
        collector.add(request.points[0], round_id, [rows])
    assert collector.frame({}, partial=False)["warnings"].tolist() == ["core-shared"] * 2 + ["ok"] * 4


def test_cpus_that_a_host_put_on_one_core_are_rested_until_they_part(machine, two_cpus, monkeypatch):
    rests = []
    monkeypatch.setattr(producer.time, "sleep", rests.append)
    monkeypatch.setattr(
        SiblingProbe, "locate", lambda *_: CpuDistance([] if producer._REST_SECONDS in rests else [(0, 1)])
    )
    request = make_request(IDLE, {"cpus": two_cpus, "rounds": 3}, with_cores(machine, lambda cpu: cpu))
    samples = run_request(request).frame()
    on_one_core = samples["warnings"].str.contains("smt-siblings").groupby(samples["round_id"]).all()
    assert on_one_core.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("max_time", "elapsed", "waits"), [(None, 9, True), (1, 0.05, True), (1, 0.2, False)]
)
def test_a_run_that_is_behind_its_time_does_not_wait_for_quiet(max_time, elapsed, waits):
    of_ten_visits = pacing.WaitBudget(10, max_time)
    of_ten_visits.earn(elapsed)
    assert (of_ten_visits.seconds > 0) == waits
