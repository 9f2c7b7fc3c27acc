"""Counters through the engine: whose work they count, and when."""

import ctypes
import json
from dataclasses import replace
from functools import partial

import pytest

import membench
from membench.counters import plan_counters, syscall, watchpoint
from membench.counters.names import ROLES, SOFTWARE
from membench.counters.pmu import Counter, Pmu
from membench.counters.reasons import SILENT
from membench.declare.experiment import Effort, Experiment, Threads
from membench.declare.steps import Phase, Plan, Step
from membench.suite.counters import self_test as counter_check
from membench.suite.counters.known_counts import EXPECTATIONS, WORKLOADS

WORDS = (ctypes.c_uint64 * 6)()
WATCHED = [watchpoint(ctypes.addressof(WORDS) + 8 * index) for index in range(len(WORDS))]


@pytest.fixture(autouse=True)
def needs_perf_events(machine):
    if notice := plan_counters([WATCHED[0], "page-faults"], machine, machine.choose_cpus(1)).notice:
        pytest.skip(notice)


def stores(count, words=1):
    """`count` stores to each of the first words."""
    return Step("dirty", [lambda: ctypes.addressof(WORDS)], [8 * words, 8], ops=1, calls=count)


def run(phases, counters, cpus):
    threads, effort = Threads(len(cpus)), Effort(span_seconds=0)
    experiment = Experiment(
        "watched", "", {"only": ""}, lambda _: Plan(phases, samples=3), "ns", threads=threads, effort=effort
    )
    return membench.run(experiment, cpus=cpus, counters=counters, rounds=2)


def test_each_thread_counts_only_its_own_timed_step(two_cpus):
    untimed = Phase([stores(5), stores(5)])
    samples = run([untimed, Phase([stores(30), stores(70)], timed=True), untimed], WATCHED[:1], two_cpus)
    assert samples.groupby("thread")[WATCHED[0]].agg(list).to_dict() == {0: [30] * 6, 1: [70] * 6}


def test_events_that_do_not_fit_together_are_counted_in_turn(machine):
    samples = run([Phase([stores(9, words=6)], timed=True)], WATCHED, machine.choose_cpus(1))
    assert {name: list(samples[name].dropna()) for name in WATCHED} == {name: [9] * 6 for name in WATCHED}
    assert not samples.duplicated(["round_id", "sample_id"]).any()
    assert not samples["warnings"].str.contains("multiplexed").any()


def test_a_lasting_load_counts_every_window_and_refuses_to_count_in_turn():
    samples = membench.run("sustained", smoke=True, threads=1, counters="task-clock")
    assert (samples["task-clock"] > 0).all()
    with pytest.raises(membench.Unavailable, match=f"such as --counters {WATCHED[0]}"):
        membench.run("sustained", smoke=True, counters=WATCHED)


def test_a_group_that_never_ran_is_empty_marked_and_explained(two_cpus, monkeypatch):
    open_event = syscall.open_event
    monkeypatch.setattr(syscall, "open_event", partial(open_event, only_on_cpu=two_cpus[1]))
    samples = run([Phase([stores(3), stores(3)], timed=True)], WATCHED[:1], two_cpus)
    never, always = (samples[samples["thread"] == thread] for thread in (0, 1))
    assert never[WATCHED[0]].isna().all() and never["warnings"].str.contains("counters-multiplexed").all()
    assert (always[WATCHED[0]] == 3).all() and not always["warnings"].str.contains("multiplexed").any()
    assert "never scheduled" in samples.attrs["membench"]["counters"]["missing"][WATCHED[0]]


def test_the_self_check_agrees_where_counts_are_exact(cli):
    outcome = cli("info", "--check-counters", "--format", "json")
    rows = {row["counter"]: row for row in json.loads(outcome.stdout)}
    assert rows.keys() == {*ROLES, "watchpoint", "page-faults"}
    assert rows["watchpoint"]["verdict"] == rows["page-faults"]["verdict"] == "agrees"
    assert (rows["watchpoint"]["per_op"], rows["watchpoint"]["in_control"]) == (1, 0)


def test_the_self_check_catches_codes_that_count_something_else(machine, two_cpus, monkeypatch):
    # Every role gets an event that always opens and never happens, and the watchpoint also counts loads.
    real = Pmu.counter

    def wrong(pmu, name):
        if name in ROLES:
            return Counter(real(pmu, "emulation-faults").events, "a stand-in")
        return real(pmu, name.replace(":w", ":rw"))

    monkeypatch.setattr(Pmu, "counter", wrong)
    results = counter_check.check_counters(machine).drop_duplicates("counter").set_index("counter")
    assert set(results.loc[[*EXPECTATIONS.keys() & ROLES.keys(), "watchpoint"], "verdict"]) == {"differs"}
    assert results.loc["page-faults", "verdict"] == "agrees"
    assert {*results["workload"], *results["control"]} >= WORKLOADS.keys()
    marked = counter_check.run_workload(machine, "loads from L1", two_cpus, ["l1_hit"]).samples
    assert marked["warnings"].str.contains("counter-approximate").all()


def test_the_self_check_tells_a_withheld_event_from_one_that_is_silent_in_its_control(machine, monkeypatch):
    # On this guest's PMU, dtlb_load_walk counts page faults and l3_miss counts nothing.
    codes = {"dtlb_load_walk": SOFTWARE["page-faults"], "l3_miss": SOFTWARE["emulation-faults"]}
    open_event = syscall.open_event
    monkeypatch.setattr(
        syscall, "open_event", lambda event, *rest: open_event(replace(event, type=syscall.SOFTWARE), *rest)
    )
    monkeypatch.setattr(
        Pmu, "counter", lambda _, name: name in codes and Counter((syscall.Event(syscall.RAW, codes[name]),))
    )
    expectations = {"dtlb_load_walk": EXPECTATIONS["page-faults"], "l3_miss": EXPECTATIONS["l3_miss"]}
    monkeypatch.setattr(counter_check, "EXPECTATIONS", expectations)
    guest = replace(machine, features=machine.features | {"hypervisor"})
    results = counter_check.check_counters(guest).drop_duplicates("counter").set_index("counter")
    assert results.loc["dtlb_load_walk", ["verdict", "in_control"]].tolist() == ["agrees", 0]
    assert results.loc["l3_miss", ["verdict", "note"]].tolist() == ["not counted", SILENT]
