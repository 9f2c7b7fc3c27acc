"""Samples as a pyperf suite: a benchmark per point, a pyperf run per run, a value per round or worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyperf

from membench.analysis.points import point_keys, point_names
from membench.analysis.summary import round_values, summarize
from membench.errors import BadInput
from membench.lazy import pd
from membench.present.naming import plain_text
from membench.schema.columns import point_columns
from membench.schema.paths import without_absolute_paths
from membench.schema.warnings import join_warnings

# pyperf holds times, and prints none finer than 0.01 ns, which is longer than one flop.
_WORK = {"GB/s": (64, "64 bytes"), "GFLOP/s": (1e6, "1e6 floating-point operations")}
_ORIGIN = {"host": "hostname", "cpu_model": "cpu_model_name"}


@dataclass(frozen=True)
class Export:
    suite: pyperf.BenchmarkSuite
    left_out: list[str]  # points with no time above zero, which pyperf refuses


def export(samples: pd.DataFrame, run_metadata: Mapping[str, Mapping[str, Any]] | None = None) -> Export:
    """`run_metadata` is what pyperf's workers collected, by `run`."""
    if run_metadata is None:
        rounds = round_values(samples if "run" in samples else samples.assign(run=""))
    else:
        # pyperf tests only equal numbers of values, and workers differ in their number of clean rounds.
        rounds = pd.concat(
            summarize(rows).assign(run=run) for run, rows in samples.groupby("run", sort=False)
        )
    summary = summarize(samples)
    columns = [*point_columns(summary), "unit"]
    names = dict(zip(point_keys(summary, columns), _names(summary), strict=True))
    rounds["name"] = [names[key] for key in point_keys(rounds, columns)]
    # The rounds name their host and CPU only where those vary.
    origin = samples.reindex(columns=list(_ORIGIN)).iloc[0].to_dict()
    benchmarks = []
    for name, point in rounds[rounds["value"] > 0].groupby("name", sort=False):
        runs = []
        for run, rows in point.groupby("run", sort=False, dropna=False):
            seconds, per = _seconds(rows["value"], rows["unit"].iloc[0])
            cells = origin | rows.iloc[0].to_dict()
            metadata = {
                **{key: _one_line(cells[name]) for name, key in _ORIGIN.items() if pd.notna(cells[name])},
                **(run_metadata or {}).get(str(run), {}),
                "unit": "second",
                "loops": 1,
                "membench_time_per": per,
                "membench_warnings": _one_line(join_warnings(rows["warnings"])),
            }
            metadata = without_absolute_paths(metadata) | {"name": name}
            runs.append(pyperf.Run(seconds.tolist(), metadata=metadata, collect_metadata=False))
        benchmarks.append(pyperf.Benchmark(runs))
    if not benchmarks:
        raise BadInput("pyperf holds only samples with a time and work above zero, and there are none")
    kept = {benchmark.get_name() for benchmark in benchmarks}
    return Export(pyperf.BenchmarkSuite(benchmarks), [n for n in names.values() if n not in kept])


def _names(summary: pd.DataFrame) -> list[str]:
    """Without `isa` unless it tells points apart, so that `pyperf compare_to` pairs different machines."""
    columns = point_columns(summary)
    others = [column for column in columns if column != "isa"]
    if len(set(point_keys(summary, others))) == len(set(point_keys(summary, columns))):
        columns = others
    if len(set(point_keys(summary, [*columns, "unit"]))) > len(set(point_keys(summary, columns))):
        columns.append("unit")
    return [_one_line(name) for name in point_names(summary, columns)]


def _seconds(values: pd.Series, unit: str) -> tuple[pd.Series, str]:
    for rate, (work, per) in _WORK.items():
        if unit.startswith(rate):
            return work * 1e-9 / values, per
    return values * 1e-9, "line" if "line" in unit else "operation"


def _one_line(text: object) -> str:
    """pyperf prints names as they are, and refuses empty ones and line breaks."""
    return plain_text(text).strip() or "?"
