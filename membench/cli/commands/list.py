"""membench list"""

from __future__ import annotations

import click

from membench import suite
from membench.cli.output import FOR_PEOPLE, format_option, print_frame, print_text
from membench.errors import MembenchError
from membench.lazy import pd


@click.command("list")
@format_option
def command(output_format: str) -> None:
    """List the experiments, and say which can run here."""
    from membench.engine.planner import make_request
    from membench.machine import read_machine

    machine, rows = read_machine(), []
    names_by_reason: dict[str, list[str]] = {}
    for name, experiment in suite.experiments().items():
        reason = None
        try:
            make_request(experiment, {"smoke": True}, machine)
        except MembenchError as error:
            reason = str(error)
            names_by_reason.setdefault(reason, []).append(name)
        rows.append(
            {"name": name, "available": not reason, "question": experiment.question, "reason": reason}
        )
    if output_format not in FOR_PEOPLE:
        print_frame(pd.DataFrame(rows), output_format)
        return
    print_frame(pd.DataFrame(rows).drop(columns="reason"), output_format)
    for reason, names in names_by_reason.items():
        print_text(f"{', '.join(names)}: {reason}", output_format)
