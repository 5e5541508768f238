"""Which tracks are objects, and which are clutter: rain, snow, insects, webs and noise.

As in a radar's constant false alarm rate detector, a clutter map records where, and at what thickness, tracks have
recently failed to behave like objects. A track that resembles them needs more evidence than one in a quiet scene.
"""

import math
from typing import Any

import numpy as np

from bgmix.motion.kernels import inline_kernel
from bgmix.motion.tracking.box_filter import get_center, get_size
from bgmix.motion.tracking.records import HIGH, LOW, X, Y

_GRID_SIZE = 4
_THICKNESS_CLASS_COUNT = 20  # half an octave each
_ANY_AREA, _LARGE_AREA = 0, 1  # the layers of the map
CLUTTER_MAP_SHAPE = 2, _GRID_SIZE, _GRID_SIZE, _THICKNESS_CLASS_COUNT
_CLUTTER_MEMORY_SECONDS = 15.0
_MIN_CLUTTER_COUNT = 3.0
_THIN_CLUTTER_PER_SECOND = 10.0

# The evidence that confirms a track, from a quiet scene to one that is full of similar clutter.
_MIN_HIT_COUNT = 3
_MIN_SECONDS = 0.3  # suffices at a frame rate so low that it is fewer than `_MIN_HIT_COUNT` frames
_SUSPECT_SECONDS = 0.6
_PROOF_SECONDS = 1.5
_LINGER_SECONDS = 4.0

_MAX_SPEED = 12.0  # in square roots of the area, per second
_MAX_ELONGATION = 14.0  # the squared diagonal over the area; a person has about 6
_MAX_ELONGATION_IN_CLUTTER = 8.0
_MAX_IRREGULARITY = 0.25
_ERRATIC_IRREGULARITY = 0.4
_MIN_STRAIGHTNESS = 0.7  # the displacement over the path length
_SMALL_AREA_FRACTION = 0.0005
_SPECK_AREA_RATIO = 3.0
_MIN_RELATIVE_AREA = 0.05
_MOVING_SECONDS = 1.0  # a track that has moved this recently counts toward the typical area


@inline_kernel
def is_small_area(area: float, context: Any) -> bool:
    return area < _SMALL_AREA_FRACTION * context.frame_size[X] * context.frame_size[Y]


@inline_kernel
def _get_cell(coordinate: float, frame_size: float) -> int:
    return int(min(max(coordinate / frame_size * _GRID_SIZE, 0.0), _GRID_SIZE - 1.0))


@inline_kernel
def _get_thickness_class(track: Any) -> int:
    return int(min(2 * math.log2(max(track.thickness, 1.0)), _THICKNESS_CLASS_COUNT - 1.0))


@inline_kernel
def _is_fast(track: Any) -> bool:
    return track.path_length > _MAX_SPEED * math.sqrt(track.area) * (track.detection_time - track.start_time)


@inline_kernel
def _compute_elongation(track: Any, axes: np.ndarray) -> float:
    if track.is_merged:
        return math.hypot(get_size(axes[X]), get_size(axes[Y])) / track.thickness
    diagonal = math.hypot(axes[X].edges[HIGH] - axes[X].edges[LOW], axes[Y].edges[HIGH] - axes[Y].edges[LOW])
    return diagonal**2 / max(track.owned_area, track.area)


@inline_kernel
def compute_typical_area(tracks: np.ndarray, context: Any) -> float:
    """Return the mean area of the moving tracks, weighted by area so that specks hardly lower it."""
    area_sum = square_sum = 0.0
    for index in range(context.track_count):
        if context.time - tracks[index].movement_time <= _MOVING_SECONDS:
            area_sum += tracks[index].area
            square_sum += tracks[index].area ** 2
    return square_sum / max(area_sum, 1.0)


@inline_kernel
def decay_clutter(clutter_map: np.ndarray, time_step: float) -> None:
    factor = math.exp(-time_step / _CLUTTER_MEMORY_SECONDS)
    for index in range(clutter_map.size):
        clutter_map.flat[index] = factor * clutter_map.flat[index] + 1e-12  # the offset avoids slow subnormal numbers


@inline_kernel
def _add_clutter(
    clutter_map: np.ndarray, count: float, margin: int, track: Any, axes: np.ndarray, context: Any
) -> None:
    """Add `count` to the cells that the track has passed through, and to `margin` cells around them."""
    first_column = _get_cell(min(axes[X].origin, axes[X].mean[LOW]), context.frame_size[X])
    last_column = _get_cell(max(axes[X].origin, axes[X].mean[HIGH]), context.frame_size[X])
    first_row = _get_cell(min(axes[Y].origin, axes[Y].mean[LOW]), context.frame_size[Y])
    last_row = _get_cell(max(axes[Y].origin, axes[Y].mean[HIGH]), context.frame_size[Y])
    thickness_class = _get_thickness_class(track)
    large_count = 0.0 if is_small_area(track.area, context) else count
    for row in range(max(first_row - margin, 0), min(last_row + margin + 1, _GRID_SIZE)):
        for column in range(max(first_column - margin, 0), min(last_column + margin + 1, _GRID_SIZE)):
            clutter_map[_ANY_AREA, row, column, thickness_class] += count
            clutter_map[_LARGE_AREA, row, column, thickness_class] += large_count


@inline_kernel
def record_ended_track(clutter_map: np.ndarray, track: Any, axes: np.ndarray, context: Any) -> None:
    """Count the track as clutter, unless it behaved like an object."""
    duration = track.detection_time - track.start_time + context.time_step
    was_object = track.is_object and duration >= _MIN_SECONDS and not _is_fast(track)
    if not (track.is_proven or was_object):
        _add_clutter(clutter_map, 1.0, np.int64(0), track, axes, context)


@inline_kernel
def _find_clutter(clutter_map: np.ndarray, track: Any, axes: np.ndarray, context: Any) -> tuple[bool, bool]:
    """Return whether the track's cell has clutter about as thick as the track, and large clutter a quarter as thick."""
    row = _get_cell(get_center(axes[Y]), context.frame_size[Y])
    column = _get_cell(get_center(axes[X]), context.frame_size[X])
    own_class = _get_thickness_class(track)
    # Specks cast no doubt on a large track, but they do on one that is hardly larger than they are.
    layer = _ANY_AREA if is_small_area(track.area / _SPECK_AREA_RATIO, context) else _LARGE_AREA
    similar_count = large_count = 0.0
    for thickness_class in range(max(own_class - 4, 0), _THICKNESS_CLASS_COUNT):
        large_count += clutter_map[layer, row, column, thickness_class]
        if thickness_class >= own_class - 1:
            similar_count += clutter_map[_ANY_AREA, row, column, thickness_class]
    return similar_count >= _MIN_CLUTTER_COUNT, large_count >= _MIN_CLUTTER_COUNT


@inline_kernel
def _restart_history(track: Any, axes: np.ndarray, context: Any) -> None:
    """Forget how the track has wandered, so that an object that takes it over in passing can be proven."""
    track.start_time = track.distinct_time = context.time
    track.path_length = 0
    for axis_index in range(2):
        axes[axis_index].origin = get_center(axes[axis_index])


@inline_kernel
def _measure_travel(track: Any, axes: np.ndarray, is_compact: bool) -> tuple[bool, bool]:
    """Return whether the track's path is straight, and whether it is also long for the track's size."""
    displacement = math.hypot(get_center(axes[X]) - axes[X].origin, get_center(axes[Y]) - axes[Y].origin)
    diagonal = math.hypot(get_size(axes[X]), get_size(axes[Y]))
    is_straight = displacement >= _MIN_STRAIGHTNESS * track.path_length
    min_displacement = diagonal / 2 if is_compact else 1.5 * diagonal
    return is_straight, is_straight and displacement >= min_displacement and track.hit_count >= _MIN_HIT_COUNT


@inline_kernel
def _confirm_without_clutter(track: Any, is_straight: bool, has_traveled: bool, context: Any) -> bool:
    duration = context.time - track.start_time + context.time_step
    if track.is_object or track.start_time == context.first_time:
        return True
    if _is_fast(track):
        return duration >= _SUSPECT_SECONDS and is_straight
    if is_small_area(track.area, context) and not has_traveled:
        return duration >= _PROOF_SECONDS and track.hit_count >= _MIN_HIT_COUNT
    return track.hit_count >= _MIN_HIT_COUNT or duration >= _MIN_SECONDS


@inline_kernel
def classify_track(clutter_map: np.ndarray, track: Any, axes: np.ndarray, context: Any) -> bool:
    """Return whether a track that was detected in this frame is an object."""
    duration = context.time - track.start_time + context.time_step
    has_similar_clutter, has_large_clutter = _find_clutter(clutter_map, track, axes, context)
    is_thin = _compute_elongation(track, axes) > _MAX_ELONGATION
    is_elongated = track.area / track.thickness**2 > _MAX_ELONGATION_IN_CLUTTER
    is_compact = not (is_thin or (is_elongated and (has_similar_clutter or has_large_clutter)))
    is_steady = track.irregularity < _MAX_IRREGULARITY
    is_erratic = track.irregularity > _ERRATIC_IRREGULARITY
    is_regular = is_compact and is_steady
    if not is_regular:
        track.irregular_time = context.time
    is_straight, has_traveled = _measure_travel(track, axes, is_compact)

    track.is_proven |= duration >= _PROOF_SECONDS and has_traveled and is_steady
    if has_similar_clutter and is_thin and is_erratic:
        track.is_proven = False  # it has stayed behind on a strand that its object passed
    if track.is_proven:
        return True
    if not (track.id or is_straight) and track.irregular_time - track.start_time > _PROOF_SECONDS:
        _restart_history(track, axes, context)
        return False
    if is_thin or (is_elongated and is_erratic and duration >= _MIN_SECONDS):
        # A strand can last for hours, so it is recorded without waiting for its end. It also reaches beyond
        # the part of it that shows.
        count = min(_THIN_CLUTTER_PER_SECOND * context.time_step, 1.0)
        _add_clutter(clutter_map, count, np.int64(1), track, axes, context)
        return False
    is_established = track.is_object and duration >= _LINGER_SECONDS
    if track.area < _MIN_RELATIVE_AREA * context.typical_area and not (has_traveled or is_established):
        return False  # beside far larger objects, a speck that stays in place is their reflection or shadow
    has_lingered = is_established or context.time - track.irregular_time >= _LINGER_SECONDS
    if has_lingered and is_regular and track.hit_count >= 2 * _MIN_HIT_COUNT:
        return True
    if has_similar_clutter:
        return False
    if has_large_clutter:
        return is_regular and duration >= (_SUSPECT_SECONDS if has_traveled else _PROOF_SECONDS)
    return _confirm_without_clutter(track, is_straight, has_traveled, context)
