"""More runs of a stored spec: new seeds or methods, what an import left undone, or all again."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from ftml import plugins
from ftml.errors import Fault, InputError
from ftml.metrics import counted
from ftml.results.pairing import LAST_HELD_OUT, settings_at
from ftml.schemas import ADMIN, Experiment
from ftml.service import experiments, logbook, submission, transitions
from ftml.service.context import Service
from ftml.service.db.schema import batches, runs
from ftml.service.db.schema import experiments as experiment_rows
from ftml.service.errors import Conflict
from ftml.service.queue import batching, matching
from ftml.service.results import StoredResults
from ftml.specs import Spec, parse_spec, written
from ftml.specs.base import MAX_METHODS, Seeds

ATTEMPTS = 5

# An import makes batches that have no spec.
UNDONE = (sa.cast(batches.c.spec, sa.Text) == "{}") & (batches.c.succeeded < batches.c.runs)


class Extension(BaseModel):
    """What to add to an experiment. Either or both."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    seeds: Seeds | None = None
    """As in a spec: a list, or a count n for 0 to n − 1. Those that it has are left as they are."""
    methods: Annotated[list[JsonValue], Field(max_length=MAX_METHODS)] = []
    """As in a spec. Each runs with every seed, at every point."""

    @model_validator(mode="after")
    def _adds_something(self) -> Self:
        if self.seeds is None and not self.methods:
            raise ValueError("needs `seeds` or `methods`")
        return self


@plugins.answerable()
def extend(service: Service, experiment_id: str, more: Extension, by: str = ADMIN) -> None:
    """Queue only the new runs. The caller then wakes the workers.

    Planning is too slow to do under a lock, so it is done again if another extension comes first.
    """
    for _ in range(ATTEMPTS):
        if _try_to_extend(service, experiments.get(service, experiment_id), more, by):
            return
    raise Conflict("", "the experiment keeps changing; try again")


def _try_to_extend(service: Service, before: Experiment, more: Extension, by: str) -> bool:
    _refuse_cancelled(before.state)
    old, had = _parsed(before), set(before.spec["seeds"])
    seeds = [seed for seed in more.seeds or () if seed not in had]
    if not (seeds or more.methods):
        advice = f"to add more, give a count above {max(had) + 1:,}, or list new ones"
        raise InputError("seeds", f"the experiment has all of these already; {advice}")
    spec = _grown(before.spec, old, seeds, more.methods)
    labels = [method.label for method in spec.methods]
    only = {
        (point, label): seeds if place < len(old.methods) else spec.seeds
        for point in range(len(old.points()))
        for place, label in enumerate(labels)
    }
    prepared = _prepare(service, before, spec, only)
    text = before.written_spec
    values = {
        "spec": spec.model_dump(mode="json"),
        "methods": labels,
        "written_spec": text
        and written.extended(text, spec.seeds if seeds else None, more.methods),
        "plugins": plugins.ordered([*before.plugins, *prepared.plugins]),
    }
    stored = sa.select(experiment_rows.c.spec).filter_by(id=before.id)
    with service.database.write() as connection:
        _refuse_cancelled(transitions.lock_existing(connection, before.id))
        if connection.scalar(stored) != before.spec:
            return False
        transitions.set_experiment(connection, before.id, **values)
        batching.queue(connection, before.id, prepared)
        added = [counted(len(seeds), "seed")] * bool(seeds) + labels[len(old.methods) :]
        logbook.write(connection, before.id, f"{by} added {', '.join(added)}")
        transitions.reopen(connection, before.id)
    return True


def _refuse_cancelled(state: str) -> None:
    if state == "cancelled":
        raise Conflict("", "the experiment was cancelled; retry it, and then extend it")


def _parsed(experiment: Experiment) -> Spec:
    try:
        return parse_spec(experiment.spec)
    except InputError as error:
        raise Conflict("", f"this server cannot run the experiment's spec: {error}") from None


def _grown(stored: dict[str, Any], old: Spec, seeds: list[int], methods: Sequence[Any]) -> Spec:
    """A fault names a new method by its place in the request."""
    document = stored | {"seeds": old.seeds + seeds, "methods": [*stored["methods"], *methods]}
    labels = [method.label for method in old.methods]

    def moved(fault: Fault) -> Fault:
        root, place, *rest = [*fault.field.split("."), ""]
        if root != "methods" or not place.isdecimal() or int(place) < len(labels):
            return fault
        return Fault(".".join([root, str(int(place) - len(labels)), *rest[:-1]]), fault.cause)

    try:
        spec = parse_spec(document)
        written.require_honest_labels(spec, [m.label for m in spec.methods[len(labels) :]])
    except InputError as error:
        first, *others = map(moved, error.faults)
        raise InputError(*first, *others) from None
    for (_, was), (_, at) in zip(old.points(), spec.points(), strict=True) if methods else ():
        if at.subset(labels, [0]).model_dump() != was.subset(labels, [0]).model_dump():
            raise InputError("methods", "a new label would change which method the sweep sets")
    return spec


def _prepare(
    service: Service, experiment: Experiment, spec: Spec, only: batching.Wanted
) -> batching.Prepared:
    """New runs join the old in one mean, so they need the same tasks and the same plug-ins."""
    advice = "`ftml export -o spec.yaml` gives its spec, to run as a new experiment"
    if any(LAST_HELD_OUT in own for own in settings_at(StoredResults(service, experiment.id))):
        cause = "its runs held out the table's last tasks, and new ones would draw them at random"
        raise Conflict("", f"{cause}; {advice}")
    paths = [service.store.dataset(pin["hash"]) for pin in written.pins(experiment.spec)]
    prepared = batching.prepare(service, spec, paths[0] if spec.data.dataset else None, only)
    names = {(plugin.role, plugin.name) for plugin in experiment.plugins}
    for plugin in prepared.plugins:
        if (plugin.role, plugin.name) in names and not matching.covers(
            experiment.plugins, [plugin]
        ):
            raise Conflict("", f"the code of {plugin.title} has changed since it ran; {advice}")
    return prepared


@plugins.answerable()
def plan_undone(service: Service, experiment_id: str) -> batching.Prepared | None:
    """The runs that were imported as failed or cancelled, admitted and planned for this server."""
    undone = sa.select(*runs.c["point", "method", "seed"]).join(batches).where(UNDONE)
    undone = undone.where(runs.c.experiment_id == experiment_id)
    only = defaultdict(list)
    with service.database.read() as connection:
        for point, label, seed in connection.execute(undone):
            only[point, label].append(seed)
    if not only:
        return None
    experiment = experiments.get(service, experiment_id)
    wanted = {group: sorted(seeds) for group, seeds in only.items()}
    return _prepare(service, experiment, _parsed(experiment), wanted)


def queue_undone(
    connection: sa.Connection, experiment_id: str, prepared: batching.Prepared | None
) -> None:
    """Under the experiment's lock. They take the place of the imported runs."""
    undone = batches.delete().filter_by(experiment_id=experiment_id).where(UNDONE)
    if prepared and connection.execute(undone).rowcount:
        batching.queue(connection, experiment_id, prepared)


def run_again(service: Service, experiment_id: str, owner: str) -> str:
    """Queue the stored spec, with its data pinned, as a new experiment under another name."""
    first = experiments.get(service, experiment_id)
    name = f"{(first.name or first.id)[:180]} (verification)"
    return submission.submit(service, first.spec | {"name": name}, owner=owner)
