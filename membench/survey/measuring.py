"""Runs each experiment in a process of its own, so that a crash or a hang costs only that experiment."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from membench import suite
from membench.analysis.quietness import pooled_quiet
from membench.engine.planner import make_request
from membench.engine.request import Request
from membench.engine.runner import run_request
from membench.errors import MembenchError, Unavailable
from membench.lazy import pd
from membench.machine import Machine
from membench.processes import Child, Send, child_running
from membench.survey.folder import DONE, FAILED, SKIPPED, Outcome

SILENT_SECONDS = 180.0  # without finishing one round of one point
_LEAST_SECONDS = 0.5
_PROGRESS_SECONDS = 0.2  # the parent's wake-ups take a CPU from the workers


def plan(name: str, machine: Machine, smoke: bool, rounds: int | None = None) -> list[Request]:
    """A run that this machine cannot make is left out; Unavailable only if that is all of them."""
    part, requests, refusals = suite.survey_parts()[name], [], []
    for options in part.options(machine, smoke, rounds):
        try:
            request = make_request(suite.named(name), options, machine, may_shrink=True)
        except Unavailable as refusal:
            refusals.append(refusal)
            continue
        if not smoke and not rounds and request.max_time is None:
            allowed = max(part.seconds_allowed(request.seconds), _LEAST_SECONDS)
            request = replace(request, max_time=allowed, options={**request.options, "max_time": allowed})
        requests.append(request)
    if not requests:
        raise refusals[0]
    return requests


def measure(
    name: str,
    machine: Machine,
    smoke: bool,
    on_progress: Callable[[float], None] | None = None,
    rounds: int | None = None,
) -> tuple[Outcome, pd.DataFrame | None]:
    began = time.monotonic()
    with child_running(functools.partial(_measure_and_send, name, machine, smoke, rounds)) as child:
        status, reason, samples = _last_message(child, on_progress)
    return Outcome(status, reason, round(time.monotonic() - began, 2)), samples


def _last_message(child: Child, on_progress: Callable[[float], None] | None) -> tuple[str, str, Any]:
    while child.messages.poll(SILENT_SECONDS):
        try:
            message = child.receive()
        except MembenchError as death:
            return FAILED, str(death), None
        if not isinstance(message, float):
            return message
        if on_progress:
            on_progress(message)
    return FAILED, f"it made no progress for {SILENT_SECONDS:g} s", None


def _measure_and_send(name: str, machine: Machine, smoke: bool, rounds: int | None, send: Send) -> None:
    try:
        send((DONE, "", _run_all(plan(name, machine, smoke, rounds), send)))
    except Unavailable as reason:
        send((SKIPPED, str(reason), None))
    except Exception as error:
        kind = "" if isinstance(error, MembenchError) else f"{type(error).__name__}: "
        send((FAILED, f"{kind}{error}", None))


def _run_all(requests: Sequence[Request], on_progress: Callable[[float], None]) -> pd.DataFrame:
    seconds = [request.seconds + 1e-3 for request in requests]
    frames: list[pd.DataFrame] = []
    told_at = 0.0

    def advance(share: float) -> None:
        nonlocal told_at
        if time.monotonic() - told_at > _PROGRESS_SECONDS:
            on_progress(float((sum(seconds[: len(frames)]) + share * seconds[len(frames)]) / sum(seconds)))
            told_at = time.monotonic()

    for request in requests:
        frames.append(run_request(request, advance).frame())
    sidecars = [frame.attrs["membench"] for frame in frames]
    samples = pd.concat(frames, ignore_index=True)
    samples.attrs["membench"] = _joined(sidecars)
    return samples


def _joined(sidecars: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The first run's sidecar, with the options, notes, time and quietness of all."""
    options = dict(sidecars[0]["options"])
    if len(sidecars) > 1:
        options["further_runs"] = [sidecar["options"] for sidecar in sidecars[1:]]
    quiet = pooled_quiet(sidecars)
    return {
        **sidecars[0],
        "quiet": quiet and vars(quiet),
        "seconds": round(sum(sidecar["seconds"] for sidecar in sidecars), 2),
        "options": options,
        "notes": list(dict.fromkeys(note for sidecar in sidecars for note in sidecar["notes"])),
    }
