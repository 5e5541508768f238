"""Selective online EM (Stauffer and Grimson, CVPR 1999): each pixel's learning rate depends on its cell's label."""

from typing import NamedTuple

from bgmix.compute.simd import (
    HALF,
    LANE_COUNT,
    MAX_INT16,
    ONE,
    ZERO,
    BoolLanes,
    Buffer,
    IntLanes,
    absolute,
    add_saturated,
    all_lanes,
    any_lane,
    broadcast_int16,
    clamp,
    device_function,
    divide_int16,
    f32,
    get_lane_indices,
    is_product_less,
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
    to_float,
    unpack,
    where_int16,
)
from bgmix.model.gaussians import (
    VARIANCE,
    VARIANCE_SCALE,
    WEIGHT,
    WEIGHT_SCALE,
    get_trailing_scale,
    prefetch_ahead,
    sort_components,
    update_weights,
)
from bgmix.model.image import CHROMA_CENTER, Color, load_corner_color
from bgmix.model.robust.cell_grid import (
    CONTRAST_SCALE,
    CORNER_COUNT,
    FLICKER_WEIGHT,
    GHOST,
    OBJECT,
    Cells,
    get_cell_index,
    get_cell_mean,
    get_pixel_index,
    get_threshold_offset,
    is_in_frame,
    load_threshold,
)
from bgmix.model.robust.compensation import compensate_illumination
from bgmix.model.robust.mixture import (
    CB,
    CHROMA_VARIANCE,
    CR,
    LUMA,
    MULTIMODAL_FLAG,
    Mixture,
    get_chroma_errors,
    get_inverse_sigma,
    get_luma_residual,
    get_state_offset,
    has_color,
    load_floors,
    load_means,
    load_weight_factor,
    prefetch_next_row,
)
from bgmix.model.robust.parameters import GHOST_TAKEOVER_RATE, INITIAL_VARIANCE, MAX_VARIANCE, Parameters
from bgmix.model.robust.pixel_scores import ScoringContext
from bgmix.model.robust.update_schedule import MixtureRates

_MAX_SQUARED_ERROR = 2000
_MAX_STORED_VARIANCE = int(MAX_VARIANCE * VARIANCE_SCALE)
_MAX_MATCHED_VARIANCE = 16_000  # in the state's fixed point; `scale_error` saturates above it


class MinVariances(NamedTuple):
    """A cell's variance floors, in the fixed point of the state."""

    luma: IntLanes
    chroma: IntLanes


class Step(NamedTuple):
    """The rate of an update: α for a weight, or ρ = α/ω for a mean and a variance."""

    rate: IntLanes  # in units of 2⁻¹⁵
    dither: IntLanes  # times the rate, it is within half a unit of the state


@device_function
def get_dither_offset(rate: IntLanes, dither: float) -> IntLanes:
    return pack((dither - HALF) * f32(MAX_INT16) / unpack(maximum(rate, 1)))


@device_function
def get_step(rate: IntLanes, weight: IntLanes, is_matched: BoolLanes, is_replaced: BoolLanes, dither: float) -> Step:
    rho = divide_int16(rate, maximum(maximum(weight, rate), 1), f32(MAX_INT16))
    rho = where_int16(is_matched, where_int16(is_replaced, MAX_INT16, rho), 0)
    return Step(rho, get_dither_offset(rho, dither))


@device_function
def take_step(value: IntLanes, target: IntLanes, step: Step) -> IntLanes:
    return value + multiply_rounded(add_saturated(target - value, step.dither), step.rate)


@device_function
def move_field(state: Buffer, offset: int, target: IntLanes, step: Step) -> None:
    store(state, offset, take_step(load_int16(state, offset), target, step))


@device_function
def update_component(
    mixture: Mixture, offset: int, color: Color, errors: tuple[IntLanes, IntLanes], step: Step
) -> None:
    """Move one component toward the pixel. `errors` are the squared luma and chroma errors."""
    state = mixture.state
    move_field(state, offset + LUMA, color[0] << 7, step)
    variance = (minimum(errors[0], _MAX_SQUARED_ERROR) << 4) + 1  # above 0, which marks an unused component
    variance = take_step(load_int16(state, offset + VARIANCE), variance, step)
    store(state, offset + VARIANCE, minimum(variance, _MAX_STORED_VARIANCE))
    if has_color(mixture):
        move_field(state, offset + CB, minimum(color[1] + CHROMA_CENTER, 255) << 7, step)
        move_field(state, offset + CR, minimum(color[2] + CHROMA_CENTER, 255) << 7, step)
        move_field(state, offset + CHROMA_VARIANCE, minimum(errors[1], 2 * _MAX_SQUARED_ERROR) << 3, step)


@device_function
def get_errors(offset: int, color: Color, black_level: IntLanes, context: ScoringContext, is_relit: bool) -> Color:
    """Return the absolute differences between a pixel and a component, up to 127."""
    mixture, illumination = context.mixture, context.estimate.illumination
    means = load_means(mixture, offset)
    luma_error = absolute(get_luma_residual(color[0], means[0], black_level, illumination.gain).error)
    cb_error, cr_error = absolute(color[1] - means[1]), absolute(color[2] - means[2])
    if is_relit and has_color(mixture):
        cb_error, cr_error = get_chroma_errors(color, means, black_level, illumination, context.parameters)
    return minimum(luma_error, 127), minimum(cb_error, 127), minimum(cr_error, 127)


@device_function
def scale_error(error: IntLanes, match_threshold: float) -> IntLanes:
    """Return (error / match_threshold)², in the fixed point of a variance."""
    factor = to_fixed(ONE / match_threshold, 1024)
    scaled = minimum(error, MAX_INT16 // factor) * factor
    return multiply_high(scaled, scaled)


@device_function
def matches_component(
    mixture: Mixture, offset: int, errors: Color, floors: MinVariances, match_threshold: float
) -> BoolLanes:
    """The squared distance is multiplied by both variances, to avoid divisions."""
    stored_variance = load_int16(mixture.state, offset + VARIANCE)
    luma_variance = maximum(stored_variance, floors.luma)
    margin = where_int16(stored_variance > 0, luma_variance - scale_error(errors[0], match_threshold), 0)
    if not has_color(mixture):
        return margin > 0
    chroma_variance = clamp(load_int16(mixture.state, offset + CHROMA_VARIANCE), floors.chroma, _MAX_MATCHED_VARIANCE)
    chroma_error = scale_error(errors[1], match_threshold) + scale_error(errors[2], match_threshold)
    return is_product_less(chroma_error, luma_variance, margin, chroma_variance)


@device_function
def update_best_match(
    offset: int,
    color: Color,
    alpha: Step,
    scale: IntLanes,
    black_level: IntLanes,
    floors: MinVariances,
    context: ScoringContext,
    rates: MixtureRates,
) -> None:
    """Update the best-ranked component that matches, or replace the last one."""
    mixture, parameters, dither = context.mixture, context.parameters, rates.dither
    state, layout = mixture.state, mixture.layout
    count = len(layout.components)
    noise_term = to_fixed(f32(2) * min(context.estimate.illumination.noise_variance, MAX_VARIANCE), 1)
    luma_error = multiply_high(scale * scale, int(f32(4) * INITIAL_VARIANCE)) + (noise_term + 1)
    chroma_error = luma_error >> 1
    # `count` stands for no match so far. Pixels that do not learn keep their dominant component.
    match = where_int16(alpha.rate > 0, count, 0)
    for k in range(count):
        component_offset = offset + k * layout.stride
        errors = get_errors(component_offset, color, black_level, context, rates.compensation > ZERO)
        is_match = matches_component(mixture, component_offset, errors, floors, parameters.match_threshold)
        is_first_match = is_match & (match == count)
        match = where_int16(is_first_match, k, match)
        luma_error = where_int16(is_first_match, errors[0] * errors[0], luma_error)
        chroma_error = where_int16(is_first_match, errors[1] * errors[1] + errors[2] * errors[2], chroma_error)
        if not any_lane(match == count):
            break
    only_dominant = all_lanes(match == 0)
    matched_index = minimum(match, count - 1)
    if only_dominant:  # the common case, in which no other component's memory is accessed
        weight = take_step(load_weight_factor(mixture, offset), broadcast_int16(MAX_INT16), alpha)
        store(state, offset + WEIGHT, weight + 1)
    else:
        for k in range(1, count):
            prefetch_next_row(mixture, offset + k * layout.stride)
        weight_scale, rate = get_trailing_scale(state, offset, layout), to_float(alpha.rate) * (ONE / WEIGHT_SCALE)
        update_weights(state, offset, layout, weight_scale, to_float(matched_index), match == count, rate, dither)
    for k in range(1 if only_dominant else count):
        component_offset = offset + k * layout.stride
        if any_lane(matched_index == k):
            weight = load_weight_factor(mixture, component_offset)
            step = get_step(alpha.rate, weight, matched_index == k, match == count, dither)
            update_component(mixture, component_offset, color, (luma_error, chroma_error), step)
    if not only_dominant:
        min_variance = parameters.luma_floor * f32(1 / 128**2) * to_float(scale * scale)
        sort_components(state, offset, layout, WEIGHT, min_variance, matched_index > 0)


@device_function
def get_min_variance(max_inverse_sigma: IntLanes, sensitivity: float) -> IntLanes:
    """Matching does not depend on the sensitivity, which the thresholds include."""
    variance = VARIANCE_SCALE * f32(128**2) * sensitivity * sensitivity / unpack(max_inverse_sigma * max_inverse_sigma)
    return pack(minimum(variance + HALF, f32(_MAX_MATCHED_VARIANCE)))


@device_function
def cache_dominant_components(y: int, x: int, mixture: Mixture, cells: Cells, parameters: Parameters) -> None:
    """Write the dominant cache and the background planes for a block of cells."""
    state = mixture.state
    luma = cb = cr = chroma_variance = broadcast_int16(0)
    for corner in range(CORNER_COUNT):
        offset, pixel_index = get_state_offset(mixture, y, x, corner), get_pixel_index(cells.grid, y, x, corner)
        means = load_means(mixture, offset)
        inverse_sigma = get_inverse_sigma(load_int16(state, offset + VARIANCE), parameters.sensitivity)
        is_multimodal = load_weight_factor(mixture, offset) < to_factor(parameters.background_fraction)
        store(mixture.cached_luma, pixel_index, means[0])
        store(mixture.cached_inverse_sigma, pixel_index, inverse_sigma + where_int16(is_multimodal, MULTIMODAL_FLAG, 0))
        luma += means[0]
        cb += means[1]
        cr += means[2]
        if has_color(mixture):
            chroma_variance += load_int16(state, offset + CHROMA_VARIANCE) >> 2
    index = get_cell_index(cells.grid, y, x)
    store(cells.background.luma, index, get_cell_mean(luma))
    if has_color(mixture):
        store(cells.background.cb, index, get_cell_mean(cb) + CHROMA_CENTER)
        store(cells.background.cr, index, get_cell_mean(cr) + CHROMA_CENTER)
        inverse_sigma = get_inverse_sigma(chroma_variance, parameters.sensitivity)
        store(mixture.cell_chroma_inverse_sigma, index, inverse_sigma)


@device_function
def dilate_ghosts(labels: Buffer, index: int, pitch: int) -> IntLanes:
    """The MRF rounds a ghost's corners, which would otherwise remain in the background."""
    is_beside = (load_int16(labels, index - 1) == GHOST) | (load_int16(labels, index + 1) == GHOST)
    is_above_or_below = (load_int16(labels, index - pitch) == GHOST) | (load_int16(labels, index + pitch) == GHOST)
    return maximum(load_int16(labels, index), where_int16(is_beside | is_above_or_below, GHOST, 0))


@device_function
def to_rate(rate: float) -> int:
    """Return a rate in the fixed point of a `Step`. Only 0 gives 0."""
    return min(max(to_fixed(rate, MAX_INT16), int(rate > ZERO)), MAX_INT16)


@device_function
def update_mixtures(y: int, x: int, context: ScoringContext, cells: Cells, rates: MixtureRates) -> None:
    """Update the pixels of a block of cells, and cache their dominant components."""
    image, (alignment, illumination), mixture, parameters = context
    index = get_cell_index(cells.grid, y, x)
    label = dilate_ghosts(cells.labels, index, cells.grid.pitch)
    has_ghosts = any_lane(label == GHOST)
    if rates.background == ZERO and not has_ghosts:
        return
    threshold_offset = get_threshold_offset(cells, y, x)
    flicker_rate = multiply_fraction(load_threshold(cells, threshold_offset + FLICKER_WEIGHT) * 255, rates.background)
    cell_rate = where_int16(label == GHOST, to_rate(rates.ghost), to_rate(rates.background))
    cell_rate = where_int16(label == OBJECT, maximum(flicker_rate, to_rate(rates.foreground)), cell_rate)
    # The padding repeats the last column, whose gradient reads it.
    is_padding = get_lane_indices() >= min(cells.grid.columns - x, LANE_COUNT)
    cell_rate = where_int16(is_in_frame(alignment, y, x) | is_padding, cell_rate, 0)
    dither_offset = get_dither_offset(cell_rate, rates.dither)

    luma_floor, chroma_floor, black_level = load_floors(cells, threshold_offset)
    floors = MinVariances(
        get_min_variance(luma_floor, parameters.sensitivity), get_min_variance(chroma_floor, parameters.sensitivity)
    )
    scale = load_threshold(cells, threshold_offset + CONTRAST_SCALE)
    for corner in range(CORNER_COUNT):
        color = load_corner_color(image, 2 * y + alignment.dy, 2 * x + alignment.dx, corner)
        offset = get_state_offset(mixture, y, x, corner)
        prefetch_ahead(mixture.state, offset, mixture.layout)
        alpha = Step(cell_rate, dither_offset)
        if has_ghosts:
            # A ghost that is about to become background must become dominant now, because its fast updates then end.
            decayed_weight = multiply_rounded(load_weight_factor(mixture, offset), MAX_INT16 - cell_rate)
            is_accepted = (
                (label == GHOST) & (cell_rate > 0) & (decayed_weight < to_factor(parameters.background_fraction))
            )
            rate = where_int16(is_accepted, maximum(cell_rate, to_rate(GHOST_TAKEOVER_RATE)), cell_rate)
            alpha = Step(rate, where_int16(is_accepted, 0, dither_offset))
        update_best_match(offset, color, alpha, scale, black_level, floors, context, rates)
        if rates.compensation > ZERO:
            is_occluded = (label == OBJECT) | (cell_rate == 0)
            compensate_illumination(mixture, offset, color[0], is_occluded, illumination, rates.compensation)
    cache_dominant_components(y, x, mixture, cells, parameters)
