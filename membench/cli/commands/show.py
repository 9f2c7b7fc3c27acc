"""membench show"""

import click

from membench.analysis.summary import summary_with_rounds
from membench.cli.explaining import print_causes
from membench.cli.output import FOR_PEOPLE, format_option, is_verbose
from membench.cli.reporting import load_pooled, print_notes, print_summary


@click.command("show")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@format_option
def command(files: tuple[str, ...], output_format: str) -> None:
    """Print the summary of saved samples.

    FILE is a CSV of samples, a survey's folder, or a matrix from core-to-core-latency. '-' is standard input.
    """
    run = load_pooled(files)
    if output_format in FOR_PEOPLE:
        for record in run.records:
            print_causes(record.get("causes", ()), output_format)
    print_summary(summary_with_rounds(run.samples, run.record), output_format)
    for record in run.records if is_verbose() else ():
        print_notes(record)
