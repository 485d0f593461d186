"""Letting every method play one chunk of consecutive tasks, and recording what came of it."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.engine.recording import Recorder
from ftml.convex.engine.runner import Runner
from ftml.convex.evaluate import TaskResults
from ftml.convex.tasks import Optima, Tasks
from ftml.runtime.threads import run_all

WORK = 2**30
"""The multiply-adds between two pauses, which take about a tenth of a second."""
NUMBERS = 2**23
"""About the most that a chunk's results may hold."""
THREADED_TASKS = 10_000
"""Fewer tasks are recorded sooner than a thread wakes."""
NAMED_FOR_IT = "omniscient", "frozen_omniscient"


def open_records(runners: Sequence[Runner], seeds: Sequence[int], records: list[Recorder]) -> None:
    """Go on from the records of a checkpoint, if there are any.

    Those of another release may hold another state. Their tasks are then played again, unreported.
    """
    pairs = list(zip(runners, records, strict=False))
    if all(runner.named().keys() == record.state.keys() for runner, record in pairs):
        for runner, record in pairs:
            runner.load(record.state)
    else:
        for record in records:
            record.start_again()
    records += [Recorder(runner.settings.label, seeds) for runner in runners[len(records) :]]
    for runner, record in zip(runners, records, strict=True):
        record.state = runner.named()
        if runner.method.foresees and runner.settings.label not in NAMED_FOR_IT:
            record.note("This method was told every task's optimum in advance.")


def play(
    runners: Sequence[Runner],
    records: Sequence[Recorder],
    tasks: Tasks,
    optima: Optima,
    shared: Mapping[str, Array],
    history: bool = False,
) -> Sequence[TaskResults]:
    """Play these tasks of every seed. `shared` has curves that are the same for every method."""
    results, jobs = zip(*(runner.play(tasks, optima, history) for runner in runners), strict=True)
    run_all([job for own in jobs for job in own])
    for runner, own in zip(runners, results, strict=True):
        runner.review(tasks, optima, own)
    entries = [
        partial(_enter, *own, tasks, shared) for own in zip(runners, records, results, strict=True)
    ]
    if len(tasks.sizes) > THREADED_TASKS:
        run_all(entries)
    else:
        for entry in entries:
            entry()
    return results


@np.errstate(all="ignore")
def _enter(
    runner: Runner, record: Recorder, own: TaskResults, tasks: Tasks, shared: Mapping[str, Array]
) -> None:
    shape = len(record.seeds), -1
    sizes = tasks.sizes.reshape(shape)
    named = {"regret": own.regret, **own.curves.named(runner.method.curves), **shared}
    curves = {name: values.reshape(shape) for name, values in named.items()}
    record.add("regret_per_row", curves["regret"] / sizes)
    record.add("loss_per_row", own.loss.reshape(shape) / sizes)
    if "gradients" in curves:
        steepest = (curves["gradients"] / sizes).max(1)
        record.totals["steepest"] = np.maximum(steepest, record.totals.get("steepest", 0))
    for name in runner.method.curves.hidden:
        del curves[name]
    record.state = runner.named()
    record.enter(curves, tasks.x.dtype.type)
