"""The grid of 2x2-pixel cells. Each pixel is scored separately; spatial reasoning is done on cells."""

from typing import NamedTuple

import numpy as np

from bgmix.compute.simd import (
    LANE_COUNT,
    BoolLanes,
    Buffer,
    IntLanes,
    device_function,
    get_lane_indices,
    load_int16,
    pad_to_blocks,
    shift_rounded,
)
from bgmix.model.gaussians import Layout, get_offset

MARGIN_ROWS = 4
CORNER_COUNT = 4  # the pixels of a cell

BACKGROUND, NOISE, GHOST, OBJECT = range(4)
"""A cell's labels. Noise is too small or too new to report; a ghost is a change that is not an object."""

SCORE_SCALE = 4
STATISTIC_SCALE = 256
"""Fixed-point scales: the stored value of a score of 1, and of a cell statistic of 1."""
MAX_GRADIENT_VARIANCE = 32_000  # in the fixed point of a variance

# The fields of `Cells.thresholds`, one byte each. An inverse sigma is stored as 128 * sensitivity / σ.
THRESHOLD_FIELD_COUNT = 10
(
    MAX_LUMA_INVERSE_SIGMA,
    MAX_CHROMA_INVERSE_SIGMA,
    BLACK_LEVEL,  # the luma that a surface would have without light: above 0 in haze
    SHADOW_CAP,
    MEAN_SCORE,
    GRADIENT_INVERSE_SIGMA,
    HISTOGRAM_COST,
    PAIRWISE_DECAY,  # 1024 / the contrast at which the strong pairwise term vanishes
    CONTRAST_SCALE,  # times 128
    FLICKER_WEIGHT,  # 0 where objects are real, up to 128 in a region that flickers and would otherwise never update
) = range(0, THRESHOLD_FIELD_COUNT * LANE_COUNT, LANE_COUNT)


class Grid(NamedTuple):
    """The shape of each plane of cells. Zeros surround it, so that kernels may read a cell's neighbors."""

    rows: int
    columns: int
    pitch: int

    @classmethod
    def create(cls, pixel_rows: int, pixel_columns: int) -> Grid:
        columns = (pixel_columns + 1) // 2
        return cls((pixel_rows + 1) // 2, columns, pad_to_blocks(columns) + LANE_COUNT)

    @property
    def size(self) -> int:
        return (self.rows + 2 * MARGIN_ROWS) * self.pitch

    @property
    def pixel_pitch(self) -> int:
        return CORNER_COUNT * pad_to_blocks(self.columns)

    def arrange_pixels(self, pixels: Buffer) -> Buffer:
        """Return a host array of pixels (see `get_corner_column`) as an image with padded rows."""
        corners = pixels.reshape(self.rows, -1, 2, 2, LANE_COUNT)
        # A transposing copy would loop over two elements at a time.
        return np.stack(list(corners.transpose(3, 0, 2, 1, 4)), axis=-1).reshape(2 * self.rows, -1)

    def crop(self, plane: Buffer) -> Buffer:
        """Return a host plane as an image without its margins."""
        return plane.reshape(-1, self.pitch)[MARGIN_ROWS : MARGIN_ROWS + self.rows, : self.columns]


class Alignment(NamedTuple):
    """The camera's translation: the model's pixel (x, y) is the frame's (x + dx, y + dy)."""

    dx: int
    dy: int
    left: int  # the range of cells that are in the frame
    right: int
    top: int
    bottom: int

    @classmethod
    def create(cls, grid: Grid, dx: int, dy: int) -> Alignment:
        left, right, top, bottom = ((max(margin, 0) + 1) // 2 for margin in (-dx, dx, -dy, dy))
        return cls(dx, dy, left, grid.columns - right, top, grid.rows - bottom)


class ColorPlanes(NamedTuple):
    """Luma, and chroma centered on 128. In gray video, the chroma is 0."""

    luma: Buffer
    cb: Buffer
    cr: Buffer


class CellStatistics(NamedTuple):
    """Running statistics of each cell."""

    mean_score: Buffer  # while no object covers it
    gradient_variance: Buffer
    temporal_difference: Buffer  # a low quantile of the frame difference, which passing objects barely affect
    flicker_percent: Buffer  # of frames in which it is covered, has a large frame difference and a background pixel


class Cells(NamedTuple):
    """The planes that most stages share."""

    grid: Grid
    current: ColorPlanes  # the frame's cell means
    previous_luma: Buffer
    background: ColorPlanes  # the dominant components' cell means
    labels: Buffer
    thresholds: Buffer  # derived from the statistics and the contrast scale by `thresholds.py`
    threshold_layout: Layout


@device_function
def get_cell_index(grid: Grid, y: int, x: int) -> int:
    return (y + MARGIN_ROWS) * grid.pitch + x


@device_function
def get_threshold_offset(cells: Cells, y: int, x: int) -> int:
    return get_offset(cells.threshold_layout, y, x)


@device_function
def load_threshold(cells: Cells, offset: int) -> IntLanes:
    return load_int16(cells.thresholds, offset)


@device_function
def is_in_frame(alignment: Alignment, y: int, x: int) -> BoolLanes:
    right = alignment.right if alignment.top <= y < alignment.bottom else alignment.left
    lanes = get_lane_indices()
    return (lanes >= max(alignment.left - x, 0)) & (lanes < min(right - x, LANE_COUNT))


@device_function
def get_corner_column(x: int, corner: int) -> int:
    """Return where one pixel of the cell in column `x` lies in a row of an array of pixels.

    Such a row holds a row of cells. Each block of cells takes four blocks: its upper left, upper right, lower left and
    lower right pixels. A pixel then has the lane of its cell, and needs no shuffle to meet the cell's values.
    """
    lane = x & (LANE_COUNT - 1)
    return CORNER_COUNT * (x - lane) + corner * LANE_COUNT + lane


@device_function
def get_pixel_index(grid: Grid, y: int, x: int, corner: int) -> int:
    return y * CORNER_COUNT * (grid.pitch - LANE_COUNT) + get_corner_column(x, corner)


@device_function
def get_cell_mean(total: IntLanes) -> IntLanes:
    return shift_rounded(total, 2)
