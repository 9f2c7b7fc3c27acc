"""Samples from an Emerald Rapids guest, whose true answers are known."""

import tarfile

import pytest
from places import SHARED

import membench
from membench.analysis.ratios import ratio
from membench.analysis.summary import summary_with_rounds

ARCHIVE = SHARED / "inputs/emerald-rapids/samples.tar.xz"
pytestmark = pytest.mark.skipif(not ARCHIVE.exists(), reason="the samples are not part of the project")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intel")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder / "runs"


@pytest.mark.parametrize("name", ["gemm1", "gemm5", "gemm7"])
def test_a_step_of_the_clock_after_amx_work_does_not_make_onednn_slow(runs, name):
    warm = summary_with_rounds(membench.load(runs / f"{name}.csv")).query("cold == 'none'").set_index("case")
    assert 900 < warm.loc["onednn", "value"] < 1020
    assert 1.1 < ratio(warm.loc["prefetch-ab"], warm.loc["onednn"]).value < 1.45


def test_slices_of_a_kibibyte_show_both_modes(runs):
    summary = membench.summarize(membench.load(runs / "interleave-write.csv"))
    (point,) = summary.query("case == 'interleaved' and width_bytes == 1024").itertuples()
    assert (point.value, point.other_value) == pytest.approx((26, 78), rel=0.05)
    assert point.warnings == "two-modes"
