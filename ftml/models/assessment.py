"""How well new tasks were predicted, beside a plain guess, and the sentences that say so."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Plain = Literal["overall", "own", "last"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class HeldOutScore(_Frozen):
    """On the other rows of tasks that were held out, after some examples of each."""

    examples: int
    """The most examples that a task had."""
    model: float
    """The RMSE in the target's units, or for classes the share that were right."""
    baseline: float
    """The same for the best plain guess."""
    plain: Plain
    """Which that is: the mean or commonest class of all or of the examples, or the last one."""
    coverage: float | None = None
    """The share of targets within their 90% intervals."""


class Assessment(_Frozen):
    """How well a model predicts new tasks, as `model.assessment` has it. It prints as sentences."""

    target: str
    classes: bool
    earliest: bool
    """Whether the examples were each task's first rows, and not random ones."""
    scores: list[HeldOutScore]

    def sentences(self) -> list[str]:
        """One for each of the `scores`."""
        return [self._sentence(score) for score in self.scores]

    def _sentence(self, score: HeldOutScore) -> str:
        rows = f"{score.examples:,} rows" if score.examples > 1 else "row"
        given = f"its first {rows}" if self.earliest else f"{score.examples:,} of its rows"
        start = f"For a new task, from {given}" if score.examples else "For a new task with no rows"
        usual = "the commonest class" if self.classes else "the mean"
        guesses = {"overall": f"{usual} of all tasks", "own": f"{usual} of those rows"}
        guess = guesses.get(score.plain, "repeating the last of those rows")
        if self.classes:
            result = f"{self.target!r} is right in {score.model:.1%} of rows"
            plain = f"{score.baseline:.1%} for {guess}"
        else:
            result = f"{self.target!r} is off by {figure(score.model)} (RMSE)"
            plain = f"{figure(score.baseline)} for {guess}"
        text = f"{start}, {result}, against {plain}."
        if score.coverage is not None:
            text += f" The 90% intervals hold {score.coverage:.0%} of its values."
        return text

    def __str__(self) -> str:
        return "\n".join(self.sentences())


def figure(value: float, digits: int = 3) -> str:
    """So many digits, with no exponent for the sizes that people write out."""
    if 10 ** (digits - 1) - 0.5 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}" if value else "0"


def plain_guesses(
    trained: NDArray[Any], examples: NDArray[Any], owners: NDArray[np.int64], tasks: int
) -> dict[Plain, NDArray[Any]]:
    """For each task, what one might guess with no model. Each task's `examples` are in order.

    Classes are integers, and a tie goes to the one that was commoner in training.
    """
    if trained.dtype.kind == "f":
        overall, counts = np.full(tasks, trained.mean()), np.bincount(owners, minlength=tasks)
        own = np.where(counts > 0, np.bincount(owners, examples, tasks) / counts.clip(1), overall)
    else:
        shares = np.bincount(trained, minlength=examples.max(initial=0) + 1) / (len(trained) + 1)
        np.add.at(votes := np.tile(shares, (tasks, 1)), (owners, examples), 1)
        overall, own = np.full(tasks, shares.argmax()), votes.argmax(1)
    last = overall.copy()
    last[owners] = examples
    return {"overall": overall, "own": own, "last": last}


def merit(guess: NDArray[Any], truth: NDArray[Any]) -> float:
    """The RMSE of numbers, or the share of classes that are right."""
    if truth.dtype.kind == "f":
        return float(np.sqrt(np.mean((guess - truth) ** 2)))
    return float(np.mean(guess == truth))


def best_plain(merits: dict[Plain, float], classes: bool, earliest: bool) -> dict[str, Any]:
    """As fields of a `HeldOutScore`. Only rows in order have a last one."""
    fair = [plain for plain in merits if earliest or plain != "last"]
    best = (max if classes else min)(fair, key=merits.__getitem__)
    return {"baseline": merits[best], "plain": best}
