"""What one machine's samples say about it, each statement with the points that support it."""

from __future__ import annotations

from membench.analysis.findings import advice, cores, gpu, hierarchy
from membench.analysis.findings.finding import NOT_RESOLVED, Chart, Finding
from membench.analysis.findings.results import Results

__all__ = ["NOT_RESOLVED", "Chart", "Finding", "Results", "find_all"]


def find_all(results: Results) -> list[Finding]:
    return [finding for part in (hierarchy, cores, advice, gpu) for finding in part.findings(results)]
