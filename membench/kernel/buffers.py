"""The memory of a user's kernel at one point, and the phases that renew its contents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from membench.declare.site import Point
from membench.declare.states import Placed
from membench.declare.steps import Part, Phase, Step
from membench.kernel.arguments import Arguments

Memories = Mapping[str, Part]  # one thread's buffers, by name


@dataclass(frozen=True)
class Buffers:
    """The buffers of each calling thread, and beside each that is restored its first contents."""

    arguments: Arguments
    by_thread: Sequence[Memories]
    originals: Mapping[Part, Part]
    team: bool
    line: int

    @classmethod
    def declare(cls, point: Point, arguments: Arguments, callers: range, team: bool) -> Buffers:
        operands = arguments.operands

        def new(name: str, owner: int = 0) -> Part:
            offset = operands[name].offset or 0
            return point.buffer(offset + arguments.sizes[name], owner).part(offset)

        shared = {name: new(name) for name, operand in operands.items() if team or operand.shared}
        by_thread = [{name: shared.get(name) or new(name, thread) for name in operands} for thread in callers]
        restored = {part: name for each in by_thread for name, part in each.items() if operands[name].restore}
        originals = {part: new(name, part.buffer.owner) for part, name in restored.items()}
        return cls(arguments, by_thread, originals, team, point.line)

    def fill(self) -> None:
        for thread, memories in enumerate(self.by_thread[: 1 if self.team else None]):
            self.arguments.fill({name: part.array() for name, part in memories.items()}, thread)
        for part, original in self.originals.items():
            original.array()[:] = part.array()

    def renewals(self) -> list[Phase]:
        phases = []
        for name, operand in self.arguments.operands.items():
            parts = {memories[name].buffer.owner: memories[name] for memories in self.by_thread}
            if operand.fresh:
                phases.append(Phase({owner: operand.refresh(part) for owner, part in parts.items()}))
            if operand.restore:
                phases.append(Phase({owner: self._restore(part) for owner, part in parts.items()}))
        return phases

    def _restore(self, part: Part) -> Step:
        return Step("restore", [part, self.originals[part]], [part.size], 2 * part.size)

    def placements(self) -> list[Placed]:
        """Each member of a team sets the state of its own stretch of a buffer, or of all of a shared one."""
        return [
            Placed(
                self._stretch(part, thread)
                if self.team and not self.arguments.operands[name].shared
                else part,
                self.arguments.states[name],
                thread,
            )
            for thread, memories in enumerate(self.by_thread)
            for name, part in memories.items()
        ]

    def _stretch(self, part: Part, thread: int) -> Part:
        members = len(self.by_thread)
        starts = [part.size * member // members // self.line * self.line for member in range(members)]
        start, end = list(pairwise([*starts, part.size]))[thread]
        return part.part(start, end - start)
