"""An experiment under pyperf's runner. Run as a module, this is the worker that the runner starts.

pyperf would start processes for one point after another. Here each worker measures every point, so that
cases stay interleaved, and sends its samples to the manager through a pipe, which a full disk cannot stop.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyperf

from membench import api, suite
from membench.declare.experiment import Experiment
from membench.errors import MembenchError
from membench.lazy import pd
from membench.schema.units import format_cpus


@dataclass(frozen=True)
class WorkerRuns:
    runs: list[pd.DataFrame]  # the samples of each worker that finished
    metadata: list[dict[str, Any]]  # what pyperf recorded in each; empty after a stop
    stop: BaseException | None


def find_experiment(name: str) -> Experiment:
    if name.endswith(".py"):
        from membench.kernel.experiment_files import load_experiment

        return load_experiment(Path(name))
    return suite.named(name)


def run_in_workers(
    name: str, options: Mapping[str, Any], processes: int, on_progress: Callable[[float], None] | None
) -> WorkerRuns:
    received: list[pd.DataFrame | MembenchError] = []

    def before_each_worker(command: list[str], _: object) -> None:
        if on_progress:
            on_progress(len(received) / processes)

    metadata: list[dict[str, Any]] = []
    stop: BaseException | None = None
    with _receiving(received) as pipe, contextlib.redirect_stdout(io.StringIO()):
        task = json.dumps([name, options, pipe])
        runner = pyperf.Runner(program_args=("-m", __name__, task), add_cmdline_args=before_each_worker)
        # Left to itself, pyperf moves its workers to any isolated CPUs and empties their environment.
        affinity = format_cpus(sorted(os.sched_getaffinity(0)))
        settings = f"--values=1 --loops=1 --warmups=0 --processes={processes} --affinity={affinity}"
        runner.parse_args([*settings.split(), "--copy-env", "--quiet"])
        try:
            metadata = [run.get_metadata() for run in runner.bench_time_func(name, None).get_runs()]
        except SystemExit:  # how pyperf passes on Ctrl-C
            stop = KeyboardInterrupt()
        except RuntimeError as error:
            stop = MembenchError(f"a pyperf worker died ({error}): run the experiment by itself to see why")
    if received and isinstance(received[-1], MembenchError):
        stop = received[-1]
    return WorkerRuns([each for each in received if isinstance(each, pd.DataFrame)], metadata, stop)


@contextlib.contextmanager
def _receiving(received: list[Any]) -> Iterator[str]:
    """Collects what is pickled into a pipe. Gives its path, as pyperf passes no descriptor on."""
    reading, writing = os.pipe()

    def receive() -> None:
        with open(reading, "rb") as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                received.append(pickle.load(pipe))

    reader = threading.Thread(target=receive)
    reader.start()
    try:
        yield f"/proc/{os.getpid()}/fd/{writing}"
    finally:
        os.close(writing)
        reader.join()


def _work() -> None:
    name, options, pipe = json.loads(sys.argv.pop(1))

    def measure(loops: int) -> float:
        start = time.perf_counter()
        Path(pipe).write_bytes(pickle.dumps(api.run(find_experiment(name), **options)))
        return time.perf_counter() - start

    try:
        pyperf.Runner().bench_time_func("membench", measure)
    except MembenchError as error:
        Path(pipe).write_bytes(pickle.dumps(error))
        sys.exit(error.exit_status)


if __name__ == "__main__":
    _work()
