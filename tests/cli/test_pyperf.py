import subprocess
import sys

import pyperf
import pytest
from sample_frames import joined, make_samples

from membench.errors import BadInput
from membench.present.pyperf_export import export
from membench.storage.files import load, save

TIMES = [100, 101, 102]


def real_pyperf(*arguments):
    command = [sys.executable, "-m", "pyperf", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def assert_pyperf_reads(path):
    assert "Median +- MAD" in real_pyperf("stats", path)
    assert "#" in real_pyperf("hist", path)


@pytest.mark.parametrize(("unit", "nanoseconds"), [("GB/s", 0.5), ("ns", 1), ("GFLOP/s", 5e5)])
def test_values_are_seconds_per_line_operation_or_million_flops(unit, nanoseconds):
    samples = joined(make_samples([100, 200], unit=unit), make_samples([300], unit=unit, run="second"))
    (benchmark,) = export(samples).suite
    assert benchmark.get_name() == "bandwidth read size=4KiB threads=2 pages=huge"
    assert benchmark.get_metadata()["hostname"] == "alpha"
    assert [len(run.values) for run in benchmark.get_runs()] == [2, 1]
    assert [value * 1e9 / nanoseconds for value in benchmark.get_values()] == pytest.approx([1, 2, 3])


def test_hosts_isas_and_close_sizes_stay_apart_and_names_stay_one_line():
    others = [{"host": "beta\n"}, {"isa": "sse2"}, {"size_bytes": 4097}]
    suite = export(joined(make_samples(TIMES), *(make_samples(TIMES, **other) for other in others))).suite
    assert [benchmark.get_nvalue() for benchmark in suite] == [3] * 4
    assert suite.get_benchmark_names()[1].startswith(r"host=beta\n bandwidth")


def test_points_with_no_time_or_no_work_are_left_out_by_name():
    unusable = joined(make_samples([0], case="frozen"), make_samples(TIMES, case="dropped", bytes=0))
    exported = export(joined(make_samples(TIMES), unusable))
    assert (len(exported.suite), [name.split()[1] for name in exported.left_out]) == (
        1,
        ["frozen", "dropped"],
    )
    with pytest.raises(BadInput, match="above zero"):
        export(unusable)


def test_pyperf_reads_and_compares_exported_samples(cli, tmp_path):
    for name, factor, isa in (("old", 1, "avx2"), ("new", 2, "neon")):
        save(make_samples([time * factor for time in TIMES], isa=isa), tmp_path / f"{name}.csv")
        assert cli("pyperf", f"{name}.csv", "-o", f"{name}.pyperf.json").returncode == 0
    assert_pyperf_reads(tmp_path / "old.pyperf.json")
    assert "2.00x slower" in real_pyperf(
        "compare_to", tmp_path / "old.pyperf.json", tmp_path / "new.pyperf.json"
    )
    sidecar = cli("pyperf", "old.csv", "-o", "old.json")
    assert (sidecar.returncode, "exists" in sidecar.stderr) == (2, True)


@pytest.mark.slow
def test_an_experiment_runs_in_pyperfs_workers(program, two_cpus, tmp_path):
    command, environment = program
    path = tmp_path / "run.json"
    options = ["cross-core-write", "--smoke", "--case", "local,cross", "--processes", "2", "-o", path]
    subprocess.run(
        [*command, "pyperf", *options], env=environment, cwd=tmp_path, check=True, capture_output=True
    )
    suite = pyperf.BenchmarkSuite.load(str(path))
    assert [name.split()[1] for name in suite.get_benchmark_names()] == ["local", "cross"]
    for benchmark in suite:
        assert len({run.get_metadata()["date"] for run in benchmark.get_runs()}) == 2
        assert benchmark.get_nvalue() == 2
    assert "outcome" not in path.read_text()
    assert "not significant" in real_pyperf("compare_to", path, path).lower()


@pytest.mark.parametrize(
    "arguments",
    [["no-such"], ["cross-core-write", "--size", "0"], ["cross-core-write", "-o", "a.csv"], ["gone.csv"]],
)
def test_bad_input_is_refused_before_any_worker_starts(cli, two_cpus, tmp_path, arguments):
    result = cli("pyperf", *arguments)
    assert (result.returncode, result.stderr.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])


@pytest.mark.slow
def test_samples_that_no_file_can_hold_go_to_standard_output(program, tmp_path):
    command, environment = program
    arguments = ["prlimit", "--fsize=100", *command, "pyperf", "flush", "--smoke", "-o", "x.json"]
    done = subprocess.run(arguments, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "the disk is full" in done.stderr
    (tmp_path / "rescued.csv").write_text(done.stdout)
    assert load(tmp_path / "rescued.csv").groupby("run")["round_id"].nunique().tolist() == [2, 2]
