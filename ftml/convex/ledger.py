"""The books of a cohort's runs: their states, what is still to be reported, and which failed."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ftml import tensorfile
from ftml.convex.problem import Curves, Problem, State
from ftml.progress import CurveChunk, Outcome, Progress

AVERAGED = ("regret_bound", "target_error", "quadratic_growth")
DIVERGED = "the run diverged, or a step could not be solved to a certified gap: `{}` is not finite"

Array = NDArray[np.floating]


@dataclass
class Account:
    """One method over a cohort's seeds. Tensors have the seeds on their first axis."""

    label: str
    seeds: Sequence[int]
    state: State
    """The method's own."""
    tasks: int = 0
    failed: list[int] = field(default_factory=list)
    totals: dict[str, Tensor] = field(default_factory=dict)
    """What the evaluator keeps from task to task."""
    final: dict[str, Tensor] = field(default_factory=dict)
    """Final metrics. NaN stands for one that a seed does not have."""
    notes: defaultdict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By seed."""
    chunks: list[CurveChunk] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    def enter(self, problem: Problem, state: State, curves: Curves, sizes: Tensor) -> None:
        """Take the results of a span of tasks."""
        regret, first = curves["regret"], self.tasks
        self.state, self.tasks = state, first + regret.shape[1]
        counts = torch.arange(first + 1, self.tasks + 1, device=regret.device)
        stored = {name: v for name, v in curves.items() if name[0] != "_" and name != "loss"}
        stored["task_averaged_regret"] = self._accumulate("regret", regret) / counts
        for name in ("regret", "loss") & curves.keys():
            self._accumulate(f"{name}_per_row", curves[name] / sizes)
        for name in filter(curves.__contains__, AVERAGED):
            self.final[f"mean_{name}"] = self._accumulate(name, curves[name])[:, -1] / self.tasks
        if "_gradients" in curves:
            steepness = (curves["_gradients"] / sizes).amax(1).sqrt() / problem.lipschitz
            self.totals["steepness"] = steepness.maximum(self.totals.get("steepness", steepness))
        self.final |= {name: values[:, -1] for name, values in stored.items()}
        rows = _on_host(stored, problem.lipschitz.dtype)
        self._require_finite(rows)
        self._report(rows, first, [seed not in self.failed for seed in self.seeds])

    def _accumulate(self, name: str, values: Tensor) -> Tensor:
        running = values.double().cumsum(1)
        if name in self.totals:
            running += self.totals[name][:, None]
        self.totals[name] = running[:, -1]
        return running

    def add_curve(self, metric: str, values: Tensor) -> None:
        """Values [seeds, tasks] for every task at once. A seed with NaN has no such curve."""
        self.final[metric], rows = values[:, -1], values.numpy(force=True)
        self._report(
            {metric: rows}, 0, np.isfinite(rows[:, -1]) & ~np.isin(self.seeds, self.failed)
        )

    def _report(self, curves: Mapping[str, Array], first: int, kept: ArrayLike) -> None:
        positions = np.flatnonzero(kept)
        seeds = [self.seeds[position] for position in positions.tolist()]
        for metric, rows in curves.items() if seeds else ():
            x = np.arange(first + 1, first + 1 + rows.shape[1])
            self.chunks.append(CurveChunk(self.label, metric, seeds, x, rows[positions]))

    def add_metrics(self, metrics: Mapping[str, Tensor]) -> None:
        self._require_finite(_on_host(metrics, torch.float64))
        self.final |= metrics

    def _require_finite(self, metrics: Mapping[str, Array]) -> None:
        for name, values in metrics.items():
            if not (finite := np.isfinite(values)).all():
                for position in np.flatnonzero(~finite.reshape(len(values), -1).all(1)).tolist():
                    self.fail(self.seeds[position], DIVERGED.format(name))

    def fail(self, seed: int, reason: str) -> None:
        if seed not in self.failed:
            self.failed.append(seed)
            self.outcomes.append(Outcome(self.label, seed, error=reason))

    def note(self, text: str, applies: Tensor | bool = True) -> None:
        flags = torch.as_tensor(applies).expand(len(self.seeds)).tolist()
        for seed in compress(self.seeds, flags):
            self.notes[seed].append(text)

    def close(self, models: Sequence[bytes] = ()) -> None:
        """End the runs that are still going."""
        names = sorted(self.final)
        rows = torch.stack([self.final[name].double() for name in names], 1).tolist()
        for index, (seed, row) in enumerate(zip(self.seeds, rows, strict=True)):
            if seed not in self.failed:
                metrics = {name: v for name, v in zip(names, row, strict=True) if math.isfinite(v)}
                model = models[index] if models else None
                self.outcomes.append(Outcome(self.label, seed, metrics, self.notes[seed], model))


def _on_host(tensors: Mapping[str, Tensor], dtype: torch.dtype) -> dict[str, Array]:
    """In one transfer, since each one waits for the device."""
    stacked = torch.stack([values.to(dtype) for values in tensors.values()])
    return dict(zip(tensors, stacked.numpy(force=True), strict=True))


def report(fraction: float, accounts: Sequence[Account]) -> Progress:
    """Everything that the accounts have not yet reported."""
    chunks = [chunk for account in accounts for chunk in account.chunks]
    outcomes = [outcome for account in accounts for outcome in account.outcomes]
    for account in accounts:
        account.chunks, account.outcomes = [], []
    return Progress(fraction, chunks, outcomes)


def save(seeds_done: int, accounts: Sequence[Account]) -> bytes:
    saved = [
        {"label": a.label, "seeds": a.seeds, "tasks": a.tasks, "failed": a.failed} for a in accounts
    ]
    arrays = {
        f"{index}/{part}/{name}": values.numpy(force=True)
        for index, account in enumerate(accounts)
        for part in ("state", "totals", "final")
        for name, values in getattr(account, part).items()
    }
    return tensorfile.pack({"seeds_done": seeds_done, "accounts": saved}, arrays)


def load(checkpoint: bytes, device: torch.device) -> tuple[int, list[Account]]:
    """How many seeds were finished, and the accounts of the cohort that follows them, if begun."""
    header, arrays = tensorfile.unpack(checkpoint)
    accounts = [Account(state={}, **saved) for saved in header["accounts"]]
    for key, array in arrays.items():
        index, part, name = key.split("/", 2)
        getattr(accounts[int(index)], part)[name] = torch.tensor(array, device=device)
    return header["seeds_done"], accounts
