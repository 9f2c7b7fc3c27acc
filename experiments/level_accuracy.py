"""How well membench finds the sizes of the caches, and how well those sizes repeat."""

from pathlib import Path
from typing import IO

import click
import pandas as pd

from membench.analysis.levels import find_levels
from membench.analysis.results import Results
from membench.storage.files import load_all
from membench.suite.hierarchy.common.level_findings import CPU_LEVELS, level_findings


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("curves", type=click.File())
@click.argument("machines", type=click.File())
def reported(curves: IO[str], machines: IO[str]) -> None:
    """How often L1 and L2 are found within a factor of 2 of the sizes that machines report.

    CURVES has the columns machine, size_bytes and latency_ns. MACHINES has machine, cpu_model, l1_bytes and
    l2_bytes. The level finder is given the curve alone.

    The CPU models are also dealt into two halves. When you change a rule, look at the curves of half A only,
    and check on half B that the change carries over to other models.
    """
    facts = pd.read_csv(machines, index_col="machine")
    rows = {name: outcomes(curve, facts.loc[name]) for name, curve in pd.read_csv(curves).groupby("machine")}
    table = pd.DataFrame.from_dict(rows, orient="index")
    models = facts.loc[table.index, "cpu_model"]
    in_a = models.isin(sorted(set(models))[::2])
    groups = {
        "all machines": table,
        "machines of half A": table[in_a],
        "machines of half B": table[~in_a],
        "CPU models, weighted equally": table.groupby(models).mean(),
    }
    shares = pd.DataFrame({f"{name} ({len(group)})": group.mean() for name, group in groups.items()})
    click.echo(shares.T.to_string(float_format="{:.0%}".format))


def outcomes(curve: pd.DataFrame, facts: pd.Series) -> dict[str, bool]:
    found = find_levels(curve["size_bytes"], curve["latency_ns"])
    sizes = {level.name: level.size_bytes for level in found.caches}
    row = {}
    for name in ("L1", "L2"):
        ratio = (sizes.get(name) or 0) / facts[f"{name.lower()}_bytes"]
        row[f"{name} right"] = 0.5 <= ratio <= 2
        row[f"{name} declined"] = ratio == 0
        row[f"{name} wrong"] = ratio > 0 and not row[f"{name} right"]
    return row | {"names an L4": "L4" in sizes}


@main.command()
@click.argument("surveys", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def repeats(surveys: tuple[Path, ...]) -> None:
    """How far the caches' sizes differ between SURVEYS, which are folders from one machine."""
    rows = [
        {"cache": finding.title, **finding.values}
        for survey in surveys
        for finding in level_findings(Results({"latency": load_all([survey / "latency.csv"])}), CPU_LEVELS)
        if finding.id != "memory"
    ]
    sizes = pd.DataFrame(rows).reindex(columns=["cache", "size_bytes", "size_low_bytes", "size_high_bytes"])
    for cache, found in sizes.groupby("cache"):
        size, median = found["size_bytes"].dropna(), found["size_bytes"].median()
        holds_median = (found["size_low_bytes"] <= median) & (median <= found["size_high_bytes"])
        only_least = found["size_bytes"].isna() & found["size_low_bytes"].notna()
        click.echo(
            f"{cache}: a size in {len(size)} of {len(surveys)} surveys, "
            f"from {size.min() / 1024:.0f} to {size.max() / 1024:.0f} KiB, "
            f"at most {(size / median - 1).abs().max():.0%} from their median, "
            f"which {holds_median.sum()} of the ranges hold; only a least size in {only_least.sum()}"
        )


if __name__ == "__main__":
    main()
