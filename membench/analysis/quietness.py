"""How quiet the machine was over several runs, from the entry `quiet` of their sidecars."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from membench.analysis.finding import CONDITIONS, Finding
from membench.analysis.results import Results


@dataclass(frozen=True)
class Quiet:
    own_share: float
    watched_seconds: float
    low_ghz: float
    high_ghz: float


def pooled_quiet(sidecars: Iterable[Mapping[str, Any]]) -> Quiet | None:
    """Each run counts for as long as it was watched. None if none of them was."""
    runs = []
    for sidecar in sidecars:
        with suppress(KeyError, TypeError, ValueError):  # an older sidecar, a GPU's, or an edited one
            run = Quiet(*(float(sidecar["quiet"][field.name]) for field in fields(Quiet)))
            if (
                0 <= run.own_share <= 1
                and 0 < run.watched_seconds < 1e9
                and 0 < run.low_ghz <= run.high_ghz < 100
            ):
                runs.append(run)
    if not runs:
        return None
    watched = sum(run.watched_seconds for run in runs)
    own = sum(run.own_share * run.watched_seconds for run in runs)
    low, high = min(run.low_ghz for run in runs), max(run.high_ghz for run in runs)
    return Quiet(round(own / watched, 4), round(watched, 3), low, high)


def quiet_findings(results: Results) -> list[Finding]:
    """One, or none for samples that no witness watched."""
    whole = pooled_quiet(sidecar for name in results.samples for sidecar in results.sidecars(name))
    if whole is None:
        return []
    shares = {
        name: quiet.own_share for name in results.samples if (quiet := pooled_quiet(results.sidecars(name)))
    }
    clock = " to ".join(dict.fromkeys(f"{ghz:.2f}" for ghz in (whole.low_ghz, whole.high_ghz)))
    detail = (
        f"For {whole.own_share:.0%} of the {whole.watched_seconds:.1f} s that were watched, no other task "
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
    finding.resolve(
        f"{whole.own_share:.0%} of the time, at {clock} GHz", detail, **vars(whole), by_experiment=shares
    )
    return [finding]
