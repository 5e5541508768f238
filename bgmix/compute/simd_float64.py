"""A tile: one float64 for each of 32 table rows, held in vector registers. It serves the CPU only.

LLVM's own vectorization of such loops sends every partial sum through memory.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_jitable, register_model

from bgmix.compute.numba_internals import cgutils

TILE_ROWS = 32
PARTIAL_SUM_COUNT = 8  # a running sum over rows keeps this many partial sums: one cache line

_DOUBLES = ir.VectorType(ir.DoubleType(), TILE_ROWS)
_INT64S = ir.VectorType(ir.IntType(64), TILE_ROWS)


class _Tile(types.Type):
    pass


_tile = _Tile("tile")
register_model(_Tile)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _DOUBLES))


def _shuffle(builder: Any, vector: Any, indices: Any) -> Any:
    indices = list(indices)
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(indices))(indices))


def _broadcast(builder: Any, value: Any) -> Any:
    if value.type == _DOUBLES:
        return value
    return _shuffle(builder, builder.insert_element(_DOUBLES(None), value, ir.IntType(32)(0)), [0] * TILE_ROWS)


def _create_binary_operation(emit: Callable[..., Any]) -> Any:
    """An operation on two tiles, of which either may be a float, which is broadcast."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return emit(builder, *(_broadcast(builder, operand) for operand in operands))

    return intrinsic(lambda _, left, right: (_tile(left, right), lower))


def _overload_operator(symbol: Any, instruction: str) -> None:
    operation = _create_binary_operation(
        lambda builder, left, right: getattr(builder, instruction)(left, right, flags=("contract",))
    )
    overload(symbol, jit_options={"forceinline": True})(
        lambda left, right: (lambda left, right: operation(left, right)) if _tile in (left, right) else None
    )


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")

maximum = _create_binary_operation(
    lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right)
)
shift_left = _create_binary_operation(
    lambda builder, bits, counts: builder.bitcast(
        builder.shl(builder.bitcast(bits, _INT64S), builder.fptoui(counts, _INT64S)), _DOUBLES
    )
)


def _get_address(context: Any, builder: Any, signature: Any, operands: Any, width: int) -> Any:
    data = cgutils.create_struct_proxy(signature.args[0])(context, builder, operands[0]).data
    return builder.bitcast(
        builder.gep(data, [builder.mul(operands[1], operands[1].type(width))]),
        ir.VectorType(ir.DoubleType(), width).as_pointer(),
    )


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Tile number `index` of a flat array."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, operands, TILE_ROWS), align=8, typ=_DOUBLES)

    return _tile(array, types.intp), lower


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        builder.store(
            _broadcast(builder, operands[2]), _get_address(context, builder, signature, operands, TILE_ROWS), align=8
        )

    return types.void(array, types.intp, value), lower


@intrinsic
def add_to_sum(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Add a tile's rows to running sum number `index`, which is `PARTIAL_SUM_COUNT` numbers wide."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        address = _get_address(context, builder, signature, operands, PARTIAL_SUM_COUNT)
        total = builder.load(address, align=8, typ=ir.VectorType(ir.DoubleType(), PARTIAL_SUM_COUNT))
        for first in range(0, TILE_ROWS, PARTIAL_SUM_COUNT):
            total = builder.fadd(
                total, _shuffle(builder, operands[2], range(first, first + PARTIAL_SUM_COUNT)), flags=("contract",)
            )
        builder.store(total, address, align=8)

    return types.void(array, types.intp, value), lower


@register_jitable
def allocate_aligned(size: int) -> np.ndarray:
    """Zeros that begin on a cache line. A vector that straddles two takes twice as long to load."""
    memory = np.zeros((size + 8,))
    start = (8 - np.intp(memory.ctypes.data) // 8 % 8) % 8
    return memory[start : start + size]
