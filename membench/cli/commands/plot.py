"""membench plot"""

import click

from membench.api import plot
from membench.cli.reporting import note_pooled_runs
from membench.cli.saving import FIGURE_SUFFIXES, save_figure
from membench.errors import BadInput
from membench.storage.destinations import check_writable, expand_path
from membench.storage.files import load_all


@click.command("plot")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-o", "--output", required=True, metavar="OUT", help="A .png, .svg or .pdf file.")
@click.option("--force", is_flag=True, help="Replace an existing file.")
def command(files: tuple[str, ...], output: str, force: bool) -> None:
    """Draw the figure of saved samples.

    FILE is a CSV of samples, a survey's folder, or a matrix from core-to-core-latency. '-' is standard input.
    """
    target = expand_path(output)
    if target.suffix.lower() not in FIGURE_SUFFIXES:
        raise BadInput(f"{target} does not name an image format: end it in .png, .svg or .pdf")
    check_writable([target], force)
    save_figure(plot(note_pooled_runs(load_all(files)).frame()), target, force)
