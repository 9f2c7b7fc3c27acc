"""The what-ifs worth timing: the same code, with one thing about its memory or its inputs changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from membench.declare.site import Point
from membench.declare.steps import Step
from membench.kernel.calls import Call
from membench.kernel.explain.patterns import LINE, MISSES, crosses_line, steers
from membench.kernel.explain.trace import Trace
from membench.lazy import pd

_TLB_PAGES = 48  # which the first-level TLB of any core holds
_LEAST_BRANCH_SHARE = 0.05
_STREAMED_BYTES_PER_NS = (1, 200)  # of one thread; a kernel outside this range does not stream its buffer


@dataclass(frozen=True)
class WhatIf:
    cause: str
    words: str
    buffers: Sequence[str] = ()
    is_part: bool = False  # it takes one of the buffers that another what-if takes together
    operands: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # changed fields, by buffer
    arguments: Mapping[str, Any] = field(default_factory=dict)
    folds: Mapping[str, int] = field(default_factory=dict)  # by buffer, the bytes that all of it maps to
    start: Sequence[Step] = ()

    @property
    def name(self) -> str:
        return f"{self.cause} of {self.buffers[0]}" if self.is_part else self.cause

    def call(self, point: Point, as_is: Call) -> Call:
        given = as_is.arguments.operands
        operands = {name: replace(given[name], **self.operands.get(name, {})) for name in given}
        arguments = replace(as_is.arguments, operands=operands, **self.arguments)
        team = as_is.team and self.cause != "false-sharing"
        call = Call(point, as_is.version, arguments, team, {"source": self.name}, self.start)
        parts = {memories[name]: size for memories in call.memories for name, size in self.folds.items()}
        call.each_round = [Step("fold", [part], [part.size, size]) for part, size in parts.items()]
        return call


class Gain(NamedTuple):
    what_if: WhatIf
    ratio: float
    low: float
    high: float

    @property
    def share(self) -> float:
        """Of the time, which the what-if saves; none unless its interval shows a saving."""
        return 1 - 1 / self.ratio if self.low > 1 else 0

    def __str__(self) -> str:
        return f"{self.ratio:.2f} times as fast ({self.low:.2f} to {self.high:.2f})"


def what_ifs(
    call: Call, ns: float, is_huge: bool, trace: Trace | None, patterns: pd.DataFrame
) -> list[WhatIf]:
    """The likeliest to matter come first. `call` has been made, took `ns`, and may have had huge pages."""
    shares = patterns.groupby("cause")["share"].sum()
    shares["tlb"] = shares.filter(MISSES).sum() / 2
    chosen = [*_cached(call, ns, trace, patterns), *_unshared(call, patterns)]
    if trace:
        chosen += _aligned(call, trace.accesses)
    if not trace or shares.get("branch-misses", 0) > _LEAST_BRANCH_SHARE:
        chosen += _repeated(call)
    if call.arguments.total_bytes > _TLB_PAGES * call.point.machine.page_bytes and not is_huge:
        chosen.append(WhatIf("tlb", "With huge pages", arguments={"pages": "huge"}))
    if not trace or "subnormals" in shares:
        shares["subnormals"] = 1  # the model has no cost for them
        chosen.append(WhatIf("subnormals", "With flush-to-zero", start=[Step("flush_to_zero")]))
    return sorted(chosen, key=lambda each: (each.is_part, -shares.get(each.cause, 0)))


def _cached(call: Call, ns: float, trace: Trace | None, patterns: pd.DataFrame) -> Iterator[WhatIf]:
    """Buffers whose misses have one cause are cached together. One that is too large for L2 is folded."""
    sizes, states, room = call.arguments.sizes, call.arguments.states, call.point.l2 // 4
    # Folding must not change the work: not break what was built, nor let a store steer a later branch.
    foldable = [n for n in sizes if call.is_drawn(n) and (n not in call.changed or not steers(trace, n))]
    groups: dict[str, list[str]] = {}
    for name, size in sizes.items():
        is_cached = states[name] == "warm" and call.arguments.total_bytes <= 2 * room
        if is_cached or not (size <= 2 * room or name in foldable):
            continue
        causes = patterns["cause"][(patterns["buffer"] == name) & patterns["cause"].isin(MISSES)].mode()
        if not trace:
            streams = _STREAMED_BYTES_PER_NS[0] < size / ns / call.point.threads < _STREAMED_BYTES_PER_NS[1]
            causes = pd.Series(["memory-bandwidth" if streams else "memory-latency"])
        for cause in causes.head(1):
            groups.setdefault(cause, []).append(name)
    page = call.point.machine.page_bytes
    for cause, group in groups.items():
        for names in [group, *([name] for name in group if len(group) > 1)]:
            each = max(room // len(names) // page, 1) * page
            yield WhatIf(
                cause,
                f"With {_listed(names)} held in the cache",
                names,
                is_part=names is not group,
                arguments={"states": {**states, **dict.fromkeys(names, "warm")}},
                folds={name: each for name in names if sizes[name] > 2 * each and name in foldable},
            )


def _repeated(call: Call) -> Iterator[WhatIf]:
    """A predictor learns only some thousand outcomes, so an input that is only read repeats every page."""
    operands, page = call.arguments.operands, call.point.machine.page_bytes
    names = [name for name, each in operands.items() if (each.dtype or each.fresh) and call.is_drawn(name)]
    if names:
        yield WhatIf(
            "branch-misses",
            "With inputs that repeat, which the predictor learns",
            operands={name: {"restore": True, "fresh": False, "keep": False} for name in names},
            folds={n: page for n in names if call.arguments.sizes[n] > 2 * page and n not in call.changed},
        )


def _aligned(call: Call, accesses: pd.DataFrame) -> Iterator[WhatIf]:
    """Moves each buffer that has a place at which few of its accesses would cross a line."""
    offsets = {}
    for name, operand in call.arguments.operands.items():
        own = accesses[accesses["buffer"] == name]
        crossing = [crosses_line(own["offset"] + at, own["width"]).sum() for at in range(LINE)]
        best = min(range(0, LINE, operand.element_bytes), key=crossing.__getitem__)
        if crossing[best] < crosses_line(own["address"], own["width"]).sum() / 4:
            offsets[name] = {"offset": best}
    if offsets:
        moved = " and ".join(f"`{name}` at offset={each['offset']}" for name, each in offsets.items())
        yield WhatIf("split-lines", f"With {moved}", [*offsets], operands=offsets)


def _unshared(call: Call, patterns: pd.DataFrame) -> Iterator[WhatIf]:
    """Only where the threads tell each other nothing through these buffers."""
    shared = patterns[patterns["cause"] == "false-sharing"]
    names = list(shared["buffer"].unique())
    is_ours = names and all(name and call.is_drawn(name) for name in names)
    if is_ours and len(call.callers) > 1 and not shared["same_bytes"].any():
        given = call.arguments.operands
        operands = {n: {"shared": n not in names and (call.team or given[n].shared)} for n in given}
        words = f"With a copy of {_listed(names)} for each thread"
        yield WhatIf("false-sharing", words, names, operands=operands)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
