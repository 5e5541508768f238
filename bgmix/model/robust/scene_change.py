"""Scene-change detection and the reset policy.

When much of the frame has changed, its gradients are compared with the background's. Objects, however large, leave some
of the background's texture intact; a change of illumination preserves it everywhere; camera motion displaces it; and a
cover or a new view replaces it.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from bgmix.compute.device import Device
from bgmix.compute.simd import Buffer, device_function
from bgmix.model.image import CHROMA_CENTER
from bgmix.model.robust.cell_grid import Alignment, Cells, ColorPlanes, Grid
from bgmix.model.robust.global_estimation import GlobalEstimator
from bgmix.model.robust.mixture import FrameState
from bgmix.model.robust.parameters import (
    DISPLACED_FRAMES,
    MAX_ANALYSIS_INTERVAL,
    MAX_RESETS,
    MAX_RESTING_STEP,
    MAX_SHIFTED_FRAMES,
    MIN_ABRUPT_CHANGE,
    MIN_ABRUPT_STEP,
    MIN_ANALYZED_CHANGE,
    MIN_CONTRAST_RATIO,
    MIN_DISPLACED_PATCHES,
    MIN_INFRARED_CORRELATION,
    MIN_INTACT_TEXTURE,
    MIN_RELIT_CORRELATION,
    OBSCURED_FRAMES,
    RECOVERY_FRAMES,
    TRANSIENT_FRAMES,
    WARMUP_FRAMES,
)
from bgmix.model.robust.sample_grid import SAMPLE_COUNT, TILES_PER_SIDE, count_changed_samples
from bgmix.model.robust.sample_statistics import CONTRAST_RATIO, MOVING_FRACTION
from bgmix.model.robust.view_comparison import (
    compute_gradients,
    correlate,
    create_thumbnail,
    measure_displacement,
    measure_intact_texture,
)

_ALL_CHANGED = 0.95
_MAX_STATIC_MOTION = 0.05  # the fraction of moving samples in a frame that is at rest
_MAX_GRAY_CHROMA = 1  # mean levels


class Cause(Enum):
    OBJECTS = auto()
    ILLUMINATION = auto()
    CAMERA_MOTION = auto()
    OCCLUSION = auto()


class Action(Enum):
    DETECT = auto()
    UPDATE_ONLY = auto()
    SKIP_FRAME = auto()
    RELEARN = auto()  # the same view in another light
    REPLACE_VIEW = auto()


class DetectorState(NamedTuple):
    """Saved as an array, in this order."""

    changed_fraction: float = 0  # of the tiles, in the last frame that was processed
    suspect_frames: float = 0
    shifted_frames: float = 0
    remaining_resets: float = TRANSIENT_FRAMES  # while the model is in its warm-up
    analysis_delay: float = 0  # frames
    analyzed_fraction: float = 0  # `changed_fraction` at the last analysis that found objects
    dx: float = 0  # in the last frame that was processed
    dy: float = 0


_CHANGED_FRACTION, _SUSPECT_FRAMES, _SHIFTED_FRAMES, _, _ANALYSIS_DELAY, _, _DX, _DY = range(len(DetectorState._fields))
_MEASUREMENT_COUNT = 6


@device_function
def screen_frame(
    _: int,
    counts: np.ndarray,
    statistics: np.ndarray,
    alignment: Alignment,
    frame: FrameState,
    max_shift: int,
    state: np.ndarray,
    measurements: np.ndarray,
    is_suspect: np.ndarray,
) -> None:
    """Write the measurements, and whether they need `choose_action`. If they do not, update the `DetectorState`."""
    previous_fraction, _, shifted_frames, resets, delay, analyzed_fraction, dx, dy = state
    sample_count = tile_count = 0
    for count in counts:
        sample_count += int(count)
        tile_count += count >= 2
    fraction = tile_count / counts.size if sample_count > SAMPLE_COUNT // 10 else 0.0
    fraction = 1.0 if statistics[CONTRAST_RATIO] < MIN_CONTRAST_RATIO else fraction
    shift = max(abs(alignment.dx), abs(alignment.dy))
    is_resting = max(abs(alignment.dx - dx), abs(alignment.dy - dy)) <= MAX_RESTING_STEP
    shifted_frames = shifted_frames + 1 if shift > max_shift // 2 and is_resting else 0.0
    is_abrupt = fraction > max(MIN_ABRUPT_CHANGE, previous_fraction + MIN_ABRUPT_STEP)
    state[_ANALYSIS_DELAY] = max(delay - 1, 0.0)
    is_due = is_abrupt or (fraction > MIN_ANALYZED_CHANGE and (delay <= 1 or fraction > analyzed_fraction + 0.1))
    update_count = WARMUP_FRAMES + 1 if frame.is_frozen else frame.update_count
    is_in_warmup = update_count <= WARMUP_FRAMES
    is_recovering = resets > TRANSIENT_FRAMES and not is_in_warmup and update_count < RECOVERY_FRAMES
    measurements[0], measurements[1], measurements[2] = fraction, shifted_frames, is_abrupt
    measurements[3], measurements[4], measurements[5] = is_due, is_recovering, is_in_warmup
    is_suspect[0] = is_due or is_recovering or shifted_frames > MAX_SHIFTED_FRAMES or (is_in_warmup and shift > 0)
    if not is_suspect[0]:
        state[_CHANGED_FRACTION], state[_SUSPECT_FRAMES], state[_SHIFTED_FRAMES] = fraction, 0, shifted_frames
        state[_DX], state[_DY] = alignment.dx, alignment.dy


class SceneChangeDetector:
    def __init__(self, device: Device, estimator: GlobalEstimator, grid: Grid) -> None:
        self._device = device
        self._estimator = estimator
        self._grid = grid
        self._changed_counts = device.allocate(TILES_PER_SIDE**2, np.uint8)
        self._measurements = np.zeros(_MEASUREMENT_COUNT)
        self.is_suspect = np.zeros(1, np.int64)
        self.state = np.array(DetectorState(), np.float64)

    def screen(self, belief: Buffer, frame: FrameState) -> None:
        """Set `is_suspect`, unless the frame is plainly one for `Action.DETECT`."""
        device, estimator, counts = self._device, self._estimator, self._changed_counts
        if not estimator.is_enabled:
            return
        device.for_each_index(count_changed_samples, counts.size, estimator.samples, self._grid, belief, counts)
        arguments = (
            estimator.statistics,
            estimator.alignment,
            frame,
            estimator.max_shift,
            self.state,
            self._measurements,
        )
        device.host.for_each_index(screen_frame, 1, device.download(counts), *arguments, self.is_suspect)

    def choose_action(self, cells: Cells, belief: Buffer, frame: FrameState) -> Action:
        """Call this after `screen`."""
        if not self.is_suspect[0]:
            return Action.DETECT
        previous_fraction, suspect_frames, _, resets, delay, analyzed_fraction, dx, dy = self.state.tolist()
        fraction, shifted_frames, is_abrupt, is_analysis_due, is_recovering, in_warmup = self._measurements.tolist()
        alignment, statistics, cause = self._estimator.alignment, self._estimator.statistics, Cause.OBJECTS
        if shifted_frames > MAX_SHIFTED_FRAMES:
            cause, is_abrupt = Cause.CAMERA_MOTION, True
        elif is_analysis_due:
            cause = self._find_cause(cells, belief, bool(is_abrupt), fraction)
            delay = MAX_ANALYSIS_INTERVAL if cause is Cause.OBJECTS and fraction < _ALL_CHANGED else 0
            analyzed_fraction = fraction
        if cause is Cause.OBJECTS and is_recovering and (suspect_frames or frame.update_count % 4 == 0):
            gradients = self.read_gradients(cells.current.luma), self.read_gradients(cells.background.luma)
            if measure_displacement(*gradients) > MIN_DISPLACED_PATCHES / 3:
                cause = Cause.CAMERA_MOTION

        max_suspect_frames = TRANSIENT_FRAMES
        if cause is Cause.CAMERA_MOTION and not is_abrupt:
            max_suspect_frames = 1 if is_recovering else DISPLACED_FRAMES
        elif cause is Cause.OCCLUSION and not is_abrupt:  # an object that came gradually is reported while it moves
            max_suspect_frames = OBSCURED_FRAMES
            if statistics[MOVING_FRACTION] > _MAX_STATIC_MOTION and statistics[CONTRAST_RATIO] >= MIN_CONTRAST_RATIO:
                cause = Cause.OBJECTS
        suspect_frames = 0 if cause is Cause.OBJECTS else suspect_frames + 1
        is_hidden = bool(suspect_frames) and max_suspect_frames == TRANSIENT_FRAMES

        if in_warmup and resets and (is_hidden or alignment.dx or alignment.dy or cause is Cause.CAMERA_MOTION):
            is_shaking = alignment.dx * dx + alignment.dy * dy < 0  # a pan does not reverse
            resets = resets // 4 if is_shaking else resets - 1
            self.state[:] = DetectorState(remaining_resets=resets, dx=alignment.dx, dy=alignment.dy)
            return Action.RELEARN
        if not in_warmup and suspect_frames > max_suspect_frames:
            self.state[:] = DetectorState(remaining_resets=MAX_RESETS)
            return Action.RELEARN if cause is Cause.ILLUMINATION else Action.REPLACE_VIEW
        fraction = previous_fraction if is_hidden else fraction
        self.state[:] = fraction, suspect_frames, shifted_frames, resets, delay, analyzed_fraction, *alignment[:2]
        if not is_hidden:
            return Action.DETECT
        return Action.UPDATE_ONLY if in_warmup else Action.SKIP_FRAME

    def read_gradients(self, plane: Buffer) -> np.ndarray:
        return compute_gradients(self._read_plane(plane))

    def _read_plane(self, plane: Buffer) -> np.ndarray:
        return self._grid.crop(self._device.download(plane))

    def _is_gray(self, planes: ColorPlanes) -> bool:
        chroma = np.array([create_thumbnail(self._read_plane(plane)) for plane in (planes.cb, planes.cr)])
        return bool(abs(chroma - CHROMA_CENTER).mean() < _MAX_GRAY_CHROMA)

    def _find_cause(self, cells: Cells, belief: Buffer, is_abrupt: bool, fraction: float) -> Cause:
        current = self.read_gradients(cells.current.luma)
        background = self.read_gradients(cells.background.luma)
        is_changed = self._read_plane(belief) > 0
        intact_texture = measure_intact_texture(current, background, is_changed)
        if intact_texture > 1 - MIN_DISPLACED_PATCHES:
            return Cause.OBJECTS
        if measure_displacement(current, background) > MIN_DISPLACED_PATCHES:
            return Cause.CAMERA_MOTION
        if not is_abrupt and fraction < _ALL_CHANGED:
            return Cause.OBJECTS
        changed = create_thumbnail(is_changed)[:-1, :-1]
        is_infrared_switch = self._is_gray(cells.current) != self._is_gray(cells.background)
        min_correlation = MIN_INFRARED_CORRELATION if is_infrared_switch else MIN_RELIT_CORRELATION
        if changed.mean() > 0.5 and correlate(current * changed, background * changed) > min_correlation:
            return Cause.ILLUMINATION
        if intact_texture > MIN_INTACT_TEXTURE:
            return Cause.OBJECTS
        if abs(background).mean() < 0.5:  # without texture, only the changed area is informative
            return Cause.OBJECTS if changed.mean() < _ALL_CHANGED else Cause.ILLUMINATION
        return Cause.ILLUMINATION if correlate(current, background) > min_correlation else Cause.OCCLUSION
