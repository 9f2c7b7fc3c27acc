"""The buffers of a user's kernel: what is said about them, and what they are filled with."""

from __future__ import annotations

import ctypes
import glob
import math
import os
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from membench.declare.axes import Axis, Bytes
from membench.declare.states import STATES
from membench.declare.steps import Memory, Step
from membench.errors import BadInput
from membench.lazy import Array, np
from membench.native_library import library

# The kernel's integers by name: its buffers' sizes, its parameters, `thread` and `threads`; and its macros.
Integers = Mapping[str, Any]

ELEMENT_BYTES = {
    **{f"{kind}{bits}": bits // 8 for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{"bfloat16": 2, "float16": 2, "float32": 4, "float64": 8},
}
FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}
_USUAL_INTEGERS, _USUAL_REALS = (1, 100), (0.5, 1.5)  # the second are far from the slow subnormals
_OFFSET_LIMIT = 4096  # the smallest page


@dataclass(frozen=True)
class Operand:
    """One buffer of a kernel.

    `size` is bytes, text such as "1MiB", or a function of the parameters; without it the buffer takes
    an equal share of --size. `state` is one or several of STATES; without it the buffer follows --state.
    With a `dtype` it holds random numbers, and otherwise zeros, or the contents of `file`: a raw or .npy
    file, or a glob whose files take turns. Unless `shared`, each thread has one.

    By default random numbers are drawn anew for every call, and other contents are put back if a call has
    changed them. `fresh` always draws, `restore` always puts back, and `keep` does neither. The numbers are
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
    range: tuple[float, float] | None = None
    offset: int | None = None
    scratch: bool = False
    keep: bool = False
    file: str | os.PathLike[str] | None = None
    files: Sequence[Array] = field(default=(), repr=False, compare=False)  # as read from `file`

    def __post_init__(self) -> None:
        if self.file is not None and not self.files:
            if not (self.size is None and self.index is None and self.range is None):
                raise BadInput("a file gives the size and the contents: leave out the size, index and range")
            files, dtype = _read_files(self.file, self.dtype)
            object.__setattr__(self, "files", files)
            object.__setattr__(self, "dtype", dtype)
        if self.dtype is not None and self.dtype not in ELEMENT_BYTES:
            raise BadInput(f"{self.dtype!r} is not an element type: choose from {', '.join(ELEMENT_BYTES)}")
        if self.restore + self.fresh + self.keep > 1:
            raise BadInput("restore puts the contents back, fresh replaces them, keep leaves them: give one")
        if self.keep and len(self.files) > 1:
            raise BadInput("keep leaves the contents, and a glob replaces them: give one")
        if self.index is not None and self.range is not None:
            raise BadInput("index and range both say which integers to draw: give one")
        if self.index is not None and "int" not in (self.dtype or ""):
            raise BadInput("index draws integers: give an integer type too, such as uint32")
        if self.range is not None and self.dtype is None:
            raise BadInput("range draws numbers: give an element type too, such as uint32 or float32")
        if self.range is not None:
            self._kind()
        if self.offset is not None and not 0 <= self.offset < _OFFSET_LIMIT:
            raise BadInput(f"the offset {self.offset} is not within a page: give 0 to {_OFFSET_LIMIT - 1}")

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype or "uint8"]

    @property
    def has_fixed_contents(self) -> bool:
        return self.restore or self.keep

    @property
    def file_sizes(self) -> list[int]:
        return [contents.size for contents in self.files]

    def own_size(self, name: str, parameters: Integers) -> int | None:
        if self.size is None:
            return max(self.file_sizes, default=None)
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

    def view(self, memory: Array) -> Array:
        if self.dtype == "bfloat16":
            import ml_dtypes

            return memory.view(ml_dtypes.bfloat16)
        return memory.view(self.dtype or "uint8")

    def fill(self, memory: Array, seed: int, index: int = 0) -> None:
        if self.files:
            memory[:] = self.files[index % len(self.files)]
        elif self.dtype is None and not self.fresh:
            memory[:] = 0
        else:
            kind = (ctypes.c_int64 * 4)(*self._kind())
            library().mb_fill_random(memory.ctypes, ctypes.c_int64(memory.size), kind, ctypes.c_uint64(seed))

    def refresh(self, memory: Memory) -> Step:
        return Step("refresh", [memory], [memory.size, *self._kind()], memory.size)

    def _kind(self) -> list[int]:
        """Of its random elements, as mb_fill_random in native/kernels/inputs.c takes it."""
        if self.dtype is None:
            return [1, 0, 0, 256]
        fraction = FRACTION_BITS.get(self.dtype, 0)
        least, most = self.range or (_USUAL_REALS if fraction else _USUAL_INTEGERS)
        if least > most:
            raise BadInput(f"the range {least}..{most} runs backwards: put the smaller end first")
        limits = np.finfo(self.dtype.replace("bfloat16", "float32")) if fraction else np.iinfo(self.dtype)
        kind = float if fraction else int
        if not (kind(limits.min) <= least <= most <= kind(limits.max) and math.isfinite(most - least)):
            raise BadInput(f"{self.dtype} cannot hold the numbers from {least} to {most}: give a wider type")
        if fraction:
            return [
                self.element_bytes,
                fraction,
                *struct.unpack("2q", struct.pack("2d", least, most - least)),
            ]
        if least % 1 or most % 1:
            raise BadInput(f"{self.dtype} holds whole numbers, and {least}..{most} are not: round them")
        return [self.element_bytes, 0, int(least), int(most) - int(least) + 1]


def _read_files(pattern: str | os.PathLike[str], dtype: str | None) -> tuple[list[Array], str | None]:
    """The bytes of a file, or of a glob's in the order of their names, and their element type."""
    name = os.path.expanduser(pattern)
    paths = (
        [name] if os.path.exists(name) else sorted(filter(os.path.isfile, glob.glob(name, recursive=True)))
    )
    files = []
    for path in paths:
        try:
            with open(path, "rb") as file:
                is_npy = path.lower().endswith(".npy")
                array = np.lib.format.read_array(file) if is_npy else np.frombuffer(file.read(), np.uint8)
        except (OSError, ValueError) as error:
            raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
        own = array.dtype.name
        if is_npy and own in ELEMENT_BYTES and (dtype := dtype or own) != own:
            raise BadInput(f"{path} holds {own}, not {dtype}: convert it, or name no type")
        if array.nbytes % ELEMENT_BYTES.get(dtype or "", 1):
            raise BadInput(f"the {array.nbytes} bytes of {path} are not whole {dtype} elements")
        if array.size:
            files.append(
                np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)
            )
    if not files:
        raise BadInput(f"{pattern} is empty" if paths else f"there is no file {pattern}: check the path")
    return files, dtype
