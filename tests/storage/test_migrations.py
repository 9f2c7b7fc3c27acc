"""Saved files open with the names that a release left to users, although membench now has such columns."""

import pytest
from sample_frames import joined, make_samples

import membench
from membench.declare import Count, Experiment

TAKEN_LATER = [
    *("core_width", "crossing_ns", "clean_share", "by_round", "doubtful", "ratio_low", "ratio_high"),
    *("baseline_source", "baseline_case", "verdict_threshold", "other_value", "other_share"),
]
METRICS_TAKEN_LATER = ["measured_ghz", "code_shift", "share_of_roof", "bandwidth_roof"]


@pytest.mark.parametrize("name", [*TAKEN_LATER, *METRICS_TAKEN_LATER])
def test_a_new_declaration_cannot_take_such_a_name(name):
    for declared in ({"labels": [name]}, {"axes": [Count(name, "", [1])]}):
        with pytest.raises(membench.BadInput, match=f"'{name}' is taken"):
            Experiment("mine", "?", {"a": ""}, print, **declared)


@pytest.mark.parametrize("name", [*TAKEN_LATER, *METRICS_TAKEN_LATER])
def test_a_released_files_axis_still_tells_its_points_apart(tmp_path, name):
    points = [make_samples([time] * 6, extra_axes=name, **{name: time}) for time in (100, 200)]
    joined(*points).to_csv(tmp_path / "old.csv", index=False)
    summary = membench.summarize(membench.load(tmp_path / "old.csv"))
    assert summary[[f"own_{name}", "value"]].to_numpy().tolist() == [[100, 128], [200, 64]]


def test_only_the_rows_that_declare_a_name_give_it_up(tmp_path):
    old = make_samples([100], experiment="mine", extra_metrics="core_width;other", core_width=512, other=1)
    joined(old, make_samples([100], core_width=6)).to_csv(tmp_path / "both.csv", index=False)
    columns = ["core_width", "own_core_width", "extra_metrics"]
    loaded = membench.load(tmp_path / "both.csv")[columns].drop_duplicates().astype(object).fillna(0)
    assert loaded.to_numpy().tolist() == [[0, 512, "own_core_width;other"], [6, 0, 0]]


@pytest.mark.parametrize(
    "declared",
    [
        {"extra_axes": "core_width;own_core_width"},
        {"extra_axes": "own_core_width", "extra_metrics": "core_width"},
    ],
)
def test_a_released_file_that_uses_the_prefixed_name_too_keeps_both_columns(tmp_path, declared):
    make_samples([100], core_width=512, own_core_width=7, **declared).to_csv(
        tmp_path / "old.csv", index=False
    )
    (point,) = membench.summarize(membench.load(tmp_path / "old.csv")).itertuples()
    assert (point.own_own_core_width, point.own_core_width) == (512, 7)
