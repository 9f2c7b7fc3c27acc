"""The pools of reserved (hugetlb) pages. They are only ever read."""

from collections.abc import Mapping
from pathlib import Path

from membench.errors import Unavailable
from membench.machine.limits import cgroup_folders
from membench.machine.model import Machine
from membench.machine.sysfs import NODE_DIR, read_int
from membench.schema.units import GiB, KiB, MiB, counted, format_size

_POOLS_DIR = "sys/kernel/mm/hugepages"


def free_reserved_pages(machine: Machine) -> dict[int, int]:
    """By page size, how many pages this process could map now, as far as the pools go."""
    folders = (machine.root / _POOLS_DIR).glob("hugepages-[0-9]*kB")
    sizes = sorted(int(folder.name.removeprefix("hugepages-").removesuffix("kB")) * KiB for folder in folders)
    return {size: _free(machine, size, None) for size in sizes}


def require_reserved_pages(machine: Machine, size: int, needed: Mapping[int | None, int]) -> None:
    """`needed` has the pages to be bound to each node, and under None the pages in all.

    A shortage that mmap does not see, on a node or in the cgroup, would end the process with SIGBUS.
    """
    offered = free_reserved_pages(machine)
    if size not in offered:
        choices = ["huge", "base", *(format_size(each).replace(" ", "") for each in offered)]
        raise Unavailable(
            f"this machine has no reserved pages of {format_size(size)}: choose from {', '.join(choices)}"
        )
    for node in sorted(needed, key=lambda node: node is None):
        free = _free(machine, size, node)
        if needed[node] > free:
            grown = node if node is not None or not _is_confined(machine) else machine.allowed_nodes[0]
            pool = _pool(size, grown if len(machine.nodes) > 1 else None)
            total = (read_int(machine.root / pool / "nr_hugepages") or 0) + needed[node] - free
            raise Unavailable(
                f"this needs {counted(needed[node], 'reserved page')} of {format_size(size)}"
                f"{'' if node is None else f' on node {node}'}, with {free} free: "
                f"run 'echo {total} | sudo tee /{pool}/nr_hugepages'"
            )
    _require_room_in_cgroups(machine, size, needed[None] * size)


def _pool(size: int, node: int | None) -> Path:
    pools = _POOLS_DIR if node is None else f"{NODE_DIR}/node{node}/hugepages"
    return Path(pools, f"hugepages-{size // KiB}kB")


def _is_confined(machine: Machine) -> bool:
    return any(node.memory_bytes and node.id not in machine.allowed_nodes for node in machine.nodes)


def _free(machine: Machine, size: int, node: int | None) -> int:
    def count(name: str, node: int | None = None) -> int:
        return read_int(machine.root / _pool(size, node) / f"{name}_hugepages") or 0

    # Pages that another process has mapped and not yet touched still count as free.
    unpromised = count("free") - count("resv")
    if len(machine.nodes) == 1 or (node is None and not _is_confined(machine)):
        return unpromised
    nodes = machine.allowed_nodes if node is None else [node]
    return min(unpromised, sum(count("free", each) for each in nodes))


def _require_room_in_cgroups(machine: Machine, size: int, needed_bytes: int) -> None:
    unit, name = next(pair for pair in ((GiB, "GB"), (MiB, "MB"), (KiB, "KB")) if size >= pair[0])
    prefix = f"hugetlb.{size // unit}{name}"
    for folder in cgroup_folders(machine.root, "hugetlb"):
        for limit_name, usage_name in (("max", "current"), ("limit_in_bytes", "usage_in_bytes")):
            limit = read_int(folder / f"{prefix}.{limit_name}")
            used = read_int(folder / f"{prefix}.{usage_name}") or 0
            if limit is not None and needed_bytes > limit - used:
                raise Unavailable(
                    f"this needs {format_size(needed_bytes)} of reserved pages and the cgroup allows "
                    f"{format_size(max(0, limit - used))}: raise its {prefix}.{limit_name}"
                )
