"""Small tables of related tasks, and running methods on them."""

from itertools import pairwise

import numpy as np
import torch

import ftml
from ftml.convex.families import FAMILIES
from ftml.convex.geometry import GEOMETRIES
from ftml.convex.losses import LOSSES
from ftml.convex.problem import Problem
from ftml.convex.tasks import Span, Stream
from ftml.specs.regret import CLASSIFICATION_LOSSES

LOSS_NAMES = ["logistic", "ova_logistic", "hinge", "squared", "absolute"]
RATES = ["scalar", "per_entry", "full"]
METHODS = ["auto", "pooled", *({"type": "aruba", "rate": r, "label": r} for r in RATES)]
LABELS = ["auto", "pooled", *RATES]


def draw(loss, sizes, features=3, seed=0):
    """x, y and the task of each row."""
    random, outputs = np.random.default_rng(seed), 3 if loss in CLASSIFICATION_LOSSES else 1
    task = np.arange(len(sizes)).repeat(sizes)
    theta = random.normal(size=(features, outputs))
    theta = theta + random.normal(size=(len(sizes), features, outputs))
    x = random.normal(0.3, 1, (len(task), features)) * np.geomspace(1, 0.2, features)
    scores = np.einsum("nd,ndk->nk", x, theta[task]) + random.normal(0, 0.3, (len(x), outputs))
    return x, scores.argmax(1) if outputs > 1 else scores[:, 0], task


def table(x, y, task):
    return {f"x{j}": x[:, j] for j in range(x.shape[1])} | {"y": y, "task": task}


def document(loss, methods=METHODS, data=(), **settings):
    columns = {"dataset": "table", "task_column": "task", "target_column": "y", **dict(data)}
    return {"kind": "regret", "data": columns, "loss": loss, "methods": list(methods), **settings}


def run(columns, loss, methods=METHODS, data=(), **settings):
    report = ftml.run(document(loss, methods, data, **settings), columns)
    assert [o.error for group in report.groups for o in group.outcomes.values() if o.error] == []
    return report


def curve(report, method, metric="regret"):
    return report.runs(method).curve(metric)[1]


def span_of(loss, x, y, sizes, radius, domain="ball", optimum=None, device="cpu"):
    """The problem, and one seed's tasks in the order given."""
    shape = (3 if loss in CLASSIFICATION_LOSSES else 1, x.shape[1])
    x, y, sizes = (torch.tensor(np.asarray(part), device=device) for part in (x, y, [sizes]))
    order = torch.arange(len(x), device=device)
    stream = Stream(x, y, shape[0], order, sizes.cumsum(1) - sizes, sizes)
    problem = Problem(LOSSES[loss], GEOMETRIES[domain](shape, radius), x.new_ones(1), np.inf)
    optimum = np.zeros((sizes.shape[1], *shape)) if optimum is None else optimum
    return problem, Span(stream, torch.tensor(optimum, device=device)[None])


def played(method, problem, span, cuts=()):
    """The last state and the curves of one seed, with the span cut at these tasks."""
    family, edges, pieces = FAMILIES[method.type], [0, *cuts, span.sizes.shape[1]], []
    state = family.start(problem, method, span)
    for first, last in pairwise(edges):
        [(state, curves)] = family.advance(problem, [method], [state], span.cut(first, last))
        pieces.append(curves)
    return state, {k: np.concatenate([p[k][0].cpu() for p in pieces]) for k in pieces[0]}
