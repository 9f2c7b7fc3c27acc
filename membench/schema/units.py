"""The units of results, and sizes, ranges and CPU lists as people type them."""

import re
from collections.abc import Iterable
from fractions import Fraction
from itertools import groupby

from membench.errors import BadInput

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
MAX_CPU_ID = 65535

NUMBER = r"(\d{1,18}(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?"
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})\s*(?:([kmgt])(ib|b)?|b)?", re.ASCII)
_CPU_RANGE = re.compile(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", re.ASCII)


def higher_is_better(unit: str) -> bool:
    if not unit.startswith(("ns", "GB/s", "GFLOP/s")):
        raise BadInput(f"the unit {unit!r} is unknown: it must be GB/s, GFLOP/s or start with ns")
    return not unit.startswith("ns")


def parse_size(text: str) -> int:
    """Bytes, read as coreutils does: K and KiB are 1024, kB and KB are 1000."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise BadInput(f"{text!r} is not a size: write it like 4096, 256KiB, 1.5MiB or 1GB")
    number, prefix, suffix = match.groups()
    if not prefix and Fraction(number).denominator != 1:
        raise BadInput(f"{text!r} is not a whole number of bytes: add a unit, as in 1.5MiB")
    base = 1000 if suffix == "b" else 1024
    return round(Fraction(number) * base ** ("kmgt".index(prefix) + 1 if prefix else 0))


def format_size(size: float) -> str:
    if size < 64 * KiB and size % 1 == 0 and size % 64:
        return f"{size:.0f} B"  # an offset of 4092 must not read as 4 KiB
    for unit, name in ((GiB << 10, "TiB"), (GiB, "GiB"), (MiB, "MiB"), (KiB, "KiB")):
        if size >= unit:
            return f"{round(size / unit, 2):.4g} {name}"
    return f"{size:.0f} B"


def exact_size(size: int) -> str:
    """As an option takes it, so that two sizes never share a name."""
    short = format_size(size).replace(" ", "")
    return short if 0 <= size < 1 << 49 and parse_size(short) == size else f"{size}B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def geometric_range(first: int, last: int, per_doubling: float = 1, multiple: int = 1) -> list[int]:
    """Both ends, and between them `per_doubling` values for each doubling, rounded to `multiple`."""
    values = {first, last}
    start, step = max(first, 1), 0
    while (value := start * 2 ** (step / per_doubling)) < last:
        rounded = round(value / multiple) * multiple
        if first < rounded < last:
            values.add(rounded)
        step += 1
    return sorted(values)


def parse_cpus(text: str) -> list[int]:
    """A list such as 0,2-3, in the order written and with any repeats."""
    cpus: list[int] = []
    for part in text.split(","):
        match = _CPU_RANGE.fullmatch(part.strip())
        if not match:
            raise BadInput(f"{text!r} is not a CPU list: write it like 0,2-3")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise BadInput(f"the CPU range {part.strip()} runs backwards: write {last}-{first}")
        if last > MAX_CPU_ID or len(cpus) > MAX_CPU_ID:
            raise BadInput(f"the CPU list goes past the limit of CPU {MAX_CPU_ID}: see 'membench info'")
        cpus.extend(range(first, last + 1))
    return cpus


def format_cpus(cpus: Iterable[int]) -> str:
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(cpus), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)


def rounded(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{float(f'{value:.3g}'):.10g}"


def format_duration(ns: float) -> str:
    return f"{ns:.3g} ns" if ns < 999.5 else f"{ns / 1e3:,.1f} us" if ns < 1e6 else f"{ns / 1e6:,.1f} ms"


def parse_share(option: str, text: str, percent_from: float = 1) -> float:
    """As a fraction. Without the % sign, a number below `percent_from` is one already."""
    if not (match := re.fullmatch(rf"({NUMBER})\s*(%?)", text.strip(), re.ASCII | re.IGNORECASE)):
        raise BadInput(f"{option}: {text!r} is not a share: write it like 2% or 0.02")
    number = float(match[1])
    return number / 100 if match[3] or number >= percent_from else number
