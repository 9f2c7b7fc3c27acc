"""Memory that is shared with the hosts, at the same address in each, so that it can hold pointers."""

import ctypes
import mmap
import os
import platform
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from membench.declare.steps import Buffer, Phase, Step
from membench.engine.cpu.layout import Layout, Region, reserved_page_bytes
from membench.engine.cpu.memory import READ_WRITE, Arena
from membench.engine.cpu.team import Job, Team
from membench.errors import Unavailable
from membench.machine import Machine
from membench.native_library import call_here
from membench.schema.units import MiB, format_size

# Far from where Linux, or a sanitizer, puts anything. Arm may have only 39 bits of address.
CONTROL_ADDRESS = 1 << (45 if platform.machine() == "x86_64" else 37)
CONTROL_BYTES = 64 * MiB
_GAP_BYTES = 2 * MiB  # unmapped, around each region
_MAP_FIXED_NOREPLACE, _MADV_COLLAPSE = 0x100000, 25
_CANARY = b"\xa5"

CallC = Callable[..., int]  # calls a function of the C library, by name, in some process


def new_file(size: int, reserved_page: int | None = None) -> int:
    """Memory as a file, whose pages are allocated when they are first used."""
    flags = os.MFD_HUGETLB | reserved_page.bit_length() - 1 << os.MFD_HUGE_SHIFT if reserved_page else 0
    descriptor = os.memfd_create("membench", flags | os.MFD_CLOEXEC)
    os.ftruncate(descriptor, size)
    return descriptor


def map_file(call: CallC, descriptor: int, address: int, size: int, flags: int = 0) -> None:
    """A file's offsets are the addresses' distances from CONTROL_ADDRESS."""
    flags |= mmap.MAP_SHARED | _MAP_FIXED_NOREPLACE
    if call("mmap", address, size, READ_WRITE, flags, descriptor, address - CONTROL_ADDRESS) != address:
        raise Unavailable(
            f"cannot map {format_size(size)} of shared memory ({os.strerror(ctypes.get_errno())}): "
            "use less, raise 'ulimit -v', and time one kernel at a time"
        )


class SharedMapping(NamedTuple):
    region: Region
    address: int


class SharedArena(Arena):
    """The bytes around each buffer hold a pattern, which shows a store that no unmapped page has caught."""

    def __init__(self, layout: Layout, machine: Machine) -> None:
        self.files: dict[str, int] = {}  # by kind of page
        self._margins: list[tuple[Buffer, int, int]] = []
        mappings, address = [], CONTROL_ADDRESS + CONTROL_BYTES
        for region in layout.regions:
            address += _GAP_BYTES + -address % max(region.page_bytes, _GAP_BYTES)
            address += -address % region.page_bytes
            mappings.append(SharedMapping(region, address))
            address += region.size
            if region.pages not in self.files:
                self.files[region.pages] = new_file(0, reserved_page_bytes(region.pages))
                weakref.finalize(self, os.close, self.files[region.pages])
            os.ftruncate(self.files[region.pages], address - CONTROL_ADDRESS)
        self.mappings, self._end = mappings, address
        try:
            self.map_into(call_here, self.files)
        except Unavailable:
            self.unmap_from(call_here)
            raise
        super().__init__(layout, machine, mappings)

    def map_into(self, call: CallC, files: dict[str, int], populate: bool = False) -> None:
        for region, address in self.mappings:
            flags = mmap.MAP_POPULATE if populate and region.pages != "sparse" else 0
            map_file(call, files[region.pages], address, region.size, flags)
            advice = mmap.MADV_HUGEPAGE if region.pages == "huge" else mmap.MADV_NOHUGEPAGE
            call("madvise", address, region.size, advice)
            if populate and region.pages == "huge":
                call("madvise", address, region.size, _MADV_COLLAPSE)

    def touch(self, team: Team) -> None:
        """Allocates each region from its owner's CPU."""
        for region, address in self.mappings:
            owner = team.cpus.index(region.cpu)
            steps = [Step("touch", [address.__int__], [region.size, region.page_bytes])]
            if region.pages == "huge":
                # Few systems give shared memory huge pages by themselves. This needs Linux 6.1.
                steps.append(Step("advise", [address.__int__], [region.size, _MADV_COLLAPSE]))
                steps.append(Step("touch", [address.__int__], [region.size, mmap.PAGESIZE]))
            if region.pages != "sparse":
                team.run(Job([Phase({owner: step}) for step in steps]))
        if len(self._machine.nodes) > 1:
            self._inspect_nodes()

    def unmap_from(self, call: CallC) -> None:
        start = CONTROL_ADDRESS + CONTROL_BYTES
        call("munmap", start, self._end - start)

    def lend(self, buffers: Sequence[Buffer]) -> None:
        super().lend(buffers)
        self._margins = list(self._margins_of(buffers))
        self._paint_margins()

    def _paint_margins(self) -> None:
        for _, address, size in self._margins:
            ctypes.memset(address, _CANARY[0], size)

    def _margins_of(self, buffers: Sequence[Buffer]) -> Iterator[tuple[Buffer, int, int]]:
        for buffer, (index, offset) in zip(buffers, self.layout.places, strict=True):
            if self.layout.regions[index].pages != "sparse":
                spare, end = mmap.PAGESIZE if offset else 0, buffer.address + buffer.size
                yield buffer, buffer.address - buffer.lead - spare, buffer.lead + spare
                yield buffer, end, -end % mmap.PAGESIZE + spare

    def overwritten(self) -> int:
        """The address of a margin that has been stored to, or 0."""
        spoilt = (at for _, at, size in self._margins if ctypes.string_at(at, size) != _CANARY * size)
        if address := next(spoilt, 0):
            self._paint_margins()
        return address

    def strayed_from(self, address: int) -> str | None:
        """Which buffer an access has left, if it lies near one."""

        def distance(buffer: Buffer) -> int:
            return max(buffer.address - address, address - buffer.address - buffer.size + 1)

        nearest = min((buffer for buffer, _, _ in self._margins), key=distance, default=None)
        if nearest is None or not 0 < distance(nearest) <= _GAP_BYTES:
            return None
        side = "before the start" if address < nearest.address else "past the end"
        return f"{side} of {f'buffer {nearest.name}' if nearest.name else 'a buffer'} ({nearest.size} bytes)"
