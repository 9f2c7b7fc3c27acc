"""Turns a survey into the small, anonymous copy that results/reference holds.

membench survey -o /tmp/survey && python experiments/make_reference.py /tmp/survey results/reference
"""

import dataclasses
from pathlib import Path

import click
import numpy as np
import pandas as pd

from membench.analysis.rounds import measure_rounds
from membench.analysis.samples import number_groups
from membench.storage.files import load, sample_files, save
from membench.storage.run import Run
from membench.survey.folder import FINDINGS, Folder, read_folder
from membench.survey.reporting import findings_json, surveyed

HOST = "reference"


def median_samples(rows: pd.DataFrame) -> pd.DataFrame:
    """For each round and state, the sample nearest to their median, which is all that the summary uses."""
    measured = measure_rounds(rows)
    part = measured.part_of_sample
    distance = (measured.samples.values["value"] - measured.medians["value"].to_numpy()[part]).abs()
    kept = measured.samples.row[distance.fillna(0).groupby(part).idxmin()]
    sample = number_groups(rows, [*measured.samples.keys, "round_id", "sample_id"])
    return rows[np.isin(sample, sample[kept])]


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
        small = median_samples(Run.of(samples).samples).assign(host=HOST)
        small.attrs["membench"] = sidecar | {
            "command": ["membench", "survey"],
            "machine": sidecar["machine"] | {"host": HOST},
            "notes": [*sidecar["notes"], "only the median sample of each round was kept"],
        }
        saved[file.stem] = load(save(small, reference / file.name))
    folder: Folder = dataclasses.replace(source, path=reference, setting={**source.setting, "host": HOST})
    folder.write_record()
    findings = surveyed(map(Run.of, saved.values()), folder.outcomes).findings
    (reference / FINDINGS).write_bytes(findings_json(findings, folder.outcomes))


if __name__ == "__main__":
    main()
