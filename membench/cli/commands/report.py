"""membench report"""

import click

from membench.cli.reporting import note
from membench.errors import BadInput


@click.command("report")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("-o", "--output", required=True, metavar="OUT.html", help="The page to write.")
@click.option("--force", is_flag=True, help="Replace an existing file.")
def command(paths: tuple[str, ...], output: str, force: bool) -> None:
    """Write saved samples or a survey's folder as one HTML page."""
    from membench.storage.destinations import check_writable, expand_path, write_files

    target = expand_path(output)
    if target.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"{target} does not end in .html: the report is one HTML file")
    check_writable([target], force)

    from membench.survey.reporting import read_hosts, report_page

    write_files({target: report_page(read_hosts(paths))}, force)
    note(f"saved the report as {target}")
