"""Counting through the kernel's perf_event on an emulated Neoverse N1.

There an instruction takes one cycle and one nanosecond. The PMU has no cache events.
"""

import json
import os
from pathlib import Path

import pytest
from guests.observing import observed_run, warned, workers

import membench
from membench.cli import exit_status
from membench.machine import read_machine
from membench.suite.counters.self_test import run_workload

READ = {"case": "read", "size": "16KiB", "smoke": True}
INSTRUCTIONS = "r08"


def open_events():
    links = (Path("/proc/self/fd", name) for name in os.listdir("/proc/self/fd"))
    return sum("perf_event" in os.readlink(link) for link in links if link.is_symlink())


@pytest.fixture(params=[0, 1], ids=["system-call", "register"])
def user_access(request, setting):
    setting("/proc/sys/kernel/perf_user_access", request.param)
    return request.param


def test_counts_are_those_of_the_timed_step(user_access):
    samples = membench.run("bandwidth", **READ, threads=1, counters=f"cycles,{INSTRUCTIONS}")
    assert not warned(samples, "counters-multiplexed").any()
    for name in ("cycles", INSTRUCTIONS):
        assert (samples[name] / samples["time_ns"]).median() == pytest.approx(1, abs=0.02)


def test_a_known_number_of_additions(user_access):
    samples = run_workload(read_machine(), "dependent additions", [1], ["cycles"]).samples
    # The loop takes about two instructions for every four additions.
    assert (samples["cycles"] / samples["ops"]).median() == pytest.approx(1.5, abs=0.3)


def test_registers_are_read_without_a_system_call(user_access):
    reads = []

    def note_reads():
        reads.append(Path(f"/proc/self/task/{workers()[0]}/io").read_text())

    observed_run("bandwidth", after_visit=note_reads, **READ, threads=1, counters="cycles")
    assert ("syscr: 0\n" in reads[0]) == bool(user_access)


def test_events_that_do_not_fit_together_are_counted_in_passes():
    names = [f"r{'0' * zeros}8" for zeros in range(1, 9)]
    samples = membench.run("bandwidth", **READ, threads=1, counters=names)
    assert list(map(len, samples.attrs["membench"]["counters"]["passes"])) == [6, 2]
    for name in names:
        assert (samples[name] / samples["time_ns"]).median() == pytest.approx(1, abs=0.02)


def test_events_that_the_pmu_lacks_are_not_counted_as_zero(capsys):
    assert exit_status(["info", "--format", "json"]) == 0
    (pmu,) = json.loads(capsys.readouterr().out)["counters"]
    assert pmu["table"] == "neoverse-n1"
    with_codes = [event for event in pmu["events"] if event["code"]]
    assert [event["name"] for event in with_codes if event["available"]] == ["cycles"]

    samples = membench.run("cross-core-write", smoke=True, counters="cycles,l1_miss")
    assert (samples["cycles"] > 0).all()
    assert samples["l1_miss"].isna().all()
    assert "lacks the event" in samples.attrs["membench"]["counters"]["missing"]["l1_miss"]


@pytest.mark.parametrize(("counters", "during_visit"), [("cycles", 2), ("none", 0)])
def test_one_more_event_stays_open_for_the_run(counters, during_visit):
    seen = set()
    observed_run("bandwidth", lambda: seen.add(open_events()), **READ, threads=1, counters=counters)
    assert seen == {during_visit}
    assert open_events() == 0


def test_the_wait_for_a_common_start_is_not_counted_as_cycles(user_access):
    """The wait takes 1,040 ns, and reading the counters about 200."""
    samples = membench.run("cross-core-write", case="local", size="4KiB", smoke=True, counters="cycles")
    excess = samples["cycles"] - samples["time_ns"]
    assert excess.groupby(samples["thread"]).median().abs().max() < 400


def test_an_undisturbed_run_gets_no_warning():
    samples = membench.run("latency", case="random", size="16KiB", rounds=2)
    summary = membench.summarize(samples)
    assert summary["warnings"].item() == "ok"
    assert summary["clean_share"].item() > 0.9
    assert not warned(samples, "core-shared").any()
    assert samples["measured_ghz"].median() == pytest.approx(1, abs=0.06)
