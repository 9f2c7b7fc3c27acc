"""A lasting load: its windows leave no time out, it keeps to its rate, and an interruption loses none."""

import os
import pty
import re
import signal
import subprocess
from dataclasses import replace

import modelled_machine as model
import numpy as np
import pandas as pd
import pytest
from declaring import experiment, python_step, sabotaged

import membench
from membench import suite
from membench.analysis.summary import summary_with_rounds
from membench.cli.live_view import live_line
from membench.declare.lasting import Lasting
from membench.declare.steps import Phase, Plan
from membench.engine.planner import make_request
from membench.engine.request import rows_per_round
from membench.errors import BadInput, CheckFailed
from membench.present.readout import summary_readout
from membench.suite.hierarchy.bandwidth import CASES

SUSTAINED = suite.named("sustained")
BRIEF = {"smoke": True, "duration": 0.01, "threads": 1}


def test_every_case_of_bandwidth_runs_and_passes_its_check():
    cases = [*CASES, "mix", "mix-stream"]
    assert set(membench.run("sustained", case=cases, rate=0.5, **BRIEF)["case"]) == set(cases)


@pytest.mark.parametrize("options", [{"case": "write"}, {"case": "read", "rate": 1}, {"read_share": 30}])
def test_a_load_that_moves_nothing_fails(options):
    idle = sabotaged("sustained", lambda step: replace(step, kernel="empty") if step.ops else step)
    with pytest.raises(CheckFailed):
        membench.run(idle, **BRIEF, **options)


@pytest.mark.parametrize("case", ["read", "update", "copy"])
def test_slices_that_skip_the_end_of_their_arrays_fail(case):
    def shorter(step):
        if step.kernel not in ("next_slice", "rest_of_lap"):
            return step
        return replace(step, integers=[step.integers[0] - 64, step.integers[1]])

    with pytest.raises(CheckFailed):
        membench.run(
            sabotaged("sustained", shorter, finish_too=True), case=case, rate=1, size="16KiB", **BRIEF
        )


def test_windows_follow_one_another_and_count_every_call(two_cpus):
    calls = [0, 0]

    def counting(thread):
        return python_step(lambda: calls.__setitem__(thread, calls[thread] + 1), bytes=1000)

    def plan(point):
        return Plan([Phase([counting(0), counting(1)], timed=True)], lasting=Lasting(0.05, gb_per_s=0.002))

    samples = membench.run(experiment(plan), cpus=two_cpus, rounds=1)
    assert samples.groupby("thread")["bytes"].sum().tolist() == [1000 * count for count in calls]
    spans = samples.assign(end_ns=samples["start_ns"] + samples["time_ns"]).groupby("sample_id")
    assert (spans["start_ns"].nunique() == 1).all()
    assert (spans["start_ns"].min().to_numpy()[1:] >= spans["end_ns"].max().to_numpy()[:-1] - 1).all()
    assert samples["time_ns"].min() >= 0.999 * 5e6


@pytest.mark.parametrize("options", [{"case": "read"}, {"case": "memcpy"}, {"read_share": 50}])
def test_a_slow_load_never_outruns_its_rate_and_moves_little_at_a_time(two_cpus, options):
    samples = membench.run("sustained", rate="10MB/s", duration=0.05, size="4MiB", cpus=two_cpus, **options)
    elapsed_ns = (samples["start_ns"] + samples["time_ns"]).max() - samples["start_ns"].min()
    assert samples["bytes"].sum() <= 0.01 * elapsed_ns * 1.001
    assert np.gcd.reduce(samples["bytes"]) <= 0.01 * 5e6


def test_rounds_repeat_the_load_and_nothing_else_does():
    assert membench.run("sustained", duration=0.02, size="64KiB", threads=1)["round_id"].max() < 10
    assert set(membench.run("sustained", rounds=2, **BRIEF)["round_id"] // 10) == {0, 1}


@pytest.mark.parametrize("cores", [1, 64, 1024])
def test_a_long_load_gives_a_bounded_number_of_rows(larger_machine, cores):
    request = make_request(SUSTAINED, {"duration": "24h", "size": "1MiB"}, larger_machine(cores))
    [planned] = request.points
    assert 3600 <= rows_per_round(planned, request.effort) <= 30_000
    assert request.seconds == pytest.approx(24 * 3600, abs=5)


def test_times_and_rates_may_have_units(machine):
    plan = make_request(SUSTAINED, {"duration": "0.5,90s,2 min", "rate": "1e1,250MB/s"}, machine).dry_run()
    assert (set(plan["duration"]), set(plan["rate"])) == ({0.5, 90, 120}, {10, 0.25})


def test_the_advice_to_give_more_time_can_be_followed(machine):
    assert set(make_request(SUSTAINED, {"max_time": 30}, machine).dry_run()["duration"]) == {30}


@pytest.mark.parametrize(
    "options",
    [
        *({"duration": text} for text in ("0", "-1", "nan", "inf", "1e999", "soon", "3 days", "")),
        *({"rate": text} for text in ("0", "-2", "5GiB/s", "1..4")),
        {"duration": 5, "max_time": 5},
        {"case": "copy", "read_share": 50},
    ],
)
def test_bad_options_are_refused_by_name(machine, options):
    with pytest.raises(BadInput, match=f"--{list(options)[-1].replace('_', '-')}"):
        make_request(SUSTAINED, options, machine)


@pytest.mark.slow
def test_a_terminal_shows_the_rate_live_and_ctrl_c_keeps_the_windows(program, tmp_path):
    command, environment = program
    ours, theirs = pty.openpty()
    arguments = ["sustained", "--duration", "24h", "--size", "1MiB", "--case", "update", "-o", "run.csv"]
    with subprocess.Popen([*command, *arguments], cwd=tmp_path, env=environment, stderr=theirs) as child:
        os.close(theirs)
        shown = b""
        while not re.search(rb"update +\d+ of 86400 s +[\d.]+ GB/s", shown):
            shown += os.read(ours, 1000)
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == 130
    os.close(ours)
    samples = membench.load(tmp_path / "run.csv")
    assert samples["warnings"].str.contains("partial").all()
    assert set(samples["sample_id"]) == {0}  # the first window, which was to last 24 s
    assert samples["bytes"].min() > 0
    assert (tmp_path / "run.png").exists()


def test_the_live_line_fits_the_terminal_and_keeps_the_latest_bars():
    recent = "read 10 of 60 s", [21, 21, 3, 12]
    assert live_line(*recent, 80) == "read 10 of 60 s   12.0 GB/s  ██▂▅"
    assert live_line(*recent, 31).endswith("GB/s  ▂▅")
    assert live_line(*recent, 10) == "read 10 of"


def load_of(rates, warnings="ok", **columns):
    """Windows of 0.1 s."""
    windows = np.arange(len(rates))
    samples = model.samples_of("sustained", "GB/s", [({"case": "read"}, 1)], rounds=len(rates))
    return samples.assign(
        round_id=windows * 10 // len(rates),
        sample_id=windows,
        start_ns=5e9 + 1e8 * windows,
        time_ns=1e8,
        bytes=1e8 * np.array(rates),
        warnings=warnings,
        extra_axes="rate",
        **{"rate": np.nan} | columns,
    )


def said_of(*loads):
    return summary_readout(summary_with_rounds(pd.concat(loads, ignore_index=True)), SUSTAINED)


def test_disturbed_windows_leave_the_value_and_show_in_the_rest():
    rates = [20] * 12 + [2] + [20] * 3 + [10] * 4
    load = load_of(rates, ["ok" if rate == 20 else "preempted" for rate in rates])
    said = said_of(load)
    row = said.table.iloc[0][["GB/s", "seconds", "mean", "slowest", "fastest", "first_tenth", "last_tenth"]]
    assert row.tolist() == pytest.approx([20, 2, 17.1, 2, 20, 20, 10])
    assert said.sentences == [
        "On 1 thread, read averaged 17.1 GB/s over 2.00 s. Its windows of 0.1 s ranged from 2.00 (at 1.2 s) "
        "to 20.0 GB/s. It ran at 20.0 GB/s in the first tenth of the time, and at 10.0 in the last. "
        "These figures include the disturbed windows, 5 of the 20."
    ]
    line, rings = membench.plot(load).axes[0].lines
    assert line.get_ydata().tolist() == pytest.approx(rates)
    assert rings.get_xdata().tolist() == pytest.approx([1.25, 1.65, 1.75, 1.85, 1.95])


def test_a_load_that_was_stopped_is_trusted_and_one_with_a_bias_is_not():
    assert "Do not rely" not in said_of(load_of([20] * 10, "partial")).sentences[0]
    assert "Do not rely on this." in said_of(load_of([20] * 10, "gvisor")).sentences[0]


def test_the_sentence_tells_of_a_rate_that_was_missed():
    held, missed = load_of([4, 6] * 5, rate=5), load_of([20] * 10, rate=50)
    assert "5.00 GB/s over 1.00 s, which holds the 5 GB/s asked for" in said_of(held).sentences[0]
    assert "20.0 GB/s over 1.00 s, which is 60% below the 50 GB/s" in said_of(held, missed).sentences[0]


def test_separate_runs_are_drawn_as_separate_lines_from_zero():
    both = pd.concat([load_of([20] * 10), load_of([10] * 10, run="two")], ignore_index=True)
    lines = membench.plot(both).axes[0].lines
    assert np.allclose([line.get_xydata()[0] for line in lines], [(0.05, 20), (0.05, 10)])
