"""Names that the first release left to users still work, although membench now has such columns."""

import pytest
from sample_frames import joined, make_samples

import membench
from membench import Operand, kernel_experiment
from membench.declare import Experiment, Phase, Plan, Step
from membench.present.readout import summary_readout

TAKEN_LATER = [
    *("core_width", "crossing_ns", "clean_share", "by_round", "doubtful", "ratio_low", "ratio_high"),
    *("baseline_source", "baseline_case", "verdict_threshold"),
]
METRICS_TAKEN_LATER = ["measured_ghz", "code_shift", "share_of_roof", "bandwidth_roof"]


def test_a_kernels_parameters_keep_their_values(tmp_path):
    source = tmp_path / "mine.c"
    source.write_text("#include <membench.h>\nMB_KERNEL(nothing) { return 0; }\n")
    names = [*TAKEN_LATER, *METRICS_TAKEN_LATER, "flops_per_byte"]
    for some in (names[:5], names[5:10], names[10:]):
        parameters = dict.fromkeys(some, 100) | {some[-1]: [100, 200]}
        experiment = kernel_experiment(source, {"x": Operand(64, state="warm")}, parameters=parameters)
        summary = membench.summarize(membench.run(experiment, smoke=True))
        *fixed, swept = (name if name == "flops_per_byte" else f"own_{name}" for name in some)
        assert (summary[fixed] == 100).all(axis=None)
        assert summary_readout(summary, experiment).table[swept].tolist() == [100, 200]


def test_labels_and_metrics_keep_their_values():
    def plan(point):
        step = Step("empty", ops=1, labels={"core_width": "wide"})
        return Plan(
            [Phase([step], timed=True)],
            columns={"doubtful": "no"},
            derive=lambda timings, thread: {"clean_share": 75},
        )

    declared = {"labels": ["core_width", "doubtful"], "metrics": ["clean_share"], "isas": {}}
    experiment = Experiment("mine", "?", {"a": ""}, plan, "ns", **declared)
    (point,) = membench.summarize(membench.run(experiment, smoke=True)).itertuples()
    assert (point.own_core_width, point.own_doubtful, point.own_clean_share) == ("wide", "no", 75)
    assert point.clean_share <= 1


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
