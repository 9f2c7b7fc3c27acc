"""How the program answers Ctrl-C, SIGTERM and a hang-up."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

INTERRUPTED = 130
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RETRY_SECONDS = 0.02
_PROGRAM = os.getpid()


def interrupt_on_stops() -> None:
    """From now on, the first request to stop raises KeyboardInterrupt."""
    sys.unraisablehook = _retry_if_swallowed
    for stop in STOP_SIGNALS:
        if stop != signal.SIGHUP or signal.getsignal(stop) != signal.SIG_IGN:  # nohup stays in force
            signal.signal(stop, _interrupt)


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


def _interrupt(number: int, frame: object) -> NoReturn:
    """Once only: `timeout` and `mpirun` send a signal twice, and the second must not stop the saving."""
    if os.getpid() != _PROGRAM:  # a child that was forked a moment ago
        os._exit(INTERRUPTED)
    for stop in STOP_SIGNALS:
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda *_: None)
    raise KeyboardInterrupt


def _retry_if_swallowed(unraisable: sys.UnraisableHookArgs) -> None:
    """Python drops an exception that is raised in a finalizer or in a hook of fork."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
        return
    retry = threading.Timer(_RETRY_SECONDS, os.kill, (_PROGRAM, signal.SIGINT))
    retry.start()
    interrupt_on_stops()
