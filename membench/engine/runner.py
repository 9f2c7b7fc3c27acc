"""The run loop: rounds over all the points, more rounds for the noisy ones, and the record of the run."""

from __future__ import annotations

import math
import platform
import random
import secrets
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from membench.declare.experiment import Goal
from membench.engine.back_end import Pausable, Producer
from membench.engine.collector import Collector
from membench.engine.lasting import CutShort
from membench.engine.options import MOST_ROUNDS, back_end_of
from membench.engine.planned import Planned
from membench.engine.request import MOST_ROWS, Request, rows_per_round
from membench.errors import BadInput, Crashed, Interrupted
from membench.lazy import np, pd
from membench.schema.columns import KNOWN_AXES, KNOWN_METRICS, PLACEMENT, SCHEMA
from membench.storage.run import Run
from membench.version import VERSION

Progress = Callable[[float], None]  # the share of the planned rounds that is done
_EXTRA_TIME_SHARE = 0.2  # what noisy points may add to a run without --max-time
_SHORT_RUN_SECONDS = 2.0  # a shorter run may go on this long for points that lack undisturbed rounds
_USUAL_ERROR, _ASKED_ERROR = 0.015, 0.005  # of a median: 3% at 95%, and 1% for a user who gave --max-time


@dataclass(frozen=True)
class _StoppingRule:
    unsettled: Callable[[], set[Planned]]
    until: float  # seconds into the run
    most_rounds: int = MOST_ROUNDS
    if_met: str = ""  # for the run's notes
    if_missed: str = ""


def run_request(request: Request, on_progress: Progress | None = None) -> Run:
    """Measures the points. If the run stops early, what it finished is on the exception, as `samples`."""
    (finished,) = run_in_turns(request, on_progress, pauses=False)
    assert finished
    return finished


def run_in_turns(
    request: Request, on_progress: Progress | None = None, pauses: bool = True
) -> Generator[Run | None]:
    """Like `run_request`, but yields None after each round, and last the run.

    Between rounds its threads are stopped, and the time until it is resumed counts against no limit.
    A producer that cannot pause, such as a GPU's, runs to its end in one turn.
    """
    if not request.machine.live:
        raise BadInput("--sysroot describes another machine, which can only be planned for: add --dry-run")
    run = _Measurement(request, on_progress)
    try:
        with back_end_of(request.experiment).open(request) as producer:
            try:
                for _ in run.measure(producer):
                    if pauses and isinstance(producer, Pausable):
                        yield from run.pause(producer)
            finally:
                run.described = producer.describe()
        finished = run.result(partial=False)
    except KeyboardInterrupt:
        raise Interrupted(run.partial_frame()) from None
    except Exception as error:
        vars(error)["samples"] = run.partial_frame()
        raise
    yield finished


class _Measurement:
    def __init__(self, request: Request, on_progress: Progress | None) -> None:
        self._request, self._on_progress = request, on_progress
        self._collector = Collector(request)
        self._notes = list(request.notes)
        self._started_at, self._began = datetime.now(UTC), time.monotonic()
        self._visits = self._rounds = 0
        self.described: dict[str, Any] = {}

    def pause(self, producer: Pausable) -> Iterator[None]:
        elapsed = self._elapsed
        try:
            with producer.paused():
                yield
        finally:
            self._began = time.monotonic() - elapsed

    def measure(self, producer: Producer) -> Iterator[None]:
        """Yields after each round."""
        request, effort = self._request, self._request.effort
        fixed_rounds = "rounds" in request.options or request.is_lasting
        budget = None if fixed_rounds else request.max_time
        span = effort.span_seconds if budget is None else min(effort.span_seconds, budget * 0.8)
        groups = request.groups()
        self._began = time.monotonic()
        for round_id in range(effort.rounds):
            if round_id and budget is not None and self._elapsed * (round_id + 1) / round_id > budget:
                self._notes.append(f"--max-time ended the run after {round_id} of {effort.rounds} rounds")
                return
            self._pause_until(span * round_id / max(effort.rounds - 1, 1))
            self._round(producer, groups)
            yield
        if request.max_time is None and (fixed_rounds or request.options.get("smoke")):
            return
        for rule in self._stopping_rules():
            is_met = yield from self._further_rounds(producer, rule)
            if remark := rule.if_met if is_met else rule.if_missed:
                self._notes.append(f"after {self._elapsed:.1f} s, {remark}")

    def _stopping_rules(self) -> list[_StoppingRule]:
        """Points that lack clean rounds come first, and then the noisy ones."""
        effort, max_time, unsettled = self._request.effort, self._request.max_time, self._collector.unsettled
        if goal := self._request.experiment.goal:
            return [
                _StoppingRule(partial(self._unmet, goal), max_time or goal.seconds, if_missed=goal.missed)
            ]
        if max_time is not None:
            return [
                _StoppingRule(partial(unsettled, np.inf), max_time),
                _StoppingRule(
                    partial(unsettled, _ASKED_ERROR), max_time, if_met="every median had settled to 1%"
                ),
            ]
        until = min(self._elapsed * (1 + _EXTRA_TIME_SHARE), effort.further_until)
        return [
            _StoppingRule(partial(unsettled, np.inf), max(until, _SHORT_RUN_SECONDS), 4 * effort.rounds),
            _StoppingRule(partial(unsettled, _USUAL_ERROR), until, 2 * effort.rounds),
        ]

    def _unmet(self, goal: Goal) -> set[Planned]:
        so_far = self.result(partial=False)
        return self._collector.points_of(goal.unmet(so_far.samples).index.tolist()) if so_far else set()

    def _further_rounds(self, producer: Producer, rule: _StoppingRule) -> Generator[None, None, bool]:
        """Takes rounds until the rule is met or a limit is reached, and returns whether it was met.

        The rule is asked ever more seldom, since each look costs time and is a chance to err.
        """
        request, effort = self._request, self._request.effort
        pause, took = effort.span_seconds / effort.rounds, 0.0
        while unsettled := rule.unsettled():
            # A point's whole group goes on, so that cases are still compared over the same moments.
            groups = [group for group in request.groups() if not unsettled.isdisjoint(group)]
            rows = sum(rows_per_round(planned, effort) for group in groups for planned in group)
            looked_at = self._rounds
            while self._rounds < min(looked_at + looked_at // 3 + 1, rule.most_rounds):
                start = self._elapsed + max(0, pause - took)
                if start >= rule.until or self._collector.row_count + rows > MOST_ROWS:
                    break
                self._pause_until(start)
                self._round(producer, groups, rule.until)
                took = self._elapsed - start
                yield
            if self._rounds == looked_at:
                return False
        return True

    def _round(
        self, producer: Producer, groups: Sequence[Sequence[Planned]], until: float = math.inf
    ) -> None:
        """In a new order each time, so that no case always follows the same other."""
        round_id, self._rounds = self._rounds, self._rounds + 1
        shuffled = random.Random(round_id).sample
        planned_visits = len(self._request.points) * self._request.effort.rounds
        for group in shuffled(groups, len(groups)):
            if self._elapsed >= until:
                return
            for planned in shuffled(group, len(group)):
                try:
                    rows = producer.measure(planned.point, planned.plans, round_id)
                except (CutShort, Crashed) as stop:
                    self._collector.add(planned, round_id, stop.rows)
                    raise
                self._collector.add(planned, round_id, rows)
                self._visits += 1
                if self._on_progress:
                    self._on_progress(min(1, self._visits / planned_visits))

    def _pause_until(self, elapsed: float) -> None:
        time.sleep(max(0, elapsed - self._elapsed))

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def partial_frame(self) -> pd.DataFrame | None:
        finished = self.result(partial=True)
        return finished.frame() if finished else None

    def result(self, partial: bool) -> Run | None:
        experiment, machine = self._request.experiment, self._request.machine
        run_id = f"{self._started_at:%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"
        origin = {"schema": SCHEMA, "method": experiment.method, "run": run_id, "host": machine.host}
        origin |= {"cpu_model": machine.model_name, "experiment": experiment.name}
        frame = self._collector.frame(origin, partial)
        if frame is None:
            return None
        axes = [*(axis.column for axis in experiment.axes), *experiment.labels]
        for column, names, known in (
            ("extra_axes", axes, (*KNOWN_AXES, *PLACEMENT)),
            ("extra_metrics", experiment.metrics, KNOWN_METRICS),
        ):
            if extra := [name for name in names if name not in known]:
                frame.insert(len(frame.columns) - 1, column, ";".join(extra))
        return Run(frame, [self._sidecar(run_id, partial)])

    def _sidecar(self, run_id: str, partial: bool) -> dict[str, Any]:
        request = self._request
        versions = {"membench": VERSION, "python": platform.python_version()}
        versions |= {"numpy": np.__version__, "pandas": pd.__version__}
        recorded = dict(request.experiment.record()) if request.experiment.record else {}
        is_command_line = sys.argv[0].endswith(("membench", "membench/__main__.py"))
        return {
            "schema": SCHEMA,
            "run": run_id,
            "experiment": request.experiment.name,
            "started": self._started_at.isoformat(timespec="seconds"),
            "seconds": round(self._elapsed, 2),
            "partial": partial,
            "command": ["membench", *sys.argv[1:]] if is_command_line else None,
            "options": {key: _plain(value) for key, value in request.options.items()},
            "notes": [*self._notes, *recorded.pop("notes", ())],
            "versions": versions,
            "compiler": None,  # unless the producer names one
            "machine": request.machine.describe(),
            **self.described,
            **recorded,
        }


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | range | np.ndarray):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float) else str(value)
