"""The per-pixel Gaussian mixture (Stauffer and Grimson, CVPR 1999) in YCbCr, and a pixel's distance to a component.

The dominant component decides nearly every pixel, and memory traffic limits the speed on large frames. So it also has
a cache: two bytes for each pixel's luma, and three for each cell's chroma. Distances are computed in int16.
"""

from typing import NamedTuple

import numpy as np

from bgmix.compute.simd import (
    HALF,
    LANE_COUNT,
    ONE,
    ZERO,
    BoolLanes,
    Buffer,
    IntLanes,
    absolute,
    broadcast_int16,
    clamp,
    device_function,
    divide_int16,
    f32,
    inverse_sqrt,
    is_product_less,
    load_int16,
    maximum,
    minimum,
    multiply_fraction,
    multiply_high,
    multiply_rounded,
    pack,
    prefetch,
    shift_rounded,
    to_factor,
    unpack,
)
from bgmix.model.gaussians import VARIANCE, WEIGHT, Layout, get_offset
from bgmix.model.image import CHROMA_CENTER, Color
from bgmix.model.robust.cell_grid import (
    BLACK_LEVEL,
    CORNER_COUNT,
    MAX_CHROMA_INVERSE_SIGMA,
    MAX_LUMA_INVERSE_SIGMA,
    Alignment,
    Cells,
    get_corner_column,
    load_threshold,
)
from bgmix.model.robust.parameters import LUMA_RATIO_OFFSET, Parameters

LUMA, CB, CR, CHROMA_VARIANCE = (field * LANE_COUNT for field in range(2, 6))
"""A component's fields after its weight and luma variance. Gray pixels have only the first."""

MAX_INVERSE_SIGMA = 127
MULTIMODAL_FLAG = 128
"""Added to the cached inverse sigma if more than one component is background."""

_MAX_DISTANCE = 1447  # in 128ths of a standard deviation; its score is 128, above any match threshold


class Mixture(NamedTuple):
    state: Buffer
    layout: Layout
    cached_luma: Buffer
    cached_inverse_sigma: Buffer
    cell_chroma_inverse_sigma: Buffer


class Illumination(NamedTuple):
    """The global photometric difference between the frame and the model, and the amount of motion."""

    gain: float = ONE
    cb_offset: float = ZERO  # chroma added for each level of luma
    cr_offset: float = ZERO
    noise_variance: float = ZERO
    blur: float = ZERO  # the displacement of edges from the model's, in cells, above its running mean
    activity: float = ONE  # below 1 while almost nothing in the frame moves


class GlobalEstimate(NamedTuple):
    alignment: Alignment
    illumination: Illumination


class FrameState(NamedTuple):
    """What kernels need to know about the model at one frame."""

    update_count: int
    updates_statistics: bool = False
    has_stale_potentials: bool = True
    is_frozen: bool = False


class Gaussian(NamedTuple):
    means: Color
    luma_inverse_sigma: IntLanes
    chroma_inverse_sigma: IntLanes


class Floors(NamedTuple):
    """The fields of `Cells.thresholds` that a distance depends on."""

    max_luma_inverse_sigma: IntLanes
    max_chroma_inverse_sigma: IntLanes
    black_level: IntLanes


class LumaResidual(NamedTuple):
    error: IntLanes
    height: IntLanes  # of the expected luma above the black level


def convert_to_raster_order(state: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the state in the layout of an image, from that of `get_corner_column`."""
    block_count = layout.pitch // (CORNER_COUNT * LANE_COUNT)
    corners = state.reshape(-1, block_count, 2, 2, len(layout.fields), 2, LANE_COUNT // 2)
    rows = np.empty((len(corners), 2, block_count, 2, len(layout.fields), LANE_COUNT // 2, 2), state.dtype)
    for dx in range(2):  # one copy of both would loop over two elements at a time
        rows[..., dx] = corners[:, :, :, dx].transpose(0, 2, 1, 4, 3, 5)
    return rows.ravel()


def convert_from_raster_order(state: np.ndarray, layout: Layout) -> np.ndarray:
    block_count = layout.pitch // (CORNER_COUNT * LANE_COUNT)
    rows = state.reshape(-1, 2, block_count, 2, len(layout.fields), LANE_COUNT // 2, 2)
    return rows.transpose(0, 2, 1, 6, 4, 3, 5).ravel()


@device_function
def has_color(mixture: Mixture) -> bool:
    return len(mixture.layout.fields) > 3


@device_function
def load_floors(cells: Cells, offset: int) -> Floors:
    return Floors(
        load_threshold(cells, offset + MAX_LUMA_INVERSE_SIGMA),
        load_threshold(cells, offset + MAX_CHROMA_INVERSE_SIGMA),
        load_threshold(cells, offset + BLACK_LEVEL),
    )


@device_function
def get_state_offset(mixture: Mixture, y: int, x: int, corner: int) -> int:
    """Return the offset of the dominant component of one pixel of the cell (x, y)."""
    return get_offset(mixture.layout, y, get_corner_column(x, corner))


@device_function
def load_weight_factor(mixture: Mixture, offset: int) -> IntLanes:
    """Return a stored weight less one unit, which keeps a weight of 1 in range."""
    return load_int16(mixture.state, offset + WEIGHT) - 1


@device_function
def is_background_component(mixture: Mixture, offset: int, rank: int, background_fraction: float) -> BoolLanes:
    """Return whether the weights before a trailing component sum to less than T. See `gaussians.py` for their scale."""
    margin = to_factor(background_fraction) - load_weight_factor(mixture, offset)
    if rank == 1:
        return margin > 0
    earlier = later = broadcast_int16(0)
    for k in range(1, len(mixture.layout.components)):
        weight = load_int16(mixture.state, offset + k * mixture.layout.stride + WEIGHT) >> 2 & 0x3FFF
        earlier, later = (earlier + weight, later) if k < rank else (earlier, later + weight)
    return is_product_less(earlier, broadcast_int16(to_factor(ONE - background_fraction)), later, margin)


@device_function
def prefetch_next_row(mixture: Mixture, offset: int) -> None:
    """Objects and dynamic backgrounds span several rows, so the cells below will need a component too."""
    layout = mixture.layout
    for field in range(len(layout.fields)):
        prefetch(mixture.state, offset + layout.pitch * len(layout.fields) + field * LANE_COUNT)


@device_function
def get_inverse_sigma(variance: IntLanes, sensitivity: float) -> IntLanes:
    """`variance` is in the fixed point of the state."""
    inverse_sigma = inverse_sqrt(unpack(maximum(variance, 1)), f32(512) * sensitivity)
    return clamp(pack(inverse_sigma + HALF), 1, MAX_INVERSE_SIGMA)


@device_function
def load_rounded_mean(state: Buffer, offset: int) -> IntLanes:
    return shift_rounded(load_int16(state, offset), 7)


@device_function
def load_means(mixture: Mixture, offset: int) -> Color:
    state = mixture.state
    cb = cr = broadcast_int16(0)
    if has_color(mixture):
        cb = load_rounded_mean(state, offset + CB) - CHROMA_CENTER
        cr = load_rounded_mean(state, offset + CR) - CHROMA_CENTER
    return load_rounded_mean(state, offset + LUMA), cb, cr


@device_function
def load_gaussian(mixture: Mixture, offset: int, sensitivity: float) -> Gaussian:
    luma_inverse_sigma = get_inverse_sigma(load_int16(mixture.state, offset + VARIANCE), sensitivity)
    chroma_inverse_sigma = broadcast_int16(0)
    if has_color(mixture):
        chroma_inverse_sigma = get_inverse_sigma(load_int16(mixture.state, offset + CHROMA_VARIANCE), sensitivity)
    return Gaussian(load_means(mixture, offset), luma_inverse_sigma, chroma_inverse_sigma)


@device_function
def multiply_level(level: IntLanes, factor: float) -> IntLanes:
    """Return `level * factor`, rounded, for a level within ±255 and a factor within ±31."""
    return multiply_rounded(level << 5, int(factor * f32(1024)))


@device_function
def get_score(error: IntLanes, inverse_sigma: IntLanes) -> IntLanes:
    """Return (error / σ)² in fixed point, up to 128. `error` must lie within ±257."""
    distance = minimum(absolute(error) * inverse_sigma, _MAX_DISTANCE) << 2
    return multiply_high(distance, distance)


@device_function
def get_luma_residual(luma: IntLanes, mean: IntLanes, black_level: IntLanes, gain: float) -> LumaResidual:
    # An illumination change seldom reaches every surface, so any luma between the old and the new is expected.
    expected = mean
    if gain != ONE:
        scaled = multiply_level(mean, gain)
        expected = clamp(luma, minimum(mean, scaled), maximum(mean, scaled))
    return LumaResidual(luma - expected, maximum(expected - black_level, 0))


@device_function
def get_chroma_errors(
    color: Color, means: Color, black_level: IntLanes, illumination: Illumination, parameters: Parameters
) -> tuple[IntLanes, IntLanes]:
    """Compare the chroma with the component's, scaled as a shadow or the gain would scale it."""
    luma, cb, cr = color
    error, height = get_luma_residual(luma, means[0], black_level, illumination.gain)
    max_depth = multiply_fraction(height, parameters.max_shadow_depth)
    shaded_height = height + clamp(error, 0 - max_depth, multiply_high(height, 13 << 9))
    mean_height = maximum(means[0] - black_level, 0) + LUMA_RATIO_OFFSET
    ratio = divide_int16(shaded_height + LUMA_RATIO_OFFSET, mean_height, f32(512))
    cb_error, cr_error = cb - multiply_rounded(means[1] << 6, ratio), cr - multiply_rounded(means[2] << 6, ratio)
    if illumination.cb_offset != ZERO or illumination.cr_offset != ZERO:
        cb_error -= multiply_level(luma, illumination.cb_offset)
        cr_error -= multiply_level(luma, illumination.cr_offset)
    return minimum(absolute(cb_error), 255), minimum(absolute(cr_error), 255)


@device_function
def get_chroma_score(errors: tuple[IntLanes, IntLanes], gaussian: Gaussian, floors: Floors) -> IntLanes:
    inverse_sigma = minimum(gaussian.chroma_inverse_sigma, floors.max_chroma_inverse_sigma)
    return get_score(errors[0], inverse_sigma) + get_score(errors[1], inverse_sigma)
