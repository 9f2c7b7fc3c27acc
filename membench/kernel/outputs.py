"""Whether two functions, given the same inputs, left the same results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from membench.kernel.arguments import Arrays
from membench.kernel.operands import FRACTION_BITS, Operand
from membench.lazy import Array, np

_CHUNK = 1 << 20  # elements compared at a time, so that the temporaries stay small


@dataclass(frozen=True)
class Outputs:
    changed: Arrays
    result: int
    fraction_bits: int = 0  # if not 0, the result is the bits of a double that was made from so short a one
    is_as_at_first: bool = True  # the same as in the version's first call
    returned: Any = ()  # by a Python function, if it was an array or a number

    @property
    def has_result(self) -> bool:
        """Whether it returned what a wrong version would not: neither 0, nor an overflow or NaN."""
        word = np.array([self.result], np.uint64).view(np.float64 if self.fraction_bits else np.int64)
        return bool(np.isfinite(self.returned).any() or (self.result and np.isfinite(word).all()))


def difference(
    found: Outputs, wanted: Outputs, before: Arrays, operands: Mapping[str, Operand], tolerance: float | None
) -> str | None:
    """The first one, in words. Without a `tolerance`, each element type has its own."""
    for name, operand in operands.items():
        if operand.scratch or not (name in found.changed or name in wanted.changed):
            continue
        ours, theirs = (outputs.changed.get(name, before[name]) for outputs in (found, wanted))
        allowed = _allowed(FRACTION_BITS.get(operand.dtype or "", 0), tolerance)
        for start in range(0, ours.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            if (apart := _apart(ours[part], theirs[part], allowed)).size:
                at = start + int(apart[0])
                return f"{name}[{at}] is {ours[at]!s} against {theirs[at]!s}"
    ours, theirs = np.asarray(found.returned), np.asarray(wanted.returned)
    if ours.size and theirs.size:
        if ours.shape != theirs.shape:
            return f"it returns the shape {ours.shape} against {theirs.shape}"
        bits = [np.finfo(each.dtype).nmant for each in (ours, theirs) if each.dtype.kind in "fc"]
        if (apart := _apart(ours.ravel(), theirs.ravel(), _allowed(min(bits, default=0), tolerance))).size:
            return f"it returns {ours.flat[apart[0]]} against {theirs.flat[apart[0]]}"
    ours, theirs = (
        np.array([each.result], np.uint64).view(np.float64 if each.fraction_bits else np.int64)
        for each in (found, wanted)
    )
    fraction_bits = min(filter(None, (found.fraction_bits, wanted.fraction_bits)), default=0)
    if _apart(ours, theirs, _allowed(fraction_bits, tolerance)).size:
        return f"it returns {ours[0]} against {theirs[0]}"
    return None


def _allowed(fraction_bits: int, tolerance: float | None) -> float:
    """By default half of the digits, which leaves room for sums in another order; none for integers."""
    if tolerance is not None:
        return tolerance
    return 2 ** (-fraction_bits / 2) if fraction_bits else 0


def _apart(ours: Array, theirs: Array, tolerance: float) -> Array:
    """Indices. An element near zero, the remainder of a cancellation, is judged by the typical one."""
    unequal = np.flatnonzero((ours != theirs) & ((ours == ours) | (theirs == theirs)))  # NaN equals NaN
    if not (tolerance and unequal.size):
        return unequal
    wide = complex if "c" in (ours.dtype.kind, theirs.dtype.kind) else float
    typical = np.median(np.nan_to_num(np.abs(theirs.astype(wide)), posinf=0))
    found, wanted = ours[unequal].astype(wide), theirs[unequal].astype(wide)
    with np.errstate(invalid="ignore"):
        return unequal[~(np.abs(found - wanted) / np.maximum(np.abs(wanted), typical or 1e-300) <= tolerance)]
