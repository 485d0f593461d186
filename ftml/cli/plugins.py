"""`ftml plugins`: what is installed, and whether it keeps the contract."""

import faulthandler
import json
import os
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ftml.cli.backend import connect, is_remote
from ftml.cli.terminal import plain, print_table
from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.testing.findings import Finding

NONE = "No plug-ins. Install a package that has some, or name a module in FTML_PLUGINS."


@click.group("plugins", invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@click.pass_context
def plugins_(context: click.Context, as_json: bool) -> None:
    """List the installed plug-ins, or check one.

    With FTML_URL set, this lists that server's plug-ins. The exit status is 1 if any of them fails
    to import.
    """
    if context.invoked_subcommand:
        return
    if is_remote():
        with connect() as client:
            found = client.plugins()
    else:
        from ftml import plugins

        found = plugins.installed()
    if as_json:
        click.echo(f"[{','.join(item.model_dump_json() for item in found.items)}]")
    elif found.items:
        rows = [
            (p.role, p.name, p.source, p.version or "", p.short_hash, _defaults(p.settings))
            for p in found.items
        ]
        print_table(["Role", "Name", "Source", "Version", "Hash", "Settings"], rows)
    elif not found.failures:
        click.echo(NONE)
    if found.failures:
        raise click.ClickException("\n       ".join(map(plain, found.failures)))


def _defaults(settings: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={json.dumps(schema['default'])}" if "default" in schema else name
        for name, schema in settings.items()
    )


@plugins_.command()
@click.argument("module")
def check(module: str) -> None:
    """Run ftml's standard checks on every class in MODULE.

    MODULE is the name of a module or package, or a .py file. The exit status is 1 if a check fails.
    """
    from ftml import plugins, testing

    if module.endswith(".py"):
        os.environ["FTML_PLUGIN_PATH"], module = str(Path(module).parent), Path(module).stem
    faulthandler.enable(2)
    plugins.load_module(module)
    if not (classes := plugins.defined_by(module)):
        cause = 'defines no plug-in: a class needs a name, as in `type: Literal["mine"]`'
        raise InputError("", f"the module {module!r} {cause}")
    problems = 0
    for cls in classes:
        click.echo(f"{cls.role} {', '.join(cls.names())} ({cls.__module__}.{cls.__name__})")
        for finding in testing.check(cls):
            click.echo(textwrap.indent(_line(finding), "  "))
            problems += bool(finding.problem)
    if problems:
        raise click.ClickException(f"{problems} of the checks failed")


def _line(finding: "Finding") -> str:
    verdict = click.style("FAILED", fg="red") if finding.problem else "ok    "
    text = ": ".join(filter(None, (finding.name, finding.problem or finding.remark)))
    return f"{verdict}  {text.strip()}".replace("\n", "\n" + 8 * " ")
