"""A network's parameters: a mapping by name, and also one vector with arithmetic."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ftml.fewshot.lazy import Tensor, torch

Named = Mapping[str, Tensor]

FUSED_FROM = 16_384
"""With fewer parameters, a fused kernel saves no time."""


@dataclass(frozen=True)
class WeightLayout:
    """Where each parameter lies in the vector. Kernels may lie with their channels last."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    channels_last: bool

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of the last axis, each of the shape that the module gives it."""
        lead, named = flat.shape[:-1], {}
        sizes = [math.prod(shape) for _, shape in self.shapes]
        parts = torch.split(flat, sizes, -1)
        for (name, shape), part in zip(self.shapes, parts, strict=True):
            if self.channels_last and len(shape) == 4:
                part = part.view(*lead, shape[0], *shape[2:], shape[1]).movedim(-1, -3)
            elif len(shape) != 1:
                part = part.view((*lead, *shape))
            named[name] = part
        return named

    def join(self, named: Named) -> Tensor:
        if odd := sorted(named.keys() ^ dict(self.shapes).keys()):
            raise ValueError(f"the weights must have exactly the names of φ, and differ in {odd}")
        parts = (named[name] for name, _ in self.shapes)
        last = (p.movedim(1, 3) if self.channels_last and p.dim() == 4 else p for p in parts)
        return torch.cat([part.reshape(-1) for part in last])

    def fits(self, named: Named) -> bool:
        found = {name: tuple(value.shape) for name, value in named.items()}
        return found == dict(self.shapes) and len({v.dtype for v in named.values()}) == 1


class Weights(Mapping[str, Tensor]):
    """A number for each learned parameter: `weights[name]`, or all of them as `weights.flat`.

    Arithmetic is entry by entry, with other weights, numbers and tensors of one number. So a step
    of descent is `theta - rate * gradient`. `weights | {name: tensor}` gives a dict.

    Args:
        flat: All the numbers, as one vector.
        layout: Where each parameter lies in that.

    Example:
        >>> layout = WeightLayout((("weight", (1, 2)), ("bias", (1,))), channels_last=False)
        >>> phi = Weights(torch.tensor([1.0, 2.0, 3.0]), layout)
        >>> (phi - 0.5 * phi)["weight"]
        tensor([[0.5000, 1.0000]])
    """

    def __init__(self, flat: Tensor, layout: WeightLayout) -> None:
        self.flat, self.layout = flat, layout
        self._views: dict[object, dict[str, Tensor]] = {}

    def like(self, flat: Tensor) -> "Weights":
        """Other numbers under the same names."""
        return Weights(flat, self.layout)

    def step(self, gradient: "Weights", rate: "Weights | Tensor | float") -> "Weights":
        """`self - rate * gradient`, in one pass if that pays."""
        if self.flat.shape[-1] < FUSED_FROM:
            return self + gradient * -rate  # A difference's derivative would take a pass more.
        if isinstance(rate, float | int):
            return self.like(self.flat.sub(gradient.flat, alpha=rate))
        return self.like(self.flat.addcmul(self._operand(rate), gradient.flat, value=-1))

    def lerp(self, end: "Weights", share: Tensor | float) -> "Weights":
        """The point that is `share` of the way from these weights to `end`."""
        return self + (end - self) * share

    def norm(self) -> Tensor:
        """The Euclidean norm of all the entries."""
        norm: Tensor = torch.linalg.vector_norm(self.flat, dim=-1)
        return norm

    def __getitem__(self, name: str) -> Tensor:
        # Views that were made while no gradient was recorded would cut a later one off.
        recording = torch.is_grad_enabled(), torch._C._functorch.maybe_current_level()
        if recording not in self._views:
            self._views[recording] = self.layout.split(self.flat)
        return self._views[recording][name]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self.layout.shapes)

    def __len__(self) -> int:
        return len(self.layout.shapes)

    def __or__(self, other: Named) -> dict[str, Tensor]:
        return {**self, **other}

    def __add__(self, other: Any) -> "Weights":
        return self.like(self.flat + self._operand(other))

    def __sub__(self, other: Any) -> "Weights":
        return self.like(self.flat - self._operand(other))

    def __rsub__(self, other: Any) -> "Weights":
        return self.like(self._operand(other) - self.flat)

    def __mul__(self, other: Any) -> "Weights":
        return self.like(self.flat * self._operand(other))

    def __truediv__(self, other: Any) -> "Weights":
        return self.like(self.flat / self._operand(other))

    def __rtruediv__(self, other: Any) -> "Weights":
        return self.like(self._operand(other) / self.flat)

    def __pow__(self, power: float) -> "Weights":
        return self.like(self.flat**power)

    def __neg__(self) -> "Weights":
        return self.like(-self.flat)

    __radd__, __rmul__ = __add__, __mul__

    def _operand(self, other: Any) -> Any:
        if isinstance(other, Weights):
            return other.flat
        if isinstance(other, Mapping):
            return self.layout.join(other)
        # Under `vmap` a single number would otherwise turn float32 weights into float64.
        return other.to(self.flat.dtype) if isinstance(other, torch.Tensor) else other
