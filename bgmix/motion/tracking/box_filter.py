"""A constant-velocity Kalman filter for each axis of a box, whose state is the two edges and their common velocity.

Each edge is a measurement of its own, so a box that is partly hidden is corrected from the edges that remain visible
and keeps its size. Noise is stated in units of the box's scale, which makes the filter independent of resolution.
"""

import math
from typing import Any

import numpy as np

from bgmix.motion.kernels import inline_kernel
from bgmix.motion.tracking.records import HIGH, LOW, VELOCITY, X, Y

# Standard deviations, in scales and seconds.
_EDGE_NOISE = 0.1
_INITIAL_SPEED = 5.0
_MAX_INITIAL_STEP = 1.5  # per frame; it limits `_INITIAL_SPEED` at low frame rates
_DEFORMATION_NOISE = 0.07
_ACCELERATION_NOISE = 0.35
_MERGED_ACCELERATION_NOISE = 0.15  # the edges of a shared blob are too ambiguous to reveal a change of velocity

# Fractions of an innovation that are added to the noise, which gives the errors heavy tails.
_MANEUVER_FRACTION = 0.5
_OUTLIER_FRACTION = 0.7
_GROWTH_OUTLIER_FRACTION = 0.4  # occlusion shrinks a blob, so growth is more often real
_DRIFT_FRACTION = 0.45
_REJECTION_FRACTION = 4.0

_MIN_MANEUVER_SECONDS = 0.1
_STALL_TOLERANCE = 0.02  # in scales


@inline_kernel
def get_center(axis: Any) -> float:
    return (axis.mean[LOW] + axis.mean[HIGH]) / 2


@inline_kernel
def get_size(axis: Any) -> float:
    return max(axis.mean[HIGH] - axis.mean[LOW], 1.0)


@inline_kernel
def get_scale(axes: np.ndarray) -> float:
    """Return the geometric mean of the box's width and height."""
    return math.sqrt(get_size(axes[X]) * get_size(axes[Y]))


@inline_kernel
def initialize_axis(axis: Any, low: float, high: float, scale: float, time_step: float) -> None:
    axis.mean[LOW] = axis.edges[LOW] = axis.stall_edges[LOW] = axis.rest_edges[LOW] = low
    axis.mean[HIGH] = axis.edges[HIGH] = axis.stall_edges[HIGH] = axis.rest_edges[HIGH] = high
    axis.mean[VELOCITY] = axis.stall_distances[LOW] = axis.stall_distances[HIGH] = 0
    axis.origin = (low + high) / 2
    axis.whole_size = high - low
    axis.is_occluded = False
    for row in range(3):
        for column in range(3):
            axis.covariance[row, column] = 0
    axis.covariance[LOW, LOW] = axis.covariance[HIGH, HIGH] = (_EDGE_NOISE * scale) ** 2
    axis.covariance[VELOCITY, VELOCITY] = (min(_INITIAL_SPEED, _MAX_INITIAL_STEP / time_step) * scale) ** 2


@inline_kernel
def _add_motion_noise(axis: Any, position_sigma: float, velocity_sigma: float) -> None:
    """Add the covariance of a random acceleration, which moves both edges alike."""
    sigmas = position_sigma, position_sigma, velocity_sigma
    for row in range(3):
        for column in range(3):
            axis.covariance[row, column] += sigmas[row] * sigmas[column]


@inline_kernel
def predict_axis(axis: Any, track: Any, scale: float, time_step: float) -> None:
    # Under perspective, an approaching object grows and speeds up.
    growth = math.exp(track.growth_rate * time_step)
    expansion = (growth - 1) * get_size(axis) / 2
    axis.mean[VELOCITY] *= growth
    axis.mean[LOW] += time_step * axis.mean[VELOCITY] - expansion
    axis.mean[HIGH] += time_step * axis.mean[VELOCITY] + expansion
    covariance = axis.covariance
    for edge in range(2):
        for index in range(3):
            covariance[edge, index] += time_step * covariance[VELOCITY, index]
    for edge in range(2):
        for index in range(3):
            covariance[index, edge] += time_step * covariance[index, VELOCITY]
        covariance[edge, edge] += (_DEFORMATION_NOISE * scale) ** 2 * time_step
    acceleration_noise = _MERGED_ACCELERATION_NOISE if track.is_merged else _ACCELERATION_NOISE
    velocity_sigma = acceleration_noise * scale * math.sqrt(time_step)
    _add_motion_noise(axis, velocity_sigma * time_step / 2, velocity_sigma)


@inline_kernel
def _correct_edge(axis: Any, edge: int, position: float, noise_variance: float) -> None:
    covariance = axis.covariance
    total_variance = covariance[edge, edge] + noise_variance
    innovation = position - axis.mean[edge]
    column = covariance[LOW, edge], covariance[HIGH, edge], covariance[VELOCITY, edge]
    for row in range(3):
        gain = column[row] / total_variance
        axis.mean[row] += gain * innovation
        for index in range(3):
            covariance[row, index] -= gain * column[index]


@inline_kernel
def _update_stalls(axis: Any, scale: float, time_step: float) -> None:
    for edge in range(2):
        axis.stall_distances[edge] += axis.mean[VELOCITY] * time_step
        if abs(axis.edges[edge] - axis.stall_edges[edge]) > max(1.0, _STALL_TOLERANCE * scale):
            axis.stall_edges[edge] = axis.edges[edge]
            axis.stall_distances[edge] = 0


@inline_kernel
def _is_stalled(axis: Any, edge: int, scale: float) -> bool:
    """Return whether the measured edge stands still while the object moves, as the edge of an occluder does."""
    return max(1.0, _STALL_TOLERANCE * scale) < abs(axis.stall_distances[edge]) < get_size(axis)


@inline_kernel
def correct_axis(axis: Any, is_merged: bool, scale: float, frame_size: float, time_step: float) -> None:
    """Correct the filter from `axis.edges`."""
    innovations = axis.edges[LOW] - axis.mean[LOW], axis.edges[HIGH] - axis.mean[HIGH]
    size_change = innovations[HIGH] - innovations[LOW]
    if not is_merged and innovations[LOW] * innovations[HIGH] > 0:
        # A shift that both edges agree on is a maneuver, not noise.
        shift = _MANEUVER_FRACTION * min(abs(innovations[LOW]), abs(innovations[HIGH]))
        _add_motion_noise(axis, shift, shift / max(time_step, _MIN_MANEUVER_SECONDS))
    _update_stalls(axis, scale, time_step)
    axis.is_occluded = False
    for edge in range(2):
        position = axis.edges[edge]
        is_stalled = _is_stalled(axis, edge, scale)
        # An outlier is discounted, but it also loosens its edge, so that a lasting change of size is adopted.
        outlier_sigma = drift_sigma = 0.0
        if not axis.is_edge_visible[edge]:
            # A hidden edge is only known to lie within the blob.
            position = axis.bounds[edge]
            if (axis.mean[edge] > position) == (edge == LOW):
                continue
        elif position <= 0 or position >= frame_size:
            # The frame cuts the object off, so this edge says nothing about its velocity.
            axis.covariance[edge, edge] += (_REJECTION_FRACTION * innovations[edge]) ** 2
        elif is_merged:
            outlier_sigma = _OUTLIER_FRACTION * innovations[edge]
            drift_sigma = _OUTLIER_FRACTION * outlier_sigma
            if is_stalled and abs(axis.stall_distances[edge]) > _EDGE_NOISE * scale:  # it stopped beside the other
                _add_motion_noise(axis, np.float64(0), abs(axis.mean[VELOCITY]) * math.sqrt(time_step))
        elif abs(innovations[edge]) > abs(innovations[1 - edge]):
            # A change of size is attributed to the edge that departs further from its prediction.
            if size_change < 0 and is_stalled and not _is_stalled(axis, 1 - edge, scale):
                axis.is_occluded = True
                outlier_sigma = _REJECTION_FRACTION * size_change
            else:
                outlier_sigma = (_OUTLIER_FRACTION if size_change < 0 else _GROWTH_OUTLIER_FRACTION) * size_change
                drift_sigma = _DRIFT_FRACTION * size_change
        axis.covariance[edge, edge] += drift_sigma**2 * time_step
        _correct_edge(axis, edge, position, (_EDGE_NOISE * scale) ** 2 + outlier_sigma**2)
    axis.mean[HIGH] = max(axis.mean[HIGH], axis.mean[LOW] + 1)
