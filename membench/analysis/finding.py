"""A finding, and the way that a rule declines to make one."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from membench.analysis.results import Results, Unresolved
from membench.lazy import pd
from membench.schema.columns import point_columns
from membench.schema.warnings import ABOUT_COUNTERS, warning_names

NOT_RESOLVED = "not resolved here"
CONDITIONS, CACHES, BETWEEN_CORES, ADVICE, GPU = SECTIONS = (
    "How quiet the machine was",
    "Caches and memory",
    "Between cores",
    "Advice for a kernel",
    "GPU",
)
LEAST_GAIN = 1.05  # the least speed-up that advice is given for
MORE_ROUNDS = 25  # about three times the survey's own
HARMLESS, HARMLESS_AT_WORST = 1.25, 1.6  # a slowdown's median, and the top of its interval
_MEASURES = (
    *("rounds", "value", "low", "high", "other_value", "other_share", "unit"),
    *("warnings", "clean_share", "crossing_ns", "by_round"),
)


@dataclass(frozen=True, eq=False)
class Chart:
    """A finding's figure: `value` against `x`, a line for each value of `series`, and ranges to mark.

    It draws the quantity that the finding's text quotes.
    """

    points: pd.DataFrame
    x: str
    series: str = "case"
    marks: Sequence[tuple[float, float]] = ()
    x_label: str = ""  # by default the column's name
    limit: float | None = None  # the value that the rule tests the points against
    below: Chart | None = None  # a second panel, with the same `x` and marks


@dataclass(eq=False)
class Finding:
    """Unresolved until a rule gives it an answer. `evidence` holds the summary rows that the rule used."""

    id: str
    section: str
    title: str
    experiment: str
    answer: str = NOT_RESOLVED
    detail: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    comparable: dict[str, float] = field(default_factory=dict)  # by unit, the figures that machines compare
    evidence: pd.DataFrame = field(default_factory=lambda: pd.DataFrame())
    point_warnings: Sequence[str] = ()  # of each point that it rests on, though `evidence` may show fewer
    chart: Chart | None = None
    consulted: Sequence[str] = ()  # the experiments whose points the rule asked for
    next_step: str = ""  # if it is unresolved: what to do about that,
    next_command: str = ""  # and what to run then

    @property
    def experiments(self) -> list[str]:
        return list(dict.fromkeys([self.experiment, *self.consulted]))

    @property
    def resolved(self) -> bool:
        return self.answer != NOT_RESOLVED

    @property
    def warnings(self) -> list[str]:
        """Those that speak against the times of its points."""
        return [name for name in warning_names(self.point_warnings) if name not in ABOUT_COUNTERS]

    @property
    def caveat(self) -> str:
        """What must stand beside the answer, such as `2 of 9 points: core-shared`; empty if nothing."""
        if not (self.resolved and (names := self.warnings)):
            return ""
        warned = sum(not set(warning_names([cell])).isdisjoint(names) for cell in self.point_warnings)
        points = len(self.point_warnings)
        return (f"{warned} of {points} points: " if warned < points else "") + ", ".join(names)

    def rests_on(self, *points: pd.DataFrame, chart: Chart | None = None) -> None:
        """A rule names here every point that its answer or its text uses, which gives the caveat."""
        named = dict.fromkeys(column for rows in points for column in point_columns(rows))
        parts = [rows[[*point_columns(rows), *rows.filter(_MEASURES)]].astype(object) for rows in points]
        self.evidence = pd.concat(parts, ignore_index=True).filter([*named, *_MEASURES]).infer_objects()
        self.point_warnings = self.evidence["warnings"].tolist()
        self.chart = chart or self.chart

    def mark(self, *ranges: tuple[float, float]) -> None:
        """Shows the answer in the chart."""
        if self.chart:
            self.chart = replace(self.chart, marks=ranges)

    def resolve(self, answer: str, detail: str, **values: Any) -> None:
        self.answer, self.detail, self.values = answer, detail, values

    def judged_by(self, judge: Callable[..., None], results: Results, *arguments: Any) -> Finding:
        results.consulted = self.consulted = []
        try:
            judge(self, results, *arguments)
        except Unresolved as reason:
            self.detail, self.next_step = str(reason), reason.advice
            self.next_command = reason.command or f"membench survey --only {','.join(self.experiments)}"
            if not reason.advice:
                self.next_step = "More rounds narrow the intervals. Measure while the machine is idle."
                self.next_command += f" --rounds {MORE_ROUNDS}"
        results.consulted = []
        return self

    def as_json(self) -> dict[str, Any]:
        evidence = self.evidence.drop(columns="by_round", errors="ignore")
        return {
            "id": self.id,
            "section": self.section,
            "title": self.title,
            "resolved": self.resolved,
            "answer": self.answer,
            "caveat": self.caveat or None,
            "warnings": self.warnings,
            "detail": self.detail,
            "next_step": self.next_step or None,
            "next_command": self.next_command or None,
            "values": dict(self.values),
            "experiment": self.experiment,
            "figure": f"report.html#{self.id}" if self.chart or len(self.evidence) else None,
            "evidence": json.loads(evidence.to_json(orient="records", double_precision=4)),
        }


Rule = Callable[[Results], list[Finding]]


def rule(id: str, section: str, title: str, experiment: str) -> Callable[[Callable[..., None]], Rule]:
    """Declares a finding. The decorated function resolves it, or raises Unresolved."""
    return lambda judge: lambda results: [Finding(id, section, title, experiment).judged_by(judge, results)]


def warnings_beside(findings: Iterable[Finding]) -> list[str]:
    """The warnings that stand beside any of these answers."""
    return list(dict.fromkeys(name for finding in findings if finding.caveat for name in finding.warnings))
