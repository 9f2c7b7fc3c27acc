"""Where results go: paths checked before measuring, and files that appear whole or not at all."""

import errno
import os
import re
import secrets
import socket
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from membench.errors import BadInput, MembenchError

StrPath = str | os.PathLike[str]

# Under Slurm, mpirun's ranks inherit the SLURM_PROCID of the script that started them.
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID")
# For each launcher: the variables that hold the job's number of ranks, and this rank's number on its host.
# Under Slurm, mpirun's ranks inherit the variables of the script that started them, so srun comes last.
_LOCAL_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class AlreadyExists(BadInput):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} exists: choose another name, or replace it with --force")


def expand_path(path: StrPath) -> Path:
    """Fills in `~`, `{host}` and `{rank}`; the rank is 0 outside mpirun and srun."""
    if unknown := re.search(r"\{(?!host\}|rank\})(?:host|rank|node)\w*\}", str(path), re.IGNORECASE):
        raise BadInput(f"{unknown[0]} in {path} would not be filled in: write {{host}} or {{rank}}")
    host = re.sub(r"[^\w.-]|^\.", "_", socket.gethostname()) or "unknown"
    rank = next((value for name in _RANK_VARIABLES if (value := os.environ.get(name, "")).isdigit()), "0")
    return Path(os.path.expanduser(path).replace("{host}", host).replace("{rank}", rank))


def local_rank() -> int | None:
    """This process's number among its host's ranks; None unless it is one of several ranks."""
    for size_name, rank_name in _LOCAL_RANK_VARIABLES:
        size, rank = os.environ.get(size_name, ""), os.environ.get(rank_name, "")
        if size.isdecimal() and rank.isdecimal():
            return int(rank) if int(size) > 1 else None
    return None


def checked_path(
    path: StrPath, suffixes: Sequence[str], fix: str, force: bool, beside: Sequence[str] = ()
) -> Path:
    """The expanded path, once it is known that it, and the suffixes `beside` it, can be written."""
    target = expand_path(path)
    if target.suffix.lower() not in suffixes:
        ends = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
        raise BadInput(f"{target} does not end in {ends}: {fix}")
    check_writable([target, *map(target.with_suffix, beside)], force)
    return target


def check_writable(paths: Sequence[Path], force: bool) -> None:
    """Refuses files, all of one folder, that exist or could not be written. Changes nothing."""
    try:
        for path in paths:
            if path.exists() and not path.is_file():
                raise BadInput(f"{path} is not a plain file: give the name of a file to write")
            if os.path.lexists(path) and not force:
                raise AlreadyExists(path)
        folder = next(parent for parent in paths[0].absolute().parents if os.path.lexists(parent))
        longest = max(len(os.fsencode(part)) for path in paths for part in path.parts)
        if longest > os.pathconf(folder, "PC_NAME_MAX"):
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\n")
    except OSError as error:
        raise BadInput(f"cannot write {paths[0]}: {error.strerror}; choose another path") from None


def write_files(contents: Mapping[Path, bytes], force: bool = False) -> None:
    """Writes all the files or none. Of two processes that write the same names unforced, one is refused."""
    drafts: dict[Path, Path] = {}
    published: list[Path] = []
    try:
        for path, content in contents.items():
            target = path.resolve() if force else path
            target.parent.mkdir(parents=True, exist_ok=True)
            drafts[target] = target.with_name(f".membench-{secrets.token_hex(8)}.tmp")
            with drafts[target].open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            if force:
                draft.replace(path)
            else:
                _publish_new(draft, path)
                published.append(path)
        published.clear()
    except OSError as error:
        wanted = list(contents)[-1]
        if error.errno in _DISK_FULL:
            cause = f"the disk is full ({error.strerror})"
            raise MembenchError(
                f"{wanted} was not saved, {cause}: free some space or save elsewhere"
            ) from None
        raise BadInput(f"cannot write {wanted}: {error.strerror}; choose another path") from None
    finally:
        for leftover in (*drafts.values(), *published):
            with suppress(OSError):
                leftover.unlink()


def _publish_new(draft: Path, path: Path) -> None:
    try:
        try:
            os.link(draft, path)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            path.touch(exist_ok=False)
            draft.replace(path)
    except FileExistsError:
        raise AlreadyExists(path) from None
