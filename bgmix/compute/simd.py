"""The language of the kernels: operations on a block of LANE_COUNT adjacent pixels.

Each *primitive* is defined here by its effect on one pixel. A GPU thread runs these bodies unchanged; on the CPU,
`simd_lowering.py` replaces them with vector instructions for the whole block. A *device function* is built from
primitives, arithmetic and comparisons, so one source serves both devices.

Rules for device functions:
- A value that differs between pixels is float32 or int16. Write constants as `f32(0.5)`, or a GPU computes in float64.
- int16 values must not overflow. They cost about a quarter as much as float32.
- Branch on pixels only through `all_lanes` and `any_lane`, and only to skip work that would change nothing.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bgmix.compute.numba_internals import register_inlined
from bgmix.compute.source_digest import get_source_digest

LANE_COUNT = 32
CACHE_LINE_BYTES = 64
MAX_INT16 = 32767
INVERSE_SQRT_BITS = 0x5F375A86

f32: Any = np.float32
type FloatLanes = Any
"""One float32 for each pixel of a block."""
type IntLanes = Any
"""One int16 for each pixel of a block."""
type BoolLanes = Any
"""One boolean for each pixel of a block; combine them with `&` and `|`."""
type Buffer = Any
"""An array on the device that runs the function."""
type Pixel = tuple[FloatLanes, ...]
"""A block's gray value, or its blue, green and red."""

ZERO, HALF, ONE = f32(0), f32(0.5), f32(1)

DEVICE_FUNCTIONS: list[Callable[..., Any]] = []
"""Every primitive and device function, for the GPU back end to compile."""


def device_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels on any device, which inline it."""
    register_inlined(function)
    get_source_digest(function.__module__)  # read now: the files may change before the first compilation
    return primitive(function)


def primitive[Function: Callable[..., Any]](function: Function) -> Function:
    DEVICE_FUNCTIONS.append(function)
    return function


def pad_to_blocks(columns: int) -> int:
    """Round a width up to a multiple of LANE_COUNT."""
    return -(-columns // LANE_COUNT) * LANE_COUNT


@primitive
def broadcast(value: float) -> FloatLanes:
    """Return `value` in every lane."""
    return f32(value)


@primitive
def where(condition: BoolLanes, if_true: FloatLanes, if_false: FloatLanes) -> FloatLanes:
    return f32(if_true) if condition else f32(if_false)


@primitive
def where_int16(condition: BoolLanes, if_true: IntLanes, if_false: IntLanes) -> IntLanes:
    return np.int32(if_true) if condition else np.int32(if_false)


@primitive
def broadcast_int16(value: int) -> IntLanes:
    return np.int32(value)


@primitive
def multiply_high(a: IntLanes, b: IntLanes) -> IntLanes:
    """Return the upper 16 bits of the 32-bit product."""
    return np.int32(a) * np.int32(b) >> 16


@primitive
def multiply_rounded(a: IntLanes, b: IntLanes) -> IntLanes:
    """Return `a * b / 32768`, rounded."""
    return np.int32(a) * np.int32(b) + 16384 >> 15


@primitive
def add_saturated(a: IntLanes, b: IntLanes) -> IntLanes:
    return np.int32(min(max(a + b, -32768), 32767))


@primitive
def is_product_less(a: IntLanes, b: IntLanes, c: IntLanes, d: IntLanes) -> BoolLanes:
    """Return `a * b < c * d`, computed in 32 bits."""
    return np.int32(a) * np.int32(b) < np.int32(c) * np.int32(d)


@primitive
def weigh_bytes(words: IntLanes, low_weight: int, high_weight: int) -> IntLanes:
    """Return the weighted sum of each word's two bytes. The weights must be from 0 to 127."""
    return (words & 255) * np.int32(low_weight) + (words >> 8) * np.int32(high_weight)


@primitive
def to_int16(value: FloatLanes) -> IntLanes:
    """Round toward zero. `value` must be in range."""
    return np.int32(value)


@primitive
def minimum(a: FloatLanes, b: FloatLanes) -> FloatLanes:
    return a if a < b else b


@primitive
def maximum(a: FloatLanes, b: FloatLanes) -> FloatLanes:
    return a if a > b else b


@primitive
def absolute(value: FloatLanes) -> FloatLanes:
    return abs(value)


@primitive
def sqrt(value: FloatLanes) -> FloatLanes:
    return f32(math.sqrt(value))


@primitive
def estimate_inverse_sqrt(value: FloatLanes) -> FloatLanes:
    """Return 1 / sqrt(value) within 4%, from the bits. Unlike an instruction's estimate, it is the same everywhere."""
    return np.int32(INVERSE_SQRT_BITS - (np.float32(value).view(np.int32) >> 1)).view(np.float32)


@primitive
def logical_not(condition: BoolLanes) -> BoolLanes:
    return not condition


@primitive
def all_lanes(condition: BoolLanes) -> bool:
    return bool(condition)


@primitive
def any_lane(condition: BoolLanes) -> bool:
    return bool(condition)


@primitive
def load(array: Buffer, index: int) -> FloatLanes:
    """Read from a flat array of float32 or of small integers, which has room for the whole block."""
    return f32(array[index])


@primitive
def load_int16(array: Buffer, index: int) -> IntLanes:
    """`load`, from an array of uint8 or int16."""
    return np.int32(array[index])  # in Numba, `int` leaves a uint8 unsigned, and differences would wrap


@primitive
def load_shifted(array: Buffer, index: int, shift: int) -> IntLanes:
    """`load_int16(array, index + shift)`, for a shift within ±1 in an int16 array that was just stored.

    A processor stalls on a load that spans two recent stores, so this loads the adjacent blocks whole.
    """
    return np.int32(array[index + shift])


@primitive
def to_float(value: IntLanes) -> FloatLanes:
    return f32(value)


@primitive
def unpack(value: IntLanes) -> FloatLanes:
    """A cheaper `to_float`, whose lanes are in another order. They may meet only scalars and other unpacked lanes."""
    return f32(value)


@primitive
def pack(value: FloatLanes) -> IntLanes:
    """`to_int16`, for the lanes of `unpack`."""
    return np.int32(value)


@primitive
def store(array: Buffer, index: int, value: FloatLanes) -> None:
    """The inverse of `load`. For an integer array, `value` must be in range and is rounded toward zero."""
    array[index] = value


@primitive
def prefetch(array: Buffer, index: int) -> None:
    """Start fetching a block into the cache. `index` may lie outside the array."""


@primitive
def gather(table: Buffer, start: int, index: IntLanes) -> FloatLanes:
    """Return `table[start + index]` for each lane, from a float32 table."""
    return f32(table[start + int(index)])


@primitive
def load_pixel(image: Buffer, y: int, x: int) -> Pixel:
    """Read from a contiguous HxW or HxWx3 image. Beyond either end of the row, its end pixel repeats."""
    column = min(max(x, 0), image.shape[1] - 1)
    if image.ndim == 2:
        return (f32(image[y, column]),)
    return f32(image[y, column, 0]), f32(image[y, column, 1]), f32(image[y, column, 2])


@primitive
def load_pixel_int16(image: Buffer, y: int, x: int) -> tuple[IntLanes, ...]:
    """`load_pixel`, from a uint8 image."""
    column = min(max(x, 0), image.shape[1] - 1)
    if image.ndim == 2:
        return (np.int32(image[y, column]),)
    return np.int32(image[y, column, 0]), np.int32(image[y, column, 1]), np.int32(image[y, column, 2])


@primitive
def load_pixel_words(image: Buffer, y: int, x: int) -> tuple[IntLanes, ...]:
    """Read two adjacent pixels for each lane, as 16-bit words: one for gray, or three. Words take fewer shuffles."""
    even, odd = load_pixel_int16(image, y, x), load_pixel_int16(image, y, x + 1)
    if image.ndim == 2:
        return (even[0] | odd[0] << 8,)
    return even[0] | even[1] << 8, even[2] | odd[0] << 8, odd[1] | odd[2] << 8


@primitive
def store_pixel(image: Buffer, y: int, x: int, value: FloatLanes) -> None:
    """Write to a contiguous HxW image, within the ends of the row."""
    if 0 <= x < image.shape[1]:
        image[y, x] = value


@primitive
def store_color(image: Buffer, y: int, x: int, blue: IntLanes, green: IntLanes, red: IntLanes) -> None:
    """`store_pixel`, to an HxWx3 image."""
    if 0 <= x < image.shape[1]:
        image[y, x, 0] = blue
        image[y, x, 1] = green
        image[y, x, 2] = red


@primitive
def get_lane_indices() -> IntLanes:
    """Return each lane's distance in columns from the start of its block."""
    return np.int32(0)


@primitive
def get_block_width() -> int:
    """Return the distance in columns from one block to the next."""
    return 1


@primitive
def interleave(even: IntLanes, odd: IntLanes) -> tuple[IntLanes, IntLanes]:
    """Return the two adjacent blocks whose even and odd lanes are given."""
    return even, odd


@primitive
def any_positive(array: Buffer, index: int) -> bool:
    """A cheaper `any_lane(load(array, index) > 0)`."""
    return bool(array[index] > 0)


@primitive
def count_trailing_zeros(bits: int) -> int:
    """Return the position of the lowest set bit."""
    position = 0
    while not bits >> position & 1:
        position += 1
    return position


@primitive
def count_set_bits(bits: int) -> int:
    return int(bits).bit_count()


@primitive
def get_flag_bits(array: Buffer, index: int, flag: int) -> int:
    """For scalar functions: bit n of the result is `array[index + n] & flag != 0`, for LANE_COUNT uint8 elements."""
    bits = 0
    for n in range(LANE_COUNT):
        if array[index + n] & flag:
            bits |= 1 << n
    return bits


@primitive
def load_maximum(array: Buffer, index: int) -> int:
    """CPU only: the maximum of a block of a uint8 array."""
    return int(array[index])


@primitive
def count_lanes(condition: BoolLanes) -> int:
    """CPU only."""
    return int(condition)


@primitive
def sum_lanes(values: FloatLanes) -> float:
    """CPU only."""
    return values


@device_function
def atomic_add(array: Buffer, index: int, amount: Any) -> None:
    """For scalar functions: add to an element that other indices share. It is atomic on a GPU."""
    array[index] += amount


@device_function
def atomic_min(array: Buffer, index: int, value: int) -> int:
    """Like `atomic_add`, but store the minimum and return the previous value."""
    previous = array[index]
    array[index] = min(previous, value)
    return previous


@device_function
def divide_int16(numerator: IntLanes, denominator: IntLanes, scale: float) -> IntLanes:
    """Return `scale * numerator / denominator`, which must be in range, rounded toward zero."""
    return pack(unpack(numerator) * scale / unpack(denominator))


@device_function
def inverse_sqrt(value: FloatLanes, numerator: float) -> FloatLanes:
    """Return `numerator / sqrt(value)` within 0.1%, after one Newton step. It needs no division."""
    estimate = estimate_inverse_sqrt(value)
    return estimate * (value * estimate * estimate * (f32(-0.50044) * numerator) + f32(1.50132) * numerator)


@device_function
def shift_rounded(value: IntLanes, bit_count: int) -> IntLanes:
    """Return `value >> bit_count`, rounded."""
    return multiply_rounded(value, 32768 >> bit_count)


@device_function
def split_bytes(words: IntLanes) -> tuple[IntLanes, IntLanes]:
    """Return the low and the high byte of each word."""
    return words & 255, words >> 8 & 255


@device_function
def to_fixed(value: float, scale: int) -> int:
    """Return a scalar that is not negative in fixed point, for use with int16 lanes."""
    return int(value * f32(scale) + HALF)


@device_function
def to_factor(value: float) -> int:
    """Return a scalar for `multiply_rounded`, limited to ±1."""
    return int(min(max(value, -ONE), ONE) * f32(MAX_INT16))


@device_function
def multiply_fraction(value: IntLanes, fraction: float) -> IntLanes:
    """Return `value * fraction`, rounded, for a fraction within ±1."""
    return multiply_rounded(value, to_factor(fraction))


@device_function
def clamp(value: FloatLanes, low: FloatLanes, high: FloatLanes) -> FloatLanes:
    return minimum(maximum(value, low), high)
