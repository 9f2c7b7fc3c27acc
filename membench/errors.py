"""Failures that reach the user as one line: the cause, then the fix."""

from __future__ import annotations

TYPE_CHECKING = False  # as in __init__.py
if TYPE_CHECKING:
    from typing import Any

REGRESSED = 4  # the exit status of a comparison that found something worse


class MembenchError(Exception):
    """Something failed that is neither bad input nor a limit of this machine."""

    exit_status = 1
    samples: Any = None  # of a run that failed part-way: what it had finished, as a DataFrame


class CheckFailed(MembenchError):
    """A kernel's output is not what it should be, so its timing means nothing."""


class BadInput(MembenchError, ValueError):
    """An argument or an input file cannot be used."""

    exit_status = 2


class Unavailable(MembenchError):
    """This machine cannot run what was asked for."""

    exit_status = 3


class Inapplicable(Unavailable):
    """A point that means nothing here, and whose absence from a default run needs no remark."""


class Interrupted(KeyboardInterrupt):
    """A run was stopped. `samples` holds what it had finished, marked partial, or None."""

    def __init__(self, samples: Any) -> None:
        super().__init__()
        self.samples = samples
