"""A user's kernel and a user's experiment, from Python and from the command line."""

import io

import numpy as np
import pandas as pd
import pytest
from places import ROOT

import membench
from membench import BadInput, CheckFailed, Operand, kernel_experiment
from membench.declare.libraries import Source
from membench.declare.states import STATES

EXAMPLES = ROOT / "experiments/own-kernel"
KERNELS = """#include <membench.h>
#include <stdlib.h>
#include <string.h>
MB_KERNEL(nothing) { return 0; }
MB_KERNEL(echo) { memcpy(args->p[1], args->n, 5 * sizeof(int64_t)); return 0; }
MB_KERNEL(needs_sevens) {
    for (int64_t i = 0; i < args->n[0]; i++) if (((char *)args->p[0])[i] != 7) abort();
    return 0;
}
MB_KERNEL(overruns) { return ((volatile char *)args->p[1])[args->n[1] + 64]; }
MB_KERNEL(overwrites) { ((char *)args->p[1])[args->n[1]] = 0; return 0; }
MB_KERNEL(underruns) { ((char *)args->p[0])[-1] = 0; return 0; }
MB_KERNEL(wants_three) { return *(volatile char *)args->p[2]; }
MB_KERNEL(aborts) { abort(); }
MB_KERNEL(exits) { _Exit(0); }
void plain_add(const float *x, float *y, long n) { for (long i = 0; i < n; i++) y[i] += x[i]; }
void plain_clear(char *x, int n) { for (int i = 0; i < n; i++) ((volatile char *)x)[i] = 0; }
"""
SUBNORMAL = {"bfloat16": 1.1e-38, "float16": 6e-5, "float32": 1e-39, "float64": 1e-310}
QUICK = ("--smoke", "--no-save", "--format", "csv")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "mine.c"
    path.write_text(KERNELS)
    return path


def table(done):
    assert done.returncode == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout))


def test_the_example_is_short_and_gives_an_ordinary_result(cli, tmp_path, nothing_disturbs):
    assert sum(len((EXAMPLES / name).read_text().splitlines()) for name in ("saxpy.c", "saxpy.py")) <= 25
    done = cli(EXAMPLES / "saxpy.py", "--smoke", "--state", "warm,flushed", "-o", "run.csv")
    assert done.returncode == 0, done.stderr
    assert "With x flushed, saxpy is" in done.stdout
    samples = membench.load(tmp_path / "run.csv")
    assert set(samples["bytes"]) == {24 << 10} and set(samples["size_bytes"]) == {16 << 10}
    assert list(membench.summarize(samples)["state"]) == ["warm", "flushed"]
    assert (tmp_path / "run.png").stat().st_size > 0


def test_a_python_file_declares_a_whole_experiment(cli, two_cpus):
    summary = table(cli(EXAMPLES / "hand_over.py", "--size", "8KiB", *QUICK))
    assert summary[["experiment", "case", "size_bytes"]].values.tolist() == [
        ["hand-over", case, 8192] for case in ("plain", "stream")
    ]


def test_states_leave_the_contents_alone(kernels, machine):
    def fill(arrays, n):
        arrays["x"][:] = 7

    experiment = kernel_experiment(kernels, {"x": Operand(1001)}, functions="needs_sevens", fill=fill)
    states = set(membench.run(experiment, smoke=True, rounds=1)["state"])
    not_run = {"untouched"} if machine.usable_cpu_count > 1 else {"untouched", "remote-dirty"}
    assert states >= set(STATES) - not_run


def test_the_kernel_gets_sizes_then_parameters_then_its_thread(kernels, two_cpus):
    seen = set()
    experiment = kernel_experiment(
        kernels,
        {"x": Operand(lambda n: 100 * n["M"], shared=True), "out": Operand(dtype="int64")},
        functions="echo",
        parameters={"M": [2, 3]},
        flops=lambda n: 10 * n["M"],
        check=lambda before, after, n: seen.add(tuple(after["out"][:5])),
    )
    samples = membench.run(experiment, smoke=True, size=1024, state="warm", threads=2)
    assert seen == {(100 * m, out, m, thread, 2) for m, out in ((2, 768), (3, 704)) for thread in (0, 1)}
    assert set(zip(samples["M"], samples["ops"], samples["size_bytes"], samples["unit"], strict=True)) == {
        (2, 20, 968, "GFLOP/s"),
        (3, 30, 1004, "GFLOP/s"),
    }


def test_a_wrong_result_stops_the_run(kernels):
    def check(before, after, n):
        return after["x"] == 2 * before["x"]

    experiment = kernel_experiment(kernels, {"x": Operand(dtype="float32")}, functions="nothing", check=check)
    with pytest.raises(CheckFailed, match="nothing failed its check"):
        membench.run(experiment, smoke=True, state="warm")


def test_an_edit_between_two_runs_is_measured(tmp_path):
    source, seen = tmp_path / "edited.c", []
    text = "#include <membench.h>\nMB_KERNEL(mark) { return *(char *)args->p[0] = %d; }"
    source.write_text(text % 0)
    experiment = kernel_experiment(
        source, {"x": Operand(64, "warm")}, check=lambda _, a, n: seen.append(a["x"][0])
    )
    for mark in (1, 2):
        source.write_text(text % mark)
        membench.run(experiment, smoke=True)
    assert list(dict.fromkeys(seen)) == [1, 2]


@pytest.mark.parametrize(
    ("dtype", "given", "ends"),
    [
        *((dtype, None, (0.5, 1.5)) for dtype in ("bfloat16", "float16", "float32", "float64")),
        *((dtype, (-4, 4), (-4, 4)) for dtype in ("bfloat16", "float16", "float32", "int8")),
        ("uint64", None, (1, 100)),
        *((dtype, (0, most), (0, most)) for dtype, most in SUBNORMAL.items()),
    ],
)
def test_contents_are_drawn_evenly_from_their_range(dtype, given, ends):
    operand, memory = Operand(dtype=dtype, range=given), np.full(8 * 70_000, 0xFF, np.uint8)
    operand.fill(memory, 0)
    shares = (operand.view(memory).astype(float) - ends[0]) / (ends[1] - ends[0])
    assert 0 <= shares.min() < 0.01 and 0.99 < shares.max() <= 1 and abs(shares.mean() - 0.5) < 0.01


def test_the_command_takes_a_shared_library_and_buffers_of_their_own_state(cli, kernels):
    buffers = ("-b", "x=1KiB:shared:warm,flushed", "--buffer", "y=4k:float32:L2")
    given = ("--function", "nothing", "--parameter", "unroll=1,2", "--bytes", "1.5x")
    summary = table(cli("kernel", Source(kernels).binary(), *buffers, *given, "--unroll", "4", *QUICK))
    assert summary[["x_state", "y_state", "unroll", "size_bytes", "unit"]].values.tolist() == [
        [state, "l2", 4, 5120, "GB/s"] for state in ("warm", "flushed")
    ]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("overruns", "overruns went past the end of buffer y (100 bytes)"),
        ("overwrites", "overwrites went past the end of buffer y"),
        ("underruns", "underruns went before the start of buffer x"),
        ("wants_three", "crashed (Segmentation fault) at address 0x0"),
        ("aborts", "it called abort"),
        ("exits", "ended the process with status 0"),
    ],
)
def test_a_crash_names_its_cause(cli, kernels, function, cause):
    done = cli("kernel", kernels, "-b", "x=64KiB:warm", "-b", "y=100:warm", "--function", function, *QUICK)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.c -b x", "absent.c is not a file"),
        ("notes.txt -b x", "neither a source nor a shared library"),
        ("--size 1MiB {} -b x", "file comes first"),
        ("{} -b x --function nothing,absent", "exports no function 'absent'"),
        ("{} -b x -b y --function plain_add", "wrap it in an MB_KERNEL"),
        ("{} -b x --function plain_clear", "wrap it in an MB_KERNEL"),
        ("{} -b x --cflags=-Dabort=1", "mine.c does not compile:\n"),
        ("{} -b x -b x", "'x' is taken"),
        ("{} -b x:cold", "'cold' is unknown"),
        ("{} -b x=12XB", "'12XB' is not a size"),
        ("{} -b x=6:float32", "not whole float32 elements"),
        ("{} -b x --parameter rounds=1", "'rounds' is taken"),
        ("{} -b x --parameter cycles=1", "'cycles' is taken"),
        ("{} -b x --parameter state=1", "'state' is taken"),
        ("{} -b x --parameter d", "has no values"),
        ("{} -b x --flops many", "not an amount"),
        ("{} -b x --flops 0", "positive"),
        ("{} -b x -b y=1KiB --size 1KiB", "too small"),
        ("{} -b x:restore:fresh", "give one"),
        ("{} -b x:index=x", "give an integer type too"),
        ("{} -b x:uint32:index=y", "'y', which is no buffer"),
        ("{} -b x=64:uint8:index=y -b y=1KiB", "cannot hold the numbers from 0 to 1023"),
        ("{} -b x:range=0..1", "give an element type too"),
        ("{} -b x:int8:range=0..0.5", "whole numbers"),
        ("{} -b x:float16:range=0..1e6", "cannot hold"),
        ("{} -b x:file=absent.bin", "there is no file absent.bin"),
        ("{0} -b x=64:file={0}", "leave out the size"),
        ("{} -b x -D A=1..200:1 -D B=1..200:1 --cflags=-Dabort=1", "40,000 points"),
        ("{} -b x -D A=1..200:1 --size 1KiB..200KiB:1KiB --function nothing", "past the limit"),
        ("{} -b x:offset=4096", "not within a page"),
        ("{} -b x --threshold 2%", "give a second file"),
        ("{} -b x --baseline nothing --function nothing", "no other function to pair"),
        ("{} -b x --baseline nothing --precision fine", "not a share"),
        ("{} -b x --flops 1 --ops 1", "give one"),
        ("{} -b x --parameter d=0..8:0", "step must be positive"),
        ("{} -b x --sise 1KiB", "--sise"),
    ],
)
def test_bad_input_is_refused(cli, kernels, arguments, cause):
    done = cli("kernel", *arguments.format(kernels).split(), *QUICK)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_state_that_was_asked_for_and_cannot_hold_exits_3(cli, kernels):
    done = cli("kernel", kernels, "-b", "x=256MiB", "--state", "l2", *QUICK)
    assert done.returncode == 3
    assert "cannot stay in one core's L2" in done.stderr


def test_too_many_buffers_are_refused(kernels):
    with pytest.raises(BadInput, match="at most 8 buffers"):
        kernel_experiment(kernels, {name: Operand() for name in "abcdefghi"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = (", "mine.py, line 2"),
        ("\nimport absent_module", "mine.py, line 3: ModuleNotFoundError"),
        ("", "declares no experiment"),
        ("EXPERIMENT = Experiment('dispatch', '?', {'a': ''}, print)", "built-in experiment is called"),
        ("EXPERIMENT = Experiment('../up', '?', {'a': ''}, print)", "cannot name an experiment"),
        ("EXPERIMENT = Experiment('e', '?', {}, print)", "has no case"),
        ("EXPERIMENT = Experiment('e', '?', {'a': ''}, print, baseline={'case': 'b'})", "is not a case"),
        *(
            (f"EXPERIMENT = Experiment('e', '?', {{'a': ''}}, lambda point: {plan})", cause)
            for plan, cause in {
                "None": "return a Plan",
                "point.bufer(8)": "mine.py, line 2: AttributeError",
                "Plan(Phase([]), Phase([]))": "lists of phases",
                "write(point.buffer(8), store='nt')": "not a kind of store",
            }.items()
        ),
        ("EXPERIMENT = Experiment('e', '?', {'a': ''}, print, axes=[Count('cpu', '', [1])])", "is taken"),
    ],
)
def test_a_faulty_python_file_gets_one_line(cli, tmp_path, text, cause):
    (tmp_path / "mine.py").write_text(f"from membench.declare import *\n{text}")
    done = cli("mine.py")
    assert done.returncode == 2
    assert cause in done.stderr and done.stderr.count("\n") == 1
