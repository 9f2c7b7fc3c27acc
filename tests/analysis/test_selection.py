"""Which samples set a point's value, and what its interval and its ratios rest on."""

import numpy as np
import pytest
from sample_frames import joined, make_samples

from membench.analysis.ratios import in_slower_mode, ratio
from membench.analysis.summary import summarize, summary_with_rounds
from membench.errors import Unresolved
from membench.present.tables import terminal_table

NINE = np.full(9, 1000.0)


def point(samples):
    (row,) = summarize(samples).itertuples()
    return row


def slowed(samples, where, factor, **columns):
    samples.loc[where, "time_ns"] *= factor
    for column, value in columns.items():
        samples.loc[where, column] = value
    return samples


@pytest.mark.parametrize("warning", ["core-shared", "preempted", "smt-siblings", "late-start"])
def test_a_few_clean_samples_set_the_value_however_many_were_disturbed(warning):
    samples = make_samples(NINE, samples=10, unit="ns")
    row = point(slowed(samples, samples["sample_id"] > 0, 40, warnings=warning))
    assert (row.value, row.warnings, row.clean_share) == (10, "ok", pytest.approx(0.1))


def test_with_no_clean_sample_the_least_disturbed_count_and_the_row_says_so():
    samples = make_samples(NINE, unit="ns", warnings="core-shared")
    row = point(slowed(samples, samples["sample_id"] > 0, 40, warnings="preempted"))
    assert (row.value, row.warnings, row.clean_share) == (10, "core-shared", 0)


def test_one_preempted_round_that_was_set_aside_does_not_mark_a_point():
    samples = make_samples(NINE, unit="ns", warnings="core-shared")
    samples["warnings"] = samples["round_id"].map({0: "ok", 1: "preempted"}).fillna("core-shared")
    assert point(samples).warnings == "core-shared"


def test_threads_that_never_ran_together_give_no_value():
    samples = make_samples(NINE, warnings="preempted")
    samples.loc[samples["thread"] == 1, "start_ns"] += 300_000
    row = point(samples)
    assert np.isnan(row.value)
    assert "not-together" in row.warnings


@pytest.mark.parametrize(("rounds_apart", "value"), [(4, 10), (6, 50)])
def test_rounds_of_two_placements_are_not_pooled(rounds_apart, value):
    samples = make_samples(NINE, unit="ns", crossing_ns=25.0)
    row = point(slowed(samples, samples["round_id"] < rounds_apart, 5, crossing_ns=120.0))
    assert (row.value, row.rounds) == (value, max(rounds_apart, 9 - rounds_apart))
    assert "cpus-moved" in row.warnings


def test_one_clean_round_sets_the_value_and_the_others_scatter_its_interval():
    samples = make_samples(np.geomspace(1800, 2200, 9), unit="ns", warnings="core-shared")
    row = point(slowed(samples, samples["round_id"] == 4, 0.5, warnings="ok"))
    assert (row.value, row.rounds, row.warnings) == (pytest.approx(9.95, abs=0.01), 1, "core-shared")
    assert 9 < row.low < 9.5 and 11 < row.high < 14


@pytest.mark.parametrize(("fast_rounds", "value", "other"), [(3, 30, 10), (6, 10, 30)])
def test_the_commoner_of_two_modes_is_the_value_and_the_slower_can_be_had(fast_rounds, value, other):
    samples = make_samples(NINE, unit="ns")
    both = joined(
        slowed(samples, samples["round_id"] >= fast_rounds, 3), make_samples(NINE, unit="ns", case="b")
    )
    summary = summary_with_rounds(both)
    assert summary.loc[0, ["value", "other_value", "warnings"]].tolist() == [value, other, "two-modes"]
    assert summary.loc[0, "other_share"] == pytest.approx(1 / 3)
    slower = in_slower_mode(summary)
    assert (slower.loc[0, "value"], ratio(slower.loc[0], slower.loc[1]).value) == (30, pytest.approx(3))


@pytest.mark.parametrize("marks", ["ok", "core-shared"])
def test_the_widths_tell_which_samples_were_clean_whatever_the_run_marked(marks):
    samples = make_samples(NINE, threads=1, samples=10, unit="ns", warnings=marks, core_width=5.9)
    samples.loc[samples["sample_id"] == 9, ["core_width", "warnings"]] = 6.7, "ok"
    row = point(slowed(samples, samples["sample_id"] < 6, 2, core_width=3.3))
    assert (row.value, row.clean_share) == (10, 0.4)


@pytest.mark.parametrize("moments_alone", [0, 1])
def test_a_sibling_that_has_two_kinds_of_work_does_not_pass_for_none(moments_alone):
    samples = make_samples(NINE, threads=1, samples=10, unit="ns", warnings="core-shared", core_width=4.6)
    slowed(samples, samples["sample_id"] < 5, 2, core_width=2.4)
    row = point(slowed(samples, samples.index < moments_alone, 0.25, core_width=7.8, warnings="ok"))
    assert (row.warnings, row.clean_share) == ("core-shared", pytest.approx(moments_alone / 90))


def test_a_ratio_from_pairs_resolves_what_two_overlapping_intervals_hide():
    drift = np.geomspace(1000, 3000, 9)
    samples = joined(make_samples(drift, unit="ns"), make_samples(1.2 * drift, unit="ns", case="write"))
    (_, fast), (_, slow) = summary_with_rounds(samples).iterrows()
    assert slow["low"] < fast["high"]
    paired = ratio(slow, fast)
    assert (paired.low, paired.value, paired.high) == pytest.approx((1.2, 1.2, 1.2))


def test_a_clean_value_is_never_divided_by_a_disturbed_one():
    ours, theirs = (
        make_samples(NINE, unit="ns"),
        make_samples(3 * NINE, unit="ns", case="write", warnings="core-shared"),
    )
    (_, first), (_, second) = summary_with_rounds(joined(ours, theirs)).iterrows()
    with pytest.raises(Unresolved, match="no ratio"):
        ratio(second, first)
    slowed(ours, ours["sample_id"] > 0, 2.5, warnings="core-shared")
    (_, first), (_, second) = summary_with_rounds(joined(ours, theirs)).iterrows()
    assert (first["value"], ratio(second, first).value) == (10, pytest.approx(1.2))


def test_a_ratio_of_disturbed_pairs_beside_clean_values_is_marked_and_holds_their_quotient():
    read, write = (make_samples(k * NINE, unit="ns", case=case) for k, case in ((1, "read"), (3, "write")))
    slowed(read, (read["round_id"] >= 4) | (read["sample_id"] > 0), 2, warnings="core-shared")
    slowed(write, (write["round_id"] < 4) | (write["sample_id"] > 0), 1, warnings="core-shared")
    summary = summary_with_rounds(joined(read, write))
    assert terminal_table(summary, {"case": "read"})[1]["vs read"].tolist() == ["1", "1.50x slower*"]
    assert ratio(summary.loc[1], summary.loc[0]).high == 3


def test_a_point_that_met_only_the_rarer_placement_says_so():
    near = make_samples(NINE, case="local", crossing_ns=25.0)
    apart = make_samples(8 * NINE[:6], case="cross", crossing_ns=120.0)
    assert summarize(joined(near, apart))["warnings"].tolist() == ["ok", "cpus-moved;other-placement"]


def test_a_table_of_ratios_names_the_placement_that_counts():
    samples = make_samples(NINE, crossing_ns=120.0)
    samples.loc[samples["round_id"] < 3, "crossing_ns"] = 25.0
    heading, _ = terminal_table(summary_with_rounds(samples), {"case": "read"})
    assert "CPUs 120 ns apart" in heading


def test_a_ratio_of_disturbed_pairs_is_marked_where_only_one_value_is_clean():
    read, write = (
        make_samples(3 * NINE, unit="ns", case=case, warnings="core-shared") for case in ("read", "write")
    )
    slowed(read, read["sample_id"] == 0, 1 / 2, warnings="ok")
    slowed(write, write["sample_id"] >= 0, 2)
    table = terminal_table(summary_with_rounds(joined(read, write)), {"case": "read"})[1]
    assert table["vs read"].tolist() == ["1", "2.00x slower*"]


def test_a_column_that_is_added_in_python_does_not_become_an_axis():
    samples = make_samples(NINE)
    assert point(samples.assign(n=range(len(samples)))).value == point(samples).value
