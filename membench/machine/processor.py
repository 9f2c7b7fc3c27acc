"""Which processor each CPU is, and which instructions it runs."""

import ctypes
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from membench.errors import Unavailable
from membench.machine.sysfs import read_text
from membench.native_library import library

_X86_VENDORS = {"GenuineIntel": "intel", "AuthenticAMD": "amd"}
# Arm's /proc/cpuinfo has no model name, only an implementer and a part.
_ARM_PARTS = {
    (0x41, 0xD08): "Cortex-A72",
    (0x41, 0xD0B): "Cortex-A76",
    (0x41, 0xD0C): "Neoverse N1",
    (0x41, 0xD40): "Neoverse V1",
    (0x41, 0xD49): "Neoverse N2",
    (0x41, 0xD4F): "Neoverse V2",
    (0x41, 0xD84): "Neoverse V3",
    (0x48, 0xD01): "Kunpeng 920",
}


@dataclass(frozen=True)
class Signature:
    """What event codes and model-specific registers depend on."""

    vendor: str = "unknown"  # intel, amd, arm, or the name that another x86 vendor reports
    family: int = 0  # on Arm, the implementer
    model: int = 0  # on Arm, the part
    stepping: int = 0

    def __str__(self) -> str:
        if self.vendor == "arm":
            return f"Arm implementer {self.family:#x} part {self.model:#x}"
        return f"{self.vendor} family {self.family} model {self.model:#x}" if self.family else "unknown"


@dataclass(frozen=True)
class CpuInfo:
    arch: str
    model_name: str
    signatures: dict[int, Signature]
    features: frozenset[str]  # those that every CPU has


def read_cpuinfo(root: Path) -> CpuInfo:
    blocks = [
        dict(re.findall(r"^([^:\n]*[^:\s])[ \t]*:[ \t]*(.*?)[ \t\r]*$", block, re.MULTILINE))
        for block in re.split(r"\n\s*\n", read_text(root / "proc/cpuinfo"))
    ]
    cpus = {int(block["processor"]): block for block in blocks if block.get("processor", "").isdecimal()}
    signatures = {cpu: _signature(block) for cpu, block in cpus.items()}
    flags = {block.get("flags") or block.get("Features", "") for block in blocks} - {""}
    features = frozenset.intersection(*(frozenset(each.split()) for each in flags)) if flags else frozenset()
    names = dict.fromkeys(_model_name(block, signatures[cpu]) for cpu, block in cpus.items())
    return CpuInfo(_arch(blocks), " + ".join(names) or "unknown", signatures, features)


def _arch(blocks: list[dict[str, str]]) -> str:
    fields = {key: value for block in blocks for key, value in block.items()}
    if "CPU implementer" in fields:
        version = fields.get("CPU architecture", "8")
        return "aarch64" if version in ("8", "AArch64") else f"armv{version[:1]}"
    return "x86_64" if "cpu family" in fields else "unknown"


def _signature(block: dict[str, str]) -> Signature:
    def number(key: str) -> int:
        try:
            return int(block.get(key, ""), 0)
        except ValueError:
            return 0

    if "CPU implementer" in block:
        return Signature("arm", number("CPU implementer"), number("CPU part"))
    vendor = block.get("vendor_id", "unknown")
    numbers = map(number, ("cpu family", "model", "stepping"))
    return Signature(_X86_VENDORS.get(vendor, vendor), *numbers)


def _model_name(block: dict[str, str], signature: Signature) -> str:
    if signature.vendor == "arm":
        return _ARM_PARTS.get((signature.family, signature.model), str(signature))
    name = " ".join((block.get("model name") or block.get("cpu") or str(signature)).split())
    return "".join(filter(str.isprintable, name))


def running_features() -> frozenset[str] | None:
    """From CPUID or HWCAP, which unlike /proc/cpuinfo are right under an emulator. None if not built."""
    try:
        native = library()
    except Unavailable:
        return None
    native.mb_feature_name.restype = ctypes.c_char_p
    names = itertools.takewhile(bool, map(native.mb_feature_name, itertools.count()))
    return frozenset(name.decode() for name in names if native.mb_has_feature(name))
