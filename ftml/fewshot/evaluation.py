"""Scoring what a method has learned on held-out episodes. No method sees a query's label."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from ftml.fewshot.adaptation import Fetch
from ftml.fewshot.episodes import Episodes, Examples, Source
from ftml.fewshot.steps import Steps

Predict = Callable[[Tensor, bool], Steps[Tensor]]
"""From queries `[learners, n, ...]`, and whether they may inform each other, to their logits.

Where they may not, a query shares its batch with the support set alone.
"""


class Learned(Protocol):
    """Where some seeds start a new task. Nothing here changes it."""

    def width(self, inputs: int) -> int:
        """How many learners of so many inputs each are best computed together."""

    def adapt(
        self, support: Examples, batches: Examples, noise: int, fetch: Fetch
    ) -> Steps[Predict]:
        """To each seed's tasks, which are laid out as in `Episodes`."""

    def stored(self, row: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """One seed's part of a model file's header, and its arrays."""


def query_logits(
    learned: Learned, episodes: Episodes, fetch: Fetch, transductive: bool
) -> Steps[Tensor]:
    predict = yield from learned.adapt(episodes.support, episodes.batches, episodes.noise, fetch)
    return (yield from predict(fetch(episodes.queries), transductive))


def score(
    learned: Learned,
    source: Source,
    seeds: Sequence[int],
    numbers: Sequence[int],
    transductive: bool,
) -> Steps[Tensor]:
    """`[seeds, accuracy | loss]`, summed over the numbered episodes."""
    episodes = source.draw(seeds, numbers, tasks=1)
    logits = yield from query_logits(learned, episodes, source.fetch, transductive)
    logits, labels = logits.flatten(0, 1), episodes.queries.labels.flatten()
    right = (logits.argmax(1) == labels) & logits.isfinite().all(1)
    losses = functional.cross_entropy(logits, labels, reduction="none")
    scores = torch.stack([right.double(), losses.double()], 1)
    return scores.view(len(seeds), len(numbers), -1, 2).mean(2).sum(1)
