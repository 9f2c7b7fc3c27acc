"""membench list"""

import click

from membench import suite
from membench.cli.output import FOR_PEOPLE, format_option, print_frame, print_text
from membench.engine.planner import make_request
from membench.errors import MembenchError
from membench.lazy import pd
from membench.machine import read_machine


@click.command("list")
@format_option
def command(output_format: str) -> None:
    """List the experiments, and say which can run here."""
    machine, rows = read_machine(), []
    for name, experiment in suite.experiments().items():
        reason = None
        try:
            make_request(experiment, {"smoke": True}, machine)
        except MembenchError as error:
            reason = str(error)
        rows.append((name, not reason, experiment.question, reason))
    listing = pd.DataFrame(rows, columns=["name", "available", "question", "reason"])
    if output_format not in FOR_PEOPLE:
        print_frame(listing, output_format)
        return
    print_frame(listing.drop(columns="reason"), output_format)
    for why, names in listing.groupby("reason", sort=False)["name"]:
        print_text(f"{', '.join(names)}: {why}", output_format)
