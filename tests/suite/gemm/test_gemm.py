"""`gemm` and `tile-gemm` as experiments: their plans, their check, and what they report."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace

import modelled_machine as model
import numpy as np
import pytest

import membench
from membench.analysis.summary import summary_with_rounds
from membench.declare.axes import Count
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


@pytest.mark.parametrize(("m", "n"), [(13, 33), (37, 64)])
def test_every_variant_that_the_trial_can_choose_passes_the_check(m, n, two_cpus):
    def one_variant(point):
        return gemm.plan(point)[point.choice : point.choice + 1]

    axes = [*gemm.EXPERIMENT.axes, Count("choice", "Which variant.", range(15), range(15), least=0)]
    each = replace(gemm.EXPERIMENT, plan=one_variant, axes=axes)
    samples = membench.run(each, case="tuned,upfront", m=m, n=n, k=531, cold="b", cpus=two_cpus, **ONCE)
    prefetches = ["", "_b_t0", "_b_t1", "_ab_t0", "_ab_t1"]
    expected = {f"k{depth}{prefetch}" for depth in (256, 512, 544) for prefetch in prefetches}
    assert set(samples.loc[samples["case"] == "tuned", "variant"]) == expected
    assert set(samples["ops"]) == {2 * m * n * 531}


def test_strips_of_b_pass_the_check_at_a_width_that_they_do_not_divide(monkeypatch):
    monkeypatch.setattr(gemm, "_depths", lambda point: [2048])
    samples = membench.run("gemm", case="plain", m=33, n="128,150", k=2100, cold="none", **ONCE)
    assert set(samples["variant"]) == {"k2048"}


@pytest.mark.parametrize(
    ("m", "k", "expected"),
    [
        (32, 11008, "k256 k512 k11008"),
        (256, 11008, "k256 k512 k2048"),
        (256, 1000, "k256 k512 k1024"),
        (8, 40, "k64"),
    ],
)
def test_all_of_k_is_tried_for_few_rows_or_operands_in_l2(m, k, expected, larger_machine):
    options = {"case": "plain", "m": m, "k": k, "cold": "none"}
    (planned,) = make_request(gemm.EXPERIMENT, options, larger_machine(1)).points
    assert [plan.variant for plan in planned.plans] == expected.split()
    # The engine alternates the variants in its trial only if they are prepared alike.
    assert all(plan.prepare == planned.plans[0].prepare for plan in planned.plans)


@pytest.fixture
def usable_onednn(machine):
    try:
        ONEDNN.find()
        require_fair_race(
            machine, next(isa for isa, needs in BACK_ENDS.items() if machine.features >= set(needs))
        )
    except membench.Unavailable as reason:
        pytest.skip(str(reason))


@pytest.mark.slow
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
    samples = membench.run(
        "gemm", case="onednn", m="1,37", n="1,70", k="1,301", cold="b", threads=threads, **ONCE
    )
    assert len(samples.groupby(["m", "n", "k"])) == 8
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
    with pytest.raises(membench.Unavailable, match="--k 480 or less"):
        make_request(gemm.EXPERIMENT, options | {"k": 512}, larger_machine(1))
    assert make_request(gemm.EXPERIMENT, options | {"k": 480}, larger_machine(1)).points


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
    assert len(samples.groupby([*layouts, "b_layout"])) == 2 * 3 * 2 * 4


def test_types_that_amx_lacks_are_labelled_with_the_unit_that_runs_them(larger_machine):
    if "amx" not in gemm_kernels.BACK_ENDS:
        pytest.skip("this build has no AMX")
    with_amx = replace(larger_machine(1), features=frozenset(gemm_kernels.BACK_ENDS["amx"]))
    points = make_request(tile_gemm.EXPERIMENT, {"dtype": "bf16,fp32"}, with_amx).points
    assert {(p.columns["dtype"], p.columns["isa"]) for p in points} == {("bf16", "amx"), ("fp32", "avx512")}


def summary_of(experiment, points, **options):
    return summary_with_rounds(model.samples_of(experiment, "GFLOP/s", points, **{"noise": 1e-6} | options))


def test_gemm_reports_the_share_of_peak_the_cold_penalty_and_the_bound():
    warm = {"plain": 80, "prefetch-b": 90, "onednn": 60, "peak": 100}
    cold = {"plain": 40, "prefetch-b": 60, "onednn": 30, "peak": 100}
    points = [
        ({"case": case, "cold": state, "memory_bound": bound if case == "peak" else np.nan}, value)
        for state, rates, bound in (("none", warm, 500), ("b", cold, 70))
        for case, value in rates.items()
    ]
    summary = summary_of("gemm", points, m=8, extra_metrics="memory_bound")
    table = gemm_table(summary)
    assert table["of peak"].dropna().tolist() == ["80%", "90%", "60%", "40%", "60%", "30%"]
    assert table["cold time"].dropna().tolist() == ["+100%", "+50%", "+100%"]
    said = gemm_meaning(summary)
    for words in (
        "90% of the",
        "1.50x faster than oneDNN",
        "a cold product (cold b) is 2.00x slower than a warm one",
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
    assert [sorted(lines.values()) for lines in ceilings] == [
        pytest.approx([100], 1e-3),
        pytest.approx([70, 100], 1e-3),
    ]


def test_no_ratio_sets_a_quiet_core_against_a_shared_one():
    points = [
        ({"case": "tuned", "warnings": "ok"}, 1200),
        ({"case": "onednn", "warnings": "core-shared"}, 364),
    ]
    said = gemm_meaning(summary_of("gemm", points, m=8, cold="none"))
    assert said == "The fastest case, tuned, runs at 1,200 GFLOP/s."


def test_the_distance_figure_and_sentence():
    def summary_with(prefetched, **options):
        rates = [("blocked", 0, 40), ("blocked", 3, prefetched), ("vendor", np.nan, 90)]
        points = [({"case": case, "distance": distance}, rate) for case, distance, rate in rates]
        return summary_of("tile-gemm", points, cold="abc", b_layout="row", **options)

    (axes,) = distance_figure(summary_with(60)).axes
    drawn = {line.get_label(): list(np.round(line.get_ydata())) for line in axes.lines}
    assert (drawn["blocked"], drawn["vendor"]) == ([40, 60], [90, 90])
    assert "1.50x faster than distance 0" in distance_meaning(summary_with(60))
    assert "No distance is measurably faster" in distance_meaning(summary_with(40, noise=0.1))
