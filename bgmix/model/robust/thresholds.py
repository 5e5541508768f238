"""Each cell's thresholds, from its statistics, the contrast scale and the noise.

They change slowly, so their divisions and square roots are done here, and the per-frame kernels read single bytes.
"""

from bgmix.compute.simd import (
    HALF,
    ONE,
    Buffer,
    IntLanes,
    broadcast_int16,
    clamp,
    device_function,
    f32,
    inverse_sqrt,
    load_int16,
    maximum,
    minimum,
    multiply_fraction,
    multiply_high,
    multiply_rounded,
    pack,
    shift_rounded,
    store,
    to_fixed,
    unpack,
)
from bgmix.model.gaussians import VARIANCE_SCALE
from bgmix.model.robust.cell_grid import (
    BLACK_LEVEL,
    CONTRAST_SCALE,
    FLICKER_WEIGHT,
    GRADIENT_INVERSE_SIGMA,
    HISTOGRAM_COST,
    MAX_CHROMA_INVERSE_SIGMA,
    MAX_LUMA_INVERSE_SIGMA,
    MEAN_SCORE,
    PAIRWISE_DECAY,
    SCORE_SCALE,
    SHADOW_CAP,
    STATISTIC_SCALE,
    Cells,
    CellStatistics,
    get_cell_index,
    get_threshold_offset,
)
from bgmix.model.robust.contrast import (
    BLACK_LEVEL_MAP,
    MAP_FRACTION_BITS,
    SCALE_MAP,
    UNCAST_SHADOW_MAP,
    ContrastMaps,
    load_map,
)
from bgmix.model.robust.mixture import get_inverse_sigma
from bgmix.model.robust.parameters import MAX_SHADOW_CAP, Parameters

_FLICKER_SPACING = 3  # cells
_FLICKER_SCALE = f32(9 * STATISTIC_SCALE / 16)
_SCALE_UNIT = 128 << MAP_FRACTION_BITS  # a contrast scale of 1 in its map
_DECAY_SCALE = f32(1024 * _SCALE_UNIT**0.5)
_MAX_NOISE_VARIANCE = f32(1600)


@device_function
def get_neighborhood_difference(differences: Buffer, index: int, pitch: int) -> IntLanes:
    """A gust carries leaves beyond their usual range, so the temporal difference nearby counts too."""
    horizontal = load_int16(differences, index - 2) + load_int16(differences, index + 2)
    vertical = load_int16(differences, index - 2 * pitch) + load_int16(differences, index + 2 * pitch)
    nearby = multiply_fraction(horizontal, f32(0.22)) + multiply_fraction(vertical, f32(0.22))
    return maximum(load_int16(differences, index), nearby)


@device_function
def get_neighborhood_flicker(flicker: Buffer, index: int, pitch: int) -> IntLanes:
    """Foliage and water flicker over a region; an object that moves in place does so only along its contour.

    Return the mean percentage times `_FLICKER_SCALE`.
    """
    total = broadcast_int16(0)
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            total += load_int16(flicker, index + _FLICKER_SPACING * (dy * pitch + dx)) >> 4
    return total


@device_function
def get_variance_floor(factor: IntLanes, floor: float, noise_variance: float) -> IntLanes:
    """Return `factor * floor + noise_variance` in the fixed point of the state. `factor` is at `_SCALE_UNIT`."""
    noise_term = int(min(noise_variance, _MAX_NOISE_VARIANCE) * VARIANCE_SCALE + HALF)
    return multiply_fraction(factor, floor * VARIANCE_SCALE * f32(1 / _SCALE_UNIT)) + noise_term


@device_function
def update_thresholds(
    y: int,
    x: int,
    cells: Cells,
    statistics: CellStatistics,
    maps: ContrastMaps,
    noise_variance: float,
    parameters: Parameters,
) -> None:
    grid, thresholds, sensitivity = cells.grid, cells.thresholds, parameters.sensitivity
    index = get_cell_index(grid, y, x)
    offset = get_threshold_offset(cells, y, x)
    scale = load_map(maps, SCALE_MAP, grid, y, x)
    black_level = load_map(maps, BLACK_LEVEL_MAP, grid, y, x)
    black_level = shift_rounded(black_level, MAP_FRACTION_BITS)
    store(thresholds, offset + CONTRAST_SCALE, shift_rounded(scale, MAP_FRACTION_BITS))
    store(thresholds, offset + BLACK_LEVEL, black_level)

    squared_scale = multiply_rounded(scale << 1, scale << 1)
    height = maximum(load_int16(cells.background.luma, index) - black_level, 0) << 7
    variance = get_variance_floor(squared_scale, parameters.luma_floor, noise_variance)
    variance += multiply_fraction(multiply_high(height, height), f32(4) * VARIANCE_SCALE * parameters.luma_floor_growth)
    store(thresholds, offset + MAX_LUMA_INVERSE_SIGMA, get_inverse_sigma(variance, sensitivity))
    # Codecs quantize chroma coarsely, so its floor falls more slowly than luma's, except at the lowest contrast.
    chroma_scale = multiply_rounded(scale << 1, clamp(3 * scale - _SCALE_UNIT // 2, scale, _SCALE_UNIT) << 1)
    variance = get_variance_floor(chroma_scale, parameters.chroma_floor, noise_variance)
    store(thresholds, offset + MAX_CHROMA_INVERSE_SIGMA, get_inverse_sigma(variance, sensitivity))
    variance = get_variance_floor(squared_scale, parameters.gradient_floor, f32(0.25) * noise_variance)
    gradient_variance = maximum(load_int16(statistics.gradient_variance, index), variance)
    store(thresholds, offset + GRADIENT_INVERSE_SIGMA, get_inverse_sigma(gradient_variance, HALF * sensitivity))

    # A dynamic cell has a higher threshold, which no dark object could pass with the plain shadow cap.
    mean_score = load_int16(statistics.mean_score, index)
    shadow_cap = load_map(maps, UNCAST_SHADOW_MAP, grid, y, x) + to_fixed(parameters.shadow_cap, STATISTIC_SCALE)
    shadow_cap += multiply_fraction(
        maximum(mean_score - STATISTIC_SCALE, 0) << 1, HALF * parameters.mean_score_cap_gain
    )
    shadow_cap = minimum(shadow_cap, MAX_SHADOW_CAP * STATISTIC_SCALE)
    store(thresholds, offset + SHADOW_CAP, shift_rounded(shadow_cap, MAP_FRACTION_BITS))
    store(thresholds, offset + MEAN_SCORE, shift_rounded(mean_score, MAP_FRACTION_BITS))

    spread = unpack(squared_scale) * (unpack(mean_score) * f32(2 / 3 / STATISTIC_SCALE) + ONE)
    decay = inverse_sqrt(spread, _DECAY_SCALE * sensitivity / parameters.strong_pairwise_contrast)
    store(thresholds, offset + PAIRWISE_DECAY, pack(minimum(decay + HALF, f32(255))))
    difference = get_neighborhood_difference(statistics.temporal_difference, index, grid.pitch) + 1
    cost = unpack(scale) * (parameters.histogram_cost * f32(SCORE_SCALE * STATISTIC_SCALE / _SCALE_UNIT))
    store(thresholds, offset + HISTOGRAM_COST, pack(minimum(cost / unpack(difference) + HALF, f32(255))))
    flicker = get_neighborhood_flicker(statistics.flicker_percent, index, grid.pitch)
    flicker -= int(parameters.min_flicker_percent * _FLICKER_SCALE)
    weight = multiply_fraction(flicker, f32(128) / (parameters.flicker_percent_range * _FLICKER_SCALE))
    store(thresholds, offset + FLICKER_WEIGHT, clamp(weight, 0, 128))
