"""How long surveys of one machine took, how well their L1 and L2 repeat, and which findings any lacks.

python experiments/survey_repeats.py SURVEY... [--against SURVEY]...
"""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import pandas as pd

NEAR = 0.25
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def seconds(survey: Path) -> float:
    """From the start of the first round to the report's file time, so without Python's start."""
    records = [json.loads(path.with_suffix(".json").read_text()) for path in survey.glob("*.csv")]
    started = min(datetime.fromisoformat(record["started"]) for record in records)
    return (survey / "report.html").stat().st_mtime - started.timestamp()


def resolved(survey: Path) -> dict[str, Any]:
    """The values of its resolved findings, by id."""
    findings = json.loads((survey / "findings.json").read_text())["findings"]
    return {finding["id"]: finding["values"] for finding in findings if finding["resolved"]}


@click.command(help=__doc__)
@click.argument("surveys", nargs=-1, required=True, type=FOLDER)
@click.option("--against", multiple=True, type=FOLDER, help="A survey whose findings are expected too.")
def main(surveys: tuple[Path, ...], against: tuple[Path, ...]) -> None:
    found, earlier = [resolved(survey) for survey in surveys], [resolved(survey) for survey in against]
    table = pd.DataFrame({"seconds": map(seconds, surveys)}, index=map(str, surveys))
    table["undisturbed"] = [values.get("quiet", {}).get("own_share") for values in found]
    verdicts = []
    for level in ("L1", "L2"):
        sizes = pd.Series([values.get(level.lower(), {}).get("size_bytes") for values in found], dtype=float)
        table[f"{level} KiB"] = (sizes / 1024).to_numpy()
        table[f"{level} / median"] = (sizes / sizes.median()).to_numpy()
        near = ((sizes / sizes.median() - 1).abs() <= NEAR).sum()
        verdicts.append(f"{level} has a size within {NEAR:.0%} of its median in {near} of {len(found)}.")
    click.echo(table.to_string(float_format="{:.2f}".format))
    click.echo(f"The median survey took {table['seconds'].median():.1f} s. {' '.join(verdicts)}")
    for name in dict.fromkeys(name for values in (*found, *earlier) for name in values):
        lacking = [str(path) for path, values in zip(surveys, found, strict=True) if name not in values]
        if lacking:
            before = sum(name in values for values in earlier)
            also = f" (resolved in {before} of the {len(earlier)} others)" if earlier else ""
            click.echo(f"{name} is missing from {len(lacking)} of {len(found)}{also}: {', '.join(lacking)}")


if __name__ == "__main__":
    main()
