"""The GPU experiments on a real card. A run checks every kernel's output, so most tests only have to run."""

import dataclasses
import itertools

import pytest
from cards import why_no_card

import membench
from membench.schema.units import KiB, MiB
from membench.suite.gpu.common import streams
from membench.suite.gpu.common.card import find_card
from membench.suite.gpu.common.producer import GpuProducer

pytestmark = pytest.mark.skipif(bool(why_no_card()), reason=why_no_card())
LAYOUTS = {"a_layout": "row,col", "b_layout": "row,col,packed", "c_layout": "row,col"}


def run(name, **options):
    return membench.summarize(membench.run(name, smoke=True, rounds=1, **options))


def run_gemm(shape, **options):
    return run(
        "gpu-tile-gemm", **dict(zip("mnk", shape, strict=True)) | {"cold": "none", "distance": 2} | options
    )


def our_gemms():
    return ["prefetch", "pipeline", *["warpgroup"] * (find_card().capability == 90)]


def run_altered(monkeypatch, name, alter, **options):
    """The samples of a run whose work is `alter(device, work)`."""
    take = GpuProducer._take_samples
    with monkeypatch.context() as patch:
        patch.setattr(GpuProducer, "_take_samples", lambda self, work: take(self, alter(self.device, work)))
        return membench.run(name, smoke=True, rounds=3, **options)


@pytest.mark.parametrize("size", [256, 100_003, 5 * MiB + 48, 70 * MiB + 16])
def test_streams_at_odd_sizes(size):
    summary = run("gpu-bandwidth", size=size)
    assert set(summary["case"]) == {*streams.ARRAYS, *streams.HOST_CASES}


def test_chases_at_odd_sizes():
    summary = run("gpu-latency", size=[256, 385, 40 * KiB + 1, 3 * MiB + 128])
    assert summary["case"].value_counts().to_dict() == {"random": 4, "shared": 3}


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "int8"])
def test_gemm_in_every_layout_with_ragged_edges(dtype):
    summary = run_gemm(
        (204, 300, 171), dtype=dtype, case=our_gemms(), prefetch_c="yes", c_initial=-3, **LAYOUTS
    )
    assert (summary["case"] == "pipeline").sum() == 12


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "int8"])
def test_cublas_in_every_layout(dtype):
    assert len(run_gemm((204, 300, 172), dtype=dtype, case="cublas", **LAYOUTS)) == 12


def test_gemm_at_extreme_shapes():
    summary = run_gemm(([1, 257], [1, 515], [1, 65, 1030]), c_layout="row,col", cold="all")
    assert {"direct", "cublas", *our_gemms()} == set(summary["case"])


def test_gemm_with_more_blocks_than_the_card_runs_at_once():
    summary = run_gemm((2304, 4096, 320), case=our_gemms(), distance="0..3", hint="l1", b_layout="packed")
    assert len(summary) == 4 * len(our_gemms())


@pytest.mark.parametrize(
    ("blocks", "dtype"),
    list(
        itertools.product(
            [
                (32, 32, 64, 32, 32),
                (64, 64, 64, 64, 64),
                (256, 128, 128, 128, 32),
                (64, 256, 64, 32, 128),
                (128, 256, 64, 32, 32),
                (64, 64, 256, 32, 64),
            ],
            ["bf16", "int8"],
        )
    ),
)
def test_gemm_with_other_blocks(blocks, dtype):
    options = dict(zip(("block_m", "block_n", "block_k", "sub_m", "sub_n"), blocks, strict=True))
    options["block_k"] //= 2 if dtype == "bf16" else 1
    summary = run_gemm((300, 332, 401), dtype=dtype, a_layout="row,col", distance=1, **options)
    assert (summary["case"] == "pipeline").sum() == 6


def test_no_rate_is_above_what_the_card_can_do():
    """As it would be if work ran outside the events, or a compiler removed it."""
    card = find_card()
    streamed = run("gpu-bandwidth", size=card.beyond_l2, case=list(streams.ARRAYS))
    assert streamed["share_of_rated"].between(0, 1, inclusive="neither").all()
    flops_per_clock = 16384  # of an SM: twice the most that any has
    peak = card.multiprocessors * card.rated_sm_mhz / 1000 * flops_per_clock
    assert run_gemm((2048, 2048, 2048), b_layout="col")["value"].max() < peak


def test_a_chase_times_itself_as_the_events_do(monkeypatch):
    def by_events(device, work):
        return dataclasses.replace(work, own_timing=None)

    own = membench.run("gpu-latency", smoke=True, rounds=3, case="shared", size=4 * KiB)
    whole_launch = run_altered(monkeypatch, "gpu-latency", by_events, case="shared", size=4 * KiB)
    assert 0.5 < own["time_ns"].min() / whole_launch["time_ns"].min() < 1.05


def test_a_host_that_queues_too_late_marks_the_sample(monkeypatch):
    def late(device, work):
        return dataclasses.replace(work, launch=lambda: (device.wait(), work.launch()))

    samples = run_altered(monkeypatch, "gpu-bandwidth", late, case="write", size=MiB)
    assert samples["warnings"].str.contains("preempted").all()


def test_a_run_records_the_card_and_gives_its_memory_back():
    run("gpu-bandwidth")
    find_card.cache_clear()
    before = find_card()
    samples = membench.run("gpu-bandwidth", smoke=True, size=256 * MiB, case="copy")
    assert set(samples["cpu_model"]) == {before.name}
    assert {"driver", "sm_mhz", "memory_mhz", "rated_gb_per_s"} <= set(samples.attrs["membench"]["card"])
    find_card.cache_clear()
    assert before.free_bytes - find_card().free_bytes < 64 * MiB
