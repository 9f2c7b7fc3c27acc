"""Linux's memory policies: which node a page comes from, and whether the kernel may move it later."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator

from membench.errors import Unavailable
from membench.machine import Machine
from membench.native_library import call_here

_DEFAULT, _BIND, _LOCAL = 0, 2, 4
_MBIND = {"x86_64": 237, "aarch64": 235}
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237}
_exempting_runs = 0  # a survey's runs overlap, and end in any order


def bind(address: int, size: int, node: int) -> None:
    words = node // 64 + 1
    mask = (ctypes.c_uint64 * words)()
    mask[node // 64] = 1 << node % 64
    # The kernel reads one bit fewer than it is told.
    if _call(_MBIND, address, size, _BIND, ctypes.addressof(mask), words * 64 + 1, 0):
        raise Unavailable(
            f"cannot place memory on node {node} ({os.strerror(ctypes.get_errno())}): "
            "allow that node in the cpuset; in a container, add CAP_SYS_NICE"
        )


def exempt_from_balancing(address: int, size: int, machine: Machine) -> None:
    """Automatic NUMA balancing unmaps pages to see who faults on them, unless they have a policy.

    The local policy places pages as the default does. Where a container forbids it, the faults mark samples.
    """
    if _may_be_balanced(machine):
        _call(_MBIND, address, size, _LOCAL, 0, 0, 0)


@contextlib.contextmanager
def threads_exempt_from_balancing(machine: Machine) -> Iterator[None]:
    """The same for stacks and libraries' memory: threads started in the block inherit the policy."""
    global _exempting_runs
    changed = _may_be_balanced(machine) and not _call(_SET_MEMPOLICY, _LOCAL, 0, 0)
    _exempting_runs += 1
    try:
        yield
    finally:
        _exempting_runs -= 1
        if changed and not _exempting_runs:
            _call(_SET_MEMPOLICY, _DEFAULT, 0, 0)


def _may_be_balanced(machine: Machine) -> bool:
    return len(machine.nodes) > 1 and machine.memory_policy is None


def _call(numbers: dict[str, int], *arguments: int) -> int:
    return call_here("syscall", numbers[platform.machine()], *arguments)
