"""Raw memory, atomic operations and C functions, for the compiled code that launches kernels.

An address is a plain integer, and a word is an int64. Atomic operations are sequentially consistent.
"""

import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

WORD_BYTES = 8
CACHE_LINE_WORDS = 8
_WORD = ir.IntType(64)


def _define_operation(emit: Callable[..., Any]) -> Any:
    """Make `emit(builder, pointer, a, b)` an operation `(address, index, a=0, b=0)` on word `index` after `address`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, index, *operands = values
        return emit(builder, builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [index]), *operands)

    resolvers = {
        0: lambda _, address, index: (types.int64(*[types.int64] * 2), lower),
        1: lambda _, address, index, a: (types.int64(*[types.int64] * 3), lower),
        2: lambda _, address, index, a, b: (types.int64(*[types.int64] * 4), lower),
    }
    return intrinsic(resolvers[emit.__code__.co_argcount - 2])


@_define_operation
def read_word(builder: Any, pointer: Any) -> Any:
    return builder.load(pointer)


@_define_operation
def write_word(builder: Any, pointer: Any, value: Any) -> Any:
    builder.store(value, pointer)
    return value


@_define_operation
def read_atomic(builder: Any, pointer: Any) -> Any:
    return builder.load_atomic(pointer, "seq_cst", WORD_BYTES)


@_define_operation
def write_atomic(builder: Any, pointer: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", pointer, value, "seq_cst")


@_define_operation
def fetch_add(builder: Any, pointer: Any, increment: Any) -> Any:
    return builder.atomic_rmw("add", pointer, increment, "seq_cst")


@_define_operation
def compare_exchange(builder: Any, pointer: Any, expected: Any, value: Any) -> Any:
    """Store `value` if the word equals `expected`, and return whether it did."""
    return builder.zext(builder.extract_value(builder.cmpxchg(pointer, expected, value, "seq_cst"), 1), _WORD)


@intrinsic(prefer_literal=True)
def allocate_on_stack(_: Any, word_count: Any) -> Any:
    """Return the address of a constant number of words. They last until the kernel returns."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(_WORD, word_count.literal_value))
        memory.align = CACHE_LINE_WORDS * WORD_BYTES
        return builder.ptrtoint(memory, _WORD)

    return types.int64(word_count), lower


def declare_c_function(name: str, parameter_count: int) -> Any:
    """Declare a function of CPython's stable ABI or of the C library, whose parameters and result fit in a word."""
    return types.ExternalFunction(name, types.int64(*[types.int64] * parameter_count))


yield_core = declare_c_function("SwitchToThread" if sys.platform == "win32" else "sched_yield", 0)
