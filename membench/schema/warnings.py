"""The one table of warnings. A new warning is an entry here, and the code that observes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from membench.lazy import np
from membench.schema.columns import split_names

# The conditions that a sample can meet. A point's value comes from its samples in the first that it met.
# An interruption costs whatever the other task takes, so it is the only one in which no two runs are alike.
CLEAN, SHARED_CORE, DISTURBED, INTERRUPTED = CONDITIONS = range(4)


@dataclass(frozen=True)
class WarningKind:
    name: str
    meaning: str
    advice: str
    condition: int = CLEAN
    biases: bool = False  # it moves every round the same way, which no interval shows


_TABLE = (
    WarningKind(
        "preempted",
        "another task or the hypervisor took a CPU during the samples",
        "stop other work, or choose other --cpus",
        condition=INTERRUPTED,
        biases=True,
    ),
    WarningKind(
        "core-shared",
        "another hardware thread, not of this run, was using the core",
        "measure for longer with --max-time, or use a machine with cores of its own",
        condition=SHARED_CORE,
    ),
    WarningKind(
        "page-faulted",
        "a measuring thread took page faults during the samples",
        "check for swapping and NUMA balancing, and for a kernel that allocates memory",
        condition=DISTURBED,
        biases=True,
    ),
    WarningKind(
        "migrated",
        "a thread was moved off the CPU that its row names",
        "keep the CPUs online and in the cpuset, and run again",
        condition=DISTURBED,
        biases=True,
    ),
    WarningKind(
        "gvisor",
        "the gVisor sandbox neither pins threads nor shows when they lose their CPU",
        "run outside it",
        biases=True,
    ),
    WarningKind(
        "not-together",
        "the threads never ran at the same time, so there is no value",
        "stop other work, and run again",
        biases=True,
    ),
    WarningKind(
        "cpus-moved",
        "the host moved the CPUs nearer or further apart; only rounds of the commoner placement count",
        "see crossing_ns in the samples for the other placement",
    ),
    WarningKind(
        "other-placement",
        "in all of this point's rounds the CPUs lay nearer or further apart than for most other points",
        "run again",
        biases=True,
    ),
    WarningKind(
        "throttled",
        "a CPU quota or heat slowed the CPUs",
        "raise the quota, or cool the machine",
        condition=INTERRUPTED,
        biases=True,
    ),
    WarningKind(
        "two-modes",
        "the clean rounds form two groups, and the value is the commoner one's",
        "expect either value; other_value has the second",
    ),
    WarningKind(
        "near-clock-floor",
        "over a tenth of the time is the harness's own, or one step of the clock",
        "use a larger size",
        biases=True,
    ),
    WarningKind(
        "no-huge-pages",
        "huge pages were asked for and not granted",
        "see /sys/kernel/mm/transparent_hugepage, or use --pages base",
    ),
    WarningKind(
        "smt-siblings",
        "two threads share one core and its caches",
        "choose other --cpus; in a guest, run again",
        condition=DISTURBED,
    ),
    WarningKind(
        "exceeds-l2",
        "the buffer is larger than L2, so most lines are not in the state that the case names",
        "use a smaller size",
        biases=True,
    ),
    WarningKind(
        "exceeds-caches",
        "the warm buffers fit in no cache, so they come from memory",
        "use a smaller size, or the state untouched",
    ),
    WarningKind(
        "input-changed",
        "the kernel changes a buffer, and its later calls, which are timed, differ widely from its first",
        "measure again: 0.1.0 saved this, and inputs are now renewed by default",
        biases=True,
    ),
    WarningKind(
        "outputs-differ",
        "its outputs are not those of the first swept value, so it is never named best",
        "mend the kernel; if they may differ, give --tolerance none",
    ),
    WarningKind(
        "outputs-unchecked",
        "the calls changed no buffer and returned no finite number, so the check could not have failed",
        "give typed buffers, and store the result in one or return a number; objects are not compared",
    ),
    WarningKind(
        "implausible",
        "no hardware does the declared work so fast; the compiler may have removed it",
        "store or return the result, and check the declared work",
        biases=True,
    ),
    WarningKind(
        "code-alignment",
        "the ratio depends on where in a cache line the linker puts the code, and more time cannot narrow it",
        "fix the loops' places with --cflags=-falign-loops=64, here and in your own build",
    ),
    WarningKind(
        "fits-in-cache",
        "the buffers are too small to be sure of reaching memory",
        "use a larger size, or free memory",
        biases=True,
    ),
    WarningKind(
        "remote-memory",
        "part of a buffer lies on another node than the CPU that owns it",
        "free memory on that node, or check numactl and the cpuset",
    ),
    WarningKind(
        "mixed-cores",
        "big and small cores had equal work, so the total is as if all were small",
        "give --cpus of one kind",
    ),
    WarningKind(
        "late-start",
        "the threads did not start together, so total rates are too low",
        "run again, or use a larger size",
        condition=DISTURBED,
        biases=True,
    ),
    WarningKind(
        "counters-multiplexed",
        "the counters ran for only part of the time",
        "stop whatever else is counting",
    ),
    WarningKind(
        "counter-approximate",
        "this CPU's nearest event means something else",
        "see what it counts in 'membench info'",
    ),
    WarningKind(
        "clocks-disagree",
        "the CPUs' clocks are out of step, so total rates are too low",
        "trust only one-thread rates and per-thread times",
        biases=True,
    ),
    WarningKind(
        "residence-unknown",
        "the probe could not tell whether the lines arrived, so there is no rate",
        "use a size within L2, or for nta within L1",
    ),
    WarningKind("partial", "the run was stopped early", "run it again", biases=True),
)
WARNINGS = {kind.name: kind for kind in _TABLE}
DISTURBING = frozenset(kind.name for kind in _TABLE if kind.condition != CLEAN)
BIASING = frozenset(kind.name for kind in _TABLE if kind.biases)
CASTING_DOUBT = BIASING | DISTURBING  # whatever rests on such a point must say so
DELAYING = frozenset({"preempted", "throttled", "late-start"})  # these can keep threads from running together
DISCREDITING = frozenset({"outputs-differ", "implausible"})  # such a row is never better or best
ABOUT_COUNTERS = frozenset({"counters-multiplexed", "counter-approximate"})  # nothing against the time
# In the summary, however few samples have them.
ALWAYS_SHOWN = ABOUT_COUNTERS | {"cpus-moved", "outputs-differ", "residence-unknown", "partial"}


def warning_names(cells: Iterable[object]) -> list[str]:
    """The distinct warnings in cells of the column `warnings`."""
    return [name for name in split_names(cells) if name != "ok"]


def join_warnings(cells: Iterable[object]) -> str:
    return ";".join(warning_names(cells)) or "ok"


def warning_text(flags: Mapping[str, Any], count: int) -> list[str]:
    """`count` cells of the column `warnings`. Each flag is one truth value, or one for each cell."""
    text = np.full(count, "", object)
    for name in dict.fromkeys([*WARNINGS, *sorted(flags)]):
        if name in flags and np.any(flags[name]):
            text[np.broadcast_to(np.asarray(flags[name], bool), count)] += f";{name}"
    return [cell[1:] or "ok" for cell in text]
