"""What must hold of every experiment, whoever adds it."""

import re

import numpy as np
import pandas as pd
import pytest
from places import ROOT
from smoke_runs import NAMES, smoke_run, smoke_samples

import membench
from membench import suite
from membench.analysis.summary import summary_with_rounds
from membench.cli.reporting import print_summary
from membench.counters.names import counter_columns
from membench.present.figures import png_bytes
from membench.schema.columns import point_columns
from membench.storage.run import Run


@pytest.fixture(params=NAMES)
def samples(request):
    return smoke_samples(request.param)


def test_the_csv_alone_gives_the_same_summary_and_a_figure(samples, tmp_path):
    from_csv = pd.read_csv(membench.save(samples, tmp_path / "run.csv"))
    summary = membench.summarize(samples)
    assert not [column for column in from_csv if hasattr(pd.DataFrame, column)]
    assert not summary.duplicated(point_columns(summary)).any()
    pd.testing.assert_frame_equal(membench.summarize(from_csv), summary, check_dtype=False)
    figure = membench.plot(from_csv)
    assert any(axes.get_ylabel() or axes.get_xlabel() for axes in figure.axes)
    assert png_bytes(figure).startswith(b"\x89PNG")


def test_the_saved_file_loads_and_the_manual_names_its_columns(samples, tmp_path):
    loaded = membench.load(membench.save(samples, tmp_path / "run.csv"))
    assert loaded.shape == samples.shape
    manual = (ROOT / "docs/data.md").read_text()
    axes = [axis.column for axis in suite.named(loaded["experiment"].iloc[0]).axes]
    described = [*counter_columns(loaded), *axes]  # with the experiment's options
    assert not [column for column in loaded if column not in described and f"`{column}`" not in manual]


def test_any_one_case_can_be_shown_alone(samples, capsys):
    for case, rows in summary_with_rounds(samples).dropna(subset="value").groupby("case"):
        print_summary(rows.head(1), "table")
        answer, table = capsys.readouterr().out.split("\n\n")
        assert not re.search(r"\b(nan|inf|None)\b|x (slower|faster)", answer)
        assert re.search(rf"^{case} ", table, re.MULTILINE)


def test_different_experiments_can_be_shown_together(capsys):
    ran = {name: found for name in NAMES if not isinstance(found := smoke_run(name), str)}
    together = pd.concat([Run.of(found).samples for found in ran.values()], ignore_index=True)
    summary = summary_with_rounds(together)
    for name, found in ran.items():
        alone = membench.summarize(found)["value"]
        np.testing.assert_array_equal(summary.loc[summary["experiment"] == name, "value"], alone)
    print_summary(summary, "table")
    assert set(ran) <= {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    assert len(membench.plot(together[together["experiment"].isin(["flush", "prefetch"])]).axes) == 2
