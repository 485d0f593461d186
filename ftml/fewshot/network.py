"""What a network is, and how a method calls it."""

import copy
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import NamedTuple

from ftml.components import Component
from ftml.errors import InputError
from ftml.fewshot.lazy import Tensor, torch

Weights = dict[str, Tensor]
"""A module's learned parameters, under their names in the module."""


class Footprint(NamedTuple):
    """Rough sizes, from which a spec is admitted and its batches are planned."""

    parameters: int
    floats: int
    """What a backward pass keeps for one input."""
    multiplications: int
    """For one input, forwards and backwards."""


class Network(Component):
    """A recipe for a `torch.nn.Module`. Its fields are its settings."""

    role = "network"

    def build(self, inputs: tuple[int, ...], outputs: int) -> "torch.nn.Module":
        """A fresh module from `[n, *inputs]` to `[n, outputs]`. The run has seeded torch."""
        raise NotImplementedError(f"the network {self.type!r} must define `build`")

    def footprint(self, inputs: tuple[int, ...], outputs: int) -> Footprint:
        """Worked out without torch. The default is about that of the standard networks."""
        return Footprint(100_000, 100 * math.prod(inputs), 10_000 * math.prod(inputs))


class Net:
    """A private copy of a module, as a function of its weights. No call changes it.

    Frozen parameters stay as they are. So do buffers and inputs: each call gets copies, or one task
    could leave something behind for the next. Batch norm always uses the batch's statistics.
    """

    def __init__(
        self, module: "torch.nn.Module", ways: int, device: "torch.device", dtype: "torch.dtype"
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError("network", f"must be a torch.nn.Module, not {type(module).__name__}")
        self.module = copy.deepcopy(module).to(device, dtype).eval()
        self.ways, self.device, self.dtype = ways, device, dtype
        torch.func.replace_all_batch_norm_modules_(self.module)
        parameters = dict(self.module.named_parameters())
        # These share their memory with the module's own parameters.
        self.first: Weights = {
            name: p.detach() for name, p in parameters.items() if p.requires_grad
        }
        frozen = {name: p for name, p in parameters.items() if not p.requires_grad}
        self.fixed: dict[str, Tensor] = {**frozen, **dict(self.module.named_buffers())}
        self._meta_training = False
        if not self.first:
            raise InputError("network", "has no parameter to learn")

    def __call__(self, weights: Weights, x: Tensor) -> Tensor:
        """Logits, `[n, ways]`."""
        if odd := sorted(weights.keys() ^ self.first.keys()):
            raise ValueError(f"the weights must have exactly the names of φ, and differ in {odd}")
        buffers = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        logits = torch.func.functional_call(self.module, (weights, buffers), x.clone())
        if not isinstance(logits, torch.Tensor) or logits.shape != (len(x), self.ways):
            found = list(logits.shape) if isinstance(logits, torch.Tensor) else type(logits)
            cause = f"must return logits of shape {[len(x), self.ways]}, not {found}"
            raise InputError("network", cause)
        return logits

    def features(self, weights: Weights, x: Tensor) -> Tensor:
        """What the head is given, `[n, features]`."""
        given: list[Tensor] = []
        with self._head.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
            self(weights, x)
        return given[-1].flatten(1)

    @property
    def head(self) -> list[str]:
        """The names of the head's weights."""
        own = set(self._head.parameters())
        return [n for n, p in self.module.named_parameters() if p in own and n in self.first]

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        """The mean cross-entropy."""
        return torch.nn.functional.cross_entropy(logits, y)

    def gradient(
        self, weights: Weights, x: Tensor, y: Tensor, names: Iterable[str] | None = None
    ) -> Weights:
        """Of the loss, in all the weights or those named. A meta-gradient passes through it."""
        again = self._meta_training and torch.is_grad_enabled()
        again = again and any(weight.requires_grad for weight in weights.values())
        with torch.enable_grad(), self.dropout(True):
            # A view is a node of its own, so no path through another of the weights is counted.
            point = {
                name: w.view_as(w) if (w := weights[name]).requires_grad else tracked(w)
                for name in (weights if names is None else names)
            }
            loss = self.loss(self(weights | point, x), y)
            parts = torch.autograd.grad(
                loss, [*point.values()], create_graph=again, materialize_grads=True
            )
        return dict(zip(point, parts, strict=True))

    @contextmanager
    def dropout(self, on: bool) -> Iterator[None]:
        """The module's training mode, for a while."""
        was = self.module.training
        self.module.train(on)
        try:
            yield
        finally:
            self.module.train(was)

    @contextmanager
    def meta_training(self) -> Iterator[None]:
        """Meanwhile gradients can be differentiated, and dropout is on."""
        with ExitStack() as stack:
            # Fused attention, and cuDNN's recurrent layers, have no second derivative.
            stack.enter_context(torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH))
            if any(isinstance(layer, torch.nn.RNNBase) for layer in self.module.modules()):
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            stack.enter_context(self.dropout(True))
            stack.callback(setattr, self, "_meta_training", self._meta_training)
            self._meta_training = True
            yield

    @cached_property
    def _head(self) -> "torch.nn.Module":
        linear = [layer for layer in self.module.modules() if isinstance(layer, torch.nn.Linear)]
        head = getattr(self.module, "head", linear[-1] if linear else None)
        if not isinstance(head, torch.nn.Module):
            cause = "has no head for this method: no layer is named `head`, and none is a Linear"
            raise InputError("network", cause)
        return head


def tracked(tensor: Tensor) -> Tensor:
    """The same numbers, as a variable to differentiate in if they are real."""
    return tensor.detach().requires_grad_(tensor.is_floating_point())
