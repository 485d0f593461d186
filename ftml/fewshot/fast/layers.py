"""The layers of the standard networks, with their first and second derivatives written out.

A layer is a generator, made from its input x and its weights w. It yields four times, and is sent
an activation and one tensor for each weight in between:

    pass               is sent          yields
    forward                             y
    backward           dy, dw           dx, and fills in dw
    forward tangent    x_, w_           y_
    backward tangent   dy_, dw_         dx_, and fills in dw_

A leading d is the loss's gradient. A trailing _ is the rate of change as the weights move along
w_, so dw_ is the Hessian times w_: Pearlmutter's method.
Autograd would take several times the operations. A layer may overwrite the activation it is sent.
"""

from collections.abc import Generator
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from ftml.fewshot.fast.products import Product
from ftml.fewshot.networks.convolutional import NORM_EPSILON

Layer = Generator[Tensor, tuple[Tensor, ...], None]

aten = torch.ops.aten


class PatchProducts(Protocol):
    """What the first block needs of its pictures: products with their centred patches."""

    covariance: Tensor
    """Of the patches, `[learners, taps, taps]`."""

    def product(self, filters: Tensor, shift: Tensor) -> Tensor:
        """The convolution with `[learners, taps, out]`, plus the shift."""

    def adjoint(self, dy: Tensor, d_shift: Tensor) -> Tensor:
        """The gradient in the filters. It fills in that in the shift."""


class PicturePatches:
    """`PatchProducts` in torch, in `dtype`, from `[learners, n, channel, row, column]`."""

    def __init__(self, pictures: Tensor, stride: int, border: float, dtype: torch.dtype) -> None:
        learners, count, channels = pictures.shape[:3]
        padded = functional.pad(pictures, (1, 1, 1, 1), value=border)
        windows = padded.unfold(3, 3, stride).unfold(4, 3, stride).permute(0, 5, 6, 2, 1, 3, 4)
        values = pictures.new_empty(learners, 9 * channels + 1, count, *windows.shape[5:])
        values[:, :-1].view(windows.shape).copy_(windows)
        flat = values.flatten(2)
        flat -= flat.mean(2, keepdim=True)
        flat[:, -1] = 1  # The shift is added through this row.
        self.covariance = torch.bmm(flat, flat.mT)[:, :-1, :-1] / flat.shape[2]
        self._values, self._shape = flat.to(dtype), values.shape[2:]

    def product(self, filters: Tensor, shift: Tensor) -> Tensor:
        folded = torch.cat([filters, shift[:, None]], 1).to(self._values.dtype)
        return torch.unflatten(torch.bmm(self._values.mT, folded), 1, self._shape)

    def adjoint(self, dy: Tensor, d_shift: Tensor) -> Tensor:
        d_folded = torch.bmm(self._values, dy.flatten(1, 3)).to(d_shift.dtype)
        d_shift.copy_(d_folded[:, -1])
        return d_folded[:, :-1]


def first_block(pictures: PatchProducts, kernel: Tensor, scale: Tensor, shift: Tensor) -> Layer:
    """Convolution and batch norm in one product, which spares the largest activation.

    With the patches centred and of covariance Σ, filter w's output has mean 0 and variance wᵀΣw.
    So batch norm only multiplies w by a gain, and adds its shift.
    Here w and u = Σw are `[learners, taps, out]`, `inverse` is 1/σ, and g is the gradient in
    gain · w. Stretching w changes nothing, so `along` · u is taken out of g.
    """
    product, adjoint = pictures.product, pictures.adjoint

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(1, keepdim=True)

    w = kernel.flatten(2).mT.contiguous()
    u = torch.bmm(pictures.covariance, w)
    inverse = dot(u, w).clamp_(min=0).add_(NORM_EPSILON).rsqrt_()
    gain = scale[:, None] * inverse
    dy, d_kernel, d_scale, d_shift = yield product(w * gain, shift)

    g = adjoint(dy, d_shift)
    along = torch.mul(dot(g, w), inverse, out=d_scale[:, None]) * inverse
    across = g.addcmul(along, u, value=-1)
    torch.mul(across, gain, out=d_kernel.flatten(2).mT)
    _, kernel_, scale_, shift_ = yield dy

    w_ = kernel_.flatten(2).mT.contiguous()
    growth = -inverse.square() * dot(u, w_)
    gain_ = (scale_[:, None] * inverse).addcmul_(gain, growth)
    dy_, d_kernel_, d_scale_, d_shift_ = yield product((w * gain_).addcmul_(w_, gain), shift_)

    g_ = adjoint(dy_, d_shift_)
    direct = (dot(g_, w) + dot(g, w_)) * inverse
    torch.addcmul(direct, along / inverse, growth, out=d_scale_[:, None])
    along_ = (direct * inverse).addcmul_(along, growth, value=2)
    across_ = g_ - along_ * u - along * torch.bmm(pictures.covariance, w_)
    torch.addcmul(across * gain_, across_, gain, out=d_kernel_.flatten(2).mT)
    yield dy_


def multiply(product: Product, x: Tensor, weight: Tensor) -> Layer:
    """A convolution, or the head without its bias."""
    spread = product.spread(x)
    weight = weight.to(spread.dtype).contiguous()
    dy, d_weight = yield product.apply(spread, weight)

    d_weight.copy_(product.to_weight(dy, spread, weight))
    x_, weight_ = yield product.to_input(dy, x, weight)

    spread_, weight_ = product.spread(x_), weight_.to(spread.dtype).contiguous()
    dy_, d_weight_ = yield product.apply(spread_, weight).add_(product.apply(spread, weight_))

    parts = product.to_weight(dy_, spread, weight), product.to_weight(dy, spread_, weight)
    torch.add(*parts, out=d_weight_)
    yield product.to_input(torch.cat([dy_, dy], -1), x, torch.cat([weight, weight_], 1))


def normalise(x: Tensor, scale: Tensor, shift: Tensor) -> Layer:
    """One batch norm whose channels are those of all learners.

    y = scale · z + shift, with z = (x − mean) / σ and `inverse` = 1/σ.
    """
    shape = x.movedim(0, 3).shape

    def rows(x: Tensor) -> Tensor:
        return x.movedim(0, 3).reshape(-1, scale.numel())

    def pictures(rows: Tensor) -> Tensor:
        return rows.view(shape).movedim(3, 0)

    def norm(scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return torch.native_batch_norm(x, scale, shift, None, None, True, 0, NORM_EPSILON)

    def project(v: Tensor, scale: Tensor) -> list[Tensor]:
        """scale · (v − mean v − z mean(vz)) / σ, then Σ vz and Σ v."""
        settings = None, None, mean, inverse, True, NORM_EPSILON, [True] * 3
        return list(aten.native_batch_norm_backward(v, x, scale, *settings))

    # With one filter the scale stays a strided view, which torch's backward kernel would misread.
    x, scale = rows(x), scale.flatten().contiguous()
    y, mean, inverse = norm(scale, shift.flatten())
    dy, d_scale, d_shift = yield pictures(y)

    dy = rows(dy)
    dx, along, total = project(dy, scale)
    d_scale.copy_(along.view_as(d_scale))
    d_shift.copy_(total.view_as(d_shift))
    x_, scale_, shift_ = yield pictures(dx)

    scale_ = scale_.flatten()
    z_, stretch, _ = project(rows(x_), torch.ones_like(scale))
    y_ = norm(scale_, shift_.flatten())[0].addcmul_(z_, scale.to(x.dtype))
    dy_, d_scale_, d_shift_ = yield pictures(y_)

    dx_, along_, total_ = project(rows(dy_), scale)
    turn = (dy * z_).sum(0, dtype=scale.dtype)
    torch.add(along_.view_as(d_scale_), turn.view_as(d_scale_), out=d_scale_)
    d_shift_.copy_(total_.view_as(d_shift_))
    gain = scale * inverse / -len(x)
    dx_ += project(dy, scale_.addcmul(gain, stretch))[0]
    dx_ += norm(gain * turn, torch.zeros_like(scale))[0]
    yield pictures(dx_.addcmul_(z_, (gain * along).to(x.dtype)))


def pool(x: Tensor) -> Layer:
    """The largest of each 2×2 block."""

    def planes(x: Tensor) -> Tensor:
        return x.flatten(0, 1).permute(0, 3, 1, 2)

    def pictures(planes: Tensor) -> Tensor:
        return torch.unflatten(planes.permute(0, 2, 3, 1).contiguous(), 0, x.shape[:2])

    def scatter(dy: Tensor) -> Tensor:
        settings = [2, 2], [2, 2], [0, 0], [1, 1], True, places
        return pictures(aten.max_pool2d_with_indices_backward(planes(dy), inputs, *settings))

    inputs = planes(x)
    y, places = functional.max_pool2d_with_indices(inputs, [2, 2], ceil_mode=True)
    (dy,) = yield pictures(y)
    (x_,) = yield scatter(dy)
    (dy_,) = yield x_.flatten(2, 3).gather(2, pictures(places).flatten(2, 3)).view(dy.shape)
    yield scatter(dy_)


def relu(x: Tensor) -> Layer:
    (v,) = yield x.relu_()
    while True:
        out = v if v.stride() == x.stride() else torch.empty_like(x)
        (v,) = yield aten.threshold_backward.grad_input(v, x, 0, grad_input=out)


def cross_entropy(labels: Tensor, weight: float, x: Tensor, bias: Tensor) -> Layer:
    """From the head's product to each learner's loss, `weight` times the sum, where passes turn."""
    logs, labels = (x + bias[:, None]).log_softmax(2), labels[..., None]
    losses = logs.gather(2, labels).sum((1, 2)).mul_(-weight)
    _, d_bias = yield losses

    probabilities = logs.exp()
    dx = probabilities.scatter(2, labels, -1.0, reduce="add").mul_(weight)
    torch.sum(dx, 1, out=d_bias)
    x_, bias_ = yield dx

    _, d_bias_ = yield losses
    moved = (x_ + bias_[:, None]).mul_(weight) * probabilities
    dx_ = moved.addcmul_(probabilities, moved.sum(2, keepdim=True), value=-1)
    torch.sum(dx_, 1, out=d_bias_)
    yield dx_
