"""What finding a JIT kernel costs: LIBXSMM's thread cache and registry, and generating the code."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any

from membench.declare import Axis, Count, Effort, Experiment, Phase, Plan, Point, Source, Step, Timings
from membench.errors import BadInput, CheckFailed, Unavailable
from membench.lazy import Figure, np, pd
from membench.present import figures
from membench.present.naming import groups, varying
from membench.present.tables import beside_baseline, if_disturbed
from membench.schema.units import KiB, format_duration
from membench.suite.gemm.common.jit import SHAPE_BYTES, JitKernels
from membench.suite.gemm.common.libraries import LIBXSMM, MKL
from membench.suite.surveying import FEWEST_ROUNDS, SurveyPart

_LIBRARIES = {"libxsmm": LIBXSMM, "mkl": MKL}
_COST_NAMES = {
    "call": "an empty call",
    "cached": "a lookup in the thread's cache",
    "registry": "a lookup in the registry",
    "generate": "generating a kernel",
}
_THREAD_CACHE_ENTRIES = 16  # LIBXSMM's; its own figure is checked before measuring
# Beyond these MKL falls back to its ordinary dgemm, and (at two each) Linux runs out of memory mappings.
_MKL_DIM, _MKL_KERNELS = 127, 25_000
_BYTES_PER_KERNEL = 16 * KiB
_SECONDS_PER_KERNEL = 100e-6  # to generate, check and discard it
_LEAST_LOOP = 1024  # lookups in one step call, so that the engine's call is not part of the figure
# Generating leaves the registry outside the caches. On Zen 5 a lookup takes 2.5 times as long for 20 laps.
_SETTLING_CALLS = 32


def plan(point: Point) -> Plan:
    count = point.local if point.case in ("call", "cached") else point.kernels
    kernels = JitKernels(point, _adapter(point), count)
    timed = _generating(point, kernels) if point.case == "generate" else _looking_up(point, kernels)
    return replace(
        timed,
        derive=lambda timings, _: {"calls_per_s": _calls_per_second(timed.phases[-1], timings)},
        release=kernels.discard,
        seconds=0.01 + count * _SECONDS_PER_KERNEL,
        host_bytes=count * _BYTES_PER_KERNEL,
    )


def _adapter(point: Point) -> Source:
    adapter = _LIBRARIES[point.library].adapter(f"dispatch_{point.library}.c")
    if point.library == "mkl":
        if point.case in ("cached", "registry"):
            raise Unavailable("MKL has no lookup to time: it generates on every request")
        if point.machine.signature(point.cpus[0]).vendor != "intel":
            raise Unavailable("MKL generates code only on Intel CPUs: use --library libxsmm")
        if point.case == "generate" and (point.max_dim > _MKL_DIM or point.kernels > _MKL_KERNELS):
            raise Unavailable(f"MKL's JIT takes at most --max-dim {_MKL_DIM} and --kernels {_MKL_KERNELS}")
    if point.case == "registry" and point.kernels <= _THREAD_CACHE_ENTRIES:
        raise Unavailable(f"up to {_THREAD_CACHE_ENTRIES} kernels stay in the thread cache: raise --kernels")
    return adapter


def _generating(point: Point, kernels: JitKernels) -> Plan:
    """The threads divide the shapes. One pass is all that a fresh registry allows."""
    if kernels.count < point.threads:
        raise BadInput(f"{point.threads} threads need a kernel each: give --kernels {point.threads} or more")
    ends = (kernels.count * thread // point.threads for thread in range(point.threads + 1))
    timed = [Phase([kernels.generate(first, end) for first, end in pairwise(ends)], timed=True)]

    def prepare() -> None:
        kernels.start_afresh()
        _expect_registered(point, kernels, 0)

    def check(_: Timings) -> None:
        kernels.check()
        _expect_registered(point, kernels, kernels.count)

    # Generated code goes into fresh pages, and threads wait for the registry's lock.
    return Plan(timed, prepare=prepare, check=check, warm_up=False, samples=1, may_fault=True, may_sleep=True)


def _looking_up(point: Point, kernels: JitKernels) -> Plan:
    """Each thread asks for all the kernels, over and over."""
    laps = -(-_LEAST_LOOP // kernels.count)
    length = laps * kernels.count
    orders = point.buffer_per_thread(length * SHAPE_BYTES)
    loop = kernels.adapter.kernel("empty_calls" if point.case == "call" else "look_up")
    phase = Phase([Step(loop, [order], [length], ops=length) for order in orders], timed=True, steady=True)

    def prepare() -> None:
        kernels.start_afresh()
        if point.case == "cached" and (room := kernels.adapter.load().thread_cache_entries()) < point.local:
            raise Unavailable(f"this LIBXSMM caches {room} kernels: lower --local, or unset LIBXSMM_CACHE")
        shapes = kernels.shapes.array("int32").reshape(-1, 3)
        for thread, order in enumerate(orders):
            # A thread's cache is searched from its last hit, so all must meet its kernels in one order.
            shuffle = np.random.default_rng(thread).permutation if point.case == "registry" else np.asarray
            order.array("int32")[:] = np.tile(shuffle(shapes).ravel(), laps)

    def check(timings: Timings) -> None:
        kernels.check()
        expected = length if point.case == "call" else laps * int(kernels.handles.array("u8").sum()) % 2**64
        if any((timings[phase, thread].result != expected).any() for thread in range(point.threads)):
            raise CheckFailed("a lookup returned another kernel than the one generated for its shape")

    settling = Phase([Step(loop, [order], [length], calls=_SETTLING_CALLS) for order in orders])
    setup = [Phase([kernels.generate(0, kernels.count)]), settling]
    return Plan([phase], setup=setup, prepare=prepare, check=check)


def _expect_registered(point: Point, kernels: JitKernels, count: int) -> None:
    if point.library == "libxsmm" and (found := kernels.adapter.load().registered_kernels()) != count:
        raise CheckFailed(f"LIBXSMM's registry holds {found} kernels, not {count}: not all are new")


def _calls_per_second(phase: Phase, timings: Timings) -> Any:
    """Of all threads together."""
    steps = [(step, timings[phase, thread]) for thread, step in phase.by_thread().items()]
    start_ns = np.min([timing.start_ns for _, timing in steps], axis=0)
    end_ns = np.max([timing.start_ns + timing.time_ns for _, timing in steps], axis=0)
    return 1e9 * sum(step.ops * timing.calls for step, timing in steps) / (end_ns - start_ns)


def figure(summary: pd.DataFrame) -> Figure:
    title, ylabel = "The cost of finding a JIT kernel", "ns a call, in each thread (lower is better)"
    swept = [column for column in varying(summary) if column != "case" and summary[column].nunique() > 2]
    if swept:
        return figures.lines(summary, swept[0], panels="library", title=title, ylabel=ylabel, log_y=True)
    return figures.bars(summary, panels="library", title=title, ylabel=ylabel, log_y=True)


def meaning(summary: pd.DataFrame) -> str:
    """Of each library, at the last values of whatever else was swept."""
    sentences = []
    for library, of_library in summary.groupby("library", sort=False):
        values, rows = list(groups(of_library, varying(summary, ["case", "library"])))[-1]
        ns = dict(zip(rows["case"], rows["value"], strict=True))
        costs = [f"{format_duration(ns[c])} for {what}" for c, what in _COST_NAMES.items() if c in ns]
        title = _LIBRARIES[str(library)].title + (f" ({values})" if values else "")
        sentences.append(f"{title} takes {', '.join(costs)}.")
        generating = beside_baseline(rows, {"case": "registry"}).query("case == 'generate'")
        for row in generating.dropna(subset="slowdown").itertuples():
            lookups = f"{row.slowdown:,.0f} registry lookups{if_disturbed(row)}"
            sentences.append(f"Generating a kernel costs as much as {lookups}.")
        if library == "mkl":
            sentences.append("It has no lookup to time, so keep the kernels that it gives you.")
    return " ".join(sentences)


EXPERIMENT = Experiment(
    name="dispatch",
    question="What does it cost to find a JIT kernel, and to generate one?",
    cases={
        "call": "an empty call through a pointer",
        "cached": "a lookup among a few kernels, served by the thread's cache",
        "registry": "a lookup among all the kernels, in shuffled order",
        "generate": "first-time code generation, on a fresh registry",
    },
    plan=plan,
    unit="ns",
    axes=(
        Axis("library", "Whose JIT.", ("libxsmm",), choices=tuple(_LIBRARIES)),
        Count("kernels", "Distinct dgemm shapes in the registry.", (10_000,), (200,), most=100_000),
        Count("local", "Kernels that 'cached' cycles through.", (4,), most=_THREAD_CACHE_ENTRIES),
        Count("min-dim", "Least m, n and k.", (4,), most=256),
        Count("max-dim", "Greatest m, n and k.", (64,), most=256),
        Count("multiple", "m, n and k are multiples of this.", (1,), most=256),
    ),
    metrics=("calls_per_s",),
    isas={},
    effort=Effort(rounds=6, round_seconds=0.01, steady_seconds=500e-6),
    baseline={"case": "call"},
    figure=figure,
    meaning=meaning,
    method=2,
)
SURVEY = SurveyPart([{"kernels": 200, "rounds": FEWEST_ROUNDS}])
