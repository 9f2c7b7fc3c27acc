"""What the sentences and figures make of curves whose right answers are known."""

import re

import numpy as np
import pandas as pd
import pytest
from places import SHARED

from membench import suite
from membench.analysis.reported_caches import MeasuredOn, reported_shares
from membench.cli.reporting import print_summary
from membench.present.readout import summary_readout
from membench.schema.units import KiB, MiB, geometric_range
from membench.suite.hierarchy.stride import line_bytes, prefetch_reach_bytes
from membench.suite.hierarchy.tlb import TlbLevel, tlb_levels

MATRICES = SHARED / "inputs/core-to-core"
STRIDES = geometric_range(8, 16 * KiB)


def summary(experiment, x, curves, unit="ns", **columns):
    """`curves`: by case, a mapping from x to value."""
    rows = [
        {"experiment": experiment, "case": case, x: at, **columns, "rounds": 7, "value": value}
        for case, curve in curves.items()
        for at, value in curve.items()
    ]
    return finished(pd.DataFrame(rows), unit)


def finished(frame, unit="ns"):
    return frame.assign(low=frame.value * 0.99, high=frame.value * 1.01, unit=unit, warnings="ok")


def shown(rows):
    """The closing sentence, and all the text in the figure."""
    from matplotlib.text import Text

    experiment = suite.named(rows.experiment.iloc[0])
    return experiment.meaning(rows), "\n".join(
        text.get_text() for text in experiment.figure(rows).findobj(Text)
    )


def strides(line, reach, values=STRIDES):
    curves = {
        "forward": {s: 20 if s <= reach else 90 for s in values},
        "shuffled": dict.fromkeys(values, 100),
        "same-line": {s: 100 if s < line else 4 for s in values},
    }
    return summary("stride", "stride_bytes", curves)


@pytest.mark.parametrize("line", [64, 128])
def test_line_size_and_prefetch_reach(line):
    sentence, figure = shown(strides(line, 2 * KiB))
    assert f"line is {line} B" in sentence and "up to 2 KiB" in sentence
    assert f"line {line} B" in figure and "reach 2 KiB" in figure


@pytest.mark.parametrize("values", [[8, 16, 32], [64, 128], [8, 4096], [32, 128]])
def test_strides_that_do_not_bracket_the_line_give_no_line_size(values):
    assert line_bytes(strides(64, 0, values)) is None


def test_a_reach_at_the_last_stride_is_only_a_lower_bound():
    sentence, figure = shown(strides(64, max(STRIDES)))
    assert "the longest measured" in sentence and "reach at least" in figure


def test_hits_within_one_line_are_not_prefetching():
    assert prefetch_reach_bytes(strides(64, 32)) is None


def translations(first, second, cache_step=512):
    pages = sorted({*geometric_range(8, 16384), *geometric_range(12, 12288)})
    packed = {n * 4 * KiB: 1 if n <= cache_step else 4 for n in pages}
    extra = {n * 4 * KiB: 0 if n <= first else 2 if n <= second else 12 for n in pages}
    extra[16 * 4 * KiB] += 5  # a disturbed point
    spread = {size: packed[size] + extra[size] for size in packed}
    return summary("tlb", "size_bytes", {"spread": spread, "packed": packed}, pages="base")


def test_tlb_steps_are_found_and_a_cache_step_is_not_one():
    assert tlb_levels(translations(96, 3072)) == [
        TlbLevel(384 * KiB, 2),
        TlbLevel(12 * MiB, 12),
    ]
    assert tlb_levels(translations(1e9, 1e9)) == []
    sentence, figure = shown(translations(64, 1536))
    assert "past 256 KiB (2.0 ns at 512 KiB), and again past 6 MiB (12.0 ns at 12 MiB)" in sentence
    assert "reach 6 MiB" in figure


@pytest.mark.parametrize(
    ("case", "pages"),
    [("packed", 256), ("packed", 1024), ("packed", 16384), ("spread", 512), ("spread", 16384)],
)
def test_one_noisy_point_makes_and_moves_no_tlb_step(case, pages):
    rows = translations(96, 1e9)
    rows.loc[(rows["case"] == case) & (rows["size_bytes"] == pages * 4 * KiB), ["value", "low", "high"]] += 6
    assert tlb_levels(rows) == [TlbLevel(384 * KiB, 2)]


def test_a_tlb_step_that_the_intervals_do_not_show_is_dropped():
    rows = translations(96, 3072)
    rows.loc[(rows["case"] == "spread") & (rows["size_bytes"] > 12 * MiB), "low"] = 5
    assert tlb_levels(rows) == [TlbLevel(384 * KiB, 2)]


def test_a_page_size_without_its_control_does_not_hide_the_other():
    base = translations(64, 1536)
    both = pd.concat([base, base[base["case"] == "spread"].assign(pages="huge")], ignore_index=True)
    assert shown(both)[0] == shown(base)[0]


@pytest.mark.parametrize(("limit", "words"), [(12, "about 12.0"), (60, "at least 32.0")])
def test_misses_in_flight(limit, words):
    curve = {chains: 120 / min(chains, limit) for chains in range(1, 33)}
    assert words in shown(summary("parallelism", "chains", {"random": curve}, size_bytes=256 * MiB))[0]


def test_the_latency_figure_marks_measured_beside_reported():
    sizes = geometric_range(4 * KiB, 256 * MiB, 4)
    curve = {
        size: 1 if size <= 32 * KiB else 4 if size <= MiB else 15 if size <= 8 * MiB else 90 for size in sizes
    }
    rows = summary("latency", "size_bytes", {"random": curve})
    caches = [
        {"level": 1, "size_bytes": 32 * KiB, "count": 8},
        {"level": 3, "size_bytes": 32 * MiB, "count": 2},
    ]
    rows.attrs["measured_on"] = MeasuredOn(machine={"cores": 8, "caches": caches})
    sentence, figure = shown(rows)
    assert "15.0 ns from L3" in sentence and "90.0 ns from memory" in sentence
    assert all(text in figure for text in ("reported size", "L3", "L3: 15 ns", "memory: 90 ns"))
    assert reported_shares(rows, 8) == {1: 32 * KiB, 3: 8 * MiB}
    for placements, l3 in ((["compact"], 16 * MiB), (["spread"], 32 * MiB), (["compact", "spread"], None)):
        placed = rows.assign(threads=2, placement=np.resize(placements, len(rows)))
        assert reported_shares(placed, 2).get(3) == l3
    kinds = [
        {"level": 1, "size_bytes": size * KiB, "count": 4, "cpus": cpus}
        for size, cpus in ((48, "0-3"), (32, "4-7"))
    ]
    rows.attrs["measured_on"] = MeasuredOn(first_cpu=5, machine={"cores": 8, "caches": kinds})
    assert (reported_shares(rows), reported_shares(rows, 8)) == ({1: 32 * KiB}, {})
    rows.attrs["measured_on"] = MeasuredOn(machine={"caches": "edited"})
    assert "reported" not in shown(rows)[1]


def latency_steps(l1=48 * KiB, l2=MiB, scale=1.0):
    steps = {l1: 1, l2: 4, 8 * MiB: 15, 256 * MiB: 90}
    sizes = geometric_range(4 * KiB, 256 * MiB, 4)
    return {size: scale * next(ns for end, ns in steps.items() if size <= end) for size in sizes}


def test_the_latency_sentence_is_of_the_random_chase_and_says_so():
    rows = summary(
        "latency", "size_bytes", {"page-local": latency_steps(scale=0.8), "random": latency_steps()}
    )
    sentence, figure = shown(rows)
    assert re.findall(r"([\d.]+) ns", sentence) == ["1.00", "4.00", "15.0", "90.0"]
    assert sentence.endswith("This is for the case random.") and "memory: 90 ns" in figure


@pytest.mark.parametrize(
    ("l2", "warnings", "bounded"),
    [
        (512 * KiB, "core-shared", ["L1", "L2"]),
        (MiB, "core-shared", ["L1"]),
        (512 * KiB, "unstable", []),
    ],
)
def test_a_cache_that_another_thread_shared_gets_only_a_least_size(l2, warnings, bounded):
    rows = summary("latency", "size_bytes", {"random": latency_steps(24 * KiB, l2)}).assign(warnings=warnings)
    caches = [{"level": level, "size_bytes": size, "count": 1} for level, size in ((1, 48 * KiB), (2, MiB))]
    rows.attrs["measured_on"] = MeasuredOn(machine={"cores": 1, "caches": caches})
    sentence, _ = shown(rows)
    assert re.findall(r"(L\d) \(at least", sentence) == bounded
    assert ("may be larger" in sentence) == bool(bounded)


def pairs(matrix):
    rows = [
        {"experiment": "core-to-core", "case": "cas", "from_cpu": a, "to_cpu": b, "rounds": 7, "value": value}
        for (a, b), value in np.ndenumerate(matrix)
        if a != b and np.isfinite(value)
    ]
    return finished(pd.DataFrame(rows))


def test_interleaved_clusters_are_named_and_drawn_as_blocks():
    die = np.arange(8) % 2
    rows = pairs(np.where(die[:, None] == die, 20.0, 80.0))
    assert shown(rows)[0] == (
        "Moving a line by cas takes 20 ns within a cluster and 80 ns between two. "
        "The 8 CPUs form 2 clusters (0,2,4,6; 1,3,5,7)."
    )
    labels = suite.named("core-to-core").figure(rows).axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == list("02461357")


def printed_rows(capsys, matrix):
    print_summary(pairs(matrix).sample(frac=1, random_state=0), "table")
    return [line.split()[1:-1] for line in capsys.readouterr().out.splitlines() if line.startswith("cas ")]


def test_a_few_cpus_are_printed_as_a_matrix_in_order(capsys):
    ids = np.arange(8)
    rows = printed_rows(capsys, 100.0 + 10 * ids[:, None] + ids)
    assert rows == [[str(a), *(f"1{a}{b}" for b in ids if b != a)] for a in ids]


def test_many_cpus_are_printed_as_their_clusters(capsys):
    die = np.arange(192) // 24
    matrix = np.select([die[:, None] == die, die[:, None] // 4 == die // 4], [25.0, 100.0], 200.0)
    times = ["25", "25", "25", "100", "200"]
    assert printed_rows(capsys, matrix) == [[f"{first}-{first + 23}", *times] for first in range(0, 192, 24)]


@pytest.mark.parametrize("cpus", [2, 3, 8, 192])
@pytest.mark.parametrize("dies", [1, 2])
def test_the_sentence_on_pairs_quotes_its_table(cpus, dies):
    die = np.arange(cpus) * dies // cpus
    noise = np.random.default_rng(0).lognormal(0, 0.04, (cpus, cpus))
    rows, experiment = pairs(np.where(die[:, None] == die, 30.0, 120.0) * noise), suite.named("core-to-core")
    cells = experiment.table(rows).select_dtypes(float).to_numpy().ravel()
    sentence = experiment.meaning(rows)
    quoted = re.findall(r"\d+(?= ns| to |\) among)", sentence)
    assert quoted and all(np.isclose(cells, float(ns), rtol=0.03).any() for ns in quoted), sentence
    assert ("2 clusters" in sentence) == (dies == 2 and cpus >= 8)


def test_threads_of_one_core_are_named_as_the_fastest_pairs_and_cast_no_doubt():
    core = np.arange(8) % 4
    rows = pairs(np.where(core[:, None] == core, 8.0, 45.0))
    rows.loc[rows["value"] == 8, "warnings"] = "smt-siblings"
    [sentence] = summary_readout(rows, suite.named("core-to-core")).sentences
    assert sentence.endswith("no clusters. Between two threads of one core it takes 8 ns.")
    siblings = rows[rows["from_cpu"].isin([0, 4]) & rows["to_cpu"].isin([0, 4])]
    assert shown(siblings)[0].endswith("8 ns between the 2 CPUs. These CPUs are threads of one core.")


def test_the_figure_of_many_cpus_names_each_cluster():
    die = np.arange(32) % 16 // 8
    figure = suite.named("core-to-core").figure(pairs(np.where(die[:, None] == die, 20.0, 80.0)))
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["0-7, 16-23", "8-15, 24-31"]


def test_clusters_that_differ_get_a_range():
    die = np.arange(12) // 4
    sentence, _ = shown(pairs(np.where(die[:, None] == die, 20.0 + 2 * die, 80.0)))
    assert "20 to 24 ns within a cluster and 80 ns between two" in sentence


@pytest.mark.skipif(not MATRICES.exists(), reason="needs the real matrices")
@pytest.mark.parametrize("name", ["AMD-Ryzen-9-7950X", "Dual-Intel-R-Xeon-Gold-6242-2.8GHz"])
def test_real_matrices_show_their_two_halves(name):
    sentence, figure = shown(pairs(pd.read_csv(MATRICES / f"{name}.csv", header=None).to_numpy(float)))
    assert "2 clusters" in sentence and "2 clusters" in figure


def test_numa_draws_one_matrix_per_case_even_if_nodes_differ_in_cores():
    rows = [
        {"experiment": "numa", "case": "bandwidth", "cpu_node": a, "memory_node": b, "size_bytes": MiB << a}
        | {"threads": 8 - a, "rounds": 7, "value": 100.0 if a == b else 40.0}
        for a in (0, 2)
        for b in (0, 2, 5)
    ]
    rows = finished(pd.DataFrame(rows), "GB/s")
    assert shown(rows)[0] == "Local memory: 100.0 GB/s. Remote memory: 40.0 GB/s."
    (image,) = (image for axes in suite.named("numa").figure(rows).axes for image in axes.images)
    assert image.get_array().tolist() == [[100, 40, 40], [40, 100, 40]]


def test_many_nodes_are_printed_as_a_matrix_for_each_case(capsys):
    rows = [
        {"experiment": "numa", "case": case, "cpu_node": a, "memory_node": b, "rounds": 7, "unit": unit}
        | {"value": first + 10.0 * a + b, "low": 0.0, "high": 999.0, "warnings": "ok"}
        for a in range(4)
        for b in (0, 1, 2, 3, 7)
        for case, unit, first in (("bandwidth", "GB/s", 100), ("latency", "ns", 200))
    ]
    rows[3]["warnings"] = "preempted"
    print_summary(pd.DataFrame(rows), "table")
    printed = [line.split() for line in capsys.readouterr().out.rpartition("---\n")[2].splitlines()]
    assert printed[1] == ["bandwidth", "1", "110", "111", "112", "113", "117", "GB/s", "ok"]
    assert printed[4] == ["latency", "0", "200", "201", "202", "203", "207", "ns", "preempted"]
