"""Adam as a function of its state."""

import functools

from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.transforms import for_one
from ftml.fewshot.weights import FUSED_FROM

BETA2 = 0.999
EPSILON = 1e-8


def adam(
    theta: Tensor,
    gradient: Tensor,
    first: Tensor | None,
    second: Tensor,
    number: Tensor | float,
    rate: Tensor | float,
) -> tuple[Tensor, Tensor, Tensor]:
    """θ and both moments after step `number`, from 1. β₁ is 0.9, or 0 with no `first` moment."""
    beta1 = 0.0 if first is None else 0.9
    number, rate = (
        value
        if torch.is_tensor(value)
        else torch.full((), value, dtype=torch.float64, device=theta.device)
        for value in (number, rate)
    )
    if theta.numel() >= FUSED_FROM:
        given = theta, gradient, gradient if first is None else first, second, number, rate
        theta, first, second = for_one(functools.partial(_fused, beta1), *given)
        return theta, first, second
    first = gradient if first is None else beta1 * first + (1 - beta1) * gradient
    second = BETA2 * second + (1 - BETA2) * gradient * gradient
    size = (rate / (1 - beta1**number)).to(theta.dtype)
    root = (1 - BETA2**number).sqrt().to(theta.dtype)
    return theta - size * first / (second.sqrt() / root + EPSILON), first, second


def _fused(beta1: float, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """All the learners are at one step and rate."""
    theta, gradient, first, second, number, rate = tensors
    theta, second = (t.clone(memory_format=torch.contiguous_format) for t in (theta, second))
    gradient = gradient.contiguous()
    # With β₁ = 0 the kernel writes the gradient over itself.
    first = first.clone(memory_format=torch.contiguous_format) if beta1 else gradient
    # A GPU gives a tensor one block of threads for 65,536 entries, so it needs many tensors.
    size = 64 * -(-theta.numel() // (64 * (32 if theta.is_cuda else 1)))
    parts = [tensor.view(-1).split(size) for tensor in (theta, gradient, first, second)]
    torch._fused_adam_(
        *parts,  # type: ignore[call-overload]
        [],
        [number[0].float()] * len(parts[0]),
        lr=rate[0].float() if theta.is_cuda else rate[0],
        beta1=beta1,
        beta2=BETA2,
        weight_decay=0.0,
        eps=EPSILON,
        amsgrad=False,
        maximize=False,
    )
    return theta, first if beta1 else first.view_as(first), second
