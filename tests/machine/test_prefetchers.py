"""Ordinary files stand in for the msr devices: no test here can reach a real register."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from sysroots import Sysroot, amd, arm, hybrid, x86

from membench.declare.experiment import Effort, Experiment
from membench.declare.steps import Phase, Plan, Step
from membench.engine.planner import make_request
from membench.engine.runner import run_request
from membench.errors import MembenchError, Unavailable
from membench.machine import prefetchers

INTEL, AMD = 0x1A4, 0xC0000108
OTHER_BITS = 0xAB000003C0


class Registers:
    def __init__(self, tree, register, values):
        self.machine, self.register = tree.read(), register
        self.paths = [tree.root / f"dev/cpu/{cpu}/msr" for cpu in range(len(values))]
        for path, value in zip(self.paths, values, strict=True):
            path.parent.mkdir(parents=True)
            with open(path, "wb") as device:
                device.truncate(0x2000)  # so that Intel's further registers can be read
                os.pwrite(device.fileno(), value.to_bytes(8, "little"), register)

    @property
    def values(self):
        found = []
        for path in self.paths:
            with open(path, "rb") as device:
                found.append(int.from_bytes(os.pread(device.fileno(), 8, self.register), "little"))
        return found


@pytest.fixture
def one_cpu(tmp_path, monkeypatch):
    """one_cpu(model, {register: value}). A mapping stands in, since in a file 0x1320 and 0x1321 overlap."""

    def build(model, registers):
        def write(_, data, register):
            registers[register] = int.from_bytes(data, "little")

        monkeypatch.setattr(os, "pread", lambda _, size, at: registers[at].to_bytes(size, "little"))
        monkeypatch.setattr(os, "pwrite", write)
        return Sysroot(tmp_path).core([0], identity=x86(model=model)).write({"dev/cpu/0/msr": ""}).read()

    return build


@pytest.fixture
def skylake(tmp_path):
    return Registers(Sysroot(tmp_path).cores(range(3), identity=x86(model=0x55)), INTEL, [0x40, 0x42, 0x40])


@pytest.mark.parametrize(
    ("identity", "register", "bits"),
    [
        (x86(model=0x55), INTEL, 0xF),
        (x86(model=0x8F), INTEL, 0x2F),
        (x86(model=0x86), INTEL, 0x5),
        (amd(25, 0x11), AMD, 0x2F),
        (amd(26, 0x02), AMD, 0x2F),
    ],
    ids=["skylake", "sapphire rapids", "tremont", "zen 4", "zen 5"],
)
def test_only_the_prefetchers_bits_of_the_chosen_cpus_change(tmp_path, identity, register, bits):
    before = [OTHER_BITS, OTHER_BITS | 1, OTHER_BITS | 4]
    registers = Registers(Sysroot(tmp_path).cores(range(3), identity=identity), register, before)
    for state, switched in (("off", OTHER_BITS | bits), ("on", OTHER_BITS)):
        with prefetchers.switched(registers.machine, [0, 1], state):
            assert registers.values == [switched, switched, before[2]]
            assert prefetchers.leftover(tmp_path) is None
        assert registers.values == before
    assert not (tmp_path / prefetchers.RECORD).exists()


def test_each_kind_of_hybrid_core_has_its_own_bits(tmp_path):
    registers = Registers(hybrid(tmp_path), INTEL, [0] * 5)
    with prefetchers.switched(registers.machine, [0, 4], "off"):
        assert registers.values == [0x2F, 0, 0, 0, 0x3D]


@pytest.mark.parametrize(
    ("model", "before", "off"),
    [
        (0xCF, {INTEL: 1, 0x6D: 1 << 42 | 8}, {INTEL: 0x2F, 0x6D: 1 << 42 | 1 << 14 | 8}),
        (0xAD, {INTEL: 0x41, 0x6D: 8}, {INTEL: 0xEF, 0x6D: 1 << 42 | 1 << 14 | 8}),
        (0xBE, {INTEL: 1, 0x1320: 4, 0x1321: 0}, {INTEL: 0x3D, 0x1320: 1 << 43 | 4, 0x1321: 1 << 40}),
    ],
    ids=["emerald rapids", "granite rapids", "gracemont"],
)
def test_off_reaches_the_further_prefetchers_and_on_leaves_them_as_they_were(one_cpu, model, before, off):
    registers = dict(before)
    machine = one_cpu(model, registers)
    for state, switched in (("off", off), ("on", before | {INTEL: before[INTEL] - 1})):
        with prefetchers.switched(machine, [0], state):
            assert registers == switched
        assert registers == before


def test_siblings_that_share_a_register_get_the_original_back(skylake):
    skylake.paths[1].unlink()
    skylake.paths[1].hardlink_to(skylake.paths[0])
    with prefetchers.switched(skylake.machine, [0, 1], "off"):
        assert skylake.values == [0x4F, 0x4F, 0x40]
    assert skylake.values == [0x40, 0x40, 0x40]


def test_an_error_restores_them_and_the_signal_handlers(skylake):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(ZeroDivisionError), prefetchers.switched(skylake.machine, [0, 1], "off"):
        raise ZeroDivisionError
    assert skylake.values == [0x40, 0x42, 0x40]
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_write_that_is_ignored_is_refused_and_undoes_the_earlier_ones(skylake, monkeypatch):
    write = os.pwrite
    monkeypatch.setattr(
        os, "pwrite", lambda fd, *rest: "/cpu/1/" in os.readlink(f"/proc/self/fd/{fd}") or write(fd, *rest)
    )
    with (
        pytest.raises(Unavailable, match="CPU 1 ignored"),
        prefetchers.switched(skylake.machine, [0, 1], "off"),
    ):
        pytest.fail("measured with one CPU's prefetchers still on")
    assert skylake.values == [0x40, 0x42, 0x40]


def test_a_cpu_that_cannot_be_restored_keeps_the_record_and_stops_no_other(skylake, tmp_path):
    with pytest.raises(MembenchError, match="CPU 0 were not restored"):  # noqa: SIM117
        with prefetchers.switched(skylake.machine, [0, 1], "off"):
            skylake.paths[0].rename(tmp_path / "away")
    (tmp_path / "away").rename(skylake.paths[0])
    assert skylake.values == [0x4F, 0x42, 0x40]
    assert prefetchers.restore_leftover(skylake.machine) == [0, 1]
    assert skylake.values == [0x40, 0x42, 0x40]


def signalled_while_off(root, number):
    script = f"""
import os, pathlib, signal, time
from membench.machine import prefetchers, read_machine
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with prefetchers.switched(read_machine(pathlib.Path({str(root)!r})), [0, 1], "off"):
    os.kill(os.getpid(), {int(number)})
    time.sleep(10)
"""
    return subprocess.run([sys.executable, "-c", script], capture_output=True).returncode


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_restores_them_and_still_ends_the_process(skylake, tmp_path, number):
    assert signalled_while_off(tmp_path, number) == -number
    assert skylake.values == [0x40, 0x42, 0x40]
    assert prefetchers.leftover(tmp_path) is None


def test_a_kill_leaves_a_record_that_blocks_switching_until_it_is_restored(skylake, tmp_path):
    assert signalled_while_off(tmp_path, signal.SIGKILL) == -signal.SIGKILL
    assert skylake.values == [0x4F, 0x4F, 0x40]
    assert "CPU 0,1 switched: run 'sudo membench info --restore-prefetchers'" in prefetchers.leftover(
        tmp_path
    )
    with pytest.raises(Unavailable, match="killed run"), prefetchers.switched(skylake.machine, [0], "on"):
        pass
    assert prefetchers.restore_leftover(skylake.machine) == [0, 1]
    assert skylake.values == [0x40, 0x42, 0x40]
    assert prefetchers.leftover(tmp_path) is None
    assert prefetchers.restore_leftover(skylake.machine) == []


def test_a_record_from_before_a_reboot_is_void(skylake, tmp_path):
    signalled_while_off(tmp_path, signal.SIGKILL)
    Sysroot(tmp_path).write({"proc/sys/kernel/random/boot_id": "another boot"})
    assert prefetchers.leftover(tmp_path) is None


def test_a_second_run_is_refused_and_leaves_the_first_alone(skylake):
    with prefetchers.switched(skylake.machine, [0], "off"):
        with (
            pytest.raises(Unavailable, match="another run"),
            prefetchers.switched(skylake.machine, [0], "on"),
        ):
            pass
        with pytest.raises(Unavailable, match="another run"):
            prefetchers.restore_leftover(skylake.machine)
        assert skylake.values[0] == 0x4F
    assert skylake.values[0] == 0x40


@pytest.mark.parametrize(
    ("files", "fix"),
    [
        ({"dev/cpu/1/msr": ""}, "bare metal"),
        ({"sys/module/msr/parameters/allow_writes": "off"}, "allow_writes=on"),
        ({"sys/kernel/security/lockdown": "none [integrity] confidentiality"}, "lockdown"),
        ({"run/membench": "a file in the folder's place"}, "cannot be saved"),
    ],
)
def test_without_access_nothing_changes_and_the_fix_is_named(skylake, tmp_path, files, fix):
    Sysroot(tmp_path).write(files)
    with pytest.raises(Unavailable, match=fix), prefetchers.switched(skylake.machine, [0, 1], "off"):
        pass
    assert skylake.values[0] == 0x40


def test_an_absent_device_asks_for_the_driver(skylake):
    skylake.paths[2].unlink()
    prefetchers.require_control(skylake.machine, [0, 1])
    with pytest.raises(Unavailable, match="modprobe msr"):
        prefetchers.require_control(skylake.machine, [0, 2])


@pytest.mark.parametrize("identity", [x86(model=0x17), x86(model=0x57), amd(23, 0x31), arm()], ids=range(4))
def test_an_unknown_cpu_is_never_written(tmp_path, identity):
    registers = Registers(Sysroot(tmp_path).core([0], identity=identity), INTEL, [0])
    with pytest.raises(Unavailable, match="no prefetcher control is known"):
        prefetchers.require_control(registers.machine, [0])


def test_as_an_axis_each_point_is_measured_in_its_own_state(skylake, machine):
    if (cpu := machine.allowed_cpus[0]) > 2:
        pytest.skip("the stand-ins are CPUs 0 to 2")
    standing_in = replace(machine, root=skylake.machine.root, signatures=skylake.machine.signatures)
    before, seen = skylake.values, []

    def plan(point):
        timed = Phase([Step("empty", ops=1)], timed=True)
        return Plan([timed], check=lambda _: seen.append((point.prefetchers, skylake.values[cpu])))

    experiment = Experiment(
        "switched", "", {"only": ""}, plan, "ns", counters=(), effort=Effort(span_seconds=0)
    )
    options = {"prefetchers": "on,off", "cpus": [cpu], "rounds": 2}
    samples = run_request(make_request(experiment, options, standing_in)).frame()
    assert sorted(seen) == [("off", 0x4F)] * 2 + [("on", 0x40)] * 2
    assert set(samples["prefetchers"]) == {"on", "off"}
    assert skylake.values == before

    skylake.paths[cpu].unlink()
    with pytest.raises(Unavailable, match="modprobe"):
        make_request(experiment, options, standing_in)
