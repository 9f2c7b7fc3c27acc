"""membench plot"""

import io

import click

from membench.cli.reporting import note, note_pooled_runs
from membench.errors import BadInput

_FORMATS = ("png", "svg", "pdf")


@click.command("plot")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-o", "--output", required=True, metavar="OUT", help="A .png, .svg or .pdf file.")
@click.option("--force", is_flag=True, help="Replace an existing file.")
def command(files: tuple[str, ...], output: str, force: bool) -> None:
    """Draw the figure of saved samples.

    FILE is a CSV of samples, a survey's folder, or a matrix from core-to-core-latency. '-' is standard input.
    """
    from membench.api import plot
    from membench.storage.destinations import check_writable, expand_path, write_files
    from membench.storage.files import load_all

    target = expand_path(output)
    image_format = target.suffix.lower().removeprefix(".")
    if image_format not in _FORMATS:
        raise BadInput(f"{target} does not name an image format: end it in .png, .svg or .pdf")
    check_writable([target], force)
    image = io.BytesIO()
    plot(note_pooled_runs(load_all(files)).frame()).savefig(image, format=image_format)
    write_files({target: image.getvalue()}, force)
    note(f"saved the plot as {target}")
