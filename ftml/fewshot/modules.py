"""Any `torch.nn.Module` as a network of the built-in methods, through autograd."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from ftml.fewshot.batched import BatchedNetwork, Hessian
from ftml.fewshot.network import Net, Network
from ftml.fewshot.networks.convnet import ConvNet
from ftml.fewshot.networks.convolutional import standard


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generator for a while, and leave it as it was."""
    devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        for gpu in devices:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


class ModuleNetwork(BatchedNetwork):
    """Calls the module for one learner at a time, so that any layer works."""

    def __init__(self, net: Net) -> None:
        self.net = net
        self.shapes = {name: tuple(parameter.shape) for name, parameter in net.first.items()}

    def logits(self, theta: Tensor, inputs: Tensor) -> Tensor:
        with torch.no_grad():
            return self._call(theta, inputs, None)

    def gradients(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, noise: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for step, batch in enumerate(zip(inputs, labels, strict=True)):
            yield self._gradient(theta.detach().requires_grad_(), *batch, noise + step)

    def curvature(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, noise: int
    ) -> tuple[Tensor, Hessian]:
        point = theta.detach().requires_grad_()
        with self.net.meta_training():
            _, gradient = self._gradient(point, inputs, labels, noise, twice=True)
        return gradient.detach(), lambda vector: torch.autograd.grad(gradient, point, vector)[0]

    def _gradient(
        self, point: Tensor, inputs: Tensor, labels: Tensor, noise: int, twice: bool = False
    ) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            logits = self._call(point, inputs, noise)
            losses = functional.cross_entropy(logits.mT, labels, reduction="none").sum(1)
            return losses.detach(), torch.autograd.grad(losses.sum(), point, create_graph=twice)[0]

    def _call(self, theta: Tensor, inputs: Tensor, noise: int | None) -> Tensor:
        """`noise` is None for prediction."""
        with seeded(noise or 0, theta.device), self.net.dropout(noise is not None):
            pairs = zip(theta, inputs, strict=True)
            return torch.stack([self.net(self.unflatten(own), batch) for own, batch in pairs])


def build(
    network: Network,
    inputs: tuple[int, ...],
    ways: int,
    seed: int,
    device: torch.device,
    dtype: torch.dtype,
) -> Net:
    """With the seed's first weights, which are the same under every method."""
    with seeded(seed, device):
        module = network.build(inputs, ways)
        if isinstance(module, nn.Module) and any(map(nn.parameter.is_lazy, module.parameters())):
            with torch.no_grad():
                module.eval()(torch.zeros(2, *inputs))
    net = Net(module, ways, device, dtype)
    if architecture := standard(network, inputs, ways):
        fast = ConvNet(architecture, dtype, device)
        net.module.load_state_dict(fast.export(fast.initial(seed)))
    return net
