"""The buffers of a user's kernel: what is said about them, and what they are filled with."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from membench.declare.axes import Axis, Bytes
from membench.declare.states import STATES
from membench.declare.steps import Memory, Step
from membench.errors import BadInput
from membench.lazy import np
from membench.native_library import library

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The kernel's integers by name: its buffers' sizes, its parameters, `thread` and `threads`; and its macros.
Integers = Mapping[str, Any]

ELEMENT_BYTES = {
    **{f"{kind}{bits}": bits // 8 for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{"bfloat16": 2, "float16": 2, "float32": 4, "float64": 8},
}
FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}
_USUAL_INTEGERS = (1, 100)
_OFFSET_LIMIT = 4096  # the smallest page


class _Draw(NamedTuple):
    """Random elements, as mb_fill_random in native/kernels/inputs.c takes them."""

    least: int
    span: int
    knee: int = 0


@dataclass(frozen=True)
class Operand:
    """One buffer of a kernel.

    `size` is bytes, text such as "1MiB", or a function of the parameters; without it the buffer takes
    an equal share of --size. `state` is one or several of STATES; without it the buffer follows --state.
    With a `dtype` it holds random numbers, and otherwise zeros. Unless `shared`, each thread has one.

    Before every sample, `restore` puts its first contents back, and `fresh` draws new ones. Integers are
    valid element indices into the buffer named by `index`, or lie in `range`, both ends included.
    It starts `offset` bytes past a page boundary. Paired functions may leave a `scratch` buffer different.
    """

    size: int | str | Callable[[Integers], int] | None = None
    state: str | Sequence[str] | None = None
    dtype: str | None = None
    shared: bool = False
    restore: bool = False
    fresh: bool = False
    index: str | None = None
    range: tuple[int, int] | None = None
    offset: int | None = None
    scratch: bool = False

    def __post_init__(self) -> None:
        if self.dtype is not None and self.dtype not in ELEMENT_BYTES:
            raise BadInput(f"{self.dtype!r} is not an element type: choose from {', '.join(ELEMENT_BYTES)}")
        if self.restore and self.fresh:
            raise BadInput("restore keeps the contents and fresh replaces them: give one")
        if self.index is not None and self.range is not None:
            raise BadInput("index and range both say which integers to draw: give one")
        if (self.index is not None or self.range is not None) and "int" not in (self.dtype or ""):
            raise BadInput("index and range draw integers: give an integer type too, such as uint32")
        if self.range is not None:
            self._integers(*self.range)
        if self.offset is not None and not 0 <= self.offset < _OFFSET_LIMIT:
            raise BadInput(f"the offset {self.offset} is not within a page: give 0 to {_OFFSET_LIMIT - 1}")

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype or "uint8"]

    @property
    def is_renewed(self) -> bool:
        return self.restore or self.fresh

    def own_size(self, name: str, parameters: Integers) -> int | None:
        if self.size is None:
            return None
        sizes = Bytes(f"buffer {name}", "", ()).parse(
            self.size(parameters) if callable(self.size) else self.size
        )
        if len(sizes) > 1:
            raise BadInput(f"buffer {name} has several sizes: give it one, or none and sweep --size")
        if sizes[0] % self.element_bytes:
            raise BadInput(
                f"buffer {name}'s {sizes[0]} bytes are not whole {self.dtype} elements: sizes are bytes"
            )
        return sizes[0]

    def state_axis(self, name: str) -> Axis | None:
        if self.state is None:
            return None
        axis = Axis(
            f"{name.replace('_', '-')}-state", f"State of {name} before every sample.", (), None, (*STATES,)
        )
        return replace(axis, default=axis.parse(self.state))

    def indexing(self, elements: int) -> Operand:
        """With its `index` resolved, for a buffer of so many elements."""
        return replace(self, index=None, range=(0, elements - 1))

    def view(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        if self.dtype == "bfloat16":
            import ml_dtypes

            return memory.view(ml_dtypes.bfloat16)
        return memory.view(self.dtype or "uint8")

    def fill(self, memory: NDArray[np.uint8], seed: int) -> None:
        if self.dtype is None and not self.fresh:
            memory[:] = 0
            return
        size, width = ctypes.c_int64(memory.size), ctypes.c_int64(self.element_bytes)
        drawn = (ctypes.c_uint64 * 3)(*self._draw())
        library().mb_fill_random(memory.ctypes, size, width, drawn, ctypes.c_uint64(seed))

    def refresh(self, memory: Memory) -> Step:
        return Step("refresh", [memory], [memory.size, self.element_bytes, *self._draw()], memory.size)

    def _draw(self) -> _Draw:
        """Floating-point numbers from 0.5 to 1.5, far from the slow subnormals; integers; or any bytes."""
        if self.dtype is None:
            return _Draw(0, 256)
        if fraction := FRACTION_BITS.get(self.dtype):
            exponent_of_one = (1 << (8 * self.element_bytes - fraction - 2)) - 1
            return _Draw((exponent_of_one - 1) << fraction, 1 << fraction, 1 << (fraction - 1))
        return self._integers(*(self.range or _USUAL_INTEGERS))

    def _integers(self, least: int, most: int) -> _Draw:
        count = 1 << 8 * self.element_bytes
        lowest = 0 if str(self.dtype).startswith("uint") else -count // 2
        if least > most:
            raise BadInput(f"the range {least}..{most} runs backwards: put the smaller end first")
        if not lowest <= least <= most < lowest + count:
            raise BadInput(f"{self.dtype} cannot hold the numbers from {least} to {most}: give a wider type")
        return _Draw(least, most - least + 1)
