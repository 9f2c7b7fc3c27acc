"""`membench compare`: what changed between results, or which hosts are slow."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from membench.analysis.compare import Comparison, Side, compare_sides
from membench.analysis.differences import differences
from membench.analysis.outliers import find_outliers, slow_by_experiment, summarize_fleet
from membench.analysis.renaming import under_former_names
from membench.cli.output import FOR_PEOPLE, format_option, is_verbose, print_frame, print_text
from membench.cli.reporting import PAGE_SUFFIXES, detail, note, save_page
from membench.cli.saving import FIGURE_SUFFIXES, save_figure
from membench.errors import REGRESSED, UNJUDGED, BadInput
from membench.lazy import pd
from membench.present.comparison import comparison_figure
from membench.present.readout import comparison_readout, tally
from membench.schema.units import parse_share
from membench.storage.destinations import checked_path
from membench.storage.files import load_all
from membench.survey.folder import read_folder
from membench.survey.machines import as_one_machine
from membench.survey.reporting import machines_page, require_few

_MOST_ROWS, _MOST_REMARKS = 20, 2  # without -v


@click.command("compare", short_help="Compare results point by point, or find the slow hosts.")
@click.argument("paths", nargs=-1, required=True, metavar="BASE NEW...")
@click.option("--outliers", is_flag=True, help="Each path is a host's results: name the slow hosts.")
@click.option(
    "--threshold",
    default="10%",
    show_default=True,
    metavar="PERCENT",
    help="The least change that counts. Without the % sign, a number below 1 is a fraction.",
)
@click.option("--strict", is_flag=True, help="Also exit 4 if a point of BASE is missing, or has no interval.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write a report of all sides (.html), or a plot (.png, .svg, .pdf).",
)
@click.option("--force", is_flag=True, help="Replace an existing file.")
@format_option
def command(
    paths: Sequence[str],
    outliers: bool,
    threshold: str,
    strict: bool,
    output: str | None,
    force: bool,
    output_format: str,
) -> None:
    """Compare each NEW with BASE, point by point. Each is a CSV of samples or a survey's folder.

    A ratio above 1 is better. The exit status is 4 if a point or an experiment as a whole is worse, or a host
    slow, and otherwise 5 if a NEW was interrupted.
    """
    fraction = parse_share("--threshold", threshold)
    if outliers and output:
        raise BadInput("--outliers draws no plot: drop -o, or compare a slow host with a healthy one")
    if outliers and strict:
        raise BadInput("--strict needs a BASE, and --outliers has none: drop one of the two")
    if outliers:
        status = _name_slow_hosts(_without_sidecars(paths), fraction, output_format)
    else:
        status = _compare(_without_sidecars(paths), fraction, strict, output, force, output_format)
    click.get_current_context().exit(status)


def _without_sidecars(paths: Sequence[str]) -> list[str]:
    """`runs/*` also matches the sidecar and the plot beside each CSV."""
    tables = {stem for stem, suffix in map(os.path.splitext, paths) if suffix == ".csv"}
    beside = {stem + suffix for stem in tables for suffix in (".json", ".png")}
    return [path for path in paths if path not in beside]


def _compare(
    paths: list[str], threshold: float, strict: bool, output: str | None, force: bool, output_format: str
) -> int:
    if len(paths) < 2:
        raise BadInput("there is nothing to compare with: give BASE and at least one NEW")
    base, names = paths[0], list(dict.fromkeys(paths[1:]))
    suffixes = (*PAGE_SUFFIXES, *FIGURE_SUFFIXES)
    target = checked_path(output, suffixes, "-o names a page or a plot", force) if output else None
    page = target if target and target.suffix.lower() in PAGE_SUFFIXES else None
    if page:
        require_few(1 + len(names))
    before, comparisons, remarks = Side.of(load_all([base]), base), {}, {}
    loaded, interrupted = [(before.run, base)], []
    for name in names:
        after = Side.of(under_former_names(before.run, load_all([name]), note), name)
        loaded.append((after.run, name))
        survey = read_folder(Path(name))
        interrupted += [name] if after.was_interrupted or (survey and not survey.finished) else []
        comparisons[name] = compare_sides(before, after, threshold)
        remarks[name] = differences(before.run, after.run, comparisons[name].points)
    compared = {name: comparison.points for name, comparison in comparisons.items()}

    for name, comparison in comparisons.items():
        answer = f"{name} against {base}: {tally(comparison, threshold)}"
        if output_format in FOR_PEOPLE:
            print_text(answer, output_format)
            _print_tables(comparison, output_format)
        else:
            note(answer)
        _note_differences(remarks[name], f"{name}: " if len(names) > 1 else "")
        for side, unpaired in ((base, comparison.only_before), (name, comparison.only_after)):
            for point in unpaired:
                detail(f"only in {side}, so not compared: {point}")
    if output_format not in FOR_PEOPLE:
        every = pd.concat(compared, names=["new"]).reset_index(0)
        print_frame(every if len(names) > 1 else compared[names[0]], output_format)
    if page:
        save_page(machines_page([as_one_machine(run, name) for run, name in loaded], threshold), page, force)
    elif target:
        save_figure(comparison_figure(base, compared, threshold), target, force)
    incomplete = any(
        each.only_before or each.points["reason"].isin(["no value", "too few rounds"]).any()
        for each in comparisons.values()
    )
    if any(each.regressed for each in comparisons.values()) or (strict and incomplete):
        return REGRESSED
    for name in interrupted:
        note(f"{name} was interrupted, so it cannot pass: measure it again")
    return UNJUDGED if interrupted else 0


def _print_tables(comparison: Comparison, output_format: str) -> None:
    """Every point if they fit a screen; else the experiments, or one experiment's most changed points."""
    points, experiments = comparison.points, comparison.experiments
    fits = len(points) + 4 * (len(experiments) - 1) <= _MOST_ROWS
    if len(experiments) > 1 and not fits:
        worse = (points["verdict"] == "worse").groupby(points["experiment"].to_numpy()).sum()
        table = experiments.join(worse.rename("worse_points"), on="experiment")
        print_text("", output_format)
        print_frame(table.sort_values(["worse_points", "high"], ascending=[False, True]), output_format)
        if not is_verbose():
            print_text("Each ratio is the median of an experiment's points; -v prints them.", output_format)
            return
    if not (fits or is_verbose()):
        points = points.sort_values("high")[:_MOST_ROWS].sort_index()
    for experiment, rows in points.groupby("experiment", sort=False):
        said = comparison_readout(rows)
        print_text("", output_format)
        print_text(f"{experiment} ({said.heading})" if said.heading else str(experiment), output_format)
        print_frame(said.table, output_format)
    if left_out := len(comparison.points) - len(points):
        print_text(f"These are the likeliest to be slower; -v prints the other {left_out}.", output_format)


def _note_differences(remarks: Sequence[str], prefix: str) -> None:
    shown = remarks if is_verbose() else remarks[:_MOST_REMARKS]
    for number, remark in enumerate(shown, 1):
        more = f" (-v has {len(remarks) - number} more)" if number == len(shown) < len(remarks) else ""
        note(f"warning: {prefix}{remark}{more}")


def _name_slow_hosts(paths: list[str], threshold: float, output_format: str) -> int:
    points, unreadable = summarize_fleet(paths)
    for reason in unreadable:
        note(f"warning: left out: {reason}")
    found = find_outliers(points, threshold)
    if output_format not in FOR_PEOPLE:
        print_frame(found.slow, output_format)
    elif len(found.slow):
        print_frame(slow_by_experiment(found.slow, points), output_format)
    for remark in found.notes:
        note(f"warning: {remark}")
    slow = len(found.slow.drop_duplicates(["host", "path"]))
    note(f"Slow hosts: {slow} of {found.hosts}, at a threshold of {100 * threshold:g}%.")
    if slow:
        return REGRESSED
    return BadInput.exit_status if unreadable else 0
