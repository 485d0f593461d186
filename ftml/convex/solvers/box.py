"""The optimum of a smooth loss on a box, where it leaves no hard tie to break.

Every optimum has the same gradient, so an entry with a gradient is on the same face in all of them.
The optimum is unique if the loss curves in every direction of the other, free, entries.
"""

import math

from ftml.convex.arithmetic import copy, flat
from ftml.convex.linalg import factor, room
from ftml.convex.problem import Problem
from ftml.convex.solvers.gradient import SpectralDescent
from ftml.convex.solvers.objective import Objective, Solver
from ftml.convex.state import scratch

# The least curvature that counts, as a share of the mean.
MARGIN = 1e-5
# The step over which curvature is measured, as a share of the radius.
PROBE = 1e-6
# Classes left with less than this share of their loss are separated, and many points nearly tie.
SEPARATED = 1e-3


class BoxDescent(Solver):
    """It succeeds if the optimum is unique once its free columns have slid to the least norm."""

    # Tasks differ too much in their steps and their free entries to run together.
    kinds = ("scalar",)

    def __init__(self, problem: Problem, steps: int) -> None:
        outputs, features = shape = problem.domain.shape
        self.descent = SpectralDescent(problem, steps)
        # The rows cannot curve the loss in more directions than this.
        most = min(math.prod(shape), problem.longest * outputs + features)
        self.hessian, self.free = room(most, most), scratch(math.prod(shape))
        self.gradient, self.slides = scratch(math.prod(shape)), scratch(features)

    def solve(self, o: Objective) -> bool:
        if not self.descent.solve(o) or (o.loss.classifies and o.value < SEPARATED * o.scale):
            return False
        (outputs, features), count = o.theta.shape, 0
        for j in range(features):
            first = count
            for k in range(outputs):
                if abs(o.gradient[k, j]) * o.domain.size <= 1e-7 * o.scale:
                    self.free[count], count = k * features + j, count + 1
            self.slides[j] = o.loss.shifts and count - first == outputs
        if count > len(self.hessian) or (count > 0 and not self.curves(o, count)):
            return False
        for j in range(features):
            if self.slides[j]:
                self.slide(o, j)
        return True

    def curves(self, o: Objective, count: int) -> bool:
        """Whether the free entries' Hessian, from differences of the gradient, is definite."""
        theta, gradient, hessian = flat(o.theta), flat(o.gradient), self.hessian[:count]
        value, mean, features = o.value, 0.0, len(self.slides)
        copy(self.gradient, gradient)
        for a in range(count):
            entry = theta[int(self.free[a])]
            theta[int(self.free[a])] = entry + PROBE * o.domain.size
            o.measure()
            theta[int(self.free[a])] = entry
            for b in range(count):
                hessian[a, b] = gradient[int(self.free[b])] - self.gradient[int(self.free[b])]
            mean += hessian[a, a] / count
        o.value = value
        for a in range(count):
            column = int(self.free[a]) % features
            for b in range(a, count):
                # A column that can slide has its tie broken afterwards, so it gets a curvature.
                slides = self.slides[column] * (column == int(self.free[b]) % features)
                # Along a tie the mean of the two triangles is zero, however long the probe.
                symmetric = (hessian[a, b] + hessian[b, a]) / 2
                hessian[a, b] = symmetric + mean * (slides - MARGIN * (a == b))
        factor(hessian)
        return bool(hessian[count - 1, count - 1] > 0)

    def slide(self, o: Objective, j: int) -> None:
        """Shift a column as near to a mean of zero as the box allows."""
        theta, radius, mean, least, most = o.theta, o.domain.size, 0.0, math.inf, -math.inf
        for k in range(len(theta)):
            entry = theta[k, j]
            mean, least, most = mean + entry / len(theta), min(least, entry), max(most, entry)
        for k in range(len(theta)):
            theta[k, j] -= min(max(mean, most - radius), least + radius)
