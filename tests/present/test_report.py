"""What the report says of one machine or several, and the commands that write it."""

import base64
import html
import re
import shlex

import modelled_machine as model
import pandas as pd
import pytest
from places import ROOT

from membench.present.figures import COLORS
from membench.schema.units import MiB
from membench.storage.files import load, save

MARKUP = "<script>alert(1)</script> $x^$ {{7*7}}"


def words_of(path):
    markup = re.sub(r"<style>.*</style>", "", path.read_text(), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def figures_of(path):
    return [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', path.read_text())]


def commands_of(path):
    return list(map(html.unescape, re.findall(r"<pre><code>(.*)</code>", path.read_text())))


def described(samples, **machine):
    samples.attrs["membench"] = {"machine": model.SIDECAR["machine"] | machine}
    return samples


@pytest.fixture
def report(cli, tmp_path):
    """report(samples, ...): saves each frame, and gives the page on them all."""

    def write(*frames):
        paths = [save(frame, tmp_path / f"{n}.csv", force=True).name for n, frame in enumerate(frames)]
        result = cli("report", *paths, "-o", "page.html", "--force")
        assert result.returncode == 0, result.stderr
        return tmp_path / "page.html"

    return write


def test_two_machines_of_one_name_stand_side_by_side(report):
    small = described(model.parallelism(host="localhost"), kernel="6.1")
    large = described(model.parallelism(host="localhost", run="two"), kernel="6.8")
    large["time_ns"] *= 2
    page = report(small, large)
    words = words_of(page)
    assert "A Modelled CPU (localhost), Linux 6.1" in words
    assert "B Modelled CPU (localhost), Linux 6.8" in words
    assert "B is slower than A at: parallelism (0.500)." in words and "6 slower" in words
    assert "pooled" not in words
    colors = [[color.lower() in figure for color in COLORS[:2]] for figure in figures_of(page)]
    assert colors == [[True, False], [False, True], [True, True], [True, False], [False, True]]


def test_two_surveys_are_not_said_to_differ_in_the_points_that_they_chose(report, no_figures):
    small, large = model.core_to_core(cpus=4, rounds=6), model.core_to_core(cpus=16, rounds=6, host="beta")
    for samples, seconds in ((small, 1), (large, 2)):
        samples.attrs["membench"] = {"command": ["membench", "survey"], "options": {"max_time": seconds}}
    words = words_of(report(small, large))
    assert "the machines differ" in words and "options differ" not in words
    assert "so not compared (228)" in words and "and 28 more" in words


def test_findings_and_points_have_ratios_in_one_direction(report, no_figures):
    small, large = model.latency(largest=256 * MiB), model.latency(host="beta", run="two")
    large["time_ns"] *= 2
    words = words_of(report(small, large))
    rows = re.findall(r"(\w+)[\w ]* latency slower ([\d.]+) ([\d.]+) ([\d.]+) ([\d.]+) ([\d.]+) ns", words)
    assert len(rows) == 4
    for ratio, low, high, before, after in (map(float, row[1:]) for row in rows):
        assert low < ratio < high < 0.7 and ratio == pytest.approx(before / after, 0.01) == pytest.approx(
            0.5, 0.05
        )
    assert re.search(r"B is slower than A at: [^.]*\(0\.\d+\)", words) and "B is faster" not in words


def test_an_experiment_has_a_note_on_its_method_or_the_reason_for_no_ratio(report, no_figures):
    old, new = model.cross_core_write(), model.cross_core_write(host="beta", method=2)
    new["time_ns"] *= 2
    larger = model.parallelism(host="beta").assign(size_bytes=3072 * MiB)
    words = words_of(report(pd.concat([old, model.parallelism()]), pd.concat([new, larger])))
    assert (
        "slower than A at: cross-core-write† (0.500). † The two were measured by different methods" in words
    )
    assert words.count("the method changed, from 1 to 2") == 2
    assert "parallelism not compared no point in common: size 3 GiB against A's size" in words


@pytest.mark.slow
def test_the_commands_that_a_report_prints_run(cli, tmp_path, no_figures):
    assert cli("report", ROOT / "results/reference", "-o", "page.html").returncode == 0
    assert str(ROOT) not in (tmp_path / "page.html").read_text()
    commands = [shlex.split(line) for line in dict.fromkeys(commands_of(tmp_path / "page.html"))]
    assert len(commands) > 20
    for words in commands:
        done = cli(*words[words.index("membench") + 1 :], "--dry-run")
        assert done.returncode in (0, 3), (words, done.stderr)  # 3: this machine lacks what it needs
    flush = next(words for words in commands if words[1] == "flush")
    assert cli(*flush[1:], "-o", "again.csv").returncode == 0
    again, saved = (load(path) for path in (tmp_path / "again.csv", ROOT / "results/reference/flush.csv"))
    assert set(again["case"] + again["state"]) == set(saved["case"] + saved["state"])


def test_runs_of_one_machine_are_pooled_aloud_and_compare_keeps_them_apart(report, cli, tmp_path, no_figures):
    page = report(model.cross_core_write(), model.cross_core_write(cross=20, run="two"))
    assert "Several runs of cross-core-write in 0.csv, 1.csv are pooled" in words_of(page)

    result = cli("compare", "0.csv", "1.csv", "-o", "both.html")
    words = words_of(tmp_path / "both.html")
    assert result.returncode == 4 and "pooled" not in words
    assert re.search(r"3\.\d times slower than one's own 6\.\d times slower", words)
    assert "1 slower" in words
    assert cli("compare", "0.csv", "1.csv", "-o", "both.html").returncode == 2


def test_an_inconclusive_point_has_its_reason_on_the_page(report, no_figures):
    shared = model.cross_core_write(cross=30, host="beta", warnings="core-shared")
    words = words_of(report(model.cross_core_write(), shared))
    assert re.search(r"cross [\d. ]+GB/s [\d. ]+inconclusive core-shared core-shared after", words)


def test_the_page_repeats_the_terminal_and_its_command_plans_the_same_points(cli, tmp_path, no_figures):
    options = ["--case", "random", "--size", "8KiB,12800", "--rounds", "2"]
    shown = cli("latency", *options, "--smoke", "-o", "run.csv", "-v")
    assert cli("report", "run.csv", "-o", "page.html").returncode == 0
    words = words_of(tmp_path / "page.html")
    table = [line for line in shown.stdout.splitlines() if not line.startswith("--")]
    notes = [line for line in shown.stderr.splitlines() if "harness floor" in line]
    assert table and notes
    for line in (*table, *notes):
        assert " ".join(line.split()) in words

    planned = cli("latency", *options, "--dry-run", "--format", "csv").stdout
    for has_sidecar in (True, False):
        if not has_sidecar:
            (tmp_path / "run.json").unlink()
            cli("report", "run.csv", "-o", "page.html", "--force")
        command = shlex.split(commands_of(tmp_path / "page.html")[-1])
        arguments = command[command.index("membench") + 1 :]
        assert cli(*arguments, "--dry-run", "--format", "csv").stdout == planned


def test_an_unresolved_finding_gives_its_cause_and_what_to_run(report, no_figures):
    page = report(model.cross_core_write(warnings="preempted"))
    assert "another task or the hypervisor took a CPU during the samples). Next:" in words_of(page)
    assert commands_of(page)[0] == "membench survey --only cross-core-write"


def test_a_warning_stands_beside_the_answer_wherever_that_is_given(report, no_figures):
    words = words_of(report(model.cross_core_write(warnings="core-shared")))
    overview, card = words.split("the evidence")
    assert "times slower than one's own core-shared" in overview
    assert "core-shared : another hardware thread" in overview
    assert "This rests on points with warnings (core-shared)." in card


def test_a_figure_that_fails_is_named_on_the_page_and_fails_the_command(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("membench.present.figures.new_figure", lambda *_, **__: 1 / 0)
    save(model.cross_core_write(), tmp_path / "run.csv")
    result = cli("report", "run.csv", "-o", "page.html")
    failure = "the figure of cross-core-write could not be drawn (ZeroDivisionError"
    assert result.returncode == 1 and failure in result.stderr
    assert failure in words_of(tmp_path / "page.html")
    assert "times slower" in words_of(tmp_path / "page.html")


@pytest.mark.filterwarnings("error")
def test_text_from_a_file_stays_text_in_the_page_and_its_figures(report):
    name = f"{MARKUP} 測定 \x1b[2J\x07\u202e"
    samples = model.samples_of(
        name, "ns", [({"case": name}, 5), ({"case": "b"}, 6)], host=name, cpu_model=name
    )
    samples.attrs["membench"] = {"notes": [name], "command": ["membench", "kernel", name]}
    page = report(samples)
    [figure] = figures_of(page)
    for text in (page.read_text(), figure):
        assert "<script" not in text and not re.search("[\x00-\x09\x0b-\x1f\u202e]", text)
        assert "測定" in text
    assert rf"{MARKUP} 測定 \x1b[2J\x07\u202e" in words_of(page)


def test_the_command_needs_no_sidecar_keeps_hosts_apart_and_overwrites_nothing(cli, tmp_path, no_figures):
    both = pd.concat([model.cross_core_write(), model.cross_core_write(cross=20, host="beta")])
    both.to_csv(tmp_path / "both.csv", sep=";", decimal=",", index=False)
    assert cli("report", "both.csv", "-o", "page.html").returncode == 0
    words = words_of(tmp_path / "page.html")
    assert re.search(r"3\.\d times slower than one's own 6\.\d times slower", words)
    assert "No JSON file" in words
    assert cli("report", "both.csv", "-o", "page.html").returncode == 2

    save(pd.concat([model.cross_core_write(host=f"node{n}") for n in range(5)]), tmp_path / "more.csv")
    crowded = cli("report", "both.csv", "more.csv", "-o", "more.html")
    assert crowded.returncode == 2 and "compare --outliers" in crowded.stderr
    assert "does not end in .html" in cli("report", "more.csv", "-o", "more.csv", "--force").stderr


def test_an_imported_matrix_gets_a_page(cli, tmp_path, no_figures):
    (tmp_path / "matrix.csv").write_text(",,\n20,,\n30,40,\n")
    assert cli("report", "matrix.csv", "-o", "page.html").returncode == 0
    assert "30 ns for the median pair (20 to 40) among 3 CPUs" in words_of(tmp_path / "page.html")


def test_an_edited_sidecar_costs_only_the_machine_section(report, no_figures):
    samples = model.cross_core_write()
    samples.attrs["membench"] = {"machine": {"caches": 3, "kernel": "6.1"}, "notes": 7, "versions": []}
    words = words_of(report(samples))
    assert "Kernel Linux 6.1" in words and "times slower" in words
