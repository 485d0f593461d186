"""What is done to a trace before it runs: less work, fewer passes, and little memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ftml.fewshot.compile.operations import (
    Entrywise,
    Joining,
    KernelCall,
    Operation,
    TensorBuffer,
    TensorView,
)
from ftml.fewshot.compile.tracing import TaskLoop

Steps = list[Operation | TaskLoop]

CACHE_LINE = 64


def operations_of(*steps: Operation | TaskLoop) -> Iterator[Operation]:
    for step in steps:
        yield from step.body if isinstance(step, TaskLoop) else [step]


def optimised(steps: Steps, wanted: set[TensorBuffer]) -> Steps:
    """Steps that leave the same numbers in the wanted buffers."""
    return _forwarded(_fused(_hoisted(_pruned(steps, wanted)), wanted), wanted)


def _pruned(steps: Steps, wanted: set[TensorBuffer]) -> Steps:
    """Without the operations on which no wanted buffer depends."""
    kept, wanted = {}, set(wanted)
    for operation in reversed([*operations_of(*steps)]):
        if not wanted.isdisjoint(operation.written):
            kept[id(operation)] = operation
            wanted.update(view.buffer for view in operation.operands)
    return _keeping(steps, kept)


def _hoisted(steps: Steps) -> Steps:
    """With what is the same for every task computed once, before the loop over tasks."""
    writers, result = _writers(steps), Steps()
    for step in steps:
        if isinstance(step, TaskLoop):
            varying, body = {buffer for own in step.body for buffer in own.written}, []
            for operation in step.body:
                reads = any(view.step or view.buffer in varying for view in operation.operands)
                shared = operation.result.step or writers[operation.result.buffer] > 1
                if reads or shared or isinstance(operation, KernelCall):
                    body.append(operation)
                else:
                    result.append(operation)
                    varying.remove(operation.result.buffer)
            step = TaskLoop(step.count, body)
        result.append(step)
    return result


def _fused(steps: Steps, wanted: set[TensorBuffer]) -> Steps:
    """With each entrywise result that only one entrywise operation reads computed inside that."""
    writers, readers, loops = _writers(steps), _readers(steps), _loops(steps)
    kept: dict[int, Operation] = {}
    producers: dict[TensorBuffer, tuple[int, Entrywise]] = {}
    dependents: defaultdict[TensorBuffer, list[TensorBuffer]] = defaultdict(list)
    for operation in operations_of(*steps):
        key, result = id(operation), operation.result.buffer
        for buffer in dict.fromkeys(view.buffer for view in operation.operands):
            other, producer = producers.get(buffer, (0, None))
            beside = producer and loops.get(other) is loops.get(key)
            if producer and beside and isinstance(operation, Entrywise):
                operation = (joined := operation.absorbing(producer)) or operation
                if joined:
                    del kept[other]
        kept[key] = operation
        # A formula cannot move past a change to what it reads.
        for buffer in operation.written:
            for stale in dependents.pop(buffer, []):
                producers.pop(stale, None)
        once = writers[result] == readers[result] == 1 and result not in wanted
        if once and isinstance(operation, Entrywise) and not operation.reduction:
            producers[result] = key, operation
            for view in operation.operands:
                dependents[view.buffer].append(result)
    return _keeping(steps, kept)


def _forwarded(steps: Steps, wanted: set[TensorBuffer]) -> Steps:
    """With what only a concatenation reads written straight to its place in that."""
    operations, writers, readers = [*operations_of(*steps)], _writers(steps), _readers(steps)
    kept, loops = {id(own): own for own in operations}, _loops(steps)
    producers = {
        own.result.buffer: own for own in operations if not isinstance(own, KernelCall | Joining)
    }
    for copy in (own for own in operations if isinstance(own, Joining)):
        (part,), place = copy.formula.arguments, copy.result
        if not isinstance(part, TensorView) or not (producer := producers.get(part.buffer)):
            continue
        whole = math.prod(part.shape) * part.dtype.itemsize == part.buffer.size
        alike = (part.dtype, part.strides) == (place.dtype, place.strides)
        once = writers[part.buffer] == readers[part.buffer] == 1 and part.buffer not in wanted
        if whole and alike and once and loops.get(id(producer)) is loops.get(id(copy)):
            result = producer.result._replace(
                buffer=place.buffer, offset=place.offset + producer.result.offset
            )
            kept[id(producer)] = replace(producer, result=result)
            del kept[id(copy)]
    return _keeping(steps, kept)


def placed(steps: Steps, given: set[TensorBuffer]) -> tuple[dict[TensorBuffer, int], int]:
    """Where each temporary buffer lies in the working memory, and the size of that.

    A buffer takes the lowest place that is free, so that the same few cache lines serve again.
    """
    first: dict[TensorBuffer, int] = {}
    last: dict[TensorBuffer, int] = {}
    now = 0
    for step in steps:
        body = [*operations_of(step)]
        for time, operation in enumerate(body, now):
            for view in (operation.result, *operation.operands):
                if view.buffer not in given and view.buffer.constant is None:
                    # What is not a task's own must last for the whole of the loop over tasks.
                    first.setdefault(view.buffer, now - 1 if view.step else time)
                    last[view.buffer] = time if first[view.buffer] >= now else now + len(body) - 1
        now += len(body)
    places: dict[TensorBuffer, int] = {}
    live: list[TensorBuffer] = []
    for buffer in sorted(first, key=first.__getitem__):
        live, place = [other for other in live if last[other] >= first[buffer]], 0
        for other in sorted(live, key=places.__getitem__):
            if place + buffer.size <= places[other]:
                break
            place = places[other] + -(-other.size // CACHE_LINE) * CACHE_LINE
        places[buffer] = place
        live.append(buffer)
    return places, max((place + buffer.size for buffer, place in places.items()), default=0)


def _writers(steps: Steps) -> Counter[TensorBuffer]:
    return Counter(buffer for own in operations_of(*steps) for buffer in own.written)


def _readers(steps: Steps) -> Counter[TensorBuffer]:
    return Counter(b for own in operations_of(*steps) for b in {v.buffer for v in own.operands})


def _loops(steps: Steps) -> dict[int, TaskLoop]:
    """The loop that each operation is in, by its `id`."""
    return {id(own): step for step in steps if isinstance(step, TaskLoop) for own in step.body}


def _keeping(steps: Steps, kept: dict[int, Operation]) -> Steps:
    """The steps in the same order, with `kept[id(operation)]` for each operation that has one."""
    result = Steps()
    for step in steps:
        if isinstance(step, TaskLoop):
            result.append(TaskLoop(step.count, [kept[id(o)] for o in step.body if id(o) in kept]))
        elif id(step) in kept:
            result.append(kept[id(step)])
    return result
