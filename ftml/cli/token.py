"""The `token` command."""

import click


@click.group(invoke_without_command=True, subcommand_metavar="")
@click.pass_context
def token(context: click.Context) -> None:
    """Print the token that `ftml serve` asks for.

    It is FTML_TOKEN, or else the one kept in FTML_HOME, which is made on first use.
    """
    if context.invoked_subcommand is None:
        from ftml.service.settings import Settings
        from ftml.service.tokens import home_token

        settings = Settings.from_environment()
        click.echo(settings.token or home_token(settings.home))
