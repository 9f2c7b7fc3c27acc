"""Failures that reach the user as one line: the cause, then the fix."""


class MembenchError(Exception):
    """Something failed that is neither bad input nor a limit of this machine."""

    exit_status = 1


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
