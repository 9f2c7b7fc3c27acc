"""Versions from revisions, builds and compilers, and the gate."""

import contextlib
import ctypes
import io
import math
import os
import shutil
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
from places import ROOT

from membench.declare import symbols
from membench.errors import BadInput
from membench.kernel import gate
from membench.kernel.builds import Versions, kernel_files
from membench.kernel.expressions import Expressions
from membench.kernel.trees import run_build

SOURCE = """#include "steps.h"
int spin(char *x) { for (volatile int i = 0; i < STEPS; i++) {} return x[0] = 1; }
"""
BENCHMARK = '[[benchmark]]\nname = "{}"\nfiles = ["lib/spin.c"]\ncall = "spin(x)"\n'
COMMON = 'buffers = ["x=64"]\ncflags = "-I include"\nrounds = 8\nprecision = "50%"\nthreshold = "50%"\n'


def git(*arguments, folder="."):
    settings = ["user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always"]
    command = ["git", "-C", folder, *(word for each in settings for word in ("-c", each)), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def commit(files, folder="."):
    write(files)
    git("add", "-A", folder=folder)
    git("commit", "-m", "change", folder=folder)


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """Its header says 1000 in HEAD, and 4000 in the working tree."""
    monkeypatch.chdir(tmp_path)
    git("init")
    commit({"lib/spin.c": SOURCE, "include/steps.h": "#define STEPS 1000\n", ".gitignore": "*.so\n*.gen.h\n"})
    write({"include/steps.h": "#define STEPS 4000\n"})


def versions(path, call, *flags, revisions=("HEAD",), **asked):
    expressions = Expressions([call], "", {}, [])
    return kernel_files([path], (), None, flags, expressions, Versions(revisions, **asked), {})


def values(files):
    addresses = {file.name: file.builds({}, False)[0].address("mb_call_0") for file in files}
    return {
        name: ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(at)(None) for name, at in addresses.items()
    }


def checkout():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_each_revision_has_its_own_headers_and_the_checkout_is_not_touched(tmp_path, monkeypatch):
    commit({".gitattributes": "include export-ignore\n"})
    write({"include/steps.h": "#define STEPS 7\n"})
    before = checkout()
    files = versions(tmp_path / "lib/spin.c", "STEPS", f"-I{tmp_path}/include", revisions=["HEAD~", "HEAD"])
    assert values(files) == {"HEAD~": 1000, "HEAD": 4000}
    assert checkout() == before
    monkeypatch.chdir("lib")
    assert values(versions("spin.c", "STEPS", "-I../include")) == {"HEAD": 4000, "working tree": 7}


def test_a_file_that_the_revision_lacks_includes_that_revisions_headers():
    write(
        {
            "bench/b.c": '#include "own.h"\n',
            "bench/own.h": '#include <a.gen.h>\n#include "../include/steps.h"',
        }
    )
    write({"include/a.gen.h": "#define ONE 1\n"})
    files = versions("bench/b.c", "STEPS + ONE", "-Iinclude")
    assert values(files) == {"HEAD": 1001, "working tree": 4001}
    assert files[0].tree.borrowed == ["bench/b.c", "bench/own.h", "include/a.gen.h"]


def test_a_submodule_is_at_the_revisions_commit(tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    git("init", folder=other)
    commit({other / "v.h": "#define V 1\n"}, other)
    git("submodule", "add", other, "sub")
    commit({})
    write({"sub/v.h": "#define V 2\n"})
    assert values(versions("sub/v.h", "V")) == {"HEAD": 1, "working tree": 2}


def test_a_build_runs_in_a_copy_of_each_tree_and_its_library_is_part_of_the_code():
    write({"a.h": "int spin(char *);"})
    before = checkout()
    build = "cc -shared -fPIC -Iinclude lib/spin.c -o libspin.so"
    files = versions("a.h", "spin(0)", "libspin.so", revisions=["HEAD", "@", "working tree"], build=build)
    first, same, other = (symbols.code_digest(file.builds({}, False)[0].binary()) for file in files)
    assert first == same != other
    assert checkout() == before


def test_a_variant_sets_the_flags_of_membenchs_build_and_of_the_projects():
    write({"a.c": '#include "made.h"\n#ifndef __OPTIMIZE__\n#define __OPTIMIZE__ 0\n#endif\n'})
    build = 'echo "#define N sizeof(\\"$CFLAGS\\")" > made.h'
    files = versions("a.c", "100 * __OPTIMIZE__ + N", revisions=(), build=build, variants=["cc -O0", "-g"])
    assert values(files) == {"cc -O0": len("-O0") + 1, "-g": 100 + len("-O3 -march=native -g") + 1}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("rustc"), reason="needs Rust")
def test_a_header_and_a_library_reach_rust():
    write({"a.h": "int seven(void);", "a.rs": '#[no_mangle] pub extern "C" fn seven() -> i32 { 7 }'})
    files = versions("a.h", "seven()", "liba.a", revisions=(), build="rustc -O --crate-type staticlib a.rs")
    assert values(files) == {"a.h": 7}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lib/spin.c", "--git", "v9; touch x"], "no revision 'v9; touch x'"),
        (["lib/spin.c", "--git=--all"], "no revision '--all'"),
        (["lib/none.c", "--git", "HEAD"], "lib/none.c of HEAD is not a file"),
        (["lib/spin.c", "--git", "HEAD"], "lib/spin.c of HEAD does not compile"),
        (["lib/spin.c", "--with", "none.a", "--cflags=-Iinclude"], "none.a"),
        (["lib/spin.c", "--git", "HEAD", "--build", "echo why; exit 7"], "exits 7 in HEAD\nwhy"),
    ],
)
def test_what_is_missing_or_does_not_build_is_named(cli, arguments, cause):
    done = cli("kernel", *arguments, "--call", "spin(x)", "-b", "x=64", "--no-save")
    assert done.returncode == 2 and cause in done.stderr


def test_the_gate_fails_a_slowdown_in_a_header_and_lists_what_is_new_or_gone(cli):
    write({"include/steps.h": "#define STEPS 1000\n", "lib/still.c": SOURCE.replace("STEPS", "9")})
    listed = COMMON + BENCHMARK.format("spin") + BENCHMARK.format("still").replace("spin.c", "still.c")
    commit({"membench.toml": listed + BENCHMARK.format("old")})
    write({"include/steps.h": "#define STEPS 9000\n", "membench.toml": listed + BENCHMARK.format("<b>|")})
    done = cli("gate", "--base", "HEAD")
    assert done.returncode == 4 and done.stdout.startswith("Slower: spin. ")
    _, _, spin, still, new, old = (line for line in done.stdout.splitlines() if line.startswith("|"))
    assert "| worse |" in spin and "identical" not in spin and "identical code" in still
    assert "| new |" in new and new.startswith("| `<b>\\|` |") and "| gone |" in old


def test_a_benchmark_that_is_gone_is_no_pass_but_one_that_is_new_is(cli):
    write({"lib/spin.c": SOURCE + "int more(char *x) { return spin(x); }"})
    new = COMMON.replace("rounds = 8", "smoke = true") + BENCHMARK.format("new").replace("spin(x)", "more(x)")
    write({"membench.toml": new})
    done = cli("gate", "--base", "HEAD", "--format", "csv")
    assert done.returncode == 0 and pd.read_csv(io.StringIO(done.stdout))["verdict"].tolist() == ["new"]
    commit({"membench.toml": BENCHMARK.format("old")})
    write({"membench.toml": new})
    assert cli("gate", "--base", "HEAD").returncode == 5


def test_each_function_has_one_row_whichever_side_has_it():
    rows = {"case": ["f", "f", "g", "h"], "source": ["working tree", "v1", "v1", "working tree"]}
    summary = pd.DataFrame(rows | {"value": [1, 2, 3, 4], "verdict": ["better", None, None, None]})
    found = [(row["case"], row["value"], row["verdict"]) for row in gate.table_rows(summary)]
    assert found == [("f", 1, "better"), ("g", 3, "gone"), ("h", 4, "new")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BENCHMARK + "bufers = []", "unknown key 'bufers': did you mean buffers?"),
        ('git = "HEAD"\n' + BENCHMARK, "unknown key 'git'"),
        (BENCHMARK + BENCHMARK, "benchmark 2 of membench.toml needs a name of its own"),
        (BENCHMARK + 'threshold = "lots"', "'lots' is not a share"),
        (BENCHMARK + 'variant = ["cc", "cc -O1"]', "variant takes one value"),
        ("[benchmark]", "has no benchmark"),
        ("name = ", "cannot be read as TOML"),
    ],
)
def test_a_fault_in_the_gates_file_is_named(cli, text, cause):
    write({"membench.toml": "\ufeff" + text.replace("\n", "\r\n")})
    done = cli("gate", "--base", "HEAD")
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize(
    ("verdict", "ratio", "unpartnered", "status"),
    [
        ("worse", 0.5, ["f"], 4),
        ("inconclusive", 0.9, [], 5),
        ("inconclusive", math.nan, [], 5),
        ("inconclusive", 0.97, [], 0),
        ("same", 1, ["f"], 5),
    ],
)
def test_a_doubt_is_no_pass(verdict, ratio, unpartnered, status):
    summary = pd.DataFrame({"case": "f", "verdict": [None, verdict], "ratio": [math.nan, ratio]})
    assert gate.exit_status(summary, 0.05, unpartnered) == status


@pytest.mark.slow
def test_the_projects_own_benchmarks_run(cli):
    shutil.copytree(ROOT / "native", "native")
    commit({"membench.toml": BENCHMARK.format("old")})
    write({"membench.toml": "smoke = true\n" + (ROOT / "membench.toml").read_text()})
    done = cli("gate", "--base", "HEAD")
    assert done.returncode == 5 and "3 new" in done.stdout


def test_a_revision_needs_a_repository_and_a_build_does_not(tmp_path):
    shutil.rmtree(tmp_path / ".git")
    assert values(versions("a.h", "N", revisions=(), build="echo '#define N 5' > a.h")) == {"a.h": 5}
    with pytest.raises(BadInput, match="not in a git repository"):
        versions("lib/spin.c", "1")


def test_the_base_is_built_from_its_own_files_and_flags_after_they_have_moved(cli):
    listed = COMMON + BENCHMARK.format("spin")
    commit({"membench.toml": listed, "include/steps.h": "#define STEPS 1000\n"})
    git("mv", "include", "headers")
    git("mv", "lib/spin.c", "lib/turn.c")
    moved = listed.replace("-I include", "-I headers").replace("spin.c", "turn.c")
    write({"membench.toml": moved, "headers/steps.h": "#define STEPS 20000\n"})
    done = cli("gate", "--base", "HEAD")
    assert done.returncode == 4 and "lacks" not in done.stdout


def test_a_function_that_a_benchmark_no_longer_calls_is_gone(cli, nothing_disturbs):
    listed = COMMON + BENCHMARK.format("spin")
    commit({"membench.toml": listed.replace('"spin(x)"', '["spin(x)", "twirl(x)"]')})
    write({"membench.toml": listed})
    done = cli("gate", "--base", "HEAD", "--format", "csv")
    verdicts = pd.read_csv(io.StringIO(done.stdout)).set_index("case")["verdict"]
    assert done.returncode in (4, 5) and verdicts["twirl"] == "gone"


def test_a_library_that_only_the_working_tree_has_is_not_compared_with_itself(cli):
    commit({"a.h": "int spin(char *);"})
    subprocess.run("cc -shared -fPIC -Iinclude lib/spin.c -o libspin.so", shell=True, check=True)
    done = cli("kernel", "a.h", "--call", "spin(x)", "-b", "x=64", "--with", "libspin.so", "--git", "HEAD")
    assert done.returncode == 5 and "HEAD lacks libspin.so" in done.stderr


def test_headers_that_the_environment_names_are_the_revisions_own(tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", str(tmp_path / "include"))
    assert values(versions("lib/spin.c", "STEPS")) == {"HEAD": 1000, "working tree": 4000}


def test_a_build_does_not_find_the_objects_of_an_earlier_one():
    write({"stale.o": "", "new.h": ""})
    build = "test ! -e stale.o && test -e new.h && echo '#define N 5' > a.h"
    assert values(versions("a.h", "N", revisions=(), build=build)) == {"a.h": 5}


def test_an_interrupted_build_leaves_no_process():
    with pytest.raises(KeyboardInterrupt):
        run_build(f"sleep 60 & echo $! > pid; sleep 0.2; kill -INT {os.getpid()}; wait", Path(), "", {})
    command = Path("/proc", Path("pid").read_text().strip(), "cmdline")
    for _ in range(500):
        with contextlib.suppress(OSError):
            if command.read_bytes():
                time.sleep(0.01)
                continue
        return
    pytest.fail("the build's child is still running")
