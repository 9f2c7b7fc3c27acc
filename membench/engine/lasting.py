"""Running a lasting load: its watcher, its interruption, and its division into rounds."""

from collections.abc import Callable, Sequence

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


def in_stretches(groups: Sequence[Rows]) -> list[list[Rows]]:
    """A load's rows, cut into equal stretches of time."""
    windows = np.arange(len(groups[0]["time_ns"]))
    return [
        [
            {name: cell[stretch] if isinstance(cell, np.ndarray) else cell for name, cell in rows.items()}
            for rows in groups
        ]
        for stretch in np.array_split(windows, min(STRETCHES, len(windows)))
    ]
