"""The plan of one point of a user's kernel. Its versions are checked, and then take turns in each round."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from membench.declare.site import Point
from membench.declare.states import state_warnings
from membench.declare.steps import Phase, Plan, Run, Step, Timings, Turn
from membench.errors import BadInput, Inapplicable, Unavailable
from membench.kernel.arguments import Arguments, Signature
from membench.kernel.builds import KernelFile, Version
from membench.kernel.calls import Call
from membench.kernel.checks import Checks, stores_to
from membench.kernel.operands import Integers
from membench.kernel.roofs import Roofs, Traffic
from membench.kernel.teams import span
from membench.lazy import np

Work = int | Callable[[Integers], float]

# A nanosecond's work that no core can do: 256 bytes, or two of AMX's largest products, a cycle at 6 GHz.
_IMPOSSIBLE_RATES = {"bytes": 1500, "flops": 25_000, "ops": 25_000}
_CHECKING_SHARE = 0.1  # of a run's time, at most, goes on checking later calls


@dataclass(frozen=True)
class Kernel:
    """`work` has one call's `bytes`, `flops` or `ops`, where they were declared."""

    files: Sequence[KernelFile]
    baseline: str | None
    threshold: float
    signature: Signature
    work: Mapping[str, Work]
    checks: Checks
    roofline: bool
    call_limit: float | None
    first_values: Mapping[str, Any]  # of the swept parameters and macros

    @property
    def is_paired(self) -> bool:
        return len(self.files) > 1 or self.baseline is not None

    def version(self, file: KernelFile, function: str, macros: Mapping[str, Any]) -> Version:
        title = f"{function} of {file.name}" if len(self.files) > 1 else function
        labels = {"case": function, "source": file.name} if len(self.files) > 1 else {"case": function}
        builds = file.builds(macros, shifted=self.is_paired or bool(macros))
        return Version(title, file.symbol(function), builds, labels)

    def calls(self, point: Point, arguments: Arguments) -> dict[tuple[str, str], Call]:
        """By file and function."""
        return {
            (file.name, function): Call(
                point, self.version(file, function, arguments.macros), arguments, self.signature.team
            )
            for function in dict.fromkeys([*filter(None, [self.baseline]), *point.case.split(",")])
            for file in self.files
            if function in file.functions
        }

    def plan(self, point: Point) -> Plan:
        arguments = self.signature.at(point)
        if not (calls := self.calls(point, arguments)):
            raise Inapplicable(f"no file has a function {point.case}")
        baselines: dict[Call, Call] = {}
        first_values: dict[Call, Call] = {}
        if self.checks.compares_outputs:
            for (_, function), call in calls.items():
                baseline = calls.get((self.files[0].name, self.baseline or function), call)
                baselines |= {} if baseline is call else {call: baseline}
            first = self.signature.at(replace(point, values={**point.values, **self.first_values}))
            if first.named() != arguments.named() and first.sizes == arguments.sizes:
                first_values = dict(zip(calls.values(), self.calls(point, first).values(), strict=True))
        pairing = {
            "baseline_source": self.files[0].name if len(self.files) > 1 else None,
            "baseline_case": self.baseline,
            "verdict_threshold": self.threshold if self.is_paired else None,
        }
        columns = {name: value for name, value in pairing.items() if value is not None}
        return _Rounds(self, [*calls.values()], baselines, first_values).plan(columns)

    def plan_calls(
        self, calls: Sequence[Call], columns: Mapping[str, Any], inspect: Callable[[Run], None] | None = None
    ) -> Plan:
        """Without comparing their outputs. `inspect` is called once, before the first turn."""
        return _Rounds(self, calls, {}, {}, inspect).plan(columns)

    def amount(self, name: str, arguments: Arguments, thread: int = 0) -> int:
        """One call's work; of a glob's files, the mean."""
        amounts = []
        for each in arguments.inputs:
            declared = self.work.get(name, each.total_bytes if name == "bytes" else 1)
            amounts.append(declared(each.named(thread)) if callable(declared) else declared)
        if name in self.work and not 1 <= (amount := sum(amounts) / len(amounts)) < 1 << 63:
            raise BadInput(f"{name} is {amount:g} for one call: give a positive number")
        return round(sum(amounts) / len(amounts))


class _Rounds:
    """`baselines` and `first_values` give, for a call, the one whose outputs it should have."""

    def __init__(
        self,
        kernel: Kernel,
        calls: Sequence[Call],
        baselines: Mapping[Call, Call],
        first_values: Mapping[Call, Call],
        inspect: Callable[[Run], None] | None = None,
    ) -> None:
        self._kernel, self._calls, self._inspect = kernel, calls, inspect
        self._baselines, self._first_values = baselines, first_values
        self._round, self._next_check_at = -1, 0.0
        self._warnings: dict[Call, set[str]] = {call: set() for call in calls}
        self._roofs: Roofs | None = None

    def plan(self, columns: Mapping[str, Any]) -> Plan:
        first = self._calls[0]
        total_bytes = first.arguments.total_bytes
        cpus = next((call.cpus for call in self._calls if call.cpus), None)
        for call in self._calls:
            call.cpus = cpus
        if self._kernel.roofline:
            self._new_roofs([], is_steady=False)  # declares their buffers
        return Plan(
            [phase for call in self._calls for phase in (*call.preparation(), self._timed(call, False))],
            turns=self._turns,
            check=self._end_round,
            columns={"size_bytes": total_bytes, "isa": "as-built", "pages": first.pages, **columns},
            warnings=state_warnings(first.point, first.placements()),
            cpus=cpus,
            host_bytes=total_bytes * (2 + min(len(self._baselines), 2)),
            may_fault=True,  # what the kernel allocates, and what it waits for, are part of its cost
            may_sleep=True,
            hang_seconds=self._kernel.call_limit,
        )

    def _turns(self, run: Run) -> list[Turn]:
        self._round, self._run = self._round + 1, run
        first = self._calls[0]
        if self._round == 0:
            self._choose_callers()
            self._check()
        for call in self._calls:
            call.begin_round(run, self._round)
        if self._round == 0 and self._inspect:
            self._inspect(run)
        spoilt = {name for call in self._calls for name in call.arguments.sizes if call.spoils(name)}
        if self._round == 0 and self._kernel.roofline:
            written = [name for name in first.arguments.sizes if stores_to(run, first, name)]
            first.fill()
            self._roofs = self._new_roofs(written, self._is_steady(first, first.renewals(spoilt)))
        turns = []
        filled: object = (first.memories, {}) if run.is_intact and not spoilt else None
        for call in self._calls:
            if filled != (filled := (call.memories, call.set_up.contents and call)):
                call.fill()
            turns.append(self._turn(call, spoilt))
        for call in self._calls:
            call.ask(run, *call.each_round)
        return turns + (self._roofs.turns(run) if self._roofs else [])

    def _choose_callers(self) -> None:
        calls, first = [*self._calls, *self._first_values.values()], self._calls[0]
        if first.team and len(first.callers) > 1:
            checks = self._kernel.checks
            plain = [call for call in self._calls if not checks.starts_threads(self._run, call)]
            if len(plain) < len(self._calls):
                if members := [call.version.title for call in plain if checks.divides_work(self._run, call)]:
                    raise BadInput(
                        f"{members[0]} divides its work by MB_THREAD, and another version uses threads of "
                        "its own, so they cannot take turns: time them apart, and use 'membench compare'"
                    )
                for call in calls:
                    call.callers = range(1)
            if first.lends_cpus and "remote-dirty" in first.arguments.states.values():
                raise Unavailable("remote-dirty needs a helper, whose CPU the kernel's own threads may want")

    def _check(self) -> None:
        for call in [*self._calls, *self._first_values.values()]:
            call.begin_round(self._run, self._round)
        began = time.monotonic()
        found = self._kernel.checks.examine(self._run, self._calls, self._baselines, self._first_values)
        for call, warnings in found.items():
            self._warnings[call] |= warnings
        self._next_check_at = began + (time.monotonic() - began) / _CHECKING_SHARE

    def _end_round(self, timings: Timings) -> None:
        """Checks later calls after the rounds 1, 2, 4 and so on."""
        if self._roofs:
            self._roofs.rank(timings)
        is_due = (self._round + 1).bit_count() == 1 and time.monotonic() > self._next_check_at
        if is_due or self._round == 0:
            self._check()

    def _turn(self, call: Call, spoilt: Collection[str]) -> Turn:
        phases: list[Phase] = []
        timed = None
        for arguments in call.arguments.inputs:
            renewals = call.renewals(spoilt, arguments.file_index)
            timed = timed or self._timed(call, self._is_steady(call, renewals))
            own = Phase(call.steps_with(arguments), timed=True, joins=timed) if phases else timed
            phases += [*renewals, *call.preparation(arguments), own]
        return Turn(call.process, phases, call)

    def _is_steady(self, call: Call, renewals: Sequence[Phase]) -> bool:
        """Whether nothing is done between two calls. Members of a team need the barrier there."""
        is_cold = call.arguments.flushes_heap or set(call.arguments.states.values()) - {"untouched"}
        return not (renewals or is_cold or (call.team and len(call.callers) > 1))

    def _timed(self, call: Call, steady: bool) -> Phase:
        kernel, members = self._kernel, len(call.callers) if call.team else 1
        shift = call.version.shift(call.round)

        def derive(timings: Timings, thread: int) -> dict[str, Any]:
            timing, warnings = timings[timed, thread], dict.fromkeys(self._warnings[call], True)
            columns: dict[str, Any] = {"averaged_calls": timing.passes}
            if shift is not None:
                columns["code_shift"] = shift
            if call.team:  # its call lasts from the first member's start to the last one's end
                columns["start_ns"], columns["time_ns"] = span(timings, timed)
            core_ns = (
                columns.get("time_ns", timing.time_ns)
                / timing.calls
                * (call.point.threads if call.team else 1)
            )
            least_ns = [kernel.amount(n, call.arguments, thread) / _IMPOSSIBLE_RATES[n] for n in kernel.work]
            warnings["implausible"] = bool(np.median(core_ns) < max(least_ns, default=0))
            return (
                columns
                | {"warnings": warnings}
                | (self._roofs.columns(timings, timed) if self._roofs else {})
            )

        def declared(thread: int, step: Step) -> Step:
            """A rate adds the threads' work up, where a time per op averages it."""

            def share(name: str) -> int:
                return (
                    kernel.amount(name, call.arguments, thread) + members - 1 - thread % members
                ) // members

            ops = share("flops") if "flops" in kernel.work else kernel.amount("ops", call.arguments, thread)
            return replace(step, bytes=share("bytes"), ops=ops, labels=call.labels, derive=derive)

        steps = call.steps_with(call.arguments.inputs[0])
        timed = Phase([declared(*each) for each in enumerate(steps)], timed=True, steady=steady)
        return timed

    def _new_roofs(self, written: Sequence[str], is_steady: bool) -> Roofs:
        first = self._calls[0]
        if not first.arguments.sizes:
            raise BadInput(
                "--roofline streams over as many bytes as the buffers have: name them with --buffer"
            )
        moved, sharers = (
            self._kernel.amount("bytes", first.arguments),
            first.point.threads if first.team else 1,
        )
        traffic = Traffic(first.arguments, written, moved, sharers, is_steady)
        return Roofs(first, traffic, "flops" in self._kernel.work)
