"""A kernel under its roofs: the sentence and the figure."""

from __future__ import annotations

from typing import Any

from membench.lazy import Axes, Figure, np, pd
from membench.present import figures
from membench.present.naming import format_number, groups, varying, which_point

_AT_ROOF, _ABOVE_ROOF, _FAR_BELOW = 0.9, 1.1, 0.5


def roof_sentences(summary: pd.DataFrame) -> list[str]:
    """On the points nearest to their roof and furthest from it."""
    ranked = summary.dropna(subset="share_of_roof").sort_values("share_of_roof", ascending=False)
    rows = list(ranked.itertuples())
    sentences = [_sentence(row, summary) for row in rows[:1] + rows[1:][-1:]]
    for row in summary[summary["share_of_roof"].isna() & summary["bandwidth_roof"].notna()][:1].itertuples():
        sentences.append(
            f"The roofline does not apply to {row.case}{which_point(row, summary)}: it is far faster than "
            "any loop could be, so it does less work than was counted. Declare a call's bytes with --bytes."
        )
    return sentences


def _sentence(row: Any, summary: pd.DataFrame) -> str:
    share, roof = row.share_of_roof, f"the bandwidth roof, {format_number(row.bandwidth_roof)} GB/s"
    if "compute_roof" in summary and row.compute_roof < row.bandwidth_roof * row.flops_per_byte:
        roof = f"the compute roof, {format_number(row.compute_roof)} GFLOP/s"
    found = f"{row.case}{which_point(row, summary)} reaches {share:.{int(share < 0.095)}%} of {roof}"
    if share > _ABOVE_ROOF:
        return f"{found}: it does less than was declared, or beats the built-in loop."
    if share >= _AT_ROOF:
        return f"{found}, which binds it: only less work can make it much faster."
    left = f"{found}, which leaves at most {format_number(1 / share)}x to gain"
    return f"{left}; latency or other instructions hold it back." if share < _FAR_BELOW else f"{left}."


def _share_text(share: float, roof: str) -> str:
    return "the roofline does not apply" if np.isnan(share) else f"{share:.0%} of {roof}"


def roofline_figure(summary: pd.DataFrame) -> Figure:
    """With flops, rate against intensity. Without them there is only the bandwidth roof to draw."""
    title = f"{summary['experiment'].iloc[0]} under its roofs"
    height = 4.2 if "compute_roof" in summary else max(1.6, 0.3 * len(summary) + 0.8)
    figure, [axes] = figures.new_figure(summary, title, height=min(height, 30), statistic="median")
    (_draw_roofline if "compute_roof" in summary else _draw_shares)(axes, summary)
    figures.add_legend(figure)
    return figure


def _draw_roofline(axes: Axes, summary: pd.DataFrame) -> None:
    intensities = pd.concat([summary["flops_per_byte"], summary["compute_roof"] / summary["bandwidth_roof"]])
    ends = intensities.min() / 4, intensities.max() * 4
    series = varying(summary)
    styles = figures.series_styles(summary, series, markersize=7)
    for name, rows in groups(summary, series):
        point, style = rows.iloc[0], styles[name]
        xs = np.array([ends[0], point["compute_roof"] / point["bandwidth_roof"], ends[1]])
        roof = np.minimum(xs * point["bandwidth_roof"], point["compute_roof"])
        axes.plot(xs, roof, color=style["color"], linestyle=style["linestyle"], linewidth=1.2)
        label = figures.plain(f"{name or point['case']}: {_share_text(point['share_of_roof'], 'its roof')}")
        axes.plot(point["flops_per_byte"], point["value"], label=label, **style)
    axes.set(xscale="log", yscale="log", xlim=ends, xlabel="flops per byte", ylabel="GFLOP/s")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")


def _draw_shares(axes: Axes, summary: pd.DataFrame) -> None:
    names = [figures.plain(name) for name, _ in groups(summary, varying(summary) or ["case"])]
    bars = axes.barh(range(len(names)), summary["share_of_roof"].fillna(0), 0.6, color=figures.COLORS[0])
    shares = zip(summary["share_of_roof"], summary["bandwidth_roof"], strict=True)
    texts = [_share_text(share, f"{format_number(roof)} GB/s") for share, roof in shares]
    axes.bar_label(bars, texts, padding=4, fontsize=8, bbox={"color": "white", "pad": 1})
    axes.axvline(
        1, color=figures.COLORS[1], label="the best built-in loop, at the same size and state", zorder=1
    )
    axes.set_yticks(range(len(names)), names, fontsize=9)
    axes.set(xlabel="share of the bandwidth roof", xlim=(0, 1.3 * max(1, summary["share_of_roof"].max())))
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.invert_yaxis()
    axes.grid(False, axis="y")
