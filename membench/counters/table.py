"""Event codes by CPU model, from tables/<vendor>.toml.

A section is a model. It takes everything but `models`, `steppings` and `core_kind` from the one that it is
`like`, less the roles it is `without`.

    family, models, steppings   which CPUs it covers; a range includes both ends
    core_kind                   on a hybrid, the PMU of the cores that it covers

An event has a `code` (several are added up) and the vendor's name, and perhaps:

    approximate   what it counts instead, if it does not quite answer its role
    offcore       Intel's response mask
    distant       further suppliers for that mask: the caches of other sockets and sub-NUMA clusters
    part_of       on Arm, the common event whose presence stands for this one's, which a PMU cannot report
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from membench.machine.processor import Signature

VENDORS = ("intel", "amd", "arm")


@dataclass(frozen=True)
class Entry:
    codes: tuple[int, ...]
    event: str
    offcore: int = 0
    distant: int = 0
    part_of: int | None = None
    approximate: str | None = None


@dataclass(frozen=True)
class Model:
    name: str
    family: int
    models: list[list[int]]
    events: Mapping[str, Entry]
    steppings: list[int] | None = None
    core_kind: str | None = None

    def covers(self, signature: Signature, core_kind: str | None) -> bool:
        return (
            signature.family == self.family
            and any(first <= signature.model <= last for first, last in self.models)
            and (self.steppings is None or self.steppings[0] <= signature.stepping <= self.steppings[1])
            and self.core_kind in (None, core_kind)
        )


def find_model(signature: Signature, core_kind: str | None) -> Model | None:
    """None for a CPU that is not listed: a code from a similar one would open and count something else."""
    candidates = models(signature.vendor).values() if signature.vendor in VENDORS else ()
    return next((model for model in candidates if model.covers(signature, core_kind)), None)


@functools.cache
def models(vendor: str) -> dict[str, Model]:
    import tomllib

    sections = tomllib.loads((Path(__file__).parent / "tables" / f"{vendor}.toml").read_text("utf-8"))
    found: dict[str, Model] = {}
    for name, section in sections.items():
        inherited: dict[str, Any] = vars(found[section.pop("like")]) if "like" in section else {"events": {}}
        without = section.pop("without", ())
        events = {role: entry for role, entry in inherited["events"].items() if role not in without}
        events |= {role: _entry(**fields) for role, fields in section.get("events", {}).items()}
        inherited = inherited | {"steppings": None, "core_kind": None}
        found[name] = Model(**inherited | section | {"name": name, "events": events})
    return found


def _entry(code: int | list[int], **fields: Any) -> Entry:
    return Entry(tuple(code) if isinstance(code, list) else (code,), **fields)
