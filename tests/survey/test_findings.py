"""Findings on samples whose answers are known, and their refusal where the samples do not carry one."""

import json
import re

import modelled_machine as model
import pandas as pd
import pytest

from membench.analysis.finding import NOT_RESOLVED
from membench.analysis.results import Results
from membench.schema.units import KiB, MiB, geometric_range
from membench.storage.run import Run
from membench.survey.reporting import find_all


def findings_of(*frames, absent=None):
    results = Results({frame["experiment"].iloc[0]: Run.of(frame) for frame in frames}, absent)
    return {finding.id: finding for finding in find_all(results)}


@pytest.fixture
def plans(cli, two_cpus):
    """Whether a command is one that membench takes."""
    return lambda command: cli(*command.split()[1:], "--dry-run").returncode == 0


@pytest.fixture(scope="module")
def found():
    return findings_of(*model.whole_survey().values())


def test_every_finding_is_resolved_with_evidence_and_is_json(found):
    for finding in found.values():
        record = json.loads(json.dumps(finding.as_json(), allow_nan=False))
        assert record["resolved"], (finding.id, finding.detail)
        assert record["figure"] == f"report.html#{finding.id}"
        assert all(point["low"] <= point["value"] <= point["high"] for point in record["evidence"])
        assert record["evidence"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("l1", {"size_bytes": 35 * KiB, "reported_bytes": 32 * KiB, "latency_ns": 1, "read_gb_per_s": 250}),
        ("l2", {"size_bytes": 1.09 * MiB, "reported_bytes": MiB, "latency_ns": 4, "read_gb_per_s": 120}),
        ("l3", {"size_bytes": 17.4 * MiB, "latency_ns": 15, "read_gb_per_s": 50}),
        ("memory", {"latency_ns": 90, "read_gb_per_s": 20}),
        ("tlb-reach", {"reach_bytes": [256 * KiB, 8 * MiB], "miss_ns": [2, 10]}),
        ("huge-pages", {"speedup": 1.5}),
        ("misses", {"misses": 12, "is_lower_bound": False}),
        ("saturation", {"threads": 6, "gb_per_s": 100}),
        ("line-transfer", {"median_ns": 80, "fastest_ns": 20}),
        ("cross-write", {"slowdown": 3}),
        ("contention", {"threads": 4, "ns": 40, "slowdown": 8}),
        ("random-access", {"ns": 8}),
        ("alignment", {"load_slowdown": 2, "store_slowdown": 3}),
        ("page-faults", {"base_page_ns": 1000, "huge_speedup": 8}),
        ("clusters", {"within_ns": 20, "between_ns": 80}),
        ("remote-memory", {"slowdown": 2}),
        ("padding", {"padding_bytes": 128, "worst_slowdown": 5}),
        ("slice-width", {"width_bytes": 2 * KiB}),
        ("streaming-stores", {"from_bytes": 32 * MiB, "speedup": 2}),
        ("prefetch-gap", {"gap_least": 8, "gap_most": 16, "gb_per_s": 24}),
        ("prefetch-distance", {"distance": 2, "speedup": 1.56}),
    ],
)
def test_known_answers(found, name, expected):
    for key, value in expected.items():
        assert found[name].values[key] == pytest.approx(value, rel=0.05), key


def test_cluster_members(found):
    assert found["clusters"].values["groups"] == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("options", "reason"), [({"rounds": 2}, "3 rounds"), ({"warnings": "preempted"}, "preempted")]
)
def test_nothing_is_resolved_without_intervals_or_under_warnings(options, reason):
    for finding in findings_of(*model.whole_survey(**options).values()).values():
        assert (finding.answer, finding.resolved) == (NOT_RESOLVED, False), finding.id
        assert reason in finding.detail, finding.id


def test_one_disturbed_round_of_six_does_not_void_a_finding():
    samples = model.cross_core_write(rounds=6)
    samples.loc[samples["round_id"] == 2, "warnings"] = "preempted"
    assert findings_of(samples)["cross-write"].resolved
    samples.loc[samples["round_id"] >= 2, "warnings"] = "preempted"
    assert not findings_of(samples)["cross-write"].resolved


def test_a_finding_names_the_warnings_of_the_points_that_it_rests_on(found):
    assert not any(finding.caveat for finding in found.values())
    for finding in findings_of(*model.whole_survey(warnings="core-shared").values()).values():
        assert finding.as_json()["caveat"] == "core-shared", finding.id


@pytest.mark.parametrize(
    ("name", "make", "warned", "caveat"),
    [
        (
            "l1",
            model.latency,
            "33e3 < size_bytes < 40e3",
            "1 of 14 points: core-shared",
        ),  # where latency climbs
        ("l1", model.latency, "size_bytes > 1e6", ""),
        ("clusters", model.core_to_core, "from_cpu == 1 and to_cpu == 2", "1 of 56 points: core-shared"),
        ("cross-write", model.cross_core_write, "round_id < 3", ""),  # six clean rounds set the value
    ],
)
def test_the_caveat_counts_every_point_that_was_used_and_no_other(name, make, warned, caveat):
    samples = make()
    samples.loc[samples.eval(warned), "warnings"] = "core-shared"
    assert findings_of(samples)[name].caveat == caveat


@pytest.mark.parametrize(("factor", "answer"), [(2, r"MiB\), 7\.\d+ to \d\d\.?\d? ns"), (5, NOT_RESOLVED)])
def test_a_noisy_l3_gets_a_range_or_no_answer_and_does_not_void_l2(factor, answer):
    samples = model.latency()
    in_l3 = samples["size_bytes"].between(MiB + 1, 16 * MiB)
    noise = {0: 1 / factor, 1: 1 / factor, 2: factor, 3: factor}
    samples.loc[in_l3, "time_ns"] *= samples["round_id"].map(noise).fillna(1)
    found = findings_of(samples)
    assert found["l2"].resolved and re.search(answer, found["l3"].answer)


def test_padding_names_a_narrower_width_that_the_intervals_leave_open():
    samples = model.interleave_write(padding=64)
    noisy = samples.eval("case == 'interleaved' and width_bytes == 64")
    samples.loc[noisy, "time_ns"] *= 1.2 ** (samples["round_id"] - 3)
    assert findings_of(samples)["padding"].answer == "128 B (64 B may be enough)"


def test_the_quiet_share_weighs_each_run_by_its_time():
    def watched(samples, *quiet):
        names = ("own_share", "watched_seconds", "low_ghz", "high_ghz")
        samples.attrs["membench"] = {"quiet": dict(zip(names, quiet, strict=True))}
        return samples

    edited = watched(model.numa(), 975, 1, 3, 3)
    runs = watched(model.tlb(), 0.9, 3, 3.1, 3.4), watched(model.prefetch(), 0.1, 1, 3.2, 3.6), edited
    quiet = findings_of(*runs)["quiet"]
    assert quiet.answer == "70% of the time, at 3.10 to 3.60 GHz"
    assert "least during prefetch, at 10%" in quiet.detail
    assert "quiet" not in findings_of(model.tlb(), edited)


def test_heavy_noise_resolves_no_fine_distinction():
    found = findings_of(*model.whole_survey(noise=0.9).values())
    for name in ("saturation", "line-transfer", "misses", "prefetch-gap", "huge-pages"):
        assert not found[name].resolved, name


def test_an_absent_experiment_gives_its_reason():
    found = findings_of(model.tlb(), absent={"core-to-core": "it needs 2 CPUs"})
    assert [name for name, finding in found.items() if finding.resolved] == ["tlb-reach"]
    assert "it needs 2 CPUs" in found["line-transfer"].detail


@pytest.mark.parametrize(
    ("name", "frames", "reason"),
    [
        ("memory", lambda: [model.latency(largest=8 * MiB)], "may still be a cache"),
        ("l3", lambda: [model.latency(largest=8 * MiB)], "ends inside it"),
        ("huge-pages", lambda: [model.latency(warnings="no-huge-pages")], "got no huge pages"),
        ("saturation", lambda: [model.latency(), model.bandwidth(limit=1000)], "still gain at 16"),
        ("saturation", lambda: [model.latency(), model.bandwidth(warnings="smt-siblings")], "smt-siblings"),
        (
            "saturation",
            lambda: [model.latency(), model.bandwidth().query("threads in (1, 16)")],
            "between 1 and 16",
        ),
        ("misses", lambda: [model.latency(), model.parallelism(size_bytes=8 * MiB)], "partly in a cache"),
        ("clusters", lambda: [model.core_to_core(cpus=2)], "4 CPUs"),
        ("line-transfer", lambda: [model.core_to_core(warnings="smt-siblings")], "one core"),
        ("cross-write", lambda: [model.cross_core_write(cross=120)], "times as long"),
        ("contention", lambda: [model.contention(shared=5)], "times as long"),
        (
            "random-access",
            lambda: [model.latency(), model.random_access().query("size_bytes < 1e6")],
            "a cache",
        ),
        ("alignment", lambda: [model.alignment().query("offset_bytes != 60")], "crosses a line"),
        ("padding", lambda: [model.interleave_write(padding=8)], "no width is clearly slower"),
        ("slice-width", lambda: [model.interleave_write(slice_width=MiB)], "still takes"),
        ("streaming-stores", lambda: [model.bandwidth(stream=15.3, noise=0.1)], "times as fast"),
    ],
)
def test_refusals_name_their_cause_and_what_to_run_next(name, frames, reason, plans):
    finding = findings_of(*frames())[name]
    assert not finding.resolved
    assert reason in finding.detail
    assert finding.next_step.endswith(".")
    assert plans(finding.next_command)


def test_a_level_keeps_its_size_when_only_two_rounds_were_undisturbed():
    samples = model.latency()
    samples.loc[samples["round_id"] > 1, "warnings"] = "core-shared"
    assert findings_of(samples)["l2"].values["size_bytes"] == pytest.approx(1.09 * MiB, rel=0.1)


def test_what_to_run_next_follows_from_the_cause():
    preempted = findings_of(model.latency(), model.parallelism(warnings="preempted"))["misses"]
    assert "stop other work" in preempted.next_step and "taskset" in preempted.next_step
    assert preempted.next_command == "membench survey --only parallelism"
    noisy = findings_of(model.latency(), model.parallelism(noise=0.9))["misses"]
    assert noisy.next_command == "membench survey --only parallelism,latency --rounds 25"
    wide = findings_of(model.interleave_write(slice_width=MiB))["slice-width"]
    assert wide.next_command == "membench interleave-write --width 8KiB..64KiB --rows 64"


def test_charts_draw_the_figures_that_the_text_quotes(found):
    padding, gap, distance = (found[name] for name in ("padding", "prefetch-gap", "prefetch-distance"))
    slowdowns = padding.chart.points.set_index("width_bytes")["value"]
    assert slowdowns.max() == padding.values["worst_slowdown"]
    assert slowdowns[64] > padding.chart.limit > slowdowns[128]
    assert gap.chart.below.points["value"].tolist() == pytest.approx([30, 80, 97, 100, 100])
    assert re.search(r"gap of 4, only 80% arrive, at 2[56].* At a gap of 0, only 30% arrive", gap.detail)
    assert distance.chart.points.set_index("distance")["value"][2] == distance.values["speedup"]


def test_a_range_of_prefetch_gaps_holds_no_gap_that_fails():
    samples = model.prefetch()
    samples.loc[samples["gap"] == 0, ["resident", "time_ns"]] = 1, 1e6 / 23
    values = findings_of(samples)["prefetch-gap"].values
    assert (values["gap_least"], values["gap_most"]) == (8, 16)


def test_a_clear_absence_is_an_answer():
    found = findings_of(model.bandwidth(stream=7), model.core_to_core(far=20), model.tile_gemm(cold=[50] * 5))
    assert found["streaming-stores"].answer == "at no size up to 256 MiB on one thread"
    assert found["clusters"].answer == "none among 8 CPUs"
    assert found["prefetch-distance"].answer.startswith("none helps")


def test_a_gpu_gets_its_own_section():
    sizes = geometric_range(16 * KiB, 1024 * MiB, per_doubling=2)
    chase = [({"size_bytes": s}, 20 if s < 200 * KiB else 150 if s < 40 * MiB else 350) for s in sizes]
    rates = {"read": (9000, 3000), "read-l2": (5000, 3000), "to-device-pinned": (50, 50)}
    copies = [({"case": c, "size_bytes": s}, r[s > 40 * MiB]) for c, r in rates.items() for s in sizes]
    products = [({"case": "pipeline"}, 420_000), ({"case": "direct"}, 90_000), ({"case": "cublas"}, 600_000)]
    latency = model.samples_of("gpu-latency", "ns", chase, case="random")
    latency.attrs["membench"] = model.SIDECAR | {"card": {"l2_bytes": 40 * MiB}}
    found = findings_of(
        latency,
        model.samples_of("gpu-bandwidth", "GB/s", copies),
        model.samples_of("gpu-tile-gemm", "GFLOP/s", products, m=4096),
    )
    gpu = {name: finding.values for name, finding in found.items() if finding.section == "GPU"}
    assert list(gpu) == ["gpu-l1", "gpu-l2", "gpu-memory", "gpu-link", "gpu-gemm"]
    assert gpu["gpu-l1"]["reported_bytes"] is None
    assert gpu["gpu-l2"]["reported_bytes"] == 40 * MiB
    measured = [gpu["gpu-l2"]["read_gb_per_s"], gpu["gpu-memory"]["read_gb_per_s"]]
    measured += [gpu["gpu-link"]["gb_per_s"], gpu["gpu-gemm"]["share_of_cublas"]]
    assert measured == pytest.approx([5000, 3000, 50, 0.7], rel=0.05)


def test_moving_a_line_blames_one_core_only_as_far_as_that_was_seen():
    samples = model.core_to_core(cpus=2)
    samples.loc[samples["round_id"] == 0, "warnings"] = "smt-siblings"
    assert findings_of(samples)["line-transfer"].values["median_ns"] == pytest.approx(20, rel=0.05)
    assert "one core" not in findings_of(samples.assign(warnings="preempted"))["line-transfer"].detail
    assert (
        "in 100% of the samples"
        in findings_of(samples.assign(warnings="smt-siblings"))["line-transfer"].detail
    )


def test_streaming_stores_name_every_size_at_which_the_turn_may_lie():
    samples = model.bandwidth()
    open_rounds = samples.eval(f"case == 'write-stream' and size_bytes == {32 * MiB}")
    samples.loc[open_rounds, "time_ns"] *= 1.3 ** (samples["round_id"] - 3)
    finding = findings_of(samples)["streaming-stores"]
    assert finding.answer == "from 64 MiB on one thread (not at 16 MiB)"
    assert re.findall(r"At (\d+) MiB", finding.detail) == ["64", "32", "16"]


def test_a_tlb_miss_is_quoted_at_a_size_whose_rows_show_that_cost():
    samples = model.tlb(noise=0)
    samples.loc[samples.eval(f"case == 'spread' and size_bytes == {16 * MiB}"), "time_ns"] = 7e6
    detail = findings_of(samples)["tlb-reach"].detail
    assert "past 256 KiB (2.0 ns at 512 KiB), and again past 8 MiB (10.0 ns at 32 MiB)." in detail


def test_a_gain_of_huge_pages_that_is_not_clear_gets_an_upper_bound():
    samples = model.latency(noise=0.15)
    samples.loc[samples["pages"] == "base", "time_ns"] /= 1.5
    finding = findings_of(samples)["huge-pages"]
    assert finding.values["low"] < 1 < 1.1 < finding.values["high"]
    assert finding.answer.endswith(f"at most {finding.values['high']:.2f} times as fast")


def test_huge_pages_get_no_gain_from_two_runs():
    base = model.tlb()
    huge = base.assign(pages="huge", run="two", time_ns=base["time_ns"] / 2)
    assert not findings_of(pd.concat([base, huge]))["huge-pages"].resolved


@pytest.mark.parametrize(("cpu", "crossing_ns", "moved"), [(0, 140, True), (0, 40, False), (7, 140, False)])
def test_a_finding_says_when_the_host_had_moved_its_cpus(cpu, crossing_ns, moved):
    near = {"threads": 2, "crossing_ns": 30}
    writes = model.cross_core_write(threads=2, crossing_ns=crossing_ns, cpu=cpu)
    found = findings_of(writes, model.core_to_core(cpus=2, **near), model.interleave_write(**near))
    assert [name for name, each in found.items() if each.caveat == "cpus-moved"] == ["cross-write"] * moved
    assert ("in about 140 ns, against 30 ns in most others" in found["cross-write"].detail) == moved
