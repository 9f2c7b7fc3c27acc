"""Findings on the GPU, where one was measured."""

from __future__ import annotations

import pandas as pd

from membench.analysis.findings.caches import level_findings
from membench.analysis.findings.finding import Chart, Finding, Unresolved, rounded
from membench.analysis.findings.results import Results, estimate, ratio, require_narrow, require_trusted
from membench.analysis.sweeps import where
from membench.units import format_size

SECTION = "GPU"


def findings(results: Results) -> list[Finding]:
    if not any(name.startswith("gpu-") for name in results.samples):
        return []
    return [
        *level_findings(results, SECTION, "gpu-"),
        Finding("gpu-link", SECTION, "Host to GPU", "gpu-bandwidth").judged_by(_link, results),
        Finding("gpu-gemm", SECTION, "GPU tile GEMM", "gpu-tile-gemm").judged_by(_gemm, results),
    ]


def _link(finding: Finding, results: Results) -> None:
    points = results.sweep("gpu-bandwidth", ["size_bytes"], case="to-device-pinned")
    finding.rests_on(points.tail(1), chart=Chart(points, "size_bytes"))
    require_trusted(points.tail(1))
    rate, size = estimate(points.iloc[-1]), format_size(points["size_bytes"].iloc[-1])
    require_narrow("The rate", rate, "GB/s")
    detail = f"A copy of {size} from pinned host memory runs at {rate} GB/s."
    finding.resolve(f"{rounded(rate.value)} GB/s from pinned memory", detail, gb_per_s=rate.value)


def _gemm(finding: Finding, results: Results) -> None:
    points = results.points("gpu-tile-gemm")
    best = points[points["case"] != "cublas"].nlargest(1, "value")
    if best.empty:
        raise Unresolved("Only cuBLAS was measured.")
    problem = ("m", "n", "k", "dtype", "a_layout", "b_layout", "c_layout", "cold")
    rivals = where(points, **{column: best[column].iloc[0] for column in problem if column in best})
    library = where(rivals, case="cublas").head(1)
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
