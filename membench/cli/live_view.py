"""The line on a terminal that shows a lasting load's bandwidth while it runs."""

import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from membench.engine.lasting import WatchLoad
from membench.present.naming import format_number, plain_text

_BLOCKS, _ASCII_BLOCKS = "▁▂▃▄▅▆▇█", "_.,-=+*#"
_MOST_BARS, _ASSUMED_COLUMNS = 60, 80
_ERASE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def live_view() -> Iterator[WatchLoad | None]:
    if not sys.stderr.isatty():
        yield None
        return
    try:
        yield _watch_load
    finally:
        _show("")


def _watch_load(case: str, seconds: float) -> Callable[[int], None]:
    blocks = _BLOCKS if sys.stderr.encoding.lower().startswith("utf") else _ASCII_BLOCKS
    rates: deque[float] = deque(maxlen=_MOST_BARS)
    began = read_at = time.monotonic()
    moved_before = 0

    def read(moved: int) -> None:
        nonlocal read_at, moved_before
        now = time.monotonic()
        rates.append((moved - moved_before) / (now - read_at) / 1e9)
        read_at, moved_before = now, moved
        progress = f"{plain_text(case)} {now - began:{len(f'{seconds:g}')}.0f} of {seconds:g} s"
        with contextlib.suppress(OSError):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or _ASSUMED_COLUMNS
            _show(live_line(progress, rates, columns - 1, blocks))

    return read


def live_line(progress: str, rates: Sequence[float], width: int, blocks: str = _BLOCKS) -> str:
    """The latest rate, and a bar for each recent one on a scale from zero to the highest."""
    text, highest = f"{progress}  {format_number(rates[-1]):>5} GB/s  ", max(rates) or 1
    bars = "".join(blocks[round(rate / highest * (len(blocks) - 1))] for rate in rates)
    return (text + bars[max(0, len(text) + len(bars) - width) :])[:width]


def _show(line: str) -> None:
    """A plain write, since whatever time drawing takes may be taken from the load."""
    with contextlib.suppress(OSError):  # the load outlives a terminal that has gone
        print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
