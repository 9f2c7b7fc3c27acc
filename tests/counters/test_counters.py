"""Real perf events. Watchpoints and page faults count exactly, and need no PMU."""

import ctypes
import errno
import mmap
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sysroots import PMUS, Sysroot, amd, x86

from membench.counters import plan_counters, reasons, syscall, watchpoint
from membench.counters.syscall import Event
from membench.machine import read_machine
from membench.native_library import library, source_dir

WORDS = (ctypes.c_uint64 * 6)()
WATCHED = [watchpoint(ctypes.addressof(WORDS) + 8 * index) for index in range(len(WORDS))]


@pytest.fixture(scope="module")
def live():
    machine = read_machine()
    if notice := plan_counters([WATCHED[0], "page-faults"], machine, machine.choose_cpus(1)).notice:
        pytest.skip(notice)
    return machine


def store(times, word=0):
    for value in range(times):
        WORDS[word] = value


def count(group, work):
    readings = np.zeros((2, 2 + group.native.events), np.uint64)
    read = library().mb_counters_read
    read(ctypes.byref(group.native), ctypes.c_void_p(readings[0].ctypes.data))
    work()
    read(ctypes.byref(group.native), ctypes.c_void_p(readings[1].ctypes.data))
    counts, warnings = group.decode(readings[1:] - readings[:1])
    values = {name: None if np.isnan(each[0]) else each[0] for name, each in counts.items()}
    return values, {name for name, raised in warnings.items() if raised[0]}


def test_a_group_counts_each_of_its_events_exactly(live):
    cpu = live.allowed_cpus[0]
    plan = plan_counters([WATCHED[0], "page-faults", WATCHED[1]], live, [cpu])
    memory = mmap.mmap(-1, 200 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)

    def work():
        store(300), store(7, word=1)
        memory[:: mmap.PAGESIZE] = bytes(200)

    descriptors = len(os.listdir("/proc/self/fd"))
    with plan.open(0, cpu, 0) as group:
        store(50)
        counts, warnings = count(group, work)
    assert (counts[WATCHED[0]], counts[WATCHED[1]], warnings) == (300, 7, set())
    assert 200 <= counts["page-faults"] <= 220
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_more_events_than_fit_are_split_and_each_is_counted_in_one_pass(live):
    cpu = live.allowed_cpus[0]
    plan = plan_counters(WATCHED, live, [cpu])
    assert plan.passes > 1
    found = []
    for index in range(plan.passes):
        with plan.open(index, cpu, 0) as group:
            counts, _ = count(group, lambda: [store(10 + word, word) for word in range(len(WORDS))])
        found += [(name, value) for name, value in counts.items() if value is not None]
    assert found == [(name, 10 + word) for word, name in enumerate(WATCHED)]


def test_a_group_that_ran_never_or_in_part_is_empty_not_scaled(live, monkeypatch):
    if len(live.allowed_cpus) < 2:
        pytest.skip("needs two CPUs")
    here, there = live.allowed_cpus[:2]
    plan = plan_counters(WATCHED[:1], live, [here])
    # Bound to one CPU, an event is off the PMU whenever its thread is on another.
    open_event = syscall.open_event
    monkeypatch.setattr(syscall, "open_event", lambda *arguments: open_event(*arguments, only_on_cpu=there))
    try:
        os.sched_setaffinity(0, {here})
        with plan.open(0, here, 0) as group:
            assert count(group, lambda: store(20)) == ({WATCHED[0]: None}, {"counters-multiplexed"})
            assert plan.missing == {WATCHED[0]: reasons.NEVER_RAN}
            in_part = count(group, lambda: (store(20), os.sched_setaffinity(0, {there}), store(20)))
            assert in_part == ({WATCHED[0]: None}, {"counters-multiplexed"})
            assert count(group, lambda: store(20)) == ({WATCHED[0]: 20}, set())
    finally:
        os.sched_setaffinity(0, live.allowed_cpus)


def test_a_group_that_cannot_be_read_is_empty_not_zero(live):
    with plan_counters(["page-faults"], live, live.allowed_cpus).open(0, live.allowed_cpus[0], 0) as group:
        spoilt_midway, _ = count(group, lambda: setattr(group.native, "leader", -1))
        spoilt_throughout, _ = count(group, lambda: None)
    assert spoilt_midway == spoilt_throughout == {"page-faults": None}


def test_a_group_that_does_not_open_costs_only_its_own_columns(live):
    cpu = live.allowed_cpus[0]
    plan = plan_counters(WATCHED, live, [cpu])
    with plan.open(0, cpu, 0), plan.open(0, cpu, 0) as second:
        assert set(count(second, lambda: store(3))[0].values()) == {None}
    assert "no debug register is free" in plan.missing[WATCHED[0]]


def test_groups_shrink_to_the_counters_that_a_guest_really_has(tmp_path, monkeypatch):
    cpu = min(os.sched_getaffinity(0))
    machine = replace(Sysroot(tmp_path).core([cpu], identity=amd(25, 1)).read(), live=True)
    monkeypatch.setattr(syscall, "gets_scheduled", lambda events: len(events) <= 2)
    plan = plan_counters("cycles,l2_hwpf_miss,l1_miss,l2_hit", machine, [cpu])
    assert plan.groups == (("cycles", "l1_miss"), ("l2_hwpf_miss",), ("l2_hit",))


@pytest.fixture
def watched_in_place_of(monkeypatch):
    """watched_in_place_of(code, ...): these hardware events count the stores to WORDS[0], WORDS[1], ..."""
    open_event = syscall.open_event

    def install(*codes):
        def stand_in(event, *rest):
            address = ctypes.addressof(WORDS) + 8 * codes.index(event.config)
            return open_event(Event(syscall.BREAKPOINT, 0, address, 8, 2), *rest)

        monkeypatch.setattr(syscall, "open_event", stand_in)

    return install


@pytest.mark.parametrize(("flags", "nothing"), [("hypervisor", None), ("sse2", 0)], ids=["guest", "metal"])
def test_a_guests_zero_is_believed_only_from_an_event_that_has_counted(
    live, tmp_path, watched_in_place_of, flags, nothing
):
    watched_in_place_of(0x3C, 0x4D2, 0x20D1)
    machine = Sysroot(tmp_path).core([0], identity=x86(model=0x8F, flags=flags)).read()
    plan = plan_counters("cycles,xsnp_fwd,l3_miss", machine, [0])
    with plan.open(0, 0, 0) as group:
        assert count(group, lambda: store(9))[0] == {"cycles": 9, "xsnp_fwd": nothing, "l3_miss": nothing}
    with plan.open(0, 0, 0) as group:
        store(1, word=1)  # outside the sample
        assert count(group, lambda: None)[0] == {"cycles": 0, "xsnp_fwd": 0, "l3_miss": nothing}
    assert plan.missing == ({"l3_miss": reasons.SILENT} if nothing is None else {})


def test_an_approximate_role_is_summed_and_marked(live, tmp_path, watched_in_place_of):
    watched_in_place_of(0xFF71, 0xFF72, 0x76)  # Zen's two prefetch events and its cycles
    zen = Sysroot(tmp_path).core([0], identity=amd(25, 1)).read()
    with plan_counters("l2_hwpf_miss,rfo_hitm,cycles", zen, [0]).open(0, 0, 0) as group:
        assert all(group.native.pages[:3])
        counts, warnings = count(group, lambda: (store(5, 0), store(30, 1), store(100, 2)))
    assert counts == {"l2_hwpf_miss": 35, "rfo_hitm": None, "cycles": 100}
    assert warnings == {"counter-approximate"}
    assert "perf_event" not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("error", "level", "event", "message"),
    [
        (errno.ENOENT, 2, Event(syscall.RAW), "no PMU.*bare metal"),
        (errno.EACCES, 3, Event(syscall.RAW), "paranoid is 3.*perf_event_paranoid=2.*also need a PMU"),
        (errno.EACCES, 2, Event(syscall.SOFTWARE, in_kernel=True), "paranoid is 2.*perf_event_paranoid=1'$"),
        (errno.EACCES, 2, Event(syscall.SOFTWARE), "SELinux"),
        (errno.EPERM, 2, Event(syscall.SOFTWARE), "container.*--cap-add PERFMON$"),
    ],
)
def test_each_cause_has_its_own_message_and_fix(tmp_path, error, level, event, message):
    files = {"proc/sys/kernel/perf_event_paranoid": level, f"{PMUS}/software/type": 1}
    machine = Sysroot(tmp_path).core([0]).write(files).read()
    assert re.search(message, reasons.explain(OSError(error, ""), event, machine))


def test_under_a_filter_like_a_containers_one_line_covers_every_counter(live):
    script = """
import ctypes, os, struct
from membench.counters import plan_counters
from membench.machine import read_machine
number = {"x86_64": 298, "aarch64": 241}[os.uname().machine]
load_number, jump_if_equal, give, refuse, allow = 0x20, 0x15, 0x06, 0x50001, 0x7FFF0000
rules = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, number), (give, 0, 0, refuse), (give, 0, 0, allow)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, no_new_privileges, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
assert prctl(no_new_privileges, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
assert prctl(set_seccomp, ctypes.c_long(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
machine = read_machine()
print(plan_counters("cycles,xsnp_fwd,l1d_hwpf_miss", machine, machine.choose_cpus(1)).notice)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.startswith("not counted (cycles, xsnp_fwd, l1d_hwpf_miss): a seccomp filter")
    assert output.count("\n") == output.count("not counted") == 1


def test_reading_by_register_against_an_emulated_pmu(tmp_path):
    program = tmp_path / "emulated_pmu"
    sources = [Path(__file__).with_name("emulated_pmu.c"), source_dir() / "counters.c"]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run(
        [*compiler, "-O2", "-D_GNU_SOURCE", f"-I{source_dir()}", *sources, "-o", program], check=True
    )
    outcome = subprocess.run([program], capture_output=True, text=True)
    if outcome.returncode == 77:
        pytest.skip("this system lets every process read the real registers")
    assert (outcome.returncode, outcome.stderr) == (0, "")
