"""A finding, and the way that a rule declines to make one."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from membench.lazy import pd
from membench.schema.columns import point_columns

NOT_RESOLVED = "not resolved here"
CACHES, BETWEEN_CORES, ADVICE, GPU = SECTIONS = (
    "Caches and memory",
    "Between cores",
    "Advice for a kernel",
    "GPU",
)
LEAST_GAIN = 1.05  # the least speed-up that advice is given for
HARMLESS, HARMLESS_AT_WORST = 1.25, 1.6  # a slowdown's median, and the top of its interval


@dataclass(frozen=True, eq=False)
class Chart:
    """A finding's figure: `value` against `x`, a line for each value of `series`, and ranges to mark."""

    points: pd.DataFrame
    x: str
    series: str = "case"
    marks: Sequence[tuple[float, float]] = ()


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
    evidence: pd.DataFrame = field(default_factory=lambda: pd.DataFrame())
    chart: Chart | None = None

    @property
    def resolved(self) -> bool:
        return self.answer != NOT_RESOLVED

    def rests_on(self, *points: pd.DataFrame, chart: Chart | None = None) -> None:
        columns = [
            [*point_columns(rows), "rounds", "value", "low", "high", "unit", "warnings"] for rows in points
        ]
        parts = [rows[names].astype(object) for rows, names in zip(points, columns, strict=True)]
        self.evidence = pd.concat(parts, ignore_index=True).infer_objects()
        self.chart = chart or self.chart

    def resolve(self, answer: str, detail: str, **values: Any) -> None:
        self.answer, self.detail, self.values = answer, detail, values

    def judged_by(self, rule: Callable[..., None], *arguments: Any) -> Finding:
        try:
            rule(self, *arguments)
        except Unresolved as reason:
            self.detail = str(reason)
        return self

    def as_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "section": self.section,
            "title": self.title,
            "resolved": self.resolved,
            "answer": self.answer,
            "detail": self.detail,
            "values": dict(self.values),
            "experiment": self.experiment,
            "figure": f"report.html#{self.id}" if self.chart or len(self.evidence) else None,
            "evidence": json.loads(self.evidence.to_json(orient="records", double_precision=4)),
        }


class Unresolved(Exception):
    """The samples do not support an answer; the message is a sentence that says why."""


def rounded(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{float(f'{value:.3g}'):.10g}"
