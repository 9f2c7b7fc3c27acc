"""The experiments on shared lines, run for real: their work, their checks and their sentences."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import membench
from membench import suite
from membench.declare import kernels
from membench.declare.steps import Timing
from membench.engine.cpu import team
from membench.engine.planner import make_request
from membench.present.tables import terminal_table


@pytest.mark.parametrize(
    ("name", "options", "bytes_per_op"),
    [
        ("cross-core-write", {"size": 4096, "store": kernels.STORES}, 64),
        ("cross-core-read", {"size": 4096}, 64),
        ("shared-read", {"size": 4096}, 64),
        ("interleave-write", {"width": 40, "rows": 3, "store": kernels.STORES}, 40),
        ("copy-out", {"cols": 37, "rows": 19}, 8),
    ],
)
def test_each_isa_passes_the_checks(two_cpus, machine, isa, name, options, bytes_per_op):
    samples = membench.run(name, smoke=True, rounds=1, isa=isa, **options)
    lines = machine.line_bytes(two_cpus[0]) or 64
    assert set(samples["isa"]) == {isa}
    assert set(samples["bytes"] / samples["ops"]) == {lines if bytes_per_op == 64 else bytes_per_op}


@pytest.mark.parametrize(
    ("name", "kernel", "options"),
    [
        ("cross-core-write", "write_stream", {"store": "stream", "case": "cross"}),
        ("cross-core-read", "read", {}),
        ("shared-read", "read", {"case": "in-turn"}),
        ("interleave-write", "write_rows_plain", {}),
        ("copy-out", "copy_out_plain", {}),
    ],
)
def test_a_kernel_that_does_nothing_fails_its_check(two_cpus, monkeypatch, name, kernel, options):
    real = kernels.kernel_address
    monkeypatch.setattr(team, "kernel_address", lambda n, *isas: real("empty" if n == kernel else n, *isas))
    with pytest.raises(membench.CheckFailed):
        membench.run(name, smoke=True, **options)


@pytest.mark.parametrize(
    ("after_ns", "flushed_ns", "resident"),
    [
        (1000, 9000, 1),
        (9000, 9000, 0),
        (7000, 9000, 0.25),
        (500, 9000, 1),
        (9900, 9000, 0),
        (1000, 1500, None),
    ],
)
def test_prefetch_counts_only_the_bytes_that_arrived(machine, after_ns, flushed_ns, resident):
    options = {"case": "t1", "source": "memory", "gap": 0, "size": "64KiB"}
    plan = make_request(suite.named("prefetch"), options, machine).points[0].plans[0]
    probes = [phase for phase in plan.phases if phase.steps[0].kernel == "probe"]
    blank = Timing(*[np.zeros(1)] * 4)
    times = zip(probes, (after_ns, 1000, flushed_ns), strict=True)
    derived = plan.derive({(phase, 0): replace(blank, time_ns=np.full(1, ns)) for phase, ns in times}, 0)
    if resident is None:
        assert np.isnan(derived["resident"])
        assert derived["warnings"] == {"residence-unknown": True}
    else:
        assert (derived["resident"][0], derived["bytes"][0]) == (resident, resident * 65536)


def test_prefetches_that_are_all_dropped_report_next_to_nothing(monkeypatch):
    real = kernels.kernel_address
    monkeypatch.setattr(
        team, "kernel_address", lambda n, *isas: real(n.replace("prefetch_t1", "empty"), *isas)
    )
    samples = membench.run("prefetch", case="load,t1", source="memory", gap=0, rounds=5, size="128KiB")
    resident = samples.groupby("case")["resident"].median()
    assert resident["t1"] < 0.3 < 0.7 < resident["load"]


def summary_of(name, rows, spread=0.01, **shared):
    frame = pd.DataFrame(rows).assign(**shared)
    frame.insert(0, "experiment", name)
    value = frame.pop("value")
    return frame.assign(
        rounds=9, value=value, low=value * (1 - spread), high=value * (1 + spread), unit="GB/s"
    )


@pytest.mark.parametrize(
    ("cross", "spread", "cell", "words"),
    [
        (40, 0.01, "2.50x slower", "is 2.50x slower than"),
        (125, 0.01, "1.25x faster", "is 1.25x faster than"),
        (80, 0.3, "(1.25x slower)", "is not measurably different from"),
    ],
)
def test_the_table_and_sentence_follow_the_intervals(cross, spread, cell, words):
    experiment = suite.named("cross-core-write")
    summary = summary_of(experiment.name, {"case": ["local", "cross"], "value": [100.0, cross]}, spread)
    assert terminal_table(summary, experiment.baseline)[1]["vs local"].tolist() == ["1", cell]
    assert words in experiment.meaning(summary)


def test_the_sentence_names_the_worst_width_and_where_it_recovers():
    rows = {
        "case": ["partitioned"] * 4 + ["interleaved"] * 4,
        "width_bytes": [32, 64, 1024, 4096] * 2,
        "value": [100.0] * 4 + [10, 90, 50, 95],
    }
    assert suite.named("interleave-write").meaning(summary_of("interleave-write", rows)) == (
        "At worst (width 32 B), writing into one buffer is 10.0x slower than a buffer each; "
        "from width 4 KiB it is at most 25% slower."
    )


def test_a_recovery_is_not_claimed_for_other_rows_that_stay_slow():
    rows = {
        "case": ["partitioned"] * 4 + ["interleaved"] * 4,
        "rows": [8, 8, 32, 32] * 2,
        "width_bytes": [32, 1024] * 4,
        "value": [100.0] * 4 + [10, 95, 20, 50],
    }
    sentence = suite.named("interleave-write").meaning(summary_of("interleave-write", rows))
    assert re.search(r"25% slower. Elsewhere \(.*rows 32.*\), it is still 2.00x slower", sentence)


def test_a_lone_reader_is_compared_with_one_thread_of_the_baseline():
    experiment = suite.named("shared-read")
    rows = {"case": ["private", "in-turn"], "reader": [None, 1], "value": [80.0, 10]}
    table = terminal_table(experiment.table(summary_of("shared-read", rows, threads=4)), experiment.baseline)[
        1
    ]
    assert table["vs private"].tolist() == ["1", "2.00x slower"]


def test_a_few_of_many_readers_are_shown_and_the_sentence_says_so():
    experiment = suite.named("shared-read")
    rows = {"case": ["private", *["in-turn"] * 92], "reader": [None, *range(92)], "value": [10.0] * 93}
    summary = summary_of("shared-read", rows, threads=92, visit=1).assign(warnings="ok")
    assert experiment.table(summary)["reader"].dropna().tolist() == [0, 1, 16, 31, 46, 61, 76, 91]
    assert len(experiment.figure(summary).legends[0].get_texts()) == 9
    assert "Only 8 of the 92 readers" in experiment.meaning(summary)


def test_a_buffer_that_l2_cannot_hold_is_marked_or_refused(cli, machine, two_cpus):
    l2 = machine.cache_bytes(two_cpus[0], 2) or pytest.skip("the size of L2 is not reported")
    samples = membench.run("cross-core-write", size=[l2 // 4, 2 * l2], smoke=True)
    assert samples["warnings"].str.contains("exceeds-l2").tolist() == (samples["size_bytes"] > l2).tolist()
    printed = cli("cross-core-write", "--size", 2 * l2, "--smoke", "--no-save").stdout
    assert "Do not rely on this" in " ".join(printed.split())
    with pytest.raises(membench.Unavailable, match="cannot stay in L2"):
        membench.run("prefetch", size=2 * l2)


def test_real_loads_count_every_byte_whatever_the_probe_finds_afterwards(machine):
    options = {"case": "load", "source": "memory", "gap": 0, "size": "64KiB"}
    plan = make_request(suite.named("prefetch"), options, machine).points[0].plans[0]
    probes = [phase for phase in plan.phases if phase.steps[0].kernel == "probe"]
    blank = Timing(*[np.zeros(1)] * 4)
    times = zip(probes, (5000, 1000, 9000), strict=True)
    derived = plan.derive({(phase, 0): replace(blank, time_ns=np.full(1, ns)) for phase, ns in times}, 0)
    assert derived.keys() == {"resident"} and derived["resident"][0] == 0.5
    assert [step.bytes for _, _, step in plan.timed_steps()] == [65536]
    assert suite.named("prefetch").method > 1  # so that `compare` warns of files with scaled loads
