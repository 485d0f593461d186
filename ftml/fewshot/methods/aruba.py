"""ARUBA for networks, which learns a rate for each parameter from how far it tends to move."""

from typing import Any, ClassVar, Literal

from ftml.components import Positive
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import torch
from ftml.fewshot.method import Defaults, Update
from ftml.fewshot.methods.descent import Descent, Interpolating
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Support, Task, Tasks
from ftml.fewshot.weights import Weights


class DeepAruba(Interpolating):
    """ARUBA: Reptile's φ, with a learned rate for each parameter.

    A task descends from φ to θ at the rates √(b / g). After task t, entry by entry,

        b ← b + ½ (θ − φ)² + ε² / (t + 1), and g ← g + Σ gradient² + ζ² / (t + 1)

    from b = ε² and g = ζ² (Khodak, Balcan and Talwalkar, Adaptive Gradient-Based Meta-Learning
    Methods, 2019, with p = 1).

    Args:
        inner_lr: ε/ζ, which is every parameter's first rate.
        zeta: ζ. The larger it is, the longer the rates stay near `inner_lr`.
        meta_lr: The first step of φ towards the mean θ. It falls linearly to `meta_lr_final`.

    Example:
        >>> import ftml
        >>> method = {"type": "aruba", "meta_iterations": 2}
        >>> spec = {"kind": "fewshot", "data": {"sinusoid": {}}, "methods": [method]}
        >>> runs = ftml.run(spec | {"evaluate": {"episodes": 2, "steps": 2}}).runs("aruba")
        >>> runs.outcomes[0].metrics["test_mse"] > 0
        True
    """

    type: Literal["aruba"]
    inner_lr: Positive = 0.03
    """ε/ζ: every parameter's first rate."""
    zeta: Positive = 10.0
    """ζ: the larger it is, the longer the rates stay near `inner_lr`."""
    defaults: ClassVar[Defaults] = {
        "sinusoid": {"inner_lr": 0.001, "zeta": 100.0},
        "table": {"inner_lr": 0.003},
    }

    def start(self, net: Net, phi: Weights) -> State:
        """The sums run over all tasks, so they are kept in float64."""
        ones = phi.like(torch.ones_like(phi.flat, dtype=torch.float64))
        return self.state_of(phi, ones * (self.inner_lr * self.zeta) ** 2, ones * self.zeta**2)

    @staticmethod
    def state_of(phi: Weights, b: Weights, g: Weights) -> State:
        rate = phi.like((b / g).flat.sqrt().to(phi.flat.dtype))
        return {"phi": phi, "rate": rate, "_b": b, "_g": g}

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        theta, squares, total = state["phi"], state["phi"] * 0, 0.0
        for x, y in support.batches():
            loss, gradient = self.slope(net, theta, state["phi"], x, y)
            theta = theta.step(gradient, state["rate"])
            squares = squares + gradient * gradient
            total = total + loss  # type: ignore[assignment]
        return Descent(theta, support, total, squares=squares)

    def update(self, net: Net, state: State, tasks: Tasks, done: int) -> Update:
        phi, count = state["phi"], len(tasks)

        def solve(task: Task) -> tuple[Any, ...]:
            theta = self.descend(net, state, task.support)
            return net.weights(theta), (theta - phi) ** 2, theta.seen["squares"], theta.loss

        theta, moves, squares, loss = tasks.mean(solve)
        # Task t = 1, 2, … also adds ε²/(t + 1) to b, and ζ²/(t + 1) to g.
        t = done * count + torch.arange(1, count + 1, dtype=torch.float64, device=net.device)
        floor = self.zeta**2 * (1 / (t + 1)).sum()
        b = state["_b"] + moves * (count / 2) + self.inner_lr**2 * floor
        g = state["_g"] + squares * count + floor
        return state | self.state_of(self.interpolated(phi, theta, done), b, g), {
            "train_loss": loss
        }
