"""How quiet the machine was over several runs, from the entry `quiet` of their sidecars."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from membench.analysis.finding import CONDITIONS, Finding
from membench.analysis.results import Results

_KEYS = ("own_share", "watched_seconds", "low_ghz", "high_ghz")


def pooled_quiet(sidecars: Iterable[Mapping[str, Any]]) -> dict[str, float] | None:
    """One such entry. Each run counts for as long as it was watched. None if none of them was."""
    runs = []
    for sidecar in sidecars:
        with suppress(KeyError, TypeError, ValueError):  # an older sidecar, a GPU's, or an edited one
            share, seconds, low, high = (float(sidecar["quiet"][key]) for key in _KEYS)
            if 0 <= share <= 1 and 0 < seconds < 1e9 and 0 < low <= high < 100:
                runs.append((share * seconds, seconds, low, high))
    if not runs:
        return None
    own, watched, lows, highs = zip(*runs, strict=True)
    whole = round(sum(own) / sum(watched), 4), round(sum(watched), 3), min(lows), max(highs)
    return dict(zip(_KEYS, whole, strict=True))


def quiet_findings(results: Results) -> list[Finding]:
    """One, or none for samples that no witness watched."""
    whole = pooled_quiet(sidecar for name in results.samples for sidecar in results.sidecars(name))
    if whole is None:
        return []
    by_experiment = {name: pooled_quiet(results.sidecars(name)) for name in results.samples}
    shares = {name: quiet["own_share"] for name, quiet in by_experiment.items() if quiet}
    clock = " to ".join(dict.fromkeys(f"{whole[end]:.2f}" for end in ("low_ghz", "high_ghz")))
    share = f"{whole['own_share']:.0%}"
    detail = (
        f"For {share} of the {whole['watched_seconds']:.1f} s that were watched, no other task "
        "took a measuring CPU and no other hardware thread was seen on its core."
    )
    if len(shares) > 1:
        worst = min(shares, key=shares.__getitem__)
        detail += f" The share was least during {worst}, at {shares[worst]:.0%}."
    detail += (
        " Values come from the undisturbed samples wherever there are any, so a program that runs here "
        "all the time may be slower. The clock's range leaves out each run's slowest and fastest 5%."
    )
    finding = Finding("quiet", CONDITIONS, "Undisturbed", next(iter(shares)), consulted=list(shares))
    finding.resolve(f"{share} of the time, at {clock} GHz", detail, **whole, by_experiment=shares)
    return [finding]
