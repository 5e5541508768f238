"""Every tunable constant of the robust method.

A *score* is a squared distance in standard deviations. Luma and chroma are in levels from 0 to 255. Thresholds in
levels are stated for a scene of ordinary contrast, and are multiplied by the local contrast scale (`contrast.py`).
"""

from typing import NamedTuple

from bgmix.compute.simd import f32
from bgmix.settings.model import ModelSettings

_REFERENCE_PIXELS = 320 * 240

# Global estimation
MAX_SHIFTED_RESIDUAL_RATIO = 0.85  # a shift must reduce the residual to this fraction
MAX_STEADY_STEP = 2  # pixels from one frame to the next; a camera that exceeds it is shaking, not displaced
RESIDUAL_CAP = 30  # levels; a new object must not outweigh the rest of the frame
MIN_EDGE_GRADIENT = 10  # levels per cell, for a sample to measure blur
MIN_PAIR_CONTRAST = 8  # levels between two samples, for them to measure the gain
PAIR_TOLERANCE = 0.3  # the relative error in that contrast that a change of illumination may leave
MIN_CONSISTENT_PAIRS = 0.25  # the fraction of pairs that must be within that tolerance
MIN_CONSENSUS = 0.65  # the fraction of those that must agree on the direction of the change
MIN_UNIFORM_CONSENSUS = 0.9  # likewise in a scene without texture
MIN_UNOCCLUDED_FRACTION = 0.7  # of the samples, for the noise estimate to rise
MIN_UNOCCLUDED_PAIRS = 0.4  # likewise, of the pairs that must keep their contrast
FULL_ACTIVITY_FRACTION = 0.012  # of the samples; if fewer move, dynamic backgrounds are learned more slowly,
MIN_ACTIVITY = 0.125  # down to this factor,
ACTIVITY_PRIOR_FRAMES = 32  # once a model is past this age

# Contrast scale
REFERENCE_BRIGHTNESS = 110  # the mean luma of a well-lit scene
REFERENCE_BACKGROUND_CONTRAST = 32  # the upper quartile of its tiles' standard deviations
REFERENCE_OBJECT_CONTRAST = 55  # the mean difference of its objects from the background
REFERENCE_LUMA_RANGE = 180  # below which the bins of the color histogram narrow
FULL_LUMA_RANGE = 165  # likewise for the scale,
NOISE_LUMA_RANGE = 9  # after subtracting what noise and ringing add to the extremes
REFERENCE_HEIGHT = 165  # of its surfaces above black
REFERENCE_DARKEST_HEIGHT = 15  # and of its darkest ones
DENSE_HAZE_TRANSMISSION = 0.25  # at which the darkest surfaces are taken to be near black; at twice this, they are not
MIN_EXPOSURE = 0.4  # the lowest upper bound of the scale, which otherwise follows the brightness
MIN_CONTRAST_SCALE = 0.17  # where the thresholds reach the quantization of 8-bit video
MIN_BRIGHT_CONTRAST_SCALE = 0.24  # in a well-lit scene, where they reach that of compressed video
FEATURELESS_RANGE, FEATURELESS_NOISE_VARIANCE = 24, 0.15  # below both, a codec has erased the texture and the noise,
FEATURELESS_CONTRAST_SCALE = 0.45  # and the thresholds must exceed the errors of its blocks
CONTRAST_SCALE_PER_NOISE = 0.15  # for each level of median frame difference
OBJECT_AREA_PRIOR = 0.02  # the fraction of a neighborhood that objects must cover to count half
OBJECT_CONTRAST_DECAY = 0.99  # per frame
CASTER_AREA = 0.005  # the fraction of a neighborhood that must be opaque objects for shadows to be expected
CASTER_DECAY = 0.99  # per frame
CASTER_LUMA, CASTER_CHROMA = 150, 20  # the brightening or chroma difference of an opaque object
UNCAST_SHADOW_SCORE = 3  # added to the shadow cap where no object nearby could cast one
CASTERLESS_SHADOW_SCORE = 15  # and this too, if none in the frame could


# Scores
LUMA_RATIO_OFFSET = 8  # added to both terms of a luma ratio, to stabilize it in the dark
DEAD_ZONE_SCORE = 2  # a cue below this counts as 0
NEGLIGIBLE_SCORE = 3  # below this, no further component is tested
STATIC_SCORE = 2.25  # a cell whose neighborhood is below this is not compared further
MAX_SHADOW_CAP = 25
MAX_BLUR_SCORE = f32(15)

# Scene changes
MIN_ANALYZED_CHANGE = 0.3  # the fraction of changed tiles from which the view is compared with the model's
MIN_ABRUPT_CHANGE, MIN_ABRUPT_STEP = 0.75, 0.4  # the same fraction, and its rise in one frame
MIN_CONTRAST_RATIO = 0.3  # of the frame's contrast to the model's, below which the frame counts as changed
MIN_INTACT_TEXTURE = 0.03  # the fraction of the background's gradients that objects are assumed to leave visible
MIN_DISPLACED_PATCHES = 0.35  # the fraction that must match the model better elsewhere, for camera motion
MIN_RELIT_CORRELATION = 0.45  # between the gradients before and after a change of illumination
MIN_INFRARED_CORRELATION = 0.12  # likewise if the video also switches between color and gray
MIN_RETURN_CORRELATION = 0.6  # with the previous view, for its model to be restored
TRANSIENT_FRAMES = 3  # an abrupt global change that lasts longer resets the model
DISPLACED_FRAMES = 8  # likewise for gradual camera motion
OBSCURED_FRAMES = 25  # likewise for a motionless occlusion of the whole view
MAX_SHIFTED_FRAMES = 25  # for which the view may rest far from the model's,
MAX_RESTING_STEP = 1  # within this many pixels from one frame to the next
RECOVERY_FRAMES = 128  # after a reset, in which the camera is suspected of still moving
MAX_ANALYSIS_INTERVAL = 32  # frames, while the change is due to objects
WARMUP_FRAMES = 16  # a model with no more updates than this is cheap to reset
MAX_RESETS = 60  # while a camera keeps moving; a view that never rests is then learned as it is
PREVIOUS_VIEW_FRAMES = 10_000  # for which the previous view's model is kept after a new view is adopted

# Blob classification
CONTRAST_PER_TEMPORAL_DIFFERENCE = f32(8)  # the extra contour contrast needed for each level of temporal difference
OBJECT_HYSTERESIS = f32(0.75)  # a blob that was an object needs only this fraction of a new blob's votes
MIN_NEW_BLOB_CELLS = 8  # a smaller blob must have been present in the previous frame, which a raindrop never is
MIN_GHOST_CONTOUR = 8  # contour elements
GHOST_SEARCH_INTERVAL = 4  # frames
MAX_FRAGMENT_FRACTION = 0.001  # of the frame; a smaller static blob is a ghost
FRAGMENT_FRAMES = 128  # until the model has this age
MAX_NEW_EDGE = 20  # levels per cell

# Upsampling
BOUNDARY_SCORE = 2.5  # the score that a pixel needs when object cells half cover it
BOUNDARY_SCORE_SLOPE = 10  # its decrease from no coverage to full coverage

# Updates
INITIAL_VARIANCE = f32(80)
MAX_VARIANCE = f32(400)
GHOST_TAKEOVER_RATE = f32(0.9)  # makes the matched component dominant at once
TEMPORAL_DIFFERENCE_QUANTILE = f32(0.25)
HISTOGRAM_SAMPLE_COUNT = 4000  # cells per update

# Update schedule
MAX_MIXTURE_INTERVAL = 64  # frames between updates
MAX_STATISTICS_INTERVAL = 8
GHOST_UPDATE_INTERVAL = 8
MIN_THRESHOLD_INTERVAL = 4
MAX_WEIGHT_STEP = 1 / 6  # in one update
MAX_HOLD_STEP = 1 / 4  # the fraction of `hold`
MAX_STATISTICS_STEP = 1 / 8
MAX_ILLUMINATION_STEP = 1 / 4
MIN_ILLUMINATION_CHANGE = 0.015  # below this, the means are not compensated
STATISTICS_PRIOR_FRAMES = 40  # a new model's cell statistics start as if from this many frames of a static scene
GHOST_RATE = 0.02
MAX_GHOST_STEP = 0.18  # in one update, so that one misclassification does not erase an object
STATISTICS_RATE = 0.02
HISTOGRAM_RATE = 0.005
COMPENSATION_RATE = 0.6

# Training
MAX_MODE_SAMPLES = 32  # frames from which each cell's mode is chosen
MODE_TOLERANCE = 8  # levels
TRAINING_PRIOR_FRAMES = 128  # the weight of the estimated background when the online updates start
TRAINING_REPEATS = 7  # updates with the estimated background
MODE_PATCH_RADIUS = 2  # cells
CONTINUITY_ROUNDS = 5
TRAINING_GHOST_FRACTION, TRAINING_GHOST_RATIO = f32(0.3), f32(2)  # see `min_ghost_fraction`


class Parameters(NamedTuple):
    """The values that kernels receive at run time, so that changing one needs no recompilation."""

    # From the settings
    background_fraction: float = 0  # T
    match_threshold: float = 0
    sensitivity: float = 0
    min_cell_count: float = 0

    # Variance floors, without noise
    luma_floor: float = 30
    luma_floor_growth: float = 0.003  # for each squared level above black
    chroma_floor: float = 27
    gradient_floor: float = 18

    # The maximum score of each cue
    luma_cap: float = 35
    chroma_cap: float = 20
    gradient_cap: float = 8
    shadow_cap: float = 5  # for darkening that a shadow could cause
    shadow_gradient_cap: float = 6.5
    max_shadow_depth: float = 0.7  # the fraction of the luma that the darkest shadow removes
    highlight_cap: float = 7  # for brightening that a light could cause
    max_highlight_gain: float = 1.6  # the fraction of the luma that such a light adds

    # Unary terms
    threshold: float = 8
    hysteresis: float = 4  # subtracted from the threshold where the previous frame had an object
    texture_discount: float = 6  # subtracted from the score where the background's texture is preserved
    mean_score_threshold_gain: float = 0.7  # how far a cell's mean score raises its threshold,
    mean_score_cap_gain: float = 1.5  # raises its shadow and highlight caps,
    mean_score_attenuation: float = 0.5  # and attenuates its unary term
    blur_weight: float = 0.8
    histogram_cost: float = 16  # of explaining a cell by the color histogram, divided by its temporal difference
    rarity_cost: float = 2

    # Pairwise terms
    strong_pairwise_weight: float = 32
    strong_pairwise_contrast: float = 28  # the contrast in levels at which the strong term vanishes
    weak_pairwise_weight: float = 3.7  # vanishes at four times that contrast
    dynamic_pairwise_weight: float = 0.7  # independent of contrast, for each unit of mean score

    # Blobs
    contour_factor: float = 0.8  # how much more contrast an object's contour has than the background: relative,
    contour_contrast: float = 6  # and in levels
    codec_step: float = 6  # levels, whatever the contrast scale; a contour needs more unless it moves
    min_contour_fraction: float = 0.42  # of a new blob's contour that must have an object's contrast
    min_ghost_fraction: float = 0.35  # of a static blob's contour that must be in the background and not in the frame
    min_ghost_ratio: float = 2.5  # and the ratio of that to the part with an object's contrast
    static_difference: float = 4  # levels from one frame to the next
    min_new_edge_density: float = 5.5  # levels per cell, for an object inside a patch of light
    min_light_area: float = 200  # cells; a smaller patch is searched for objects only if it was one

    # Cell statistics
    mean_score_clip: float = 4  # a score enters the mean only up to this plus twice the mean
    dynamic_clip_gain: float = 10  # and this much more for each level of temporal difference
    gradient_clip: float = 9  # likewise for the gradient variance, as a multiple of it
    flicker_difference: float = 10  # levels from one frame to the next
    min_flicker_percent: float = 8  # above this, a cell gradually loses the slow learning under objects,
    flicker_percent_range: float = 6  # and this much higher it has none
    covered_difference_rate: float = 0.1  # of the temporal difference under objects, relative to elsewhere

    def apply_settings(self, settings: ModelSettings, pixel_count: int, channels: int) -> Parameters:
        """Return the parameters for these settings and frames, in float32."""
        parameters = self._replace(
            background_fraction=settings.background_share,
            match_threshold=settings.match_threshold,
            sensitivity=settings.sensitivity,
            min_cell_count=min(settings.min_object, pixel_count // 2) / 4,
            # In a larger frame, the same edge is spread over more cells.
            strong_pairwise_weight=self.strong_pairwise_weight * (pixel_count / _REFERENCE_PIXELS) ** 0.2,
            contour_factor=self.contour_factor / settings.sensitivity,
            contour_contrast=self.contour_contrast / settings.sensitivity,
        )
        if channels == 1:  # luma is the only cue, and a gray level is less distinctive than a color
            parameters = parameters._replace(highlight_cap=2 * self.highlight_cap, rarity_cost=3 * self.rarity_cost)
        return Parameters(*map(f32, parameters))
