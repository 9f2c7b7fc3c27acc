import errno
import json
import os
import pty
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import membench
from membench import suite
from membench.stopping import STOP_SIGNALS, interrupted_by_stops

HIDE_CURSOR = "\x1b[?25l"  # as a progress bar does first
SMOKE = ("flush", "--smoke")


def test_a_run_prints_a_table_and_saves_samples_sidecar_and_plot(cli, tmp_path, two_cpus, nothing_disturbs):
    done = cli("cross-core-write", "--smoke", "-v")
    assert done.returncode == 0
    assert "vs local" in done.stdout
    assert "another core has just written is" in done.stdout
    assert "harness floor" in done.stderr
    assert "start skew" in done.stderr
    [saved] = tmp_path.glob("results/cross-core-write-*.csv")
    assert saved.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    sidecar = json.loads(saved.with_suffix(".json").read_text())
    assert sidecar["command"] == ["membench", "cross-core-write", "--smoke", "-v"]

    samples = pd.read_csv(saved)
    required = "schema method run host cpu_model experiment case store size_bytes threads pages isa round_id"
    required += " sample_id thread cpu start_ns time_ns bytes ops unit cycles xsnp_fwd rfo_hitm warnings"
    assert set(required.split()) <= set(samples)
    assert not [column for column in samples if hasattr(pd.DataFrame, column)]
    for counter in sidecar["counters"]["missing"]:
        assert samples[counter].isna().all()
        assert counter in done.stderr
    assert cli("show", saved, "-v").stdout == done.stdout


def test_json_is_all_that_goes_to_stdout(cli, tmp_path):
    summary = json.loads(cli(*SMOKE, "--no-save", "--format", "json", "--state", "dirty").stdout)
    assert {(row["state"], row["unit"], row["low"]) for row in summary} == {("dirty", "ns", None)}
    assert not list(tmp_path.iterdir())


def test_a_dry_run_writes_nothing(cli, tmp_path):
    done = cli(
        "flush", "--dry-run", "--format", "json", "--size", "1MiB", "--size", "3MiB", "--pages", "base"
    )
    assert {(row["size_bytes"], row["memory_bytes"]) for row in json.loads(done.stdout)} == {
        (1 << 20, 1 << 20),
        (3 << 20, 3 << 20),
    }
    assert "expected time" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("flush --case nope", "'nope' is unknown: choose from clflush"),
        ("flush --size 0", "--size: 0 B is out of range"),
        ("flush --size 12XB", "'12XB' is not a size"),
        ("flush --size 50TiB", "of memory and only"),
        ("flush --cpus 9999", "CPU 9999 is absent"),
        ("flush --cpus {cpu},{cpu}", "is named twice"),
        ("flush --cpus 0-99999999", "past the limit"),
        ("flush --rounds 0", "--rounds"),
        ("flush --max-time soon", "--max-time"),
        ("flush --counters nope", "nope"),
        ("flush -o /proc/none/x.csv", "/proc/none"),
        ("flush -o x.csv --no-save", "contradict"),
        ("flush --sysroot /none", "sysroot"),
        ("flush --isa avx2", "No such option"),
        ("interleave-write --size 1MiB", "No such option"),
        ("interleave-write --width 12", "not a multiple of 8"),
        ("cross-core-wirte", "did you mean cross-core-write"),
        ("show none.csv", "none.csv"),
        ("plot none.csv -o x.bmp", "image format"),
    ],
)
def test_bad_input_is_one_line_and_status_2(cli, tmp_path, machine, arguments, cause):
    done = cli(*arguments.format(cpu=machine.allowed_cpus[0]).split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert not list(tmp_path.iterdir())


def test_what_this_machine_cannot_run_is_status_3(cli, machine):
    foreign = "neon" if machine.arch == "x86_64" else "sse2"
    for arguments in (["--threads", 60000], ["--threads", 1], ["--isa", foreign]):
        done = cli("cross-core-write", *arguments)
        assert (done.returncode, done.stderr.count("\n")) == (3, 1)


def test_no_file_is_overwritten_unasked(cli, tmp_path):
    (tmp_path / "x.png").write_text("mine")
    assert cli(*SMOKE, "-o", "x.csv").returncode == 2
    assert (tmp_path / "x.png").read_text() == "mine"
    assert cli(*SMOKE, "-o", "x.csv", "--force").returncode == 0
    assert cli("plot", "x.csv", "-o", "x.png").returncode == 2
    assert cli("plot", "x.csv", "-o", "x.svg").returncode == 0


def test_runs_in_the_same_second_get_files_of_their_own(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("membench.cli.saving.time", type("Still", (), {"strftime": lambda _: "now"}))
    assert [cli(*SMOKE).returncode for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in tmp_path.glob("results/*.csv")) == [
        "flush-now-2.csv",
        "flush-now.csv",
    ]


def test_a_failed_plot_keeps_the_samples_and_the_table(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("membench.present.figures.png_bytes", lambda figure: 1 / 0)
    done = cli(*SMOKE, "-o", "x.csv")
    assert done.returncode == 1
    assert "the samples are safe in x.csv" in done.stderr
    assert "Flushing costs" in done.stdout
    assert len(membench.load(tmp_path / "x.csv"))


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_full_disk_does_not_lose_the_samples(cli, tmp_path, monkeypatch, everywhere):
    from membench.storage import files

    def write_files(contents, force, real=files.write_files):
        if everywhere or not str(next(iter(contents))).startswith(str(tmp_path / "spare")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(contents, force)

    monkeypatch.setattr(files, "write_files", write_files)
    monkeypatch.setattr("tempfile.gettempdir", lambda: tmp_path / "spare")
    done = cli(*SMOKE, "-o", "x.csv")
    assert done.returncode == 1
    assert "No space left" in done.stderr
    if everywhere:
        (tmp_path / "spare").mkdir(exist_ok=True)
        (tmp_path / "spare/x.csv").write_text(done.stdout)
    assert membench.load(tmp_path / "spare/x.csv")["round_id"].nunique() == 2


STOPPED_EXPERIMENT = """
import ctypes, itertools, os
from membench.declare import Experiment, Phase, Plan, Step

rounds = itertools.count()

def kernel():
    if next(rounds) < 2:
        return ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value
    print("stuck", flush=True)
    return ctypes.cast(ctypes.CDLL(None).pause, ctypes.c_void_p).value  # never looks at the cancel word

plan = Plan([Phase([Step(kernel, ops=1)], timed=True)])
EXPERIMENT = Experiment("stuck", "?", {"only": ""}, lambda point: plan, "ns")
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGXCPU"])
def test_a_request_to_stop_interrupts_as_ctrl_c_does(name, monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    handlers = {stop: signal.signal(stop, lambda *_: None) for stop in {*STOP_SIGNALS, signal.Signals[name]}}
    try:
        with pytest.raises(KeyboardInterrupt), interrupted_by_stops():
            signal.raise_signal(signal.Signals[name])
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)


def test_a_signal_ends_even_a_stuck_kernel_and_keeps_the_finished_samples(program, tmp_path):
    command, environment = program
    (tmp_path / "stuck.py").write_text(STOPPED_EXPERIMENT)
    arguments = [*command, "stuck.py", "-o", "x.csv", "--counters", "none"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, cwd=tmp_path, env=environment, **pipes) as process:
        try:
            assert process.stdout.readline() == "stuck\n"
            time.sleep(0.1)
            process.send_signal(signal.SIGUSR1)
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in errors
    samples = membench.load(tmp_path / "x.csv")
    assert set(samples["round_id"]) == {0, 1}
    assert samples["warnings"].str.contains("partial").all()
    assert samples.attrs["membench"]["partial"] is True


SWALLOWING = {
    "a finalizer": "type('Doomed', (), {'__del__': lambda self: stop()})()",
    "a hook of fork": "os.register_at_fork(after_in_parent=stop); os.fork() or os._exit(0)",
}


@pytest.mark.parametrize("place", SWALLOWING)
def test_a_signal_that_arrives_where_python_drops_exceptions_still_stops_the_run(program, tmp_path, place):
    command, environment = program
    (tmp_path / "slow.py").write_text(
        "import os, signal, time\n"
        "def stop(): signal.raise_signal(signal.SIGTERM)\n"
        f"{SWALLOWING[place]}\n"
        "time.sleep(20)\n"
    )
    done = subprocess.run(
        [*command, "slow.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.strip()) == (130, "membench: interrupted")


def test_a_terminal_gets_a_progress_bar(cli, monkeypatch):
    ours, theirs = pty.openpty()
    with open(theirs, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        patch.setenv("TERM", "xterm")
        assert cli(*SMOKE, "--no-save").returncode == 0
        assert HIDE_CURSOR in os.read(ours, 4096).decode(errors="replace")
    os.close(ours)
    assert HIDE_CURSOR not in cli(*SMOKE, "--no-save").stderr


def test_help_lists_everything_without_loading_the_heavy_libraries(program):
    command, environment = program
    done = subprocess.run(
        [command[0], "-X", "importtime", *command[1:], "--help"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert all(name in done.stdout for name in [*suite.experiments(), "list", "show", "plot"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "matplotlib", "scipy", "rich", "cupy"}


def test_list_gives_a_reason_for_whatever_cannot_run(cli, machine):
    os.sched_setaffinity(0, machine.allowed_cpus[-1:])
    try:
        listed = {row["name"]: row for row in json.loads(cli("list", "--format", "json").stdout)}
        ran = json.loads(cli("flush", "--dry-run", "--format", "json").stdout)
    finally:
        os.sched_setaffinity(0, machine.allowed_cpus)
    assert listed.keys() == suite.experiments().keys()
    assert all(row["available"] == (row["reason"] is None) for row in listed.values())
    assert listed["flush"]["available"]
    assert "needs 2 CPUs" in listed["cross-core-write"]["reason"]
    assert {row["cpus"] for row in ran} == {str(machine.allowed_cpus[-1])}
