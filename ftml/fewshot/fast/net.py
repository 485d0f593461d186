"""The written-out derivatives behind the interface of any other network."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ftml.fewshot.fast.convnet import ConvNet, Linear
from ftml.fewshot.functional import CPU_FLOATS, GPU_FLOATS, Mode, Net
from ftml.fewshot.transforms import for_one
from ftml.fewshot.weights import Named, Weights


class FastNet(Net):
    """Outputs can be differentiated once in the weights, and so can the loss's gradient.

    Any other derivative raises, and the run goes on in the next `Mode`.
    """

    mode = Mode.FAST
    kernels: ConvNet

    def __call__(self, weights: Named, x: Tensor) -> Tensor:
        return self._outputs(weights, x, True) if self._fast else super().__call__(weights, x)

    def features(self, weights: Named, x: Tensor) -> Tensor:
        return self._outputs(weights, x, False) if self._fast else super().features(weights, x)

    def loss_and_gradient(
        self, weights: Named, x: Tensor, y: Tensor, scale: float = 1.0
    ) -> tuple[Tensor, Weights]:
        if not self._fast or y.is_floating_point():
            return super().loss_and_gradient(weights, x, y, scale)
        kernel = _Gradient(self.kernels, self._keeps, scale / len(x))
        gradient, loss = for_one(kernel, self.weights(weights).flat, x, y)
        return loss, self.first.like(gradient)

    def width(self, inputs: int) -> int:
        if not self._fast:
            return super().width(inputs)
        floats = inputs * self._floats + 2 * len(self.first.flat)
        budget = CPU_FLOATS if self.device.type == "cpu" else GPU_FLOATS
        return max(1, budget * 4 // self.kernels.products.itemsize // floats)

    @property
    def traceable(self) -> bool:
        return self._fast and self.kernels.compiled

    @property
    def _fast(self) -> bool:
        return self.mode == Mode.FAST and not self.statistics

    @property
    def _keeps(self) -> bool:
        """Whether to keep a pass for its derivative. If not, that would have to repeat it."""
        return self.differentiating and torch.is_grad_enabled()

    def _outputs(self, weights: Named, x: Tensor, head: bool) -> Tensor:
        return for_one(_Outputs(self.kernels, self._keeps, head), self.weights(weights).flat, x)[0]


@dataclass
class _Pass:
    kernels: ConvNet
    keeps: bool
    setting: Any
    kept: tuple[int, Linear] | None = None

    def __call__(self, *tensors: Any) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def pullback(self, d: Tensor, *inputs: Tensor) -> tuple[Tensor]:
        if self.kept is None or self.kept[0] != len(d):
            self.keeps = True
            self(*inputs)
        assert self.kept
        (_, linear), self.kept = self.kept, None
        return (linear(d.contiguous()),)


class _Outputs(_Pass):
    def __call__(self, *tensors: Any) -> tuple[Tensor, ...]:
        theta, x = tensors
        outputs, pullback = self.kernels.outputs(theta.detach(), x, self.setting)
        self.kept = (len(x), pullback) if self.keeps else None
        return (outputs.detach(),)


class _Gradient(_Pass):
    def __call__(self, *tensors: Any) -> tuple[Tensor, ...]:
        theta, x, y = tensors
        if self.keeps:
            losses, gradient, hessian = self.kernels.curvature(theta.detach(), x, y, self.setting)
            self.kept = len(x), hessian
        else:
            losses, gradient = self.kernels.gradient(theta.detach(), x, y, self.setting)
        # As results of their own: the tape holds views of these, and autograd holds the tape.
        return gradient.detach(), losses.detach()
