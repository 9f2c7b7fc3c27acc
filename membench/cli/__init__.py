"""The command line. Each module in commands/ is a command, and so is each experiment."""

import difflib
import pkgutil
import warnings
from importlib import import_module

import click

from membench import suite
from membench.cli import commands
from membench.cli.experiment_command import experiment_command, find_experiment
from membench.cli.output import plain_text
from membench.cli.reporting import note
from membench.errors import BadInput, FileNote, MembenchError
from membench.stopping import INTERRUPTED
from membench.version import VERSION

_TOOLS = [module.name for module in pkgutil.iter_modules(commands.__path__)]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*suite.experiments(), *_TOOLS]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name in _TOOLS:
            return import_module(f"{commands.__name__}.{name}").command
        if name.endswith(".py") or suite.find(name):
            return experiment_command(find_experiment(name))
        if ctx.resilient_parsing:  # shell completion
            return None
        close = difflib.get_close_matches(name, self.list_commands(ctx), n=1)
        close = [f"'membench kernel {name}'"] if name.endswith((".c", ".so")) else close
        fix = f"did you mean {close[0]}?" if close else "see 'membench --help'"
        raise BadInput(f"there is no experiment or command {name!r}: {fix}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Experiments"):
            formatter.write_dl([(name, each.question) for name, each in suite.experiments().items()])
        with formatter.section("Commands"):
            tools = {name: self.get_command(ctx, name) for name in _TOOLS}
            formatter.write_dl([(name, tool.get_short_help_str(100)) for name, tool in tools.items() if tool])


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(VERSION, message="membench %(version)s")
def cli() -> None:
    """Cache and memory-bandwidth microbenchmarks.

    Start with 'membench cross-core-write', or 'membench survey' for the whole machine.
    'membench FILE.py' runs an experiment of your own.
    """


def exit_status(arguments: list[str]) -> int:
    """Runs a command, turning its failure into one message."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FileNote)
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            status = cli.main(arguments, prog_name="membench", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        status = 0
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f" See '{context.command_path} --help'." if context else ""
        status = _fail(" ".join(error.format_message().split()) + hint, error.exit_code)
    except (MembenchError, OSError) as error:
        status = _fail(str(error), getattr(error, "exit_status", 1))
    except (click.Abort, KeyboardInterrupt):
        status = _fail("interrupted", INTERRUPTED)
    return status if isinstance(status, int) else 0


def _fail(message: str, status: int) -> int:
    click.echo("membench: " + "\n".join(map(plain_text, message.expandtabs().split("\n"))), err=True)
    return status
