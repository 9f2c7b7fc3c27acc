"""membench report"""

import click

from membench.cli.reporting import PAGE_SUFFIXES, save_page
from membench.storage.destinations import checked_path
from membench.survey.machines import read_machines
from membench.survey.reporting import machines_page


@click.command("report", short_help="Write saved samples or a survey's folder as one HTML page.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("-o", "--output", required=True, metavar="OUT.html", help="The page to write.")
@click.option("--force", is_flag=True, help="Replace an existing file.")
def command(paths: tuple[str, ...], output: str, force: bool) -> None:
    """Write saved samples or a survey's folder as one HTML page.

    Different machines stand side by side, with ratios to the first. Runs of one machine are pooled.
    """
    target = checked_path(output, PAGE_SUFFIXES, "the report is one HTML file", force)
    save_page(machines_page(read_machines(paths)), target, force)
