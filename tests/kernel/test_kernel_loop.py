"""Pairs, inputs, teams, sweeps and roofs of a user's kernel. Differences of speed are a hundredfold."""

import io
import subprocess

import numpy as np
import pandas as pd
import pytest
from sample_frames import joined, make_samples

import membench
from membench import Operand, kernel_experiment
from membench.declare.compiling import SHIFTS, Recipe
from membench.declare.libraries import Source
from membench.engine.planner import make_request
from membench.kernel.builds import Build
from membench.kernel.outputs import Outputs, difference

HEADER = """#include <membench.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
static inline void dawdle(void) { for (volatile int i = 0; i < 300000; i++) {} }
"""
KERNELS = """
MB_KERNEL(one) { *(float *)args->p[0] = 1; return 0; }
MB_KERNEL(nearly_one) { *(float *)args->p[0] = 1.01f; return 0; }
MB_KERNEL(dawdles) { dawdle(); return 0; }
MB_KERNEL(reads) { return *(volatile char *)args->p[0]; }
MB_KERNEL(notes_address) { return *(int64_t *)args->p[1] = (int64_t)args->p[0] % 4096; }

MB_KERNEL(hands_over) {
    atomic_int *slot = args->p[0];
    for (int i = 0; i < 2; i++) {
        while (*slot != MB_THREAD) {}
        *slot = !MB_THREAD;
    }
    return 0;
}
MB_KERNEL(never_returns) { for (;;) pause(); }
MB_KERNEL(hangs_later) { static int called; while (called > 1 && !*args->cancel) {} return ++called; }
"""
OPENMP = """
int sched_getcpu(void), omp_get_thread_num(void);
MB_KERNEL(parallel) {
#pragma omp parallel
    ((int *)args->p[0])[omp_get_thread_num() % 64] = sched_getcpu() + 1;
    return 0;
}
"""
QUICK = ("--smoke", "--no-save", "--format", "csv")


@pytest.fixture(scope="module")
def library(write):
    return Source(write("many.c", KERNELS)).binary()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("membench.kernel.checks._BRIEF_SECONDS", 0.05)


def test_a_slower_file_is_worse_and_its_source_is_recorded(
    cli, write, tmp_path, monkeypatch, nothing_disturbs
):
    monkeypatch.setattr("membench.cli.saving.Destination.save_plot", lambda *_: None)
    old = write("old.c", "MB_KERNEL(f) { return MB_BYTES(x); }")
    new = write("new.c", "MB_KERNEL(f) { dawdle(); return MB_BYTES(x); }")
    given = ("-b", "x:warm", "--cflags=-O1", "--threshold", "2%", "--smoke", "--rounds", 12)
    done = cli("kernel", old, new, *given, "-o", "pair.csv")
    assert done.returncode == 4 and "new.c takes" in done.stdout
    samples = membench.load(tmp_path / "pair.csv")
    assert samples["round_id"].nunique() == 12 and set(samples["code_shift"]) == set(SHIFTS)
    starts = samples.pivot_table("start_ns", ["round_id", "sample_id"], "source")
    assert set(starts["old.c"] < starts["new.c"]) == {False, True}
    assert (starts.max(axis=1).to_numpy()[:-1] < starts.min(axis=1).to_numpy()[1:]).all()
    first, second = samples.attrs["membench"]["sources"]
    assert (first["name"], first["flags"]) == ("old.c", "-O3 -march=native -O1")
    assert first["sha256"] != second["sha256"]
    assert len(membench.plot(samples).axes[0].get_yticklabels()) == 1
    addresses = [Build(Recipe(old, ("-DMB_BUFFER_x=0", "-Os")), shift).address("f") % 64 for shift in SHIFTS]
    assert len(set(addresses)) == len(SHIFTS)


@pytest.mark.parametrize(
    ("tolerance", "status"), [((), 1), (("--tolerance=2%",), 0), (("--tolerance=none",), 0)]
)
def test_paired_outputs_must_agree(cli, library, tolerance, status):
    pair = ("--function", "nearly_one", "--baseline", "one", *tolerance)
    done = cli("kernel", library, "-b", "x=64:float32:warm", *pair, *QUICK)
    assert done.returncode == status
    assert ("x[0] is 1.01 against 1.0" in done.stderr) == bool(status)


@pytest.mark.parametrize(
    ("ours", "theirs", "dtype", "agree"),
    [
        ([1, np.nan], [1 + 1e-6, np.nan], "float32", True),
        ([1, np.nan], [1, 1], "float32", False),
        ([1, np.inf], [1, 1], "float32", False),
        ([1, 1, 1e-9], [1, 1, -1e-9], "float32", True),
        ([1], [1 + 1e-6], "float64", False),
        ([2**62], [2**62 + 1], "int64", False),
    ],
)
def test_rounding_is_no_difference(ours, theirs, dtype, agree):
    outputs = [Outputs({"x": np.array(numbers, dtype)}, 0) for numbers in (ours, theirs)]
    assert (
        difference(*outputs, {"x": np.zeros(3, dtype)}, {"x": Operand(dtype=dtype)}, None) is None
    ) == agree


def test_indices_cover_the_other_buffer_and_an_offset_moves_the_start(library):
    drawn, offsets = set(), set()

    def check(before, after, n):
        drawn.update(before["at"])
        offsets.add(after["table"][0])

    buffers = {
        "at": Operand(4096, dtype="uint16", index="table", offset=24),
        "table": Operand(80, dtype="int64"),
    }
    experiment = kernel_experiment(library, buffers, functions="notes_address", check=check)
    membench.run(experiment, smoke=True, state="untouched")
    assert drawn == set(range(10))
    assert offsets == {24}


@pytest.mark.parametrize(
    ("state", "size", "warned"), [("warm", 128, True), ("warm", 8, False), ("flushed", 128, False)]
)
def test_warm_buffers_that_fit_no_cache_are_warned(library, larger_machine, state, size, warned):
    experiment = kernel_experiment(library, {"x": Operand(f"{size}MiB", state)}, functions="reads")
    [planned] = make_request(experiment, {}, larger_machine(2)).points
    assert ("exceeds-caches" in planned.plans[0].warnings) == warned


def test_a_team_is_timed_from_its_first_start_to_its_last_end(cli, library, two_cpus, impatient):
    done = cli("kernel", library, "-b", "x=64:warm", "--function", "hands_over", "--call-limit", 0.1, *QUICK)
    assert done.returncode == 1 and "--team" in done.stderr
    experiment = kernel_experiment(library, {"x": Operand(64)}, functions="hands_over", team=True, bytes=101)
    samples = membench.run(experiment, smoke=True, threads=2, state="untouched")
    calls = samples.groupby(["round_id", "sample_id"])
    assert set(calls["bytes"].sum()) == {101} and set(calls["time_ns"].nunique()) == {1}


def test_openmp_gets_the_cpus_that_were_asked_for(cli, write, two_cpus, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    built = Source(write("openmp.c", OPENMP), "-fopenmp").binary()
    command = ("kernel", built, "--function", "parallel", "-b", "x=4KiB:warm", *QUICK)
    done = cli(*command)
    assert done.returncode == 2 and "add --team" in done.stderr
    seen = set()
    experiment = kernel_experiment(
        built,
        {"x": Operand(256, "warm")},
        functions="parallel",
        team=True,
        check=lambda before, after, n: seen.add(tuple(after["x"].view("int32")[:3] - 1)),
    )
    assert set(membench.run(experiment, smoke=True, cpus=two_cpus[::-1])["thread"]) == {0}
    assert {first in two_cpus for first, *_ in seen} == {True} and {cpus[1:] for cpus in seen} == {
        (two_cpus[0], -1)
    }


@pytest.mark.parametrize("function", ["never_returns", "hangs_later"])
def test_no_call_hangs_the_command(cli, library, function):
    given = ("--function", function, "--team", "--threads", 1, "--call-limit", 0.2)
    done = cli("kernel", library, "-b", "x=64:warm", *given, *QUICK)
    assert done.returncode == 1 and "did not return within 0.2 s" in done.stderr


def test_a_macro_that_changes_no_code_is_named(write):
    source = write("misspelt.c", "MB_KERNEL(f) { return WAYS; }")
    experiment = kernel_experiment(source, {"x": Operand(64)}, defines={"WAYS": "1,2", "WAIS": "1,2"})
    notes = membench.run(experiment, smoke=True, rounds=1, state="warm").attrs["membench"]["notes"]
    assert [note.split()[4] for note in notes if "the same code" in note] == ["WAIS"]


def test_macros_and_parameters_reach_the_kernel_by_name(write):
    text = "MB_KERNEL(f) { *(int *)MB_BUFFER(out) = 100 * WAYS + MB_PARAMETER(gap); return 0; }"
    seen = set()
    experiment = kernel_experiment(
        write("swept.c", text),
        {"unused": Operand(64), "out": Operand(64, dtype="int32")},
        parameters={"gap": "0..10:5"},
        defines={"WAYS": "1,2"},
        ops=50,
        check=lambda before, after, n: seen.add((n["WAYS"], n["gap"], after["out"][0])),
    )
    samples = membench.run(experiment, smoke=True, rounds=1, state="warm")
    assert seen == {(ways, gap, 100 * ways + gap) for ways in (1, 2) for gap in (0, 5, 10)}
    assert set(zip(samples["ops"], samples["unit"], strict=True)) == {(50, "ns")}


@pytest.mark.parametrize(
    ("times", "sentence"),
    [
        ({1: 2000, 2: 1000, 4: 1001, 8: 1500}, "WAYS=2 is best, at 10.0 ns; WAYS=4 cannot be told from it."),
        ({1: 3000, 2: 2000, 4: 1000}, "every other is measurably slower. Try a larger WAYS too."),
    ],
)
def test_the_best_value_of_a_sweep_is_named(cli, tmp_path, times, sentence):
    random = np.random.default_rng(0)
    columns = {"experiment": "kernel-k", "isa": "as-built", "unit": "ns", "extra_axes": "WAYS"}
    points = [
        make_samples(ns + random.permutation(9) * 4 - 16, WAYS=ways, **columns) for ways, ns in times.items()
    ]
    membench.save(joined(*points), tmp_path / "sweep.csv")
    assert sentence in " ".join(cli("show", "sweep.csv").stdout.split())


@pytest.mark.parametrize(("flops", "roof"), [(1, "bandwidth"), (10**6, "compute")])
def test_the_lower_roof_binds(library, flops, roof):
    experiment = kernel_experiment(library, {"x": Operand()}, functions="dawdles", flops=flops, roofline=True)
    samples = membench.run(experiment, smoke=True, state="warm")
    samples = samples[samples["time_ns"] > 0]
    rate = samples["bytes" if roof == "bandwidth" else "ops"] / samples["time_ns"]
    assert np.allclose(samples["share_of_roof"], rate / samples[f"{roof}_roof"], rtol=0.06)
    assert samples["variant"].str.startswith("roof: read").all()
    assert f"of the {roof} roof" in experiment.meaning(membench.summarize(samples))
    assert membench.plot(samples).axes[0].get_xlabel() == "flops per byte"


def test_a_library_beside_the_source_is_found_again(cli, write, tmp_path):
    (tmp_path / "helper.c").write_text("int helper(void) { return 1; }")
    subprocess.run(["cc", "-shared", "-fPIC", "helper.c", "-o", "libmy.so"], cwd=tmp_path, check=True)
    source = write("linked.c", "int helper(void);\nMB_KERNEL(f) { return helper(); }")
    done = cli("kernel", source, "-b", "x:warm", "--cflags", "-L. -lmy", *QUICK)
    assert list(pd.read_csv(io.StringIO(done.stdout))["case"]) == ["f"]


def test_help_shows_the_options_of_the_run(cli):
    assert {"--roofline", "--state", "--size", "--max-time"} <= set(cli("kernel", "--help").stdout.split())


def test_parallel_regions_that_the_compiler_would_ignore_are_named(cli, write):
    command = (
        "kernel",
        write("serial.c", OPENMP.replace("omp_get_thread_num()", "0")),
        "-b",
        "x:warm",
        *QUICK,
    )
    together, alone = cli(*command, "--team"), cli(*command)
    assert (together.returncode, alone.returncode) == (2, 0)
    assert "add --cflags=-fopenmp" in together.stderr and "add --cflags=-fopenmp" in alone.stderr
