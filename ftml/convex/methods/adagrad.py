"""AdaGrad (Duchi, Hazan and Singer, 2011), as one learner over the rows of every task."""

import math
from typing import Literal

import numpy as np

from ftml.components import Positive
from ftml.convex.arithmetic import Array, add_outer, fill, sqrt
from ftml.convex.geometries import Ball, Box
from ftml.convex.linalg import project
from ftml.convex.method import Method
from ftml.convex.state import scratch

# Stands for Σ g² where an entry has had no gradient, so that its step is not 0/0.
UNSEEN = 1e-200


class Pooled(Method):
    """One AdaGrad learner that ignores tasks and is never reset.

    It is the baseline that treats all tasks as one. For each row's gradient g, entry by entry,

        θ ← Π(θ − step · g / √Σg²),

    where Π projects in the norm of those roots (Duchi, Hazan and Singer, 2011).

    Args:
        step: How far the first step moves each entry.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 60, "features": 10}}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["pooled"], "seeds": 8})
        >>> _, regret = report.runs("pooled").curve("regret")
        >>> bool(regret[:, -10:].mean() < regret[:, :10].mean())
        True
    """

    type: Literal["pooled"]
    step: Positive | None = None
    """How far the first step moves each entry. Default: from the domain, and at most 1."""

    given = (*Method.given, "ball", "by_entry")
    double = True

    def start(self) -> None:
        self.ball, self.by_entry = type(self.domain) is Ball, type(self.domain) in (Ball, Box)
        entries = self.phi.size if self.by_entry else 1
        self.step = self.step or min(1.0, self.domain.reach / math.sqrt(entries))
        self.squares = np.zeros_like(self.phi)
        self.rates, self.spare = scratch(*self.phi.shape), scratch(*self.phi.shape)
        # Its steps are small by the time of a held-out task, so the last iterate is the best.
        self.adaptation = "last"

    def play(self, x: Array) -> Array:
        return self.phi

    def learn(self, x: Array, y: float, slope: Array) -> None:
        eta: float = self.step  # type: ignore[assignment]
        if self.by_entry:
            for k in range(len(slope)):
                theta, squares, rates = self.phi[k], self.squares[k], self.rates[k]
                pull = slope[k]
                for j in range(len(x)):
                    gradient = pull * x[j]
                    squares[j] = total = squares[j] + gradient * gradient
                    rates[j] = rate = eta / sqrt(total + UNSEEN)
                    theta[j] -= rate * gradient
        else:  # In any other geometry the entries share one sum, of squared dual norms.
            size = self.domain.dual_norm(slope) * self.domain.dual_norm(x)
            fill(self.squares, self.squares[0, 0] + size**2)
            self.domain.mirror(self.phi)
            add_outer(self.phi, -eta / sqrt(self.squares[0, 0] + UNSEEN), slope, x)
        if self.ball:
            project(self.phi, self.rates, self.domain.size, self.spare)
        else:
            self.domain.project(self.phi)
