"""Each pixel's score: its truncated squared Mahalanobis distance to the nearest background component.

Shadows and highlights, which change the brightness but not the chromaticity, have lower caps: compare Horprasert,
Harwood and Davis (ICCV Frame-Rate Workshop 1999). The dominant component's chroma is compared once for each cell.
"""

from typing import NamedTuple

from bgmix.compute.simd import (
    CACHE_LINE_BYTES,
    LANE_COUNT,
    BoolLanes,
    Buffer,
    IntLanes,
    absolute,
    any_lane,
    broadcast_int16,
    device_function,
    load_int16,
    maximum,
    minimum,
    prefetch,
    store,
    to_fixed,
    where_int16,
)
from bgmix.model.image import CHROMA_CENTER, CellColors, Color, Image, load_cell_colors, load_corner_color
from bgmix.model.robust.cell_grid import (
    CONTRAST_SCALE,
    CORNER_COUNT,
    SCORE_SCALE,
    SHADOW_CAP,
    THRESHOLD_FIELD_COUNT,
    Cells,
    get_cell_index,
    get_cell_mean,
    get_pixel_index,
    get_threshold_offset,
    load_threshold,
)
from bgmix.model.robust.mixture import (
    MAX_INVERSE_SIGMA,
    MULTIMODAL_FLAG,
    Floors,
    FrameState,
    Gaussian,
    GlobalEstimate,
    LumaResidual,
    Mixture,
    get_chroma_errors,
    get_chroma_score,
    get_luma_residual,
    get_score,
    get_state_offset,
    has_color,
    is_background_component,
    load_floors,
    load_gaussian,
    prefetch_next_row,
)
from bgmix.model.robust.parameters import DEAD_ZONE_SCORE, NEGLIGIBLE_SCORE, Parameters

_PREFETCH_BLOCKS = 8
_DEAD_ZONE_DISTANCE = int(128 * DEAD_ZONE_SCORE**0.5)


class Scores(NamedTuple):
    pixels: Buffer
    cells: Buffer  # the mean of each cell's pixels


class ScoringContext(NamedTuple):
    image: Image
    estimate: GlobalEstimate
    mixture: Mixture
    parameters: Parameters


@device_function
def truncate_score(score: IntLanes, cap: IntLanes) -> IntLanes:
    return where_int16(score < DEAD_ZONE_SCORE * SCORE_SCALE, 0, minimum(score, cap))


@device_function
def score_luma(
    residual: LumaResidual, inverse_sigma: IntLanes, shadow_cap: IntLanes, parameters: Parameters
) -> IntLanes:
    error, height = residual
    is_darker = error < 0
    max_change = where_int16(
        is_darker, to_fixed(parameters.max_shadow_depth, 64), to_fixed(parameters.max_highlight_gain, 64)
    )
    highlight_margin = to_fixed(parameters.highlight_cap, SCORE_SCALE) - to_fixed(parameters.shadow_cap, SCORE_SCALE)
    cap = where_int16(
        absolute(error) << 6 < height * max_change,
        shadow_cap + where_int16(is_darker, 0, highlight_margin),
        to_fixed(parameters.luma_cap, SCORE_SCALE),
    )
    return truncate_score(get_score(error, inverse_sigma), cap)


@device_function
def score_chroma(color: Color, gaussian: Gaussian, floors: Floors, context: ScoringContext) -> IntLanes:
    parameters = context.parameters
    errors = get_chroma_errors(color, gaussian.means, floors.black_level, context.estimate.illumination, parameters)
    return truncate_score(get_chroma_score(errors, gaussian, floors), to_fixed(parameters.chroma_cap, SCORE_SCALE))


@device_function
def score_all_components(
    offset: int,
    color: Color,
    score: IntLanes,
    is_rescored: IntLanes,
    floors: Floors,
    shadow_cap: IntLanes,
    context: ScoringContext,
    includes_dominant: bool,
) -> IntLanes:
    """Return the minimum of `score` and the scores of the background components, with each pixel's own chroma."""
    _, (_, illumination), mixture, parameters = context
    is_tested = is_rescored > 0
    for k in range(0 if includes_dominant else 1, len(mixture.layout.components)):
        is_tested = is_tested & (score > NEGLIGIBLE_SCORE * SCORE_SCALE)
        if any_lane(is_tested) and (k > 1 or (k == 1 and includes_dominant)):  # else the cached flag has decided
            is_tested = is_tested & is_background_component(mixture, offset, k, parameters.background_fraction)
        if not any_lane(is_tested):
            break
        component_offset = offset + k * mixture.layout.stride
        prefetch_next_row(mixture, component_offset)
        gaussian = load_gaussian(mixture, component_offset, parameters.sensitivity)
        residual = get_luma_residual(color[0], gaussian.means[0], floors.black_level, illumination.gain)
        inverse_sigma = minimum(gaussian.luma_inverse_sigma, floors.max_luma_inverse_sigma)
        component_score = score_luma(residual, inverse_sigma, shadow_cap, parameters)
        if has_color(mixture) and any_lane(is_tested & (component_score < score)):
            component_score += score_chroma(color, gaussian, floors, context)
        score = where_int16(is_tested, minimum(score, component_score), score)
    return score


@device_function
def bound_distance(
    colors: CellColors, cells: Cells, index: int, pixel_index: int, floors: Floors, mixture: Mixture
) -> IntLanes:
    """Return an upper bound on the distances in each cell from its dominant components, in 128ths of σ."""
    error = broadcast_int16(0)
    for corner in range(CORNER_COUNT):
        mean = load_int16(mixture.cached_luma, pixel_index + corner * LANE_COUNT)
        error = maximum(error, absolute(colors.lumas[corner] - mean))
    distance = error * floors.max_luma_inverse_sigma
    if has_color(mixture):
        cb_error = absolute(colors.cb + CHROMA_CENTER - load_int16(cells.background.cb, index))
        cr_error = absolute(colors.cr + CHROMA_CENTER - load_int16(cells.background.cr, index))
        distance = maximum(distance, minimum(cb_error + cr_error, 255) * floors.max_chroma_inverse_sigma)
    return distance


@device_function
def score_cell_chroma(color: Color, cells: Cells, index: int, floors: Floors, context: ScoringContext) -> IntLanes:
    if not has_color(context.mixture):
        return broadcast_int16(0)
    means = (
        load_int16(cells.background.luma, index),
        load_int16(cells.background.cb, index) - CHROMA_CENTER,
        load_int16(cells.background.cr, index) - CHROMA_CENTER,
    )
    inverse_sigma = load_int16(context.mixture.cell_chroma_inverse_sigma, index)
    background = Gaussian(means, floors.max_luma_inverse_sigma, inverse_sigma)
    return score_chroma(color, background, floors, context)


@device_function
def exceeds_flicker_difference(cells: Cells, index: int, threshold_offset: int, parameters: Parameters) -> BoolLanes:
    difference = absolute(load_int16(cells.current.luma, index) - load_int16(cells.previous_luma, index))
    scale = load_threshold(cells, threshold_offset + CONTRAST_SCALE)
    return difference << 7 > scale * to_fixed(parameters.flicker_difference, 1)


@device_function
def score_cells(y: int, x: int, context: ScoringContext, cells: Cells, scores: Scores, state: FrameState) -> None:
    """Score the pixels of a block of cells, and store each cell's mean color and score.

    For the flicker statistic, a flickering pixel whose luma matches is rescored with its own chroma.
    """
    image, (alignment, illumination), mixture, parameters = context
    index, pixel_index = get_cell_index(cells.grid, y, x), get_pixel_index(cells.grid, y, x, 0)
    threshold_offset = get_threshold_offset(cells, y, x)
    row, column = 2 * y + alignment.dy, 2 * x + alignment.dx
    for offset in (0, CACHE_LINE_BYTES):
        prefetch(mixture.cached_luma, pixel_index + _PREFETCH_BLOCKS * CORNER_COUNT * LANE_COUNT + offset)
    prefetch(cells.thresholds, threshold_offset + _PREFETCH_BLOCKS * THRESHOLD_FIELD_COUNT * LANE_COUNT)
    colors = load_cell_colors(image, row, column)
    lumas = colors.lumas
    cell_luma = get_cell_mean(lumas[0] + lumas[1] + lumas[2] + lumas[3])
    store(cells.current.luma, index, cell_luma)
    if has_color(mixture):
        store(cells.current.cb, index, colors.cb + CHROMA_CENTER)
        store(cells.current.cr, index, colors.cr + CHROMA_CENTER)
    floors = load_floors(cells, threshold_offset)
    distance = bound_distance(colors, cells, index, pixel_index, floors, mixture)
    if not any_lane(distance > _DEAD_ZONE_DISTANCE):  # the common case
        if any_lane(load_int16(scores.cells, index) > 0):
            store(scores.cells, index, broadcast_int16(0))
            for corner in range(CORNER_COUNT):
                store(scores.pixels, pixel_index + corner * LANE_COUNT, broadcast_int16(0))
        return

    # Changes span several rows, so the block below is likely to come this way too.
    for offset in (0, CACHE_LINE_BYTES):
        prefetch(mixture.cached_inverse_sigma, get_pixel_index(cells.grid, y + 1, x, 0) + offset)
        prefetch(scores.pixels, get_pixel_index(cells.grid, y + 1, x, 0) + offset)
    prefetch(mixture.cell_chroma_inverse_sigma, index + cells.grid.pitch)
    prefetch(cells.background.luma, index + cells.grid.pitch)
    prefetch(cells.thresholds, get_threshold_offset(cells, y + 1, x) + SHADOW_CAP)
    chroma_score = score_cell_chroma((cell_luma, colors.cb, colors.cr), cells, index, floors, context)
    chroma_score = where_int16(distance > _DEAD_ZONE_DISTANCE, chroma_score, 0)
    shadow_cap = load_threshold(cells, threshold_offset + SHADOW_CAP)
    resolves_chroma = state.updates_statistics
    total = broadcast_int16(0)
    for corner in range(CORNER_COUNT):
        corner_index = pixel_index + corner * LANE_COUNT
        mean, stored = (
            load_int16(mixture.cached_luma, corner_index),
            load_int16(mixture.cached_inverse_sigma, corner_index),
        )
        residual = get_luma_residual(lumas[corner], mean, floors.black_level, illumination.gain)
        inverse_sigma = minimum(stored & MAX_INVERSE_SIGMA, floors.max_luma_inverse_sigma)
        score, flags = score_luma(residual, inverse_sigma, shadow_cap, parameters), stored & MULTIMODAL_FLAG
        if resolves_chroma:
            is_flickering = exceeds_flicker_difference(cells, index, threshold_offset, parameters)
            flags = where_int16((score == 0) & is_flickering, MULTIMODAL_FLAG, flags)
        score += chroma_score
        if any_lane(minimum(score, flags) > NEGLIGIBLE_SCORE * SCORE_SCALE):
            offset, color = get_state_offset(mixture, y, x, corner), load_corner_color(image, row, column, corner)
            score = score_all_components(offset, color, score, flags, floors, shadow_cap, context, resolves_chroma)
        store(scores.pixels, corner_index, score)
        total += score
    store(scores.cells, index, get_cell_mean(total))  # given the dead zone, 0 implies four zeros
