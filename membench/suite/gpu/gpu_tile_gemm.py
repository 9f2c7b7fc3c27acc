"""The tile GEMM on tensor cores: direct loads, cooperative prefetch, copy pipelines and cuBLAS."""

from __future__ import annotations

import dataclasses
from typing import Any

from membench.analysis.finding import GPU, Finding, rule
from membench.analysis.ratios import estimate, ratio
from membench.analysis.results import USE_SURVEY_POINTS, Results, Unresolved, require_trusted
from membench.analysis.sweeps import where
from membench.declare import Axis, Count, Point
from membench.errors import BadInput
from membench.lazy import pd
from membench.present.naming import which_point
from membench.schema.units import rounded
from membench.suite.gemm.common.distance import distance_figure
from membench.suite.gemm.common.matrices import ELEMENT_BYTES, shape_axes, tile_axes
from membench.suite.gpu.common.back_end import gpu_experiment, gpu_survey
from membench.suite.gpu.common.card import Card
from membench.suite.gpu.common.gemm import plan_gemm
from membench.suite.gpu.common.tiling import Tiling
from membench.suite.gpu.common.work import GpuPlan

_BLOCKS = ("block_m", "block_n", "block_k", "sub_m", "sub_n")
# Axes that mean nothing to a case are left empty in its rows, so it is measured once.
_IGNORED = {
    "direct": ("hint",),
    "pipeline": ("hint",),
    "warpgroup": ("hint", "sub_m", "sub_n"),
    "cublas": ("c_initial", "distance", "hint", "prefetch_c", *_BLOCKS),
}
_PROBLEM = ("m", "n", "k", "dtype", "a_layout", "b_layout", "c_layout", "cold")
_DEFAULT_STAGES = 4


def plan(point: Point, card: Card) -> GpuPlan:
    values = {field.name: getattr(point, field.name) for field in dataclasses.fields(Tiling)}
    chosen: dict[str, Any] = {"distance": 0} if point.case == "direct" else {}
    if "block_k" not in point.given:
        roomy = _DEFAULT_STAGES * (point.block_m + point.block_n) * 128 <= card.shared_bytes
        chosen["block_k"] = (128 if roomy else 64) // ELEMENT_BYTES[point.dtype]
    for sub, block in (("sub_m", point.block_m), ("sub_n", point.block_n)):
        if sub not in point.given:
            chosen[sub] = min(values[sub], block)
    return plan_gemm(card, Tiling(**values | chosen), chosen | dict.fromkeys(_IGNORED.get(point.case, ())))


def table(rows: pd.DataFrame) -> pd.DataFrame:
    """Without the axes that differ only in being empty for some cases."""
    optional = {axis for axes in _IGNORED.values() for axis in axes}
    return rows.drop(columns=[c for c in rows if c in optional and rows[c].nunique() <= 1])


def _fastest_of_each_case(points: pd.DataFrame) -> pd.DataFrame:
    """Each case at its best, on the problem where one of our kernels is fastest. That one comes first."""
    ranked = points.assign(ours=points["case"] != "cublas").sort_values(["ours", "value"], ascending=False)
    problem = {column: ranked[column].iloc[0] for column in _PROBLEM if column in ranked}
    return where(ranked, **problem).drop_duplicates("case").drop(columns="ours")


def meaning(summary: pd.DataFrame) -> str:
    best = {row["case"]: row for _, row in _fastest_of_each_case(summary).iterrows()}
    top = next(iter(best.values()))
    if top.case == "cublas":
        return f"cuBLAS reaches {top.value:,.0f} GFLOP/s."
    text = f"The fastest is {top.case}{which_point(top, summary)}, at {top.value:,.0f} GFLOP/s"
    text += f", {ratio(top, best['cublas']).value:.2f} times cuBLAS." if "cublas" in best else "."
    others = [case for case in ("prefetch", "pipeline", "warpgroup") if case in best]
    if "direct" in best and others:
        gains = ", ".join(f"{case} {ratio(best[case], best['direct']).value:.2f}x" for case in others)
        text += f" Against direct loads there, at the best distance: {gains}."
    return text


class _PowerOfTwo(Count):
    def _checked(self, value: int) -> int:
        if super()._checked(value) & (value - 1):
            raise BadInput(f"{value} is not a power of two: try {1 << value.bit_length() - 1}")
        return value


@rule("gpu-gemm", GPU, "GPU tile GEMM", "gpu-tile-gemm")
def _gemm(finding: Finding, results: Results) -> None:
    fastest = _fastest_of_each_case(results.points("gpu-tile-gemm"))
    best, library = fastest.head(1), where(fastest, case="cublas")
    if len(fastest) == len(library):
        raise Unresolved("Only cuBLAS was measured.", USE_SURVEY_POINTS)
    finding.rests_on(best, library)
    require_trusted(pd.concat([best, library]))
    point = best.iloc[0]
    answer = f"{rounded(point['value'] / 1000)} TFLOP/s ({point['case']})"
    detail = f"The fastest case, {point['case']}, runs at {estimate(point)} GFLOP/s"
    values = {"gflop_per_s": float(point["value"])}
    if len(library):
        share = ratio(point, library.iloc[0])
        answer, detail = f"{answer}, {share.value:.2f} of cuBLAS", f"{detail}: {share} times cuBLAS's rate"
        values["share_of_cublas"] = share.value
    finding.resolve(answer, f"{detail}.", **values)


EXPERIMENT = gpu_experiment(
    "gpu-tile-gemm",
    "How much do prefetches and copy pipelines speed up a tensor-core GEMM, against cuBLAS?",
    {
        "direct": "warps load their tiles straight from global memory",
        "prefetch": "as direct, with the warps sharing the prefetch of the panels `distance` K-blocks ahead",
        "pipeline": "cp.async copies the panels into shared memory `distance` K-blocks ahead",
        "warpgroup": "Hopper's pipeline: the bulk copy engine and wgmma",
        "cublas": "cuBLAS with the same types, layouts and output",
    },
    plan,
    unit="GFLOP/s",
    axes=[
        *shape_axes((4096,), (4096,), (4096,), smoke=(250, 500, 300)),
        *tile_axes(("l2", "l1"), (0, 1, 2, 3), ("bf16", "fp16", "int8"), ("row", "col", "packed")),
        Axis("cold", "Warm (none), or L2 evicted before each sample (all).", ("none", "all")),
        _PowerOfTwo("block-m", "Rows of a thread block's panel of C.", (128,), least=32, most=256),
        _PowerOfTwo("block-n", "Columns of a thread block's panel of C.", (256,), least=32, most=256),
        _PowerOfTwo(
            "block-k",
            "Depth of a K-block; by default 128 bytes, or 64 where shared memory is small.",
            lambda _: (64,),
            least=32,
            most=256,
        ),
        _PowerOfTwo("sub-m", "Rows of a warp's part of the panel.", (64,), least=32, most=128),
        _PowerOfTwo("sub-n", "Columns of a warp's part of the panel.", (64,), least=32, most=128),
    ],
    metrics=("sm_mhz",),
    baseline={"case": "cublas"},
    figure=lambda summary: distance_figure(summary, panels=("cold", "b_layout")),
    meaning=meaning,
    table=table,
)
SURVEY = gpu_survey({"b_layout": "col", "cold": "none"}, _gemm)
