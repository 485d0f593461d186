"""The operations of torch's layers and of their derivatives, for `rewriting`.

Pictures have the shape `[n, channel, row, column]`, and are best laid out with their channels last.
A function gives None for settings that it does not cover.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Pair = Sequence[int]
Results = tuple[Tensor | None, ...]


def _normal_below(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * (x * math.sqrt(0.5)).erf()


def gelu(x: Tensor, approximate: str = "none") -> Tensor | None:
    return x * _normal_below(x) if approximate == "none" else None


def gelu_backward(d: Tensor, x: Tensor, approximate: str = "none") -> Tensor | None:
    density = (-0.5 * x * x).exp() / math.sqrt(2 * math.pi)
    return d * (_normal_below(x) + x * density) if approximate == "none" else None


def native_layer_norm(x: Tensor, shape: list[int], scale: Any, shift: Any, small: float) -> Results:
    y, mean, inverse = _normalised(x, [*range(-len(shape), 0)], scale, shift, small)
    return y.contiguous(), mean, inverse


def native_layer_norm_backward(d: Tensor, x: Tensor, shape: list[int], *others: Any) -> Results:
    mean, inverse, scale, _, wanted = others
    dx, d_scale, d_shift = _norm_gradients(d, x, mean, inverse, scale, shape)
    return _only(wanted, dx.contiguous(), d_scale, d_shift)


def native_batch_norm(x: Tensor, scale: Any, shift: Any, *others: Any) -> Results | None:
    running, _, _, _, small = others
    if running is not None:
        return None
    y, mean, inverse = _normalised(x.movedim(1, -1), [*range(x.dim() - 1)], scale, shift, small)
    return y.movedim(-1, 1), mean.flatten(), inverse.flatten()


def native_batch_norm_backward(d: Tensor, x: Tensor, scale: Any, *others: Any) -> Results:
    _, _, mean, inverse, _, _, wanted = others
    dx, *parts = _norm_gradients(
        d.movedim(1, -1), x.movedim(1, -1), mean, inverse, scale, mean.shape
    )
    return _only(wanted, dx.movedim(-1, 1), *parts)


def native_group_norm(x: Tensor, scale: Any, shift: Any, *sizes: Any) -> Results:
    count, _, area, groups, small = sizes
    scale, shift = (own if own is None else own.view(groups, -1, 1) for own in (scale, shift))
    y, mean, inverse = _normalised(x.reshape(count, groups, -1, area), [2, 3], scale, shift, small)
    return y.reshape(x.shape), mean.view(count, groups), inverse.view(count, groups)


def native_group_norm_backward(d: Tensor, x: Tensor, *others: Any) -> Results:
    mean, inverse, scale, count, channels, area, groups, wanted = others
    shape = groups, channels // groups, 1
    grouped = (own.reshape(count, groups, -1, area) for own in (d, x))
    moments = (own[..., None, None] for own in (mean, inverse))
    scale = scale if scale is None else scale.view(shape)
    dx, d_scale, d_shift = _norm_gradients(*grouped, *moments, scale, shape)
    return _only(wanted, dx.reshape(x.shape), d_scale.flatten(), d_shift.flatten())


def _normalised(x: Tensor, axes: list[int], scale: Any, shift: Any, small: float) -> list[Tensor]:
    """The result, the mean and 1/σ."""
    centred = x - (mean := x.mean(axes, True))
    inverse = ((centred * centred).mean(axes, True) + small).rsqrt()
    y = centred * inverse if scale is None else centred * inverse * scale
    return [y if shift is None else y + shift, mean, inverse]


def _norm_gradients(*given: Any) -> list[Tensor]:
    """In x, the scale and the shift, of which the last two have the `shape`."""
    d, x, mean, inverse, scale, shape = given
    z, dz, count = (x - mean) * inverse, d if scale is None else d * scale, x.numel() / mean.numel()
    level, along = (own.sum_to_size(mean.shape) / count for own in (dz, dz * z))
    return [(dz - level - z * along) * inverse, (d * z).sum_to_size(shape), d.sum_to_size(shape)]


def convolution(x: Tensor, kernel: Tensor, bias: Tensor | None, *settings: Any) -> Tensor | None:
    stride, padding, dilation, transposed, extra, groups = settings
    if x.dim() != 4 or groups != 1:
        return None
    size, (stride, padding, dilation, extra) = kernel.shape[2:], map(_pair, (*settings[:3], extra))
    if transposed:
        sides = zip(x.shape[2:], stride, size, dilation, padding, extra, strict=True)
        larger = [(n - 1) * s + (k - 1) * d + 1 - 2 * p + e for n, s, k, d, p, e in sides]
        y = _to_input(x, kernel, larger, stride, padding, dilation)
    elif kernel.stride(0) < kernel.stride(1):
        # A second derivative asks for a kernel's gradient as a convolution over the batch.
        x = _padded(x.transpose(0, 1), padding)
        windows = _windows(x, size, stride, dilation).permute(0, 1, 4, 5, 2, 3)
        y = _to_kernel(kernel.transpose(0, 1), windows).transpose(0, 1)
    else:
        windows = _windows(_padded(x, padding), size, stride, dilation)
        y = _patches(windows) @ kernel.movedim(1, 3).flatten(1).T
        y = y.view(len(x), *windows.shape[2:4], -1).movedim(3, 1)
    return y if bias is None else y + bias[:, None, None]


def convolution_backward(d: Tensor, x: Tensor, kernel: Tensor, *settings: Any) -> Results | None:
    _, *steps, transposed, _, groups, wanted = settings
    if x.dim() != 4 or groups != 1 or transposed:
        return None
    stride, padding, dilation = map(_pair, steps)
    dx = _to_input(d, kernel, x.shape[2:], stride, padding, dilation) if wanted[0] else None
    windows = _windows(_padded(x, padding), kernel.shape[2:], stride, dilation)
    return _only(wanted, dx, _to_kernel(d, windows), d.sum((0, 2, 3)))


def _to_kernel(d: Tensor, windows: Tensor) -> Tensor:
    gradient = d.movedim(1, 3).flatten(0, 2).T @ _patches(windows)
    return gradient.view(len(gradient), *windows.shape[4:], -1).movedim(3, 1)


def _to_input(d: Tensor, kernel: Tensor, sides: Pair, *settings: Pair) -> Tensor:
    stride, padding, dilation = settings
    whole, inner = _bordered(d, (len(d), kernel.shape[1], *sides), padding)
    windows = _windows(whole, kernel.shape[2:], stride, dilation)[:, :, : d.shape[2], : d.shape[3]]
    rows = d.movedim(1, 3).flatten(0, 2).contiguous()
    for row, column in itertools.product(*map(range, kernel.shape[2:])):
        part = (rows @ kernel[..., row, column]).view(len(d), *d.shape[2:], -1)
        windows[..., row, column].add_(part.movedim(3, 1))
    return inner.contiguous(memory_format=torch.channels_last)


def max_pool2d_with_indices(x: Tensor, size: Pair, *settings: Any) -> Results | None:
    if not (parts := _pooled(x, size, *settings)):
        return None
    (best, place), *others = parts
    for value, own in others:
        best, place = best.maximum(value), torch.where(value > best, own, place)
    return best, place


def max_pool2d_with_indices_backward(d: Tensor, x: Tensor, *settings: Any) -> Tensor | None:
    parts = _pooled(dx := torch.zeros_like(x), *settings[:-1])
    for part, place in parts:
        part.add_(torch.where(settings[-1] == place, d, 0))
    return dx if parts else None


def _pooled(
    x: Tensor,
    size: Pair,
    stride: Pair = (),
    padding: Pair = (0,),
    dilation: Pair = (1,),
    *ceil: bool,
) -> list[tuple[Tensor, Tensor]]:
    """For each pixel of a window, its values in all the windows and its places in the picture."""
    if x.dim() != 4 or any(padding) or any(ceil) or max(size) == 1:
        return []
    places = torch.arange(math.prod(x.shape[2:])).view(1, 1, *x.shape[2:])
    settings = [*map(_pair, (size, stride or size, dilation))]
    values, places = _windows(x, *settings), _windows(places, *settings)
    pixels = itertools.product(*map(range, settings[0]))
    return [(values[..., row, column], places[..., row, column]) for row, column in pixels]


def _windows(x: Tensor, size: Pair, stride: Pair, dilation: Pair) -> Tensor:
    """A view of `[n, channel, row, column, row in the window, column in the window]`."""
    for axis in range(2):
        span = (size[axis] - 1) * dilation[axis] + 1
        x = x.unfold(2 + axis, span, stride[axis])[..., :: dilation[axis]]
    return x


def _patches(windows: Tensor) -> Tensor:
    return windows.movedim(1, 5).contiguous().flatten(3).flatten(0, 2)


def _padded(x: Tensor, padding: Pair) -> Tensor:
    whole, inner = _bordered(x, x.shape, padding)
    inner.copy_(x)
    return whole


def _bordered(like: Tensor, shape: Sequence[int], padding: Pair) -> tuple[Tensor, Tensor]:
    """Zeros with a border, and the part of them that has the `shape`."""
    (count, channels, rows, columns), (top, left) = shape, padding
    whole = like.new_zeros(count, rows + 2 * top, columns + 2 * left, channels).movedim(3, 1)
    return whole, whole.narrow(2, top, rows).narrow(3, left, columns)


def _pair(sizes: Pair) -> Pair:
    return sizes[0], sizes[-1]


def _only(wanted: Sequence[bool], *parts: Tensor | None) -> Results:
    return tuple(part if own else None for part, own in zip(parts, wanted, strict=True))


LAYERS: list[Callable[..., Any]] = [
    *(gelu, gelu_backward, convolution, convolution_backward),
    *(native_layer_norm, native_layer_norm_backward, native_batch_norm, native_batch_norm_backward),
    *(native_group_norm, native_group_norm_backward),
    *(max_pool2d_with_indices, max_pool2d_with_indices_backward),
]
