"""The CUDA kernels and the three experiments, executed on the CPU. A run checks every kernel's output."""

import dataclasses
import shutil

import pytest
from cuda_on_host import stand_in
from cuda_on_host.compiler import CXX, Compiler

import membench
from membench.errors import CheckFailed, MembenchError
from membench.native_library import source_dir
from membench.schema.units import KiB
from membench.suite.gpu.common import gemm, sources, streams
from membench.suite.gpu.common.card import find_card

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which(CXX), reason="no C++ compiler")]

# Two blocks down and two across, all ragged, and more K-blocks than a ring has stages.
RAGGED = {"m": 100, "n": 76, "k": 300, "block_m": 64, "block_n": 64, "sub_m": 32, "sub_n": 32}
PLAIN = RAGGED | {"b_layout": "col", "distance": 2, "cold": "none"}


@pytest.fixture(scope="module", autouse=True)
def on_host(tmp_path_factory):
    with stand_in.installed(Compiler(tmp_path_factory.mktemp("cuda"))):
        yield


def run(name, **options):
    return membench.run(name, smoke=True, rounds=1, **options)


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """plant(file, right, wrong): the kernels are compiled from a copy with that one change."""

    def change(file, right, wrong):
        path = shutil.copytree(source_dir() / "gpu", tmp_path / "gpu") / file
        assert path.read_text().count(right) == 1
        path.write_text(path.read_text().replace(right, wrong))
        monkeypatch.setattr(sources, "source_dir", lambda: tmp_path)
        sources.compiled.cache_clear()

    yield change
    sources.compiled.cache_clear()


def test_streams_move_the_bytes_that_they_declare():
    # Resident and walking sweeps, each with a tail.
    samples = run("gpu-bandwidth", size=[100_003, 520 * KiB + 48])
    assert samples.groupby("case")["size_bytes"].nunique().to_dict() == dict.fromkeys(
        [*streams.ARRAYS, *streams.HOST_CASES], 2
    )
    assert (samples["bytes"] / samples["time_ns"]).between(0.99, 1).all()
    rated = samples.dropna(subset="share_of_rated")
    assert set(zip(rated["case"], rated["size_bytes"], strict=True)) == {
        (case, 520 * KiB + 48) for case in streams.ARRAYS
    }
    assert rated["share_of_rated"].tolist() == pytest.approx([1 / 1.25] * len(rated), rel=0.01)


def test_chases_time_the_loads_that_they_declare():
    samples = run("gpu-latency", size=[256, 385, 40 * KiB + 1, 600 * KiB])
    assert samples.groupby("case")["size_bytes"].nunique().to_dict() == {"random": 4, "shared": 3}
    assert (samples["bytes"] / samples["time_ns"]).between(0.99, 1).all()
    assert (samples["cycles_per_load"] == 2 * samples["bytes"] / samples["ops"]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "bf16", "b_layout": "packed", "distance": 3, "hint": "l1", "prefetch_c": "yes"},
        {"dtype": "fp16", "a_layout": "col", "b_layout": "row", "c_layout": "col", "distance": 0, "m": 61},
        {"dtype": "int8", "distance": 1, "c_initial": -3, "cold": "all"},
        {"dtype": "int8", "a_layout": "col", "b_layout": "row", "case": "prefetch,pipeline,cublas"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_gemms_with_ragged_edges(options):
    cases = options.get("case", "prefetch,pipeline,warpgroup,cublas")
    assert set(run("gpu-tile-gemm", **PLAIN | {"case": cases} | options)["case"]) == set(cases.split(","))


def test_gemms_with_the_default_blocks_do_the_operations_that_they_declare():
    samples = run("gpu-tile-gemm", m=256, n=256, k=320, b_layout="col", distance=3, cold="none")
    assert set(samples["case"]) == {"direct", "prefetch", "pipeline", "warpgroup", "cublas"}
    assert (samples["ops"] / samples["time_ns"]).between(0.99, 1).all()


@pytest.mark.parametrize(
    ("case", "file", "right", "wrong"),
    [
        ("pipeline", "gemm_pipeline.cu", "DISTANCE ? DISTANCE - 1 : 0", "DISTANCE"),
        ("pipeline", "gemm_pipeline.cu", '"memory");\n    __syncthreads();', '"memory");'),
        ("warpgroup", "gemm_warpgroup.cu", "await_multiplies<0>();", ""),
        ("direct", "gemm_direct.cu", "8 * max(0, valid - 4 * w)", "32"),
    ],
    ids=["copies not awaited", "no barrier", "wgmma not awaited", "reads past the end of K"],
)
def test_a_planted_fault_in_a_gemm_is_caught(plant, case, file, right, wrong):
    plant(file, right, wrong)
    with pytest.raises(CheckFailed, match=rf"{case} is wrong: C\["):
        run("gpu-tile-gemm", case=case, **PLAIN)


def test_a_stream_that_drops_its_last_vector_is_caught(plant):
    plant("bandwidth.cu", "count - first)", "count - first - 1)")
    for case in ("read", "read-l2", "write", "copy", "triad"):
        with pytest.raises(CheckFailed, match=f"{case} is wrong"):
            run("gpu-bandwidth", case=case, size=100_003)


def test_a_chase_that_skips_a_load_is_caught(plant):
    plant("chase.cu", "int i = 0; i < UNROLL", "int i = 1; i < UNROLL")
    for case in ("random", "shared"):
        with pytest.raises(CheckFailed, match="chase is wrong"):
            run("gpu-latency", case=case, size=40 * KiB + 128)


@pytest.mark.parametrize("case", ["memcpy", *streams.HOST_CASES])
def test_a_copy_that_stops_short_is_caught(case, monkeypatch):
    monkeypatch.setattr(streams, "_copy_repeatedly", lambda on, to, source, n, _: on.copy(to, source, n - 1))
    with pytest.raises(CheckFailed, match=f"{case} is wrong"):
        run("gpu-bandwidth", case=case, size=64 * KiB)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"m": 98}, r"C\[98, 0\] was never written"), ({"n": 76}, "100 words outside")],
)
def test_a_gemm_that_writes_too_little_or_too_much_is_caught(changes, message, monkeypatch):
    bind = gemm._bind_kernel
    monkeypatch.setattr(
        gemm, "_bind_kernel", lambda on, tiling, *at: bind(on, dataclasses.replace(tiling, **changes), *at)
    )
    with pytest.raises(CheckFailed, match=message):
        run("gpu-tile-gemm", case="direct", **PLAIN | {"n": 75, "b_layout": "row"})


def test_an_error_of_the_driver_is_one_line_and_the_memory_is_given_back(monkeypatch):
    bind = gemm._bind_kernel
    monkeypatch.setattr(gemm, "_bind_kernel", lambda on, tiling, a, b, c: bind(on, tiling, a + 8, b, c))
    with pytest.raises(MembenchError, match=r"^CUDA failed \(a misaligned global address\)"):
        run("gpu-tile-gemm", case="pipeline", **PLAIN)
    find_card.cache_clear()
    assert find_card().free_bytes == stand_in.MEMORY_BYTES


def test_a_host_that_queues_too_late_marks_the_sample(monkeypatch):
    options = {"case": "memcpy", "size": 64 * KiB}
    assert set(run("gpu-bandwidth", **options)["warnings"]) == {"ok"}
    copy = streams._copy_repeatedly
    monkeypatch.setattr(streams, "_copy_repeatedly", lambda on, *rest: (on.wait(), copy(on, *rest)))
    assert set(run("gpu-bandwidth", **options)["warnings"]) == {"preempted"}


@pytest.mark.parametrize(
    ("name", "options", "sentence"),
    [
        ("gpu-bandwidth", {"size": "512KiB", "case": "read,to-host-pinned"}, "80% of its rating"),
        ("gpu-latency", {"size": "4KiB,1MiB"}, "8.01 ns over 1 MiB, 4 ns in shared memory"),
        ("gpu-tile-gemm", PLAIN | {"case": "pipeline,cublas"}, "0.43 times cuBLAS"),
    ],
)
def test_from_the_command_line_to_a_saved_file_and_its_figure(cli, tmp_path, name, options, sentence):
    words = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    done = cli(name, *words, "--rounds", 3, "-o", "run.csv")
    assert done.returncode == 0, done.stderr
    assert sentence in " ".join(done.stdout.split())
    assert set(membench.load(tmp_path / "run.csv")["cpu_model"]) == {stand_in.NAME}
    assert "refused_by_nvml" in (tmp_path / "run.json").read_text()
    assert (tmp_path / "run.png").exists()
