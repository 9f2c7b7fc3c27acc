"""Finds, loads and calls the compiled C library."""

import ctypes
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

from membench.errors import Unavailable

_PACKAGE = Path(__file__).parent
_CHECKOUT_SOURCES = _PACKAGE.parent / "native"
_REBUILD = "run 'pip install .' in the checkout, or 'make setup'"


def source_dir() -> Path:
    """The folder with membench.h and the other sources that are compiled at run time."""
    return _CHECKOUT_SOURCES if _in_checkout() else _PACKAGE / "native"


@functools.cache
def library() -> ctypes.CDLL:
    problems = []
    for path in filter(Path.exists, _candidates()):
        try:
            loaded = ctypes.CDLL(str(path), use_errno=True)
        except OSError as error:
            problems.append(f"the C library does not load ({error})")
            continue
        loaded.mb_source_digest.restype = loaded.mb_compiler.restype = ctypes.c_char_p
        if not _in_checkout() or loaded.mb_source_digest().decode() == _source_digest():
            return loaded
        problems.append(f"{path} was built from other C sources than this checkout's")
    raise Unavailable(f"{problems[0] if problems else 'the C library is not built'}: {_REBUILD}")


def call_here(function: str, *words: int) -> int:
    """Calls a C function of membench, or of the system's C library, in this process."""
    called = getattr(library(), function)
    called.restype = ctypes.c_int64
    return int(called(*map(ctypes.c_int64, words)))


def _in_checkout() -> bool:
    return (_CHECKOUT_SOURCES / "membench.h").exists()


def _candidates() -> Iterator[Path]:
    yield _PACKAGE / "libmembench.so"
    # After `pip install .`, running from the checkout imports the source folder, which has no library.
    from importlib import metadata

    for distribution in metadata.distributions(name="membench"):
        yield Path(str(distribution.locate_file("membench/libmembench.so")))


def _source_digest() -> str:
    """The digest that CMakeLists.txt compiles into the library."""
    patterns = ("*.[ch]", "arch/**/*.[ch]", "kernels/**/*.[ch]")
    sources = (path for pattern in patterns for path in _CHECKOUT_SOURCES.glob(pattern))
    digests = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in sources)
    return hashlib.sha256(";".join(digests).encode()).hexdigest()
