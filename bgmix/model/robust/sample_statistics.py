"""Gain, noise and blur from the sample grid. Medians keep objects from biasing them."""

import numpy as np

from bgmix.compute.simd import (
    LANE_COUNT,
    absolute,
    broadcast,
    count_lanes,
    device_function,
    get_lane_indices,
    load,
    maximum,
    minimum,
    store,
    sum_lanes,
    to_float,
    where,
)
from bgmix.model.robust.parameters import (
    LUMA_RATIO_OFFSET,
    MIN_CONSENSUS,
    MIN_CONSISTENT_PAIRS,
    MIN_EDGE_GRADIENT,
    MIN_PAIR_CONTRAST,
    MIN_UNIFORM_CONSENSUS,
    PAIR_TOLERANCE,
    RESIDUAL_CAP,
)
from bgmix.model.robust.sample_grid import (
    EXPECTED,
    GRADIENT,
    IS_BACKGROUND,
    OBSERVED,
    SAMPLE_COUNT,
    SAMPLE_STRIDE,
    SAMPLES_PER_SIDE,
)

_PAIR_COUNT = 2 * SAMPLE_COUNT
_PREVIOUS_LUMAS = 3 * _PAIR_COUNT  # in the scratch space, for a second alignment of the same frame
SCRATCH_SIZE = _PREVIOUS_LUMAS + SAMPLE_COUNT
_MISSING = 1e9  # stands for a value that does not count
_MEDIAN_PRECISION = 1e-3


STATISTIC_COUNT = 10
(
    GAIN,
    CB_OFFSET,
    CR_OFFSET,
    RESIDUAL,  # the mean luma error that the gain leaves
    TEMPORAL_DIFFERENCE,  # the median change since the previous frame, outside objects
    BLUR,  # the median error at edges, divided by their gradient
    BACKGROUND_FRACTION,  # of the samples, that no object covered
    CONTRAST_RATIO,  # of the frame to the model, after the gain
    MOVING_FRACTION,  # of the samples, whose change since the previous frame exceeds the noise
    CONSISTENT_FRACTION,  # of the pairs of samples outside objects, that have the model's contrast
) = range(STATISTIC_COUNT)


@device_function
def count_at_most(values: np.ndarray, limit: float) -> int:
    count = 0
    for index in range(0, values.size, LANE_COUNT):
        count += count_lanes(load(values, index) <= limit)
    return count


@device_function
def find_median(values: np.ndarray, low: float, high: float) -> float:
    """Of the values that are not missing, within `low` and `high`. Bisection has no branch to mispredict."""
    count = count_at_most(values, _MISSING / 2)
    while high - low > _MEDIAN_PRECISION:  # a counted loop would be unrolled, at a cost of seconds
        middle = (low + high) / 2
        low, high = (low, middle) if 2 * count_at_most(values, middle) >= count else (middle, high)
    return high


@device_function
def find_consensus(values: np.ndarray, neutral: float, low: float, high: float, min_fraction: float) -> float:
    """Return the median if `min_fraction` of the values lie on one side of `neutral`, else `neutral`."""
    count = count_at_most(values, _MISSING / 2)
    lower_count, upper_count = count_at_most(values, neutral - 1e-6), count - count_at_most(values, neutral)
    if count <= SAMPLES_PER_SIDE or max(upper_count, lower_count) <= min_fraction * count:
        return neutral
    return find_median(values, neutral, high) if upper_count > lower_count else find_median(values, low, neutral)


@device_function
def collect_pair_gains(
    samples: np.ndarray, min_contrast: float, tolerance: float, scratch: np.ndarray
) -> tuple[int, int]:
    """Write the gain and chroma offsets of the adjacent samples whose contrast a change of illumination explains.

    An object does not preserve the background's contrast, so this holds however much of the frame it covers.
    Return the number of such pairs, and of those that were tested.
    """
    count = tested_count = 0
    for pair in range(0, _PAIR_COUNT, LANE_COUNT):
        a = pair % SAMPLE_COUNT
        b = a + (1 if pair < SAMPLE_COUNT else SAMPLES_PER_SIDE)
        expected_a, expected_b = load(samples, EXPECTED + a), load(samples, EXPECTED + b)
        observed_a, observed_b = load(samples, OBSERVED + a), load(samples, OBSERVED + b)
        contrast = expected_a - expected_b
        brightest = maximum(maximum(expected_a, expected_b), maximum(observed_a, observed_b))
        is_unclipped = (minimum(expected_a, expected_b) > 8) & (brightest < 250)  # clipping hides a gain
        is_visible = load(samples, IS_BACKGROUND + a) * load(samples, IS_BACKGROUND + b) > 0
        is_tested = is_visible & is_unclipped & (absolute(contrast) >= min_contrast)
        gain = (observed_a + observed_b) / maximum(expected_a + expected_b, 1)
        error = absolute(observed_a - observed_b - gain * contrast)
        is_consistent = is_tested & (error < PAIR_TOLERANCE * gain * absolute(contrast) + tolerance)
        tested_count += count_lanes(is_tested)
        count += count_lanes(is_consistent)
        store(scratch, pair, where(is_consistent, gain, _MISSING))
        for channel in range(1, 3):
            observed, expected = OBSERVED + channel * SAMPLE_STRIDE, EXPECTED + channel * SAMPLE_STRIDE
            chroma = load(samples, observed + a) + load(samples, observed + b)
            chroma -= gain * (load(samples, expected + a) + load(samples, expected + b))
            offset = chroma / (observed_a + observed_b + 2 * LUMA_RATIO_OFFSET)
            store(scratch, channel * _PAIR_COUNT + pair, where(is_consistent, offset, _MISSING))
    return count, tested_count


@device_function
def summarize_samples(
    _: int,
    samples: np.ndarray,
    lumas: np.ndarray,
    is_new_frame: bool,
    mean_scale: np.ndarray,
    running_difference: np.ndarray,
    scratch: np.ndarray,
    output: np.ndarray,
) -> None:
    """Write the statistics to `output`, and the samples' luma to `lumas`.

    `mean_scale` starts with the mean contrast scale, and `running_difference` with the usual TEMPORAL_DIFFERENCE.
    """
    scale, noise = np.float64(mean_scale[0]), running_difference[0]
    min_fraction = MIN_CONSENSUS
    count, tested_count = collect_pair_gains(samples, MIN_PAIR_CONTRAST * scale, 0.0, scratch)
    if tested_count < 2 * SAMPLES_PER_SIDE:
        min_fraction = MIN_UNIFORM_CONSENSUS
        count, tested_count = collect_pair_gains(samples, 0.0, 2.0 + 3 * noise, scratch)
    if count < MIN_CONSISTENT_PAIRS * tested_count:
        min_fraction = 1.0
    for channel in range(3):
        neutral, low, high = (0.0, -2.0, 2.0) if channel else (1.0, 0.0, 17.0)
        values = scratch[channel * _PAIR_COUNT : (channel + 1) * _PAIR_COUNT]
        output[GAIN + channel] = find_consensus(values, neutral, low, high, min_fraction)

    gain = output[GAIN]
    differences, displacements = scratch[:SAMPLE_COUNT], scratch[SAMPLE_COUNT : 2 * SAMPLE_COUNT]
    dither = to_float(get_lane_indices() * 7 & 15) / 16 - 15 / 32  # lets the median resolve noise below one level
    residual = observed_contrast = expected_contrast = broadcast(0)
    background_count = edge_count = moving_count = 0
    for index in range(0, SAMPLE_COUNT, LANE_COUNT):
        observed, expected = load(samples, OBSERVED + index), load(samples, EXPECTED + index)
        if is_new_frame:
            store(scratch, _PREVIOUS_LUMAS + index, load(lumas, index))
        store(lumas, index, observed)
        observed_contrast += absolute(observed - load(samples, OBSERVED + max(index - 1, 0)))
        expected_contrast += absolute(expected - load(samples, EXPECTED + max(index - 1, 0)))
        difference = absolute(observed - load(scratch, _PREVIOUS_LUMAS + index) + dither)
        error = absolute(observed - gain * expected)
        gradient = load(samples, GRADIENT + index)
        is_background = load(samples, IS_BACKGROUND + index) > 0
        is_edge = is_background & (gradient > MIN_EDGE_GRADIENT * scale)
        residual += where(is_background, minimum(error, RESIDUAL_CAP), 0)
        store(differences, index, where(is_background, difference, _MISSING))
        store(displacements, index, where(is_edge, error / gradient, _MISSING))
        moving_count += count_lanes(difference > 4 * scale + 4 * noise)
        background_count += count_lanes(is_background)
        edge_count += count_lanes(is_edge)
    output[RESIDUAL] = sum_lanes(residual) / SAMPLE_COUNT
    output[TEMPORAL_DIFFERENCE] = find_median(differences, 0.0, 256.0) if background_count > SAMPLES_PER_SIDE else noise
    output[BLUR] = find_median(displacements, 0.0, 4.0) if edge_count > SAMPLES_PER_SIDE // 2 else 0.0
    output[BACKGROUND_FRACTION] = background_count / SAMPLE_COUNT
    output[CONTRAST_RATIO] = (sum_lanes(observed_contrast) + SAMPLE_COUNT) / (
        gain * sum_lanes(expected_contrast) + SAMPLE_COUNT
    )
    output[CONSISTENT_FRACTION] = (count + 1) / (tested_count + 1)
    output[MOVING_FRACTION] = moving_count / SAMPLE_COUNT
