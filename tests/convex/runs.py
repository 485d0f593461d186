"""Small tables of related tasks, and running methods on them."""

from itertools import pairwise

import numpy as np

import ftml
from ftml.convex.engine.runner import runner_of
from ftml.convex.problem import Problem
from ftml.convex.tasks import Optima, Tasks
from ftml.registry import OneOf
from ftml.runtime.threads import run_all

LOSS_NAMES = ["logistic", "ova_logistic", "hinge", "squared", "absolute"]
RATES = ["scalar", "per_entry", "full"]
METHODS = ["auto", "pooled", *({"type": "aruba", "rate": r, "label": r} for r in RATES)]
LABELS = ["auto", "pooled", *RATES]


def outputs_of(loss):
    return 3 if OneOf("loss").parse(loss).classifies else 1


def draw(loss, sizes, features=3, seed=0):
    """x, y and the task of each row."""
    random, outputs = np.random.default_rng(seed), outputs_of(loss)
    task = np.arange(len(sizes)).repeat(sizes)
    theta = random.normal(size=(features, outputs))
    theta = theta + random.normal(size=(len(sizes), features, outputs))
    x = random.normal(0.3, 1, (len(task), features)) * np.geomspace(1, 0.2, features)
    scores = np.einsum("nd,ndk->nk", x, theta[task]) + random.normal(0, 0.3, (len(x), outputs))
    return x, scores.argmax(1) if outputs > 1 else scores[:, 0], task


def changed(y, rows):
    return np.where(rows, (y + 1) % 3 if y.dtype.kind == "i" else 5 - 3 * y, y)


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


def setting_of(loss, x, y, sizes, radius, domain="ball", optimum=None, device="cpu"):
    """The problem, and tasks in the order given with their optima, whose losses are taken as 0."""
    shape, sizes = (outputs_of(loss), x.shape[1]), np.asarray(sizes)
    domain = OneOf("geometry").parse({"type": domain, "radius": float(radius)}).sized(*shape)
    problem = Problem(OneOf("loss").parse(loss), domain, int(sizes.max()), device=device)
    tasks = Tasks(x, y.astype(float), np.arange(len(x)), sizes.cumsum() - sizes, sizes)
    optimum = np.zeros((len(sizes), *shape)) if optimum is None else optimum
    optima = Optima(optimum.reshape(len(sizes), -1), np.zeros(len(sizes)), np.arange(len(sizes)))
    return problem, tasks, optima


def played(method, problem, tasks, optima, cuts=(), seeds=1, state=(), earlier=None):
    """The runner, and its curves. Each seed has an equal share of the tasks, cut at these."""
    method, pieces = OneOf("method").parse(method), []
    runner = runner_of(method)(method, problem, range(seeds), np.ones(seeds), seeds > 1)
    runner.load((earlier or runner).named())
    for name, values in dict(state).items():
        runner.named()[name][*map(slice, values.shape)] = values
    own = np.arange(len(tasks.sizes)).reshape(seeds, -1)
    for first, last in pairwise([0, *cuts, own.shape[1]]):
        chunk = own[:, first:last].ravel()
        some = tasks.take(chunk), optima._replace(which=chunk)
        results, jobs = runner.play(*some, False)
        run_all(jobs)
        runner.review(*some, results)
        pieces.append({"loss": results.loss, **results.curves.named(runner.method.curves)})
    joined = {k: np.hstack([p[k].reshape(seeds, -1) for p in pieces]) for k in pieces[0]}
    return runner, {name: values.ravel() for name, values in joined.items()}
