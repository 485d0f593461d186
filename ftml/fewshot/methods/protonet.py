"""Prototypical networks, which learn features in which each class is near its own mean."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from ftml.components import Positive
from ftml.errors import InputError
from ftml.fewshot.episodes import Protocol
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import (
    Defaults,
    FinalRate,
    Iterations,
    MetaBatch,
    MetaLearner,
    Schedule,
    Supply,
    Ways,
)
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Support

USUAL_TRAIN_WAYS = 60
ABSENT = 30.0
"""How far the logit of a class with no example lies below the others."""


class Protonet(MetaLearner):
    """A class is the mean of its examples' features, and a query goes to the nearest mean.

    With f the features and cₖ their mean over the support examples of class k, the logits are

        −‖f(x) − cₖ‖² / temperature

    and Adam lowers their cross-entropy (Snell, Swersky and Zemel, Prototypical Networks for
    Few-Shot Learning, 2017). It also has the settings of every `MetaLearner`.

    Args:
        train_ways: The classes in a training task. More than at test make the features better.
        temperature: What the squared distances are divided by.

    Example:
        >>> import torch
        >>> from ftml.fewshot.library import Classes, meta_train
        >>> labels = torch.arange(10).repeat(3)
        >>> classes = Classes.of(torch.eye(10)[labels], labels)
        >>> module = torch.nn.Sequential(torch.nn.Linear(10, 8), torch.nn.Linear(8, 2))
        >>> method = {"type": "protonet", "meta_iterations": 2}
        >>> spec = {"data": {"ways": 2}, "methods": [method], "evaluate": {"episodes": 2}}
        >>> (run,) = meta_train(spec, classes, module)
        >>> run.metrics["test_accuracy"]
        1.0
    """

    type: Literal["protonet"]
    training_statistics = True
    train_ways: Ways | None = None
    """Classes of pictures in a training task. Default: 60 if there are, and at least `ways`."""
    temperature: Positive = 8.0
    """Squared distances are divided by this."""
    meta_batch: MetaBatch = 1
    meta_iterations: Iterations = 1_500
    meta_lr: Positive = 0.005
    meta_lr_final: FinalRate | None = 0.0
    defaults: ClassVar[Defaults] = {
        "table": {"meta_batch": 16, "train_queries": 10, "meta_iterations": 1_000}
    }

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        z = net.features(state["phi"], support.x)
        members = (support.y == torch.arange(support.ways, device=z.device)[:, None]).to(z.dtype)
        counts = members.sum(1)
        return state["phi"], members @ z / counts.clamp(min=1)[:, None], counts > 0

    def predict(self, net: Net, adapted: Any, x: Tensor) -> Tensor:
        phi, prototypes, present = adapted
        # −‖z − c‖², but for ‖z‖², which is the same for every class.
        nearness = 2 * net.features(phi, x) @ prototypes.T - prototypes.square().sum(1)
        logits: Tensor = nearness / self.temperature
        return logits.where(present, logits.detach().amin(1, keepdim=True) - ABSENT)

    def schedule(self, data: Supply) -> Schedule:
        if data.regresses:
            raise InputError("type", "`protonet` needs classes, and these tasks have numbers")
        usual = super().schedule(data)
        assert usual.training
        ways = self.train_ways or max(data.ways, min(USUAL_TRAIN_WAYS, data.classes))
        ways, shots = ways if data.kind == "pictures" else 1, usual.training.shots
        training = Protocol(ways, shots, usual.training.queries, 0, ways * shots)
        return replace(usual, training=training, test_steps=0, second_order=False, descends=False)
