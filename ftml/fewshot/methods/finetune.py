"""The baseline of transfer learning: train on all the data, then fit a head to each task."""

from dataclasses import replace
from typing import ClassVar, Literal

from ftml.components import Positive
from ftml.fewshot.episodes import Protocol
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import Batch, Defaults, FinalRate, MetaBatch, Schedule, Supply
from ftml.fewshot.methods.anil import HeadOnly
from ftml.fewshot.methods.descent import USUAL_TEST_STEPS
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Task
from ftml.fewshot.weights import Weights


class Finetune(HeadOnly):
    """Ordinary training, after which each task fits only a head to the frozen features.

    Pictures are classified among all the training classes, and a task's head starts at zero. Other
    tasks share their outputs, so their rows are pooled, and the head starts as it was trained.
    Chen, Liu, Kira, Wang and Huang call it Baseline (A Closer Look at Few-Shot Classification,
    2019).

    Args:
        train_batch: The examples in a training step.
        inner_lr: The head's rate, which is divided by 1 plus the features' mean squared norm.
        meta_lr: The rate of Adam in training. It falls linearly to `meta_lr_final`.

    Example:
        >>> import ftml
        >>> method = {"type": "finetune", "meta_iterations": 2}
        >>> spec = {"kind": "fewshot", "data": {"sinusoid": {}}, "methods": [method]}
        >>> runs = ftml.run(spec | {"evaluate": {"episodes": 2, "steps": 2}}).runs("finetune")
        >>> runs.outcomes[0].metrics["test_mse"] > 0
        True
    """

    type: Literal["finetune"]
    training_statistics = True
    train_batch: Batch = 64
    """Examples in a training step: pictures of as many classes, or rows of one task."""
    inner_lr: Positive = 1.0
    """The head's rate, times the features' mean squared norm, so that it suits any network."""
    meta_batch: MetaBatch = 1
    meta_lr: Positive = 0.003
    meta_lr_final: FinalRate | None = 0.0
    defaults: ClassVar[Defaults] = {
        "sinusoid": {"meta_batch": 16, "train_batch": 10, "inner_lr": 0.5},
        "table": {"meta_batch": 16, "train_batch": 10, "inner_lr": 0.01, "meta_lr": 0.001},
    }

    def start(self, net: Net, phi: Weights) -> State:
        if not net.classes:
            return {"phi": phi}
        # Only the head's last layer: through two layers of zeros no gradient passes.
        last = [name.rpartition(".")[0] for name in net.head[-1:]]
        names = [f"{layer}.{part}".lstrip(".") for layer in last for part in ("weight", "bias")]
        blank = {name: torch.zeros_like(phi[name]) for name in names if name in phi}
        classifier = phi.flat.new_zeros(net.classes, net.count_features())
        return {"phi": net.weights(phi | blank), "_classifier": classifier}

    def learned(self, state: State) -> State:
        return {name: state[name] for name in ("phi", "_classifier") if name in state}

    def objective(self, net: Net, state: State, task: Task) -> Tensor:
        x, y = task.support.x, task.support.y
        if "_classifier" not in state:
            return net.loss(net(state["phi"], x), y)
        return net.loss(net.features(state["phi"], x) @ state["_classifier"].T, task.classes[y])

    def rate(self, features: Tensor) -> Tensor:
        return self.inner_lr / (1 + features.square().sum(1).mean())

    def schedule(self, data: Supply) -> Schedule:
        ways = min(self.train_batch, data.classes)
        shots = self.train_shots or max(1, min(self.train_batch // ways, data.available))
        training = Protocol(ways, shots, 0, 0, ways * shots)
        return replace(super().schedule(data), training=training, test_steps=USUAL_TEST_STEPS)
