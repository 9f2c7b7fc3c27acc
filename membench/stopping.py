"""How the program answers Ctrl-C, other signals that ask it to stop, and a reader that goes away."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

INTERRUPTED = 130
# Batch systems send the last three before they kill a job. native/team.c has the same list.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGXCPU)
_RETRY_SECONDS = 0.02
_PROGRAM = os.getpid()


@contextlib.contextmanager
def interrupted_by_stops() -> Iterator[None]:
    """In the block, the first request to stop raises KeyboardInterrupt. After it, requests are ignored."""
    sys.unraisablehook = _retry_if_swallowed
    _handle_stops(_interrupt)
    try:
        yield
    except Exception as error:
        # A library that is interrupted while it loads may report that as an error of its own.
        if signal.getsignal(signal.SIGINT) is _ignore:
            raise KeyboardInterrupt from error
        raise
    finally:
        _handle_stops(signal.SIG_IGN)


@contextlib.contextmanager
def stops_deferred() -> Iterator[None]:
    """A request to stop waits until the block ends."""
    caught: list[int] = []
    previous = {stop: signal.signal(stop, lambda number, _: caught.append(number)) for stop in STOP_SIGNALS}
    try:
        yield
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)
    if caught:
        signal.raise_signal(caught[0])


def _handle_stops(handler: Any) -> None:
    for stop in STOP_SIGNALS:
        if stop != signal.SIGHUP or signal.getsignal(stop) != signal.SIG_IGN:  # nohup stays in force
            signal.signal(stop, handler)


def _interrupt(number: int, frame: object) -> NoReturn:
    """Once only: `timeout` and `mpirun` send a signal twice, and the second must not stop the saving."""
    if os.getpid() != _PROGRAM:  # a child that was forked a moment ago
        os._exit(INTERRUPTED)
    _handle_stops(_ignore)
    raise KeyboardInterrupt


def _ignore(number: int, frame: object) -> None:
    """Unlike SIG_IGN, this is not taken for `nohup`."""


def _retry_if_swallowed(unraisable: sys.UnraisableHookArgs) -> None:
    """Python drops an exception that is raised in a finalizer or in a hook of fork."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
        return
    retry = threading.Timer(_RETRY_SECONDS, os.kill, (_PROGRAM, signal.SIGINT))
    retry.start()
    _handle_stops(_interrupt)


def outlive_readers() -> None:
    """From now on, output that nobody reads is dropped: `| head` changes no result and no exit status."""
    # Else a file that is opened later would take the number of a closed stream, and receive its text.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout, sys.stderr = _text_stream(1, sys.stdout), _text_stream(2, sys.stderr)


def _text_stream(descriptor: int, original: TextIO | None) -> TextIO:
    binary = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    encoding = original.encoding if original else None
    return io.TextIOWrapper(binary, encoding, "backslashreplace", line_buffering=True)


class _Output(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # What could not be written must not fail again, when the message is printed or at exit.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if isinstance(error, BrokenPipeError):
                return len(data)
            raise OSError(f"cannot write the output: {error.strerror}") from None
