"""The flags of the changed cells, one byte each, from which the blobs are formed and classified."""

import math

from bgmix.compute.simd import (
    Buffer,
    absolute,
    any_positive,
    broadcast_int16,
    device_function,
    f32,
    load_int16,
    multiply_high,
    prefetch,
    store,
    to_fixed,
    where_int16,
)
from bgmix.model.robust.cell_grid import (
    BACKGROUND,
    CONTRAST_SCALE,
    GHOST,
    OBJECT,
    Cells,
    get_cell_index,
    get_threshold_offset,
    load_threshold,
)
from bgmix.model.robust.mixture import GlobalEstimate
from bgmix.model.robust.mrf import Mrf
from bgmix.model.robust.parameters import Parameters

_STATIC_FRAME_COUNT = 3  # the lowest two bits count the frames without motion
IS_CHANGED = 4
IS_STATIC = 8
IS_GHOST = 16  # part of a static ghost; it stays set until the cell moves
HAS_NEW_EDGES = 32
WAS_OBJECT = 64  # in the previous frame
WAS_CHANGED = 128
_EDGE_RADIUS = 2
_EDGE_AREA = (2 * _EDGE_RADIUS + 1) ** 2


@device_function
def update_flags(
    y: int, x: int, estimate: GlobalEstimate, cells: Cells, mrf: Mrf, flags: Buffer, parameters: Parameters
) -> None:
    """Set a block's flags for this frame, and clear its labels except under static ghosts."""
    index = get_cell_index(cells.grid, y, x)
    if not any_positive(mrf.belief, index):
        store(flags, index, broadcast_int16(0))
        store(cells.labels, index, broadcast_int16(BACKGROUND))
        return
    scale = load_threshold(cells, get_threshold_offset(cells, y, x) + CONTRAST_SCALE)
    prefetch(cells.thresholds, get_threshold_offset(cells, y + 1, x) + CONTRAST_SCALE)
    prefetch(mrf.new_edges, index + (_EDGE_RADIUS + 1) * cells.grid.pitch)
    prefetch(cells.previous_luma, index + cells.grid.pitch)
    previous = load_int16(flags, index)
    label = load_int16(cells.labels, index)
    result = where_int16(label == OBJECT, WAS_OBJECT, 0) + where_int16(label > BACKGROUND, WAS_CHANGED, 0) + IS_CHANGED

    difference = absolute(load_int16(cells.current.luma, index) - load_int16(cells.previous_luma, index))
    noise_sigma = f32(math.sqrt(estimate.illumination.noise_variance))
    max_difference = multiply_high(scale << 7, to_fixed(parameters.static_difference, 4)) + to_fixed(noise_sigma, 1)
    frame_count = previous & _STATIC_FRAME_COUNT
    static_flags = (previous & IS_GHOST) + where_int16(frame_count == _STATIC_FRAME_COUNT, IS_STATIC, 1) + frame_count
    result += where_int16(difference <= max_difference, static_flags, 0)

    edge_sum = broadcast_int16(0)
    for dy in range(-_EDGE_RADIUS, _EDGE_RADIUS + 1):
        for dx in range(-_EDGE_RADIUS, _EDGE_RADIUS + 1):
            edge_sum += load_int16(mrf.new_edges, index + dy * cells.grid.pitch + dx)
    min_edge_sum = to_fixed(parameters.min_new_edge_density, 8 * _EDGE_AREA)
    result += where_int16(edge_sum > multiply_high(scale << 7, min_edge_sum), HAS_NEW_EDGES, 0)

    result = where_int16(load_int16(mrf.belief, index) > 0, result, 0)
    store(flags, index, result)
    store(cells.labels, index, where_int16(result & IS_GHOST > 0, GHOST, BACKGROUND))
