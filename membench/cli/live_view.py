"""The line on a terminal that shows a lasting load's bandwidth while it runs."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence

from membench.engine.lasting import LiveRate, OnRate
from membench.present.naming import format_number, plain_text

_BLOCKS, _ASCII_BLOCKS = "▁▂▃▄▅▆▇█", "_.,-=+*#"
_MOST_BARS, _ASSUMED_COLUMNS = 60, 80
_ERASE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def live_view() -> Iterator[OnRate | None]:
    """Plain writes, since whatever time drawing takes may be taken from the load."""
    if not sys.stderr.isatty():
        yield None
        return
    blocks = _BLOCKS if (sys.stderr.encoding or "").lower().startswith("utf") else _ASCII_BLOCKS
    recent: deque[LiveRate] = deque(maxlen=_MOST_BARS)

    def draw(rate: LiveRate) -> None:
        if recent and rate.elapsed_seconds <= recent[-1].elapsed_seconds:  # the next load has begun
            recent.clear()
        recent.append(rate)
        with contextlib.suppress(OSError):  # the load outlives a terminal that has gone
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or _ASSUMED_COLUMNS
            _write(live_line(recent, columns - 1, blocks))

    try:
        yield draw
    finally:
        with contextlib.suppress(OSError):
            _write("")


def live_line(recent: Sequence[LiveRate], width: int, blocks: str = _BLOCKS) -> str:
    """The latest rate, and a bar for each recent one on a scale from zero to the highest."""
    latest, highest = recent[-1], max(rate.gb_per_s for rate in recent) or 1
    total = f"{latest.total_seconds:g}"
    text = f"{plain_text(latest.case)} {latest.elapsed_seconds:{len(total)}.0f} of {total} s  "
    text += f"{format_number(latest.gb_per_s):>5} GB/s  "
    bars = "".join(blocks[round(rate.gb_per_s / highest * (len(blocks) - 1))] for rate in recent)
    return (text + bars[max(0, len(text) + len(bars) - width) :])[:width]


def _write(line: str) -> None:
    sys.stderr.write(_ERASE_LINE + line)
    sys.stderr.flush()
