"""A file from which someone removed an experiment's own metric still gives its table and figure."""

import pandas as pd
import pytest
from places import ROOT


@pytest.mark.parametrize(("name", "column"), [("loaded-latency", "load_gb_per_s"), ("prefetch", "resident")])
def test_the_answer_names_the_column_that_it_lacks(cli, tmp_path, name, column):
    samples = pd.read_csv(ROOT / f"results/reference/{name}.csv")
    samples.drop(columns=column).to_csv(tmp_path / "run.csv", index=False)
    shown = cli("show", "run.csv")
    assert shown.returncode == 0 and f"lost its column {column}" in shown.stdout
    assert cli("plot", "run.csv", "-o", "run.png").returncode == 0
