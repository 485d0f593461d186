"""Letting every method play some consecutive tasks, and recording what came of it."""

from collections.abc import Mapping, Sequence

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.kernels import run_all
from ftml.convex.evaluate import Results
from ftml.convex.players import Player
from ftml.convex.recording import Record
from ftml.convex.tasks import Optima, Tasks

WORK = 2**30
"""The multiply-adds between two pauses, which take about a tenth of a second."""
NUMBERS = 2**23
"""About the most that a span's results may hold."""
NAMED_FOR_IT = "omniscient", "frozen_omniscient"


def open_records(players: Sequence[Player], seeds: Sequence[int], records: list[Record]) -> None:
    """Go on from the records of a checkpoint, if there are any.

    Those of another release may hold another state. Their tasks are then played again, unreported.
    """
    pairs = list(zip(players, records, strict=False))
    if all(player.named().keys() == record.state.keys() for player, record in pairs):
        for player, record in pairs:
            player.load(record.state)
    else:
        for record in records:
            record.start_again()
    records += [Record(player.settings.label, seeds) for player in players[len(records) :]]
    for player, record in zip(players, records, strict=True):
        record.state = player.named()
        if player.method.foresees and player.settings.label not in NAMED_FOR_IT:
            record.note("This method was told every task's optimum in advance.")


def play(
    players: Sequence[Player],
    records: Sequence[Record],
    tasks: Tasks,
    optima: Optima,
    shared: Mapping[str, Array],
    history: bool = False,
) -> Sequence[Results]:
    """`shared` has curves that are the same for every method."""
    results, jobs = zip(*(player.play(tasks, optima, history) for player in players), strict=True)
    run_all([job for own in jobs for job in own])
    shape = len(records[0].seeds), -1
    sizes = tasks.sizes.reshape(shape)
    for player, record, own in zip(players, records, results, strict=True):
        player.review(tasks, optima, own)
        named = {"regret": own.regret, **own.curves.named(player.method.curves), **shared}
        curves = {name: values.reshape(shape) for name, values in named.items()}
        record.add("regret_per_row", curves["regret"] / sizes)
        record.add("loss_per_row", own.loss.reshape(shape) / sizes)
        if "gradients" in curves:
            steepest = (curves["gradients"] / sizes).max(1)
            record.totals["steepest"] = np.maximum(steepest, record.totals.get("steepest", 0))
        for name in player.method.curves.hidden:
            del curves[name]
        record.state = player.named()
        record.enter(curves, tasks.x.dtype.type)
    return results
