"""A number type that holds several numbers, so that code for one lane runs several in a register.

A comparison gives a mask, on which `if` does not compile. So code that compiles for SIMD
takes the same path in every lane.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

ELEMENTS = {
    types.boolean: ir.IntType(1),
    types.int64: ir.IntType(64),
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}
NUMBERS = types.Boolean, types.Integer, types.Float


class Vector(types.Type):
    def __init__(self, element: Any, width: int) -> None:
        self.element, self.width = element, width
        self.vector = ir.VectorType(ELEMENTS[element], width)
        super().__init__(f"vector_{element}_{width}")

    def of(self, element: Any) -> "Vector":
        return Vector(element, self.width)

    def unify(self, context: Any, other: Any) -> "Vector | None":
        return common(self, other)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        floats = isinstance(self.element, types.Float) and common(self, other)
        return Conversion.safe if floats or common(self, other) == self else None


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def common(*kinds: Any) -> Vector | None:
    """The widest vector. As in NumPy, a plain number takes the precision of a vector of floats."""
    vectors = [kind.element for kind in kinds if isinstance(kind, Vector)]
    if not vectors or not all(isinstance(kind, (Vector, *NUMBERS)) for kind in kinds):
        return None
    if not any(isinstance(element, types.Float) for element in vectors):
        vectors += [types.float64 for kind in kinds if isinstance(kind, types.Float)]
        vectors += [types.int64 for kind in kinds if isinstance(kind, types.Integer)]
    first = next(kind for kind in kinds if isinstance(kind, Vector))
    return first.of(max(vectors, key=list(ELEMENTS).index))


@lower_cast(Vector, Vector)
def _convert(context: Any, builder: Any, source: Vector, wanted: Vector, value: Any) -> Any:
    if source.element == types.boolean:
        return builder.select(value, _constant(wanted.vector, 1), wanted.vector(None))
    name = {types.int64: "sitofp", types.float32: "fpext", types.float64: "fptrunc"}
    return getattr(builder, name[source.element])(value, wanted.vector)


def _spread(context: Any, builder: Any, source: Any, wanted: Vector, value: Any) -> Any:
    value = context.cast(builder, value, source, wanted.element)
    one = builder.insert_element(wanted.vector(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), wanted.width)(None))


for _number in NUMBERS:
    lower_cast(_number, Vector)(_spread)
lower_cast(types.BooleanLiteral, Vector)(_spread)
lower_cast(types.IntegerLiteral, Vector)(_spread)


def _constant(vector: Any, value: float) -> Any:
    return vector([value] * vector.count)


def _llvm(name: str, builder: Any, *values: Any) -> Any:
    vector = values[0].type
    kind = ir.FunctionType(vector, [vector] * len(values))
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _binary(floats: str, integers: str, builder: Any, a: Any, b: Any) -> Any:
    if isinstance(a.type.element, ir.IntType):
        return getattr(builder, integers)(a, b)
    return getattr(builder, floats)(a, b, flags=["contract"])


def _compare(sign: str, builder: Any, a: Any, b: Any) -> Any:
    if isinstance(a.type.element, ir.IntType):
        return builder.icmp_signed(sign, a, b)
    return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, a, b)


def _extreme(sign: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare(sign, builder, b, a), b, a)


def _format(vector: Any) -> tuple[Any, Any, int, int]:
    """For a vector of floats: its constants, integers of its size, its mantissa's bits and bias."""
    size, bits, bias = (32, 23, 127) if vector.element == ir.FloatType() else (64, 52, 1023)
    return partial(_constant, vector), ir.VectorType(ir.IntType(size), vector.count), bits, bias


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    terms = [_constant(x.type, value) for value in reversed(coefficients)]
    return reduce(lambda total, term: _llvm("fmuladd", builder, total, x, term), terms)


def _exp(b: Any, x: Any, /) -> Any:
    """2ⁿ · exp(r), with |r| ≤ ln 2 / 2. What would be subnormal is 0."""
    number, whole, bits, bias = _format(x.type)
    limit = (bias + 1) * math.log(2)
    x = _extreme("<", b, _extreme(">", b, x, number(-limit)), number(limit + 1))
    # Adding this rounds to a whole number, which is then the lowest bits of the sum.
    magic = number(1.5 * 2**bits + bias - 1)
    shifted = _extreme(
        ">", b, _llvm("fmuladd", b, x, number(1 / math.log(2)), magic), number(1.5 * 2**bits)
    )
    n = b.fsub(shifted, magic, flags=["contract"])
    r = _llvm("fmuladd", b, n, number(-0.693359375), x)
    r = _llvm("fmuladd", b, n, number(2.1219444005469058e-4), r)
    twice = _polynomial(b, r, [2 / math.factorial(k) for k in range(8 if bits == 23 else 14)])
    half = b.bitcast(b.shl(b.bitcast(shifted, whole), _constant(whole, bits)), x.type)
    return b.fmul(twice, half, flags=["contract"])


def _log(b: Any, x: Any, /) -> Any:
    """n ln 2 + 2 artanh((m − 1)/(m + 1)), where x = 2ⁿ m and m is near 1."""
    number, whole, bits, bias = _format(x.type)
    plus, minus, times, over = (
        partial(_binary, f, "", b) for f in ("fadd", "fsub", "fmul", "fdiv")
    )
    subnormal = _compare("<", b, x, number(2.0 ** (1 - bias)))
    pattern = b.bitcast(b.select(subnormal, times(x, number(2.0**bits)), x), whole)
    n = b.ashr(b.sub(pattern, b.bitcast(number(0.5**0.5), whole)), _constant(whole, bits))
    m = b.bitcast(b.sub(pattern, b.shl(n, _constant(whole, bits))), x.type)
    n = b.sitofp(b.trunc(n, ir.VectorType(ir.IntType(16), x.type.count)), x.type)
    n = minus(n, b.select(subnormal, number(bits), number(0)))
    s = over(minus(m, number(1)), plus(m, number(1)))
    series = _polynomial(b, times(s, s), [2 / (2 * k + 1) for k in range(5 if bits == 23 else 11)])
    value = b.select(
        _compare("<", b, x, number(math.inf)),
        plus(times(s, series), times(n, number(math.log(2)))),
        x,
    )
    edge = b.select(_compare("==", b, x, number(0)), number(-math.inf), number(math.nan))
    return b.select(_compare(">", b, x, number(0)), value, edge)


def _define(function: Any, arity: int, emit: Callable[..., Any], least: Any, gives: Any) -> None:
    """`least` is the kind of number that the arguments are raised to, if they are below it."""

    class Template(AbstractTemplate):
        def generic(self, arguments: tuple[Any, ...], keywords: Any) -> Any:
            kind = len(arguments) == arity and common(*arguments, least)
            if kind and (least != types.boolean or kind.element == least):
                return kind.of(gives or kind.element)(*[kind] * arity)
            return None

    infer_global(function)(Template)
    lower_builtin(function, *[Vector] * arity)(
        lambda _, builder, __, values: emit(builder, *values)
    )


for _name, _emit, _least in [
    ("add", partial(_binary, "fadd", "add"), types.int64),
    ("sub", partial(_binary, "fsub", "sub"), types.int64),
    ("mul", partial(_binary, "fmul", "mul"), types.int64),
    ("truediv", partial(_binary, "fdiv", ""), types.float64),
    ("and_", partial(_binary, "", "and_"), types.boolean),
    ("or_", partial(_binary, "", "or_"), types.boolean),
]:
    for _function in (_name, "i" + _name.rstrip("_")):
        _define(getattr(operator, _function), 2, _emit, _least, None)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), 2, partial(_compare, _sign), types.int64, types.boolean)
_define(max, 2, partial(_extreme, ">"), types.int64, None)
_define(min, 2, partial(_extreme, "<"), types.int64, None)
_UNARY: dict[Any, Callable[..., Any]] = {
    operator.neg: lambda builder, value, /: builder.fneg(value),
    **dict.fromkeys([abs, math.fabs], partial(_llvm, "fabs")),
    **dict.fromkeys([math.sqrt, np.sqrt], partial(_llvm, "sqrt")),
    **dict.fromkeys([math.exp, np.exp], _exp),
    **dict.fromkeys([math.log, np.log], _log),
}
for _function, _unary in _UNARY.items():
    _define(_function, 1, _unary, types.float64, None)


@infer_global(operator.pow)
class _Square(AbstractTemplate):
    prefer_literal = True

    def generic(self, arguments: Any, keywords: Any) -> Any:
        base, exponent = arguments
        two = isinstance(exponent, types.IntegerLiteral) and exponent.literal_value == 2
        return base(base, exponent) if two and isinstance(base, Vector) else None


lower_builtin(operator.pow, Vector, types.IntegerLiteral)(
    lambda _, builder, __, values: _binary("fmul", "mul", builder, values[0], values[0])
)
