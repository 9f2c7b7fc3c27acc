"""From saved samples to findings and the report's page."""

from __future__ import annotations

import json
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from membench import __version__, suite
from membench.analysis.files import load, sample_files
from membench.analysis.findings import Finding, Results, find_all
from membench.columns import SCHEMA
from membench.errors import BadInput
from membench.present import report
from membench.survey.folder import DONE, Outcome, read_folder
from membench.survey.points import EXPERIMENTS

MOST_HOSTS = 2
_MOST_DRAWING_PROCESSES = 8
_jobs: Sequence[Callable[[], Any]] = ()  # inherited by forked processes, since closures do not pickle


@dataclass(frozen=True)
class Surveyed:
    """What is known of one host."""

    results: Results
    findings: Sequence[Finding]
    outcomes: Mapping[str, Outcome]

    @classmethod
    def of(cls, samples: Mapping[str, pd.DataFrame], outcomes: Mapping[str, Outcome]) -> Surveyed:
        place = {name: index for index, name in enumerate(EXPERIMENTS)}
        ordered = {
            name: samples[name] for name in sorted(samples, key=lambda name: place.get(name, len(place)))
        }
        absent = {n: o.reason for n, o in outcomes.items() if o.status != DONE and n not in samples}
        results = Results(ordered, absent)
        return cls(results, find_all(results), outcomes)

    def findings_json(self) -> bytes:
        content = {
            "schema": SCHEMA,
            "version": __version__,
            "findings": [finding.as_json() for finding in self.findings],
            "experiments": {name: asdict(outcome) for name, outcome in self.outcomes.items()},
        }
        return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"


def read_hosts(paths: Iterable[str]) -> list[Surveyed]:
    """Files and survey folders, gathered by host and experiment."""
    frames: dict[str, dict[str, list[pd.DataFrame]]] = {}
    outcomes: dict[str, dict[str, Outcome]] = {}
    for path in paths:
        folder = read_folder(Path(os.path.expanduser(path)))
        for file in sample_files(path):
            samples = load(file)
            hosts = samples["host"].fillna("") if "host" in samples else pd.Series("", samples.index)
            for (host, name), rows in samples.groupby([hosts, "experiment"], sort=False):
                rows = rows.dropna(axis=1, how="all") if len(rows) < len(samples) else rows
                rows.attrs = samples.attrs
                frames.setdefault(str(host), {}).setdefault(str(name), []).append(rows)
                outcomes.setdefault(str(host), {}).update(folder.outcomes if folder else {})
            if len(frames) > MOST_HOSTS:
                raise BadInput(
                    f"the samples come from more than {MOST_HOSTS} hosts, the limit of one report: "
                    "make a report for each, or rank them with 'membench compare --outliers'"
                )
    return [
        Surveyed.of({name: _pooled(parts) for name, parts in experiments.items()}, outcomes[host])
        for host, experiments in frames.items()
    ]


def _pooled(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    samples = pd.concat(parts, ignore_index=True)
    samples.attrs = next((part.attrs for part in parts if part.attrs), {})
    return samples


def report_page(hosts: Sequence[Surveyed]) -> bytes:
    parts = [report.Part(host.results, host.findings, suite.experiments()) for host in hosts]
    return report.render(parts, _in_parallel).encode(errors="replace")


def _in_parallel(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """Drawing takes several times as long as all the analysis, and one figure needs no other."""
    global _jobs
    import matplotlib.backends.backend_svg
    import matplotlib.figure  # noqa: F401  # once, before the processes part

    _jobs = jobs
    processes = min(len(os.sched_getaffinity(0)), len(jobs), _MOST_DRAWING_PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start_worker) as pool:
        try:
            return list(pool.map(_run_job, range(len(jobs))))
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's worker would otherwise wait for ever for a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_job(index: int) -> Any:
    return _jobs[index]()
