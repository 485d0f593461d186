"""Random problems of every kind that the engine accepts."""

import numpy as np
import torch

from ftml.convex.geometry import GEOMETRIES
from ftml.convex.losses import LOSSES
from ftml.convex.solvers import Objective, minimise
from ftml.specs.regret import CLASSIFICATION_LOSSES

SETTINGS = [
    (loss, domain)
    for loss in LOSSES
    for domain in GEOMETRIES
    if domain != "simplex" or loss not in CLASSIFICATION_LOSSES
]
METHODS = ["fal", "fli_last", "fli_average", "strawman", "single_task", "omniscient"]
LEARNERS = ["ogd", "omd", "ftrl"]


def outputs_of(loss):
    return 3 if loss in CLASSIFICATION_LOSSES else 1


def random_task(random, loss, rows, features):
    x = random.normal(0.3, 1, (rows, features))
    return x, random.integers(3, size=rows) if outputs_of(loss) > 1 else random.normal(size=rows)


def solved(loss, domain, radius, x, y, phi=None, eta=None, dtype=torch.float64):
    outputs = outputs_of(loss)
    targets = np.eye(outputs)[y].T if outputs > 1 else y[None]
    parts = [x[None], targets[None, None], np.ones((1, 1, len(x)))]
    parts += [] if phi is None else [phi[None, None], np.full((1, 1), eta)]
    geometry = GEOMETRIES[domain]((outputs, x.shape[1]), radius)
    objective = Objective(LOSSES[loss], geometry, *(torch.tensor(p, dtype=dtype) for p in parts))
    return minimise(objective)[0, 0].double().numpy()


def table(tasks):
    """Columns for `ftml.run`, from (x, y) pairs."""
    x, y = (np.concatenate(part) for part in zip(*tasks, strict=True))
    names = np.repeat(np.arange(len(tasks)), [len(y) for _, y in tasks])
    return {"task": names, "y": y} | {f"x{j}": column for j, column in enumerate(x.T)}


def table_spec(loss, domain, radius, methods, **more):
    data = {"dataset": "t", "task_column": "task", "target_column": "y", "scale": "none"}
    return {
        "kind": "regret",
        "loss": loss,
        "domain": {"type": domain, "radius": radius},
        "methods": methods,
        **more,
        "data": data | more.get("data", {}),
    }


def synthetic_spec(methods, rows=8, tasks=20, features=10, diameter=0.2, **more):
    settings = {"tasks": tasks, "features": features, "classes": 3, "diameter": diameter}
    data = {"synthetic": settings, "samples_per_task": rows}
    return {"kind": "regret", "data": data, "methods": methods, **more}


def every_method(learners=LEARNERS):
    return [{"type": m, "learner": k, "label": f"{m}-{k}"} for m in METHODS for k in learners]


def curve(runs, metric):
    assert [outcome.error for outcome in runs.outcomes.values() if outcome.error] == []
    return runs.curve(metric)[1]


def final(runs, metric):
    return np.array([runs.outcomes[seed].metrics[metric] for seed in sorted(runs.outcomes)])
