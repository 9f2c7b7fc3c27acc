"""The survey's machinery, on real runs of the quickest experiments."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import time
from dataclasses import replace

import pandas as pd
import pytest
from sysroots import Sysroot, x86

import membench
from membench import suite
from membench.errors import CheckFailed, Unavailable
from membench.schema.units import GiB, MiB
from membench.storage import files
from membench.survey import measuring

QUICK = ("survey", "--smoke", "--only", "stride,flush", "-o")


def breaking(monkeypatch, name, fault):
    """The fault strikes in the measuring process, after that experiment's first round."""
    real = measuring.run_in_turns

    def turns(request, on_progress):
        def strike(share):
            if request.experiment.name == name and share >= 1 / request.effort.rounds:
                fault()
            on_progress(share)

        return real(request, strike)

    monkeypatch.setattr(measuring, "run_in_turns", turns)


def raising(error):
    def fault():
        raise error

    return fault


def ctrl_c():
    os.kill(os.getppid(), signal.SIGINT)
    time.sleep(0.1)


def statuses(folder):
    record = json.loads((folder / "findings.json").read_text())
    return {name: outcome["status"] for name, outcome in record["experiments"].items()}


def test_every_built_in_experiment_is_in_the_survey():
    assert set(suite.survey_parts()) == set(suite.experiments()) - {"sustained"}  # it needs minutes


def test_rounds_replace_the_surveys_own(cli, tmp_path, machine, no_figures):
    assert cli("survey", "--smoke", "--only", "flush", "--rounds", "3", "-o", "out").returncode == 0
    assert set(membench.load(tmp_path / "out/flush.csv")["round_id"]) == {0, 1, 2}
    assert {request.effort.rounds for request in measuring.plan("tlb", machine, False, 25)} == {25}


def test_a_finished_survey_is_kept_unless_forced(cli, tmp_path, no_figures):
    assert cli(*QUICK, "out").returncode == 0
    expected = {"stride.csv", "stride.json", "flush.csv", "flush.json", "findings.json", "report.html"}
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*expected, "survey.json"}
    first = (tmp_path / "out/flush.csv").read_bytes()

    again = cli(*QUICK, "out")
    assert again.returncode == 2 and "--force" in again.stderr
    other_kind = cli("survey", "--only", "tlb", "-o", "out")
    assert other_kind.returncode == 2 and "kind is smoke" in other_kind.stderr
    assert cli(*QUICK, "out", "--resume").returncode == 0
    assert (tmp_path / "out/flush.csv").read_bytes() == first

    (tmp_path / "out/latency.csv").write_text("kept")
    assert cli("survey", "--smoke", "--only", "flush", "-o", "out", "--force").returncode == 0
    assert (tmp_path / "out/flush.csv").read_bytes() != first
    left = expected - {"stride.csv", "stride.json"} | {"survey.json", "latency.csv"}
    assert {path.name for path in (tmp_path / "out").iterdir()} == left
    over_mine = cli("survey", "--smoke", "-o", "out", "--force")
    assert over_mine.returncode == 2 and "no survey wrote it" in over_mine.stderr
    assert (tmp_path / "out/latency.csv").read_text() == "kept"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_force_keeps_the_old_survey_until_the_new_one_succeeds(cli, tmp_path, monkeypatch, no_figures):
    assert cli(*QUICK, "out").returncode == 0
    old = contents(tmp_path / "out")
    for fault, status in [(ctrl_c, 130), (raising(CheckFailed("wrong")), 1)]:
        with monkeypatch.context() as patch:
            breaking(patch, "flush", fault)
            assert cli(*QUICK, "out", "--force").returncode == status
        assert contents(tmp_path / "out") == old
    done = cli(*QUICK, "out", "--force")
    assert done.returncode == 0 and "out/report.html" in done.stdout
    assert {path.name for path in (tmp_path / "out").iterdir()} == old.keys()
    assert all(content != old[name] for name, content in contents(tmp_path / "out").items())


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (raising(CheckFailed("element 3 is wrong")), "element 3 is wrong"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by signal 9"),
        pytest.param(lambda: time.sleep(60), "no progress", marks=pytest.mark.slow),
    ],
    ids=["wrong", "killed", "hung"],
)
def test_a_failure_costs_one_experiment_and_resuming_tries_it_again(
    cli, tmp_path, monkeypatch, no_figures, fault, reason
):
    with monkeypatch.context() as patch:
        breaking(patch, "stride", fault)
        if reason == "no progress":
            patch.setattr(measuring, "SILENT_SECONDS", 0.7)
        done = cli(*QUICK, "out")
    assert done.returncode == 1
    assert reason in done.stdout and reason in (tmp_path / "out/report.html").read_text()
    assert statuses(tmp_path / "out") == {"stride": "failed", "flush": "done"}
    kept = (tmp_path / "out/flush.csv").read_bytes()

    assert cli(*QUICK, "out").returncode == 0
    assert statuses(tmp_path / "out") == {"stride": "done", "flush": "done"}
    assert (tmp_path / "out/flush.csv").read_bytes() == kept


def test_a_full_disk_does_not_lose_an_experiments_samples(cli, tmp_path, monkeypatch):
    def write_files(contents, force, real=files.write_files):
        if "spare" not in next(iter(contents)).parts:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(contents, force)

    monkeypatch.setattr(files, "write_files", write_files)
    monkeypatch.setattr("tempfile.gettempdir", lambda: tmp_path / "spare")
    done = cli(*QUICK, "out")
    assert done.returncode == 1
    for name in ("stride", "flush"):
        assert f"spare/{name}.csv instead" in done.stderr
        assert set(membench.load(tmp_path / f"spare/{name}.csv")["experiment"]) == {name}


def test_a_skip_is_listed_with_its_reason_and_is_no_failure(cli, monkeypatch, no_figures):
    breaking(monkeypatch, "stride", raising(Unavailable("it needs \x1b[31m a library")))
    done = cli(*QUICK, "out")
    assert done.returncode == 0
    assert r"Skipped stride: it needs \x1b[31m a library" in done.stdout
    assert cli("survey", "--smoke", "--only", "stride", "-o", "none").returncode == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "file"], "not a folder"),
        (["-o", "file/below"], "cannot write"),
        (["-o", "."], "latency.csv exists"),
        (["-o", ".", "--force"], "latency.csv exists"),
        (["--only", "latncy"], "'latncy' is unknown"),
        (["--only", "tlb", "--skip", "tlb"], "no experiment"),
        (["--resume"], "name it with -o"),
        (["--sysroot", "."], "add --dry-run"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(cli, tmp_path, arguments, cause):
    for name in ("file", "latency.csv"):
        (tmp_path / name).write_text("mine")
    done = cli("survey", *arguments)
    assert done.returncode == 2 and cause in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        ("file", "latency.csv"), "mine"
    )


def test_experiments_take_turns_from_the_start_of_the_survey_to_its_end(monkeypatch, machine):
    def turns(request, _):
        for _ in range(request.effort.rounds):
            order.append(request.experiment.name[0])
            yield
        raise Unavailable("enough")

    order = []
    monkeypatch.setattr(measuring, "run_in_turns", turns)
    rounds = {"stride": 2, "flush": 6}
    measuring._take_turns(rounds, lambda n: measuring.plan(n, machine, True, rounds[n]), [0], lambda _: None)
    assert "".join(order) == "fsfffsff"


def test_ctrl_c_saves_the_rounds_so_far_as_unfinished(cli, tmp_path, monkeypatch, no_figures):
    with monkeypatch.context() as patch:
        breaking(patch, "flush", ctrl_c)
        stopped = cli(*QUICK, "out", "--rounds", "4")
    assert stopped.returncode == 130 and "to go on" in stopped.stderr
    assert json.loads((tmp_path / "out/survey.json").read_text())["finished"] is False
    assert not (tmp_path / "out/findings.json").exists()
    for name in ("stride", "flush"):
        samples = membench.load(tmp_path / f"out/{name}.csv")
        assert samples.attrs["membench"]["partial"] and samples["warnings"].str.contains("partial").all()

    assert cli(*QUICK, "out").returncode == 0
    assert json.loads((tmp_path / "out/survey.json").read_text())["finished"] is True
    assert not membench.load(tmp_path / "out/flush.csv").attrs["membench"]["partial"]


@pytest.mark.slow
def test_a_second_survey_is_locked_out_and_ctrl_c_leaves_no_process(cli, program, tmp_path):
    command, environment = program
    arguments = ["survey", "--only", "flush,stride", "--rounds", "500", "-o", str(tmp_path / "out")]
    with subprocess.Popen(
        [*command, *arguments], env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as survey:
        assert "measuring" in survey.stderr.readline()
        intruder = cli(*arguments)
        os.killpg(survey.pid, signal.SIGINT)
        said = survey.stderr.read()
    assert survey.returncode == 130 and "Traceback" not in said
    assert intruder.returncode == 2 and "another survey" in intruder.stderr
    with pytest.raises(ProcessLookupError):
        os.killpg(survey.pid, 0)


@pytest.mark.slow
def test_192_cpus_plan_to_under_three_minutes(larger_machine):
    *private, l3 = larger_machine(192).caches
    machine, seconds = larger_machine(192, caches=(*private, replace(l3, size_bytes=480 * MiB))), {}
    for name in suite.survey_parts():
        try:
            seconds[name] = sum(request.seconds for request in measuring.plan(name, machine, smoke=False))
        except Unavailable:
            assert name.startswith(("gpu-", "dispatch"))
    assert sum(seconds.values()) < 160, seconds


@pytest.mark.slow
def test_two_sockets_with_vast_caches_plan_to_under_three_minutes(tmp_path, cli):
    tree = Sysroot(tmp_path / "root").write(
        {"proc/meminfo": f"MemTotal: {1 << 30} kB\nMemAvailable: {1 << 29} kB"}
    )
    for socket in (0, 1):
        cpus = range(96 * socket, 96 * socket + 96)
        tree.cores(cpus, package=socket, identity=x86(flags="sse2 avx avx2 fma avx512f clflush"))
        tree.cache(3, "491520K", cpus).node(socket, cpus, 512 * GiB)
    said = cli("survey", "--dry-run", "--sysroot", tree.finish())
    assert float(re.search(r"expected time ([\d.]+) s", said.stderr)[1]) < 180


@pytest.mark.parametrize(
    ("rank", "output", "status", "said"),
    [("1", "runs/{host}", 0, "add {rank}"), ("0", "runs", 2, "every rank would write")],
)
def test_ranks_never_share_a_folder(cli, tmp_path, monkeypatch, rank, output, status, said):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    monkeypatch.setenv("SLURM_LOCALID", rank)
    done = cli(*QUICK, output)
    assert done.returncode == status and said in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ompi_info"), reason="needs Open MPI")
def test_under_mpirun_each_rank_keeps_to_its_binding(program, tmp_path, machine, two_cpus):
    command, environment = program
    launch = ["mpirun", "--allow-run-as-root", "--use-hwthread-cpus", "--bind-to", "hwthread", "-n", "2"]
    survey = ["survey", "--smoke", "--only", "cross-core-write,flush", "-o", "runs/{host}-{rank}"]
    subprocess.run([*launch, *command, *survey], env=environment, cwd=tmp_path, check=True, timeout=100)
    used = []
    for rank in range(2):
        (folder,) = (tmp_path / "runs").glob(f"*-{rank}")
        bound = json.loads((folder / "survey.json").read_text())["setting"]["cpu_list"]
        assert set(pd.read_csv(folder / "flush.csv")["cpu"]) == {int(bound)}
        assert statuses(folder)["cross-core-write"] == "skipped"
        used.append(bound)
    assert used[0] != used[1]
