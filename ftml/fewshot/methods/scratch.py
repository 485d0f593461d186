"""The baseline that learns nothing across tasks."""

from typing import ClassVar, Literal

from ftml.fewshot.method import Defaults, Schedule, Supply
from ftml.fewshot.methods.descent import USUAL_TEST_STEPS, Optimising


class Scratch(Optimising):
    """No meta-training: each test episode is learned from a random network.

    Args:
        optimiser: `adam` with β₁ = 0, or `sgd`. Both take the summed loss.
        inner_lr: That optimiser's rate.

    Example:
        >>> import ftml
        >>> method = {"type": "scratch", "inner_lr": 0.01}
        >>> spec = {"kind": "fewshot", "data": {"sinusoid": {}}, "methods": [method]}
        >>> runs = ftml.run(spec | {"evaluate": {"episodes": 2, "steps": 2}}).runs("scratch")
        >>> runs.outcomes[0].metrics["test_mse"] > 0
        True
    """

    type: Literal["scratch"]
    defaults: ClassVar[Defaults] = {"sinusoid": {"inner_lr": 0.01}}

    def schedule(self, data: Supply) -> Schedule:
        return Schedule(USUAL_TEST_STEPS, data.ways * data.shots)
