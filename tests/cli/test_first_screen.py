"""What a run or `show` prints without -v."""

import modelled_machine as model
import pandas as pd
import pytest

from membench.cli.reporting import print_notes
from membench.schema.warnings import WARNINGS
from membench.storage.files import save


@pytest.fixture
def show(cli, tmp_path):
    def lines(samples, *options):
        done = cli("show", save(samples, tmp_path / "run.csv", force=True), *options)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return lines


def sweep(sizes):
    points = [({"case": "abc"[n], "size_bytes": size}, size + n) for size in sizes for n in range(3)]
    return model.samples_of("mine", "ns", points, noise=0, rounds=6)


def test_the_answer_comes_first_and_v_has_every_point(show):
    samples = model.latency()
    short, whole = show(samples), show(samples, "-v")
    assert short[0] == whole[0] and short[0].startswith("A dependent load takes")
    assert len(short) <= 30 and short[-1].endswith("-v prints every point")
    points = samples.drop_duplicates(["case", "size_bytes", "pages"])
    assert sum(line.startswith(("random", "page-local")) for line in whole) == len(points)


def test_an_axis_goes_across_the_columns(show):
    lines = show(sweep(range(100, 120)))
    assert lines[1].split() == ["size", "a", "b", "c"]
    assert [line.split() for line in lines[3:-1]] == [
        [str(size), "B", str(size), str(size + 1), str(size + 2)] for size in range(100, 120)
    ]


def test_a_long_sweep_keeps_its_ends_and_a_point_with_two_modes(show):
    samples = sweep(range(100, 200))
    samples.loc[samples.eval("case == 'a' and size_bytes == 101 and round_id >= 4"), "time_ns"] *= 3
    lines = show(samples)
    rows = {line.split()[0]: line.split()[2] for line in lines if " B " in line}
    assert len(lines) <= 30 and f"{len(rows)} of 100 rows" in lines[-1]
    assert (rows["100"], rows["101"], rows["199"]) == ("100", "101/303?", "199")


@pytest.mark.parametrize("warning", ["core-shared", "preempted", "no-huge-pages"])
def test_a_doubt_is_said_once(show, warning):
    text = " ".join(show(model.latency(warnings=warning)))
    assert text.count(WARNINGS[warning].meaning) == text.count(warning) == 1


def test_many_experiments_get_a_line_each(show):
    samples = pd.concat([model.cross_core_write(), model.parallelism(), model.numa(warnings="preempted")])
    _, _, write, parallelism, numa, _ = show(samples)
    assert "another core has just written is 3." in write and "loads in flight" in parallelism
    assert "preempted" in numa


def test_notes_take_three_lines_with_where_it_was_saved(capsys):
    print_notes({"notes": list("abcde"), "harness": {"floor_ns": 20, "skew_ns": None}}, "saved as x")
    assert capsys.readouterr().err.splitlines() == ["a", "b", "saved as x; -v prints 3 more notes"]


def test_the_threads_are_named_even_where_the_size_tells_the_points_apart(show):
    points = [
        ({"case": "abc"[n], "size_bytes": 100 + at, "threads": 1 + at // 19}, 5)
        for at in range(20)
        for n in range(3)
    ]
    assert show(model.samples_of("mine", "ns", points, noise=0))[1].split()[:2] == ["size", "threads"]


def test_two_machines_are_read_alike_in_either_order(cli, tmp_path):
    for host, l3 in (("a", 1 << 22), ("b", 1 << 30)):
        samples = model.latency().assign(host=host, run=host)
        caches = [{"level": 3, "size_bytes": l3, "count": 1}]
        samples.attrs = {"membench": {"machine": {"caches": caches, "cores": 1, "online_cpus": "0"}}}
        save(samples, tmp_path / f"{host}.csv")
    orders = [cli("show", *files, "-v").stdout for files in (["a.csv", "b.csv"], ["b.csv", "a.csv"])]
    first, second = (set(text.split("\n\n")[0].splitlines()) for text in orders)
    assert first == second and any("A dependent load takes" in line for line in first)
