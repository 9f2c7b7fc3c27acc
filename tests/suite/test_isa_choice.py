"""Kernels are chosen by what the CPU runs. .ci/portability repeats this on emulated older CPUs."""

import os

import pytest

import membench
from membench import suite
from membench.errors import Unavailable
from membench.schema.isas import VECTOR_ISAS

# Those whose instructions depend on the CPU, each with options that keep it short under an emulator.
CHOOSING = {
    "bandwidth": {"case": "triad-stream", "size": "48KiB", "threads": 1},
    "flush": {"state": "dirty"},
    "gemm": {"case": "plain", "m": 8, "n": 32, "k": 64, "cold": "none", "threads": 1},
    "prefetch": {"gap": 0, "source": "l2"},
}


@pytest.fixture(scope="module")
def best(machine):
    present = next(name for name, needs in VECTOR_ISAS.items() if machine.features.issuperset(needs))
    assert present == os.environ.get("EXPECTED_BEST_ISA", present)
    return present


@pytest.mark.parametrize("name", CHOOSING)
def test_the_default_is_the_best_that_runs_and_the_others_are_refused(machine, best, name):
    isas = suite.named(name).isas
    present = [isa for isa, needs in isas.items() if machine.features.issuperset(needs)]
    samples = membench.run(name, smoke=True, rounds=1, **CHOOSING[name])
    assert set(samples["isa"]) == {present[0] if present else "scalar"}
    assert isas is not VECTOR_ISAS or present[0] == best
    for isa in isas.keys() - present:
        with pytest.raises(Unavailable, match=isa):
            membench.run(name, smoke=True, isa=isa, **CHOOSING[name])
