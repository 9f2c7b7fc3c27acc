"""Every back end against float64, at odd shapes and between guard pages: natively, modelled or emulated."""

import functools
import io
import itertools
import mmap
import platform
import random
import re
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from places import ROOT

from membench.machine import read_machine
from membench.native_library import library
from membench.suite.gemm.common import gemm_kernels as native
from membench.suite.gemm.common.matrices import ELEMENT_BYTES, element_type, random_product, result_type

FEATURES = read_machine().features
BOTH = native.PREFETCH_A | native.PREFETCH_B
NATIVE = [
    (isa, dtype)
    for isa, needs in native.BACK_ENDS.items()
    for dtype in ELEMENT_BYTES
    if FEATURES.issuperset(needs) and native.back_end_for(isa, dtype) == isa
]
MODELLED = list(itertools.product(("amx", "avx512-bf16"), ("bf16", "int8")))
EMULATED = [*(("neon", dtype) for dtype in ELEMENT_BYTES), ("neon-bf16", "bf16"), ("neon-bf16", "int8")]


@dataclass
class Case:
    dtype: str
    shape: tuple
    layouts: tuple
    options: dict

    def __post_init__(self):
        m, n, _ = self.shape
        settings = {
            "block_m": m,
            "block_n": n,
            "block_k": 256,
            "sub_n": native.round_up(n, 32),
        } | self.options
        settings["block_count"] = -(-m // settings["block_m"]) * -(-n // settings["block_n"])
        self.blocking = native.Blocking(
            *self.shape,
            *map(native.LAYOUTS.index, self.layouts),
            n if self.layouts[2] == "row" else m,
            **settings,
        )
        self.product = random_product(self.dtype, *self.shape)
        self.a = native.laid_out(self.product.a, self.layouts[0])
        self.b = native.laid_out(self.product.b, self.layouts[1], self.blocking.block_k)
        self.sizes = [self.a.size, self.b.size, 4 * m * n, *self.blocking.work_sizes(self.dtype)]

    def check(self, c):
        order = "C" if self.layouts[2] == "row" else "F"
        result = c.view(result_type(self.dtype)).reshape(self.shape[:2], order=order)
        self.product.check(result, repr(self), self.blocking.initial)


def cases(dtype, repeats):
    """Every layout at shapes on and beside the edges of tiles, chunks and blocks; then gemm's packing."""
    pick = random.Random(dtype).choice
    for layouts in [*itertools.product(("row", "col"), ("row", "col", "vnni"), ("row", "col"))] * repeats:
        shape = (pick((1, 7, 16, 33, 64, 77)), pick((1, 15, 32, 64, 97)), pick((1, 3, 33, 64, 128, 199)))
        blocks = {name: pick((32, 64, 96)) for name in ("block_m", "block_n", "sub_m", "sub_n")}
        prefetch = {"prefetch": pick(range(16)), "distance": pick((0, 1, 3)), "hint": pick(range(5))}
        yield Case(dtype, shape, layouts, blocks | prefetch | {"block_k": pick((16, 48, 64)), "initial": -3})
    whole = {"block_m": 64, "block_n": 32, "block_k": 64, "sub_m": 32, "sub_n": 32}
    yield Case(dtype, (64, 64, 128), ("row", "vnni", "row"), whole)
    for shape in (
        (1, 1, 1),
        (8, 64, 1024),
        (15, 40, 531),
        (33, 150, 300),
        (45, 33, 531),
        (32, 32, 576),
        *((m, 32, 64) for m in range(2, 15, 2)),
    ):
        yield from packed(dtype, shape)


def packed(dtype, shape):
    """Each blocking that gemm's trial can choose."""
    whole = native.round_up(shape[2], 64)
    for block_k in sorted({min(256, whole), min(512, whole), whole}):
        prefetch = BOTH | native.PREFETCH_NEXT_INTO_L1 | native.PREFETCH_IN_TILE * (block_k == whole)
        options = {"block_k": block_k, "prefetch": prefetch, "distance": 1, "hint": shape[0] % 2}
        yield Case(dtype, shape, ("row", "panels", "row"), options)
    if shape[1] > 64:
        yield Case(dtype, shape, ("row", "panels", "row"), {"block_n": 64, "prefetch": BOTH, "distance": 1})


def wide_cases():
    return [case for m in (33, 36, 38, 77) for case in packed("bf16", (m, 128, 531))]


@functools.cache
def native_cases(dtype):
    return [*cases(dtype, repeats=3), *wide_cases() * (dtype == "bf16")]


@pytest.mark.parametrize(("isa", "dtype"), NATIVE)
def test_back_end_on_this_cpu(isa, dtype, call_kernel, guarded):
    native.enable(isa)
    pages = [guarded(256 * 1024 // mmap.PAGESIZE) for _ in range(6)]
    for index, case in enumerate(native_cases(dtype)):
        # Against the guard page behind, and against the one in front.
        buffers = [
            p[p.size - size :] if index % 3 else p[:size] for p, size in zip(pages, case.sizes, strict=True)
        ]
        for buffer, contents in zip(buffers, (case.a, case.b, 0xFF, 0xFF, 0xFF, 0xFF), strict=True):
            buffer[:] = contents
        call_kernel(
            case.blocking.kernel(isa, dtype), isa, [np.frombuffer(case.blocking, np.uint8), *buffers], []
        )
        case.check(buffers[2])


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """driver(isa, dtype): the command that runs the back end's own source."""

    @functools.cache
    def build(isa, dtype):
        symbol, output = isa.replace("-", "_"), tmp_path_factory.mktemp("driver") / "driver"
        compiler, runner, flags = "cc", [], ["-mavx512bw", "-mavx512vl"] * ("avx512bw" in FEATURES)
        if isa == "avx512-bf16" and not flags:
            pytest.skip("the model of AVX512-BF16 runs on AVX-512")
        if isa.startswith("neon"):
            # The Cortex-A72 has neither BF16 nor dot products.
            compiler, runner = (
                "aarch64-linux-gnu-gcc",
                ["qemu-aarch64", "-cpu", "cortex-a72" if isa == "neon" else "max"],
            )
            flags = ["-static", *["-march=armv8.2-a+bf16+dotprod"] * (isa == "neon-bf16")]
        if not all(map(shutil.which, [compiler, *runner[:1]])):
            pytest.skip(f"needs {' and '.join([compiler, *runner[:1]])}")
        defines = [
            f"MB_ISA={symbol}",
            f"MB_ISA_{symbol.upper()}",
            f"GEMM_TYPE={dtype}",
            f"GEMM_{dtype.upper()}",
        ]
        flags += ["-O0", "-fno-strict-aliasing", f"-I{ROOT}/native", *(f"-D{name}" for name in defines)]
        subprocess.run(
            [compiler, *flags, ROOT / "tests/suite/gemm/gemm_models/driver.c", "-o", output], check=True
        )
        return [*runner, output]

    return build


def ask(command, requests):
    """For each (blocking, sizes, a, b): the bytes of C, and a row for each prefetch."""
    text = b"".join(
        bytes(it) + np.array(sizes, "int64").tobytes() + bytes(a) + bytes(b) for it, sizes, a, b in requests
    )
    answers = io.BytesIO(subprocess.run(command, input=text, stdout=subprocess.PIPE, check=True).stdout)
    for _, sizes, _, _ in requests:
        c = np.frombuffer(answers.read(sizes[2]), np.uint8)
        count = int.from_bytes(answers.read(8), "little")
        yield c, np.frombuffer(answers.read(32 * count), np.int64).reshape(count, 4)


def run_cases(command, all_cases):
    answers = list(ask(command, [(case.blocking, case.sizes, case.a, case.b) for case in all_cases]))
    for case, (c, _) in zip(all_cases, answers, strict=True):
        case.check(c)
    return [prefetches for _, prefetches in answers]


def of_other_cpus(back_ends):
    """AMX in bf16 has one build that several tests use. Each of the others needs a build of its own."""
    slow = pytest.mark.slow
    return [pytest.param(*pair, marks=() if pair == ("amx", "bf16") else slow) for pair in back_ends]


@pytest.mark.parametrize(("isa", "dtype"), of_other_cpus(MODELLED + EMULATED))
def test_back_end_of_another_cpu(isa, dtype, driver):
    run_cases(driver(isa, dtype), list(cases(dtype, repeats=2)))


@pytest.mark.slow
def test_the_wide_tile_under_the_model(driver):
    run_cases(driver("avx512-bf16", "bf16_wide"), wide_cases()[:8])


def assert_peak_made_its_products(sums, made):
    """With every operand 1, the sums add up to the number of products."""
    assert 100_000 <= made < 200_000
    assert np.nansum(sums.view("float32"), dtype="float64") == made


@pytest.mark.parametrize("isa", [isa for isa, dtype in NATIVE if dtype == "bf16"])
def test_peak_on_this_cpu_counts_its_products(isa, call_kernel):
    native.enable(isa)
    sums = np.zeros(4096, np.uint8)
    made = call_kernel("gemm_peak_bf16", isa, [np.ones(2048, element_type("bf16")), sums], [100_000])
    assert_peak_made_its_products(sums, made)


@pytest.mark.parametrize(("isa", "dtype"), of_other_cpus(it for it in MODELLED + EMULATED if it[1] == "bf16"))
def test_peak_of_another_cpu_counts_its_products(isa, dtype, driver):
    ones = np.ones(2048, element_type("bf16")).view(np.uint8)
    request = (native.Blocking(n=100_000), [4096, 0, 4104, 0, 0, 0], ones, b"")
    ((c, _),) = ask(driver(isa, dtype), [request])
    assert_peak_made_its_products(c[:4096], c[4096:].view("int64")[0])


def lines_of(prefetches, buffer):
    return sorted(prefetches[prefetches[:, 0] == buffer, 1].tolist())


def test_the_next_block_is_prefetched_once_and_evenly(driver):
    m, n, k = 64, 96, 768
    options = [{"prefetch": which, "distance": 1, "hint": 1} for which in (0, native.PREFETCH_A, BOTH)]
    gemms = [Case("bf16", (m, n, k), ("row", "panels", "row"), each) for each in options]
    none, only_a, both = run_cases(driver("amx", "bf16"), gemms)
    later_a = [line for line in range(0, 2 * m * k, 64) if line % (2 * k) >= 512]
    assert len(none) == 0
    assert lines_of(only_a, 0) == later_a == sorted(only_a[:, 1])
    assert lines_of(both, 0) == later_a
    assert lines_of(both, 1) == list(range(512 * n, 2 * k * n, 64))
    multiplies_per_block = (m // 16) * (n // 16) * 8
    per_turn = np.bincount((both[:, 3] - 1) // 2)
    assert len(per_turn) == 2 * multiplies_per_block // 2
    assert per_turn.max() - per_turn.min() <= 4  # one run of lines


@pytest.mark.parametrize("m", [8, 32])
def test_through_all_of_k_a_tile_prefetches_its_own_operands_where_they_lie(m, driver):
    n, k = 64, 1056
    options = {"block_k": k, "prefetch": BOTH | native.PREFETCH_IN_TILE, "distance": 1, "hint": 1}
    case = Case("bf16", (m, n, k), ("row", "panels", "row"), options)
    (prefetches,) = run_cases(driver("amx", "bf16"), [case])
    assert lines_of(prefetches, 0) == list(range(256, 2 * m * k, 64))
    assert lines_of(prefetches, 1) == list(range(4096, 2 * k * n, 64))


@pytest.mark.parametrize("b_layout", ["row", "col", "vnni"])
@pytest.mark.parametrize(("shape", "hint"), [((64, 64, 512), "t0"), ((50, 41, 333), "nta")])
def test_a_distance_covers_every_line_with_its_hint(b_layout, shape, hint, driver):
    everything = BOTH | native.PREFETCH_C | native.PREFETCH_PROLOGUE
    options = {"block_k": 64, "prefetch": everything, "distance": 3, "hint": native.HINTS.index(hint)}
    case = Case("bf16", shape, ("col", b_layout, "col"), options)
    (prefetches,) = run_cases(driver("amx", "bf16"), [case])
    assert set(prefetches[:, 0]) == {0, 1, 2}
    assert set(prefetches[:, 2]) == {native.HINTS.index(hint)}
    for buffer, size in enumerate(case.sizes[:3]):
        assert set(lines_of(prefetches, buffer)) == set(range(-(-size % 64), size, 64))
    prologue = prefetches[prefetches[:, 3] == 0]
    assert 0 <= lines_of(prologue, 0)[-1] + 64 - 3 * 64 * shape[0] * 2 < 64


@functools.cache
def library_functions():
    if platform.machine() != "x86_64" or not shutil.which("objdump"):
        pytest.skip("needs objdump and an x86-64 build")
    text = subprocess.run(
        ["objdump", "-d", "--no-show-raw-insn", library()._name], capture_output=True, text=True
    )
    return text.stdout.split("\n\n")


@pytest.mark.parametrize("dot", ["tdpbf16ps", "tdpbssd"])
def test_the_amx_build_has_four_products_into_four_tiles(dot):
    if "amx" not in native.BACK_ENDS:
        pytest.skip("the compiler has no AMX")
    (kernel,) = [body for body in library_functions() if dot in body and "tileloaddt1" in body]
    # AT&T order: B, A, C.
    products = set(re.findall(rf"{dot} %tmm(\d),%tmm(\d),%tmm(\d)", kernel))
    assert products == {("6", "4", "0"), ("7", "4", "1"), ("6", "5", "2"), ("7", "5", "3")}
    assert set(re.findall(r"tileloadd(?:t1)? \S+,%tmm(\d)", kernel)) == set("01234567")
    assert set(re.findall(r"tilestored %tmm(\d)", kernel)) == set("0123")


def test_the_amx_build_configures_and_releases_its_tiles():
    if "amx" not in native.BACK_ENDS:
        pytest.skip("the compiler has no AMX")
    assert sum("ldtilecfg" in body and "tilerelease" in body for body in library_functions()) == 3


def test_the_avx512_bf16_build_keeps_24_sums_in_registers():
    if "avx512-bf16" not in native.BACK_ENDS:
        pytest.skip("the compiler has no AVX512-BF16")
    if hasattr(library(), "__asan_init") or hasattr(library(), "__ubsan_handle_add_overflow"):
        pytest.skip("sanitizers keep the sums in memory")
    narrow, wide = (body for body in library_functions() if "vdpbf16ps" in body and "prefetcht1" in body)
    for kernel in (narrow, wide):
        assert len(set(re.findall(r"vdpbf16ps \S+,%zmm\d+,%zmm(\d+)", kernel))) >= 24
        assert not re.search(r"zmm\d+,\S*\(%rsp\)", kernel)
        assert not re.search(r"(vmovq %xmm|kmovq %k)\d+,%r", kernel), "an address waits behind the multiplies"
