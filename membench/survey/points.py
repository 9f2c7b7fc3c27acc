"""The points that a survey measures: those that its findings need, and a short look at everything else."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from membench import suite
from membench.engine.site import Site
from membench.machine import Machine
from membench.units import KiB, MiB, geometric_range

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


def _is_vast(site: Site) -> bool:
    """Whether a buffer beyond the caches takes about a second to link, in every round of every point."""
    return site.beyond_caches > 512 * MiB


def _near_and_far(site: Site, sizes: list[int], options: Options) -> list[Options]:
    """Small buffers are cheap and noisy, and large ones neither, so they get different numbers of rounds."""
    near = [size for size in sizes if size <= 4 * site.l2]
    return [options | {"size": near}, options | {"size": sizes[len(near) :], "rounds": FEWEST_ROUNDS}]


def _latency(machine: Machine) -> list[Options]:
    site = _site(machine)
    fine = geometric_range(8 * KiB, 4 * site.l2, per_doubling=4, multiple=256)
    coarse = geometric_range(4 * site.l2, site.beyond_caches // 2, per_doubling=2, multiple=256)
    dense_up_to = 64 * MiB if _is_vast(site) else site.beyond_caches // 3
    sizes = [
        *fine,
        *(size for size in coarse[1:-1] if size <= dense_up_to or size.bit_count() == 1),
        coarse[-1],
    ]
    sizes = [size for size in sizes if not coarse[-1] / 1.3 < size < coarse[-1]]
    largest = {"case": "random", "size": site.beyond_caches, "pages": "huge,base", "rounds": FEWEST_ROUNDS}
    return [*_near_and_far(site, sizes, {"case": "random"}), largest]


def _bandwidth(machine: Machine) -> list[Options]:
    site, cores, cases = _site(machine), _cores(machine), "read,write,write-stream"
    sizes = [*geometric_range(16 * KiB, 1 << (site.beyond_caches // 4).bit_length() - 1), site.beyond_caches]
    if _is_vast(site):
        sizes = [size for size in sizes[:-1] if size <= 64 * MiB or size.bit_length() % 2 == 0] + sizes[-1:]
    counts = geometric_range(1, cores, per_doubling=2)
    if len(counts) > MOST_THREAD_COUNTS:
        counts = geometric_range(1, cores)
        if _is_vast(site):
            counts.remove(2)  # the costliest point after one thread, and far from saturating such a machine
    return [
        *_near_and_far(site, sizes, {"case": cases, "threads": 1}),
        *(
            {"case": cases if threads == cores else "read", "threads": threads, "rounds": FEWEST_ROUNDS}
            | {"size": _site(machine, threads).beyond_caches}
            for threads in counts[1:]
        ),
    ]


def _tlb(machine: Machine) -> list[Options]:
    """From 16 pages to 8192, past the largest TLBs."""
    counts = [pages * halves // 2 for pages in geometric_range(16, 4096) for halves in (2, 3)] + [8192]
    sizes = [pages * machine.page_bytes for pages in counts]
    runs = [{"pages": "base", "size": sizes}, {"pages": "huge", "case": "spread", "size": sizes[::4]}]
    return [run | {"rounds": FEWEST_ROUNDS} for run in runs]


def _parallelism(machine: Machine) -> list[Options]:
    return [{"chains": "1,16,32" if _is_vast(_site(machine)) else "1,8,16,32", "rounds": FEWEST_ROUNDS}]


def _loaded_latency(machine: Machine) -> list[Options]:
    delays = "0,4096" if _is_vast(_site(machine)) else "0,128,4096"
    return [{"case": "read", "delay": delays, "rounds": FEWEST_ROUNDS}]


def _numa(machine: Machine) -> list[Options]:
    """Where the whole matrix would take long, one row of it, or the nearest nodes and the last."""
    options: Options = {"rounds": FEWEST_ROUNDS}
    vast, nodes = _is_vast(_site(machine)), machine.allowed_nodes
    if len(machine.nodes) > (1 if vast else MOST_NODES):
        options["cpu_node"] = own = machine.cpu(machine.choose_cpus(1)[0]).node
        if vast and own in nodes:
            others = [node for node in nodes if node != own]
            options["memory_node"] = [own, *others[:1], *others[-1:]]
    return [options]


def _interleave_write(machine: Machine) -> list[Options]:
    """Rows few enough to stay in L2, where a slower baseline cannot pass for a recovery."""
    widest = 8 * KiB
    rows = min(max(_site(machine).l2 // (2 * widest), 16), 128)
    return [
        {"width": geometric_range(32, widest), "rows": rows},
        # Per-thread accumulators. Stores to a single one merge in the store buffer, which hides the sharing.
        {"case": "partitioned,interleaved", "width": "8..256", "rows": 4},
    ]


def _fixed(*runs: Options) -> Runs:
    return lambda machine: list(runs)


_RUNS: dict[str, Runs] = {
    "latency": _latency,
    "bandwidth": _bandwidth,
    "tlb": _tlb,
    "stride": _fixed({"case": "forward,shuffled,same-line", "stride": "32..4KiB"}),
    "parallelism": _parallelism,
    "loaded-latency": _loaded_latency,
    "numa": _numa,
    "core-to-core": _fixed({"case": "cas"}),
    "cross-core-write": _fixed({}),
    "cross-core-read": _fixed({}),
    "shared-read": lambda machine: [{"size": _site(machine).l2 // 2, "visit": "1,2,3"}],
    "interleave-write": _interleave_write,
    "copy-out": _fixed({"order": "rows,32x32", "cols": "32,128,512", "store": "plain"}),
    "flush": _fixed({}),
    "prefetch": _fixed({"case": "load,t0,t1", "source": "memory"}),
    "gemm": _fixed({"case": "plain,prefetch-ab,peak", "m": "8,32", "k": 4096}),
    "tile-gemm": _fixed({"m": 32, "k": 2048, "b_layout": "vnni", "cold": "abc", "distance": "0,1,2,3,6"}),
    "dispatch": _fixed({"kernels": 200, "rounds": FEWEST_ROUNDS}),
    "gpu-latency": _fixed({"rounds": FEWEST_ROUNDS}),
    "gpu-bandwidth": _fixed(
        {"case": "read,read-l2,write,copy,memcpy,to-device-pinned,to-host-pinned", "rounds": FEWEST_ROUNDS}
    ),
    "gpu-tile-gemm": _fixed({"b_layout": "col", "cold": "none", "rounds": FEWEST_ROUNDS}),
}
# Most of a smoke survey's time goes to drawing panels and to compiling oneDNN's adapter.
_SMOKE: dict[str, Options] = {
    "bandwidth": {"case": "write,write-stream,read", "threads": 1},
    "tlb": {"pages": "base"},
    "core-to-core": {"case": "cas"},
    "copy-out": {"store": "plain"},
    "prefetch": {"source": "memory"},
    "tile-gemm": {"b_layout": "vnni", "cold": "abc"},
    "gemm": {"case": "plain,prefetch-ab,peak", "cold": "abc"},
}
EXPERIMENTS = tuple(name for name in _RUNS if suite.find(name))


def runs_of(experiment: str, machine: Machine, smoke: bool) -> list[Options]:
    """The options of each run whose samples make up the experiment's file."""
    if smoke:
        return [{"smoke": True} | _SMOKE.get(experiment, {})]
    return [{"rounds": ROUNDS} | options for options in _RUNS[experiment](machine)]
