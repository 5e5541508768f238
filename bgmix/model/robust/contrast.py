"""The local contrast scale, by which every threshold in levels is multiplied.

It is 1 in an ordinary scene, and lower in haze, snow or darkness, which makes the method nearly invariant to an affine
change of intensity. On a coarse grid of tiles, it is the largest of:

- the background's contrast, reduced where the tile is darker than the rest of the frame;
- the contrast of recent objects nearby, so that their shadows and reflections stay background (divisive normalization);
- the noise.

The first two are reduced if the background and the frame use little of the range of luma.
"""

import math
from typing import NamedTuple

import numpy as np

from bgmix.compute.device import Device
from bgmix.compute.simd import (
    HALF,
    ZERO,
    Buffer,
    IntLanes,
    device_function,
    f32,
    load_int16,
    multiply_fraction,
    pad_to_blocks,
)
from bgmix.model.robust.cell_grid import (
    SCORE_SCALE,
    Cells,
    Grid,
)
from bgmix.model.robust.parameters import (
    CASTER_AREA,
    CASTER_DECAY,
    CASTERLESS_SHADOW_SCORE,
    CONTRAST_SCALE_PER_NOISE,
    DENSE_HAZE_TRANSMISSION,
    FEATURELESS_CONTRAST_SCALE,
    FEATURELESS_NOISE_VARIANCE,
    FEATURELESS_RANGE,
    FULL_LUMA_RANGE,
    LUMA_RATIO_OFFSET,
    MIN_BRIGHT_CONTRAST_SCALE,
    MIN_CONTRAST_SCALE,
    MIN_EXPOSURE,
    NOISE_LUMA_RANGE,
    OBJECT_AREA_PRIOR,
    OBJECT_CONTRAST_DECAY,
    REFERENCE_BACKGROUND_CONTRAST,
    REFERENCE_BRIGHTNESS,
    REFERENCE_DARKEST_HEIGHT,
    REFERENCE_HEIGHT,
    REFERENCE_LUMA_RANGE,
    REFERENCE_OBJECT_CONTRAST,
    UNCAST_SHADOW_SCORE,
    Parameters,
)
from bgmix.model.robust.tile_statistics import (
    FIELD_COUNT,
    LUMA_DEVIATION,
    MAX_CURRENT_LUMA,
    MAX_LUMA,
    MEAN_LUMA,
    MIN_CURRENT_LUMA,
    MIN_LUMA,
    OBJECT_AREA,
    OBJECT_CONTRAST,
    OPAQUE_AREA,
    TILE_COLUMNS,
    TILE_COUNT,
    TILE_ROWS,
    measure_tile,
)

_EXTREME_TILE_COUNT = 2  # left out at each end of the range of luma, for a lamp or a burnt-in clock

MAP_COUNT = 3
SCALE_MAP, BLACK_LEVEL_MAP, UNCAST_SHADOW_MAP = range(MAP_COUNT)
MAP_FRACTION_BITS = 6
"""A map is in the fixed point of its field in `Cells.thresholds`, with this many more bits."""


class ContrastMaps(NamedTuple):
    rows: Buffer  # [map][tile row][cell column], interpolated along x on the host
    pitch: int


@device_function
def load_map(maps: ContrastMaps, map_index: int, grid: Grid, y: int, x: int) -> IntLanes:
    """Interpolate a map between the centers of the tile rows."""
    position = min(max((f32(y) + HALF) * f32(TILE_ROWS) / f32(grid.rows) - HALF, ZERO), f32(TILE_ROWS - 1))
    upper_row = min(int(position), TILE_ROWS - 2)
    index = (map_index * TILE_ROWS + upper_row) * maps.pitch + x
    upper = load_int16(maps.rows, index)
    return upper + multiply_fraction(load_int16(maps.rows, index + maps.pitch) - upper, position - f32(upper_row))


@device_function
def find_order_statistic(values: np.ndarray, rank: int) -> float:
    """Return `sorted(values)[rank]`."""
    result = f32(0)
    for value in values:
        smaller_count = 0
        for index in range(values.size):
            smaller_count += values[index] < value
        if smaller_count <= rank:
            result = max(result, value)
    return result


@device_function
def blur_fields(fields: np.ndarray, blurred: np.ndarray) -> None:
    """Take binomial means over 3x3 tiles."""
    for tile in range(TILE_COUNT):
        row, column = tile // TILE_COLUMNS, tile % TILE_COLUMNS
        for field in range(blurred.shape[0]):
            total = total_weight = 0.0
            for y in range(max(row - 1, 0), min(row + 2, TILE_ROWS)):
                for x in range(max(column - 1, 0), min(column + 2, TILE_COLUMNS)):
                    weight = (1 + (y == row)) * (1 + (x == column))
                    total += weight * fields[field * TILE_COUNT + y * TILE_COLUMNS + x]
                    total_weight += weight
            blurred[field, tile] = total / total_weight


@device_function
def interpolate_rows(tile_rows: np.ndarray, columns: int, cell_rows: np.ndarray) -> None:
    """Interpolate each row of tiles between their centers."""
    for x in range(cell_rows.shape[1]):
        position = min(max((x + 0.5) * TILE_COLUMNS / columns - 0.5, 0.0), TILE_COLUMNS - 1.0)
        column = min(int(position), TILE_COLUMNS - 2)
        for row in range(cell_rows.shape[0]):
            left, right = tile_rows[row * TILE_COLUMNS + column], tile_rows[row * TILE_COLUMNS + column + 1]
            cell_rows[row, x] = (left + (right - left) * (position - column)) * (1 << MAP_FRACTION_BITS) + 0.5


class HostArrays(NamedTuple):
    recent_objects: np.ndarray
    summary: np.ndarray
    quantiles: np.ndarray  # of each field
    blurred: np.ndarray
    tile_maps: np.ndarray
    cell_maps: np.ndarray


@device_function
def estimate_contrast(
    _: int, fields: np.ndarray, arrays: HostArrays, noise_variance: float, frame_count: float, columns: int
) -> None:
    recent_objects, summary, quantiles, blurred, maps, cell_maps = arrays
    for field in range(LUMA_DEVIATION, quantiles.size):
        rank = _EXTREME_TILE_COUNT if field < MAX_LUMA else TILE_COUNT - 1 - _EXTREME_TILE_COUNT
        rank = 3 * TILE_COUNT // 4 if field == LUMA_DEVIATION else rank
        quantiles[field] = find_order_statistic(fields[field * TILE_COUNT : (field + 1) * TILE_COUNT], rank)
    blur_fields(fields, blurred)
    darkest = min(quantiles[MIN_LUMA], quantiles[MIN_CURRENT_LUMA])
    luma_range = max(quantiles[MAX_LUMA], quantiles[MAX_CURRENT_LUMA]) - darkest
    brightness = 0.0
    for tile in range(TILE_COUNT):
        brightness += fields[MEAN_LUMA * TILE_COUNT + tile] / TILE_COUNT
    exposure = min(max(brightness / REFERENCE_BRIGHTNESS, MIN_EXPOSURE), 1.0)
    noise_scale = CONTRAST_SCALE_PER_NOISE * math.sqrt(noise_variance)
    min_scale = max(MIN_CONTRAST_SCALE, MIN_BRIGHT_CONTRAST_SCALE * exposure, noise_scale)
    if luma_range < FEATURELESS_RANGE and noise_variance < FEATURELESS_NOISE_VARIANCE:
        min_scale = FEATURELESS_CONTRAST_SCALE

    mean_scale = max_presence = 0.0
    object_decay, caster_decay = math.pow(OBJECT_CONTRAST_DECAY, frame_count), math.pow(CASTER_DECAY, frame_count)
    for tile in range(blurred.shape[1]):
        object_contrast = blurred[OBJECT_CONTRAST, tile] / (blurred[OBJECT_AREA, tile] + OBJECT_AREA_PRIOR)
        object_scale = max(recent_objects[0, tile] * object_decay, object_contrast / REFERENCE_OBJECT_CONTRAST)
        presence = max(recent_objects[1, tile] * caster_decay, min(blurred[OPAQUE_AREA, tile] / CASTER_AREA, 1.0))
        recent_objects[0, tile], recent_objects[1, tile] = object_scale, presence
        illumination = min((blurred[MEAN_LUMA, tile] + LUMA_RATIO_OFFSET) / (brightness + LUMA_RATIO_OFFSET), 1.0)
        scale = max(illumination * quantiles[LUMA_DEVIATION] / REFERENCE_BACKGROUND_CONTRAST, object_scale)
        scale = min(scale, max((luma_range - NOISE_LUMA_RANGE) / FULL_LUMA_RANGE, object_scale / 2))
        scale = min(max(scale, min_scale), exposure)
        maps[SCALE_MAP * TILE_COUNT + tile] = 128 * scale
        mean_scale += scale / TILE_COUNT
        max_presence = max(max_presence, presence)

    # In dense haze, even a black surface looks bright, so the darkest surfaces lie near the black level.
    haze = min(max(2 - mean_scale / exposure / DENSE_HAZE_TRANSMISSION, 0.0), 1.0)
    min_black_level = max(haze * (darkest - REFERENCE_DARKEST_HEIGHT * mean_scale), 0.0)
    casterless_score = CASTERLESS_SHADOW_SCORE * max(1 - 4 * max_presence, 0.0)
    for tile in range(blurred.shape[1]):
        # Contrast that is low for the brightness means that an offset was added, as by haze.
        transmission = maps[SCALE_MAP * TILE_COUNT + tile] / 128 / exposure
        black_level = (blurred[MEAN_LUMA, tile] - REFERENCE_HEIGHT * transmission) * math.pow(
            abs(1 - transmission), 0.3
        )
        maps[BLACK_LEVEL_MAP * TILE_COUNT + tile] = max(black_level, min_black_level)
        uncast_score = UNCAST_SHADOW_SCORE * (1 - recent_objects[1, tile]) + casterless_score
        maps[UNCAST_SHADOW_MAP * TILE_COUNT + tile] = SCORE_SCALE * uncast_score
    interpolate_rows(maps, columns, cell_maps)

    low, high = quantiles[MIN_LUMA], quantiles[MAX_LUMA]
    summary[0], summary[1] = mean_scale, (low + high) / 2
    summary[2] = min(max((high - low) / REFERENCE_LUMA_RANGE, MIN_CONTRAST_SCALE), 1.0)


class ContrastEstimator:
    def __init__(self, device: Device, grid: Grid) -> None:
        self._device = device
        pitch = pad_to_blocks(grid.columns)
        self.maps = ContrastMaps(device.allocate(MAP_COUNT * TILE_ROWS * pitch, np.int16), pitch)
        self._fields = device.allocate(FIELD_COUNT * TILE_COUNT, np.float32)
        self.recent_objects = np.zeros((2, TILE_COUNT), np.float32)
        """For each tile, the decaying maxima of the objects' contrast scale and of the presence of shadow casters."""
        self.summary = np.array([1, 128, 1], np.float32)
        """The mean contrast scale; and the center and the scale of the background's range of luma."""
        self._arrays = HostArrays(
            self.recent_objects,
            self.summary,
            quantiles=np.zeros(FIELD_COUNT),
            blurred=np.zeros((LUMA_DEVIATION, TILE_COUNT)),
            tile_maps=np.zeros(MAP_COUNT * TILE_COUNT),
            cell_maps=np.zeros((MAP_COUNT * TILE_ROWS, pitch), np.int16),
        )

    def update(self, cells: Cells, noise_variance: float, frame_count: int, parameters: Parameters) -> None:
        """Recompute `maps`, `frame_count` frames after the previous update."""
        device, columns = self._device, cells.grid.columns
        device.for_each_index(measure_tile, TILE_COUNT, cells, parameters, self._fields)
        fields = device.download(self._fields)
        device.host.for_each_index(
            estimate_contrast, 1, fields, self._arrays, noise_variance, float(frame_count), columns
        )
        device.copy_into(self.maps.rows, self._arrays.cell_maps.ravel())
