"""The sparse grid of pixels from which global estimation and scene-change detection read the frame."""

import math
from typing import NamedTuple

import numpy as np

from bgmix.compute.device import Device
from bgmix.compute.simd import (
    LANE_COUNT,
    Buffer,
    device_function,
    f32,
)
from bgmix.model.image import CHROMA_CENTER, Image, prefetch_pixel, read_color
from bgmix.model.robust.cell_grid import OBJECT, Alignment, Cells, Grid, get_cell_index, get_pixel_index
from bgmix.model.robust.mixture import Mixture, has_color

SAMPLES_PER_SIDE = 24
SAMPLE_COUNT = SAMPLES_PER_SIDE * SAMPLES_PER_SIDE
TILES_PER_SIDE = 8
PREFETCH_SAMPLES = 24
SAMPLE_STRIDE = SAMPLE_COUNT + LANE_COUNT  # zeros follow each field, for the last samples' neighbors
OBSERVED, EXPECTED, IS_BACKGROUND, GRADIENT, SAMPLES_SIZE = (field * SAMPLE_STRIDE for field in (0, 3, 6, 7, 8))
"""The fields: YCbCr in the frame and in the model, whether a sample was free of objects, and the model's gradient."""


class SampleGrid(NamedTuple):
    xs: Buffer
    ys: Buffer
    values: Buffer

    @classmethod
    def create(cls, device: Device, rows: int, columns: int) -> SampleGrid:
        """The grid's rows and columns are sheared, so that they do not coincide with lines in the scene."""
        row, column = np.divmod(np.arange(SAMPLE_COUNT, dtype=np.int32), SAMPLES_PER_SIDE)
        xs, ys = (device.allocate(SAMPLE_COUNT, np.int32) for _ in range(2))
        device.copy_into(xs, (column * SAMPLES_PER_SIDE + row * 7 % SAMPLES_PER_SIDE) * columns // SAMPLE_COUNT)
        device.copy_into(ys, (row * SAMPLES_PER_SIDE + column * 7 % SAMPLES_PER_SIDE) * rows // SAMPLE_COUNT)
        return cls(xs, ys, device.allocate(SAMPLES_SIZE, np.float32))


@device_function
def read_model_sample(index: int, samples: SampleGrid, mixture: Mixture, cells: Cells) -> None:
    """Store the fields that change only when the mixtures are updated."""
    y, x, values = int(samples.ys[index]), int(samples.xs[index]), samples.values
    cell = get_cell_index(cells.grid, y >> 1, x >> 1)
    values[EXPECTED + index] = f32(mixture.cached_luma[get_pixel_index(cells.grid, y >> 1, x >> 1, y % 2 * 2 + x % 2)])
    if has_color(mixture):
        values[EXPECTED + SAMPLE_STRIDE + index] = f32(cells.background.cb[cell]) - f32(CHROMA_CENTER)
        values[EXPECTED + 2 * SAMPLE_STRIDE + index] = f32(cells.background.cr[cell]) - f32(CHROMA_CENTER)
    background = cells.background.luma
    gradient_x = f32(background[cell + 1]) - f32(background[cell - 1])
    gradient_y = f32(background[cell + cells.grid.pitch]) - f32(background[cell - cells.grid.pitch])
    values[GRADIENT + index] = f32(0.5) * f32(math.sqrt(gradient_x * gradient_x + gradient_y * gradient_y))


@device_function
def read_frame_sample(
    index: int, samples: SampleGrid, image: Image, alignment: Alignment, grid: Grid, labels: Buffer
) -> None:
    y, x, values = int(samples.ys[index]), int(samples.xs[index]), samples.values
    later = min(index + PREFETCH_SAMPLES, SAMPLE_COUNT - 1)
    prefetch_pixel(image, samples.ys[later], samples.xs[later])
    observed = read_color(image, y + alignment.dy, x + alignment.dx)
    for channel in range(3):
        values[OBSERVED + channel * SAMPLE_STRIDE + index] = f32(observed[channel])
    values[IS_BACKGROUND + index] = f32(labels[get_cell_index(grid, y >> 1, x >> 1)] != OBJECT)


@device_function
def count_changed_samples(tile: int, samples: SampleGrid, grid: Grid, belief: Buffer, counts: Buffer) -> None:
    """Count the samples in one tile that have changed."""
    side = SAMPLES_PER_SIDE // TILES_PER_SIDE
    first = (tile // TILES_PER_SIDE * SAMPLES_PER_SIDE + tile % TILES_PER_SIDE) * side
    count = 0
    for row in range(side):
        for index in range(first + row * SAMPLES_PER_SIDE, first + row * SAMPLES_PER_SIDE + side):
            count += belief[get_cell_index(grid, samples.ys[index] >> 1, samples.xs[index] >> 1)] > 0
    counts[tile] = count
