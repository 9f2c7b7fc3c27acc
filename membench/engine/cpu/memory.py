"""Fresh mappings for a layout, and evidence of what the kernel really granted."""

import contextlib
import ctypes
import mmap
import os
import re
from collections.abc import Sequence
from typing import Any

from membench.declare.steps import Buffer
from membench.engine.cpu import memory_policy
from membench.engine.cpu.layout import Layout, Region
from membench.errors import MembenchError, Unavailable
from membench.machine import Machine
from membench.native_library import call_here
from membench.schema.units import format_size

_NO_ACCESS, READ_WRITE = 0, mmap.PROT_READ | mmap.PROT_WRITE
_MAP_FIXED, _MAP_HUGETLB, _MAP_HUGE_SHIFT = 0x10, 0x40000, 26


class Mapping:
    """A region's untouched memory, between two inaccessible guards. Unmapped with its last reference."""

    def __init__(self, region: Region, layout: Layout) -> None:
        self.region, self.capacity, alignment = region, region.size, region.page_bytes
        length = region.size + alignment + mmap.PAGESIZE
        try:
            # Python's default, a shared mapping, gets no huge pages.
            self._memory = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError as error:
            raise Unavailable(
                f"cannot map {format_size(length)} ({error.strerror}): use less, or raise 'ulimit -v'"
            ) from None
        base = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        lead = alignment - base % alignment
        self.address = base + lead
        # The guards also keep the kernel from merging this mapping's entry in smaps with a neighbour's.
        call_here("mprotect", base, lead, _NO_ACCESS)
        call_here("mprotect", self.address + region.size, length - lead - region.size, _NO_ACCESS)
        if layout.reserved:
            self._replace_with_reserved_pages()
            return
        # A kernel without huge pages refuses this; huge_share then shows it.
        advice = mmap.MADV_HUGEPAGE if layout.huge else mmap.MADV_NOHUGEPAGE
        call_here("madvise", self.address, region.size, advice)

    def narrow_to(self, region: Region) -> None:
        """Moves the second guard to the end of a region of at most `capacity` bytes. All pages stay."""
        self.region = region
        call_here("mprotect", self.address, region.size, READ_WRITE)
        call_here("mprotect", self.address + region.size, self.capacity - region.size, _NO_ACCESS)

    def _replace_with_reserved_pages(self) -> None:
        """In place, so that the guards take none from the pool."""
        page_bytes = self.region.page_bytes
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED | _MAP_HUGETLB
        flags |= page_bytes.bit_length() - 1 << _MAP_HUGE_SHIFT
        if call_here("mmap", self.address, self.region.size, READ_WRITE, flags, -1, 0) != self.address:
            raise Unavailable(
                f"cannot map pages of {format_size(page_bytes)} ({os.strerror(ctypes.get_errno())}): "
                "stop whatever else takes from the pool, or reserve more"
            )


class Arena:
    """The mappings of one layout."""

    def __init__(self, layout: Layout, machine: Machine, mappings: Sequence[Any]) -> None:
        self.layout, self._machine, self.mappings = layout, machine, mappings
        self.huge_share: float | None = None
        self.remote_share = 0.0  # the most of any unbound mapping that lies off its owner's node
        for mapping in self.mappings:
            if mapping.region.node is None:
                memory_policy.exempt_from_balancing(mapping.address, mapping.region.size, machine)
            elif len(machine.nodes) > 1:
                memory_policy.bind(mapping.address, mapping.region.size, mapping.region.node)

    def lend(self, buffers: Sequence[Buffer]) -> None:
        for buffer, (index, offset) in zip(buffers, self.layout.places, strict=True):
            buffer.mapped_at = self.mappings[index].address + offset + buffer.lead

    def inspect(self) -> None:
        """Call once every page is touched."""
        if self.mappings and not self.layout.huge:
            self.huge_share = 0.0  # the kernel may refuse huge pages, but never forces them
        elif self.mappings:
            field = b"Private_Hugetlb:" if self.layout.reserved else b"AnonHugePages:"
            granted = huge_bytes({mapping.address for mapping in self.mappings}, field)
            self.huge_share = round(granted / self.layout.memory_bytes, 3)
        if len(self._machine.nodes) > 1:
            self._inspect_nodes()

    def _inspect_nodes(self) -> None:
        placement = pages_by_node({mapping.address for mapping in self.mappings})
        for mapping in self.mappings:
            region, found = mapping.region, placement.get(mapping.address, {})
            if region.pages == "sparse":
                continue
            if region.node is not None and set(found) != {region.node}:
                raise MembenchError(
                    f"memory bound to node {region.node} lies on nodes {sorted(found)}: "
                    "free memory on that node, or use a smaller size"
                )
            home = self._machine.cpu(region.cpu).node
            if region.node is None and home is not None and found:
                self.remote_share = max(self.remote_share, 1 - found.get(home, 0) / sum(found.values()))


def huge_bytes(addresses: set[int], field: bytes, process: int | str = "self") -> int:
    """Huge pages in the mappings that start at `addresses`. A successful madvise proves nothing."""
    wanted = {b"%08x" % address for address in addresses}
    total, inside = 0, False
    with open(f"/proc/{process}/smaps", "rb") as smaps:
        for line in smaps:
            if not inside:
                inside = (start := line.partition(b"-")[0]) in wanted
            elif line.startswith(field):
                total += int(line.split()[1]) * 1024
                wanted.remove(start)
                inside = False
                if not wanted:  # new mappings come early, and the rest is slow to produce
                    break
    return total


def pages_by_node(addresses: set[int]) -> dict[int, dict[int, int]]:
    """For each mapping that starts at one of `addresses`, how many pages each node holds."""
    placement = {}
    # A sandbox may show several nodes and no numa_maps.
    with contextlib.suppress(FileNotFoundError), open("/proc/self/numa_maps", "rb") as numa_maps:
        for line in numa_maps:
            if (address := int(line.partition(b" ")[0], 16)) in addresses:
                placement[address] = {int(node): int(n) for node, n in re.findall(rb" N(\d+)=(\d+)", line)}
                if len(placement) == len(addresses):
                    break
    return placement
