"""Every GPU kernel compiles for Ampere and Hopper, with the product's own compiler call. Needs no card."""

import pytest

from membench.errors import MembenchError, Unavailable
from membench.native_library import source_dir
from membench.suite.gpu import gpu_latency
from membench.suite.gpu.common import sources, streams
from membench.suite.gpu.common.device import HARNESS
from membench.suite.gpu.common.tiling import Tiling

# Between them: each type, each layout of each matrix, checked and unchecked edges, short and long rings.
SMALL = {"block_m": 64, "block_n": 64, "sub_m": 32, "sub_n": 32}
GEMMS = [
    {"m": 4096, "n": 4096, "k": 4096, "b_layout": "row"},
    {
        "m": 99,
        "n": 77,
        "k": 55,
        "dtype": "fp16",
        "a_layout": "col",
        "c_layout": "col",
        "distance": 0,
        **SMALL,
    },
    {"m": 100, "n": 76, "k": 55, "dtype": "int8", "b_layout": "packed", "distance": 1, **SMALL},
]
TRANSPOSED_INT8 = {"m": 9, "n": 7, "k": 5, "dtype": "int8", "a_layout": "col", "b_layout": "row", **SMALL}
PORTABLE = {
    HARNESS: ["nothing", "hold", "evict", "count_wrong_sums", "count_stray_words"],
    streams.CHECKS: ["read", "read_l2", "write", "copy", "triad", "fill", "sum_pattern", "find_first_wrong"],
    gpu_latency.SOURCE: ["link", "chase_global", "chase_shared"],
    **{
        Tiling(case, **options).source: ["gemm"]
        for case in ("prefetch", "pipeline")
        for options in (*GEMMS, TRANSPOSED_INT8)
    },
}
HOPPER = {Tiling("warpgroup", **options).source: ["gemm"] for options in GEMMS}


@pytest.fixture
def nvrtc():
    try:
        sources.load_nvrtc()
    except Unavailable as reason:
        pytest.skip(str(reason))


def test_no_source_is_left_out():
    present = {path.name for path in (source_dir() / "gpu").glob("*.cu")}
    assert {source.file for source in PORTABLE | HOPPER} == present


@pytest.mark.slow
@pytest.mark.parametrize(
    ("capability", "kernels"), [(80, PORTABLE), (90, PORTABLE | HOPPER)], ids=["sm_80", "sm_90"]
)
def test_every_kernel_compiles(nvrtc, capability, kernels):
    sources.compile_all(kernels, capability)
    for source, names in kernels.items():
        binary = sources.compiled(source, capability)
        assert binary.startswith(b"\x7fELF")
        assert [name for name in names if f".text.{name}\0".encode() not in binary] == []


@pytest.mark.slow
def test_a_compile_error_is_shown(nvrtc):
    with pytest.raises(MembenchError, match=r"(?s)bandwidth\.cu does not compile.*THREADS"):
        sources.compiled(sources.Source("bandwidth.cu"), 90)


@pytest.mark.slow
def test_an_architecture_that_nvrtc_lacks_is_unavailable(nvrtc):
    with pytest.raises(Unavailable, match="cannot compile for sm_10"):
        sources.compiled(HARNESS, 10)
