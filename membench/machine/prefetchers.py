"""Switches the hardware prefetchers through the msr device, and always puts them back."""

import contextlib
import errno
import fcntl
import json
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from membench.errors import BadInput, MembenchError, Unavailable
from membench.machine.model import Machine
from membench.machine.sysfs import read_text
from membench.schema.units import format_cpus
from membench.stopping import STOP_SIGNALS

# Like the registers, /run is shared by all users and reset by a reboot.
RECORD = "run/membench/prefetchers.json"
_BOOT_ID = "proc/sys/kernel/random/boot_id"
_RESTORE = "run 'sudo membench info --restore-prefetchers'"


@dataclass(frozen=True)
class Control:
    """The prefetchers of one register. A set bit turns one off."""

    register: int
    usual: int = 0  # the bits of those that `on` turns on
    optional: int = 0  # of those that `on` leaves as the firmware set them

    @property
    def bits(self) -> int:
        return self.usual | self.optional


# docs/prefetchers.md names each bit and its source.
_INTEL_CORE = (Control(0x1A4, 0b1111),)
_INTEL_GOLDEN_COVE = (Control(0x1A4, 0b10_1111),)
_XEON_HOMELESS_AND_LLC = Control(0x6D, optional=1 << 14 | 1 << 42)
_INTEL_SAPPHIRE_RAPIDS = (*_INTEL_GOLDEN_COVE, _XEON_HOMELESS_AND_LLC)
_INTEL_GRANITE_RAPIDS = (Control(0x1A4, 0b10_1111, optional=0b1100_0000), _XEON_HOMELESS_AND_LLC)
_INTEL_GRACEMONT = (
    Control(0x1A4, 0b11_1101),
    Control(0x1320, optional=1 << 43),
    Control(0x1321, optional=1 << 40),
)
_INTEL_GOLDMONT = (Control(0x1A4, 0b101),)
_AMD_ZEN = (Control(0xC0000108, 0b10_1111),)

_NEHALEM_TO_BROADWELL = bytes.fromhex("1a 1e 1f 2e 25 2c 2f 2a 2d 3a 3e 3c 3f 45 46 3d 47 4f 56")
_SKYLAKE_TO_ROCKET_LAKE = bytes.fromhex("4e 5e 55 8e 9e a5 a6 66 6a 6c 7d 7e 8c 8d a7")
_ALDER_AND_RAPTOR_LAKE = bytes.fromhex("97 9a b7 ba bf")
_INTEL_MODELS: dict[int, Sequence[Control]] = {
    **dict.fromkeys(_NEHALEM_TO_BROADWELL + _SKYLAKE_TO_ROCKET_LAKE, _INTEL_CORE),
    **dict.fromkeys(bytes.fromhex("8f cf"), _INTEL_SAPPHIRE_RAPIDS),
    **dict.fromkeys(bytes.fromhex("ad ae"), _INTEL_GRANITE_RAPIDS),
    **dict.fromkeys(bytes.fromhex("5c 5f 7a 86 96 9c"), _INTEL_GOLDMONT),
    0xBE: _INTEL_GRACEMONT,
}


def require_control(machine: Machine, cpus: Iterable[int]) -> None:
    """Raises Unavailable, with the fix, unless `switched` can be expected to work. It changes nothing."""
    for cpu in cpus:
        _read_all(machine, cpu)
    if read_text(machine.root / "sys/module/msr/parameters/allow_writes") == "off":
        raise Unavailable("the msr driver forbids writes: reload it with 'sudo modprobe msr allow_writes=on'")
    lockdown = read_text(machine.root / "sys/kernel/security/lockdown")
    if lockdown and "[none]" not in lockdown:
        raise Unavailable("kernel lockdown forbids switching prefetchers: boot without Secure Boot")
    if message := leftover(machine.root):
        raise Unavailable(message)


@contextlib.contextmanager
def switched(machine: Machine, cpus: Iterable[int], state: str) -> Iterator[None]:
    """Inside the block the usual prefetchers of these CPUs are "on", or all known ones are "off"."""
    if state not in ("on", "off"):
        raise BadInput(f"prefetchers cannot be {state!r}: choose on or off")
    cpus = sorted(set(cpus))
    require_control(machine, cpus)
    with _sole_owner(machine.root):
        # Siblings share one register, so every value is saved before any is changed.
        saved = {cpu: _read_all(machine, cpu) for cpu in cpus}
        with _also_on_signals(lambda: _restore(machine, saved)):
            _write_record(machine.root, saved)
            for cpu in cpus:
                for control, value in zip(controls(machine, cpu), saved[cpu], strict=True):
                    _set_bits(machine, cpu, control, -1 if state == "off" else value & ~control.usual)
            yield


def leftover(root: Path = Path("/")) -> str | None:
    """A message if a run was killed while it had the prefetchers switched."""
    if not (saved := _read_record(root)):
        return None
    with contextlib.suppress(Unavailable), _sole_owner(root):
        return f"a killed run left the prefetchers of CPU {format_cpus(sorted(saved))} switched: {_RESTORE}"
    return None


def restore_leftover(machine: Machine) -> list[int]:
    """Undoes what a killed run left, and returns the CPUs concerned."""
    if not _read_record(machine.root):
        return []
    with _sole_owner(machine.root):
        saved = _read_record(machine.root)
        for cpu in saved:
            _read_all(machine, cpu)
        _restore(machine, saved)
    return sorted(saved)


def controls(machine: Machine, cpu: int) -> Sequence[Control]:
    signature = machine.signature(cpu)
    announced = "prefetch_ctl_msr" in machine.features
    found: Sequence[Control] | None = None
    if (signature.vendor, signature.family) == ("intel", 6):
        by_kind = {"cpu_core": _INTEL_GOLDEN_COVE, "cpu_atom": _INTEL_GRACEMONT}
        hybrid = signature.model in _ALDER_AND_RAPTOR_LAKE
        found = by_kind.get(machine.core_kind(cpu) or "") if hybrid else _INTEL_MODELS.get(signature.model)
    elif signature.vendor == "amd" and (signature.family in (25, 26) or announced):
        found = _AMD_ZEN
    if found is None:
        raise Unavailable(
            f"no prefetcher control is known for this CPU ({signature}): "
            "drop --prefetchers and switch them in the firmware's set-up"
        )
    return found


@contextlib.contextmanager
def _device(machine: Machine, cpu: int) -> Iterator[int]:
    path = machine.root / f"dev/cpu/{cpu}/msr"
    try:
        with open(path, "r+b", buffering=0) as device:
            yield device.fileno()
    except FileNotFoundError:
        raise Unavailable(
            f"switching prefetchers needs {path}, which is absent: run 'sudo modprobe msr', then run as root"
        ) from None
    except PermissionError:
        raise Unavailable(
            f"switching prefetchers needs write access to {path}: run as root, or with CAP_SYS_RAWIO"
        ) from None
    except OSError as error:
        raise Unavailable(
            f"the prefetcher register of CPU {cpu} is out of reach ({error.strerror}), "
            "as in most virtual machines: run on bare metal"
        ) from None


def _read_all(machine: Machine, cpu: int) -> list[int]:
    return [_read(machine, cpu, control) for control in controls(machine, cpu)]


def _read(machine: Machine, cpu: int, control: Control) -> int:
    with _device(machine, cpu) as device:
        value = os.pread(device, 8, control.register)
        if len(value) != 8:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
    return int.from_bytes(value, "little")


def _set_bits(machine: Machine, cpu: int, control: Control, wanted: int) -> None:
    """Gives the prefetchers' bits the values that they have in `wanted`, and keeps all others."""
    before = _read(machine, cpu, control)
    after = before & ~control.bits | wanted & control.bits
    if after == before:
        return
    with _device(machine, cpu) as device:
        os.pwrite(device, after.to_bytes(8, "little"), control.register)
    if (_read(machine, cpu, control) ^ after) & control.bits:
        raise Unavailable(f"CPU {cpu} ignored the prefetcher setting, as guests do: run on bare metal")


def _restore(machine: Machine, saved: Mapping[int, Sequence[int]]) -> None:
    """Safe to repeat, and to call again from a signal that interrupts it."""
    failures = {}
    for cpu, values in saved.items():
        try:
            for control, value in zip(controls(machine, cpu), values, strict=True):
                _set_bits(machine, cpu, control, value)
        except Unavailable as error:
            failures[cpu] = error
    if failures:
        raise MembenchError(
            f"the prefetchers of CPU {format_cpus(failures)} were not restored "
            f"({next(iter(failures.values()))}): {_RESTORE}, or reboot"
        )
    with contextlib.suppress(OSError):
        (machine.root / RECORD).unlink()


def _write_record(root: Path, saved: Mapping[int, Sequence[int]]) -> None:
    draft = (root / RECORD).with_suffix(".new")
    try:
        draft.write_text(json.dumps({"boot": read_text(root / _BOOT_ID), "saved": saved}), "utf-8")
        draft.chmod(0o644)  # the next run may be anyone's
        draft.replace(root / RECORD)
    except OSError as error:
        raise _cannot_record(root, error) from None


def _read_record(root: Path) -> dict[int, list[int]]:
    try:
        record = json.loads(read_text(root / RECORD))
        saved = {int(cpu): list(map(int, values)) for cpu, values in record["saved"].items()}
        return saved if record["boot"] == read_text(root / _BOOT_ID) else {}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _cannot_record(root: Path, error: OSError) -> Unavailable:
    return Unavailable(
        f"the prefetchers' settings cannot be saved in {(root / RECORD).parent} ({error.strerror}): "
        "run as root, or make that folder writable"
    )


@contextlib.contextmanager
def _sole_owner(root: Path) -> Iterator[None]:
    """A second run would save the first one's setting as the original."""
    folder = (root / RECORD).parent
    try:
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)
        lock = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise _cannot_record(root, error) from None
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Unavailable("another run is switching the prefetchers: wait until it ends") from None
        yield


@contextlib.contextmanager
def _also_on_signals(clean_up: Callable[[], None]) -> Iterator[None]:
    """Cleans up at the end of the block, and before a signal that has no handler ends the process."""

    def handle(number: int, frame: object) -> None:
        clean_up()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number in (*STOP_SIGNALS, signal.SIGALRM, signal.SIGUSR2):
            if on_main_thread and signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.SIG_DFL)
                signal.signal(number, handle)
        stack.callback(clean_up)
        yield
