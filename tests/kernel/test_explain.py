"""Explanations: the patterns in written-out traces, the ranking of given gains, and whole commands."""

import json
import platform
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from places import ROOT

from membench.kernel.explain import causes, measuring, trace
from membench.kernel.explain.causes import Gain
from membench.kernel.explain.patterns import Geometry, find_patterns, steers
from membench.kernel.explain.what_ifs import WhatIf
from membench.native_library import source_dir

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 is traced")

L1, L2 = Geometry(64, 12), Geometry(1024, 16)
X, X_BYTES = 1 << 32, 1 << 30
RAX = 13  # its place among the logged registers
CODE = {
    "load": "8b18",  # mov ebx, [rax]
    "store": "8918",  # mov [rax], ebx
    "chase": "488b00",  # mov rax, [rax]
    "wide": "62f17c485800",  # vaddps zmm0, zmm0, [rax]
    "fetch": "62f17c481000",  # vmovups zmm0, [rax]
    "shuffle": "62f1744814c8",  # vunpcklps zmm1, zmm1, zmm0
    "divide": "f20f5ec1",  # divsd xmm0, xmm1
    "gather": "62f27d49900c80",  # vpgatherdd zmm1{k1}, [rax + zmm0 * 4]
    "branch": "7402",  # je
    "test": "85db",  # test ebx, ebx
    "nop": "90",
}
COLUMN = np.tile(np.arange(100), 16), np.repeat(np.arange(16), 100) * 4  # rows, and bytes into each
RANDOM = np.random.default_rng(1).integers(0, X_BYTES // 64, 1000) * 64


def traced(*threads, indices=0, windows=0):
    """Each thread is a list of steps: an instruction's name, and the offset into `x` that rax holds."""
    steps = [(thread, *step) for thread, own in enumerate(threads) for step in own]
    log = np.zeros(trace.HEADER_BYTES + len(steps) * np.dtype(trace.STEP).itemsize, "uint8")
    log[:8].view("int64")[0] = len(steps)
    logged = log[trace.HEADER_BYTES :].view(trace.STEP)
    logged["thread"], names, offsets = zip(*steps, strict=True)
    logged["ip"] = [16 * list(CODE).index(name) for name in names]
    logged["code"] = [list(bytes.fromhex(CODE[name]).ljust(16, b"\0")) for name in names]
    logged["registers"][:, RAX], logged["indices"], logged["window"] = X + np.array(offsets), indices, windows
    return trace.read_trace(log, [("x", X, X_BYTES)])


def loop(offsets, *body):
    return [(name, offset) for offset in offsets for name in body]


def gain(cause, ratio, *buffers, low=None):
    return Gain(WhatIf(cause, "So", dict.fromkeys(buffers)), ratio, low or ratio / 1.02, ratio * 1.02)


def explained(seen, gains=(), counts=(), l1=L1):
    patterns = find_patterns(seen, l1, L2) if seen else pd.DataFrame(columns=["cause", "buffer"])
    gains = {each.what_if.cause: each for each in gains}
    ranked = causes.ranked(gains, patterns, 1e6)
    return [causes.describe(cause, gains, seen, patterns, l1, pd.Series(dict(counts))) for cause in ranked]


@on_x86
@pytest.mark.parametrize(
    ("threads", "cause", "words"),
    [
        ([loop(COLUMN[0] * 4096 + COLUMN[1], "store")], "set-conflict", "4,096 B, so its lines fall in 1 of"),
        ([loop(COLUMN[0] * 1024 + COLUMN[1], "load")], "set-conflict", "4 of L1's 64 sets"),
        ([loop(range(0, 2_000_000, 1000), "load")], "sparse-lines", "stride of 1,000 B, and uses 4 B of"),
        ([loop(range(0, 128_000, 64), "fetch", "shuffle")], "sparse-lines", "loads from `x`"),
        ([loop([*range(4, 4096, 64)] * 20, "wide", "fetch")], "split-lines", "64 B at a time, and 100%"),
        ([loop([0] * 99, "store"), loop([8] * 99, "load")], "false-sharing", "uses other bytes"),
        ([loop([0] * 99, "store"), loop([0] * 99, "store")], "false-sharing", "the sharing is true"),
        ([loop(RANDOM, "chase")], "memory-latency", "wait for the last miss"),
        ([loop(RANDOM, "load")], "memory-latency", "in no order"),
        ([loop(range(0, 1 << 21, 64), "wide")], "memory-bandwidth", ""),
        (
            [[s for bit in RANDOM & 64 for s in loop([0], "branch", *["nop"][:bit])]],
            "branch-misses",
            "no pattern",
        ),
        ([loop([0] * 99, "divide")], "in-core", "divsd, which wait for one another"),
    ],
)
def test_a_pattern_is_named(threads, cause, words):
    first = explained(traced(*threads))[0]
    assert first["cause"] == cause
    assert words in first["evidence"]
    assert first["gain"] is None


@on_x86
@pytest.mark.parametrize(
    "threads",
    [
        [loop(COLUMN[0] * 4160 + COLUMN[1], "store")],  # padded
        [loop(COLUMN[0] * 4096 + COLUMN[1], "load", "divide")],  # the divisions hide the conflicts
        [loop([0] * 99, "store"), loop([64] * 99, "store")],
        [loop([0] * 99, "load"), loop([8] * 99, "load")],
        [[step for turn in range(999) for step in loop([0], "branch", *["nop"][: turn % 3])]],
    ],
)
def test_a_harmless_pattern_is_left_out(threads):
    assert [row["cause"] for row in explained(traced(*threads))] == ["in-core"]


@on_x86
@pytest.mark.parametrize(("second_window", "cause"), [(0, "false-sharing"), (2, "in-core")])
def test_lines_that_were_seen_contended_count_after_one_thread_has_got_ahead(second_window, cause):
    windows = np.repeat([0, 1, second_window], [100, 900, 100])
    seen = traced(loop([0] * 1000, "store"), loop([8] * 100, "store"), windows=windows)
    assert explained(seen)[0]["cause"] == cause


@on_x86
def test_conflicts_follow_the_caches_ways():
    ten_rows = traced(loop([row * 4096 + at for at in range(0, 400, 4) for row in range(10)], "load"))
    assert explained(ten_rows, l1=Geometry(64, 8))[0]["cause"] == "set-conflict"
    assert explained(ten_rows, l1=Geometry(64, 12))[0]["cause"] == "in-core"


@on_x86
def test_a_gather_gives_an_access_for_each_lane():
    lanes = np.arange(-8, 8, dtype="int32") * 100
    accesses = traced([("gather", 8000)], indices=lanes.view("uint8")).accesses
    assert list(accesses["offset"]) == list(8000 + 4 * lanes)


@on_x86
def test_a_buffer_steers_only_if_a_branch_tests_its_values():
    assert steers(traced(loop([0], "load", "test", "branch")), "x")
    assert not steers(traced(loop([0], "store", "test", "branch", "load")), "x")


@on_x86
def test_a_what_if_that_gains_nothing_overrules_the_trace():
    split = traced(loop([*range(4, 4096, 64)] * 20, "store", "fetch"))
    assert [row["cause"] for row in explained(split, [gain("split-lines", 1.02, "x")])] == ["in-core"]


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([gain("tlb", 1.3), gain("memory-latency", 3, "x")], ["memory-latency", "tlb"]),
        ([gain("tlb", 1.15), gain("subnormals", 1.03)], ["in-core", "tlb"]),
        ([gain("subnormals", 1.15)], ["subnormals"]),
        ([gain("tlb", 2, low=0.9)], ["in-core"]),
        ([gain("branch-misses", 3.1), gain("memory-latency", 3, "x")], ["memory-latency"]),
    ],
)
def test_measured_gains_are_ranked(gains, expected):
    assert [row["cause"] for row in explained(None, gains)] == expected


def test_a_row_has_its_gain_and_its_counter():
    (row,) = explained(None, [gain("memory-bandwidth", 3, "a")], {"l2_miss": 65536.0})
    assert (row["buffer"], row["gain"]) == ("a", 3)
    assert "3.00 times as fast (2.94 to 3.06)" in row["evidence"]
    assert "l2_miss reads 65,536 a call" in row["evidence"]


@pytest.fixture
def explain(cli, monkeypatch):
    """Runs the command on a kernel of the corpus, with a short trace and no time for further rounds."""
    for name, value in {"MOST_STEPS": 8000, "WINDOW_STEPS": 2000}.items():
        monkeypatch.setattr(trace, name, value)
    monkeypatch.setattr(measuring, "_EFFORT", replace(measuring._EFFORT, rounds=3, round_seconds=0.002))

    def run(file, options, *more):
        done = cli("kernel", ROOT / "experiments/slow-kernels" / file, *options.split(), "--explain", *more)
        assert done.returncode == 0, done.stderr
        return done

    return run


@on_x86
def test_the_command_names_the_line_and_draws_the_trace(explain, cli, tmp_path):
    done = explain("channels.c", "-b channels=130KiB:uint32 --function slow --rounds 3 -o why.csv")
    assert done.stdout.startswith("slow takes ")
    assert "set-conflict: channels.c:10 loads from `channels` with a stride of 4,096 B" in done.stdout
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")
    assert "as-is" in set(pd.read_csv(tmp_path / "why.csv")["source"])
    assert cli("show", "why.csv").stdout.startswith(done.stdout)


@pytest.mark.parametrize("options", ["--size 4KiB,8KiB", "--baseline slow", "--roofline", "--dry-run"])
def test_more_than_one_thing_to_explain_is_refused(cli, options):
    source = ROOT / "experiments/slow-kernels/sum.c"
    done = cli("kernel", source, "-b", "x:float32", "--explain", *options.split())
    assert done.returncode == 2
    assert "--explain" in done.stderr


@pytest.mark.slow
def test_without_stepping_the_what_ifs_still_answer(explain, monkeypatch):
    monkeypatch.setattr(trace, "read_trace", lambda *_: None)
    done = explain("filter.c", "-b x=64KiB:uint32 -b kept=64KiB --function slow --format json --no-save")
    first = json.loads(done.stdout)[0]
    assert (first["cause"], first["line"]) == ("branch-misses", None)
    assert "single-stepping is not possible" in done.stderr


@on_x86
@pytest.mark.slow
def test_openmp_threads_are_traced(explain, two_cpus):
    options = "-b values=512KiB:uint8 -b bins=8KiB --team --threads 2 --cflags=-fopenmp --function slow"
    rows = json.loads(explain("bins.c", options, "--format", "json", "--no-save", "--rounds", 3).stdout)
    assert ("false-sharing", "bins") in [(row["cause"], row["buffer"]) for row in rows]


@on_x86
@pytest.mark.slow
def test_a_later_phase_of_a_library_is_seen_in_its_own_memory(explain, tmp_path):
    (tmp_path / "late.c").write_text(
        "#include <membench.h>\n"
        "static volatile char rows[32][4096];\n"
        "MB_KERNEL(late) {\n"
        "    for (volatile int i = 0; i < 20000; i++) {}\n"
        "    for (int i = 0; i < 32 * 40000; i++) rows[i % 32][i / 32 % 4096] = 1;\n"
        "    return 0;\n"
        "}\n"
    )
    build = ["cc", "-O2", "-g", "-shared", "-fPIC", f"-I{source_dir()}", "late.c", "-o", "late.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    done = explain(tmp_path / "late.so", "--function late --format json --no-save --rounds 3")
    first = json.loads(done.stdout)[0]
    assert (first["cause"], first["buffer"], first["line"]) == ("set-conflict", None, "late.c:5")


@on_x86
@pytest.mark.slow
def test_a_long_call_of_an_expression_gets_fewer_what_ifs(explain, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_SECONDS", 0.001)
    monkeypatch.setattr(measuring, "_LEAST_WHAT_IFS", 1)
    (tmp_path / "odd.h").write_text(
        "static int odd(volatile unsigned *x, long n) { while (n--) if (x[n] & 1) x[n] = 0; return 0; }\n"
    )
    done = explain(tmp_path / "odd.h", "-b x=2MiB:uint32 --no-save", "--call", "odd(x, count(x))")
    assert "what-ifs left out, since the call is long or" in done.stderr
    assert "branch-misses: odd.h:1" in done.stdout
