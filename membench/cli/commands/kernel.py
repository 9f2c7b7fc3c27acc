"""`membench kernel`: a user's C function under controlled cache states."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import click

from membench.cli.experiment_command import experiment_command
from membench.engine.cpu.states import STATES
from membench.errors import BadInput
from membench.suite.user.guarded_call import report_crashes
from membench.suite.user.operands import ELEMENT_BYTES, Integers, Operand
from membench.suite.user.own_kernel import Work, kernel_experiment

_WORK = re.compile(r"(\d{1,18}(?:\.\d+)?(?:e\d{1,2})?|\.\d+)(x?)", re.ASCII | re.IGNORECASE)


@click.command("kernel", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.option(
    "--buffer",
    "-b",
    "buffers",
    multiple=True,
    metavar="NAME[=SIZE][:WORD...]",
    help="One for each of args->p, in order; args->n starts with their sizes in bytes. Without a size it "
    f"takes an equal share of --size. Words: states of its own ({','.join(STATES)}), an element type such as "
    "float32 (random contents, not zeros), and 'shared' (one for all threads).",
)
@click.option("--function", "functions", multiple=True, metavar="NAME,...", help="Default: every MB_KERNEL.")
@click.option(
    "--parameter",
    "parameters",
    multiple=True,
    metavar="NAME=N,...",
    help="An integer to sweep; these follow the sizes in args->n, then the thread's number and their count.",
)
@click.option("--cflags", default="", metavar="FLAGS", help="Added to -O3 -march=native.")
@click.option(
    "--bytes", "moved", metavar="N|Nx", help="Bytes a call moves, or as 1.5x the buffers' total: GB/s."
)
@click.option(
    "--flops", metavar="N|Nx", help="Operations in a call, or as 0.25x the buffers' bytes: GFLOP/s."
)
@click.option(
    "--help", "-h", "helping", is_flag=True, help="Show this, and after a FILE the run's options too."
)
@click.argument("rest", nargs=-1, type=click.UNPROCESSED, metavar="FILE [OPTIONS OF ANY EXPERIMENT]")
@click.pass_context
def command(context: click.Context, /, rest: tuple[str, ...], helping: bool, **given: Any) -> None:
    """Time your own C function with its buffers in each cache state.

    \b
    FILE is C or C++ source, or a shared library:
      #include <membench.h>
      MB_KERNEL(name) { float *x = args->p[0]; ... return 0; }

    \b
    membench kernel saxpy.c -b x:float32 -b y:float32:warm --size 64KiB,1MiB
    """
    if helping:
        click.echo(context.get_help())
        if not (rest and given["buffers"]):
            return
        click.echo()
    if not rest or rest[0].startswith("-"):
        raise BadInput("the kernel's file comes first: membench kernel FILE.c --buffer NAME ...")
    buffers = _by_name(map(_buffer, given["buffers"]))
    experiment = kernel_experiment(
        rest[0],
        buffers,
        functions=given["functions"],
        parameters=_by_name(map(_parameter, given["parameters"])),
        flags=given["cflags"],
        bytes=_work("--bytes", given["moved"], buffers),
        flops=_work("--flops", given["flops"], buffers),
    )
    report_crashes()
    run = experiment_command(experiment)
    with run.make_context(
        rest[0], [*rest[1:], *(["--help"] if helping else [])], parent=context
    ) as run_context:
        run.invoke(run_context)


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in pairs:
        if name in named:
            raise BadInput(f"the name {name!r} is taken: give each buffer and parameter its own")
        named[name] = value
    return named


def _buffer(text: str) -> tuple[str, Operand]:
    head, *words = (word.strip() for word in text.split(":"))
    name, equals, size = (part.strip() for part in head.partition("="))
    words = [word.lower() for word in words]
    dtypes = [word for word in words if word in ELEMENT_BYTES]
    states = [word for word in words if word not in (*ELEMENT_BYTES, "shared")]
    for word in (state.strip() for listed in states for state in listed.split(",")):
        if word not in STATES:
            known = f"a state ({', '.join(STATES)}), a type ({', '.join(ELEMENT_BYTES)}) or 'shared'"
            fix = f"a size goes after '=', as in {name}=1MiB" if word[:1].isdigit() else f"give {known}"
            raise BadInput(f"--buffer {name}: {word!r} is unknown: {fix}")
    if len(dtypes) > 1:
        raise BadInput(f"--buffer {name} has {len(dtypes)} element types: give one")
    return name, Operand(
        size if equals else None, states or None, next(iter(dtypes), None), "shared" in words
    )


def _parameter(text: str) -> tuple[str, str]:
    name, equals, values = text.partition("=")
    if not equals:
        raise BadInput(f"--parameter {text!r} has no values: write it like distance=0,4,16")
    return name.strip(), values


def _work(option: str, text: str | None, buffers: Iterable[str]) -> Work | None:
    if text is None:
        return None
    match = _WORK.fullmatch(text.strip())
    if not match:
        raise BadInput(
            f"{option}: {text!r} is not an amount: write it like 131072, 2e6, or 1.5x the buffers' bytes"
        )

    def amount(n: Integers) -> float:
        return float(match[1]) * (sum(n[name] for name in buffers) if match[2] else 1)

    return amount
