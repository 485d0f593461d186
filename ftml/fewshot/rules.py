"""The rules by which φ and η follow the tasks, for networks.

Each is a pure function of tensors. Those over several tasks take the task axis second, after an
axis of independent runs, and return the value after each task.
"""

from ftml.convex.methods.fmrl import TIE
from ftml.fewshot.lazy import Tensor, torch


def step_size(guess: Tensor, lipschitz: Tensor | float, rows: Tensor | float) -> Tensor:
    """η = D / (G √m)."""
    return guess / (
        lipschitz * torch.as_tensor(rows, dtype=guess.dtype, device=guess.device).sqrt()
    )


def running_mean(phi: Tensor, weight: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """φ ← φ + (w_t / Σ_{s≤t} w_s)(u_t − φ), which is the weighted mean of the targets so far.

    phi [runs, ...] is the mean of earlier targets of total weight [runs]; targets are
    [runs, tasks, ...] and weights [runs, tasks].
    """
    spread = (...,) + (None,) * (phi.dim() - 1)
    total = weight[:, None] + weights.cumsum(1)
    moves = (targets - phi[:, None]).mul_(weights[spread]).cumsum_(1)
    return torch.addcdiv(phi[:, None], moves, total[spread], out=moves)


def exceeds(distance: Tensor, guess: Tensor) -> Tensor:
    return distance > guess * TIE


def aruba_rate(displacement: Tensor, gradient: Tensor) -> Tensor:
    """η = √(b / g), from the sums that `aruba_increments` feeds, entry by entry or in total."""
    return (displacement / gradient).sqrt()


def aruba_increments(
    move: Tensor, squared_gradients: Tensor, task: Tensor | int, epsilon: float, zeta: float
) -> tuple[Tensor, Tensor]:
    """What task t = 1, 2, … adds to b and g, which start at ε² and ζ²; `move` is u_t − φ_t.

    Khodak, Balcan and Talwalkar, Adaptive Gradient-Based Meta-Learning Methods (2019), with p = 1.
    """
    return move.square() / 2 + epsilon**2 / (task + 1), squared_gradients + zeta**2 / (task + 1)
