"""`gemm` and `tile-gemm` as experiments: their plans, their check, and what they report."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import membench
from membench.engine.planner import make_request
from membench.errors import CheckFailed
from membench.schema.isas import MATRIX_ISAS
from membench.suite.gemm import gemm, tile_gemm
from membench.suite.gemm.common import gemm_kernels, matrices
from membench.suite.gemm.common.ceilings import gemm_figure, gemm_meaning, gemm_table
from membench.suite.gemm.common.distance import distance_figure, distance_meaning
from membench.suite.gemm.common.gemm_kernels import BACK_ENDS
from membench.suite.gemm.common.libraries import ONEDNN
from membench.suite.gemm.common.onednn import require_fair_race

ONCE = {"smoke": True, "rounds": 1, "counters": "none"}


@pytest.mark.parametrize("dtype", matrices.ELEMENT_BYTES)
@pytest.mark.parametrize("k", [1, 40, 11008])
def test_the_tolerance_admits_rounding_and_not_one_lost_term(dtype, k):
    product = matrices.random_product(dtype, 8, 8, k)
    wide = matrices.result_type(dtype)
    running = np.cumsum(product.a.astype(wide)[:, :, None] * product.b.astype(wide), axis=1, dtype=wide)
    product.check(running[:, -1], "a plain sum")
    with pytest.raises(CheckFailed):
        product.check(running[:, -1] - running[:, 0], "a sum without its first term")


@pytest.mark.parametrize(
    ("wrong", "said"), [(np.nan, "is nan"), (1e3, "is 1000"), (None, "was never written")]
)
def test_the_first_wrong_element_is_named(wrong, said):
    product = matrices.random_product("bf16", 5, 7, 9)
    result = np.asfortranarray(product.reference, "float32")
    result[[2, 4], [3, 0]] = wrong or np.full(4, matrices.POISON_BYTE, "uint8").view("float32")[0]
    with pytest.raises(CheckFailed, match=rf"C\[2, 3\] {said}.*2 of 35"):
        product.check(result, "it")


@pytest.mark.parametrize("command", [["gemm", "--case", "plain"], ["tile-gemm"]])
def test_a_kernel_that_writes_nothing_exits_1(command, cli, monkeypatch):
    real = gemm_kernels.Blocking.step

    def idle(blocking, *arguments):
        blocking.block_count = 0
        return real(blocking, *arguments)

    monkeypatch.setattr(gemm_kernels.Blocking, "step", idle)
    done = cli(*command, "--smoke", "--no-save")
    assert done.returncode == 1
    assert "C[0, 0] was never written" in done.stderr


def test_gemm_at_odd_shapes_in_every_cache_state(two_cpus):
    cases = ["plain", "prefetch-ab", "upfront"]
    samples = membench.run("gemm", case=cases, m=13, n=33, k=531, cold="none,a,b,c", cpus=two_cpus, **ONCE)
    assert len(membench.summarize(samples)) == 12
    assert set(samples["ops"]) == {2 * 13 * 33 * 531}


@pytest.fixture
def usable_onednn(machine):
    try:
        ONEDNN.find()
        require_fair_race(
            machine, next(isa for isa, needs in BACK_ENDS.items() if machine.features >= set(needs))
        )
    except membench.Unavailable as reason:
        pytest.skip(str(reason))


def test_the_onednn_found_is_loaded_and_not_one_on_the_library_path(usable_onednn, tmp_path):
    (tmp_path / "libdnnl.so.3").write_text("not the library that was chosen")
    search = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    options = ["--case", "onednn", "--cold", "none", "--smoke", "--no-save"]
    command = [sys.executable, "-m", "membench", "gemm", *options]
    done = subprocess.run(
        command, env=os.environ | {"LD_LIBRARY_PATH": search}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_onednn_passes_the_same_check(usable_onednn, machine):
    threads = min(2, machine.usable_cpu_count)
    samples = membench.run("gemm", case="onednn", m="1,37", n="1,70", k="1,301", threads=threads, **ONCE)
    assert len(membench.summarize(samples)) == 16
    assert samples["variant"].str.len().gt(0).all()


def test_without_onednn_its_case_is_skipped_or_refused(cli, monkeypatch):
    monkeypatch.setattr(type(ONEDNN), "_prefixes", lambda self: iter(()))
    monkeypatch.setattr("membench.suite.gemm.common.onednn.require_fair_race", lambda machine, isa: None)
    for cases, status in (([], 0), (["--case", "onednn"], 3)):
        done = cli("gemm", "--dry-run", *cases)
        assert (done.returncode, ONEDNN.install in done.stderr) == (status, True)


def installed_onednn(prefix, major=3, runtime="OMP"):
    """The files by which an installation is judged."""
    headers = prefix / "include/oneapi/dnnl"
    headers.mkdir(parents=True)
    (headers / "dnnl_version.h").write_text(f"#define DNNL_VERSION_MAJOR {major}\n")
    (headers / "dnnl_config.h").write_text(f"#define DNNL_CPU_RUNTIME DNNL_RUNTIME_{runtime}\n")
    (prefix / "lib").mkdir()
    for name in ("include/dnnl.h", "lib/libdnnl.so"):
        (prefix / name).touch()
    return prefix


@pytest.fixture
def with_avx512(larger_machine):
    return larger_machine(1, features=frozenset([*MATRIX_ISAS["avx512"], *MATRIX_ISAS["avx2"]]))


@pytest.mark.skipif("avx512" not in BACK_ENDS, reason="plans for an x86 CPU")
@pytest.mark.parametrize(
    ("build", "said"),
    [({"runtime": "SYCL"}, "for SYCL"), ({"runtime": "TBB"}, "for TBB"), ({"major": 2}, "older")],
)
def test_an_unusable_onednn_gives_way_to_the_next_or_skips_its_case(
    build, said, tmp_path, monkeypatch, with_avx512
):
    prefixes = [installed_onednn(tmp_path / "unusable", **build)]
    monkeypatch.setattr(type(ONEDNN), "_prefixes", lambda self: iter(prefixes))
    request = make_request(gemm.EXPERIMENT, {"m": 8}, with_avx512)
    assert {"plain", "onednn"} & {planned.point.case for planned in request.points} == {"plain"}
    assert any(said in note and str(prefixes[0]) in note for note in request.notes)
    prefixes.append(installed_onednn(tmp_path / "usable"))
    assert ONEDNN.find().include_dir == tmp_path / "usable/include"


@pytest.mark.skipif("avx512" not in BACK_ENDS, reason="plans for an x86 CPU")
def test_onednn_is_not_set_beside_a_narrower_instruction_set(tmp_path, monkeypatch, with_avx512):
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(installed_onednn(tmp_path)))
    request = make_request(gemm.EXPERIMENT, {"m": 8, "isa": "avx2,avx512"}, with_avx512)
    assert {planned.point.isa for planned in request.points if planned.point.case == "onednn"} == {"avx512"}
    assert any("only with --isa avx512" in note for note in request.notes)


def test_upfront_names_a_k_that_fits(larger_machine):
    options = {"case": "upfront", "m": 256}
    with pytest.raises(membench.Unavailable, match="--k 448 or less"):
        make_request(gemm.EXPERIMENT, options | {"k": 512}, larger_machine(1))
    assert make_request(gemm.EXPERIMENT, options | {"k": 448}, larger_machine(1)).points


@pytest.mark.parametrize(
    ("cold", "flushed"), [("none", ""), ("a", "a"), ("b", "bbb"), ("c", "cwww"), ("all", "abbbcwww")]
)
def test_cold_flushes_the_operands_that_the_kernel_uses(cold, flushed, larger_machine):
    options = {"case": "plain", "m": 8, "cold": cold, "threads": 3}
    (planned,) = make_request(gemm.EXPERIMENT, options, larger_machine(3)).points
    names = {
        getattr(memory, "buffer", memory): name
        for step in planned.timed_steps()
        for name, memory in zip("abcw", step.pointers[1:], strict=False)
    }
    steps = [step for phase in planned.plans[0].phases for step in phase.by_thread().values()]
    assert "".join(sorted(names[step.pointers[0]] for step in steps if step.kernel == "flush")) == flushed
    swept = sum(step.bytes for step in steps if step.kernel == "read")
    assert swept >= 4 * 32 << 20 if cold == "all" else swept == 0


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_tile_gemm_gives_every_block_to_one_thread(threads, larger_machine):
    options = {"m": 150, "n": 300, "k": 10, "threads": threads}
    planned = make_request(tile_gemm.EXPERIMENT, options, larger_machine(8)).points[0]
    runs = [
        range(it.first_block, it.first_block + it.block_count) for it, _ in tile_gemm._shares(planned.point)
    ]
    assert list(itertools.chain(*runs)) == list(range(9))
    assert sum(step.ops for step in planned.timed_steps()) == 2 * 150 * 300 * 10


def test_tile_gemm_in_every_type_and_layout(two_cpus):
    layouts = {"a_layout": "row,col", "c_layout": "row,col", "dtype": list(matrices.ELEMENT_BYTES)}
    samples = membench.run(
        "tile-gemm", distance=3, prefetch_c="yes", cold="none", cpus=two_cpus, **layouts, **ONCE
    )
    assert len(membench.summarize(samples)) == 2 * 3 * 2 * 4


def test_types_that_amx_lacks_are_labelled_with_the_unit_that_runs_them(larger_machine):
    if "amx" not in gemm_kernels.BACK_ENDS:
        pytest.skip("this build has no AMX")
    with_amx = replace(larger_machine(1), features=frozenset(gemm_kernels.BACK_ENDS["amx"]))
    points = make_request(tile_gemm.EXPERIMENT, {"dtype": "bf16,fp32"}, with_amx).points
    assert {(p.columns["dtype"], p.columns["isa"]) for p in points} == {("bf16", "amx"), ("fp32", "avx512")}


def summary_of(experiment, columns, rows):
    frame = pd.DataFrame(rows, columns=[*columns, "value"]).assign(unit="GFLOP/s", warnings="ok")
    frame.insert(0, "experiment", experiment)
    frame.insert(len(columns) + 1, "rounds", 9)
    frame.insert(len(columns) + 3, "low", frame["value"] - 1)
    frame.insert(len(columns) + 4, "high", frame["value"] + 1)
    return frame


def test_gemm_reports_the_share_of_peak_the_cold_penalty_and_the_bound():
    warm = {"plain": 80, "prefetch-b": 90, "onednn": 60, "peak": 100}
    cold = {"plain": 40, "prefetch-b": 60, "onednn": 30, "peak": 100}
    rows = [
        (case, 8, name, value) for name, at in (("none", warm), ("b", cold)) for case, value in at.items()
    ]
    summary = summary_of("gemm", ["case", "m", "cold"], rows)
    summary["memory_bound"] = [np.nan] * 3 + [500] + [np.nan] * 3 + [70]
    table = gemm_table(summary)
    assert table["of peak"].dropna().tolist() == ["80%", "90%", "60%", "40%", "60%", "30%"]
    assert table["cold time"].dropna().tolist() == ["+100%", "+50%", "+100%"]
    said = gemm_meaning(summary)
    for words in (
        "90% of the",
        "1.50x faster than oneDNN",
        "up to 100%",
        "1.50x faster than plain",
        "allow 70",
    ):
        assert words in said
    ceilings = [
        {
            lines.get_label(): lines.get_segments()[0][0][1]
            for lines in axes.collections
            if lines.get_label()[0] != "_"
        }
        for axes in gemm_figure(summary).axes
    ]
    assert [sorted(lines.values()) for lines in ceilings] == [[100], [70, 100]]


def test_the_distance_figure_and_sentence():
    rows = [
        ("blocked", "row", 0, "abc", 40),
        ("blocked", "row", 3, "abc", 60),
        ("vendor", "row", np.nan, "abc", 90),
    ]
    summary = summary_of("tile-gemm", ["case", "b_layout", "distance", "cold"], rows)
    (axes,) = distance_figure(summary).axes
    drawn = {line.get_label(): list(line.get_ydata()) for line in axes.lines}
    assert (drawn["blocked"], drawn["vendor"]) == ([40, 60], [90, 90])
    assert "1.50x faster than not prefetching" in distance_meaning(summary)
    assert "No distance is measurably faster" in distance_meaning(summary.assign(high=100))
