"""The best value of a kernel's swept parameters and macros, and those that cannot be told from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from membench.analysis.ratios import ratios
from membench.lazy import pd
from membench.present.naming import format_number, groups, varying
from membench.schema.columns import OPTIONAL_AXES, ORIGIN, PLACEMENT, point_columns
from membench.schema.units import higher_is_better
from membench.schema.warnings import DISCREDITING

_MOST_SENTENCES, _MOST_NAMED = 6, 12


def state_columns(summary: pd.DataFrame) -> list[str]:
    named = [column for column in point_columns(summary) if column == "state" or column.endswith("_state")]
    return [column for column in named if summary[column].dtype.kind not in "iuf"]


def swept_columns(summary: pd.DataFrame) -> list[str]:
    others = {*ORIGIN, *PLACEMENT, *OPTIONAL_AXES, "experiment", "case", *state_columns(summary)}
    others |= {"source"} if "verdict" in summary else set()
    return [c for c in point_columns(summary) if c not in others and summary[c].nunique() > 1]


def credible(summary: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that can never be named best."""
    return summary[~summary["warnings"].str.contains("|".join(DISCREDITING))]


def against_best(summary: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Each set of points that differ only in what was swept, best first, with their ratios to the best."""
    swept = swept_columns(summary)
    for _, rows in groups(credible(summary), varying(summary, swept)) if swept else ():
        is_rate = higher_is_better(rows["unit"].iloc[0])
        ranked = rows.sort_values("value", ascending=not is_rate)
        best, *_ = points = ranked.to_dict("records")
        found = ratios((point, best) if is_rate else (best, point) for point in points).set_index(
            ranked.index
        )
        yield ranked.assign(ratio=found["value"], ratio_low=found["low"], ratio_high=found["high"])


def best_values(summary: pd.DataFrame) -> list[str]:
    swept = swept_columns(summary)
    others, sentences = varying(summary, swept), []
    for ranked in against_best(summary):
        if len(ranked) < 2:
            continue
        settings = ranked[swept].astype(str).to_numpy()
        names = [" ".join(map("=".join, zip(swept, setting, strict=True))) for setting in settings]
        alike = [name for name, high in zip(names[1:], ranked["ratio_high"][1:], strict=True) if not high < 1]
        where, _ = next(groups(ranked, others))
        best = f"{names[0]} is best, at {format_number(ranked['value'].iloc[0])} {ranked['unit'].iloc[0]}"
        if len(alike) > _MOST_NAMED:
            alike[_MOST_NAMED:] = [f"{len(alike) - _MOST_NAMED} more"]
        rest = f"{', '.join(alike)} cannot be told from it" if alike else "every other is measurably slower"
        sentence = f"With {where}, {best}; {rest}." if where else f"{best}; {rest}."
        if not alike and (cut_short := _best_at_largest(ranked, swept)):
            sentence += f" Try a larger {' or '.join(cut_short)} too."
        sentences.append(sentence)
    if len(sentences) > _MOST_SENTENCES:
        sentences[_MOST_SENTENCES:] = [f"The table has {len(sentences) - _MOST_SENTENCES} more such sweeps."]
    if swept and (left_out := len(summary) - len(credible(summary))):
        sentences.append(f"Of {len(summary)} rows, {left_out} cannot be named best: see their warnings.")
    return sentences


def _best_at_largest(ranked: pd.DataFrame, swept: Sequence[str]) -> list[str]:
    numbers = [c for c in swept if ranked[c].dtype.kind in "iuf" and ranked[c].nunique() > 2]
    return [column for column in numbers if ranked[column].iloc[0] == ranked[column].max()]
