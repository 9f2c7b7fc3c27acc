"""Two machines' findings as ratios, and the experiments whose method changed between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from membench.analysis.compare import Side, compare_sides
from membench.analysis.finding import Finding
from membench.analysis.points import point_keys, shared_columns
from membench.lazy import np, pd
from membench.storage.run import Run


def finding_ratios(
    sides: Sequence[Side], findings: Sequence[Sequence[Finding]], threshold: float
) -> pd.DataFrame:
    """The second machine's speed over the first's, for each figure that both resolved, by `id` and `unit`.

    The two figures may come from different points. Each has the scatter and the conditions of its own.
    """
    figures = [
        {(each.id, unit): each for each in own if each.resolved for unit in each.comparable}
        for own in findings
    ]
    if not (keys := [key for key in figures[0] if key in figures[1]]):
        return pd.DataFrame()
    before, after = (
        _side_of_figures(side, [(own[key], key[1]) for key in keys])
        for side, own in zip(sides, figures, strict=True)
    )
    ratios = compare_sides(before, after, threshold).points.rename(columns={"case": "id"})
    return ratios.assign(title=[figures[0][key].title for key in keys])


def _side_of_figures(side: Side, figures: Sequence[tuple[Finding, str]]) -> Side:
    """A side whose points are figures of findings. Each is the nearest point behind it, scaled to it."""
    columns = [*shared_columns(side.summary), "unit"]
    row_of = {key: row for row, key in enumerate(point_keys(side.summary, columns))}
    rows = []
    for finding, unit in figures:
        behind = finding.evidence[finding.evidence["unit"] == unit]
        nearest = (behind["value"] - finding.comparable[unit]).abs().idxmin()
        rows.append(row_of[point_keys(behind.loc[[nearest]], columns)[0]])
    summary = side.summary.iloc[rows].reset_index(drop=True)[["experiment", "value", "unit", "warnings"]]
    scale = np.array([finding.comparable[unit] for finding, unit in figures]) / summary["value"].to_numpy()
    states = side.states_of(rows).sort_values(["pair", "state"]).drop_duplicates("pair")  # the value's own
    states = states.assign(point=states.pop("pair"))
    states[["value", "low", "high"]] = states[["value", "low", "high"]].mul(scale[states["point"]], axis=0)
    return replace(side, summary=summary.assign(case=[each.id for each, _ in figures]), states=states)


def changed_methods(before: Run, after: Run) -> dict[str, str]:
    """A note for each experiment whose figures changed meaning between the two."""
    if "method" not in before.samples or "method" not in after.samples:
        return {}
    old, new = (run.samples.groupby("experiment")["method"].max() for run in (before, after))
    return {
        name: f"the method changed, from {old[name]:g} to {new[name]:g}"
        for name in old.index.intersection(new.index)
        if old[name] != new[name]
    }
