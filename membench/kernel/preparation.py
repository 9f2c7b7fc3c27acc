"""Before a run, compiles every version of a user's code, and notes what the builds show."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from membench.declare import symbols
from membench.declare.libraries import notice_edits
from membench.errors import BadInput, Unjudged
from membench.kernel.builds import KernelFile
from membench.kernel.kernel_plans import Kernel
from membench.machine import Machine

_LACKS_OPENMP = (
    "or a linked source has '#pragma omp parallel', which is ignored as it is compiled: add --cflags=-fopenmp"
)


class Preparation:
    def __init__(self, kernel: Kernel, macros: Mapping[str, Sequence[Any]]) -> None:
        self._kernel, self._macros = kernel, macros
        self._sources: list[dict[str, Any]] = []
        self._notes: list[str] = []

    def build(self, machine: Machine) -> None:
        if not machine.live:
            return
        notice_edits()
        self._kernel.checks.forget()
        files = self._kernel.files
        self._sources = [file.describe() for file in files]
        for file in files:
            if self._kernel.signature.team and file.lacks_openmp():  # every thread would do all the work
                raise BadInput(f"{file.name} {_LACKS_OPENMP}")
        settings = list(itertools.product(*self._macros.values()))
        notes: dict[str, list[str]] = {}

        def code_of(file: KernelFile, setting: Sequence[Any]) -> str:
            macros = dict(zip(self._macros, setting, strict=True))
            binary, *_ = [each.binary() for each in self._kernel.version(file, "", macros).builds]
            if setting == settings[0]:
                notes[file.name] = list(self._file_notes(file, symbols.kernels(binary)))
            exported = symbols.exports(binary)
            if missing := [name for name in file.functions if file.symbol(name) not in exported]:
                known = ", ".join(file.calls or symbols.kernels(binary))
                fix = f"choose from {known}" if known else f"define it with MB_KERNEL({missing[0]})"
                raise BadInput(f"{file.name} exports no function {missing[0]!r}: {fix}")
            return symbols.code_digest(binary)

        with ThreadPoolExecutor(machine.usable_cpu_count) as pool:
            jobs = {setting: [pool.submit(code_of, file, setting) for file in files] for setting in settings}
        code = {setting: [job.result() for job in each] for setting, each in jobs.items()}
        self._notes = [*self._code_notes(code), *(note for file in files for note in notes[file.name])]

    def record(self) -> dict[str, Any]:
        return {"sources": self._sources, "notes": self._notes}

    def _code_notes(self, code: Mapping[tuple[Any, ...], Sequence[str]]) -> Iterator[str]:
        """`code` has a digest of each file, for each setting of the macros."""
        first, *others = self._kernel.files
        for at, file in enumerate(others, 1):
            if all(digests[at] == digests[0] for digests in code.values()):
                if linked := first.tree and first.tree.borrowed_libraries(first.recipe):
                    raise Unjudged(
                        f"{first.name} lacks {linked[0]}, so both sides would run the working tree's code: "
                        "give the command that makes it, with --build"
                    )
                yield f"{first.name} and {file.name} compile to identical code"
        for at, (name, values) in enumerate(self._macros.items()):
            with_first = {each: code[(*each[:at], values[0], *each[at + 1 :])] for each in code}
            if len(values) > 1 and with_first == code:
                yield (
                    f"every value of -D {name} compiles to the same code: check its spelling, and that the "
                    "source defines it only under #ifndef"
                )

    def _file_notes(self, file: KernelFile, kernels: Sequence[str]) -> Iterator[str]:
        if file.tree and file.tree.borrowed:
            yield f"{file.name} lacks {', '.join(file.tree.borrowed)}, so the working tree's is used"
        if unchecked := [name for name in file.functions if name not in (*file.calls, *kernels)]:
            yield (
                f"the signature of {', '.join(unchecked)} in {file.name} cannot be checked. It is called as "
                "uint64_t f(const mb_args *); for a function that takes anything else, use --call"
            )
        if file.lacks_openmp():
            yield f"{file.name} {_LACKS_OPENMP} and --team"
        alone = [name for name in file.functions if not has_rival(self._kernel, name)]
        if alone and self._kernel.is_paired:
            yield f"{', '.join(alone)} of {file.name} has no namesake to be paired with"


def has_rival(kernel: Kernel, function: str) -> bool:
    first, *others = kernel.files
    if kernel.baseline:
        return sum(len(file.functions) for file in kernel.files) > 1
    return function in first.functions and any(function in file.functions for file in others)
