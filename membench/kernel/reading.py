"""The table, closing sentences and figure of a user's kernel. They need only its summary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from membench.declare.experiment import Experiment
from membench.declare.states import STATES
from membench.kernel.roofline import roof_sentences, roofline_figure
from membench.kernel.tuning import best_values, credible, state_columns
from membench.kernel.verdicts import ratio_figure, ratio_text, verdict_sentences
from membench.lazy import Figure, np, pd
from membench.present import figures
from membench.present.naming import format_number, varying, which_point
from membench.present.tables import beside_baseline, relation, worst
from membench.schema.units import higher_is_better

_RATIOS = ["ratio", "ratio_low", "ratio_high"]


def with_reading(experiment: Experiment, states: Mapping[str, Sequence[str]], following: str) -> Experiment:
    """`states` has the usual values of each state's column; the buffers `following` are in --state's."""
    swept = {column: values for column, values in states.items() if len(values) > 1} or states
    has_own_ratios = experiment.cases_together or experiment.labels or experiment.metrics
    return replace(
        experiment,
        baseline={} if has_own_ratios else {column: values[0] for column, values in swept.items()},
        table=_table,
        meaning=lambda summary: _meaning(summary, following),
        figure=_figure,
    )


def saved_kernel(summary: pd.DataFrame) -> Experiment | None:
    """Enough of a declaration to show saved samples, if they are a user's kernel's."""
    if "isa" not in summary or not (summary["isa"] == "as-built").all():
        return None
    states = {column: summary[column].unique().tolist() for column in state_columns(summary)}
    experiment = Experiment(summary["experiment"].iloc[0], "", {}, lambda point: [])
    has_own_ratios = "verdict" in summary or "share_of_roof" in summary
    return with_reading(experiment, {} if has_own_ratios else states, "the buffers")


def _has_pairs(summary: pd.DataFrame) -> bool:
    return "verdict" in summary and bool(summary["verdict"].notna().any())


def _table(summary: pd.DataFrame) -> pd.DataFrame:
    """Ratios need more digits than values, and the values' own intervals do not judge them."""
    hidden = ["variant", "flops_per_byte"] if "share_of_roof" in summary else ["variant"]
    table = summary.drop(columns=hidden, errors="ignore")
    if _has_pairs(summary):
        # Disturbed pairs count too, so the tally of clean samples and rounds is not the ratios'.
        table = table.drop(columns=["low", "high", "clean_share", "by_round"], errors="ignore")
        if "by_round" in summary:
            table["rounds"] = [rounds.taken for rounds in summary["by_round"]]
        table[_RATIOS] = table[_RATIOS].map(ratio_text, na_action="ignore")
    # The warnings' column is the one of uneven width.
    return table[[*table.columns.drop("warnings"), "warnings"]]


def _meaning(summary: pd.DataFrame, following: str) -> str:
    sentences = verdict_sentences(summary) if _has_pairs(summary) else []
    sentences += roof_sentences(summary) if "share_of_roof" in summary else []
    sentences += best_values(summary)
    return " ".join(sentences or _states_and_functions(summary, following)) or _values(summary)


def _values(summary: pd.DataFrame) -> str:
    """Of one function in one state, where nothing is compared."""
    case, unit = summary[["case", "unit"]].iloc[0]
    ends = dict.fromkeys(map(format_number, (summary["value"].min(), summary["value"].max())))
    return f"{case} {'runs at' if higher_is_better(unit) else 'takes'} {' to '.join(ends)} {unit}."


def _states_and_functions(summary: pd.DataFrame, following: str) -> list[str]:
    """The costliest state, and the function that copes best."""
    baseline = {
        column: min(summary[column], key=lambda state: [*STATES, state].index(state) * (state != "untouched"))
        for column in state_columns(summary)
        if summary[column].nunique() > 1
    }
    row = worst(beside_baseline(summary, baseline).query("not is_baseline")) if baseline else None
    sentences = []
    if row is None:
        row = next(summary.itertuples())
    else:
        found = " and ".join(
            f"{following if column == 'state' else column.removesuffix('_state')} {getattr(row, column)}"
            for column in baseline
        )
        usual = ", ".join(dict.fromkeys(baseline.values()))
        point = which_point(row, summary, ["case", *baseline])
        sentences.append(f"With {found}, {row.case}{point} is {relation(row)} {usual}.")
    rivals = credible(summary)
    for column in varying(summary, ["case"]):
        rivals = rivals[rivals[column] == getattr(row, column)]
    if len(rivals) > 1:
        ranked = rivals.sort_values("value", ascending=not higher_is_better(str(row.unit)))
        best, last = ranked["case"].iloc[[0, -1]]
        fastest = next(beside_baseline(ranked, {"case": last}).itertuples())
        subject = f"There, {best}" if sentences else f"{best}{which_point(row, summary)}"
        sentences.append(f"{subject} is {relation(fastest)} {last}.")
    return sentences


def _figure(summary: pd.DataFrame) -> Figure:
    if "share_of_roof" in summary:
        return roofline_figure(summary)
    numeric = [c for c in varying(summary) if summary[c].dtype.kind in "iuf" and summary[c].nunique() > 2]
    if numeric:
        x = max(numeric, key=lambda column: summary[column].nunique())
        is_linear = len(set(np.diff(np.sort(summary[x].unique())))) == 1
        return figures.lines(summary, x, log_x=not is_linear)
    return (
        ratio_figure(summary)
        if _has_pairs(summary) and summary["ratio"].notna().any()
        else figures.bars(summary, "case")
    )
