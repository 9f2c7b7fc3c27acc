"""What, beside the thing under test, differs between two sides of a comparison."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from membench.analysis.points import point_keys
from membench.lazy import pd
from membench.schema.units import format_cpus
from membench.storage.run import Run


def differences(before: Run, after: Run, points: pd.DataFrame) -> list[str]:
    """Sentences about two sets of samples, whose comparison is `points`."""
    notes = []
    for column in ("host", "cpu_model"):
        old, new = (_values(side.samples, column) for side in (before, after))
        if old != new:
            notes.append(f"the machines differ: {column} {_change(old, new)}")
    if "isa_before" in points:
        isas = dict.fromkeys(point_keys(points, ["isa_before", "isa"]))
        notes += [f"the options differ: isa {_change([a], [b])}" for a, b in isas if a != b]
    for experiment in points["experiment"].unique():
        notes += _experiment_notes(experiment, before, after)
    return list(dict.fromkeys(notes))


def _experiment_notes(experiment: str, before: Run, after: Run) -> Iterator[str]:
    sides = [side.samples.loc[side.samples["experiment"] == experiment] for side in (before, after)]
    old, new = (_values(side, "method") for side in sides)
    if old != new:
        yield f"the methods differ: {experiment} changed meaning; method {_change(old, new)}"
    old, new = (_values(side, "cpu") for side in sides)
    if old != new and old and new and all(isinstance(cpu, int) for cpu in old + new):
        yield f"the options differ: CPUs {_change([format_cpus(old)], [format_cpus(new)])}"

    first, second = (next(iter(side.records_of(experiment)), {}) for side in (before, after))
    if not (first and second):
        return
    for subject, recorded in (("options", _options), ("builds", _build), ("machines", _machine)):
        where = f" ({experiment})" if recorded is _options else ""
        old_part, new_part = recorded(first), recorded(second)
        for name in dict.fromkeys([*old_part, *new_part]):
            a, b = (_as_typed(part.get(name, "default")) for part in (old_part, new_part))
            if a != b:
                yield f"the {subject} differ: {name} {_change([a], [b])}{where}"


def _section(sidecar: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return section if isinstance(section := sidecar.get(name), Mapping) else {}


def _options(sidecar: Mapping[str, Any]) -> Mapping[str, Any]:
    """Without those that the samples themselves show, or that a survey chose to suit the machine."""
    options, command = _section(sidecar, "options"), sidecar.get("command")
    if isinstance(command, list) and command[1:2] == ["survey"]:
        return {name: value for name, value in options.items() if name == "smoke"}
    return {name: value for name, value in options.items() if name not in ("isa", "cpus")}


def _build(sidecar: Mapping[str, Any]) -> Mapping[str, Any]:
    return {"membench": _section(sidecar, "versions").get("membench"), "compiler": sidecar.get("compiler")}


def _machine(sidecar: Mapping[str, Any]) -> Mapping[str, Any]:
    return {name: _section(sidecar, "machine").get(name) for name in ("kernel", "online_cpus", "cpu_quota")}


def _as_typed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _values(samples: pd.DataFrame, column: str) -> list[Any]:
    if column not in samples:
        return []
    distinct = point_keys(pd.DataFrame({column: samples[column].dropna().unique()}), [column])
    return sorted((key[0] for key in distinct), key=lambda value: (isinstance(value, str), value))


def _change(old: Iterable[Any], new: Iterable[Any]) -> str:
    return f"{_listed(old)} before, {_listed(new)} after"


def _listed(values: Iterable[Any]) -> str:
    text = ", ".join(map(str, values)) or "unknown"
    return text if len(text) <= 80 else f"{text[:77]}..."
