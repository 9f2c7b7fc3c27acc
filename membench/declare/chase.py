"""A pointer cycle, and the steps that link, warm, follow and check it (native/kernels/chase.c)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from membench.declare.site import Site
from membench.declare.steps import Buffer, Phase, Plan, Step, Timings
from membench.errors import CheckFailed

MOST_CHAINS = 32
# The cursors, and a record of what is linked. They come first, so that any other cycle overwrites the record.
HEADER_BYTES = 4096
_ORDERS = ("shuffled", "forward", "backward")
_LOADS_PER_CALL = 2039  # a prime: after whole laps, a chase that never moved would pass the check


def unless_in_memory(site: Site, size: int) -> list[str]:
    """The warning for a measurement of memory whose `size` per thread may not get there."""
    return ["fits-in-cache"] if size < site.beyond_caches else []


def buffer_bytes(span: int) -> int:
    return HEADER_BYTES + span


@dataclass(frozen=True)
class Chase:
    """`slots` pointers, `pitch` bytes apart from `offset`, in a buffer of `buffer_bytes(their span)`."""

    buffer: Buffer
    slots: int
    pitch: int
    order: str = "shuffled"
    chains: int = 1
    window: int = 0  # shuffle only among this many neighbouring slots; a power of two
    skew: int = 0  # rotate each slot within its pitch, in steps of this many bytes
    offset: int = 0
    loads: int = _LOADS_PER_CALL  # in one call, over all chains
    key: int = 1

    def __post_init__(self) -> None:
        fits = buffer_bytes(self.offset + self.slots * self.pitch) <= self.buffer.size
        if not (
            fits
            and self.pitch % 8 == self.offset % 8 == 0
            and 1 <= self.chains <= min(self.slots, MOST_CHAINS)
        ):
            raise ValueError(f"no such cycle can be built: {self}")

    @property
    def steps(self) -> int:
        """Of each chain in one call. Many chains take more in all, to outlast the ramp up and down."""
        return max(self.loads // self.chains, self.loads // 4)

    def step(self, kernel: str, **work: Any) -> Step:
        pointers = [self.buffer.part(HEADER_BYTES + self.offset), self.buffer.part(0, HEADER_BYTES)]
        cycle = [
            self.slots,
            self.pitch,
            _ORDERS.index(self.order),
            self.key,
            self.chains,
            self.window,
            self.skew,
        ]
        return Step(kernel, pointers, [*cycle, self.steps], **work)

    @cached_property
    def link(self) -> Phase:
        # Points that differ only in their chains share one linking, which is counted with the first.
        return Phase([self.step("chase_link", ops=self.slots if self.chains == 1 else 0)])

    @cached_property
    def warm(self) -> Phase:
        return Phase([self.step("chase_warm", ops=self.slots // self.chains)])

    @cached_property
    def follow(self) -> Step:
        return self.step("chase", ops=self.steps * self.chains)

    @cached_property
    def verify(self) -> Phase:
        return Phase([self.step("chase_check")])

    def check(self, timings: Timings, timed: Phase) -> None:
        claimed = int(timings[timed, 0].calls.sum()) * self.steps
        if timings[self.verify, 0].result[-1] < claimed:
            raise CheckFailed(
                f"the chase is not where {claimed} loads along its cycle lead, so its time is void"
            )

    def plan(self, site: Site, among_other_chains: bool = False) -> Plan:
        """The whole measurement of a chase that leaves the caches as it finds them."""
        # Linking is itself a lap of one chain; far past the caches, a second lap changes nothing.
        warm = among_other_chains or self.slots * site.line < site.beyond_caches / 2
        timed = Phase([self.follow], timed=True, steady=True)
        # Past twice L2, a lap leaves too few lines in the core's own caches to be worth its time.
        lap_calls = math.ceil(self.slots / self.follow.ops) if self.slots * site.line <= 2 * site.l2 else 1
        return Plan(
            [timed],
            setup=[self.link, self.warm] if warm else [self.link],
            finish=[self.verify],
            check=lambda timings: self.check(timings, timed),
            warm_calls=lap_calls,
        )
