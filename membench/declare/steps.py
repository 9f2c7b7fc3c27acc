"""What an experiment declares for one point: buffers, steps, phases and the plan that orders them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from membench.declare.lasting import Lasting
from membench.errors import BadInput
from membench.lazy import Array, np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

MOST_POINTERS, MOST_INTEGERS = 8, 16  # the size of mb_args in membench.h


@dataclass(eq=False)
class Buffer:
    """Page-aligned memory, first touched by thread `owner`. It exists only while its point is measured.

    Its contents are unspecified until the plan's `prepare` or `setup` writes them.
    """

    size: int
    owner: int = 0
    node: int | None = None
    # The rest applies to the buffers of a user's code, which are shared with its processes.
    name: str = ""  # for messages
    pages: str | None = None  # in place of the point's; `sparse` ones are not allocated until they are used
    lead: int = 0  # it starts this far into its first page
    mapped_at: int | None = field(default=None, repr=False)

    @property
    def address(self) -> int:
        if self.mapped_at is None:
            raise RuntimeError("a buffer has memory only inside its plan's prepare and check")
        return self.mapped_at

    def part(self, offset: int, size: int | None = None) -> Part:
        return Part(self, offset, self.size - offset if size is None else size)

    def array(self, dtype: DTypeLike = "uint8") -> Array:
        return self.part(0).array(dtype)


@dataclass(frozen=True)
class Part:
    """`size` bytes of a buffer, from `offset`."""

    buffer: Buffer
    offset: int
    size: int

    def __post_init__(self) -> None:
        if not 0 <= self.offset <= self.offset + self.size <= self.buffer.size:
            raise ValueError(f"{self.size} bytes at {self.offset} lie outside a buffer of {self.buffer.size}")

    @property
    def address(self) -> int:
        return self.buffer.address + self.offset

    def part(self, offset: int, size: int) -> Part:
        return Part(self.buffer, self.offset + offset, size)

    def array(self, dtype: DTypeLike = "uint8") -> Array:
        """A view of the memory; it must not outlive the `prepare` or `check` that took it."""
        memory = (ctypes.c_char * self.size).from_address(self.address)
        return np.frombuffer(memoryview(memory), dtype, self.size // np.dtype(dtype).itemsize)

    def rows(self, dtype: DTypeLike, count: int, stride: int, width: int) -> Array:
        """A view of `count` rows of `width` bytes that start `stride` bytes apart."""
        item = np.dtype(dtype).itemsize
        return np.ndarray((count, width // item), dtype, self.array(), strides=(stride, item))


Memory = Buffer | Part
# A function is called after `prepare`, so that planning compiles and loads nothing.
Address = Callable[[], int]


class Library(Protocol):
    def binary(self) -> Path: ...


@dataclass(frozen=True)
class Function:
    """A function of a user's library. It has an address only in a Process, and there 0 if it is absent."""

    library: Library
    name: str


@dataclass(frozen=True)
class Step:
    """`calls` calls of one kernel on one thread. `bytes` and `ops` are the work of one call."""

    kernel: str | Address | Function
    pointers: Sequence[Memory | Address | Function | str] = ()  # text names a built-in kernel
    integers: Sequence[int] = ()
    bytes: int = 0
    ops: int = 0
    calls: int = 1
    background: bool = False  # repeat until the phase's other steps end; gives no rows
    labels: Mapping[str, Any] = field(default_factory=dict)  # identifying columns of this step's rows
    involves: Sequence[int] = ()  # the threads whose troubles warn this step's rows; by default all
    derive: Derive | None = None  # as the plan's, for this step's rows alone

    def __post_init__(self) -> None:
        if len(self.pointers) > MOST_POINTERS or len(self.integers) > MOST_INTEGERS or self.calls < 1:
            raise BadInput(
                f"a step takes at most {MOST_POINTERS} pointers and {MOST_INTEGERS} integers, "
                "and makes at least one call"
            )

    @property
    def gives_rows(self) -> bool:
        return bool(self.bytes or self.ops) and not self.background


@dataclass(frozen=True, eq=False)
class Phase:
    """Steps that start together: a list by thread, or a mapping from thread. Other threads wait.

    In a `timed` phase, each step that declares work gives one row per sample. A `steady` phase leaves
    the caches as it found them, so its calls are multiplied until it lasts long enough to time well.
    """

    steps: Sequence[Step | None] | Mapping[int, Step]
    timed: bool = False
    steady: bool = False
    joins: Phase | None = None  # an earlier timed phase; their one row is the mean of both

    def by_thread(self) -> dict[int, Step]:
        pairs = self.steps.items() if isinstance(self.steps, Mapping) else enumerate(self.steps)
        return {thread: step for thread, step in pairs if step is not None}


@dataclass(frozen=True)
class Timing:
    """What one step did; each array has one element per sample."""

    start_ns: Array
    time_ns: Array
    calls: Array
    result: Array  # what the last call returned
    passes: Any = 1  # of which each sample is the mean
    longest_ns: Any = None  # of one of those


Timings = Mapping[tuple[Phase, int], Timing]  # by phase and thread
Derive = Callable[[Timings, int], Mapping[str, Any]]


@dataclass(frozen=True)
class Process:
    """A freshly started process, with the first `threads` of a plan's CPUs. Equal ones are the same."""

    libraries: tuple[Path, ...]
    threads: int
    title: str = ""  # for messages; by default the function that was running
    key: Hashable = None
    command: tuple[str, ...] = ()  # of an interpreter, in place of membench-host
    buffers: Sequence[Buffer] = field(default=(), compare=False)  # whose addresses it relies on
    start: Callable[[Run], Any] | None = field(default=None, compare=False)  # is called once it has started


class Run(Protocol):
    """Runs phases once in a process. Raises Crashed if a step fails or outlasts `seconds`."""

    is_intact: bool  # whether the buffers are as the point's last round left them

    def __call__(
        self, process: Process, phases: Sequence[Phase], seconds: float | None = None
    ) -> Timings: ...

    def started(self, process: Process) -> Any:
        """Starts the process if need be, and gives what its `start` returned."""


@dataclass(frozen=True, eq=False)
class Turn:
    """Phases that a process repeats for a moment, before the next one has its turn."""

    process: Process | None
    phases: Sequence[Phase]
    key: Hashable = None  # is the same in every round


@dataclass(frozen=True, eq=False)
class Plan:
    """One point's measurement. A round runs `prepare`, `setup`, `phases` once per sample, `finish`, `check`.

    `check` and `derive` see the timings and results of all three lists. Unrecorded warm-up
    passes of `phases` may come before the samples.
    """

    phases: Sequence[Phase]
    setup: Sequence[Phase] = ()
    finish: Sequence[Phase] = ()
    prepare: Callable[[], None] | None = None
    check: Callable[[Timings], None] | None = None  # raises CheckFailed
    # Further columns of a thread's rows, one value per sample; may replace `bytes` and `ops`.
    derive: Derive | None = None
    release: Callable[[], None] | None = None  # undoes `prepare`
    warm_up: bool = True  # False where `setup` warms everything, or a pass can happen only once
    samples: int | None = None  # per round; by default as many as fit the experiment's effort
    variant: str = ""  # of several plans for one point, a short trial picks the fastest
    columns: Mapping[str, Any] = field(default_factory=dict)  # replaces `size_bytes`, `unit`, ... in the rows
    warnings: Sequence[str] = ()  # known before measuring, such as `exceeds-l2`; every row gets them
    cpus: Sequence[int] | None = None  # runs here instead of on the point's CPUs
    seconds: float | None = None  # expected time of one round, where the declared work misleads
    host_bytes: int = 0  # memory that `prepare` and `check` need beside the buffers
    may_fault: bool = False  # page faults in a timed step are part of what it measures
    may_sleep: bool = False  # so is time that a thread spends blocked, as on a mutex
    warm_calls: int = 1  # calls of a steady phase that it takes to bring its data back into the caches
    hang_seconds: float | None = None  # a phase that lasts this long ends the run with an error
    lasting: Lasting | None = None  # the timed phase runs without a break for a set time
    # Follows `prepare`, and gives the round's turns. `phases` then only tell the planner what they will be.
    turns: Callable[[Run], Sequence[Turn]] | None = None

    def __post_init__(self) -> None:
        for phases in (self.phases, self.setup, self.finish):
            if not isinstance(phases, Sequence) or not all(isinstance(phase, Phase) for phase in phases):
                raise BadInput("a plan takes lists of phases: write Plan([first, second])")

    def all_phases(self) -> list[Phase]:
        return [*self.setup, *self.phases, *self.finish]

    @property
    def functions(self) -> list[Function]:
        steps = (step for phase in self.all_phases() for step in phase.by_thread().values())
        return [
            each for step in steps for each in (step.kernel, *step.pointers) if isinstance(each, Function)
        ]

    @property
    def is_hosted(self) -> bool:
        """Whether it runs a user's code, and therefore in other processes."""
        return bool(self.turns or self.functions)

    def timed_steps(self) -> Iterator[tuple[Phase, int, Step]]:
        """The steps that give rows, each with its phase and thread."""
        for phase in self.phases:
            if phase.timed and not phase.joins:
                yield from ((phase, t, step) for t, step in phase.by_thread().items() if step.gives_rows)
