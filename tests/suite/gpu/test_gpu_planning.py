"""Planning, packing and the refusals of the GPU experiments, for described cards. Needs no CuPy."""

import functools
import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from cards import A100, H100, RTX_3060, T4
from hypothesis import given
from hypothesis import strategies as st

from membench import suite
from membench.engine.planner import make_request
from membench.errors import BadInput, Unavailable
from membench.schema.units import GiB, KiB, MiB
from membench.suite.gemm.common.matrices import POISON_BYTE
from membench.suite.gpu import gpu_bandwidth, gpu_latency
from membench.suite.gpu.common import back_end, gemm, streams
from membench.suite.gpu.common import card as cards
from membench.suite.gpu.common.storage import Storage

NAMES = ("gpu-bandwidth", "gpu-latency", "gpu-tile-gemm")


@pytest.fixture
def request_on(monkeypatch, larger_machine):
    monkeypatch.setattr(gemm, "_load_cublas", lambda: None)

    def request(card, name, machine=None, **options):
        for module in (cards, back_end, gpu_bandwidth, gpu_latency):
            monkeypatch.setattr(module, "find_card", functools.cache(lambda: card))
        return make_request(suite.named(name), options, machine or larger_machine(2))

    return request


@pytest.mark.parametrize(("card", "datasheet"), [(H100, 3350), (A100, 1555), (RTX_3060, 360), (T4, 320)])
def test_rated_bandwidth_is_the_datasheets(card, datasheet):
    assert card.rated_gb_per_s == pytest.approx(datasheet, rel=0.002)


@pytest.mark.parametrize("card", [H100, A100, RTX_3060], ids=lambda card: card.isa)
@pytest.mark.parametrize("name", NAMES)
def test_defaults_fit_the_card_and_the_time(request_on, card, name):
    request = request_on(card, name)
    points = request.dry_run()
    assert points["memory_bytes"].max() < card.free_bytes
    assert request.seconds < 30
    assert set(suite.named(name).cases) - set(points["case"]) <= ({"warpgroup"} if card != H100 else set())
    assert [note for note in request.notes if "Hopper" not in note] == []
    assert set(zip(points["cpu_model"], points["isa"], strict=True)) == {(card.name, card.isa)}
    if name != "gpu-tile-gemm":
        assert points["size_bytes"].max() >= card.beyond_l2


def test_a_case_is_measured_once_across_axes_that_it_ignores(request_on):
    points = request_on(H100, "gpu-tile-gemm", b_layout="col", cold="none", hint="l1,l2").dry_run()
    counts = {"direct": 1, "prefetch": 8, "pipeline": 4, "warpgroup": 4, "cublas": 1}
    assert points["case"].value_counts().to_dict() == counts
    assert points.loc[points["case"] == "cublas", ["distance", "c_initial", "block_m"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("card", "dtype", "depth"), [(H100, "bf16", 64), (H100, "int8", 128), (A100, "fp16", 32)]
)
def test_the_default_k_block_follows_type_and_card(request_on, card, dtype, depth):
    assert set(request_on(card, "gpu-tile-gemm", dtype=dtype, case="pipeline").dry_run()["block_k"]) == {
        depth
    }


@pytest.mark.parametrize(
    ("card", "name", "options", "error", "message"),
    [
        (H100, "gpu-bandwidth", {"size": "100GiB"}, BadInput, "100 GiB on the card"),
        (H100, "gpu-bandwidth", {"size": 0}, BadInput, "out of range"),
        (H100, "gpu-bandwidth", {"threads": 2}, BadInput, "no option 'threads'"),
        (H100, "gpu-latency", {"case": "shared", "size": "1MiB"}, Unavailable, "at most 227 KiB"),
        (H100, "gpu-tile-gemm", {"m": 1 << 20, "n": 1 << 20}, BadInput, "on the card"),
        (H100, "gpu-tile-gemm", {"block_m": 96}, BadInput, "power of two: try 64"),
        (H100, "gpu-tile-gemm", {"block_m": 256}, BadInput, "do not fit in registers"),
        (H100, "gpu-tile-gemm", {"sub_m": 128}, BadInput, "a warp cannot take 128 x 64"),
        (H100, "gpu-tile-gemm", {"dtype": "int8", "block_k": 32}, BadInput, "64, 128, 256"),
        (H100, "gpu-tile-gemm", {"case": "pipeline", "distance": 9}, Unavailable, "up to distance 3"),
        (
            H100,
            "gpu-tile-gemm",
            {"case": "warpgroup", "dtype": "int8", "b_layout": "row"},
            Unavailable,
            "transpose",
        ),
        (H100, "gpu-tile-gemm", {"case": "cublas", "dtype": "int8", "k": 171}, Unavailable, "fours"),
        (A100, "gpu-tile-gemm", {"case": "warpgroup"}, Unavailable, "needs Hopper"),
        (T4, "gpu-tile-gemm", {}, Unavailable, "sm_80 or later"),
    ],
)
def test_what_cannot_run_is_refused_while_planning(request_on, card, name, options, error, message):
    with pytest.raises(error, match=message):
        request_on(card, name, **options)


def test_host_memory_is_checked_too(request_on, larger_machine):
    with pytest.raises(BadInput, match="2 GiB of host memory"):
        request_on(H100, "gpu-bandwidth", larger_machine(2, memory_bytes=GiB), size="2GiB")


def test_host_copies_take_any_size_that_is_named(request_on):
    assert request_on(H100, "gpu-bandwidth", case="to-host-pinned").dry_run()["size_bytes"].max() == 64 * MiB
    assert len(request_on(H100, "gpu-bandwidth", case="to-host-pinned", size="1KiB,1GiB").points) == 2


@given(
    st.sampled_from([H100, RTX_3060, replace(H100, multiprocessors=1)]),
    st.sampled_from(["read", "read-l2", "write", "copy", "triad"]),
    st.integers(8, 36).flatmap(lambda bits: st.integers(1 << bits, 2 << bits)),
)
def test_a_sweep_covers_its_array_once_a_repeat(card, case, size):
    count = size // (16 * streams.ARRAYS[case])
    sweep = streams.choose_sweep(card, case, count)
    assert (sweep.blocks - 1) * sweep.share < count <= sweep.blocks * sweep.share
    assert sweep.blocks < 1 << 31 and 1 <= sweep.layers < 1 << 16 and sweep.passes >= 1
    if sweep.passes > 1:  # a block that waited its turn, or overflowed its cache, would show a false rate
        assert sweep.blocks <= card.multiprocessors and sweep.share * 16 <= card.shared_bytes + KiB


@given(st.integers(2, 3000), st.integers(0, (1 << 32) - 1))
def test_the_chase_is_one_cycle_through_every_line(nodes, seed):
    order = [gpu_latency.node_at(position, nodes, seed) for position in range(nodes)]
    assert sorted(order) == list(range(nodes))


@pytest.mark.parametrize("nodes", [4096, 5000])
def test_the_chase_has_no_favourite_stride(nodes):
    order = np.array([gpu_latency.node_at(position, nodes, 12345) for position in range(nodes)])
    assert np.bincount(np.diff(order) % nodes).max() < nodes / 100


@given(st.integers(1, 40), st.integers(1, 200), st.sampled_from(["int8", "float16"]), st.booleans())
def test_stored_lines_are_aligned_with_poison_between(rows, depth, dtype, transposed):
    matrix = np.random.default_rng(0).integers(-99, 99, (rows, depth)).astype(dtype)
    storage = Storage(rows, depth, matrix.itemsize, transposed)
    stored = storage.pack(matrix)
    assert storage.pitch % 16 == 0 and stored.nbytes == storage.size and stored.flags.c_contiguous
    assert np.array_equal(storage.view(stored.view(dtype)), matrix)
    assert (stored.reshape(storage.lines, -1)[:, storage.line_bytes :] == POISON_BYTE).all()
    line, item = (depth - 1, rows - 1) if transposed else (rows - 1, depth - 1)
    assert stored[line * storage.pitch :].view(dtype)[item] == matrix[-1, -1]


@given(
    st.integers(1, 40), st.integers(1, 200), st.sampled_from(["int8", "float16"]), st.sampled_from([64, 128])
)
def test_packing_puts_each_element_where_the_kernels_look(rows, depth, dtype, pack_bytes):
    matrix = np.random.default_rng(0).integers(1, 99, (depth, rows)).astype(dtype).T
    storage = Storage(rows, depth, matrix.itemsize, pack_bytes=pack_bytes)
    stored = storage.pack(matrix).view(dtype)
    row, byte = np.arange(rows)[:, None], np.arange(depth) * matrix.itemsize
    offsets = byte // pack_bytes * storage.pitch + row * pack_bytes + byte % pack_bytes
    assert np.array_equal(stored[offsets // matrix.itemsize], matrix)
    assert stored.nbytes == storage.size and np.count_nonzero(stored) == matrix.size


def test_without_cupy_the_experiments_are_listed_with_the_reason_and_exit_3(cli, monkeypatch):
    monkeypatch.setattr(cards.importlib.util, "find_spec", lambda name: None)
    listed = {row["name"]: row for row in json.loads(cli("list", "--format", "json").stdout)}
    for name in NAMES:
        assert not listed[name]["available"] and "CuPy is not installed" in listed[name]["reason"]
        done = cli(name)
        assert done.returncode == 3 and "[gpu]" in done.stderr and done.stdout == ""


@pytest.mark.slow
def test_without_a_card_they_exit_3(program):
    pytest.importorskip("cupy")
    command, environment = program
    hidden = environment | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([*command, "gpu-latency"], env=hidden, capture_output=True, text=True)
    assert done.returncode == 3 and "no usable NVIDIA GPU" in done.stderr and done.stderr.count("\n") == 1


def test_declaring_the_experiments_imports_no_cupy(program):
    command, environment = program
    script = "import sys, membench.suite as s; s.experiments(); print({'cupy', 'numpy'} & set(sys.modules))"
    done = subprocess.run([command[0], "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "set()\n"
