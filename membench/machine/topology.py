"""CPUs, caches and memory nodes."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from membench.machine import sysfs
from membench.machine.sysfs import CPU_DIR, numbered, read_amounts, read_cpu_set, read_int, read_list

_FULL_CAPACITY = 1024
# For kernels that give Intel's small cores full capacity. Only the order matters.
_CAPACITY_BY_PMU = {"cpu_atom": 512, "cpu_lowpower": 256}
_SAME_KIND = 0.9  # cores of one kind differ this much in capacity, by their highest clocks


@dataclass(frozen=True)
class Cpu:
    cpu: int
    core: int  # unique across the machine, unlike the kernel's core_id
    package: int
    node: int | None  # None where the CPU's node is offline
    capacity: int = _FULL_CAPACITY  # lower on the small cores of a hybrid


@dataclass(frozen=True)
class Cache:
    """One instance of a data or unified cache."""

    level: int
    size_bytes: int | None
    line_bytes: int | None
    cpus: tuple[int, ...]
    ways: int | None = None


@dataclass(frozen=True)
class Node:
    id: int
    cpus: tuple[int, ...]
    memory_bytes: int | None  # installed
    free_bytes: int | None = None
    side_cache_bytes: int | None = None  # faster memory in front of it, such as HBM in cache mode


def online_cpus(root: Path) -> frozenset[int]:
    folders = numbered(root / CPU_DIR, "cpu")
    if listed := read_list(root / CPU_DIR / "online"):
        return listed
    running = {cpu: folder for cpu, folder in folders.items() if read_int(folder / "online") != 0}
    # Without the list, an absent CPU shows only by having no topology folder.
    return frozenset([cpu for cpu, folder in running.items() if (folder / "topology").exists()] or running)


def read_nodes(root: Path, online: frozenset[int]) -> tuple[Node, ...]:
    nodes = tuple(
        Node(
            node,
            tuple(sorted(read_cpu_set(folder, "cpulist", "cpumap") & online)),
            meminfo.get("MemTotal"),
            sysfs.reclaimable(meminfo) if "MemFree" in meminfo else None,
            max(filter(None, map(read_int, folder.glob("memory_side_cache/index*/size"))), default=None),
        )
        for node, folder in numbered(root / sysfs.NODE_DIR, "node").items()
        for meminfo in [read_amounts(folder / "meminfo")]
    )
    # A kernel built without NUMA has one node and no folder for it.
    return nodes or (Node(0, tuple(sorted(online)), read_amounts(root / "proc/meminfo").get("MemTotal")),)


def read_cpus(root: Path, online: frozenset[int], nodes: tuple[Node, ...]) -> tuple[Cpu, ...]:
    node_of = {cpu: node.id for node in reversed(nodes) for cpu in node.cpus}
    by_pmu = {
        cpu: capacity
        for pmu, capacity in _CAPACITY_BY_PMU.items()
        for cpu in read_list(root / "sys/bus/event_source/devices" / pmu / "cpus")
    }
    cores: dict[Hashable, int] = {}
    unnumbered_packages: dict[Hashable, int] = {}
    cpus = []
    for cpu in sorted(online):
        folder = root / CPU_DIR / f"cpu{cpu}"
        topology = folder / "topology"
        package = read_int(topology / "physical_package_id")
        if package is None or package < 0:
            members = read_cpu_set(topology, "core_siblings_list", "core_siblings") & online
            package = unnumbered_packages.setdefault(members, len(unnumbered_packages))
        core = cores.setdefault(_core_key(topology, cpu, package, online), len(cores))
        capacity = read_int(folder / "cpu_capacity") or _FULL_CAPACITY
        if capacity == _FULL_CAPACITY:
            capacity = by_pmu.get(cpu, capacity)
        cpus.append(Cpu(cpu, core, package, node_of.get(cpu), capacity))
    return _with_one_capacity_a_kind(cpus)


def _with_one_capacity_a_kind(cpus: list[Cpu]) -> tuple[Cpu, ...]:
    of_kind: dict[int, int] = {}
    for capacity in sorted({cpu.capacity for cpu in cpus}, reverse=True):
        of_kind[capacity] = next((top for top in of_kind.values() if capacity >= _SAME_KIND * top), capacity)
    return tuple(replace(cpu, capacity=of_kind[cpu.capacity]) for cpu in cpus)


def _core_key(topology: Path, cpu: int, package: int, online: frozenset[int]) -> Hashable:
    # core_id repeats between the dies of one package, so it is only the last resort.
    for name in ("thread_siblings", "core_cpus"):
        if siblings := read_cpu_set(topology, f"{name}_list", name):
            return siblings & online | {cpu}
    core_id = read_int(topology / "core_id")
    return cpu if core_id is None or core_id < 0 else (package, core_id)


def read_caches(root: Path, cpus: tuple[Cpu, ...]) -> tuple[Cache, ...]:
    online = frozenset(cpu.cpu for cpu in cpus)
    caches: list[Cache] = []
    covered: set[tuple[int, int]] = set()
    for cpu in cpus:
        for folder in numbered(root / CPU_DIR / f"cpu{cpu.cpu}" / "cache", "index").values():
            level = read_int(folder / "level")
            kind = sysfs.read_text(folder / "type")
            if not level or (level, cpu.cpu) in covered or kind == "Instruction":
                continue
            shared = read_cpu_set(folder, "shared_cpu_list", "shared_cpu_map") & online
            sharers = shared | {cpu.cpu} if shared else {each.cpu for each in cpus if each.core == cpu.core}
            covered.update((level, sharer) for sharer in sharers)
            line_bytes = read_int(folder / "coherency_line_size") or None
            ways = read_int(folder / "ways_of_associativity") or None
            caches.append(Cache(level, _cache_bytes(folder), line_bytes, tuple(sorted(sharers)), ways))
    return tuple(sorted(caches, key=lambda cache: (cache.level, cache.cpus)))


def _cache_bytes(folder: Path) -> int | None:
    match = re.fullmatch(r"(?ai)(\d{1,18}) ?([KMG]?)B?", sysfs.read_text(folder / "size"))
    if not match:
        return None
    return int(match[1]) * 1024 ** " KMG".index(match[2].upper() or " ") or None
