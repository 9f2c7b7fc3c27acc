"""What the experiments on shared lines conclude from samples whose truth is known."""

import re

import modelled_machine as model
import numpy as np
import pandas as pd
import pytest

from membench import suite
from membench.analysis.results import Results
from membench.analysis.summary import summary_with_rounds
from membench.present.tables import terminal_table
from membench.schema.units import KiB, geometric_range
from membench.storage.run import Run
from membench.suite.sharing import interleave_write


def summary_of(name, points, noise=0.001, **fixed):
    return summary_with_rounds(model.samples_of(name, "GB/s", points, noise=noise, **fixed))


@pytest.mark.parametrize(
    ("cross", "noise", "cell", "words"),
    [
        (40, 0.0001, r"2\.50x slower", "is 2.50x slower than"),
        (125, 0.0001, r"1\.25x faster", "is 1.25x faster than"),
        (120, 0.15, r"\(1\...x \w+\)", "is not measurably different from"),
    ],
)
def test_the_table_and_sentence_follow_the_intervals(cross, noise, cell, words):
    experiment = suite.named("cross-core-write")
    summary = summary_of(experiment.name, [({"case": "local"}, 100), ({"case": "cross"}, cross)], noise)
    assert re.fullmatch(cell, terminal_table(summary, experiment.baseline)[1]["vs local"].iloc[1])
    assert words in experiment.meaning(summary)


def matrix(rows):
    """False sharing below 64 B. The wide layout costs 4x at 128 B and 2x at 8 KiB, shared or not."""
    points = [
        (
            {"case": case, "rows": rows, "width_bytes": width, "size_bytes": rows * width},
            100
            / ({128: 4, 8 * KiB: 2}.get(width, 1) if case != "partitioned" else 1)
            / (20 if case == "interleaved" and width < 64 else 1),
        )
        for width in geometric_range(32, 8 * KiB)
        for case in ("partitioned", "strided", "interleaved")
    ]
    return model.samples_of("interleave-write", "GB/s", points, rounds=10, noise=0.0001, store="plain")


def advice_and_sentence(samples):
    results = Results({"interleave-write": Run.of(samples)})
    sentence = interleave_write.meaning(results.summaries["interleave-write"])
    return interleave_write.SURVEY.rules[1](results)[0], sentence


@pytest.mark.parametrize(("slow_rounds", "shapes"), [(2, [256]), (3, [64, 256]), (7, [256]), (10, [64, 256])])
def test_advice_and_sentence_both_rest_on_the_slower_mode_of_the_worst_shape(slow_rounds, shapes):
    samples = pd.concat(map(matrix, shapes), ignore_index=True)
    slow = f"case == 'interleaved' and rows == 256 and width_bytes == 1024 and round_id < {slow_rounds}"
    samples.loc[samples.eval(slow), "time_ns"] *= 3
    advice, sentence = advice_and_sentence(samples)
    assert advice.answer == "2 KiB of each row per thread"
    assert "it recovers at width 2 KiB, where it takes 1 (" in sentence
    assert "256 slices of 1 KiB into one matrix takes 3" in advice.detail
    assert "still takes 3 times as long" in sentence
    share = f"in {slow_rounds}0% of the counted rounds"
    assert (share in sentence) == (share in advice.detail) == (slow_rounds < 10)


def test_what_the_layout_costs_is_named_and_not_blamed_on_sharing():
    advice, sentence = advice_and_sentence(matrix(256))
    assert advice.values == {"width_bytes": 64}
    assert re.sub(r" \([\d.]+ to [\d.]+\)", "", sentence) == (
        "Against 'strided', writing into one buffer takes 20 times as long (width 32 B) at worst; "
        "it recovers at width 64 B, where it takes 1 times as long. "
        "At worst (width 128 B), the shared layout without the sharing is 4.00x slower than packed rows."
    )


def test_a_few_rows_alone_give_no_advice():
    advice, sentence = advice_and_sentence(matrix(64))
    assert not advice.resolved and "can be slow in 256" in advice.detail
    assert advice.detail in sentence


def test_no_width_is_advised_below_one_that_seems_slow():
    samples = matrix(256)
    doubtful = samples.eval("case == 'interleaved' and width_bytes == 256")
    samples.loc[doubtful, "time_ns"] *= np.geomspace(0.6, 3, 10)[samples.loc[doubtful, "round_id"]]
    advice, _ = advice_and_sentence(samples.assign(warnings="core-shared"))
    assert advice.answer.startswith("512 B")


def test_the_survey_measures_256_rows_on_both_sides_of_1_kib(machine):
    shapes = [run for run in interleave_write.SURVEY.options(machine, smoke=False) if run["rows"] == 256]
    widths = interleave_write.EXPERIMENT.axes[0].parse(shapes[0]["width"])
    assert {512, KiB, 2 * KiB, 4 * KiB} <= set(widths)


def test_a_lone_reader_is_compared_with_one_thread_of_the_baseline():
    experiment = suite.named("shared-read")
    points = [({"case": "private", "reader": None}, 80), ({"case": "in-turn", "reader": 1}, 10)]
    summary = summary_of("shared-read", points, noise=0, visit=1).assign(threads=4)
    table = terminal_table(experiment.table(summary), experiment.baseline)[1]
    assert table["vs private"].tolist() == ["1", "2.00x slower"]


def test_a_few_of_many_readers_are_shown_and_the_sentence_says_so():
    experiment = suite.named("shared-read")
    points = [({"case": "private"}, 10), *(({"case": "in-turn", "reader": n}, 10) for n in range(92))]
    summary = summary_of("shared-read", points, visit=1).assign(threads=92)
    assert experiment.table(summary)["reader"].dropna().tolist() == [0, 1, 16, 31, 46, 61, 76, 91]
    assert len(experiment.figure(summary).legends[0].get_texts()) == 9
    assert "Only 8 of the 92 readers" in experiment.meaning(summary)
