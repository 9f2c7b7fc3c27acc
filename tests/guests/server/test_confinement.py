"""The limits that cgroups and numactl set, and the kernel's own driver for model-specific registers."""

import ctypes
from pathlib import Path

import pytest
from guests.observing import nodes_of, observed_run, warned

from membench.machine.prefetchers import RECORD

READ = {"case": "read", "size": "64KiB"}
DEFAULT, BIND, INTERLEAVE = 0, 2, 3


@pytest.fixture
def numactl():
    """numactl(BIND, [2]): the system call that numactl makes before it starts a program."""

    def set_policy(mode, nodes):
        mask = ctypes.c_uint64(sum(1 << node for node in nodes))
        assert ctypes.CDLL("libnuma.so.1").set_mempolicy(mode, ctypes.byref(mask), ctypes.c_long(64)) == 0

    yield set_policy
    set_policy(DEFAULT, [])


def test_a_cpuset(cgroup, refusal):
    (cgroup / "cpuset.cpus").write_text("3-5")
    _, visits = observed_run("cross-core-write", case="cross")
    assert visits[0].cpus == [3, 4]
    assert refusal("bandwidth --threads 4")[0] == 3


def test_a_cpuset_of_memory(cgroup, refusal):
    (cgroup / "cpuset.mems").write_text("2")
    samples, visits = observed_run("bandwidth", **READ, threads=1)
    assert nodes_of(visits) == {2}
    assert warned(samples, "remote-memory").all()
    assert "free memory on the allowed nodes" in refusal("latency --size 1200MiB")[1]


def test_a_cpu_quota(cgroup, refusal):
    (cgroup / "cpu.max").write_text("300000 100000")
    samples, _ = observed_run("bandwidth", **READ, cpus="package:0,package:1")
    assert set(samples["threads"]) == {3}
    status, message = refusal("bandwidth --threads 4")
    assert status == 3
    assert "quota of 3 CPUs" in message


def test_a_memory_limit(cgroup, refusal):
    (cgroup / "memory.max").write_text("300M")
    status, message = refusal("latency --size 400MiB")
    assert status == 2
    assert "the cgroup memory limit" in message


def test_membind_is_kept_and_limits_the_size(numactl, refusal):
    numactl(BIND, [2])
    _, visits = observed_run("bandwidth", **READ, threads=2)
    assert nodes_of(visits) == {2}
    status, message = refusal("latency --size 1200MiB")
    assert status == 2
    assert "free memory on the allowed nodes" in message
    assert "ruled out by the cpuset or by numactl" in refusal("latency --memory-node 0")[1]


def test_interleaving_is_kept(numactl):
    numactl(INTERLEAVE, [0, 2])
    samples, visits = observed_run("bandwidth", **READ, threads=1, pages="base")
    assert nodes_of(visits) == {0, 2}
    assert samples.attrs["membench"]["machine"]["memory_policy"] == "interleave:0,2"


def test_a_prefetcher_setting_that_the_cpu_drops_is_refused(refusal):
    """The emulator accepts the write and ignores it, as hypervisors do."""
    status, message = refusal("latency --smoke --prefetchers off")
    assert status == 3
    assert "ignored the prefetcher setting" in message
    assert not Path("/", RECORD).exists()
