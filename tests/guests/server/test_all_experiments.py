"""Every CPU experiment on both sockets: with SMT siblings as it comes, and placed by every option."""

import pytest
from guests.observing import nodes_of, observed_run, warned

from membench import suite
from membench.analysis.summary import summary_with_rounds
from membench.cli.reporting import print_summary
from membench.schema.units import MiB
from membench.suite.hierarchy import core_to_core

ON_CPUS = {name: each for name, each in suite.experiments().items() if not name.startswith("gpu")}
POOL = "/sys/devices/system/node/node2/hugepages/hugepages-2048kB/nr_hugepages"
# Emulated arithmetic is slow, and each thread needs a block of the product.
SMALLER = {
    "alignment": {"offset": "0,60"},
    "bandwidth": {"size": "16KiB"},
    "core-to-core": {"case": "cas"},
    "dispatch": {"kernels": 24},
    "gemm": {"m": 8, "n": 32, "k": 64, "cold": "abc", "case": "plain,prefetch-ab,upfront"},
    "latency": {"size": "64KiB"},
    "loaded-latency": {"case": "read,read1-write1", "delay": "0,4096", "size": "256KiB"},
    "prefetch": {"gap": 4, "size": "32KiB"},
    "random-access": {"size": "16KiB"},
    "stride": {"stride": 64},
    "tile-gemm": {"m": 128, "n": 256, "k": 32, "distance": 3, "cold": "abc", "b_layout": "vnni"},
    "tlb": {"size": "256KiB"},
}


@pytest.fixture(autouse=True)
def few_trips(monkeypatch):
    """The emulator runs one CPU at a time, so each trip of a line takes a turn of all eight."""
    monkeypatch.setattr(core_to_core, "_LINES", 1)
    monkeypatch.setattr(core_to_core, "_TRIPS", 2)


def checked_run(name, **options):
    """Holds the rows against what the kernel saw. Also gives the CPUs that were used."""
    samples, visits = observed_run(name, **options, **SMALLER.get(name, {}))
    seen = {pair for visit in visits for pair in enumerate(visit.cpus)}
    assert set(zip(samples["thread"], samples["cpu"], strict=True)) <= seen
    assert all(visit.masks == [{cpu} for cpu in visit.cpus] for visit in visits)
    assert not warned(samples, "migrated|remote-memory|no-huge-pages").any()
    return samples, visits, {cpu for _, cpu in seen}


@pytest.mark.parametrize("name", ON_CPUS)
def test_on_all_eight_cpus_pages_lie_by_their_owners(name, capsys):
    alone = ON_CPUS[name].threads.most == 1
    samples, visits, cpus = checked_run(name, **{"cpus": [5]} if alone else {"threads": 8})
    assert cpus == ({5} if alone else set(range(8)))
    assert warned(samples, "smt-siblings").any() != alone
    for visit in visits if name != "page-faults" else []:  # which gives its pages back
        for buffer in visit.buffers:
            assert buffer.nodes == {buffer.owner_cpu // 4 if buffer.asked_node is None else buffer.asked_node}
    print_summary(summary_with_rounds(samples), "table")
    assert f"\n{name}, " in "\n" + capsys.readouterr().out


@pytest.mark.parametrize("name", ON_CPUS)
def test_on_four_cores_with_reserved_pages_of_the_node_without_cpus(name, setting):
    setting(POOL, 32)
    alone = ON_CPUS[name].threads.most == 1
    threads = {"cpus": "package:1"} if alone else {"threads": 4, "placement": "spread"}
    memory = {} if name == "dispatch" else {"memory_node": 2, "pages": "2MiB"}  # it has no buffers
    samples, visits, cpus = checked_run(name, **threads, **memory)
    # numa takes its threads on each node.
    assert cpus == ({4} if alone else set(range(8)) if name == "numa" else {0, 2, 4, 6})
    if name == "page-faults":
        assert set(samples.loc[samples["case"] == "touch", "faults_per_page"]) == {1}
    elif memory:
        assert nodes_of(visits) == {2}
        assert {buffer.page_bytes for visit in visits for buffer in visit.buffers} == {2 * MiB}
