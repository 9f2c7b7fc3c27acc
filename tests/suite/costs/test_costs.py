"""The experiments on costs: their checks can fail, their counts are right, and their sentences are true."""

import ctypes
import os
import re
from dataclasses import replace

import modelled_machine as model
import numpy as np
import pandas as pd
import pytest
from declaring import sabotaged

import membench
from membench import suite
from membench.analysis.summary import summary_with_rounds
from membench.engine.planner import make_request
from membench.errors import BadInput, CheckFailed, Unavailable
from membench.present.naming import format_number
from membench.present.readout import summary_readout
from membench.schema.units import KiB, MiB
from membench.suite.costs.random_access import LANES, lane_words, visited

ONCE = {"smoke": True, "rounds": 1}
PR_SET_THP_DISABLE = 41


def with_integer(prefix, index, change):
    def mend(step):
        integers = list(step.integers)
        if step.kernel.startswith(prefix):
            integers[index] = change(integers[index])
        return replace(step, integers=integers)

    return mend


def without(kernel):
    return lambda step: replace(step, kernel="empty") if step.kernel.startswith(kernel) else step


def run_or_skip(experiment, **options):
    try:
        return membench.run(experiment, **ONCE, **options)
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize(
    ("name", "case", "change"),
    [
        ("contention", "add", with_integer("contention_add_collect", 1, lambda threads: threads - 1)),
        ("contention", "mutex", without("contention_mutex_collect")),
        ("random-access", "read", with_integer("random", 0, lambda words: words - 8)),
        ("random-access", "read", with_integer("random", 1, lambda draws: draws // 2)),
        ("random-access", "write", with_integer("random", 2, lambda word: word + 1)),
        ("random-access", "update", lambda step: replace(step, kernel=step.kernel.replace("update", "read"))),
        ("alignment", "load", with_integer("alignment", 0, lambda turns: turns - 1)),
        ("alignment", "store", with_integer("alignment", 0, lambda turns: turns - 1)),
        ("alignment", "alias", lambda step: replace(step, kernel=step.kernel.replace("alias", "load"))),
        ("page-faults", "touch", without("pages_discard")),
        ("page-faults", "touch", with_integer("touch", 0, lambda size: size // 2)),
    ],
)
def test_other_work_than_the_declared_fails(name, case, change):
    with pytest.raises(CheckFailed):
        membench.run(sabotaged(name, change), case=case, threads=1, **ONCE)


def test_contending_threads_stop_together_and_share_the_operations(two_cpus):
    samples = membench.run("contention", cpus=two_cpus, **ONCE)
    assert len(samples[["case", "sharing"]].drop_duplicates()) == 12
    for _, sample in samples.groupby(["case", "sharing", "sample_id"]):
        done = sample["own_ops"]
        assert done.max() in (2048, 16384)
        assert set(sample["ops"]) == {done.sum() / 2}
        assert sample["fairness"].iloc[0] == pytest.approx(done.min() / done.max(), abs=0.001)
    assert (samples["fairness"] < 1).any()


@pytest.mark.parametrize(("pitch", "word"), [(0, 3), (64, 24)])
def test_a_contender_raises_its_own_counter_until_told_to_stop(call_kernel, pitch, word):
    counters, stop = np.zeros(64, np.uint64), np.zeros(1, np.uint8)
    assert call_kernel("contention_cas", "scalar", [counters, stop], [pitch, 3, 100]) == 100
    assert call_kernel("contention_cas", "scalar", [counters, stop], [pitch, 3, 100]) == 1
    assert counters[word] == counters.sum() == 101


def test_random_updates_land_where_python_says_and_nowhere_else(call_kernel, guarded):
    table = guarded(4).view(np.uint64)
    lane, drawn = lane_words(table.nbytes), np.array([2**40], np.uint64)
    expected = table + np.bincount(visited(lane, range(2**40, 2**40 + 600)), minlength=len(table)).astype(
        "u8"
    )
    for _ in range(2):
        call_kernel("random_update", "scalar", [table, drawn], [lane, 300])
    assert np.array_equal(table, expected)


@pytest.mark.parametrize("size", [64 * KiB, 1_000_000, 8 * MiB])
def test_the_draws_hit_a_cache_as_often_as_random_ones_would(size):
    """A cache of the last `recent` lines of a lane finds a random one with a known probability."""
    lines = lane_words(size) // 8
    assert 0.98 * size <= lines * 64 * LANES <= size
    drawn = visited(lines * 8, range(20_000))[::LANES] // 8
    assert len(set(np.diff(drawn)[:64])) > 32  # no stride to follow
    last_seen, gaps = {}, []
    for time, line in enumerate(drawn.tolist()):
        gaps.append(time - last_seen.get(line, -np.inf))
        last_seen[line] = time
    for recent in (lines // 8, lines // 2):
        found = np.mean(np.array(gaps[recent:]) <= recent)
        assert found == pytest.approx(1 - np.exp(-recent / lines), abs=0.03)


def test_gathers_run_on_the_instruction_sets_that_have_them(isa):
    ran = set(membench.run("random-access", isa=isa, size="4KiB", **ONCE)["case"])
    assert ran - {"read", "write", "update"} == {"avx512": {"gather", "scatter"}, "avx2": {"gather"}}.get(
        isa, set()
    )


def test_a_table_past_the_reach_of_a_gather_is_refused(larger_machine):
    described = larger_machine(2, features=frozenset({"avx2", "fma"}))
    with pytest.raises(Unavailable, match="reaches 16 GiB"):
        make_request(suite.named("random-access"), {"case": "gather", "size": "17GiB"}, described)


@pytest.mark.parametrize("width", [8, 16, 32, 64])
def test_an_access_says_which_boundaries_it_crosses(machine, width):
    page = machine.page_bytes
    samples = run_or_skip("alignment", width=width, offset=[0, 128 - width, 129 - width, page - 1])
    spans = samples.drop_duplicates("offset_bytes").sort_values("offset_bytes")
    assert list(zip(spans.lines_touched, spans.pages_touched, strict=True)) == [
        (1, 1),
        (1, 1),
        (2, 1),
        (2, 2),
    ]


def test_a_width_that_no_access_has_is_refused(machine):
    with pytest.raises(BadInput, match="8, 16, 32, 64"):
        make_request(suite.named("alignment"), {"width": 24}, machine)


@pytest.mark.parametrize("case", ["touch", "populate", "unmap"])
def test_every_base_page_faults_once(machine, case):
    samples = run_or_skip("page-faults", case=case, pages="base", size=64 * machine.page_bytes + 5)
    assert set(samples["ops"]) == {64}
    assert set(samples["size_bytes"]) == {64 * machine.page_bytes}
    assert samples["faults_per_page"].median() == 1
    assert not samples["warnings"].str.contains("page-faulted").any()


def test_a_huge_page_that_is_refused_shows_in_the_faults(machine):
    prctl = ctypes.CDLL(None).prctl
    if prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        pytest.skip("huge pages cannot be turned off for this process")
    try:
        samples = run_or_skip("page-faults", case="touch", pages="huge", threads=1)
    finally:
        prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))
    assert samples["warnings"].str.contains("no-huge-pages").all()
    assert samples["faults_per_page"].min() == machine.huge_page_bytes // machine.page_bytes


@pytest.mark.parametrize(("huge", "reason"), [(None, "are off"), (512 * MiB, "larger --size")])
def test_huge_pages_that_cannot_be_had_are_skipped_or_refused(larger_machine, huge, reason):
    experiment, described = suite.named("page-faults"), larger_machine(2, huge_page_bytes=huge)
    request = make_request(experiment, {}, described)
    assert set(request.dry_run()["pages"]) == {"base"}
    assert reason in request.notes[0]
    with pytest.raises(Unavailable, match=reason):
        make_request(experiment, {"pages": "huge"}, described)


@pytest.mark.parametrize(
    ("make", "rows", "expected"),
    [
        (
            model.contention,
            "threads > 0",
            ["4 threads on one counter, each add takes 40.0 ns, 8.00x slower", "75%"],
        ),
        (
            model.contention,
            "sharing == 'own-line'",
            ["4 threads on lines of their own, each add takes 5.00 ns."],
        ),
        (model.random_access, "threads > 0", ["read takes 0.200 ns over 16 KiB and 8.00 ns over 256 MiB"]),
        (
            model.alignment,
            "threads > 0",
            [
                "line, a store (offset 60 B) is 3.00x slower",
                "4092 B) is 30.0x slower",
                "2048 B past a store is 4.00x faster",
            ],
        ),
        (model.alignment, "offset_bytes > 0", ["give --offset 0"]),
        (model.page_faults, "threads > 0", ["1000 ns on base pages and 64000 ns on huge", "8.00x faster"]),
    ],
)
def test_the_closing_sentence_gives_the_known_answer(make, rows, expected):
    summary = summary_with_rounds(make(noise=0).query(rows))
    [said] = summary_readout(summary, suite.named(summary["experiment"][0])).sentences
    assert all(words in said for words in expected), said


@pytest.mark.parametrize("make", [model.contention, model.random_access, model.alignment, model.page_faults])
def test_a_sentence_on_any_points_quotes_only_what_their_table_shows(make):
    other = make(noise=0.2, placement="spread")
    samples = pd.concat([make(placement="compact"), other.assign(time_ns=3 * other["time_ns"])])
    summary, chance = summary_with_rounds(samples), np.random.default_rng(0)
    for count in (1, 3, len(summary)):
        chosen = summary.iloc[np.sort(chance.choice(len(summary), count, replace=False))]
        said = summary_readout(chosen, suite.named(summary["experiment"][0]))
        [sentence] = said.sentences
        assert "nan" not in sentence
        assert set(re.findall(r"([\d.]+) ns", sentence)) <= set(map(format_number, said.table["ns"]))
        ratios = set(said.table.filter(like="vs ").to_numpy().ravel())
        assert set(re.findall(r"[\d.,]+x \w+", sentence)) <= ratios
        if count == len(summary):
            assert not re.search("not measurably|too disturbed", sentence)


def test_huge_pages_that_were_not_granted_get_no_figure_in_the_sentence():
    samples = model.page_faults()
    samples.loc[samples["pages"] == "huge", "warnings"] = "no-huge-pages"
    said = suite.named("page-faults").meaning(summary_with_rounds(samples))
    assert said.endswith("ns on base pages. The kernel did not grant the huge pages.")


def test_an_older_kernel_skips_the_cases_that_it_lacks(machine, monkeypatch):
    older = os.uname_result(("Linux", "host", "5.10.0-28-amd64", "", os.uname().machine))
    monkeypatch.setattr(os, "uname", lambda: older)
    request = make_request(suite.named("page-faults"), {"pages": "base"}, machine)
    assert set(request.dry_run()["case"]) == {"touch", "unmap"}
    assert "Linux 5.14" in request.notes[0]
