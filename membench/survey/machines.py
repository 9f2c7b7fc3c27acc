"""Which saved files come from the same machine. A host's name is not enough: containers share theirs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from membench.present.machine_facts import HOST, PROCESSOR, Facts, identity
from membench.schema.columns import ORIGIN
from membench.storage.files import load_all, sample_files, without_strays
from membench.storage.run import Run
from membench.survey.folder import Outcome, read_folder


@dataclass
class Gathered:
    """Samples of one machine. Each run holds one experiment."""

    facts: Facts
    methods: dict[str, object]  # by experiment
    runs: list[Run]
    paths: list[str]
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    @property
    def is_described(self) -> bool:
        return bool(self.facts.keys() - {HOST, PROCESSOR})

    def agrees_with(self, other: Gathered) -> bool:
        """A fact that only one has is no difference, apart from the names."""
        labels = {HOST, PROCESSOR} | (self.facts.keys() & other.facts.keys())
        experiments = self.methods.keys() & other.methods.keys()
        same_facts = all(self.facts.get(label) == other.facts.get(label) for label in labels)
        return same_facts and all(self.methods[name] == other.methods[name] for name in experiments)

    def add(self, other: Gathered) -> None:
        self.facts |= other.facts
        self.methods |= other.methods
        self.outcomes |= other.outcomes
        self.runs += other.runs
        self.paths += [path for path in other.paths if path not in self.paths]


def read_machines(paths: Iterable[str]) -> list[Gathered]:
    """In the order of the paths. A folder's files find each other before they meet another path's."""
    paths, by_path = without_strays(paths), []
    for path in paths:
        pieces = [piece for file in sample_files(path) for piece in _pieces(load_all([file]), path)]
        by_path += _merged(pieces)
    return sorted(_merged(by_path), key=lambda machine: min(map(paths.index, machine.paths)))


def as_one_machine(run: Run, path: str) -> Gathered:
    """For one side of a comparison, which `load_all` has read."""
    first, *others = _pieces(run, path)
    for other in others:
        first.add(other)
    return first


def _pieces(run: Run, path: str) -> Iterator[Gathered]:
    folder = read_folder(Path(os.path.expanduser(path)))
    samples = run.samples
    keys = [column for column in (*ORIGIN, "experiment") if column in samples]
    for _, rows in samples.groupby(keys, sort=False, dropna=False):
        name = str(rows["experiment"].iloc[0])
        if len(rows) < len(samples):
            rows = rows.dropna(axis=1, how="all")
        own = run.records_of(name)
        methods = {name: rows["method"].iloc[0]} if "method" in rows else {}
        outcomes = dict(folder.outcomes) if folder else {}
        yield Gathered(identity(rows, own or [{}]), methods, [Run(rows, own)], [path], outcomes)


def _merged(pieces: Sequence[Gathered]) -> list[Gathered]:
    machines: list[Gathered] = []
    for piece in sorted(pieces, key=lambda piece: not piece.is_described):
        alike = [machine for machine in machines if machine.agrees_with(piece)]
        if len(alike) > 1 and not piece.is_described:  # it could be either, so it is counted as neither
            alike = [machine for machine in alike if not machine.is_described]
        if alike:
            alike[0].add(piece)
        else:
            machines.append(piece)
    return machines
