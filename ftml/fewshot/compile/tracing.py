"""Recording the torch operations of a meta-iteration, with its tasks as a loop.

The iteration runs once, for its first task alone, below autograd. A view of a tensor costs nothing,
since only its strides are noted.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ftml.fewshot.compile.builder import ELEMENTS, Compiled
from ftml.fewshot.compile.operations import (
    FUNCTIONS,
    Entrywise,
    Expression,
    Gather,
    Joining,
    KernelCall,
    MatrixProduct,
    Operation,
    Relayout,
    TensorBuffer,
    TensorView,
)
from ftml.fewshot.compile.rewriting import REWRITTEN

REDUCTIONS = {"sum": "add", "amax": "maximum", "amin": "minimum"}
COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"
OVERWRITING: dict[str, Callable[..., Tensor]] = {
    "copy_": lambda _, new, *__: new,
    "fill_": lambda old, new: new if torch.is_tensor(new) else torch.full_like(old, new),
    "zero_": torch.zeros_like,
}
FILLINGS = "empty", "zeros", "ones", "full", "scalar_tensor"
READINGS = "tolist", "numpy", "__array__", "__dlpack__"


class Untraceable(Exception):
    """The iteration does something that cannot be compiled, so torch must run it."""


class NoReading(TorchFunctionMode):
    """Refuses the ways to read a tensor that a `Trace` cannot see.

    The numbers that they gave while it was traced would serve for every iteration.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in READINGS:
            raise Untraceable(f"`{name}` reads a tensor's numbers")
        return func(*args, **kwargs or {})


@dataclass
class TaskLoop:
    count: int
    body: list[Operation] = field(default_factory=list)


class Trace(TorchDispatchMode):
    """While it is entered, it notes in `operations` all that is computed from its inputs."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations: list[Operation | TaskLoop] = []
        self._loop: TaskLoop | None = None
        # A weak reference lets the numbers be freed, while no later tensor gets its identity.
        self._buffers: dict[StorageWeakRef, TensorBuffer] = {}
        self._relaid: dict[TensorBuffer, dict[TensorView, TensorView]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Torch would otherwise import its own compiler, which takes seconds."""
        return False

    def variable(self, tensor: Tensor) -> TensorView:
        """Note a tensor with memory of its own, whose numbers will differ when the program runs."""
        storage = tensor.untyped_storage()
        self._buffers[StorageWeakRef(storage)] = TensorBuffer(storage.nbytes())
        return self.view(tensor)

    def view(self, tensor: Tensor, shape: Sequence[int] | None = None) -> TensorView:
        """Where a tensor lies, broadcast to `shape`. One that was never noted is a constant."""
        if tensor.dtype not in ELEMENTS or not tensor.is_cpu:
            raise Untraceable(f"a tensor is of {tensor.dtype} on {tensor.device}")
        storage = tensor.untyped_storage()
        buffer = self._buffers.setdefault(
            StorageWeakRef(storage), TensorBuffer(storage.nbytes(), tensor)
        )
        shape = tuple(tensor.shape if shape is None else shape)
        own = [stride * (n != 1) for n, stride in zip(tensor.shape, tensor.stride(), strict=True)]
        strides = (0,) * (len(shape) - len(own)) + tuple(own)
        return TensorView(buffer, tensor.dtype, int(tensor.storage_offset()), shape, strides)

    def write(self, target: TensorView, source: TensorView | float) -> None:
        self._add(Entrywise(target, Expression("copy", (target.dtype,), (source,))))

    def note_call(self, function: Compiled, integers: Sequence[int], tensors: Any) -> None:
        if len(tensors[0]) != 1:
            raise Untraceable("a compiled function is called for several learners")
        first, *others = map(self.view, tensors)
        self._add(KernelCall(first, tuple(others), function, tuple(map(int, integers))))

    def over_tasks(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], sums: bool
    ) -> Any:
        """The results of `function` for each row of the tensors, either summed or stacked."""
        if self._loop:
            raise Untraceable("a loop over tasks lies within another")
        loop = self._loop = TaskLoop(len(tensors[0]))
        with torch._C._DisableTorchDispatch():
            rows = [tensor[0].clone(memory_format=torch.contiguous_format) for tensor in tensors]
            for row, tensor in zip(rows, tensors, strict=True):
                self.write(self.variable(row), self._row(tensor))

        def collected(result: Tensor) -> Tensor:
            if result.requires_grad:
                raise Untraceable("a result of all the tasks may be differentiated")
            whole = result.new_zeros(result.shape if sums else (loop.count, *result.shape))
            total, part = self.variable(whole), self.view(result)
            if sums:
                self.operations.append(Entrywise(total, Expression("copy", (total.dtype,), (0,))))
                self._add(Entrywise(total, Expression("add", (total.dtype,) * 2, (total, part))))
            else:
                self.write(self._row(whole), part)
            return whole

        results = function(*rows)
        with torch._C._DisableTorchDispatch():
            results = pytree.tree_map(collected, results)
        self.operations.append(loop)
        self._loop = None
        return results

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = func.overloadpacket.__name__, kwargs or {}
        if _is_composite(func):
            with self:  # Autograd has taken these apart, except where a rewriting calls one.
                return func.decompose(*args, **options)
        if func.is_view or name in ("_unsafe_view", "unsqueeze_"):
            return func(*args, **options)
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Untraceable(f"{func} draws random numbers")
        if torch.Tag.inplace_view in func.tags:
            raise Untraceable(f"{func} changes a tensor's shape in place")
        if func._schema.is_mutable:
            return self._change(name, args, options)
        if name.removeprefix("new_").removesuffix("_like") in FILLINGS:
            return self._filled(name, func(*args, **options))
        tensors = [leaf for leaf in pytree.tree_leaves(args) if torch.is_tensor(leaf)]
        if all(self.view(tensor).buffer.constant is not None for tensor in tensors):
            return func(*args, **options)
        if name in REWRITTEN:
            with self:
                if (rewritten := REWRITTEN[name](*args, **options)) is not None:
                    return rewritten
        result = func(*args, **options)
        if not torch.is_tensor(result):
            raise Untraceable(f"{func} does not give one tensor")
        if result.numel() and name != "cat" and not all(map(Tensor.numel, tensors)):
            raise Untraceable(f"{func} makes numbers from an empty tensor")
        self._record(name, result, args, options)
        return result

    def _filled(self, name: str, result: Tensor) -> Tensor:
        view = self.variable(result)
        if "empty" not in name and result.numel():
            self.write(view, result.flatten()[0].item())
        return result

    def _change(self, name: str, args: Any, options: dict[str, Any]) -> Tensor:
        """An operation in place, or with `out`, is the plain one and then a copy."""
        target: Tensor = options.pop("out", args[0])
        plain = OVERWRITING.get(name)
        if not torch.is_tensor(target) or self.view(target).buffer.constant is not None:
            raise Untraceable(f"{name!r} changes a constant, or several tensors")
        with self:
            value = (plain or getattr(torch.ops.aten, name.removesuffix("_")))(*args, **options)
        self.write(self.view(target), self.view(value, target.shape))
        return target.copy_(value)

    def _record(self, name: str, result: Tensor, args: Any, options: dict[str, Any]) -> None:
        target, whole = self.variable(result), not result.is_floating_point()
        if (
            name == "clone"
            and result.dim() == 2
            and target.strides[1] == 1 == self.view(args[0]).strides[0]
        ):
            self._add(Relayout(target, self.view(args[0])))
        elif name in ("clone", "_to_copy"):
            self.write(target, self.view(args[0]))
        elif (name, result.dtype) == ("add", torch.bool) or (name == "pow" and whole):
            raise Untraceable(f"the operation {name!r} is not known for {result.dtype}")
        elif name in FUNCTIONS and not options:
            dtypes = [torch.result_type(*args) if name in COMPARISONS else result.dtype] * len(args)
            dtypes[0] = torch.bool if name == "where" else dtypes[0]
            terms = (self.view(a, result.shape) if torch.is_tensor(a) else a for a in args)
            self._add(Entrywise(target, Expression(name, tuple(dtypes), tuple(terms))))
        elif name in REDUCTIONS and (name == "sum" or not whole):
            self._reduce(REDUCTIONS[name], result, *args[:2])
        elif name == "cat":
            axis, start = args[1] if args[1:] else 0, 0
            for part in filter(Tensor.numel, args[0]):
                place = self.view(result.narrow(axis, start, part.shape[axis]))
                self._add(Joining(place, Expression("copy", (place.dtype,), (self.view(part),))))
                start += part.shape[axis]
        elif name == "mm" and not whole:
            self._add(MatrixProduct(target, self.view(args[0]), self._by_rows(args[1])))
        elif name == "index" and len(args[1]) == 1 and args[1][0].dtype == torch.int64:
            if not result.is_contiguous():
                raise Untraceable("rows are taken from a transposed tensor")
            self._add(Gather(target, self._contiguous(args[0]), self._contiguous(args[1][0])))
        else:
            raise Untraceable(f"the operation {name!r} is not known")

    def _reduce(self, how: str, result: Tensor, x: Tensor, axes: Sequence[int] = ()) -> None:
        axes = [axis % x.dim() for axis in axes] if axes and x.dim() else range(x.dim())
        kept = result.view([1 if axis in axes else size for axis, size in enumerate(x.shape)])
        values = Expression("copy", (result.dtype,), (self.view(x),))
        self._add(Entrywise(self.view(kept, x.shape), values, how))

    def _by_rows(self, matrix: Tensor) -> TensorView:
        """The matrix with its columns adjacent. It is copied at most once."""
        view = self.view(matrix)
        if view.strides[1] == 1:
            return view
        if view.strides[0] != 1:
            return self._contiguous(matrix)
        copies = self._relaid.setdefault(view.buffer, {})
        if view not in copies:
            copies[view] = self.variable(matrix.contiguous())
            self._add(Relayout(copies[view], view))
        return copies[view]

    def _contiguous(self, tensor: Tensor) -> TensorView:
        if tensor.is_contiguous():
            return self.view(tensor)
        self.write(copy := self.variable(tensor.contiguous()), self.view(tensor))
        return copy

    def _row(self, tensor: Tensor) -> TensorView:
        return self.view(tensor[0])._replace(step=tensor.stride(0))

    def _add(self, operation: Operation) -> None:
        if math.prod(operation.result.shape):
            (self._loop.body if self._loop else self.operations).append(operation)
            for buffer in operation.written:
                self._relaid.pop(buffer, None)


@functools.cache
def _is_composite(func: Any) -> bool:
    """In torch itself. Python adds other ways to take operations apart, for torch's compiler."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd")
