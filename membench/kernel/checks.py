"""Untimed calls of a user's kernel, which show what it changes, and whether its outputs are right."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from membench.declare.steps import Function, Phase, Run, Step
from membench.errors import BadInput, CheckFailed, Crashed
from membench.kernel.arguments import Arguments, Arrays
from membench.kernel.calls import Call
from membench.kernel.operands import Integers
from membench.kernel.outputs import Outputs, difference
from membench.lazy import np
from membench.native_library import library

Check = Callable[[Arrays, Arrays, Integers], object]

_BAIT, _NEAR_BAIT = 0x3A17_7000_0000, 1 << 20  # unmapped as an address, and huge as a count of 32 or 64 bits
_BRIEF_SECONDS = 0.5  # a call that takes longer may be waiting for other threads


@dataclass(frozen=True)
class Checks:
    """The user's `check` of each call, and the comparison of two versions' outputs."""

    check: Check | None
    compares_outputs: bool
    tolerance: float | None
    _first_digests: dict[Hashable, int] = field(default_factory=dict)
    _starts_threads: dict[Hashable, bool] = field(default_factory=dict)

    def forget(self) -> None:
        """Before a run, whose code and inputs may differ from the last one's."""
        self._first_digests.clear()
        self._starts_threads.clear()

    def starts_threads(self, run: Run, call: Call) -> bool:
        """Whether a team's kernel does, so that it needs only one caller."""
        if call.key not in self._starts_threads:
            try:
                self._starts_threads[call.key] = _starts_threads(run, call, 1, _BRIEF_SECONDS)
            except Crashed:  # a fault of its own shows again
                self._starts_threads[call.key] = _starts_threads(run, call, len(call.callers), None)
        return self._starts_threads[call.key]

    def divides_work(self, run: Run, call: Call) -> bool:
        """Whether a team's kernel does other work as its last member than as its first."""
        first, last = (call.callers[0],), (call.callers[-1],)
        *_, again = (self._outputs(run, call, threads, 0, False) for threads in (first, last, first))
        digests = {self._first_digests[call.key, threads, 0] for threads in (first, last)}
        return again.is_as_at_first and len(digests) > 1

    def examine(
        self,
        run: Run,
        calls: Sequence[Call],
        baselines: Mapping[Call, Call],
        first_values: Mapping[Call, Call],
    ) -> dict[Call, set[str]]:
        """Gives each call's warnings. Raises if one fails its check, or disagrees with its baseline.

        A team's threads call together. Otherwise the first and the last thread each call alone.
        """
        warnings: dict[Call, set[str]] = {call: set() for call in calls}
        shown = set()
        callers, count = calls[0].callers, len(calls[0].arguments.inputs)
        groups = [tuple(callers)] if calls[0].team else [(t,) for t in sorted({callers[0], callers[-1]})]
        for threads in groups:
            for index in range(count):
                outputs = {}
                for call in [*first_values.values(), *calls]:
                    outputs[call] = self._outputs(run, call, threads, index, call in warnings)
                before = calls[0].fill(calls[0].arguments.inputs[index])[threads[0]]
                has_input = not before or any(each[:64].any() or each.any() for each in before.values())
                for call, other in [*baselines.items(), *first_values.items()]:
                    ours, theirs = outputs[call], outputs[other]
                    if ours.changed or theirs.changed or (ours.has_result and has_input):
                        shown.add(call)
                    # Two that both keep a state have not been called equally often.
                    if ours.is_as_at_first or theirs.is_as_at_first:
                        found = difference(ours, theirs, before, call.arguments.operands, self.tolerance)
                        if found and other is baselines.get(call):
                            is_later = not (ours.is_as_at_first and theirs.is_as_at_first)
                            raise CheckFailed(_disagreement(call, other, threads[0], found, is_later))
                        warnings[call] |= {"outputs-differ"} if found else set()
        for call in {*baselines, *first_values} - shown:
            warnings[call].add("outputs-unchecked")
        return warnings

    def _outputs(self, run: Run, call: Call, threads: Sequence[int], index: int, is_timed: bool) -> Outputs:
        arguments, key = call.arguments.inputs[index], (call.key, threads, index)
        arrays = call.fill(arguments)[0 if call.team else threads[0]]
        before = {name: array.copy() for name, array in arrays.items() if self.check and is_timed}
        digests = _digests(arrays)
        steps = {thread: step for thread, step in enumerate(call.steps_with(arguments)) if thread in threads}
        fraction_bits, returned = 0, np.empty(0)
        if call.process.command:  # a Python function, whose result comes in a file
            checked = Function(call.function.library, f"{call.function.name} checked")
            call.changes_objects = bool(call.ask(run, replace(steps[0], kernel=checked))[0])
            result, returned = 0, np.load(checked.library.binary() / "result.npy")
        elif index or key in self._first_digests:
            phase, fraction_bits = Phase(steps), call.version.fraction_bits
            result = int(run(call.process, [phase])[phase, threads[0]].result[0])
        else:
            result, fraction_bits = _first_call(run, call, steps), call.version.fraction_bits
        digests = dict(_digests(arrays).items() - digests.items())
        changed = {name: arrays[name].copy() for name in digests}
        call.changed |= changed.keys()
        if self.check and is_timed and not _passes(self.check(before, arrays, arguments.named(threads[0]))):
            raise CheckFailed(f"{call.version.title} failed its check with {_given(arguments, threads[0])}")
        digest = hash((result, returned.tobytes(), frozenset(digests.items())))
        is_as_at_first = self._first_digests.setdefault(key, digest) == digest
        return Outputs(changed, result, fraction_bits, is_as_at_first, returned)


def stores_to(run: Run, call: Call, name: str) -> bool:
    """Even if it stores what was there already. The process that is asked is used for nothing else."""
    call = call.apart(f"stores to {name}")
    call.begin_round(run, 0)
    part, process = call.memories[0][name], call.process
    call.fill()
    steps = call.steps_with(call.arguments.inputs[0])
    try:
        run(
            process,
            [Phase([Step("forbid_stores", [part], [part.size])]), Phase(steps if call.team else steps[:1])],
        )
    except Crashed as crash:
        if not 0 <= crash.address - part.address < part.size:
            raise
        return True
    return False


def _thread_counts() -> tuple[Phase, Phase]:
    """To go before and after a call, in the same job: between jobs, stopping a process wakes its threads."""
    return Phase([Step("count_threads_before")]), Phase([Step("count_threads_after")])


def _first_call(run: Run, call: Call, steps: Mapping[int, Step]) -> int:
    """Catches a function with another signature, and threads that were not expected."""
    before, after = _thread_counts()
    phase = Phase({thread: replace(step, kernel="call_baited") for thread, step in steps.items()})
    bait = Phase([Step("set_bait", [call.function], [_BAIT])])
    try:
        timings = run(call.process, [bait, before, phase, after])
    except Crashed as crash:
        if abs(crash.address - _BAIT) < _NEAR_BAIT:
            raise BadInput(
                f"{call.version.title} is not a 'uint64_t f(const mb_args *)': time it with --call, "
                "or wrap it in an MB_KERNEL that passes it args->p and args->n"
            ) from None
        raise
    if not call.team and timings[after, 0].result[0] > timings[before, 0].result[0]:
        raise BadInput(
            f"{call.version.title} uses threads of its own, which need CPUs: "
            "add --team, with --threads or --cpus, or tell its library to use one"
        )
    return int(timings[phase, min(steps)].result[0])


def _starts_threads(run: Run, call: Call, callers: int, seconds: float | None) -> bool:
    call.begin_round(run, 0)
    call.fill()
    openmp = Function(call.function.library, "omp_set_num_threads")
    two_threads = Phase([Step("set_openmp_threads", [openmp], [2])] * callers)
    calling = Phase(call.steps_with(call.arguments.inputs[0])[:callers])
    before, after = _thread_counts()
    timings = run(call.process, [two_threads, before, calling, after], seconds)
    return bool(timings[after, 0].result[0] > call.set_up.threads_before)


def _disagreement(call: Call, baseline: Call, thread: int, found: str, is_later: bool) -> str:
    pair = f"the outputs of {call.version.title} and {baseline.version.title}"
    when = "agreed at first, and differ in a later call" if is_later else "differ"
    return (
        f"{pair} {when} with {_given(call.arguments, thread)}: {found}. "
        "If they may, give a wider --tolerance, --tolerance none, or that buffer the word scratch"
    )


def _given(arguments: Arguments, thread: int) -> str:
    return ", ".join(f"{name}={value}" for name, value in arguments.named(thread).items())


def _digests(arrays: Arrays) -> dict[str, int]:
    digest = library().mb_digest
    digest.restype = ctypes.c_uint64
    return {name: digest(array.ctypes, ctypes.c_int64(array.nbytes)) for name, array in arrays.items()}


def _passes(verdict: object) -> bool:
    """None comes from a check that asserts."""
    return verdict is None or bool(np.all(np.asarray(verdict)))
