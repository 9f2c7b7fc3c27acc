"""Ratios and verdicts from samples that were taken in turns."""

import numpy as np
import pandas as pd
import pytest
from sample_frames import make_samples

import membench

ROUNDS, SAMPLES = 12, 20


def in_turns(old_ns, new_ns, unit="GB/s", warnings="ok", **columns):
    """Each of the times is a table of rounds by samples, or what broadcasts to one."""
    frame = make_samples([0] * ROUNDS, 1, SAMPLES, experiment="kernel-old", unit=unit, **columns)

    def cells(table):
        return np.broadcast_to(table, (ROUNDS, SAMPLES)).ravel()

    frame = frame.assign(baseline_source="old.c", verdict_threshold=0.01, warnings=cells(warnings))
    frame["code_shift"] = frame["round_id"] % 4 * 16
    sides = [
        frame.assign(source=name, time_ns=cells(ns)) for name, ns in (("old.c", old_ns), ("new.c", new_ns))
    ]
    return pd.concat(sides, ignore_index=True)


def pair(*arguments, **keywords):
    return membench.summarize(in_turns(*arguments, **keywords)).iloc[1]


@pytest.mark.parametrize("unit", ["GB/s", "ns"])
@pytest.mark.parametrize(
    ("ratio", "verdict"), [(1.02, "better"), (0.98, "worse"), (1.003, "same"), (1.01, "inconclusive")]
)
def test_pairing_resolves_what_the_drift_hides(unit, ratio, verdict):
    random = np.random.default_rng(0)
    drifting = 1000 * random.uniform(1, 1.5, (ROUNDS, 1)) * random.uniform(1, 1.2, (ROUNDS, SAMPLES))
    new_ns = drifting / ratio * random.normal(1, 0.003, drifting.shape)
    old, new = membench.summarize(in_turns(drifting, new_ns, unit)).itertuples()
    assert (new.ratio, new.verdict) == (pytest.approx(ratio, abs=0.001), verdict)
    assert new.ratio_low < ratio < new.ratio_high
    assert (old.value / new.value if unit == "ns" else new.value / old.value) == pytest.approx(new.ratio)
    assert pd.isna([old.ratio, old.ratio_low, old.ratio_high, old.verdict]).all()


def test_a_difference_between_rounds_is_not_averaged_away_by_their_samples():
    """Each round has its own pages, which may favour either version."""
    new = pair(1000, 1000 * np.random.default_rng(1).normal(1, 0.05, (ROUNDS, 1)))
    assert new["verdict"] == "inconclusive" and new["warnings"] == "ok"


@pytest.mark.parametrize("clean_rounds", [3, ROUNDS])
def test_clean_pairs_overrule_a_disturbance_that_slows_one_version_more(clean_rounds):
    is_clean = (np.arange(ROUNDS)[:, None] < clean_rounds) & (np.arange(SAMPLES) < 10)
    slowed = np.random.default_rng(2).uniform(1.1, 2, (ROUNDS, 1))
    new = pair(np.where(is_clean, 1000, 1000 * slowed), 500, "ns", np.where(is_clean, "ok", "core-shared"))
    assert (new["ratio"], new["value"]) == pytest.approx((2, 5))


def test_the_place_of_the_code_does_not_pass_for_a_difference():
    noise = np.random.default_rng(3).normal(1, 0.01, (ROUNDS, SAMPLES))
    new = pair(1000, np.where(np.arange(ROUNDS)[:, None] % 4 < 2, 800, 1250) * noise)
    assert (new["verdict"], new["warnings"]) == ("inconclusive", "two-modes;code-alignment")


def test_an_axis_may_have_any_free_name():
    assert pair(1000, 500, state="warm", point=3, extra_axes="point")["ratio"] == 2


def test_a_saved_pair_gives_the_same_verdict(cli, tmp_path):
    membench.save(in_turns(1000, 1100, isa="as-built"), tmp_path / "pair.csv")
    assert "new.c takes 1.100 times as long as old.c" in cli("show", "pair.csv").stdout


def kernel_samples(old_ns, new_ns, new_calls=40):
    """Of twelve rounds; the arguments have a time for each of a round's samples."""
    rows = [
        {"source": source, "round_id": round_id, "sample_id": at, "averaged_calls": calls}
        | {"time_ns": ns * (1 + round_id * (source == "new") / 1e4)}
        for source, times, calls in (("old", old_ns, 40), ("new", new_ns, new_calls))
        for round_id in range(12)
        for at, ns in enumerate(times)
    ]
    same = {"experiment": "kernel-k", "case": "f", "thread": 0, "start_ns": 0, "bytes": 1, "ops": 1}
    pairing = {"unit": "ns", "warnings": "ok", "baseline_source": "old", "verdict_threshold": 0.01}
    return pd.DataFrame(rows).assign(**same, **pairing)


def test_work_in_a_few_samples_counts_in_a_kernels_value_and_ratio():
    summary = membench.summarize(kernel_samples([100] * 5, [50, 50, 50, 50, 800]))
    assert summary["value"].round().tolist() == [100, 200]
    assert (round(summary["ratio"][1], 2), summary["verdict"][1]) == (0.5, "worse")


def test_samples_from_before_the_engine_lengthened_them_do_not_count():
    samples = kernel_samples([100], [200], new_calls=1000)
    is_early = (samples["source"] == "new") & (samples["round_id"] < 8)
    samples.loc[is_early, ["time_ns", "averaged_calls"]] = 50, 40
    assert membench.summarize(samples)["ratio"][1] == pytest.approx(0.5, rel=0.01)
