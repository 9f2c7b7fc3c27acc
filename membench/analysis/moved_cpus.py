"""Findings that were measured while the host had the CPUs elsewhere than for most of the survey."""

from __future__ import annotations

from collections.abc import Sequence

from membench.analysis.finding import Finding
from membench.analysis.results import Results
from membench.analysis.samples import PLACEMENTS_APART
from membench.lazy import np, pd
from membench.schema.warnings import join_warnings


def mark_moved_cpus(findings: Sequence[Finding], results: Results) -> None:
    """One run cannot see this: all its rounds may agree, and yet be for another distance than the rest."""
    cpus = {name: set(_of_two(samples).get("cpu", ())) for name, samples in results.samples.items()}
    for finding in findings:
        own_cpus, own_ns = cpus.get(finding.experiment), _crossing_ns(finding.evidence)
        others = [name for name in cpus if cpus[name] == own_cpus and name != finding.experiment]
        # A finding of one thread may quote a point of two, but its answer does not depend on that.
        if not (own_cpus and others and own_ns > 0) or (finding.evidence["threads"] == 1).any():
            continue
        # With its own among them, the median is the commoner placement's.
        crossings = [own_ns, *(_crossing_ns(results.samples[name]) for name in others)]
        usual_ns = np.quantile(crossings, 0.5, method="lower")
        if max(own_ns / usual_ns, usual_ns / own_ns) > PLACEMENTS_APART:
            finding.detail += (
                f" The host had moved the CPUs {'further apart' if own_ns > usual_ns else 'nearer'} for this "
                f"experiment: a line crossed between them in about {own_ns:.0f} ns, against "
                f"{usual_ns:.0f} ns in most others."
            )
            finding.point_warnings = [join_warnings([cell, "cpus-moved"]) for cell in finding.point_warnings]


def _of_two(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of two threads between which the witness timed a line."""
    if not {"threads", "crossing_ns"} <= set(rows):
        return pd.DataFrame({"crossing_ns": []})
    return rows[(rows["threads"] == 2) & (rows["crossing_ns"] > 0)]


def _crossing_ns(rows: pd.DataFrame) -> float:
    crossings = _of_two(rows)["crossing_ns"]
    return float(crossings.median()) if len(crossings) else np.nan
