"""The versions of a user's code: each file in each revision and with each compiler, and their functions."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from membench.declare import SharedLibrary, symbols
from membench.declare.axes import listed
from membench.declare.compiling import LANGUAGES, SHIFTS, Recipe, built, flag_words
from membench.errors import BadInput
from membench.kernel.expressions import Expressions
from membench.kernel.trees import WORKING_TREE, Tree, commit_of, git, repository, run_build

# The kernel is compiled on the machine that runs it, so its intrinsics need no further flag.
_FLAGS = ("-O3", "-march=native")
_AS_IN_A_PROGRAM = "-ftls-model=initial-exec"  # a library would make a call to reach a thread-local variable
_PARALLEL = re.compile(r"^\s*#\s*pragma\s+omp\s+parallel\b", re.MULTILINE)
_OPENMP_FLAG = re.compile(r"-(f|q|fi)openmp(=.*)?")


class Build(SharedLibrary):
    """A recipe's library, whose code is linked `shift` bytes past the start of a line."""

    def __init__(self, recipe: Recipe, shift: int) -> None:
        super().__init__(recipe.folder / recipe.source)
        self.recipe, self.shift = recipe, shift

    def binary(self) -> Path:
        return built(self.recipe, self.shift)


@dataclass(frozen=True)
class Version:
    """One function of one file, with one value of each macro. `function` is its symbol."""

    title: str
    function: str
    builds: Sequence[SharedLibrary]  # the same code, at different places in a line
    labels: Mapping[str, str]  # of its rows

    def shift(self, turn: int) -> int | None:
        """How many bytes past the start of a line the code is linked; None where it is not moved."""
        return SHIFTS[turn % len(SHIFTS)] if len(self.builds) > 1 else None

    @functools.cached_property
    def fraction_bits(self) -> int:
        """Of a floating-point result, which is returned as the bits of a double; 0 for an integer."""
        mark = symbols.exports(self.builds[0].binary()).get(f"{self.function}_fraction_bits")
        return mark["st_value"] if mark else 0


@dataclass(frozen=True)
class KernelFile:
    """A source or a shared library, in one tree and with one compiler. `name` is its `source` in tables."""

    name: str
    recipe: Recipe
    tree: Tree | None = None  # without one, the user's own folders
    calls: Sequence[str] = ()  # the cases of --call
    functions: Sequence[str] = ()  # those to time

    @property
    def path(self) -> Path:
        return self.recipe.folder / self.recipe.source

    @property
    def is_source(self) -> bool:
        return self.path.suffix in LANGUAGES

    def symbol(self, function: str) -> str:
        return f"mb_call_{self.calls.index(function)}" if function in self.calls else function

    def builds(self, macros: Mapping[str, object], shifted: bool) -> list[SharedLibrary]:
        """One, or with `shifted` the same code at each place in a line. Nothing is compiled yet."""
        if not self.is_source:
            return [SharedLibrary(self.path)]
        flags = (
            _AS_IN_A_PROGRAM,
            *self.recipe.flags,
            *(f"-D{name}={value}" for name, value in macros.items()),
        )
        return [Build(replace(self.recipe, flags=flags), shift) for shift in (SHIFTS if shifted else [0])]

    def describe(self) -> dict[str, Any]:
        """For the sidecar."""
        flags = [flag for flag in self.recipe.flags if not flag.startswith(("-DMB_", "-Dmb_"))]
        return {
            "name": self.name,
            "path": str(self.tree.here / self.recipe.source if self.tree else self.path),
            "sha256": hashlib.sha256(self.path.read_bytes()).hexdigest(),
            "commit": self.tree.commit if self.tree else None,
            "compiler": self.recipe.driver(self.recipe.language)[0] if self.is_source else None,
            "flags": shlex.join(flags) if self.is_source else None,
        }

    def lacks_openmp(self) -> bool:
        """Whether the compiler would pass over its parallel regions, which it does without a word."""
        paths = [self.recipe.folder / path for path in self.recipe.sources] if self.is_source else []
        if not any(_PARALLEL.search(path.read_text(errors="replace")) for path in filter(Path.exists, paths)):
            return False
        return not any(map(_OPENMP_FLAG.fullmatch, self.recipe.link_command([])))


@dataclass(frozen=True)
class Versions:
    """What --git, --build and --variant ask for. Experiments that share `trees` build each one once."""

    revisions: Sequence[str] = ()
    build: str | None = None
    variants: Sequence[str] = ()
    trees: dict[tuple[object, ...], Tree] = field(default_factory=dict)
    # The revisions' own file and flags, where they are known.
    former: tuple[Path, Sequence[str]] | None = None

    def of(self, paths: Sequence[Path], flags: Sequence[str], slots: Sequence[str]) -> list[KernelFile]:
        """Named by whatever differs between them."""
        revisions = [*self.revisions, WORKING_TREE][: max(2, len(self.revisions))]
        for revision in set(self.revisions) - {WORKING_TREE}:
            commit_of(repository(paths[0]), revision)  # before any long build
        files = []
        for (name, path), revision, variant in itertools.product(
            zip(_short_names(paths), paths, strict=True), revisions, self.variants or [""]
        ):
            compiler, own = _variant(variant)
            tree = self._tree(paths[0], revision, variant)
            where = f" of {revision}" * (revision != WORKING_TREE) + f" with {variant}" * bool(variant)
            source, its_flags = self.former if self.former and revision != WORKING_TREE else (path, flags)
            recipe = Recipe(source, (*own, *slots, *its_flags), compiler, Path.cwd(), where=where)
            parts = [name] * (len(paths) > 1) + [revision] * bool(self.revisions)
            parts += [variant] * (len(self.variants) > 1)
            files.append(KernelFile(" ".join(filter(None, parts)) or name, recipe, tree))
        names = [file.name for file in files]
        return [
            replace(file, name=f"{file.name} ({seen + 1})") if (seen := names[:at].count(file.name)) else file
            for at, file in enumerate(files)
        ]

    def _tree(self, path: Path, revision: str, variant: str) -> Tree | None:
        if revision == WORKING_TREE and not self.build:
            return None
        if self.build and not (self.revisions or self.variants[1:] or git(Path(), "rev-parse", "HEAD")):
            run_build(self.build, Path(), str(Path.cwd()), _build_variables(variant))  # no checkout to spare
            return None
        root = repository(path)
        if (key := (root, revision, self.build, self.build and variant)) not in self.trees:
            tree = Tree(root, revision)
            if self.build:
                run_build(self.build, tree.folder, revision, _build_variables(variant))
            self.trees[key] = tree
        return self.trees[key]


def kernel_files(
    paths: Sequence[str | os.PathLike[str]],
    functions: str | Sequence[str],
    baseline: str | None,
    flags: Sequence[str],
    expressions: Expressions,
    versions: Versions,
    macros: Mapping[str, object],
) -> list[KernelFile]:
    """Where no function is named, this builds each file with the `macros`, to find its kernels."""
    given = [Path(path).expanduser() for path in paths]
    _require_sense(given, flags, expressions, versions)
    named, calls = list(dict.fromkeys(listed(functions or ()))), expressions.cases()
    files = versions.of(given, flags, expressions.flags())

    def completed(file: KernelFile) -> KernelFile:
        recipe = file.recipe
        if file.is_source:
            recipe = replace(recipe, wrapper=expressions.wrapper(recipe.language))
        file = replace(file, recipe=file.tree.adopt(recipe) if file.tree else recipe, calls=calls)
        if not file.path.is_file():
            raise BadInput(f"{recipe.source}{recipe.where} is not a file: check the path")
        if not (found := named or calls or symbols.kernels(file.builds(macros, False)[0].binary())):
            fix = "give --call, or write MB_KERNEL(name) { }" if file.is_source else "give --function"
            raise BadInput(f"{file.name} has no kernel: {fix}")
        return replace(file, functions=found)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        first, *others = pool.map(completed, files)
    timed = list(dict.fromkeys([baseline, *first.functions] if baseline else first.functions))
    return [replace(first, functions=timed), *others]


def _require_sense(
    paths: Sequence[Path], flags: Sequence[str], expressions: Expressions, versions: Versions
) -> None:
    if not paths:
        raise BadInput("there is no file to time: give a C source or a shared library")
    for path in paths:
        if path.suffix not in LANGUAGES and ".so" not in path.suffixes:
            raise BadInput(
                f"{path} is neither a source nor a shared library: give a {', '.join(LANGUAGES)} or .so file"
            )
        if path.suffix not in LANGUAGES and (expressions.calls or expressions.setup):
            raise BadInput(f"--call and --setup need declarations: give the header, and --with {path}")
    compiles = flags or (versions.variants and not versions.build)
    if compiles and not any(path.suffix in LANGUAGES for path in paths):
        raise BadInput(f"{paths[0]} is already compiled: leave out the compiler flags")


def _variant(text: str) -> tuple[str | None, tuple[str, ...]]:
    """Its compiler, if it starts with one, and its flags. With an -O of its own they replace the usual."""
    words = flag_words(text)
    compiler = words[0] if words and not words[0].startswith("-") else None
    flags = words[bool(compiler) :]
    usual = () if any(flag.startswith("-O") for flag in flags) else _FLAGS
    return os.path.abspath(compiler) if compiler and "/" in compiler else compiler, (*usual, *flags)


def _build_variables(variant: str) -> dict[str, str]:
    """How a project's own build learns of a variant."""
    compiler, flags = _variant(variant)
    variables = dict.fromkeys(("CFLAGS", "CXXFLAGS"), shlex.join(flags)) if variant else {}
    if compiler:
        variables["CC"] = compiler.replace("clang++", "clang").replace("g++", "gcc")
        variables["CXX"] = re.sub(r"(?:(clang)|(g)cc)(?!.*/)", r"\1\2++", variables["CC"])
    return variables


def _short_names(paths: Sequence[Path]) -> list[str]:
    """The files' names, or where those are alike their paths."""
    names = [path.name for path in paths]
    return list(map(str, paths)) if len(set(names)) < len(set(paths)) else names
