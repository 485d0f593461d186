"""Seeing each θ that the evaluator is given."""

import numpy as np

from ftml.convex.evaluate import Evaluator
from tests.convex.runs import played

SIZES = [6, 40, 1, 9, 3, 12, 7, 2, 35, 5, 4, 8, 6, 3]


def plays(monkeypatch, *chunk, **options):
    """The runner of one interpreted seed, and its plays [rows, outputs, features]."""
    seen, charge = [], Evaluator.charge

    def watch(self, theta, y):
        seen.append(np.array(theta))
        return charge(self, theta, y)

    with monkeypatch.context() as patch:
        patch.setenv("NUMBA_DISABLE_JIT", "1")
        patch.setattr(Evaluator, "charge", watch)
        return played("auto", *chunk, **options)[0], np.array(seen)
