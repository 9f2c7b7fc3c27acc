"""Whether two functions, given the same inputs, left the same results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from membench.kernel.arguments import Arrays
from membench.kernel.operands import FRACTION_BITS, Operand
from membench.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CHUNK = 1 << 20  # elements compared at a time, so that the temporaries stay small


@dataclass(frozen=True)
class Outputs:
    arrays: Arrays
    result: int


def difference(
    found: Outputs, wanted: Outputs, operands: Mapping[str, Operand], tolerance: float | None
) -> str | None:
    """The first one, in words. Without a `tolerance`, each element type has its own."""
    tolerances = {
        name: _usual_tolerance(operand) if tolerance is None else tolerance
        for name, operand in operands.items()
    }
    for name, operand in operands.items():
        if operand.scratch:
            continue
        ours, theirs = found.arrays[name], wanted.arrays[name]
        for start in range(0, ours.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            if (apart := _apart(ours[part], theirs[part], tolerances[name])).size:
                at = start + int(apart[0])
                return f"{name}[{at}] is {ours[at]!s} against {theirs[at]!s}"
    # A result may be a floating-point sum that was cut to an integer.
    loosest = max(tolerances.values())
    ours, theirs = (np.array([outputs.result], np.uint64).view(np.int64) for outputs in (found, wanted))
    if _apart(ours, theirs, loosest).size and not (loosest and abs(found.result - wanted.result) == 1):
        return f"it returns {found.result} against {wanted.result}"
    return None


def _usual_tolerance(operand: Operand) -> float:
    """Half of the digits, which leaves room for sums in another order; none for integers."""
    return 2 ** (-FRACTION_BITS[operand.dtype] / 2) if operand.dtype in FRACTION_BITS else 0


def _apart(ours: NDArray[Any], theirs: NDArray[Any], tolerance: float) -> NDArray[Any]:
    """Indices. An element near zero, the remainder of a cancellation, is judged by the typical one."""
    unequal = np.flatnonzero((ours != theirs) & ((ours == ours) | (theirs == theirs)))  # NaN equals NaN
    if not (tolerance and unequal.size):
        return unequal
    typical = np.median(np.nan_to_num(np.abs(theirs.astype(float)), posinf=0))
    found, wanted = ours[unequal].astype(float), theirs[unequal].astype(float)
    with np.errstate(invalid="ignore"):
        return unequal[~(np.abs(found - wanted) / np.maximum(np.abs(wanted), typical or 1e-300) <= tolerance)]
