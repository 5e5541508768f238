"""An 8-bit frame on a device, in any pixel format, and how kernels read it as full-range BT.601 YCbCr.

Every format is converted to the same color space as it is read, so one model serves frames of all formats.
Coefficients are in 128ths.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from bgmix.compute.simd import (
    CACHE_LINE_BYTES,
    LANE_COUNT,
    Buffer,
    IntLanes,
    clamp,
    device_function,
    interleave,
    load_pixel_int16,
    load_pixel_words,
    multiply_rounded,
    prefetch,
    shift_rounded,
    split_bytes,
    store_color,
    weigh_bytes,
)

CHROMA_CENTER = 128
_BLUE_WEIGHT, _GREEN_WEIGHT, _RED_WEIGHT = 15, 75, 38
_CB_SCALE, _CR_SCALE = 72, 90
_RED_AND_BLUE_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}

type Color = tuple[IntLanes, IntLanes, IntLanes]
"""Luma, Cb and Cr, with the chroma centered on 0."""


class Encoding(NamedTuple):
    """How an image's bytes become YCbCr. The gains are differences from the identity, and apply to planar images."""

    is_rgb: int = 0
    is_chroma_interleaved: int = 0
    black_level: int = 0
    luma_gain: int = 0
    luma_from_cb: int = 0
    luma_from_cr: int = 0
    cb_gain: int = 0
    cb_from_cr: int = 0
    cr_from_cb: int = 0
    cr_gain: int = 0


class Image(NamedTuple):
    pixels: Buffer  # HxW gray or luma, or HxWx3
    cb: Buffer  # a 4:2:0 plane; or a flat placeholder, whose type tells the compiler that there are no planes
    cr: Buffer
    encoding: Encoding


class CellColors(NamedTuple):
    """A block of 2x2-pixel cells."""

    lumas: tuple[IntLanes, ...]  # of the upper left, upper right, lower left and lower right pixels
    cb: IntLanes  # each cell's mean
    cr: IntLanes


def get_ycbcr_matrix(matrix: str, is_full_range: bool) -> np.ndarray:
    """Return the matrix from BGR to YCbCr, without the offsets."""
    red, blue = _RED_AND_BLUE_WEIGHTS[matrix]
    luma = np.array([blue, 1 - red - blue, red])
    rows = np.array([luma, ([1, 0, 0] - luma) / (2 - 2 * blue), ([0, 0, 1] - luma) / (2 - 2 * red)])
    return rows if is_full_range else rows * np.array([[219], [224], [224]]) / 255


@cache
def get_planar_encoding(matrix: str, is_full_range: bool, is_chroma_interleaved: bool) -> Encoding:
    transform = get_ycbcr_matrix("bt601", True) @ np.linalg.inv(get_ycbcr_matrix(matrix, is_full_range))
    luma, cb, cr = np.rint((transform - np.eye(3)) * 128).astype(int).tolist()
    return Encoding(0, int(is_chroma_interleaved), 0 if is_full_range else 16, *luma, *cb[1:], *cr[1:])


@device_function
def convert_planar_chroma(cb: IntLanes, cr: IntLanes, encoding: Encoding) -> Color:
    """Return the term that the chroma adds to `convert_planar_luma`, and the converted Cb and Cr."""
    cb -= CHROMA_CENTER
    cr -= CHROMA_CENTER
    return (
        cb * encoding.luma_from_cb + cr * encoding.luma_from_cr + 64,
        cb + ((cb * encoding.cb_gain + cr * encoding.cb_from_cr + 64) >> 7),
        cr + ((cb * encoding.cr_from_cb + cr * encoding.cr_gain + 64) >> 7),
    )


@device_function
def convert_planar_luma(luma: IntLanes, chroma_term: IntLanes, encoding: Encoding) -> IntLanes:
    luma -= encoding.black_level
    return luma + ((luma * encoding.luma_gain + chroma_term) >> 7)


@device_function
def clamp_planar_luma(luma: IntLanes, chroma_term: IntLanes, encoding: Encoding) -> IntLanes:
    return clamp(convert_planar_luma(luma, chroma_term, encoding), 0, 255)


@device_function
def load_row(plane: Buffer, y: int, x: int) -> tuple[IntLanes, ...]:
    """`load_pixel_int16`; beyond the top and the bottom, the end row repeats."""
    return load_pixel_int16(plane, min(max(y, 0), plane.shape[0] - 1), x)


@device_function
def load_row_words(plane: Buffer, y: int, x: int) -> tuple[IntLanes, ...]:
    """`load_row`, for `load_pixel_words`."""
    return load_pixel_words(plane, min(max(y, 0), plane.shape[0] - 1), x)


@device_function
def load_row_pairs(plane: Buffer, y: int, x: int) -> tuple[IntLanes, IntLanes]:
    """Return the even and the odd pixels of two adjacent blocks of a plane."""
    return split_bytes(load_row_words(plane, y, x)[0])


@device_function
def get_outer_weights(encoding: Encoding) -> tuple[int, int]:
    """Return the weights in luma of the first and the last channel."""
    return (_RED_WEIGHT, _BLUE_WEIGHT) if encoding.is_rgb else (_BLUE_WEIGHT, _RED_WEIGHT)


@device_function
def get_packed_luma(channels: tuple[IntLanes, ...], encoding: Encoding) -> IntLanes:
    first_weight, last_weight = get_outer_weights(encoding)
    return (channels[0] * first_weight + channels[1] * _GREEN_WEIGHT + channels[2] * last_weight + 64) >> 7


@device_function
def get_blue_and_red(first: IntLanes, last: IntLanes, encoding: Encoding) -> tuple[IntLanes, IntLanes]:
    return (last, first) if encoding.is_rgb else (first, last)


@device_function
def get_packed_chroma(
    first: IntLanes, last: IntLanes, luma: IntLanes, count: int, encoding: Encoding
) -> tuple[IntLanes, IntLanes]:
    """Return the mean Cb and Cr, from the sums of the outer channels and of luma over `count` pixels."""
    blue, red = get_blue_and_red(first - luma, last - luma, encoding)
    return multiply_rounded(blue, _CB_SCALE * 256 // count), multiply_rounded(red, _CR_SCALE * 256 // count)


@device_function
def load_packed_pairs(image: Image, y: int, x: int) -> tuple[Color, Color]:
    """Return the luma and the outer channels of the even pixels, and those of the odd pixels."""
    first_weight, last_weight = get_outer_weights(image.encoding)
    a, b, c = load_row_words(image.pixels, y, x)
    even = weigh_bytes(a, first_weight, _GREEN_WEIGHT) + weigh_bytes(b, last_weight, 0)
    odd = weigh_bytes(b, 0, first_weight) + weigh_bytes(c, _GREEN_WEIGHT, last_weight)
    even_last, odd_first = split_bytes(b)
    return (shift_rounded(even, 7), split_bytes(a)[0], even_last), (shift_rounded(odd, 7), odd_first, split_bytes(c)[1])


@device_function
def load_planar_chroma(image: Image, y: int, x: int) -> Color:
    """Return `convert_planar_chroma` of the block at (x, y) in the chroma planes."""
    if image.encoding.is_chroma_interleaved:
        cb, cr = load_row_pairs(image.cb, y, 2 * x)
    else:
        cb = load_row(image.cb, y, x)[0]
        cr = load_row(image.cr, y, x)[0]
    term, cb, cr = convert_planar_chroma(cb, cr, image.encoding)
    return term, clamp(cb, -128, 127), clamp(cr, -128, 127)


# The `dispatch_` functions take `pixels` and `cb` as arguments, because Numba then prunes the branches on their `ndim`.


@device_function
def dispatch_load_corner(image: Image, pixels: Buffer, cb: Buffer, y: int, x: int, corner: int) -> Color:
    if pixels.ndim == 3:
        luma, first, last = load_packed_pairs(image, y + (corner >> 1), x)[corner & 1]
        pixel_cb, pixel_cr = get_packed_chroma(first, last, luma, 1, image.encoding)
        return luma, pixel_cb, pixel_cr
    pairs = load_row_pairs(pixels, y + (corner >> 1), x)
    luma = pairs[1] if corner & 1 else pairs[0]
    if cb.ndim == 2:
        term, cell_cb, cell_cr = load_planar_chroma(image, y >> 1, x >> 1)
        return clamp_planar_luma(luma, term, image.encoding), cell_cb, cell_cr
    return luma, luma * 0, luma * 0


@device_function
def load_packed_row(image: Image, y: int, x: int) -> tuple[IntLanes, ...]:
    """Return the lumas of the even and the odd pixels, and each pair's sums of the first and the last channel."""
    even, odd = load_packed_pairs(image, y, x)
    return even[0], odd[0], even[1] + odd[1], even[2] + odd[2]


@device_function
def dispatch_load_cells(image: Image, pixels: Buffer, cb: Buffer, y: int, x: int) -> CellColors:
    encoding = image.encoding
    for row in range(y + 2, y + 4):  # for the next row of cells
        for offset in range(0, 2 * LANE_COUNT * (3 if pixels.ndim == 3 else 1), CACHE_LINE_BYTES):
            prefetch(pixels, row * pixels.strides[0] + x * pixels.strides[1] + offset)
    if pixels.ndim == 3:
        upper, lower = load_packed_row(image, y, x), load_packed_row(image, y + 1, x)
        luma_sum = upper[0] + upper[1] + lower[0] + lower[1]
        cell_cb, cell_cr = get_packed_chroma(upper[2] + lower[2], upper[3] + lower[3], luma_sum, 4, encoding)
        return CellColors((upper[0], upper[1], lower[0], lower[1]), cell_cb, cell_cr)
    a, b = load_row_pairs(pixels, y, x)
    c, d = load_row_pairs(pixels, y + 1, x)
    if cb.ndim == 2:
        chroma_index = ((y >> 1) + 2) * cb.shape[1] + (x >> 1 << encoding.is_chroma_interleaved)
        prefetch(cb, chroma_index)
        prefetch(image.cr, chroma_index)
        term, cell_cb, cell_cr = load_planar_chroma(image, y >> 1, x >> 1)
        a, b = clamp_planar_luma(a, term, encoding), clamp_planar_luma(b, term, encoding)
        c, d = clamp_planar_luma(c, term, encoding), clamp_planar_luma(d, term, encoding)
        return CellColors((a, b, c, d), cell_cb, cell_cr)
    return CellColors((a, b, c, d), a * 0, a * 0)


@device_function
def dispatch_load_luma(pixels: Buffer, cb: Buffer, encoding: Encoding, y: int, x: int) -> IntLanes:
    channels = load_row(pixels, y, x)
    if pixels.ndim == 3:
        return get_packed_luma(channels, encoding)
    return convert_planar_luma(channels[0], 64, encoding) if cb.ndim == 2 else channels[0]


@device_function
def dispatch_read_color(image: Image, pixels: Buffer, cb: Buffer, y: int, x: int) -> Color:
    encoding = image.encoding
    if cb.ndim == 2:
        column = x >> 1 << encoding.is_chroma_interleaved
        stored_cr = int(np.int32(image.cr[y >> 1, column + encoding.is_chroma_interleaved]))
        term, pixel_cb, pixel_cr = convert_planar_chroma(int(np.int32(cb[y >> 1, column])), stored_cr, encoding)
        return convert_planar_luma(np.int32(pixels[y, x]), term, encoding), pixel_cb, pixel_cr
    if pixels.ndim == 2:
        return np.int64(pixels[y, x]), np.int64(0), np.int64(0)
    channels = np.int32(pixels[y, x, 0]), np.int32(pixels[y, x, 1]), np.int32(pixels[y, x, 2])
    luma = get_packed_luma(channels, encoding)
    blue, red = get_blue_and_red(channels[0] - luma, channels[2] - luma, encoding)
    return luma, (blue * _CB_SCALE + 64) >> 7, (red * _CR_SCALE + 64) >> 7


@device_function
def load_corner_color(image: Image, y: int, x: int, corner: int) -> Color:
    """Return one pixel of each cell in `load_cell_colors`."""
    return dispatch_load_corner(image, image.pixels, image.cb, y, x, corner)


@device_function
def load_luma(image: Image, y: int, x: int) -> IntLanes:
    """Return the block of pixels at (x, y), without the small term that a planar image's chroma adds."""
    return dispatch_load_luma(image.pixels, image.cb, image.encoding, y, x)


@device_function
def load_cell_colors(image: Image, y: int, x: int) -> CellColors:
    """Return the block of cells whose first pixel is (x, y)."""
    return dispatch_load_cells(image, image.pixels, image.cb, y, x)


@device_function
def prefetch_pixel(image: Image, y: int, x: int) -> None:
    prefetch(image.pixels, y * image.pixels.strides[0] + x * image.pixels.strides[1])


@device_function
def read_color(image: Image, y: int, x: int) -> tuple[int, ...]:
    """For scalar functions: return the color of the pixel nearest to (x, y)."""
    rows, columns = image.pixels.shape[:2]
    return dispatch_read_color(image, image.pixels, image.cb, min(max(y, 0), rows - 1), min(max(x, 0), columns - 1))


@device_function
def dispatch_write_bgr(image: Image, pixels: Buffer, y: int, x: int, output: Buffer) -> None:
    if pixels.ndim == 3:
        first, green, last = load_row(pixels, y, x)
        blue, red = get_blue_and_red(first, last, image.encoding)
        store_color(output, y, x, blue, green, red)
    else:
        term, cb, cr = load_planar_chroma(image, y >> 1, x >> 1)
        luma = clamp_planar_luma(load_row(pixels, y, x)[0], interleave(term, term)[0], image.encoding)
        cb, cr = interleave(cb, cb)[0], interleave(cr, cr)[0]
        blue = luma + ((cb * 227 + 64) >> 7)  # the inverse of BT.601
        green = luma - ((cb * 44 + cr * 91 + 64) >> 7)
        red = luma + ((cr * 179 + 64) >> 7)
        store_color(output, y, x, clamp(blue, 0, 255), clamp(green, 0, 255), clamp(red, 0, 255))


@device_function
def write_bgr(y: int, x: int, image: Image, output: Buffer) -> None:
    """Convert a color image, for the methods that model BGR."""
    dispatch_write_bgr(image, image.pixels, y, x, output)


def convert_to_bgr(means: np.ndarray) -> np.ndarray:
    """The last axis of `means` is luma alone, or luma, Cb and Cr centered on `CHROMA_CENTER`."""
    if means.shape[-1] == 1:
        return means
    luma, cb, cr = np.moveaxis(means, -1, 0)
    blue, red = (cb - CHROMA_CENTER) * (128 / _CB_SCALE), (cr - CHROMA_CENTER) * (128 / _CR_SCALE)
    green = (_BLUE_WEIGHT * blue + _RED_WEIGHT * red) / -_GREEN_WEIGHT
    return np.stack([luma + blue, luma + green, luma + red], axis=-1)
