"""`Tracker`: the Python interface to the tracking kernels."""

import math
import numbers
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bgmix.errors import InputError, SettingsError
from bgmix.motion.blobs import Box, Labeler, Labeling, create_tuple
from bgmix.motion.kernels import run_kernel
from bgmix.motion.tracking.association import solve_assignment
from bgmix.motion.tracking.confirmation import CLUTTER_MAP_SHAPE
from bgmix.motion.tracking.records import (
    AXIS,
    CANDIDATE,
    CONTEXT,
    LINK,
    MAX_BLOB_COUNT,
    MAX_CANDIDATES_PER_TRACK,
    MAX_TRACK_COUNT,
    PART,
    REPORT,
    TRACK,
)
from bgmix.motion.tracking.step import DONE, NEEDS_PARTS, NEEDS_SOLVER, advance_tracks

_INITIAL_CAPACITY = 64
_MIN_TIME_STEP = 1e-4
_MAX_TIME_STEP = 2.0  # a longer interval is predicted as this one, so that an outage does not fling tracks away


class Track(NamedTuple):
    """One object in one frame."""

    id: int
    """From 1, in order of confirmation. It is never reused."""
    box: Box
    """The object's own box, even where its blob has merged with another's or is partly hidden."""
    centroid: tuple[float, float]
    """The mean x and y of its pixels."""
    area: int
    """The number of its pixels; the recent mean while it is merged or hidden."""
    velocity: tuple[float, float]
    """In pixels per second."""
    visible: bool
    """False while it is hidden, and `box` is a prediction."""
    stationary_seconds: float
    """The time since it last moved."""
    start_time: float
    """When it was first detected, which precedes its first report."""
    origin: tuple[float, float]
    """The center of its box at `start_time`."""


class _TrackArrays(NamedTuple):
    tracks: np.ndarray
    axes: np.ndarray
    candidates: np.ndarray
    indices: np.ndarray
    reports: np.ndarray


class Tracker:
    """Follows the objects in a sequence of masks that come at `fps` frames per second.

    Blobs of fewer than `min_area` pixels start no track.
    """

    def __init__(self, fps: float = 25, *, min_area: float = 4) -> None:
        if not (_is_finite_number(fps) and fps > 0):
            raise SettingsError(f"fps must be a positive number; got {fps!r}")
        if not (_is_finite_number(min_area) and min_area >= 0):
            raise SettingsError(f"min_area must be a number of pixels, at least 0; got {min_area!r}")
        self.confirmed_ids = range(1, 1)
        """The ids that the latest update reported for the first time."""
        self.ended_ids: list[int] = []
        """The ids that the latest update ended. They will not be reported again."""
        self._frame_duration = 1 / float(fps)
        self._time: float | None = None
        self._frame_size = (0, 0)
        self._labeler = Labeler()
        self._contexts = np.zeros(1, CONTEXT)
        self._track_arrays = _allocate_tracks(_INITIAL_CAPACITY)
        self._part_arrays = _allocate_parts(_INITIAL_CAPACITY)
        self._profiles = np.zeros((2, 0), np.int32)
        self._clutter_map = np.zeros(CLUTTER_MAP_SHAPE)
        self._contexts["min_area"] = max(float(min_area), 1)

    def update(self, mask: ArrayLike, time: float | None = None) -> list[Track]:
        """Return the objects in the next HxW `mask`, in order of `id`. Any value but 0 and 127 is foreground.

        `time` is the frame's time in seconds; give it if the frames are not evenly spaced.
        """
        if time is None:
            time = 0.0 if self._time is None else self._time + self._frame_duration
        elif not _is_finite_number(time):
            raise InputError(f"time must be a finite number of seconds; got {time!r}")
        return self.update_from_labeling(self._labeler.label_mask(mask), float(time))

    def update_from_labeling(self, labeling: Labeling, time: float) -> list[Track]:
        """As `update`, for a mask whose components are already labeled."""
        frame_size = labeling.width, labeling.height
        if self._time is None or time < self._time or frame_size != self._frame_size:
            self.ended_ids = self._begin_video(frame_size, time)
            time_step = self._frame_duration
        else:
            self.ended_ids = []
            time_step = time - self._time
        self._time = time
        time_step = min(max(time_step, _MIN_TIME_STEP), _MAX_TIME_STEP)
        components = _select_largest(labeling.components)
        status = DONE
        while True:
            run_kernel(
                advance_tracks,
                status == NEEDS_SOLVER,
                float(time),
                float(time_step),
                components,
                labeling.runs,
                self._contexts,
                self._clutter_map,
                self._profiles,
                self._track_arrays,
                self._part_arrays,
            )
            status, report_count, ended_count, last_id = self._contexts.item()[:4]
            if status == DONE:
                break
            self._assist_kernel(status)
        self.confirmed_ids = range(self.confirmed_ids.stop, last_id + 1)
        if ended_count:
            self.ended_ids += self._track_arrays.indices[:ended_count].tolist()
        rows = self._track_arrays.reports[:report_count].tolist()
        return sorted([create_tuple(Track, (row[0], create_tuple(Box, row[1]), *row[2:])) for row in rows])

    def end_all_tracks(self) -> list[int]:
        """End every track, and return their ids."""
        context = self._contexts[0]
        ids = self._track_arrays.tracks["id"][: context["track_count"]]
        context["track_count"] = 0
        return ids[ids > 0].tolist()

    def _assist_kernel(self, status: int) -> None:
        """Do what `advance_tracks` has stopped for."""
        context = self._contexts[0]
        track_count, blob_count = context["track_count"], context["blob_count"]
        arrays = self._track_arrays
        if status == NEEDS_SOLVER:
            candidates = arrays.candidates[: context["candidate_count"]]
            arrays.tracks["matched_blob"][:track_count] = solve_assignment(candidates, track_count, blob_count)
        elif status == NEEDS_PARTS:
            self._part_arrays = _allocate_parts(4 * len(self._part_arrays[0]))
        else:
            self._track_arrays = _allocate_tracks(min(2 * (track_count + blob_count), MAX_TRACK_COUNT))
            self._track_arrays.tracks[:track_count] = arrays.tracks[:track_count]
            self._track_arrays.axes[:track_count] = arrays.axes[:track_count]

    def _begin_video(self, frame_size: tuple[int, int], time: float) -> list[int]:
        """Start afresh, as a new frame size or an earlier time requires. Return the ids that this ends."""
        self._clutter_map[:] = 0
        self._profiles = np.zeros((2, frame_size[0] + 1), np.int32)
        self._contexts["frame_size"] = self._frame_size = frame_size
        self._contexts["first_time"] = time
        return self.end_all_tracks()


def _allocate_tracks(capacity: int) -> _TrackArrays:
    return _TrackArrays(
        np.zeros(capacity, TRACK),
        np.zeros((capacity, 2), AXIS),
        np.zeros(capacity * MAX_CANDIDATES_PER_TRACK, CANDIDATE),
        np.zeros(capacity, np.int64),
        np.zeros(capacity, REPORT),
    )


def _allocate_parts(capacity: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(capacity, PART), np.zeros(capacity, LINK)


def _is_finite_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _select_largest(components: np.ndarray) -> np.ndarray:
    """Return at most `MAX_BLOB_COUNT` components, in their original order."""
    if len(components) <= MAX_BLOB_COUNT:
        return components
    return components[np.sort(np.argpartition(components["area"], -MAX_BLOB_COUNT)[-MAX_BLOB_COUNT:])]
