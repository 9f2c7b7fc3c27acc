"""The steps that many experiments share, and finding a built-in kernel by name."""

import ctypes
import functools

from membench.declare.steps import Memory, Step
from membench.errors import BadInput, CheckFailed, Unavailable
from membench.native_library import library
from membench.schema.isas import MATRIX_ISAS, VECTOR_ISAS

STORES = ("plain", "stream", "prefetch-nta", "prefetch-write")
HINTS = ("load", "t0", "t1", "t2", "nta", "write")


@functools.cache
def kernel_symbol(name: str, *isas: str) -> str:
    """For the first of `isas` for which the kernel is built, or else its one portable form."""
    for symbol in (*(f"mb_{name}_{isa}" for isa in isas), f"mb_{name}"):
        if hasattr(library(), symbol.replace("-", "_")):
            return symbol.replace("-", "_")
    raise Unavailable(f"this build has no kernel {name!r} for {' or '.join(dict.fromkeys(isas))}")


@functools.cache
def kernel_address(name: str, *isas: str) -> int:
    return ctypes.cast(library()[kernel_symbol(name, *isas)], ctypes.c_void_p).value or 0


def require_kernel(name: str) -> None:
    """A name that exists for no instruction set is a mistake in a declaration."""
    symbols = (f"mb_{name}", *(f"mb_{name}_{isa}" for isa in VECTOR_ISAS | MATRIX_ISAS))
    if not any(hasattr(library(), symbol.replace("-", "_")) for symbol in symbols):
        raise BadInput(f"there is no built-in kernel {name!r}: check the spelling, or use Source(...).kernel")


def pattern(tag: int) -> int:
    """A 64-bit word of mixed bits that differs for every tag, so a check can tell who wrote last."""
    return (tag + 1) * 0x9E3779B97F4A7C15 % 2**64


def read(memory: Memory, line: int = 64) -> Step:
    """Loads every byte; the kernel returns the sum that `pattern_sum` predicts."""
    return Step("read", [memory], [memory.size], bytes=memory.size, ops=line_count(memory, line))


def write(memory: Memory, store: str = "plain", tag: int = 0, line: int = 64) -> Step:
    """Fills memory that starts on a multiple of 8 bytes with `pattern(tag)`."""
    if store not in STORES:
        raise BadInput(f"{store!r} is not a kind of store: choose from {', '.join(STORES)}")
    integers = [memory.size, pattern(tag)]
    return Step(f"write_{store}", [memory], integers, bytes=memory.size, ops=line_count(memory, line))


def per_line(kernel: str, memory: Memory, line: int, *integers: int) -> Step:
    return Step(kernel, [memory], [memory.size, line, *integers], memory.size, line_count(memory, line))


def dirty(memory: Memory, line: int) -> Step:
    """Leaves every line modified in the running core's cache, with its contents unchanged."""
    return per_line("dirty", memory, line)


def flush(memory: Memory, line: int) -> Step:
    """Removes every line from every cache."""
    return per_line("flush", memory, line)


def prefetch(memory: Memory, line: int, hint: str = "t1", gap: int = 0) -> Step:
    """Asks for every line, `gap` idle instructions apart. Only the hint `load` is sure to deliver."""
    if hint not in HINTS:
        raise BadInput(f"{hint!r} is not a prefetch hint: choose from {', '.join(HINTS)}")
    return per_line(f"prefetch_{hint}", memory, line, gap)


def line_count(memory: Memory, line: int) -> int:
    return -(-memory.size // line)


def pattern_sum(size: int, tag: int) -> int:
    """What `read` returns for `size` bytes that `write` filled."""
    words, tail = divmod(size, 8)
    return (words * pattern(tag) + sum(pattern(tag).to_bytes(8, "little")[:tail])) % 2**64


def expect_pattern(memory: Memory, tag: int) -> None:
    words = memory.array("uint64")
    tail = memory.array()[words.nbytes :].tobytes()
    # Reductions, since a comparison would allocate in proportion to the buffer.
    filled = not words.size or words.min() == words.max() == pattern(tag)
    if not (filled and pattern(tag).to_bytes(8, "little").startswith(tail)):
        raise CheckFailed(f"a buffer of {memory.size} bytes does not hold what was last written to it")
