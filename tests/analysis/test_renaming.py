"""`compare` finds a user's kernel again after its file was renamed."""

import pytest
from sample_frames import joined, make_samples

import membench

TIMES = range(996, 1005)


def kernel_run(files, slower=None):
    """`files` has each source's hash by its name, and `slower` names one that takes twice as long."""
    experiment = f"kernel-{next(iter(files)).removesuffix('.c')}"
    parts = []
    for name in files:
        labels = {"source": name} if len(files) > 1 else {}
        times = [2 * time if name == slower else time for time in TIMES]
        parts.append(make_samples(times, experiment=experiment, **labels))
    samples = joined(*parts)
    sources = [{"name": name, "sha256": digest} for name, digest in files.items()]
    samples.attrs["membench"] = {"experiment": experiment, "sources": sources}
    return samples


def test_an_edited_and_renamed_source_is_compared(cli, tmp_path):
    membench.save(kernel_run({"old.c": "1"}), tmp_path / "before.csv")
    membench.save(kernel_run({"new.c": "2"}, slower="new.c"), tmp_path / "after.csv")
    done = cli("compare", "before.csv", "after.csv")
    assert done.returncode == 4
    assert "kernel-new is taken to be kernel-old under another name" in done.stderr


def test_hashes_say_which_of_several_files_became_which():
    before = kernel_run({"a.c": "1", "b.c": "2", "c.c": "3"})
    after = kernel_run({"x.c": "1", "y.c": "3", "z.c": "2"}, slower="y.c")
    with pytest.warns(UserWarning, match="under another name"):
        points = membench.compare(before, after)
    assert dict(zip(points["source"], points["ratio"], strict=True)) == {"a.c": 1, "b.c": 1, "c.c": 0.5}
    assert set(after["source"]) == {"x.c", "y.c", "z.c"}


def test_built_in_experiments_are_never_taken_for_each_other():
    with pytest.raises(membench.BadInput, match="no point in common"):
        membench.compare(make_samples(TIMES), make_samples(TIMES, experiment="latency"))
