import os
import subprocess
import sys

import pytest
from sysroots import CPU, PMUS, Sysroot, arm, hybrid, x86

from membench.errors import BadInput, Unavailable
from membench.machine import processor, read_machine
from membench.schema.units import GiB, KiB, MiB

THP = "sys/kernel/mm/transparent_hugepage"


@pytest.mark.parametrize("lists", [True, False], ids=["lists", "masks only"])
def test_sparse_and_large_ids_without_cpu_0_or_node_0(tmp_path, lists):
    tree = Sysroot(tmp_path, lists)
    tree.core([3, 1027], package=36).core([40, 4100], package=36).core([2050], package=8442)
    tree.cache(3, "32768K", [3, 40, 1027, 4100]).cache(3, "16384K", [2050])
    tree.node(1, [3, 40, 1027, 4100]).node(33, [2050], memory=0).node(72, [])
    machine = tree.read()
    assert [(cpu.cpu, cpu.core, cpu.package, cpu.node) for cpu in machine.cpus] == [
        (3, 0, 36, 1),
        (40, 1, 36, 1),
        (1027, 0, 36, 1),
        (2050, 2, 8442, 33),
        (4100, 1, 36, 1),
    ]
    assert [(node.id, len(node.cpus)) for node in machine.nodes] == [(1, 4), (33, 1), (72, 0)]
    assert machine.allowed_nodes == (1, 72)
    assert machine.choose_cpus(5) == (3, 40, 2050, 1027, 4100)
    assert machine.shares_core([3, 1027]) and not machine.shares_core([3, 40, 2050])
    assert machine.cache_in_reach([3, 1027]) == 32 * KiB + 33 * MiB
    assert machine.cache_in_reach([3, 2050]) == 64 * KiB + 50 * MiB


@pytest.mark.parametrize("lists", [True, False], ids=["lists", "masks only"])
def test_offline_cpus_appear_nowhere(tmp_path, lists):
    tree = Sysroot(tmp_path, lists).core([0, 1]).core([2, 3]).node(0, [0, 1, 2, 3])
    tree.online = [1, 2, 3]
    machine = tree.write({f"{CPU}/cpu0/online": 0}).read()
    assert machine.allowed_cpus == machine.nodes[0].cpus == (1, 2, 3)
    assert [cache.cpus for cache in machine.caches if cache.level == 1] == [(1,), (2, 3)]


def test_a_cpu_whose_node_is_offline_has_none(tmp_path):
    machine = Sysroot(tmp_path).cores([0, 1]).node(1, [1]).read()
    assert [cpu.node for cpu in machine.cpus] == [None, 1]


def test_a_kernel_without_numa_has_one_node(tmp_path):
    (node,) = Sysroot(tmp_path).cores([0, 1]).read().nodes
    assert (node.id, node.cpus, node.memory_bytes) == (0, (0, 1), 16 * GiB)


def test_packages_without_ids_are_told_apart_by_their_cpus(tmp_path):
    tree = Sysroot(tmp_path).cores(range(4), package=-1)
    tree.write({f"{CPU}/cpu{cpu}/topology/core_siblings_list": ["0-1", "2-3"][cpu // 2] for cpu in range(4)})
    assert [cpu.package for cpu in tree.read().cpus] == [0, 0, 1, 1]


def test_cpuinfo_alone_is_enough(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text(f"processor : 0\n{x86()}\nprocessor : 1\n{x86(flags='sse2 sha')}")
    machine = read_machine(tmp_path)
    assert machine.choose_cpus(2) == (0, 1) and not machine.shares_core([0, 1])
    assert (machine.model_name, machine.features, machine.caches) == ("Generated CPU", {"sse2"}, ())
    assert machine.describe()["memory_bytes"] is None


def test_sizes_follow_the_pinned_cpu_on_a_hybrid(tmp_path):
    machine = hybrid(tmp_path).read()
    assert [machine.cache_bytes(cpu, 1) for cpu in (0, 4)] == [48 * KiB, 32 * KiB]
    assert [machine.cache_bytes(cpu, 2) for cpu in (0, 4)] == [1280 * KiB, 2 * MiB]
    assert machine.choose_cpus(8) == (0, 2, 4, 5, 6, 7, 1, 3)


def test_big_cores_come_first_whatever_their_ids(tmp_path):
    tree = Sysroot(tmp_path).cores(range(4), identity=arm())
    tree.write({f"{CPU}/cpu{cpu}/cpu_capacity": 400 if cpu < 2 else 1024 for cpu in range(4)})
    assert tree.read().choose_cpus(2) == (2, 3)


def test_low_power_cores_come_last_and_are_a_kind_of_their_own(tmp_path):
    pmus = {f"{PMUS}/cpu_{kind}/cpus": cpu for cpu, kind in enumerate(["lowpower", "atom", "core"])}
    machine = Sysroot(tmp_path).cores(range(3)).write(pmus).read()
    assert machine.choose_cpus(3) == (2, 1, 0)
    assert machine.mixes_core_kinds([0, 1]) and machine.mixes_core_kinds([0, 2])


@pytest.mark.parametrize(("version", "arch"), [("7", "armv7"), ("8", "aarch64"), ("AArch64", "aarch64")])
def test_arm_architectures(tmp_path, version, arch):
    assert Sysroot(tmp_path).core([0], identity=f"{arm()}CPU architecture: {version}\n").read().arch == arch


def test_two_cpus_share_l3_but_not_l2(tmp_path):
    tree = Sysroot(tmp_path).cores(range(8), l2=None)
    for pair in ([0, 2], [4, 6], [1, 3], [5, 7]):
        tree.cache(2, "2048K", pair)
    tree.cache(3, "8192K", [0, 2, 4, 6]).cache(3, "8192K", [1, 3, 5, 7])
    assert tree.read().choose_cpus(2) == (0, 4)


def test_missing_sizes_stay_unknown_and_instruction_caches_are_left_out(tmp_path):
    tree = Sysroot(tmp_path).core([0], l1="", l2="0K", line="").core([1], line=128)
    machine = tree.cache(1, "64K", [1], kind="Instruction", index=0).read()
    assert [machine.cache_bytes(0, level) for level in (1, 2, 3)] == [None, None, None]
    assert (machine.line_bytes(0), machine.line_bytes(1), machine.cache_bytes(1, 1)) == (None, 128, 32 * KiB)
    assert len(machine.caches) == 4


@pytest.mark.parametrize(("page", "huge"), [(4 * KiB, 2 * MiB), (16 * KiB, 32 * MiB), (64 * KiB, 512 * MiB)])
def test_page_sizes_of_a_capture(tmp_path, page, huge):
    tree = Sysroot(tmp_path).core([0], identity=arm())
    machine = tree.write({f"{THP}/hpage_pmd_size": huge, f"{THP}/enabled": "always [madvise] never"}).read()
    assert (machine.arch, machine.page_bytes, machine.huge_page_bytes) == ("aarch64", page, huge)
    machine = tree.write({f"{THP}/enabled": "always madvise [never]"}).read()
    assert (machine.page_bytes, machine.huge_page_bytes) == (page, None)


@pytest.mark.parametrize(
    ("for_all", "for_this_size", "huge"),
    [
        ("[always] madvise never", "always inherit madvise [never]", None),
        ("always madvise [never]", "always inherit [madvise] never", 2 * MiB),
        ("always madvise [never]", "always [inherit] madvise never", None),
        ("always [madvise] never", "always [inherit] madvise never", 2 * MiB),
    ],
)
def test_the_setting_for_the_huge_pages_own_size_comes_first(tmp_path, for_all, for_this_size, huge):
    files = {"hpage_pmd_size": 2 * MiB, "enabled": for_all, "hugepages-2048kB/enabled": for_this_size}
    tree = Sysroot(tmp_path).core([0]).write({f"{THP}/{name}": text for name, text in files.items()})
    assert tree.read().huge_page_bytes == huge


@pytest.mark.parametrize(
    "files", [{"proc/self/smaps": "KernelPageSize:  64 kB"}, {"proc/hwloc-nofile-info": "PageSize: 65536"}]
)
def test_a_page_size_that_the_capture_states(tmp_path, files):
    assert Sysroot(tmp_path).core([0], identity=arm()).write(files).read().page_bytes == 64 * KiB


def test_cgroup_2_limits_come_from_the_tightest_ancestor(tmp_path):
    job, step = "sys/fs/cgroup/job 1", "sys/fs/cgroup/job 1/step"
    tree = Sysroot(tmp_path).cores(range(6))
    files = {
        "proc/self/cgroup": "0::/job 1/step",
        "proc/self/mountinfo": "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate",
        f"{job}/cpu.max": "250000 100000",
        f"{job}/cpu.stat": "nr_periods 90\nnr_throttled 7",
        f"{job}/memory.max": GiB,
        f"{job}/memory.current": 512 * MiB,
        f"{job}/memory.stat": f"anon 1\ninactive_file {192 * MiB}\nactive_file {64 * MiB}",
        f"{CPU}/cpu2/thermal_throttle/core_throttle_count": 0,
        f"{step}/cpu.max": "max 100000",
        f"{step}/memory.max": "max",
        f"{step}/cpuset.cpus.effective": "1-4",
    }
    machine = tree.write(files).read()
    assert (machine.cpu_quota, machine.usable_cpu_count, machine.allowed_cpus) == (2.5, 2, (1, 2, 3, 4))
    assert (machine.memory_bytes, machine.memory_limited_by) == (768 * MiB, "the cgroup memory limit")
    assert machine.throttle_count([1]) == 7
    tree.write({f"{job}/cpu.stat": "nr_throttled 9", f"{CPU}/cpu2/thermal_throttle/core_throttle_count": 100})
    assert (machine.throttle_count([1]), machine.throttle_count([1, 2])) == (9, 109)
    assert tree.write({f"{step}/memory.high": 100 * MiB}).read().memory_bytes == 100 * MiB


def test_cgroup_1_limits_in_a_container_that_sees_only_its_own_group(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/docker/abc/inner\n3:cpu,cpuacct:/docker/abc\n0::/",
        "proc/self/mountinfo": (
            "31 23 0:27 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
            "32 23 0:28 /docker/abc /mounted\\040here ro - cgroup cgroup rw,memory"
        ),
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 50000,
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
        "mounted here/memory.limit_in_bytes": 9223372036854771712,
        "mounted here/inner/memory.limit_in_bytes": 300 * MiB,
        "mounted here/inner/memory.usage_in_bytes": 100 * MiB,
    }
    tree = Sysroot(tmp_path).cores(range(2)).write(files)
    machine = tree.read()
    assert (machine.cpu_quota, machine.usable_cpu_count, machine.memory_bytes) == (0.5, 1, 200 * MiB)
    assert tree.write({"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": -1}).read().cpu_quota is None


def test_a_cpuset_from_before_cgroups(tmp_path):
    files = {
        "proc/mounts": "none /dev/cpuset cpuset rw 0 0",
        "proc/self/cpuset": "/a",
        "dev/cpuset/a/cpus": "1",
    }
    assert Sysroot(tmp_path).cores(range(2)).write(files).read().allowed_cpus == (1,)


@pytest.mark.parametrize("mounts", [{"proc/mounts": "none /sys/fs/cgroup cgroup2 rw 0 0"}, {}])
def test_a_cgroup_2_cpuset_that_only_the_cpuset_file_names(tmp_path, mounts):
    files = {"proc/self/cpuset": "/job/step", "sys/fs/cgroup/cpuset.cpus.effective": "0-2"}
    files |= {"sys/fs/cgroup/job/step/cpuset.cpus.effective": "1-2", "sys/fs/cgroup/job/memory.max": GiB}
    machine = Sysroot(tmp_path).cores(range(3)).write(files | mounts).read()
    assert (machine.allowed_cpus, machine.memory_bytes) == ((1, 2), GiB)


def test_memory_is_limited_to_the_allowed_nodes(tmp_path):
    tree = Sysroot(tmp_path).cores(range(2)).node(0, [0]).node(1, [1], memory=2 * GiB)
    machine = tree.write({"proc/self/status": "Cpus_allowed_list:\t1\nMems_allowed_list:\t1"}).read()
    assert (machine.allowed_cpus, machine.allowed_nodes, machine.memory_bytes) == ((1,), (1,), GiB)
    with pytest.raises(Unavailable, match=r"needs 2 CPUs and only 1 .*taskset"):
        machine.choose_cpus(2)


def test_garbage_in_any_one_file_is_survived(tmp_path):
    root = Sysroot(tmp_path).core([0, 1]).node(0, [0, 1]).finish()
    for path in [path for path in root.rglob("*") if path.is_file()]:
        original = path.read_bytes()
        for garbage in (b"", b"\xff\xfe\x00", b"-1", b"9" * 30):
            path.write_bytes(garbage)
            assert read_machine(root).choose_cpus(2) == (0, 1), path
        path.write_bytes(original)


def test_what_is_not_a_capture_is_refused(tmp_path):
    with pytest.raises(BadInput, match="holds no CPUs"):
        read_machine(tmp_path)
    with pytest.raises(BadInput, match="not a folder"):
        read_machine(tmp_path / "capture.tar.xz")


def test_the_live_affinity_mask_and_address_space_limit():
    last = max(os.sched_getaffinity(0))
    script = f"""
import os, resource
os.sched_setaffinity(0, {{{last}}})
resource.setrlimit(resource.RLIMIT_AS, (1 << 28, 1 << 28))
from membench.machine import read_machine
machine = read_machine()
print(machine.choose_cpus(1), machine.memory_limited_by, 0 < machine.memory_bytes < 1 << 28)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert output.stdout == f"({last},) ulimit -v True\n"


def test_cpuid_agrees_with_the_kernel_and_cpuinfo_stands_in_for_it(monkeypatch):
    from_library = read_machine().features
    native = processor.library()
    known = {name.decode() for index in range(99) if (name := native.mb_feature_name(index))}

    def not_built():
        raise Unavailable("not built")

    monkeypatch.setattr(processor, "library", not_built)
    from_kernel = read_machine().features
    assert from_library & {"sse2", "asimd"}
    # The kernel prints no name for some features, and none for those newer than itself.
    unnamed = {"prefetch_ctl_msr", "amx_fp16"}
    assert from_library - unnamed == from_kernel & known - unnamed
    assert not native.mb_has_feature(b"no such feature")


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016", True),
        ("4.19.0-gvisor #1 SMP Sun Jan 10 15:06:54 PST 2016", True),
        ("4.4.0 (gcc version 5.4.0) #1 SMP Mon Apr 18 18:33:37 UTC 2016", False),
    ],
)
def test_gvisor_is_recognised(tmp_path, version, expected):
    tree = Sysroot(tmp_path).cores([0]).write({"proc/version": f"Linux version {version}"})
    assert tree.read().under_gvisor == expected
