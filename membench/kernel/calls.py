"""One version of a kernel under one set of conditions: its process, its buffers and their contents."""

from __future__ import annotations

import copy
import mmap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from membench.declare import Placed, Point, state_cpus, state_phases
from membench.declare.steps import Function, Part, Phase, Process, Run, Step
from membench.errors import BadInput
from membench.kernel.arguments import Arguments, Arrays
from membench.kernel.builds import Version
from membench.kernel.teams import OwnThreads
from membench.lazy import np
from membench.schema.units import MiB

_ALIGNMENT = 64
_MOST_LEARNT_BYTES = 16 * MiB  # no branch predictor or cache learns more input, and drawing it takes long


@dataclass(frozen=True)
class SetUp:
    """What a process's MB_SETUP did: the buffers that it `used`, and the `contents` of those it changed."""

    threads_before: int = 0
    used: Collection[str] = ()
    contents: Arrays = field(default_factory=dict)


class Call:
    """`start` runs on each calling thread when a process has started, and `each_round` on the first one."""

    def __init__(
        self,
        point: Point,
        version: Version,
        arguments: Arguments,
        team: bool,
        labels: Mapping[str, Any] | None = None,
        start: Sequence[Step] = (),
        each_round: Sequence[Step] = (),
    ) -> None:
        self.point, self.version, self.arguments, self.team = point, version, arguments, team
        self.labels, self.each_round, self._start = {**version.labels, **(labels or {})}, each_round, start
        self.key = (version.title, *self.labels.values(), *arguments.named().values())
        self.memories = [
            {name: self._buffer(name, t) for name in arguments.sizes} for t in range(point.threads)
        ]
        self._originals = {
            (name, part, is_own): point.named_buffer(
                f"{name} at first {self.key if is_own else ''}",
                sum(arguments.operands[name].file_sizes) or part.size,
                part.buffer.owner,
                pages="sparse",
            )
            for name, part in self._parts()
            for is_own in (False, True)
        }
        self.own_threads = OwnThreads(point) if team else None
        self.callers = range(point.threads)  # one, if the kernel turns out to start threads of its own
        self.cpus = state_cpus(point, self.placements())
        self.round, self.set_up = 0, SetUp()
        self.changed: set[str] = set()  # the buffers that a call has been seen to change
        self.changes_objects = False  # a Python function's, which are no buffers
        self._filled: set[str] = set()  # those that the user's `fill` has taken
        self.preparation()

    def _buffer(self, name: str, thread: int) -> Part:
        """Ends as near to the end of a page as its alignment allows, so that an access past it faults."""
        operand, size, point = self.arguments.operands[name], self.arguments.sizes[name], self.point
        lead = -size % mmap.PAGESIZE // _ALIGNMENT * _ALIGNMENT if operand.offset is None else operand.offset
        is_small = "pages" not in point.given and size < (point.machine.huge_page_bytes or 0)
        pages = self.arguments.pages or ("base" if is_small else point.pages)
        owner = 0 if self.team or operand.shared else thread
        return point.named_buffer(name, size, owner, lead=lead, pages=pages).part(0)

    def _parts(self) -> list[tuple[str, Part]]:
        return list(dict.fromkeys(item for memories in self.memories for item in memories.items()))

    @property
    def pages(self) -> str:
        """Those of its largest buffer."""
        largest = max(self.memories[0].values(), key=lambda part: part.size, default=None)
        return str(largest.buffer.pages if largest else self.point.pages)

    @property
    def function(self) -> Function:
        """Each round takes the next of the version's builds."""
        return Function(self.version.builds[self.round % len(self.version.builds)], self.version.function)

    @property
    def lends_cpus(self) -> bool:
        return self.team and len(self.callers) == 1

    @property
    def process(self) -> Process:
        build = self.function.library
        return Process(
            (build.binary(),),
            len(self.cpus or self.callers),
            self.version.title,
            self.key,
            getattr(build, "interpreter", ()),
            [part.buffer for _, part in self._parts()],
            self._set_up,
        )

    @property
    def steps(self) -> list[Step]:
        return self.steps_with(self.arguments)

    def steps_with(self, arguments: Arguments) -> list[Step]:
        return [Step(self.function, [*self.memories[t].values()], arguments.slots(t)) for t in self.callers]

    def apart(self, purpose: object) -> Call:
        """The same call, in other processes."""
        other = copy.copy(self)
        other.key = (*self.key, purpose)
        return other

    def begin_round(self, run: Run, number: int) -> None:
        self.round = number
        self.set_up = run.started(self.process)

    def ask(self, run: Run, *steps: Step) -> list[int]:
        """What these steps return, one after another on the process's first thread."""
        phases = [Phase([step]) for step in steps]
        timings = run(self.process, phases) if steps else {}
        return [int(timings[phase, 0].result[0]) for phase in phases]

    def _set_up(self, run: Run) -> SetUp:
        setup = Function(self.function.library, "mb_setup")
        threads_before, has_setup = self.ask(run, Step("count_threads"), Step("pointer", [setup]))
        if self.own_threads and self.lends_cpus:
            self.ask(run, self.own_threads.pin_openmp(self.function.library))
            (threads_before,) = self.ask(run, Step("count_threads"))
        run(self.process, [Phase([step] * len(self.callers)) for step in self._start])
        if not has_setup:
            return SetUp(threads_before)
        self.set_up, memories, first = SetUp(), self.memories[0], self.arguments.inputs[0]
        self.fill()
        before = {name: part.array().copy() for name, part in memories.items()}
        self.ask(run, *(Step("forget_use", [part], [part.size]) for part in memories.values()))
        self.ask(run, Step(setup, [*memories.values()], first.slots(0)))
        uses = self.ask(run, *(Step("was_used", [part], [part.size]) for part in memories.values()))
        used = [name for name, is_used in zip(memories, uses, strict=True) if is_used]
        after = {name: memories[name].array() for name in used}
        contents = {
            name: array.copy() for name, array in after.items() if not np.array_equal(array, before[name])
        }
        if stale := [name for name in contents if len(first.operands[name].files) > 1]:
            raise BadInput(f"the set-up changes {stale[0]}, which takes several files in turn: give it one")
        return SetUp(threads_before, used, contents)

    def fill(self, arguments: Arguments | None = None) -> Sequence[Arrays]:
        """Writes the first contents, and gives each thread's buffers as arrays of their element types."""
        arguments, arrays = arguments or self.arguments.inputs[0], []
        for thread, memories in enumerate(self.memories[: 1 if self.team else None]):
            raw = {name: part.array()[: arguments.sizes[name]] for name, part in memories.items()}
            self._filled |= arguments.fill(raw, thread)
            for name, contents in self.set_up.contents.items():
                raw[name][:] = contents
            arrays.append({name: arguments.operands[name].view(memory) for name, memory in raw.items()})
        return arrays

    def is_drawn(self, name: str) -> bool:
        """Whether the buffer holds only what membench has put there, on which nothing else was built."""
        return not (self.arguments.operands[name].files or name in self._filled or name in self.set_up.used)

    def is_redrawn(self, name: str) -> bool:
        operand = self.arguments.operands[name]
        could_be_learnt = operand.dtype and self.arguments.sizes[name] <= _MOST_LEARNT_BYTES
        return (
            bool(operand.fresh or could_be_learnt) and self.is_drawn(name) and not operand.has_fixed_contents
        )

    def spoils(self, name: str) -> bool:
        """Whether its turn leaves the buffer with other contents than its first ones."""
        has_several = len(self.arguments.operands[name].files) > 1
        return has_several or self.is_redrawn(name) or name in self.changed or name in self.set_up.contents

    def renewals(self, spoilt: Collection[str], index: int = 0) -> list[Phase]:
        """Gives a call its inputs. Call this after `fill`, whose contents it keeps to be put back."""
        steps: dict[str, dict[int, Step]] = {}
        for name, part in self._parts():
            operand, owner = self.arguments.operands[name], part.buffer.owner
            if self.is_redrawn(name):
                steps.setdefault(name, {})[owner] = operand.refresh(part)
            elif operand.restore or (name in spoilt and not operand.keep):
                original = self._originals[name, part, name in self.set_up.contents].part(0)
                if len(operand.files) > 1:
                    at = index % len(operand.files)
                    original = original.part([0, *accumulate(operand.file_sizes)][at], operand.file_sizes[at])
                    original.array()[:] = operand.files[at]
                elif not index:
                    original.array()[:] = part.array()
                steps.setdefault(name, {})[owner] = Step("restore", [part, original], [original.size])
        objects = [Phase([Step(Function(self.function.library, "put_back"))])] if self.changes_objects else []
        return [*objects, *map(Phase, steps.values())]

    def preparation(self, arguments: Arguments | None = None) -> list[Phase]:
        """The phases that set the cache states."""
        heap = [Phase([Step("flush_heap", [], [self.point.line])])] if self.arguments.flushes_heap else []
        lending = self.own_threads.lend_cpus() if self.own_threads and self.lends_cpus else []
        return [*lending, *heap, *state_phases(self.point, self.placements(arguments))]

    def placements(self, arguments: Arguments | None = None) -> list[Placed]:
        """Each member of a team sets the state of its own stretch of a buffer, or of all of a shared one."""
        arguments, placed, line = arguments or self.arguments, [], self.point.line
        for thread in self.callers:
            for name, size in arguments.sizes.items():
                start, end = 0, size
                if self.team and not arguments.operands[name].shared:
                    starts = [size * member // len(self.callers) // line * line for member in self.callers]
                    start, end = list(pairwise([*starts, size]))[thread]
                part = self.memories[thread][name].part(start, end - start)
                placed.append(Placed(part, arguments.states[name], thread))
        return placed
