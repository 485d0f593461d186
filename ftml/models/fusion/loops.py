"""A tape's steps as one loop in machine code, which works on a vector of rows at a time.

Each step's result is a NumPy array of LLVM's values, so NumPy itself does the broadcasting.
"""

import ctypes
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir

from ftml.models.fusion.tracing import Array, Step, Stored
from ftml.runtime.llvm import address_of

LANES = 8
AHEAD = 128
"""A column is fetched so many rows early, since the processor cannot follow many at once."""
BOOLEAN, INTEGER, REAL, POINTER = ir.IntType(1), ir.IntType(64), ir.DoubleType(), ir.PointerType()
ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}

Value = Any
"""One of LLVM's values, or a function that loads it. A load is written again wherever it is needed,
since that costs less than holding a register for it."""

_names = map("rows{}".format, itertools.count())


class RowLoop:
    """The machine code of some steps. For each row it gives floats of this `shape`."""

    def __init__(self, steps: tuple[Step, ...]) -> None:
        writer = _Writer()
        self.shape = writer.write(steps)
        arguments = ctypes.c_char_p, ctypes.c_void_p, *[ctypes.c_int64] * 3
        self._run = ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)(address_of(writer.function))

    def __call__(self, words: bytes, result: Array, rows: slice) -> bool:
        """Fills these rows of `result` [..., rows], and says whether it wrote a NaN.

        The result must have at least `LANES` rows in all.
        """
        return bool(self._run(words, result.ctypes.data, result.shape[-1], rows.start, rows.stop))


compiled = cache(RowLoop)


class _Writer:
    """It has a method for each kind of step."""

    def __init__(self) -> None:
        signature = ir.FunctionType(INTEGER, [POINTER, POINTER, INTEGER, INTEGER, INTEGER])
        self.function = ir.Function(ir.Module(), signature, next(_names))
        self.words, self.out, self.height, self.start, self.stop = self.function.args
        self.code = ir.IRBuilder(self.function.append_basic_block())
        self.code.branch(body := self.function.append_basic_block())
        self.code.position_at_end(body)
        self.nans = self._variable(ir.VectorType(BOOLEAN, LANES)(None))

    def write(self, steps: tuple[Step, ...]) -> tuple[int, ...]:
        """Writes the whole function, and gives the shape of a row's result."""
        # What depends only on the keys is kept from one vector to the next while they stay equal.
        keyed, varying = list[int](), set[int]()
        for place, (name, operands, _) in enumerate(steps):
            if name in ("column", "begin") or not varying.isdisjoint(operands):
                varying.add(place)
            elif operands:
                keyed.append(place)
        with self._loop(self.start, self.stop, LANES) as row:
            # The last vector overlaps the one before it, so that none reaches past the end.
            self.row = self.minimum(row, self.code.sub(self.height, INTEGER(LANES)))
            results = {
                at: self._step(step, {}) for at, step in enumerate(steps) if not step.operands
            }
            keys = [results[at].item() for at, step in enumerate(steps) if step.name == "keys"]
            with self.code.if_then(self._are_new(*keys)):
                for at in keyed:
                    results[at] = np.asarray(self._kept(self._step(steps[at], results)), object)
            for at in sorted(varying - results.keys()):
                results[at] = self._step(steps[at], results)
        self.code.ret(self.code.zext(self._reduce("or", self.code.load(self.nans)), INTEGER))
        return results[len(steps) - 1].shape

    def _step(self, step: Step, results: dict[int, Array]) -> Array:
        operands = [results[place] for place in step.operands]
        if whole := getattr(self, f"array_{step.name}", None):
            return np.asarray(
                whole(*operands, *[step.setting] * (step.setting is not None)), object
            )
        each = np.frompyfunc(partial(self._apply, step.name), len(operands), 1)
        return np.asarray(each(*operands), object)

    def _are_new(self, keys: Value = None) -> Value:
        """Whether this is the first vector, or its keys differ from those of the last."""
        code, first = self.code, self._variable(BOOLEAN(1))
        new = code.load(first)
        code.store(BOOLEAN(0), first)
        if keys is None:
            return new
        last = self._variable(_INTEGERS(None))
        changed = self._reduce("or", code.icmp_signed("!=", now := keys(), code.load(last)))
        code.store(now, last)
        return code.or_(new, changed)

    def _kept(self, array: Array) -> Any:
        def keep(value: Value) -> Value:
            if callable(value):
                return value
            self.code.store(value, slot := self._variable(value.type(None)))
            return partial(self.code.load, slot)

        return np.frompyfunc(keep, 1, 1)(array)

    # Steps on whole arrays.

    def array_integer(self, value: int) -> Value:
        return INTEGER(value)

    def array_constant(self, stored: Stored) -> Array:
        return self._entries(stored, partial(self._word, stored.place, _kind(stored)))

    def array_column(self, stored: Stored) -> Value:
        start = self._at(self._word(stored.place, POINTER), self.row)
        to_read_data = map(ir.IntType(32), (0, 3, 1))
        self._call("prefetch.p0", ir.VoidType(), self._at(start, AHEAD), *to_read_data)
        return partial(self.code.load, start, align=8, typ=ir.VectorType(_kind(stored), LANES))

    array_keys = array_column

    def array_stack(self, *columns: Array) -> list[Value]:
        return [partial(self._as, REAL, column.item()) for column in columns]

    def array_slice(self, array: Array, ends: tuple[int, int]) -> Array:
        return array[slice(*ends)]

    def array_choose(self, array: Array, index: int | tuple[int, ...]) -> Value:
        return array.take(np.array(index, int), 0)

    def array_all(self, array: Array, axis: int) -> Value:
        return np.frompyfunc(self.code.and_, 2, 1).reduce(array, axis)

    def array_count(self, array: Array) -> Value:
        marks = (self.code.sext(mark, _INTEGERS) for mark in array)
        return reduce(self.code.sub, marks, _INTEGERS(None))

    def array_dot(self, weights: Array, x: Array) -> Value:
        def one(own: Array) -> Value:
            products = map(partial(self._apply, "multiply"), own, x)
            return reduce(partial(self._apply, "add"), products, REAL(0))

        columns = weights.reshape(len(x), math.prod(weights.shape[1:])).T
        return np.array(list(map(one, columns))).reshape(weights.shape[1:])

    def array_lookup(self, given: Array, stored: Stored) -> Array:
        code, kind, size = self.code, _kind(stored), math.prod(stored.shape)
        index = self._as(INTEGER, given.item(), vector=False)

        def entry(index: Value) -> Value:
            last = code.sub(self._word(stored.place + 1, INTEGER), INTEGER(1))
            inside = self.minimum(self.maximum(index, INTEGER(0)), last)
            return self._at(self._word(stored.place, POINTER), code.mul(inside, INTEGER(size)))

        if index.type == INTEGER:
            start = entry(index)
            numbers = [code.load(self._at(start, n), typ=kind) for n in range(size)]
            return np.array(numbers).reshape(stored.shape)
        with code.goto_entry_block():
            found = code.alloca(vector := ir.VectorType(kind, LANES), max(size, 1))
        first = code.extract_element(index, INTEGER(0))
        same = self._reduce("and", code.icmp_signed("==", index, self._as(INTEGER, first)))
        with code.if_else(same) as (alike, apart):
            with alike:
                start = entry(first)
                for n in range(size):
                    number = code.load(self._at(start, n), typ=kind)
                    code.store(self._as(kind, number), code.gep(found, [INTEGER(n)]))
            with apart:
                starts = [entry(code.extract_element(index, INTEGER(k))) for k in range(LANES)]
                with self._loop(INTEGER(0), INTEGER(size)) as at:
                    entries = vector(ir.Undefined)
                    for lane, start in enumerate(starts):
                        number = code.load(self._at(start, at), typ=kind)
                        entries = code.insert_element(entries, number, INTEGER(lane))
                    code.store(entries, code.gep(found, [at]))
        return self._entries(stored, lambda n: code.load(code.gep(found, [INTEGER(n)])))

    def array_begin(self, most: Array) -> Value:
        self._total, self._summing = self._variable(zero := _real(0)), ExitStack()
        self.code.store(zero, self._total)
        stop = self._reduce("smax", self._as(INTEGER, most.item()))
        return self._summing.enter_context(self._loop(INTEGER(0), stop))

    def array_end(self, term: Array) -> Value:
        self.code.store(self._apply("add", self.code.load(self._total), term.item()), self._total)
        self._summing.close()
        return self.code.load(self._total)

    def array_result(self, array: Array) -> Array:
        for n, value in enumerate(array.flat):
            place = self.code.add(self.code.mul(self.height, INTEGER(n)), self.row)
            self.code.store(value := self._as(REAL, value), self._at(self.out, place), 8)
            self.code.store(self.code.or_(self.code.load(self.nans), self.isnan(value)), self.nans)
        return array

    # Steps on single entries.

    def _apply(self, name: str, *operands: Value) -> Value:
        """One of NumPy's functions, with the operands converted as NumPy would convert them."""
        values = [value() if callable(value) else value for value in operands]
        if name == "where":
            return self.code.select(self._as(BOOLEAN, values[0]), *self._alike(*values[1:]))
        if name == "bitwise_and":
            return self.code.and_(*values)
        values = self._alike(*values, REAL(0))[:2] if name == "divide" else self._alike(*values)
        if name in COMPARISONS:
            return self._compare(COMPARISONS[name], *values)
        if name not in ARITHMETIC:
            return getattr(self, name)(*values)
        if _element(values[0]) == INTEGER:
            return getattr(self.code, ARITHMETIC[name])(*values)
        # `contract` lets a product and a sum become one instruction.
        return getattr(self.code, f"f{ARITHMETIC[name]}")(*values, flags=["contract"])

    def minimum(self, a: Value, b: Value) -> Value:
        """Only a NaN in `a` is kept. The same goes for `maximum`."""
        return self.code.select(self._compare("<", b, a), b, a)

    def maximum(self, a: Value, b: Value) -> Value:
        return self.code.select(self._compare(">", b, a), b, a)

    def negative(self, x: Value) -> Value:
        return self.code.fneg(x)

    def absolute(self, x: Value) -> Value:
        return self._call(f"fabs.v{LANES}f64", x.type, x)

    def isnan(self, x: Value) -> Value:
        return self.code.fcmp_unordered("uno", x, x)

    def truncate(self, x: Value) -> Value:
        """NaN and numbers beyond 2⁵¹ give an arbitrary integer. The others must be whole."""
        shifted = self.code.bitcast(self.code.fadd(x, _real(_SHIFT)), _INTEGERS)
        return self.code.sub(shifted, self.code.bitcast(_real(_SHIFT), _INTEGERS))

    def exp(self, x: Value) -> Value:
        """2ⁿ times Taylor's series of the rest, for x within ±700."""
        add, multiply = partial(self._apply, "add"), partial(self._apply, "multiply")
        x = self.minimum(self.maximum(x, _real(-700)), _real(700))
        shifted = add(multiply(x, _real(1 / math.log(2))), _real(_SHIFT + 1023))
        n = self.code.fsub(shifted, _real(_SHIFT + 1023))
        power = add(multiply(n, _real(-math.log(2))), x)
        terms = [_real(1 / math.factorial(k)) for k in range(13)]
        while len(terms) > 1:  # Estrin's scheme, whose products need not wait for one another.
            pairs = zip(terms[::2], terms[1::2], strict=False)
            terms = [add(multiply(b, power), a) for a, b in pairs] + terms[len(terms) // 2 * 2 :]
            power = multiply(power, power)
        scale = self.code.shl(self.code.bitcast(shifted, _INTEGERS), _INTEGERS(52))
        return multiply(terms[0], self.code.bitcast(scale, x.type))

    def tanh(self, x: Value) -> Value:
        code, grown = self.code, self.exp(self.code.fadd(x, x))
        return code.fdiv(code.fsub(grown, _real(1)), code.fadd(grown, _real(1)))

    # What the steps are made of.

    def _alike(self, *values: Value) -> list[Value]:
        kind = REAL if REAL in map(_element, values) else INTEGER
        return [self._as(kind, value) for value in values]

    def _as(self, kind: ir.Type, value: Value, vector: bool = True) -> Value:
        code, value = self.code, value() if callable(value) else value
        if (own := _element(value)) != kind:
            wanted = kind if own == value.type else ir.VectorType(kind, LANES)
            if kind == BOOLEAN:
                value = code.icmp_signed("!=", value, value.type(None))
            elif own == BOOLEAN:
                value = code.select(value, wanted(1), wanted(0))
            else:
                value = code.sitofp(value, wanted)
        if not vector or value.type != kind:
            return value
        single = code.insert_element(ir.VectorType(kind, 1)(ir.Undefined), value, INTEGER(0))
        return code.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), LANES)(None))

    def _compare(self, sign: str, a: Value, b: Value) -> Value:
        return (self.code.fcmp_ordered if _element(a) == REAL else self.code.icmp_signed)(
            sign, a, b
        )

    def _reduce(self, name: str, x: Value) -> Value:
        return self._call(f"vector.reduce.{name}.v{LANES}{_element(x)}", _element(x), x)

    def _call(self, name: str, result: ir.Type, *operands: Value) -> Value:
        module, name = self.function.module, f"llvm.{name}"
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.code.call(function, operands)

    def _at(self, pointer: Value, words: Value) -> Value:
        offset = INTEGER(words) if isinstance(words, int) else words
        return self.code.gep(pointer, [offset], source_etype=INTEGER)

    def _word(self, place: int, kind: ir.Type, later: int = 0) -> Value:
        return self.code.load(self._at(self.words, place + later), typ=kind)

    def _entries(self, stored: Stored, load: Callable[[int], Value]) -> Array:
        loads = [partial(load, n) for n in range(math.prod(stored.shape))]
        return np.array(loads, object).reshape(stored.shape)

    def _variable(self, first: Value) -> Value:
        with self.code.goto_entry_block():
            self.code.store(first, slot := self.code.alloca(first.type))
        return slot

    @contextmanager
    def _loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        code, counter = self.code, self._variable(INTEGER(0))
        test, body, after = (code.append_basic_block() for _ in range(3))
        code.store(start, counter)
        code.branch(test)
        code.position_at_end(test)
        code.cbranch(code.icmp_signed("<", now := code.load(counter), stop), body, after)
        code.position_at_end(body)
        yield now
        code.store(code.add(now, INTEGER(step)), counter)
        code.branch(test)
        code.position_at_end(after)


_INTEGERS = ir.VectorType(INTEGER, LANES)
_SHIFT = 1.5 * 2**52
"""Adding it rounds a number to an integer, which is left in the low bits."""


def _real(number: float) -> Value:
    return ir.VectorType(REAL, LANES)(float(number))


def _kind(stored: Stored) -> ir.Type:
    return INTEGER if stored.whole else REAL


def _element(value: Value) -> ir.Type:
    return getattr(value.type, "element", value.type)
