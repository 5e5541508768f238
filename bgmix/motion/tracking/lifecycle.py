"""The update, start, end and reporting of tracks."""

import math
from typing import Any

import numpy as np

from bgmix.motion.kernels import inline_kernel
from bgmix.motion.tracking.association import link_merges_and_fragments
from bgmix.motion.tracking.box_filter import correct_axis, get_center, get_scale, get_size, initialize_axis
from bgmix.motion.tracking.confirmation import (
    classify_track,
    compute_typical_area,
    decay_clutter,
    is_small_area,
    record_ended_track,
)
from bgmix.motion.tracking.measurement import measure_tracks
from bgmix.motion.tracking.records import HIGH, LOW, MAX_TRACK_COUNT, NONE, VELOCITY, X, Y

_MOVEMENT_TOLERANCE = 0.1  # in scales
_MIN_MOVEMENT_PIXELS = 2.0

# Time constants of running means, in seconds.
_AREA_SECONDS = 0.3
_IRREGULARITY_SECONDS = 1.0
_GROWTH_SECONDS = 0.7
_GROWTH_DECAY_SECONDS = 3.0

_MIN_EXCLUSIVE_FRACTION = 0.2
_MAX_HIDDEN_SECONDS = 2.0  # behind the background
_MAX_COVERED_SECONDS = 5.0  # behind another object
_MAX_EXTRAPOLATION_SECONDS = 0.3  # for which a hidden track is still reported
# A track that has hardly been seen apart from another is a part of the same object.
_MIN_MERGED_SECONDS = 0.3
_MAX_MERGED_RATIO = 5.0
_MAX_ENTRY_SECONDS = 1.0
_RESERVED_TRACK_COUNT = 192  # specks leave this many entries free, so that they cannot crowd out a large object


@inline_kernel
def _update_movement_time(track: Any, axes: np.ndarray, context: Any) -> None:
    """An object moves when its box grows beyond where it rested. Shrinking is how the model absorbs a still one."""
    tolerance = max(_MIN_MOVEMENT_PIXELS, _MOVEMENT_TOLERANCE * get_scale(axes))
    has_moved = False
    for axis_index in range(2):
        axis = axes[axis_index]
        low_shift = axis.mean[LOW] - axis.rest_edges[LOW]
        high_shift = axis.mean[HIGH] - axis.rest_edges[HIGH]
        has_moved |= low_shift < -tolerance or high_shift > tolerance
        # An object that leaves the frame has no leading edge.
        if axis.edges[LOW] <= 0:
            has_moved |= high_shift < -2 * tolerance
        elif axis.edges[HIGH] >= context.frame_size[axis_index]:
            has_moved |= low_shift > 2 * tolerance
        else:
            axis.rest_edges[LOW] += max(low_shift, 0.0)
            axis.rest_edges[HIGH] += min(high_shift, 0.0)
    if has_moved:
        track.movement_time = context.time
        for axis_index in range(2):
            for edge in range(2):
                axes[axis_index].rest_edges[edge] = axes[axis_index].mean[edge]


@inline_kernel
def _correct_box(track: Any, axes: np.ndarray, context: Any) -> None:
    scale = get_scale(axes)
    predicted_width = get_size(axes[X])
    predicted_height = get_size(axes[Y])
    is_whole = not track.is_merged
    for axis_index in range(2):
        axis = axes[axis_index]
        correct_axis(axis, track.is_merged, scale, context.frame_size[axis_index], context.time_step)
        is_whole &= axis.edges[LOW] > 0 and axis.edges[HIGH] < context.frame_size[axis_index]
        if track.blob_count == 1:
            axis.whole_size = get_size(axis)
        if not track.is_merged:
            axis.centroid_offset = axis.coordinate_sum / track.owned_area - get_center(axis)
    # Only growth that both axes agree on is a change of distance.
    x_growth = math.log(get_size(axes[X]) / predicted_width)
    y_growth = math.log(get_size(axes[Y]) / predicted_height)
    if is_whole and x_growth * y_growth > 0 and track.hit_count > 3:
        growth = x_growth if abs(x_growth) < abs(y_growth) else y_growth
        track.growth_rate += growth / max(_GROWTH_SECONDS, 2 * context.time_step)


@inline_kernel
def _touches_border(axes: np.ndarray, context: Any) -> bool:
    is_cut_off = False
    for axis_index in range(2):
        is_cut_off |= axes[axis_index].edges[LOW] <= 0 or axes[axis_index].edges[HIGH] >= context.frame_size[axis_index]
    return is_cut_off


@inline_kernel
def _record_detection(track: Any, axes: np.ndarray, context: Any) -> None:
    speed = math.hypot(axes[X].mean[VELOCITY], axes[Y].mean[VELOCITY])
    track.path_length += speed * (context.time - track.detection_time)
    track.hit_count += 1
    track.miss_count = 0
    track.detection_time = context.time
    track.is_entering &= _touches_border(axes, context)
    if not track.is_merged:
        track.isolated_seconds += context.time_step
    if not track.is_merged or track.owned_area > track.area:
        weight = max(1 - math.exp(-context.time_step / _AREA_SECONDS), 2 / (track.hit_count + 1))
        diagonal = math.hypot(axes[X].edges[HIGH] - axes[X].edges[LOW], axes[Y].edges[HIGH] - axes[Y].edges[LOW])
        track.area += weight * (track.owned_area - track.area)
        track.thickness += weight * (track.owned_area / diagonal - track.thickness)
    if not track.is_merged or track.exclusive_area > _MIN_EXCLUSIVE_FRACTION * track.area:
        track.distinct_time = context.time


@inline_kernel
def _update_track(track: Any, axes: np.ndarray, context: Any) -> None:
    track.growth_rate *= math.exp(-context.time_step / _GROWTH_DECAY_SECONDS)
    if track.blob_count:
        _correct_box(track, axes, context)
        _record_detection(track, axes, context)
        _update_movement_time(track, axes, context)
    else:
        track.miss_count += 1
    change = 1 - min(track.owned_area, track.previous_area) / max(track.owned_area, track.previous_area, 1.0)
    weight = max(1 - math.exp(-context.time_step / _IRREGULARITY_SECONDS), 1 / (track.hit_count + track.miss_count))
    track.irregularity += weight * (change - track.irregularity)
    track.previous_area = track.owned_area


@inline_kernel
def _start_track(track: Any, axes: np.ndarray, blob: Any, context: Any) -> None:
    width = blob.outer_right - blob.outer_left
    height = blob.bottom - blob.top
    track.id = track.miss_count = 0
    track.hit_count = 1
    track.start_time = track.detection_time = track.distinct_time = track.movement_time = context.time
    track.irregular_time = context.time - context.time_step
    track.area = track.owned_area = track.previous_area = blob.area
    track.thickness = blob.area / math.hypot(width, height)
    track.path_length = track.isolated_seconds = track.merged_seconds = track.growth_rate = track.irregularity = 0
    track.is_proven = track.is_object = track.is_merged = False
    initialize_axis(axes[X], blob.outer_left, blob.outer_right, math.sqrt(width * height), context.time_step)
    initialize_axis(axes[Y], blob.top, blob.bottom, math.sqrt(width * height), context.time_step)
    track.is_entering = _touches_border(axes, context)
    axes[X].centroid_offset = blob.x_sum / (2 * blob.area) - axes[X].origin
    axes[Y].centroid_offset = blob.y_sum / blob.area - axes[Y].origin


@inline_kernel
def _has_ended(track: Any, axes: np.ndarray, context: Any) -> bool:
    # A track survives without evidence for no longer than it has had evidence.
    lifetime = track.distinct_time - track.start_time
    if track.miss_count == 0:
        is_duplicate = track.merged_seconds > _MIN_MERGED_SECONDS + _MAX_MERGED_RATIO * track.isolated_seconds
        # A head, a foot and a shadow enter the frame as separate blobs.
        is_duplicate |= track.is_entering and track.merged_seconds > 0 and lifetime < _MAX_ENTRY_SECONDS
        return is_duplicate or context.time - track.distinct_time > min(lifetime, _MAX_COVERED_SECONDS)
    is_in_frame = (
        0 <= get_center(axes[X]) <= context.frame_size[X] and 0 <= get_center(axes[Y]) <= context.frame_size[Y]
    )
    if track.hit_count == 1 or not is_in_frame:
        return True
    timeout_seconds = _MAX_COVERED_SECONDS if track.is_proven and track.host_blob != NONE else _MAX_HIDDEN_SECONDS
    return track.miss_count > 1 and context.time - track.detection_time > min(lifetime, timeout_seconds)


@inline_kernel
def _get_pixel_range(axis: Any, is_isolated: bool, frame_size: float) -> tuple[int, int]:
    """Return the box's edges as integers within the frame: the measured ones, unless a part of it is hidden."""
    low = axis.mean[LOW]
    high = axis.mean[HIGH]
    if is_isolated and not axis.is_occluded:
        low = axis.edges[LOW]
        high = axis.edges[HIGH]
    low_pixel = int(min(max(low + 0.5, 0.0), frame_size - 1))
    return low_pixel, int(min(max(high + 0.5, low_pixel + 1.0), frame_size))


@inline_kernel
def _fill_report(report: Any, track: Any, axes: np.ndarray, context: Any) -> None:
    is_isolated = track.miss_count == 0 and not track.is_merged
    left, right = _get_pixel_range(axes[X], is_isolated, context.frame_size[X])
    top, bottom = _get_pixel_range(axes[Y], is_isolated, context.frame_size[Y])
    report.id = track.id
    report.box.x = left
    report.box.y = top
    report.box.width = right - left
    report.box.height = bottom - top
    report.area = track.owned_area if is_isolated else max(track.area, 1.0)
    report.centroid.x = min(max(get_center(axes[X]) + axes[X].centroid_offset, left), right - 1)
    report.centroid.y = min(max(get_center(axes[Y]) + axes[Y].centroid_offset, top), bottom - 1)
    report.velocity.x = axes[X].mean[VELOCITY]
    report.velocity.y = axes[Y].mean[VELOCITY]
    report.origin.x = axes[X].origin
    report.origin.y = axes[Y].origin
    report.start_time = track.start_time
    report.stationary_seconds = context.time - track.movement_time
    report.visible = track.miss_count == 0


@inline_kernel
def update_tracks(
    context: Any,
    tracks: np.ndarray,
    all_axes: np.ndarray,
    blobs: np.ndarray,
    links: np.ndarray,
    runs: np.ndarray,
    clutter_map: np.ndarray,
    indices: np.ndarray,
    reports: np.ndarray,
) -> None:
    """Finish a frame after the one-to-one matching, and fill `reports`.

    The arrays of tracks have room for a new track from each blob, up to `MAX_TRACK_COUNT`.
    `indices` is scratch space, and then holds the ids of the ended tracks.
    """
    decay_clutter(clutter_map, context.time_step)
    link_merges_and_fragments(context, tracks, all_axes, blobs, links)
    measure_tracks(context, tracks, all_axes, blobs, links, runs, indices)

    track_count = ended_count = np.int64(0)
    for index in range(context.track_count):
        track = tracks[index]
        axes = all_axes[index]
        _update_track(track, axes, context)
        if not _has_ended(track, axes, context):
            tracks[track_count] = track
            all_axes[track_count, X] = axes[X]
            all_axes[track_count, Y] = axes[Y]
            track_count += 1
            continue
        if not track.is_merged:
            record_ended_track(clutter_map, track, axes, context)
        if track.id:
            indices[ended_count] = track.id
            ended_count += 1

    for index in range(len(blobs)):
        area = np.float64(blobs[index].area)
        capacity = MAX_TRACK_COUNT - _RESERVED_TRACK_COUNT if is_small_area(area, context) else MAX_TRACK_COUNT
        if not links[index].is_tracked and area >= context.min_area and track_count < capacity:
            _start_track(tracks[track_count], all_axes[track_count], blobs[index], context)
            track_count += 1
    context.track_count = track_count
    context.ended_count = ended_count
    context.typical_area = compute_typical_area(tracks, context)

    report_count = 0
    for index in range(track_count):
        track = tracks[index]
        if track.miss_count == 0:
            track.is_object = is_reported = classify_track(clutter_map, track, all_axes[index], context)
        else:
            is_reported = track.is_proven and context.time - track.detection_time <= _MAX_EXTRAPOLATION_SECONDS
        if is_reported:
            if not track.id:
                context.last_id += 1
                track.id = context.last_id
            _fill_report(reports[report_count], track, all_axes[index], context)
            report_count += 1
    context.report_count = report_count
