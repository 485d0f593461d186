"""Scoring a learner on held-out episodes. Nothing here changes the learner."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ftml.fewshot.adaptation import Learner, adapt
from ftml.fewshot.episodes import Source
from ftml.fewshot.network import Network
from ftml.fewshot.steps import Steps


def score(
    network: Network,
    learner: Learner,
    source: Source,
    seeds: Sequence[int],
    numbers: Sequence[int],
    transductive: bool,
) -> Steps[Tensor]:
    """`[seeds, accuracy | loss]`, summed over the numbered episodes."""
    episodes = source.draw(seeds, numbers, tasks=1)
    adapted = yield from adapt(network, learner, episodes, source.fetch)
    theta, queries = adapted.theta.flatten(0, 1), source.fetch(episodes.queries)
    if transductive:
        logits = network.logits(theta, queries)
    else:
        logits = yield from logits_one_by_one(
            network, theta, source.fetch(episodes.support), queries
        )
    logits, labels = logits.flatten(0, 1), episodes.queries.labels.flatten()
    right = (logits.argmax(1) == labels) & logits.isfinite().all(1)
    losses = functional.cross_entropy(logits, labels, reduction="none")
    scores = torch.stack([right.double(), losses.double()], 1)
    return scores.view(len(seeds), len(numbers), -1, 2).mean(2).sum(1)


def logits_one_by_one(
    network: Network, theta: Tensor, support: Tensor, queries: Tensor
) -> Steps[Tensor]:
    """`[learners, queries, ways]`, where a query shares its batch with the support set alone."""
    learners, count = queries.shape[:2]
    pairs, parts = torch.arange(learners * count, device=theta.device), []
    for chunk in torch.split(pairs, network.width(support.shape[1] + 1)):
        owners = chunk // count
        inputs = torch.cat([support[owners], queries[owners, chunk % count, None]], 1)
        parts.append(network.logits(theta.index_select(0, owners), inputs)[:, -1])
        yield
    return torch.cat(parts).view(learners, count, -1)
