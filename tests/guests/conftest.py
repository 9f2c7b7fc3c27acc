"""These tests change system settings, so they exist only inside the guests that .ci/guests boots.

Timings mean nothing there. Everything runs in one process, because imports are slow under emulation.
"""

from pathlib import Path

import pytest

if "membench_guest" not in Path("/proc/cmdline").read_text().split():
    collect_ignore_glob = ["*"]


@pytest.fixture
def setting():
    """setting(path, value): writes a file of /proc or /sys, and puts its value back after the test."""
    before = {}

    def write(path, value):
        before.setdefault(path, Path(path).read_text())
        Path(path).write_text(str(value))

    yield write
    for path, value in reversed(before.items()):
        Path(path).write_text(value)


@pytest.fixture
def cgroup():
    """The folder of a new cgroup, which holds this process during the test."""
    root = Path("/sys/fs/cgroup")
    (root / "cgroup.subtree_control").write_text("+cpu +cpuset +memory +hugetlb")
    (root / "test").mkdir()
    (root / "test/cgroup.procs").write_text("0")
    yield root / "test"
    (root / "cgroup.procs").write_text("0")
    (root / "test").rmdir()


@pytest.fixture
def refusal(capsys):
    """refusal("latency --size 1TiB"): the exit status and the message of a command that measures nothing."""
    from membench.cli import exit_status

    def run(command):
        capsys.readouterr()
        status = exit_status([*command.split(), "--no-save"])
        printed = capsys.readouterr()
        assert not printed.out
        return status, printed.err

    return run
