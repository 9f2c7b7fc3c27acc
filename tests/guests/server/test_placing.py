"""--cpus, --placement, --memory-node and --pages, against a real kernel."""

import re
from pathlib import Path

import pytest
from guests.observing import nodes_of, observed_run, warned

from membench.schema.units import GiB, MiB

READ = {"case": "read", "size": "64KiB"}
POOL = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"


@pytest.mark.parametrize(
    ("options", "cpus"),
    [
        ({"cpus": "node:1"}, [4, 6, 5, 7]),
        ({"cpus": "package:1", "threads": 2}, [4, 6]),
        ({"cpus": "7,l3:0", "threads": 3}, [7, 0, 2]),
        ({"threads": 2, "placement": "compact"}, [0, 2]),
        ({"threads": 3, "placement": "spread"}, [0, 4, 2]),
    ],
)
def test_threads_run_on_the_cpus_chosen(options, cpus):
    _, (visit,) = observed_run("bandwidth", **READ, **options)
    assert visit.cpus == cpus


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bandwidth", READ | {"threads": 2}),
        ("latency", {"case": "random", "size": "64KiB"}),
        ("loaded-latency", {"read_share": 75, "size": "256KiB", "delay": 0, "threads": 2}),
        ("sustained", {"read_share": 75, "rate": 0.01, "threads": 2}),
    ],
)
def test_buffers_lie_on_each_memory_node(name, options):
    samples, visits = observed_run(name, memory_node="0,1,2", **options)
    assert set(samples["memory_node"]) == {0, 1, 2}
    for visit in visits:
        assert nodes_of([visit]) == {visit.values["memory_node"]}
    assert not warned(samples, "remote-memory").any()


@pytest.mark.parametrize("case", ["touch", "populate", "unmap"])
def test_pages_that_page_faults_gives_back_came_from_the_node_too(case):
    """They are gone after each sample, so this counts the pages that the kernel took from the node."""

    def taken():
        return int(
            re.search(r"numa_hit (\d+)", Path("/sys/devices/system/node/node2/numastat").read_text())[1]
        )

    before = taken()
    samples, _ = observed_run("page-faults", case=case, threads=1, pages="base", memory_node=2, rounds=2)
    assert taken() - before >= samples["ops"].sum() + 2 * 512  # and the first touch of each round's buffer


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("latency --cpus node:2", "node:2 has no CPU"),
        ("latency --memory-node 3", "node 3 does not exist"),
        ("latency --memory-node 2 --size 1200MiB", "do not fit safely on node 2"),
        ("latency --pages 1GiB --size 1500MiB", "2 reserved pages of 1 GiB, with 1 free"),
    ],
)
def test_what_the_machine_cannot_meet_is_refused(refusal, command, cause):
    status, message = refusal(command)
    assert status == 3
    assert cause in message


@pytest.mark.parametrize("node", [None, 2])
def test_the_command_in_the_refusal_reserves_enough_pages(refusal, setting, node):
    on_node = "" if node is None else f"--memory-node {node}"
    status, message = refusal(f"bandwidth --case read --size 3MiB --threads 2 --pages 2MiB {on_node}")
    assert (status, Path(POOL).read_text()) == (3, "0\n")
    count, pool = re.search(r"echo (\d+) \| sudo tee (\S+)'", message).groups()
    setting(pool, count)
    options = {"case": "read", "size": "3MiB", "threads": 2, "pages": "2MiB", "memory_node": node}
    samples, (visit,) = observed_run("bandwidth", **options)
    assert {buffer.page_bytes for buffer in visit.buffers} == {2 * MiB}
    assert node is None or nodes_of([visit]) == {node}
    assert set(samples["huge_share"]) == {1}
    assert Path(POOL).read_text() == "4\n"


def test_pages_of_a_gibibyte():
    """The one page, reserved at boot, is on node 1."""
    samples, (visit,) = observed_run("latency", case="random", size="64KiB", pages="1GiB", cpus=[0])
    assert [(buffer.page_bytes, buffer.nodes) for buffer in visit.buffers] == [(GiB, {1})]
    assert warned(samples, "remote-memory").all()


def test_a_cgroup_that_allows_too_few_reserved_pages(refusal, setting, cgroup):
    setting(POOL, 4)
    (cgroup / "hugetlb.2MB.max").write_text("2M")
    status, message = refusal("latency --size 4MiB --pages 2MiB")
    assert status == 3
    assert "raise its hugetlb.2MB.max" in message
