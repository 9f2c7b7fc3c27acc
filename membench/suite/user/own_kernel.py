"""Turns a user's C function into an experiment over the cache states of its buffers."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from membench.engine.axes import Axis, Count, size_axis
from membench.engine.cpu.states import STATES, Placed, state_cpus, state_phases
from membench.engine.experiment import Experiment
from membench.engine.site import Point
from membench.engine.steps import MOST_INTEGERS, MOST_POINTERS, Buffer, Phase, Plan, Step
from membench.errors import BadInput, CheckFailed
from membench.lazy import np, pd
from membench.present.naming import varying, which_point
from membench.present.tables import beside_baseline, relation, worst
from membench.schema.units import KiB, format_size, higher_is_better
from membench.suite.user.compiling import COMPILERS, SharedLibrary, Source, notice_edits, require_file
from membench.suite.user.experiment_files import require_free_names
from membench.suite.user.operands import Integers, Operand

if TYPE_CHECKING:
    from numpy.typing import NDArray

Arrays = Mapping[str, "NDArray[Any]"]
Work = int | Callable[[Integers], float]

# The kernel is compiled on the machine that runs it, so its intrinsics need no further flag.
_FLAGS = "-O3 -march=native"
_MOST_VALUE = 1 << 53  # beyond it a column with gaps is no longer exact
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(rb"^[ \t]*MB_KERNEL\s*\(\s*(\w+)\s*\)", re.MULTILINE)


def kernel_experiment(
    file: str | os.PathLike[str],
    buffers: Mapping[str, Operand],
    *,
    functions: str | Sequence[str] = (),
    parameters: Mapping[str, int | str | Sequence[int]] | None = None,
    flags: str = "",
    bytes: Work | None = None,
    flops: Work | None = None,
    fill: Callable[[Arrays, Integers], None] | None = None,
    check: Callable[[Arrays, Arrays, Integers], object] | None = None,
) -> Experiment:
    """An experiment, for `membench.run`, that sets the buffers' states and then times one call.

    `file` is a C or C++ source, compiled with `flags`, or a shared library. `functions` become the cases:
    by default every MB_KERNEL of a source. In args->p they get the `buffers`, and in args->n the buffers'
    sizes in bytes, the `parameters` (each an axis), the thread's number and the number of threads.

    The unit is ns a call, or with `bytes` or `flops` (one call's work) GB/s or GFLOP/s.
    `fill(arrays, n)` writes the buffers; `check(before, after, n)` says whether one call did right.
    """
    library = _library(Path(file), flags)
    names = _function_names(library, functions)
    parameters = parameters or {}
    _require_names(buffers, parameters)
    kernel = _Kernel(library, dict(buffers), list(parameters), bytes, flops, fill, check)
    states = kernel.state_axes()
    usual = {axis.column: axis.parse(axis.default) for axis in states}
    swept = {column: values for column, values in usual.items() if len(values) > 1} or usual
    holders = {
        column: ", ".join(name for name in buffers if kernel.state_column(name) == column) for column in usual
    }
    experiment = Experiment(
        name="kernel-" + re.sub(r"\W+", "-", library.path.name.split(".")[0], flags=re.ASCII).strip("-"),
        question="How does the kernel's time depend on where its buffers are?",
        cases={name: f"the function {name}" for name in names},
        plan=kernel.plan,
        unit="GFLOP/s" if flops is not None else "ns" if bytes is None else "GB/s",
        axes=[*kernel.size_axes(), *states, *map(_parameter_axis, parameters, parameters.values())],
        isas={},
        requires=lambda machine: _require_functions(library, names) if machine.live else None,
        baseline={column: values[0] for column, values in swept.items()},
        meaning=lambda summary: _meaning(summary, holders),
    )
    require_free_names(experiment)
    return experiment


def _meaning(summary: pd.DataFrame, holders: Mapping[str, str]) -> str:
    """The costliest state, and the function that copes best. `holders` names each state's buffers."""
    baseline = {
        column: min(summary[column], key=list(STATES).index)
        for column in holders
        if summary[column].nunique() > 1
    }
    row = worst(beside_baseline(summary, baseline).query("not is_baseline")) if baseline else None
    sentences = []
    if row is None:
        row = next(summary.itertuples())
    else:
        buffers = (holders[column] for column in baseline)
        found = " and ".join(
            f"{name} {getattr(row, column)}" for name, column in zip(buffers, baseline, strict=True)
        )
        usual = ", ".join(dict.fromkeys(baseline.values()))
        point = which_point(row, summary, ["case", *baseline])
        sentences.append(f"With {found}, {row.case}{point} is {relation(row)} {usual}.")
    rivals = summary
    for column in varying(summary, ["case"]):
        rivals = rivals[rivals[column] == getattr(row, column)]
    if len(rivals) > 1:
        ranked = rivals.sort_values("value", ascending=not higher_is_better(str(row.unit)))
        best, last = ranked["case"].iloc[[0, -1]]
        fastest = next(beside_baseline(ranked, {"case": last}).itertuples())
        subject = f"There, {best}" if sentences else f"{best}{which_point(row, summary)}"
        sentences.append(f"{subject} is {relation(fastest)} {last}.")
    return " ".join(sentences) or "Give several states, with --state or --NAME-state, to see what each costs."


def _library(path: Path, flags: str) -> SharedLibrary:
    if path.suffix in COMPILERS:
        return Source(path, f"{_FLAGS} {flags}")
    if ".so" not in path.suffixes:
        raise BadInput(
            f"{path} is neither a source nor a shared library: give a {', '.join(COMPILERS)} or .so file"
        )
    if flags:
        raise BadInput(f"{path} is already compiled: leave out the compiler flags")
    return SharedLibrary(path)


def _function_names(library: SharedLibrary, given: str | Sequence[str]) -> list[str]:
    require_file(library.path)
    text = library.path.read_bytes() if isinstance(library, Source) else b""
    listed = ",".join([given] if isinstance(given, str) else given)
    found = [name.decode() for name in _KERNEL.findall(_COMMENT.sub(b"", text.removeprefix(b"\xef\xbb\xbf")))]
    names = [name.strip() for name in listed.split(",")] if listed else found
    if not names and isinstance(library, Source):
        raise BadInput(
            f"{library.path} has no kernel: write MB_KERNEL(name) {{ ... }}, or name one with --function"
        )
    if not names:
        raise BadInput(f"which function of {library.path}? Name it with --function")
    for name in names:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadInput(f"{name!r} is not a C function's name: check --function")
    return list(dict.fromkeys(names))


def _require_functions(library: SharedLibrary, names: Sequence[str]) -> None:
    notice_edits()
    for name in names:
        library.address(name)


def _require_names(buffers: Mapping[str, Operand], parameters: Mapping[str, object]) -> None:
    if not 1 <= len(buffers) <= MOST_POINTERS:
        raise BadInput(
            f"a kernel takes 1 to {MOST_POINTERS} buffers, not {len(buffers)}: name each with --buffer"
        )
    if len(buffers) + len(parameters) > MOST_INTEGERS - 2:
        raise BadInput(f"a kernel takes {MOST_INTEGERS - 2} buffers and parameters in all: leave some out")
    names = [*buffers, *parameters, "thread", "threads"]
    for name in names:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
            raise BadInput(
                f"{name!r} cannot name a buffer or parameter: use a letter, then letters, digits and _"
            )
        if names.count(name) > 1:
            raise BadInput(f"the name {name!r} is taken: give each buffer and parameter its own")


def _parameter_axis(name: str, values: object) -> Count:
    axis = Count(
        name.replace("_", "-"), "A parameter of the kernel.", (), least=-_MOST_VALUE, most=_MOST_VALUE
    )
    return replace(axis, default=axis.parse(values))


@dataclass(frozen=True)
class _Kernel:
    library: SharedLibrary
    operands: Mapping[str, Operand]
    parameters: Sequence[str]
    bytes: Work | None
    flops: Work | None
    fill: Callable[[Arrays, Integers], None] | None
    check: Callable[[Arrays, Arrays, Integers], object] | None
    tried: set[tuple[int, ...]] = field(default_factory=set)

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
            "state", "State before every sample of the buffers that have none of their own.", (*STATES,)
        )
        return ([common] if None in own else []) + [axis for axis in own if axis]

    def state_column(self, name: str) -> str:
        return "state" if self.operands[name].state is None else f"{name}_state"

    def plan(self, point: Point) -> Plan:
        parameters = {name: point.values[name] for name in self.parameters}
        sizes = self._sizes(point, parameters)
        threads = range(point.threads)
        integers = [{**sizes, **parameters, "thread": thread, "threads": point.threads} for thread in threads]
        shared = {name: point.buffer(size) for name, size in sizes.items() if self.operands[name].shared}
        buffers = [
            {name: shared.get(name) or point.buffer(size, thread) for name, size in sizes.items()}
            for thread in threads
        ]
        placements = [
            Placed(buffer, point.values[self.state_column(name)], thread)
            for thread in threads
            for name, buffer in buffers[thread].items()
        ]
        timed = Phase(
            [self._step(point.case, buffers[thread], integers[thread]) for thread in threads], timed=True
        )

        def prepare() -> None:
            for thread in {0, point.threads - 1}:
                self._try(point.case, integers[thread])
            for thread in threads:
                self._fill(
                    {name: buffer.array() for name, buffer in buffers[thread].items()}, integers[thread]
                )

        return Plan(
            [*state_phases(point, placements), timed],
            prepare=prepare,
            cpus=state_cpus(point, placements),
            columns={"size_bytes": sum(sizes.values()), "isa": "as-built"},
            host_bytes=sum(sizes.values()) * (2 if self.check else 1),
        )

    def _sizes(self, point: Point, parameters: Integers) -> dict[str, int]:
        own = {name: each.own_size(name, parameters) for name, each in self.operands.items()}
        sharing, fixed = list(own.values()).count(None), sum(size or 0 for size in own.values())
        share = (point.size - fixed) // sharing // point.line * point.line if sharing else 0
        if sharing and share <= 0:
            least = format_size(fixed + sharing * point.line)
            raise BadInput(f"--size covers all {len(own)} buffers, and is too small: give at least {least}")
        return {name: size or share for name, size in own.items()}

    def _step(self, function: str, buffers: Mapping[str, Buffer], n: Integers) -> Step:
        moved = _work("bytes", self.bytes, n) or sum(n[name] for name in buffers)
        ops = _work("flops", self.flops, n) or 1
        return Step(self.library.kernel(function), [*buffers.values()], [*n.values()], moved, ops)

    def _fill(self, memories: Arrays, n: Integers) -> Arrays:
        for seed, (name, operand) in enumerate(self.operands.items()):
            operand.fill(memories[name], seed)
        arrays = {name: operand.view(memories[name]) for name, operand in self.operands.items()}
        if self.fill:
            self.fill(arrays, n)
        return arrays

    def _try(self, function: str, n: Integers) -> None:
        from membench.suite.user.guarded_call import GuardedBuffer, call_once

        address = self.library.address(function)
        if (key := (address, *n.values())) in self.tried:
            return
        guarded = {name: GuardedBuffer(n[name]) for name in self.operands}
        arrays = self._fill({name: buffer.contents for name, buffer in guarded.items()}, n)
        before = {name: array.copy() for name, array in arrays.items()} if self.check else {}
        call_once(function, address, guarded, [*n.values()])
        if self.check and not _passes(self.check(before, arrays, n)):
            given = ", ".join(f"{name}={value}" for name, value in n.items())
            raise CheckFailed(f"{function} failed its check with {given}")
        self.tried.add(key)


def _passes(verdict: object) -> bool:
    """None comes from a check that asserts."""
    return verdict is None or bool(np.all(np.asarray(verdict)))


def _work(name: str, declared: Work | None, n: Integers) -> int:
    if declared is None:
        return 0
    work = declared(n) if callable(declared) else declared
    if not 1 <= work < 1 << 63:
        raise BadInput(f"{name} is {work} for one call: give a positive number")
    return round(work)
