"""The one description of a machine that `info` and all planning use."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from membench.errors import BadInput, Unavailable
from membench.machine import limits, openmp, topology
from membench.machine.ordering import COMPACT, SPREAD, in_order
from membench.machine.processor import Signature, read_cpuinfo, running_features
from membench.machine.sysfs import CPU_DIR, read_amounts, read_int, read_text
from membench.machine.topology import Cache, Cpu, Node
from membench.schema.units import KiB, format_cpus

_THP_DIR = "sys/kernel/mm/transparent_hugepage"
_FEWER = "ask for fewer, or use a larger machine"
_GVISOR_BUILD_DATE = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # the same in all its releases


@dataclass(frozen=True)
class Machine:
    root: Path
    live: bool  # False for a capture, on which one can plan but not measure
    host: str
    arch: str
    model_name: str
    features: frozenset[str]  # spelled as in /proc/cpuinfo
    cpus: tuple[Cpu, ...]  # the online ones
    caches: tuple[Cache, ...]
    nodes: tuple[Node, ...]
    allowed_cpus: tuple[int, ...]
    allowed_nodes: tuple[int, ...]  # those that have memory which this process may use
    cpu_quota: float | None  # in CPUs
    memory_bytes: int  # what may be allocated now; limits.NO_LIMIT if a capture does not say
    memory_limited_by: str
    page_bytes: int
    huge_page_bytes: int | None  # None where transparent huge pages are off
    signatures: Mapping[int, Signature] = field(compare=False, repr=False)
    memory_policy: str | None = None  # the process's own, from numactl, such as "interleave:0-1"
    binding_notice: str | None = None  # the cause and the cure, if OpenMP narrowed the allowed CPUs
    under_gvisor: bool = False  # a sandbox that only pretends to pin threads
    memory_from_bytes: int | None = None  # per thread, where measuring showed less cache than is reported

    def cpu(self, cpu: int) -> Cpu:
        return self._cpus_by_id[cpu]

    def signature(self, cpu: int) -> Signature:
        return self.signatures.get(cpu, Signature())

    def core_kind(self, cpu: int) -> str | None:
        """On Alder and Raptor Lake, "cpu_core" or "cpu_atom". A guest's CPU may be either at any moment."""
        if self.signature(cpu).vendor != "intel" or "hypervisor" in self.features:
            return None
        return {48 * KiB: "cpu_core", 32 * KiB: "cpu_atom"}.get(self.cache_bytes(cpu, 1) or 0)

    def cache(self, cpu: int, level: int) -> Cache | None:
        return self._caches_by_cpu.get(cpu, {}).get(level)

    def cache_bytes(self, cpu: int, level: int) -> int | None:
        cache = self.cache(cpu, level)
        return cache.size_bytes if cache else None

    def line_bytes(self, cpu: int) -> int | None:
        """The line size of the innermost cache that reports one."""
        sizes = (cache.line_bytes for cache in self._caches_by_cpu.get(cpu, {}).values())
        return next(filter(None, sizes), None)

    def cache_in_reach(self, cpus: Iterable[int]) -> int:
        """Bytes in all the caches that these CPUs use. Levels add up, since many are exclusive."""
        used = {id(cache): cache for cpu in cpus for cache in self._caches_by_cpu.get(cpu, {}).values()}
        return sum(cache.size_bytes or 0 for cache in used.values())

    @property
    def usable_cpu_count(self) -> int:
        """How many threads can spin at once without being throttled by the CPU quota."""
        within_quota = max(1, math.floor(self.cpu_quota)) if self.cpu_quota else len(self.allowed_cpus)
        return min(len(self.allowed_cpus), within_quota)

    def choose_cpus(self, count: int, placement: str = COMPACT) -> tuple[int, ...]:
        """The first of the allowed CPUs, in the order of `in_order`."""
        if count > len(self.allowed_cpus):
            is_narrowed = len(self.allowed_cpus) < len(self.cpus)
            fix = "widen the affinity mask (taskset, cpuset)" if is_narrowed else _FEWER
            raise Unavailable(
                f"this needs {count} CPUs and only {len(self.allowed_cpus)} can be used "
                f"(CPU {format_cpus(self.allowed_cpus)}): {self.binding_notice or fix}"
            )
        return self._orders[placement][:count]

    def in_order(self, cpus: Iterable[int], placement: str = COMPACT) -> tuple[int, ...]:
        """Threads prefer a core with no thread yet, local memory, a big core, an L2 with no thread yet."""
        on_core: Counter[int] = Counter()
        on_l2: Counter[Cache | int] = Counter()
        ranks, domains = {}, {}
        for cpu in map(self.cpu, sorted(set(cpus))):
            l2, l3 = self.cache(cpu.cpu, 2) or cpu.cpu, self.cache(cpu.cpu, 3)
            ranks[cpu.cpu] = (on_core[cpu.core], cpu.node not in self.allowed_nodes, -cpu.capacity, on_l2[l2])
            domains[cpu.cpu] = (cpu.package, cpu.node or 0, l3.cpus[0] if l3 else 0)
            on_core[cpu.core] += 1
            on_l2[l2] += 1
        return in_order(ranks, domains, placement)

    def core_count(self, cpus: Iterable[int] | None = None) -> int:
        """How many cores these CPUs, or the allowed ones, lie on."""
        return len({self.cpu(cpu).core for cpu in (self.allowed_cpus if cpus is None else cpus)})

    def shares_core(self, cpus: Iterable[int]) -> bool:
        """Whether any two of these CPUs are SMT siblings."""
        distinct = set(cpus)
        return self.core_count(distinct) < len(distinct)

    def mixes_core_kinds(self, cpus: Iterable[int]) -> bool:
        return len({self.cpu(cpu).capacity for cpu in cpus}) > 1

    def throttle_count(self, cpus: Iterable[int]) -> int:
        """Read afresh. It grows whenever the CPU quota or heat slows these CPUs."""
        by_quota = sum(read_amounts(stat).get("nr_throttled", 0) for stat in self._quota_statistics)
        by_heat = (read_int(path) or 0 for cpu in cpus for path in self._thermal_counts.get(cpu, ()))
        return by_quota + sum(by_heat)

    def describe(self) -> dict[str, Any]:
        """A summary for a result's JSON file, whose size does not grow with the number of CPUs."""
        kinds: dict[tuple[int, int | None, int | None, int], list[int]] = {}
        for cache in self.caches:
            kind = (cache.level, cache.size_bytes, cache.line_bytes, len(cache.cpus))
            kinds.setdefault(kind, []).extend(cache.cpus)
        return {
            "host": self.host,
            "arch": self.arch,
            "model_name": self.model_name,
            "kernel": read_text(self.root / "proc/sys/kernel/osrelease") or None,
            "online_cpus": format_cpus(cpu.cpu for cpu in self.cpus),
            "allowed_cpus": format_cpus(self.allowed_cpus),
            "cores": len({cpu.core for cpu in self.cpus}),
            "packages": len({cpu.package for cpu in self.cpus}),
            "caches": [
                {"level": level, "size_bytes": size, "line_bytes": line, "shared_by": sharers}
                | {"count": len(cpus) // sharers, "cpus": format_cpus(sorted(cpus))}
                for (level, size, line, sharers), cpus in kinds.items()
            ],
            **({"memory_from_bytes": self.memory_from_bytes} if self.memory_from_bytes else {}),
            "nodes": [
                {"id": node.id, "cpus": format_cpus(node.cpus), "memory_bytes": node.memory_bytes}
                | ({"side_cache_bytes": node.side_cache_bytes} if node.side_cache_bytes else {})
                for node in self.nodes
            ],
            "cpu_quota": self.cpu_quota,
            "memory_bytes": self.memory_bytes if self.memory_bytes < limits.NO_LIMIT else None,
            "memory_limited_by": self.memory_limited_by,
            "memory_policy": self.memory_policy,
            "page_bytes": self.page_bytes,
            "huge_page_bytes": self.huge_page_bytes,
            "features": sorted(self.features),
        }

    @cached_property
    def _cpus_by_id(self) -> dict[int, Cpu]:
        return {cpu.cpu: cpu for cpu in self.cpus}

    @cached_property
    def _caches_by_cpu(self) -> dict[int, dict[int, Cache]]:
        by_cpu: dict[int, dict[int, Cache]] = {}
        for cache in self.caches:
            for cpu in cache.cpus:
                by_cpu.setdefault(cpu, {})[cache.level] = cache
        return by_cpu

    @cached_property
    def _quota_statistics(self) -> list[Path]:
        return [folder / "cpu.stat" for folder in limits.cpu_quotas(self.root)]

    @cached_property
    def _thermal_counts(self) -> dict[int, list[Path]]:
        return {
            cpu: list((self.root / CPU_DIR / f"cpu{cpu}/thermal_throttle").glob("*_throttle_count"))
            for cpu in self.allowed_cpus
        }

    @cached_property
    def _orders(self) -> dict[str, tuple[int, ...]]:
        return {placement: self.in_order(self.allowed_cpus, placement) for placement in (COMPACT, SPREAD)}


def read_machine(sysroot: Path | None = None) -> Machine:
    """This machine, or the one whose /sys and /proc were copied under `sysroot`."""
    root = Path(sysroot or "/")
    live = os.path.realpath(root) == "/"
    if not os.path.isdir(root):
        raise BadInput(f"the sysroot {str(root)!r} is not a folder: unpack the capture and name its folder")
    cpuinfo = read_cpuinfo(root)
    restriction = frozenset(os.sched_getaffinity(0)) if live else limits.allowed(root, "cpus")
    online = topology.online_cpus(root) or frozenset(cpuinfo.signatures)
    if live:
        online |= restriction  # sandboxes hide or fake /sys, but not the affinity mask
    if not online:
        raise BadInput(f"{str(root)!r} holds no CPUs: name the folder that contains sys/ and proc/")
    nodes = topology.read_nodes(root, online)
    cpus = topology.read_cpus(root, online, nodes)
    with_memory = {node.id for node in nodes if node.memory_bytes != 0}
    policy = limits.memory_policy(root)
    in_cpuset = with_memory & limits.allowed(root, "mems") or with_memory
    allowed_nodes = sorted(in_cpuset & limits.bound_nodes(policy) or in_cpuset)
    headrooms = limits.memory_headrooms(root, live, allowed_nodes, len(with_memory))
    tightest = min(headrooms, key=headrooms.__getitem__, default="nothing known")
    arch = os.uname().machine if live else cpuinfo.arch
    captured_host = read_text(root / "proc/sys/kernel/hostname") or root.resolve().name
    return Machine(
        root=root,
        live=live,
        host=os.uname().nodename if live else captured_host,
        arch=arch,
        model_name=cpuinfo.model_name,
        features=(running_features() if live else None) or cpuinfo.features,
        cpus=cpus,
        caches=topology.read_caches(root, cpus),
        nodes=nodes,
        allowed_cpus=tuple(sorted(online & restriction or online)),
        allowed_nodes=tuple(allowed_nodes),
        cpu_quota=min(limits.cpu_quotas(root).values(), default=None),
        memory_bytes=headrooms.get(tightest, limits.NO_LIMIT),
        memory_limited_by=tightest,
        page_bytes=os.sysconf("SC_PAGE_SIZE") if live else _captured_page_bytes(root, arch),
        huge_page_bytes=_huge_page_bytes(root),
        # Under an emulator /proc/cpuinfo describes the host, whose event codes do not apply.
        signatures=cpuinfo.signatures if arch == cpuinfo.arch else {},
        memory_policy=policy,
        binding_notice=openmp.binding_notice() if live and restriction != online else None,
        under_gvisor=read_text(root / "proc/version").endswith(_GVISOR_BUILD_DATE),
    )


def _huge_page_bytes(root: Path) -> int | None:
    """The size of a transparent huge page; None if they are off, for this size or for all that inherit."""
    meminfo = read_amounts(root / "proc/meminfo")
    # Hugepagesize is the reserved pages' size, which a boot option can raise to 1 GiB.
    default = meminfo.get("Hugepagesize", 0) if "AnonHugePages" in meminfo else 0
    size = read_int(root / _THP_DIR / "hpage_pmd_size") or (default if default < 1 << 30 else 0)
    setting = read_text(root / _THP_DIR / f"hugepages-{size // KiB}kB/enabled")
    if not setting or "[inherit]" in setting:
        setting = read_text(root / _THP_DIR / "enabled")
    return size if size and "[never]" not in setting else None


def _captured_page_bytes(root: Path, arch: str) -> int:
    for name, key in (("self/smaps", "KernelPageSize"), ("hwloc-nofile-info", "PageSize")):
        if stated := read_amounts(root / "proc" / name).get(key):
            return stated
    # A huge page spans one page of 8-byte entries, so its size gives the base page's away.
    reserved = read_amounts(root / "proc/meminfo").get("Hugepagesize", 0)
    larger = {page * page // 8: page for page in (16 * KiB, 64 * KiB)} if arch == "aarch64" else {}
    return larger.get(read_int(root / _THP_DIR / "hpage_pmd_size") or reserved, 4 * KiB)
