"""Control flow and functions for kernels.

A kernel is a Python function that runs once, to emit LLVM instructions. Python's own `for` and `if`
therefore unroll and specialize it, while `loop` and `when` become loops and branches.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Self

import torch
from llvmlite import ir

from sca_snn.spiking.backends.cpu.values import (
    BUILDER,
    INT32,
    Array,
    Operand,
    Value,
    broadcast,
    create_constant,
    get_llvm_type,
)

CACHE_LINE_BYTES = 64
POINTER = ir.PointerType()


class Variable(Value):
    """A value that can change in a `loop` or a `when`. LLVM keeps it in a register."""

    def __init__(self, initial: Operand) -> None:
        (value,), builder = broadcast(initial), BUILDER.get()
        super().__init__(value.llvm, value.dtype)
        with builder.goto_entry_block():
            self._slot = builder.alloca(get_llvm_type(value.dtype, value.lanes))
        self.assign(value)

    @property
    def llvm(self) -> ir.Value:
        return BUILDER.get().load(self._slot)

    def assign(self, value: Operand) -> None:
        BUILDER.get().store(broadcast(self, value)[1].llvm, self._slot)

    def __iadd__(self, other: Operand) -> Self:  # type: ignore[misc]
        self.assign(self + other)
        return self


def create_accumulator(lanes: int, dtype: torch.dtype = torch.float32) -> Variable:
    return Variable(create_constant(0, dtype, lanes))


def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    """Emit a loop like `range`, for a positive `step`. The body cannot `break` or `continue`."""
    builder, index = BUILDER.get(), Variable(start)
    body, end = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch((index < stop).llvm, body, end)
    builder.position_at_end(body)
    yield Value(index.llvm, index.dtype)
    index += step
    builder.cbranch((index < stop).llvm, body, end)
    builder.position_at_end(end)


def loop_vectors(length: Value, lanes: int) -> Iterator[Value]:
    """Loop over the vectors in `length >= lanes` elements. The last may overlap its predecessor."""
    for start in loop(0, length, lanes):
        yield minimum(start, length - lanes)


def when(condition: Value) -> contextlib.AbstractContextManager[object]:
    return BUILDER.get().if_then(condition.llvm)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    left, right = broadcast(if_true, if_false)
    return Value(BUILDER.get().select(condition.llvm, left.llvm, right.llvm), left.dtype)


def select_array(condition: Value, if_true: Array, if_false: Array) -> Array:
    pointer = BUILDER.get().select(condition.llvm, if_true.pointer, if_false.pointer)
    return Array(pointer, if_true.dtype)


def minimum(left: Value, right: Operand) -> Value:
    return where(left < right, left, right)


def maximum(left: Value, right: Operand) -> Value:
    return where(left > right, left, right)


def multiply_add(left: Operand, right: Operand, addend: Operand) -> Value:
    return call_intrinsic("fmuladd", *broadcast(left, right, addend))


def reduce_lanes(operation: str, vector: Value) -> Value:
    """Reduce an integer vector to an int64 by LLVM's `operation`, such as add, smax or umax."""
    if vector.lanes == 1:
        return vector.to(torch.int64)
    name = f"llvm.vector.reduce.{operation}.{_get_type_suffix(vector)}"
    result = call_function(name, get_llvm_type(vector.dtype), [vector.llvm])
    return Value(result, vector.dtype).to(torch.int64)


def prefetch(array: Array, index: Operand) -> None:
    """Start loading a cache line into the L2 cache. Any address is allowed."""
    is_write, locality, is_data = INT32(0), INT32(2), INT32(1)
    arguments = array.offset(index).pointer, is_write, locality, is_data
    call_function("llvm.prefetch.p0", ir.VoidType(), arguments)


def call_intrinsic(name: str, *operands: Value) -> Value:
    """Call an LLVM intrinsic whose result has the type of its operands."""
    first, arguments = operands[0], [operand.llvm for operand in operands]
    result = call_function(f"llvm.{name}.{_get_type_suffix(first)}", arguments[0].type, arguments)
    return Value(result, first.dtype)


def call_function(name: str, result_type: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
    builder = BUILDER.get()
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


@contextlib.contextmanager
def allocate(*shapes: tuple[torch.dtype, Operand]) -> Iterator[list[Array]]:
    """Allocate an uninitialized, cache-aligned array for each (dtype, element count)."""
    starts = [create_constant(0)]
    for dtype, count in shapes:
        starts.append(_align(starts[-1] + count * dtype.itemsize))
    memory = call_function("malloc", POINTER, [(starts.pop() + CACHE_LINE_BYTES).llvm])
    address = Value(BUILDER.get().ptrtoint(memory, ir.IntType(64)), torch.int64)
    aligned = Array(memory, torch.uint8).offset(_align(address) - address)
    yield [aligned.offset(start).view(s[0]) for start, s in zip(starts, shapes, strict=True)]
    call_function("free", ir.VoidType(), [memory])


def fill_zeros(array: Array, count: Value) -> None:
    call_function("memset", POINTER, [array.pointer, INT32(0), (count * array.dtype.itemsize).llvm])


def _align(byte_count: Value) -> Value:
    return (byte_count + (CACHE_LINE_BYTES - 1)) & -CACHE_LINE_BYTES


def _get_type_suffix(value: Value) -> str:
    element = f"{'f' if value.dtype.is_floating_point else 'i'}{8 * value.dtype.itemsize}"
    return element if value.lanes == 1 else f"v{value.lanes}{element}"
