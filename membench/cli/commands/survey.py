"""membench survey"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from membench import suite
from membench.analysis.finding import Finding, warnings_beside
from membench.cli.output import FOR_PEOPLE, format_option, plain_text, print_frame
from membench.cli.reporting import detail, note, progress_bar
from membench.cli.saving import default_path, rescuing
from membench.declare.axes import Axis
from membench.engine.cpu.cache_edge import with_cache_edge
from membench.engine.duration import SURVEY_PART_SECONDS
from membench.engine.options import MOST_ROUNDS
from membench.errors import BadInput, MembenchError, Unavailable
from membench.lazy import pd
from membench.machine import prefetchers, read_machine
from membench.present.report import Page, render
from membench.schema.units import counted, format_cpus
from membench.schema.warnings import WARNINGS
from membench.storage.destinations import expand_path, local_rank, write_files
from membench.storage.files import load_all, save
from membench.storage.run import Run
from membench.survey.folder import FAILED, FINDINGS, REPORT, Folder, Outcome, open_folder
from membench.survey.measuring import Planner, measure, plan
from membench.survey.reporting import findings_json, surveyed
from membench.version import VERSION


@click.command("survey")
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    help="The folder; {host} and {rank} expand. [default: results/survey-<time>]",
)
@click.option("--only", metavar="NAME,...", multiple=True, help="Run just these experiments.")
@click.option("--skip", metavar="NAME,...", multiple=True, help="Leave these experiments out.")
@click.option("--smoke", is_flag=True, help="Small buffers and few samples: a check, not a result.")
@click.option(
    "--rounds",
    type=click.IntRange(1, MOST_ROUNDS),
    metavar="N",
    help="Rounds of every point; more of them narrow the intervals. [default: 5 to 9]",
)
@click.option("--resume", is_flag=True, help="Go on in DIR even if its survey is finished.")
@click.option("--force", is_flag=True, help="Replace the survey in DIR, once the new one has succeeded.")
@click.option("--dry-run", is_flag=True, help="Print the plan and its expected time; measure nothing.")
@click.option("--sysroot", type=Path, metavar="DIR", help="With --dry-run: a copy of /sys and /proc.")
@format_option
def command(
    output: str | None,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    smoke: bool,
    rounds: int | None,
    resume: bool,
    force: bool,
    dry_run: bool,
    sysroot: Path | None,
    output_format: str,
) -> None:
    """Measure the whole machine in about half a minute, and write findings and a report.

    Under mpirun or srun, each rank measures the CPUs that it is bound to.
    """
    names = _chosen(list(suite.survey_parts()), only, skip)
    if sysroot and not dry_run:
        raise BadInput("--sysroot can only be planned for: add --dry-run")
    if resume and (force or output is None):
        raise BadInput("--resume goes on in an earlier survey's folder: name it with -o, and drop --force")
    machine = read_machine(sysroot)
    planner = functools.partial(
        plan, machine=machine if smoke else with_cache_edge(machine), smoke=smoke, rounds=rounds
    )
    if dry_run:
        _print_plan(names, planner, output_format)
        return
    if (path := _folder_path(output)) is None:
        return
    if leftover := prefetchers.leftover():
        note(leftover)
    setting = {"host": machine.host, "cpu_model": machine.model_name, "version": VERSION}
    setting |= {"cpu_list": format_cpus(machine.allowed_cpus), "kind": "smoke" if smoke else "full"}
    with open_folder(path, setting, names, force) as folder:
        if folder.is_complete(names) and not (resume or force):
            raise BadInput(f"{path} holds a finished survey: name another folder, or replace it with --force")
        again = f"run this again with -o {path}"
        try:
            findings, page = _write_report(folder, _measure(folder, names, planner))
        except (KeyboardInterrupt, MembenchError):
            if any(folder.samples_path(name).exists() for name in names):
                note(f"the samples so far are in {folder.path}; to go on, {again}")
            raise
        failed = [name for name in names if folder.outcomes[name].status == "failed"]
        if failed or page.errors:  # leaving the block with an error keeps the old survey
            _print_summary(findings, folder, output_format)
            page.require_whole()
            kept = "" if folder.path == path else ", so the old survey is kept"
            raise MembenchError(f"{', '.join(failed)} failed{kept}; to try again, {again}")
    _print_summary(findings, folder, output_format)


def _chosen(known: Sequence[str], only: Sequence[str], skip: Sequence[str]) -> list[str]:
    wanted = Axis("only", "", known).parse(only) if only else known
    unwanted = Axis("skip", "", known).parse(skip) if skip else []
    if not (names := [name for name in known if name in wanted and name not in unwanted]):
        raise BadInput("--only and --skip leave no experiment: name at least one")
    return names


def _folder_path(output: str | None) -> Path | None:
    """None for a rank that leaves the host to another."""
    rank = local_rank()
    if output is None:
        output = default_path("survey", "" if rank is None else "-{host}-{rank}")
    if not output:
        raise BadInput("-o is empty: name a folder for the survey")
    if rank is not None and "{rank}" not in output:
        if "{host}" not in output:
            raise BadInput(f"every rank would write to {output}: put {{host}} or {{rank}} in the name")
        if rank > 0:
            note(f"this host's first rank writes {expand_path(output)}; add {{rank}} for a survey by each")
            return None
    return expand_path(output)


def _print_plan(names: Sequence[str], planner: Planner, output_format: str) -> None:
    frames, totals = [], []
    for name in names:
        try:
            requests = planner(name)
        except Unavailable as reason:
            note(f"skipped {name}: {reason}")
            continue
        points = pd.concat([request.dry_run() for request in requests], ignore_index=True)
        seconds = sum(request.seconds for request in requests)
        frames.append(points)
        totals.append((name, len(points), points["threads"].max(), points["memory_bytes"].max(), seconds))
    if not frames:
        raise Unavailable("none of these experiments can run here: see 'membench list'")
    columns = ["experiment", "points", "most_threads", "memory_bytes", "seconds"]
    by_experiment = pd.DataFrame(totals, columns=columns)
    print_frame(
        by_experiment if output_format in FOR_PEOPLE else pd.concat(frames, ignore_index=True), output_format
    )
    expected = by_experiment["seconds"].sum() + SURVEY_PART_SECONDS * len(totals)
    note(f"{by_experiment['points'].sum()} points; expected time {expected:.1f} s")


def _measure(folder: Folder, names: Sequence[str], planner: Planner) -> dict[str, Run]:
    if kept := [name for name in names if folder.has(name)]:
        note(f"resuming {folder.path}, which has {', '.join(kept)}")
    folder.reopen()
    measured, errors = {}, []

    def keep(name: str, outcome: Outcome, run: Run | None) -> None:
        detail(f"{name}: {outcome.status}: {outcome.reason or f'{outcome.seconds:.1f} s'}")
        try:
            if run:
                measured[name] = run
                with rescuing(run.frame(), path := folder.samples_path(name).absolute()):
                    save(run.frame(), path, force=True)
            folder.record(name, outcome)
        except (MembenchError, OSError) as error:  # the other experiments must be rescued too
            errors.append(str(error))

    wanted = [name for name in names if name not in kept]
    note(f"measuring {counted(len(wanted), 'experiment')} in turns")
    with progress_bar("survey") as advance:
        measure(wanted, planner, keep, advance)
    if errors:
        raise MembenchError("; ".join(dict.fromkeys(errors)))
    folder.finished = all(outcome.status != "interrupted" for outcome in folder.outcomes.values())
    folder.write_record()
    return measured


def _write_report(folder: Folder, measured: Mapping[str, Run]) -> tuple[Sequence[Finding], Page]:
    held = filter(folder.has, suite.survey_parts())
    runs = [measured.get(name) or load_all([folder.samples_path(name)]) for name in held]
    if not runs:
        failed = any(outcome.status == FAILED for outcome in folder.outcomes.values())
        reasons = " ".join(_absences(folder.outcomes))
        raise (MembenchError if failed else Unavailable)(f"no experiment gave samples. {reasons}")
    host = surveyed(runs, folder.outcomes)
    page, findings = render([host], suite.experiments()), findings_json(host.findings, folder.outcomes)
    write_files({folder.path / FINDINGS: findings, folder.path / REPORT: page.html}, True)
    return [finding for finding in host.findings if finding.experiment in folder.outcomes], page


def _print_summary(findings: Sequence[Finding], folder: Folder, output_format: str) -> None:
    report = folder.path / REPORT
    if output_format != "table":
        columns = ["id", "title", "resolved", "answer", "detail", "experiment"]
        columns += ["caveat", "next_step", "next_command"]
        rows = [[getattr(finding, column) for column in columns] for finding in findings]
        table = pd.DataFrame(rows, columns=columns)
        print_frame(
            table[["title", "answer", "caveat"]] if output_format == "markdown" else table, output_format
        )
        note(f"saved the report as {report}")
        return
    lines = ["{cpu_model} ({host}), CPUs {cpu_list}".format_map(folder.setting)]
    if folder.setting["kind"] == "smoke":
        lines.append("A smoke run has too few rounds for an interval, so it only checks that all runs.")
    width = max((len(finding.title) for finding in findings), default=0)
    for section, members in itertools.groupby(findings, lambda finding: finding.section):
        lines += ["", section]
        for finding in members:
            caveat = f"  [{finding.caveat}]" if finding.caveat else ""
            lines.append(f"  {finding.title:{width}}  {finding.answer}{caveat}")
    if warned := warnings_beside(findings):
        lines += ["", "In brackets are the warnings of the points that an answer rests on."]
        lines += [f"  {name}: {WARNINGS[name].meaning}" for name in warned if name in WARNINGS]
    lines += ["", *_absences(folder.outcomes), f"Reasons, evidence and figures: {report}"]
    click.echo("\n".join(map(plain_text, lines)).encode(errors="replace"))


def _absences(outcomes: Mapping[str, Outcome]) -> list[str]:
    by_reason: dict[tuple[str, str], list[str]] = {}
    for name, outcome in outcomes.items():
        if outcome.reason:
            by_reason.setdefault((outcome.status.capitalize(), outcome.reason), []).append(name)
    return [f"{status} {', '.join(names)}: {reason}" for (status, reason), names in by_reason.items()]
