"""The plan of one point of a user's kernel. Each version in turn gets its inputs and states, and is timed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from membench.declare.site import Point
from membench.declare.states import state_cpus, state_phases, state_warnings
from membench.declare.steps import Phase, Plan, Step, Timings
from membench.errors import BadInput, Inapplicable, Unavailable
from membench.kernel.arguments import Arguments, Signature
from membench.kernel.buffers import Buffers
from membench.kernel.builds import KernelFile, Version
from membench.kernel.operands import Integers
from membench.kernel.roofs import Roofs, Traffic
from membench.kernel.teams import OwnThreads, span
from membench.kernel.turns import Turn, in_order
from membench.kernel.vetting import Admission, Vetting

Work = int | Callable[[Integers], float]

_LONG_CALL_NS = 100_000  # fetching its code and learning its branches is a small part of so long a call


@dataclass(frozen=True)
class Kernel:
    """`work` has one call's `bytes`, `flops` or `ops`, where they were declared."""

    files: Sequence[KernelFile]
    baseline: str | None
    threshold: float
    signature: Signature
    work: Mapping[str, Work]
    vetting: Vetting
    roofline: bool

    @property
    def is_paired(self) -> bool:
        return len(self.files) > 1 or self.baseline is not None

    def version(self, file: KernelFile, function: str, macros: Mapping[str, Any]) -> Version:
        title = f"{function} of {file.name}" if len(self.files) > 1 else function
        labels = {"case": function, "source": file.name} if len(self.files) > 1 else {"case": function}
        builds = file.builds(macros, shifted=self.is_paired or bool(macros))
        return Version(title, file.symbol(function), builds, labels)

    def baseline_of(self, version: Version, macros: Mapping[str, Any]) -> Version | None:
        function = self.baseline or version.labels["case"]
        if function not in self.files[0].functions:
            return None
        baseline = self.version(self.files[0], function, macros)
        return None if baseline.title == version.title else baseline

    def plan(self, point: Point) -> Plan:
        arguments = self.signature.at(point)
        functions = dict.fromkeys([*filter(None, [self.baseline]), *point.case.split(",")])
        versions = [
            self.version(file, function, arguments.macros)
            for function in functions
            for file in self.files
            if function in file.functions
        ]
        if not versions:
            raise Inapplicable(f"no file has a function {point.case}")
        return _PointPlanner(self, point, arguments, versions).plan()


class _PointPlanner:
    def __init__(
        self, kernel: Kernel, point: Point, arguments: Arguments, versions: Sequence[Version]
    ) -> None:
        self._kernel, self._point, self._arguments, self._versions = kernel, point, arguments, versions
        self._team = kernel.signature.team
        # A point that is too large for this machine is refused only after it is planned.
        self._can_try = point.machine.live and 2 * arguments.total_bytes < point.machine.memory_bytes
        may_start_threads = self._team and point.threads > 1 and self._can_try
        starts_threads = may_start_threads and kernel.vetting.starts_threads(versions, arguments)
        self._callers = range(1 if starts_threads else point.threads)
        # Even with one CPU, OpenMP must be told how many threads to use.
        is_lone_caller = self._team and len(self._callers) == 1
        self._own_threads = OwnThreads(point, versions) if is_lone_caller else None
        if self._own_threads and "remote-dirty" in arguments.states.values():
            raise Unavailable("remote-dirty needs a helper, whose CPU the kernel's own threads may want")
        self._buffers = Buffers.declare(point, arguments, self._callers, self._team)
        self._placements = self._buffers.placements()
        self._states = state_phases(point, self._placements)
        self._visits, self._visit = itertools.count(), 0
        self._admitted: dict[str, Admission] = {}  # by version

    def plan(self) -> Plan:
        kernel, point, arguments = self._kernel, self._point, self._arguments
        roofs = self._roofs() if kernel.roofline else None
        takes_turns = roofs is not None or len(self._versions) > 1
        own_turns = [self._turn(version, roofs) for version in self._versions]

        def arranged(rehearsed: bool) -> list[Phase]:
            turns = in_order([*own_turns, *(roofs.turns() if roofs else ())], self._visit)
            return [phase for turn in turns for phase in turn.phases(rehearsed)]

        phases = arranged(takes_turns)

        def prepare() -> None:
            for version in self._versions:
                baseline = kernel.baseline_of(version, arguments.macros)
                self._admitted[version.title] = kernel.vetting.admit(
                    version, baseline, arguments, self._callers
                )
            # The visit chooses the place of the code in a line, and the order of the turns.
            self._visit = next(self._visits)
            phases[:] = arranged(takes_turns and (roofs is not None or self._would_inherit()))
            self._buffers.fill()

        plan = Plan(
            phases,
            setup=roofs.setup if roofs else (),
            prepare=prepare,
            check=roofs.rank if roofs else None,
            columns={"size_bytes": arguments.total_bytes, "isa": "as-built", **self._pairing()},
            warnings=state_warnings(point, self._placements),
            cpus=state_cpus(point, self._placements),
            host_bytes=arguments.total_bytes * (1 + bool(kernel.vetting.check) + kernel.is_paired),
            may_sleep=self._team,
            hang_seconds=kernel.vetting.limit_seconds(arguments),
        )
        return self._own_threads.lend_cpus(plan) if self._own_threads else plan

    def _would_inherit(self) -> bool:
        """Whether a call that came straight after another version's would feel the difference."""
        if min(admission.call_ns for admission in self._admitted.values()) < _LONG_CALL_NS:
            return True
        states = self._arguments.states
        # The other states begin with a flush, but a warm line stays dirty or clean as it was.
        warm = [name for name, state in states.items() if state == "warm"]
        return "untouched" in states.values() or any(map(self._is_written, warm))

    def _is_written(self, buffer: str) -> bool:
        writes = self._kernel.vetting.writes
        return any(writes(version, buffer, self._arguments, self._callers) for version in self._versions)

    def _pairing(self) -> dict[str, Any]:
        kernel = self._kernel
        columns = {
            "baseline_source": kernel.files[0].name if len(kernel.files) > 1 else None,
            "baseline_case": kernel.baseline,
            "verdict_threshold": kernel.threshold if kernel.is_paired else None,
        }
        return {name: value for name, value in columns.items() if value is not None}

    def _turn(self, version: Version, roofs: Roofs | None) -> Turn:
        def derive(timings: Timings, thread: int) -> dict[str, Any]:
            input_changed = self._admitted[version.title].input_changed
            columns: dict[str, Any] = {"warnings": {"input-changed": input_changed}}
            if (shift := version.shift(self._visit)) is not None:
                columns["code_shift"] = shift
            if self._team:  # its call lasts from the first member's start to the last one's end
                columns["start_ns"], columns["time_ns"] = span(timings, timed)
            return columns | (roofs.columns(timings, timed) if roofs else {})

        steps = [
            Step(
                lambda: version.address(self._visit),
                [*memories.values()],
                self._arguments.slots(thread),
                *self._work_of(thread),
                labels=version.labels,
                derive=derive,
            )
            for thread, memories in enumerate(self._buffers.by_thread)
        ]
        # Members of a team need the barrier between two calls.
        steady = self._arguments.is_steady and not (self._team and len(steps) > 1)
        timed, renewals = Phase(steps, timed=True, steady=steady), self._buffers.renewals()
        return Turn([*renewals, Phase(steps)], [*renewals, *self._states, timed])

    def _amount(self, name: str, thread: int = 0) -> int:
        if name not in self._kernel.work:
            return self._arguments.total_bytes if name == "bytes" else 1
        declared = self._kernel.work[name]
        amount = declared(self._arguments.named(thread)) if callable(declared) else declared
        if not 1 <= amount < 1 << 63:
            raise BadInput(f"{name} is {amount} for one call: give a positive number")
        return round(amount)

    def _work_of(self, thread: int) -> tuple[int, int]:
        """A step's bytes and ops. A rate adds the threads' work up, where a time per op averages it."""
        members = len(self._callers) if self._team else 1

        def share(name: str) -> int:
            return (self._amount(name, thread) + members - 1 - thread % members) // members

        return share("bytes"), share("flops") if "flops" in self._kernel.work else self._amount("ops", thread)

    def _roofs(self) -> Roofs:
        point, arguments = self._point, self._arguments
        written = list(filter(self._is_written, arguments.operands)) if self._can_try else []
        own_threads = self._own_threads if point.threads > 1 else None
        traffic = Traffic(arguments, written, self._amount("bytes"), point.threads if self._team else 1)
        return Roofs(point, traffic, own_threads, "flops" in self._kernel.work)
