"""`auto`'s last step on a table: fitting the mixed model that it saves, and is scored by.

The online play is over by then, so the regret owes nothing to it.
"""

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self
from weakref import WeakKeyDictionary

import numpy as np

from ftml.convex import losses
from ftml.convex.arithmetic import Array
from ftml.convex.engine.batches import SeedBatch
from ftml.convex.method import Method
from ftml.convex.methods.auto import Auto
from ftml.convex.tasks import Tasks
from ftml.convex.tasks.sampling import ranges
from ftml.specs.regret import RegretSpec

if TYPE_CHECKING:
    from ftml.data.tasks.grouping import TaskTable
    from ftml.models.mixed_model import MixedModel

LIKELIHOODS = (losses.Squared, losses.Poisson, losses.Logistic, losses.OneVersusAllLogistic)
KEPT_BYTES = 2**26

_fits: "WeakKeyDictionary[TaskTable, dict[object, tuple[MixedModel, bytes]]]" = WeakKeyDictionary()
"""A table's last fits are kept with it, since seeds and sweep points often share their rows."""


class SeedFits:
    """Fits each seed's model. After `steps`, it has their files, notes and held-out scores."""

    def __init__(self, spec: RegretSpec, batch: SeedBatch, table: "TaskTable") -> None:
        self.spec, self.batch, self.table = spec, batch, table
        self.files: list[bytes] = []
        self.notes: list[list[str]] = []
        self.sums = np.empty((3, len(batch.seeds), len(batch.query.sizes) // len(batch.seeds)))

    @classmethod
    def of(cls, spec: RegretSpec, batch: SeedBatch, method: Method) -> Self | None:
        """A spec that fixes the scale or the domain asks for a θ, and gets the online one."""
        free = spec.scaled and spec.domain.radius is None and type(spec.loss) in LIKELIHOODS
        wanted = type(method) is Auto and free and (spec.evaluate or not spec.is_trial)
        return cls(spec, batch, batch.table) if wanted and batch.table else None

    def steps(self) -> Iterator[None]:
        """Pauses after each seed."""
        spec, table = self.spec, self.table
        for seed in range(len(self.batch.seeds)):
            rows = self._rows(self.batch.train, seed)
            if spec.evaluate is None:  # No score needs it to keep to the rows that were played.
                trained = np.bincount(table.owners[rows], minlength=len(table.names)) > 0
                open_to_all = True if table.held_out is None else ~table.held_out
                rows = np.flatnonzero(trained[table.owners] & open_to_all)
            model, file = self._fit(rows)
            if spec.evaluate:
                self.sums[:, seed] = self._score(model, seed)
                if spec.evaluate.refit and not spec.is_trial:
                    model, file = self._fit(np.arange(len(table.targets)))
            self.files.append(file)
            self.notes.append(model.notes)
            yield

    def _rows(self, tasks: Tasks, seed: int) -> Array:
        """A seed's rows of the table. Where seeds scale it apart, its copies lie end to end."""
        starts, sizes = (a.reshape(len(self.batch.seeds), -1)[seed] for a in tasks[-2:])
        return np.asarray(tasks.order[ranges(starts, sizes)] % len(self.table.targets))

    def _fit(self, rows: Array) -> "tuple[MixedModel, bytes]":
        from ftml.models.fitting import fit_table  # Generated tasks need no Polars.

        assert self.spec.loss
        kept, rows = _fits.setdefault(self.table, {}), np.sort(rows)
        key = self.spec.loss.type, hashlib.sha256(rows.tobytes()).digest()
        if (found := kept.get(key)) is None:
            model = fit_table(self.table, rows, self.spec.loss.type)
            if sum(len(file) for _, file in list(kept.values())) > KEPT_BYTES:
                kept.clear()
            found = kept[key] = model, model.to_bytes()
        return found

    def _score(self, model: "MixedModel", seed: int) -> Array:
        """By held-out task: the loss, the rows that have one, and the squared error or hits."""
        batch, loss = self.batch, self.spec.loss
        support, query = (
            model.rows_of(self.table, self._rows(tasks, seed))
            for tasks in (batch.support, batch.query)
        )
        support = support[support.targets >= 0] if model.classes else support
        guess, y = model.mixed.adapt(support).predict(query), query.targets
        scored = np.ones(len(y))
        if model.classes:
            right, scored = y[:, None] == np.arange(guess.shape[1]), (y >= 0) * scored
            best = guess == guess.max(1, keepdims=True)
            merit = (best & right).sum(1) / best.sum(1)
            wrong = 1 - guess if isinstance(loss, losses.OneVersusAllLogistic) else 1
            values = -np.log(np.where(right, guess, wrong).clip(1e-300)).sum(1) * scored
        else:
            encoding = batch.encodings[seed]
            merit = ((guess - y) / (encoding.target_scale if encoding else 1)) ** 2
            values = merit / 2
            if self.spec.counts:
                values = guess - y + y * np.log(y.clip(1e-300) / guess.clip(1e-300))
        sizes = batch.query.sizes.reshape(len(batch.seeds), -1)[seed]
        return np.add.reduceat([values, scored, merit], sizes.cumsum() - sizes, axis=1)
