"""Any `torch.nn.Module` as a network of the engine."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from ftml.errors import InputError
from ftml.fewshot.network import Hessian, Network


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


class ModuleNetwork(Network):
    """A private copy of a module, called for one learner at a time so that any layer works.

    Frozen parameters stay as they are. So do buffers: each call gets a copy of them, or one task
    could leave something behind for the next.
    """

    def __init__(
        self, module: nn.Module, ways: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.module, self.ways = copy.deepcopy(module).to(device, dtype), ways
        torch.func.replace_all_batch_norm_modules_(self.module)
        learned = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        if not learned:
            raise InputError("module", "has no parameter to learn")
        self.shapes = {name: tuple(parameter.shape) for name, parameter in learned.items()}
        self.phi = self.flatten(learned).detach()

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
        # Fused attention, and cuDNN's recurrent layers, have no second derivative.
        with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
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
        self.module.train(noise is not None)
        outputs = []
        with seeded(noise or 0, theta.device):
            for parameters, batch in zip(theta, inputs, strict=True):
                buffers = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
                output = functional_call(self.module, (self.unflatten(parameters), buffers), batch)
                if not isinstance(output, Tensor) or output.shape != (len(batch), self.ways):
                    found = list(output.shape) if isinstance(output, Tensor) else type(output)
                    cause = f"must return logits of shape {[len(batch), self.ways]}, not {found}"
                    raise InputError("module", cause)
                outputs.append(output)
        return torch.stack(outputs)
