"""What this process may use: its CPUs, its CPU quota and its memory."""

import contextlib
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from membench.machine import sysfs
from membench.machine.sysfs import parse_list, read_amounts, read_int, read_list, read_text, reclaimable

# cgroup v1 writes "no limit" as a number just under 2**63.
NO_LIMIT = 1 << 62
_PAGE_CACHE = ("active_file", "inactive_file")


def _mount(root: Path, name: str) -> list[str]:
    """For "cgroup2" or a controller of version 1: the part of the hierarchy that is mounted (a container
    sees only its own), and where. Empty if there is none."""
    detailed = r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?|cpuset) \S* (\S+)"
    plain = re.findall(r"(?m)^\S+ (\S+) (cgroup2?|cpuset) (\S+)", read_text(root / "proc/mounts"))
    found = re.findall(detailed, read_text(root / "proc/self/mountinfo")) or [("/", *each) for each in plain]
    for *paths, kind, options in found:
        if name in (kind, *options.split(",")):
            return [re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path) for path in paths]
    # For captures without a mount table.
    usual = "sys/fs/cgroup" if name == "cgroup2" else f"sys/fs/cgroup/{name}"
    return ["/", usual] if (root / usual).is_dir() else []


def cgroup_folders(root: Path, controller: str) -> list[Path]:
    """This process's group for a controller, then its ancestors, each of which may set a limit."""
    groups = {
        name: PurePosixPath(path)
        for names, path in re.findall(r"^\d+:([^:\n]*):(.*?)\r?$", read_text(root / "proc/self/cgroup"), re.M)
        for name in names.split(",")
    }
    if not groups and (cpuset := read_text(root / "proc/self/cpuset")):
        # Some captures have only this file, which does not say in which version's hierarchy its path is.
        groups = dict.fromkeys(["cpuset", ""], PurePosixPath(cpuset))
    version_1 = controller in groups and _mount(root, controller)
    if not (mount := version_1 or _mount(root, "cgroup2")):
        return []
    subtree, point = mount
    group = groups.get(controller if version_1 else "", PurePosixPath("/"))
    visible = group.is_relative_to(subtree) and ".." not in group.parts
    inside = group.relative_to(subtree) if visible else PurePosixPath()
    return [root / point.lstrip("/") / folder for folder in (inside, *inside.parents)]


def cpu_quotas(root: Path) -> dict[Path, float]:
    """Each group that limits this process's CPU time, and its limit in CPUs."""
    quotas = {}
    for folder in cgroup_folders(root, "cpu"):
        words = read_text(folder / "cpu.max").split() or [
            read_text(folder / "cpu.cfs_quota_us"),
            read_text(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            quotas[folder] = int(words[0]) / int(words[1])
    return quotas


def memory_policy(root: Path) -> str | None:
    """As the kernel spells it for the program's first mapping, which has no policy of its own."""
    try:
        with open(root / "proc/self/numa_maps", errors="replace") as numa_maps:
            match = re.match(r"\S+ ((?:weighted )?\S+(?: \(many\)\S*)?)", numa_maps.readline())
    except OSError:
        return None
    return match[1] if match and match[1] != "default" else None


def bound_nodes(policy: str | None) -> frozenset[int]:
    """Those of `numactl --membind`. Empty under any other policy, since the others spill over."""
    return parse_list(policy.partition(":")[2]) if policy and policy.startswith("bind") else frozenset()


def allowed(root: Path, kind: str) -> frozenset[int]:
    """The "cpus", or the nodes ("mems"). Empty where nothing restricts them."""
    if match := re.search(rf"(?im)^{kind}_allowed_list:\s*(\S+)", read_text(root / "proc/self/status")):
        return parse_list(match[1])
    names = (f"cpuset.{kind}.effective", f"cpuset.effective_{kind}", f"cpuset.{kind}", kind)
    sets = (read_list(folder / name) for folder in cgroup_folders(root, "cpuset") for name in names)
    return next(filter(None, sets), frozenset())


def memory_headrooms(root: Path, live: bool, usable_nodes: list[int], all_nodes: int) -> dict[str, int]:
    """Bytes that can be allocated now under each limit that applies, by the limit's name."""
    headrooms = {}
    system = read_amounts(root / "proc/meminfo")
    if "MemFree" in system or "MemAvailable" in system:
        headrooms["free memory"] = system.get("MemAvailable", reclaimable(system))
    if not headrooms or len(usable_nodes) < all_nodes:
        nodes = [read_amounts(root / sysfs.NODE_DIR / f"node{node}/meminfo") for node in usable_nodes]
        if any("MemFree" in node for node in nodes):
            headrooms["free memory on the allowed nodes"] = sum(map(reclaimable, nodes))
    if in_cgroups := [room for folder in cgroup_folders(root, "memory") for room in _cgroup_headroom(folder)]:
        headrooms["the cgroup memory limit"] = min(in_cgroups)
    if live:
        used = read_amounts(root / "proc/self/status")
        for name, which, usage in (
            ("ulimit -v", resource.RLIMIT_AS, "VmSize"),
            ("ulimit -d", resource.RLIMIT_DATA, "VmData"),
        ):
            if (limit := resource.getrlimit(which)[0]) != resource.RLIM_INFINITY:
                headrooms[name] = max(0, limit - used.get(usage, 0))
    return headrooms


def _cgroup_headroom(folder: Path) -> Iterator[int]:
    # Above memory.high the kernel stalls the process, which would be measured as slow memory.
    for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        limit = read_int(folder / name)
        if limit is None or not 0 <= limit < NO_LIMIT:
            continue
        usage = read_int(folder / "memory.current") or read_int(folder / "memory.usage_in_bytes") or 0
        stat = read_amounts(folder / "memory.stat")
        page_cache = sum(stat.get(f"total_{key}", stat.get(key, 0)) for key in _PAGE_CACHE)
        yield max(0, limit - max(0, usage - page_cache))


@contextlib.contextmanager
def pinned_to(cpu: int) -> Iterator[None]:
    """Keeps the calling thread on one CPU for the block."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
