"""Paired versions of a kernel: the sentences and the figure."""

from __future__ import annotations

from typing import Any

from membench.lazy import Figure, np, pd
from membench.present import figures
from membench.present.naming import groups, varying, which_point

_ENDINGS = {"same": ", which counts as the same.", "inconclusive": ", which is too uncertain for a verdict."}


def ratio_text(ratio: float) -> str:
    return f"{ratio:.3f}" if ratio >= 0.1 else f"{ratio:.3g}"


def verdict_sentences(summary: pd.DataFrame) -> list[str]:
    """The greatest loss and the greatest gain, or else the least certain pair; then a tally."""
    pairs = summary.dropna(subset="ratio").sort_values("ratio")
    shown = pd.concat([pairs[pairs["verdict"] == "worse"][:1], pairs[pairs["verdict"] == "better"][-1:]])
    if shown.empty:
        by_doubt = pairs.assign(
            is_open=pairs["verdict"] == "inconclusive", width=pairs["ratio_high"] / pairs["ratio_low"]
        )
        shown = by_doubt.sort_values(["is_open", "width"])[-1:]
    sentences = [_sentence(row, summary) for row in shown.itertuples()]
    judged = summary.dropna(subset="verdict")
    if len(pairs) < len(judged):
        sentences.append("Where there is no ratio, too few neighbouring samples met the same conditions.")
    if len(judged) > 1:
        counts = ", ".join(f"{count} {name}" for name, count in judged["verdict"].value_counts().items())
        sentences.append(f"Of {len(judged)} pairs: {counts}.")
    return sentences


def _sentence(row: Any, summary: pd.DataFrame) -> str:
    own = " of ".join(str(getattr(row, column)) for column in _naming_columns(summary))
    subject, baseline = own + which_point(row, summary, ["case", "source"]), _baseline_name(row, summary)
    ratio, low, high = row.ratio, row.ratio_low, row.ratio_high
    if row.verdict == "worse":
        return (
            f"{subject} takes {1 / ratio:.3f} times as long as {baseline} ({1 / high:.3f} to {1 / low:.3f})."
        )
    interval = "" if np.isnan(low) else f" ({ratio_text(low)} to {ratio_text(high)})"
    ending = _ENDINGS.get(row.verdict, ".")
    return f"{subject} is {ratio_text(ratio)} times as fast as {baseline}{interval}{ending}"


def _naming_columns(summary: pd.DataFrame) -> list[str]:
    return [column for column in ("case", "source") if column in summary and summary[column].nunique() > 1]


def _baseline_name(row: Any, summary: pd.DataFrame) -> str:
    """A baseline is the first row that has no ratio, of the row's own function if there is one."""
    unpaired = summary[summary["verdict"].isna()]
    first = pd.concat([unpaired[unpaired["case"] == row.case], unpaired])[:1]
    names = (name for c in _naming_columns(summary) for name in first[c] if name != getattr(row, c))
    return " of ".join(names) or "its baseline"


def ratio_figure(summary: pd.DataFrame) -> Figure:
    """A row for each pair. The values' own intervals would hide a difference that pairing resolves."""
    paired = summary.dropna(subset="ratio")
    named = list(groups(paired, varying(paired) or _naming_columns(summary)))
    pairs = pd.concat([rows for _, rows in named])
    baselines = ", ".join(dict.fromkeys(_baseline_name(row, summary) for row in pairs.itertuples()))
    height = min(max(1.4, 0.35 * len(pairs) + 0.8), 30)
    figure, [axes] = figures.new_figure(summary, f"Speed against {baselines}", height=height)
    places = np.arange(len(pairs))
    axes.axvline(1, color="gray", linewidth=1)
    axes.hlines(places, pairs["ratio_low"], pairs["ratio_high"], color=figures.COLORS[0], linewidth=2)
    fills = np.where(pairs["warnings"] == "ok", figures.COLORS[0], "white")
    axes.scatter(pairs["ratio"], places, c=fills.tolist(), edgecolors=figures.COLORS[0], zorder=3)
    axes.set_yticks(places, [figures.plain(name) for name, _ in named], fontsize=9)
    verdicts = [f"{ratio_text(ratio)} {verdict}" for ratio, verdict in pairs[["ratio", "verdict"]].to_numpy()]
    axes.secondary_yaxis("right").set_yticks(places, verdicts, fontsize=9)
    axes.set(xlabel="times as fast (above 1 is better)", ylim=(len(pairs) - 0.5, -0.5))
    axes.ticklabel_format(axis="x", useOffset=False)
    return figure
