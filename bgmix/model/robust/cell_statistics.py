"""Online updates of each cell's running statistics, which adapt its thresholds to a dynamic background."""

import math

from bgmix.compute.simd import (
    HALF,
    LANE_COUNT,
    MAX_INT16,
    ONE,
    BoolLanes,
    Buffer,
    absolute,
    add_saturated,
    any_lane,
    clamp,
    device_function,
    divide_int16,
    f32,
    load_int16,
    maximum,
    minimum,
    multiply_fraction,
    multiply_high,
    multiply_rounded,
    pack,
    store,
    to_factor,
    to_fixed,
    unpack,
    where_int16,
)
from bgmix.model.gaussians import VARIANCE_SCALE
from bgmix.model.robust.cell_grid import (
    BLACK_LEVEL,
    CONTRAST_SCALE,
    CORNER_COUNT,
    FLICKER_WEIGHT,
    GHOST,
    MAX_GRADIENT_VARIANCE,
    SCORE_SCALE,
    STATISTIC_SCALE,
    Cells,
    CellStatistics,
    get_cell_index,
    get_pixel_index,
    get_threshold_offset,
    is_in_frame,
    load_threshold,
)
from bgmix.model.robust.mixture import GlobalEstimate
from bgmix.model.robust.mrf import compare_gradients, get_squared_norm
from bgmix.model.robust.parameters import (
    NEGLIGIBLE_SCORE,
    TEMPORAL_DIFFERENCE_QUANTILE,
    Parameters,
)
from bgmix.model.robust.pixel_scores import Scores, exceeds_flicker_difference
from bgmix.model.robust.update_schedule import StatisticsRates

_MAX_TEMPORAL_DIFFERENCE = 60  # levels
_MAX_CLIP_DIFFERENCE = 7  # likewise; the clip is then above every score


@device_function
def has_background_pixel(scores: Scores, pixel_index: int) -> BoolLanes:
    score = load_int16(scores.pixels, pixel_index)
    for corner in range(1, CORNER_COUNT):
        score = minimum(score, load_int16(scores.pixels, pixel_index + corner * LANE_COUNT))
    return score < NEGLIGIBLE_SCORE * SCORE_SCALE


@device_function
def update_cell_statistics(
    y: int,
    x: int,
    estimate: GlobalEstimate,
    cells: Cells,
    statistics: CellStatistics,
    scores: Scores,
    combined_scores: Buffer,
    rates: StatisticsRates,
    parameters: Parameters,
) -> None:
    index = get_cell_index(cells.grid, y, x)
    offset = get_threshold_offset(cells, y, x)
    illumination, scale = estimate.illumination, load_threshold(cells, offset + CONTRAST_SCALE)
    is_covered = load_int16(cells.labels, index) >= GHOST
    # These two are factors of the rates, for `multiply_rounded`.
    visibility = where_int16(is_in_frame(estimate.alignment, y, x), MAX_INT16, 0)
    exposure = where_int16(is_covered, load_threshold(cells, offset + FLICKER_WEIGHT) * 255, MAX_INT16) & visibility

    # Where almost nothing in the frame moves, what does is more likely a subject than a dynamic background.
    activity = illumination.activity

    # The score is winsorized, so that a missed object does not raise the threshold for its own next appearance.
    quantile, mean_score = load_int16(statistics.temporal_difference, index), load_int16(statistics.mean_score, index)
    noise_difference = min(f32(0.25) * f32(math.sqrt(illumination.noise_variance)), HALF)
    excess = clamp(quantile - to_fixed(noise_difference, STATISTIC_SCALE), 0, _MAX_CLIP_DIFFERENCE * 2 * scale)
    max_score = divide_int16(excess, maximum(scale, 1), f32(128) * parameters.dynamic_clip_gain)
    max_score = add_saturated(max_score + to_fixed(parameters.mean_score_clip, STATISTIC_SCALE), 2 * mean_score)
    score = load_int16(combined_scores, index) * (STATISTIC_SCALE // SCORE_SCALE)
    score = minimum(score, multiply_fraction(max_score, activity))
    mean_score += multiply_rounded(score - mean_score, multiply_fraction(exposure, rates.mean_score))
    store(statistics.mean_score, index, mean_score)

    black_level = load_threshold(cells, offset + BLACK_LEVEL)
    gradients = compare_gradients(cells, index, black_level, illumination.gain, parameters)
    stored_variance = load_int16(statistics.gradient_variance, index)
    min_variance = multiply_fraction(scale * scale, parameters.gradient_floor * VARIANCE_SCALE * f32(1 / 128**2))
    max_error = unpack(maximum(stored_variance, min_variance)) * (parameters.gradient_clip * activity)
    error = minimum(get_squared_norm(gradients.error_x, gradients.error_y), MAX_GRADIENT_VARIANCE // 2)
    rate = maximum(multiply_fraction(exposure, rates.background), multiply_fraction(visibility, rates.foreground))
    variance = unpack(stored_variance)
    variance += unpack(rate) * f32(1 / MAX_INT16) * (minimum(unpack(2 * error), max_error) - variance)
    store(statistics.gradient_variance, index, pack(variance + rates.dither))

    is_flicker = is_covered & exceeds_flicker_difference(cells, index, offset, parameters)
    if any_lane(is_flicker):
        is_flicker = is_flicker & has_background_pixel(scores, get_pixel_index(cells.grid, y, x, 0))
    flicker = load_int16(statistics.flicker_percent, index)
    step = where_int16(is_flicker, 100 * STATISTIC_SCALE, 0) - flicker
    store(
        statistics.flicker_percent,
        index,
        flicker + multiply_rounded(step, multiply_fraction(visibility, rates.flicker)),
    )

    # Stochastic approximation of a quantile: the upward and downward steps balance at the target fraction.
    difference = absolute(load_int16(cells.current.luma, index) - load_int16(cells.previous_luma, index))
    factor = where_int16(
        difference > quantile >> 8,
        to_factor(rates.temporal_difference * TEMPORAL_DIFFERENCE_QUANTILE * activity),
        to_factor(rates.temporal_difference * (TEMPORAL_DIFFERENCE_QUANTILE - ONE)),
    )
    factor = multiply_rounded(
        factor, maximum(exposure, multiply_fraction(visibility, parameters.covered_difference_rate))
    )
    quantile += multiply_high(quantile + 4 * scale << 1, factor)
    store(statistics.temporal_difference, index, clamp(quantile, 0, _MAX_TEMPORAL_DIFFERENCE * STATISTIC_SCALE))
