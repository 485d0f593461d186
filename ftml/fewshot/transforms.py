"""Derivatives and batched kernels that work alike inside and outside `torch.func`."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.weights import Weights

Tree = TypeVar("Tree")


@functools.cache
def trees() -> Any:
    """Torch's functions on nested tuples and dicts, which from the first call know `Weights`."""
    torch.utils._pytree.register_pytree_node(
        Weights,
        lambda weights: ([weights.flat], weights.layout),
        lambda leaves, layout: Weights(next(iter(leaves)), layout),
    )
    return torch.utils._pytree


def each(function: Callable[..., Any], *nests: Any) -> Any:
    """Apply a function to the tensors of weights, tuples and dicts."""
    return trees().tree_map(function, *nests)


def value_and_gradient(
    function: Callable[[Tree], Tensor], point: Tree, again: bool
) -> tuple[Tensor, Tree]:
    """With `again`, the gradient can be differentiated. Inside a transform it always can."""
    if torch._C._are_functorch_transforms_active():
        gradient, value = torch.func.grad_and_value(function)(point)
        return value.detach(), gradient
    leaves, shape = trees().tree_flatten(point)
    with torch.enable_grad():
        # A view is a node of its own, so no path through another of the leaves is counted.
        leaves = [v.view_as(v) if again and v.requires_grad else tracked(v) for v in leaves]
        value = function(trees().tree_unflatten(leaves, shape))
        if value.requires_grad:
            parts = torch.autograd.grad(value, leaves, create_graph=again, materialize_grads=True)
        else:
            parts = tuple(map(torch.zeros_like, leaves))
    return value.detach(), trees().tree_unflatten(parts, shape)


def tracked(tensor: Tensor) -> Tensor:
    """The same numbers, as a variable to differentiate in if they are real."""
    return tensor.detach().requires_grad_(tensor.is_floating_point())


def is_tracked(tree: Any) -> bool:
    return any(leaf.requires_grad for leaf in trees().tree_leaves(tree))


class BatchedFunction(Protocol):
    """Computes for many learners at once: its tensors have them on their first axis.

    If it has a `pullback(d, *inputs)`, its first result can be differentiated in its first input.
    """

    def __call__(self, *tensors: Any) -> tuple[Tensor, ...]: ...


def for_one(kernel: BatchedFunction, *tensors: Tensor) -> list[Tensor]:
    """Call a kernel as one learner. Under `vmap`, all the learners share a single call."""
    return [result.squeeze(0) for result in _learners()(kernel, *(t[None] for t in tensors))]


@functools.cache
def _learners() -> Callable[..., tuple[Tensor, ...]]:
    class Learners(torch.autograd.Function):
        @staticmethod
        def forward(kernel: BatchedFunction, *tensors: Tensor) -> tuple[Tensor, ...]:
            return kernel(*tensors)

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            ctx.kernel, *tensors = inputs
            ctx.save_for_backward(*tensors)
            ctx.mark_non_differentiable(*output[1:])

        @staticmethod
        def backward(ctx: Any, d: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
            if not hasattr(ctx.kernel, "pullback") or any(ctx.needs_input_grad[2:]):
                raise NotImplementedError("this derivative is not written out")
            tensors = ctx.saved_tensors
            (pulled,) = _learners()(ctx.kernel.pullback, d, *tensors)
            return None, pulled, *[None] * (len(tensors) - 1)

        @staticmethod
        def vmap(info: Any, in_dims: Any, kernel: BatchedFunction, *tensors: Tensor) -> Any:
            count = info.batch_size
            stacked = (
                tensor.expand(count, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
                for tensor, axis in zip(tensors, in_dims[1:], strict=True)
            )
            results = _learners()(kernel, *(tensor.flatten(0, 1) for tensor in stacked))
            parted = tuple(result.unflatten(0, (count, -1)) for result in results)
            return parted, (0,) * len(parted)

    return Learners.apply
