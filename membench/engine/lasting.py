"""Running a lasting load: its watcher, its interruption, and its division into rounds."""

from collections.abc import Callable, Iterator, Sequence

from membench.declare.lasting import STRETCHES
from membench.engine.planned import Rows
from membench.lazy import np

# Called as a load begins, with its case and its seconds. What it returns is told the bytes moved so far.
WatchLoad = Callable[[str, float], Callable[[int], None]]


class CutShort(KeyboardInterrupt):
    """A load was interrupted. `rows` are its windows, which have passed their check."""

    def __init__(self, rows: list[Rows]) -> None:
        super().__init__()
        self.rows = rows


def in_stretches(groups: Sequence[Rows], round_id: int) -> Iterator[Rows]:
    """A load's rows, cut into equal stretches of time, each of which counts as a round."""
    windows = np.arange(len(groups[0]["time_ns"]))
    for number, stretch in enumerate(np.array_split(windows, min(STRETCHES, len(windows)))):
        span = slice(stretch[0], stretch[-1] + 1)
        for rows in groups:
            cut = {name: cell[span] for name, cell in rows.items() if isinstance(cell, np.ndarray | list)}
            yield rows | cut | {"round_id": round_id * STRETCHES + number}
