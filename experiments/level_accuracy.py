"""How well membench finds the sizes of the caches."""

from typing import IO

import click
import pandas as pd

from membench.analysis.levels import find_levels


@click.command()
@click.argument("curves", type=click.File())
@click.argument("machines", type=click.File())
def main(curves: IO[str], machines: IO[str]) -> None:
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


if __name__ == "__main__":
    main()
