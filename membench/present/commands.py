"""The commands that measure saved samples again."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from membench.analysis.results import Results
from membench.declare.axes import Bytes, listed
from membench.declare.experiment import Experiment
from membench.lazy import pd
from membench.present.machine_facts import EDITED, Sidecar
from membench.schema.units import exact_size


def commands(results: Results, names: Sequence[str], declared: Mapping[str, Experiment]) -> list[str]:
    """For these experiments: one command for all that a survey measured, and one for each other run."""
    surveyed: dict[tuple[str, str], list[str]] = {}
    lines = []
    for name in names:
        for sidecar in results.sidecars(name):
            if (effort := _survey_effort(sidecar)) is None:
                lines += _runs(results.samples[name], sidecar, declared.get(name))
            else:
                surveyed.setdefault((_taskset(sidecar), effort), []).append(name)
    surveys = [
        f"{taskset}membench survey --only {shlex.quote(','.join(dict.fromkeys(measured)))}{effort}"
        for (taskset, effort), measured in surveyed.items()
    ]
    return list(dict.fromkeys([*surveys, *lines]))


def survey_runs(results: Results, name: str, experiment: Experiment | None) -> list[str]:
    """What a survey ran of this experiment, with the sizes that it chose for the machine."""
    surveys = [sidecar for sidecar in results.sidecars(name) if _survey_effort(sidecar) is not None]
    lines = (line for sidecar in surveys for line in _runs(results.samples[name], sidecar, experiment))
    return list(dict.fromkeys(lines))


def _survey_effort(sidecar: Sidecar) -> str | None:
    """The options of the survey that change what it measures; None if this was no survey."""
    try:
        if sidecar["command"][1] != "survey":
            return None
        if sidecar["options"].get("smoke"):
            return " --smoke"
        asked_for_rounds = any(word.startswith("--rounds") for word in sidecar["command"])
        return f" --rounds {int(sidecar['options']['rounds'])}" if asked_for_rounds else ""
    except (*EDITED, IndexError):
        return None


def _taskset(sidecar: Sidecar) -> str:
    try:
        allowed, online = sidecar["machine"]["allowed_cpus"], sidecar["machine"]["online_cpus"]
        return "" if allowed == online else f"taskset -c {shlex.quote(allowed)} "
    except EDITED:
        return ""


def _runs(samples: pd.DataFrame, sidecar: Sidecar, experiment: Experiment | None) -> list[str]:
    if experiment is None:  # a user's kernel or experiment, which only the words that were typed can name
        typed = sidecar.get("command")
        runs = [list(map(str, typed[1:]))] if isinstance(typed, list) else []
    else:
        try:
            options = dict(sidecar["options"])
            further = options.pop("further_runs", [])
            runs = [[experiment.name, *_words(each, experiment)] for each in (options, *further)]
        except EDITED:
            runs = [[experiment.name, *_words(_options_shown_by(samples, experiment), experiment)]]
    return [_taskset(sidecar) + shlex.join(["membench", *words]) for words in runs]


def _options_shown_by(samples: pd.DataFrame, experiment: Experiment) -> dict[str, Any]:
    columns = {"case": "case"} | {axis.key: axis.column for axis in experiment.axes}
    if not experiment.threads.one_count and experiment.threads.most != 1:
        columns["threads"] = "threads"
    if "pages" in samples and set(samples["pages"].dropna()) != {"huge"}:
        columns["pages"] = "pages"
    options = {key: samples[column].dropna().unique() for key, column in columns.items() if column in samples}
    return {key: values for key, values in options.items() if len(values)}


def _words(options: Mapping[str, Any], experiment: Experiment) -> Iterator[str]:
    sizes = {axis.key for axis in experiment.axes if isinstance(axis, Bytes)}
    for key, value in options.items():
        if value is False:
            continue
        yield f"--{key.replace('_', '-')}"
        if value is not True:
            items = listed(value)
            yield ",".join(exact_size(int(i)) if key in sizes and i.isdecimal() else i for i in items)
