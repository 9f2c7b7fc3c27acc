"""Python functions as versions of a kernel. Each is pickled, and called by an interpreter of its own."""

from __future__ import annotations

import ctypes
import pickle
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from membench.errors import BadInput
from membench.kernel.operands import ELEMENT_BYTES, Operand
from membench.lazy import np

_PAGE_BYTES = 4096


@dataclass(frozen=True)
class PythonFile:
    """Stands in for a KernelFile, and for its one build. Its host finds the pickle in `folder`."""

    folder: Path
    functions: Sequence[str]
    name, path, is_source = "python", Path("python"), False

    @classmethod
    def written(
        cls, folder: Path, functions: Mapping[str, Any], arguments: Sequence[Any], keep: bool
    ) -> tuple[PythonFile, dict[str, Operand]]:
        """Also gives the buffers that stand for the arrays among the `arguments`."""
        import cloudpickle

        for name, function in functions.items():
            if not (
                callable(function) and isinstance(name, str) and re.fullmatch(r"[^,\s]([^,]*[^,\s])?", name)
            ):
                raise BadInput(
                    f"cannot time {name!r}: give a function, or a dict of names without commas to them"
                )
        operands, views = _buffers(arguments, keep)
        others = [None if at in views else argument for at, argument in enumerate(arguments)]
        try:
            call = cloudpickle.dumps(([*functions.values()], others, views, keep))
        except Exception as error:
            raise BadInput(
                f"the function runs in another process, and cannot be sent there ({error}): "
                "let it make that object itself, or import it from a module"
            ) from None
        (folder / "call").write_bytes(pickle.dumps(sys.path) + call)
        return cls(folder, tuple(functions)), operands

    @property
    def interpreter(self) -> tuple[str, ...]:
        return sys.executable, "-P", str(Path(__file__).with_name("python_host.py")), str(self.folder)

    def symbol(self, function: str) -> str:
        return str(self.functions.index(function))

    def builds(self, macros: Mapping[str, object], shifted: bool) -> list[PythonFile]:
        return [self]

    def binary(self) -> Path:
        return self.folder


def _buffers(arguments: Sequence[Any], keep: bool) -> tuple[dict[str, Operand], dict[int, Any]]:
    """Arrays keep their strides and their place in a page. Those that overlap share a buffer."""
    arrays = {
        at: array
        for at, array in enumerate(arguments)
        if type(array) in (np.ndarray, np.memmap) and array.size and not array.dtype.hasobject
    }
    spans: list[tuple[int, int, list[int]]] = []
    for (start, end), at in sorted((_bounds(array), at) for at, array in arrays.items()):
        if spans and start < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]), [*spans[-1][2], at])
        else:
            spans.append((start, end, [at]))
    operands, views = {}, {}
    for slot, (start, end, members) in enumerate(sorted(spans, key=lambda span: min(span[2]))):
        dtype = arrays[members[0]].dtype
        is_known = dtype.name in ELEMENT_BYTES and dtype.isnative and (end - start) % dtype.itemsize == 0
        operands[f"argument{min(members) + 1}"] = Operand(
            dtype=dtype.name if is_known else None,
            offset=start % _PAGE_BYTES,
            keep=keep,
            files=[np.ctypeslib.as_array((ctypes.c_uint8 * (end - start)).from_address(start))],
        )
        for at in members:
            layout = {name: getattr(arrays[at], name) for name in ("shape", "dtype", "strides")}
            views[at] = slot, end - start, layout | {"offset": arrays[at].ctypes.data - start}
    return operands, views


def _bounds(array: Any) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize
