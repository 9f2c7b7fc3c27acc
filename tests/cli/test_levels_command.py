import json

import modelled_machine as model
import pytest

from membench.schema.units import KiB, MiB, geometric_range
from membench.storage.files import save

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


def test_samples_and_a_survey_folder_show_the_reported_sizes(cli, tmp_path):
    save(model.latency(), tmp_path / "survey/latency.csv")
    found, notes = levels(cli, "survey/latency.csv")
    assert [level["reported_bytes"] for level in found.values()] == [*model.CACHES.values(), None]
    assert "pages=huge" in notes
    assert levels(cli, "survey")[0] == found
    assert "16 MiB" in cli("levels", "survey").stdout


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
        (model.tlb().to_csv(index=False), "holds tlb, not a latency curve"),
    ],
    ids=["foreign", "blank", "negative", "megabytes", "other-experiment"],
)
def test_a_bad_file_is_refused_with_the_cause(cli, tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text)
    done = cli("levels", "bad.csv")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
