"""The kernels that --call and --setup generate, and finding kernels in a library."""

import ctypes
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest

from membench.declare.compiling import Recipe, built
from membench.errors import BadInput
from membench.kernel.builds import Version, Versions, kernel_files
from membench.kernel.expressions import Expressions

HEADER = """#include <membench.h>
static int64_t base;
MB_SETUP { base = 1000 * MB_PARAMETER(n); }
struct pair { int count, table; };
static int64_t sum(const int32_t *x, size_t n) { return n ? *x + sum(x + 1, n - 1) : 0; }
static void clear(int32_t *x) { x[0] = 0; }
static struct pair pair_of(int a) { struct pair p = {a, a}; return p; }
"""
SETUP = """#include <string.h>
int table[4] = {1, 2}, *end = table + 4, unused;
for (int i = 2; i < 4; i++) { table[i] = n * i; }
int64_t (*add)(const int32_t *, size_t) = sum;
struct pair both = pair_of(count(x))"""
RESULTS = {
    "sum(x, count(x)) + bytes( x )": 10 + 16,
    "add(table, end - table) + base;": 1 + 2 + 6 + 9 + 3000,
    'both.table + strlen("count(x) table") // a comment': 4 + 14,
    "x[0] / 4.0f": struct.unpack("q", struct.pack("d", 0.25))[0],
    "x + 3": 12,
    "pair_of(1)": 0,
    "clear(x)": 0,
}
COMPILERS = ["cc", pytest.param("clang", marks=pytest.mark.slow)]


def file_of(path, text, calls=(), setup="", flags=(), variants=()):
    path.write_text(text)
    expressions = Expressions(list(calls), setup, {"x": "int32"}, ["n"])
    return kernel_files([path], (), None, flags, expressions, Versions(variants=variants), {})[0]


def results(file, x):
    args = (ctypes.c_int64 * 25)(x.ctypes.data, *[0] * 7, x.nbytes, 3)
    library = file.builds({}, False)[0].load()
    names = ["mb_setup"] * 2 * hasattr(library, "mb_setup") + list(map(file.symbol, file.functions))
    returned = [ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)((name, library))(args) for name in names]
    return returned[-len(file.functions) :]


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("suffix", [".h", ".cpp"])
def test_an_expression_sees_the_source_the_buffers_and_the_set_up(tmp_path, capfd, suffix, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    file = file_of(tmp_path / f"my code{suffix}", HEADER, RESULTS, SETUP, (), [compiler])
    x = np.array([1, 2, 3, 4], np.int32)
    assert results(file, x) == list(RESULTS.values())
    assert x[0] == 0 and capfd.readouterr().err == ""
    versions = [Version("", file.symbol(name), file.builds({}, False), {}) for name in file.functions]
    assert [version.fraction_bits for version in versions] == [0, 0, 0, 23, 0, 0, 0]


def test_a_case_is_named_after_the_first_function_called():
    calls = ["(uint8_t)f(x, 1)", "f(x, 2)", "std::sort(x, x + count(x))", "m.find<int, 2>(1)", "x[count(x)]"]
    assert Expressions(calls, "", {"x": None}, []).cases() == ["f", "f_2", "sort", "find", "call"]


@pytest.mark.parametrize("suffix", [".c", ".cpp"])
def test_an_error_points_into_the_expression_once(tmp_path, suffix):
    file = file_of(tmp_path / f"a{suffix}", HEADER, ["sum(x, count(x), 1)"])
    with pytest.raises(BadInput) as raised:
        file.builds({}, False)[0].binary()
    [error] = [line for line in str(raised.value).splitlines() if "error:" in line]
    assert error.startswith("--call 'sum(x, count(x), 1)':1:")


@pytest.mark.parametrize(("call", "cause"), [("cos(1)", "error: implicit"), ("sum(x, ')'", "is not whole")])
def test_a_call_that_the_compiler_would_misread_is_refused(tmp_path, call, cause):
    with pytest.raises(BadInput, match=cause):
        file_of(tmp_path / "a.c", HEADER, [call]).builds({}, False)[0].binary()


def test_a_variable_length_array_is_refused_since_its_type_would_run_the_set_up(tmp_path):
    file = file_of(tmp_path / "a.c", HEADER, ["sum(own, 1)"], "int own[n]; own[0] = 1;")
    with pytest.raises(BadInput, match=r"--setup.*error: .*variabl"):
        file.builds({}, False)[0].binary()


def test_kernels_are_found_however_they_were_written(tmp_path):
    text = """#include <membench.h>
    long step = 16;
    long helper(void) { return step; }
    MB_SETUP {}
    __attribute__((noinline)) MB_KERNEL(with_attribute) { return helper(); }
    #define VARIANT(name) MB_KERNEL(name) { return 2; }
    VARIANT(from_macro)
    #if 0
    MB_KERNEL(left_out) {}
    #endif
    """
    file = file_of(tmp_path / "a.c", text)
    assert file.functions == ["with_attribute", "from_macro"]
    assert results(file, np.zeros(1)) == [16, 2]  # the C library has a `step` too


def test_each_further_source_is_compiled_as_its_own_language(tmp_path):
    (tmp_path / "b.c").write_text("int old(void) { int class = 1; return class; }")
    (tmp_path / "c.cpp").write_text('extern "C" int young() { try { throw 2; } catch (int n) { return n; } }')
    flags = [str(tmp_path / "b.c"), str(tmp_path / "c.cpp"), "-std=c11"]
    file = file_of(tmp_path / "a.h", "int old(void), young(void);", ["old() + young()"], flags=flags)
    assert results(file, np.zeros(1)) == [3]


def test_a_library_that_the_loader_would_not_find_by_its_name_is_refused(tmp_path):
    library = tmp_path / "libmine.so"
    command = ["cc", "-shared", "-xc", "-", "-Wl,-soname,libm.so.6", "-o", library]
    subprocess.run(command, input=b"int f(void) { return 1; }", check=True)
    file = file_of(tmp_path / "a.h", "int f(void);", ["f()"], flags=[str(library)])
    with pytest.raises(BadInput, match=r"by the name libm\.so\.6"):
        file.builds({}, False)[0].binary()


def test_fast_math_turns_subnormals_off_as_in_a_program(tmp_path):
    (tmp_path / "a.c").write_text("int off(void) { volatile float x = 1e-37f; x /= 1000; return x == 0; }")
    script = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).off())"
    libraries = [built(Recipe(tmp_path / "a.c", flags)) for flags in ((), ("-ffast-math",))]
    assert [subprocess.call([sys.executable, "-S", "-c", script, each]) for each in libraries] == [0, 1]
