"""The primitives of `simd.py` that load and store an image's pixels, as LLVM vector instructions."""

from typing import Any

from llvmlite import ir
from numba import types

from bgmix.compute import simd
from bgmix.compute.numba_internals import cgutils
from bgmix.compute.simd import LANE_COUNT
from bgmix.compute.simd_lowering import INT32, INT32_VECTOR, Emitter, floats, int16s, register_lowering


def _get_channel_count(image: Any) -> int:
    return 1 if image.ndim == 2 else 3


def _locate_block(e: Emitter, image: Any, y: Any, x: Any, width: int) -> tuple[Any, Any, Any]:
    """Return the address of `width` pixels, the image's width, and whether they cross an end of their row."""
    builder, channels = e.builder, _get_channel_count(e.argument_types[0])
    columns = builder.extract_value(e.get_array_fields(image).shape, 1)
    start = builder.mul(builder.add(builder.mul(y, columns), x), x.type(channels))
    is_past_end = builder.icmp_signed(">", builder.add(x, x.type(width)), columns)
    crosses_edge = builder.or_(builder.icmp_signed("<", x, x.type(0)), is_past_end)
    return e.get_address(image, start, width * channels), columns, crosses_edge


def _clamp(e: Emitter, index: Any, low: Any, high: Any) -> Any:
    return e.call("llvm.smin.i64", index.type, e.call("llvm.smax.i64", index.type, index, low), high)


def _cast_to_pixels(e: Emitter, address: Any) -> Any:
    """Return a block's address as a pointer to its first pixel."""
    pixel_type = ir.ArrayType(address.type.pointee.element, _get_channel_count(e.argument_types[0]))
    return e.builder.bitcast(address, pixel_type.as_pointer())


def _copy_within_row(e: Emitter, target: Any, source: Any, x: Any, columns: Any, width: int) -> None:
    """Copy those of the `width` pixels from column `x` on that lie in the row."""
    builder, image_type = e.builder, e.argument_types[0]
    channels = _get_channel_count(image_type)
    first = _clamp(e, builder.neg(x), x.type(0), x.type(width))
    count = builder.sub(_clamp(e, builder.sub(columns, x), first, x.type(width)), first)
    target, source = (builder.gep(_cast_to_pixels(e, block), [first]) for block in (target, source))
    cgutils.raw_memcpy(builder, target, source, count, channels * image_type.dtype.bitwidth // 8)


def _get_readable_block(e: Emitter, image: Any, y: Any, x: Any, width: int) -> Any:
    """Return the address of `width` pixels: in the image or, across an end of the row, in a padded copy."""
    builder = e.builder
    channels = _get_channel_count(e.argument_types[0])
    address, columns, crosses_edge = _locate_block(e, image, y, x, width)
    edge_buffer = e.allocate_on_stack(address.type.pointee)
    with cgutils.if_unlikely(builder, crosses_edge):
        source, target = _cast_to_pixels(e, address), _cast_to_pixels(e, edge_buffer)
        last_address = builder.gep(source, [builder.sub(builder.sub(columns, x), x.type(1))])
        # Eight copies in one integer. A vector of them would be built one byte at a time.
        pixel_bits = channels * e.argument_types[0].dtype.bitwidth
        last = builder.load(builder.bitcast(last_address, ir.IntType(pixel_bits).as_pointer()), align=1)
        copies = builder.zext(last, ir.IntType(8 * pixel_bits))
        for count in (1, 2, 4):
            copies = builder.or_(copies, builder.shl(copies, copies.type(count * pixel_bits)))
        for column in range(0, width, 8):
            builder.store(
                copies, builder.bitcast(builder.gep(target, [INT32(column)]), copies.type.as_pointer()), align=1
            )
        with cgutils.for_range(builder, _clamp(e, builder.neg(x), x.type(0), x.type(width))) as loop:
            builder.store(builder.load(builder.gep(source, [builder.neg(x)])), builder.gep(target, [loop.index]))
        _copy_within_row(e, edge_buffer, address, x, columns, width)
    return builder.select(crosses_edge, edge_buffer, address)


def _load_planes(e: Emitter, image: Any, y: Any, x: Any) -> list[Any]:
    builder = e.builder
    channels = _get_channel_count(e.argument_types[0])
    block = _get_readable_block(e, image, y, x, LANE_COUNT)
    if channels == 1:
        return [builder.load(block, align=1)]
    # One shuffle of all three thirds is lowered to a move of each byte; shuffles of equal lengths stay vectorized.
    start = builder.bitcast(block, ir.VectorType(block.type.pointee.element, LANE_COUNT).as_pointer())
    first, second, third = (builder.load(builder.gep(start, [INT32(index)]), align=1) for index in range(3))
    planes = []
    for channel in range(3):
        positions = range(channel, 3 * LANE_COUNT, 3)
        head = builder.shuffle_vector(
            first, second, INT32_VECTOR([min(index, 2 * LANE_COUNT - 1) for index in positions])
        )
        order = [lane if index < 2 * LANE_COUNT else index - LANE_COUNT for lane, index in enumerate(positions)]
        planes.append(builder.shuffle_vector(head, third, INT32_VECTOR(order)))
    return planes


@register_lowering(
    simd.load_pixel, lambda image, *_: types.UniTuple(floats, _get_channel_count(image)), None, types.intp, types.intp
)
def _load_pixel(e: Emitter, *operands: Any) -> Any:
    return cgutils.pack_array(e.builder, [e.to_floats(plane) for plane in _load_planes(e, *operands)])


@register_lowering(
    simd.load_pixel_int16,
    lambda image, *_: types.UniTuple(int16s, _get_channel_count(image)),
    None,
    types.intp,
    types.intp,
)
def _load_pixel_int16(e: Emitter, *operands: Any) -> Any:
    return cgutils.pack_array(e.builder, [e.builder.zext(plane, int16s.llvm) for plane in _load_planes(e, *operands)])


@register_lowering(
    simd.load_pixel_words,
    lambda image, *_: types.UniTuple(int16s, _get_channel_count(image)),
    None,
    types.intp,
    types.intp,
)
def _load_pixel_words(e: Emitter, image: Any, y: Any, x: Any) -> Any:
    builder = e.builder
    block = _get_readable_block(e, image, y, x, 2 * LANE_COUNT)
    if _get_channel_count(e.argument_types[0]) == 1:
        return cgutils.pack_array(builder, [builder.load(builder.bitcast(block, int16s.llvm.as_pointer()), align=1)])
    return cgutils.pack_array(builder, _deinterleave_triples(e, block))


def _deinterleave_triples(e: Emitter, block: Any) -> list[Any]:
    """Split triples of 16-bit words into three vectors, by blends and shuffles that stay within 128-bit segments."""
    builder = e.builder
    start = builder.bitcast(block, ir.VectorType(ir.IntType(16), 8).as_pointer())
    thirds = []
    for third in range(3):
        segments = [builder.load(builder.gep(start, [INT32(index)]), align=1) for index in range(third, 12, 3)]
        halves = [builder.shuffle_vector(*segments[i : i + 2], ir.VectorType(INT32, 16)([*range(16)])) for i in (0, 2)]
        thirds.append(builder.shuffle_vector(*halves, INT32_VECTOR([*range(LANE_COUNT)])))
    words = []
    for word in range(3):
        blended = thirds[0]
        for third in (1, 2):
            order = [lane + LANE_COUNT * ((8 * third + lane % 8) % 3 == word) for lane in range(LANE_COUNT)]
            blended = builder.shuffle_vector(blended, thirds[third], INT32_VECTOR(order))
        words.append(e.shuffle(blended, (lane - lane % 8 + (3 * lane + word) % 8 for lane in range(LANE_COUNT))))
    return words


@register_lowering(simd.store_pixel, types.void, None, types.intp, types.intp, int16s)
@register_lowering(simd.store_pixel, types.void, None, types.intp, types.intp, floats)
def _store_pixel(e: Emitter, image: Any, y: Any, x: Any, value: Any) -> None:
    _store_block(e, image, y, x, e.to_stored(value))


@register_lowering(simd.store_color, types.void, None, types.intp, types.intp, int16s, int16s, int16s)
def _store_color(e: Emitter, image: Any, y: Any, x: Any, *channels: Any) -> None:
    blue, green, red = map(e.to_stored, channels)
    pair_order = ir.VectorType(INT32, 2 * LANE_COUNT)([*range(2 * LANE_COUNT)])
    halves = e.builder.shuffle_vector(blue, green, pair_order), e.builder.shuffle_vector(red, red, pair_order)
    order = [index // 3 + index % 3 * LANE_COUNT for index in range(3 * LANE_COUNT)]
    _store_block(e, image, y, x, e.builder.shuffle_vector(*halves, ir.VectorType(INT32, len(order))(order)))


def _store_block(e: Emitter, image: Any, y: Any, x: Any, packed: Any) -> None:
    builder = e.builder
    address, columns, crosses_edge = _locate_block(e, image, y, x, LANE_COUNT)
    edge_buffer = e.allocate_on_stack(address.type.pointee)
    builder.store(packed, builder.select(crosses_edge, edge_buffer, address), align=1)
    with cgutils.if_unlikely(builder, crosses_edge):
        _copy_within_row(e, address, edge_buffer, x, columns, LANE_COUNT)
