"""How a point's buffers are laid out in mappings; planning needs this without allocating."""

from collections.abc import Sequence
from dataclasses import dataclass

from membench.declare.site import Point
from membench.schema.units import parse_size

# Beside 64 KiB base pages a huge one is 512 MiB, too much to spend on a small buffer.
_MOST_PADDING = 32 << 20


@dataclass(frozen=True)
class Region:
    """One mapping: all the buffers that one CPU touches first on one node, so they share huge pages."""

    cpu: int
    node: int | None
    size: int
    page_bytes: int  # the region is aligned to this, and a multiple of it
    pages: str


@dataclass(frozen=True)
class Layout:
    pages: str  # base, huge, or the size of reserved ones
    regions: tuple[Region, ...]
    places: tuple[tuple[int, int], ...]  # each buffer's region and offset

    @property
    def huge(self) -> bool:
        return self.pages == "huge" or self.reserved

    @property
    def reserved(self) -> bool:
        return reserved_page_bytes(self.pages) is not None

    @property
    def memory_bytes(self) -> int:
        return sum(region.size for region in self.regions if region.pages != "sparse")


def reserved_page_bytes(pages: object) -> int | None:
    return parse_size(pages) if isinstance(pages, str) and pages.endswith("iB") else None


def lay_out(point: Point, cpus: Sequence[int], shared: bool = False) -> Layout:
    """Buffers that are `shared` with hosts get a region each, or on huge pages a spare page on each side."""
    machine = point.machine
    # A plan that names nodes for its buffers has placed them itself.
    node_of_all = None if any(b.node is not None for b in point.buffers) else point.values.get("memory_node")
    index_of: dict[tuple[int, int | None, str, object], int] = {}
    used: dict[int, int] = {}
    places = []
    for buffer in point.buffers:
        node = node_of_all if buffer.node is None else buffer.node
        pages = (shared and buffer.pages) or point.pages
        is_alone = shared and pages == "base"
        index = index_of.setdefault((cpus[buffer.owner], node, pages, is_alone and buffer), len(index_of))
        spare = machine.page_bytes if shared and not is_alone else 0
        offset = used.get(index, 0) + spare
        places.append((index, offset))
        used[index] = offset + _round_up(max(buffer.lead + buffer.size, 1), machine.page_bytes) + spare
    regions = []
    for (cpu, node, pages, _), index in index_of.items():
        page_bytes = _page_bytes(point, pages, used[index])
        regions.append(Region(cpu, node, _round_up(used[index], page_bytes), page_bytes, pages))
    return Layout(point.pages, tuple(regions), tuple(places))


def _page_bytes(point: Point, pages: str, size: int) -> int:
    huge = point.machine.huge_page_bytes
    if pages == "huge" and huge and huge <= max(_MOST_PADDING, 2 * size):
        return huge
    return reserved_page_bytes(pages) or point.machine.page_bytes


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
