"""The what-ifs worth timing: the same code, with one thing about its memory or its inputs changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from membench.declare import Point, Step
from membench.kernel.calls import Call
from membench.kernel.explain.patterns import LINE, MISSES, crosses_line, steers
from membench.kernel.explain.trace import Trace
from membench.lazy import pd

_TLB_PAGES = 48  # which the first-level TLB of any core holds
_LEAST_BRANCH_SHARE = 0.05
_STREAMED_BYTES_PER_NS = (1, 200)  # of one thread; a kernel outside this range does not stream its buffer


class WhatIf(NamedTuple):
    cause: str
    words: str
    operands: Mapping[str, Mapping[str, Any]] = {}  # the buffers that it is about, with their changed fields
    arguments: Mapping[str, Any] = {}
    folds: Mapping[str, int] = {}  # by buffer, the bytes that all of it maps to
    start: Sequence[Step] = ()

    def call(self, point: Point, as_is: Call) -> Call:
        given = as_is.arguments.operands
        operands = {name: replace(given[name], **self.operands.get(name, {})) for name in given}
        arguments = replace(as_is.arguments, operands=operands, **self.arguments)
        call = Call(point, as_is.version, arguments, as_is.team, {"source": self.cause}, self.start)
        parts = {memories[name]: size for memories in call.memories for name, size in self.folds.items()}
        call.each_round = [Step("fold", [part], [part.size, size]) for part, size in parts.items()]
        return call


def what_ifs(call: Call, first: pd.Series, trace: Trace | None, patterns: pd.DataFrame) -> list[WhatIf]:
    """The likeliest to matter come first. `call` has been made, and `first` is its row of a summary."""
    shares = patterns.groupby("cause")["share"].sum()
    shares["tlb"] = shares.filter(MISSES).sum() / 2
    chosen = [*_cached(call, first["value"], trace, patterns), *(_aligned(call, trace) if trace else ())]
    if not trace or shares.get("branch-misses", 0) > _LEAST_BRANCH_SHARE:
        chosen += _repeated(call)
    if call.arguments.total_bytes > _TLB_PAGES * call.point.machine.page_bytes and first["huge_share"] < 0.5:
        chosen.append(WhatIf("tlb", "With huge pages", arguments={"pages": "huge"}))
    if not trace or "subnormals" in shares:
        shares["subnormals"] = 1  # the model has no cost for them
        chosen.append(WhatIf("subnormals", "With flush-to-zero", start=[Step("flush_to_zero")]))
    return sorted(chosen, key=lambda each: -shares.get(each.cause, 0))


def _cached(call: Call, ns: float, trace: Trace | None, patterns: pd.DataFrame) -> Iterator[WhatIf]:
    """Buffers whose misses have one cause are cached together. One that is too large for L2 is folded."""
    sizes, states, room = call.arguments.sizes, call.arguments.states, call.point.l2 // 4
    # Folding must not change the work: not break what was built, nor let a store steer a later branch.
    foldable = [n for n in sizes if call.is_drawn(n) and not (n in call.changed and steers(trace, n))]
    groups: dict[str, list[str]] = {}
    for name, size in sizes.items():
        is_cached = states[name] == "warm" and call.arguments.total_bytes <= 2 * room
        seen = patterns["cause"][(patterns["buffer"] == name) & patterns["cause"].isin(MISSES)].mode()
        streams = _STREAMED_BYTES_PER_NS[0] < size / ns / call.point.threads < _STREAMED_BYTES_PER_NS[1]
        causes = list(seen) if trace else ["memory-bandwidth" if streams else "memory-latency"]
        if causes and not is_cached and (size <= 2 * room or name in foldable):
            groups.setdefault(causes[0], []).append(name)
    for cause, names in groups.items():
        each = max(room // len(names) // call.point.machine.page_bytes, 1) * call.point.machine.page_bytes
        words = f"With {', '.join(f'`{name}`' for name in names)} held in the cache"
        warm = {"states": {**states, **dict.fromkeys(names, "warm")}}
        folds = {name: each for name in names if sizes[name] > 2 * each and name in foldable}
        yield WhatIf(cause, words, {name: {} for name in names}, warm, folds)


def _repeated(call: Call) -> Iterator[WhatIf]:
    """A predictor learns only some thousand outcomes, so an input that is only read repeats every page."""
    operands, page = call.arguments.operands, call.point.machine.page_bytes
    if names := [name for name, each in operands.items() if each.dtype and call.is_drawn(name)]:
        restored = {name: {"restore": True, "fresh": False, "keep": False} for name in names}
        folds = {n: page for n in names if call.arguments.sizes[n] > 2 * page and n not in call.changed}
        yield WhatIf("branch-misses", "With inputs that repeat, and so are learnt", restored, folds=folds)


def _aligned(call: Call, trace: Trace) -> Iterator[WhatIf]:
    """Moves each buffer that has a place at which few of its accesses would cross a line."""
    offsets = {}
    for name, operand in call.arguments.operands.items():
        own = trace.accesses[trace.accesses["buffer"] == name]
        crossing = [crosses_line(own["offset"] + at, own["width"]).sum() for at in range(LINE)]
        best = min(range(0, LINE, operand.element_bytes), key=crossing.__getitem__)
        if crossing[best] < crosses_line(own["address"], own["width"]).sum() / 4:
            offsets[name] = {"offset": best}
    if offsets:
        moved = " and ".join(f"`{name}` at offset={each['offset']}" for name, each in offsets.items())
        yield WhatIf("split-lines", f"With {moved}", offsets)
