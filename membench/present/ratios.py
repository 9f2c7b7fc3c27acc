"""Which of two machines is faster at what. Every ratio is the other machine's speed over the first's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from membench.analysis.compare import Comparison
from membench.analysis.points import point_keys, shared_columns
from membench.lazy import pd
from membench.present.cells import TextColumn, text_columns
from membench.present.naming import describe, format_number
from membench.schema.units import higher_is_better

_METHOD_MARK = "†"
_WORDS = {"better": "faster", "worse": "slower", "same": "alike", "inconclusive": "unclear"}


@dataclass(frozen=True)
class Compared:
    """A machine against the page's first."""

    comparison: Comparison | None  # None if they have no point in common
    findings: pd.DataFrame  # from `finding_ratios`
    unpaired: Mapping[str, str]  # by experiment that both ran, why it has no ratio
    methods: Mapping[str, str]  # by experiment, how its method changed
    remarks: list[str]
    threshold: float

    def sentences(self, letter: str) -> list[str]:
        """What the intervals decide, the greatest difference first."""
        rows, sentences = [*self._findings(), *self._experiments()], []
        for word, opening in (
            ("faster", f"{letter} is faster than A at"),
            ("slower", f"{letter} is slower than A at"),
            ("alike", f"They are within {100 * self.threshold:g}% of each other at"),
        ):
            chosen = [row for row in rows if row["is"] == word]
            chosen.sort(key=lambda row: row["ratio"], reverse=word == "faster")
            if named := [f"{row['at']} ({format_number(row['ratio'])})" for row in chosen]:
                sentences.append(f"{opening}: {'; '.join(named)}.")
        if any(_METHOD_MARK in sentence for sentence in sentences):
            sentences.append(
                f"{_METHOD_MARK} The two were measured by different methods, which may be the cause."
            )
        return sentences or ["These results do not show which is faster."]

    def tables(self, letter: str) -> dict[str, list[TextColumn]]:
        by_title = {"Findings": self._findings(), "Experiments, by their median point": self._experiments()}
        names = {"is": f"{letter} is", "after": letter, "before": "A"}
        return {
            title: text_columns(pd.DataFrame(rows).rename(columns=names))
            for title, rows in by_title.items()
            if rows
        }

    def _findings(self) -> list[dict[str, Any]]:
        return [
            self._row(f"{row['title']} {'bandwidth' if higher_is_better(row['unit']) else 'latency'}", row)
            | {name: row[name] for name in ("before", "after", "unit")}
            | {"note": self._note(row)}
            for row in self.findings.to_dict("records")
        ]

    def _experiments(self) -> list[dict[str, Any]]:
        rows, every = [], self.comparison.points if self.comparison else pd.DataFrame()
        for row in self.comparison.experiments.to_dict("records") if self.comparison else ():
            points = every[every["experiment"] == row["experiment"]]
            counts = points["verdict"].value_counts()
            tally = ", ".join(f"{count} {_WORDS[str(verdict)]}" for verdict, count in counts.items())
            row["reason"] = next(iter(points["reason"].mode()), None)
            rows.append(self._row(row["experiment"], row) | {"points": tally, "note": self._note(row)})
        return rows + [{"at": name, "is": "not compared", "note": why} for name, why in self.unpaired.items()]

    def _row(self, subject: str, ratio: Mapping[Any, Any]) -> dict[str, Any]:
        subject += _METHOD_MARK if ratio["experiment"] in self.methods else ""
        figures = {name: ratio[name] for name in ("ratio", "low", "high")}
        return {"at": subject, "is": _WORDS[ratio["verdict"]], **figures}

    def _note(self, ratio: Mapping[Any, Any]) -> str:
        reason = ratio["reason"] if ratio["verdict"] == "inconclusive" and pd.notna(ratio["reason"]) else ""
        return "; ".join(filter(None, [self.methods.get(ratio["experiment"]), reason]))


def why_unpaired(before: pd.DataFrame, after: pd.DataFrame) -> str:
    """Of two summaries of one experiment that have no point in common."""
    for column in shared_columns(before, after):
        old, new = ([key[0] for key in point_keys(side, [column])] for side in (before, after))
        if column != "isa" and set(old).isdisjoint(new):
            own, first = (describe(column, side[0]) or f"no {column}" for side in (new, old))
            return f"no point in common: {own} against A's {first}"
    return "no point in common"
