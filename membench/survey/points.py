"""The points that a survey measures: those that its findings need, and a short look at everything else."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from membench import suite
from membench.engine.site import Site
from membench.machine import Machine
from membench.units import KiB, geometric_range

Options = dict[str, Any]
Runs = Callable[[Machine], list[Options]]

# With nine rounds, an interval leaves out the best round and the worst; with six to eight it spans them.
ROUNDS = 9
FEWEST_ROUNDS = 6
MOST_THREAD_COUNTS = 10
MOST_NODES = 4


def _site(machine: Machine, threads: int = 1) -> Site:
    return Site(machine, machine.choose_cpus(threads))


def _cores(machine: Machine) -> int:
    return min(len({machine.cpu(cpu).core for cpu in machine.allowed_cpus}), machine.usable_cpu_count)


def _default_sizes(experiment: str, site: Site) -> list[int]:
    return next(axis for axis in suite.named(experiment).axes if axis.name == "size").defaults(site, False)


def _latency(machine: Machine) -> list[Options]:
    site = _site(machine)
    largest = _default_sizes("latency", site)[-1]
    return [{"case": "random"}, {"case": "random", "pages": "base", "size": [largest // 16, largest]}]


def _bandwidth(machine: Machine) -> list[Options]:
    cores = _cores(machine)
    counts = geometric_range(1, cores, per_doubling=2)
    if len(counts) > MOST_THREAD_COUNTS:
        counts = geometric_range(1, cores)
    return [
        {"case": "read,write,write-stream", "threads": 1},
        *({"case": "read", "threads": n, "size": _site(machine, n).beyond_caches} for n in counts[1:-1]),
        {
            "case": "read,write,write-stream,triad-stream" if cores > 1 else "triad-stream",
            "threads": cores,
            "size": _site(machine, cores).beyond_caches,
        },
    ]


def _numa(machine: Machine) -> list[Options]:
    """On many nodes, one row of the matrix."""
    first = machine.cpu(machine.choose_cpus(1)[0]).node
    return [{"rounds": FEWEST_ROUNDS} | ({"cpu_node": first} if len(machine.nodes) > MOST_NODES else {})]


def _fixed(*runs: Options) -> Runs:
    return lambda machine: list(runs)


_RUNS: dict[str, Runs] = {
    "latency": _latency,
    "bandwidth": _bandwidth,
    "tlb": _fixed({"pages": "base"}),
    "stride": _fixed({"case": "forward,shuffled,same-line", "stride": "32..4KiB"}),
    "parallelism": _fixed({"chains": "1,2,4,8,12,16,24,32"}),
    "loaded-latency": _fixed(
        {"case": "read,read1-write1", "delay": "0,64,256,4096", "rounds": FEWEST_ROUNDS}
    ),
    "numa": _numa,
    "core-to-core": _fixed({"case": "cas"}),
    "cross-core-write": _fixed({}),
    "cross-core-read": _fixed({}),
    "shared-read": lambda machine: [{"size": _site(machine).l2 // 2, "visit": "1,2,3"}],
    "interleave-write": _fixed(
        {"case": "partitioned,interleaved", "width": [*geometric_range(32, 16 * KiB)]},
        # One row is a per-thread counter or accumulator.
        {"case": "partitioned,interleaved", "width": "8..512", "rows": 1},
    ),
    "copy-out": _fixed({"order": "rows,32x32", "cols": "32,256,1024", "store": "plain"}),
    "flush": _fixed({}),
    "prefetch": _fixed({"case": "load,t0,t1", "source": "memory"}),
    "gemm": _fixed({}),
    "tile-gemm": _fixed({}),
    "dispatch": _fixed({"kernels": 1000, "rounds": FEWEST_ROUNDS}),
    "gpu-latency": _fixed({"rounds": FEWEST_ROUNDS}),
    "gpu-bandwidth": _fixed(
        {"case": "read,read-l2,write,copy,memcpy,to-device-pinned,to-host-pinned", "rounds": FEWEST_ROUNDS}
    ),
    "gpu-tile-gemm": _fixed({"b_layout": "col", "cold": "none", "rounds": FEWEST_ROUNDS}),
}
EXPERIMENTS = tuple(name for name in _RUNS if suite.find(name))


def runs_of(experiment: str, machine: Machine, smoke: bool) -> list[Options]:
    """The options of each run whose samples make up the experiment's file."""
    if smoke:
        return [{"smoke": True}]
    return [{"rounds": ROUNDS} | options for options in _RUNS[experiment](machine)]
