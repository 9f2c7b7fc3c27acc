import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sample_frames import joined, make_samples

from membench.analysis.compare import compare
from membench.analysis.outliers import summarize_fleet
from membench.analysis.summary import summarize
from membench.cli.commands.compare import command
from membench.errors import BadInput
from membench.present.comparison import comparison_figure
from membench.schema.units import parse_share
from membench.storage import fleet
from membench.storage.files import save

STEADY = np.arange(996.0, 1005)
SCATTERED = np.geomspace(500, 2000, 9)
ONE_STALL = np.append(STEADY[:5], 5000)


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("unit", ["GB/s", "GFLOP/s", "ns"])
@pytest.mark.parametrize(
    ("times", "factor", "verdict"),
    [
        (STEADY, 2, "worse"),
        (STEADY, 1.15, "worse"),
        (STEADY, 0.5, "better"),
        (STEADY, 1, "same"),
        (STEADY, 1.05, "same"),
        (SCATTERED, 1.2, "inconclusive"),
        (SCATTERED, 1, "inconclusive"),
        (SCATTERED**3, 2, "inconclusive"),
        (ONE_STALL, 2, "worse"),
        (ONE_STALL, 0.5, "better"),
        (STEADY[:2], 2, "inconclusive"),
        (STEADY[:3], 1.3, "worse"),
        (STEADY[:1], 2, "inconclusive"),
    ],
)
def test_a_ratio_above_one_is_better_and_a_verdict_needs_evidence(unit, times, factor, verdict):
    (row,) = compare(make_samples(times, unit=unit), make_samples(times * factor, unit=unit)).itertuples()
    assert (row.ratio, row.verdict) == (pytest.approx(1 / factor), verdict)
    assert len(times) < 6 or row.low < row.ratio < row.high


def judged(before, after):
    (row,) = compare(before, after).itertuples()
    return row.verdict, None if pd.isna(row.reason) else row.reason


def at_clock(ghz, cycles=3000, **columns):
    """Nine rounds of a point that takes a fixed number of cycles, while the clock wavers around `ghz`."""
    clocks = ghz * np.linspace(0.97, 1.03, 9)
    samples = make_samples(cycles / clocks, threads=1, **columns)
    return samples.assign(measured_ghz=clocks[samples["round_id"]])


def on_a_guest(samples):
    samples.attrs["membench"] = {"machine": {"features": ["hypervisor"]}}
    return samples


@pytest.mark.parametrize(
    ("ghz", "cycles", "verdict"),
    [(2.4, 3000, "inconclusive"), (3.6, 3000, "inconclusive"), (3.6, 5400, "worse")],
)
def test_the_interval_holds_the_ratio_in_time_and_in_cycles(ghz, cycles, verdict):
    (row,) = compare(on_a_guest(at_clock(3)), at_clock(ghz, cycles)).itertuples()
    assert (row.ratio_per_cycle, row.verdict) == (pytest.approx(3000 / cycles), verdict)
    assert row.low < min(row.ratio, row.ratio_per_cycle) and max(row.ratio, row.ratio_per_cycle) < row.high


def test_the_clocks_of_two_cpu_models_excuse_nothing():
    with pytest.warns(UserWarning, match="cpu_model"):
        assert judged(at_clock(3), at_clock(2, cpu_model="Two")) == ("worse", None)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"warnings": "preempted"}, ("inconclusive", "preempted after")),
        ({"warnings": "preempted"}, {"warnings": "preempted"}, ("inconclusive", "preempted after")),
        ({}, {"warnings": "core-shared"}, ("inconclusive", "core-shared after")),
        ({"warnings": "core-shared"}, {}, ("worse", None)),
        ({"warnings": "core-shared"}, {"warnings": "core-shared"}, ("worse", None)),
        ({"crossing_ns": 25}, {"crossing_ns": 120}, ("inconclusive", "the CPUs were placed differently")),
        ({"crossing_ns": 25}, {"crossing_ns": 30}, ("worse", None)),
        ({"core_width": 11.8}, {"core_width": 6}, ("inconclusive", "core-shared after")),
        (
            {"measured_ghz": 3, "size_bytes": 1 << 30},
            {"measured_ghz": 1.5, "size_bytes": 1 << 30},
            ("inconclusive", "the clocks differ"),
        ),
        ({"measured_ghz": 3, "crossing_ns": 25}, {"measured_ghz": 0, "crossing_ns": 0}, ("worse", None)),
    ],
)
def test_a_halving_that_the_host_may_explain_is_inconclusive(before, after, expected):
    assert judged(make_samples(STEADY, **before), make_samples(STEADY * 2, **after)) == expected


def test_a_preempted_base_does_not_vouch_for_an_equally_slow_run():
    before, after = make_samples(STEADY, warnings="preempted"), make_samples(STEADY)
    assert judged(before, after) == ("inconclusive", "preempted before")


def test_a_shared_core_does_not_excuse_a_factor_of_ten():
    assert judged(make_samples(STEADY), make_samples(STEADY * 10, warnings="core-shared")) == ("worse", None)


def test_a_run_that_was_never_clean_is_compared_with_the_others_shared_samples():
    before = make_samples(STEADY)
    before.loc[before["sample_id"] == 0, ["time_ns", "warnings"]] = 1800.0, "core-shared"
    (row,) = compare(before, make_samples(STEADY * 3.6, warnings="core-shared")).itertuples()
    assert (row.ratio, row.verdict, row.warnings) == (pytest.approx(0.5), "worse", "core-shared")


def test_a_guest_needs_a_greater_change_than_a_machine_of_its_own():
    before, after = make_samples(STEADY), make_samples(STEADY * 1.13)
    assert judged(before, after) == ("worse", None)
    assert judged(on_a_guest(before), after) == ("inconclusive", "within a shared host's drift")


def test_an_experiment_can_be_worse_as_a_whole_though_no_point_is(tmp_path):
    def run_of(seed, factor):
        samples = make_samples([0] * 9, 1, 1).drop(columns="size_bytes")
        samples = samples.merge(pd.Series(range(1, 101), name="size_bytes"), "cross")
        return samples.assign(time_ns=factor * np.random.default_rng(seed).lognormal(7, 0.15, len(samples)))

    before, after = run_of(0, 1), run_of(1, 1.2)
    points = compare(before, after)
    assert set(points["verdict"]) == {"inconclusive"}
    assert [whole["verdict"] for whole in points.attrs["experiments"]] == ["worse"]
    result = run(save(before, tmp_path / "base.csv"), save(after, tmp_path / "new.csv"))
    assert (
        result.exit_code,
        "Worse as a whole, by the median ratio: bandwidth (0.8" in " ".join(result.output.split()),
    ) == (
        4,
        True,
    )


@pytest.mark.parametrize(("factor", "status"), [(1, 5), (2, 4)])
def test_an_interrupted_run_does_not_pass(tmp_path, factor, status):
    base = save(make_samples(STEADY), tmp_path / "base.csv")
    assert (
        run(base, save(make_samples(STEADY * factor, warnings="partial"), tmp_path / "new.csv")).exit_code
        == status
    )


def test_the_command_prints_reasons_and_the_change_of_the_clock(tmp_path):
    base = save(at_clock(3), tmp_path / "base.csv")
    result = run(base, save(at_clock(2.7, 6000, warnings="core-shared"), tmp_path / "new.csv"))
    assert (result.exit_code, "core-shared after" in result.stdout) == (0, True)
    assert "ratio_per_cycle" in result.stdout


def test_the_threshold_is_the_least_change_that_counts():
    before, after = make_samples(STEADY), make_samples(STEADY * 1.3)
    assert [compare(before, after, threshold).verdict[0] for threshold in (0.2, 0.5)] == ["worse", "same"]
    for threshold in (-0.1, np.nan, "ten", 10):
        with pytest.raises(BadInput, match="threshold"):
            compare(before, after, threshold)


@pytest.mark.parametrize(("text", "fraction"), [("10%", 0.1), ("0.5%", 0.005), ("25", 0.25), ("0.25", 0.25)])
def test_thresholds_as_typed(text, fraction):
    assert parse_share("--threshold", text) == fraction


def test_a_point_with_no_value_is_inconclusive():
    (row,) = compare(make_samples(STEADY), make_samples(STEADY * 0)).itertuples()
    assert np.isnan(row.ratio)
    assert (row.verdict, row.warnings) == ("inconclusive", "near-clock-floor")


def test_two_machines_compare_whatever_their_isa_with_a_warning():
    before = joined(make_samples(STEADY * 4, isa="sse2"), make_samples(STEADY, isa="avx512"))
    after = make_samples(STEADY * 2, isa="neon", host="beta", cpu_model="Two", method=2)
    with pytest.warns(UserWarning) as caught:
        points = compare(before, after)
    assert points[["isa_before", "isa", "ratio"]].values.tolist() == [["avx512", "neon", 0.5]]
    assert points.attrs["only_before"] == ["bandwidth read size=4KiB threads=2 pages=huge isa=sse2"]
    text = "\n".join(str(warning.message) for warning in caught)
    for difference in ("host alpha before, beta after", "cpu_model", "isa avx512 before", "method 1 before"):
        assert difference in text


def test_the_same_isa_is_preferred():
    before = joined(make_samples(STEADY, isa="avx512"), make_samples(STEADY * 2, isa="avx2"))
    assert compare(before, make_samples(STEADY * 2, isa="avx2")).ratio.tolist() == [1]


def test_other_cpus_and_options_are_noted():
    before, after = make_samples(STEADY), make_samples(STEADY)
    after["cpu"] += 4
    before.attrs["membench"], after.attrs["membench"] = {"options": {}}, {"options": {"counters": "none"}}
    with pytest.warns(UserWarning) as caught:
        compare(before, after)
    assert [str(warning.message) for warning in caught] == [
        "the options differ: CPUs 0,1 before, 4,5 after",
        "the options differ: counters default before, none after (bandwidth)",
    ]


def test_sides_that_cannot_be_paired_are_refused():
    before = make_samples(STEADY)
    with pytest.raises(BadInput, match=r"no point in common.*pages=base"):
        compare(before, make_samples(STEADY, pages="base"))
    with pytest.raises(BadInput, match="more than one host"):
        compare(before, joined(before, make_samples(STEADY, host="beta")))


def save_survey(folder, bandwidth=1.0, latency=1.0, **columns):
    save(make_samples(STEADY * bandwidth, samples=1, **columns), folder / "bandwidth.csv")
    chase = make_samples(STEADY * latency, 1, 1, experiment="latency", case="random", unit="ns", **columns)
    save(chase, folder / "latency.csv")
    return folder


def test_the_command_gates_on_survey_folders(tmp_path):
    base, faster = save_survey(tmp_path / "base"), save_survey(tmp_path / "faster", bandwidth=0.5)
    slower = save_survey(tmp_path / "slower", latency=2)
    assert run(base, faster).exit_code == run(base, slower, "--threshold", "150%").exit_code == 0
    result = run(base, faster, slower, "--format", "json")
    assert result.exit_code == 4
    assert [
        (row["new"], row["experiment"], row["ratio"], row["verdict"]) for row in json.loads(result.stdout)
    ] == [
        (str(faster), "bandwidth", 2, "better"),
        (str(faster), "latency", 1, "same"),
        (str(slower), "bandwidth", 1, "same"),
        (str(slower), "latency", 0.5, "worse"),
    ]


def test_a_survey_that_was_stopped_between_experiments_does_not_pass(tmp_path):
    base, new = save_survey(tmp_path / "base"), save_survey(tmp_path / "new")
    (new / "survey.json").write_text(json.dumps({"setting": {}, "experiments": {}, "finished": False}))
    assert (run(base, new).exit_code, run(new, base).exit_code) == (5, 0)


def test_a_strict_gate_fails_on_what_it_could_not_judge(tmp_path):
    base = save_survey(tmp_path / "base")
    brief = save(make_samples(STEADY[:1]), tmp_path / "brief.csv")
    for sides in ((base, base / "bandwidth.csv"), (brief, brief)):
        assert (run(*sides).exit_code, run(*sides, "--strict").exit_code) == (0, 4)
    assert "1 of the base's points are missing" in " ".join(run(base, base / "bandwidth.csv").stdout.split())
    assert run(base / "bandwidth.csv", base, "--strict").exit_code == 0


def test_the_command_lists_unpaired_points_and_draws(tmp_path):
    base = save_survey(tmp_path / "base")
    new = save(make_samples(STEADY * 2, host="\x1b[2J"), tmp_path / "new.csv")
    result = run(base, new, "-o", tmp_path / "plot.png", "-v")
    assert "worse" in result.stdout
    assert f"only in {base}, so not compared: latency random" in " ".join(result.stderr.split())
    assert r"\x1b[2J after" in result.stderr
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(BadInput, match="exists"):
        run(base, new, "-o", tmp_path / "plot.png")


def test_a_sweep_is_overlaid_as_curves_and_labels_are_not_formulas():
    sizes = [4096 << shift for shift in range(5)]
    before, after = (
        joined(*(make_samples(STEADY * factor, samples=1, size_bytes=size) for size in sizes))
        for factor in (1, 2)
    )
    figure = comparison_figure(r"$\nonsense$", {"new": compare(before, after)}, 0.1)
    figure.savefig(io.BytesIO(), format="svg")
    curves = [(list(line.get_xdata()), list(line.get_ydata())) for line in figure.axes[0].lines]
    assert curves == [(sizes, [6.4] * 5), (sizes, [12.8] * 5)]


def save_fleet(folder, count, **slow):
    noise = np.random.default_rng(0).lognormal(0, 0.02, (count, 2))
    return [
        save_survey(folder / f"n{n}", *noise[n] * slow.get(f"n{n}", 1), host=f"n{n}") for n in range(count)
    ]


def slow_points(result):
    return [(row["host"], row["experiment"]) for row in json.loads(result.stdout)]


def test_outliers_names_the_slow_hosts_and_what_is_slow_slowest_first(tmp_path):
    hosts = save_fleet(tmp_path, 9, n2=(1, 1.4), n5=(2, 1), n7=(0.5, 0.5))
    result = run("--outliers", *hosts, "--format", "json")
    assert (result.exit_code, slow_points(result)) == (4, [("n5", "bandwidth"), ("n2", "latency")])
    assert json.loads(result.stdout)[0]["ratio"] == pytest.approx(0.5, rel=0.05)
    assert [line.split()[0] for line in run("--outliers", *hosts).stdout.splitlines()[2:]] == ["n5", "n2"]
    healthy = run("--outliers", *hosts[:2], *hosts[6:], "--format", "json")
    assert (healthy.exit_code, slow_points(healthy)) == (0, [])


@pytest.mark.parametrize("layout", ["as saved", "runs mixed", "columns reversed"])
def test_files_read_together_give_what_each_gives_alone(tmp_path, monkeypatch, layout):
    expected = []
    for number in range(3):
        runs = [
            make_samples(STEADY * (10 + number + run), run=f"r{run}", host=f"=n{number}") for run in (1, 2)
        ]
        samples = joined(*runs)
        expected += [[f"=n{number}", summarize(samples).value[0], 18]]
        changed = {"runs mixed": samples.sort_values("round_id"), "columns reversed": samples.iloc[:, ::-1]}
        save(changed.get(layout, samples), tmp_path / f"{number}.csv")
    monkeypatch.setattr(fleet, "load_text", None)  # the fallback for single files
    points = summarize_fleet([str(tmp_path)])[0]
    assert points[["host", "value", "rounds"]].values.tolist() == expected


def test_outliers_goes_on_past_damaged_edited_and_foreign_results(tmp_path):
    hosts = save_fleet(tmp_path, 4)
    damaged = hosts[1] / "latency.csv"
    damaged.write_bytes(damaged.read_bytes()[:-30])
    edited = save_survey(tmp_path / "edited", latency=2, host="edited", isa="sse2")
    (edited / "latency.csv").write_text((edited / "latency.csv").read_text() + "\n\n")
    other = save_survey(tmp_path / "other", 3, 3, host="other", cpu_model="Older")
    result = run("--outliers", *hosts, edited, other, "--format", "json")
    assert slow_points(result) == [("edited", "latency")]
    for note in (f"{damaged} is truncated", "no latency results from n1", f"points: other ({other})"):
        assert note in result.stderr
    assert run("--outliers", *hosts).exit_code == 2


def test_outliers_takes_files_with_their_sidecars_ranks_of_one_host_and_one_file_of_many(tmp_path):
    factors = [1, 1.01, 2, 0.99]
    for rank, factor in enumerate(factors):
        save(make_samples(STEADY * factor), tmp_path / f"rank{rank}.csv")
    result = run("--outliers", *tmp_path.iterdir(), "--format", "json")
    assert [row["path"] for row in json.loads(result.stdout)] == [str(tmp_path / "rank2.csv")]
    assert "warning" not in result.stderr
    everyone = joined(*(make_samples(STEADY * factor, host=f"n{n}") for n, factor in enumerate(factors)))
    result = run("--outliers", save(everyone, tmp_path / "all.csv"), "--format", "json")
    assert slow_points(result) == [("n2", "bandwidth")]
    with pytest.raises(BadInput, match="3 hosts"):
        run("--outliers", tmp_path / "rank0.csv", tmp_path / "rank1.csv")
