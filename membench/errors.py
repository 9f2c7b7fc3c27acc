"""Failures that reach the user as one line: the cause, then the fix."""

from __future__ import annotations

TYPE_CHECKING = False  # as in __init__.py
if TYPE_CHECKING:
    from typing import Any

REGRESSED = 4  # the exit status of a comparison that found something worse
UNJUDGED = 5  # and of one that could not judge


class MembenchError(Exception):
    """Something failed that is neither bad input nor a limit of this machine."""

    exit_status = 1
    samples: Any = None  # of a run that failed part-way: what it had finished, as a DataFrame


class CheckFailed(MembenchError):
    """A kernel's output is not what it should be, so its timing means nothing."""


class Crashed(CheckFailed):
    """A user's code crashed, hung, left its buffers or ended its process."""

    address = 0  # of the access that faulted
    rows: Any = ()  # what the round had measured until then


class BadInput(MembenchError, ValueError):
    """An argument or an input file cannot be used."""

    exit_status = 2


class Unjudged(MembenchError):
    """A gate has nothing to compare."""

    exit_status = UNJUDGED


class Unavailable(MembenchError):
    """This machine cannot run what was asked for."""

    exit_status = 3


class Inapplicable(Unavailable):
    """A point that means nothing here, and whose absence from a default run needs no remark."""


class FileNote(UserWarning):
    """Files were read, but not quite as they were named or saved. The commands print it as a note."""


class Interrupted(KeyboardInterrupt):
    """A run was stopped. `samples` holds what it had finished, marked partial, or None."""

    def __init__(self, samples: Any) -> None:
        super().__init__()
        self.samples = samples


class Unresolved(Exception):
    """The samples do not support an answer.

    `cause` and `advice` are sentences; without advice, the cause is taken to be noise, and more rounds are
    advised. `command` is what to run next, if that is not the survey of the finding's experiments.
    """

    def __init__(self, cause: str, advice: str = "", command: str = "") -> None:
        super().__init__(cause)
        self.advice, self.command = advice, command
