"""What a user's kernel is given at one point: its buffers with their contents, and its integers."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from membench.declare import Axis, Point, size_axis
from membench.declare.states import STATES
from membench.declare.steps import MOST_INTEGERS, MOST_POINTERS
from membench.errors import BadInput
from membench.kernel.experiment_files import require_column_name
from membench.kernel.operands import Integers, Operand
from membench.lazy import Array
from membench.schema.units import KiB, format_size

Arrays = Mapping[str, "Array"]
Fill = Callable[[Arrays, Integers], None]

_USUAL_STATES = ("warm", "l2", "remote-dirty", "flushed", "evicted")
_STATES_WITHOUT_PLACE = ("untouched", "flushed")  # for a team's buffers, and for a kernel's own memory


@dataclass(frozen=True)
class Signature:
    """The buffers, parameters and macros that were declared. A `team` has one set of buffers."""

    operands: Mapping[str, Operand]
    parameters: Sequence[str]
    macros: Sequence[str]
    team: bool
    fill: Fill | None

    def __post_init__(self) -> None:
        if len(self.operands) > MOST_POINTERS:
            raise BadInput(
                f"a kernel takes at most {MOST_POINTERS} buffers, not {len(self.operands)}: join some"
            )
        if len(self.operands) + len(self.parameters) > MOST_INTEGERS - 2:
            raise BadInput(
                f"a kernel takes {MOST_INTEGERS - 2} buffers and parameters in all: leave some out"
            )
        names = [*self.operands, *self.parameters, *self.macros, "thread", "threads"]
        for name in names:
            require_column_name(name)
            if names.count(name) > 1:
                raise BadInput(f"the name {name!r} is taken: give each buffer, parameter and macro its own")
        if self.fill and any(len(operand.files) > 1 for operand in self.operands.values()):
            raise BadInput("`fill` writes one set of contents, and a glob gives several: give one of the two")
        for name, operand in self.operands.items():
            if operand.index is not None and operand.index not in self.operands:
                raise BadInput(
                    f"buffer {name} indexes {operand.index!r}, which is no buffer: "
                    f"choose from {', '.join(self.operands)}"
                )

    def size_axes(self) -> list[Axis]:
        constant = {name: each for name, each in self.operands.items() if not callable(each.size)}
        sizes = [each.own_size(name, {}) for name, each in constant.items()]
        if None not in sizes:
            return []
        fixed = sum(size or 0 for size in sizes)
        return [size_axis(lambda site: [fixed + site.l2 // 4], [fixed + 16 * KiB], least=64)]

    def state_axes(self) -> list[Axis]:
        own = [each.state_axis(name) for name, each in self.operands.items()]
        common = Axis(
            "state",
            "State before every sample of the buffers that have none of their own.",
            _STATES_WITHOUT_PLACE if self.team or not own else _USUAL_STATES,
            choices=(*STATES,),
        )
        return ([common] if None in own or not own else []) + [axis for axis in own if axis]

    def state_column(self, name: str) -> str:
        return "state" if self.operands[name].state is None else f"{name}_state"

    def at(self, point: Point) -> Arguments:
        parameters = {name: point.values[name] for name in self.parameters}
        macros = {name: point.values[name] for name in self.macros}
        sizes = self._sizes(point, parameters | macros)
        operands = {
            name: each.indexing(sizes[each.index] // self.operands[each.index].element_bytes)
            if each.index
            else each
            for name, each in self.operands.items()
        }
        states = {name: point.values[self.state_column(name)] for name in operands}
        of_heap = [point.values["state"]] if "state" in point.values else states.values()
        flushes_heap = set(of_heap) <= {"flushed", "evicted"}
        return Arguments(operands, sizes, states, parameters, macros, point.threads, self.fill, flushes_heap)

    def _sizes(self, point: Point, parameters: Integers) -> dict[str, int]:
        own = {name: each.own_size(name, parameters) for name, each in self.operands.items()}
        sharing, fixed = list(own.values()).count(None), sum(size or 0 for size in own.values())
        share = (point.size - fixed) // sharing // point.line * point.line if sharing else 0
        if sharing and share <= 0:
            least = format_size(fixed + sharing * point.line)
            raise BadInput(f"--size covers all {len(own)} buffers, and is too small: give at least {least}")
        return {name: size or share for name, size in own.items()}


@dataclass(frozen=True)
class Arguments:
    operands: Mapping[str, Operand]
    sizes: Mapping[str, int]
    states: Mapping[str, str]
    parameters: Mapping[str, int]
    macros: Mapping[str, Any]
    threads: int
    users_fill: Fill | None
    flushes_heap: bool
    pages: str | None = None  # in place of the point's
    file_index: int = 0

    @property
    def total_bytes(self) -> int:
        return sum(self.sizes.values())

    @cached_property
    def inputs(self) -> list[Arguments]:
        """One for each file of a glob, with that file's size. `sizes` has the largest."""
        globs = {name: each.file_sizes for name, each in self.operands.items() if each.files}
        return [
            replace(
                self, sizes={**self.sizes, **{n: s[at % len(s)] for n, s in globs.items()}}, file_index=at
            )
            for at in range(max(map(len, globs.values()), default=1))
        ]

    def named(self, thread: int = 0) -> Integers:
        """As the user's Python functions get them."""
        return {**self.sizes, **self.parameters, "thread": thread, "threads": self.threads, **self.macros}

    def slots(self, thread: int) -> list[int]:
        """args->n. The last two repeat the thread's number and the count, for MB_THREAD and MB_THREADS."""
        in_order = [*self.sizes.values(), *self.parameters.values(), thread, self.threads]
        return [*(in_order + [0] * MOST_INTEGERS)[: MOST_INTEGERS - 2], thread, self.threads]

    def fill(self, memories: Arrays, thread: int) -> set[str]:
        """Writes the first contents into bytes. Gives the names of those that the user's `fill` has taken."""
        for seed, (name, operand) in enumerate(self.operands.items()):
            operand.fill(memories[name], seed, self.file_index)
        arrays = _Noting({name: operand.view(memories[name]) for name, operand in self.operands.items()})
        if self.users_fill:
            self.users_fill(arrays, self.named(thread))
        return arrays.taken


class _Noting(UserDict[str, Any]):
    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.taken: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.taken.add(name)
        return super().__getitem__(name)
