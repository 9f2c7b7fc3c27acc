"""What, beside the thing under test, differs between two sides of a comparison."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from membench.analysis.points import point_keys
from membench.lazy import pd
from membench.schema.units import format_cpus
from membench.storage.run import Record, Run

_LONGEST_VALUE = 80


def differences(before: Run, after: Run, points: pd.DataFrame) -> list[str]:
    """Sentences about two sets of samples, whose comparison is `points`."""
    notes = []

    def compare(subject: str, name: str, old: Any, new: Any, where: str = "") -> None:
        if _text(old) != _text(new):
            change = f"{_shortened(_text(old))} before, {_shortened(_text(new))} after"
            notes.append(f"the {subject} differ: {name} {change}{where}")

    for column in ("host", "cpu_model"):
        compare("machines", column, _values(before.samples, column), _values(after.samples, column))
    for old, new in point_keys(points, ["isa_before", "isa"]) if "isa_before" in points else ():
        compare("options", "isa", old, new)
    for experiment in points["experiment"].unique():
        sides = [side.samples[side.samples["experiment"] == experiment] for side in (before, after)]
        old, new = (_values(side, "method") for side in sides)
        compare("methods", f"{experiment} changed meaning; method", old, new)
        old, new = (_values(side, "cpu") for side in sides)
        if old and new and all(isinstance(cpu, int) for cpu in old + new):
            compare("options", "CPUs", format_cpus(old), format_cpus(new))
        old, new = (_settings(next(iter(side.records_of(experiment)), {})) for side in (before, after))
        for subject in old if new else ():
            where = f" ({experiment})" if subject == "options" else ""
            for name in old[subject] | new[subject]:
                then, now = (side[subject].get(name, "default") for side in (old, new))
                compare(subject, name, then, now, where)
    # The gravest first.
    return sorted(dict.fromkeys(notes), key=lambda note: not note.startswith("the methods"))


def _settings(sidecar: Record) -> dict[str, dict[str, Any]]:
    """By subject. It leaves out options that the samples show, or that a survey chose to suit the machine."""
    if not sidecar:
        return {}
    options, versions, machine = (_section(sidecar, name) for name in ("options", "versions", "machine"))
    is_survey = isinstance(command := sidecar.get("command"), list) and command[1:2] == ["survey"]
    left_out = options.keys() - {"smoke"} if is_survey else {"isa", "cpus"}
    return {
        "options": {name: value for name, value in options.items() if name not in left_out},
        "builds": {"membench": versions.get("membench"), "compiler": sidecar.get("compiler")},
        "machines": {name: machine.get(name) for name in ("kernel", "online_cpus", "cpu_quota")},
    }


def _section(sidecar: Record, name: str) -> Mapping[str, Any]:
    return section if isinstance(section := sidecar.get(name), Mapping) else {}


def _values(samples: pd.DataFrame, column: str) -> list[Any]:
    distinct = point_keys(samples.reindex(columns=[column]).dropna().drop_duplicates(), [column])
    return sorted((key[0] for key in distinct), key=lambda value: (isinstance(value, str), value))


def _text(value: Any) -> str:
    return (",".join(map(str, value)) or "unknown") if isinstance(value, list) else str(value)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
