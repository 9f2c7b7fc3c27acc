"""Kernels from outside the built library: sources compiled on demand, and other shared libraries."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import filterfalse, pairwise
from pathlib import Path

from membench.declare.steps import Address
from membench.errors import BadInput, MembenchError, Unavailable
from membench.native_library import source_dir

# By a source's suffix: the variable that names its compiler, and the compiler otherwise.
COMPILERS = {".c": ("CC", "cc"), **dict.fromkeys((".cc", ".cpp", ".cxx"), ("CXX", "c++"))}
_COMPILE_FLAGS = ("-O2", "-fPIC", "-fno-semantic-interposition")
# A missing function is an error now, and a user's `read` or `index` is not taken for the C library's.
_LINK_FLAGS = ("-shared", "-Wl,-z,defs", "-Wl,-Bsymbolic-functions")
_KEEP_UNUSED_SECONDS = 30 * 24 * 3600
# Where in a 64-byte line a linker may put a function. A loop's speed can differ by half between them.
SHIFTS = (0, 16, 32, 48)
_PADDING = '.section .note.GNU-stack,"",%progbits\n.text\n.p2align 6\n.fill {shift}\n'
_FOR_THE_LINKER = re.compile(r"-l.*|-L.*|-Wl,.*|[^-].*\.(a|o|s|S|so[.\d]*|c|cc|cpp|cxx)")
_UNKNOWN_SLOT = re.compile(r"error: .*?MB_(BUFFER|PARAMETER)_(\w+)")

_loaded_versions: dict[Path, tuple[int, int, int]] = {}


class SharedLibrary:
    """A shared library that is loaded when one of its functions is first needed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()

    def kernel(self, name: str) -> Address:
        """For a step: the function `name`, which has the signature in membench.h."""
        return lambda: self.address(name)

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
        try:
            self.flags = tuple(shlex.split(flags) if isinstance(flags, str) else map(str, flags))
        except ValueError as error:
            raise BadInput(f"the compiler flags {flags!r} do not parse ({error}): check the quotes") from None

    def binary(self) -> Path:
        return _compiled(self.path, self.flags)[0]

    def command(self) -> list[str]:
        """How it is compiled, but for the output's name."""
        return _command(self.path, self.flags)


class ShiftedSource(Source):
    """A source whose code is linked `shift` bytes, one of SHIFTS, past the start of a line."""

    def __init__(self, path: str | os.PathLike[str], flags: Sequence[str], shift: int) -> None:
        super().__init__(path, flags)
        self.shift = shift

    def binary(self) -> Path:
        return _compiled(self.path, self.flags, shifted=True)[SHIFTS.index(self.shift)]


def notice_edits() -> None:
    """Called before a run, so that a source edited since the last one is compiled again."""
    _compiled.cache_clear()
    _load.cache_clear()


def require_file(path: Path) -> None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise BadInput(f"{path} is not a file that can be read: check the path")


def _command(source: Path, flags: Sequence[str]) -> list[str]:
    if source.suffix not in COMPILERS:
        raise BadInput(f"{source} is not C or C++: its name must end in {', '.join(COMPILERS)}")
    variable, default = COMPILERS[source.suffix]
    compiler = shlex.split(os.environ.get(variable, "")) or [default]
    if shutil.which(compiler[0]) is None:
        raise Unavailable(
            f"compiling {source.name} needs {compiler[0]!r}, which is not installed: "
            f"run 'apt install build-essential', or name another compiler in {variable}"
        )
    # The loader is to look for libraries where the linker did.
    run_paths = [f"-Wl,-rpath,{os.path.abspath(folder)}" for folder in _library_folders(flags)]
    return [*compiler, *_COMPILE_FLAGS, f"-I{source_dir()}", str(source), *flags, *run_paths, "-lm"]


def _library_folders(words: Sequence[str]) -> list[str]:
    return [word[2:] or following for word, following in pairwise([*words, ""]) if word.startswith("-L")]


@functools.cache
def _compiled(source: Path, flags: tuple[str, ...], shifted: bool = False) -> tuple[Path, ...]:
    """One library, or one for each of SHIFTS."""
    require_file(source)
    command = _command(source, flags)
    folder, digest = _cache_folder(), _digest(command, source)
    names = [f"{digest}+{shift}.so" for shift in SHIFTS] if shifted else [f"{digest}.so"]
    if not all((folder / name).exists() for name in names):
        with tempfile.TemporaryDirectory(dir=folder) as private:
            commands = _shifted_links(command, source, Path(private)) if shifted else [command]
            for name, link in zip(names, commands, strict=True):
                _build([*link, *_LINK_FLAGS], source, Path(private, name))
            # A file saved while the compiler ran must not be cached under its former digest.
            if _digest(command, source) != digest:
                raise BadInput(f"{source} or a header changed while it was being compiled: run again")
            _remove_unused(folder)
            for name in names:
                Path(private, name).replace(folder / name)
    return tuple((folder / name).resolve() for name in names)


def _shifted_links(command: list[str], source: Path, folder: Path) -> Iterator[list[str]]:
    """Compiles once, and gives for each shift the command that links the code behind that much padding."""
    at, code = command.index(str(source)), folder / "code.o"
    before, after = command[:at], command[at + 1 :]
    _build([*before, "-c", str(source), *filterfalse(_FOR_THE_LINKER.fullmatch, after)], source, code)
    for shift in SHIFTS:
        padding = folder / f"{shift}.s"
        padding.write_text(_PADDING.format(shift=shift))
        yield [*before, str(padding), str(code), *after, "-w"]


def _build(command: list[str], source: Path, output: Path) -> None:
    warnings = _run([*command, "-o", str(output)], source).stderr
    sys.stderr.write(warnings.decode(errors="replace"))
    if not output.exists():
        raise BadInput(f"compiling {source} gave no library: check the flags in {shlex.join(command)}")


def _digest(command: list[str], source: Path) -> str:
    """Covers every header, the compiler's version and target (its macros), and the static libraries."""
    # SOURCE_DATE_EPOCH pins __TIME__.
    text = _run([*command, "-E", "-dD", "-w"], source, SOURCE_DATE_EPOCH="0").stdout
    inputs = [(path, _version(path)) for path in _linked_files(command)]
    return hashlib.sha256(repr((command, inputs)).encode() + text).hexdigest()[:32]


def _linked_files(command: list[str]) -> Iterator[Path]:
    folders = _library_folders(command)
    folders += os.environ.get("LIBRARY_PATH", "/usr/local/lib:/usr/lib").split(":")
    for word in command:
        if word.startswith("-l"):
            paths = [Path(folder, f"lib{word[2:]}.a") for folder in folders]
        else:
            paths = [Path(word)] if word.endswith((".a", ".o", ".s")) else []
        yield from (path.absolute() for path in paths if os.path.isfile(path))


def _run(command: list[str], source: Path, **variables: str) -> subprocess.CompletedProcess[bytes]:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=os.environ | variables)
    if done.returncode:
        said = done.stderr.decode(errors="replace").rstrip()
        for kind, name in dict.fromkeys(_UNKNOWN_SLOT.findall(said)):
            said += f"\nthere is no --{kind.lower()} {name}: give one, or correct the name"
        raise BadInput(f"{source} does not compile:\n{said}")
    return done


def _cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "membench", "kernels")
    with contextlib.suppress(OSError):
        if folder.is_absolute():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
                return folder
    return _folder_for_this_process()


@functools.cache
def _folder_for_this_process() -> Path:
    """For a home that is missing or read-only, as in many containers."""
    try:
        folder = tempfile.mkdtemp(prefix="membench-")
    except OSError as error:
        raise MembenchError(f"there is nowhere to compile ({error}): set XDG_CACHE_HOME") from None
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _remove_unused(folder: Path) -> None:
    for path in folder.glob("*.so"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_atime > _KEEP_UNUSED_SECONDS:
                path.unlink()


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@functools.cache
def _load(path: Path) -> ctypes.CDLL:
    # The loader would hand back the code that it has. A cached build is named by its contents.
    version = _version(path)
    if path.parent != _cache_folder().resolve() and _loaded_versions.get(path, version) != version:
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
