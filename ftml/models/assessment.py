"""How well new tasks were predicted, beside a plain guess, and the sentences that say so."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Score(_Frozen):
    """On the other rows of tasks that were held out, after some examples of each."""

    examples: int
    """The most examples that a task had."""
    model: float
    """The RMSE in the target's units, or for classes the share that were right."""
    baseline: float
    """The same for `plain_guesses`."""
    coverage: float | None = None
    """The share of targets within their 90% intervals."""


class Assessment(_Frozen):
    target: str
    classes: bool
    earliest: bool
    """Whether the examples were each task's first rows, and not random ones."""
    scores: list[Score]

    def sentences(self) -> list[str]:
        return [self._sentence(score) for score in self.scores]

    def _sentence(self, score: Score) -> str:
        rows = f"{score.examples:,} rows" if score.examples > 1 else "row"
        given = f"its first {rows}" if self.earliest else f"{score.examples:,} of its rows"
        start = f"For a new task, from {given}" if score.examples else "For a new task with no rows"
        among = "those rows" if score.examples else "all training rows"
        if self.classes:
            result = f"{self.target!r} is right in {score.model:.1%} of rows"
            plain = f"{score.baseline:.1%} for the commonest class of {among}"
        else:
            result = f"{self.target!r} is off by {figure(score.model)} (RMSE)"
            plain = f"{figure(score.baseline)} for the mean of {among}"
        text = f"{start}, {result}, against {plain}."
        if score.coverage is not None:
            text += f" The 90% intervals hold {score.coverage:.0%} of its values."
        return text

    def __str__(self) -> str:
        return "\n".join(self.sentences())


def figure(value: float) -> str:
    """Three digits, with no exponent for the sizes that people write out."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def plain_guesses(
    trained: NDArray[Any], examples: NDArray[Any], owners: NDArray[np.int64], tasks: int
) -> NDArray[Any]:
    """For each task, the mean or the commonest class of its examples, or else of `trained`.

    Classes are integers, and a tie goes to the one that was commoner in training.
    """
    if trained.dtype.kind == "f":
        counts = np.bincount(owners, minlength=tasks)
        means = np.bincount(owners, examples, tasks) / counts.clip(1)
        return np.where(counts > 0, means, trained.mean())
    votes = np.bincount(trained, minlength=examples.max(initial=0) + 1) / (len(trained) + 1)
    votes = np.tile(votes, (tasks, 1))
    np.add.at(votes, (owners, examples), 1)
    return np.asarray(votes.argmax(1))


def merit(guess: NDArray[Any], truth: NDArray[Any]) -> float:
    """The RMSE of numbers, or the share of classes that are right."""
    if truth.dtype.kind == "f":
        return float(np.sqrt(np.mean((guess - truth) ** 2)))
    return float(np.mean(guess == truth))
