"""Reptile, which moves φ towards the weights that ordinary training finds on each task."""

from typing import Any, ClassVar, Literal

from ftml.fewshot.adam import BETA2
from ftml.fewshot.functional import Net
from ftml.fewshot.method import Defaults, Update
from ftml.fewshot.methods.descent import Interpolating, Optimising
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Task, Tasks


class Reptile(Interpolating, Optimising):
    """Reptile: train on each task from φ, and move φ towards the mean of the results.

    With θ the weights after `inner_steps` on a task, and α the meta step,

        φ ← φ + α (mean θ − φ)

    (Nichol, Achiam and Schulman, On First-Order Meta-Learning Algorithms, 2018). The inner Adam's
    second moment is carried from task to task, and into the test.

    Args:
        optimiser: Within a task, `adam` with β₁ = 0, or `sgd`. Both take the summed loss.
        inner_lr: That optimiser's rate.
        inner_steps: Its steps in a training task.
        inner_batch: The examples in each of them.
        meta_lr: The first α, which falls linearly to `meta_lr_final`.

    Example:
        >>> import ftml
        >>> method = {"type": "reptile", "meta_iterations": 2}
        >>> spec = {"kind": "fewshot", "data": {"sinusoid": {}}, "methods": [method]}
        >>> runs = ftml.run(spec | {"evaluate": {"episodes": 2, "steps": 2}}).runs("reptile")
        >>> runs.outcomes[0].metrics["test_mse"] > 0
        True
    """

    type: Literal["reptile"]
    defaults: ClassVar[Defaults] = {"sinusoid": {"inner_lr": 0.01}}

    def update(self, net: Net, state: State, tasks: Tasks, done: int) -> Update:
        def solve(task: Task) -> dict[str, Any]:
            theta = self.descend(net, state, task.support)
            found = {
                "theta": net.weights(theta),
                "loss": theta.loss,
                "moment": theta.seen["moment"],
            }
            return {name: value for name, value in found.items() if value is not None}

        mean = tasks.mean(solve)
        after: State = {"phi": self.interpolated(state["phi"], mean["theta"], done)}
        if "moment" in mean:
            # The tasks ran side by side. Let the moment forget as if they had run in turn.
            kept, before = BETA2**self.inner_steps, state["moment"]
            pace = (1 - kept ** len(tasks)) / (1 - kept)
            pooled = before.lerp(before.like(mean["moment"]), pace)
            after["moment"] = before.like(pooled.flat.clamp(min=0))
            after["age"] = state["age"] + len(tasks) * self.inner_steps
        return state | after, {"train_loss": mean["loss"]}
