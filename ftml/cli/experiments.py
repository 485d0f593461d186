"""The commands that start, follow, change, stop and remove experiments."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ftml.cli.backend import (
    connect,
    connect_with_workers,
    find,
    is_remote,
    list_experiments,
    newest,
)
from ftml.cli.interruptions import interruptible, postponed
from ftml.cli.reports import FigurePath, json_option, optional_experiment
from ftml.cli.terminal import duration, indented, plain, print_results, print_table, progress_bar
from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.cli.stack import Stack
    from ftml.client import Client
    from ftml.schemas import Experiment, State

Start = Callable[["Client"], "Experiment"]

INTERRUPTED = 130
STATES = ("queued", "running", "paused", "succeeded", "failed", "cancelled")

detach_option = click.option(
    "--detach", is_flag=True, help="Print the experiment's id and return without waiting for it."
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Workers to start if FTML_URL is not set.  [default: one per GPU, else per core]",
)
_priority_option = click.option(
    "--priority",
    type=click.IntRange(-1000, 1000),
    metavar="N",
    help="Among your own experiments, those with a higher priority run first.",
)


@click.command()
@click.argument("spec", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@json_option
@click.option(
    "--plot", type=FigurePath(), help="Also save the main figure to this .png, .svg or .pdf file."
)
@_priority_option
@detach_option
@workers_option
def run(
    spec: Path,
    as_json: bool,
    plot: Path | None,
    priority: int | None,
    detach: bool,
    workers: int | None,
) -> None:
    """Run the experiment in SPEC, and print its results.

    SPEC is a YAML or JSON file that lists the data, methods and seeds. The exit status is 1 unless
    every run succeeds.
    """
    from ftml.specs.text import read_spec

    if detach and plot:
        raise click.UsageError("--plot needs the results, which --detach does not wait for.")
    read_spec(spec)  # A file that cannot be read is refused before any worker starts.
    if os.environ.get("FTML_PLUGINS"):
        from ftml.plugins import look_beside

        look_beside(spec)

    def start(client: "Client") -> "Experiment":
        # The file goes as it is, so that it keeps its comments, and a fault its line.
        experiment = client.submit(spec)
        return experiment if priority is None else client.edit(experiment, priority=priority)

    if detach:
        leave(start, as_json)
    else:
        run_and_report(start, workers, as_json, plot)


@click.command("list")
@click.option("--state", type=click.Choice(STATES))
@click.option("--name", metavar="TEXT", help="Only experiments with this text in their name.")
@click.option(
    "--search",
    metavar="WORDS",
    help="Only experiments with these words in their name, tags or notes.",
)
@click.option("--tag", help="Only experiments with this tag.")
@click.option("--owner", metavar="NAME", help="Only this user's experiments.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True)
@json_option
def list_(state: "State | None", limit: int, as_json: bool, **filters: str | None) -> None:
    """List experiments, newest first."""
    found = list_experiments(limit, state, **{field: own for field, own in filters.items() if own})
    if as_json:
        click.echo(f"[{','.join(experiment.model_dump_json() for experiment in found)}]")
    elif not found:
        narrowed = state or any(filters.values())
        click.echo("No experiments." + ("" if narrowed else " Start one with `ftml run`."))
    else:
        columns = {
            "Id": [e.id for e in found],
            "Name": [e.name or "" for e in found],
            "Kind": [e.kind for e in found],
            "State": list(map(_state, found)),
            "Runs": list(map(_runs, found)),
            "Created": list(map(_created, found)),
        }
        if any(e.owner != "admin" for e in found):
            columns["Owner"] = [e.owner for e in found]
        if any(e.priority for e in found):
            columns["Priority"] = [str(e.priority) for e in found]
        if any(e.tags for e in found):
            columns["Tags"] = [", ".join(e.tags) for e in found]
        print_table(list(columns), zip(*columns.values(), strict=True))


@click.command()
@optional_experiment
@click.option("--wait", is_flag=True, help="Wait for the experiment to end, and print its results.")
@json_option
def status(experiment: str | None, wait: bool, as_json: bool) -> None:
    """Show the state and progress of an experiment.

    EXPERIMENT is an id, a prefix of an id, or a name. It defaults to your newest experiment.
    """
    if wait:
        found = find(experiment)
        workers = 0 if found.finished_at else None
        run_and_report(lambda _: found, workers, as_json, started_here=False)
        return
    shown = find(experiment) if experiment is not None or as_json else newest()
    if shown is None:
        click.echo("No experiments. Start one with `ftml run`.")
    else:
        click.echo(shown.model_dump_json() if as_json else _describe(shown))


@click.command()
@click.argument("experiment")
@click.option("--name", help="Rename the experiment.")
@click.option("--tag", "added", multiple=True, help="A tag to add. May be repeated.")
@click.option("--untag", "removed", multiple=True, help="A tag to remove. May be repeated.")
@click.option("--notes", metavar="TEXT", help="Replace the experiment's notes.")
@_priority_option
@json_option
def edit(
    experiment: str, added: tuple[str, ...], removed: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Change an experiment's name, tags, notes or priority."""
    changes = {field: value for field, value in given.items() if value is not None}
    if not (changes or added or removed):
        raise click.UsageError("Give --name, --tag, --untag, --notes or --priority.")
    found = find(experiment, unique=True)
    if added or removed:
        unwanted = {tag.strip().casefold() for tag in removed}
        changes["tags"] = [tag for tag in found.tags if tag.casefold() not in unwanted] + [*added]
    with connect() as client:
        edited = client.edit(found, **changes)
    click.echo(edited.model_dump_json() if as_json else _describe(edited))


@click.command()
@click.argument("experiment")
def pause(experiment: str) -> None:
    """Pause an experiment and free its workers.

    Its progress is saved, and `ftml resume` continues from there.
    """
    found = find(experiment, unique=True)
    with connect() as client:
        click.echo(_describe(client.pause(found)))


@click.command()
@click.argument("experiment")
def resume(experiment: str) -> None:
    """Put a paused experiment back in the queue."""
    found = find(experiment, unique=True)
    with connect() as client:
        click.echo(_describe(client.resume(found)))
    _say_where_it_runs()


@click.command()
@click.argument("experiment")
def cancel(experiment: str) -> None:
    """Stop an experiment, keeping the runs that have finished."""
    found = find(experiment, unique=True)
    with connect() as client:
        click.echo(_describe(client.cancel(found.id)))


@click.command()
@click.argument("experiment")
@json_option
@detach_option
@workers_option
def retry(experiment: str, as_json: bool, detach: bool, workers: int | None) -> None:
    """Resume an experiment's failed and cancelled runs."""
    found = find(experiment, unique=True)
    if detach:
        leave(lambda client: client.retry(found.id), as_json)
    else:
        workers = 0 if found.state == "succeeded" else workers
        run_and_report(lambda client: client.retry(found.id), workers, as_json)


@click.command()
@click.argument("experiment")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@click.option("--models", is_flag=True, help="Remove only its models, and keep its results.")
def delete(experiment: str, yes: bool, models: bool) -> None:
    """Remove an experiment with its results and models."""
    found = find(experiment, unique=True)
    what = "the models of " * models + _title(found)
    if not yes:
        click.confirm(f"Delete {what}{'' if models else ' and its results'}?", abort=True, err=True)
    with connect() as client:
        (client.drop_models if models else client.delete)(found.id)
    click.echo(f"Deleted {what}.")


def leave(start: Start, as_json: bool) -> None:
    with connect() as client:
        experiment = start(client)
    click.echo(experiment.model_dump_json() if as_json else experiment.id)
    _say_where_it_runs()


def _say_where_it_runs() -> None:
    if not is_remote():
        click.echo("It runs under `ftml serve` or `ftml status --wait`.", err=True)


def run_and_report(
    start: Start,
    workers: int | None,
    as_json: bool,
    plot: Path | None = None,
    started_here: bool = True,
) -> None:
    with followed(start, workers, started_here) as (client, experiment):
        _report(client, experiment, as_json, plot)


@contextmanager
def followed(
    start: Start, workers: int | None, started_here: bool = True
) -> Iterator[tuple["Client", "Experiment"]]:
    """The experiment that `start` gives, once it has ended."""
    with interruptible(), connect_with_workers(workers) as (client, stack):
        # Local work that this command began must end with it, or the next one would take it up.
        owned = started_here and stack is not None
        experiment = None
        try:
            with postponed() if owned else nullcontext():
                experiment = start(client)
            click.echo(f"Experiment {_title(experiment)}", err=True)
            experiment = _follow(client, experiment, stack)
        except BaseException as error:
            if experiment is None:
                raise
            if owned:
                _cancel(client, experiment.id)
            # Drawing on a terminal that has closed fails, and would hide the interruption.
            if KeyboardInterrupt not in (type(error), type(error.__context__)):
                raise
            if not owned:
                _advise(experiment.id)
            raise click.exceptions.Exit(INTERRUPTED) from None
        yield client, experiment


def _report(client: "Client", experiment: "Experiment", as_json: bool, plot: Path | None) -> None:
    took = f" in {duration(seconds)}" if (seconds := experiment.seconds) else ""
    click.echo(f"{experiment.state.capitalize()}{took}: {_runs(experiment)}\n", err=True)
    if as_json:
        click.echo(client.results(experiment.id).model_dump_json())
    else:
        print_results(client.table(experiment.id))
    if plot and experiment.progress.succeeded:
        client.figure(experiment.id).save(plot)
        click.echo(f"Wrote {plot}", err=True)
    if experiment.state != "succeeded":
        raise click.exceptions.Exit(1)


def _follow(client: "Client", experiment: "Experiment", stack: "Stack | None") -> "Experiment":
    updates = client.watch(experiment.id, every=1 if stack else None)
    with progress_bar(experiment.name or experiment.kind) as update:
        for latest in stack.follow(updates) if stack else updates:
            paused = latest.state == "paused" and f"paused until `ftml resume {latest.id}`"
            detail = paused or latest.waiting or _runs(latest)
            update(latest.progress.fraction, latest.progress.seconds_left, detail)
    return latest


def _cancel(client: "Client", id: str) -> None:
    outcome = f"Cancelled. What finished is kept, and `ftml retry {id}` goes on."
    try:
        client.cancel(id)
    except (InputError, ConnectionError) as error:
        outcome = f"The experiment could not be cancelled: {error}"
    _last_word(outcome)


def _advise(id: str) -> None:
    advice = f"Follow it with `ftml status {id} --wait`, or stop it with `ftml cancel {id}`."
    _last_word(f"The experiment is not cancelled. {advice}")


def _last_word(text: str) -> None:
    with suppress(OSError):
        click.echo(f"\n{text}", err=True)


def _describe(experiment: "Experiment") -> str:
    left, seconds = experiment.progress.seconds_left, experiment.seconds
    facts: dict[str, Any] = {
        "Experiment": _title(experiment),
        "State": _state(experiment),
        "Runs": _runs(experiment),
        "Owner": experiment.owner,
        "Priority": experiment.priority and str(experiment.priority),
        "Tags": ", ".join(experiment.tags),
        "Notes": experiment.notes,
        "Created": _created(experiment),
        "Time left": left and duration(left),
        "Took" if experiment.finished_at else "Ran for": seconds and duration(seconds),
        "Plug-ins": "\n".join(
            f"{plugin.title} ({plugin.edition})" for plugin in experiment.plugins
        ),
        "Waiting": experiment.waiting,
        "Error": experiment.error,
    }
    return "\n".join(f"{label:<12}{indented(text, 12)}" for label, text in facts.items() if text)


def _title(experiment: "Experiment") -> str:
    return f"{experiment.id} ({plain(experiment.name)})" if experiment.name else experiment.id


def _state(experiment: "Experiment") -> str:
    share = f" {int(100 * experiment.progress.fraction)}%"
    return experiment.state + share * (experiment.state in ("running", "paused"))


def _runs(experiment: "Experiment") -> str:
    progress = experiment.progress
    others = {"failed": progress.failed, "cancelled": progress.cancelled}
    counts = [f"{count:,} {state}" for state, count in others.items() if count]
    done = f"{progress.succeeded:,} of {progress.total:,} runs done"
    if progress.trials_done < progress.trials:
        done = f"{progress.trials_done:,} of {progress.trials:,} trials and {done}"
    return ", ".join([done, *counts])


def _created(experiment: "Experiment") -> str:
    return f"{experiment.created_at.astimezone():%Y-%m-%d %H:%M}"
