"""Samples together with the record of how they were taken."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from membench.errors import BadInput
from membench.lazy import pd
from membench.schema.columns import REQUIRED
from membench.storage.added_columns import without_added_axes

Record = Mapping[str, Any]  # what a sidecar holds


@dataclass(frozen=True, eq=False)
class Run:
    """One run, or several that were pooled. Those that were saved without a sidecar have no record.

    The frame has no `attrs`, which pandas would copy in every operation.
    """

    samples: pd.DataFrame
    records: Sequence[Record] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Run:
        """From the frame that users hold."""
        if not isinstance(frame, pd.DataFrame):
            raise BadInput(f"samples are a DataFrame, not {type(frame).__name__}: see membench.load")
        if missing := ", ".join(column for column in REQUIRED if column not in frame):
            raise BadInput(f"the frame lacks {missing}: pass samples, not a summary (that has to_csv)")
        if frame.empty:
            raise BadInput("there are no samples: pass at least one row")
        samples = frame.copy(deep=False)
        samples.attrs = {}
        samples = without_added_axes(samples, "the frame")
        return cls(samples, [frame.attrs["membench"]] if "membench" in frame.attrs else [])

    @classmethod
    def pooled(cls, runs: Iterable[Run]) -> Run:
        runs = list(runs)
        if len(runs) == 1:
            return runs[0]
        samples = pd.concat([run.samples for run in runs], ignore_index=True)
        return cls(samples, [record for run in runs for record in run.records])

    def frame(self) -> pd.DataFrame:
        """As users hold it: the samples, with the record in `attrs["membench"]`."""
        frame = self.samples.copy(deep=False)
        frame.attrs = {"membench": self.record} if self.records else {}
        return frame

    @property
    def record(self) -> Record:
        """The first one; empty if there is none."""
        return self.records[0] if self.records else {}

    def records_of(self, experiment: str) -> list[Record]:
        return [record for record in self.records if record.get("experiment", experiment) == experiment]
