"""The potentials of a contrast-sensitive binary Potts MRF over the cells, which `message_passing.py` solves.

The unary term combines the pixel scores with a comparison of gradients and with the color histogram. The pairwise
weights fall at edges that the background lacks, as in Background Cut (Sun and others, ECCV 2006).
"""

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
    any_positive,
    broadcast_int16,
    clamp,
    device_function,
    divide_int16,
    f32,
    inverse_sqrt,
    load_int16,
    logical_not,
    maximum,
    minimum,
    multiply_high,
    multiply_rounded,
    prefetch,
    store,
    to_fixed,
    to_float,
    to_int16,
    where_int16,
)
from bgmix.model.robust.cell_grid import (
    BLACK_LEVEL,
    CONTRAST_SCALE,
    GRADIENT_INVERSE_SIGMA,
    HISTOGRAM_COST,
    MEAN_SCORE,
    OBJECT,
    PAIRWISE_DECAY,
    SCORE_SCALE,
    Alignment,
    Cells,
    ColorPlanes,
    get_cell_index,
    get_threshold_offset,
    is_in_frame,
    load_threshold,
)
from bgmix.model.robust.color_histogram import Histogram, get_color_frequency
from bgmix.model.robust.message_passing import UNARY_SCALE
from bgmix.model.robust.mixture import FrameState, GlobalEstimate, get_score, multiply_level
from bgmix.model.robust.parameters import LUMA_RATIO_OFFSET, MAX_BLUR_SCORE, MAX_NEW_EDGE, STATIC_SCORE, Parameters

_STATIC_SCORE = int(STATIC_SCORE * SCORE_SCALE)


class Mrf(NamedTuple):
    unary: Buffer
    belief: Buffer  # the unary term plus the messages
    pairwise_weights: Buffer  # three planes: to the cells below and left, below, and below and right
    combined_scores: Buffer  # from all cues
    new_edges: Buffer  # twice the gradient that the frame has beyond the background's, in levels per cell
    was_active: Buffer  # changed or labeled an object, when the potentials were computed


class Gradients(NamedTuple):
    """Central differences of luma, across two cells."""

    expected_x: IntLanes
    expected_y: IntLanes
    error_x: IntLanes
    error_y: IntLanes
    excess: IntLanes  # of the frame's magnitude over 1.5 times the background's


@device_function
def compare_gradients(
    cells: Cells, index: int, black_level: IntLanes, gain: float, parameters: Parameters
) -> Gradients:
    """Compare the gradient with the background's, scaled for shade. It reveals objects of the background's color."""
    current, background, pitch = cells.current.luma, cells.background.luma, cells.grid.pitch
    left, right = load_int16(current, index - 1), load_int16(current, index + 1)
    up, down = load_int16(current, index - pitch), load_int16(current, index + pitch)
    background_left, background_right = load_int16(background, index - 1), load_int16(background, index + 1)
    background_up, background_down = load_int16(background, index - pitch), load_int16(background, index + pitch)
    offset = (LUMA_RATIO_OFFSET - black_level) << 2
    background_sum = background_left + background_right + background_up + background_down
    ratio = divide_int16(left + right + up + down + offset, maximum(background_sum + offset, 40), f32(1024))
    min_ratio = to_fixed((ONE - parameters.max_shadow_depth) * min(gain, ONE), 1024)
    ratio = clamp(ratio, min_ratio, to_fixed(f32(1.1) * max(gain, ONE), 1024))
    background_x, background_y = background_right - background_left, background_down - background_up
    expected_x = multiply_rounded(background_x << 5, ratio)
    expected_y = multiply_rounded(background_y << 5, ratio)
    background_magnitude = absolute(background_x) + absolute(background_y)
    return Gradients(
        minimum(absolute(expected_x), 127),
        minimum(absolute(expected_y), 127),
        minimum(absolute(right - left - expected_x), 127),
        minimum(absolute(down - up - expected_y), 127),
        absolute(right - left) + absolute(down - up) - ((3 * background_magnitude) >> 1),
    )


@device_function
def get_chroma_gradient(planes: ColorPlanes, index: int, pitch: int) -> IntLanes:
    cb, cr = load_int16(planes.cb, index), load_int16(planes.cr, index)
    horizontal = absolute(load_int16(planes.cb, index + 1) - cb) + absolute(load_int16(planes.cr, index + 1) - cr)
    return (
        horizontal
        + absolute(load_int16(planes.cb, index + pitch) - cb)
        + absolute(load_int16(planes.cr, index + pitch) - cr)
    )


@device_function
def get_chroma_excess(cells: Cells, index: int) -> IntLanes:
    """The counterpart of `Gradients.excess`, from differences across one cell."""
    current = get_chroma_gradient(cells.current, index, cells.grid.pitch)
    return (3 * current >> 1) - 3 * get_chroma_gradient(cells.background, index, cells.grid.pitch)


@device_function
def get_squared_norm(x: IntLanes, y: IntLanes) -> IntLanes:
    """For central differences: return the squared gradient in levels per cell, times 4."""
    return x * x + y * y


@device_function
def is_static(cell_scores: Buffer, index: int, pitch: int) -> BoolLanes:
    """Return whether the cell, and those that its gradient and pairwise terms read, are near their background."""
    score = load_int16(cell_scores, index - pitch)
    for dx in range(-1, 2):
        score = maximum(
            score, maximum(load_int16(cell_scores, index + dx), load_int16(cell_scores, index + pitch + dx))
        )
    return score < _STATIC_SCORE


@device_function
def add_gradient_score(
    score: IntLanes, gradients: Gradients, cells: Cells, index: int, offset: int, parameters: Parameters
) -> IntLanes:
    black_level = load_threshold(cells, offset + BLACK_LEVEL)
    height = load_int16(cells.current.luma, index) - black_level
    is_darker = 10 * height < 9 * (load_int16(cells.background.luma, index) - black_level)
    cap = where_int16(
        is_darker & (score < to_fixed(parameters.shadow_cap + f32(1.5), SCORE_SCALE)),
        to_fixed(parameters.shadow_gradient_cap, SCORE_SCALE),
        to_fixed(parameters.gradient_cap, SCORE_SCALE),
    )
    inverse_sigma = load_threshold(cells, offset + GRADIENT_INVERSE_SIGMA)
    score += minimum(get_score(gradients.error_x, inverse_sigma) + get_score(gradients.error_y, inverse_sigma), cap)

    # An object hides the background's texture; a shadow or a light does not.
    scale = load_threshold(cells, offset + CONTRAST_SCALE)
    expected = get_squared_norm(gradients.expected_x, gradients.expected_y)
    error = get_squared_norm(gradients.error_x, gradients.error_y)
    total = add_saturated(expected + (scale * scale >> 10) + 1, 6 * minimum(error, MAX_INT16 // 6))
    discount = minimum(score, to_fixed(parameters.texture_discount, SCORE_SCALE))
    return score - multiply_rounded(discount, divide_int16(expected, total, f32(MAX_INT16)))


@device_function
def load_pairwise_features(cells: Cells, index: int) -> tuple[IntLanes, ...]:
    """Return the luma, its difference from the background's, and the chroma."""
    luma = load_int16(cells.current.luma, index)
    error = luma - load_int16(cells.background.luma, index)
    return luma, error, load_int16(cells.current.cb, index), load_int16(cells.current.cr, index)


@device_function
def get_pairwise_weight(
    a: tuple[IntLanes, ...], b: tuple[IntLanes, ...], decay: IntLanes, parameters: Parameters
) -> IntLanes:
    """The weight falls with the contrast between two cells, unless the background has that contrast too."""
    luma = minimum(absolute(a[0] - b[0]), absolute(a[1] - b[1]))
    cb, cr = absolute(a[2] - b[2]), absolute(a[3] - b[3])
    chroma = maximum(cb, cr)
    contrast = maximum(luma, chroma) + (minimum(luma, chroma) >> 1)  # approximates the Euclidean norm
    distance = minimum(minimum(contrast, 127) * decay, 4096)
    strong = maximum(1024 - distance, 0) << 4
    cube = multiply_high(multiply_high(strong, strong) << 2, strong)  # 4096 at no contrast
    weak = multiply_high(4096 - distance, to_fixed(parameters.weak_pairwise_weight, 16 * SCORE_SCALE))
    return multiply_high(cube, to_fixed(parameters.strong_pairwise_weight, 16 * SCORE_SCALE)) + weak


@device_function
def prefetch_thresholds_below(cells: Cells, y: int, x: int) -> None:
    for field in (BLACK_LEVEL, MEAN_SCORE, HISTOGRAM_COST, CONTRAST_SCALE):  # one in each cache line
        prefetch(cells.thresholds, get_threshold_offset(cells, y + 1, x) + field)


@device_function
def clear_outside_frame(mrf: Mrf, alignment: Alignment, index: int, y: int, x: int) -> None:
    is_visible = is_in_frame(alignment, y, x)
    store(mrf.unary, index, where_int16(is_visible, load_int16(mrf.unary, index), 0))
    for dx in range(-1, 2):
        weight_index = (dx + 1) * mrf.unary.size + index
        is_linked = is_visible & is_in_frame(alignment, y + 1, x + dx)
        store(
            mrf.pairwise_weights,
            weight_index,
            where_int16(is_linked, load_int16(mrf.pairwise_weights, weight_index), 0),
        )


@device_function
def compute_potentials(
    y: int,
    x: int,
    estimate: GlobalEstimate,
    cells: Cells,
    cell_scores: Buffer,
    histogram: Histogram,
    mrf: Mrf,
    parameters: Parameters,
    state: FrameState,
) -> None:
    """Unless they are stale, the potentials of the previous frame still hold for a cell that was and is inactive."""
    alignment, illumination = estimate
    grid = cells.grid
    index = get_cell_index(grid, y, x)
    is_unchanged = is_static(cell_scores, index, grid.pitch)
    is_block_unchanged = all_lanes(is_unchanged)
    was_active = any_positive(mrf.was_active, index) | any_positive(cells.labels, index)
    if is_block_unchanged and not (was_active | state.has_stale_potentials):
        return
    prefetch_thresholds_below(cells, y, x)
    was_object = load_int16(cells.labels, index) == OBJECT
    store(mrf.was_active, index, where_int16(logical_not(is_unchanged) | was_object, 1, 0))
    offset = get_threshold_offset(cells, y, x)
    mean_score = load_threshold(cells, offset + MEAN_SCORE)
    score = new_edge = broadcast_int16(0)
    if not is_block_unchanged:
        black_level = load_threshold(cells, offset + BLACK_LEVEL)
        scale = load_threshold(cells, offset + CONTRAST_SCALE)
        gradients = compare_gradients(cells, index, black_level, illumination.gain, parameters)
        excess = maximum(gradients.excess, get_chroma_excess(cells, index))
        new_edge = where_int16(
            is_unchanged,
            0,
            clamp(
                excess - ((maximum(128 - scale, 0) * to_fixed(parameters.codec_step, 1)) >> 7),
                0,
                (scale * MAX_NEW_EDGE) >> 6,
            ),
        )
        score = add_gradient_score(load_int16(cell_scores, index), gradients, cells, index, offset, parameters)
        score = where_int16(is_unchanged, 0, score)

        # The more dynamic a cell is, the more readily a color from nearby explains it.
        cost = load_threshold(cells, offset + HISTOGRAM_COST)
        if any_lane(cost + to_fixed(parameters.rarity_cost, SCORE_SCALE) < score):
            frequency = clamp(get_color_frequency(histogram, cells, y, x), f32(1e-7), ONE)
            rarity = inverse_sqrt(frequency * inverse_sqrt(frequency, ONE), parameters.rarity_cost * f32(SCORE_SCALE))
            score = minimum(score, cost + to_int16(rarity + HALF))

        if illumination.blur > ZERO:  # what the blur of a shaken frame does to an edge is expected too
            energy = to_float(get_squared_norm(gradients.expected_x, gradients.expected_y)) / to_float(scale * scale)
            blur_score = energy * (f32(4096) * parameters.blur_weight * illumination.blur * illumination.blur)
            blur_score = minimum(blur_score, MAX_BLUR_SCORE) * f32(SCORE_SCALE)
            mean_score = where_int16(is_unchanged, mean_score, maximum(mean_score, to_int16(blur_score)))
    store(mrf.combined_scores, index, minimum(score, 255))
    store(mrf.new_edges, index, new_edge)

    max_weight = min(to_fixed(parameters.strong_pairwise_weight + parameters.weak_pairwise_weight, SCORE_SCALE), 255)
    dynamic_weight = multiply_level(mean_score, parameters.dynamic_pairwise_weight)
    features, decay = load_pairwise_features(cells, index), load_threshold(cells, offset + PAIRWISE_DECAY)
    for dx in range(-1, 2):
        weight = broadcast_int16(max_weight)
        if not is_block_unchanged:
            neighbor = load_pairwise_features(cells, index + grid.pitch + dx)
            contrast_weight = get_pairwise_weight(features, neighbor, decay, parameters)
            weight = where_int16(is_unchanged, weight, minimum(contrast_weight + dynamic_weight, 255))
        store(mrf.pairwise_weights, (dx + 1) * mrf.unary.size + index, weight)

    threshold = multiply_level(mean_score, parameters.mean_score_threshold_gain)
    threshold += to_fixed(parameters.threshold, SCORE_SCALE)
    threshold -= where_int16(was_object, to_fixed(parameters.hysteresis, SCORE_SCALE), 0)
    attenuation = 4 * SCORE_SCALE + multiply_level(mean_score, f32(4) * parameters.mean_score_attenuation)
    store(mrf.unary, index, divide_int16(score - threshold, attenuation, f32(4 * UNARY_SCALE)))
    if not (alignment.top <= y < alignment.bottom - 1 and alignment.left < x < alignment.right - LANE_COUNT):
        clear_outside_frame(mrf, alignment, index, y, x)
