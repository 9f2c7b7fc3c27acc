"""A user's kernel is named after its file. This finds it again in a run whose file had another name."""

from collections.abc import Callable, Mapping

from membench.storage.run import Run

_PREFIX = "kernel-"
_LONE_FILE = ""  # the name of a run's only file is not in the samples

Hashes = Mapping[str, str | None]  # of sources, by name


def under_former_names(before: Run, after: Run, note: Callable[[str], None]) -> Run:
    """`after`, with the `experiment` and `source` that its kernels had in `before`."""
    old, new = _kernels(before), _kernels(after)
    experiments = _matches(_first_hashes(old), _first_hashes(new))
    renamed = after.samples
    for name, hashes in new.items():
        former = experiments.get(name, name)
        matches = _matches(old.get(former, {}), hashes)
        files = {now: then for now, then in matches.items() if _LONE_FILE not in (now, then)}
        its_rows = after.samples["experiment"] == name
        own = {name: former} if name != former else {}
        for column, names in (("experiment", own), ("source", files), ("baseline_source", files)):
            if names and column in renamed:
                cells = renamed[column].astype(object)
                cells = cells.mask(its_rows & cells.isin(names), cells.map(names))
                renamed = renamed.assign(**{column: cells})
        for now, then in (files or own).items():
            note(f"{now} is taken to be {then} under another name")
    records = [dict(record) for record in after.records]
    for record in records:
        if record.get("experiment") in experiments:
            record["experiment"] = experiments[record["experiment"]]
    return Run(renamed, records)


def _matches(old: Hashes, new: Hashes) -> dict[str, str]:
    """From new names to old ones: those with the same hash, and then a lone one on each side."""
    gone, come = [name for name in old if name not in new], [name for name in new if name not in old]
    matches = {}
    for name in list(come):
        if twin := next((other for other in gone if new[name] and old[other] == new[name]), None):
            matches[name] = twin
            gone.remove(twin)
            come.remove(name)
    if len(come) == len(gone) == 1:
        matches[come[0]] = gone[0]
    return matches


def _kernels(run: Run) -> dict[str, Hashes]:
    """By experiment."""
    samples = run.samples
    kernels: dict[str, Hashes] = {}
    for name in map(str, samples["experiment"].unique()):
        if not name.startswith(_PREFIX):
            continue
        sidecar = next((each for each in run.records if each.get("experiment") == name), {})
        hashes = {source["name"]: source["sha256"] for source in sidecar.get("sources", ())}
        files = samples.reindex(columns=["source"]).loc[samples["experiment"] == name, "source"].dropna()
        named = {str(file): hashes.get(file) for file in files.unique()}
        kernels[name] = named or {_LONE_FILE: next(iter(hashes.values()), None)}
    return kernels


def _first_hashes(kernels: Mapping[str, Hashes]) -> Hashes:
    return {name: next(iter(hashes.values())) for name, hashes in kernels.items()}
