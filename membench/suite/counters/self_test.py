"""Runs the workloads with known counts, and says which of this machine's counters agree."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from membench.counters import plan_counters
from membench.counters.names import ROLES
from membench.counters.pmu import find_pmus
from membench.counters.reasons import SILENT
from membench.declare.experiment import Effort, Experiment, Threads
from membench.engine.planner import make_request
from membench.engine.runner import run_request
from membench.errors import Unavailable
from membench.lazy import pd
from membench.machine import Machine
from membench.storage.run import Run
from membench.suite.counters.known_counts import EXPECTATIONS, MOST_IN_CONTROL, WATCHPOINT, WORKLOADS

_COLUMNS = ("cpu", "counter", "verdict", "per_op", "low", "high", "workload", "in_control", "control", "note")
_EFFORT = Effort(most_samples=5, span_seconds=0)


def check_counters(machine: Machine) -> pd.DataFrame:
    """One row for each counter on each kind of core."""
    in_order = machine.choose_cpus(len(machine.allowed_cpus))
    first_cpus = [pmu.cpus[0] for pmu in find_pmus(machine, in_order)]
    rows = [row for cpu in first_cpus for row in _check_core(machine, cpu, in_order)]
    return pd.DataFrame(rows, columns=list(_COLUMNS))


def conclusion(results: pd.DataFrame) -> Iterator[str]:
    for (verdict, note), rows in results.groupby(["verdict", "note"], sort=False):
        yield f"{verdict} ({', '.join(rows['counter'].unique())}): {note}"
    counts = results["verdict"].value_counts()
    yield f"{counts.get('agrees', 0)} agree, {counts.get('differs', 0)} differ, of {len(results)} counters"


def run_workload(machine: Machine, name: str, cpus: Sequence[int], counters: Sequence[str]) -> Run:
    workload = WORKLOADS[name]
    if len(cpus) < workload.threads:
        raise Unavailable("its workload needs a second core with an L2 of its own")
    threads = Threads(workload.threads, workload.threads)
    experiment = Experiment(
        "counter-check", "", {"only": name}, workload.plan, unit="ns", threads=threads, effort=_EFFORT
    )
    options = {"cpus": cpus[: workload.threads], "counters": counters, "pages": workload.pages, "rounds": 3}
    return run_request(make_request(experiment, options, machine))


def _check_core(machine: Machine, cpu: int, others: Sequence[int]) -> Iterator[dict[str, Any]]:
    l2 = machine.cache(cpu, 2)
    apart = (other for other in others if other != cpu and not machine.shares_core((cpu, other)))
    cpus = [cpu, *(other for other in apart if not l2 or other not in l2.cpus)][:2]
    plan = plan_counters([*EXPECTATIONS, *ROLES], machine, [cpu])

    @functools.cache
    def per_op(workload: str) -> tuple[dict[str, float], dict[str, str]]:
        """The counts, and why any is missing."""
        wanted = (name for name, each in EXPECTATIONS.items() if workload in (each.workload, each.control))
        names = [name for name in wanted if name not in plan.missing]
        run = run_workload(machine, workload, cpus, names)
        counts = {name: (run.samples[name] / run.samples["ops"]).median() for name in names}
        return counts, run.record["counters"]["missing"]

    def check(name: str) -> dict[str, Any]:
        if name in plan.missing:
            return {"verdict": "not counted", "note": plan.missing[name]}
        if not (expected := EXPECTATIONS.get(name)):
            return {"verdict": "not checked", "note": "no workload has a count that holds on every CPU"}
        try:
            counts, missing = per_op(expected.workload)
            controls, missing_there = per_op(expected.control) if expected.control else ({}, {})
        except Unavailable as reason:
            return {"verdict": "not checked", "note": str(reason)}
        measured, in_control = counts[name], 0 if missing_there.get(name) == SILENT else controls.get(name)
        if pd.isna(measured) or (expected.control and pd.isna(in_control)):
            return {"verdict": "not counted", "note": missing.get(name, "it shared the PMU with another")}
        row = vars(expected) | {"per_op": measured, "in_control": in_control}
        if expected.low <= measured <= expected.high and (in_control or 0) <= MOST_IN_CONTROL:
            return row | {"verdict": "agrees"}
        instead = plan.approximate.get(name)
        return row | {"verdict": "differs", "note": instead and f"it is approximate here: {instead}"}

    for name in plan.names:
        yield {"cpu": cpu, "counter": "watchpoint" if name == WATCHPOINT else name, **check(name)}
