import json

import modelled_machine as model
import pytest
from places import SHARED

from membench.schema.units import KiB, MiB, geometric_range
from membench.storage.files import save

LMBENCH = SHARED / "inputs/peer-output"
ROWS = [(size, model.by_level(size, [1.25, 4.5, 15.5, 90.5])) for size in geometric_range(4 * KiB, 256 * MiB)]
CURVE = "size_bytes,latency_ns\n" + "".join(f"{size},{ns}\n" for size, ns in ROWS)


def levels(cli, path):
    done = cli("levels", path, "--format", "json")
    assert done.returncode == 0, done.stderr
    return {level.pop("name"): level for level in json.loads(done.stdout)}, done.stderr


@pytest.mark.parametrize(
    "text",
    [CURVE, "\ufeffMy curve\r\n\r\n" + CURVE.replace(",", ";").replace(".", ",").replace("\n", "\r\n")],
)
def test_a_bare_curve_as_typed_or_from_a_spreadsheet(cli, tmp_path, text):
    (tmp_path / "curve.csv").write_text(text)
    found, _ = levels(cli, "curve.csv")
    assert {name: level["latency_ns"] for name, level in found.items()} == {
        "L1": 1.25,
        "L2": 4.5,
        "L3": 15.5,
        "memory": 90.5,
    }
    assert (found["L2"]["size_low_bytes"], found["L2"]["size_high_bytes"]) == (MiB, 2 * MiB)
    assert found["memory"]["size_bytes"] is None


def test_a_curve_of_the_times_beyond_an_l1_hit_has_the_same_levels(cli, tmp_path):
    rows = "".join(f"{size},{ns - 1.25}\n" for size, ns in ROWS)
    (tmp_path / "curve.csv").write_text("size_bytes,latency_ns\n" + rows)
    found, notes = levels(cli, "curve.csv")
    assert [level["latency_ns"] for level in found.values()] == [0, 3.25, 14.25, 89.25]
    assert found["L1"]["size_low_bytes"] == 32 * KiB and "beyond an L1 hit" in notes


def test_samples_and_a_survey_folder_show_the_reported_sizes(cli, tmp_path):
    save(model.latency(), tmp_path / "survey/latency.csv")
    found, notes = levels(cli, "survey/latency.csv")
    assert [level["reported_bytes"] for level in found.values()] == [*model.CACHES.values(), None]
    assert "pages=huge" in notes
    assert levels(cli, "survey")[0] == found
    assert "16 MiB to 19.03 MiB" in cli("levels", "survey").stdout


def lat_mem_rd(heading, rows):
    return f'{heading}\n"stride=64\n' + "".join(f"{size / MiB:.5f} {ns:.3f}\n" for size, ns in rows) + "\n"


def test_lmbench_output_gives_the_levels_of_its_random_block(cli, tmp_path):
    sequential = lat_mem_rd("Memory load latency", [(size, min(ns, 4.5)) for size, ns in ROWS])
    (tmp_path / "curve.csv").write_text(CURVE)
    (tmp_path / "bare.txt").write_text(lat_mem_rd("", ROWS))
    (tmp_path / "log.txt").write_text(sequential + lat_mem_rd("Random load latency", ROWS))
    assert levels(cli, "bare.txt")[0] == levels(cli, "log.txt")[0] == levels(cli, "curve.csv")[0]
    (tmp_path / "sequential.txt").write_text(sequential)
    found, notes = levels(cli, "sequential.txt")
    assert list(found) == ["L1"] and "run with -t" in notes


@pytest.mark.skipif(not LMBENCH.is_dir(), reason="no output of lmbench beside the checkout")
@pytest.mark.parametrize("name", ["lat_mem_rd.txt", "lat_mem_rd-two-blocks.txt"])
def test_real_lmbench_output(cli, name):
    *caches, _ = (found := levels(cli, LMBENCH / name)[0]).values()
    assert list(found) == ["L1", "L2", "L3", "memory"]
    for level, size in zip(caches, [64 * KiB, 512 * KiB, 8 * MiB], strict=True):
        assert 0.5 <= level["size_bytes"] / size <= 2


def test_a_hybrid_cpu_shows_the_measured_cores_own_sizes(cli, tmp_path):
    samples = model.latency(cpu=5)
    kinds = [(1, 48 * KiB, "0-3"), (1, 32 * KiB, "4-7")]
    caches = [dict(zip(("level", "size_bytes", "cpus"), kind, strict=True)) for kind in kinds]
    samples.attrs["membench"] = {"machine": {"caches": caches}}
    save(samples, tmp_path / "latency.csv")
    assert levels(cli, "latency.csv")[0]["L1"]["reported_bytes"] == 32 * KiB


def test_a_curve_that_never_reaches_memory_says_why(cli, tmp_path):
    save(model.latency(largest=8 * MiB), tmp_path / "short.csv")
    found, notes = levels(cli, "short.csv")
    assert list(found) == ["L1", "L2", "L3"]
    assert "No memory level" in notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "no column size_bytes, latency_ns"),
        (CURVE.replace("8192,1.25", "8192,"), "line 3 has no positive latency_ns"),
        (CURVE.replace("8192,1.25", "-8192,1.25"), "line 3 has no positive size_bytes"),
        (CURVE.replace("8192,", "0.00781,"), "give sizes in bytes"),
        (CURVE.replace("8192,1.25", "8192,1253"), "line 3: latency_ns is far too high"),
        (CURVE.replace("1048576,4.5", "1048576,4512"), "far too high: a spreadsheet"),
        ('"stride=64\n0.00049 1.2\n0.00098\n', "line 3 is not a size and a latency"),
        (model.tlb().to_csv(index=False), "holds tlb, not a latency curve"),
    ],
    ids=[
        "foreign",
        "blank",
        "negative",
        "megabytes",
        "lost-dot",
        "lost-dot-in-l2",
        "cut-lmbench",
        "other-experiment",
    ],
)
def test_a_bad_file_is_refused_with_the_cause(cli, tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text)
    done = cli("levels", "bad.csv")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
