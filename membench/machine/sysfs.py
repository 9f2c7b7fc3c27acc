"""The kernel's small text files. Any of them may be absent, so every reader can answer "unknown"."""

import re
from pathlib import Path

from membench.errors import BadInput
from membench.schema.units import parse_cpus

CPU_DIR = "sys/devices/system/cpu"
NODE_DIR = "sys/devices/system/node"


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace").strip("\0 \t\r\n")
    except OSError:
        return ""


def read_int(path: Path) -> int | None:
    try:
        return int(read_text(path))
    except ValueError:
        return None


def parse_list(text: str) -> frozenset[int]:
    """A list such as 0,2-3."""
    try:
        return frozenset(parse_cpus(text))
    except BadInput:
        return frozenset()


def read_list(path: Path) -> frozenset[int]:
    return parse_list(read_text(path))


def read_cpu_set(folder: Path, list_name: str, mask_name: str) -> frozenset[int]:
    """The CPUs in a list file or, on kernels that have none, in the hexadecimal mask beside it."""
    if listed := read_list(folder / list_name):
        return listed
    try:
        mask = int(read_text(folder / mask_name).replace(",", ""), 16)
    except ValueError:
        return frozenset()
    return frozenset(bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def read_amounts(path: Path) -> dict[str, int]:
    """Lines such as "MemFree: 12 kB", "Node 0 MemFree: 12 kB" or "nr_throttled 3"; sizes in bytes."""
    lines = re.findall(r"(?am)([\w()]{1,40}):?[ \t]+(\d{1,20})( kB)?\r?$", read_text(path))
    return {name: int(number) * (1024 if kilobytes else 1) for name, number, kilobytes in lines}


def reclaimable(meminfo: dict[str, int]) -> int:
    """Free memory, and the page cache that could be dropped."""
    files = meminfo.get("Active(file)", 0) + meminfo.get("Inactive(file)", 0)
    return meminfo.get("MemFree", 0) + (files or meminfo.get("Cached", 0))


def numbered(folder: Path, prefix: str) -> dict[int, Path]:
    """The entries called <prefix><number>, in numerical order."""
    entries = ((path.name.removeprefix(prefix), path) for path in folder.glob(f"{prefix}[0-9]*"))
    return dict(sorted((int(number), path) for number, path in entries if number.isdecimal()))
