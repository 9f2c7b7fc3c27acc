"""perf_event_open(2) itself."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

HARDWARE, SOFTWARE, HARDWARE_CACHE, RAW, BREAKPOINT = 0, 1, 3, 4, 5

_NUMBERS = {"x86_64": 298, "aarch64": 241}
_DISABLED, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 0, 1 << 5, 1 << 6
_READ_GROUP_WITH_TIMES = 0b1011
_CLOSE_ON_EXEC = 8
_ENABLE, _WHOLE_GROUP = 0x2400, 1

# perf_event_attr: type, size, config, read_format, flags, bp_type, config1 and config2.
_ATTRIBUTE = struct.Struct("=IIQ16xQQ4xIQQ")

libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Event:
    """One event as the kernel wants it."""

    type: int
    config: int = 0
    config1: int = 0  # an offcore mask, Arm's flags or a watchpoint's address
    config2: int = 0
    breakpoint_type: int = 0
    in_kernel: bool = False  # it happens only in kernel mode, so excluding that would always give 0

    @property
    def on_pmu(self) -> bool:
        return self.type not in (SOFTWARE, BREAKPOINT)


def open_event(event: Event, tid: int, leader: int, only_on_cpu: int = -1) -> int:
    number = _NUMBERS.get(os.uname().machine)
    if number is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    flags = (0 if event.in_kernel else _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR) | (leader < 0) * _DISABLED
    common = event.type, _ATTRIBUTE.size, event.config, _READ_GROUP_WITH_TIMES, flags
    attribute = _ATTRIBUTE.pack(*common, event.breakpoint_type, event.config1, event.config2)
    arguments = map(ctypes.c_long, (tid, only_on_cpu, leader, _CLOSE_ON_EXEC))
    descriptor: int = libc.syscall(ctypes.c_long(number), attribute, *arguments)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@contextlib.contextmanager
def counting(events: Sequence[Event], tid: int) -> Iterator[list[int]]:
    """Counts for a thread of this process (0: the caller). The first descriptor is the group's leader."""
    descriptors: list[int] = []
    with contextlib.ExitStack() as stack:
        for event in events:
            descriptors.append(open_event(event, tid, descriptors[0] if descriptors else -1))
            stack.callback(os.close, descriptors[-1])
        fcntl.ioctl(descriptors[0], _ENABLE, _WHOLE_GROUP)
        yield descriptors


def read_group(descriptors: Sequence[int]) -> tuple[int, list[int]]:
    """The time for which a group has run, and each event's count, since it was opened."""
    _, _, running, *counts = memoryview(os.read(descriptors[0], 8 * (3 + len(descriptors)))).cast("Q")
    return running, counts


def gets_scheduled(events: Sequence[Event]) -> bool:
    """Whether these events really count together on the calling thread. Raises OSError if refused."""
    with counting(events, 0) as descriptors:
        return read_group(descriptors)[0] > 0
