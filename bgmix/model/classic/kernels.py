"""Stauffer and Grimson's update (CVPR 1999) with online EM, for one block of pixels."""

from typing import NamedTuple

from bgmix.compute.simd import (
    LANE_COUNT,
    ONE,
    ZERO,
    BoolLanes,
    Buffer,
    FloatLanes,
    Pixel,
    all_lanes,
    any_lane,
    broadcast,
    clamp,
    device_function,
    f32,
    load,
    load_pixel,
    logical_not,
    maximum,
    minimum,
    store,
    store_pixel,
    where,
)
from bgmix.model.gaussians import (
    MEAN_SCALE,
    VARIANCE,
    VARIANCE_SCALE,
    WEIGHT,
    WEIGHT_SCALE,
    Layout,
    get_offset,
    get_trailing_scale,
    load_mean,
    load_variance,
    load_weight,
    move_toward,
    prefetch_ahead,
    sort_components,
    update_weights,
)

MEANS = 2 * LANE_COUNT
"""The first channel's mean. With `slow_objects`, the long-run weight follows the last channel's."""

MIN_VARIANCE, INITIAL_VARIANCE, MAX_VARIANCE = f32(6), f32(30), f32(200)
LIVE_RATE = f32(0.125)  # how fast the live background image follows pixels that are classified as background


class Parameters(NamedTuple):
    squared_threshold: float  # the match threshold, squared
    background_fraction: float  # T
    rate: float  # α
    variance_rate_ratio: float  # the variances' rate, as a fraction of the means'
    long_term_rate: float
    dither: float


@device_function
def get_rank_field(layout: Layout, pixel: Pixel) -> int:
    """Return the field that ranks components: the long-run weight if there is one, else the weight."""
    return MEANS + len(pixel) * LANE_COUNT if len(layout.fields) > 2 + len(pixel) else WEIGHT


@device_function
def get_squared_distance(state: Buffer, offset: int, pixel: Pixel) -> FloatLanes:
    """Return the squared distance to the means at `offset`, averaged over the channels."""
    total = broadcast(ZERO)
    for channel in range(len(pixel)):
        difference = pixel[channel] - load_mean(state, offset + channel * LANE_COUNT)
        total += difference * difference
    return total * (ONE / f32(len(pixel)))


@device_function
def update_component(
    state: Buffer, offset: int, pixel: Pixel, distance: FloatLanes, rho: FloatLanes, parameters: Parameters
) -> None:
    """Move one component's means at the rate ρ = α/ω, and its variance more slowly."""
    old_variance = load_variance(state, offset + VARIANCE)
    new_variance = clamp(
        old_variance + rho * parameters.variance_rate_ratio * (distance - old_variance), MIN_VARIANCE, MAX_VARIANCE
    )
    store(state, offset + VARIANCE, new_variance * VARIANCE_SCALE + parameters.dither)
    for channel in range(len(pixel)):
        move_toward(state, offset + MEANS + channel * LANE_COUNT, pixel[channel] * MEAN_SCALE, rho, parameters.dither)


@device_function
def find_match(
    state: Buffer, offset: int, layout: Layout, pixel: Pixel, matches_dominant: BoolLanes, parameters: Parameters
) -> tuple[FloatLanes, BoolLanes]:
    """Return the index of the best-ranked matching component (K if none), and whether it is among the first M."""
    no_match = f32(len(layout.components))
    matched_index = where(matches_dominant, ZERO, no_match)
    is_background = matches_dominant
    scale = get_trailing_scale(state, offset + get_rank_field(layout, pixel), layout)
    cumulative_weight = load_weight(state, offset + get_rank_field(layout, pixel))
    for k in range(1, len(layout.components)):
        component_offset = offset + k * layout.stride
        # An unused component has no variance, so nothing matches it.
        is_first_match = (matched_index == no_match) & (
            get_squared_distance(state, component_offset + MEANS, pixel)
            < parameters.squared_threshold * load_variance(state, component_offset + VARIANCE)
        )
        matched_index = where(is_first_match, f32(k), matched_index)
        is_background = is_background | (is_first_match & (cumulative_weight <= parameters.background_fraction))
        cumulative_weight += load(state, component_offset + get_rank_field(layout, pixel)) * scale
    return matched_index, is_background


@device_function
def update_mixture(
    state: Buffer, offset: int, layout: Layout, pixel: Pixel, matched: FloatLanes, parameters: Parameters
) -> None:
    """Update the matched component, or replace the last one; then restore the ranking."""
    last = f32(len(layout.components) - 1)
    is_unmatched = matched > last
    matched_index = minimum(matched, last)
    update_weights(
        state,
        offset,
        layout,
        get_trailing_scale(state, offset, layout),
        matched_index,
        is_unmatched,
        broadcast(parameters.rate),
        parameters.dither,
    )
    if get_rank_field(layout, pixel) != WEIGHT:
        long_term_offset = offset + get_rank_field(layout, pixel)
        scale = get_trailing_scale(state, long_term_offset, layout)
        update_weights(
            state,
            long_term_offset,
            layout,
            scale,
            matched_index,
            is_unmatched,
            broadcast(parameters.long_term_rate),
            parameters.dither,
        )
    for k in range(len(layout.components)):
        component_offset = offset + k * layout.stride
        is_selected = matched_index == f32(k)
        if any_lane(is_selected):
            previous_variance = load(state, component_offset + VARIANCE)
            rho = where(
                is_selected,
                where(
                    is_unmatched, ONE, parameters.rate / maximum(load_weight(state, component_offset), parameters.rate)
                ),
                ZERO,
            )
            update_component(
                state,
                component_offset,
                pixel,
                get_squared_distance(state, component_offset + MEANS, pixel),
                rho,
                parameters,
            )
            new_variance = where(
                is_unmatched, INITIAL_VARIANCE * VARIANCE_SCALE, load(state, component_offset + VARIANCE)
            )
            store(state, component_offset + VARIANCE, where(is_selected, new_variance, previous_variance))
    sort_components(state, offset, layout, get_rank_field(layout, pixel), MIN_VARIANCE, matched_index > ZERO)


@device_function
def match_live_background(
    live: Buffer, offset: int, pixel: Pixel, is_background: BoolLanes, tolerance: FloatLanes, parameters: Parameters
) -> BoolLanes:
    """Also classify as background what matches the live background image, and update that image."""
    is_background = is_background | (get_squared_distance(live, offset, pixel) < tolerance)
    if parameters.rate > ZERO:
        rate = where(is_background, LIVE_RATE, ZERO) if parameters.rate < ONE else broadcast(ONE)
        for channel in range(len(pixel)):
            move_toward(live, offset + channel * LANE_COUNT, pixel[channel] * MEAN_SCALE, rate, parameters.dither)
    return is_background


@device_function
def subtract_block(
    y: int, x: int, frame: Buffer, mask: Buffer, state: Buffer, layout: Layout, live: Buffer, parameters: Parameters
) -> None:
    pixel = load_pixel(frame, y, x)
    offset = get_offset(layout, y, x)
    prefetch_ahead(state, offset, layout)
    distance = get_squared_distance(state, offset + MEANS, pixel)
    tolerance = parameters.squared_threshold * load_variance(state, offset + VARIANCE)
    is_background = distance < tolerance
    if not all_lanes(is_background):
        matched, is_background = find_match(state, offset, layout, pixel, is_background, parameters)
        if parameters.rate > ZERO:
            update_mixture(state, offset, layout, pixel, matched, parameters)
    elif parameters.rate > ZERO:  # the common case: only the dominant component changes
        new_weight = (ONE - parameters.rate) * load_weight(state, offset) + parameters.rate
        store(state, offset, new_weight * WEIGHT_SCALE + parameters.dither)
        update_component(state, offset, pixel, distance, parameters.rate / new_weight, parameters)
        if get_rank_field(layout, pixel) != WEIGHT:
            move_toward(
                state,
                offset + get_rank_field(layout, pixel),
                WEIGHT_SCALE,
                parameters.long_term_rate,
                parameters.dither,
            )
    if get_rank_field(layout, pixel) != WEIGHT:
        live_offset = get_offset(Layout((0,), pixel, layout.pitch, 0), y, x)
        is_background = match_live_background(live, live_offset, pixel, is_background, tolerance, parameters)
    store_pixel(mask, y, x, where(logical_not(is_background) & (parameters.rate < ONE), f32(255), ZERO))
