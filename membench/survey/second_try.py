"""A neighbour can hold a core for ten seconds and more, so what it spoilt is measured again at the end."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from membench import suite
from membench.analysis.quietness import pooled_quiet
from membench.analysis.results import Results
from membench.engine.planner import make_request
from membench.engine.runner import run_request
from membench.errors import MembenchError
from membench.lazy import pd
from membench.machine import Machine
from membench.stopping import stops_deferred
from membench.storage.files import save
from membench.storage.run import Run
from membench.survey.folder import Folder


def with_second_tries(
    measured: Mapping[str, pd.DataFrame], folder: Folder, machine: Machine
) -> dict[str, pd.DataFrame]:
    """Both tries are kept, and the summary picks the less disturbed. A failed second try is dropped."""
    samples = dict(measured)
    for name, first in measured.items():
        spoilt = suite.survey_parts()[name].second_try
        if spoilt and (options := spoilt(Results({name: Run.of(first)}))):
            with suppress(MembenchError):
                both = _joined(first, run_request(make_request(suite.named(name), options, machine)).frame())
                with stops_deferred():
                    save(both, folder.samples_path(name), force=True)
                samples[name] = both
    return samples


def _joined(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    before, after = first.attrs["membench"], second.attrs["membench"]
    quiet = pooled_quiet([before, after])
    further_runs = [*before["options"].get("further_runs", ()), after["options"]]
    both = pd.concat([first, second], ignore_index=True)
    both.attrs["membench"] = before | {
        "quiet": quiet and vars(quiet),
        "seconds": round(before["seconds"] + after["seconds"], 2),
        "options": before["options"] | {"further_runs": further_runs},
        "notes": [*before["notes"], "disturbed points were measured again at the end of the survey"],
    }
    return both
