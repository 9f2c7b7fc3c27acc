"""membench plot"""

import click

from membench.api import plot
from membench.cli.reporting import load_pooled
from membench.cli.saving import FIGURE_SUFFIXES, save_figure
from membench.storage.destinations import checked_path


@click.command("plot")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-o", "--output", required=True, metavar="OUT", help="A .png, .svg or .pdf file.")
@click.option("--force", is_flag=True, help="Replace an existing file.")
def command(files: tuple[str, ...], output: str, force: bool) -> None:
    """Draw the figure of saved samples.

    FILE is a CSV of samples, a survey's folder, or a matrix from core-to-core-latency. '-' is standard input.
    """
    target = checked_path(output, FIGURE_SUFFIXES, "choose an image format", force)
    save_figure(plot(load_pooled(files).frame()), target, force)
