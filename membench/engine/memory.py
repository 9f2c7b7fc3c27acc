"""Fresh mappings for a layout, and evidence of what the kernel really granted."""

import contextlib
import ctypes
import mmap
import os
import platform
from collections.abc import Sequence

from membench.engine.layout import Layout, Region
from membench.engine.steps import Buffer
from membench.errors import MembenchError, Unavailable
from membench.units import format_size

_libc = ctypes.CDLL(None, use_errno=True)
_PROT_NONE = 0
_MPOL_BIND = 2
_MBIND_SYSCALL = {"x86_64": 237, "aarch64": 235}


class Mapping:
    """A region's untouched memory, between two inaccessible guards. Unmapped with its last reference."""

    def __init__(self, region: Region, alignment: int, huge: bool) -> None:
        self.region = region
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
        for start, size in ((base, lead), (self.address + region.size, length - lead - region.size)):
            _libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(size), _PROT_NONE)
        with contextlib.suppress(OSError):  # a kernel without huge pages; huge_share then shows it
            self._memory.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE, lead, region.size)

    def bind(self, node: int) -> None:
        words = node // 64 + 1
        mask = (ctypes.c_uint64 * words)()
        mask[node // 64] = 1 << node % 64
        # The kernel reads one bit fewer than it is told.
        arguments = (self.address, self.region.size, _MPOL_BIND, ctypes.addressof(mask), words * 64 + 1, 0)
        if _libc.syscall(*map(ctypes.c_long, (_MBIND_SYSCALL[platform.machine()], *arguments))):
            raise Unavailable(
                f"cannot place memory on node {node} ({os.strerror(ctypes.get_errno())}): "
                "allow that node in the cpuset; in a container, add CAP_SYS_NICE"
            )


class Arena:
    """The mappings of one layout."""

    def __init__(self, layout: Layout, bind_nodes: bool) -> None:
        self.layout = layout
        self.mappings = [Mapping(region, layout.page_bytes, layout.huge) for region in layout.regions]
        self.huge_share: float | None = None
        self._bound = [m for m in self.mappings if bind_nodes and m.region.node is not None]
        for mapping in self._bound:
            assert mapping.region.node is not None
            mapping.bind(mapping.region.node)

    def lend(self, buffers: Sequence[Buffer]) -> None:
        for buffer, (index, offset) in zip(buffers, self.layout.places, strict=True):
            buffer.mapped_at = self.mappings[index].address + offset

    def inspect(self) -> None:
        """Call once every page is touched."""
        if self.mappings:
            granted = huge_bytes({mapping.address for mapping in self.mappings})
            self.huge_share = round(granted / self.layout.memory_bytes, 3)
        for mapping in self._bound:
            found = pages_by_node(mapping.address)
            if set(found) != {mapping.region.node}:
                raise MembenchError(
                    f"memory bound to node {mapping.region.node} lies on nodes {sorted(found)}: "
                    "free memory on that node, or use a smaller size"
                )


def huge_bytes(addresses: set[int]) -> int:
    """Huge pages in the mappings that start at `addresses`. A successful madvise proves nothing."""
    wanted = {b"%08x" % address for address in addresses}
    total, inside = 0, False
    with open("/proc/self/smaps", "rb") as smaps:
        for line in smaps:
            if not inside:
                inside = (start := line.partition(b"-")[0]) in wanted
            elif line.startswith(b"AnonHugePages:"):
                total += int(line.split()[1]) * 1024
                wanted.remove(start)
                inside = False
                if not wanted:  # new mappings come early, and the rest is slow to produce
                    break
    return total


def pages_by_node(address: int) -> dict[int, int]:
    with open("/proc/self/numa_maps", "rb") as numa_maps:
        fields = next((line.split() for line in numa_maps if line.startswith(b"%08x " % address)), [])
    counts = (field[1:].split(b"=") for field in fields if field[:1] == b"N" and field[1:2].isdigit())
    return {int(node): int(pages) for node, pages in counts}
