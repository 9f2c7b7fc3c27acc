"""`membench levels`: the cache levels in a latency curve."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import click

from membench.analysis.levels import Hierarchy, find_levels, levels_of_points
from membench.analysis.reported_caches import reported_caches
from membench.analysis.summary import summarize
from membench.analysis.sweeps import sweeps, where
from membench.cli.output import FOR_PEOPLE, format_option, print_frame
from membench.cli.reporting import note
from membench.errors import BadInput
from membench.lazy import pd
from membench.schema.columns import point_columns
from membench.schema.warnings import join_warnings
from membench.storage.files import load_text, sample_files
from membench.storage.other_tools import LmbenchCurve, is_latency_matrix, lmbench_curves, table_curve
from membench.storage.run import Run
from membench.storage.sources import read_utf8, source_name, uncompressed_name

_EXPERIMENTS = ("latency", "gpu-latency")
_USUAL_L1_NS = 1.25
_SIZE_COLUMNS = ("size_bytes", "size_low_bytes", "size_high_bytes")


@click.command("levels")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@format_option
def command(file: Path, output_format: str) -> None:
    """Find the cache levels in a latency curve.

    FILE is a saved latency or gpu-latency result, a survey's folder, the output of lmbench's lat_mem_rd,
    or any CSV with the columns size_bytes and latency_ns. '-' is standard input.
    """
    hierarchy, reported = _read_levels(_latency_file(file))
    table = pd.DataFrame(map(vars, hierarchy.levels), columns=["name", "latency_ns", *_SIZE_COLUMNS])
    table["reported_bytes"] = table["name"].map({f"L{number}": size for number, size in reported.items()})
    if output_format in FOR_PEOPLE:
        table.insert(2, "size", [level.size_text for level in hierarchy.levels])
        table = table.drop(columns="size_bytes")
    print_frame(table, output_format)
    for text in hierarchy.notes:
        note(text)


def _latency_file(path: Path) -> Path:
    if not os.path.isdir(path):
        return path
    usual = path / "latency.csv"
    return next((file for file in sample_files(path) if uncompressed_name(file) == usual), usual)


def _read_levels(file: Path) -> tuple[Hierarchy, dict[int, int]]:
    data, name = read_utf8(file), source_name(file)
    head = data[: 1 << 16].lower().replace(b" ", b"_")
    if (b"time_ns" in head and b"latency_ns" not in head) or is_latency_matrix(data):
        return _levels_of_samples(load_text(data, file), name)
    if curves := lmbench_curves(data, name):
        return _levels_of_lmbench(curves), {}
    return _levels_of_table(table_curve(data, name)), {}


def _levels_of_table(curve: pd.DataFrame) -> Hierarchy:
    if curve["latency_ns"].min() > 0:
        return find_levels(curve["size_bytes"], curve["latency_ns"])
    # Levels are told apart by ratios, which need the L1 hit that such a curve leaves out.
    found = find_levels(curve["size_bytes"], curve["latency_ns"] + _USUAL_L1_NS)
    levels = tuple(replace(one, latency_ns=round(one.latency_ns - _USUAL_L1_NS, 6)) for one in found.levels)
    beyond = "The curve starts at 0, so these are times beyond an L1 hit, as tinymembench gives them."
    return replace(found, levels=levels, notes=(*found.notes, beyond))


def _levels_of_lmbench(curves: list[LmbenchCurve]) -> Hierarchy:
    curve = max(curves, key=lambda curve: (curve.is_random, curve.stride))
    if len(curves) > 1:
        note(
            f"Of {len(curves)} curves, read the {'random ' * curve.is_random}one with stride={curve.stride}."
        )
    found = find_levels(curve.sizes_bytes, curve.latencies_ns)
    advice = "prefetchers hide the levels past L1 unless lat_mem_rd is run with -t."
    if curve.is_sequential:
        first = tuple(level for level in found.levels if level.name == "L1")
        return replace(found, levels=first, notes=(f"This curve is sequential, and {advice}",))
    if not (curve.is_random or found.memory):
        return replace(found, notes=(*found.notes, f"The curve may be sequential, and {advice}"))
    return found


def _levels_of_samples(run: Run, file: str) -> tuple[Hierarchy, dict[int, int]]:
    chases = where(run.samples, experiment=_EXPERIMENTS)
    if chases.empty:
        held = ", ".join(map(str, run.samples["experiment"].unique()))
        raise BadInput(f"{file} holds {held}, not a latency curve: make one with 'membench latency'")
    summary = summarize(chases)
    # A page-local chase lets prefetchers and open DRAM rows help, so it is the second choice.
    curves = sweeps(where(summary, case="random"), ["size_bytes"])
    curves = curves or sweeps(where(summary, case="page-local"), ["size_bytes"])
    if not curves:
        raise BadInput(f"{file} has no chase over sizes: make one with 'membench latency --case random'")
    curve = curves[0]
    differing = [c for c in point_columns(summary) if c != "size_bytes" and summary[c].nunique() > 1]
    chosen = {column: curve[column].iloc[0] for column in differing}
    if chosen:
        note("Of several curves, read the one with " + ", ".join(f"{c}={v}" for c, v in chosen.items()) + ".")
    if (warnings := join_warnings(curve["warnings"])) != "ok":
        note(f"Some sizes carry warnings: {warnings.replace(';', ', ')}.")
    reported = reported_caches(where(chases, **chosen), run.record)
    gpu = curve["experiment"].iloc[0] == "gpu-latency"
    return levels_of_points(curve, reported, gpu), reported
