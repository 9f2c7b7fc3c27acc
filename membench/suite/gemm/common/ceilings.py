"""The table, figure and closing words of `gemm`: share of the peak, cold penalty and memory bound."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from membench.lazy import pd
from membench.present import figures
from membench.present.naming import groups, varying, which_point
from membench.present.tables import beside_baseline, relation
from membench.schema.columns import point_columns
from membench.suite.gemm.common.distance import speed, temperature

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RIVALS = ("onednn", "peak")


def _of_peak_case(summary: pd.DataFrame, column: str) -> pd.Series:
    """For each row, a column of the `peak` row that was measured beside it."""
    keys = [key for key in point_columns(summary) if key != "case"]
    peaks = summary[summary["case"] == "peak"].reindex(columns=[*keys, column])
    return summary[keys].merge(peaks, on=keys, how="left")[column].set_axis(summary.index)


def _with_ceilings(summary: pd.DataFrame) -> pd.DataFrame:
    multiplies = summary["case"] != "peak"
    against_warm = beside_baseline(summary, {"cold": "none"})
    return summary.assign(
        of_peak=(summary["value"] / _of_peak_case(summary, "value")).where(multiplies),
        cold_penalty=(against_warm["slowdown"] - 1).where(multiplies & ~against_warm["is_baseline"]),
        cold_resolved=against_warm["resolved"],
        memory_bound=_of_peak_case(summary, "memory_bound"),
    )


def gemm_table(summary: pd.DataFrame) -> pd.DataFrame:
    rows = _with_ceilings(summary)
    penalties = zip(rows["cold_penalty"], rows["cold_resolved"], strict=True)
    added: dict[str, Any] = {
        "of peak": [None if math.isnan(share) else f"{share:.0%}" for share in rows["of_peak"]],
        "cold time": [_penalty_cell(*pair) for pair in penalties],
        "memory bound": rows["memory_bound"].where(rows["case"] == "peak"),
    }
    table = summary.drop(columns=["memory_bound", "variant"], errors="ignore")
    for name, cells in added.items():
        table.insert(list(table).index("warnings"), name, cells)
    return table.drop(columns=[name for name in added if table[name].isna().all()])


def _penalty_cell(penalty: float, resolved: bool | None) -> str | None:
    if math.isnan(penalty):
        return None
    return f"{penalty:+z.0%}" if resolved else f"({penalty:+z.0%})"


def gemm_meaning(summary: pd.DataFrame) -> str:
    rows = _with_ceilings(summary)
    own = rows[~rows["case"].isin(_RIVALS) & rows["value"].notna()]
    if own.empty:
        best = next(summary.nlargest(1, "value").itertuples())
        return f"{best.case} runs at up to {speed(best.value)}{which_point(best, summary)}."
    return " ".join(filter(None, (_fastest(summary, own), _coldest(summary, own))))


def _fastest(summary: pd.DataFrame, own: pd.DataFrame) -> str:
    best: Any = next(own.nlargest(1, "value").itertuples())
    text = f"The fastest case, {best.case}{which_point(best, summary)}, runs at {speed(best.value)}"
    if math.isfinite(best.of_peak):
        text += f", {best.of_peak:.0%} of the measured peak"
    rival = next(beside_baseline(summary, {"case": "onednn"}).loc[[best.Index]].itertuples())
    if math.isfinite(rival.slowdown):  # type: ignore[arg-type]
        names = summary.loc[summary["case"] == "onednn"].get("variant", ())
        emulated = any(str(name).startswith(("gemm:jit", "ref")) for name in names)
        text += f", and is {relation(rival)} oneDNN" + (
            ", which has no tuned bf16 kernel for this CPU" if emulated else ""
        )
    return f"{text}."


def _coldest(summary: pd.DataFrame, own: pd.DataFrame) -> str:
    plain = own[(own["case"] == "plain") & own["cold_penalty"].notna()]
    if plain.empty:
        return ""
    hurt = plain[~plain["cold_resolved"].eq(False) & (plain["cold_penalty"] > 0)]
    if hurt.empty:
        text, worst = "This run resolves no cold penalty", plain.nsmallest(1, "value")
    else:
        worst = hurt.nlargest(1, "cold_penalty")
        text = f"Cold operands add up to {worst['cold_penalty'].iloc[0]:.0%} to the time without prefetching"
    row: Any = next(worst.itertuples())
    keys = varying(summary, ["case"])
    compared = beside_baseline(summary, {"case": "plain"}).loc[own.index]
    beside = compared[(compared[keys] == worst[keys].iloc[0]).all(axis=1) & ~compared["is_baseline"]]
    facts = [f"{best.case} is {relation(best)} plain" for best in beside.nlargest(1, "value").itertuples()]
    if math.isfinite(row.memory_bound):
        facts.append(f"reading A and B alone would allow {speed(row.memory_bound)}")
    return (
        f"{text}; at {speed(row.value)}{which_point(row, summary)}, {' and '.join(facts)}."
        if facts
        else f"{text}."
    )


def gemm_figure(summary: pd.DataFrame) -> Figure:
    """Bars for the products, under a line for each ceiling."""
    rows = summary.assign(peak=_of_peak_case(summary, "value"), bound=_of_peak_case(summary, "memory_bound"))
    rows = rows[rows["case"] != "peak"]
    title = "bf16 GEMM with prefetches inside the loop"
    if rows.empty:
        return figures.bars(summary, title=title)
    swept = varying(rows, ["case", "cold"])
    x = swept[0] if swept else "m"
    top = 1.12 * rows[["value", "high", "peak"]].max().max()

    def draw_ceilings(axes: Axes, part: pd.DataFrame) -> None:
        cold = str(part["cold"].iloc[0])
        axes.set_title(axes.get_title().replace(f"cold {cold}", temperature(cold)), fontsize=10)
        for place, (_, shape) in enumerate(groups(part, [x])):
            ends, peak, bound = (place - 0.45, place + 0.45), shape["peak"].max(), shape["bound"].max()
            if math.isfinite(peak):
                axes.hlines(peak, *ends, color="#222222", label="multiply peak")
            if bound < top:
                axes.hlines(bound, *ends, color="#222222", linestyle=":", label="memory bound, where in view")
        axes.set_ylim(0, top)

    panels = ["cold", *swept[1:]]
    return figures.bars(
        rows, x, "case", panels, title=title, xlabel=x.upper() if len(x) == 1 else x, decorate=draw_ceilings
    )
