"""Cross-validation over tasks: each held-out task is predicted with no rows, and from a few."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ftml.data.tasks.grouping import TaskTable
from ftml.models.assessment import Assessment, HeldOutScore, Plain, best_plain, merit, plain_guesses
from ftml.models.first_settings import SHOTS
from ftml.models.mixed_model import MixedModel

Indices = NDArray[np.int64]

FOLDS, LEVEL = 5, 0.9
# Folds stop once they have scored this many rows and tasks. A large table lends some of its tasks.
ENOUGH_ROWS, ENOUGH_TASKS, MOST_ROWS = 4_000, 50, 100_000


class _Guesses(NamedTuple):
    truth: NDArray[Any]
    model: NDArray[Any]
    plain: dict[Plain, NDArray[Any]]
    covered: NDArray[np.bool_]


def cross_validate(table: TaskTable, fit: Callable[[Indices], MixedModel]) -> Assessment | None:
    """`fit` gives the model of some rows. Under three tasks, none can be spared."""
    sizes, owners = np.diff(table.offsets), table.owners
    if len(sizes) < 3:
        return None
    # By name, so that the order of the tasks in the file does not matter.
    random = np.random.default_rng(0)
    shuffled = random.permutation(np.argsort(table.names))
    places = np.argsort(shuffled)
    before = (sizes[shuffled].cumsum() - sizes[shuffled])[places]
    used = (before < MOST_ROWS) | (places < FOLDS)
    rank = np.arange(len(owners)) - table.offsets[owners]
    if table.order is None:
        draws = random.random(len(owners))[before[owners] + rank]
        rank[np.argsort(owners + draws)] = rank.copy()
    shots = np.minimum(SHOTS, sizes // 2) * used
    is_example = rank < shots[owners]

    found: dict[int, list[_Guesses]] = {0: [], int(shots.max()): []}
    for fold in range(min(FOLDS, len(sizes))):
        held = (used & (places % FOLDS == fold))[owners]
        trained, scored = np.flatnonzero(used[owners] & ~held), np.flatnonzero(held & ~is_example)
        model = fit(trained)
        for count, guesses in found.items():
            examples = np.flatnonzero(held & is_example & (count > 0))
            guesses.append(_guess(model, table, trained, examples, scored))
        done = used & (places % FOLDS <= fold)
        if sizes[done].sum() >= ENOUGH_ROWS and done.sum() >= ENOUGH_TASKS:
            break
    return Assessment(
        target=table.target_column,
        classes=bool(table.classes),
        earliest=table.order is not None,
        scores=[_score(count, guesses, table) for count, guesses in found.items()],
    )


def _guess(
    model: MixedModel, table: TaskTable, trained: Indices, examples: Indices, scored: Indices
) -> _Guesses:
    owners, y, fitted = table.owners, table.targets, model.mixed
    given, asked = model.rows_of(table, examples), model.rows_of(table, scored)
    assert given.y is not None
    # A class that training never saw teaches nothing.
    if (teaches := (given.y >= 0) | (not table.classes)).any():
        fitted = fitted.adapt(given[teaches])
    plain = plain_guesses(y[trained], y[examples], owners[examples], len(table.names))
    guesses, covered = fitted.predict(asked), np.zeros(0, bool)
    if table.classes and model.classes:
        guesses = np.array([table.classes.index(c) for c in model.classes])[guesses.argmax(1)]
    else:
        low, high = fitted.interval(asked, LEVEL).T
        covered = (low <= y[scored]) & (y[scored] <= high)
    plain = {name: own[owners[scored]] for name, own in plain.items()}
    return _Guesses(y[scored], guesses, plain, covered)


def _score(examples: int, folds: list[_Guesses], table: TaskTable) -> HeldOutScore:
    truths, models, plains, covered = zip(*folds, strict=True)
    truth = np.concatenate(truths)
    merits = {name: merit(np.concatenate([p[name] for p in plains]), truth) for name in plains[0]}
    return HeldOutScore(
        examples=examples,
        model=merit(np.concatenate(models), truth),
        coverage=None if table.classes else float(np.concatenate(covered).mean()),
        **best_plain(merits, bool(table.classes), table.order is not None),
    )
