"""A GPU's bandwidth from L1 to device memory, and to and from the host."""

from __future__ import annotations

from typing import Any

from membench.analysis.finding import GPU, Chart, Finding, rule
from membench.analysis.ratios import estimate
from membench.analysis.results import Results, require_narrow, require_trusted
from membench.declare import Bytes, Point, Site
from membench.errors import Inapplicable
from membench.lazy import pd
from membench.present import figures
from membench.schema.units import GiB, MiB, format_size, geometric_range, rounded
from membench.suite.gpu.common.back_end import gpu_experiment, gpu_survey
from membench.suite.gpu.common.card import Card, find_card
from membench.suite.gpu.common.streams import HOST_CASES, plan_stream
from membench.suite.gpu.common.work import GpuPlan

_SMALLEST = 4 * MiB  # less gives the threads of a large card under two vectors each
_HOST_SIZES = (4 * MiB, 16 * MiB, 64 * MiB)
_SIZE_HELP = "Bytes over all of a case's arrays on the card: a list (8MiB,1GiB) or a range (4MiB..1GiB)."


def default_sizes(_: Site) -> list[int]:
    card = find_card()
    sizes = geometric_range(_SMALLEST, max(1 << (2 * card.l2_bytes).bit_length(), _SMALLEST), 2, MiB)
    sizes += [size for size in (*_HOST_SIZES, 256 * MiB, GiB, 4 * GiB) if size > sizes[-1]]
    return [size for size in sizes if size <= card.usable_bytes // 2]


def plan(point: Point, card: Card) -> GpuPlan:
    if point.case in HOST_CASES and "size" not in point.given and point.size not in _HOST_SIZES:
        raise Inapplicable("copies to and from the host take few sizes by default: name more with --size")
    return plan_stream(card, point.case, point.size)


def meaning(summary: pd.DataFrame) -> str:
    sentences = []
    linked = summary["case"].isin(HOST_CASES)
    rated = summary.reindex(columns=["share_of_rated"]).notna().all(axis=1)
    if len(memory := summary[rated]):
        best: Any = next(memory.nlargest(1, "value").itertuples())
        rate = f"{best.value:,.0f} GB/s ({best.case})"
        sentences.append(f"Device memory reaches {rate}, {best.share_of_rated:.0%} of its rating.")
    if len(smaller := summary[~rated & ~linked]):
        best = next(smaller.nlargest(1, "value").itertuples())
        what = f"{best.case} of {format_size(best.size_bytes)}"
        sentences.append(f"With help from the caches, {what} reaches {best.value:,.0f} GB/s.")
    if len(link := summary[linked].groupby("case", sort=False)["value"].max()):
        rates = ", ".join(f"{case} moves {rate:.3g}" for case, rate in link.items())
        sentences.append(f"At best, {rates} GB/s.")
    return " ".join(sentences)


@rule("gpu-link", GPU, "Host to GPU", "gpu-bandwidth")
def _link(finding: Finding, results: Results) -> None:
    points = results.sweep("gpu-bandwidth", ["size_bytes"], case="to-device-pinned")
    finding.rests_on(points.tail(1), chart=Chart(points, "size_bytes"))
    require_trusted(points.tail(1))
    rate, size = estimate(points.iloc[-1]), format_size(points["size_bytes"].iloc[-1])
    require_narrow("The rate", rate, "GB/s")
    finding.comparable["GB/s"] = rate.value
    detail = f"A copy of {size} from pinned host memory runs at {rate} GB/s."
    finding.resolve(f"{rounded(rate.value)} GB/s from pinned memory", detail, gb_per_s=rate.value)


EXPERIMENT = gpu_experiment(
    "gpu-bandwidth",
    "How fast does a GPU stream through L1, L2 and its memory, and to and from the host?",
    {
        "read": "sum an array",
        "read-l2": "the same with loads that bypass L1",
        "write": "fill an array",
        "copy": "a = b",
        "triad": "a = b + s * c",
        "memcpy": "the driver's own copy from device to device",
        "to-device-pinned": "the driver's copy from page-locked host memory",
        "to-host-pinned": "the driver's copy into page-locked host memory",
        "to-device-pageable": "the driver's copy from ordinary host memory",
        "to-host-pageable": "the driver's copy into ordinary host memory",
    },
    plan,
    axes=[Bytes("size", _SIZE_HELP, default_sizes, smoke=(_SMALLEST,), least=256, most=1 << 40)],
    metrics=("share_of_rated", "sm_mhz"),
    figure=lambda summary: figures.lines(summary, "size_bytes", title="GPU bandwidth", log_y=True),
    meaning=meaning,
)
SURVEY = gpu_survey({"case": "read,read-l2,write,copy,memcpy,to-device-pinned,to-host-pinned"}, _link)
