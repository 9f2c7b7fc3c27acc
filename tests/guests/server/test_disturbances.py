"""What a server's kernel does to a run: balancing pages between nodes, and taking CPUs away."""

import threading

import pytest
from guests.observing import observed_run, warned

import membench
from membench.declare import Effort, Experiment, Phase, Plan, Step
from membench.engine.cpu import memory_policy
from membench.engine.cpu.pacing import Pacer
from membench.schema.units import MiB

BALANCING = "/sys/kernel/debug/sched/numa_balancing"


@pytest.fixture
def run_while_balancing(setting):
    """The kernel unmaps the process's pages about as often as a sample is taken."""
    for name in ("scan_delay_ms", "scan_period_min_ms", "scan_period_max_ms"):
        setting(f"{BALANCING}/{name}", 100)
    setting("/proc/sys/kernel/numa_balancing", 1)

    def plan(point):
        step = Step("touch", [point.buffer(MiB)], [MiB, 4096], ops=256)
        return Plan([Phase([step], timed=True, steady=True)], samples=8)

    effort = Effort(steady_seconds=0.1)
    experiment = Experiment("touch", "", {"only": ""}, plan, "ns", effort=effort)
    return lambda: membench.run(experiment, rounds=1, pages="base", counters="page-faults")


def test_numa_balancing_stays_out_of_the_samples(run_while_balancing):
    samples = run_while_balancing()
    assert set(samples["page-faults"]) == {0}
    assert not warned(samples, "page-faulted").any()


def test_where_it_cannot_be_kept_out_its_faults_mark_the_samples(run_while_balancing, monkeypatch):
    monkeypatch.setattr(memory_policy, "_call", lambda *_: -1)  # as in a container that forbids policies
    samples = run_while_balancing()
    faulted = samples[samples["page-faults"] > 0]
    assert len(faulted)
    assert warned(faulted, "page-faulted").all()


@pytest.mark.parametrize("how", ["offline", "cpuset"])
def test_rows_after_the_loss_of_a_cpu_say_migrated(how, setting, cgroup):
    def take_cpu_6():
        if how == "offline":
            setting("/sys/devices/system/cpu/cpu6/online", 0)
        else:
            (cgroup / "cpuset.cpus").write_text("0-5")

    options = {"case": "read", "size": "64KiB", "cpus": [6], "rounds": 2}
    samples, (before, after) = observed_run("bandwidth", after_visit=take_cpu_6, **options)
    assert before.cpus == [6] != after.cpus
    moved = samples["round_id"] == 1
    assert warned(samples, "migrated").tolist() == moved.tolist()
    assert "migrated" in membench.summarize(samples[moved])["warnings"].item()


def test_the_windows_of_a_load_say_migrated_from_the_loss_of_its_cpu(cgroup, monkeypatch):
    take_cpu_6 = threading.Timer(0.7, (cgroup / "cpuset.cpus").write_text, ["0-5"])
    run_lasting = Pacer.run_lasting
    monkeypatch.setattr(Pacer, "run_lasting", lambda *given: take_cpu_6.start() or run_lasting(*given))
    samples = membench.run("sustained", size="64KiB", cpus=[6], duration=3, rate=0.01)
    moved = warned(samples.sort_values("start_ns"), "migrated").tolist()
    assert moved == sorted(moved) and (moved[0], moved[-1]) == (False, True)


def test_a_point_that_needs_a_lost_cpu_ends_the_run_and_keeps_its_samples(setting):
    def take_cpu_2():
        setting("/sys/devices/system/cpu/cpu2/online", 0)

    with pytest.raises(membench.Unavailable, match=r"CPUs 0,2 .* online") as raised:
        observed_run("bandwidth", take_cpu_2, case="read", size="64KiB", threads="1,2", rounds=3)
    assert warned(raised.value.samples, "partial").all()
