"""The summary as people read it in a terminal, and the wording of its closing sentence."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from membench.lazy import pd
from membench.present.naming import describe
from membench.schema.columns import point_columns, split_names
from membench.schema.units import counted
from membench.schema.warnings import BIASING, WARNINGS


def beside_baseline(summary: pd.DataFrame, baseline: Mapping[str, Any]) -> pd.DataFrame:
    """Adds `slowdown`, how many times slower a point is than its baseline, `is_baseline`, and
    `resolved`: whether the two intervals lie apart (None without intervals)."""
    in_baseline = {column: value for column, value in baseline.items() if column in summary}
    is_base = (summary[list(in_baseline)] == list(in_baseline.values())).all(axis=1) & bool(in_baseline)
    bases = summary[is_base]
    # A label that only other cases have, such as a reader, does not keep them from their baseline.
    keys = [c for c in point_columns(summary) if c not in baseline and bases[c].notna().any()] or [
        "experiment"
    ]
    bases = bases.drop_duplicates(keys, keep=False)[[*keys, "value", "low", "high"]]
    base = summary[keys].merge(bases, on=keys, how="left").set_index(summary.index)
    ratio = summary["value"] / base["value"]
    apart = (summary["low"] > base["high"]) | (summary["high"] < base["low"])
    return summary.assign(
        slowdown=ratio.where(summary["unit"].str.startswith("ns"), 1 / ratio),
        resolved=apart.astype(object).where(summary["low"].notna() & base["low"].notna(), None),
        is_baseline=is_base,
    )


def worst(compared: pd.DataFrame) -> Any:
    """The row of `beside_baseline` that is slowest, among those whose intervals show it if there are any."""
    usable = compared[compared["slowdown"].between(0, math.inf, inclusive="neither")]
    if "warnings" in usable and not _misleading(usable).all():
        usable = usable[~_misleading(usable)]
    shown = usable[usable["resolved"].eq(True) & (usable["slowdown"] > 1)]
    return next((shown if len(shown) else usable).nlargest(1, "slowdown").itertuples(), None)


def caveat(summary: pd.DataFrame) -> str:
    """What to add to a sentence on these points."""
    if _misleading(summary).mean() < 0.5:
        return " This rests on too few rounds for an interval." if summary["low"].isna().all() else ""
    names = [name for name in split_names(summary["warnings"].unique()) if name in BIASING]
    return f" Do not rely on this: see {' and '.join(names)} above."


def _misleading(summary: pd.DataFrame) -> pd.Series:
    return summary["warnings"].str.contains("|".join(BIASING))


def relation(row: Any) -> str:
    """A row of `beside_baseline`, as words that go before the baseline's name."""
    if row.resolved is not None and not row.resolved:
        return "not measurably different from"
    return f"{_times(row.slowdown)} than"


def terminal_table(summary: pd.DataFrame, baseline: Mapping[str, Any]) -> tuple[str, pd.DataFrame]:
    """A heading with what all rows share, and the rows without it.

    Where cases compare only after scaling, an experiment's `table` adds the column `ratio_divisor`.
    """
    table = summary.copy()
    if baseline and {"experiment", "value", "low", "high", "unit"} <= set(summary):
        divisor = summary.get("ratio_divisor", 1)
        alike = summary.assign(**{column: summary[column] / divisor for column in ("value", "low", "high")})
        ratios = [_ratio_cell(row) for row in beside_baseline(alike, baseline).itertuples()]
        names = (
            value if isinstance(value, str) else describe(axis, value) for axis, value in baseline.items()
        )
        table.insert(list(table).index("unit"), f"vs {', '.join(names)}", ratios)
    same = [c for c in point_columns(summary) if c != "case" and summary[c].nunique(dropna=False) == 1]
    facts = [describe(column, summary[column].iloc[0]) for column in same]
    if "rounds" in summary:
        fewest, most = int(summary["rounds"].min()), int(summary["rounds"].max())
        facts.append(f"{fewest} to {most} rounds" if fewest < most else counted(most, "round"))
    if "unit" in summary and summary["unit"].nunique() == 1:
        same.append("unit")
        table = table.rename(columns={"value": summary["unit"].iloc[0]})
    table = table.drop(columns=[*same, "rounds", "samples", "huge_share", "ratio_divisor"], errors="ignore")
    table.columns = [str(column).replace("_per_line", "/line") for column in table]
    return ", ".join(filter(None, facts)), table


def legend(table: pd.DataFrame) -> list[str]:
    """What the marks in a `terminal_table` mean."""
    names = split_names(table["warnings"].unique()) if "warnings" in table else []
    lines = [f"{kind.name}: {kind.meaning}; {kind.advice}" for kind in filter(None, map(WARNINGS.get, names))]
    if any(str(cell).startswith("(") for column in table.filter(regex="^vs ") for cell in table[column]):
        lines.insert(0, "(ratio): the intervals overlap or are missing, so the difference may be noise")
    return lines


def _ratio_cell(row: Any) -> str | None:
    if not 0 < row.slowdown < math.inf:
        return None
    if row.is_baseline:
        return "1"
    return _times(row.slowdown) if row.resolved else f"({_times(row.slowdown)})"


def _times(slowdown: float) -> str:
    factor = max(slowdown, 1 / slowdown)
    decimals = (factor < 10) + (factor < 100)
    return f"{factor:,.{decimals}f}x {'slower' if slowdown >= 1 else 'faster'}"
