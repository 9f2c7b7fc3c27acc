"""Compiling on demand, and finding optional libraries."""

import ctypes
import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from membench.declare import compiling
from membench.declare.libraries import Source, notice_edits
from membench.errors import BadInput, Unavailable
from membench.suite.gemm.common.libraries import OptionalLibrary

ANSWER = '#include <membench.h>\n#include "value.h"\nMB_KERNEL(answer) { return VALUE; }\n'
DEMO = OptionalLibrary("Demo", "mbdemo.h", ("libmbdemo",), "get demo", "MBDEMOROOT")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/membench/kernels"


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "my kernels, ü"
    folder.mkdir()
    (folder / "value.h").write_text("#define VALUE 1\n")
    (folder / "answer.c").write_text(ANSWER)
    return folder / "answer.c"


def answer(library):
    notice_edits()
    return ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(library.address("answer"))(None)


def build_library(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=text.encode(), check=True)


def test_compiles_once_and_again_when_a_header_changes(source, cache):
    kernel = Source(source)
    assert kernel.kernel("answer").name == "answer" and not cache.exists()
    assert answer(kernel) == 1
    [built] = cache.glob("*.so")
    first = built.stat().st_ino
    assert answer(Source(source)) == 1
    assert built.stat().st_ino == first

    header = source.with_name("value.h")
    status = header.stat()
    header.write_text("#define VALUE 2\n")
    os.utime(header, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert answer(kernel) == 2


def test_a_rebuilt_object_file_is_linked_again(source):
    source.with_name("value.h").write_text("int value(void);\n#define VALUE value()\n")
    helper = source.with_name("helper.o")
    for value in (3, 4):
        text = f"int value(void) {{ return {value}; }}".encode()
        subprocess.run(["cc", "-c", "-fPIC", "-xc", "-", "-o", helper], input=text, check=True)
        assert answer(Source(source, [helper])) == value


def test_simultaneous_builds_leave_one_whole_library(source, cache):
    with ThreadPoolExecutor(3) as pool:
        built = set(pool.map(lambda _: compiling.built.__wrapped__(compiling.Recipe(source)), range(3)))
    assert built == set(cache.glob("*.so")) and len(built) == 1
    assert answer(Source(source)) == 1


def test_works_without_a_usable_cache_folder(source, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))
    assert answer(Source(source)) == 1


@pytest.mark.parametrize(
    ("header", "shown"),
    [
        ("#define VALUE nonsense", r"answer\.c:3:.*nonsense|nonsense[\s\S]*answer\.c:3"),
        ("int f(void);\n#define VALUE f()", "undefined"),
    ],
)
def test_the_compilers_errors_are_shown(source, cache, header, shown):
    source.with_name("value.h").write_text(header + "\n")
    with pytest.raises(BadInput, match=shown):
        Source(source).load()
    assert not list(cache.glob("*.so"))


def test_a_missing_compiler_is_named(source, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(Unavailable, match="no-such-cc"):
        Source(source).load()


@pytest.mark.parametrize(
    ("variable", "binary"),
    [
        ("CONDA_PREFIX", "lib/libmbdemo.so"),
        ("CMAKE_PREFIX_PATH", "lib64/libmbdemo.so.3"),
        ("MBDEMOROOT", f"lib/{platform.machine()}-linux-gnu/libmbdemo.so"),
    ],
)
def test_a_library_is_found_under_a_prefix_and_links(source, monkeypatch, variable, binary):
    prefix = source.parent
    build_library(prefix / binary, "long demo(void) { return 7; }")
    monkeypatch.setenv(variable, f"/nowhere:{prefix}")
    with pytest.raises(Unavailable, match="Demo was not found: run 'get demo'"):
        DEMO.find()
    (prefix / "include").mkdir()
    (prefix / "include/mbdemo.h").write_text("long demo(void);\n")
    source.with_name("value.h").write_text("#include <mbdemo.h>\n#define VALUE demo()\n")
    assert answer(Source(source, DEMO.find().flags)) == 7


def test_a_library_for_another_architecture_offers_no_install_command():
    with pytest.raises(Unavailable, match=f"not supported on {platform.machine()}$"):
        replace(DEMO, architectures=("vax",)).find()
