"""`membench kernel`: a user's C functions under controlled cache states, alone or in pairs."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import click

from membench.cli.experiment_command import experiment_command
from membench.cli.explaining import explain_kernel
from membench.declare.axes import listed
from membench.declare.experiment import Experiment
from membench.declare.states import STATES
from membench.errors import BadInput
from membench.kernel.arguments import Signature
from membench.kernel.builds import Versions
from membench.kernel.kernel_plans import Work
from membench.kernel.operands import ELEMENT_BYTES, Integers, Operand
from membench.kernel.own_kernel import kernel_experiment
from membench.schema.units import NUMBER, parse_share, parse_size

_AS_GIVEN = ("functions", "calls", "setup", "link", "baseline", "roofline", "team", "call_limit")
_END = r"-?\d{1,20}(?:\.\d+)?(?:[eE][-+]?\d{1,3})?"
_SWITCHES = ("shared", "restore", "fresh", "keep", "scratch")
_SETTINGS = ("index=OTHER", "range=A..B", "offset=N", "file=PATH")


def example() -> Experiment:
    """One with the options that every kernel's run has."""
    signature = Signature({"x": Operand()}, (), (), False, None)
    axes = [*signature.size_axes(), *signature.state_axes()]
    return Experiment("kernel", "", {"f": ""}, lambda point: [], axes=axes, isas={})


class _KernelCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Then those of the run, which in a real one depend on the buffers."""
        super().format_options(ctx, formatter)
        run = experiment_command(example())
        with formatter.section("Options of the run"):
            formatter.write_dl(list(filter(None, (option.get_help_record(ctx) for option in run.params))))


@click.command("kernel", cls=_KernelCommand, context_settings={"ignore_unknown_options": True})
@click.option(
    "--buffer",
    "-b",
    "buffers",
    multiple=True,
    metavar="NAME[=SIZE][:WORD...]",
    help="One for each of args->p, in order. Without a size it takes an equal share of --size. Words: "
    "states of its own, as in --state; an element type such as float32 (new random contents for every call, "
    "not zeros); file=PATH (raw, .npy or a glob); restore (the same contents for every call) or keep (as the "
    "last call left them); index=OTHER or range=A..B (which numbers); offset=N (bytes past a page boundary); "
    "shared (one for all threads); scratch (paired functions may leave it different).",
)
@click.option(
    "--call",
    "calls",
    multiple=True,
    metavar="EXPR",
    help="A C or C++ expression to time, in the scope of FILE. It can use the buffers' and parameters' "
    "names, count(x) and bytes(x).",
)
@click.option("--setup", default="", metavar="CODE", help="Runs first, untimed. --call sees its variables.")
@click.option("--with", "link", multiple=True, metavar="PATH", help="A source, object or library to link.")
@click.option(
    "--git", multiple=True, metavar="REV,...", help="Revisions to compare; one, with the working tree."
)
@click.option("--build", metavar="COMMAND", help="Runs first in a copy of each version's tree.")
@click.option("--variant", "variants", multiple=True, metavar="'CC FLAGS'", help="A version for each.")
@click.option("--function", "functions", multiple=True, metavar="NAME,...", help="Default: every MB_KERNEL.")
@click.option(
    "--parameter",
    "parameters",
    multiple=True,
    metavar="NAME=N,...",
    help="An integer to sweep, for MB_PARAMETER(NAME): 0,4,16, or 1..64 in doublings, or 0..64:8 in steps.",
)
@click.option(
    "--define",
    "-D",
    "defines",
    multiple=True,
    metavar="NAME=X,...",
    help="A macro to sweep; a build for each.",
)
@click.option("--cflags", default="", metavar="FLAGS", help="Added to -O3 -march=native.")
@click.option("--bytes", metavar="N|Nx", help="Bytes a call moves, or as 1.5x the buffers' total: GB/s.")
@click.option("--flops", metavar="N|Nx", help="Flops in a call, or as 0.25x the buffers' bytes: GFLOP/s.")
@click.option("--ops", metavar="N|Nx", help="Operations in a call, likewise: ns per operation.")
@click.option("--baseline", metavar="FUNCTION", help="Pair the other functions with this one.")
@click.option("--precision", metavar="PERCENT", help="Measure until each ratio is this exact. [default: 1%]")
@click.option(
    "--threshold",
    metavar="PERCENT",
    help="The least change that counts. If given, exit 4 on worse. [default: 1%]",
)
@click.option("--tolerance", metavar="X|none", help="The relative difference that paired outputs may have.")
@click.option("--roofline", is_flag=True, help="Measure the bandwidth and compute roofs beside the kernel.")
@click.option("--explain", is_flag=True, help="Say why the function is slow, and what to change.")
@click.option(
    "--team", is_flag=True, help="The threads cooperate in one call, or the function starts its own."
)
@click.option(
    "--call-limit",
    type=float,
    metavar="SECONDS",
    help="A longer call has hung. [default: 10, and 1 for each 4 MiB]",
)
@click.argument("rest", nargs=-1, type=click.UNPROCESSED, metavar="FILE... [OPTIONS OF THE RUN]")
@click.pass_context
def command(context: click.Context, /, rest: tuple[str, ...], **given: Any) -> None:
    """Time your own C or C++ function in each cache state, or compare versions of it.

    \b
    FILE is a source, a header or a shared library. Give --call, or write kernels:
      #include <membench.h>
      MB_KERNEL(name) { float *x = MB_BUFFER(x); int64_t n = MB_COUNT(x, float); ... return 0; }
    Of several files, each function is paired with its namesake in the first.

    \b
    membench kernel saxpy.c -b x:float32 -b y:float32:warm --size 64KiB,1MiB
    membench kernel old.c new.c -b keys:uint32 --threshold 2%
    membench kernel lib/sum.c --call 'sum(x, count(x))' -b x:float32 --git v1.0
    """
    files = list(itertools.takewhile(lambda word: not word.startswith("-"), rest))
    if not files:
        raise BadInput("the kernel's file comes first: membench kernel FILE.c --buffer NAME ...")
    if given["explain"] and not re.search(r"\.so[.\d]*$", files[0]):
        given["cflags"] = f"-g {given['cflags']}"
    experiment = experiment_of(files, given, Versions(listed(given["git"])))
    run = experiment_command(experiment)
    with run.make_context(files[0], list(rest[len(files) :]), parent=context) as run_context:
        if given["explain"]:
            explain_kernel(experiment, run_context.params)
        else:
            run.invoke(run_context)


def experiment_of(files: Sequence[str], given: Mapping[str, Any], versions: Versions) -> Experiment:
    """From the parsed options."""
    buffers = _by_name(map(_buffer, given["buffers"]))
    return kernel_experiment(
        files,
        buffers,
        parameters=_by_name(map(_parameter, given["parameters"])),
        defines=_by_name(_parameter(text if "=" in text else f"{text}=1") for text in given["defines"]),
        flags=given["cflags"],
        bytes=_work("--bytes", given["bytes"], buffers),
        flops=_work("--flops", given["flops"], buffers),
        ops=_work("--ops", given["ops"], buffers),
        precision=given["precision"] and parse_share("--precision", given["precision"]),
        threshold=given["threshold"] and parse_share("--threshold", given["threshold"]),
        tolerance=_tolerance(given["tolerance"]),
        versions=replace(versions, build=given["build"], variants=given["variants"]),
        **{name: given[name] for name in _AS_GIVEN},
    )


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in pairs:
        if name in named:
            raise BadInput(f"the name {name!r} is taken: give each buffer, parameter and macro its own")
        named[name] = value
    return named


def _buffer(text: str) -> tuple[str, Operand]:
    head, *words = (word.strip() for word in text.split(":"))
    name, equals, size = (part.strip() for part in head.partition("="))
    said: dict[str, Any] = {}
    states: list[str] = []
    try:
        for word in words:
            key, value = _buffer_word(word, name)
            if key == "state":
                states += value
            elif said.setdefault(key, value) != value:
                raise BadInput(f"it has 2 {'element type' if key == 'dtype' else key} words: give one")
        return name, Operand(size if equals else None, states or None, **said)
    except BadInput as error:
        raise BadInput(f"--buffer {name}: {error}") from None


def _buffer_word(word: str, buffer: str) -> tuple[str, Any]:
    """A field of Operand, and its value."""
    key, equals, value = (part.strip() for part in word.partition("="))
    key = key.lower()
    if equals and key in ("index", "file"):
        return key, value
    if equals and key == "offset":
        return key, int(value) if re.fullmatch(r"-?\d{1,9}", value, re.ASCII) else parse_size(value)
    if equals and key == "range" and (ends := re.fullmatch(rf"({_END})\.\.({_END})", value, re.ASCII)):
        return key, tuple(int(end) if end.lstrip("-").isdigit() else float(end) for end in ends.groups())
    if not equals and key in (*_SWITCHES, *ELEMENT_BYTES):
        return (key, True) if key in _SWITCHES else ("dtype", key)
    states = [state.strip() for state in word.lower().split(",")]
    if unknown := [state for state in states if state not in STATES]:
        known = f"a state ({', '.join(STATES)}), a type ({', '.join(ELEMENT_BYTES)})"
        fix = f"give {known} or one of {', '.join(_SWITCHES + _SETTINGS)}"
        if word[:1].isdigit():
            fix = f"a size goes after '=', as in {buffer}=1MiB"
        raise BadInput(f"{unknown[0]!r} is unknown: {fix}")
    return "state", states


def _parameter(text: str) -> tuple[str, str]:
    name, equals, values = text.partition("=")
    if not equals:
        raise BadInput(f"--parameter {text!r} has no values: write it like distance=0,4,16")
    return name.strip(), values


def _tolerance(text: str | None) -> float | str | None:
    if text is None:
        return None
    return "none" if text.strip().lower() == "none" else parse_share("--tolerance", text, math.inf)


def _work(option: str, text: str | None, buffers: Iterable[str]) -> Work | None:
    if text is None:
        return None
    if not (match := re.fullmatch(rf"({NUMBER})(x?)", text.strip(), re.ASCII | re.IGNORECASE)):
        raise BadInput(
            f"{option}: {text!r} is not an amount: write it like 131072, 2e6, or 1.5x the buffers' bytes"
        )

    def amount(n: Integers) -> float:
        return float(match[1]) * (sum(n[name] for name in buffers) if match[3] else 1)

    return amount
