"""Every experiment plans within the limits of a machine unlike the usual ones."""

import json
import os
import subprocess

import pytest
from sysroots import Sysroot, arm

import membench
from membench import suite
from membench.schema.units import MiB, parse_cpus

ON_CPUS = [name for name, experiment in suite.experiments().items() if not name.startswith("gpu-")]


@pytest.fixture(scope="module")
def odd_sysroot(tmp_path_factory):
    """64 KiB pages, 128-byte lines, caches of unknown size, a node without memory and one without CPUs."""
    tree = Sysroot(tmp_path_factory.mktemp("odd")).cores(
        [2, 5, 1030, 2000], l1="", l2=None, line=128, identity=arm()
    )
    tree.node(3, [2, 5, 1030], memory=0).node(7, [2000]).node(9, [])
    files = {
        "sys/kernel/mm/transparent_hugepage/hpage_pmd_size": 512 * MiB,
        "proc/self/cgroup": "0::/",
        "sys/fs/cgroup/cpuset.cpus.effective": "5-2000",
        "sys/fs/cgroup/cpu.max": "200000 100000",
        "sys/fs/cgroup/memory.max": 700 * MiB,
    }
    return tree.write(files).finish()


@pytest.mark.parametrize("name", ON_CPUS)
def test_default_plans_respect_the_cpuset_the_quota_and_the_memory_limit(cli, odd_sysroot, name):
    outcome = cli(name, "--dry-run", "--sysroot", odd_sysroot, "--format", "json")
    if outcome.returncode == 3 and suite.named(name).requires:
        pytest.skip(outcome.stderr)
    assert outcome.returncode == 0, outcome.stderr
    for point in json.loads(outcome.stdout):
        assert set(parse_cpus(point["cpus"])) < {5, 1030, 2000}  # two at most, for the quota
        assert point["memory_bytes"] < 700 * MiB


def test_one_allowed_cpu_and_an_ascii_locale(program, machine, tmp_path):
    command, environment = program
    last = machine.allowed_cpus[-1]

    def confined(*arguments):
        return subprocess.run(
            [*command, *arguments, "--smoke"],
            env=environment | {"LC_ALL": "POSIX", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
            preexec_fn=lambda: os.sched_setaffinity(0, {last}),
            capture_output=True,
            text=True,
            cwd=tmp_path,
        )

    assert confined("bandwidth", "-o", "run.csv").returncode == 0
    assert set(membench.load(tmp_path / "run.csv")["cpu"]) == {last}
    refused = confined("cross-core-write")
    assert (refused.returncode, refused.stderr.count("\n")) == (3, 1)
    assert "2 CPUs" in refused.stderr
