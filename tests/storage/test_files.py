import csv
import errno
import gzip
import io
import json
import os
import re
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from places import ROOT
from sample_frames import joined, make_samples

from membench import suite
from membench.analysis.summary import summarize
from membench.errors import BadInput, FileNote, MembenchError
from membench.schema.columns import KNOWN_METRICS
from membench.storage import sources
from membench.storage.csv_tables import parse_table
from membench.storage.destinations import expand_path
from membench.storage.files import check_destination, load, load_all, save, save_new
from membench.storage.possible_values import require_possible

SAMPLES = joined(
    make_samples(
        [1234.5, 1500, 98765.25] * 2,
        samples=2,
        cycles=123456,
        xsnp_fwd=7,
        store="plain",
        rows=4,
        huge_share=0.5,
    ),
    make_samples([2000] * 6, samples=2, case="write", warnings="preempted;smt-siblings", huge_share=1),
)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_samples_and_sidecar_come_back(tmp_path):
    samples = SAMPLES.copy()
    samples.attrs["membench"] = {"command": "membench bandwidth"}
    path = save(samples, tmp_path / "new" / "run.csv")
    loaded = load(path)
    assert names(path.parent) == ["run.csv", "run.json"]
    assert loaded.attrs == samples.attrs
    pd.testing.assert_frame_equal(loaded, samples, check_like=True)
    pd.testing.assert_frame_equal(summarize(pd.read_csv(path)), summarize(samples))


@pytest.mark.parametrize(
    "text",
    [
        "=1+1",
        "+a",
        "-a",
        "@SUM(A1)",
        "'=kept",
        "'plain",
        "\t=1",
        "a\r=1",
        'a"b,c\nd',
        "NA",
        "007",
        "1E+05",
        "é",
    ],
)
def test_text_is_no_formula_in_the_file_and_comes_back_unchanged(tmp_path, text):
    path = save(make_samples([100], host=text, case=text), tmp_path / "run.csv")
    with path.open(newline="", encoding="utf-8") as file:
        assert not any(cell.startswith(tuple("=+-@\t\r")) for row in csv.reader(file) for cell in row)
    loaded = load(path)
    assert {*loaded.host, *loaded.case} == {text}


@pytest.mark.parametrize("existing", ["run.csv", "run.json"])
def test_nothing_is_overwritten_unasked(tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    with pytest.raises(BadInput, match="--force"):
        save(SAMPLES, tmp_path / "run.csv")
    assert names(tmp_path) == [existing]
    assert (tmp_path / existing).read_text() == "mine"
    assert len(load(save(SAMPLES, tmp_path / "run.csv", force=True))) == len(SAMPLES)


@pytest.mark.parametrize("hard_links", [True, False])
def test_savers_at_once_each_get_their_own_files(tmp_path, monkeypatch, hard_links):
    def no_link(*_):
        raise OSError(errno.EPERM, "no hard links")

    if not hard_links:
        monkeypatch.setattr(os, "link", no_link)
    # As if everyone looked before anyone wrote.
    monkeypatch.setattr("membench.storage.destinations.check_writable", lambda *_: None)
    runs = [make_samples([100], run=f"run{number}") for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        paths = list(pool.map(lambda samples: save_new(samples, tmp_path / "run.csv"), runs))
    assert len(names(tmp_path)) == 12
    for number, path in enumerate(paths):
        assert load(path).run[0] == json.loads(path.with_suffix(".json").read_text())["file"]["runs"][0]
        assert load(path).run[0] == f"run{number}"


def test_a_full_disk_is_reported_and_leaves_the_old_files_whole(tmp_path, monkeypatch):
    path = save(SAMPLES, tmp_path / "run.csv")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def full_after_sidecar(descriptor):
        if os.fstat(descriptor).st_size > 500:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full_after_sidecar)
    with pytest.raises(MembenchError, match="not saved, the disk is full"):
        save(make_samples([100] * 9), path, force=True)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_mistyped_placeholder_is_refused():
    with pytest.raises(BadInput, match=r"write \{host\}"):
        check_destination("runs/{hostname}.csv")


def test_host_and_rank_expand(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "../node7")
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "12")
    assert str(expand_path("runs/{host}-{rank}/{other}.csv")) == "runs/_._node7-12/{other}.csv"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("taken.csv", "taken.png exists"),
        ("taken.png/run.csv", "Not a directory"),
        ("folder.csv", "not a plain file"),
        ("run.json", "does not end in .csv"),
        ("new/" + "x" * 300 + ".csv", "too long"),
        ("/proc/run.csv", "cannot write"),
    ],
)
def test_destinations_are_checked_without_side_effects(tmp_path, name, message):
    (tmp_path / "taken.png").touch()
    (tmp_path / "folder.csv").mkdir()
    assert check_destination(tmp_path / "a/b/run.csv", False) == tmp_path / "a/b/run.csv"
    with pytest.raises(BadInput, match=message):
        check_destination(tmp_path / name, False)
    assert names(tmp_path) == ["folder.csv", "taken.png"]


def as_csv(frame=SAMPLES, **options):
    return frame.to_csv(**{"index": False} | options)


def grouped(thousands, decimal, **options):
    marks = str.maketrans({",": thousands, ".": decimal})
    columns = ["size_bytes", "start_ns", "time_ns", "bytes", "rows", "cycles", "xsnp_fwd", "huge_share"]
    cells = {c: SAMPLES[c].map(lambda x: f"{x:,.10g}".translate(marks), na_action="ignore") for c in columns}
    return as_csv(SAMPLES.assign(**cells), **options)


SPREADSHEET_FORMS = {
    "semicolons and decimal commas": lambda: as_csv(sep=";", decimal=","),
    "semicolons and decimal points": lambda: as_csv(sep=";"),
    "quoted decimal commas": lambda: as_csv(decimal=","),
    "tabs": lambda: as_csv(sep="\t"),
    "byte-order mark and CRLF": lambda: "\ufeff" + as_csv(lineterminator="\r\n"),
    "carriage returns": lambda: as_csv(lineterminator="\r"),
    "all quoted": lambda: as_csv(quoting=csv.QUOTE_ALL),
    "empty rows": lambda: "\n" + as_csv().replace("\n", "\n,,,\n\n", 5) + "\n\n",
    "title rows": lambda: 'Results; 12" rack, May\n\n' + as_csv(),
    "separator hint": lambda: "sep=;\n" + as_csv(sep=";", decimal=","),
    "reordered": lambda: as_csv(SAMPLES[SAMPLES.columns[::-1]]),
    "extra columns": lambda: as_csv(SAMPLES.assign(note="seen", rate=SAMPLES.index / 7), index=True),
    "recased header": lambda: as_csv(SAMPLES.rename(columns=lambda name: f" {name.upper()} ")),
    "no last newline": lambda: as_csv().rstrip(),
    "joined by cat": lambda: as_csv(SAMPLES[:10]) + as_csv(SAMPLES[10:]),
    "English thousands": lambda: grouped(",", "."),
    "German thousands": lambda: grouped(".", ",", sep=";"),
    "German thousands between commas": lambda: grouped(".", ","),
    "French thousands": lambda: grouped("\u202f", ",", sep=";"),
    "missing cells as NA": lambda: as_csv(na_rep="NA"),
}


@pytest.mark.parametrize("form", SPREADSHEET_FORMS)
def test_a_spreadsheets_file_gives_the_same_summary(tmp_path, form):
    (tmp_path / "run.csv").write_bytes(SPREADSHEET_FORMS[form]().encode())
    pd.testing.assert_frame_equal(summarize(load(tmp_path / "run.csv")), summarize(SAMPLES))


REFUSED_FORMS = {
    "is empty": lambda: "",
    "no rows": lambda: as_csv(SAMPLES.head(0)),
    "not a file of membench samples": lambda: "name,age\nAda,36\n",
    "no column time_ns": lambda: as_csv(SAMPLES.drop(columns="time_ns")),
    "two columns named 'bytes'": lambda: as_csv(SAMPLES.rename(columns={"cpu": "bytes"})),
    "schema 2.*upgrade": lambda: as_csv(SAMPLES.assign(schema=2)),
    "schema 3.*upgrade": lambda: "schema,duration\n3,17\n",
    "line 2: time_ns is 'fast'": lambda: as_csv().replace("1234.5", "fast", 1),
    "line 2: time_ns is inf": lambda: as_csv().replace("1234.5", "inf", 1),
    "line 2 has no time_ns": lambda: as_csv().replace("1234.5", "", 1),
    "line 2: time_ns is -5, which is negative": lambda: as_csv().replace("1234.5", "-5", 1),
    "size_bytes is '4 KiB', which is not a plain number": lambda: as_csv(SAMPLES.assign(size_bytes="4 KiB")),
    "line 2: resident is 975, which is above 1.*thousands mark": lambda: as_csv(SAMPLES.assign(resident=975)),
    "measured_ghz is 3249.*thousands mark": lambda: as_csv(SAMPLES.assign(measured_ghz=3249)),
    "core_width is 5125.*thousands mark": lambda: as_csv(SAMPLES.assign(core_width=5125)),
    "huge_share is 1.5.*edited": lambda: as_csv(SAMPLES.assign(huge_share=1.5)),
    "verdict_threshold is '2%'": lambda: as_csv(SAMPLES.assign(verdict_threshold="2%")),
    "cycles is -1, which is negative": lambda: as_csv(SAMPLES.assign(cycles=-1)),
    "threads is 1.5, which is not a whole": lambda: as_csv(SAMPLES.assign(threads=1.5)),
    "own is '01. Feb'": lambda: as_csv(SAMPLES.assign(own="01. Feb", extra_metrics="own")),
    "line 51: time_ns is 'fast'": lambda: as_csv() + as_csv().replace("1234.5", "fast", 1),
    "a latency curve.*membench levels": lambda: "size_bytes,latency_ns\n4096,1.2\n",
    "core-to-core matrix that is not square": lambda: ",,,\n20,,,\n",
    "line 3 is not CPU 2's row": lambda: ",,,\n20,,,\n30,40,50,\n",
    "line 3: 39875 ns is far too high.*thousands mark": lambda: ";;\n20.5;;\n39875;40.25;\n",
    "line 3: '-1' is no latency": lambda: ",,\n20,,\n30,-1,\n",
    "more fields": lambda: as_csv().replace("1234.5", "1234,5"),
    "line 50, saw 27.*joined files": lambda: as_csv() + as_csv(SAMPLES.assign(gap=8), header=False),
    "line 8: .*joined files": lambda: (
        as_csv(make_samples([100])) + as_csv(make_samples([100]).drop(columns="isa"), header=False)
    ),
    "spreadsheet has rounded": lambda: as_csv(SAMPLES.assign(start_ns="1.23457E+11")),
    "fraction or thousands": lambda: as_csv(make_samples(["1,234"]), sep=";"),
    "zero bytes": lambda: as_csv().replace("1234.5", "12\0\0\0\0", 1),
}


@pytest.mark.parametrize("message", REFUSED_FORMS)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(tmp_path, message):
    (tmp_path / "run.csv").write_text(REFUSED_FORMS[message]())
    with pytest.raises(BadInput, match=message):
        load(tmp_path / "run.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_comes_back_from_each_encoding(tmp_path, encoding):
    samples = SAMPLES.assign(cpu_model="Intel® Xeon™", host="Zürich")
    (tmp_path / "run.csv").write_text(as_csv(samples, sep="\t"), encoding)
    pd.testing.assert_frame_equal(load(tmp_path / "run.csv"), samples)


def test_a_huge_file_is_refused(tmp_path):
    path = tmp_path / "run.csv"
    path.touch()
    os.truncate(path, sources.MAX_FILE_BYTES + 1)
    with pytest.raises(BadInput, match="limit of 2 GiB"):
        load(path)


def test_an_emulators_slow_clock_and_narrow_core_load(tmp_path):
    path = save(SAMPLES.assign(measured_ghz=0.012, core_width=0.03), tmp_path / "run.csv")
    assert set(load(path)["measured_ghz"]) == {0.012}


def test_a_gpus_samples_load_although_they_ran_on_no_cpu(tmp_path):
    samples = make_samples([100], threads=1, experiment="gpu-latency", cpu=-1, sm_mhz=1980)
    assert set(load(save(samples, tmp_path / "run.csv"))["cpu"]) == {-1}


def test_an_own_axis_may_have_the_name_of_a_built_in_metric(tmp_path):
    path = save(make_samples([100], fairness="fifo", extra_axes="fairness"), tmp_path / "run.csv")
    assert set(load(path)["fairness"]) == {"fifo"}


def test_no_metric_of_a_built_in_experiment_can_be_negative():
    for experiment in suite.experiments().values():
        for metric in {*experiment.metrics, *KNOWN_METRICS}:
            with pytest.raises(BadInput, match=f"{metric} is -1"):
                require_possible(pd.DataFrame({"experiment": [experiment.name], metric: [-1]}), "run.csv")


def test_an_own_metric_is_not_held_to_the_limits_of_its_built_in_namesake(tmp_path):
    own = make_samples([100], experiment="mine", fairness=95, extra_metrics="fairness")
    assert set(load(save(own, tmp_path / "own.csv"))["fairness"]) == {95}
    both = joined(own, own.assign(experiment="contention"))
    with pytest.raises(BadInput, match="line 8: fairness is 95"):
        load(save(both, tmp_path / "both.csv"))


@pytest.mark.parametrize("chains", [1.5, -2, "01. Feb"])
def test_an_impossible_count_on_an_experiments_axis_is_refused(cli, tmp_path, chains):
    samples = make_samples([100], experiment="parallelism", chains=chains, extra_axes="chains")
    done = cli("show", save(samples, tmp_path / "run.csv"))
    assert (done.returncode, f"no chains of '{chains}'" in done.stderr) == (2, True)


def test_no_saved_fraction_looks_like_thousands(tmp_path):
    shares = [0.975, 0.5, 0.001, 1.0, 0.12345, None]
    path = save(
        make_samples([100], resident=0).assign(resident=shares).set_axis([0] * 6), tmp_path / "run.csv"
    )
    assert not re.search(r"\.\d{3}\b", path.read_text())
    pd.testing.assert_series_equal(load(path)["resident"], pd.Series(shares, name="resident"))


@pytest.mark.parametrize("values", [["1.1", "1.10"], ["007", "8"], ["NA", "x"], ["1", "2"], ["True", "1e3"]])
def test_text_axes_load_as_they_were_saved(tmp_path, values):
    samples = joined(*(make_samples([100], tag=value, extra_axes="tag") for value in values))
    assert summarize(load(save(samples, tmp_path / "run.csv")))["tag"].tolist() == values


@pytest.mark.parametrize("values", [["1.1", "1.10"], ["007", "8"], ["NA", "x"], ["NA"]])
def test_text_axes_of_older_files_are_told_from_numbers(tmp_path, values):
    samples = joined(*(make_samples([100], tag=value, extra_axes="tag") for value in values))
    (tmp_path / "run.csv").write_text(as_csv(samples))
    assert summarize(load(tmp_path / "run.csv"))["tag"].tolist() == values


def test_files_with_different_columns_load_after_cat(tmp_path):
    other = make_samples([300] * 6, experiment="prefetch", gap=8, resident=0.5)
    (tmp_path / "both.csv").write_text(as_csv() + "\ufeff" + as_csv(other, sep=";", decimal=","))
    pd.testing.assert_frame_equal(summarize(load(tmp_path / "both.csv")), summarize(joined(SAMPLES, other)))


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip"])
def test_a_compressed_file_loads_with_its_sidecar_also_from_a_folder(tmp_path, suffix):
    samples = SAMPLES.copy()
    samples.attrs["membench"] = {"command": "membench bandwidth"}
    save(samples, tmp_path / "run.csv").unlink()
    samples.to_csv(tmp_path / f"run.csv{suffix}", index=False)
    loaded = load_all([tmp_path]).frame()
    pd.testing.assert_frame_equal(loaded, samples)
    assert loaded.attrs["membench"] == samples.attrs["membench"]


def test_a_sidecar_that_is_named_in_place_of_its_samples_points_to_them(tmp_path):
    save(SAMPLES, tmp_path / "run.csv")
    with pytest.raises(BadInput, match=r"name .*run\.csv instead"):
        load(tmp_path / "run.json")


def workbook():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.xlsx", workbook, "workbook.*export"),
        ("run.csv", workbook, "workbook.*export"),
        ("run.csv", lambda: gzip.compress(b"a,b"), "is compressed"),
        ("run.csv.gz", lambda: gzip.compress(as_csv().encode())[:-20], "cannot unpack"),
        ("run.csv.gz", lambda: gzip.compress(b"0" * 20_000), "over the limit"),
    ],
)
def test_a_file_that_is_not_text_gets_advice_that_fits(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 10_000)
    (tmp_path / name).write_bytes(content())
    with pytest.raises(BadInput, match=message):
        load(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        ",,\n20.5,,\n30,40,\n",
        "\ufeff;;\r\n20,5;;\r\n30;40;\r\n\r\n",
        'Title,,\n"","",""\n"20.5","",""\n\n"30","40",""',
        ", , ,\n20.5, , ,\n  \n30, 40, ,\n",
    ],
)
def test_a_matrix_of_core_to_core_latency_loads_as_samples(tmp_path, text):
    (tmp_path / "matrix.csv").write_text(text)
    pairs = summarize(load(tmp_path / "matrix.csv"))[["from_cpu", "to_cpu", "value"]]
    assert pairs.to_numpy().tolist() == [[1, 0, 20.5], [2, 0, 30], [2, 1, 40]]


def test_a_matrix_may_have_both_triangles_and_another_below_it(tmp_path):
    (tmp_path / "matrix.csv").write_text(",21\n20,\n,\n45,\n")
    pairs = load(tmp_path / "matrix.csv")[["case", "from_cpu", "to_cpu", "time_ns"]].to_numpy().tolist()
    assert pairs == [["imported", 0, 1, 21], ["imported", 1, 0, 20], ["imported-2", 1, 0, 45]]


def test_a_cut_anywhere_in_a_line_is_noticed_without_the_sidecar(tmp_path):
    whole = save(SAMPLES.tail(2), tmp_path / "run.csv").read_bytes()
    for end in range(whole.rindex(b"\n", 0, -1) + 2, len(whole) - 1, 7):
        if not whole[:end].endswith(b"preempted"):
            (tmp_path / "cut.csv").write_bytes(whole[:end])
            with pytest.raises(BadInput, match="truncated"):
                load(tmp_path / "cut.csv")


def test_a_filtered_file_keeps_its_sidecar_and_says_that_rows_are_missing(tmp_path):
    samples = SAMPLES.copy()
    samples.attrs["membench"] = {"seconds": 2}
    path = save(samples, tmp_path / "run.csv")
    SAMPLES[SAMPLES.case == "write"].to_csv(path, index=False)
    with pytest.warns(FileNote, match="24 of the 48 rows"):
        assert load(path).attrs == samples.attrs


def test_a_glob_or_a_folder_may_hold_other_files(cli, tmp_path):
    clean = cli("show", save(SAMPLES, tmp_path / "results/run.csv")).stdout
    (tmp_path / "results/run.png").write_bytes(b"\x89PNG")
    (tmp_path / "results/notes.txt").write_text("before the update")
    (tmp_path / "results/hosts.csv").write_text("name,rack\nalpha,1\n")
    for paths in (["results"], sorted((tmp_path / "results").iterdir())):
        done = cli("show", *paths)
        assert (done.stdout, done.stderr.count("\n")) == (clean, 1) and "hosts.csv" in done.stderr
    (tmp_path / "results/cut.csv").write_text(as_csv()[:40])
    assert cli("show", "results").returncode == 2


def test_an_added_column_named_like_an_axis_is_no_axis(tmp_path):
    path = tmp_path / "run.csv"
    for cells in (range(len(SAMPLES)), 5):
        pd.read_csv(save(SAMPLES, path, force=True)).assign(n=cells).to_csv(path, index=False)
        pd.testing.assert_frame_equal(summarize(load(path)), summarize(SAMPLES))
    SAMPLES.rename_axis("n").to_csv(path := tmp_path / "other.csv")
    with pytest.raises(BadInput, match="added column 'n'"):
        load(path)
    path.write_text(as_csv(joined(make_samples([100], n=1), make_samples([200], n=2))))
    assert summarize(load(path))["n"].tolist() == [1, 2]


def test_a_sidecar_holds_no_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my files").mkdir()
    written = {
        f"{tmp_path}/my files": "my files",
        f"-I{tmp_path}/include": "-Iinclude",
        "src:file=/home/ada/secret/in.npy": "src:file=in.npy",
        "/usr/bin/gcc -O2 /tmp/build/k.c": "gcc -O2 k.c",
        "needs /dev/cpu/0/msr": "needs /dev/cpu/0/msr",
        "f(a / b, 2 /n) /* GB/s */": "f(a / b, 2 /n) /* GB/s */",
    }
    samples = SAMPLES.copy()
    samples.attrs["membench"] = {"command": list(written)}
    assert load(save(samples, "run.csv")).attrs["membench"]["command"] == list(written.values())


@pytest.mark.parametrize("sidecar", ["{broken", "[]", '{"file": {"rows": 999, "runs": ["another"]}}'])
def test_a_sidecar_that_is_not_this_files_is_ignored(tmp_path, sidecar):
    path = save(SAMPLES, tmp_path / "run.csv")
    path.with_suffix(".json").write_text(sidecar)
    assert load(path).attrs == {}


def test_any_table_can_be_read_with_its_line_numbers():
    text = b"My curve\nSize_Bytes;latency_ns\n1024;1,250\n\n2048;14,5\n"
    table = parse_table(text, "curve.csv", ["size_bytes", "latency_ns"], (), "a curve")
    assert table.to_dict() == {"size_bytes": {3: 1024, 5: 2048}, "latency_ns": {3: 1.25, 5: 14.5}}


def test_a_schema_1_file_opens_for_ever():
    """Part of a real run, with its host renamed. Never save it again with a later version."""
    samples = load(ROOT / "tests" / "data" / "schema-1.csv")
    assert summarize(samples).set_index("case")["value"].round(3).to_dict() == {
        "local": 51.426,
        "cross": 15.894,
    }
    assert samples.attrs["membench"]["machine"]["host"] == "example"
