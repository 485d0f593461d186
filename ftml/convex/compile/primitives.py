"""The compiler's own forms of the few functions in `arithmetic` and `lanes` that need one."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from ftml.convex import arithmetic
from ftml.convex.arithmetic import dot, fill, flat, like
from ftml.convex.compile import lanes
from ftml.convex.compile.lanes import WIDTH, fetch, put
from ftml.convex.compile.simd import ELEMENTS, Vector, common

INT = ir.IntType(32)


def view(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """A contiguous array that borrows its memory."""
    array, element = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    strides = [context.get_constant(types.intp, context.get_abi_sizeof(element))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(data, element.as_pointer())
    parts = {"data": data, "shape": shape, "strides": strides, "itemsize": strides[-1]}
    context.populate_array(array, **parts, meminfo=None)
    return array._getvalue()


def _same(_: Any, __: Any, ___: Any, values: list[Any]) -> Any:
    return values[-1]


def _each(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_element(vector, INT(lane)) for lane in range(vector.type.count)]


@intrinsic
def _flat(_: Any, array: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        return view(context, builder, signature.return_type, source.data, [source.nitems])

    return (array.copy(ndim=1)(array), build) if getattr(array, "layout", "") == "C" else None


@intrinsic
def _like(_: Any, array: Any, value: Any) -> Any:
    return array.dtype(array, array.dtype), _same


@intrinsic
def _across(_: Any, total: Any) -> Any:
    return total(total), _same


@intrinsic
def _double(_: Any, value: Any) -> Any:
    kind = value.of(types.float64) if isinstance(value, Vector) else types.float64
    return kind(kind), _same


@intrinsic
def _where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    plain = typing.unify_types(types.unliteral(chosen), types.unliteral(otherwise))
    truth = condition.of(types.boolean) if isinstance(condition, Vector) else types.boolean
    kind: Any = common(truth, plain) if isinstance(truth, Vector) else plain
    return kind(truth, kind, kind), lambda _, builder, __, values: builder.select(*values)


@intrinsic
def _everywhere(_: Any, condition: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: list[Any]) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(condition.width))
        return builder.icmp_unsigned("==", bits, bits.type(-1))

    simd = isinstance(condition, Vector)
    return (
        (types.boolean(condition.of(types.boolean)), build)
        if simd
        else (types.boolean(types.boolean), _same)
    )


@intrinsic
def _greatest(_: Any, count: Any) -> Any:
    def build(_: Any, b: Any, __: Any, values: list[Any]) -> Any:
        return reduce(lambda x, y: b.select(b.icmp_signed(">", x, y), x, y), _each(b, values[0]))

    return types.int64(count), build if isinstance(count, Vector) else _same


@intrinsic(prefer_literal=True)
def lanes_from(_: Any, first: Any, width: Any) -> Any:
    """A vector of `first` and the indices that follow it. Its width must be a constant."""

    def build(_: Any, builder: Any, __: Any, values: list[Any]) -> Any:
        return builder.add(values[0], kind.vector([*range(kind.width)]))

    kind = Vector(types.int64, width.literal_value)
    return kind(kind, width), build


def _places(context: Any, builder: Any, kind: Any, array: Any, indices: Any) -> list[Any]:
    data = context.make_array(kind)(context, builder, array).data
    return [builder.gep(data, [index]) for index in _each(builder, indices)]


@infer_global(operator.getitem)
@infer_global(operator.setitem)
class _Indexing(AbstractTemplate):
    """`cells[indices]` has a cell for each lane."""

    def generic(self, arguments: Any, keywords: Any) -> Any:
        cells, indices, *value = arguments
        whole = isinstance(indices, Vector) and indices.element == types.int64
        if not whole or getattr(cells, "ndim", 0) != 1 or cells.layout != "C":
            return None
        vector = indices.of(cells.dtype)
        return types.none(cells, indices, vector) if value else vector(cells, indices)


@lower_builtin(operator.getitem, types.Array, Vector)
def _gather(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
    vector = signature.return_type.vector(None)
    for lane, place in enumerate(_places(context, builder, signature.args[0], *values)):
        vector = builder.insert_element(vector, builder.load(place), INT(lane))
    return vector


@lower_builtin(operator.setitem, types.Array, Vector, Vector)
def _scatter(context: Any, builder: Any, signature: Any, values: list[Any]) -> None:
    places = _places(context, builder, signature.args[0], *values[:2])
    for value, place in zip(_each(builder, values[2]), places, strict=True):
        builder.store(value, place)


@intrinsic
def _transpose(_: Any, array: Any, column: Any, cells: Any, starts: Any) -> Any:
    """Eight cells from each lane's start become eight vectors, from `column` on."""

    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        stored, places = starts.of(cells.dtype), _places(context, builder, cells, *values[2:])
        pointer, width = Vector(cells.dtype, WIDTH).vector.as_pointer(), starts.width
        rows = [builder.load(builder.bitcast(place, pointer), align=1) for place in places]
        if width > WIDTH:  # Each half of the lanes is transposed in its half of the registers.
            both, halves = ir.VectorType(INT, width)([*range(width)]), (rows[:WIDTH], rows[WIDTH:])
            rows = [builder.shuffle_vector(*pair, both) for pair in zip(*halves, strict=True)]
        for bit in (1, 2, 4):
            for i in (i for i in range(WIDTH) if not i & bit):
                low = [width + j - bit if j & bit else j for j in range(width)]
                masks = (ir.VectorType(INT, width)([j + by for j in low]) for by in (0, bit))
                pair = rows[i], rows[i + bit]
                rows[i], rows[i + bit] = (builder.shuffle_vector(*pair, mask) for mask in masks)
        first = builder.gep(
            context.make_array(array)(context, builder, values[0]).data, values[1:2]
        )
        for j, vector in enumerate(rows):
            vector = context.cast(builder, vector, stored, array.dtype)
            builder.store(vector, builder.gep(first, [INT(j)]), align=1)

    return types.none(array, types.int64, cells, starts), build


@intrinsic
def _prefetch(_: Any, cells: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        data = context.make_array(cells)(context, builder, values[0]).data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT, INT, INT])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for each in _each(builder, values[1]) if isinstance(index, Vector) else values[1:]:
            place = builder.bitcast(builder.gep(data, [each]), cgutils.voidptr_t)
            builder.call(prefetch, [place, INT(0), INT(3), INT(1)])

    return types.none(cells, index), build


def _expect(table: Any, row: Any) -> None:
    cells, start = flat(table), row * table.shape[1]
    for j in range(0, min(table.shape[1] + 8, 64), 64 // table.itemsize):
        _prefetch(cells, start + j)


def _fetch_vectors(array: Any, table: Any, row: Any) -> None:
    array, cells, start = flat(array), flat(table), row * table.shape[1]
    if len(array) < WIDTH:
        for j in range(len(array)):
            array[j] = cells[start + j]
    else:
        for j in range(0, len(array), WIDTH):
            column = min(j, len(array) - WIDTH)
            _transpose(array, column, cells, start + column)


def _put_vectors(table: Any, row: Any, array: Any) -> None:
    array, cells, start = flat(array), flat(table), row * table.shape[1]
    for j in range(len(array)):
        cells[j:][start] = array[j]


def _dot_vectors(a: Any, b: Any) -> Any:
    """LLVM splits a sum of plain numbers by itself, so that no product waits for the one before."""
    a, b, most = flat(a), flat(b), a.size // 4
    one = two = three = four = like(a, 0)
    for j in range(most):
        one += a[4 * j] * b[4 * j]
        two += a[4 * j + 1] * b[4 * j + 1]
        three += a[4 * j + 2] * b[4 * j + 2]
        four += a[4 * j + 3] * b[4 * j + 3]
    for j in range(4 * most, len(a)):
        one += a[j] * b[j]
    return (one + two) + (three + four)


def _scores_vectors(z: Any, theta: Any, x: Any) -> None:
    """Two sums for each of four outputs, for the same reason. Only float32 has the registers."""
    for k in range(0, len(z) - 2, 4):
        last = min(k + 3, len(z) - 1)
        a, b, c, d = theta[k], theta[k + 1], theta[k + 2], theta[last]
        end = len(x) - 1
        odd = x[end] * (len(x) % 2)
        one, two, three, four = a[end] * odd, b[end] * odd, c[end] * odd, d[end] * odd
        five = six = seven = eight = like(x, 0)
        for pair in range(len(x) // 2):
            i, j = 2 * pair, 2 * pair + 1
            one, five = one + a[i] * x[i], five + a[j] * x[j]
            two, six = two + b[i] * x[i], six + b[j] * x[j]
            three, seven = three + c[i] * x[i], seven + c[j] * x[j]
            four, eight = four + d[i] * x[i], eight + d[j] * x[j]
        z[k], z[k + 1], z[k + 2], z[last] = one + five, two + six, three + seven, four + eight
    for k in range((len(z) + 1) // 4 * 4, len(z)):
        z[k] = dot(x, theta[k])


def _add_outer_vectors(theta: Any, factor: Any, slope: Any, x: Any) -> Any:
    """Two outputs at a time, and two sums of squares for each."""
    one = two = three = four = like(theta, 0)
    for k in range(0, len(slope), 2):
        other = min(k + 1, len(slope) - 1)
        a, b, p, q = (
            theta[k],
            theta[other],
            like(x, factor) * slope[k],
            like(x, factor) * slope[other],
        )
        for j in range(len(x) if other > k else 0):
            c, d = a[j] + p * x[j], b[j] + q * x[j]
            a[j], b[j] = c, d
            one, two, three, four = three, four, one + c * c, two + d * d
        for j in range(0 if other > k else len(x)):
            a[j] += p * x[j]
            one, two, three, four = two, three, four, one + a[j] * a[j]
    return (one + two) + (three + four)


def _restore(obj: Any, state: Any, row: Any) -> None:
    fetch(obj._numbers, state.numbers, row)
    fetch(obj._arrays, state.arrays, row)


def _clear(obj: Any) -> None:
    fill(obj._scratch, 0)


def _save(state: Any, row: Any, obj: Any) -> None:
    put(state.numbers, row, obj._numbers)
    put(state.arrays, row, obj._arrays)


@intrinsic
def _blocks(_: Any, array: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        *shape, last = cgutils.unpack_tuple(builder, source.shape)
        shape.append(builder.udiv(last, last.type(WIDTH)))
        return view(context, builder, signature.return_type, source.data, shape)

    kind = types.Array(Vector(array.dtype, WIDTH), array.ndim, "C", aligned=False)
    return (kind(array), build) if array.layout == "C" else None


@intrinsic
def _block_size(_: Any, array: Any) -> Any:
    size = array.dtype.width if isinstance(array.dtype, Vector) else 1
    return types.int64(array), lambda context, *_: context.get_constant(types.int64, size)


def _cell(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
    """Where one row's value lies in a block, which may be a plain number."""
    kind = signature.args[0]
    block = builder.gep(context.make_array(kind)(context, builder, values[0]).data, values[1:2])
    cells = builder.bitcast(block, ELEMENTS[_element(kind.dtype)].as_pointer())
    return builder.gep(cells, values[2:3])


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, Vector) else kind


@intrinsic
def _get_row(_: Any, array: Any, index: Any, row: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        return builder.load(_cell(context, builder, signature, values))

    return _element(array.dtype)(array, types.int64, types.int64), build


@intrinsic
def _set_row(_: Any, array: Any, index: Any, row: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        builder.store(values[3], _cell(context, builder, signature, values))

    return types.none(array, types.int64, types.int64, _element(array.dtype)), build


@intrinsic
def _across_rows(_: Any, array: Any, block: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: list[Any]) -> Any:
        total = values[1]
        for by in (4, 2, 1):
            swap = ir.VectorType(INT, WIDTH)([lane ^ by for lane in range(WIDTH)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, swap))
        return builder.extract_element(total, INT(0))

    return _element(block)(array, block), build if isinstance(block, Vector) else _same


# Numba's own way to LAPACK's syevd: precision, job, triangle, size, matrix, stride and values.
_DOUBLES = types.CPointer(types.float64)
_SYEVD = types.ExternalFunction(
    "numba_ez_xxxevd", types.intc(*[types.char] * 3, types.intp, _DOUBLES, types.intp, _DOUBLES)
)
_DOUBLE, _VECTORS, _LOWER = map(types.char, b"dVL")


def _by_lapack(matrix: Any, values: Any) -> Any:
    size, stride = matrix.shape
    return _SYEVD(_DOUBLE, _VECTORS, _LOWER, size, matrix.ctypes, stride, values.ctypes) == 0


Forms = dict[Callable[..., Any], Any]

ANYWHERE: Forms = {
    arithmetic.where: _where,
    arithmetic.everywhere: _everywhere,
    arithmetic.flat: _flat,
    arithmetic.like: _like,
    arithmetic.double: _double,
    arithmetic.sqrt: math.sqrt,
    arithmetic.exp: math.exp,
    arithmetic.log: math.log,
    lanes.greatest: _greatest,
    lanes.restore: _restore,
    lanes.save: _save,
    lanes.clear: _clear,
}
ON_A_CPU: Forms = ANYWHERE | {
    arithmetic.each: range,
    arithmetic.across: _across,
    lanes.expect: _expect,
}
IN_VECTORS: Forms = ON_A_CPU | {
    fetch: _fetch_vectors,
    put: _put_vectors,
    arithmetic.dot: _dot_vectors,
    arithmetic.add_outer: _add_outer_vectors,
}
IN_FLOAT32_VECTORS: Forms = IN_VECTORS | {arithmetic.scores: _scores_vectors}
ROWS_IN_VECTORS: Forms = ON_A_CPU | {
    lanes.by_lapack: _by_lapack,
    lanes.blocks: _blocks,
    lanes.block_size: _block_size,
    lanes.get_row: _get_row,
    lanes.set_row: _set_row,
    lanes.across_rows: _across_rows,
}
