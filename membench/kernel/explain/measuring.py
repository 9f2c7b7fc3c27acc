"""Explains a function in two runs: the first times and traces it, and the second times the what-ifs."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from membench.analysis.summary import summarize
from membench.declare.experiment import Effort, Experiment, Goal
from membench.declare.site import Point
from membench.declare.steps import Phase, Plan, Step
from membench.engine.planner import make_request
from membench.engine.runner import run_request
from membench.errors import BadInput, CheckFailed
from membench.kernel.calls import Call
from membench.kernel.explain import causes, trace
from membench.kernel.explain.patterns import find_patterns, geometry
from membench.kernel.explain.what_ifs import Gain, WhatIf, what_ifs
from membench.kernel.kernel_plans import Kernel
from membench.lazy import pd
from membench.machine import read_machine
from membench.storage.run import Run

_SECONDS = 6.0  # after which no further round begins
_AS_IS = "as-is"
_EFFORT = Effort(rounds=5, round_seconds=0.02, span_seconds=0, waits=False)
_CALLS_OF_A_WHAT_IF, _LEAST_WHAT_IFS = 24, 2
_NS_PER_BYTE = 5  # what mapping and filling its buffers adds to a what-if
_LARGE_GAIN = 1.25


def explain(experiment: Experiment, options: Mapping[str, Any]) -> list[Explanation]:
    """One for each function of a kernel's experiment, by default in the first of its states."""
    kernel: Kernel = experiment.plan.__self__  # type: ignore[attr-defined]
    if kernel.is_paired or kernel.roofline:
        raise BadInput("--explain takes one version: give one file, and no --baseline or --roofline")
    state = {axis.key: axis.parse(axis.default)[0] for axis in experiment.axes if axis.key == "state"}
    experiment = replace(experiment, unit="ns", labels=["source"], effort=_EFFORT, goal=None)
    cases = options["case"].split(",") if "case" in options else experiment.cases
    return [Explanation(experiment, replace(kernel, work={}), {**state, **options, "case": c}) for c in cases]


class Explanation:
    """`rows` has the causes, `run` the what-ifs' samples, and `notes` what could not be done."""

    def __init__(self, experiment: Experiment, kernel: Kernel, options: Mapping[str, Any]) -> None:
        self._end, self._machine = time.monotonic() + _SECONDS, read_machine()
        self._experiment, self._kernel, self._options = experiment, kernel, options
        self.notes: list[str] = []
        self.trace: trace.Trace | None = None

        counters = ("cycles", *dict.fromkeys(causes.COUNTERS.values()))
        first = summarize(self._run({"rounds": 1}, plan=self._tracing_plan, counters=counters).frame()).iloc[
            0
        ]
        ns, (l1, l2) = float(first["value"]), geometry(self._call.point)
        patterns = pd.DataFrame(columns=["cause", "buffer", "share"])
        if self.trace:
            patterns = find_patterns(self.trace, l1, l2)
        else:
            self.notes.append(
                f"single-stepping is not possible on this {self._machine.arch} system, so set conflicts, "
                "sparse and split lines and false sharing were not looked for, and no source line is named"
            )
        wanted = what_ifs(self._call, ns, first["huge_share"] > 1 / 2, self.trace, patterns)
        seconds = max(self._end - time.monotonic(), _SECONDS / 3)
        each_ns = _CALLS_OF_A_WHAT_IF * ns + _NS_PER_BYTE * self._call.arguments.total_bytes
        afforded = max(int(seconds * 1e9 / each_ns) - 1, _LEAST_WHAT_IFS)
        self._leave_out(wanted[afforded:], "the call is long or its buffers are large")
        gains = self._gains(wanted[:afforded], ns)
        as_is = self.summary.iloc[0]
        timing = {"ns": as_is["value"], "ns_low": as_is["low"], "ns_high": as_is["high"]}
        self.rows: list[dict[str, Any]] = [
            {"case": as_is["case"], **causes.describe(cause, gains, self.trace, patterns, l1, first)}
            | {"state": as_is.get("state"), **timing}
            for cause in causes.ranked(gains, patterns, ns)
        ]

    def _leave_out(self, omitted: Sequence[WhatIf], reason: str) -> None:
        if omitted:
            self.notes.append(f"what-ifs were left out, since {reason}: {', '.join(w.name for w in omitted)}")

    def _run(self, options: Mapping[str, Any], **changes: Any) -> Run:
        request = make_request(
            replace(self._experiment, **changes), {**self._options, **options}, self._machine
        )
        if len(request.points) > 1:
            raise BadInput(
                "--explain takes one point: give one size, state, thread count and parameter value"
            )
        return run_request(request)

    def _as_is(self, point: Point) -> Call:
        kernel, arguments = self._kernel, self._kernel.signature.at(point)
        version = kernel.version(kernel.files[0], point.case, arguments.macros)
        return Call(point, version, arguments, kernel.signature.team, {"source": _AS_IS})

    def _tracing_plan(self, point: Point) -> Plan:
        call = self._call = self._as_is(point)
        log = point.buffer(trace.LOG_BYTES)

        def inspect(run: Any) -> None:
            first = call.arguments.inputs()[0]
            for steps in (0, trace.MOST_STEPS):  # the first call's time spaces the windows of the second
                call.fill()
                aim = Step("trace_aim", [call.function, log], [steps, trace.WINDOW_STEPS, trace.WINDOWS])
                traced = Phase([replace(step, kernel="trace_call") for step in call.steps_with(first)])
                run(call.process, [Phase([aim]), *call.preparation(first), traced])
            buffers = [(name, part.address, part.size) for own in call.memories for name, part in own.items()]
            self.trace = trace.read_trace(log.array(), buffers)

        return self._kernel.plan_calls([call], {}, inspect if self._machine.arch == "x86_64" else None)

    def _gains(self, chosen: Sequence[WhatIf], ns: float) -> list[Gain]:
        def plan(point: Point) -> Plan:
            as_is = self._as_is(point)
            calls = [as_is, *(each.call(point, as_is) for each in chosen)]
            # A what-if that breaks the kernel's assumptions may send it round in circles.
            kernel = replace(self._kernel, call_limit=1 + 20 * ns / 1e9)
            return kernel.plan_calls(calls, {"baseline_source": _AS_IS, "verdict_threshold": 0.01})

        try:
            goal = Goal(_unclear_samples, "some what-ifs were unclear", self._end - time.monotonic())
            self.run = self._run({}, plan=plan, goal=goal)
        except CheckFailed:
            if not (risky := [each for each in chosen if each.folds or each.operands]):
                raise
            self._leave_out(risky, "the kernel failed under one of them")
            return self._gains([each for each in chosen if each not in risky], ns)
        summary = summarize(self.run.frame())
        self.summary, rows = summary[summary["source"] == _AS_IS], summary.set_index("source")
        gains = []
        for each in chosen:
            row = rows.loc[each.name]
            if each.cause == "tlb" and not row["huge_share"] > 1 / 2:
                self._leave_out([each], "the system granted no huge pages")
            elif not _is_clear(row) or (each.folds and row["ratio"] < 1 / _LARGE_GAIN):  # its work changed
                self._leave_out([each], "they gave no clear result")
            else:
                gains.append(Gain(each, *row[["ratio", "ratio_low", "ratio_high"]]))
        return gains


def _is_clear(summary: Any) -> Any:
    """Whether a what-if's interval shows a gain, or rules out a large one."""
    return (summary["ratio_low"] > 1) | (summary["ratio_high"] < _LARGE_GAIN)


def _unclear_samples(samples: pd.DataFrame) -> pd.DataFrame:
    summary = summarize(samples)
    return samples[samples["source"].isin(set(summary["source"][~_is_clear(summary)]) - {_AS_IS})]
