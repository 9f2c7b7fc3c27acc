"""Every CPU experiment on both sockets, with and without SMT siblings."""

import pytest
from guests.observing import observed_run, warned

import membench
from membench import suite
from membench.cli.reporting import print_summary
from membench.suite.hierarchy import core_to_core

ON_CPUS = {name: each for name, each in suite.experiments().items() if not name.startswith("gpu")}
CPUS = {1: [5], 4: [0, 2, 4, 6], 8: [0, 2, 4, 6, 1, 3, 5, 7]}
# Emulated arithmetic is slow, and each thread needs a block of the product.
SMALLER = {
    "alignment": {"offset": "0,60"},
    "bandwidth": {"size": "16KiB"},
    "core-to-core": {"case": "cas"},
    "dispatch": {"kernels": 24},
    "gemm": {"m": 8, "n": 32, "k": 64, "cold": "abc", "case": "plain,prefetch-ab,upfront"},
    "latency": {"size": "64KiB"},
    "loaded-latency": {"delay": "0,4096", "size": "256KiB"},
    "random-access": {"size": "16KiB"},
    "stride": {"stride": 64},
    "tile-gemm": {"m": 128, "n": 256, "k": 32, "distance": 3, "cold": "abc", "b_layout": "vnni"},
    "tlb": {"size": "256KiB"},
}
RUNS = [(name, n) for name, each in ON_CPUS.items() for n in ([1] if each.threads.most == 1 else [4, 8])]


@pytest.fixture(autouse=True)
def few_trips(monkeypatch):
    """The emulator runs one CPU at a time, so each trip of a line takes a turn of all eight."""
    monkeypatch.setattr(core_to_core, "_LINES", 1)
    monkeypatch.setattr(core_to_core, "_TRIPS", 2)


@pytest.mark.parametrize(("name", "threads"), RUNS)
def test_threads_and_pages_are_where_the_rows_say(name, threads, capsys):
    where = {"cpus": CPUS[1]} if threads == 1 else {"threads": threads}
    samples, visits = observed_run(name, **where, **SMALLER.get(name, {}))

    expected = CPUS[8 if name == "numa" else threads]  # numa has that many on each node
    assert {cpu for visit in visits for cpu in visit.cpus} == set(expected)
    seen = {pair for visit in visits for pair in enumerate(visit.cpus)}
    assert set(zip(samples["thread"], samples["cpu"], strict=True)) <= seen
    for visit in visits:
        assert visit.masks == [{cpu} for cpu in visit.cpus]
        for buffer in visit.buffers if name != "page-faults" else []:  # which gives its pages back
            assert buffer.nodes == {buffer.owner_cpu // 4 if buffer.asked_node is None else buffer.asked_node}
    assert not warned(samples, "migrated|remote-memory|no-huge-pages").any()
    if threads == 8:
        assert warned(samples, "smt-siblings").any()
        print_summary(membench.summarize(samples), "table")
        assert capsys.readouterr().out.startswith(name)
