"""What is learnt about a user's kernel from guarded calls, before it is timed."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from membench.errors import BadInput, CheckFailed
from membench.kernel.arguments import Arguments, Arrays
from membench.kernel.builds import Version
from membench.kernel.guarded_call import CallResult, GuardedBuffer, GuardedCall
from membench.kernel.operands import Integers
from membench.kernel.outputs import Outputs, difference
from membench.lazy import np
from membench.schema.units import MiB

Check = Callable[[Arrays, Arrays, Integers], object]

_LEAST_LIMIT_SECONDS, _SLOWEST_BYTES_PER_SECOND = 10, 4 * MiB
_BRIEF_SECONDS = 1.0  # a call that takes longer may be waiting for other threads
_WIDELY_APART, _LEAST_GAP_NS = 2, 1000
_REPEATED_NS = 10e6  # up to here, cold code and caches would weigh on a single call
_LEAST_LOOKS, _MOST_LOOKS, _LOOKED_AT_OFTEN_NS = 3, 10, 50e6  # a busy machine can mislead several looks
_UNCOMPARED = (
    "the paired functions changed no buffer and returned 0, so comparing their outputs showed nothing: "
    "give the buffers an element type, and store or return the result"
)


@dataclass(frozen=True)
class Admission:
    call_ns: int
    input_changed: bool  # so that the timed calls differ widely from one on the first contents


@dataclass(frozen=True)
class Vetting:
    team: bool
    check: Check | None
    compares_outputs: bool
    tolerance: float | None
    call_limit: float | None
    notes: list[str] = field(default_factory=list)
    _admitted: dict[Hashable, Admission] = field(default_factory=dict)
    _starts_threads: dict[Hashable, bool] = field(default_factory=dict)
    _written: dict[Hashable, bool] = field(default_factory=dict)

    def forget(self) -> None:
        """Before a run, whose `fill` and `check` may do other things than the last one's."""
        for learnt in (self.notes, self._admitted, self._starts_threads, self._written):
            learnt.clear()

    def limit_seconds(self, arguments: Arguments) -> float:
        return self.call_limit or _LEAST_LIMIT_SECONDS + arguments.total_bytes // _SLOWEST_BYTES_PER_SECOND

    def starts_threads(self, versions: Sequence[Version], arguments: Arguments) -> bool:
        """Whether one of the versions does, when a single thread calls it."""
        for version in versions:
            if (key := _key(version, arguments)) not in self._starts_threads:
                call, _ = self._guarded(version, arguments, [0])
                self._starts_threads[key] = call.run(_BRIEF_SECONDS).started_threads
        return any(self._starts_threads[_key(version, arguments)] for version in versions)

    def writes(self, version: Version, buffer: str, arguments: Arguments, callers: Sequence[int]) -> bool:
        if (key := (version.address(), buffer, *arguments.sizes.values())) not in self._written:
            call, _ = self._guarded(version, arguments, callers if self.team else [0])
            self._written[key] = call.stores_to(buffer, self.limit_seconds(arguments))
        return self._written[key]

    def admit(
        self, version: Version, baseline: Version | None, arguments: Arguments, callers: Sequence[int]
    ) -> Admission:
        """Raises if the version must not be timed.

        A team's `callers` call it together. Otherwise the first and the last of them each call it alone.
        """
        key = (_key(version, arguments), baseline and baseline.address())
        if key not in self._admitted:
            groups = [callers] if self.team else [[thread] for thread in sorted({callers[0], callers[-1]})]
            tried = [self._try(version, baseline, arguments, group) for group in groups]
            self._admitted[key] = max(tried, key=lambda admission: admission.input_changed)
        return self._admitted[key]

    def _try(
        self, version: Version, baseline: Version | None, arguments: Arguments, callers: Sequence[int]
    ) -> Admission:
        call, arrays = self._guarded(version, arguments, callers)
        before = {name: array.copy() for name, array in arrays.items()} if self.check else {}
        checksums = _checksums(call)
        first = self._completed(version, arguments, call)
        outputs = Outputs(arrays, first.result)
        changed = [name for name, checksum in _checksums(call).items() if checksum != checksums[name]]
        n = arguments.named(callers[0])
        given = ", ".join(f"{name}={value}" for name, value in n.items())
        if self.check and not _passes(self.check(before, arrays, n)):
            raise CheckFailed(f"{version.title} failed its check with {given}")
        if baseline and self.compares_outputs:
            other, its_arrays = self._guarded(baseline, arguments, callers)
            wanted = Outputs(its_arrays, self._completed(baseline, arguments, other).result)
            if found := difference(outputs, wanted, arguments.operands, self.tolerance):
                raise CheckFailed(
                    f"the outputs of {version.title} and {baseline.title} differ with {given}: {found}. "
                    "If they may, give a wider --tolerance, --tolerance none, or that buffer the word scratch"
                )
            if not (changed or outputs.result or _UNCOMPARED in self.notes):
                self.notes.append(_UNCOMPARED)
        renews = any(operand.is_renewed for operand in arguments.operands.values())
        differs = bool(changed) and not renews and self._later_calls_differ(call, first, arguments)
        return Admission(first.time_ns, differs)

    def _guarded(
        self, version: Version, arguments: Arguments, callers: Sequence[int]
    ) -> tuple[GuardedCall, Arrays]:
        buffers = {
            name: GuardedBuffer(size, arguments.operands[name].offset)
            for name, size in arguments.sizes.items()
        }
        slots = [arguments.slots(thread) for thread in callers]
        set_threads = version.builds[0].dependency("omp_set_num_threads") if self.team else 0
        call = GuardedCall(version.title, version.address(), buffers, slots, set_threads)
        return call, _fill(call, arguments)

    def _completed(self, version: Version, arguments: Arguments, call: GuardedCall) -> CallResult:
        """The call, which has returned and was given the threads that it needs."""
        limit = self.limit_seconds(arguments)
        outcome = call.run(limit if self.team else min(limit, _BRIEF_SECONDS))
        if not (outcome.returned or outcome.started_threads or self.team):
            waits = self._returns_in_company(version, arguments)
            _fill(call, arguments)
            outcome = call.run(min(limit, _BRIEF_SECONDS) if waits else limit)
            if waits and not outcome.returned:
                raise BadInput(
                    f"{version.title} returns only when several threads call it together: "
                    "add --team, with --threads or --cpus"
                )
        if outcome.started_threads and not self.team:
            raise BadInput(
                f"{version.title} starts threads of its own, which would all share one CPU: "
                "add --team, with --threads or --cpus"
            )
        if not outcome.returned:
            remedy = "check that its threads can all finish" if self.team else "give --team and --threads"
            raise CheckFailed(
                f"{version.title} did not return within {limit:g} s. "
                f"If it waits for other threads, {remedy}; if it is that slow, raise --call-limit"
            )
        return outcome

    def _returns_in_company(self, version: Version, arguments: Arguments) -> bool:
        """So much sooner that dividing the work cannot be the reason."""
        threads = max(arguments.threads, 2)
        together, _ = self._guarded(version, replace(arguments, threads=threads), range(threads))
        try:
            return together.run(_BRIEF_SECONDS / 3).returned
        except CheckFailed:  # it was not written for this
            return False

    def _later_calls_differ(self, call: GuardedCall, first: CallResult, arguments: Arguments) -> bool:
        """Times it on the contents that it left, and on the first ones. A difference must persist."""
        limit = self.limit_seconds(arguments)
        repeats = 3 if first.time_ns < _REPEATED_NS else 1
        first_ns = later_ns = np.inf
        for _ in range(_MOST_LOOKS if first.time_ns < _LOOKED_AT_OFTEN_NS else _LEAST_LOOKS):
            if not (later := call.run(limit, repeats=repeats)).returned:
                raise CheckFailed(
                    f"{call.title} returned once, but not within {limit:g} s on what that call left behind: "
                    "give the buffers that it changes the word restore"
                )
            later_ns = min(later_ns, later.time_ns)
            _fill(call, arguments)
            first_ns = min(first_ns, call.run(limit, repeats=repeats).time_ns)
            quicker, slower = sorted((first_ns, later_ns))
            if slower < _WIDELY_APART * quicker + _LEAST_GAP_NS:
                return False
        return True


def _key(version: Version, arguments: Arguments) -> Hashable:
    return (version.address(), *arguments.named().values())


def _fill(call: GuardedCall, arguments: Arguments) -> Arrays:
    first_caller = call.callers[0][-2]
    return arguments.fill({name: buffer.contents for name, buffer in call.buffers.items()}, first_caller)


def _checksums(call: GuardedCall) -> dict[str, int]:
    return {name: zlib.crc32(buffer.contents.data) for name, buffer in call.buffers.items()}


def _passes(verdict: object) -> bool:
    """None comes from a check that asserts."""
    return verdict is None or bool(np.all(np.asarray(verdict)))
