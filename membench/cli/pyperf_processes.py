"""An experiment under pyperf's runner. Run as a module, this is the worker that the runner starts.

pyperf would start processes for one point after another. Here each worker is one benchmark that measures
every point, so that cases stay interleaved. Its samples travel in its metadata, through pyperf's pipe, which
a full disk cannot stop.
"""

import contextlib
import io
import json
import os
import pickle
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

import pyperf

from membench import api
from membench.cli.experiment_command import find_experiment
from membench.errors import MembenchError
from membench.lazy import pd
from membench.schema.units import format_cpus
from membench.stopping import INTERRUPTED


def worker_runs(
    name: str, options: Mapping[str, Any], processes: int
) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    """Each worker's samples, and what pyperf recorded in it."""
    runner = pyperf.Runner(program_args=("-m", __name__, json.dumps([name, options, processes])))
    # Left to itself, pyperf moves its workers to any isolated CPUs and empties their environment.
    in_place = [f"--affinity={format_cpus(sorted(os.sched_getaffinity(0)))}", "--copy-env"]
    runner.parse_args(["--processes=1", "--values=1", "--loops=1", "--warmups=0", "--quiet", *in_place])
    for worker in range(processes):
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                benchmark = runner.bench_time_func(f"worker {worker}", None)
        except SystemExit:  # how pyperf passes on Ctrl-C
            raise KeyboardInterrupt from None
        except RuntimeError as error:
            raise MembenchError(f"a pyperf worker died ({error}): run the experiment by itself") from None
        metadata = benchmark.get_metadata() | {"duration": benchmark.mean()}
        outcome = pickle.loads(bytes.fromhex(metadata.pop("outcome")))
        if isinstance(outcome, MembenchError):
            raise outcome
        yield outcome, metadata


def _work() -> None:
    name, options, processes = json.loads(sys.argv.pop(1))
    start = time.perf_counter()
    try:
        outcome = pickle.dumps(api.run(find_experiment(name), **options))
    except MembenchError as error:
        outcome = pickle.dumps(error)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    runner = pyperf.Runner(metadata={"outcome": outcome.hex()})
    for worker in range(processes):  # the runner skips all but this worker's
        runner.bench_time_func(f"worker {worker}", lambda _: time.perf_counter() - start)


if __name__ == "__main__":
    _work()
