"""From the cells' labels to a mask of pixels: bilinear upsampling, with the boundary refined by the pixels' scores."""

from bgmix.compute.simd import (
    CACHE_LINE_BYTES,
    LANE_COUNT,
    Buffer,
    IntLanes,
    absolute,
    any_positive,
    broadcast_int16,
    device_function,
    get_block_width,
    interleave,
    load_int16,
    maximum,
    minimum,
    prefetch,
    store_pixel,
    to_fixed,
    where_int16,
)
from bgmix.model.image import load_corner_color, load_row_pairs
from bgmix.model.robust.cell_grid import (
    OBJECT,
    SCORE_SCALE,
    Alignment,
    Cells,
    Grid,
    get_cell_index,
    get_pixel_index,
    get_threshold_offset,
)
from bgmix.model.robust.mixture import (
    Floors,
    get_chroma_errors,
    get_chroma_score,
    get_luma_residual,
    get_score,
    get_state_offset,
    load_floors,
    load_gaussian,
    multiply_level,
)
from bgmix.model.robust.parameters import BOUNDARY_SCORE, BOUNDARY_SCORE_SLOPE
from bgmix.model.robust.pixel_scores import Scores, ScoringContext

_SHADOW_VALUE = 127
# Coverage is in 16ths, and these two are at twice the fixed-point scale of a score.
_COVERAGE_WEIGHT = round(2 * SCORE_SCALE * BOUNDARY_SCORE_SLOPE / 16)
_MIN_BOUNDARY_SUM = round(2 * SCORE_SCALE * (BOUNDARY_SCORE + BOUNDARY_SCORE_SLOPE / 2))


@device_function
def load_object_indicator(labels: Buffer, index: int) -> IntLanes:
    return where_int16(load_int16(labels, index) == OBJECT, 1, 0)


@device_function
def get_row_coverage(labels: Buffer, index: int) -> tuple[IntLanes, IntLanes]:
    """Return how far objects cover the even and the odd pixels of a row of cells, in quarters."""
    center = 3 * load_object_indicator(labels, index)
    return center + load_object_indicator(labels, index - 1), center + load_object_indicator(labels, index + 1)


@device_function
def classify_pixel(coverage: IntLanes, scores: Scores, pixel_index: int) -> IntLanes:
    total = 2 * load_int16(scores.pixels, pixel_index) + _COVERAGE_WEIGHT * coverage
    return where_int16((coverage > 1) & (total > _MIN_BOUNDARY_SUM), 255, 0)


@device_function
def store_pixel_pairs(mask: Buffer, y: int, x: int, even: IntLanes, odd: IntLanes) -> None:
    if 0 <= y < mask.shape[0]:
        left, right = interleave(even, odd)
        store_pixel(mask, y, x, left)
        store_pixel(mask, y, x + get_block_width(), right)


@device_function
def upsample_labels(
    y: int, x: int, grid: Grid, alignment: Alignment, labels: Buffer, scores: Scores, mask: Buffer
) -> None:
    """With a shift, this leaves the border of `mask` unwritten."""
    index = get_cell_index(grid, y, x)
    row, column = 2 * y + alignment.dy, 2 * x + alignment.dx
    for row_offset in range(2, 4):
        prefetch(mask, (row + row_offset) * mask.shape[1] + column)
    in_row = any_positive(labels, index - 1) | any_positive(labels, index) | any_positive(labels, index + 1)
    if not (in_row | any_positive(labels, index - grid.pitch) | any_positive(labels, index + grid.pitch)):
        for row_offset in range(2):
            store_pixel_pairs(mask, row + row_offset, column, broadcast_int16(0), broadcast_int16(0))
        return
    for offset in (0, CACHE_LINE_BYTES):
        prefetch(scores.pixels, get_pixel_index(grid, y + 1, x, 0) + offset)
    even, odd = get_row_coverage(labels, index)
    for row_offset in range(2):
        adjacent_even, adjacent_odd = get_row_coverage(labels, index + (2 * row_offset - 1) * grid.pitch)
        pixel_index = get_pixel_index(grid, y, x, 2 * row_offset)
        even_values = classify_pixel(3 * even + adjacent_even, scores, pixel_index)
        odd_values = classify_pixel(3 * odd + adjacent_odd, scores, pixel_index + LANE_COUNT)
        store_pixel_pairs(mask, row + row_offset, column, even_values, odd_values)


@device_function
def classify_shadow(y: int, x: int, corner: int, floors: Floors, context: ScoringContext) -> IntLanes:
    """A shadow is clearly darker than the dominant component, but of its color."""
    image, (alignment, illumination), mixture, parameters = context
    color = load_corner_color(image, 2 * y + alignment.dy, 2 * x + alignment.dx, corner)
    dominant = load_gaussian(mixture, get_state_offset(mixture, y, x, corner), parameters.sensitivity)
    error, height = get_luma_residual(color[0], dominant.means[0], floors.black_level, illumination.gain)
    luma_score = get_score(error, minimum(dominant.luma_inverse_sigma, floors.max_luma_inverse_sigma))
    errors = get_chroma_errors(color, dominant.means, floors.black_level, illumination, parameters)
    is_shadow = (
        (error < 0)
        & (absolute(error) < multiply_level(height, parameters.max_shadow_depth))
        & (luma_score > to_fixed(parameters.shadow_cap, SCORE_SCALE))
        & (
            get_chroma_score(errors, dominant, floors)
            < to_fixed(parameters.match_threshold * parameters.match_threshold, SCORE_SCALE)
        )
    )
    return where_int16(is_shadow, _SHADOW_VALUE, 0)


@device_function
def mark_shadows(y: int, x: int, context: ScoringContext, cells: Cells, mask: Buffer) -> None:
    """Mark the shadows outside objects."""
    alignment = context.estimate.alignment
    floors = load_floors(cells, get_threshold_offset(cells, y, x))
    for row_offset in range(2):
        row, column = 2 * y + row_offset + alignment.dy, 2 * x + alignment.dx
        even, odd = load_row_pairs(mask, row, column)
        even = maximum(even, classify_shadow(y, x, 2 * row_offset, floors, context))
        odd = maximum(odd, classify_shadow(y, x, 2 * row_offset + 1, floors, context))
        store_pixel_pairs(mask, row, column, even, odd)
