"""Running Python functions in forked processes, which end with the block that started them."""

import contextlib
import functools
import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from membench.errors import MembenchError
from membench.stopping import STOP_SIGNALS, stops_deferred

T = TypeVar("T")
Send = Callable[[Any], None]
_FORK = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Child:
    process: BaseProcess
    messages: Connection

    def receive(self) -> Any:
        """The next message. Raises MembenchError, with the cause, if the process has died."""
        try:
            return self.messages.recv()
        except (EOFError, OSError):
            self.process.join()
            raise MembenchError(_cause_of_death(self.process.exitcode or 0)) from None


@contextlib.contextmanager
def child_running(job: Callable[[Send], None]) -> Iterator[Child]:
    """A process that calls `job` with a function for sending messages to this one."""
    receiver, sender = _FORK.Pipe(duplex=False)

    def run() -> None:
        receiver.close()
        gc.freeze()  # or each collection would visit, and so copy, the parent's objects
        # The parent ends this process on Ctrl-C; if the parent is gone, the next message does.
        for stop in STOP_SIGNALS:
            signal.signal(stop, signal.SIG_IGN)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        job(sender.send)

    process = _FORK.Process(target=run)
    try:
        with stops_deferred():  # or the child could be left running
            process.start()
        sender.close()
        yield Child(process, receiver)
    finally:
        if process.pid:
            process.kill()
            process.join()
        receiver.close()


def in_parallel(jobs: Sequence[Callable[[], T]], most_processes: int) -> list[T]:
    """The jobs' results, in order. An exception in a job is raised here."""
    count = min(len(os.sched_getaffinity(0)), len(jobs), most_processes)
    if count < 2:
        return [job() for job in jobs]

    def work(first: int, send: Send) -> None:
        try:
            send([job() for job in jobs[first::count]])
        except Exception as error:
            send(error)

    results: list[Any] = [None] * len(jobs)
    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(child_running(functools.partial(work, n))) for n in range(count)]
        for first, child in enumerate(children):
            if isinstance(share := child.receive(), Exception):
                raise share
            results[first::count] = share
    return results


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its process ended with status {code}"
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"its process was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
