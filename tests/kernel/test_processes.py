"""What a user's code meets in its process, and how it may fail. The kernels assert for themselves."""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from places import ROOT

import membench
from membench import BadInput, CheckFailed, Operand, kernel_experiment
from membench.declare import Effort, Experiment, Phase, Plan, Source, Step
from membench.declare.steps import Timing, Turn
from membench.engine.cpu.team import Recording, Sampling
from membench.engine.cpu.turns import History, samplings
from membench.engine.cpu.witness import READING, SHARED_CORE
from membench.engine.planner import make_request
from membench.kernel.outputs import Outputs

HEADER = """#include <assert.h>
#include <fenv.h>
#include <membench.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static int calls;
#define X ((char *)args->p[0])
"""
KERNELS = """
static uint64_t depth(volatile int n) { volatile char pad[256] = {1}; return n ? depth(n - 1) + pad[0] : 0; }
#define LATE(name, fault) MB_KERNEL(name) { if (++calls > 20) { fault; } return 1; }
LATE(segfaults, *(volatile int *)0 = 1)
LATE(exits, exit(0))
LATE(recurses, depth(1 << 30))
LATE(overruns, memset(X + args->n[0], 1, 8))
LATE(hangs, for (;;) {})

long step = 16; /* the C library has a function of this name */
MB_KERNEL(reads_its_global) { assert(*(volatile long *)&step == 16); return 1; }
MB_KERNEL(big_stack) { volatile char frame[3 << 20]; frame[0] = 1; return frame[0]; }
MB_KERNEL(leaks) { fesetround(FE_UPWARD); return setenv("LEAKED", "1", 1) + ++calls * 0; }
MB_KERNEL(meets_no_leak) { assert(fegetround() == FE_TONEAREST && !getenv("LEAKED") && !calls); return 0; }
MB_KERNEL(chats_and_forks) {
    if (calls++) return 1;
    int child = fork();
    if (!child) _exit(sleep(30));
    return printf("child %d\\n", child) > 0;
}

static int64_t last;
#define N (*(int64_t *)X)
MB_KERNEL(wants_new) { assert(N && (N != last || calls++ < 9)); last = N; return N = 0; }
MB_KERNEL(wants_same) { assert(N && (N == last || !last)); last = N; return N = 0; }
MB_KERNEL(wants_zero) { assert(!X[0]); return X[0] = 1; }
MB_KERNEL(finds_own_mark) { if (X[0] == 127) exit(7); return X[0] = 127; }
MB_KERNEL(wants_a_whole_file) { assert(X[0] == args->n[0] && X[X[0] - 1] == X[0]); return X[0] = 0; }

MB_KERNEL(squares) { for (int i = 0; i < 8; i++) X[i] *= X[i]; return 0; }
MB_KERNEL(squares_once) { for (; calls < 8; calls++) X[calls] *= X[calls]; return 0; }
MB_KERNEL(counts) { return ++calls; }
MB_KERNEL(counts_too) { return ++calls; }
MB_KERNEL(million) { return 1000000; }
MB_KERNEL(million_and_one) { return 1000001; }
MB_KERNEL(takes_a_while) { for (volatile int i = 0; i < 100000; i++) {} return 1000000; }
"""
SET_UP = """
static char *kept;
static int64_t size;
MB_SETUP { assert(!calls++); kept = MB_BUFFER(packed); kept[0] = 42; size = MB_PARAMETER(size_of_map); }
MB_KERNEL(f) {
    static int64_t last, repeats;
    assert(kept == MB_BUFFER(packed) && kept[0]++ == 42 && size == MB_PARAMETER(size_of_map));
    repeats += last == *(int64_t *)MB_BUFFER(keys);
    assert(repeats < 9); /* only the checks' calls have the same keys */
    last = *(int64_t *)MB_BUFFER(keys);
    return 1;
}
"""
WIDE = {"dtype": "int64", "range": (1, 2**60)}


@pytest.fixture(scope="module")
def library(write):
    return Source(write("many.c", KERNELS), "-O1").binary()


def run(library, function, buffer=None, rounds=2, **keywords):
    experiment = kernel_experiment(library, {"x": buffer or Operand(64)}, functions=function, **keywords)
    return membench.run(experiment, smoke=True, state="warm", rounds=rounds)


def children():
    return [
        pid for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()
    ]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("segfaults", r"crashed \(Segmentation fault\)"),
        ("exits", "ended the process with status 0"),
        ("recurses", "overflowed its stack"),
        ("overruns", "went past the end of buffer x"),
        ("hangs", "did not return within 0.1 s"),
    ],
)
def test_a_late_failure_is_named_and_keeps_the_samples(library, function, cause):
    before = children()
    with pytest.raises(CheckFailed, match=f"^{function} {cause}") as raised:
        run(library, function, call_limit=0.1)
    assert raised.value.samples["warnings"].str.contains("partial").all()
    assert children() == before


@pytest.mark.parametrize(("function", "cause"), [("segfaults", "crashed"), ("overruns", "went past the end")])
def test_an_experiment_of_ones_own_is_protected_too(library, function, cause):
    def plan(point):
        kernel = membench.declare.SharedLibrary(library).kernel(function)
        return Plan([Phase([Step(kernel, [point.buffer(4096)], [4096], ops=1)], timed=True)], samples=15)

    with pytest.raises(CheckFailed, match=f"^{function} {cause}") as raised:
        membench.run(Experiment("mine", "?", {"a": ""}, plan, "ns"), smoke=True)
    assert len(raised.value.samples) == 15


def test_nothing_passes_between_versions_or_to_the_caller(library):
    samples = run(library, "meets_no_leak,reads_its_global", baseline="leaks", tolerance="none")
    assert samples["case"].nunique() == 3 and "LEAKED" not in os.environ


def test_two_builds_of_one_library_are_told_apart(tmp_path):
    for value in (1, 2):
        (folder := tmp_path / str(value)).mkdir()
        for name, text, flags in (
            ("libdemo.so", f"long value(void) {{ return {value}; }}", ["-Wl,-soname,libdemo.so"]),
            (
                "bench.so",
                "long value(void); long f(void) { return value(); }",
                ["-L.", "-ldemo", f"-Wl,-rpath,{folder}"],
            ),
        ):
            command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", name, *flags]
            subprocess.run(command, input=text.encode(), cwd=folder, check=True)
    with pytest.raises(CheckFailed, match="returns 2 against 1"):
        run([tmp_path / "1/bench.so", tmp_path / "2/bench.so"], "f")


def test_an_unlimited_stack_is_large(library):
    limits = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (limits[1], limits[1]))
    try:
        assert len(run(library, "big_stack"))
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, limits)


def test_output_goes_to_stderr_and_forks_end(cli, library):
    given = ("--function", "chats_and_forks", "-b", "x:warm", "--smoke", "--no-save", "--format", "json")
    done = cli("kernel", library, *given)
    assert json.loads(done.stdout)
    status = Path("/proc", done.stderr.split("child ")[1].split()[0], "cmdline")
    for _ in range(100):
        if not (status.exists() and status.read_bytes()):
            return
        time.sleep(0.01)
    pytest.fail("the forked process is still running")


@pytest.mark.parametrize(
    ("function", "buffer"),
    [
        ("wants_new", Operand(64, **WIDE)),
        ("wants_same", Operand(64, restore=True, **WIDE)),
        ("wants_zero", Operand(64)),
    ],
)
def test_no_call_meets_what_an_earlier_one_left(library, function, buffer):
    assert run(library, function, buffer)["averaged_calls"].max() > 20


def test_keep_leaves_what_the_last_call_left(library):
    with pytest.raises(CheckFailed, match="status 7"):
        run(library, "finds_own_mark", Operand(64, dtype="int8", keep=True))


def test_what_fill_wrote_is_put_back_and_never_replaced(library):
    assert len(
        run(library, "wants_same", Operand(64, fresh=True, **WIDE), fill=lambda arrays, n: arrays["x"].sort())
    )


def test_a_set_up_runs_once_for_each_point_and_only_its_buffers_stay(write):
    buffers = {"packed": Operand(64, dtype="int8"), "keys": Operand(64, **WIDE)}
    experiment = kernel_experiment(write("set_up.c", SET_UP), buffers, parameters={"size_of_map": "1,2"})
    assert membench.run(experiment, smoke=True, state="warm")["size_of_map"].nunique() == 2


def test_a_glob_gives_each_call_its_next_file(library, tmp_path):
    for size in (10, 20, 90):
        (tmp_path / f"{size}.bin").write_bytes(bytes([size] * size))
    samples = run(library, "wants_a_whole_file", Operand(file=tmp_path / "*.bin"))
    assert set(samples["bytes"]) == {40} and not (samples["averaged_calls"] % 3).any()


def test_an_npy_file_gives_the_type_in_this_machines_byte_order(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3)))
    operand = Operand(file=tmp_path / "x.npy")
    assert operand.view(operand.files[0]).tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(BadInput, match="holds float32, not int32"):
        Operand(file=tmp_path / "x.npy", dtype="int32")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("squares", "squares_once", "agreed at first, and differ in a later call"),
        ("million", "million_and_one", "returns 1000001 against 1000000"),
    ],
)
def test_wrong_outputs_stop_a_pair(library, old, new, cause):
    with pytest.raises(CheckFailed, match=cause):
        run(library, new, Operand(64, dtype="int8" if old == "squares" else "bfloat16"), baseline=old)


def test_versions_that_both_keep_a_state_pair_and_a_check_on_zeros_is_named(library):
    summary = membench.summarize(run(library, "counts_too", baseline="counts"))
    assert summary["warnings"].str.contains("outputs-unchecked").tolist() == [False, True]


def test_impossible_speed_is_never_better(library, nothing_disturbs):
    summary = membench.summarize(run(library, "million", rounds=4, baseline="takes_a_while", bytes=5_000_000))
    assert summary["warnings"].str.contains("implausible").tolist() == [False, True]
    assert summary["ratio"][1] > 10 and summary["verdict"][1] == "inconclusive"


def test_a_swept_value_with_other_outputs_is_never_best(write):
    text = """MB_KERNEL(f) {
        for (volatile int i = 0; i < 90000 / MB_PARAMETER(by); i++) {}
        return MB_PARAMETER(by) > 2;
    }"""
    experiment = kernel_experiment(write("swept.c", text), {"x": Operand(64)}, parameters={"by": "1,2,1000"})
    samples = membench.run(experiment, smoke=True, state="warm")
    summary = membench.analysis.summary.summary_with_rounds(samples)
    assert summary["warnings"].str.contains("outputs-differ").tolist() == [False, False, True]
    assert "by=1000" not in experiment.meaning(summary) and "1 cannot be named best" in experiment.meaning(
        summary
    )


def test_a_python_function_gets_its_arrays_as_they_are_laid_out():
    grid = np.arange(64.0).reshape(8, 8)

    def spoil(column, whole, factor):
        assert column.strides == (-64,) and np.shares_memory(column, whole) and whole[0, 1] == 1
        column *= factor

    samples = membench.time(spoil, grid[::-1, 1], grid, 3, smoke=True, state="warm,flushed")
    assert set(samples["state"]) == {"warm", "flushed"} and set(samples["size_bytes"]) == {512}
    assert grid[0, 1] == 1


def test_python_functions_are_paired_and_their_results_compared():
    with pytest.raises(CheckFailed, match=r"of half and all differ .* returns 6\.0 against 28\.0"):
        membench.time({"all": np.sum, "half": lambda x: x[:4].sum()}, np.arange(8.0), smoke=True)


def test_a_python_exception_comes_back_with_its_cause():
    with pytest.raises(CheckFailed, match="ZeroDivisionError"):
        membench.time(lambda: 1 / 0, smoke=True)


def test_calls_that_a_shared_core_slowed_are_not_occasional_work():
    turn = Turn(None, [phase := Phase([Step("empty", ops=1)], timed=True)])
    time_ns, ones, seen = np.array([5e5] + [2e6] * 9), np.ones(10), np.zeros((1, 10), READING)
    seen["troubles"][0, 1:] = SHARED_CORE
    history, timing = History(), Timing(ones, time_ns, ones, ones, ones, time_ns)
    history.add(turn, Sampling(10, 10), Recording({(phase, 0): timing}, {}, {}, seen, 0, 0.02))
    assert history.least_passes == 1


def test_samples_grow_to_hold_occasional_work():
    turn = Turn(None, [phase := Phase([Step("empty", ops=1)], timed=True)])
    history, effort = History(pass_seconds=1e-5), Effort()
    [usual] = samplings([turn], [history], False, effort)
    passes = np.full(10, usual.turns * usual.summed_passes)
    longest_ns = np.array([1e4] * 9 + [5e6])
    timing = Timing(
        np.zeros(10), 1e4 + (longest_ns - 1e4) / passes, np.ones(10), np.zeros(10), passes, longest_ns
    )
    recording = Recording({(phase, 0): timing}, {}, {}, np.zeros((1, 10), READING), 0, 0.015)
    history.add(turn, replace(usual, most=10), recording)
    [longer] = samplings([turn], [history], False, effort)
    assert longer.turns * longer.summed_passes >= 4 * passes.sum()


@pytest.mark.parametrize("function", ["overruns", "hangs", "segfaults"])
def test_the_version_that_fails_in_a_pair_is_the_one_named(library, function):
    with pytest.raises(CheckFailed, match=f"^{function} "):
        run(library, function, Operand(100), baseline="reads_its_global", call_limit=0.1)


def test_flushing_the_heap_follows_the_common_state(library, machine):
    experiment = kernel_experiment(library, {"x": Operand(64), "y": Operand(64, "warm")}, functions="million")
    for planned in make_request(experiment, {"state": "warm,flushed"}, machine).points:
        kernels = [step.kernel for phase in planned.plans[0].phases for step in phase.by_thread().values()]
        assert ("flush_heap" in kernels) == (planned.point.state == "flushed")


@pytest.mark.slow
def test_the_notebook_times_its_lambdas(monkeypatch):
    nbclient = pytest.importorskip("nbclient", reason="needs the notebooks extra")
    import nbformat

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(ROOT / "experiments/own-kernel/python-functions.ipynb", 4)
    notebook.cells = notebook.cells[:2]
    [output] = nbclient.NotebookClient(notebook, timeout=60).execute().cells[1].outputs
    assert "flushed" in output.data["text/plain"]


def test_counters_count_in_each_versions_process(write):
    text = """#include <sys/mman.h>
    MB_KERNEL(none) { return 0; }
    MB_KERNEL(one) { char *p = mmap(0, 1, 3, MAP_PRIVATE | MAP_ANON, -1, 0); return *p = 1, munmap(p, 1); }
    """
    experiment = kernel_experiment(
        Source(write("faults.c", text)).binary(), {"x": Operand(64)}, baseline="none"
    )
    samples = membench.run(experiment, smoke=True, state="warm", counters="page-faults")
    counts = samples.filter(like="page").select_dtypes("number").groupby(samples["case"]).median().iloc[:, 0]
    if counts.isna().all():
        pytest.skip("needs software events")
    assert counts.to_dict() == {"none": 0, "one": 1}


@pytest.mark.parametrize("holder", ["list", "object", "closure"])
def test_what_a_python_function_changes_outside_its_buffers_is_put_back(holder):
    def spoil(keys):
        assert keys[0] == 2
        keys.sort()

    closed_over = [2, 1]
    call = {
        "list": (spoil, [2, 1]),
        "object": (lambda box: spoil(box.keys), SimpleNamespace(keys=np.array([2, 1]))),
        "closure": (lambda: spoil(closed_over),),
    }[holder]
    assert len(membench.time(*call, smoke=True))
    if holder == "list":
        with pytest.raises(CheckFailed, match="AssertionError"):
            membench.time(*call, smoke=True, keep=True)


def test_thread_local_variables_of_any_size_are_reached_as_in_a_program(write):
    text = "static _Thread_local volatile char big[20 << 20];\nMB_KERNEL(f) { return big[64] = 1; }"
    experiment = kernel_experiment(write("local.c", text), {"x": Operand(64)})
    assert len(membench.run(experiment, smoke=True, state="warm"))
    [file] = experiment.plan.__self__.files
    assert b"__tls_get_addr" not in file.builds({}, False)[0].binary().read_bytes()


POOL = """#include <pthread.h>
#include <semaphore.h>
static sem_t work, done;
static void *serve(void *unused) { for (;;) if (!sem_wait(&work)) sem_post(&done); }
__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    sem_init(&work, 0, 0), sem_init(&done, 0, 0), pthread_create(&thread, NULL, serve, NULL);
}
MB_KERNEL(alone) { return 1; }
MB_KERNEL(pooled) { assert(MB_THREAD == 0); sem_post(&work); while (sem_wait(&done)) {} return 1; }
MB_KERNEL(member) { return X[MB_THREAD] = 1; }
"""


def test_a_pool_that_was_started_before_the_first_call_counts_if_the_call_wakes_it(write, two_cpus):
    pool = Source(write("pool.c", POOL), "-pthread").binary()
    assert len(run(pool, "alone"))
    with pytest.raises(BadInput, match="add --team"):
        run(pool, "pooled")
    assert set(run(pool, "pooled", baseline="alone", team=True)["thread"]) == {0}
    with pytest.raises(BadInput, match="member divides its work by MB_THREAD"):
        run(pool, "pooled", baseline="member", team=True, tolerance="none")


def test_every_file_of_a_glob_is_compared(write, tmp_path):
    for number in range(20):
        (tmp_path / f"{number:02}.bin").write_bytes(bytes([number]))
    source = write("seven.c", "MB_KERNEL(old) { return *X; }\nMB_KERNEL(new) { return *X == 7 ? 0 : *X; }")
    with pytest.raises(CheckFailed, match="returns 0 against 7"):
        run(source, "new", Operand(file=tmp_path / "*.bin"), baseline="old")


def test_a_set_up_cannot_take_the_size_of_files_that_differ(write, tmp_path):
    for size in (1, 2):
        (tmp_path / f"{size}.bin").write_bytes(bytes(size))
    buffers = {"x": Operand(file=tmp_path / "*.bin")}
    with pytest.raises(BadInput, match="size of x differs by file"):
        kernel_experiment(write("none.c", ""), buffers, calls="n", setup="long n = bytes(x);")


@pytest.mark.parametrize(("number", "has_result"), [(0.5, True), (np.inf, False), (np.nan, False)])
def test_an_overflow_is_no_evidence_that_versions_agree(number, has_result):
    assert Outputs({}, int(np.float64(number).view(np.uint64)), 52).has_result == has_result
    assert Outputs({}, 0, returned=np.array(number)).has_result == has_result
