"""Checks --git and the gate on lz4: `targets.py LZ4 harness`, or `targets.py LZ4 unchanged|slower RUNS`.

LZ4 is a git repository that has lib/ under the tags v1.8.3 and v1.9.4. It is cloned, and not changed.
Set XDG_CACHE_HOME to an empty folder for times that include compiling.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

TAGS = ("v1.8.3", "v1.9.4")
COMPRESS = "LZ4_compress_default(src, dst, bytes(src), bytes(dst))"
BENCHMARKS = f"""threshold = "5%"
buffers = ["src:file=corpus.txt", "dst=1MiB"]

[[benchmark]]
name = "compress"
files = ["lib/lz4.c"]
call = "{COMPRESS}"

[[benchmark]]
name = "compress fast"
files = ["lib/lz4.h", "lib/lz4.c"]
call = "LZ4_compress_fast(src, dst, bytes(src), bytes(dst), 8)"

[[benchmark]]
name = "decompress"
files = ["lib/lz4.h", "lib/lz4.c"]
buffers = ["src:file=corpus.txt", "dst=1MiB", "out=1MiB"]
setup = "int packed = {COMPRESS};"
call = "LZ4_decompress_safe(dst, out, packed, bytes(out))"

[[benchmark]]
name = "xxh32"
files = ["lib/xxhash.c"]
call = "XXH32(src, bytes(src), 0)"

[[benchmark]]
name = "xxh64"
files = ["lib/xxhash.h", "lib/xxhash.c"]
call = "XXH64(src, bytes(src), 0)"
"""
# Callers of XXH64, but not xxhash.c, then hash a tenth of the bytes twice.
SLOWDOWN = """
#ifndef XXH_STATIC_LINKING_ONLY
#define XXH64(input, size, seed) (XXH64(input, (size) / 10, seed), XXH64(input, size, seed))
#endif
"""


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def membench(*arguments):
    began = time.monotonic()
    command = [sys.executable, "-m", "membench", *arguments, "--format", "csv"]
    done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return done.returncode, time.monotonic() - began, pd.read_csv(io.StringIO(done.stdout))


def against_harness(harness):
    output("cc", "-O2", harness, "-o", "alone")
    for tag in TAGS:
        output("git", "worktree", "add", "-q", tag, tag)
        flags = ("-O3", "-march=native", "-fPIC", "-fno-semantic-interposition", "-shared")
        output("cc", *flags, f"{tag}/lib/lz4.c", "-o", f"{tag}.so")
    buffers = ("-b", "src:file=corpus.txt", "-b", "dst=1MiB")
    versions = ("--git", ",".join(TAGS), "--tolerance", "none")
    for _ in range(3):
        with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
            _, seconds, table = membench("kernel", "lib/lz4.c", "--call", COMPRESS, *buffers, *versions)
        warm = table[table["state"] == "warm"]
        ours = [*warm["value"], warm["ratio"].iloc[-1]]
        theirs = map(float, output("./alone", "corpus.txt", *(f"./{tag}.so" for tag in TAGS)).split())
        compared = (f"{a:.4g} against {b:.4g} ({a / b - 1:+.1%})" for a, b in zip(ours, theirs, strict=True))
        print(f"{seconds:.1f} s;", "; ".join(map(" ".join, zip((*TAGS, "ratio"), compared, strict=True))))


def gate(slower, runs):
    Path("membench.toml").write_text(BENCHMARKS)
    if slower:
        with open("lib/xxhash.h", "a") as header:
            header.write(SLOWDOWN)
    for _ in range(runs):
        status, seconds, table = membench("gate", "--base", "HEAD")
        verdicts = ", ".join(f"{row.ratio:.3f} {row.verdict}" for row in table.itertuples())
        print(f"exit {status} in {seconds:.1f} s: {verdicts}", flush=True)


def main(repository, trial, runs="20"):
    harness = Path(__file__).with_name("lz4_alone.c").absolute()
    with tempfile.TemporaryDirectory() as folder:
        output("git", "-c", "advice.detachedHead=false", "clone", "-q", "-b", TAGS[1], repository, folder)
        os.chdir(folder)
        Path("corpus.txt").write_bytes(b"".join(map(Path.read_bytes, sorted(Path("lib").glob("*.[ch]")))))
        if trial == "harness":
            against_harness(harness)
        else:
            gate(trial == "slower", int(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
