"""The results of one method over a batch's seeds: what is yet to be reported, and what failed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.runtime import tensorfile
from ftml.runtime.progress import CurveChunk, Outcome, Progress

AVERAGED = ("regret_bound", "target_error", "quadratic_growth")
DIVERGED = "the run diverged, or a step could not be solved to a certified gap: `{}` is not finite"


@dataclass
class Recorder:
    """Collects one method's curves and metrics. Arrays have the seeds on their first axis."""

    label: str
    seeds: Sequence[int]
    tasks: int = 0
    failed: list[int] = field(default_factory=list)
    reported: int = 0
    """Tasks whose curves were reported before the run had to start again."""
    state: Mapping[str, Array] = field(default_factory=dict)
    """The method's own."""
    totals: dict[str, Array] = field(default_factory=dict)
    """What the engine keeps from task to task."""
    final: dict[str, Array] = field(default_factory=dict)
    """Final metrics. NaN stands for one that a seed does not have."""
    notes: defaultdict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By seed."""
    chunks: list[CurveChunk] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    def enter(self, curves: dict[str, Array], dtype: type) -> None:
        """Take the curves [seeds, tasks] of the next tasks."""
        regret, first = curves["regret"], self.tasks
        self.tasks = first + regret.shape[1]
        running = regret.cumsum(1) + self.totals.get("regret", np.zeros(1))[:, None]
        curves["task_averaged_regret"] = running / np.arange(first + 1, self.tasks + 1)
        self.totals["regret"] = running[:, -1]
        for name in filter(curves.__contains__, AVERAGED):
            self.final[f"mean_{name}"] = self.add(name, curves[name]) / self.tasks
        self.final |= {name: values[:, -1] for name, values in curves.items()}
        stored: Array = np.array(list(curves.values()), dtype)
        if not np.isfinite(stored).all():
            self._require_finite(dict(zip(curves, stored, strict=True)))
        skipped = max(self.reported - first, 0)
        self._report(list(curves), stored[..., skipped:], first + skipped, True)

    def add(self, name: str, values: Array) -> Array:
        self.totals[name] = total = self.totals.get(name, 0) + values.sum(1)
        return np.asarray(total)

    def add_curve(self, metric: str, values: Array) -> None:
        """Values [seeds, tasks] for every task at once. A seed with NaN has no such curve."""
        self.final[metric] = values[:, -1]
        self._report([metric], values[None], 0, np.isfinite(values[:, -1]))

    def _report(self, names: list[str], values: Array, first: int, kept: Array | bool) -> None:
        seeds = self.seeds
        if self.failed or kept is not True:
            kept = kept & ~np.isin(seeds, self.failed)
            seeds, values = list(compress(seeds, kept)), values[:, kept]
        x = np.arange(first + 1, first + 1 + values.shape[2])
        for metric, rows in zip(names, values, strict=True) if values.size else ():
            self.chunks.append(CurveChunk(self.label, metric, seeds, x, rows))

    def add_metrics(self, metrics: Mapping[str, Array]) -> None:
        self._require_finite(metrics)
        self.final |= metrics

    def _require_finite(self, metrics: Mapping[str, Array]) -> None:
        for name, values in metrics.items():
            finite = np.isfinite(values).reshape(len(values), -1).all(1)
            for seed in compress(self.seeds, ~np.array(finite)):
                self.fail(seed, DIVERGED.format(name))

    def fail(self, seed: int, reason: str) -> None:
        if seed not in self.failed:
            self.failed.append(seed)
            self.outcomes.append(Outcome(self.label, seed, error=reason))

    def note(self, text: str, applies: Array | bool = True) -> None:
        for seed in compress(self.seeds, np.broadcast_to(applies, len(self.seeds)).tolist()):
            self.notes[seed].append(text)

    def close(
        self, models: Sequence[bytes] = (), resolved: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        """End the runs that are still going."""
        names = sorted(self.final)
        table = np.array([self.final[name] for name in names], float).T
        rows = zip(self.seeds, table.tolist(), np.isfinite(table).tolist(), strict=True)
        for index, (seed, row, finite) in enumerate(rows):
            if seed not in self.failed:
                metrics = dict(compress(zip(names, row, strict=True), finite))
                model = models[index] if models else None
                settings = resolved[index] if resolved else {}
                self.outcomes.append(
                    Outcome(self.label, seed, metrics, self.notes[seed], model, resolved=settings)
                )

    def start_again(self) -> None:
        self.reported, self.tasks, self.totals = max(self.reported, self.tasks), 0, {}
        self.final = {}


def report(fraction: float, records: Sequence[Recorder]) -> Progress:
    """Everything that the records have not yet reported."""
    chunks = [chunk for record in records for chunk in record.chunks]
    outcomes = [outcome for record in records for outcome in record.outcomes]
    for record in records:
        record.chunks, record.outcomes = [], []
    return Progress(fraction, chunks, outcomes)


def save(seeds_done: int, records: Sequence[Recorder]) -> bytes:
    """A checkpoint: the number of seeds that are finished, and the records of the next batch."""
    keys = "label", "seeds", "tasks", "failed", "reported"
    saved = [{key: getattr(record, key) for key in keys} for record in records]
    arrays = {
        f"{index}/{part}/{name}": values
        for index, record in enumerate(records)
        for part in ("state", "totals", "final")
        for name, values in getattr(record, part).items()
    }
    return tensorfile.pack({"seeds_done": seeds_done, "accounts": saved}, arrays)


def load(checkpoint: bytes) -> tuple[int, list[Recorder]]:
    """How many seeds were finished, and the records of the batch that follows them, if begun."""
    header, arrays = tensorfile.unpack(checkpoint)
    records = [Recorder(**saved) for saved in header["accounts"]]
    for key, array in arrays.items():
        index, part, name = key.split("/", 2)
        getattr(records[int(index)], part)[name] = array.copy()
    return header["seeds_done"], records
