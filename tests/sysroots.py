"""Generated /sys and /proc trees, and the way to the real captures."""

from membench.machine import read_machine
from membench.schema.units import GiB, format_cpus

CPU = "sys/devices/system/cpu"
NODE = "sys/devices/system/node"
PMUS = "sys/bus/event_source/devices"


def x86(vendor="GenuineIntel", family=6, model=0x8F, stepping=0, flags="sse2 avx avx2 fma clflush"):
    return (
        f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n"
        f"model name\t: Generated   CPU\nstepping\t: {stepping}\nflags\t\t: {flags}\n"
    )


def amd(family, model):
    return x86("AuthenticAMD", family, model)


def arm(part=0xD0C, implementer=0x41):
    return f"Features\t: fp asimd\nCPU implementer\t: {implementer:#x}\nCPU part\t: {part:#x}\n"


class Sysroot:
    def __init__(self, root, lists=True):
        self.root, self.lists, self.online, self.cpuinfo = root, lists, [], ""
        self.write({"proc/meminfo": f"MemTotal: {16 << 20} kB\nMemFree: 1 kB\nMemAvailable: {8 << 20} kB"})

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(f"{content}\n")
        return self

    def core(self, cpus, package=0, core_id=0, l1="32K", l2="1024K", line=64, identity=None):
        for cpu in cpus:
            folder = f"{CPU}/cpu{cpu}/topology"
            self.write({f"{folder}/physical_package_id": package, f"{folder}/core_id": core_id})
            self.cpu_set(f"{folder}/thread_siblings_list", f"{folder}/thread_siblings", cpus)
            self.cpuinfo += f"processor\t: {cpu}\n{identity or x86()}\n"
        self.online += cpus
        for level, size in ((1, l1), (2, l2)):
            if size is not None:
                self.cache(level, size, cpus, line)
        return self

    def cores(self, cpus, **options):
        for cpu in cpus:
            self.core([cpu], **options)
        return self

    def cache(self, level, size, cpus, line=64, kind="Unified", index=None):
        for cpu in cpus:
            folder = f"{CPU}/cpu{cpu}/cache/index{level if index is None else index}"
            files = {"level": level, "type": kind, "size": size, "coherency_line_size": line}
            self.write({f"{folder}/{name}": value for name, value in files.items() if value != ""})
            self.cpu_set(f"{folder}/shared_cpu_list", f"{folder}/shared_cpu_map", cpus)
        return self

    def node(self, node, cpus, memory=4 * GiB):
        self.cpu_set(f"{NODE}/node{node}/cpulist", f"{NODE}/node{node}/cpumap", cpus)
        lines = (
            f"Node {node} {name}: {memory >> shift} kB" for name, shift in (("MemTotal", 10), ("MemFree", 11))
        )
        return self.write({f"{NODE}/node{node}/meminfo": "\n".join(lines)})

    def cpu_set(self, list_name, mask_name, cpus):
        mask = sum(1 << cpu for cpu in cpus)
        words = [f"{mask >> shift & 0xFFFFFFFF:08x}" for shift in range(0, mask.bit_length() + 1, 32)]
        self.write({list_name: format_cpus(cpus)} if self.lists else {mask_name: ",".join(reversed(words))})

    def finish(self):
        self.write({"proc/cpuinfo": self.cpuinfo})
        if self.lists:
            self.write({f"{CPU}/online": format_cpus(sorted(self.online))})
        return self.root

    def read(self):
        return read_machine(self.finish())


def hybrid(root, pmus=True, flags="sse2"):
    """Two P-cores with SMT (CPUs 0-3) and a cluster of four E-cores (4-7)."""
    identity = x86(model=0xB7, flags=flags)
    tree = Sysroot(root)
    tree.core([0, 1], l1="48K", l2="1280K", identity=identity).core(
        [2, 3], l1="48K", l2="1280K", identity=identity
    )
    tree.cores(range(4, 8), l2=None, identity=identity).cache(2, "2048K", [4, 5, 6, 7]).cache(
        3, "12288K", range(8)
    )
    if pmus:
        tree.write({f"{PMUS}/cpu_core/type": 4, f"{PMUS}/cpu_core/cpus": "0-3"})
        tree.write({f"{PMUS}/cpu_atom/type": 10, f"{PMUS}/cpu_atom/cpus": "4-7"})
    return tree
