"""Meta-SGD.

Li, Zhou, Chen and Li, Meta-SGD: Learning to Learn Quickly for Few-Shot Learning (2017).
"""

from typing import Any, Literal

from ftml.components import Positive
from ftml.fewshot.functional import Net
from ftml.fewshot.method import InnerSteps, MetaBatch, MetaLearner
from ftml.fewshot.methods.descent import Descending
from ftml.fewshot.methods.maml import ROW_DEFAULTS
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Support
from ftml.fewshot.weights import Weights


class MetaSgd(MetaLearner, Descending):
    """MAML that also learns a rate for each parameter, of either sign."""

    type: Literal["meta_sgd"]
    inner_steps: InnerSteps = 1
    inner_lr: Positive = 0.4
    """Every parameter's first rate."""
    meta_batch: MetaBatch = 32
    defaults = ROW_DEFAULTS

    def start(self, net: Net, phi: Weights) -> State:
        return {"phi": phi, "rate": phi * 0 + self.inner_lr}

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        theta = state["phi"]
        for x, y in support.batches():
            _, gradient = self.slope(net, theta, state["phi"], x, y)
            theta = theta.step(gradient, state["rate"])
        return theta
