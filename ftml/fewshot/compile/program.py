"""A traced computation as a list of compiled loops, which runs without Python.

In torch, a meta-iteration is hundreds of small operations, and calling them can take far longer
than their arithmetic. Here the tasks also go one at a time, so that each stays in the cache.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ftml.fewshot.compile.builder import Builder, Variable, compiled
from ftml.fewshot.compile.operations import TensorBuffer, TensorView
from ftml.fewshot.compile.passes import Steps, operations_of, optimised, placed
from ftml.fewshot.compile.tracing import TaskLoop, Trace


class CompiledFunction:
    """A function from tensors to tensors, compiled for the shapes of the `examples`.

    `function(trace, *tensors)` may use `trace.over_tasks`. It must do the same whatever numbers its
    tensors hold.

    Raises:
        Untraceable: If it uses an operation that is not known here.
    """

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], examples: Sequence[Tensor]
    ) -> None:
        trace = Trace()
        inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in examples]
        views = [trace.variable(tensor) for tensor in inputs]
        with trace:
            results = function(trace, *inputs)
        outputs = list[TensorView]()
        for result in results:
            view, taken = trace.view(result), [own.buffer for own in (*views, *outputs)]
            whole = result.is_contiguous() and result.nbytes == view.buffer.size
            if not whole or view.buffer.constant is not None or view.buffer in taken:
                trace.write(
                    view := trace.variable(result.new_empty(result.shape)), trace.view(result)
                )
            outputs.append(view)
        # The steps hold the constants, whose addresses are in the table.
        self._steps = optimised(trace.operations, {view.buffer for view in outputs})
        self._dtypes = tuple(view.dtype for view in (*views, *outputs))
        self._shapes = [view.shape for view in (*views, *outputs)]
        given = {view.buffer: n for n, view in enumerate([*views, *outputs], 1)}
        places, size = placed(self._steps, set(given))
        self._memory = torch.empty(size, dtype=torch.uint8)
        addresses = {buffer: self._memory.data_ptr() + place for buffer, place in places.items()}
        self._table, self._arguments = _tables(self._steps, given, addresses)

    def __call__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """For each row of the first input in turn, write the results to that row of the outputs.

        A row of an output may be the next row of an input. Every row must be contiguous.

        Raises:
            ValueError: If a row has another type or shape than was compiled for.
        """
        for given, dtype, shape in zip(
            [*inputs, *outputs], self._dtypes, self._shapes, strict=True
        ):
            if given.dtype != dtype or given.shape[1:] != shape:
                found = f"{given.dtype} {list(given.shape[1:])}"
                raise ValueError(f"the code was compiled for {dtype} {list(shape)}, not {found}")
        compiled(_run, self._dtypes)([], *inputs, *outputs, self._table, self._arguments)


def _tables(
    steps: Steps, given: dict[TensorBuffer, int], addresses: dict[TensorBuffer, int]
) -> tuple[Tensor, Tensor]:
    """The calls to make, and all their arguments.

    The first table starts with the number of steps. A step is its repeats, its number of changes
    and its number of calls, and then those. A change sets an argument for the present row and task:
    it is that argument's place, the place of a start, an offset, and what each task adds. A call is
    a function and the place of its arguments. The second table begins with the starts, which are
    zero and then the address of each given tensor's row.
    """
    table, arguments = [len(steps)], [0] * (1 + len(given))
    for step in steps:
        changes, calls = list[int](), list[int]()
        for operation in operations_of(step):
            calls += operation.function().address, len(arguments)
            for view in operation.arguments():
                if isinstance(view, int):
                    arguments.append(view)
                    continue
                buffer, size = view.buffer, view.dtype.itemsize
                address = addresses.get(buffer, 0) + view.offset * size
                if buffer.constant is not None:
                    address += buffer.constant.untyped_storage().data_ptr()
                if buffer in given or view.step:
                    changes += len(arguments), given.get(buffer, 0), address, view.step * size
                arguments.append(address)
        repeats = step.count if isinstance(step, TaskLoop) else 1
        table += repeats, len(changes) // 4, len(calls) // 2, *changes, *calls
    return torch.tensor([table], device="cpu"), torch.tensor([arguments], device="cpu")


def _run(builder: Builder, dtypes: tuple[torch.dtype, ...]) -> None:
    """Make the calls that `_tables` lists, for each row."""
    for *rows, table, arguments in builder.rows(*dtypes, torch.int64, torch.int64):
        for place, row in enumerate(rows, 1):
            (arguments + place).put(row.address())
        position = Variable(builder.index(1))
        for _ in builder.loop(table.item()):
            step = table + position.value
            repeats, changes, calls = step.items(3)
            for task in builder.loop(repeats):
                for n in builder.loop(changes):
                    changed, start, offset, stride = (step + 3 + n * 4).items(4)
                    (arguments + changed).put((arguments + start).item() + offset + stride * task)
                for n in builder.loop(calls):
                    function, first = (step + 3 + changes * 4 + n * 2).items(2)
                    builder.call(function, arguments + first)
            position.value += changes * 4 + calls * 2 + 3
