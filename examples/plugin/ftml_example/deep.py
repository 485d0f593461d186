"""A deep method and a network. Importing this module does not import torch."""

from typing import Annotated, Literal

from pydantic import Field

from ftml.fewshot import MetaLearner, Network, torch


class Ridge(MetaLearner):
    """Ridge regression from the network's features to the labels, solved for each task.

    The features, the penalty and the scale of the logits are learned through the solution, after
    Bertinetto et al., Meta-Learning with Differentiable Closed-Form Solvers (2019).
    """

    type: Literal["ridge"]
    penalty: Annotated[float, Field(gt=0)] = 0.3
    """λ at the start."""

    def start(self, net, phi):
        logs = torch.tensor([self.penalty, 10.0], dtype=net.dtype).log()
        return {"phi": phi, "log_penalty": logs[0], "log_scale": logs[1]}

    def adapt(self, net, state, support):
        z = self.embed(net, state["phi"], support.x)
        targets = torch.nn.functional.one_hot(support.y, support.ways).to(z)
        gram = z @ z.T + state["log_penalty"].exp() * torch.eye(len(z))
        return state["phi"], state["log_scale"].exp() * z.T @ torch.linalg.solve(gram, targets)

    def predict(self, net, adapted, x):
        phi, weights = adapted
        return self.embed(net, phi, x) @ weights

    def update(self, net, state, tasks, done):
        state, curves = super().update(net, state, tasks, done)
        return state, curves | {"penalty": state["log_penalty"].exp()}

    def embed(self, net, phi, x):
        return torch.nn.functional.normalize(net.features(phi, x))


class Residual(Network):
    """Blocks of a stride-2 convolution and a residual one, then a linear head."""

    type: Literal["residual"]
    width: Annotated[int, Field(ge=1, le=512)] = 24
    blocks: Annotated[int, Field(ge=1, le=6)] = 3

    def build(self, inputs, outputs):
        nn, channels = torch.nn, inputs[0]

        class Skip(nn.Sequential):
            def forward(self, x):
                return x + super().forward(x)

        def convolve(channels, stride):
            convolution = nn.Conv2d(channels, self.width, 3, stride, padding=1, bias=False)
            return convolution, nn.BatchNorm2d(self.width), nn.ReLU()

        layers = []
        for _ in range(self.blocks):
            layers += [*convolve(channels, 2), Skip(*convolve(self.width, 1))]
            channels = self.width
        return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(outputs))
