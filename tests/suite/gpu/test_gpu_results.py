"""The figures and closing sentences of the GPU experiments, on made-up summaries."""

import pandas as pd
import pytest

from membench import suite
from membench.analysis.ratios import Rounds
from membench.present.tables import terminal_table
from membench.schema.units import GiB, KiB, MiB


def summary(name, columns, rows, **same):
    frame = pd.DataFrame(rows, columns=columns)
    measured = frame.columns[list(frame).index("value") :]
    value = frame["value"]
    front = frame.drop(columns=measured).assign(experiment=name, **same, rounds=7)
    back = {"low": 0.99 * value, "high": 1.01 * value, "unit": suite.named(name).unit, "warnings": "ok"}
    rounds = [Rounds({(n, 0): each * (1 + n / 1000) for n in range(7)}, 7, 0, None) for each in value]
    return front.join(frame[measured]).assign(**back, by_round=rounds)


BANDWIDTH = summary(
    "gpu-bandwidth",
    ["case", "size_bytes", "value", "share_of_rated"],
    [
        ("read", 16 * MiB, 25000, None),
        ("read", GiB, 3000, 0.9),
        ("copy", GiB, 2800, 0.84),
        ("to-host-pinned", 16 * MiB, 40, None),
        ("to-host-pinned", GiB, 50, None),
    ],
)
LATENCY = summary(
    "gpu-latency",
    ["case", "size_bytes", "value"],
    [("random", GiB, 330), ("random", 4 * KiB, 16), ("random", MiB, 140), ("shared", 4 * KiB, 11.5)],
)
GEMM = summary(
    "gpu-tile-gemm",
    ["case", "b_layout", "distance", "hint", "value"],
    [
        ("direct", "col", 0, None, 100),
        ("prefetch", "col", 0, "l2", 100),
        ("prefetch", "col", 3, "l2", 150),
        ("pipeline", "col", 3, None, 400),
        ("cublas", "col", None, None, 500),
        ("direct", "row", 0, None, 200),
        ("cublas", "row", None, None, 800),
    ],
    m=64,
    n=64,
    k=64,
    dtype="bf16",
    a_layout="row",
    c_layout="row",
    cold="none",
)


def experiment_of(rows):
    return suite.named(rows["experiment"].iloc[0])


@pytest.mark.parametrize(
    ("rows", "phrases"),
    [
        (
            BANDWIDTH,
            ["3,000 GB/s (read), 90% of its rating", "read of 16 MiB reaches 25,000", "pinned moves 50"],
        ),
        (LATENCY, ["16 ns over 4 KiB, 330 ns over 1 GiB, 11.5 ns in shared memory"]),
        (GEMM, ["fastest is pipeline", "0.80 times cuBLAS", "prefetch 1.50x, pipeline 4.00x"]),
    ],
)
def test_closing_sentences(rows, phrases):
    sentence = experiment_of(rows).meaning(rows)
    assert [phrase for phrase in phrases if phrase not in sentence] == []


@pytest.mark.parametrize("rows", [BANDWIDTH, LATENCY, GEMM])
def test_any_one_point_has_a_sentence(rows):
    for index in rows.index:
        sentence = experiment_of(rows).meaning(rows.loc[[index]])
        assert f"{rows['value'][index]:,g}" in sentence and "nan" not in sentence


def test_cublas_is_a_level_line_in_the_panel_of_its_own_layout():
    panels = experiment_of(GEMM).figure(GEMM).axes
    levels = [line.get_ydata()[0] for axes in panels for line in axes.lines if line.get_label() == "cublas"]
    assert levels == [500, 800]


def test_each_gemm_is_set_beside_cublas_in_its_own_layout():
    experiment = experiment_of(GEMM)
    _, table = terminal_table(experiment.table(GEMM), experiment.baseline)
    assert table.loc[table["case"] == "direct", "vs cublas"].tolist() == ["5.00x slower", "4.00x slower"]
    assert "hint" not in table
