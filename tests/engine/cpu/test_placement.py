"""Where threads and pages are asked to lie. That they really do is checked in a guest, by .ci/guests."""

import ctypes.util
import os
import subprocess
import sys

import pytest
from sysroots import NODE, Sysroot, amd

import membench
from membench import suite
from membench.declare import Axis, Experiment, Phase, Plan, Step
from membench.engine.cpu.layout import lay_out
from membench.engine.planner import make_request
from membench.errors import BadInput, Unavailable
from membench.machine import read_machine
from membench.schema.units import GiB, MiB
from membench.survey import measuring

POOL = "hugepages/hugepages-2048kB"


@pytest.fixture(scope="module")
def epyc(tmp_path_factory):
    """Two packages of two nodes of two L3s of two cores, with siblings side by side. Node 4 has no CPU."""
    tree = Sysroot(tmp_path_factory.mktemp("epyc"))
    for first in range(0, 32, 2):
        tree.core([first, first + 1], package=first // 16, identity=amd(25, 1))
    for first in range(0, 32, 4):
        tree.cache(3, "32768K", range(first, first + 4))
    for node in range(4):
        tree.node(node, range(8 * node, 8 * node + 8))
    return tree.node(4, []).node(5, [], memory=0).read()


@pytest.fixture
def two_nodes(tmp_path):
    """Eight free reserved pages of 2 MiB: two on node 0 and six on node 1. One is promised to somebody."""
    tree = Sysroot(tmp_path).cores([0, 1]).node(0, [0]).node(1, [1])
    for folder, total, free in (("sys/kernel/mm", 10, 8), (f"{NODE}/node0", 4, 2), (f"{NODE}/node1", 6, 6)):
        tree.write({f"{folder}/{POOL}/nr_hugepages": total, f"{folder}/{POOL}/free_hugepages": free})
    return tree.write({f"sys/kernel/mm/{POOL}/resv_hugepages": 1})


def plan(machine, name="bandwidth", **options):
    one_point = {"case": "read", "size": "1MiB"} if name == "bandwidth" else {}
    return make_request(suite.named(name), one_point | options, machine)


def regions(planned):
    return lay_out(planned.point, planned.cpus).regions


@pytest.mark.parametrize(
    ("options", "cpus"),
    [
        ({"threads": 4}, (0, 2, 4, 6)),
        ({"threads": 4, "placement": "compact"}, (0, 2, 4, 6)),
        ({"threads": 9, "placement": "spread"}, (0, 16, 8, 24, 4, 20, 12, 28, 2)),
        ({"cpus": "node:1"}, (8, 10, 12, 14, 9, 11, 13, 15)),
        ({"cpus": "package:1", "threads": 3}, (16, 18, 20)),
        ({"cpus": "package:1", "threads": 3, "placement": "spread"}, (16, 24, 20)),
        ({"cpus": "31, L3:2,5"}, (31, 8, 10, 9, 11, 5)),
        ({"cpus": [9, "l3:2"]}, (9, 8, 10, 11)),
        ({"cpus": "l3:0-1", "threads": 4}, (0, 2, 4, 6)),
    ],
)
def test_the_cpus_chosen(epyc, options, cpus):
    assert [planned.cpus for planned in plan(epyc, **options).points] == [cpus]


def test_a_domain_gives_no_more_cpus_than_the_experiment_takes(epyc):
    assert set(plan(epyc, "tlb", cpus="node:2", smoke=True).dry_run()["cpus"]) == {"16"}


def test_numa_spreads_within_each_node(epyc):
    rows = plan(epyc, "numa", case="bandwidth", threads=2, placement="spread", memory_node=0).dry_run()
    assert rows["cpus"].tolist() == ["0,4", "8,12", "16,20", "24,28"]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"cpus": "node:9"}, Unavailable, "no node:9: choose from node:0-3"),
        ({"cpus": "node:4"}, Unavailable, "node:4 has no CPU"),
        ({"cpus": "l3:8"}, Unavailable, "choose from l3:0-7"),
        ({"cpus": "socket:0"}, BadInput, "not a domain"),
        ({"cpus": "node:"}, BadInput, "not a domain"),
        ({"cpus": "node:0,1"}, BadInput, "named twice.*node:0,node:1"),
        ({"cpus": []}, BadInput, "not a CPU list"),
        ({"placement": "scatter"}, BadInput, "choose from compact, spread"),
        ({"memory_node": "0,5"}, Unavailable, "node 5 has no memory: choose from 0-4"),
        ({"memory_node": 6}, Unavailable, "node 6 does not exist"),
        ({"memory_node": 4, "size": "3GiB", "threads": 1}, Unavailable, "do not fit safely on node 4"),
        ({"pages": "2MB"}, BadInput, "not a page size"),
        ({"pages": "large"}, BadInput, "not a page size"),
        ({"pages": "1GiB"}, Unavailable, "no reserved pages of 1 GiB: choose from huge, base$"),
    ],
)
def test_refusals(epyc, options, error, cause):
    with pytest.raises(error, match=cause):
        plan(epyc, **options)


def test_the_new_axes_are_columns_only_when_given(epyc):
    assert {"placement", "memory_node"}.isdisjoint(plan(epyc).dry_run())
    request = plan(epyc, threads=2, placement="compact,spread", memory_node="1,4")
    rows = request.dry_run()[["placement", "memory_node", "cpus"]].to_numpy().tolist()
    assert rows == [
        ["compact", 1, "0,2"],
        ["compact", 4, "0,2"],
        ["spread", 1, "0,16"],
        ["spread", 4, "0,16"],
    ]
    assert [{region.node for region in regions(each)} for each in request.points] == [{1}, {4}, {1}, {4}]


def test_compact_pairs_with_a_run_that_named_no_placement(machine):
    options = {"case": "read", "size": "16KiB", "threads": 1, "smoke": True}
    placed = membench.run("bandwidth", placement="compact,spread", **options)
    with pytest.warns(UserWarning):  # the options differ
        compared = membench.compare(membench.run("bandwidth", **options), placed)
    assert compared["placement"].tolist() == ["compact"]


def test_an_experiment_keeps_its_own_axes_of_these_names(epyc):
    def own_plan(point):
        near, far = point.buffer(64), point.buffer(64, node=int(point.memory_node))
        return Plan([Phase([Step("empty", [near, far], ops=1)], timed=True)])

    axes = [Axis("placement", "", ["front", "back"]), Axis("memory-node", "", ["4"])]
    experiment = Experiment("own", "?", {"one": ""}, own_plan, "ns", axes, isas={})
    [planned] = make_request(experiment, {"placement": "back", "memory_node": 4}, epyc).points
    assert planned.point.placement == "back"
    assert [region.node for region in regions(planned)] == [None, 4]


def test_the_surveys_sweep_goes_round_the_l3s(epyc):
    sweep = {len(p.cpus): p for request in measuring.plan("bandwidth", epyc, False) for p in request.points}
    assert len({epyc.cache(cpu, 3) for cpu in sweep[8].cpus}) == 8
    assert sweep[8].columns["size_bytes"] > 128 * MiB
    assert [sweep[threads].columns.get("placement") for threads in (1, 8, 16)] == [None, "spread", None]


def test_reserved_pages_need_no_free_memory(two_nodes):
    machine = two_nodes.write({"proc/meminfo": "MemAvailable: 150000 kB"}).read()
    [planned] = plan(machine, pages="2m", size="13MiB", threads=1).points
    assert (planned.columns["pages"], planned.footprint.memory_bytes) == ("2MiB", 14 * MiB)


@pytest.mark.parametrize(
    ("options", "files", "cause"),
    [
        (
            {"size": "1MiB,15MiB,17MiB"},
            {},
            f"9 reserved pages.* 7 free.*echo 12 . sudo tee /sys/kernel/mm/{POOL}/nr_",
        ),
        ({"size": "5MiB", "memory_node": "0,1"}, {}, f"on node 0, with 2 free.*echo 5 .*/node0/{POOL}/nr_"),
        ({"size": "5MiB"}, {"proc/self/numa_maps": "400000 bind:0 file=/a"}, f"echo 5 .*/node0/{POOL}/nr_"),
        (
            {"size": "5MiB"},
            {"sys/fs/cgroup/hugetlb.2MB.max": 4 * MiB},
            "allows 4 MiB: raise its hugetlb.2MB.max",
        ),
    ],
)
def test_too_few_reserved_pages_are_refused_with_the_cure(two_nodes, options, files, cause):
    with pytest.raises(Unavailable, match=cause):
        plan(two_nodes.write(files).read(), pages="2MiB", threads=1, **options)


@pytest.mark.parametrize(
    ("shown", "policy", "nodes"),
    [
        ("default", None, (0, 1)),
        ("bind:1", "bind:1", (1,)),
        ("bind=static|balancing:1", "bind=static|balancing:1", (1,)),
        ("interleave:1", "interleave:1", (0, 1)),
        ("prefer (many):0-1", "prefer (many):0-1", (0, 1)),
        ("weighted interleave:0-1", "weighted interleave:0-1", (0, 1)),
    ],
)
def test_only_a_binding_policy_rules_nodes_out(two_nodes, shown, policy, nodes):
    machine = two_nodes.write({"proc/self/numa_maps": f"00400000 {shown} file=/usr/bin/python3 N0=3"}).read()
    assert (machine.memory_policy, machine.allowed_nodes) == (policy, nodes)
    assert machine.memory_bytes == (2 * GiB if nodes == (1,) else 8 * GiB)


BOUND_BY_OPENMP = """
import ctypes, os, membench
ctypes.CDLL("libgomp.so.1")
membench.run("bandwidth", case="read", size="16KiB", smoke=True)
try:
    membench.run("cross-core-write", smoke=True)
except membench.Unavailable as refusal:
    print(refusal)
os.sched_setaffinity(0, range(os.cpu_count()))
print(membench.run("cross-core-write", case="local", smoke=True)["thread"].nunique(), "threads")
"""


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs libgomp")
def test_openmp_is_named_when_it_has_pinned_the_process(program, two_cpus):
    environment = program[1] | {"OMP_PROC_BIND": "true"}
    done = subprocess.run(
        [sys.executable, "-c", BOUND_BY_OPENMP], env=environment, capture_output=True, text=True
    )
    refusal, cured = done.stdout.splitlines()
    for message in (done.stderr, refusal):
        assert "OMP_PROC_BIND made libgomp" in message and "os.sched_setaffinity" in message
    assert "taskset" not in refusal
    assert cured == "2 threads"


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs libgomp")
def test_openmp_is_not_blamed_for_taskset(machine, two_cpus):
    ctypes.CDLL("libgomp.so.1")
    os.sched_setaffinity(0, two_cpus[:1])
    try:
        assert read_machine().binding_notice is None
    finally:
        os.sched_setaffinity(0, machine.allowed_cpus)
