"""The buffers of a user's kernel: what is said about them, and what they are filled with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from membench.engine.axes import Axis, Bytes
from membench.engine.cpu.states import STATES
from membench.errors import BadInput
from membench.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The kernel's integers by name: its buffers' sizes, its parameters, `thread` and `threads`.
Integers = Mapping[str, int]

ELEMENT_BYTES = {
    **{f"{kind}{bits}": bits // 8 for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{"bfloat16": 2, "float16": 2, "float32": 4, "float64": 8},
}
_RANDOM_ELEMENTS = 65_521  # a prime, so that the contents do not repeat with the rows of a matrix


@dataclass(frozen=True)
class Operand:
    """One buffer of a kernel.

    `size` is bytes, text such as "1MiB", or a function of the parameters; without it the buffer takes
    an equal share of --size. `state` is one or several of STATES; without it the buffer follows --state.
    With a `dtype` it holds random numbers, and otherwise zeros. Unless `shared`, each thread has one.
    """

    size: int | str | Callable[[Integers], int] | None = None
    state: str | Sequence[str] | None = None
    dtype: str | None = None
    shared: bool = False

    def __post_init__(self) -> None:
        if self.dtype is not None and self.dtype not in ELEMENT_BYTES:
            raise BadInput(f"{self.dtype!r} is not an element type: choose from {', '.join(ELEMENT_BYTES)}")

    def own_size(self, name: str, parameters: Integers) -> int | None:
        if self.size is None:
            return None
        sizes = Bytes(f"buffer {name}", "", ()).parse(
            self.size(parameters) if callable(self.size) else self.size
        )
        if len(sizes) > 1:
            raise BadInput(f"buffer {name} has several sizes: give it one, or none and sweep --size")
        if self.dtype and sizes[0] % ELEMENT_BYTES[self.dtype]:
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

    def view(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        if self.dtype == "bfloat16":
            import ml_dtypes

            return memory.view(ml_dtypes.bfloat16)
        return memory.view(self.dtype or "uint8")

    def fill(self, memory: NDArray[np.uint8], seed: int) -> None:
        """Floating-point numbers from 0.5 to 1.5, far from the slow subnormals, or integers from 1 to 100."""
        elements = self.view(memory)
        if self.dtype is None:
            elements[:] = 0
            return
        random = np.random.default_rng(seed).random(min(elements.size, _RANDOM_ELEMENTS))
        block = (0.5 + random if "float" in self.dtype else 1 + 100 * random).astype(elements.dtype)
        whole = elements.size - elements.size % block.size
        elements[:whole].reshape(-1, block.size)[:] = block
        elements[whole:] = block[: elements.size - whole]
