"""Kernels from outside the built library: sources compiled on demand, and other shared libraries."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence
from pathlib import Path

from membench.declare.compiling import Recipe, built, cache_folder, file_version, flag_words, require_file
from membench.declare.steps import Address, Function
from membench.errors import BadInput
from membench.native_library import source_dir

_loaded_versions: dict[Path, tuple[int, int, int]] = {}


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
        address = self.dependency(name)
        # The loader also searches a library's dependencies, where `read` or `step` would be found.
        if not address or _file_holding(address) != self.binary():
            raise BadInput(f"{self.path} exports no function {name!r}: define it with MB_KERNEL({name})")
        return address

    def dependency(self, name: str) -> int:
        """The address of a function in it or in a library that it needs; 0 if there is none."""
        try:
            return ctypes.cast(self.load()[name], ctypes.c_void_p).value or 0
        except (AttributeError, TypeError):
            return 0

    def load(self) -> ctypes.CDLL:
        return _load(self.binary())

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
        return built(Recipe(self.path, self.flags))[0]

    def command(self) -> list[str]:
        """The compiler and its flags."""
        return Recipe(self.path, self.flags).link_command([self.path])


def notice_edits() -> None:
    """Called before a run, so that a source edited since the last one is compiled again."""
    built.cache_clear()
    _load.cache_clear()


@functools.cache
def _load(path: Path) -> ctypes.CDLL:
    # The loader would hand back the code that it has. A cached build is named by its contents.
    version = file_version(path)
    if path.parent != cache_folder().resolve() and _loaded_versions.get(path, version) != version:
        raise BadInput(f"{path} has changed since this process loaded it: restart Python")
    try:
        loaded = ctypes.CDLL(str(path), mode=os.RTLD_NOW | os.RTLD_LOCAL)
    except OSError as error:
        raise BadInput(
            f"{error}: it must be a shared library for this machine, and the libraries that it needs must be "
            "in its run path (link with -Wl,-rpath,FOLDER) or in LD_LIBRARY_PATH"
        ) from None
    _loaded_versions[path] = version
    return loaded


def _file_holding(address: int) -> Path:
    info = (ctypes.c_char_p * 4)()  # Dl_info, whose first member is the file's name
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    return Path(os.fsdecode(info[0] or b"")).resolve()
