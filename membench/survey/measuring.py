"""Runs each experiment in a process of its own, so that a crash or a hang costs only that experiment."""

from __future__ import annotations

import multiprocessing
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import pandas as pd

from membench import suite
from membench.engine.request import Request, make_request
from membench.engine.runner import run_request
from membench.errors import MembenchError, Unavailable
from membench.machine import Machine
from membench.stopping import stops_deferred
from membench.survey.folder import DONE, FAILED, SKIPPED, Outcome
from membench.survey.points import runs_of

SILENT_SECONDS = 180.0  # without finishing one round of one point
_PROGRESS_SECONDS = 0.2  # the parent's wake-ups take a CPU from the workers


def plan(name: str, machine: Machine, smoke: bool) -> list[Request]:
    """A run that this machine cannot make is left out; Unavailable only if that is all of them."""
    requests, refusals = [], []
    for options in runs_of(name, machine, smoke):
        try:
            requests.append(make_request(suite.named(name), options, machine, may_shrink=True))
        except Unavailable as refusal:
            refusals.append(refusal)
    if not requests:
        raise refusals[0]
    return requests


def measure(
    name: str, machine: Machine, smoke: bool, on_progress: Callable[[float], None] | None = None
) -> tuple[Outcome, pd.DataFrame | None]:
    if name.endswith("gemm") and not name.startswith("gpu-"):
        import ml_dtypes  # noqa: F401  # takes over a second, so here, once for both children
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(name, machine, smoke, receiver, sender))
    began = time.monotonic()
    samples = None
    try:
        with stops_deferred():  # or the child could be left running
            child.start()
        sender.close()
        while receiver.poll(SILENT_SECONDS):
            if not isinstance(message := receiver.recv(), float):
                status, reason, samples = message
                break
            if on_progress:
                on_progress(message)
        else:
            status, reason = FAILED, f"it made no progress for {SILENT_SECONDS:g} s"
    except (EOFError, OSError):
        if not child.pid:
            raise
        child.join()
        status, reason = FAILED, _cause_of_death(child.exitcode or 0)
    finally:
        if child.pid:
            child.kill()
            child.join()
        receiver.close()
    return Outcome(status, reason, round(time.monotonic() - began, 2)), samples


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its process ended with status {code}"
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"its process was killed by signal {-code} ({signal.strsignal(-code)}){hint}"


def _child(name: str, machine: Machine, smoke: bool, receiver: Connection, sender: Connection) -> None:
    receiver.close()
    # The parent ends this process on Ctrl-C; if the parent is gone, the next message does.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        sender.send((DONE, "", _run_all(plan(name, machine, smoke), sender.send)))
    except Unavailable as reason:
        sender.send((SKIPPED, str(reason), None))
    except Exception as error:
        kind = "" if isinstance(error, MembenchError) else f"{type(error).__name__}: "
        sender.send((FAILED, f"{kind}{error}", None))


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
        frames.append(run_request(request, advance))
    sidecars = [frame.attrs["membench"] for frame in frames]
    samples = pd.concat(frames, ignore_index=True)
    samples.attrs["membench"] = _joined(sidecars)
    return samples


def _joined(sidecars: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The first run's sidecar, with the options, notes and time of all."""
    options = dict(sidecars[0]["options"])
    if len(sidecars) > 1:
        options["further_runs"] = [sidecar["options"] for sidecar in sidecars[1:]]
    return {
        **sidecars[0],
        "seconds": round(sum(sidecar["seconds"] for sidecar in sidecars), 2),
        "options": options,
        "notes": list(dict.fromkeys(note for sidecar in sidecars for note in sidecar["notes"])),
    }
