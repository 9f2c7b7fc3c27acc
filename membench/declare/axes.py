"""An experiment's axes: each is an option that takes a list, and a column of the samples."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from membench.declare.site import Site
from membench.errors import BadInput
from membench.schema.units import KiB, format_size, geometric_range, parse_size

MOST_POINTS = 20_000

Values = Sequence[Any] | Callable[[Site], Sequence[Any]]
_MOST_NODE_ID = 1023  # Linux's limit


@dataclass(frozen=True)
class Axis:
    """Names, unless a subclass says otherwise. `default` and `smoke` may be functions of the site."""

    name: str
    help: str
    default: Values
    smoke: Values | None = None
    choices: Sequence[str] = ()  # empty: the default values
    metavar: str = field(default="", kw_only=True)  # what --help shows as a value; empty: the choices

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")

    @property
    def column(self) -> str:
        return self.key

    @property
    def names(self) -> Sequence[str]:
        return self.choices or (() if callable(self.default) else self.default)

    def defaults(self, site: Site, smoke: bool) -> list[Any]:
        values = self.smoke if smoke and self.smoke is not None else self.default
        return list(dict.fromkeys(values(site) if callable(values) else values))

    def parse(self, given: object) -> list[Any]:
        """The values in a command-line string, a Python value or a list of either."""
        try:
            values = [value for item in listed(given) for value in self._parse_item(item)]
            if not values:
                raise BadInput("no value given: name at least one")
        except BadInput as error:
            raise BadInput(f"--{self.name}: {error}") from None
        return list(dict.fromkeys(values))

    def parse_one(self, given: object) -> Any:
        value, *more = self.parse(given)
        if more:
            raise BadInput(f"--{self.name} takes one value, not a list")
        return value

    def describe(self, value: Any) -> str:
        return str(value)

    def _parse_item(self, item: str) -> list[Any]:
        known = {choice.lower(): choice for choice in self.names}
        if item.lower() not in known:
            raise BadInput(f"{item!r} is unknown: choose from {', '.join(self.names)}")
        return [known[item.lower()]]


@dataclass(frozen=True)
class Count(Axis):
    """Whole numbers. A range a..b doubles from a to b, `per_doubling` values at a time, or counts by one.

    A range a..b:step goes up in equal steps.
    """

    least: int = 1
    most: int = 1 << 31
    multiple: int = 1
    per_doubling: float = 1
    consecutive: bool = False
    metavar: str = field(default="N,...", kw_only=True)

    def _parse_item(self, item: str) -> list[Any]:
        span, colon, step = item.partition(":") if ".." in item else (item, "", "")
        ends = [self._checked(self._parse_number(end)) for end in span.split("..", 1)]
        if ends[0] > ends[-1]:
            raise BadInput(f"the range {item} runs backwards: put the smaller end first")
        if colon:
            return self._in_steps(ends[0], ends[-1], self._parse_number(step))
        if self.consecutive:
            return list(range(ends[0], ends[-1] + 1))
        return geometric_range(ends[0], ends[-1], self.per_doubling, self._grain(ends[0]))

    def _in_steps(self, first: int, last: int, step: int) -> list[int]:
        if step <= 0 or (last - first) // step >= MOST_POINTS:
            raise BadInput(f"a range's step must be positive, and give at most {MOST_POINTS:,} values")
        return [self._checked(value) for value in range(first, last + 1, step)]

    def _grain(self, first: int) -> int:
        return self.multiple

    def _parse_number(self, text: str) -> int:
        if not re.fullmatch(r"-?\d{1,20}", text.strip(), re.ASCII):
            raise BadInput(f"{text!r} is not a whole number: write it like 8, 1,2,4, 1..16 or 0..64:8")
        return int(text)

    def _checked(self, value: int) -> int:
        if not self.least <= value <= self.most:
            allowed = f"{self.describe(self.least)} to {self.describe(self.most)}"
            raise BadInput(f"{self.describe(value)} is out of range: give {allowed}")
        if value % self.multiple:
            nearest = value + -value % self.multiple
            raise BadInput(f"{value} is not a multiple of {self.multiple}: try {nearest}")
        return value


@dataclass(frozen=True)
class Bytes(Count):
    """Byte counts; the column's name ends in `_bytes`."""

    most: int = 1 << 46
    metavar: str = field(default="SIZE,...", kw_only=True)

    @property
    def column(self) -> str:
        return f"{self.key}_bytes"

    def describe(self, value: Any) -> str:
        return format_size(value)

    def _grain(self, first: int) -> int:
        return 64 * self.multiple if first % (64 * self.multiple) == 0 else self.multiple

    def _parse_number(self, text: str) -> int:
        return parse_size(text)


@dataclass(frozen=True)
class Number(Axis):
    """Numbers that need not be whole. One of `units` may follow each, and multiplies it."""

    least: float = 0
    most: float = 1e9
    units: Mapping[str, float] = field(default_factory=dict)
    metavar: str = field(default="X,...", kw_only=True)

    def _parse_item(self, item: str) -> list[Any]:
        factors = {"": 1.0} | {unit.lower(): factor for unit, factor in self.units.items()}
        match = re.fullmatch(r"(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(.*)", item.lower(), re.ASCII)
        if not match or match[2] not in factors:
            units = f", alone or before {', '.join(self.units)}" if self.units else ""
            raise BadInput(f"{item!r} is not a number: write it like 2.5{units}")
        value = float(f"{float(match[1]) * factors[match[2]]:.12g}")
        if not self.least <= value <= self.most:
            unit = next(iter(self.units), "")
            raise BadInput(f"{item} is out of range: give {self.least:g} to {self.most:g} {unit}".rstrip())
        return [int(value) if value.is_integer() else value]


class Pages(Axis):
    """`huge` (transparent), `base`, or the size of reserved pages, which is kept as text such as `2MiB`."""

    def _parse_item(self, item: str) -> list[Any]:
        if item.lower() in ("huge", "base"):
            return [item.lower()]
        size = parse_size(item) if item[:1].isdecimal() else 0
        if size < KiB or size.bit_count() != 1:
            raise BadInput(f"{item!r} is not a page size: choose from huge, base, or reserved 2MiB or 1GiB")
        return [format_size(size).replace(" ", "")]


def pages_axis(default: Values) -> Pages:
    help_text = "Transparent huge, base or reserved pages; what was granted is recorded."
    return Pages("pages", help_text, default, metavar="huge,base,2MiB,1GiB")


def node_axis(name: str, help_text: str, default: Values) -> Count:
    return Count(name, help_text, default, least=0, most=_MOST_NODE_ID, consecutive=True)


def size_axis(default: Values, smoke: Values, least: int = 256, per_doubling: float = 1) -> Bytes:
    help_text = "Bytes per thread, over all of its arrays: a list (32KiB,1MiB) or a range (4KiB..1GiB)."
    return Bytes("size", help_text, default, smoke, least=least, per_doubling=per_doubling)


def require_few_points(count: int) -> None:
    if count > MOST_POINTS:
        raise BadInput(f"the sweep has {count:,} points, past the limit of {MOST_POINTS:,}: split it up")


def listed(given: Any) -> list[str]:
    """The items of comma-separated text, a number, or any nesting of lists and arrays of them."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str):
        return [item.strip() for item in given.split(",")]
    if isinstance(given, Iterable):
        return [item for element in given for item in listed(element)]
    return [str(int(given) if isinstance(given, float) and given.is_integer() else given)]


DURATION = Number(
    "duration",
    "How long each load runs: seconds, or as in 90s, 10min, 1h.",
    [10],
    smoke=[0.02],
    least=0.01,
    most=7 * 24 * 3600,
    units={"s": 1, "min": 60, "m": 60, "h": 3600},
    metavar="SECONDS,...",
)
