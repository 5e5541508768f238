"""The robust method: its state, its reaction to scene changes, and its training."""

from collections.abc import Mapping, Sequence

import numpy as np

from bgmix.compute.cpu import Cpu
from bgmix.compute.device import Device
from bgmix.compute.simd import Buffer
from bgmix.model.base import Component, Method
from bgmix.model.gaussians import MEAN_SCALE, decode_components
from bgmix.model.image import Image, convert_to_bgr
from bgmix.model.robust.cell_grid import get_corner_column
from bgmix.model.robust.frame_analysis import FrameAnalyzer
from bgmix.model.robust.global_estimation import GlobalEstimator
from bgmix.model.robust.initialization import estimate_background
from bgmix.model.robust.migration import is_format_1, migrate_format_1
from bgmix.model.robust.mixture import CB, CR, LUMA, FrameState, convert_from_raster_order, convert_to_raster_order
from bgmix.model.robust.parameters import (
    MIN_RETURN_CORRELATION,
    PREVIOUS_VIEW_FRAMES,
    TRAINING_PRIOR_FRAMES,
    TRAINING_REPEATS,
    WARMUP_FRAMES,
    Parameters,
)
from bgmix.model.robust.pixel_scores import ScoringContext
from bgmix.model.robust.scene_change import Action, DetectorState, SceneChangeDetector
from bgmix.model.robust.stages import Stages
from bgmix.model.robust.update_schedule import UpdateSchedule
from bgmix.model.robust.view_comparison import correlate
from bgmix.settings.model import ModelSettings

_PREVIOUS_VIEW = "previous_view/"  # the prefix of its arrays' keys
_MIN_VISIBLE_CONTRAST = 0.25  # of the previous view's; below it, the camera is still covered or blinded
_RETURN_CHECK_INTERVAL = 16  # frames


class Robust(Method):
    default_parameters = Parameters()

    def __init__(self, settings: ModelSettings, device: Device, shape: tuple[int, ...]) -> None:
        super().__init__(settings, device, shape)
        parameters = self.default_parameters.apply_settings(settings, self.rows * self.columns, self.channels)
        self._stages = stages = Stages(self, parameters)
        self._estimator = GlobalEstimator(device, self.rows, self.columns, stages.cells, stages.contrast.summary)
        self._detector = SceneChangeDetector(device, self._estimator, stages.grid)
        self._analyzer = FrameAnalyzer(device, stages, self._estimator, self._detector)
        self.host_state = {
            "global_estimates": self._estimator.running_estimates,
            "sample_lumas": self._estimator.lumas,
            "scene_change": self._detector.state,
            "recent_objects": stages.contrast.recent_objects,
            "contrast_summary": stages.contrast.summary,
        }
        self._previous_view: dict[str, np.ndarray] | None = None
        """The state from before a scene change, with its update count and its background's gradients."""
        self._has_mask = False
        """False if the last frame's mask was left empty."""

    def apply(self, frame: Buffer, learning_rate: float | None) -> Buffer:
        return self.apply_image(self.create_image(frame), learning_rate)

    def apply_image(self, image: Image, learning_rate: float | None) -> Buffer:
        stages, analyzer, count = self._stages, self._analyzer, self.update_count
        mask = self.device.allocate_mask(self.rows, self.columns)
        schedule = UpdateSchedule(count, learning_rate, self.settings) if learning_rate != 0 or not count else None
        updates_statistics = schedule is not None and schedule.statistics_rates is not None
        is_stale = stages.potentials_alignment != self._estimator.identity
        state = FrameState(count, updates_statistics, is_stale, schedule is None)
        is_replayable = count > 1 and self._estimator.is_enabled and not (self.scene_changed or self._previous_view)
        self._has_mask = is_replayable and analyzer.process_frame(image, state, mask)
        if not self._has_mask:
            self.device.clear(mask)
        if not count:
            self._estimator.restart(image)
            stages.score_pixels(analyzer.create_context(image), state)  # for the cells' colors
        elif not self._has_mask:
            if not is_replayable:
                analyzer.score_frame(image, state)
                self._detector.screen(stages.mrf.belief, state)
            action = self._choose_action(state)
            if schedule and self._has_previous_view_returned(action):
                self._restore_previous_view()
                return self.apply_image(image, learning_rate)
            match action:
                case Action.DETECT:
                    analyzer.detect_objects(analyzer.create_context(image), state, mask)
                    self._has_mask = True
                case Action.UPDATE_ONLY:
                    self.device.clear(stages.cells.labels)
                case Action.SKIP_FRAME:
                    return mask
                case Action.RELEARN | Action.REPLACE_VIEW:
                    if action is Action.REPLACE_VIEW:
                        self._keep_previous_view()
                    self.reset()
                    return self.apply_image(image, learning_rate)
        if schedule:
            self._update(image, schedule)
        stages.swap_luma_planes()
        return mask

    def reset(self) -> None:
        super().reset()
        self._stages.contrast.recent_objects[:] = 0

    def _update(self, image: Image, schedule: UpdateSchedule) -> None:
        stages, estimator, count = self._stages, self._estimator, self.update_count
        if not count:
            stages.update_thresholds(estimator.noise_variance, 1, from_current_frame=True)
        if statistics_rates := schedule.statistics_rates:
            stages.update_statistics(estimator.get_estimate(), statistics_rates, has_scores=count > 0)
        if mixture_rates := schedule.get_mixture_rates(estimator.illumination_change.item()):
            stages.update_mixtures(self._analyzer.create_context(image), mixture_rates)
            estimator.read_model(stages.mixture, stages.cells)
        if frame_count := schedule.threshold_interval:
            stages.update_thresholds(estimator.noise_variance, frame_count)
        self.update_count += 1

    def _choose_action(self, state: FrameState) -> Action:
        action = self._detector.choose_action(self._stages.cells, self._stages.mrf.belief, state)
        if state.is_frozen:  # it reports the change, and is not reset
            self.scene_changed = action is Action.REPLACE_VIEW or (self.scene_changed and action is not Action.DETECT)
            return Action.DETECT
        if self.scene_changed and action is Action.DETECT and state.update_count > WARMUP_FRAMES:
            self.scene_changed = self._is_blind()
        return action

    def _is_blind(self) -> bool:
        if self._previous_view is None:
            return False
        contrast = abs(self._detector.read_gradients(self._stages.cells.background.luma)).mean()
        return bool(contrast < _MIN_VISIBLE_CONTRAST * abs(self._previous_view["gradients"]).mean())

    def _keep_previous_view(self) -> None:
        if not self.scene_changed or self._previous_view is None:  # else the current model is that of a cover
            gradients = self._detector.read_gradients(self._stages.cells.background.luma)
            self._previous_view = self._export_view() | {"age": np.array(self.update_count), "gradients": gradients}
        self.scene_changed = True

    def _has_previous_view_returned(self, action: Action) -> bool:
        if not self.scene_changed and self.update_count > PREVIOUS_VIEW_FRAMES:
            self._previous_view = None
        if self._previous_view is None:
            return False
        if action is Action.DETECT and not self.scene_changed and self.update_count % _RETURN_CHECK_INTERVAL:
            return False
        cells = self._stages.cells
        current = self._detector.read_gradients(cells.current.luma)
        correlation = correlate(current, self._previous_view["gradients"])
        if correlation < MIN_RETURN_CORRELATION:
            return False
        return correlation > correlate(current, self._detector.read_gradients(cells.background.luma)) + 0.1

    def _restore_previous_view(self) -> None:
        arrays = self._previous_view or {}
        self._previous_view = None
        self.update_count = int(arrays["age"])
        self.scene_changed = False
        self._restore_view(arrays)
        self._detector.state[:] = DetectorState()
        self._estimator.reset_alignment()
        self._cache_dominant_components()

    def _cache_dominant_components(self) -> None:
        self._stages.update_histogram_bins()
        self._stages.cache_dominant_components()
        self._estimator.read_model(self._stages.mixture, self._stages.cells)

    def _export_view(self) -> dict[str, np.ndarray]:
        """Saved mixtures are in raster order."""
        arrays = super().export_state()
        return arrays | {"mixtures": convert_to_raster_order(arrays["mixtures"], self._stages.mixture.layout)}

    def _restore_view(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore_state(arrays)
        mixture = self._stages.mixture
        self.device.copy_into(mixture.state, convert_from_raster_order(arrays["mixtures"], mixture.layout))

    def export_state(self) -> dict[str, np.ndarray]:
        previous_view = {_PREVIOUS_VIEW + key: array for key, array in (self._previous_view or {}).items()}
        return self._export_view() | previous_view | {"scene_changed": np.array(self.scene_changed)}

    def restore_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        is_migrated = is_format_1(arrays)
        if is_migrated:
            arrays = migrate_format_1(arrays, self.export_state())
        prefixed = {key.removeprefix(_PREVIOUS_VIEW): arrays[key] for key in arrays if key.startswith(_PREVIOUS_VIEW)}
        if prefixed:
            super().restore_state(prefixed)  # validates them
            expected_shape = self._detector.read_gradients(self._stages.cells.background.luma).shape
            if prefixed["gradients"].shape != expected_shape or int(prefixed["age"]) < 1:
                raise ValueError("the previous view's 'gradients' or 'age' is invalid")
            self._previous_view = prefixed
        self._restore_view(arrays)
        self.scene_changed = bool(arrays["scene_changed"])
        self._cache_dominant_components()
        if is_migrated:
            self._stages.update_thresholds(self._estimator.noise_variance, 1)

    def train(self, frames: np.ndarray) -> None:
        """Start from an estimate of the empty scene, so that the objects in `frames` are learned as objects."""
        background = self.device.upload(estimate_background(frames, self._find_ghosts))
        self._start_from(background)
        if len(frames) == 1:
            return
        for _ in range(TRAINING_REPEATS):  # shrinks the initial variance
            self.apply(background, None)
        self.update_count = TRAINING_PRIOR_FRAMES
        # Backward, to end in the light of the first frame. A sparse sample changes abruptly, so no scene change counts.
        for frame_count, frame in enumerate(frames[::-1], 2):
            context = self._score_frame(frame, frame_count)
            self._stages.classify_blobs(context.estimate)
            self._update(context.image, UpdateSchedule(self.update_count, None, self.settings))
            self._stages.swap_luma_planes()

    def _start_from(self, background: Buffer) -> None:
        self.reset()
        self.apply(background, None)

    def _score_frame(self, frame: np.ndarray, frame_count: int) -> ScoringContext:
        """`frame_count` is the number of frames behind the running estimates of noise and blur."""
        return self._analyzer.score_frame(self.create_image(self.device.upload(frame)), FrameState(frame_count))

    def _find_ghosts(self, background: np.ndarray, frames: Sequence[np.ndarray]) -> np.ndarray:
        self._start_from(self.device.upload(background))
        return np.array([self._stages.find_ghosts(self._score_frame(frame, 2).estimate) for frame in frames])

    def get_confidence(self) -> np.ndarray:
        if not self._has_mask:
            return np.zeros((self.rows, self.columns), np.float32)
        return self._stages.compute_confidence(self._estimator.alignment)

    def get_background(self) -> np.ndarray:
        mixture = self._stages.mixture
        stored = self.device.download(mixture.state)
        fields = (LUMA, CB, CR)[: self.channels]
        planes = [self._stages.grid.arrange_pixels(mixture.layout.get_field(stored, field)) for field in fields]
        means = np.array(planes)[:, : self.rows, : self.columns] / np.float32(MEAN_SCALE)
        return convert_to_bgr(np.moveaxis(means, 0, -1)).reshape(self.shape)

    def get_components(self, x: int, y: int) -> list[Component]:
        mixture = self._stages.mixture
        column = get_corner_column(x // 2, y % 2 * 2 + x % 2)
        stored = mixture.layout.get_pixel(self.device.download(mixture.state), y // 2, column)
        means = convert_to_bgr(stored[:, 2 : 2 + self.channels] / MEAN_SCALE)
        return decode_components(stored, means, self.settings.background_share)


def compile_blob_kernels() -> None:
    """Fill the disk cache with them. They do not depend on the frames' format or on the settings."""
    method = Robust(ModelSettings(), Cpu(1), (1, 1))
    method._stages.classify_blobs(method._estimator.get_estimate())
