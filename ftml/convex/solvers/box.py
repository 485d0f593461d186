"""Whether an optimum of a smooth loss on a box leaves no hard tie to break.

Every optimum has the same gradient, so an entry with a gradient is on the same face in all of them.
The optimum is unique if the loss curves in every direction of the other, free, entries.
"""

import numpy as np

from ftml.convex.arithmetic import dot, scores
from ftml.convex.solvers.barrier import factor
from ftml.convex.solvers.objective import Objective, Solver

# The least curvature that counts, as a share of the mean.
MARGIN = 1e-5


class Untied(Solver):
    """Given an optimum, it succeeds if that is unique once its free columns have the least norm."""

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

        curvatures, columns = np.empty((outputs, outputs, o.rows)), np.empty((features, o.rows))
        curvature, weighted, mean = np.empty((outputs, outputs)), np.empty(o.rows), 0.0
        for i in range(o.rows):
            scores(o.row_work[0], theta, o.x[i])
            o.loss.curvature(o.row_work[0], o.y[i], curvature)
            mean += np.trace(curvature) * dot(o.x[i], o.x[i]) / theta.size
            for k in range(outputs):
                for other in range(outputs):
                    curvatures[k, other, i] = curvature[k, other]
            for j in range(features):
                columns[j, i] = o.x[i, j]
        matrix = np.empty((len(free), len(free)))
        for a, (k, j) in enumerate(free):
            for b, (other, column) in enumerate(free):
                if b > a:
                    break
                if b == 0 or other != free[b - 1][0]:
                    for i in range(o.rows):
                        weighted[i] = curvatures[k, other, i] * columns[j, i]
                # A free column of θ can slide. That tie is broken below, so it gets a curvature.
                added = mean * ((slides[j] and j == column) - MARGIN * (a == b))
                matrix[a, b] = matrix[b, a] = dot(weighted, columns[column]) + added

        for j in range(features):
            if slides[j]:
                own = theta[:, j]
                shift = min(max(own.mean(), own.max() - radius), own.min() + radius)
                for k in range(outputs):
                    theta[k, j] -= shift
        return bool(factor(matrix)[0, 0] > 0)
