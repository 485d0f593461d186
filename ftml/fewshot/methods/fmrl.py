"""Follow-the-Meta-Regularized-Leader for networks.

A meta-batch's tasks start from one φ and D, so D grows at most once for all of them. With one task
to a batch and no limit to its memory this is the convex `fli_last`, on an unbounded domain.
"""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from ftml.components import Positive
from ftml.convex.methods.fmrl import TIE
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import torch
from ftml.fewshot.method import Defaults, Update
from ftml.fewshot.methods.descent import Descent, LastIterate
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Support, Task, Tasks
from ftml.fewshot.weights import Weights


class DeepFmrl(LastIterate):
    """FMRL's last-iterate algorithm: φ is a running mean of the weights at which tasks ended.

    A task descends from φ at the rate

        η = D / (G √inner_steps)

    and D grows whenever a task ends farther than D from φ (Khodak, Balcan and Talwalkar, Provable
    Guarantees for Gradient-Based Meta-Learning, 2019). The guarantees do not cover a network.

    Args:
        guess: The first D.
        growth: The factor by which D grows.
        lipschitz: G. By default it is the largest gradient norm so far.
        memory: The past weighs as at most this many tasks in the mean. None is the paper's rule.

    Example:
        >>> import ftml
        >>> method = {"type": "fmrl", "meta_iterations": 2}
        >>> spec = {"kind": "fewshot", "data": {"sinusoid": {}}, "methods": [method]}
        >>> runs = ftml.run(spec | {"evaluate": {"episodes": 2, "steps": 2}}).runs("fmrl")
        >>> runs.outcomes[0].metrics["test_mse"] > 0
        True
    """

    type: Literal["fmrl"]
    guess: Positive = 10.0
    """D_1, the first guess at how far a task's last iterate lies from φ."""
    growth: Annotated[float, Field(ge=1, le=1e3)] = 2.0
    lipschitz: Positive | None = None
    """G. Default: the largest gradient norm so far."""
    memory: Annotated[int, Field(ge=1, le=10**10)] | None = 5
    """The past weighs as at most this many tasks. Null is the paper's rule: the mean of all."""
    defaults: ClassVar[Defaults] = {"sinusoid": {"guess": 1.0}, "table": {"guess": 0.3}}

    def start(self, net: Net, phi: Weights) -> State:
        known = {"guess": self.guess} | ({"lipschitz": self.lipschitz} if self.lipschitz else {})
        return {"phi": phi} | {name: phi.flat.new_full((), value) for name, value in known.items()}

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        theta, total, largest = state["phi"], 0.0, torch.zeros_like(state["guess"])
        # Until a gradient has been seen there is no G, and the steps only measure it.
        bound = state.get("lipschitz", largest)
        rate = torch.where(bound > 0, state["guess"] / (bound * math.sqrt(self.inner_steps)), 0)
        for x, y in support.batches():
            loss, gradient = self.slope(net, theta, state["phi"], x, y)
            theta, largest = theta.step(gradient, rate), largest.maximum(gradient.norm())
            total = total + loss  # type: ignore[assignment]
        return Descent(theta, support, total, largest=largest)

    def update(self, net: Net, state: State, tasks: Tasks, done: int) -> Update:
        phi, guess = state["phi"], state["guess"]

        def solve(task: Task) -> tuple[Any, ...]:
            theta = self.descend(net, state, task.support)
            return theta - phi, theta.seen["largest"], theta.loss

        if "lipschitz" not in state:
            state = state | {"lipschitz": tasks.map(solve)[1].max()}
        moves, norms, losses = tasks.map(solve)
        guess = torch.where(moves.norm().max() > guess * TIE, guess * self.growth, guess)
        past = (torch.zeros_like(guess) + done * len(tasks)).clamp(max=self.memory or math.inf)
        after = {"phi": phi + phi.like(moves.flat.sum(0)) / (past + len(tasks)), "guess": guess}
        if self.lipschitz is None:
            after["lipschitz"] = state["lipschitz"].maximum(norms.max())
        return state | after, {"train_loss": losses.mean(), "guess": guess}
