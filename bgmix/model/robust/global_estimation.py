"""The frame's translation, gain, noise and blur, from a sparse grid of samples."""

from typing import NamedTuple

import numpy as np

from bgmix.compute.device import Device
from bgmix.compute.simd import device_function, f32
from bgmix.model.image import Image
from bgmix.model.robust.cell_grid import Alignment, Cells
from bgmix.model.robust.mixture import FrameState, GlobalEstimate, Illumination, Mixture
from bgmix.model.robust.parameters import (
    ACTIVITY_PRIOR_FRAMES,
    FULL_ACTIVITY_FRACTION,
    MIN_ACTIVITY,
    MIN_UNOCCLUDED_FRACTION,
    MIN_UNOCCLUDED_PAIRS,
)
from bgmix.model.robust.sample_grid import (
    SAMPLE_COUNT,
    SampleGrid,
    read_frame_sample,
    read_model_sample,
)
from bgmix.model.robust.sample_statistics import (
    BACKGROUND_FRACTION,
    BLUR,
    CB_OFFSET,
    CONSISTENT_FRACTION,
    CR_OFFSET,
    GAIN,
    MOVING_FRACTION,
    RESIDUAL,
    SCRATCH_SIZE,
    STATISTIC_COUNT,
    TEMPORAL_DIFFERENCE,
    summarize_samples,
)
from bgmix.model.robust.shift_search import ShiftSearch

_RUNNING_ESTIMATE_COUNT = 5
_DX, _DY, _RESIDUAL, _TEMPORAL_DIFFERENCE, _BLUR = range(_RUNNING_ESTIMATE_COUNT)
"""The saved estimates: the previous frame's translation, and running means of the sample statistics."""


class Results(NamedTuple):
    """The host arrays that `update_estimates` writes."""

    running: np.ndarray
    illumination: np.ndarray
    illumination_change: np.ndarray  # the largest of the gain's and the offsets' deviations
    needs_search: np.ndarray


@device_function
def update_estimates(
    _: int, statistics: np.ndarray, alignment: Alignment, state: FrameState, is_aligned: bool, results: Results
) -> None:
    """Unless `is_aligned`, update nothing if the frame may be shifted."""
    running, illumination, illumination_change, needs_search = results
    count, previous_difference, previous_blur = state.update_count, running[_TEMPORAL_DIFFERENCE], running[_BLUR]
    may_be_shifted = running[_DX] != 0 or running[_DY] != 0 or statistics[RESIDUAL] > 1.2 * running[_RESIDUAL] + 0.2
    needs_search[0] = may_be_shifted and not is_aligned
    if needs_search[0]:
        return
    running[_DX], running[_DY] = alignment.dx, alignment.dy
    running[_RESIDUAL] += 0.1 * (statistics[RESIDUAL] - running[_RESIDUAL])
    # The next two inputs are clipped, so that one flash or jolt cannot raise their means.
    difference = min(statistics[TEMPORAL_DIFFERENCE], 2 * previous_difference + (1 if count > 1 else 12))
    # Parts of objects that are missed would raise the noise, which would hide them further.
    is_consistent = count == 1 or statistics[CONSISTENT_FRACTION] >= MIN_UNOCCLUDED_PAIRS
    if statistics[BACKGROUND_FRACTION] < MIN_UNOCCLUDED_FRACTION or not is_consistent:
        difference = min(difference, previous_difference)
    running[_TEMPORAL_DIFFERENCE] += max(0.1, 1 / count) * (difference - previous_difference)
    running[_BLUR] += max(0.02, 1 / count) * (min(statistics[BLUR], 1.5 * previous_blur + 0.05) - previous_blur)

    min_activity = max(MIN_ACTIVITY, 2 - count / ACTIVITY_PRIOR_FRAMES)
    illumination[0], illumination[1], illumination[2] = statistics[GAIN], statistics[CB_OFFSET], statistics[CR_OFFSET]
    illumination[3] = running[_TEMPORAL_DIFFERENCE] * running[_TEMPORAL_DIFFERENCE]
    illumination[4] = max(statistics[BLUR] - 1.5 * previous_blur, 0.0)
    illumination[5] = min(max(statistics[MOVING_FRACTION] / FULL_ACTIVITY_FRACTION, min_activity), 1.0)
    illumination_change[0] = max(abs(statistics[GAIN] - 1), abs(statistics[CB_OFFSET]), abs(statistics[CR_OFFSET]))


class GlobalEstimator:
    def __init__(self, device: Device, rows: int, columns: int, cells: Cells, contrast_summary: np.ndarray) -> None:
        self._device = device
        self._grid, self._labels = cells.grid, cells.labels
        self._contrast_summary = contrast_summary
        self.identity = self.alignment = Alignment.create(cells.grid, 0, 0)
        self.is_enabled = rows * columns >= SAMPLE_COUNT
        """In a smaller frame, one object would be taken for a global change."""
        self.max_shift = min(max(rows, columns) // 24, min(rows, columns) // 8)
        """The largest translation that counts as camera shake."""
        self.samples = SampleGrid.create(device, rows, columns)
        self._search = ShiftSearch(device, self.samples, self.max_shift + 1)
        self._scratch = np.zeros(SCRATCH_SIZE, np.float32)
        self.statistics = np.zeros(STATISTIC_COUNT)
        """Those of the last frame's samples."""
        self.running_estimates = np.zeros(_RUNNING_ESTIMATE_COUNT)
        self.lumas = np.zeros(SAMPLE_COUNT, np.float32)
        """Those of the samples in the last frame."""
        illumination = np.repeat(Illumination(), 2)[::2]  # spaced as `read_fields` needs
        self._results = Results(self.running_estimates, illumination, np.zeros(1), np.zeros(1, np.int64))
        self.illumination_change, self.needs_search = self._results[2:]

    @property
    def noise_variance(self) -> float:
        return f32(self.running_estimates[_TEMPORAL_DIFFERENCE] ** 2)

    def reset_alignment(self) -> None:
        self.running_estimates[[_DX, _DY]] = 0

    def read_model(self, mixture: Mixture, cells: Cells) -> None:
        """Call this whenever the dominant components have changed."""
        self._device.for_each_index(read_model_sample, SAMPLE_COUNT, self.samples, mixture, cells)

    def restart(self, image: Image) -> None:
        """Take a model's first frame."""
        self.alignment = self.identity
        if self.is_enabled:
            self._summarize_samples(image, is_new_frame=True)
        self.running_estimates[:] = self.illumination_change[:] = 0
        self._results.illumination[:] = Illumination()

    def estimate(self, image: Image, state: FrameState) -> None:
        self.alignment = self.identity
        if self.is_enabled:
            self.update(image, state, is_aligned=False)
            if self.needs_search.item():
                self.align(image)
                self.update(image, state, is_aligned=True)

    def update(self, image: Image, state: FrameState, is_aligned: bool) -> None:
        """Measure the frame at `alignment`. Unless `is_aligned`, this may only set `needs_search`."""
        self._summarize_samples(image, is_new_frame=not is_aligned)
        arguments = self.statistics, self.alignment, state, is_aligned, self._results
        self._device.host.for_each_index(update_estimates, 1, *arguments)

    def align(self, image: Image) -> None:
        previous_dx, previous_dy = map(int, self.running_estimates[: _DY + 1].tolist())
        shift = self._search.find_shift(image, f32(self.statistics[GAIN]), previous_dx, previous_dy)
        self.alignment = Alignment.create(self._grid, *shift)

    def get_estimate(self) -> GlobalEstimate:
        return GlobalEstimate(self.alignment, self._device.host.read_fields(Illumination, self._results.illumination))

    def _summarize_samples(self, image: Image, is_new_frame: bool) -> None:
        device, samples, noise = self._device, self.samples, self.running_estimates[_TEMPORAL_DIFFERENCE:]
        device.for_each_index(read_frame_sample, SAMPLE_COUNT, samples, image, self.alignment, self._grid, self._labels)
        arguments = self.lumas, is_new_frame, self._contrast_summary, noise, self._scratch, self.statistics
        device.host.for_each_index(summarize_samples, 1, device.download(samples.values), *arguments)
