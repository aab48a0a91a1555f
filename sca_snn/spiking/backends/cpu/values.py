"""The scalars, SIMD vectors and arrays of a kernel. An operation on them emits LLVM instructions.

Floating-point operations round as written: only `multiply_add` may be fused.
"""

from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from llvmlite import ir

BUILDER = ContextVar[ir.IRBuilder]("BUILDER")
"""The builder of the kernel that is being traced."""
INT32 = ir.IntType(32)
FLOAT_TYPES = {torch.float32: ir.FloatType(), torch.float64: ir.DoubleType()}

type Operand = Value | float


def get_llvm_type(dtype: torch.dtype, lanes: int = 1) -> ir.Type:
    bits = 1 if dtype == torch.bool else 8 * dtype.itemsize
    element = FLOAT_TYPES.get(dtype, ir.IntType(bits))
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _define_operator(integer_opcode: str, float_opcode: str = "", swap: bool = False) -> Any:
    def apply(self: Value, other: Operand) -> Value:
        left, right = broadcast(other, self) if swap else broadcast(self, other)
        opcode = float_opcode if left.dtype.is_floating_point else integer_opcode
        return Value(getattr(BUILDER.get(), opcode)(left.llvm, right.llvm), left.dtype)

    return apply


def _define_comparison(symbol: str) -> Any:
    def compare(self: Value, other: Operand) -> Value:
        left, right = broadcast(self, other)
        signed = "icmp_signed" if left.dtype.is_signed else "icmp_unsigned"
        opcode = "fcmp_ordered" if left.dtype.is_floating_point else signed
        return Value(getattr(BUILDER.get(), opcode)(symbol, left.llvm, right.llvm), torch.bool)

    return compare


class Value:
    """A scalar or a vector. `//` and `%` require operands that are not negative."""

    def __init__(self, llvm: ir.Value, dtype: torch.dtype) -> None:
        self._llvm, self.dtype = llvm, dtype
        self.lanes: int = llvm.type.count if isinstance(llvm.type, ir.VectorType) else 1

    @property
    def llvm(self) -> ir.Value:
        return self._llvm

    __add__ = __radd__ = _define_operator("add", "fadd")
    __mul__ = __rmul__ = _define_operator("mul", "fmul")
    __sub__, __rsub__ = _define_operator("sub", "fsub"), _define_operator("sub", "fsub", True)
    __truediv__, __rtruediv__ = _define_operator("", "fdiv"), _define_operator("", "fdiv", True)
    __floordiv__, __mod__ = _define_operator("udiv"), _define_operator("urem")
    __lshift__, __rshift__ = _define_operator("shl"), _define_operator("ashr")
    __and__ = _define_operator("and_")
    __lt__, __gt__ = _define_comparison("<"), _define_comparison(">")
    __le__, __ge__ = _define_comparison("<="), _define_comparison(">=")
    __eq__, __ne__ = _define_comparison("=="), _define_comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is unknown while it is traced: use when() or where()")

    def __abs__(self) -> Value:
        return (self.view(torch.int32) & 0x7FFFFFFF).view(torch.float32)

    def to(self, dtype: torch.dtype) -> Value:
        """Convert each lane. A float is truncated to an integer."""
        if dtype == self.dtype:
            return self
        if dtype.is_floating_point and self.dtype.is_floating_point:
            opcode = "fptrunc" if dtype.itemsize < self.dtype.itemsize else "fpext"
        elif dtype.is_floating_point:
            opcode = "sitofp" if self.dtype.is_signed else "uitofp"
        elif self.dtype.is_floating_point:
            opcode = "fptosi"
        elif dtype.itemsize < self.dtype.itemsize:
            opcode = "trunc"
        else:
            opcode = "sext" if self.dtype.is_signed else "zext"
        llvm_type = get_llvm_type(dtype, self.lanes)
        return Value(getattr(BUILDER.get(), opcode)(self.llvm, llvm_type), dtype)

    def view(self, dtype: torch.dtype) -> Value:
        """Reinterpret the bits. A boolean lane is one bit."""
        bits = self.lanes * (1 if self.dtype == torch.bool else 8 * self.dtype.itemsize)
        llvm_type = get_llvm_type(dtype, bits // (8 * dtype.itemsize))
        return Value(BUILDER.get().bitcast(self.llvm, llvm_type), dtype)

    def expand(self, lanes: int) -> Value:
        """Repeat a scalar in every lane."""
        if lanes == self.lanes:
            return self
        builder, empty = BUILDER.get(), get_llvm_type(self.dtype, lanes)(None)
        first = builder.insert_element(empty, self.llvm, INT32(0))
        mask = ir.VectorType(INT32, lanes)(None)
        return Value(builder.shuffle_vector(first, first, mask), self.dtype)


def create_constant(number: float, dtype: torch.dtype = torch.int64, lanes: int = 1) -> Value:
    scalar = get_llvm_type(dtype)(float(number) if dtype.is_floating_point else int(number))
    return Value(scalar, dtype).expand(lanes)


def broadcast(*operands: Operand) -> list[Value]:
    """Convert `operands` to the type of the first `Value` that has the most lanes."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    model = max(values, key=lambda value: value.lanes) if values else create_constant(0)
    return [
        operand.to(model.dtype).expand(model.lanes)
        if isinstance(operand, Value)
        else create_constant(operand, model.dtype, model.lanes)
        for operand in operands
    ]


class Array(NamedTuple):
    """A pointer. Indices count elements, and are not bounds-checked."""

    pointer: ir.Value
    dtype: torch.dtype

    def offset(self, index: Operand) -> Array:
        element = get_llvm_type(self.dtype)
        indices = [broadcast(index)[0].to(torch.int64).llvm]
        return Array(BUILDER.get().gep(self.pointer, indices, source_etype=element), self.dtype)

    def view(self, dtype: torch.dtype) -> Array:
        return Array(self.pointer, dtype)

    def load(self, index: Operand, lanes: int = 1) -> Value:
        """Load `lanes` elements. bfloat16, the upper half of a float32, is loaded as float32."""
        if self.dtype == torch.bfloat16:
            bits = self.view(torch.uint16).load(index, lanes)
            return (bits.to(torch.int32) << 16).view(torch.float32)
        llvm_type, pointer = get_llvm_type(self.dtype, lanes), self.offset(index).pointer
        return Value(BUILDER.get().load(pointer, align=1, typ=llvm_type), self.dtype)

    def load_int(self, index: Operand) -> Value:
        """Load one integer as int64, the type of indices."""
        return self.load(index).to(torch.int64)

    def store(self, index: Operand, value: Operand) -> None:
        """Convert `value` to the array's dtype, and store all of its lanes."""
        (value,) = broadcast(value)
        if self.dtype == torch.bfloat16:
            self.view(torch.int16).store(index, (value.view(torch.int32) + 0x8000) >> 16)
        else:
            BUILDER.get().store(value.to(self.dtype).llvm, self.offset(index).pointer, align=1)
