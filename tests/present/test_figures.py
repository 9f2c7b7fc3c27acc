"""What any figure must do, whatever it shows."""

import warnings
from itertools import pairwise

import pandas as pd
import pytest
from modelled_machine import samples_of

from membench.analysis.finding import Chart
from membench.analysis.summary import summarize
from membench.present import figures
from membench.present.finding_figures import finding_figure
from membench.present.overlay import overlay_figure


def summary_of(points, **columns):
    return summarize(samples_of("own", "ns", [(point, 5) for point in points], extra_axes="x", **columns))


def drawn_ticks(figure):
    figure.draw_without_rendering()
    labels = [label for label in figure.axes[0].get_xticklabels() if label.get_text()]
    return [label.get_text() for label in labels], [label.get_window_extent() for label in labels]


@pytest.mark.parametrize(
    ("xs", "log_x"),
    [(range(1000, 1100), True), ([1, 996, 997, 998, 999, 1000], False), ([10**n for n in range(10)], True)],
)
def test_the_ticks_of_a_long_sweep_stay_apart(xs, log_x):
    points = [{"x": x, "case": case} for x in xs for case in "abc"]
    texts, boxes = drawn_ticks(figures.lines(summary_of(points), "x", panels="case", log_x=log_x))
    assert len(texts) >= 2
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_the_ticks_of_a_findings_figure_stay_apart():
    sizes = [int(mebibytes * 2**20) for mebibytes in (11.31, 16, 22.63, 32, 66.5, 133)]
    summary = summary_of([{"size_bytes": size, "x": 1} for size in sizes], case="a")
    _, boxes = drawn_ticks(finding_figure(Chart(summary, "size_bytes")))
    assert len(boxes) > 2 and all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_an_overlay_never_draws_two_units_on_one_axis():
    points = [({"case": "bandwidth"}, 40)], [({"case": "latency"}, 160)]
    parts = [samples_of("numa", unit, each) for unit, each in zip(("GB/s", "ns"), points, strict=True)]
    summary = summarize(pd.concat(parts))
    figure = overlay_figure({"A": summary, "B": summary})
    assert [axes.get_ylabel().split()[0] for axes in figure.axes] == ["GB/s", "ns"]


def test_a_single_x_value_gets_bars_and_no_line():
    figure = figures.lines(summary_of([{"x": 64, "case": case} for case in "ab"]), "x")
    assert [len(bars) for bars in figure.axes[0].containers if hasattr(bars, "patches")] == [1, 1]
    assert drawn_ticks(figure)[0] == ["64"]


def test_text_that_no_font_can_draw_gives_no_warning():
    text = "\u6868\u63a5 \U0010fffd \x1b[31m"
    summary = summary_of([{"x": x, "case": text + case} for x in (1, 2) for case in "ab"], cpu_model=text)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figures.png_bytes(figures.lines(summary, "x"))
    assert figures.plain("\u00b5s \x1b") == "\u00b5s \\x1b"
