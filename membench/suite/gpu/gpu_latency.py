"""A GPU's load latency from L1 to device memory, and in shared memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from membench.analysis.finding import GPU, Finding
from membench.analysis.levels import Level
from membench.analysis.results import Results, Unresolved
from membench.declare.axes import Bytes
from membench.declare.site import Point, Site
from membench.declare.steps import Plan
from membench.errors import Inapplicable, Unavailable
from membench.lazy import pd
from membench.present import figures
from membench.schema.units import KiB, MiB, format_size, geometric_range
from membench.suite.gpu.common.back_end import gpu_experiment, has_gpu_samples
from membench.suite.gpu.common.card import Card, find_card
from membench.suite.gpu.common.chase import LINE_BYTES, MOST_BYTES, plan_chase
from membench.suite.hierarchy.common.level_findings import Curve, Device, level_findings
from membench.suite.surveying import FEWEST_ROUNDS, SurveyPart

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def default_sizes(_: Site) -> list[int]:
    """Closest around L2, whose far half may span less than a doubling."""
    card = find_card()
    near, far = (1 << size.bit_length() for size in (card.l2_bytes // 4, card.l2_bytes))
    sizes = [
        *geometric_range(4 * KiB, 64 * KiB),
        *geometric_range(64 * KiB, MiB, 4, KiB),
        *geometric_range(MiB, near, 1, KiB),
        *geometric_range(near, far, 8, KiB),
        *geometric_range(far, 1 << card.beyond_l2.bit_length(), 2, KiB),
    ]
    return sorted({size for size in sizes if size <= card.usable_bytes})


def plan(point: Point, card: Card) -> Plan:
    shared = point.case == "shared"
    if shared and point.size > card.shared_bytes:
        raise (Unavailable if "size" in point.given else Inapplicable)(
            f"a block has at most {format_size(card.shared_bytes)} of shared memory: give a smaller --size"
        )
    return plan_chase(card, shared, point.size)


def figure(summary: pd.DataFrame) -> Figure:
    return figures.lines(summary, "size_bytes", title="GPU load latency", log_y=True)


def meaning(summary: pd.DataFrame) -> str:
    chase, shared = (summary[summary["case"] == case] for case in ("random", "shared"))
    curve = sorted(zip(chase["size_bytes"], chase["value"], strict=True))
    times = [f"{ns:.3g} ns over {format_size(size)}" for size, ns in dict(curve[:1] + curve[-1:]).items()]
    times += [f"{shared['value'].median():.3g} ns in shared memory"] if len(shared) else []
    advice = " 'membench levels' finds the cache sizes in the saved file." if len(curve) > 8 else ""
    return f"A dependent load takes {', '.join(times)}.{advice}"


def _findings(results: Results) -> list[Finding]:
    if not has_gpu_samples(results):
        return []
    return level_findings(results, Device("gpu-", GPU, "The driver", "The card", _reads_inside, is_gpu=True))


def _reads_inside(results: Results, curve: Curve, level: Level) -> pd.DataFrame:
    if level.name == "memory":
        return curve.inside(level, results.sweep("gpu-bandwidth", ["size_bytes"], case="read"))
    if level.name != "L2":
        raise Unresolved("The card's bandwidth is measured over all multiprocessors, and latency on one.")
    # Over all multiprocessors, L1 holds about as much as L2 does; this case goes around L1.
    reads = results.sweep("gpu-bandwidth", ["size_bytes"], case="read-l2")
    return reads[reads["size_bytes"].between(level.first_bytes, level.last_bytes)]


EXPERIMENT = gpu_experiment(
    "gpu-latency",
    "How long does a GPU thread wait for a load, from L1 to device memory?",
    {
        "random": "one thread follows a random cycle through global memory, a 128-byte line at a time",
        "shared": "the same cycle in shared memory",
    },
    plan,
    unit="ns",
    axes=[
        Bytes(
            "size",
            "Bytes that the cycle covers: a list (32KiB,8MiB) or a range (4KiB..1GiB).",
            default_sizes,
            smoke=(16 * KiB, 4 * MiB),
            least=2 * LINE_BYTES,
            most=MOST_BYTES,
            per_doubling=2,
        )
    ],
    metrics=("cycles_per_load", "sm_mhz"),
    figure=figure,
    meaning=meaning,
)
SURVEY = SurveyPart([{"rounds": FEWEST_ROUNDS}], _findings, leads=True)
