"""An experiment under pyperf's runner. Run as a module, this is the worker that the runner starts.

pyperf would start processes for one point after another. Here each worker measures every point, so that
cases stay interleaved, and leaves its samples in a folder that the manager reads.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyperf

from membench import api, suite
from membench.declare.experiment import Experiment
from membench.errors import BadInput, MembenchError, Unavailable
from membench.lazy import pd
from membench.schema.units import format_cpus
from membench.storage.files import load, save

_TASK, _FAILURE = "task.json", "failure.json"
_FAILURES = {kind.exit_status: kind for kind in (MembenchError, BadInput, Unavailable)}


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
    with tempfile.TemporaryDirectory(prefix="membench-") as temporary:
        folder = Path(temporary)
        (folder / _TASK).write_text(json.dumps({"experiment": name, "options": options}))

        def before_each_worker(command: list[str], _: object) -> None:
            if on_progress:
                on_progress(len(list(folder.glob("*.csv"))) / processes)

        runner = pyperf.Runner(program_args=("-m", __name__, temporary), add_cmdline_args=before_each_worker)
        # Left to itself, pyperf moves its workers to any isolated CPUs and empties their environment.
        affinity = format_cpus(sorted(os.sched_getaffinity(0)))
        once = ["--values=1", "--loops=1", "--warmups=0"]
        runner.parse_args(
            [*once, f"--processes={processes}", f"--affinity={affinity}", "--copy-env", "--quiet"]
        )
        metadata: list[dict[str, Any]] = []
        stop: BaseException | None = None
        try:
            with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
                metadata = [
                    run.get_metadata() for run in runner.bench_time_func(name, _never_called).get_runs()
                ]
        except SystemExit:  # how pyperf passes on Ctrl-C
            stop = KeyboardInterrupt()
        except RuntimeError as error:
            stop = _failure(folder, error)
        return WorkerRuns([load(path) for path in sorted(folder.glob("*.csv"))], metadata, stop)


def _never_called(loops: int) -> float:
    raise AssertionError("only workers measure")


def _failure(folder: Path, error: RuntimeError) -> MembenchError:
    if not (folder / _FAILURE).exists():
        return MembenchError(f"a pyperf worker died ({error}): run the experiment by itself to see why")
    status, message = json.loads((folder / _FAILURE).read_text())
    return _FAILURES[status](message)


def _work() -> None:
    folder = Path(sys.argv.pop(1))
    task = json.loads((folder / _TASK).read_text())

    def measure(loops: int) -> float:
        start = time.perf_counter()
        samples = api.run(find_experiment(task["experiment"]), **task["options"])
        save(samples, folder / f"{len(list(folder.glob('*.csv'))):06}.csv")
        return time.perf_counter() - start

    try:
        pyperf.Runner().bench_time_func("membench", measure)
    except MembenchError as error:
        (folder / _FAILURE).write_text(json.dumps([error.exit_status, str(error)]))
        sys.exit(error.exit_status)


if __name__ == "__main__":
    _work()
