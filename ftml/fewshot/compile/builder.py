"""Writing a loop over vectors in Python, and compiling it for this processor.

A generator is a Python function that runs once, on symbolic values, and so writes the machine
function. Its own `for` and `if` are unrolled and decided then, and `Builder.loop` makes a loop that
runs later. This takes a few hundredths of a second where Numba takes seconds, so a function can be
compiled for exactly the sizes that it meets, and nothing has to be kept on disk.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
import torch
from llvmlite import ir
from torch.utils._python_dispatch import _get_current_dispatch_mode

from ftml.runtime.llvm import address_of

INTEGER = ir.IntType(64)
ELEMENTS = {
    torch.bool: ir.IntType(1),
    torch.uint8: ir.IntType(8),
    torch.int32: ir.IntType(32),
    torch.int64: INTEGER,
    torch.float32: ir.FloatType(),
    torch.float64: ir.DoubleType(),
}

_names = map("run{}".format, itertools.count())


@functools.cache
def register_bytes() -> int:
    """The size of a vector register. LLVM splits a vector that is too wide for the processor."""
    return 64 if llvm.get_host_cpu_features().get("avx512f") else 32


def _arithmetic(real: str, whole: str, reflected: bool = False) -> Callable[..., "Value"]:
    def operate(self: "Value", other: Any) -> "Value":
        operands = [self.ir, self.like(other).ir][:: -1 if reflected else 1]
        if self.dtype.is_floating_point:
            # `contract` lets a product and a sum become one instruction.
            return self.holding(getattr(self.writer, real)(*operands, flags=["contract"]))
        return self.holding(getattr(self.writer, whole)(*operands))

    return operate


def _comparison(sign: str) -> Callable[..., "Value"]:
    def compare(self: "Value", other: Any) -> "Value":
        if self.dtype.is_floating_point:
            emit = self.writer.fcmp_unordered if sign == "!=" else self.writer.fcmp_ordered
        else:
            emit = self.writer.icmp_signed if self.dtype.is_signed else self.writer.icmp_unsigned
        return Value(self.writer, emit(sign, self.ir, self.like(other).ir), torch.bool)

    return compare


class Value:
    """An index or a vector in the function being written. Arithmetic on it writes instructions."""

    def __init__(self, writer: Any, value: Any, dtype: torch.dtype) -> None:
        self.writer, self.ir, self.dtype = writer, value, dtype

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")
    __or__ = _arithmetic("", "or_")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])
    equals, differs = _comparison("=="), _comparison("!=")

    @property
    def lanes(self) -> int:
        return int(self.ir.type.count)

    def holding(self, value: Any) -> "Value":
        return Value(self.writer, value, self.dtype)

    def like(self, other: Any) -> "Value":
        """A Python number as a value of this type and length. Another value stays as it is."""
        if isinstance(other, Value):
            return other
        number = float(other) if self.dtype.is_floating_point else int(other)
        return self.holding(ir.Constant(self.ir.type, number))

    def select(self, yes: Any, no: Any) -> "Value":
        """`yes` where this is true, and `no` elsewhere. One of them may be a Python number."""
        model = yes if isinstance(yes, Value) else no
        return Value(
            self.writer,
            self.writer.select(self.ir, model.like(yes).ir, model.like(no).ir),
            model.dtype,
        )

    def apply(self, name: str, *others: Any) -> "Value":
        """One of LLVM's functions of real vectors, such as `log` or `pow`."""
        kind, operands = self.ir.type, [self.ir, *(self.like(other).ir for other in others)]
        name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        signature, module = ir.FunctionType(kind, [kind] * len(operands)), self.writer.module
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.holding(self.writer.call(function, operands))

    def sqrt(self) -> "Value":
        return self.apply("sqrt")

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.differs(0)
        wider = dtype.itemsize >= self.dtype.itemsize
        if self.dtype.is_floating_point:
            name = ("fpext" if wider else "fptrunc") if dtype.is_floating_point else "fptosi"
        elif dtype.is_floating_point:
            name = "sitofp" if self.dtype.is_signed else "uitofp"
        else:
            name = ("sext" if self.dtype.is_signed else "zext") if wider else "trunc"
        kind = ELEMENTS[dtype]
        if isinstance(self.ir.type, ir.VectorType):
            kind = ir.VectorType(kind, self.ir.type.count)
        return Value(self.writer, getattr(self.writer, name)(self.ir, kind), dtype)

    def reinterpreted(self, model: "Value") -> "Value":
        """The same bits, in the model's type."""
        return model.holding(self.writer.bitcast(self.ir, model.ir.type))

    def shuffled(self, places: Sequence[int], other: "Value | None" = None) -> "Value":
        """The entries at these places of this vector, which `other` continues."""
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), list(places))
        return self.holding(self.writer.shuffle_vector(self.ir, (other or self).ir, mask))

    def repeated(self, lanes: int) -> "Value":
        """A vector that has this single number in every entry."""
        empty = ir.Constant(ir.VectorType(self.ir.type, 1), None)
        return self.holding(self.writer.insert_element(empty, self.ir, INTEGER(0))).shuffled(
            [0] * lanes
        )

    def folded(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """A vector of one entry, such as the sum of this one's."""
        if (count := self.lanes) == 1:
            return self
        half = 1 << (count - 1).bit_length() - 1
        low, high = self.shuffled(range(half)), self.shuffled(range(half, count))
        if 2 * half == count:
            return combine(low, high).folded(combine)
        return combine(low.folded(combine), high.folded(combine))


Index = Value | int


class Pointer(Value):
    """The address of an array's entry. Adding an index moves it by so many entries."""

    def __add__(self, offset: Index) -> "Pointer":
        if isinstance(offset, int) and not offset:
            return self
        places = [offset.ir if isinstance(offset, Value) else INTEGER(offset)]
        moved = self.writer.gep(self.ir, places, source_etype=ELEMENTS[self._stored])
        return Pointer(self.writer, moved, self.dtype)

    @property
    def _stored(self) -> torch.dtype:
        return torch.uint8 if self.dtype == torch.bool else self.dtype

    def item(self) -> Value:
        """The one number here, such as an index."""
        loaded = self.writer.load(self.ir, typ=ELEMENTS[self._stored])
        return Value(self.writer, loaded, self._stored).to(self.dtype)

    def items(self, count: int) -> list[Value]:
        return [(self + n).item() for n in range(count)]

    def address(self) -> Value:
        return Value(self.writer, self.writer.ptrtoint(self.ir, INTEGER), torch.int64)

    def load(self, lanes: int, stride: int = 1) -> Value:
        """A vector of so many entries. With a stride of 0 they are all the first."""
        if stride == 1:
            kind = ir.VectorType(ELEMENTS[self._stored], lanes)
            loaded = self.writer.load(self.ir, align=self.dtype.itemsize, typ=kind)
            return Value(self.writer, loaded, self._stored).to(self.dtype)
        vector = self.item().repeated(lanes)
        for lane in range(1, lanes if stride else 1):
            entry = (self + lane * stride).item().ir
            vector = vector.holding(self.writer.insert_element(vector.ir, entry, INTEGER(lane)))
        return vector

    def put(self, number: Value) -> None:
        """The inverse of `item`."""
        self.writer.store(number.ir, self.ir)

    def store(self, vector: Value, stride: int = 1) -> None:
        vector = vector.to(self.dtype).to(self._stored)
        if stride == 1:
            self.writer.store(vector.ir, self.ir, self.dtype.itemsize)
            return
        for lane in range(vector.lanes):
            (self + lane * stride).store(vector.shuffled([lane]))


class Variable:
    """A value that a loop changes, such as a sum. It lives in registers."""

    def __init__(self, first: Value) -> None:
        self._first = first
        with first.writer.goto_entry_block():
            self._slot = first.writer.alloca(first.ir.type)
        self.value = first

    @property
    def value(self) -> Value:
        return self._first.holding(self._first.writer.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._first.writer.store(new.ir, self._slot)


class Builder:
    """The function being written. Its arguments are all integers, some of which are addresses."""

    def __init__(self) -> None:
        signature = ir.FunctionType(ir.VoidType(), [ir.PointerType()])
        function = ir.Function(ir.Module(), signature, next(_names))
        self.writer = ir.IRBuilder(function.append_basic_block())
        self._arguments, self._taken = Pointer(self.writer, function.args[0], torch.int64), 0
        # The first block holds only the variables.
        body = function.append_basic_block()
        self.writer.branch(body)
        self.writer.position_at_end(body)

    def integers(self, count: int) -> list[Value]:
        """The next arguments."""
        self._taken += count
        return (self._arguments + (self._taken - count)).items(count)

    def pointer(self, address: Index, dtype: torch.dtype) -> Pointer:
        converted = self.writer.inttoptr(self.index(address).ir, ir.PointerType())
        return Pointer(self.writer, converted, dtype)

    def rows(self, *dtypes: torch.dtype) -> Iterator[list[Pointer]]:
        """A loop over the first axis of the tensors that `Compiled.__call__` is given.

        It comes after `integers`, and gives the address of each tensor's row.
        """
        count, *given = self.integers(1 + 2 * len(dtypes))
        for row in self.loop(count):
            tensors = zip(given[::2], given[1::2], dtypes, strict=True)
            yield [self.pointer(start, dtype) + row * step for start, step, dtype in tensors]

    def index(self, number: Index) -> Value:
        if isinstance(number, Value):
            return number
        return Value(self.writer, INTEGER(number), torch.int64)

    def full(self, lanes: int, number: float, dtype: torch.dtype) -> Value:
        zeros = ir.Constant(ir.VectorType(ELEMENTS[dtype], lanes), None)
        return Value(self.writer, zeros, dtype).like(number)

    def loop(self, stop: Index, start: Index = 0, step: int = 1) -> Iterator[Index]:
        """Like `range`, but it yields once: what is written then becomes the body of a loop."""
        if isinstance(stop, int) and isinstance(start, int) and stop <= start + step:
            yield from range(start, stop, step)
            return
        writer, counter = self.writer, Variable(self.index(start))
        body, after = writer.append_basic_block(), writer.append_basic_block()
        writer.cbranch((counter.value < stop).ir, body, after)
        writer.position_at_end(body)
        yield counter.value
        counter.value += step
        writer.cbranch((counter.value < stop).ir, body, after)
        writer.position_at_end(after)

    def pieces(self, count: int, size: int) -> Iterator[tuple[Index, int]]:
        """The start and length of each piece of `count` entries. The last may be a short one."""
        whole = count - count % size
        for start in self.loop(whole, step=size):
            yield start, size
        if whole < count:
            yield whole, count - whole

    def vectors(self, count: int, lanes: int) -> Iterator[tuple[Index, int]]:
        """The same, in lengths that LLVM keeps in registers: powers of two, and up to 8."""
        for start, length in self.pieces(count, lanes):
            while length > 8 and length.bit_count() > 1:
                part = 1 << length.bit_length() - 1
                yield start, part
                start, length = start + part, length - part
            yield start, length

    def call(self, address: Value, arguments: Pointer) -> None:
        """Call the compiled function at this address, with the integers that lie at `arguments`."""
        kind = self.writer.function.ftype.as_pointer()
        self.writer.call(self.writer.inttoptr(address.ir, kind), [arguments.ir])


class Compiled:
    """The machine code that `generator(builder, *settings)` writes."""

    def __init__(self, generator: Callable[..., None], *settings: Any) -> None:
        builder = Builder()
        generator(builder, *settings)
        builder.writer.ret_void()
        self.address = address_of(builder.writer.function)
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)

    def __call__(self, integers: Sequence[int], *tensors: torch.Tensor) -> None:
        """Run it on each row of the tensors in turn. A row must be contiguous.

        The first tensor says how many rows there are. One of a single row serves them all.
        """
        if note := getattr(_get_current_dispatch_mode(), "note_call", None):
            note(self, integers, tensors)  # A trace sees nothing that bypasses torch.
        arguments = [*integers, tensors[0].shape[0]]
        for tensor in tensors:
            arguments += tensor.data_ptr(), tensor.stride(0) * (tensor.shape[0] > 1)
        self._function((ctypes.c_int64 * len(arguments))(*arguments))


@functools.cache
def compiled(generator: Callable[..., None], *settings: Hashable) -> Compiled:
    """The same, compiled once in a process."""
    return Compiled(generator, *settings)
