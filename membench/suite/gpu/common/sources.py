"""The CUDA sources under native/gpu, and their compilation by NVRTC, which needs no card."""

import functools
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

from membench.errors import MembenchError, Unavailable
from membench.native_library import source_dir
from membench.suite.gpu.common.card import INSTALL


@dataclass(frozen=True)
class Source:
    """One file with its macros. `specific` code uses instructions of one architecture only (sm_90a)."""

    file: str
    macros: tuple[str, ...] = ()
    specific: bool = False

    @classmethod
    def of(cls, file: str, specific: bool = False, **macros: int | str) -> Self:
        return cls(file, tuple(f"-D{name}={value}" for name, value in macros.items()), specific)


@functools.cache
def compiled(source: Source, capability: int) -> bytes:
    """Machine code for that architecture."""
    nvrtc = load_nvrtc()
    if capability not in nvrtc.getSupportedArchs():
        raise Unavailable(
            f"NVRTC {nvrtc_version()} cannot compile for sm_{capability}: "
            "install the CuPy build for a CUDA release that supports this card"
        )
    folder = source_dir() / "gpu"
    target = f"-arch=sm_{capability}{'a' if source.specific else ''}"
    options = ("-std=c++17", "-default-device", f"-I{folder}", target, *source.macros)
    program = nvrtc.createProgram((folder / source.file).read_text("utf-8"), source.file, (), ())
    try:
        nvrtc.compileProgram(program, options)
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError:
        raise MembenchError(f"{source.file} does not compile:\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


def compile_all(sources: Iterable[Source], capability: int) -> None:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda source: compiled(source, capability), dict.fromkeys(sources)))


def nvrtc_version() -> str:
    return ".".join(map(str, load_nvrtc().getVersion()))


@functools.cache
def load_nvrtc() -> Any:
    try:
        from cupy_backends.cuda.libs import nvrtc

        nvrtc.getVersion()
    except (ImportError, RuntimeError):
        raise Unavailable(f"CuPy finds no NVRTC to compile the kernels with: {INSTALL}") from None
    return nvrtc
