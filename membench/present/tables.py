"""The summary as people read it in a terminal, and the wording of its closing sentence."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

from membench.analysis.ratios import NO_RATIO, ratios
from membench.errors import Unresolved
from membench.lazy import np, pd
from membench.present.naming import describe, format_number
from membench.schema.columns import WITNESSED, mixes_machines, point_columns, split_names
from membench.schema.units import counted
from membench.schema.warnings import ABOUT_COUNTERS, BIASING, CASTING_DOUBT, WARNINGS

_NEARLY_ALL = 0.9
_MARKS = {
    "(": "(ratio): its interval holds 1 or is missing, so the difference may be noise",
    "*": "*: from rounds in which both were disturbed, since too few had both clean",
}


def beside_baseline(summary: pd.DataFrame, baseline: Mapping[str, Any]) -> pd.DataFrame:
    """Adds `slowdown`, how many times slower a point is than its baseline, `is_baseline`, `resolved`
    (whether the ratio's interval leaves out 1; None without one) and `doubtful` (either point is warned)."""
    in_baseline = {column: value for column, value in baseline.items() if column in summary}
    is_base = (summary[list(in_baseline)] == list(in_baseline.values())).all(axis=1) & bool(in_baseline)
    bases = summary[is_base].assign(doubtful=warned(summary, CASTING_DOUBT))
    # A label that only other cases have, such as a reader, does not keep them from their baseline.
    keys = [c for c in point_columns(summary) if c not in baseline and bases[c].notna().any()]
    keys = keys or ["experiment"]
    measures = list(summary.filter(["value", "by_round"]))
    bases = bases.drop_duplicates(keys, keep=False)[[*keys, *measures, "doubtful"]]
    base = summary[keys].merge(bases, on=keys, how="left").set_index(summary.index)
    own_rows, base_rows = (rows[measures].to_dict("records") for rows in (summary, base))
    slowdowns = ratios(
        (own, other) if unit.startswith("ns") else (other, own)
        for own, other, unit in zip(own_rows, base_rows, summary["unit"], strict=True)
    ).set_index(summary.index)
    leaves_out_one = (slowdowns["low"] > 1) | (slowdowns["high"] < 1)
    doubtful = warned(summary, CASTING_DOUBT) | base["doubtful"].eq(True)
    return summary.assign(
        slowdown=slowdowns["value"],
        resolved=np.where(slowdowns["low"].isna(), np.array(None), leaves_out_one.to_numpy(object)),
        doubtful=doubtful | slowdowns["disturbed"],
        unlike_values=slowdowns["unlike_values"],
        is_baseline=is_base,
        has_baseline=base["value"].notna(),
    )


def worst(compared: pd.DataFrame) -> Any:
    """The row of `beside_baseline` that is slowest, among those whose intervals show it if there are any."""
    usable = compared[compared["slowdown"].between(0, math.inf, inclusive="neither")]
    if usable.empty and compared["has_baseline"].any():
        raise Unresolved(NO_RATIO)
    if not warned(usable, BIASING).all():
        usable = usable[~warned(usable, BIASING)]
    shown = usable[usable["resolved"].eq(True) & (usable["slowdown"] > 1)]
    return next((shown if len(shown) else usable).nlargest(1, "slowdown").itertuples(), None)


def caveat(summary: pd.DataFrame) -> str:
    """What to add to a sentence on these points."""
    text, present = "", split_names(summary["warnings"].unique())
    if (doubtful := warned(summary, CASTING_DOUBT)).any():
        names = [name for name in present if name in CASTING_DOUBT]
        marked = " or ".join(f"{name} ({WARNINGS[name].meaning})" for name in names)
        # Two threads of one core may be the question, and then nothing disturbed them.
        ending = "." if names == ["smt-siblings"] else ", and may differ on an undisturbed machine."
        text = f" {_share(doubtful)} marked {marked}{ending}"
        if warned(summary, BIASING).mean() >= 0.5:
            advice = WARNINGS[next(name for name in names if name in BIASING)].advice
            text = f" Do not rely on this. {_share(doubtful)} marked {marked}: {advice}."
    elif summary["low"].isna().all():
        text = " This rests on too few rounds for an interval."
    if (split := warned(summary, ["two-modes"])).any():
        text += f" {_share(split)} marked two-modes: {WARNINGS['two-modes'].meaning}."
    return text


def _share(points: pd.Series) -> str:
    if points.all():
        return "This rests on points"
    return f"{points.sum()} of the {len(points)} points {'is' if points.sum() == 1 else 'are'}"


def other_placement(summary: pd.DataFrame) -> str | None:
    """A sentence on the rounds that were left out because the host had moved the CPUs."""
    if "by_round" not in summary:
        return None
    rows: list[Any] = list(summary[warned(summary, ["cpus-moved"])].itertuples())
    moved = [row for row in rows if row.by_round.elsewhere]
    if not moved:
        return None
    away = sum(len(row.by_round.elsewhere) for row in moved)
    share = away / sum(rounds.taken for rounds in summary["by_round"])
    there_ns = np.median([row.by_round.crossing_elsewhere_ns for row in moved])
    changes = [np.median(list(row.by_round.elsewhere.values())) / row.value for row in moved if row.value > 0]
    factor = max((max(change, 1 / change) for change in changes if change > 0), default=1)
    return (
        f"The host moved the CPUs. The table is for the rounds in which a line crossed between them in "
        f"about {summary['crossing_ns'].median():.0f} ns. In the other {share:.0%} it took about "
        f"{there_ns:.0f} ns, and values differed by up to {format_number(factor)} times."
    )


def warned(summary: pd.DataFrame, names: Collection[str] = WARNINGS.keys() - ABOUT_COUNTERS) -> pd.Series:
    """Which points have any of these warnings; by default, any that speaks against the time."""
    if "warnings" not in summary:
        return pd.Series(False, summary.index)
    cells = summary["warnings"]
    return cells.isin([cell for cell in cells.unique() if not set(names).isdisjoint(split_names([cell]))])


def relation(row: Any) -> str:
    """A row of `beside_baseline`, as words that go before the baseline's name."""
    if math.isnan(row.slowdown):
        raise Unresolved(NO_RATIO)
    if row.resolved is not None and not row.resolved:
        return "too disturbed to tell from" if row.doubtful else "not measurably different from"
    return f"{_times(row.slowdown)}{if_disturbed(row)} than"


def if_disturbed(row: Any) -> str:
    """What follows a ratio that may differ from the quotient of the printed values."""
    return " (with both disturbed)" * row.unlike_values


def terminal_table(
    summary: pd.DataFrame, baseline: Mapping[str, Any], metrics: Collection[str] = ()
) -> tuple[str, pd.DataFrame]:
    """A heading with what all rows share, and the rows without it.

    Where cases compare only after scaling, an experiment's `table` adds the column `ratio_divisor`. Of the
    witness's readings, only those in `metrics` are shown.
    """
    table = summary.copy()
    if baseline and {"experiment", "value", "low", "high", "unit"} <= set(summary):
        scaled = divided(summary, summary["ratio_divisor"]) if "ratio_divisor" in summary else summary
        cells = [_ratio_cell(row) for row in beside_baseline(scaled, baseline).itertuples()]
        names = (
            value if isinstance(value, str) else describe(axis, value) for axis, value in baseline.items()
        )
        if set(cells) != {"1"}:
            table.insert(list(table).index("unit"), f"vs {', '.join(names)}", cells)
    same = [c for c in point_columns(summary) if c != "case" and summary[c].nunique(dropna=False) == 1]
    facts = [describe(column, summary[column].iloc[0]) for column in same]
    if baseline and not mixes_machines(summary) and summary.filter(["crossing_ns"]).notna().any(axis=None):
        facts.append(f"CPUs {summary['crossing_ns'].median():.0f} ns apart")
    if "rounds" in summary:
        facts.append(_rounds(summary))
    if "unit" in summary and summary["unit"].nunique() == 1:
        same.append("unit")
        table = table.rename(columns={"value": summary["unit"].iloc[0]})
    hidden = ["rounds", "samples", "by_round", "huge_share", "ratio_divisor"]
    hidden += [name for name in WITNESSED if name not in metrics]
    if "clean_share" in table:
        clean = table.pop("clean_share")
        if (clean < _NEARLY_ALL).any():
            table.insert(list(table).index("warnings"), "clean", [f"{share:.0%}" for share in clean])
    table = table.drop(columns=[*same, *hidden], errors="ignore")
    table.columns = [str(column).replace("_per_line", "/line") for column in table]
    return ", ".join(filter(None, facts)), table


def divided(summary: pd.DataFrame, divisors: pd.Series) -> pd.DataFrame:
    """Each point's value, interval and rounds over its divisor."""
    scaled = summary.assign(**{column: summary[column] / divisors for column in ("value", "low", "high")})
    if "by_round" in summary:
        scaled["by_round"] = [r.divided_by(d) for r, d in zip(summary["by_round"], divisors, strict=True)]
    return scaled


def _rounds(summary: pd.DataFrame) -> str:
    def span(counts: Any) -> str:
        return f"{min(counts)} to {max(counts)}" if min(counts) < max(counts) else str(max(counts))

    used = summary["rounds"].astype(int).tolist()
    taken = [rounds.taken for rounds in summary["by_round"]] if "by_round" in summary else used
    text = counted(1, "round") if set(taken) == {1} else f"{span(taken)} rounds"
    return text if taken == used else f"{text}, of which {span(used)} count"


def legend(table: pd.DataFrame, but: Collection[str] = ()) -> list[str]:
    """What the marks in a `terminal_table` mean, but for the warnings that are named."""
    cells = "".join(map(str, table.filter(regex="^vs ").to_numpy().ravel()))
    lines = [line for mark, line in _MARKS.items() if mark in cells]
    if "clean" in table:
        lines.append("clean: the share of samples that nothing disturbed; if there are any, they alone count")
    names = split_names(table["warnings"].unique()) if "warnings" in table else []
    kinds = [WARNINGS[name] for name in names if name in WARNINGS and name not in but]
    return lines + [f"{kind.name}: {kind.meaning}; {kind.advice}" for kind in kinds]


def _ratio_cell(row: Any) -> str | None:
    if row.is_baseline and row.value > 0:
        return "1"
    if not 0 < row.slowdown < math.inf:
        return None
    text = _times(row.slowdown) + "*" * row.unlike_values
    return text if row.resolved else f"({text})"


def _times(slowdown: float) -> str:
    factor = max(slowdown, 1 / slowdown)
    decimals = (factor < 10) + (factor < 100)
    return f"{factor:,.{decimals}f}x {'slower' if slowdown >= 1 else 'faster'}"
