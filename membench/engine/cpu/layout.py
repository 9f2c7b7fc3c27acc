"""How a point's buffers are laid out in mappings; planning needs this without allocating."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from membench.engine.steps import Buffer

if TYPE_CHECKING:
    from membench.machine import Machine

# Beside 64 KiB base pages a huge one is 512 MiB, too much to spend on a small buffer.
_MOST_PADDING = 32 << 20


@dataclass(frozen=True)
class Region:
    """One mapping: all the buffers that one CPU touches first on one node, so they share huge pages."""

    cpu: int
    node: int | None
    size: int
    page_bytes: int  # the region is aligned to this, and a multiple of it


@dataclass(frozen=True)
class Layout:
    huge: bool
    regions: tuple[Region, ...]
    places: tuple[tuple[int, int], ...]  # each buffer's region and offset

    @property
    def memory_bytes(self) -> int:
        return sum(region.size for region in self.regions)


def lay_out(buffers: Sequence[Buffer], cpus: Sequence[int], huge: bool, machine: Machine) -> Layout:
    index_of: dict[tuple[int, int | None], int] = {}
    used: dict[int, int] = {}
    places = []
    for buffer in buffers:
        index = index_of.setdefault((cpus[buffer.owner], buffer.node), len(index_of))
        offset = used.get(index, 0)
        places.append((index, offset))
        used[index] = offset + _round_up(max(buffer.size, 1), machine.page_bytes)
    wanted = (huge and machine.huge_page_bytes) or machine.page_bytes
    regions = []
    for (cpu, node), index in index_of.items():
        page_bytes = wanted if wanted <= max(_MOST_PADDING, 2 * used[index]) else machine.page_bytes
        regions.append(Region(cpu, node, _round_up(used[index], page_bytes), page_bytes))
    return Layout(huge, tuple(regions), tuple(places))


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
