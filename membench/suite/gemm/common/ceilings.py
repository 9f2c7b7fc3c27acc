"""The table, figure and closing words of `gemm`: share of the peak, cold penalty and memory bound."""

from __future__ import annotations

import math
from typing import Any, cast

from membench.lazy import Axes, Figure, pd
from membench.present import figures
from membench.present.naming import groups, varying, which_point
from membench.present.tables import beside_baseline, if_disturbed, relation, worst
from membench.schema.columns import point_columns
from membench.suite.gemm.common.distance import name_temperature, speed


def _with_ceilings(summary: pd.DataFrame) -> pd.DataFrame:
    """Adds to each row the `peak` and `bound` that the case `peak` measured beside it."""
    keys = [key for key in point_columns(summary) if key != "case"]
    peaks = summary[summary["case"] == "peak"].reindex(columns=[*keys, "value", "memory_bound"])
    beside = summary[keys].merge(peaks, on=keys, how="left").set_axis(summary.index)
    return summary.assign(peak=beside["value"], bound=beside["memory_bound"])


def gemm_table(summary: pd.DataFrame) -> pd.DataFrame:
    is_product = summary["case"] != "peak"
    of_peak = 1 / beside_baseline(summary, {"case": "peak"})["slowdown"]
    cold = beside_baseline(summary, {"cold": "none"})
    penalty = (cold["slowdown"] - 1).where(is_product & ~cold["is_baseline"]).map("{:+z.0%}".format, "ignore")
    added = {
        "of peak": of_peak.where(is_product).map("{:.0%}".format, "ignore"),
        "cold time": penalty.where(cold["resolved"].eq(True), penalty.map("({})".format, "ignore")),
        "memory bound": _with_ceilings(summary)["bound"].where(~is_product),
    }
    table = summary.drop(columns="memory_bound", errors="ignore")
    for name, cells in added.items():
        if cells.notna().any():
            table.insert(list(table).index("warnings"), name, cells)
    return table


def gemm_meaning(summary: pd.DataFrame) -> str:
    own = summary[~summary["case"].isin(("onednn", "peak")) & summary["value"].notna()]
    best: Any = next((summary if own.empty else own).nlargest(1, "value").itertuples())
    if own.empty:
        return f"{best.case} runs at up to {speed(best.value)}{which_point(best, summary)}."
    text = f"The fastest case, {best.case}{which_point(best, summary)}, runs at {speed(best.value)}"
    beside = (beside_baseline(summary, {"case": case}).loc[[best.Index]] for case in ("peak", "onednn"))
    peak, rival = (cast(Any, next(rows.itertuples())) for rows in beside)
    if math.isfinite(peak.slowdown):
        text += f", {1 / peak.slowdown:.0%} of the measured peak{if_disturbed(peak)}"
    if math.isfinite(rival.slowdown):
        text += f", and is {relation(rival)} oneDNN"
        if any(str(name).startswith(("gemm:jit", "ref")) for name in summary.get("variant", ())):
            text += ", which has no tuned bf16 kernel for this CPU"
    return f"{text}.{_coldest(summary, own)}"


def _coldest(summary: pd.DataFrame, own: pd.DataFrame) -> str:
    cold = beside_baseline(_with_ceilings(summary), {"cold": "none"}).dropna(subset="slowdown")
    if not (row := worst(cold[(cold["case"] == "plain") & ~cold["is_baseline"]])):
        return ""
    text = f" Without prefetching, a cold product{which_point(row, summary)} is {relation(row)} a warm one."
    if not row.resolved:
        text = f" This run resolves no cold penalty for plain{which_point(row, summary)}."
    keys = varying(summary, ["case"])
    others = beside_baseline(summary, {"case": "plain"}).loc[own.index]
    others = others[(others[keys] == summary.loc[row.Index, keys]).all(axis=1) & ~others["is_baseline"]]
    for best in others.nsmallest(1, "slowdown").dropna(subset="slowdown").itertuples():
        text += f" There, {best.case} is {relation(best)} plain."
    if math.isfinite(row.bound):
        text += f" Reading its A and B alone would allow {speed(row.bound)}."
    return text


def gemm_figure(summary: pd.DataFrame) -> Figure:
    """Bars for the products, under a line for each ceiling."""
    rows, title = _with_ceilings(summary).query("case != 'peak'"), "bf16 GEMM with prefetches inside the loop"
    if rows.empty:
        return figures.bars(summary, title=title)
    x, *others = varying(rows, ["case", "cold"]) or ["m"]
    top = 1.12 * rows[["value", "high", "peak"]].max().max()

    def draw_ceilings(axes: Axes, part: pd.DataFrame) -> None:
        name_temperature(axes, part)
        for place, (_, shape) in enumerate(groups(part, [x])):
            ends, peak, bound = (place - 0.45, place + 0.45), shape["peak"].max(), shape["bound"].max()
            if math.isfinite(peak):
                axes.hlines(peak, *ends, color="#222222", label="multiply peak")
            if bound < top:
                axes.hlines(bound, *ends, color="#222222", linestyle=":", label="memory bound, where in view")
        axes.set_ylim(0, top)

    return figures.bars(rows, x, "case", ["cold", *others], title=title, xlabel=x, decorate=draw_ceilings)
