"""The `ftml` command. Its modules import nothing slow at the top, so that it starts at once."""

import atexit
import gc
import importlib
import sys
from typing import Any

import click

from ftml.errors import InputError

MODULES = {
    "experiments": (
        "run",
        "list",
        "status",
        "edit",
        "pause",
        "resume",
        "cancel",
        "retry",
        "delete",
    ),
    "logs": ("logs",),
    "storage": ("storage",),
    "reports": ("results", "compare", "export", "plot"),
    "sharing": ("extend", "bundle", "import", "verify"),
    "trials": ("trials",),
    "data": ("data",),
    "fit": ("fit", "update", "explain"),
    "predict": ("model", "predict"),
    "stack": ("serve", "worker", "migrate"),
    "plugins": ("plugins",),
    "token": ("token",),
}
COMMANDS = {command: module for module, commands in MODULES.items() for command in commands}


class Commands(click.Group):
    """Loads a command on first use, and prints an error that a user can fix without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        members = vars(importlib.import_module(f"ftml.cli.{COMMANDS[cmd_name]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException("\n       ".join(map(str, error.faults))) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ftml-meta", prog_name="ftml")
@click.pass_context
def main(context: click.Context) -> None:
    """Run meta-learning experiments, and fit models to tables of many small tasks.

    To run an experiment, start with `ftml run SPEC`. To predict from a table, start with `ftml
    fit`. `ftml COMMAND --help` describes each command.

    Without FTML_URL, commands use the experiments stored in FTML_HOME and need no server. With
    FTML_URL, they talk to that server. Set FTML_TOKEN too, unless the server is your own.
    """
    # httpx would import its own command line, with Rich and Pygments, which takes 60 ms.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    if context.invoked_subcommand not in MODULES["stack"]:
        # A short command is mostly imports. Collecting among them costs a fifth of its time.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
