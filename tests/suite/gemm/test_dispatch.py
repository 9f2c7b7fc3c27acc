"""`dispatch` against the real libraries. With MEMBENCH_REQUIRE_LIBRARIES set, a missing one fails."""

import json
import os
from dataclasses import replace

import modelled_machine as model
import numpy as np
import pytest

import membench
from membench import BadInput, CheckFailed, Unavailable
from membench.analysis.summary import summary_with_rounds
from membench.declare.libraries import Source
from membench.suite.gemm import dispatch
from membench.suite.gemm.common.jit import random_shapes
from membench.suite.gemm.common.libraries import LIBXSMM, MKL

# An adapter whose kernels are its shapes, and whose product is a plain loop, but for FAULT.
FAULTY = """#include <adapters/dispatch.h>
static inline void *obtain(shape s) { return (void *)(uintptr_t)(s.m << 20 | s.n << 10 | s.k); }
static void discard(void *kernel) {}
static void forget(void) {}
MB_EXPORT int registered_kernels(void) { return 1; }
static void multiply(void *kernel, double *a, double *b, double *c) {
    int m = (uintptr_t)kernel >> 20, n = (uintptr_t)kernel >> 10 & 1023, k = (uintptr_t)kernel & 1023;
    for (int j = 0; j < n; j++) for (int l = 0; l < k; l++) for (int i = 0; i < m; i++)
        c[j * m + i] += a[l * m + i] * b[j * k + l];
    if (m == 6 && n == 4 && k == 5) c[m * n + FAULT] += 1;
}
"""


def require(library):
    try:
        library.find()
    except Unavailable as reason:
        (pytest.fail if os.environ.get("MEMBENCH_REQUIRE_LIBRARIES") else pytest.skip)(str(reason))


def test_shapes_are_distinct_and_within_bounds():
    shapes = random_shapes(27, range(8, 25, 8))
    assert len(np.unique(shapes, axis=0)) == 27
    assert set(shapes.ravel()) == {8, 16, 24}


def test_libxsmm_runs_every_case_on_one_thread_and_two(two_cpus):
    require(LIBXSMM)
    samples = membench.run(
        "dispatch", smoke=True, rounds=1, kernels=101, threads=[1, 2], min_dim=3, multiple=2
    )
    assert len(samples.groupby(["case", "threads"])) == 8
    generated = samples[samples["case"] == "generate"].groupby(["threads", "round_id"])["ops"]
    assert set(generated.sum()) == {101} and set(generated.size()) == {1, 2}
    alone = samples[samples["threads"] == 1]
    assert np.allclose(alone["calls_per_s"], 1e9 * alone["ops"] / alone["time_ns"], rtol=1e-3)


def test_the_sentence_gives_each_cost_and_generating_in_lookups():
    points = [({"case": case}, ns) for case, ns in {"call": 2, "registry": 100, "generate": 40_000}.items()]
    summary = summary_with_rounds(model.samples_of("dispatch", "ns", points, noise=0, library="libxsmm"))
    assert dispatch.meaning(summary) == (
        "LIBXSMM takes 2 ns for an empty call, 100 ns for a lookup in the registry, 40.0 us for generating a "
        "kernel. Generating a kernel costs as much as 400 registry lookups."
    )


def is_intel(machine):
    return machine.signature(machine.allowed_cpus[0]).vendor == "intel"


def test_mkl_is_refused_where_it_generates_nothing(cli, machine, monkeypatch):
    require(MKL)
    if is_intel(machine):
        pytest.skip("needs another maker's CPU")
    done = cli("dispatch", "--library", "mkl", "--smoke", "--no-save")
    assert done.returncode == 3 and "only on Intel CPUs" in done.stderr
    monkeypatch.setattr(dispatch, "_adapter", lambda _: MKL.adapter("dispatch_mkl.c"))
    with pytest.raises(CheckFailed, match="generated no kernel"):
        membench.run("dispatch", library="mkl", case="generate", smoke=True)


def test_mkl_generates_and_has_no_lookup(cli, machine):
    require(MKL)
    if not is_intel(machine):
        pytest.skip("MKL generates code only on Intel CPUs")
    done = cli("dispatch", "--library", "mkl", "--smoke", "--no-save")
    assert done.returncode == 0, done.stderr
    assert "us for generating a kernel" in " ".join(done.stdout.split())
    assert "skipped registry: MKL has no lookup to time" in done.stderr
    assert cli("dispatch", "--library", "mkl", "--case", "cached").returncode == 3
    assert (
        "--max-dim 127" in cli("dispatch", "--library", "mkl", "--case", "generate", "--max-dim", 128).stderr
    )


def test_list_says_that_dispatch_needs_a_compiler(cli, monkeypatch):
    require(LIBXSMM)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    [row] = [row for row in json.loads(cli("list", "--format", "json").stdout) if row["name"] == "dispatch"]
    assert not row["available"] and "compiler" in row["reason"]


def test_a_missing_library_exits_3_with_its_install_command(cli, monkeypatch):
    absent = replace(MKL, header="absent.h", architectures=("x86_64", "aarch64"))
    monkeypatch.setitem(dispatch._LIBRARIES, "mkl", absent)
    done = cli("dispatch", "--library", "mkl", "--smoke")
    assert done.returncode == 3
    assert "pip install mkl mkl-include" in done.stderr


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    def use(offset):
        (tmp_path / "faulty.c").write_text(FAULTY)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(
            dispatch, "_adapter", lambda _: Source(tmp_path / "faulty.c", f"-DFAULT={offset}")
        )

    return use


@pytest.mark.parametrize("offset", [-1, 0], ids=["last element", "past the end"])
@pytest.mark.slow
def test_one_wrong_kernel_is_named(faulty, offset):
    faulty(offset)
    with pytest.raises(CheckFailed, match="m=6, n=4, k=5 disagrees with numpy"):
        membench.run("dispatch", case="registry", kernels=27, max_dim=6, smoke=True)


@pytest.mark.slow
def test_a_registry_that_is_not_fresh_is_noticed(faulty):
    faulty(0)
    with pytest.raises(CheckFailed, match="holds 1 kernels, not 0"):
        membench.run("dispatch", case="generate", smoke=True)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"max_dim": 8, "kernels": 126}, BadInput, "give 125 distinct shapes"),
        ({"min_dim": 9, "max_dim": 8}, BadInput, "give 0 distinct shapes"),
        ({"local": 17}, BadInput, "1 to 16"),
        ({"case": "registry", "kernels": 16}, Unavailable, "stay in the thread cache"),
    ],
)
def test_a_point_that_would_measure_something_else_is_refused(options, error, cause):
    require(LIBXSMM)
    with pytest.raises(error, match=cause):
        membench.run("dispatch", smoke=True, **options)
