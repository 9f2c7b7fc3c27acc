"""`membench levels`: the cache levels in a latency curve."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from membench.cli.output import format_option, plain_text, print_frame
from membench.errors import BadInput
from membench.lazy import pd

if TYPE_CHECKING:
    from membench.analysis.levels import Hierarchy

_EXPERIMENTS = ("latency", "gpu-latency")
_CURVE_COLUMNS = ("size_bytes", "latency_ns")
_SIZE_COLUMNS = ("size_bytes", "size_low_bytes", "size_high_bytes")


@click.command("levels")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@format_option
def command(file: Path, output_format: str) -> None:
    """Find the cache levels in a latency curve.

    FILE is a saved latency or gpu-latency result, a survey's folder, or any CSV with the columns
    size_bytes and latency_ns.
    """
    hierarchy, reported = _read_levels(file / "latency.csv" if os.path.isdir(file) else file)
    rows = [
        {"name": level.name, "latency_ns": level.latency_ns}
        | {column: getattr(level, column) for column in _SIZE_COLUMNS}
        | {"reported_bytes": {f"L{number}": size for number, size in reported.items()}.get(level.name)}
        for level in hierarchy.levels
    ]
    print_frame(
        pd.DataFrame(rows, columns=["name", "latency_ns", *_SIZE_COLUMNS, "reported_bytes"]), output_format
    )
    for note in hierarchy.notes:
        _note(note)


def _note(text: str) -> None:
    click.echo(plain_text(text), err=True)


def _read_levels(file: Path) -> tuple[Hierarchy, dict[int, int]]:
    from membench.analysis.levels import find_levels
    from membench.storage.csv_tables import parse_table, read_bytes
    from membench.storage.files import load, parse_samples

    data = read_bytes(file)
    if b"time_ns" in data[: 1 << 16].lower() and b"latency_ns" not in data[: 1 << 16].lower():
        return _levels_of_samples(load(file) if file.is_file() else parse_samples(data, str(file)), file)
    curve = parse_table(data, str(file), _CURVE_COLUMNS, (), "a latency curve")
    for column in _CURVE_COLUMNS:
        if not (usable := curve[column] > 0).all():
            raise BadInput(
                f"{file}, line {usable.idxmin()} has no positive {column}: mend or delete that line"
            )
    if (fraction := curve["size_bytes"] % 1 != 0).any():
        raise BadInput(f"{file}, line {fraction.idxmax()}: size_bytes is not whole; give sizes in bytes")
    return find_levels(curve["size_bytes"], curve["latency_ns"]), {}


def _levels_of_samples(samples: pd.DataFrame, file: Path) -> tuple[Hierarchy, dict[int, int]]:
    from membench.analysis.levels import find_levels
    from membench.analysis.reported_caches import reported_caches
    from membench.analysis.summary import summarize
    from membench.analysis.sweeps import sweeps, where
    from membench.schema.columns import point_columns
    from membench.schema.warnings import join_warnings

    chases = where(samples, experiment=_EXPERIMENTS)
    if chases.empty:
        held = ", ".join(map(str, samples["experiment"].unique()))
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
        _note(
            "Of several curves, read the one with " + ", ".join(f"{c}={v}" for c, v in chosen.items()) + "."
        )
    if (warnings := join_warnings(curve["warnings"])) != "ok":
        _note(f"Some sizes carry warnings: {warnings.replace(';', ', ')}.")
    reported = reported_caches(where(chases, **chosen), samples.attrs.get("membench", {}))
    gpu = curve["experiment"].iloc[0] == "gpu-latency"
    return find_levels(curve["size_bytes"], curve["value"], reported=reported, gpu=gpu), reported
