"""A survey's folder: samples by experiment, and `survey.json`, the record from which it resumes."""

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
from membench.schema.paths import without_absolute_paths
from membench.stopping import stops_deferred
from membench.storage.destinations import check_writable, write_files

RECORD, FINDINGS, REPORT = "survey.json", "findings.json", "report.html"
DONE, SKIPPED, FAILED, INTERRUPTED = "done", "skipped", "failed", "interrupted"
_REPLACEMENT = ".replacement"  # the folder in which --force measures, inside the one that it will replace


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str = ""
    seconds: float = 0.0


@dataclass
class Folder:
    """`setting` holds what must be the same for a survey to resume. `finished` is false while it measures."""

    path: Path
    setting: Mapping[str, Any]
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    finished: bool = False

    def samples_path(self, experiment: str) -> Path:
        return self.path / f"{experiment}.csv"

    def has(self, experiment: str) -> bool:
        outcome = self.outcomes.get(experiment)
        return bool(outcome and outcome.status == DONE and self.samples_path(experiment).is_file())

    def own_files(self) -> list[Path]:
        saved = [name for name, outcome in self.outcomes.items() if outcome.status in (DONE, INTERRUPTED)]
        return _files(self.path, [name for name in saved if name == Path(name).name])

    def record(self, experiment: str, outcome: Outcome) -> None:
        before = set(self.own_files())
        self.outcomes[experiment] = outcome
        for stale in before.difference(self.own_files()):  # of an interrupted try
            stale.unlink(missing_ok=True)
        self.write_record()

    def write_record(self) -> None:
        experiments = {name: asdict(outcome) for name, outcome in self.outcomes.items()}
        record = {"setting": self.setting, "finished": self.finished, "experiments": experiments}
        text = json.dumps(without_absolute_paths(record), indent=1) + "\n"
        write_files({self.path / RECORD: text.encode()}, force=True)

    def reopen(self) -> None:
        """Marks it unfinished, so that a survey which stops early leaves no findings about other samples."""
        self.finished = False
        self.write_record()
        for name in (FINDINGS, REPORT):
            (self.path / name).unlink(missing_ok=True)

    def is_complete(self, experiments: Sequence[str]) -> bool:
        skipped = {name for name, outcome in self.outcomes.items() if outcome.status == SKIPPED}
        return (self.path / REPORT).exists() and all(self.has(n) or n in skipped for n in experiments)

    def discard(self) -> None:
        for file in self.own_files():
            file.unlink(missing_ok=True)


def _files(path: Path, experiments: Sequence[str]) -> list[Path]:
    samples = [name + suffix for name in experiments for suffix in (".csv", ".json")]
    return [path / name for name in (*samples, FINDINGS, REPORT, RECORD)]


def read_folder(path: Path) -> Folder | None:
    """None where there is no readable record."""
    try:
        record = json.loads((path / RECORD).read_bytes())
        outcomes = {
            name: Outcome(str(outcome["status"]), str(outcome["reason"]), float(outcome["seconds"]))
            for name, outcome in record["experiments"].items()
        }
        return Folder(path, dict(record["setting"]), outcomes, bool(record.get("finished", True)))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


@contextmanager
def open_folder(
    path: Path, setting: Mapping[str, Any], experiments: Sequence[str], force: bool
) -> Iterator[Folder]:
    """A new survey, or the one that was begun there.

    With `force`, the new one takes the old one's place when the block ends without an error.
    """
    if os.path.lexists(path) and not os.path.isdir(path):
        raise BadInput(f"{path} is not a folder: name a folder for the survey")
    check_writable(_files(path, experiments), force=True)
    path.mkdir(parents=True, exist_ok=True)
    with _locked(path):
        old = read_folder(path)
        for file in _files(path, experiments):
            if os.path.lexists(file) and not (old and file in old.own_files()):
                raise BadInput(f"{file} exists, and no survey wrote it: move it, or choose another folder")
        if old and force:
            new = read_folder(path / _REPLACEMENT)  # of a try that failed or was stopped
            if new and (new.setting != setting or new.outcomes.keys() - experiments):
                new.discard()
            yield (new := read_folder(path / _REPLACEMENT) or Folder(path / _REPLACEMENT, setting))
            _replace(old, new)
        elif old and (key := next((key for key in setting if old.setting.get(key) != setting[key]), None)):
            raise BadInput(
                f"{path} holds a survey whose {key.replace('_', ' ')} is {old.setting.get(key)}, "
                f"not {setting[key]}: choose another folder, or replace it with --force"
            )
        else:
            yield old or Folder(path, setting)


def _replace(old: Folder, new: Folder) -> None:
    with stops_deferred():
        old.discard()
        for file in filter(Path.exists, new.own_files()):
            file.replace(old.path / file.name)
        with suppress(OSError):
            new.path.rmdir()
        new.path = old.path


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
