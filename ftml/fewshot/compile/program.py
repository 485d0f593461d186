"""A meta-iteration as one machine function, which runs many iterations in a call.

In torch, the iteration of a small network is hundreds of tiny operations, and calling them takes
far longer than their arithmetic. Here the tasks go one at a time, so that each stays in the cache.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ftml.fewshot.compile.builder import Builder, Variable, compiled
from ftml.fewshot.compile.operations import View
from ftml.fewshot.compile.passes import fused, hoisted, operations_of, placed, pruned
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
        outputs = [trace.variable(result.new_empty(result.shape)) for result in results]
        for output, result in zip(outputs, results, strict=True):
            trace.write(output, trace.view(result))
        # The steps hold the constants, whose addresses are in the table.
        self._steps = fused(hoisted(pruned(trace.operations, {view.buffer for view in outputs})))
        given = {view.buffer: n for n, view in enumerate([*views, *outputs], 1)}
        places, size = placed(self._steps, set(given))
        self._memory = torch.empty(size, dtype=torch.uint8)
        self._dtypes = tuple(view.dtype for view in (*views, *outputs))

        def entry(argument: View | int) -> tuple[int, int, int]:
            if isinstance(argument, int):
                return 0, argument, 0
            buffer, start, itemsize = argument.buffer, 0, argument.dtype.itemsize
            if buffer.constant is not None:
                start = buffer.constant.untyped_storage().data_ptr()
            elif buffer in places:
                start = self._memory.data_ptr() + places[buffer]
            return (
                given.get(buffer, 0),
                start + argument.offset * itemsize,
                argument.step * itemsize,
            )

        table = [len(self._steps)]
        for step in self._steps:
            calls = list[int]()
            for operation in (body := [*operations_of(step)]):
                calls += operation.function().address, len(arguments := operation.arguments())
                calls += (number for argument in arguments for number in entry(argument))
            table += step.count if isinstance(step, TaskLoop) else 1, len(body), len(calls), *calls
        self._table = torch.tensor([table], device="cpu")
        self._scratch = self._table.new_zeros(1, 1 + len(given) + len(table))

    def __call__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """For each row of the first input in turn, write the results to that row of the outputs.

        A row of an output may be the next row of an input. Every row must be contiguous.
        """
        compiled(_run, self._dtypes)([], *inputs, *outputs, self._table, self._scratch)


def _run(builder: Builder, dtypes: tuple[torch.dtype, ...]) -> None:
    """Make the calls that a table lists.

    The table has the number of steps. Each step has its repeats, its number of calls and their
    length in the table. A call has its function and its number of arguments. An argument is three
    numbers: the tensor whose row it counts from, or 0; an offset; and what each task adds to that.
    """
    for *rows, table, starts in builder.rows(*dtypes, torch.int64, torch.int64):
        for place, row in enumerate(rows, 1):
            (starts + place).put(row.address())
        arguments, step = starts + (1 + len(rows)), Variable(builder.index(1))
        for _ in builder.loop(table.item()):
            repeats, calls, length = (table + step.value).items(3)
            for task in builder.loop(repeats):
                call = Variable(step.value + 3)
                for _ in builder.loop(calls):
                    function, count = (table + call.value).items(2)
                    for n in builder.loop(count):
                        tensor, offset, stride = (table + call.value + 2 + n * 3).items(3)
                        (arguments + n).put((starts + tensor).item() + offset + stride * task)
                    builder.call(function, arguments)
                    call.value += count * 3 + 2
            step.value += length + 3
