"""Torch operations, rewritten in terms of the few that `operations` compiles.

Each function has the name and the arguments of its ATen operation. It gives None where the
operation is simple enough as it is.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

NARROW = 4
"""A product with no more columns than this would leave most of a vector unused."""

REWRITTEN: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, alpha=1: None if alpha == 1 else x + y * alpha,
    "sub": lambda x, y, alpha=1: None if alpha == 1 else x - y * alpha,
    "rsub": lambda x, y, alpha=1: x * -alpha + y,
    "neg": lambda x: x * -1,
    "reciprocal": lambda x: x.new_ones(()) / x,
    "rsqrt": lambda x: x.new_ones(()) / x.sqrt(),
    "bmm": lambda x, y: (x[0] @ y[0])[None] if len(x) == 1 else None,
    "addcmul": lambda x, y, z, value=1: x + _times(y * z, value),
    "addmm": lambda bias, x, y, beta=1, alpha=1: _times(x @ y, alpha) + _times(bias, beta),
    "relu": lambda x: torch.where(x < 0, 0, x),
    "threshold_backward": lambda d, x, threshold: torch.where(x <= threshold, 0, d),
    "leaky_relu": lambda x, slope=0.01: torch.where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda d, x, slope, _: torch.where(x > 0, d, d * slope),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "sigmoid_backward": lambda d, y: d * y * (1 - y),
    "tanh": lambda x: 2 * (2 * x).sigmoid() - 1,
    "tanh_backward": lambda d, y: d * (1 - y * y),
    "silu": lambda x: x * x.sigmoid(),
    "silu_backward": lambda d, x: d * (y := x.sigmoid()) * (1 + x * (1 - y)),
    "max": lambda x, *axis: None if axis else x.amax(),
    "stack": lambda parts, axis=0: torch.cat([part.unsqueeze(axis) for part in parts], axis),
    "_log_softmax_backward_data": lambda d, y, axis, _: d - y.exp() * d.sum(axis, keepdim=True),
}


def _rewrites(function: Callable[..., Any]) -> Callable[..., Any]:
    REWRITTEN[function.__name__] = function
    return function


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@_rewrites
def pow(x: Any, power: Any) -> Tensor | None:
    if torch.is_tensor(power) or power not in (0, 0.5, 1, 2):
        return None
    if power == 0.5:
        return x.sqrt()  # type: ignore[no-any-return]
    return x * x if power == 2 else x.clone() if power else torch.ones_like(x)


@_rewrites
def clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    x = x if low is None else torch.where(x < low, low, x)
    return x if high is None else torch.where(x > high, high, x)


@_rewrites
def mean(x: Tensor, axes: list[int] | None = None, keepdim: bool = False) -> Tensor:
    total = x.sum(axes, keepdim)
    return total / (x.numel() // total.numel())


@_rewrites
def linalg_vector_norm(
    x: Tensor, order: float = 2, axes: list[int] | None = None, keepdim: bool = False
) -> Tensor | None:
    return (x * x).sum(axes, keepdim).sqrt() if order == 2 else None


@_rewrites
def mm(x: Tensor, y: Tensor) -> Tensor | None:
    if x.shape[1] == 1:
        return (x * y).contiguous()
    if y.shape[1] <= NARROW:
        return (x[:, :, None] * y).sum(1)
    # A transposed y would have to be copied. Transposing x and the result may be far less.
    if y.stride(1) != 1 and len(x) >= 16 and 2 * len(x) * sum(y.shape) < y.numel():
        return (y.T @ x.T).T.contiguous()
    return None


@_rewrites
def _log_softmax(x: Tensor, axis: int, _: bool) -> Tensor:
    shifted = x - x.amax(axis, keepdim=True)
    return shifted - shifted.exp().sum(axis, keepdim=True).log()


@_rewrites
def erf(x: Tensor) -> Tensor | None:
    """Abramowitz and Stegun's formula 7.1.26, which is right to seven places."""
    if x.dtype != torch.float32:
        return None
    t, series = 1 / (1 + 0.3275911 * x.maximum(-x)), 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = t * series + coefficient  # type: ignore[assignment]
    size = 1 - t * series * (-x * x).exp()
    return torch.where(x < 0, -size, size)


def _normal_below(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * (x * math.sqrt(0.5)).erf()


@_rewrites
def gelu(x: Tensor, approximate: str = "none") -> Tensor | None:
    return x * _normal_below(x) if approximate == "none" else None


@_rewrites
def gelu_backward(d: Tensor, x: Tensor, approximate: str = "none") -> Tensor | None:
    density = (-0.5 * x * x).exp() / math.sqrt(2 * math.pi)
    return d * (_normal_below(x) + x * density) if approximate == "none" else None


@_rewrites
def native_layer_norm(
    x: Tensor, shape: list[int], scale: Tensor | None, shift: Tensor | None, epsilon: float
) -> tuple[Tensor, ...]:
    axes = [*range(-len(shape), 0)]
    centred = x - (mean := x.mean(axes, True))
    inverse = ((centred * centred).mean(axes, True) + epsilon).rsqrt()
    y = centred * inverse if scale is None else centred * inverse * scale
    return (y if shift is None else y + shift).contiguous(), mean, inverse


@_rewrites
def native_layer_norm_backward(
    d: Tensor, x: Tensor, shape: list[int], mean: Tensor, inverse: Tensor, scale: Any, *others: Any
) -> tuple[Tensor | None, ...]:
    axes, z = [*range(-len(shape), 0)], (x - mean) * inverse
    dz = d if scale is None else d * scale
    dx = inverse * (dz - dz.mean(axes, True) - z * (dz * z).mean(axes, True))
    parts = dx.contiguous(), (d * z).sum_to_size(shape), d.sum_to_size(shape)
    return tuple(part if wanted else None for part, wanted in zip(parts, others[1], strict=True))


def _is_at(x: Tensor, axis: int, index: Tensor) -> Tensor:
    if index.shape[axis] != 1:
        raise NotImplementedError("only one index along the axis is rewritten")
    return index == torch.arange(x.shape[axis]).view(-1, *[1] * (x.dim() - 1 - axis % x.dim()))


@_rewrites
def gather(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return torch.where(_is_at(x, axis, index), x, 0).sum(axis, keepdim=True)


@_rewrites
def scatter(x: Tensor, axis: int, index: Tensor, value: Any, reduce: str = "") -> Tensor | None:
    return torch.where(_is_at(x, axis, index), x + value, x) if reduce == "add" else None


def _is_label(x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    if x.dim() != 2 or weight is not None or reduction != 1:
        raise NotImplementedError("only the unweighted mean over a batch is rewritten")
    return _is_at(x, 1, labels[:, None])


@_rewrites
def nll_loss_forward(
    x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    count = (labels != ignored).to(x.dtype).sum()
    return -torch.where(_is_label(x, labels, weight, reduction), x, 0).sum() / count, count


@_rewrites
def nll_loss_backward(
    d: Tensor,
    x: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    count: Tensor,
) -> Tensor:
    return torch.where(_is_label(x, labels, weight, reduction), -d / count, 0)
