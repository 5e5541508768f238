"""Each track's part of the foreground: the extent of its pixels, and which edges of that extent are visible."""

from typing import Any

import numpy as np

from bgmix.motion.kernels import inline_kernel
from bgmix.motion.tracking.box_filter import get_center, get_size
from bgmix.motion.tracking.records import HIGH, LOW, NONE, X, Y

_MAX_TRACKS_PER_BLOB = 32
_MIN_MEMBER_AREA_FRACTION = 0.2
_REST_SECONDS = 1.0
_SEGMENTS_PER_WIDTH = 8
_MAX_SEGMENTS_PER_SCALE = 48  # of the blob; it bounds the work on a blob with very narrow members


@inline_kernel
def _extend_edges(axis: Any, low: float, high: float, is_visible: bool) -> None:
    if low < axis.edges[LOW]:
        axis.edges[LOW] = low
        axis.is_edge_visible[LOW] = is_visible
    if high > axis.edges[HIGH]:
        axis.edges[HIGH] = high
        axis.is_edge_visible[HIGH] = is_visible


@inline_kernel
def _extend_bounds(axes: np.ndarray, blob: Any) -> None:
    axes[X].bounds[LOW] = min(axes[X].bounds[LOW], blob.outer_left)
    axes[X].bounds[HIGH] = max(axes[X].bounds[HIGH], blob.outer_right)
    axes[Y].bounds[LOW] = min(axes[Y].bounds[LOW], blob.top)
    axes[Y].bounds[HIGH] = max(axes[Y].bounds[HIGH], blob.bottom)


@inline_kernel
def _compute_box_distance(axes: np.ndarray, x: float, y: float) -> float:
    """Return 0 at the center of the box and 1 on its edges; outside it, 1 plus the distance in pixels."""
    x_offset = abs(x - get_center(axes[X]))
    y_offset = abs(y - get_center(axes[Y]))
    half_width = get_size(axes[X]) / 2
    half_height = get_size(axes[Y]) / 2
    if x_offset < half_width and y_offset < half_height:
        return max(x_offset / half_width, y_offset / half_height)
    return 1 + max(x_offset - half_width, y_offset - half_height)


@inline_kernel
def _divide_blob(tracks: np.ndarray, all_axes: np.ndarray, members: np.ndarray, blob: Any, runs: np.ndarray) -> None:
    """Give each short segment of the blob's runs to the nearest of the tracks `members`."""
    min_width = np.inf
    for member in members:
        min_width = min(min_width, get_size(all_axes[member, X]))
    segment_length = max(2, int(min_width / _SEGMENTS_PER_WIDTH), int(np.sqrt(blob.area) / _MAX_SEGMENTS_PER_SCALE))
    run_index = blob.first_run
    while run_index != NONE:
        run = runs[run_index]
        run_index = run.next_run
        # One row in each `segment_length` stands for the others. The first and last rows are needed for their edges.
        is_end_row = run.y == blob.top or run.y + 1 == blob.bottom
        row_count = segment_length if run.y % segment_length == 0 else is_end_row
        if not row_count:
            continue
        run_stop = min(run.stop, blob.right)
        for start in range(max(run.start, blob.left), run_stop, segment_length):
            stop = min(start + segment_length, run_stop)
            nearest = members[0]
            min_distance = np.inf
            cover_count = 0
            for member in members:
                distance = _compute_box_distance(all_axes[member], (start + stop) / 2, run.y + 0.5)
                cover_count += distance < 1
                if distance < min_distance:
                    min_distance = distance
                    nearest = member
            is_exclusive = cover_count <= 1
            tracks[nearest].owned_area += row_count * (stop - start)
            tracks[nearest].exclusive_area += is_exclusive * row_count * (stop - start)
            is_side_visible = is_exclusive and (start == run.start or stop == run.stop)
            is_side_visible |= start == blob.left or stop == blob.right
            _extend_edges(all_axes[nearest, X], start, stop, is_side_visible)
            is_end_visible = is_exclusive or is_end_row
            _extend_edges(all_axes[nearest, Y], run.y, run.y + 1, is_end_visible)


@inline_kernel
def _collect_members(context: Any, tracks: np.ndarray, blob: Any, link: Any, members: np.ndarray) -> int:
    """Fill `members` with the tracks that share the blob, and return their number.

    A track that is far smaller than another of them, or than the blob, is left out and so counts as hidden: it could
    otherwise follow any bump of the moving outline. An outline that is at rest does not mislead a proven track.
    """
    count = 0
    if link.owner != NONE:
        members[0] = link.owner
        count = 1
    guest = link.first_guest
    while guest != NONE:
        members[count] = guest
        count += 1
        guest = tracks[guest].next_guest
    max_area = blob.area / 2
    moving_area = np.float64(blob.area)
    for member in members[:count]:
        max_area = max(max_area, tracks[member].area)
        if context.time - tracks[member].movement_time > _REST_SECONDS:
            moving_area -= tracks[member].area
    member_count = 0
    for member in members[:count]:
        reference_area = min(max_area, moving_area) if tracks[member].is_proven else max_area
        if tracks[member].area >= _MIN_MEMBER_AREA_FRACTION * reference_area and member_count < _MAX_TRACKS_PER_BLOB:
            members[member_count] = member
            member_count += 1
    return member_count


@inline_kernel
def _clear_measurement(track: Any, axes: np.ndarray) -> None:
    track.owned_area = track.exclusive_area = track.blob_count = 0
    track.is_merged = False
    for axis_index in range(2):
        axis = axes[axis_index]
        axis.edges[LOW] = axis.bounds[LOW] = np.inf
        axis.edges[HIGH] = axis.bounds[HIGH] = -np.inf
        axis.is_edge_visible[LOW] = axis.is_edge_visible[HIGH] = False
        axis.coordinate_sum = 0


@inline_kernel
def measure_tracks(
    context: Any,
    tracks: np.ndarray,
    all_axes: np.ndarray,
    blobs: np.ndarray,
    links: np.ndarray,
    runs: np.ndarray,
    members: np.ndarray,
) -> None:
    """Fill each track's measurement, and each link's `is_tracked`. `members` is scratch space."""
    for index in range(context.track_count):
        _clear_measurement(tracks[index], all_axes[index])
    for index in range(len(blobs)):
        blob = blobs[index]
        member_count = _collect_members(context, tracks, blob, links[index], members)
        links[index].is_tracked = member_count > 0
        dominant = members[0]
        max_evidence = -1.0
        for member in members[:member_count]:
            track = tracks[member]
            track.blob_count += 1
            track.is_merged |= member_count > 1
            _extend_bounds(all_axes[member], blob)
            if track.isolated_seconds * track.area > max_evidence:
                max_evidence = track.isolated_seconds * track.area
                dominant = member
        if member_count > 1:
            for member in members[:member_count]:
                if member != dominant:
                    tracks[member].merged_seconds += context.time_step
            _divide_blob(tracks, all_axes, members[:member_count], blob, runs)
        elif member_count == 1:
            tracks[dominant].owned_area += blob.area
            tracks[dominant].exclusive_area += blob.area
            axes = all_axes[dominant]
            _extend_edges(axes[X], blob.outer_left, blob.outer_right, np.bool_(True))
            _extend_edges(axes[Y], blob.top, blob.bottom, np.bool_(True))
            axes[X].coordinate_sum += blob.x_sum / 2
            axes[Y].coordinate_sum += blob.y_sum
