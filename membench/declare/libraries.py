"""Kernels from outside the built library: sources compiled on demand, and other shared libraries."""

import ctypes
import functools
import os
from collections.abc import Sequence
from pathlib import Path

from membench.declare.compiling import Recipe, built, flag_words, objects, require_file
from membench.declare.steps import Address, Function
from membench.errors import BadInput
from membench.native_library import source_dir

_load = functools.cache(ctypes.CDLL)


class SharedLibrary:
    """A shared library that is loaded when one of its functions is first needed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()

    def kernel(self, name: str) -> Address | Function:
        """For a step: the function `name`, which has the signature in membench.h.

        A user's runs in another process. membench's own adapters share their state with this one.
        """
        if self.path.is_relative_to(source_dir()):
            return lambda: self.address(name)
        return Function(self, name)

    def address(self, name: str) -> int:
        return ctypes.cast(self.load()[name], ctypes.c_void_p).value or 0

    def load(self) -> ctypes.CDLL:
        """Into this process, which is for membench's own adapters only."""
        try:
            return _load(self.binary())
        except OSError as error:
            raise BadInput(f"{error}: put the libraries that it needs in LD_LIBRARY_PATH") from None

    def binary(self) -> Path:
        """The file that is loaded."""
        require_file(self.path)
        return self.path.resolve()


class Source(SharedLibrary):
    """A C or C++ file, compiled against membench.h when one of its functions is first needed.

    `flags` follow the source on the compiler's command line, so they may name libraries too.
    """

    def __init__(self, path: str | os.PathLike[str], flags: str | Sequence[str] = ()) -> None:
        super().__init__(path)
        self.flags = flag_words(flags)

    def binary(self) -> Path:
        return built(Recipe(self.path, self.flags))

    def command(self) -> list[str]:
        """The compiler and its flags."""
        return Recipe(self.path, self.flags).link_command([self.path])


def notice_edits() -> None:
    """Called before a run, so that a source edited since the last one is compiled again."""
    built.cache_clear()
    objects.cache_clear()
