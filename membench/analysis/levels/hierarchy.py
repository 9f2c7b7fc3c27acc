"""What is found in a latency curve."""

from dataclasses import dataclass

from membench.schema.units import format_size

_WIDEST_SHARP_END = 2.01  # one step of a curve that doubles, whose sizes are rounded


@dataclass(frozen=True)
class Level:
    """`first_bytes` and `last_bytes` span the plateau, and the level ends between the low and the high size.

    Memory has no size, nor has a cache whose end the curve does not place.
    """

    name: str
    latency_ns: float
    first_bytes: int
    last_bytes: int
    size_bytes: int | None = None
    size_low_bytes: int | None = None
    size_high_bytes: int | None = None
    inferred: bool = False  # from the shape of a rise, with no plateau of its own
    disturbed: bool = False  # other work held part of it, so only the low size says something of the cache

    @property
    def size_text(self) -> str:
        """A range if the end is gradual, and past L2, where one thread's share differs between runs."""
        if self.disturbed:
            return f"at least {format_size(self.size_low_bytes or self.last_bytes)}"
        if self.size_low_bytes and self.size_high_bytes:
            is_sharp = self.size_high_bytes <= _WIDEST_SHARP_END * self.size_low_bytes
            if self.size_bytes and is_sharp and self.name.startswith(("L1", "L2")):
                return format_size(self.size_bytes)
            return f"{format_size(self.size_low_bytes)} to {format_size(self.size_high_bytes)}"
        return f"at least {format_size(self.size_low_bytes)}" if self.size_low_bytes else ""


@dataclass(frozen=True)
class Hierarchy:
    """`notes` say what the curve could not show."""

    levels: tuple[Level, ...]
    notes: tuple[str, ...]

    @property
    def caches(self) -> tuple[Level, ...]:
        return tuple(level for level in self.levels if level.name != "memory")

    @property
    def memory(self) -> Level | None:
        return next((level for level in self.levels if level.name == "memory"), None)
