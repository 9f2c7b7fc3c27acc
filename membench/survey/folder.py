"""A survey's folder: samples by experiment, and `survey.json`, the record from which it resumes."""

from __future__ import annotations

import errno
import fcntl
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from membench.errors import BadInput
from membench.storage.destinations import check_writable, write_files

RECORD, FINDINGS, REPORT = "survey.json", "findings.json", "report.html"
DONE, SKIPPED, FAILED = "done", "skipped", "failed"


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str = ""
    seconds: float = 0.0


@dataclass
class Folder:
    """`setting` holds what must be the same for a survey to resume."""

    path: Path
    setting: Mapping[str, Any]
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def samples_path(self, experiment: str) -> Path:
        return self.path / f"{experiment}.csv"

    def has(self, experiment: str) -> bool:
        return self.samples_path(experiment).is_file()

    def record(self, experiment: str, outcome: Outcome) -> None:
        self.outcomes[experiment] = outcome
        self.write_record()

    def write_record(self) -> None:
        record = {"setting": self.setting, "experiments": {n: asdict(o) for n, o in self.outcomes.items()}}
        write_files({self.path / RECORD: json.dumps(record, indent=1).encode() + b"\n"}, force=True)

    def discard_report(self) -> None:
        """So that a survey which stops early does not leave findings about other samples."""
        for name in (FINDINGS, REPORT):
            (self.path / name).unlink(missing_ok=True)

    def is_finished(self, experiments: Sequence[str]) -> bool:
        skipped = {name for name, outcome in self.outcomes.items() if outcome.status == SKIPPED}
        return (self.path / REPORT).exists() and all(self.has(n) or n in skipped for n in experiments)


def read_folder(path: Path) -> Folder | None:
    """None where there is no readable record."""
    try:
        record = json.loads((path / RECORD).read_bytes())
        outcomes = {
            name: Outcome(str(outcome["status"]), str(outcome["reason"]), float(outcome["seconds"]))
            for name, outcome in record["experiments"].items()
        }
        return Folder(path, dict(record["setting"]), outcomes)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


@contextmanager
def open_folder(
    path: Path, setting: Mapping[str, Any], experiments: Sequence[str], force: bool
) -> Iterator[Folder]:
    """A new survey, or the one that was begun there. `experiments` are all that a survey can hold."""
    if os.path.lexists(path) and not os.path.isdir(path):
        raise BadInput(f"{path} is not a folder: name a folder for the survey")
    names = [
        RECORD,
        FINDINGS,
        REPORT,
        *(name + suffix for name in experiments for suffix in (".csv", ".json")),
    ]
    files = [path / name for name in names]
    check_writable(files, force=True)
    path.mkdir(parents=True, exist_ok=True)
    with _locked(path):
        folder = None if force else read_folder(path)
        if folder is None:
            check_writable(files, force)
            for file in files:
                file.unlink(missing_ok=True)
            folder = Folder(path, setting)
            folder.write_record()
        for key, value in setting.items():
            if folder.setting.get(key) != value:
                raise BadInput(
                    f"{path} holds a survey whose {key.replace('_', ' ')} is {folder.setting.get(key)}, "
                    f"not {value}: choose another folder, or replace it with --force"
                )
        yield folder


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = path / ".lock"
    with lock.open("a") as file:
        try:
            # Unlike flock, this lock is not inherited, so a child that outlives a killed survey holds none.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # Other errors mean that this file system, as Lustre often is, was mounted without locks.
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise BadInput(
                    f"another survey is writing to {path}: give each its own folder, "
                    "as in -o 'runs/{host}-{rank}'"
                ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()
