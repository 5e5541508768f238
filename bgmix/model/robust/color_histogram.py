"""A YCbCr histogram of the background for each tile. It explains a leaf or a wave that moves onto a dynamic cell."""

from typing import NamedTuple

import numpy as np

from bgmix.compute.simd import (
    LANE_COUNT,
    Buffer,
    FloatLanes,
    IntLanes,
    atomic_add,
    clamp,
    device_function,
    f32,
    gather,
    get_lane_indices,
    load,
    load_int16,
    store,
    where_int16,
)
from bgmix.model.image import CHROMA_CENTER, Color
from bgmix.model.robust.cell_grid import OBJECT, Cells, get_cell_index

TILES_PER_SIDE = 4
_LUMA_BINS, _CHROMA_BINS = 11, 12
_LUMA_BIN_WIDTH, _CHROMA_BIN_WIDTH = 24, 8  # in a scene of ordinary contrast
_GRAY_BIN = 128 * (_CHROMA_BINS // 2) + 64
BINS_PER_TILE = _LUMA_BINS * _CHROMA_BINS * _CHROMA_BINS
HISTOGRAM_SIZE = TILES_PER_SIDE * TILES_PER_SIDE * BINS_PER_TILE


class Histogram(NamedTuple):
    frequencies: Buffer
    min_luma: int
    luma_factor: int  # bins for each level, in 512ths; a scene of low contrast has narrower bins
    chroma_factor: int  # likewise, in 128ths

    @classmethod
    def create(cls, frequencies: Buffer, center_luma: float, scale: float) -> Histogram:
        span = _LUMA_BINS * _LUMA_BIN_WIDTH
        min_luma = min(max(center_luma - scale * span / 2, 0), (1 - scale) * span)
        factors = 512 / _LUMA_BIN_WIDTH / scale, 128 / _CHROMA_BIN_WIDTH / scale
        return cls(frequencies, round(min_luma), round(factors[0]), round(factors[1]))


@device_function
def get_bin_coordinates(histogram: Histogram, luma: IntLanes, cb: IntLanes, cr: IntLanes) -> Color:
    """For lanes or scalars. The result is not yet clamped."""
    return (
        (luma - histogram.min_luma) * histogram.luma_factor >> 9,
        (cb - CHROMA_CENTER) * histogram.chroma_factor + _GRAY_BIN >> 7,
        (cr - CHROMA_CENTER) * histogram.chroma_factor + _GRAY_BIN >> 7,
    )


@device_function
def get_color_frequency(histogram: Histogram, cells: Cells, y: int, x: int) -> FloatLanes:
    """Return the fraction of the tile's background that has each cell's color."""
    grid, current = cells.grid, cells.current
    index = get_cell_index(grid, y, x)
    luma, cb, cr = get_bin_coordinates(
        histogram, load_int16(current.luma, index), load_int16(current.cb, index), load_int16(current.cr, index)
    )
    entry = clamp(luma, 0, _LUMA_BINS - 1) * _CHROMA_BINS + clamp(cb, 0, _CHROMA_BINS - 1)
    entry = entry * _CHROMA_BINS + clamp(cr, 0, _CHROMA_BINS - 1)
    for tile in range(1, TILES_PER_SIDE):
        first_lane = min(max((tile * grid.columns + TILES_PER_SIDE - 1) // TILES_PER_SIDE - x, 0), LANE_COUNT)
        entry += where_int16(get_lane_indices() >= first_lane, BINS_PER_TILE, 0)
    return gather(histogram.frequencies, y * TILES_PER_SIDE // grid.rows * TILES_PER_SIDE * BINS_PER_TILE, entry)


@device_function
def decay_histogram(_: int, x: int, histogram: Buffer, factor: float) -> None:
    store(histogram, x, load(histogram, x) * factor + f32(1e-20))  # the small term avoids denormals, which are slow


@device_function
def accumulate_histogram(
    sample_row: int, histogram: Histogram, cells: Cells, spacing: int, update_index: int, increment: float
) -> None:
    """Add one row of a sparse grid of cells. The grid and the tile borders are jittered, which blends the tiles."""
    grid, current = cells.grid, cells.current
    y = sample_row * spacing + update_index % spacing
    if y >= grid.rows:
        return
    y_jitter = update_index * 7 % 16 - 8  # in 16ths of a tile
    x_jitter = (update_index * 5 + update_index // 16) % 16 - 8
    tile_y = min(max((y * TILES_PER_SIDE * 16 // grid.rows + y_jitter) // 16, 0), TILES_PER_SIDE - 1)
    tiles_per_column = (TILES_PER_SIDE << 20) // grid.columns
    for x in range(update_index // spacing % spacing, grid.columns, spacing):
        index = get_cell_index(grid, y, x)
        if cells.labels[index] != OBJECT:
            tile_x = min(max((x * tiles_per_column + (x_jitter << 16)) >> 20, 0), TILES_PER_SIDE - 1)
            color = np.int32(current.luma[index]), np.int32(current.cb[index]), np.int32(current.cr[index])
            luma, cb, cr = get_bin_coordinates(histogram, *color)
            color_bin = min(max(luma, 0), _LUMA_BINS - 1)
            color_bin = color_bin * _CHROMA_BINS + min(max(cb, 0), _CHROMA_BINS - 1)
            color_bin = color_bin * _CHROMA_BINS + min(max(cr, 0), _CHROMA_BINS - 1)
            atomic_add(histogram.frequencies, (tile_y * TILES_PER_SIDE + tile_x) * BINS_PER_TILE + color_bin, increment)
