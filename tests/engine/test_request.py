"""Planning, also for machines larger or more limited than this one."""

import numpy as np
import pytest
from sysroots import CPU, Sysroot, hybrid

from membench import suite
from membench.declare.site import Site
from membench.engine.planner import make_request
from membench.errors import BadInput, Unavailable
from membench.machine.topology import Cache, Cpu, Node
from membench.schema.units import GiB, KiB, MiB
from membench.survey import measuring


def plan(name, machine, **options):
    return make_request(suite.named(name), options, machine)


def holders(planned):
    """For each phase, which thread works on which owner's buffer, and with which kernel."""
    return [
        {thread: (step.kernel, step.pointers[0].owner) for thread, step in phase.by_thread().items()}
        for phase in planned.plans[0].phases
    ]


@pytest.mark.parametrize("threads", [2, 3, 8, 200])
def test_write_rings(larger_machine, threads):
    local, cross, back = map(
        holders, plan("cross-core-write", larger_machine(threads, arch="x86_64"), threads=threads).points
    )
    own = {thread: ("write_plain", thread) for thread in range(threads)}
    neighbours = {thread: ("write_plain", (thread + 1) % threads) for thread in range(threads)}
    assert (local, cross, back) == ([own, own], [own, neighbours], [own, neighbours, own])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cross-core-write", {"case": "cross,back"}),
        ("cross-core-read", {"case": "local,modified"}),
        ("flush", {"case": "dc-civac", "state": "dirty"}),
    ],
)
def test_on_arm_a_writer_loads_its_lines_so_that_it_holds_them(larger_machine, name, options):
    for planned in plan(name, larger_machine(2, arch="aarch64"), **options).points:
        *_, write, load, _ = holders(planned)
        assert load == {thread: ("dirty", owner) for thread, (_, owner) in write.items()}


@pytest.mark.parametrize("threads", [3, 8])
def test_every_sample_of_a_read_rebuilds_its_state(larger_machine, threads):
    expected = {"local": (True, 1, True), "modified": (True, 1, False), "exclusive": (False, 1, False)}
    expected |= {"shared": (False, 2, False), "memory": (False, 0, False)}
    for planned in plan("cross-core-read", larger_machine(threads, arch="x86_64"), threads=threads).points:
        *state, timed = holders(planned)
        for reader, (_, owner) in timed.items():
            touches = [(kernel, t) for phase in state for t, (kernel, of) in phase.items() if of == owner]
            assert touches[0][0] in ("flush", "write_plain")
            copies = {thread for kernel, thread in touches if kernel != "flush"}
            found = (touches[0][0] == "write_plain", len(copies), reader in copies)
            assert found == expected[planned.columns["case"]]


@pytest.mark.parametrize("threads", [3, 8])
def test_interleaved_slices_tile_one_buffer_and_strided_ones_share_nothing(larger_machine, threads):
    points = plan("interleave-write", larger_machine(threads), threads=threads, width=24, rows=5).points
    written = {}
    for planned in points:
        written[planned.columns["case"]] = [
            (step.pointers[0].buffer, step.pointers[0].offset + row * step.integers[2] + byte)
            for step in planned.timed_steps()
            for row in range(5)
            for byte in range(24)
        ]
    assert all(len(set(places)) == threads * 5 * 24 for places in written.values())
    assert sorted(offset for _, offset in written["interleaved"]) == list(range(threads * 5 * 24))
    assert [len({buffer for buffer, _ in places}) for places in written.values()] == [threads, threads, 1]
    assert [offset for _, offset in written["strided"]] == [offset for _, offset in written["interleaved"]]


def test_in_turn_gives_a_point_for_each_reader(larger_machine):
    rows = plan("shared-read", larger_machine(3), case="in-turn", visit=2).dry_run()
    assert rows["reader"].tolist() == [0, 1, 2] * 4
    assert rows["size_bytes"].unique().tolist() == [512 * KiB, 768 * KiB, MiB, 1945 * KiB]


def test_the_default_size_follows_a_small_l2(larger_machine):
    small = larger_machine(2, caches=tuple(Cache(2, 256 * KiB, 64, (cpu,)) for cpu in (0, 1)))
    assert set(plan("cross-core-write", small).dry_run()["size_bytes"]) == {64 * KiB}
    assert set(plan("cross-core-write", larger_machine(2)).dry_run()["size_bytes"]) == {256 * KiB}


def test_cpus_past_1024_can_be_named(larger_machine):
    assert set(plan("cross-core-write", larger_machine(1100), cpus="1099,1025").dry_run()["cpus"]) == {
        "1099,1025"
    }


def test_a_case_that_cannot_run_is_skipped_with_a_note_unless_it_was_named(larger_machine):
    assert plan("cross-core-read", larger_machine(2)).notes == [
        "skipped shared: lines shared by two other cores need 3 CPUs"
    ]
    with pytest.raises(Unavailable, match="3 CPUs"):
        plan("cross-core-read", larger_machine(2), case="local,shared")


def test_the_affinity_mask_is_respected(larger_machine):
    machine = larger_machine(4, allowed_cpus=(1,))
    assert set(plan("flush", machine).dry_run()["cpus"]) == {"1"}
    with pytest.raises(Unavailable, match="needs 2 CPUs"):
        plan("cross-core-write", machine)
    with pytest.raises(BadInput, match="CPU 0 is not allowed"):
        plan("flush", machine, cpus="0")


def test_the_cpu_quota_is_respected(larger_machine):
    machine = larger_machine(8, cpu_quota=2.5)
    request = plan("shared-read", machine)
    assert set(request.dry_run()["threads"]) == {2}
    assert "quota" in request.notes[0]
    with pytest.raises(Unavailable, match="quota"):
        plan("shared-read", machine, threads=3)


def test_defaults_shrink_to_the_memory_limit_and_an_explicit_size_is_refused(larger_machine):
    machine = larger_machine(1, memory_bytes=220 * MiB, memory_limited_by="the cgroup")
    request = plan("bandwidth", machine)
    assert 16 * MiB < request.dry_run()["memory_bytes"].max() < 100 * MiB
    assert any("reduced" in note and "the cgroup" in note for note in request.notes)
    with pytest.raises(BadInput, match=r"needs 1 GiB.*the cgroup"):
        plan("flush", machine, size=GiB)


def test_a_huge_page_of_512_mib_is_not_spent_on_a_small_buffer(larger_machine):
    machine = larger_machine(2, page_bytes=64 * KiB, huge_page_bytes=512 * MiB)
    assert set(plan("cross-core-write", machine).dry_run()["memory_bytes"]) == {512 * KiB}
    assert set(plan("cross-core-write", machine, size="300MiB").dry_run()["memory_bytes"]) == {GiB}
    many = larger_machine(64, page_bytes=64 * KiB, huge_page_bytes=512 * MiB)
    assert plan("loaded-latency", many, size="400MiB").dry_run()["memory_bytes"].max() < 2 * GiB


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": list(range(4096, 14096))}, "30,000 points, past the limit"),
        ({"rounds": 10_001}, "out of range"),
        ({"rounds": 10_000, "size": "4KiB..1MiB"}, "rows, past the limit"),
        ({"sise": "1MiB"}, "no option 'sise'"),
    ],
)
def test_limits_are_refused_at_once(larger_machine, options, cause):
    with pytest.raises(BadInput, match=cause):
        plan("cross-core-write", larger_machine(2), **options)


@pytest.mark.parametrize("options", [{"counters": 5}, {"counters": [1.5]}, {"size": 10**400}, {"cpus": 0.5}])
def test_python_values_of_the_wrong_kind_are_bad_input(larger_machine, options):
    with pytest.raises(BadInput):
        plan("flush", larger_machine(2), **options)


def test_numpy_values_are_read_like_pythons(larger_machine):
    rows = plan("flush", larger_machine(2), size=np.array(4096), cpus=np.array([1])).dry_run()
    assert set(zip(rows["size_bytes"], rows["cpus"], strict=True)) == {(4096, "1")}


def test_memory_is_beyond_the_caches_of_the_best_off_thread(larger_machine):
    l3s = (Cache(3, 32 * MiB, 64, tuple(range(8))), Cache(3, 32 * MiB, 64, tuple(range(8, 16))))
    machine = larger_machine(16, caches=l3s)
    assert [Site(machine, tuple(range(n))).beyond_caches // MiB for n in (1, 8, 9, 16)] == [128, 16, 128, 16]


def test_memory_bound_to_a_node_must_fit_that_node(larger_machine):
    nodes = (Node(0, (0, 1), 16 * GiB), Node(1, (2, 3), 16 * GiB))
    cpus = tuple(Cpu(cpu, cpu, cpu // 2, cpu // 2) for cpu in range(4))
    machine = larger_machine(4, cpus=cpus, nodes=nodes, allowed_nodes=(0, 1), memory_bytes=30 * GiB)
    with pytest.raises(Unavailable, match="do not fit safely on node"):
        plan("numa", machine, case="bandwidth", size="7GiB")


def test_memory_bound_to_a_node_must_be_free_there(tmp_path):
    machine = Sysroot(tmp_path).cores([0, 1]).node(0, [0]).node(1, [1]).read()  # half of each is free
    assert plan("numa", machine, case="latency", size="1GiB").points
    with pytest.raises(Unavailable, match="which has 2 GiB free"):
        plan("numa", machine, case="latency", size="3GiB")


def test_a_surveys_sizes_shrink_as_defaults_do(larger_machine):
    machine = larger_machine(2, memory_bytes=220 * MiB)
    for name in ("latency", "bandwidth"):
        requests = measuring.plan(name, machine, smoke=False)
        assert 16 * MiB < max(request.dry_run()["memory_bytes"].max() for request in requests) < 100 * MiB
        assert any("reduced" in note for request in requests for note in request.notes)


def test_threads_on_one_l2_share_it(tmp_path):
    machine = hybrid(tmp_path).read()
    assert [Site(machine, cpus).l2 // KiB for cpus in ((4,), (4, 5, 6, 7), (0, 1), (0, 2))] == [
        2048,
        512,
        640,
        1280,
    ]
    for cpus, warnings in (("4-7", ["exceeds-l2"]), ("0,4", [])):
        [planned] = plan("cross-core-write", machine, cpus=cpus, case="cross", size="1MiB").points
        assert planned.plans[0].warnings == warnings


def test_bandwidth_also_runs_on_a_hybrids_big_cores_alone(tmp_path):
    assert plan("bandwidth", hybrid(tmp_path).read()).dry_run()["cpus"].unique().tolist() == [
        "0",
        "0,2",
        "0,2,4-7",
    ]


def test_cpus_with_local_memory_come_first(tmp_path):
    machine = Sysroot(tmp_path).cores(range(4)).node(0, [0, 1], memory=0).node(1, [2, 3]).read()
    assert machine.choose_cpus(2) == (2, 3)


def test_a_slightly_faster_core_is_not_of_another_kind(tmp_path):
    tree = Sysroot(tmp_path).cores([0, 1, 4]).cores([2, 3], package=1)
    capacities = [1024, 1006, 1024, 1006, 700]
    machine = tree.write({f"{CPU}/cpu{n}/cpu_capacity": each for n, each in enumerate(capacities)}).read()
    assert machine.choose_cpus(5) == (0, 1, 2, 3, 4)
    assert (machine.mixes_core_kinds(range(4)), machine.mixes_core_kinds([0, 4])) == (False, True)
