"""The primitives of `simd.py` as LLVM vector instructions, which LLVM maps onto AVX-512, AVX2, SSE2 or NEON.

LLVM does not auto-vectorize a branching per-pixel loop, so Numba is given a vector type. The arithmetic is IEEE
float32, except that a multiplication and an addition may be fused.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from bgmix.compute import simd
from bgmix.compute.numba_internals import cgutils, get_cpu_description, register_typing, signature
from bgmix.compute.simd import LANE_COUNT

CPU_FEATURES = get_cpu_description()[-1].split(",")
_FUSED = ("contract",)
_INT16_OPERATORS = {
    "add": "add",
    "iadd": "add",
    "sub": "sub",
    "isub": "sub",
    "mul": "mul",
    "lshift": "shl",
    "rshift": "ashr",
    "and_": "and_",
}
INT32 = ir.IntType(32)
INT32_VECTOR, _FLOATS = ir.VectorType(INT32, LANE_COUNT), ir.VectorType(ir.FloatType(), LANE_COUNT)
_PAIRS = ir.VectorType(INT32, LANE_COUNT // 2)


class Vector(types.Type):
    def __init__(self, name: str, element: Any) -> None:
        self.llvm = ir.VectorType(element, LANE_COUNT)
        super().__init__(name)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


floats = Vector("float32_lanes", ir.FloatType())
int16s = Vector("int16_lanes", ir.IntType(16))
bools = Vector("bool_lanes", ir.IntType(1))
_SCALARS = {floats: types.float32, int16s: types.int16, bools: types.boolean}
_LOWERINGS: dict[tuple[Any, bool], Callable[..., Any]] = {}  # by function, and whether it takes int16 lanes


def call_llvm(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def fence(builder: Any, vector: Any) -> Any:
    """Return `vector`, hiding from the optimizer how it was computed. This emits no instruction."""
    element_bits = 32 if vector.type.element == ir.FloatType() else vector.type.element.width
    as_floats = builder.bitcast(vector, ir.VectorType(ir.FloatType(), vector.type.count * element_bits // 32))
    name = f"llvm.arithmetic.fence.v{as_floats.type.count}f32"
    return builder.bitcast(call_llvm(builder, name, as_floats.type, as_floats), vector.type)


class Emitter:
    """The IR builder and the argument types of one call, with helpers for vector instructions."""

    def __init__(self, context: Any, builder: Any, argument_types: Any) -> None:
        self.context = context
        self.builder = builder
        self.argument_types = argument_types

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        return call_llvm(self.builder, name, result, *arguments)

    def call_x86(self, instruction: str, operand_bits: int, a: Any, b: Any) -> Any:
        """Apply an AVX2 or AVX-512 instruction that LLVM does not select by itself, giving int16 lanes."""
        builder = self.builder
        has_avx512 = "+avx512bw" in CPU_FEATURES
        name, count = (f"avx512.{instruction}.512", 32) if has_avx512 else (f"avx2.{instruction}", 16)
        operand_type = ir.VectorType(ir.IntType(operand_bits), count * 16 // operand_bits)
        results = []
        for start in range(0, LANE_COUNT, count):
            lanes = ir.VectorType(INT32, count)([*range(start, start + count)])
            operands = [builder.bitcast(builder.shuffle_vector(value, value, lanes), operand_type) for value in (a, b)]
            results.append(self.call(f"llvm.x86.{name}", ir.VectorType(a.type.element, count), *operands))
        return builder.shuffle_vector(results[0], results[-1], INT32_VECTOR([*range(LANE_COUNT)]))

    def broadcast(self, value: Any) -> Any:
        if isinstance(value.type, ir.VectorType):
            return value
        first = self.builder.insert_element(ir.VectorType(value.type, LANE_COUNT)(None), value, INT32(0))
        return self.builder.shuffle_vector(first, first, INT32_VECTOR(None))

    def shuffle(self, vector: Any, indices: Any) -> Any:
        return self.builder.shuffle_vector(vector, vector, INT32_VECTOR(list(indices)))

    def allocate_on_stack(self, llvm_type: Any) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(llvm_type)

    def get_array_fields(self, array: Any) -> Any:
        """Return the data pointer and shape of the primitive's first argument."""
        return self.context.make_array(self.argument_types[0])(self.context, self.builder, array)

    def get_address(self, array: Any, index: Any, count: int = LANE_COUNT) -> Any:
        vector = ir.VectorType(self.context.get_data_type(self.argument_types[0].dtype), count)
        return self.builder.bitcast(self.builder.gep(self.get_array_fields(array).data, [index]), vector.as_pointer())

    def to_floats(self, vector: Any) -> Any:
        if vector.type == _FLOATS:
            return vector
        extend = self.builder.sext if self.argument_types[0].dtype.signed else self.builder.zext
        return self.builder.sitofp(extend(vector, INT32_VECTOR), _FLOATS)

    def to_stored(self, vector: Any) -> Any:
        llvm_type = ir.VectorType(self.context.get_data_type(self.argument_types[0].dtype), LANE_COUNT)
        if vector.type == _FLOATS and llvm_type != _FLOATS:
            vector = self.builder.fptosi(vector, INT32_VECTOR)
        return self.narrow(vector, llvm_type, getattr(self.argument_types[0].dtype, "signed", False))

    def narrow(self, vector: Any, llvm_type: Any, is_signed: bool) -> Any:
        """Saturate, because x86 packs with saturation in one instruction, and truncates in three."""
        if vector.type == llvm_type:
            return vector
        element, bits = vector.type.element, llvm_type.element.width - is_signed
        for name, limit in ("smax", -is_signed << bits), ("smin", (1 << bits) - 1):
            limits = vector.type([limit] * LANE_COUNT)
            vector = self.call(f"llvm.{name}.v{LANE_COUNT}i{element.width}", vector.type, vector, limits)
        return self.builder.trunc(vector, llvm_type)


def register_lowering(function: Any, result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Register the decorated `emit(emitter, *values)` as the CPU implementation of `function`.

    A parameter is a Numba type, or None for any type. A scalar passed for a vector is broadcast to every lane.
    `result` is a type, or a function of the argument types.
    """
    is_operator = function.__module__ == "_operator"
    takes_int16 = int16s in parameters

    def resolve(argument_types: tuple[Any, ...]) -> Any:
        if len(argument_types) != len(parameters):
            return None
        if is_operator and not any(isinstance(argument_type, Vector) for argument_type in argument_types):
            return None
        is_overloaded = (function, not takes_int16) in _LOWERINGS
        if is_overloaded and (int16s in argument_types) != takes_int16:
            return None
        if takes_int16 and floats in argument_types:
            return None
        converted_types = [
            actual if expected in (None, actual) else _SCALARS.get(expected, expected)
            for actual, expected in zip(argument_types, parameters, strict=True)
        ]
        return signature(result if isinstance(result, types.Type) else result(*argument_types), *converted_types)

    def dispatch(context: Any, builder: Any, call_signature: Any, values: Any) -> Any:
        lower = _LOWERINGS.get((function, int16s in call_signature.args), _LOWERINGS[function, takes_int16])
        return lower(context, builder, call_signature, values)

    def register(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, call_signature: Any, values: Any) -> Any:
            emitter = Emitter(context, builder, call_signature.args)
            operands = [
                emitter.broadcast(value) if parameter in _SCALARS else value
                for value, parameter in zip(values, parameters, strict=True)
            ]
            output = emit(emitter, *operands)
            return context.get_dummy_value() if result == types.void else output

        register_typing(function, resolve)
        if (function, not takes_int16) not in _LOWERINGS:
            operator_patterns = [(Vector, types.Any), (types.Number, Vector), (types.Boolean, Vector)]
            for pattern in operator_patterns if is_operator else [(types.VarArg(types.Any),)]:
                lower_builtin(function, *pattern)(dispatch)
        _LOWERINGS[function, takes_int16] = lower
        return emit

    return register


for _name, _instruction in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        register_lowering(_function, floats, floats, floats)(
            lambda e, a, b, op=_instruction: getattr(e.builder, op)(a, b, flags=_FUSED)
        )
for _name, _sign in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "==")]:
    register_lowering(getattr(operator, _name), bools, floats, floats)(
        lambda e, a, b, sign=_sign: e.builder.fcmp_ordered(sign, a, b)
    )
    register_lowering(getattr(operator, _name), bools, int16s, int16s)(
        lambda e, a, b, sign=_sign: e.builder.icmp_signed(sign, a, b)
    )
for _function, _sign in [(simd.minimum, "<"), (simd.maximum, ">")]:
    register_lowering(_function, floats, floats, floats)(
        lambda e, a, b, sign=_sign: e.builder.select(e.builder.fcmp_ordered(sign, a, b), a, b)
    )
for _function, _name in [(simd.absolute, "fabs"), (simd.sqrt, "sqrt")]:
    register_lowering(_function, floats, floats)(
        lambda e, a, name=_name: e.call(f"llvm.{name}.v{LANE_COUNT}f32", _FLOATS, a)
    )
for _function, _name in [(simd.all_lanes, "and"), (simd.any_lane, "or")]:
    register_lowering(_function, types.boolean, bools)(
        lambda e, a, name=_name: e.call(f"llvm.vector.reduce.{name}.v{LANE_COUNT}i1", ir.IntType(1), a)
    )
for _name, _instruction in _INT16_OPERATORS.items():
    register_lowering(getattr(operator, _name), int16s, int16s, int16s)(
        lambda e, a, b, op=_instruction: getattr(e.builder, op)(a, b)
    )
for _function, _name in [(simd.minimum, "smin"), (simd.maximum, "smax"), (simd.add_saturated, "sadd.sat")]:
    register_lowering(_function, int16s, int16s, int16s)(
        lambda e, a, b, name=_name: e.call(f"llvm.{name}.v{LANE_COUNT}i16", int16s.llvm, a, b)
    )
register_lowering(simd.absolute, int16s, int16s)(
    lambda e, a: e.call(f"llvm.abs.v{LANE_COUNT}i16", a.type, fence(e.builder, a), cgutils.false_bit)
)
register_lowering(simd.to_int16, int16s, floats)(
    lambda e, a: e.narrow(e.builder.fptosi(a, INT32_VECTOR), int16s.llvm, True)
)
register_lowering(simd.broadcast_int16, int16s, int16s)(lambda e, a: a)
register_lowering(simd.where_int16, int16s, bools, int16s, int16s)(lambda e, *values: e.builder.select(*values))
register_lowering(simd.get_lane_indices, int16s)(lambda e: int16s.llvm([*range(LANE_COUNT)]))
register_lowering(simd.count_set_bits, types.int64, types.int64)(lambda e, bits: e.builder.ctpop(bits))
register_lowering(simd.count_lanes, types.int64, bools)(
    lambda e, a: e.builder.ctpop(e.builder.zext(e.builder.bitcast(a, ir.IntType(LANE_COUNT)), ir.IntType(64)))
)
register_lowering(simd.to_float, floats, int16s)(lambda e, a: e.builder.sitofp(a, _FLOATS))
register_lowering(operator.and_, bools, bools, bools)(lambda e, a, b: e.builder.and_(a, b))
register_lowering(operator.or_, bools, bools, bools)(lambda e, a, b: e.builder.or_(a, b))
register_lowering(simd.logical_not, bools, bools)(lambda e, a: e.builder.not_(a))
register_lowering(simd.broadcast, floats, floats)(lambda e, a: a)
register_lowering(simd.get_block_width, types.intp)(lambda e: ir.IntType(64)(LANE_COUNT))
register_lowering(simd.where, floats, bools, floats, floats)(lambda e, *values: e.builder.select(*values))


@register_lowering(simd.sum_lanes, types.float32, floats)
def _sum_lanes(e: Emitter, values: Any) -> Any:
    for distance in (LANE_COUNT >> step for step in range(1, LANE_COUNT.bit_length())):
        values = e.builder.fadd(values, e.shuffle(values, (lane ^ distance for lane in range(LANE_COUNT))))
    return e.builder.extract_element(values, INT32(0))


@register_lowering(simd.unpack, floats, int16s)
def _unpack(e: Emitter, values: Any) -> Any:
    """The even lanes come first. Shifts separate them from the odd lanes without a shuffle."""
    builder, half_bits = e.builder, _PAIRS([16] * _PAIRS.count)
    pairs = builder.bitcast(values, _PAIRS)
    even, odd = builder.ashr(builder.shl(pairs, half_bits), half_bits), builder.ashr(pairs, half_bits)
    return builder.sitofp(builder.shuffle_vector(even, odd, INT32_VECTOR([*range(LANE_COUNT)])), _FLOATS)


@register_lowering(simd.pack, int16s, floats)
def _pack(e: Emitter, values: Any) -> Any:
    builder, count = e.builder, _PAIRS.count
    integers = builder.fptosi(values, INT32_VECTOR)
    even, odd = (builder.shuffle_vector(integers, integers, _PAIRS([*range(i, i + count)])) for i in (0, count))
    pairs = builder.or_(builder.and_(even, _PAIRS([0xFFFF] * count)), builder.shl(odd, _PAIRS([16] * count)))
    return builder.bitcast(pairs, int16s.llvm)


@register_lowering(simd.estimate_inverse_sqrt, floats, floats)
def _estimate_inverse_sqrt(e: Emitter, values: Any) -> Any:
    halved = e.builder.lshr(e.builder.bitcast(values, INT32_VECTOR), e.broadcast(INT32(1)))
    return e.builder.bitcast(e.builder.sub(e.broadcast(INT32(simd.INVERSE_SQRT_BITS)), halved), _FLOATS)


@register_lowering(simd.is_product_less, bools, int16s, int16s, int16s, int16s)
def _is_product_less(e: Emitter, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Comparing the products' halves needs no shuffle."""
    builder = e.builder
    left, right = _multiply_high(e, a, b), _multiply_high(e, c, d)
    borrow = builder.sext(builder.icmp_unsigned("<", builder.mul(a, b), builder.mul(c, d)), int16s.llvm)
    return builder.icmp_signed("<", builder.add(left, borrow), right)


def _multiply_and_shift(e: Emitter, a: Any, b: Any, addend: int, shift: int) -> Any:
    builder = e.builder
    product = builder.mul(builder.sext(a, INT32_VECTOR), builder.sext(b, INT32_VECTOR))
    total = builder.add(product, e.broadcast(INT32(addend)))
    # Without the fence, LLVM merges a following shift and then multiplies in 32 bits.
    return fence(builder, builder.trunc(builder.lshr(total, e.broadcast(INT32(shift))), int16s.llvm))


@register_lowering(simd.multiply_high, int16s, int16s, int16s)
def _multiply_high(e: Emitter, a: Any, b: Any) -> Any:
    return _multiply_and_shift(e, a, b, 0, 16)


@register_lowering(simd.multiply_rounded, int16s, int16s, int16s)
def _multiply_rounded(e: Emitter, a: Any, b: Any) -> Any:
    if "+avx2" in CPU_FEATURES:
        return e.call_x86("pmul.hr.sw", 16, a, b)
    return _multiply_and_shift(e, a, b, 1 << 14, 15)


@register_lowering(simd.weigh_bytes, int16s, int16s, int16s, int16s)
def _weigh_bytes(e: Emitter, words: Any, low_weight: Any, high_weight: Any) -> Any:
    builder, byte_bits = e.builder, e.broadcast(ir.IntType(16)(8))
    if "+avx2" in CPU_FEATURES:
        weights = builder.or_(low_weight, builder.shl(high_weight, byte_bits))
        return e.call_x86("pmaddubs.w" if "+avx512bw" in CPU_FEATURES else "pmadd.ub.sw", 8, words, weights)
    low, high = builder.and_(words, e.broadcast(ir.IntType(16)(255))), builder.lshr(words, byte_bits)
    return builder.add(builder.mul(low, low_weight), builder.mul(high, high_weight))


@register_lowering(simd.load, floats, None, types.intp)
def _load(e: Emitter, array: Any, index: Any) -> Any:
    return e.to_floats(e.builder.load(e.get_address(array, index), align=1))


@register_lowering(simd.load_int16, int16s, None, types.intp)
def _load_int16(e: Emitter, array: Any, index: Any) -> Any:
    return e.builder.zext(e.builder.load(e.get_address(array, index), align=1), int16s.llvm)


@register_lowering(simd.load_shifted, int16s, None, types.intp, types.intp)
def _load_shifted(e: Emitter, array: Any, index: Any, shift: Any) -> Any:
    builder = e.builder
    offsets = map(index.type, (-LANE_COUNT, 0, LANE_COUNT))
    left, center, right = (_load_int16(e, array, builder.add(index, offset)) for offset in offsets)
    result = center
    for value, blocks, start in (-1, (left, center), LANE_COUNT - 1), (1, (center, right), 1):
        shifted = builder.shuffle_vector(*blocks, INT32_VECTOR([*range(start, start + LANE_COUNT)]))
        result = builder.select(builder.icmp_signed("==", shift, shift.type(value)), shifted, result)
    return result


@register_lowering(simd.store, types.void, None, types.intp, int16s)
@register_lowering(simd.store, types.void, None, types.intp, floats)
def _store(e: Emitter, array: Any, index: Any, value: Any) -> None:
    e.builder.store(e.to_stored(value), e.get_address(array, index), align=1)


@register_lowering(simd.prefetch, types.void, None, types.intp)
def _prefetch(e: Emitter, array: Any, index: Any) -> None:
    start = e.builder.bitcast(e.get_address(array, index), ir.IntType(8).as_pointer())
    read_access, high_locality, data = map(ir.IntType(32), (0, 3, 1))
    for line in range(0, LANE_COUNT * e.argument_types[0].dtype.bitwidth // 8, simd.CACHE_LINE_BYTES):
        e.call(
            "llvm.prefetch.p0",
            ir.VoidType(),
            e.builder.gep(start, [index.type(line)]),
            read_access,
            high_locality,
            data,
        )


@register_lowering(simd.gather, floats, None, types.intp, int16s)
def _gather(e: Emitter, table: Any, start: Any, index: Any) -> Any:
    builder = e.builder
    values = _FLOATS(None)
    first = builder.gep(e.get_array_fields(table).data, [start])
    for lane in map(INT32, range(LANE_COUNT)):
        entry = builder.gep(first, [builder.zext(builder.extract_element(index, lane), start.type)])
        values = builder.insert_element(values, builder.load(entry), lane)
    return values


@register_lowering(simd.interleave, types.UniTuple(int16s, 2), int16s, int16s)
def _interleave(e: Emitter, even: Any, odd: Any) -> Any:
    order = [lane // 2 + lane % 2 * LANE_COUNT for lane in range(2 * LANE_COUNT)]
    halves = [
        e.builder.shuffle_vector(even, odd, INT32_VECTOR(half)) for half in (order[:LANE_COUNT], order[LANE_COUNT:])
    ]
    return cgutils.pack_array(e.builder, halves)


@register_lowering(simd.count_trailing_zeros, types.int64, types.int64)
def _count_trailing_zeros(e: Emitter, bits: Any) -> Any:
    return e.builder.cttz(bits, cgutils.true_bit)


@register_lowering(simd.any_positive, types.boolean, None, types.intp)
def _any_positive(e: Emitter, array: Any, index: Any) -> Any:
    values = e.builder.load(e.get_address(array, index), align=1)
    bits = e.builder.bitcast(e.builder.icmp_signed(">", values, values.type(None)), ir.IntType(LANE_COUNT))
    return cgutils.is_not_null(e.builder, bits)


@register_lowering(simd.get_flag_bits, types.int64, None, types.intp, types.uint8)
def _get_flag_bits(e: Emitter, array: Any, index: Any, flag: Any) -> Any:
    values = e.builder.and_(e.builder.load(e.get_address(array, index), align=1), e.broadcast(flag))
    bits = e.builder.bitcast(e.builder.icmp_unsigned("!=", values, values.type(None)), ir.IntType(LANE_COUNT))
    return e.builder.zext(bits, ir.IntType(64))


@register_lowering(simd.load_maximum, types.intp, None, types.intp)
def _load_maximum(e: Emitter, array: Any, index: Any) -> Any:
    values = e.builder.load(e.get_address(array, index), align=1)
    return e.builder.zext(e.call(f"llvm.vector.reduce.umax.v{LANE_COUNT}i8", ir.IntType(8), values), index.type)
