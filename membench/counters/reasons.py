"""Why a counter is empty, and how to get it."""

import errno

from membench.counters import syscall
from membench.counters.pmu import DEVICES_DIR
from membench.counters.syscall import Event
from membench.machine import Machine
from membench.machine.sysfs import read_int

NO_PMU = (
    "this machine exposes no PMU, as is usual in a virtual machine: "
    "run on bare metal or turn on the hypervisor's virtual PMU"
)
NEVER_RAN = (
    "the kernel never scheduled the group, since something else holds the counters: "
    "stop other profilers, or free one with 'sudo sysctl kernel.nmi_watchdog=0'"
)
SILENT = (
    "it opened and never counted, as do the events that a virtual machine withholds: "
    "see whether it can count with 'membench info --check-counters', or run on bare metal"
)


def explain(error: OSError, event: Event, machine: Machine, is_cycles: bool = False) -> str:
    """The cause and the fix for an event that did not open."""
    devices = machine.root / DEVICES_DIR
    shows_pmu = (devices / "cpu").exists() or any(devices.glob("*/cpus"))
    # Where not even the software events are listed, /sys does not say.
    lacks_pmu = event.on_pmu and not shows_pmu and (devices / "software").exists()
    also = " (hardware events also need a PMU, and this machine shows none)" if lacks_pmu else ""
    match error.errno:
        case errno.EACCES:
            return _denied(event, machine) + also
        case errno.EPERM:
            return (
                "a seccomp filter, as in a container, blocks perf_event_open: "
                f"start the container with --cap-add PERFMON{also}"
            )
        case errno.ENOSYS:
            return "this kernel, sandbox or emulator has no perf_event_open: run directly on Linux"
        case errno.ENOENT | errno.ENODEV | errno.EOPNOTSUPP if lacks_pmu or is_cycles:
            return NO_PMU
        case errno.ENOENT | errno.ENODEV | errno.EOPNOTSUPP | errno.EINVAL:
            return "the kernel does not offer this event on this CPU: choose one from 'membench info'"
        case errno.ENXIO:
            return "the offcore-response registers are out of reach, as in most guests: run on bare metal"
        case errno.ENOSPC if event.type == syscall.BREAKPOINT:
            return "no debug register is free: detach the debugger"
        case errno.EBUSY:
            return "another program has the PMU to itself: stop that profiler"
        case errno.EMFILE:
            return "each counter of each thread needs a file descriptor: raise 'ulimit -n'"
    return f"perf_event_open failed ({error.strerror}): see 'man perf_event_open'"


def _denied(event: Event, machine: Machine) -> str:
    level = read_int(machine.root / "proc/sys/kernel/perf_event_paranoid")
    needed = 1 if event.in_kernel else 2
    if level is not None and level <= needed:
        return (
            f"access is denied although kernel.perf_event_paranoid is {level}: "
            "allow perf_event_open in the security policy (SELinux, AppArmor)"
        )
    return (
        f"kernel.perf_event_paranoid is {'too high' if level is None else level}: "
        f"run 'sudo sysctl kernel.perf_event_paranoid={needed}'"
    )
