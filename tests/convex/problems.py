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
