"""Explains a function in two runs: the first times and traces it, and the second times the what-ifs."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from membench.analysis.summary import summarize
from membench.declare import Effort, Experiment, Phase, Plan, Point, Step
from membench.engine.planner import make_request
from membench.engine.runner import run_request
from membench.errors import BadInput, CheckFailed
from membench.kernel.calls import Call
from membench.kernel.explain import causes, trace
from membench.kernel.explain.patterns import find_patterns, geometry
from membench.kernel.explain.what_ifs import WhatIf, what_ifs
from membench.kernel.goals import pairs_goal
from membench.lazy import pd
from membench.machine import read_machine

_SECONDS = 6.0  # after which no further round begins
_EFFORT = Effort(rounds=5, round_seconds=0.02, span_seconds=0, waits=False)
_LEAST_WHAT_IFS = 2
_CALLS, _NS_PER_BYTE = 24, 5  # what a what-if takes: calls, and time to map and fill its buffers
_LARGE_GAIN = 1.25


class Explanation:
    """Of one case of a kernel's experiment, by default in the first of its states.

    `rows` has the causes, `run` the what-ifs' samples, and `notes` what could not be done.
    """

    def __init__(self, experiment: Experiment, options: Mapping[str, Any]) -> None:
        self._end, self._machine = time.monotonic() + _SECONDS, read_machine()
        self._kernel = replace(experiment.plan.__self__, work={})  # type: ignore[attr-defined]
        self._experiment = replace(experiment, unit="ns", labels=["source"], effort=_EFFORT)
        states = {axis.key: axis.parse(axis.default)[0] for axis in experiment.axes if axis.key == "state"}
        self._options = {**states, **options}
        self.notes: list[str] = []
        self.trace: trace.Trace | None = None

        counters = ("cycles", *dict.fromkeys(causes.COUNTERS.values()))
        first = self._run({"rounds": 1}, plan=self._tracing_plan, counters=counters).iloc[0]
        ns, (l1, l2) = first["value"], geometry(self._call.point)
        if self.trace:
            patterns = find_patterns(self.trace, l1, l2)
        else:
            patterns = pd.DataFrame(columns=["cause", "buffer", "share"])
            self.notes.append(
                f"single-stepping is not possible on this {self._machine.arch} system, so set conflicts, "
                "sparse and split lines and false sharing were not looked for, and no source line is named"
            )
        wanted = what_ifs(self._call, first, self.trace, patterns)
        left_ns = 1e9 * max(self._end - time.monotonic(), _SECONDS / 3)
        each_ns = _CALLS * ns + _NS_PER_BYTE * self._call.arguments.total_bytes
        afforded = max(int(left_ns / each_ns) - 1, _LEAST_WHAT_IFS)
        self._leave_out(wanted[afforded:], "the call is long or its buffers are large")
        gains = self._gains(wanted[:afforded], ns)
        ranked, as_is = causes.ranked(gains, patterns, ns), self.as_is.iloc[0]
        rows = [causes.describe(cause, gains, self.trace, patterns, l1, first) for cause in ranked]
        timing = {"ns": as_is["value"], "ns_low": as_is["low"], "ns_high": as_is["high"]}
        self.rows = [{"case": first["case"], **row, "state": first.get("state"), **timing} for row in rows]

    def _leave_out(self, omitted: Sequence[WhatIf], reason: str) -> None:
        if omitted:
            self.notes.append(f"what-ifs left out, since {reason}: {', '.join(w.cause for w in omitted)}")

    def _run(self, options: dict[str, Any], **changes: Any) -> pd.DataFrame:
        request = make_request(replace(self._experiment, **changes), self._options | options, self._machine)
        if len(request.points) > 1 or self._kernel.is_paired or self._kernel.roofline:
            raise BadInput("--explain takes one version at one point: give no list, --baseline or --roofline")
        self.run = run_request(request)
        return summarize(self.run.frame())

    def _unchanged(self, point: Point) -> Call:
        kernel, arguments = self._kernel, self._kernel.signature.at(point)
        version = kernel.version(kernel.files[0], point.case, arguments.macros)
        return Call(point, version, arguments, kernel.signature.team, {"source": "as-is"})

    def _tracing_plan(self, point: Point) -> Plan:
        call = self._call = self._unchanged(point)
        log, inputs = point.buffer(trace.LOG_BYTES), call.arguments.inputs[0]

        def inspect(run: Any) -> None:
            for steps in (0, trace.MOST_STEPS):  # the first call's time spaces the windows of the second
                call.fill()
                aim = Step("trace_aim", [call.function, log], [steps, trace.WINDOW_STEPS, trace.WINDOWS])
                traced = Phase([replace(step, kernel="trace_call") for step in call.steps_with(inputs)])
                run(call.process, [Phase([aim]), *call.preparation(inputs), traced])
            buffers = [(name, part.address, part.size) for own in call.memories for name, part in own.items()]
            self.trace = trace.read_trace(log.array(), buffers)

        return self._kernel.plan_calls([call], {}, inspect if self._machine.arch == "x86_64" else None)

    def _gains(self, chosen: Sequence[WhatIf], ns: float) -> dict[str, causes.Gain]:
        """By cause, of the what-ifs whose interval shows a gain or rules out a large one."""

        def plan(point: Point) -> Plan:
            as_is = self._unchanged(point)
            calls = [as_is, *(each.call(point, as_is) for each in chosen)]
            kernel = replace(self._kernel, call_limit=1 + 20 * ns / 1e9)  # a what-if may make it hang
            return kernel.plan_calls(calls, {"baseline_source": "as-is", "verdict_threshold": 0.1})

        try:
            goal = replace(pairs_goal(0.5), seconds=self._end - time.monotonic())
            summary = self._run({}, plan=plan, goal=goal)
        except CheckFailed:
            if not (risky := [each for each in chosen if each.operands]):
                raise
            self._leave_out(risky, "the kernel failed under one of them")
            return self._gains([each for each in chosen if each not in risky], ns)
        self.as_is, rows = summary[summary["source"] == "as-is"], summary.set_index("source")
        ratios = rows[["ratio", "ratio_low", "ratio_high"]]
        gains = {each.cause: causes.Gain(each, *ratios.loc[each.cause]) for each in chosen}
        if "tlb" in gains and rows["huge_share"]["tlb"] < 0.5:
            self._leave_out([gains.pop("tlb").what_if], "the system granted no huge pages")
        # A what-if that makes the kernel much slower has changed its work.
        clear = {c: g for c, g in gains.items() if g.low > 1 or 1 / _LARGE_GAIN < g.high < _LARGE_GAIN}
        self._leave_out([gains[c].what_if for c in gains if c not in clear], "they gave no clear result")
        return clear
