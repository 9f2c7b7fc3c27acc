"""Which samples set a point's value, and what its interval and its ratios rest on."""

import numpy as np
import pytest
from sample_frames import joined, make_samples

from membench.analysis.ratios import ratio
from membench.analysis.summary import summarize, summary_with_rounds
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


def test_with_no_clean_sample_the_least_harmed_count_and_the_row_says_so():
    samples = make_samples(NINE, unit="ns", warnings="core-shared")
    row = point(slowed(samples, samples["sample_id"] > 0, 40, warnings="preempted"))
    assert (row.value, row.warnings, row.clean_share) == (10, "core-shared", 0)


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


def test_an_interval_takes_in_the_clocks_that_disturbed_rounds_met():
    samples = make_samples(np.full(12, 1000.0), unit="ns", measured_ghz=3.0)
    row = point(slowed(samples, samples["round_id"] < 3, 2, warnings="core-shared", measured_ghz=2.5))
    assert (row.low, row.value, row.high) == pytest.approx((10, 10, 12))


def test_a_ratio_from_pairs_resolves_what_two_overlapping_intervals_hide():
    drift = np.geomspace(1000, 3000, 9)
    samples = joined(make_samples(drift, unit="ns"), make_samples(1.2 * drift, unit="ns", case="write"))
    (_, fast), (_, slow) = summary_with_rounds(samples).iterrows()
    assert slow["low"] < fast["high"]
    paired = ratio(slow, fast)
    assert (paired.low, paired.value, paired.high) == pytest.approx((1.2, 1.2, 1.2))


def test_a_ratio_never_contradicts_the_two_values_beside_it():
    for times in np.random.default_rng(0).lognormal(7, 0.1, (10, 2, 9)):
        cases = make_samples(times[0], 1, 1, unit="ns"), make_samples(times[1], 1, 1, unit="ns", case="write")
        (_, first), (_, second) = summary_with_rounds(joined(*cases)).iterrows()
        paired, of_values = ratio(first, second), first["value"] / second["value"]
        assert paired.low <= paired.value <= paired.high
        assert paired.value == pytest.approx(of_values, rel=0.011)
        assert (paired.value > 1) == (of_values > 1)


def test_a_point_that_met_only_the_rarer_placement_says_so():
    near = make_samples(NINE, case="local", crossing_ns=25.0)
    apart = make_samples(8 * NINE[:6], case="cross", crossing_ns=120.0)
    assert summarize(joined(near, apart))["warnings"].tolist() == ["ok", "cpus-moved;other-placement"]


def test_a_table_of_ratios_names_the_placement_that_counts():
    samples = make_samples(NINE, crossing_ns=120.0)
    samples.loc[samples["round_id"] < 3, "crossing_ns"] = 25.0
    heading, _ = terminal_table(summary_with_rounds(samples), {"case": "read"})
    assert "CPUs 120 ns apart" in heading
