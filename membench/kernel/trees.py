"""Private copies of a git repository's revisions, and the paths of a build within them."""

import glob
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from membench.declare.compiling import LANGUAGES, PATH_FLAGS, Recipe, cache_folder
from membench.errors import BadInput, Unavailable

WORKING_TREE = "working tree"
_SHOWN_LINES = 30  # of a failed build's output
# Untracked products of an earlier build, which make would take for up to date.
_NOT_COMPILED = [f"--exclude=*.{suffix}" for suffix in ("o", "lo", "a", "so", "so.[0-9]*")]
_INCLUDE_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def git(folder: Path, *arguments: str, **variables: str) -> str | None:
    """The command's output, or None if it fails."""
    if not shutil.which("git"):
        raise Unavailable("this needs git, which is not installed: run 'apt install git'")
    # A hook's variables would point every command at the user's own index.
    own = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    command = ["git", "-C", str(folder), "-c", "core.splitIndex=false", *arguments]
    done = subprocess.run(command, capture_output=True, errors="surrogateescape", env=own | variables)
    return None if done.returncode else done.stdout.removesuffix("\n")


def repository(path: Path) -> Path:
    """The top folder of the repository that holds the file, or else the current folder."""
    for folder in (path.parent, Path()):
        if top := git(folder, "rev-parse", "--show-toplevel"):
            return Path(top)
    raise BadInput(f"{path} is not in a git repository, which its versions need: run in one")


def commit_of(root: Path, revision: str) -> str:
    if found := git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"):
        return found
    raise BadInput(f"{root} has no revision {revision!r}: check the name, or fetch it")


def run_build(command: str, folder: Path, revision: str, variables: Mapping[str, str]) -> None:
    output: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    where: dict[str, Any] = {"cwd": folder, "env": {**os.environ, **variables}, "process_group": 0}
    with subprocess.Popen(command, shell=True, stdin=subprocess.DEVNULL, **where, **output) as build:
        try:
            said, _ = build.communicate()
        except KeyboardInterrupt:
            os.killpg(build.pid, signal.SIGKILL)
            raise
    if build.returncode:
        failure = f"the build {command!r} exits {build.returncode} in {revision}"
        raise BadInput("\n".join([failure, *said.splitlines()[-_SHOWN_LINES:]]))


class Tree:
    """A copy of a revision of the repository `root`, or of its working tree. It is deleted with this."""

    def __init__(self, root: Path, revision: str) -> None:
        self.root, self.revision = root, revision
        self.commit = None if revision == WORKING_TREE else commit_of(root, revision)
        self.borrowed: list[str] = []  # from the working tree
        private = Path(tempfile.mkdtemp(prefix="tree-", dir=cache_folder())).resolve()
        weakref.finalize(self, shutil.rmtree, private, ignore_errors=True)
        self.top = private / root.name
        _export(root, self.commit, self.top, private / "index")
        here = Path.cwd()
        # Commands run in the counterpart of the current folder.
        self.here = here if here.is_relative_to(root) else root
        self.folder = self.top / self.here.relative_to(root)
        self.folder.mkdir(parents=True, exist_ok=True)

    def adopt(self, recipe: Recipe) -> Recipe:
        """The recipe with its paths in this tree. What the tree lacks is copied from the working tree."""
        for library in recipe.linked_files():
            for name in library.parent.glob(glob.escape(library.name) + "*"):  # and its versioned names
                self._path(str(name))
        searched = (folder for name in _INCLUDE_PATHS for folder in os.environ.get(name, "").split(":"))
        own = [f"-I{folder}" for folder in searched if Path(folder).is_relative_to(self.root)]
        source, flags = Path(self._path(str(recipe.source))), tuple(map(self._flag, [*recipe.flags, *own]))
        recipe = replace(recipe, source=source, flags=flags, folder=self.folder)
        if source.suffix in LANGUAGES:
            self._borrow_headers(recipe)
        return recipe

    def borrowed_libraries(self, recipe: Recipe) -> list[str]:
        """Those that an adopted recipe links, unless one of them is this tree's own."""
        linked = [path for path in recipe.linked_files() if path.is_relative_to(self.top)]
        names = [os.path.relpath(path, self.folder) for path in linked]
        return names if set(names) <= set(self.borrowed) else []

    def _path(self, given: str) -> str:
        """As seen from `folder`, so that unchanged sources compile alike in every tree."""
        own = Path(os.path.abspath(Path(given).parent.resolve() / Path(given).name))
        self._borrow(own)
        return os.path.relpath(own, self.here) if own.is_relative_to(self.root) else str(own)

    def _flag(self, word: str) -> str:
        prefix = next((flag for flag in PATH_FLAGS if word.startswith(flag)), "")
        given = word.removeprefix(prefix)
        return prefix + self._path(given) if os.path.isabs(given) or os.path.exists(given) else word

    def _borrow_headers(self, recipe: Recipe) -> None:
        """One at a time, so that whatever a borrowed header includes is this tree's own if it can be."""
        searched = [
            flag.removeprefix(each) for flag in recipe.flags for each in PATH_FLAGS if flag.startswith(each)
        ]
        for unit in recipe.units():
            while True:
                try:
                    names = shlex.split(unit.run("-M", "-MG").stdout.replace("\\\n", ""))[1:]
                except (BadInput, ValueError):  # the compiler will say why
                    break
                folders = dict.fromkeys([*map(os.path.dirname, names), *searched])
                missing = [name for name in names if not (self.folder / name).exists()]
                places = (self.here / folder / name for name in missing for folder in folders)
                if not any(self._borrow(Path(os.path.abspath(place))) for place in places):
                    break

    def _borrow(self, own: Path) -> bool:
        """Copies it, since a link would lead its #include lines back into the working tree."""
        if not (own.is_relative_to(self.root) and own.exists()):
            return False
        if os.path.lexists(copy := self.top / own.relative_to(self.root)):
            return False
        copy.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if own.is_dir() else shutil.copy)(own, copy)
        self.borrowed.append(os.path.relpath(own, self.here))
        return True


def _export(root: Path, commit: str | None, top: Path, index: Path) -> None:
    """Writes the commit's files, or those of the working tree that git does not ignore, with submodules."""
    top.mkdir(parents=True, exist_ok=True)
    if commit is None:
        listing = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", *_NOT_COMPILED)
        for name in dict.fromkeys(filter(None, (listing or "").split("\0"))):
            if (root / name / ".git").exists():
                _export(root / name, None, top / name, index)
            elif (root / name).is_file() or (root / name).is_symlink():
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(root / name, top / name, follow_symlinks=False)
        return
    for arguments in (["read-tree", commit], ["checkout-index", "--all", f"--prefix={top}/"]):
        if git(root, *arguments, GIT_INDEX_FILE=str(index)) is None:
            raise BadInput(f"git cannot check out {commit} of {root}: fetch it")
    for entry in (git(root, "ls-tree", "-r", "-z", commit) or "").split("\0"):
        facts, _, name = entry.partition("\t")
        if " commit " in facts and (root / name / ".git").exists():
            _export(root / name, facts.split()[2], top / name, index)
