"""How a group of threads in one warp runs code that was written for one.

Every thread runs all of the code, on its own copy of the object's numbers. The arrays belong to the
group, and only loops over `arithmetic.each` are shared out. The threads wait for one another before
and after such a loop, and before any other write to an array, so none reads an entry too late.
"""

from typing import Any

from llvmlite import ir
from numba import cuda, types
from numba.core import cgutils
from numba.cuda.core.typed_passes import NopythonTypeInference
from numba.cuda.lowering import CUDALower
from numba.extending import intrinsic, lower_builtin, models, register_model

from ftml.convex import arithmetic
from ftml.convex.compile import lanes, primitives
from ftml.convex.compile.cache import Target
from ftml.convex.compile.functions import is_built_in
from ftml.convex.compile.objects import Instance

WARP = 32
INT = ir.IntType(32)
ENTRY = types.uint32
"""The type of an index from `each`, by which a write in such a loop is known."""


class GroupTarget(Target):
    """Compiles for groups of so many threads, which is a power of two."""

    def __init__(self, dtype: str, threads: int, unrolls: bool) -> None:
        super().__init__("cuda", dtype)
        self.name, self.threads = f"{self.name}-{threads}-{unrolls:d}", threads
        self._forms = self._forms | {
            arithmetic.each: _each(threads, unrolls),
            arithmetic.across: _across(threads),
            lanes.restore: _restore,
            lanes.save: _save,
        }

    def _jit(self, function: Any) -> Any:
        function.__globals__.update(__threads__=self.threads, __range__=_range)
        if is_built_in(function):  # Numba refuses another meaning for the name `range`.
            names = (
                "__range__" if name == "range" else name for name in function.__code__.co_names
            )
            function.__code__ = function.__code__.replace(co_names=tuple(names))
        return cuda.jit(function, device=True, forceinline=True)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _register(builder: Any, name: str) -> Any:
    return _call(builder, f"llvm.nvvm.read.ptx.sreg.{name}", INT)


def _members(builder: Any, threads: int) -> Any:
    """A bit for each thread of this group. A block is one warp, with a group for each y."""
    if threads == WARP:
        return INT(-1)
    first = builder.mul(_register(builder, "tid.y"), INT(threads))
    return builder.shl(INT(2**threads - 1), first)


def _meet(builder: Any, threads: int) -> None:
    _call(builder, "llvm.nvvm.bar.warp.sync", ir.VoidType(), _members(builder, threads))


class Loop(types.SimpleIteratorType):
    """A range of indices of this type. If `threads` share it out, they meet at its end."""

    def __init__(self, index: Any, threads: int = 0) -> None:
        self.threads = threads
        super().__init__(f"loop_{index}_{threads}", index)


@register_model(Loop)
class _LoopModel(models.StructModel):
    def __init__(self, manager: Any, kind: Loop) -> None:
        index = kind.yield_type
        fields = ("index", types.EphemeralPointer(index)), ("stop", index), ("step", index)
        super().__init__(manager, kind, fields)


def _loop(context: Any, builder: Any, kind: Loop, start: Any, stop: Any, step: Any) -> Any:
    loop = context.make_helper(builder, kind)
    loop.index, loop.stop, loop.step = cgutils.alloca_once_value(builder, start), stop, step
    return loop._getvalue()


@lower_builtin("iternext", Loop)
def _next_index(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
    (kind,), result = signature.args, context.make_helper(builder, signature.return_type)
    loop = context.make_helper(builder, kind, values[0])
    result.first = index = builder.load(loop.index)
    sides = (builder.icmp_signed(sign, index, loop.stop) for sign in "><")
    result.second = builder.select(cgutils.is_neg_int(builder, loop.step), *sides)
    builder.store(builder.add(index, loop.step, flags=["nsw"]), loop.index)
    if kind.threads:
        with builder.if_then(builder.not_(result.second)):
            _meet(builder, kind.threads)
    return result._getvalue()


@intrinsic
def _range(_: Any, *given: Any) -> Any:
    """Numba's own hides from the compiler that an index never overflows, and so is not negative."""

    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        zero, one = (context.get_constant(types.int64, number) for number in (0, 1))
        limits = cgutils.unpack_tuple(builder, values[0])
        limits = [zero, *limits, one] if len(limits) == 1 else [*limits, one]
        return _loop(context, builder, signature.return_type, *limits[:3])

    if not all(isinstance(kind, types.Integer) for kind in given):
        return None
    return Loop(types.int64)(types.StarArgTuple.from_types([types.int64] * len(given))), build


def _each(threads: int, unrolls: bool) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        _meet(builder, threads)
        # The compiler unrolls a loop only if it knows the step.
        step = INT(threads) if unrolls else _register(builder, "ntid.x")
        limits = _register(builder, "tid.x"), builder.trunc(values[0], INT), step
        return _loop(context, builder, signature.return_type, *limits)

    return intrinsic(lambda _, count: (Loop(ENTRY, threads)(types.int64), build))


def _across(threads: int) -> Any:
    def build(_: Any, b: Any, signature: Any, values: list[Any]) -> Any:
        total, bits = values[0], signature.return_type.bitwidth
        words, reply = ir.VectorType(INT, bits // 32), ir.LiteralStructType([INT, ir.IntType(1)])
        for step in range(threads.bit_length() - 1):
            other = b.bitcast(total, words)
            for word in map(INT, range(words.count)):
                swap = INT(3), b.extract_element(other, word), INT(2**step), INT(31)
                got = _call(b, "llvm.nvvm.shfl.sync.i32", reply, _members(b, threads), *swap)
                other = b.insert_element(other, b.extract_value(got, 0), word)
            # This addition is never fused with a product, so every thread gets the same bits.
            total = b.asm(
                ir.FunctionType(total.type, [total.type] * 2),
                f"add.rn.f{bits} $0, $1, $2;",
                "=f,f,f" if bits == 32 else "=d,d,d",
                [total, b.bitcast(other, total.type)],
                side_effect=False,
            )
        return total

    return intrinsic(lambda _, total: (total(total), build))


def _restore(obj: Any, state: Any, row: int) -> None:
    for j in range(len(obj._numbers)):
        obj._numbers[j] = state.numbers[row, j]
    lanes.fetch(obj._arrays, state.arrays, row)


def _save(state: Any, row: int, obj: Any) -> None:
    for j in range(len(obj._numbers)):
        state.numbers[row, j] = obj._numbers[j]
    lanes.put(state.arrays, row, obj._arrays)


@intrinsic
def own_copy(_: Any, values: Any) -> Any:
    """A tuple as an array of this thread's own, which the compiler can keep in registers."""

    def build(context: Any, builder: Any, signature: Any, given: list[Any]) -> Any:
        length = context.get_constant(types.intp, len(values))
        place = cgutils.alloca_once_value(builder, given[0])
        return primitives.view(context, builder, signature.return_type, place, [length])

    return types.Array(values.dtype, 1, "C")(values), build


def _lower(self: Any, statement: Any, lower: Any = CUDALower.lower_inst) -> Any:
    """Make the threads meet before each write that all of them make."""
    threads = self.func_ir.func_id.func.__globals__.get("__threads__")
    if threads and _all_write(statement, self.typeof):
        _meet(self.builder, threads)
    return lower(self, statement)


def _all_write(statement: Any, typeof: Any) -> bool:
    """Of the NumPy calls that write to an array, only its `fill` compiles for a GPU."""
    if type(statement).__name__ in ("SetItem", "StaticSetItem"):
        variable = getattr(statement, "index_var", statement.index)
        index = variable and typeof(variable.name)
        return ENTRY not in getattr(index, "types", [index])
    call: Any = getattr(statement, "value", None)
    callee = typeof(call.func.name) if getattr(call, "op", "") == "call" else None
    return getattr(callee, "typing_key", None) == (types.Array, "fill")


def _infer(self: Any, state: Any, infer: Any = NopythonTypeInference.run_pass) -> Any:
    """Numba refuses, as the last step of typing, to return an array that is not an argument, in
    case it is local. An object's arrays outlive every call.
    """
    try:
        return infer(self, state)
    except Exception as error:
        ours = any(isinstance(argument, Instance) for argument in state.args)
        if not (ours and "Only accept returning of array" in str(error)):
            raise
        return True


# numba-cuda takes no pipeline of ours. Both of these leave other programs' kernels as they were.
CUDALower.lower_inst, NopythonTypeInference.run_pass = _lower, _infer
