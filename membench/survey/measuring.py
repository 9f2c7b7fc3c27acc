"""Measures a survey's experiments in turns, so that a neighbour who stays for ten seconds owns no finding.

A child process does the measuring. If it crashes or hangs, the experiment whose turn it was has failed, and
a new child measures the others.
"""

import functools
import mmap
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from membench import suite
from membench.analysis.quietness import pooled_quiet
from membench.engine.back_end import HostedExperiment
from membench.engine.planner import make_request
from membench.engine.request import Request
from membench.engine.runner import run_in_turns
from membench.errors import Interrupted, MembenchError, Unavailable
from membench.machine import Machine
from membench.processes import Send, child_running
from membench.stopping import stops_deferred
from membench.storage.run import Run
from membench.survey.folder import DONE, FAILED, INTERRUPTED, SKIPPED, Outcome

SILENT_SECONDS = 180.0  # without a sign of progress
_STOPPING_SECONDS = 3.0  # the same, once it has been asked to stop

Planner = Callable[[str], list[Request]]
Keep = Callable[[str, Outcome, Run | None], None]


def plan(name: str, machine: Machine, smoke: bool, rounds: int | None = None) -> list[Request]:
    """A run that this machine cannot make is left out; Unavailable only if that is all of them."""
    part, requests, refusals = suite.survey_parts()[name], [], []
    for options in part.options(machine, smoke, rounds):
        try:
            request = make_request(suite.named(name), options, machine, may_shrink=True)
        except Unavailable as refusal:
            refusals.append(refusal)
            continue
        # The turns spread the rounds out, and more rounds tell more than longer ones.
        effort = replace(request.effort, span_seconds=0, round_seconds=request.effort.round_seconds / 2)
        request = replace(request, effort=effort)
        if not smoke and not rounds and request.max_time is None:
            allowed = part.seconds_allowed(request.seconds)
            request = replace(request, max_time=allowed, options={**request.options, "max_time": allowed})
        requests.append(request)
    if not requests:
        raise refusals[0]
    return requests


def measure(names: Sequence[str], planner: Planner, keep: Keep, on_progress: Callable[[float], None]) -> None:
    """Calls `keep` once for each experiment, on Ctrl-C too if it has samples by then."""
    # A device is not disturbed by the CPU's neighbours, and may admit only one process at a time.
    on_devices = list(filter(_is_on_device, names))
    for waiting in ([name for name in names if name not in on_devices], *([name] for name in on_devices)):
        while waiting:
            _supervise(waiting, planner, keep, on_progress)


def _is_on_device(name: str) -> bool:
    return isinstance(suite.named(name), HostedExperiment)


def _supervise(
    waiting: list[str], planner: Planner, keep: Keep, on_progress: Callable[[float], None]
) -> None:
    """Runs one child, and removes from `waiting` the experiments that it ends."""
    stop = mmap.mmap(-1, 1)  # shared with the child, which ignores signals
    current = waiting[0]

    def listen(seconds: float) -> str:
        """Returns what went wrong, if anything."""
        nonlocal current
        while waiting:
            if not child.messages.poll(seconds):
                return f"it made no progress for {seconds:g} s"
            with stops_deferred():
                try:
                    current, news = child.receive()
                except MembenchError as death:
                    return str(death)
                if isinstance(news, float):
                    on_progress(news)
                else:
                    waiting.remove(current)
                    keep(current, *news)
        return ""

    with child_running(functools.partial(_take_turns, waiting, planner, stop)) as child:
        try:
            trouble = listen(SILENT_SECONDS)
        except KeyboardInterrupt:
            stop[0] = 1
            listen(_STOPPING_SECONDS)
            raise
    if trouble:
        current = current if current in waiting else waiting[0]
        waiting.remove(current)
        keep(current, Outcome(FAILED, trouble), None)


@dataclass
class _Entry:
    """One run of an experiment."""

    name: str
    rounds: int
    turns: Generator[Run | None]
    taken: int = 0


def _take_turns(names: Sequence[str], planner: Planner, stop: mmap.mmap, send: Send) -> None:
    """The child's side. It sends (experiment, share done) as it goes, and (experiment, (outcome, run))."""
    waiting: list[_Entry] = []
    runs: dict[str, list[Run]] = {name: [] for name in names}

    def on_progress(share: float) -> None:
        if stop[0]:
            raise KeyboardInterrupt
        if _is_on_device(names[0]):  # its run is one long turn, which the parent's wake-ups do not disturb
            send((names[0], share))

    @contextmanager
    def turn_of(name: str, share: float) -> Iterator[None]:
        """An error in the block ends that experiment."""
        send((name, share))
        try:
            yield
        except Exception as error:
            kind = "" if isinstance(error, MembenchError) else f"{type(error).__name__}: "
            status = SKIPPED if isinstance(error, Unavailable) else FAILED
            waiting[:], runs[name] = [entry for entry in waiting if entry.name != name], []
            send((name, (Outcome(status, f"{kind}{error}"), None)))

    for name in names:
        with turn_of(name, 0.0):
            waiting += [_Entry(name, r.effort.rounds, run_in_turns(r, on_progress)) for r in planner(name)]
    while waiting:
        # Each run's planned rounds lie evenly over the survey, and further rounds come after them all.
        entry = min(waiting, key=lambda entry: (entry.taken + 0.5) / entry.rounds)
        with turn_of(entry.name, min(entry.taken / entry.rounds, 1.0)):
            try:
                if not (run := entry.turns.throw(Interrupted(None)) if stop[0] else next(entry.turns)):
                    entry.taken += 1
                    continue
                runs[entry.name].append(run)
            except Interrupted as stopped:
                runs[entry.name] += [] if stopped.samples is None else [Run.of(stopped.samples)]
            waiting.remove(entry)
    # Only now, since the parent's saving would disturb the measurements.
    for name in filter(runs.get, names):
        run = _joined(runs[name])
        status, reason = (INTERRUPTED, "the survey was stopped") if run.record["partial"] else (DONE, "")
        send((name, (Outcome(status, reason, run.record["seconds"]), run)))


def _joined(runs: Sequence[Run]) -> Run:
    """With the first run's record, and in it the options, notes, time and quietness of all."""
    records = [run.record for run in runs]
    options = dict(records[0]["options"])
    if len(records) > 1:
        options["further_runs"] = [record["options"] for record in records[1:]]
    record = {
        **records[0],
        "partial": any(record["partial"] for record in records),
        "quiet": pooled_quiet(records),
        "seconds": round(sum(record["seconds"] for record in records), 2),
        "options": options,
        "notes": list(dict.fromkeys(note for record in records for note in record["notes"])),
    }
    # The runs end in any order, and a table lists points as they come.
    ordered = sorted(runs, key=lambda run: run.samples.reindex(columns=["size_bytes"])["size_bytes"].min())
    return Run(Run.pooled(ordered).samples, [record])
