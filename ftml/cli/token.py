"""The `token` commands."""

from typing import TYPE_CHECKING

import click

from ftml.cli.backend import connect, is_remote
from ftml.cli.reports import json_option
from ftml.cli.terminal import plain, print_table

if TYPE_CHECKING:
    from ftml.schemas import Role


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@click.pass_context
def token(context: click.Context) -> None:
    """Print the server's token, or manage users' tokens.

    The server's token is FTML_TOKEN if that is set. Otherwise ftml creates one on first use, and
    keeps it in FTML_HOME.
    """
    if context.invoked_subcommand is None:
        from ftml.service.settings import Settings
        from ftml.service.tokens import home_token

        settings = Settings.from_environment()
        click.echo(settings.token or home_token(settings.home))


@token.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["read", "write", "admin"]),
    default="write",
    show_default=True,
    help="Every role can read. `write` can change its own work, and `admin` anyone's.",
)
def add(name: str, role: "Role") -> None:
    """Create a token for a user, and print it.

    The token cannot be shown again.
    """
    if is_remote():
        with connect() as client:
            click.echo(client.add_token(name, role).token)
        return
    from ftml.service import people
    from ftml.service.context import open_service

    click.echo(people.add(open_service(), name, role).token)


@token.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the users who have a token."""
    with connect() as client:
        found = client.tokens()
    if as_json:
        click.echo(f"[{','.join(person.model_dump_json() for person in found)}]")
    elif not found:
        click.echo("No named tokens. Make one with `ftml token add NAME`.")
    else:
        made = (
            f"{p.created_at.astimezone():%Y-%m-%d %H:%M}" if p.created_at else "" for p in found
        )
        rows = [(p.name, p.role, at) for p, at in zip(found, made, strict=True)]
        print_table(["Name", "Role", "Created"], rows)


@token.command()
@click.argument("name")
def remove(name: str) -> None:
    """Revoke a user's token immediately.

    Their experiments and data sets are kept.
    """
    if is_remote():
        with connect() as client:
            client.remove_token(name)
    else:
        from ftml.service import people
        from ftml.service.context import open_service

        people.remove(open_service(), name)
    click.echo(f"Removed the token of {plain(name)}.")
