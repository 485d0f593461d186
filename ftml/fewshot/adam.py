"""Adam as a function of its state."""

import functools
from typing import Any

from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.transforms import for_one
from ftml.fewshot.weights import FUSED_FROM

BETA1, BETA2 = 0.9, 0.999
EPSILON = 1e-8


def adam(
    theta: Tensor,
    gradient: Tensor,
    first: Tensor | None,
    second: Tensor,
    number: Tensor | float,
    rate: Tensor | float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Take one step of Adam (Kingma and Ba, 2015), without changing any argument.

    Args:
        theta: The parameters.
        gradient: The loss's gradient in them.
        first: The first moment, with β₁ = 0.9. With None, β₁ is 0.
        second: The second moment.
        number: This step's number, from 1.
        rate: The learning rate.

    Returns:
        The next θ, first moment and second moment.

    Example:
        >>> zero = torch.zeros(2)
        >>> adam(zero, torch.tensor([3.0, -0.1]), None, zero, number=1, rate=0.01)[0]
        tensor([-0.0100,  0.0100])
    """
    beta1 = 0.0 if first is None else BETA1
    number, rate = (
        value
        if torch.is_tensor(value)
        else torch.full((), value, dtype=torch.float64, device=theta.device)
        for value in (number, rate)
    )
    # A trace must see every operation, and fuses them itself.
    large = theta.numel() >= FUSED_FROM and not torch._C._len_torch_dispatch_stack()
    if large and theta.dtype == gradient.dtype == second.dtype:
        given = theta, gradient, gradient if first is None else first, second, number, rate
        fused = _on_cpu if theta.is_cpu else _on_gpu
        theta, first, second = for_one(functools.partial(fused, beta1), *given)
        return theta, first, second
    factors = (factor.to(theta.dtype) for factor in _factors(beta1, number, rate))
    return _step(theta, gradient, first, second, *factors)


def _factors(beta1: float, number: Any, rate: Any) -> tuple[Any, Any]:
    """The rate and ε, with the corrections of both moments' biases folded into them."""
    root = (1 - BETA2**number) ** 0.5
    return rate * root / (1 - beta1**number), EPSILON * root


def _step(
    theta: Any, gradient: Any, first: Any, second: Any, rate: Any, epsilon: Any
) -> tuple[Any, Any, Any]:
    """For tensors, or for the vectors of machine code."""
    first = gradient if first is None else BETA1 * first + (1 - BETA1) * gradient
    second = BETA2 * second + (1 - BETA2) * gradient * gradient
    return theta - rate * first / (second.sqrt() + epsilon), first, second


def _on_cpu(beta1: float, *tensors: Tensor) -> tuple[Tensor, ...]:
    """One pass that reads each tensor once. All the learners are at one step and rate."""
    from ftml.fewshot.compile.builder import compiled

    shape, (number, rate) = tensors[0].shape, (float(tensor[0]) for tensor in tensors[4:])
    given = [
        t.flatten(1) if t[0].is_contiguous() else t.contiguous().flatten(1) for t in tensors[:4]
    ]
    theta, second = given[0].new_empty(shape), given[0].new_empty(shape)
    first = given[0].new_empty(shape) if beta1 else tensors[1].view_as(tensors[1])
    factors = theta.new_tensor([_factors(beta1, number, rate)])
    function = compiled(_loop, theta.dtype, given[0].shape[1], beta1 > 0)
    function([], theta, first, second, factors, *given)
    return theta, first, second


def _loop(builder: Any, dtype: "torch.dtype", size: int, momentum: bool) -> None:
    for theta, first, second, factors, *given in builder.rows(*[dtype] * 8):
        for start, lanes in builder.vectors(size, 32):
            old = [(pointer + start).load(lanes) for pointer in given]
            both = factors.load(lanes, 0), (factors + 1).load(lanes, 0)
            new = _step(old[0], old[1], old[2] if momentum else None, old[3], *both)
            for pointer, value in zip((theta, first, second), new, strict=True):
                if momentum or pointer is not first:
                    (pointer + start).store(value)


def _on_gpu(beta1: float, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """All the learners are at one step and rate."""
    theta, gradient, first, second, number, rate = tensors
    theta, second = (t.clone(memory_format=torch.contiguous_format) for t in (theta, second))
    gradient = gradient.contiguous()
    # With β₁ = 0 the kernel writes the gradient over itself.
    first = first.clone(memory_format=torch.contiguous_format) if beta1 else gradient
    # A GPU gives a tensor one block of threads for 65,536 entries, so it needs many tensors.
    size = 64 * -(-theta.numel() // (64 * 32))
    parts = [tensor.view(-1).split(size) for tensor in (theta, gradient, first, second)]
    torch._fused_adam_(
        *parts,  # type: ignore[call-overload]
        [],
        [number[0].float()] * len(parts[0]),
        lr=rate[0].float(),
        beta1=beta1,
        beta2=BETA2,
        weight_decay=0.0,
        eps=EPSILON,
        amsgrad=False,
        maximize=False,
    )
    return theta, first if beta1 else first.view_as(first), second
