"""Float32 vectors of GROUP_SIZE lanes, a part of a block, for CPU kernels with many live values and branches.

A block of `simd.py` takes four AVX2 registers for each value, so such a kernel would keep most values in memory. The
operations have the same names and meanings as there, except that arithmetic is never fused.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

from bgmix.compute.numba_internals import cgutils, register_typing, signature
from bgmix.compute.simd import LANE_COUNT
from bgmix.compute.simd_lowering import CPU_FEATURES, call_llvm, fence

_HAS_AVX512 = "+avx512f" in CPU_FEATURES
_NEEDS_FENCES = "+avx" in CPU_FEATURES and not _HAS_AVX512
GROUP_SIZE = 32 if _HAS_AVX512 else 16  # two registers for each value

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), GROUP_SIZE)
_INTS = ir.VectorType(_INT32, GROUP_SIZE)


class _GroupType(types.Type):
    pass


# A boolean lane is an int32 of all ones or all zeros, which is how SSE, AVX2 and NEON hold it.
_floats, _bools = _GroupType("float32_group"), _GroupType("bool_group")
register_model(_GroupType)(
    lambda manager, group: models.PrimitiveModel(manager, group, _FLOATS if group == _floats else _INTS)
)


def _broadcast(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(_FLOATS(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _fence_for_avx(builder: Any, value: Any) -> Any:
    return fence(builder, value) if _NEEDS_FENCES else value


def _compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    mask = builder.sext(builder.fcmp_ordered(symbol, a, b), _INTS)
    # Without the fence, LLVM narrows the lanes to one bit, and then packs and unpacks them around every branch.
    return _fence_for_avx(builder, mask)


def _get_sign_bits(builder: Any, mask: Any) -> Any:
    return builder.icmp_signed("<", mask, mask.type(None))


def _register_operator(function: Any, operand_type: Any, result_type: Any, emit: Callable[..., Any]) -> None:
    """Register `emit(builder, a, b)` for two groups, or for a group and a number."""

    def resolve(argument_types: tuple[Any, ...]) -> Any:
        if operand_type not in argument_types:
            return None
        return signature(result_type, *_convert_numbers(argument_types))

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit(builder, *(_broadcast(builder, value) for value in values))

    register_typing(function, resolve)
    for pattern in [(_GroupType, _GroupType), (_GroupType, types.float32), (types.float32, _GroupType)]:
        lower_builtin(function, *pattern)(lower)


def _convert_numbers(argument_types: tuple[Any, ...]) -> list[Any]:
    return [types.float32 if isinstance(item, types.Number) else item for item in argument_types]


def _lower_with(emit: Callable[..., Any], result_type: Any, *argument_types: Any) -> Any:
    """Return an intrinsic's signature and code: `emit(builder, *values)`, with numbers broadcast."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit(builder, *(_broadcast(builder, value) for value in values))

    return signature(result_type, *_convert_numbers(argument_types)), lower


for _name, _instruction in [("add", "fadd"), ("iadd", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    _register_operator(getattr(operator, _name), _floats, _floats, getattr(ir.IRBuilder, _instruction))
for _name, _symbol in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "==")]:
    _register_operator(
        getattr(operator, _name), _floats, _bools, lambda builder, a, b, symbol=_symbol: _compare(builder, symbol, a, b)
    )
_register_operator(operator.and_, _bools, _bools, ir.IRBuilder.and_)
_register_operator(operator.or_, _bools, _bools, ir.IRBuilder.or_)


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    return _lower_with(lambda builder, value: value, _floats, value)


@intrinsic
def where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def emit(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
        return builder.select(_get_sign_bits(builder, condition), if_true, if_false)

    return _lower_with(emit, _floats, condition, if_true, if_false)


@intrinsic
def zero_unless(_: Any, condition: Any, value: Any) -> Any:
    """A cheaper `where(condition, value, 0)`."""

    def emit(builder: Any, condition: Any, value: Any) -> Any:
        return builder.bitcast(builder.and_(condition, builder.bitcast(value, _INTS)), _FLOATS)

    return _lower_with(emit, _floats, condition, value)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _lower_with(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), _floats, a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lower_with(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), _floats, a, b)


@intrinsic
def absolute(_: Any, value: Any) -> Any:
    name = f"llvm.fabs.v{GROUP_SIZE}f32"
    return _lower_with(lambda builder, value: call_llvm(builder, name, _FLOATS, value), _floats, value)


@intrinsic
def logical_not(_: Any, condition: Any) -> Any:
    return _lower_with(ir.IRBuilder.not_, _bools, condition)


@intrinsic
def any_lane(_: Any, condition: Any) -> Any:
    def emit(builder: Any, condition: Any) -> Any:
        size = GROUP_SIZE // 2  # one register, whose sign bits a single instruction tests
        half = ir.VectorType(_INT32, size)
        low, high = (builder.shuffle_vector(condition, condition, half([*range(i, i + size)])) for i in (0, size))
        sign_bits = _get_sign_bits(builder, builder.or_(low, high))
        return cgutils.is_not_null(builder, builder.bitcast(sign_bits, ir.IntType(size)))

    return _lower_with(emit, types.boolean, condition)


@intrinsic
def repeat_per_channel(_: Any, channels: Any, value: Any) -> Any:
    """Return a tuple that holds `value` once for each element of the tuple `channels`."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, [_broadcast(builder, values[1])] * len(channels))

    return signature(types.UniTuple(_floats, len(channels)), *_convert_numbers((channels, value))), lower


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read from a flat float32 array."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_get_address(context, builder, array, *values), align=4)

    return signature(_floats, array, types.intp), lower


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> None:
        # Without the fence, LLVM turns a stored `where` into a masked store, which is slow on AMD's Zen 3.
        value = _fence_for_avx(builder, _broadcast(builder, values[2]))
        builder.store(value, _get_address(context, builder, array, *values[:2]), align=4)

    return signature(types.void, array, types.intp, *_convert_numbers((value,))), lower


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching a group into the L2 cache. `index` may lie outside the array."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_get_address(context, builder, array, *values), cgutils.voidptr_t)
        read_access, level_2, data_cache = map(_INT32, (0, 2, 1))
        for byte_offset in range(0, GROUP_SIZE * 4, 64):
            line = builder.gep(address, [_INT32(byte_offset)])
            call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, read_access, level_2, data_cache)

    return signature(types.void, array, types.intp), lower


@intrinsic
def allocate_blocks(_: Any, items: Any) -> Any:
    """Return a float32 array on the stack, with one block for each element of the tuple `items`.

    Values pass through it between `simd.py`'s blocks and groups.
    """
    array_type = types.float32[::1]

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.FloatType(), len(items) * LANE_COUNT)
        memory.align = 64
        array = context.make_array(array_type)(context, builder)
        shape, itemsize = [cgutils.intp_t(len(items) * LANE_COUNT)], cgutils.intp_t(4)
        context.populate_array(array, data=memory, shape=shape, strides=[itemsize], itemsize=itemsize, meminfo=None)
        return array._getvalue()

    return signature(array_type, items), lower
