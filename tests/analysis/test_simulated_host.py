"""Coverage and false alarms on a simulated shared host, whose true values are known."""

import itertools

import numpy as np
import pandas as pd
import pytest

from membench.analysis.compare import Side, compare_sides
from membench.analysis.ratios import ratios
from membench.analysis.summary import summarize, summary_with_rounds
from membench.storage.run import Run

TRUE_NS = {"quick": 1000.0, "slow": 1250.0}
SAMPLES = 3


def simulate(seed, sizes, rounds=9, experiments=1, drift=0.0, shared=0.4, two_modes=0.0):
    """A neighbour takes the core for whole rounds or single samples, and costs every case its own factor.
    The witness sees that, and most preemptions. `two_modes` is the share of sizes that have a second."""
    random = np.random.default_rng(seed)
    shape = experiments, sizes, rounds, len(TRUE_NS), SAMPLES

    def noise(scale, axes):
        return random.lognormal(0, scale, shape[:axes] + (1,) * (len(shape) - axes))

    def chance(share, axes):
        return random.random(shape[:axes] + (1,) * (len(shape) - axes)) < share

    is_shared, is_preempted = chance(shared, 3) | chance(shared / 4, 5), chance(0.03, 5)
    has_two_modes = (np.arange(sizes) < two_modes * sizes)[:, None, None, None]
    time_ns = np.array(list(TRUE_NS.values()))[:, None] * noise(0.03, 3) * noise(0.02, 4) * noise(0.02, 5)
    time_ns = time_ns * noise(drift, 1) * noise(drift / 2, 2) * np.where(has_two_modes & chance(0.3, 4), 3, 1)
    time_ns *= np.where(is_shared, 1.7 * noise(0.12, 4), 1) * np.where(is_preempted, 5 * noise(0.5, 5), 1)
    width = np.where(is_shared, random.uniform(3, 4.5, shape), random.normal(5.9, 0.01, shape))
    names = ["experiment", "size_bytes", "round_id", "case", "sample_id"]
    levels = [list(map(str, range(experiments))), range(sizes), range(rounds), TRUE_NS, range(SAMPLES)]
    rows = pd.MultiIndex.from_product(levels, names=names).to_frame(index=False)
    warnings = np.where(is_preempted & chance(0.9, 5), "preempted", "ok")
    rows = rows.assign(time_ns=time_ns.ravel(), core_width=width.ravel(), warnings=warnings.ravel())
    return rows.assign(thread=0, cpu=0, threads=1, start_ns=0, bytes=0, ops=1, unit="ns", measured_ghz=3.0)


@pytest.mark.parametrize(("rounds", "shared"), [(3, 0), (5, 0), (9, 0), (9, 0.4), (9, 0.6), (30, 0.4)])
def test_intervals_hold_the_true_value_and_ratio_95_times_in_100(rounds, shared):
    summary = summary_with_rounds(simulate(rounds, 600, rounds, shared=shared))
    clean = summary[summary["clean_share"] > 0].dropna(subset="low")
    assert clean["case"].map(TRUE_NS).between(clean["low"], clean["high"]).mean() > 0.93
    assert len(clean) > 0.9 * len(summary)
    assert (clean["high"] / clean["low"]).median() < 1 + 1.2 / rounds**0.5

    points = summary.to_dict("records")
    found = ratios(zip(points[1::2], points[::2], strict=True)).dropna()
    assert ((found["low"] < 1.25) & (found["high"] > 1.25)).mean() > 0.93
    assert len(found) > 0.9 * 600 and found["value"].between(1, 1.55).all()


def test_two_modes_are_found_where_they_are_and_nowhere_else():
    summary = summarize(simulate(1, 400, rounds=20, shared=0.2, two_modes=0.5))
    has_two, warned = summary["size_bytes"] < 200, summary["warnings"].str.contains("two-modes")
    assert warned[has_two].mean() > 0.9 and warned[~has_two].mean() < 0.01
    assert warned.equals(summary["other_value"].notna())
    assert (summary["other_value"] / summary["value"]).median() == pytest.approx(3, rel=0.02)
    assert summary["other_share"].mean() == pytest.approx(0.3, abs=0.03)


def test_a_gate_passes_unchanged_surveys_and_stops_one_halved_experiment():
    def side(samples):
        return Side.of(Run(samples), "a survey")

    busyness = np.linspace(0.1, 0.7, 7)
    surveys = [
        simulate(n, 8, experiments=12, drift=0.05, shared=s, two_modes=0.15) for n, s in enumerate(busyness)
    ]
    before = [side(survey) for survey in surveys]
    halved = [
        side(survey.assign(time_ns=survey["time_ns"] * np.where(survey["experiment"] == str(n), 2, 1)))
        for n, survey in enumerate(surveys)
    ]
    pairs = list(itertools.combinations(range(len(surveys)), 2))
    assert sum(compare_sides(before[i], before[j], 0.1).regressed for i, j in pairs) <= 1
    assert sum(not compare_sides(before[i], halved[j], 0.1).regressed for i, j in pairs) <= 1
