"""ANIL, for "almost no inner loop", and the base of the methods that adapt only the head."""

from dataclasses import replace
from typing import Any, Literal

from ftml.components import Positive
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import Tensor
from ftml.fewshot.method import InnerSteps, MetaBatch, MetaLearner, Schedule, Supply, TestSteps
from ftml.fewshot.methods.maml import ROW_DEFAULTS
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Support


class HeadOnly(MetaLearner):
    """Descent on the head, over features that are computed once."""

    inner_lr: Positive
    test_steps: TestSteps | None = None
    """Adaptation steps at test, in place of `evaluate.steps`."""

    def rate(self, features: Tensor) -> Tensor | float:
        return self.inner_lr

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        phi = state["phi"]
        features, head = net.features(phi, support.x), {name: phi[name] for name in net.head}
        rate = self.rate(features)
        for z, y in support.batches(features):
            _, gradient = net.differentiate(
                lambda at, z=z, y=y: net.loss(net.apply_head(at, z), y),  # type: ignore[misc]
                head,
            )
            head = {name: weight - rate * gradient[name] for name, weight in head.items()}
        return phi, head

    def predict(self, net: Net, adapted: Any, x: Tensor) -> Tensor:
        phi, head = adapted
        return net.apply_head(head, net.features(phi, x))

    def schedule(self, data: Supply) -> Schedule:
        return replace(super().schedule(data), second_order=False, descends=False)


class Anil(HeadOnly):
    """ANIL: MAML in which only the head adapts, while the rest is learned across tasks.

    With φ split into a body b and a head h, and S and Q the losses of the support set and queries,
    Adam lowers

        Q(b, h − inner_lr · ∇ₕS(b, h))

    (Raghu, Raghu, Bengio and Vinyals, Rapid Learning or Feature Reuse?, 2020). It also has the
    settings of every `MetaLearner`.

    Args:
        inner_lr: The rate of the head's descent.
        inner_steps: Its steps in a training task.

    Example:
        >>> import ftml
        >>> method = {"type": "anil", "meta_iterations": 2}
        >>> spec = {"kind": "fewshot", "data": {"sinusoid": {}}, "methods": [method]}
        >>> runs = ftml.run(spec | {"evaluate": {"episodes": 2, "steps": 2}}).runs("anil")
        >>> runs.outcomes[0].metrics["test_mse"] > 0
        True
    """

    type: Literal["anil"]
    inner_steps: InnerSteps = 1
    inner_lr: Positive = 0.4
    meta_batch: MetaBatch = 32
    defaults = ROW_DEFAULTS
