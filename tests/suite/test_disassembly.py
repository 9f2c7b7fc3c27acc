"""The compiler has not removed a kernel's accesses, narrowed them, or turned them into a library call."""

import functools
import os
import re
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from membench.native_library import library

ARCH = os.uname().machine
X86 = ARCH == "x86_64"
OBJDUMP = shutil.which(f"{ARCH}-linux-gnu-objdump") or shutil.which("objdump")
pytestmark = pytest.mark.skipif(not OBJDUMP, reason="needs binutils")

WIDTHS = {"sse2": "XMMWORD", "avx2": "YMMWORD", "avx512": "ZMMWORD"} if X86 else {"neon": "q"}
LOADING = "read|copy|scale|add|triad|update|check|mix"
STORING = "write|copy|scale|add|triad|update|fill|mix"
BRANCH = r"(?:j\w+|b|b\.\w+|cbn?z|tbn?z) (?:.*, )?([0-9a-f]+) <"


class Kernel(NamedTuple):
    code: str  # one instruction a line
    loops: str  # those inside a loop


def in_loops(code):
    """The instructions from which control can come back to themselves."""
    index = {at: position for position, at in enumerate(code)}
    edges = []
    for position, line in enumerate(code.values()):
        if not re.match(r"(notrack )?(jmp|b|br|ret)( |$)", line):
            edges.append((position, position + 1))
        if (branch := re.match(BRANCH, line)) and int(branch[1], 16) in index:
            edges.append((position, index[int(branch[1], 16)]))
    graph = coo_array(
        (np.ones(len(edges)), np.array(edges, int).reshape(-1, 2).T), shape=(len(code) + 1,) * 2
    )
    _, components = connected_components(graph, connection="strong")
    sizes = np.bincount(components)
    return [line for line, component in zip(code.values(), components, strict=False) if sizes[component] > 1]


@functools.cache
def kernels():
    def objdump(*options):
        command = [OBJDUMP, *options, library()._name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    listing = objdump("-d", "--no-show-raw-insn", *(["-Mintel"] if X86 else []))
    lines = re.findall(r"^ *([0-9a-f]+):\t(.*)$", listing, re.MULTILINE)
    # Prefixes that only pad an instruction are dropped.
    text = {int(at, 16): re.sub(r"^((cs|ds|ss|es) )+", "", " ".join(line.split())) for at, line in lines}
    found = {}
    for start, size, name in re.findall(
        r"^([0-9a-f]+) .* \.text\s+([0-9a-f]+) .* mb_(\w+)$", objdump("-T"), re.M
    ):
        body = [at for at in range(int(start, 16), int(start, 16) + int(size, 16)) if at in text]
        code = {at: text[at] for at in body}
        found[name] = Kernel("\n".join(code.values()), "\n".join(in_loops(code)))
    # The compiler folds identical kernels, leaving a jump from one to the other.
    jumps = {
        name: re.fullmatch(r"(?:endbr64\n|bti c\n)?(?:jmp|b) \w+ <mb_(\w+).*", each.code)
        for name, each in found.items()
    }
    return found | {name: found[jump[1]] for name, jump in jumps.items() if jump and jump[1] in found}


def vector_kernels(isa):
    found = {
        name.removesuffix(f"_{isa}"): each for name, each in kernels().items() if name.endswith(f"_{isa}")
    }
    assert {"read", "write_plain", "write_stream"} <= found.keys()
    # These have tests of their own.
    apart = ("gemm", "random", "alignment", "multiply_peak")
    return {name: each for name, each in found.items() if not name.startswith(apart)}


def loads(code, width):
    pattern = rf"^\w+ \w+,.*{width} PTR \[(?!r[si]p)" if X86 else r"^(ldu?r q|ldp q|ld1 \{).*\[(?!sp)"
    return re.findall(pattern, code, re.MULTILINE)


def stores(code, width):
    pattern = (
        rf"^(\w+) {width} PTR \[(?!rsp)" if X86 else r"^(stu?r(?= q)|stp(?= q)|st1|stnp(?= [dq])).*\[(?!sp)"
    )
    return re.findall(pattern, code, re.MULTILINE)


@pytest.mark.parametrize("built_for", WIDTHS)
def test_every_vector_kernel_loops_over_full_width_accesses_of_its_own_kind(built_for):
    width = WIDTHS[built_for]
    assert vector_kernels(built_for).keys() == vector_kernels(next(iter(WIDTHS))).keys()
    for name, kernel in vector_kernels(built_for).items():
        assert re.search(f"{LOADING}|{STORING}", name), f"say whether {name} loads or stores"
        if re.search(LOADING, name):
            assert loads(kernel.loops, width), name
        if re.search(STORING, name):
            streaming = {bool(re.search("movnt|stnp", store)) for store in stores(kernel.loops, width)}
            if name in ("traffic_write_stream", "traffic_mix_stream"):
                streaming.discard(False)  # its loop also publishes its progress
            assert streaming == {"stream" in name}, name


@pytest.mark.skipif(not X86, reason="NEON has one width")
@pytest.mark.parametrize(("built_for", "narrower"), [("avx2", "XMMWORD"), ("avx512", "[XY]MMWORD")])
def test_kernels_over_whole_lines_have_no_narrower_access(built_for, narrower):
    for name, kernel in vector_kernels(built_for).items():
        if name.startswith(("bandwidth", "copy_out")):
            assert not loads(kernel.loops, narrower) + stores(kernel.loops, narrower), name


@pytest.mark.parametrize("built_for", WIDTHS)
def test_the_multipliers_peak_keeps_all_its_chains_in_registers(built_for):
    multiply = {"sse2": "mulp", "avx2": "vfmadd.*ymm", "avx512": "vfmadd.*zmm", "neon": "fmla"}[built_for]
    for dtype in ("float32", "float64"):
        loops = kernels()[f"multiply_peak_{dtype}_{built_for}"].loops
        assert len(re.findall(f"^{multiply}", loops, re.MULTILINE)) >= 14
        assert not re.search(r"[XYZ]MMWORD PTR \[r[sb]p|\[sp", loops)


def test_no_kernel_became_a_library_call_or_a_string_instruction():
    measured = {
        name for isa in WIDTHS for name in kernels() if name.endswith(f"_{isa}") and "gemm" not in name
    }
    for name in {*measured, "touch", "dirty", "probe"}:
        assert not re.search(r"<(__)?mem(set|cpy|move)|^rep |^dc zva", kernels()[name].code, re.MULTILINE), (
            name
        )


HINTS = {
    "t0": ("prefetcht0", "pldl1keep"),
    "t1": ("prefetcht1", "pldl2keep"),
    "t2": ("prefetcht2", "pldl3keep"),
    "nta": ("prefetchnta", "pldl1strm"),
    "write": ("prefetchw", "pstl1keep"),
}


def test_each_line_kernel_loops_over_its_own_instruction():
    flushes = ["clflush", "clflushopt", "clwb"] if X86 else ["dc_civac", "dc_cvac"]
    expected = {name: rf"^{name.replace('_', ' ')}\b" for name in flushes}
    expected |= {
        name: rf"\b{spellings[not X86]}\b"
        for name in kernels()
        for hint, spellings in HINTS.items()
        if re.search(rf"prefetch_{hint}(_|$)", name)
    }
    expected["prefetch_load"] = r"^mov\w* \w+,BYTE PTR" if X86 else "^ldrb"
    expected["dirty"] = expected["touch"] = "^mov BYTE PTR" if X86 else "^strb"
    assert len(expected) > 12
    for name, instruction in expected.items():
        assert re.search(instruction, kernels()[name].loops, re.MULTILINE), name


@pytest.mark.skipif(not X86, reason="every aarch64 CPU has NEON")
def test_no_kernel_uses_a_wider_instruction_set_than_its_name_says():
    for name, kernel in kernels().items():
        if "avx512" not in name and "amx" not in name:
            assert not re.search(r"zmm\d|mm(1[6-9]|[23]\d)|\{k\d", kernel.code), name
            assert "avx2" in name or not re.search("^v", kernel.code, re.MULTILINE), name


def test_an_alignment_kernel_makes_sixteen_accesses_of_its_width_in_each_turn():
    for isa, width in WIDTHS.items():
        for case, expected in {"load": (16, 0), "store": (0, 16), "alias": (16, 16)}.items():
            loop = kernels()[f"alignment_{case}_{isa}"].loops
            assert (len(loads(loop, width)), len(stores(loop, width))) == expected, (case, isa)


@pytest.mark.skipif(not X86, reason="NEON has no gathers")
def test_random_access_is_scalar_or_one_instruction_as_its_case_says():
    for name in ("read", "write", "update"):
        loop = kernels()[f"random_{name}_scalar"].loops
        assert "mm" not in loop, name
        assert loop.count("QWORD PTR") >= 8, name
    for name in ("read_avx2", "read_avx512", "write_avx512"):
        assert re.search("^vp(gather|scatter)dq", kernels()[f"random_{name}"].loops, re.M), name
