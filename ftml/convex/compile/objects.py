"""An object as compiled code sees it: three pointers into a lane's memory, read by its `Layout`."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from ftml.convex.arithmetic import Array, copy
from ftml.convex.compile.functions import digest
from ftml.convex.compile.layout import MEMBERS, Attribute, Layout, choice
from ftml.convex.compile.primitives import view
from ftml.convex.compile.simd import Vector

POINTERS = ir.LiteralStructType([ir.IntType(8).as_pointer()] * 3)
WHOLE = ir.IntType(64)


class Instance(types.Type):
    def __init__(self, layout: Layout, target: Any) -> None:
        self.layout, self.target, self.members = layout, target, MEMBERS[layout.code]
        self.attributes = {attribute[0]: Attribute(*attribute) for attribute in layout.attributes}
        self.attributes["_numbers"] = Attribute("_numbers", "numbers", 0, 0, 1)
        self.attributes["_arrays"] = Attribute("_arrays", "array", 0, 0, 1)
        self.attributes["_scratch"] = Attribute("_scratch", "array", 0, 2, 1)
        name = layout.code.rpartition("_")[0]
        super().__init__(f"{name}_{digest(layout, target.name)[:12]}")


class Choice(types.Type):
    """A string setting."""


class Call(types.BoundFunction):
    """A function of an object, bound to it."""

    def __init__(self, instance: Instance, name: str) -> None:
        self.this, self.typing_key = instance, name
        self.callee = instance.target.compiled(instance.members[name])._numba_type_
        types.Type.__init__(self, f"{instance}.{name}")

    @property
    def key(self) -> Any:
        return self.name

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return self.callee.get_call_type(context, (self.this, *arguments), keywords).as_method()

    def get_impl_key(self, signature: Any) -> Any:
        return self.callee.get_impl_key(signature)


CHOICE = Choice("choice")
register_model(Instance)(lambda manager, kind: models.PrimitiveModel(manager, kind, POINTERS))
register_model(Call)(lambda manager, kind: models.PrimitiveModel(manager, kind, POINTERS))
register_model(Choice)(lambda manager, kind: models.PrimitiveModel(manager, kind, WHOLE))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Instance

    def generic_resolve(self, instance: Instance, name: str) -> Any:
        if name in instance.attributes:
            return _kind(instance.target, instance.attributes[name])
        if name not in instance.members:
            cause = "is not a number, string or array that `start` has set"
            raise TypingError(f"`{name}` {cause}")
        member = instance.members[name]
        return Call(instance, name) if callable(member) else self.context.resolve_value_type(member)


def _kind(target: Any, attribute: Attribute) -> Any:
    elements = {"array": target.lane, "rows": target.block, "numbers": target.double}
    if attribute.kind in elements:
        return types.Array(
            elements[attribute.kind],
            attribute.detail,
            "C",
            aligned=not isinstance(elements[attribute.kind], Vector),
        )
    if attribute.kind == "object":
        return Instance(attribute.detail, target)
    return {"float": target.double, "int": types.int64, "bool": types.boolean, "choice": CHOICE}[
        attribute.kind
    ]


def _pointers(
    context: Any, builder: Any, instance: Instance, value: Any, attribute: Attribute
) -> list[Any]:
    """To the attribute's number, to the lane's arrays, and to the attribute's shape."""
    kinds = instance.target.double, instance.target.lane, types.int64
    places = [
        builder.bitcast(builder.extract_value(value, i), context.get_data_type(kind).as_pointer())
        for i, kind in enumerate(kinds)
    ]
    return [
        builder.gep(p, [WHOLE(i)])
        for p, i in zip(places, (attribute.number, 0, attribute.shape), strict=True)
    ]


def _joined(builder: Any, pointers: list[Any]) -> Any:
    value = POINTERS(None)
    for index, pointer in enumerate(pointers):
        value = builder.insert_value(value, builder.bitcast(pointer, POINTERS.elements[0]), index)
    return value


@lower_getattr_generic(Instance)
def _get(context: Any, builder: Any, instance: Instance, value: Any, name: str) -> Any:
    if name not in instance.attributes:
        constant = instance.members[name]
        kind = context.typing_context.resolve_value_type(constant)
        return context.get_constant(kind, constant)
    attribute = instance.attributes[name]
    kind = _kind(instance.target, attribute)
    number, arrays, shape = pointers = _pointers(context, builder, instance, value, attribute)
    if attribute.kind == "object":
        return _joined(builder, pointers)
    if attribute.kind == "float":
        return builder.load(number, align=8)
    if attribute.kind == "numbers":
        return view(context, builder, kind, number, [WHOLE(instance.layout.kept)])
    if attribute.kind in ("int", "bool", "choice"):
        first = builder.bitcast(number, ir.DoubleType().as_pointer())
        whole = builder.fptosi(builder.load(first), WHOLE)
        return builder.trunc(whole, ir.IntType(1)) if attribute.kind == "bool" else whole
    start, *axes = loads = [
        builder.load(builder.gep(shape, [WHOLE(i)])) for i in range(1 + attribute.detail)
    ]
    for load in loads:  # Otherwise LLVM reads a shape again after every store.
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    return view(context, builder, kind, builder.gep(arrays, [start]), axes)


def _assign(array: Array, value: Array) -> None:
    if array.shape != value.shape:
        raise ValueError("an array must keep the shape that `start` gave it")
    copy(array, value)


@lower_setattr_generic(Instance)
def _set(context: Any, builder: Any, signature: Any, values: list[Any], name: str) -> None:
    (instance, kind), (this, value) = signature.args, values
    attribute = instance.attributes.get(name)
    if attribute is None or attribute.kind not in ("float", "int", "bool", "array"):
        raise TypingError(f"`{name}` can be set only in `start`")
    if attribute.kind == "array":
        array = _get(context, builder, instance, this, name)
        assign = instance.target.compiled(_assign)._numba_type_
        call = assign.get_call_type(context.typing_context, (kind, kind), {})
        context.get_function(assign, call)(builder, [array, value])
    elif getattr(value, "opname", "") == "fptosi":
        raise TypingError(f"`{name}` is a whole number; for fractions, start it at 0.0 and not 0")
    else:
        number = _pointers(context, builder, instance, this, attribute)[0]
        builder.store(context.cast(builder, value, kind, instance.target.double), number, align=8)


def _comparison(function: Any, sign: str) -> None:
    @infer_global(function)
    class _Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            fits = arguments[0] == CHOICE and isinstance(arguments[1], types.StringLiteral)
            return types.boolean(*arguments) if fits else None

    @lower_builtin(function, Choice, types.StringLiteral)
    def _compare(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        return builder.icmp_signed(sign, values[0], WHOLE(choice(signature.args[1].literal_value)))


_comparison(operator.eq, "==")
_comparison(operator.ne, "!=")


def binder(instance: Instance) -> Any:
    """A compiled function from a lane's three rows to the object that lies in them."""

    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        rows = zip(signature.args, values, strict=True)
        return _joined(builder, [context.make_array(k)(context, builder, v).data for k, v in rows])

    return intrinsic(lambda _, numbers, arrays, shapes: (instance(numbers, arrays, shapes), build))


def lane_types(dtype: str, width: int) -> tuple[Any, Any]:
    """The type of a lane's arrays' entries, and that of its numbers."""
    lane, double = getattr(types, dtype), types.float64
    return (Vector(lane, width), Vector(double, width)) if width > 1 else (lane, double)
