import numpy as np
import pandas as pd
import pytest
from sample_frames import joined, make_samples

from membench.analysis.summary import round_values, summarize
from membench.errors import BadInput
from membench.schema.columns import point_columns


def only_row(samples):
    summary = summarize(samples)
    assert len(summary) == 1
    return summary.iloc[0]


def test_a_rate_is_all_bytes_over_latest_end_minus_earliest_start():
    samples = make_samples([100])
    samples.loc[samples.thread == 1, "start_ns"] += 60
    assert only_row(samples).value == 12800 / 160


def test_flops_count_ops():
    assert only_row(make_samples([50], unit="GFLOP/s")).value == 200 / 50


def test_a_time_per_op_is_the_mean_over_threads():
    samples = make_samples([100], unit="ns")
    samples.loc[samples.thread == 1, ["time_ns", "ops"]] = 900, 300
    assert only_row(samples).value == (1 + 3) / 2


def test_the_value_is_the_median_of_the_rounds_medians_not_of_all_samples():
    samples = joined(
        make_samples([100, 200], unit="ns"), make_samples([900], samples=50, unit="ns", round_id=2)
    )
    row = only_row(samples)
    assert (row.value, row.rounds, row.samples) == (2, 3, 56)


def test_two_rounds_give_no_interval_and_one_stall_in_six_does_not_widen_it():
    assert np.isnan(only_row(make_samples([100, 101])).low)
    row = only_row(make_samples([98, 99, 100, 101, 102, 900], unit="ns"))
    assert 0.95 < row.low < row.value < row.high < 1.05


@pytest.mark.parametrize("warning", ["preempted", "throttled", "smt-siblings", "late-start"])
def test_one_disturbed_thread_leaves_its_sample_out_without_a_warning(warning):
    samples = make_samples([100] * 6, samples=8)
    samples.loc[(samples.sample_id < 5) & (samples.thread == 1), ["time_ns", "warnings"]] = 9000, warning
    row = only_row(samples)
    assert (row.value, row.samples, row.warnings) == (128, 18, "ok")


@pytest.mark.parametrize(
    ("disturbed", "rounds", "warnings"),
    [(3, 6, "ok"), (6, 3, "ok"), (7, 2, "preempted"), (9, 9, "preempted")],
)
def test_disturbed_rounds_are_left_out_and_are_named_if_few_others_remain(disturbed, rounds, warnings):
    samples = make_samples([100] * 9)
    samples.loc[samples.round_id < disturbed, "warnings"] = "preempted"
    row = only_row(samples)
    assert (row.rounds, row.warnings) == (rounds, warnings)


@pytest.mark.parametrize(("warning", "shown"), [("near-clock-floor", "ok"), ("partial", "partial")])
def test_a_warning_on_one_sample_shows_only_if_it_speaks_of_the_whole_point(warning, shown):
    samples = make_samples([100] * 6, samples=9)
    samples.loc[0, "warnings"] = warning
    assert only_row(samples).warnings == shown


@pytest.mark.parametrize("unit", ["GB/s", "ns"])
def test_a_frozen_clock_gives_no_value(unit):
    row = only_row(make_samples([0] * 6, unit=unit))
    assert np.isnan([row.value, row.low, row.high]).all()
    assert (row.rounds, row.warnings) == (0, "near-clock-floor")


def test_samples_that_happened_to_span_a_tick_of_a_coarse_clock_give_no_value():
    assert np.isnan(only_row(make_samples([0, 0, 50_000, 0, 0, 0], samples=1)).value)
    samples = make_samples([50_000] * 6)
    samples.loc[samples.sample_id > 0, "time_ns"] = 0
    assert np.isnan(only_row(samples).value)


def test_unknown_residence_is_not_a_rate_of_zero():
    row = only_row(make_samples([100] * 6, bytes=0, warnings="residence-unknown"))
    assert (np.isnan(row.value), row.warnings) == (True, "residence-unknown")


def test_a_sample_that_lost_a_thread_is_not_shown_at_half_the_rate():
    row = only_row(make_samples([100, 100], samples=1).iloc[:-1])
    assert (row.value, row.rounds, row.warnings) == (128, 1, "partial")


def test_a_run_concatenated_twice_counts_once():
    samples = make_samples(range(100, 109))
    pd.testing.assert_frame_equal(summarize(joined(samples, samples)), summarize(samples))


def test_rows_that_nothing_tells_apart_are_refused():
    with pytest.raises(BadInput, match="restore the column"):
        summarize(joined(make_samples([100]), make_samples([200])))


@pytest.mark.parametrize(("second", "warnings"), [(110, "ok"), (200, "two-modes")])
def test_pooled_runs_that_lie_apart_are_two_modes(second, warnings):
    both = joined(make_samples([100] * 6), make_samples([second] * 6, run="second"))
    assert summarize(both)["warnings"].tolist() == [warnings]


def test_runs_of_one_host_pool_their_rounds():
    assert only_row(pd.concat([make_samples([100] * 3), make_samples([100] * 4, run="second")])).rounds == 7


@pytest.mark.parametrize("other", [{"host": "beta"}, {"cpu_model": "Two"}, {"method": 2}])
def test_machines_and_methods_are_never_pooled(other):
    summary = summarize(joined(make_samples([100]), make_samples([200], run="second", **other)))
    assert summary.value.tolist() == [128, 64]
    assert point_columns(summary)[0] == next(iter(other))


def test_experiments_with_their_own_axes_and_methods_keep_their_order():
    own = {
        "experiment": "mine",
        "method": 3,
        "extra_axes": "depth",
        "extra_metrics": "hits",
        "size_bytes": None,
    }
    samples = joined(
        make_samples([100], depth=8, hits=0.5, variant="wide", **own),
        make_samples([200]),
        make_samples([400], depth=2, hits=0.25, **own),
    )
    summary = summarize(samples)
    assert summary.value.tolist() == [128, 64, 32]
    np.testing.assert_equal(summary.hits.tolist(), [0.5, np.nan, 0.25])
    assert summary.variant[0] == "wide"
    columns = ["experiment", "case", "depth", "size_bytes", "threads", "pages", "isa"]
    assert point_columns(samples) == point_columns(summary) == point_columns(round_values(samples)) == columns


def test_counts_are_per_line_or_else_per_op_and_never_zero_when_missing():
    assert only_row(make_samples([100], ops=7, cycles=500)).cycles_per_line == 5
    assert only_row(make_samples([100], bytes=0, ops=50, unit="ns", cycles=500)).cycles_per_line == 10
    assert np.isnan(only_row(make_samples([100], cycles=np.nan)).cycles_per_line)


def test_row_order_and_column_types_do_not_matter():
    samples = make_samples(range(100, 109), cycles=np.nan)
    shuffled = samples.sample(frac=1, random_state=0)
    for changed in (shuffled, samples.convert_dtypes(), samples.astype({"case": "category", "unit": object})):
        pd.testing.assert_frame_equal(summarize(changed), summarize(samples))


def test_round_values_are_each_rounds_median():
    assert round_values(make_samples([100, 0, 200, 400]))[["round_id", "value"]].values.tolist() == [
        [0, 128],
        [2, 64],
        [3, 32],
    ]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (summarize, "lacks round_id"),
        (lambda samples: samples.head(0), "no samples"),
        (lambda samples: samples.assign(unit="furlongs"), "furlongs"),
        (lambda samples: samples.assign(time_ns="1,5"), "holds text"),
        (lambda samples: samples.assign(schema=2), "upgrade"),
    ],
)
def test_frames_that_are_not_samples_are_refused(frame, message):
    with pytest.raises(BadInput, match=message):
        summarize(frame(make_samples([100])))
