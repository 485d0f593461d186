"""What a stack of tasks [seeds, K, tasks, ...] says of φ, once each θ_t is integrated out.

With V = I + X Λ Xᵀ, a task's information about φ is S = XᵀV⁻¹X, and it pulls φ by XᵀV⁻¹(z − Xφ).
"""

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.methods.auto.matrices import Matrices, gram, plus_diagonal, stacked


class RowEvidence:
    """From each task's rows (X, z). `products` is the sum of (X, z)ᵀ V⁻¹ (X, z)."""

    def __init__(self, tasks: Array, spread: Array, matrices: Matrices) -> None:
        x = np.ascontiguousarray(tasks[..., :-1])
        root = matrices.root(plus_diagonal((stacked(x, 1) @ spread).reshape(x.shape) @ x.mT, 1))
        self.whitened = np.matmul(root.mT, tasks, order="C")
        self.products = gram(stacked(self.whitened, 2))

    def against(self, phi: Array, root: Array) -> tuple[Array, Array]:
        """Every pull [seeds, n, d], and Σ S D S, where D = `root` `root`ᵀ is φ's covariance."""
        x, z = self.whitened[..., :-1], self.whitened[..., -1:]
        pulls = (z - (stacked(x, 2) @ phi[..., None]).reshape(z.shape)).mT @ x
        overlaps = gram((stacked(x, 2) @ root).reshape(x.shape).mT)
        return stacked(pulls, 1), stacked(x, 1).mT @ stacked(overlaps @ x, 1)


class GramEvidence:
    """The same from each task's (X, z)ᵀ(X, z), which takes less work unless tasks are short.

    S = Λ⁻¹ (Λ − M) Λ⁻¹, where M = (Λ⁻¹ + XᵀX)⁻¹ is θ_t's covariance. The difference loses digits
    where the noise is tiny, so this does not suit a regression.
    """

    def __init__(self, tasks: Array, spread: Array, matrices: Matrices) -> None:
        padded, precision = np.zeros((2, len(tasks), 1, 1, *tasks.shape[3:]))
        padded[:, 0, 0, :-1, :-1], precision[:, 0, 0, :-1, :-1] = spread, matrices.inverse(spread)
        self.gains = matrices.sweep(np.add(tasks, precision, order="C"))
        self.gains += padded
        precision[..., -1, -1], self.precision = 1, precision[:, 0]
        self.products = self.precision @ self.gains.sum(2) @ self.precision

    def against(self, phi: Array, root: Array) -> tuple[Array, Array]:
        left, precision = np.zeros_like(self.products), self.precision[:, 0, :-1, :-1]
        left[..., :-1, :-1], left[..., -1, :-1], left[..., -1, -1] = root.mT, -phi, 1
        both = left @ self.precision @ stacked(self.gains, 2).mT
        both = both.reshape(*left.shape[:3], *self.gains.shape[2:4])
        absorbed = gram(stacked(both[:, :, :-1], 2)).sum(1)[:, :-1, :-1]
        return stacked(both[:, :, -1, :, :-1], 1) @ precision, precision @ absorbed @ precision
