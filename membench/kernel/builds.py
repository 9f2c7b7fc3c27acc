"""The files of a user's kernel: their names and functions, and their builds for each value of the macros."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from membench.declare.axes import listed
from membench.declare.libraries import (
    COMPILERS,
    SHIFTS,
    SharedLibrary,
    ShiftedSource,
    Source,
    require_file,
)
from membench.errors import BadInput

# The kernel is compiled on the machine that runs it, so its intrinsics need no further flag.
_FLAGS = "-O3 -march=native"
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(rb"^[ \t]*MB_KERNEL\s*\(\s*(\w+)\s*\)", re.MULTILINE)
_PARALLEL = re.compile(rb"^[ \t]*#[ \t]*pragma[ \t]+omp[ \t]+parallel\b", re.MULTILINE)
_OPENMP_FLAG = re.compile(r"-(f|q|fi)openmp(=.*)?")


@dataclass(frozen=True)
class Version:
    """One function of one file, with one value of each macro."""

    title: str
    function: str
    builds: Sequence[SharedLibrary]  # the same code, at different places in a line
    labels: Mapping[str, str]  # of its rows

    def address(self, turn: int = 0) -> int:
        return self.builds[turn % len(self.builds)].address(self.function)

    def shift(self, turn: int) -> int | None:
        """How many bytes past the start of a line the code is linked; None where it is not moved."""
        return SHIFTS[turn % len(SHIFTS)] if len(self.builds) > 1 else None


@dataclass(frozen=True)
class KernelFile:
    """A source or a shared library. `name` is its value in the column `source`."""

    name: str
    path: Path
    flags: Sequence[str]
    functions: Sequence[str]  # those to time

    @property
    def is_source(self) -> bool:
        return self.path.suffix in COMPILERS

    def builds(self, macros: Mapping[str, object], shifted: bool) -> list[SharedLibrary]:
        """One, or with `shifted` the same code at each place in a line. Nothing is compiled yet."""
        if not self.is_source:
            return [SharedLibrary(self.path)]
        flags = [*self.flags, *(f"-D{name}={value}" for name, value in macros.items())]
        if shifted:
            return [ShiftedSource(self.path, flags, shift) for shift in SHIFTS]
        return [Source(self.path, flags)]

    def describe(self) -> dict[str, Any]:
        """For the sidecar."""
        flags = [flag for flag in self.flags if not flag.startswith(("-DMB_BUFFER_", "-DMB_PARAMETER_"))]
        return {
            "name": self.name,
            "path": str(self.path),
            "sha256": hashlib.sha256(self.path.read_bytes()).hexdigest(),
            "compiler": Source(self.path).command()[0] if self.is_source else None,
            "flags": shlex.join(flags) if self.is_source else None,
        }

    def unchecked_functions(self) -> list[str]:
        """Those whose signature no compiler has compared with membench.h."""
        declared = _declared_kernels(self.path)
        return [name for name in self.functions if name not in declared]

    def lacks_openmp(self) -> bool:
        """Whether the compiler would pass over its parallel regions, which it does without a word."""
        if not (self.is_source and _PARALLEL.search(_code(self.path))):
            return False
        return not any(map(_OPENMP_FLAG.fullmatch, Source(self.path, self.flags).command()))


def kernel_files(
    paths: Sequence[str | os.PathLike[str]],
    functions: str | Sequence[str],
    baseline: str | None,
    flags: str,
    buffers: Sequence[str],
    parameters: Sequence[str],
) -> list[KernelFile]:
    """The names of `buffers` and `parameters` become the slots that membench.h's accessors use."""
    files = [Path(path).expanduser() for path in paths]
    if not files:
        raise BadInput("there is no file to time: give a C source or a shared library")
    for path in files:
        if path.suffix not in COMPILERS and ".so" not in path.suffixes:
            raise BadInput(
                f"{path} is neither a source nor a shared library: give a {', '.join(COMPILERS)} or .so file"
            )
        require_file(path)
    if flags and not any(path.suffix in COMPILERS for path in files):
        raise BadInput(f"{files[0]} is already compiled: leave out the compiler flags")
    slots = [f"-DMB_BUFFER_{name}={slot}" for slot, name in enumerate(buffers)]
    slots += [f"-DMB_PARAMETER_{name}={slot}" for slot, name in enumerate(parameters, len(buffers))]
    all_flags = [*slots, *Source(files[0], f"{_FLAGS} {flags}").flags]
    named = _named_functions(functions)
    timed = [named or _every_kernel(path) for path in files]
    timed[0] = list(dict.fromkeys([*_named_functions(baseline or ()), *timed[0]]))
    if baseline and timed[0][0] != baseline:
        raise BadInput(f"--baseline takes one function's name, not {baseline!r}")
    return [
        KernelFile(name, path.absolute(), all_flags, own)
        for name, path, own in zip(_distinct_names(files), files, timed, strict=True)
    ]


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """The files' names; where those are alike their paths; and a number for a file that is given again."""
    names = [path.name for path in paths]
    if len(set(names)) < len(set(paths)):
        names = list(map(str, paths))
    return [
        f"{name} ({seen + 1})" if (seen := names[:at].count(name)) else name for at, name in enumerate(names)
    ]


def _named_functions(given: str | Sequence[str]) -> list[str]:
    names = listed(given) if given else []
    for name in names:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadInput(f"{name!r} is not a C function's name: check --function")
    return list(dict.fromkeys(names))


def _every_kernel(path: Path) -> list[str]:
    if path.suffix not in COMPILERS:
        raise BadInput(f"which function of {path}? Name it with --function")
    if not (names := _declared_kernels(path)):
        raise BadInput(f"{path} has no kernel: write MB_KERNEL(name) {{ ... }}, or name one with --function")
    return names


def _declared_kernels(path: Path) -> list[str]:
    return list(dict.fromkeys(name.decode() for name in _KERNEL.findall(_code(path))))


def _code(path: Path) -> bytes:
    """A source without its comments; nothing of a library."""
    text = path.read_bytes().removeprefix(b"\xef\xbb\xbf") if path.suffix in COMPILERS else b""
    return _COMMENT.sub(b"", text)
