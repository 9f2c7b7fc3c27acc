"""What a neighbour spoilt at a survey's start is measured again at its end."""

import modelled_machine as model
import pytest

import membench
from membench.analysis.results import Results
from membench.errors import CheckFailed
from membench.schema.units import KiB, MiB
from membench.storage.run import Run
from membench.suite.hierarchy.common.level_findings import CPU_LEVELS, level_findings
from membench.survey import second_try
from membench.survey.folder import Folder

RECORD = {"options": {}, "notes": [], "seconds": 1.0}


def latency(**columns):
    samples = model.latency(**columns)
    samples.attrs["membench"] = model.SIDECAR | RECORD
    return samples


def beside_a_sibling():
    """It takes half of L1."""
    samples = latency(warnings="core-shared")
    samples.loc[samples["size_bytes"].between(17 * KiB, 32 * KiB), "time_ns"] *= 4
    return samples


def l1_of(samples):
    return level_findings(Results({"latency": Run.of(samples)}), CPU_LEVELS)[0]


@pytest.fixture
def tried(monkeypatch, tmp_path, machine):
    def run(first, second):
        monkeypatch.setattr(second_try, "run_request", lambda request: Run.of(second(request)))
        return second_try.with_second_tries({"latency": first}, Folder(tmp_path, {}), machine)["latency"]

    return run


def test_a_cache_that_was_shared_gets_its_size_from_the_second_try(tried, tmp_path):
    def quiet_run(request):
        assert max(request.options["size"]) <= 3 * MiB
        samples = latency(run="two")
        return samples[samples["size_bytes"].isin(request.options["size"])]

    before = l1_of(beside_a_sibling())
    assert before.answer.startswith("at least 16 KiB") and before.values["size_bytes"] is None
    assert "size" not in before.comparable
    for samples in (tried(beside_a_sibling(), quiet_run), membench.load(tmp_path / "latency.csv")):
        after = l1_of(samples)
        assert (after.values["size_bytes"], after.caveat) == (pytest.approx(35 * KiB, rel=0.05), "")
        assert len(samples.attrs["membench"]["options"]["further_runs"]) == 1


def test_an_undisturbed_curve_is_not_measured_again(tried):
    first = latency()
    assert tried(first, lambda request: pytest.fail("measured again")) is first


def test_the_first_try_stands_if_the_second_fails(tried):
    def failing(request):
        raise CheckFailed("void")

    first = beside_a_sibling()
    assert tried(first, failing) is first
