"""The experiments on shared lines, run for real: their work, their checks and their sentences."""

import json
from dataclasses import replace

import numpy as np
import pytest

import membench
from membench import suite
from membench.declare import kernels
from membench.declare.steps import Timing
from membench.engine.cpu import team
from membench.engine.planner import make_request
from membench.schema.units import KiB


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
def test_odd_shapes_pass_the_checks(two_cpus, machine, name, options, bytes_per_op):
    samples = membench.run(name, smoke=True, rounds=1, **options)
    lines = machine.line_bytes(two_cpus[0]) or 64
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


def derived_from_probes(machine, case, after_ns, flushed_ns=9000, paced_ns=1000):
    """The columns of a sample whose probe takes `after_ns`, against 1000 on loaded lines."""
    options = {"case": case, "source": "memory", "gap": 0, "size": "512KiB"}
    plan = make_request(suite.named("prefetch"), options, machine).points[0].plans[0]
    probes = [phase for phase in plan.phases if phase.steps[0].kernel == "probe"]
    blank = Timing(*[np.zeros(1)] * 4)
    times = zip(probes, (after_ns, 1000, flushed_ns, paced_ns), strict=False)
    return plan.derive({(phase, 0): replace(blank, time_ns=np.full(1, ns)) for phase, ns in times}, 0)


@pytest.mark.parametrize(("after_ns", "resident"), [(1000, 1), (9000, 0), (7000, 0.25), (500, 1), (9900, 0)])
def test_prefetch_counts_only_the_bytes_that_arrived(larger_machine, after_ns, resident):
    derived = derived_from_probes(larger_machine(1), "t1", after_ns)
    assert (derived["resident"][0], derived["bytes"][0]) == (resident, resident * 512 * KiB)


@pytest.mark.parametrize(("case", "probes"), [("t1", (1000, 1500)), ("nta", (9000, 9000, 8000))])
def test_lines_that_the_probe_cannot_count_give_no_rate(larger_machine, case, probes):
    derived = derived_from_probes(larger_machine(1), case, *probes)
    assert np.isnan(derived["resident"]) and derived["warnings"] == {"residence-unknown": True}


def test_dropped_nta_prefetches_count_where_paced_ones_stay(larger_machine):
    assert derived_from_probes(larger_machine(1), "nta", 8600)["resident"] == 0.05


def test_real_loads_count_every_byte_whatever_the_probe_finds_afterwards(larger_machine):
    assert derived_from_probes(larger_machine(1), "load", 5000) == {"resident": 0.5}


def test_prefetches_that_are_all_dropped_report_next_to_nothing(monkeypatch):
    real = kernels.kernel_address
    monkeypatch.setattr(
        team, "kernel_address", lambda n, *isas: real(n.replace("prefetch_t1", "empty"), *isas)
    )
    samples = membench.run("prefetch", case="load,t1", source="memory", gap=0, rounds=5, size="128KiB")
    resident = samples.groupby("case")["resident"].median()
    assert resident["t1"] < 0.3 < 0.7 < resident["load"]


def test_an_nta_that_leaves_nothing_behind_has_no_value(cli, monkeypatch):
    real = kernels.kernel_address
    monkeypatch.setattr(team, "kernel_address", lambda n, *at: real(n.replace("prefetch_nta", "empty"), *at))
    options = "--case nta,t1 --source memory --gap 32 --smoke --rounds 2 --no-save --format json"
    nta, t1 = sorted(json.loads(cli("prefetch", *options.split()).stdout), key=lambda row: row["case"])
    assert nta["value"] is None and "residence-unknown" in nta["warnings"]
    assert t1["value"] > 0


def test_a_buffer_that_l2_cannot_hold_is_marked_or_refused(cli, machine, two_cpus, nothing_disturbs):
    l2 = machine.cache_bytes(two_cpus[0], 2) or pytest.skip("the size of L2 is not reported")
    samples = membench.run("cross-core-write", size=[l2 // 4, 2 * l2], smoke=True)
    assert samples["warnings"].str.contains("exceeds-l2").tolist() == (samples["size_bytes"] > l2).tolist()
    printed = cli("cross-core-write", "--size", 2 * l2, "--smoke", "--no-save").stdout
    assert "Do not rely on this" in " ".join(printed.split())
    with pytest.raises(membench.Unavailable, match="cannot stay in L2"):
        membench.run("prefetch", size=2 * l2)
