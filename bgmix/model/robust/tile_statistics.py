"""Luma and objects on a coarse grid of tiles, from which `contrast.py` estimates the contrast scale."""

import math

import numpy as np

from bgmix.compute.simd import Buffer, device_function, f32
from bgmix.model.robust.cell_grid import (
    BLACK_LEVEL,
    CONTRAST_SCALE,
    OBJECT,
    Cells,
    get_cell_index,
    get_threshold_offset,
)
from bgmix.model.robust.parameters import CASTER_CHROMA, CASTER_LUMA, Parameters

TILE_ROWS, TILE_COLUMNS = 6, 8
TILE_COUNT = TILE_ROWS * TILE_COLUMNS
_SAMPLES_PER_SIDE = 8
_SAMPLE_COUNT = _SAMPLES_PER_SIDE**2
FIELD_COUNT = 9
MEAN_LUMA, OBJECT_AREA, OBJECT_CONTRAST, OPAQUE_AREA = range(4)
LUMA_DEVIATION, MIN_LUMA, MIN_CURRENT_LUMA, MAX_LUMA, MAX_CURRENT_LUMA = range(4, FIELD_COUNT)


@device_function
def measure_tile(tile: int, cells: Cells, parameters: Parameters, fields: Buffer) -> None:
    """Store a tile's fields, from a sparse grid of its cells."""
    grid, current, background = cells.grid, cells.current, cells.background
    min_luma = min_current = 255
    max_luma = max_current = luma_sum = squared_sum = object_count = contrast_sum = caster_count = 0
    for row in range(tile // TILE_COLUMNS * _SAMPLES_PER_SIDE, (tile // TILE_COLUMNS + 1) * _SAMPLES_PER_SIDE):
        y = (2 * row + 1) * grid.rows // (2 * TILE_ROWS * _SAMPLES_PER_SIDE)
        for column in range(tile % TILE_COLUMNS * _SAMPLES_PER_SIDE, (tile % TILE_COLUMNS + 1) * _SAMPLES_PER_SIDE):
            x = (2 * column + 1) * grid.columns // (2 * TILE_COLUMNS * _SAMPLES_PER_SIDE)
            index = get_cell_index(grid, y, x)
            luma = int(np.int32(background.luma[index]))
            luma_sum += luma
            squared_sum += luma * luma
            current_luma = int(np.int32(current.luma[index]))
            min_luma, max_luma = min(min_luma, luma), max(max_luma, luma)
            min_current, max_current = min(min_current, current_luma), max(max_current, current_luma)
            if cells.labels[index] == OBJECT:
                offset = get_threshold_offset(cells, y, x)
                scale = np.int32(cells.thresholds[offset + CONTRAST_SCALE])
                height = luma - np.int32(cells.thresholds[offset + BLACK_LEVEL])
                error = current_luma - luma
                chroma_error = abs(np.int32(current.cb[index]) - np.int32(background.cb[index]))
                chroma_error += abs(np.int32(current.cr[index]) - np.int32(background.cr[index]))
                object_count += 1
                contrast_sum += abs(error) + int(chroma_error)
                is_too_dark = f32(-error) > f32(height) * parameters.max_shadow_depth
                if is_too_dark or 128 * error > CASTER_LUMA * scale or 128 * chroma_error > CASTER_CHROMA * scale:
                    caster_count += 1
    weight = f32(1 / _SAMPLE_COUNT)
    fields[MEAN_LUMA * TILE_COUNT + tile] = f32(luma_sum) * weight
    fields[LUMA_DEVIATION * TILE_COUNT + tile] = (
        f32(math.sqrt(f32(squared_sum * _SAMPLE_COUNT - luma_sum * luma_sum))) * weight
    )
    fields[MIN_LUMA * TILE_COUNT + tile] = f32(min_luma)
    fields[MIN_CURRENT_LUMA * TILE_COUNT + tile] = f32(min_current)
    fields[MAX_LUMA * TILE_COUNT + tile] = f32(max_luma)
    fields[MAX_CURRENT_LUMA * TILE_COUNT + tile] = f32(max_current)
    fields[OBJECT_AREA * TILE_COUNT + tile] = f32(object_count) * weight
    fields[OBJECT_CONTRAST * TILE_COUNT + tile] = f32(contrast_sum) * weight
    fields[OPAQUE_AREA * TILE_COUNT + tile] = f32(caster_count) * weight
