"""Turns a survey into the small, anonymous copy that results/reference holds.

membench survey -o /tmp/survey && python experiments/make_reference.py /tmp/survey results/reference
"""

import dataclasses
from pathlib import Path

import click
import pandas as pd

from membench.analysis.summary import round_values
from membench.schema.columns import point_columns
from membench.storage.files import load, sample_files, save
from membench.storage.run import Run
from membench.survey.folder import FINDINGS, Folder, read_folder
from membench.survey.reporting import Surveyed

HOST = "reference"


def one_sample_a_round(samples: pd.DataFrame) -> pd.DataFrame:
    """The sample nearest to each round's median, which is all of a round that the summary uses."""
    point = samples.groupby(point_columns(samples), dropna=False, sort=False).ngroup()
    numbered = samples.assign(case=point)
    numbered.attrs = {}
    medians = round_values(numbered)[["case", "run", "round_id", "value"]]

    identity = ["case", "run", "round_id", "sample_id"]
    numbered["sample"] = numbered.groupby(identity, sort=False).ngroup()
    alone = round_values(numbered.assign(round_id=numbered["sample"], warnings="ok"))
    each = numbered.drop_duplicates("sample")[[*identity, "sample"]]
    each["own"] = each["sample"].map(alone.set_index("round_id")["value"])
    each = each.merge(medians)
    each["distance"] = (each["own"] - each["value"]).abs()
    kept = each.sort_values("distance", kind="stable").drop_duplicates(identity[:-1])["sample"]
    return samples[numbered["sample"].isin(kept)]


@click.command(help=__doc__)
@click.argument("survey", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("reference", type=click.Path(file_okay=False, path_type=Path))
def main(survey: Path, reference: Path) -> None:
    source = read_folder(survey)
    if source is None or reference.exists():
        raise click.UsageError("name a survey's folder, and then a folder that does not exist yet")
    saved = {}
    for file in sample_files(survey):
        samples = load(file)
        sidecar = samples.attrs["membench"]
        small = one_sample_a_round(samples).assign(host=HOST)
        small.attrs["membench"] = sidecar | {
            "command": ["membench", "survey"],
            "machine": sidecar["machine"] | {"host": HOST},
            "notes": [*sidecar["notes"], "only the median sample of each round was kept"],
        }
        saved[file.stem] = load(save(small, reference / file.name))
    folder: Folder = dataclasses.replace(source, path=reference, setting={**source.setting, "host": HOST})
    folder.write_record()
    (reference / FINDINGS).write_bytes(
        Surveyed.of({name: Run.of(frame) for name, frame in saved.items()}, folder.outcomes).findings_json()
    )


if __name__ == "__main__":
    main()
