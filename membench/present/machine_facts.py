"""What the samples and their sidecars say of a machine, and names that tell several machines apart."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from membench.lazy import pd
from membench.schema.units import GiB, counted, format_size, parse_cpus

EDITED = (AttributeError, KeyError, TypeError, ValueError)  # how a sidecar that someone changed fails
HOST, PROCESSOR = "Host", "Processor"
_MOST_ITEMS_IN_A_NAME = 2

Sidecar = Mapping[str, Any]
Facts = dict[str, str]  # by label; a fact with several items joins them with "; "
Readers = Mapping[str, Callable[[Sidecar], object]]


def _cpus(sidecar: Sidecar) -> str:
    machine = sidecar["machine"]
    counts = {"CPU": len(parse_cpus(machine["online_cpus"])), "core": machine["cores"]}
    counts["package"] = machine["packages"]
    return "; ".join(counted(count, noun) for noun, count in counts.items())


def _caches(sidecar: Sidecar) -> str:
    def cache(kind: Mapping[str, Any]) -> str:
        size = format_size(kind["size_bytes"]) if kind["size_bytes"] else "of unknown size"
        shared = f" for {kind['shared_by']} CPUs" if kind.get("shared_by", 1) > 1 else ""
        return f"L{kind['level']} {size}{shared}"

    return "; ".join(map(cache, sidecar["machine"]["caches"]))


def _memory(sidecar: Sidecar) -> str:
    nodes = sidecar["machine"]["nodes"]
    # To the GiB, since what the kernel keeps for itself changes from boot to boot.
    total = round(sum(node["memory_bytes"] or 0 for node in nodes) / GiB)
    node_count = counted(len(nodes), "node")
    return f"{total} GiB; {node_count}" if total else node_count


def _nodes(sidecar: Sidecar) -> str:
    def node(kind: Mapping[str, Any]) -> str:
        memory = format_size(kind["memory_bytes"]) if kind["memory_bytes"] else "no memory reported"
        return f"node {kind['id']} has CPUs {kind['cpus'] or 'none'} and {memory}"

    nodes = sidecar["machine"]["nodes"]
    return "; ".join(map(node, nodes)) if len(nodes) > 1 else ""


def _pages(sidecar: Sidecar) -> str:
    base, huge = sidecar["machine"]["page_bytes"], sidecar["machine"]["huge_page_bytes"]
    return f"base {format_size(base)}; transparent huge {format_size(huge) if huge else 'none'}"


def _named_values(values: Mapping[str, Any]) -> str:
    return "; ".join(f"{name.replace('_', ' ')} {value}" for name, value in values.items())


_IDENTITY: Readers = {
    "Architecture": lambda sidecar: sidecar["machine"]["arch"],
    "CPUs": _cpus,
    "Caches reported": _caches,
    "Memory": _memory,
    "GPU": lambda sidecar: sidecar["card"]["name"],
    "Kernel": lambda sidecar: "Linux " + sidecar["machine"]["kernel"],
    "CPU features": lambda sidecar: "; ".join(sidecar["machine"]["features"]),
}
_SETTING: Readers = {
    "Nodes": _nodes,
    "CPUs allowed": lambda sidecar: sidecar["machine"]["allowed_cpus"],
    "CPU quota": lambda sidecar: sidecar["machine"]["cpu_quota"],
    "Pages": _pages,
    "GPU details": lambda sidecar: _named_values(sidecar["card"]),
    "Compiler": lambda sidecar: sidecar["compiler"],
    "Versions": lambda sidecar: _named_values(sidecar["versions"]),
}


def identity(samples: pd.DataFrame, sidecars: Sequence[Sidecar]) -> Facts:
    """The facts in which the results of one machine never differ."""
    columns = {label: name for label, name in ((PROCESSOR, "cpu_model"), (HOST, "host")) if name in samples}
    named = {label: "; ".join(map(str, samples[name].dropna().unique())) for label, name in columns.items()}
    return {label: text for label, text in named.items() if text} | _read(_IDENTITY, sidecars)


def setting(sidecars: Sequence[Sidecar]) -> Facts:
    """The facts that may change between runs on one machine."""
    return _read(_SETTING, sidecars)


def _read(readers: Readers, sidecars: Sequence[Sidecar]) -> Facts:
    facts: dict[str, dict[str, None]] = {}
    for label, read in readers.items():
        for sidecar in sidecars:
            with suppress(*EDITED):
                if text := read(sidecar):
                    facts.setdefault(label, {})[str(text)] = None
    return {label: " or ".join(texts) for label, texts in facts.items()}


def distinct_names(machines: Sequence[Facts]) -> list[str]:
    """Each one's processor and host, and the first items that it does not share with all its namesakes."""
    names = []
    for facts in machines:
        name = _plain_name(facts)
        common = set.intersection(*(set(_items(other)) for other in machines if _plain_name(other) == name))
        own = [item for item in _items(facts) if item not in common]
        names.append(", ".join([name, *own[:_MOST_ITEMS_IN_A_NAME]]))
    return names


def _plain_name(facts: Facts) -> str:
    processor = facts.get(PROCESSOR, "An unnamed processor")
    return f"{processor} ({facts[HOST]})" if HOST in facts else processor


def _items(facts: Facts) -> list[str]:
    return [item for text in facts.values() for item in text.split("; ")]
