"""The robust method's arrays, and the launches of its kernels in the order in which they process a frame."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bgmix.compute.simd import Buffer, f32
from bgmix.model.base import Method
from bgmix.model.gaussians import Layout
from bgmix.model.robust.blob_classification import flag_ghosts, measure_runs, write_labels
from bgmix.model.robust.cell_flags import IS_CHANGED, IS_GHOST, IS_STATIC, update_flags
from bgmix.model.robust.cell_grid import (
    SCORE_SCALE,
    THRESHOLD_FIELD_COUNT,
    Alignment,
    Cells,
    CellStatistics,
    ColorPlanes,
    Grid,
)
from bgmix.model.robust.cell_statistics import update_cell_statistics
from bgmix.model.robust.color_histogram import (
    HISTOGRAM_SIZE,
    TILES_PER_SIDE,
    Histogram,
    accumulate_histogram,
    decay_histogram,
)
from bgmix.model.robust.connected_components import (
    RUN_FIELD_COUNT,
    Runs,
    Selection,
    add_runs_to_roots,
    merge_with_row_above,
)
from bgmix.model.robust.contrast import ContrastEstimator
from bgmix.model.robust.message_passing import STEP_COUNT, UNARY_SCALE, get_band_count, get_sums_size, pass_messages
from bgmix.model.robust.mixture import FrameState, GlobalEstimate, Mixture
from bgmix.model.robust.mrf import Mrf, compute_potentials
from bgmix.model.robust.parameters import (
    HISTOGRAM_SAMPLE_COUNT,
    MAX_FRAGMENT_FRACTION,
    TRAINING_GHOST_FRACTION,
    TRAINING_GHOST_RATIO,
    Parameters,
)
from bgmix.model.robust.pixel_scores import Scores, ScoringContext, score_cells
from bgmix.model.robust.thresholds import update_thresholds
from bgmix.model.robust.update import cache_dominant_components, update_mixtures
from bgmix.model.robust.update_schedule import MixtureRates, StatisticsRates
from bgmix.model.robust.upsampling import mark_shadows, upsample_labels

_CONFIDENCE_BELIEF = 40 * UNARY_SCALE  # the belief at which the confidence is 0.75


class Stages:
    def __init__(self, method: Method, parameters: Parameters) -> None:
        self._device = method.device
        self._state = method.device_state
        self._frame_size = method.rows, method.columns
        self._marks_shadows = method.settings.shadows
        self.parameters = parameters
        self.grid = Grid.create(method.rows, method.columns)
        self.contrast = ContrastEstimator(method.device, self.grid)
        self._allocate_model(method)
        self._allocate_workspace()
        self.update_histogram_bins()
        self.potentials_alignment: Alignment | None = None
        """That of the stored potentials, or None if the thresholds have changed since."""

    def _allocate_model(self, method: Method) -> None:
        """The strings are the keys of a saved model. The other arrays are rebuilt from the mixtures."""
        grid, allocate, allocate_state = self.grid, self._device.allocate, method.allocate_state
        layout = Layout.create(
            method.settings.components, 3 if method.channels == 1 else 6, grid.rows, grid.pixel_pitch
        )
        threshold_layout = Layout.create(1, THRESHOLD_FIELD_COUNT, grid.rows, grid.columns)
        self.mixture = Mixture(
            state=allocate_state("mixtures", layout.size, np.uint16),
            layout=layout,
            cached_luma=allocate(grid.rows * grid.pixel_pitch, np.uint8),
            cached_inverse_sigma=allocate(grid.rows * grid.pixel_pitch, np.uint8),
            cell_chroma_inverse_sigma=allocate(grid.size, np.uint8),
        )
        self._device.clear(self.mixture.state)  # the first update reads each page and then writes it: two faults
        self.cells = Cells(
            grid=grid,
            current=ColorPlanes(*(allocate(grid.size, np.uint8) for _ in ColorPlanes._fields)),
            previous_luma=allocate_state("previous_luma", grid.size, np.uint8),
            background=ColorPlanes(*(allocate(grid.size, np.uint8) for _ in ColorPlanes._fields)),
            labels=allocate_state("labels", grid.size, np.uint8),
            thresholds=allocate_state("thresholds", threshold_layout.size, np.uint8),
            threshold_layout=threshold_layout,
        )
        swapped_current = self.cells.current._replace(luma=self.cells.previous_luma)
        self._swapped_cells = self.cells._replace(current=swapped_current, previous_luma=self.cells.current.luma)
        self.statistics = CellStatistics(
            mean_score=allocate_state("mean_score", grid.size, np.uint16),
            gradient_variance=allocate_state("gradient_variance", grid.size, np.uint16),
            temporal_difference=allocate_state("temporal_difference", grid.size, np.uint16),
            flicker_percent=allocate_state("flicker_percent", grid.size, np.uint16),
        )
        self.flags = allocate_state("flags", grid.size, np.uint8)
        self.frequencies = allocate_state("color_histogram", HISTOGRAM_SIZE, np.float32)

    def _allocate_workspace(self) -> None:
        """These arrays are not saved. Static blocks keep their scores and potentials from one frame to the next."""
        grid, allocate = self.grid, self._device.allocate
        self.scores = Scores(allocate(grid.rows * grid.pixel_pitch, np.uint8), allocate(grid.size, np.uint8))
        self.mrf = Mrf(
            unary=allocate(grid.size, np.int16),
            belief=allocate(grid.size, np.int16),
            pairwise_weights=allocate(3 * grid.size, np.uint8),
            combined_scores=allocate(grid.size, np.uint8),
            new_edges=allocate(grid.size, np.uint8),
            was_active=allocate(grid.size, np.uint8),
        )
        row_stride = (grid.columns + 1) // 2 * RUN_FIELD_COUNT
        self.runs = Runs(allocate(grid.rows * row_stride, np.int32), allocate(grid.rows, np.int32), row_stride)
        self._message_sums = allocate(get_sums_size(grid), np.int16)

    def _for_each_cell_block(self, function: Callable[..., None], *arguments: Any, cost: int) -> None:
        self._device.for_each_block(function, self.grid.rows, self.grid.columns, *arguments, cost=cost)

    def _for_each_row(self, function: Callable[..., None], *arguments: Any) -> None:
        self._device.for_each_index(function, self.grid.rows, *arguments, cost=self.grid.columns)

    def update_histogram_bins(self) -> None:
        self.histogram = Histogram.create(self.frequencies, *self.contrast.summary[1:].tolist())

    def score_pixels(self, context: ScoringContext, state: FrameState) -> None:
        self._for_each_cell_block(score_cells, context, self.cells, self.scores, state, cost=4)

    def solve_mrf(self, estimate: GlobalEstimate, state: FrameState) -> None:
        mrf = self.mrf
        arguments = estimate, self.cells, self.scores.cells, self.histogram, mrf, self.parameters
        self._for_each_cell_block(compute_potentials, *arguments, state, cost=2)
        self.pass_messages()

    def pass_messages(self) -> None:
        mrf, grid = self.mrf, self.grid
        arguments = grid, mrf.unary, mrf.pairwise_weights, self._message_sums, mrf.belief
        self._device.for_each_band(pass_messages, get_band_count(grid), STEP_COUNT, grid.columns, *arguments)

    def classify_blobs(self, estimate: GlobalEstimate) -> None:
        self._update_flags(estimate)
        self._measure_blobs(estimate, Selection(self.flags, IS_CHANGED, IS_GHOST))
        self._for_each_row(write_labels, self.cells, self.flags, self.runs, self.parameters)

    def flag_static_ghosts(self, estimate: GlobalEstimate, removes_fragments: bool) -> None:
        """Soon after initialization, a small static blob is most likely a detail that the first frame hid."""
        max_fragment_area = removes_fragments * MAX_FRAGMENT_FRACTION * self.grid.rows * self.grid.columns
        self._flag_ghosts(estimate, IS_STATIC, max_fragment_area, self.parameters)

    def find_ghosts(self, estimate: GlobalEstimate) -> np.ndarray:
        """For training: return the changed cells that are clearly ghosts, whether they are static or not."""
        self._device.copy_into(self.cells.previous_luma, self._device.download(self.cells.current.luma))
        self._update_flags(estimate)
        parameters = self.parameters._replace(
            min_ghost_fraction=TRAINING_GHOST_FRACTION, min_ghost_ratio=TRAINING_GHOST_RATIO
        )
        self._flag_ghosts(estimate, IS_CHANGED, 0, parameters)
        return self.grid.crop(self._device.download(self.flags)) & IS_GHOST > 0

    def _update_flags(self, estimate: GlobalEstimate) -> None:
        self._for_each_cell_block(update_flags, estimate, self.cells, self.mrf, self.flags, self.parameters, cost=1)

    def _flag_ghosts(
        self, estimate: GlobalEstimate, candidate_flag: int, max_fragment_area: float, parameters: Parameters
    ) -> None:
        self._measure_blobs(estimate, Selection(self.flags, candidate_flag, 0))
        self._for_each_row(flag_ghosts, self.grid, self.flags, self.runs, f32(max_fragment_area), parameters)

    def _measure_blobs(self, estimate: GlobalEstimate, selection: Selection) -> None:
        arguments = estimate, self.cells, selection, self.statistics.temporal_difference, self.runs, self.parameters
        self._for_each_row(measure_runs, *arguments)
        self._device.for_each_index(merge_with_row_above, self.grid.rows, self.runs)
        self._device.for_each_index(add_runs_to_roots, self.grid.rows, self.runs)

    def write_mask(self, context: ScoringContext, mask: Buffer) -> None:
        self._upsample_labels(context.estimate.alignment, mask)
        if self._marks_shadows:
            self._for_each_cell_block(mark_shadows, context, self.cells, mask, cost=4)

    def _upsample_labels(self, alignment: Alignment, mask: Buffer) -> None:
        self._for_each_cell_block(upsample_labels, self.grid, alignment, self.cells.labels, self.scores, mask, cost=2)

    def compute_confidence(self, alignment: Alignment) -> np.ndarray:
        """Return the last frame's beliefs on a sigmoid, kept on the side of 0.5 that its mask chose."""
        rows, columns = self._frame_size
        mask = self._device.allocate_mask(rows, columns)
        self._device.clear(mask)
        self._upsample_labels(alignment, mask)
        belief = self.grid.crop(self._device.download(self.mrf.belief)).astype(np.float32)
        # The belief saturates at the pairwise weights; the cell's own score still ranks such cells.
        belief += np.float32(UNARY_SCALE / SCORE_SCALE) * self.grid.crop(self._device.download(self.scores.cells))
        cell_confidence = 0.5 + 0.5 * belief / (abs(belief) + _CONFIDENCE_BELIEF)
        ys = np.clip((np.arange(rows) - alignment.dy) // 2, 0, self.grid.rows - 1)
        xs = np.clip((np.arange(columns) - alignment.dx) // 2, 0, self.grid.columns - 1)
        confidence = cell_confidence.take(xs, axis=1).take(ys, axis=0)
        is_foreground = self._device.download(mask) > 0
        np.minimum(confidence, 0.49, out=confidence, where=~is_foreground)
        return np.maximum(confidence, 0.51, out=confidence, where=is_foreground)

    def update_statistics(self, estimate: GlobalEstimate, rates: StatisticsRates, has_scores: bool) -> None:
        if has_scores:
            arguments = estimate, self.cells, self.statistics, self.scores, self.mrf.combined_scores, rates
            self._for_each_cell_block(update_cell_statistics, *arguments, self.parameters, cost=2)
        cell_count = self.grid.rows * self.grid.columns
        spacing = math.ceil(math.sqrt(cell_count / HISTOGRAM_SAMPLE_COUNT))
        increment = f32(rates.histogram * (TILES_PER_SIDE * spacing) ** 2 / cell_count)
        row_count = -(-self.grid.rows // spacing)
        self._device.for_each_block(decay_histogram, 1, HISTOGRAM_SIZE, self.frequencies, f32(1 - rates.histogram))
        self._device.for_each_index(
            accumulate_histogram, row_count, self.histogram, self.cells, spacing, rates.update_index, increment
        )

    def update_mixtures(self, context: ScoringContext, rates: MixtureRates) -> None:
        self._for_each_cell_block(update_mixtures, context, self.cells, rates, cost=6)

    def cache_dominant_components(self) -> None:
        self._for_each_cell_block(cache_dominant_components, self.mixture, self.cells, self.parameters, cost=4)
        self.potentials_alignment = None

    def update_thresholds(self, noise_variance: float, frame_count: int, from_current_frame: bool = False) -> None:
        cells = self.cells._replace(background=self.cells.current) if from_current_frame else self.cells
        self.contrast.update(cells, noise_variance, frame_count, self.parameters)
        self.update_histogram_bins()
        arguments = cells, self.statistics, self.contrast.maps, noise_variance, self.parameters
        self._for_each_cell_block(update_thresholds, *arguments, cost=2)
        self.potentials_alignment = None

    def swap_luma_planes(self) -> None:
        self.cells, self._swapped_cells = self._swapped_cells, self.cells
        self._state["previous_luma"] = self.cells.previous_luma
