"""`membench gate`: a file of benchmarks, each paired with a base revision."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from membench.analysis.summary import summary_with_rounds
from membench.cli.commands import kernel
from membench.cli.output import FOR_PEOPLE, format_option, print_frame, print_text
from membench.cli.reporting import detail, note, progress_bar
from membench.declare.axes import listed
from membench.declare.compiling import DoesNotCompile, flag_words
from membench.engine.options import option_keys
from membench.engine.planner import make_request
from membench.engine.runner import run_request
from membench.errors import REGRESSED, UNJUDGED, BadInput, MembenchError
from membench.kernel import gate
from membench.kernel.builds import Versions
from membench.kernel.expressions import Expressions
from membench.kernel.verdicts import ratio_text
from membench.lazy import pd
from membench.machine import read_machine

# A gate needs only verdicts, so it stops once it has them.
_DEFAULTS = {"threshold": "5%", "precision": "5%", "max_time": 5}
_JUDGING = ("threshold", "precision", "tolerance", "max_time")
_NOT_KEYS = ("git", "baseline", "rest", "explain", "roofline")
_RATIOS = ["ratio", "ratio_low", "ratio_high"]
_COLUMNS = ["benchmark", "case", "point", "value", "unit", *_RATIOS, "verdict", "warnings", "note"]
_OUTCOMES = {0: "Passed", REGRESSED: "Slower", UNJUDGED: "Not judged"}


@click.command("gate", context_settings={"default_map": {"output_format": "markdown"}})
@click.argument("file", default="membench.toml", type=click.Path(path_type=Path))
@click.option("--base", required=True, metavar="REV", help="The revision to compare the working tree with.")
@format_option
def command(file: Path, base: str, output_format: str) -> None:
    """Time a file of benchmarks against a revision, and fail if one is slower.

    It prints Markdown unless --format says otherwise. The keys of FILE are the options of 'membench kernel'.

    \b
    threshold = "5%"
    [[benchmark]]
    name = "compress"
    files = ["lib/codec.c"]
    call = "compress(src, bytes(src), dst)"
    buffers = ["src:file=corpus/*.txt", "dst=1MiB"]
    """
    benchmarks, former = gate.read_benchmarks(file, _keys()), gate.benchmarks_in(base, file, _keys())
    results = {name: (UNJUDGED, [{"verdict": "gone"}]) for name in former or () if name not in benchmarks}
    requests, versions = {}, Versions([base])
    with contextlib.chdir(file.parent):
        for name, options in benchmarks.items():
            with _failures_kept(name, results):
                requests[name] = _planned(options, versions, None if former is None else former.get(name, {}))
        for name, request in requests.items():
            with _failures_kept(name, results):
                status, rows = _measured(name, request)
                timed = _functions(benchmarks[name]).union(request.experiment.cases)
                gone = _functions((former or {}).get(name, {})) - timed
                rows += [{"case": function, "verdict": "gone"} for function in sorted(gone)]
                results[name] = status or UNJUDGED * bool(gone), rows
    names = [*benchmarks, *(name for name in results if name not in benchmarks)]
    rows = [{"benchmark": name, **row} for name in names for row in results[name][1]]
    # A failure outranks a slowdown, and that a doubt.
    status = min((status for status, _ in results.values() if status), default=0)
    table = pd.DataFrame(rows, columns=_COLUMNS)
    if output_format in FOR_PEOPLE:
        blamed = ", ".join(name for name in names if status and results[name][0] == status)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in table["verdict"].value_counts().items())
        outcome = ": ".join(filter(None, [_OUTCOMES.get(status, "Failed"), blamed]))
        print_text(f"{outcome}. Against {base}: {counts}. A ratio above 1 is faster.", output_format)
        print_text("", output_format)
        table[_RATIOS] = table[_RATIOS].map(ratio_text, na_action="ignore")
    print_frame(table, output_format)
    click.get_current_context().exit(status)


def _keys() -> dict[str, str]:
    keys = {key: key for key in ("name", "files", *option_keys(kernel.example()))}
    for option in kernel.command.params:
        if option.name and option.name not in _NOT_KEYS:
            keys |= dict.fromkeys([option.name, option.opts[0][2:].replace("-", "_")], option.name)
    return keys


@contextlib.contextmanager
def _failures_kept(name: str, results: dict[str, Any]) -> Iterator[None]:
    """Bad input ends the gate at once. Any other failure becomes the benchmark's row."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"benchmark {name!r}: {error}") from None
    except MembenchError as error:
        note(f"benchmark {name!r}: {error}")
        results[name] = error.exit_status, [{"verdict": "failed", "note": str(error).splitlines()[0]}]


def _planned(options: Mapping[str, Any], versions: Versions, in_base: Mapping[str, Any] | None) -> Any:
    """The base is built from the files and flags that it gives the benchmark, which may have moved since.
    Where it lists no benchmarks, one is new if the base cannot compile it."""
    try:
        if in_base is None:
            return _request(_DEFAULTS | dict(options), versions)
        if in_base.get("files"):
            first, *further = _words(in_base["files"]) + _words(in_base.get("link", []))
            flags = [*further, *flag_words(" ".join(_words(in_base.get("cflags", []))))]
            return _request(_DEFAULTS | dict(options), replace(versions, former=(Path(first), flags)))
    except DoesNotCompile as error:
        if in_base:
            raise
        detail(str(error))
    alone = {key: value for key, value in options.items() if key not in _JUDGING}
    return _request(alone, replace(versions, revisions=()))


def _request(options: Mapping[str, Any], versions: Versions) -> Any:
    """Builds a benchmark, and plans its run. Its further files are linked to the first."""
    options = dict(options)
    first, *further = _words(options.pop("files"))
    options["link"] = further + _words(options.get("link", []))
    values = {}
    for option in kernel.command.params:
        words = _words(options.pop(option.name or "", []))
        if len(words) > 1 and (option.name == "variants" or not option.multiple):
            raise BadInput(f"{option.opts[0][2:]} takes one value here, not a list")
        if words:
            values[option.name] = words if option.multiple else words[0]
    given = kernel.command.make_context("gate", [], default_map=values).params
    experiment = kernel.experiment_of([first], given, versions)
    states = {"state": "warm"} if any(axis.name == "state" for axis in experiment.axes) else {}
    return make_request(experiment, states | options, read_machine())


def _functions(options: Mapping[str, Any]) -> set[str]:
    """Those that a benchmark names."""
    called = Expressions(_words(options.get("calls", [])), "", {}, []).cases()
    return {*called, *listed(_words(options.get("functions", [])))}


def _words(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else [str(value)]


def _measured(name: str, request: Any) -> tuple[int, list[dict[str, Any]]]:
    with progress_bar(name) as advance:
        run = run_request(request, advance)
    summary = summary_with_rounds(run.samples, run.record)
    experiment = request.experiment
    rows = list(gate.table_rows(summary))
    rows[0]["note"] = "; ".join(experiment.record()["notes"])
    return experiment.exit_status(summary) if experiment.exit_status else 0, rows
