"""The order of the stages from a frame's global estimate to its mask. An ordinary frame takes a single native call."""

from bgmix.compute.cpu_graph import Graph
from bgmix.compute.device import Device
from bgmix.compute.simd import Buffer
from bgmix.model.image import Image
from bgmix.model.robust.global_estimation import GlobalEstimator
from bgmix.model.robust.mixture import FrameState
from bgmix.model.robust.parameters import FRAGMENT_FRAMES, GHOST_SEARCH_INTERVAL
from bgmix.model.robust.pixel_scores import ScoringContext
from bgmix.model.robust.scene_change import SceneChangeDetector
from bgmix.model.robust.stages import Stages


class FrameAnalyzer:
    def __init__(
        self, device: Device, stages: Stages, estimator: GlobalEstimator, detector: SceneChangeDetector
    ) -> None:
        self._device = device
        self._stages = stages
        self._estimator = estimator
        self._detector = detector
        self._graph: Graph = {}

    def create_context(self, image: Image) -> ScoringContext:
        return ScoringContext(image, self._estimator.get_estimate(), self._stages.mixture, self._stages.parameters)

    def score_frame(self, image: Image, state: FrameState) -> ScoringContext:
        """Run the stages up to the MRF."""
        stages, estimator = self._stages, self._estimator
        estimator.estimate(image, state)
        if state.update_count == 1 and not state.is_frozen:  # the first estimate of the noise
            stages.update_thresholds(estimator.noise_variance, 1)
        context = self.create_context(image)
        stages.score_pixels(context, state)
        stages.solve_mrf(context.estimate, self._recheck_potentials(state))
        stages.potentials_alignment = estimator.alignment
        return context

    def detect_objects(self, context: ScoringContext, state: FrameState, mask: Buffer) -> None:
        """Run the stages after the MRF. If the frame is shifted, `mask` must start at zero."""
        self._stages.classify_blobs(context.estimate)
        searches_ghosts, removes_fragments = _plan_ghost_search(state.update_count)
        if searches_ghosts:
            self._stages.flag_static_ghosts(context.estimate, removes_fragments)
        self._stages.write_mask(context, mask)

    def process_frame(self, image: Image, state: FrameState, mask: Buffer) -> bool:
        """`score_frame`, screening, and `detect_objects` unless the frame is suspect. Return whether that ran.

        The estimator must be enabled, and the model must have had two updates.
        """
        estimator = self._estimator
        estimator.alignment = estimator.identity
        self._run_stages(image, state, mask, is_aligned=False)
        if estimator.needs_search.item():
            estimator.align(image)
            self._device.clear(mask)
            self._run_stages(image, self._recheck_potentials(state), mask, is_aligned=True)
        self._stages.potentials_alignment = estimator.alignment
        return not self._detector.is_suspect.item()

    def _run_stages(self, image: Image, state: FrameState, mask: Buffer, is_aligned: bool) -> None:
        stages, estimator, detector, host = self._stages, self._estimator, self._detector, self._device.host

        def launch() -> None:
            estimator.update(image, state, is_aligned)
            if host.read_exit_flag(estimator.needs_search):
                return
            context = self.create_context(image)
            stages.score_pixels(context, state)
            stages.solve_mrf(context.estimate, state)
            detector.screen(stages.mrf.belief, state)
            if not host.read_exit_flag(detector.is_suspect):
                self.detect_objects(context, state, mask)

        inputs = image, state, mask, estimator.alignment, stages.cells, stages.histogram
        self._device.run_graph(self._graph, launch, inputs, is_aligned, _plan_ghost_search(state.update_count))

    def _recheck_potentials(self, state: FrameState) -> FrameState:
        return state._replace(has_stale_potentials=self._estimator.alignment != self._stages.potentials_alignment)


def _plan_ghost_search(update_count: int) -> tuple[bool, bool]:
    """Return whether one is due, and whether it removes fragments."""
    is_due = update_count % GHOST_SEARCH_INTERVAL == 0
    return is_due, is_due and update_count < FRAGMENT_FRAMES
