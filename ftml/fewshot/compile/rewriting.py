"""Torch operations, rewritten in terms of the few that `operations` compiles.

Each function has the name and the arguments of its ATen operation. It gives None where the
operation is simple enough as it is.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ftml.fewshot.compile.layer_rules import LAYERS

NARROW = 4
"""A product with no more columns than this would leave most of a vector unused."""

REWRITTEN: dict[str, Callable[..., Any]] = {
    **{rule.__name__: rule for rule in LAYERS},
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
    "clamp_min": lambda x, low: x.clamp(low),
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
def sum(x: Tensor, axes: list[int] | None = None, keepdim: bool = False, **more: Any) -> Any:
    """Group norm sums over a few adjacent channels. That comes last, so that vectors stay long."""
    axes = [axis % x.dim() for axis in axes or ()] if x.dim() else []
    outer = [axis for axis in axes if x.stride(axis) > 1 and x.shape[axis] > 1]
    inner = [axis for axis in axes if x.stride(axis) == 1 and 1 < x.shape[axis] < 32]
    apart = outer and inner and min(map(x.stride, outer)) > x.shape[inner[0]]
    return x.sum(outer, True).sum(axes, keepdim) if apart and not more else None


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
    if y.stride(1) != 1 and len(x) >= 16 and 2 * len(x) * (len(y) + y.shape[1]) < y.numel():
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


def _is_at(x: Tensor, axis: int, index: Tensor) -> Tensor:
    if index.shape[axis] != 1:
        raise NotImplementedError("only one index along the axis is rewritten")
    return index == torch.arange(x.shape[axis]).view(-1, *[1] * (x.dim() - 1 - axis % x.dim()))


@_rewrites
def gather(x: Tensor, axis: int, index: Tensor) -> Tensor:
    if index.shape[axis] == 1:
        return torch.where(_is_at(x, axis, index), x, 0).sum(axis, keepdim=True)
    # In the order of x's memory, which then needs no copy.
    order = sorted(range(x.dim()), key=x.stride, reverse=True)
    x, index, axis = x.permute(order), index.permute(order), order.index(axis % x.dim())
    places = torch.arange(x.numel()).view(x.shape)
    starts = places[tuple(slice(1 if n == axis else size) for n, size in enumerate(index.shape))]
    rows = (index * places.stride(axis) + starts.clone()).contiguous()
    return x.flatten()[rows].movedim([*range(x.dim())], order)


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
