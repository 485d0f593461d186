"""Whether an optimum of a smooth loss on a box leaves no hard tie to break.

Every optimum has the same gradient, so an entry with a gradient is on the same face in all of them.
The optimum is unique if the loss curves in every direction of the other, free, entries.
"""

import numpy as np

from ftml.convex.arithmetic import dot
from ftml.convex.solvers.barrier import factor
from ftml.convex.solvers.objective import Objective, Solver

# The least curvature that counts, as a share of the mean.
MARGIN = 1e-5


class Untied(Solver):
    def solve(self, o: Objective) -> bool:
        theta, radius, (outputs, features) = o.theta, o.domain.size, o.theta.shape
        free, slides = [], [o.loss.shifts] * features
        for k in range(outputs):
            for j in range(features):
                if abs(o.gradient[k, j]) * radius <= 1e-7 * o.scale:
                    free.append((k, j))
                else:
                    slides[j] = False
        if not free:
            return True

        matrix, curvature = np.zeros((len(free), len(free))), np.empty((outputs, outputs))
        mean = 0.0
        for i in range(o.rows):
            x = o.x[i]
            o.evaluate(theta, i)
            o.loss.curvature(o.block_work[0, 0], o.y[i], curvature)
            mean += np.trace(curvature) * dot(x, x) / theta.size
            for a, (k, j) in enumerate(free):
                for b in range(a + 1):
                    matrix[a, b] += curvature[k, free[b][0]] * x[j] * x[free[b][1]]
        for a, (_, j) in enumerate(free):
            # A free column of θ can slide. That tie is broken below, so it is given a curvature.
            for b in range(a + 1):
                matrix[a, b] += mean * (slides[j] and j == free[b][1]) - MARGIN * mean * (a == b)
                matrix[b, a] = matrix[a, b]

        for j in range(features):
            if slides[j]:
                column = theta[:, j]
                shift = min(max(column.mean(), column.max() - radius), column.min() + radius)
                for k in range(outputs):
                    theta[k, j] -= shift
        return bool(factor(matrix)[0, 0] > 0)
