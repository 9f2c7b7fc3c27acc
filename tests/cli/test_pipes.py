"""The program in a pipeline: standard input, readers that go away, and Ctrl-C before it has started."""

import gzip
import os
import subprocess

import pytest
from sample_frames import make_samples

from membench.storage.files import save


@pytest.fixture
def run(program, tmp_path):
    def start(*arguments, shell='"$@"', **streams):
        command, environment = program
        return subprocess.run(
            ["sh", "-c", f"exec {shell}", "sh", *command, *arguments],
            cwd=tmp_path,
            env=environment,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )

    return start


@pytest.fixture
def unread_pipe():
    """As `head` leaves it."""
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


def test_a_dash_reads_standard_input(cli, tmp_path):
    path = save(make_samples([100] * 6), tmp_path / "run.csv")
    (tmp_path / "run.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    original = os.dup(0)
    with path.open() as file:
        os.dup2(file.fileno(), 0)
    try:
        piped, exhausted = cli("show", "-"), cli("show", "-")
    finally:
        os.dup2(original, 0)
        os.close(original)
    assert piped.stdout == cli("show", path).stdout == cli("show", "run.csv.gz").stdout != ""
    assert (exhausted.returncode, "standard input is empty" in exhausted.stderr) == (2, True)


def test_a_reader_that_leaves_does_not_change_the_verdict(run, tmp_path, unread_pipe):
    save(make_samples([100] * 9), tmp_path / "old.csv")
    save(make_samples([300] * 9, run="second"), tmp_path / "new.csv")
    assert run("compare", "old.csv", "new.csv", stdout=unread_pipe, stderr=unread_pipe).returncode == 4


def test_a_survey_outlives_its_reader(run, tmp_path, unread_pipe):
    done = run("survey", "--smoke", "--only", "flush", "-o", "out", stdout=unread_pipe, stderr=unread_pipe)
    assert done.returncode == 0
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize(
    ("redirection", "status", "message"),
    [(">&-", 0, b""), (">/dev/full", 1, b"cannot write the output: No space left on device\n")],
)
def test_a_closed_or_full_stdout_gives_no_traceback(run, redirection, status, message):
    done = run("--version", shell=f'"$@" {redirection}')
    assert (done.returncode, done.stderr.removeprefix(b"membench: ")) == (status, message)


def test_ctrl_c_while_the_program_loads_gives_no_traceback(run, tmp_path):
    (tmp_path / "click.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\n")
    done = run("--version")
    assert (done.returncode, done.stderr) == (130, b"membench: interrupted\n")
