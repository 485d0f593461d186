"""The books of a cohort's runs: their states, what has been reported, and which have failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ftml import tensorfile
from ftml.convex.problem import Curves, Problem, State
from ftml.progress import CurveChunk, Outcome


@dataclass
class Account:
    """One method over a cohort's seeds. Entries of `state` that start with `_` are tallies."""

    label: str
    seeds: Sequence[int]
    state: State
    tasks: int = 0
    final: dict[str, Tensor] = field(default_factory=dict)
    failed: list[int] = field(default_factory=list)

    def enter(
        self, problem: Problem, after: State, curves: Curves, sizes: Tensor
    ) -> tuple[list[CurveChunk], list[Outcome]]:
        """Take a span's results: the curves to store, and the runs that have just failed."""
        regret, first = curves["regret"], self.tasks
        self.tasks += regret.shape[1]
        tallies = {"_regret": regret, "_regret_per_row": regret / sizes}
        if "loss" in curves:
            tallies["_loss_per_row"] = curves["loss"] / sizes
        tallies |= {f"_{name}": curves[name].double() for name in AVERAGED if name in curves}
        totals = {
            name: self.state.get(name, regret.new_zeros(1))[:, None] + values.cumsum(1)
            for name, values in tallies.items()
        }
        self.state = self.state | after | {name: total[:, -1] for name, total in totals.items()}
        if "_gradients" in curves:
            steepness = (curves["_gradients"] / sizes).amax(1).sqrt() / problem.lipschitz
            self.state["_steepness"] = steepness.maximum(self.state.get("_steepness", steepness))

        counts = torch.arange(first + 1, self.tasks + 1, device=regret.device)
        stored = {
            name: values for name, values in curves.items() if name[0] != "_" and name != "loss"
        }
        stored["task_averaged_regret"] = totals["_regret"] / counts
        self.final = {name: values[:, -1] for name, values in stored.items()}
        failures = self.fail_where_not_finite(stored)
        dtype = problem.lipschitz.dtype
        chunks = [
            c for name, values in stored.items() for c in self.chunks(name, values.to(dtype), first)
        ]
        return chunks, failures

    def chunks(
        self, metric: str, values: Tensor, first: int, without: Sequence[int] = ()
    ) -> list[CurveChunk]:
        kept = [
            i for i, seed in enumerate(self.seeds) if seed not in self.failed and i not in without
        ]
        x = np.arange(first + 1, first + values.shape[1] + 1)
        seeds = [self.seeds[index] for index in kept]
        return (
            [CurveChunk(self.label, metric, seeds, x, values.numpy(force=True)[kept])]
            if kept
            else []
        )

    def fail(self, positions: Sequence[int], reason: str) -> list[Outcome]:
        seeds = [self.seeds[index] for index in positions if self.seeds[index] not in self.failed]
        self.failed += seeds
        return [Outcome(self.label, seed, error=reason) for seed in seeds]

    def fail_where_not_finite(self, metrics: Mapping[str, Tensor]) -> list[Outcome]:
        failures = []
        for name, values in metrics.items():
            finite = np.isfinite(values.numpy(force=True)).reshape(len(self.seeds), -1).all(1)
            failures += self.fail(np.flatnonzero(~finite).tolist(), DIVERGED.format(name))
        return failures

    def close(
        self, metrics: Mapping[str, Tensor], notes: Sequence[Sequence[str]], models: Sequence[bytes]
    ) -> list[Outcome]:
        """The outcomes of the runs still going."""
        means = {
            f"mean_{n}": self.state[f"_{n}"] / self.tasks for n in AVERAGED if f"_{n}" in self.state
        }
        metrics = self.final | means | dict(metrics)
        outcomes = self.fail_where_not_finite(metrics)
        columns = torch.stack([values.double() for values in metrics.values()], 1).tolist()
        for index, seed in enumerate(self.seeds):
            if seed not in self.failed:
                values = dict(zip(metrics, columns[index], strict=True))
                model = models[index] if models else None
                outcomes.append(Outcome(self.label, seed, values, notes[index], model))
        return outcomes


AVERAGED = ("regret_bound", "target_error", "quadratic_growth")
DIVERGED = "the run diverged, or a step could not be solved to a certified gap: `{}` is not finite"


def save(seeds_done: int, accounts: Sequence[Account]) -> bytes:
    header = {
        "seeds_done": seeds_done,
        "accounts": [{"tasks": a.tasks, "failed": a.failed, "seeds": a.seeds} for a in accounts],
    }
    arrays = {
        f"{index}/{part}/{name}": values.numpy(force=True)
        for index, account in enumerate(accounts)
        for part in ("state", "final")
        for name, values in getattr(account, part).items()
    }
    return tensorfile.pack(header, arrays)


def load(
    checkpoint: bytes, labels: Sequence[str], device: torch.device
) -> tuple[int, list[Account]]:
    """How many seeds were finished, and the accounts of the cohort that follows them, if begun."""
    header, arrays = tensorfile.unpack(checkpoint)
    saved: list[dict[str, Any]] = header["accounts"]
    accounts = [Account(label, state={}, **a) for label, a in zip(labels, saved, strict=False)]
    for key, array in arrays.items():
        index, part, name = key.split("/", 2)
        getattr(accounts[int(index)], part)[name] = torch.tensor(array, device=device)
    return header["seeds_done"], accounts
