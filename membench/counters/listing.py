"""What each kind of core on a machine can count."""

from typing import Any

from membench.counters import names
from membench.counters.plan import why_uncountable
from membench.counters.pmu import Pmu, find_pmus
from membench.machine import Machine


def list_counters(machine: Machine) -> list[dict[str, Any]]:
    """For each kind of core: its table, what stops all hardware events, and every role and generic name."""
    return [
        {
            "cpus": list(pmu.cpus),
            "table": pmu.model.name if pmu.model else None,
            "blocked": why_uncountable("cycles", pmu, machine),
            "events": [_describe(name, pmu, machine) for name in names.NAMED],
        }
        for pmu in find_pmus(machine, machine.allowed_cpus)
    ]


def _describe(name: str, pmu: Pmu, machine: Machine) -> dict[str, Any]:
    counter = pmu.counter(name)
    entry = pmu.model.events.get(name) if pmu.model else None
    reason = why_uncountable(name, pmu, machine)
    return {
        "name": name,
        "meaning": names.ROLES.get(name),
        "match": "none" if not counter else "approximate" if counter.approximate else "exact",
        "counts_instead": counter.approximate if counter else None,
        "event": entry.event if entry else None,
        "code": "+".join(f"r{code:04x}" for code in entry.codes) if entry else None,
        "offcore": f"{counter.events[0].config1:#x}" if counter and entry and entry.offcore else None,
        # A capture cannot say whether an event would open.
        "available": False if reason else machine.live or None,
        "reason": reason,
    }
