"""Whatever the axis values and the results, an experiment's closing sentence agrees with its own table."""

import functools
import itertools
import re

import numpy as np
import pandas as pd
import pytest
from smoke_runs import NAMES, smoke_samples

from membench import suite
from membench.analysis.summary import summary_with_rounds
from membench.engine.planner import make_request
from membench.machine import read_machine
from membench.present.readout import summary_readout
from membench.schema.columns import point_columns

ROUNDS, MOST_POINTS = 6, 120
FIGURE = re.compile(r"(\d[\d,]*(?:\.\d+)?) (ns|GB/s|GFLOP/s|TFLOP/s)")
RATIO = re.compile(r"(\d[\d,]*(?:\.\d+)?)x (?:slower|faster)")
DENIAL = re.compile(
    r"none of|no stride|not measurably(?! different from oneDNN)|No distance|no more than|too little"
)
# These quote a plateau, a median or a difference of several rows.
COMBINING_ROWS = {"latency", "gpu-latency", "core-to-core", "tlb"}


@functools.cache
def default_points(name):
    """A sample of each default point, with the further columns of a real run."""
    real = smoke_samples(name).drop(columns=["core_width", "crossing_ns"], errors="ignore")
    real.attrs = {}
    planned = make_request(suite.named(name), {}, read_machine(), may_shrink=True).dry_run()
    planned = planned.drop(columns=["cpus", "memory_bytes"]).head(MOST_POINTS)
    further = real.drop_duplicates("case").set_index("case").reindex(planned["case"]).reset_index()
    further = further.fillna(
        {column: real[column].iloc[0] for column in ("run", "host", "cpu_model", "unit")}
    )
    points = planned.join(further.drop(columns=[*planned.columns, "round_id"], errors="ignore"))
    same = {"schema": 1, "method": 1, "sample_id": 0, "thread": 0, "cpu": 0, "start_ns": 0, "warnings": "ok"}
    return points.assign(**same, bytes=10**6, ops=10**6)


def summary_of(name, slowness):
    """`slowness(points)` is each point's time, in any unit."""
    points = default_points(name)
    rounds = points.assign(time_ns=1e6 * slowness(points)).merge(
        pd.Series(range(ROUNDS), name="round_id"), "cross"
    )
    rounds["time_ns"] *= np.random.default_rng(0).lognormal(0, 0.002, len(rounds))
    return summary_with_rounds(rounds)


def with_fewer_axis_values(summary, seed):
    """As if each axis had been given a few neighbouring values."""
    random = np.random.default_rng(seed)
    for column in point_columns(summary):
        values = summary[column].drop_duplicates()
        if column != "case" or seed % 2:
            first = random.integers(max(1, len(values) - 2)) if seed else 0
            summary = summary[summary[column].isin(values.iloc[first : first + 3])]
    return summary.reset_index(drop=True)


def readouts(name, summary, draws=2):
    for seed in range(draws):
        rows = with_fewer_axis_values(summary, seed)
        said = summary_readout(rows, suite.named(name))
        yield rows, said.table, " ".join(said.sentences)


def is_rounding_of(text, values):
    half_a_digit = 0.501 * 10.0 ** -len(text.partition(".")[2])
    return bool((np.abs(values - float(text.replace(",", ""))) <= half_a_digit + 0.005 * values).any())


@pytest.mark.parametrize("name", NAMES)
def test_every_figure_and_ratio_of_the_sentence_is_in_the_table(name):
    summary = summary_of(name, lambda points: np.random.default_rng(1).lognormal(2, 1, len(points)))
    for rows, table, sentence in readouts(name, summary, draws=4):
        cells = table.select_dtypes(float).to_numpy().ravel()
        for figure, unit in FIGURE.findall(sentence):
            scaled = cells / 1000 if unit == "TFLOP/s" else cells
            is_derived = name in COMBINING_ROWS and float(figure) <= 1.01 * rows["value"].max() + 0.5
            assert is_derived or is_rounding_of(figure, scaled), f"{sentence}\n{table}"
        printed = RATIO.findall(" ".join(map(str, table.filter(regex="^vs ").to_numpy().ravel())))
        ratios = np.array([a / b for a, b in itertools.product(rows["value"], repeat=2)])
        for ratio in RATIO.findall(sentence):
            assert ratio in printed or is_rounding_of(ratio, ratios), f"{sentence}\n{table}"
        assert not re.search(r"\b(nan|inf)\b", sentence)


@pytest.mark.parametrize("name", NAMES)
def test_equal_points_are_not_called_different_and_warned_ones_are_named(name):
    summary = summary_of(name, lambda points: np.ones(len(points))).assign(warnings="core-shared")
    for _, table, sentence in readouts(name, summary):
        printed = RATIO.findall(" ".join(map(str, table.filter(regex="^vs ").to_numpy().ravel())))
        assert all(float(r) < 1.05 or r in printed for r in RATIO.findall(sentence)), f"{sentence}\n{table}"
        assert "core-shared" in sentence


@pytest.mark.parametrize("name", [name for name in NAMES if suite.named(name).baseline])
def test_a_gain_that_the_table_shows_everywhere_is_not_denied(name):
    def baseline_is_slow(points):
        baseline = suite.named(name).baseline
        return np.where((points[list(baseline)] == list(baseline.values())).all(axis=1), 3.0, 1.0)

    for _, table, sentence in readouts(name, summary_of(name, baseline_is_slow)):
        assert not DENIAL.search(sentence), f"{sentence}\n{table}"
