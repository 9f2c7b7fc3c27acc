"""Turns a user's C functions into an experiment over the cache states of their buffers."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from membench.declare import Effort, Experiment, Site, Threads
from membench.declare.axes import Axis, Count, Pages, listed, require_few_points
from membench.declare.compiling import flag_words
from membench.errors import BadInput, Unjudged
from membench.kernel import roofs
from membench.kernel.arguments import Fill, Signature
from membench.kernel.builds import Versions, kernel_files
from membench.kernel.checks import Check, Checks
from membench.kernel.experiment_files import require_free_names
from membench.kernel.expressions import Expressions
from membench.kernel.gate import exit_status
from membench.kernel.goals import DEFAULT_THRESHOLD, best_value_goal, pairs_goal
from membench.kernel.kernel_plans import Kernel, Work
from membench.kernel.operands import Operand
from membench.kernel.preparation import Preparation, has_rival
from membench.kernel.python_calls import PythonFile
from membench.kernel.reading import with_reading
from membench.machine.sysfs import read_text

File = str | os.PathLike[str]

_MOST_VALUE = 1 << 53  # beyond it a column with gaps is no longer exact
_UNITS = {"flops": "GFLOP/s", "ops": "ns", "bytes": "GB/s"}  # the first that is declared decides
# Rounds are whole turns of the four places of the code in a line. Disturbed pairs count, so none waits.
_PAIRED_EFFORT = Effort(
    rounds=12, round_seconds=0.025, most_samples=60, steady_seconds=25e-6, span_seconds=0.3, waits=False
)
_LONE_EFFORT = replace(_PAIRED_EFFORT, round_seconds=0.012, span_seconds=0.8)
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def _pages_of_malloc(site: Site) -> list[str]:
    return ["huge" if site.machine.live and "[always]" in read_text(_HUGE_PAGES) else "base"]


_PAGES = Pages("pages", "Transparent huge, base or reserved pages; by default malloc's.", _pages_of_malloc)


def kernel_experiment(
    file: File | Sequence[File] | PythonFile,
    buffers: Mapping[str, Operand],
    *,
    functions: str | Sequence[str] = (),
    calls: str | Sequence[str] = (),
    setup: str = "",
    link: File | Sequence[File] = (),
    versions: Versions | None = None,
    parameters: Mapping[str, int | str | Sequence[int]] | None = None,
    defines: Mapping[str, int | str | Sequence[int | str]] | None = None,
    flags: str = "",
    bytes: Work | None = None,
    flops: Work | None = None,
    ops: Work | None = None,
    fill: Fill | None = None,
    check: Check | None = None,
    baseline: str | None = None,
    precision: float | None = None,
    threshold: float | None = None,
    tolerance: float | str | None = None,
    roofline: bool = False,
    team: bool = False,
    call_limit: float | None = None,
) -> Experiment:
    """An experiment, for `membench.run`, that sets the buffers' states and then times one call.

    `file` is a C or C++ source, compiled with `flags`, or a shared library. `functions` become the cases:
    by default every MB_KERNEL of a source. They get the `buffers` and `parameters` through membench.h.
    `calls` are expressions to time in their place, after `setup`, and `link` names further files to link.
    Each parameter is an axis, and so is each macro in `defines`.

    Of several files, each function is paired with its namesake in the first; or all are paired with the
    function `baseline`. `precision`, `threshold` and `tolerance` are fractions, and the last may be "none".

    The unit is ns a call, or with `bytes`, `flops` or `ops` (one call's work) GB/s, GFLOP/s or ns an op.
    `fill(arrays, n)` writes the buffers; `check(before, after, n)` says whether one call did right.
    The other keywords are the options of `membench kernel`.
    """
    parameters, defines = parameters or {}, defines or {}
    signature = Signature(dict(buffers), list(parameters), list(defines), team, fill)
    work = {
        name: amount for name, amount in zip(_UNITS, (flops, ops, bytes), strict=True) if amount is not None
    }
    compares = tolerance != "none"
    _require_numbers(precision=precision, call_limit=call_limit)
    _require_numbers(threshold=threshold, tolerance=tolerance if compares else None, may_be_zero=True)
    checks = Checks(check, compares, float(tolerance) if compares and tolerance is not None else None)
    least_change = DEFAULT_THRESHOLD if threshold is None else threshold
    swept = [
        *map(_parameter_axis, parameters, parameters.values()),
        *map(_macro_axis, defines, defines.values()),
    ]
    require_few_points(math.prod(len(axis.parse(axis.default)) for axis in swept))
    macros = {axis.key: axis.parse(axis.default) for axis in swept[len(parameters) :]}
    types = {name: operand.dtype for name, operand in buffers.items()}
    for name in (name for name, operand in buffers.items() if len(set(operand.file_sizes)) > 1):
        if re.search(rf"\b(count|bytes)\s*\(\s*{name}\s*\)", setup):
            raise BadInput(f"--setup runs once, and the size of {name} differs by file: use it in --call")
    is_python = isinstance(file, PythonFile)
    files: Sequence[Any] = (
        [file]
        if isinstance(file, PythonFile)
        else kernel_files(
            _several(file),
            functions,
            baseline,
            [*_several(link), *flag_words(flags)],
            Expressions(_several(calls), setup, types, list(parameters)),
            versions or Versions(),
            {name: values[0] for name, values in macros.items()},
        )
    )
    # In a pair, a parameter may well change the outputs: each value has its baseline to agree with.
    compared = swept[len(parameters) :] if len(files) > 1 or baseline else swept
    first_values = {axis.key: axis.parse(axis.default)[0] for axis in compared}
    kernel = Kernel(
        files, baseline, least_change, signature, work, checks, roofline, call_limit, first_values
    )
    _require_sense(kernel, precision, threshold is not None, tolerance is not None)

    namesakes = [] if baseline else files
    gone = [name for name in files[0].functions if any(name not in each.functions for each in namesakes)]
    preparation = Preparation(kernel, macros)
    experiment = Experiment(
        name="kernel-" + re.sub(r"\W+", "-", files[0].path.name.split(".")[0], flags=re.ASCII).strip("-"),
        question="How does the kernel's time depend on where its buffers are?",
        cases={name: f"the function {name}" for each in files for name in each.functions},
        plan=kernel.plan,
        unit=_UNITS[next(iter(work))] if work else "ns",
        axes=[*signature.size_axes(), *signature.state_axes(), *swept, _PAGES],
        labels=["source"] if len(files) > 1 else [],
        metrics=[*roofs.METRICS, *(roofs.COMPUTE_METRICS if "flops" in work else ())] if roofline else [],
        threads=Threads(default=lambda machine: [machine.core_count()])
        if team
        else Threads(most=1 if is_python else None),
        isas={},
        effort=_PAIRED_EFFORT if kernel.is_paired else _LONE_EFFORT,
        requires=None if is_python else preparation.build,
        cases_together=baseline is not None,
        goal=pairs_goal(precision) if kernel.is_paired else best_value_goal(precision),
        record=None if is_python else preparation.record,
        exit_status=None if threshold is None else lambda summary: exit_status(summary, threshold, gone),
        method=3,
    )
    require_free_names(experiment)
    states = {axis.column: axis.parse(axis.default) for axis in signature.state_axes()}
    following = [name for name, operand in buffers.items() if operand.state is None]
    named = " and ".join(filter(None, [", ".join(following[:-1]), *following[-1:]]))
    return with_reading(experiment, states, named)


def _several(given: File | Sequence[File]) -> list[str]:
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else [os.fspath(each) for each in given]


def _require_sense(kernel: Kernel, precision: float | None, is_gate: bool, has_tolerance: bool) -> None:
    first, signature = kernel.files[0], kernel.signature
    if "flops" in kernel.work and "ops" in kernel.work:
        raise BadInput("--flops and --ops each choose the unit: give one")
    if signature.macros and not any(file.is_source for file in kernel.files):
        raise BadInput(f"{first.name} is already compiled, so -D cannot change it: give its source")
    if kernel.is_paired and not any(has_rival(kernel, name) for name in first.functions):
        if kernel.baseline:
            raise BadInput(f"there is no other function to pair with {kernel.baseline}: add one, or a file")
        raise (Unjudged if is_gate else BadInput)(
            f"no other file has a function of {first.name} ({', '.join(first.functions)}): "
            "name them alike, or name the one to compare with in --baseline"
        )
    has_ratios = kernel.is_paired or signature.macros or signature.parameters
    if (is_gate and not kernel.is_paired) or ((has_tolerance or precision is not None) and not has_ratios):
        raise BadInput(
            "--precision, --threshold and --tolerance judge a pair: "
            "give a second file, or --baseline FUNCTION"
        )


def _require_numbers(may_be_zero: bool = False, **given: object) -> None:
    for name, value in given.items():
        is_number = isinstance(value, int | float) and 0 <= value < math.inf and (value > 0 or may_be_zero)
        if value is not None and not is_number:
            raise BadInput(f"{name} is {value!r}: give a number {'from' if may_be_zero else 'above'} 0")


def _parameter_axis(name: str, values: object) -> Axis:
    axis = Count(
        name.replace("_", "-"), "A parameter of the kernel.", (), least=-_MOST_VALUE, most=_MOST_VALUE
    )
    return replace(axis, default=axis.parse(values))


def _macro_axis(name: str, values: object) -> Axis:
    """Whole numbers and their ranges, or else text, such as a type's name."""
    items, help_text = listed(values), "A macro of the kernel."
    if all(re.fullmatch(r"-?\d+(\.\..*)?", item) for item in items):
        return replace(_parameter_axis(name, items), help=help_text)
    if not all(items):
        raise BadInput(f"-D {name} has an empty value: write it like {name}=1,2,4")
    return Axis(name.replace("_", "-"), help_text, items)
