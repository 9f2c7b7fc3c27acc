"""Compiles C and C++ into shared libraries, which are cached under a digest of all that went into them."""

import atexit
import contextlib
import filecmp
import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from membench.declare import symbols
from membench.errors import BadInput, MembenchError, Unavailable
from membench.native_library import source_dir

SOURCES = {".c": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++"}
LANGUAGES = {**SOURCES, ".h": "c", ".hh": "c++", ".hpp": "c++", ".hxx": "c++"}
# Where in a 64-byte line a linker may put a function. A loop's speed can differ by half between them.
SHIFTS = (0, 16, 32, 48)
PATH_FLAGS = ("-I", "-L", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")

_COMPILERS = {"c": ("CC", "cc"), "c++": ("CXX", "c++")}
_COMPILE_FLAGS = ("-O2", "-fPIC", "-fno-semantic-interposition")
# A missing function is an error now, a user's `read` or `step` is not taken for the C library's, and
# LD_LIBRARY_PATH does not replace a library that was named.
_LINK_FLAGS = ("-shared", "-Wl,-z,defs", "-Wl,-Bsymbolic", "-Wl,--disable-new-dtags", "-w")
_KEEP_UNUSED_SECONDS = 30 * 24 * 3600
_PADDING = '.section .note.GNU-stack,"",%progbits\n.text\n.p2align 6\n.fill {shift}\n'
_FOR_THE_LINKER = re.compile(r"-l.*|-L.*|-Wl,.*|[^-].*\.(a|o|s|S|so[.\d]*)")
_UNKNOWN_SLOT = re.compile(r"error: .*?MB_(BUFFER|PARAMETER)_(\w+)")

_compiling: dict[str, threading.Lock] = {}


class DoesNotCompile(BadInput):
    """The compiler or the linker refused the code."""


@dataclass(frozen=True)
class Unit:
    """A source, and the command that reads it."""

    name: str
    command: Sequence[str]
    folder: Path
    stdin: str = ""

    def run(self, *more: str, **variables: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [*self.command, *more],
            input=self.stdin,
            capture_output=True,
            cwd=self.folder,
            env=os.environ | variables,
            errors="surrogateescape",
        )
        # A wrapper repeats the user's expression, and the compiler its complaints.
        complaints = re.split(r"(?m)^(?=--call |--setup:)", done.stderr)
        done.stderr = "".join({each.partition("\n")[0]: each for each in complaints}.values())
        if done.returncode:
            said = done.stderr.rstrip()
            for kind, name in dict.fromkeys(_UNKNOWN_SLOT.findall(said)):
                said += f"\nthere is no --{kind.lower()} {name}: give one, or correct the name"
            raise DoesNotCompile(f"{self.name} does not compile:\n{said}")
        return done

    def digest(self) -> str:
        """Covers every header, and the compiler's version and target (its macros)."""
        # SOURCE_DATE_EPOCH pins __TIME__.
        text = self.run("-E", "-dD", "-w", SOURCE_DATE_EPOCH="0").stdout
        # The buffers' slots count only where they are used, so that benchmarks share a linked source.
        command = [word for word in self.command if not word.startswith(("-DMB_", "-Dmb_"))]
        return _digest(command, re.sub(r'(?m)^(#define (MB|mb)_.*|# \d+ "<command.line>".*)\n', "", text))


@dataclass(frozen=True)
class Recipe:
    """How one library is built. `flags` may name further sources, objects and libraries.

    The compiler runs in `folder`. A `wrapper` is code that is compiled after the source, in its scope.
    """

    source: Path
    flags: tuple[str, ...] = ()
    compiler: str | None = None
    folder: Path = Path()
    wrapper: str = ""
    where: str = ""  # follows the source's name in errors

    @property
    def language(self) -> str:
        if self.source.suffix not in LANGUAGES:
            raise BadInput(f"{self.source} is not C or C++: its name must end in {', '.join(LANGUAGES)}")
        asks_for_cpp = any(re.match(r"-xc\+\+|-std=\w+\+\+", flag) for flag in self.flags)
        return "c++" if self.source.suffix == ".h" and asks_for_cpp else LANGUAGES[self.source.suffix]

    def driver(self, language: str) -> list[str]:
        variable, default = _COMPILERS[language]
        words = [self.compiler] if self.compiler else shlex.split(os.environ.get(variable, "")) or [default]
        if shutil.which(words[0]) is None:
            raise Unavailable(
                f"compiling {self.source.name} needs {words[0]!r}, which is not installed: "
                f"install it, as with 'apt install build-essential', or name another compiler in {variable}"
            )
        return [*words, *_COMPILE_FLAGS]

    @property
    def sources(self) -> list[Path]:
        return [self.source, *map(Path, filter(_is_source, self.flags))]

    def units(self) -> Iterator[Unit]:
        """Each source is compiled as its own language."""
        flags = [flag for flag in self.flags if not (_is_source(flag) or _FOR_THE_LINKER.fullmatch(flag))]
        for at, path in enumerate(self.sources):
            language, wrapper = (SOURCES[path.suffix], "") if at else (self.language, self.wrapper)
            other_standard = r"-std=\w+\+\+.*" if language == "c" else r"-std=[\w:]+"
            own = [flag for flag in flags if not re.fullmatch(other_standard, flag)]
            inputs = ["-include", str(path), "-"] if wrapper else [str(path)]
            command = [*self.driver(language), "-x", language, *own, f"-I{source_dir()}", *inputs]
            yield Unit(f"{path}{self.where}", command, self.folder, wrapper)

    def link_command(self, inputs: Sequence[object]) -> list[str]:
        flags = [flag for flag in self.flags if not (_is_source(flag) or flag.startswith("-x"))]
        # The loader is to look for libraries where the linker did.
        folders = [flag[2:] for flag in flags if flag.startswith("-L")]
        folders += [os.path.dirname(flag) for flag in flags if is_shared_library(flag)]
        run_paths = [f"-rpath={os.path.abspath(self.folder / folder)}" for folder in folders]
        has_cpp = any(SOURCES[Path(flag).suffix] == "c++" for flag in self.flags if _is_source(flag))
        return [
            *self.driver(self.language),
            *map(str, inputs),
            *(word for run_path in run_paths for word in ("-Xlinker", run_path)),
            *flags,
            *(["-lstdc++"] if has_cpp or self.language == "c++" else []),
            "-lm",
        ]

    def linked_files(self) -> list[Path]:
        """The objects and libraries that the flags name, but for the system's shared libraries."""
        own = [flag[2:] for flag in self.flags if flag.startswith("-L")]
        usual = os.environ.get("LIBRARY_PATH", "/usr/local/lib:/usr/lib").split(":")
        names = []
        for word in filter(_FOR_THE_LINKER.fullmatch, self.flags):
            found = [f"{folder}/lib{word[2:]}.a" for folder in own + usual]
            found += [f"{folder}/lib{word[2:]}.so" for folder in own]
            names += found if word.startswith("-l") else [word]
        return [path.absolute() for name in names if os.path.isfile(path := self.folder / name)]


def flag_words(flags: str | Sequence[object]) -> tuple[str, ...]:
    """Splits flags as a shell does, and joins each to its argument, so that `-I x` is `-Ix`."""
    try:
        words = iter(shlex.split(flags) if isinstance(flags, str) else list(map(str, flags)))
    except ValueError as error:
        raise BadInput(f"the compiler flags {flags!r} do not parse ({error}): check the quotes") from None
    return tuple(
        word + next(words, "") if word in (*PATH_FLAGS, "-D", "-l", "-x") else word for word in words
    )


def is_shared_library(word: str) -> bool:
    return bool(re.fullmatch(r"[^-].*\.so[.\d]*", word))


def require_file(path: Path) -> None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise BadInput(f"{path} is not a file that can be read: check the path")


@functools.cache
def built(recipe: Recipe, shift: int = 0) -> Path:
    """The library, whose code is linked `shift` bytes past the start of a line."""
    padding = _PADDING.format(shift=shift)
    command = [*recipe.link_command(["-x", "assembler", "-", "-x", "none", *objects(recipe)]), *_LINK_FLAGS]
    inputs = [(path, path.stat().st_ino, path.stat().st_mtime_ns) for path in recipe.linked_files()]
    if not (library := cache_folder() / f"{_digest(command, padding, inputs)}.so").exists():
        for path in recipe.linked_files():
            _require_own_name(path)
        link = Unit(f"{recipe.source}{recipe.where}", command, recipe.folder, padding)
        # A program that is linked with -ffast-math starts with subnormals off; a library need not.
        steps = replace(link, command=recipe.link_command(objects(recipe))).run("-###").stderr
        with _replacing(library) as private:
            link.run(*re.findall(r'[^\s"]*/crt(?:fastmath|prec\d+)\.o', steps), "-o", str(private))
        _remove_unused()
    return library.resolve()


@functools.cache
def objects(recipe: Recipe) -> list[Path]:
    require_file(recipe.folder / recipe.source)
    return [_object(unit) for unit in recipe.units()]


def _object(unit: Unit) -> Path:
    digest = unit.digest()
    with _compiling.setdefault(digest, threading.Lock()):  # versions share most of their sources
        if not (path := cache_folder() / f"{digest}.o").exists():
            with _replacing(path) as private:
                sys.stderr.write(unit.run("-c", "-o", str(private)).stderr)
                # A file saved while the compiler ran must not be cached under its former digest.
                if unit.digest() != digest:
                    raise BadInput(f"{unit.name} or a header changed while it was being compiled: run again")
    path.touch()
    return path


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Gives a private file that becomes `path` once it is whole."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield (private := Path(folder, path.name))
        if not private.exists():
            raise BadInput("the compiler wrote no file: check its flags")
        private.replace(path)


def _is_source(word: str) -> bool:
    return not word.startswith("-") and Path(word).suffix in SOURCES


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _require_own_name(library: Path) -> None:
    """The loader looks for a library by its soname, and would otherwise take the system's."""
    with library.open("rb") as file:
        if not (is_shared_library(library.name) and file.read(4) == b"\x7fELF"):  # or it is a linker script
            return
    for soname in symbols.dynamic_names(library, "soname"):
        if not ((link := library.with_name(soname)).exists() and filecmp.cmp(link, library)):
            raise BadInput(f"{library} is loaded by the name {soname}: put a link of that name beside it")


def cache_folder() -> Path:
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


def _remove_unused() -> None:
    for path in cache_folder().glob("*.*o"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_atime > _KEEP_UNUSED_SECONDS:
                path.unlink()
