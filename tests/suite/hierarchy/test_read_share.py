"""--read-share: the kernel moves what it says, and the option selects the right points."""

from dataclasses import replace

import numpy as np
import pytest
from declaring import sabotaged

import membench
from membench import suite
from membench.engine.planner import make_request
from membench.errors import BadInput, CheckFailed
from membench.suite.hierarchy.common.streaming import SCALAR


@pytest.mark.parametrize("kernel", ["traffic_mix", "traffic_mix_stream"])
@pytest.mark.parametrize("share", [0, 1, 33, 75, 100])
def test_the_share_holds_after_any_number_of_lines(call_kernel, guarded, isa, kernel, share):
    progress, written, read = np.zeros(8, np.int64), guarded(4).view(float), guarded(4).view(np.uint64)
    written[:] = 0

    def move(lines):
        return call_kernel(kernel, isa, [progress, written, read], [200, lines, 0, share])

    for moved in range(7, 200, 7):
        assert move(7) == 0  # no lap is complete
        assert np.count_nonzero(written) == 8 * (moved - moved * share // 100)
    assert move(7) == np.bitwise_xor.reduce(read[: 8 * 2 * share])
    assert np.count_nonzero(written) == np.count_nonzero(written == SCALAR) == 8 * 2 * (100 - share)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"read_share": "0..100"}, [("mix", share) for share in (0, 25, 50, 75, 100)]),
        ({"read_share": "67%", "case": "mix-stream"}, [("mix-stream", 67)]),
        ({"case": "read,mix"}, [("read", -1), ("mix", 50)]),
    ],
)
def test_a_share_selects_the_mix(larger_machine, options, expected):
    plan = make_request(suite.named("loaded-latency"), {"delay": 0, **options}, larger_machine(2)).dry_run()
    assert list(zip(plan["case"], plan["read_share"].fillna(-1), strict=True)) == expected


@pytest.mark.parametrize("options", [{"read_share": 101}, {"read_share": 50, "case": "read"}])
def test_a_share_that_cannot_hold_is_refused(larger_machine, options):
    with pytest.raises(BadInput, match="--read-share"):
        make_request(suite.named("loaded-latency"), options, larger_machine(2))


@pytest.mark.parametrize("share", [0, 100])
def test_a_mix_that_leaves_lines_out_fails(two_cpus, share):
    def shortened(step):
        is_mix = step.kernel.startswith("traffic")
        return replace(step, integers=[step.integers[0] - 100, *step.integers[1:]]) if is_mix else step

    options = {"read_share": share, "case": "mix", "delay": 0, "smoke": True, "rounds": 1}
    assert (membench.run("loaded-latency", **options)["load_gb_per_s"] > 0).all()
    with pytest.raises(CheckFailed):
        membench.run(sabotaged("loaded-latency", shortened), **options)
