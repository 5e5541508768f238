"""Line crossings, zone visits and the heatmap, from tracks. An object's position is the center of its box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bgmix.motion.blobs import Box

if TYPE_CHECKING:
    from bgmix.motion.tracking import Track

type Point = tuple[float, float]


class LineCount(NamedTuple):
    """The crossings of one line so far. Forward is to the right of someone who walks from `start` to `end`."""

    name: str
    start: Point
    end: Point
    forward: int = 0
    backward: int = 0


class ZoneCount(NamedTuple):
    """The visits to one zone so far."""

    name: str
    box: Box
    mask: np.ndarray
    """A boolean image of the size of `box`, true inside the zone."""
    entries: int = 0
    dwell_seconds: float = 0.0
    """The sum over all objects of their time inside."""


class Counts(NamedTuple):
    """An immutable snapshot of all counters."""

    lines: tuple[LineCount, ...] = ()
    zones: tuple[ZoneCount, ...] = ()

    def as_json(self) -> dict[str, dict[str, dict[str, float]]]:
        """Return the `lines` and `zones` of the JSON result. The keys are a released interface."""
        return {
            "lines": {line.name: {"forward": line.forward, "backward": line.backward} for line in self.lines},
            "zones": {
                zone.name: {"entries": zone.entries, "dwell_seconds": round(zone.dwell_seconds, 3)}
                for zone in self.zones
            },
        }


@dataclass(slots=True)
class _LineState:
    """One track's relation to a line. The forward side is where forward crossings end."""

    center: Point
    is_on_forward_side: bool
    was_on_forward_side: bool
    """The side on which it was last counted, or first seen."""
    has_crossed_segment: bool = False
    """Whether its latest change of side was between the line's end points."""


class LineCounter:
    """Counts crossings with hysteresis: the whole box must clear the line, or the track must end beyond it."""

    def __init__(self, name: str, start: Point, end: Point) -> None:
        self.count = LineCount(name, start, end)
        self._length = math.dist(start, end)
        self._direction = (end[0] - start[0]) / self._length, (end[1] - start[1]) / self._length
        self._states: dict[int, _LineState] = {}

    def update(self, tracks: Sequence[Track]) -> None:
        start_x, start_y = self.count.start
        direction_x, direction_y = self._direction
        for track in tracks:
            x, y, width, height = track.box
            center = x + width / 2, y + height / 2
            distance = (center[1] - start_y) * direction_x - (center[0] - start_x) * direction_y
            state = self._states.get(track.id)
            if state is None:
                is_on_forward_side = self._project_point(track.origin)[1] > 0
                state = self._states[track.id] = _LineState(track.origin, is_on_forward_side, is_on_forward_side)
            if state.is_on_forward_side != (distance > 0):
                state.is_on_forward_side = distance > 0
                state.has_crossed_segment = self._crosses_segment(state.center, center)
            state.center = center
            is_pending = state.is_on_forward_side != state.was_on_forward_side
            if is_pending and 2 * abs(distance) >= abs(direction_y) * width + abs(direction_x) * height:
                self._commit_side(state)

    def end_track(self, track_id: int) -> None:
        if state := self._states.pop(track_id, None):
            self._commit_side(state)

    def _project_point(self, point: Point) -> tuple[float, float]:
        """Return the position of `point` along the line, and its signed distance from it."""
        x = point[0] - self.count.start[0]
        y = point[1] - self.count.start[1]
        direction_x, direction_y = self._direction
        return x * direction_x + y * direction_y, y * direction_x - x * direction_y

    def _crosses_segment(self, first: Point, second: Point) -> bool:
        """Return whether the path between two points on opposite sides passes between the line's end points."""
        first_position, first_distance = self._project_point(first)
        second_position, second_distance = self._project_point(second)
        fraction = first_distance / (first_distance - second_distance)
        return 0 <= first_position + fraction * (second_position - first_position) <= self._length

    def _commit_side(self, state: _LineState) -> None:
        if state.is_on_forward_side == state.was_on_forward_side:
            return
        state.was_on_forward_side = state.is_on_forward_side
        if not state.has_crossed_segment:
            return
        if state.is_on_forward_side:
            self.count = self.count._replace(forward=self.count.forward + 1)
        else:
            self.count = self.count._replace(backward=self.count.backward + 1)


class ZoneCounter:
    """Counts entries with hysteresis: a visit begins when the center is inside, and ends when the box is outside."""

    def __init__(self, name: str, is_inside: np.ndarray) -> None:
        """`is_inside` is a boolean image of the frame's size, with at least one true pixel."""
        left, right = np.flatnonzero(is_inside.any(axis=0))[[0, -1]].tolist()
        top, bottom = np.flatnonzero(is_inside.any(axis=1))[[0, -1]].tolist()
        box = Box(left, top, right - left + 1, bottom - top + 1)
        self.count = ZoneCount(name, box, box.crop(is_inside).copy())
        self._visitor_ids: set[int] = set()
        # By track: the end of the frame in which it was last reported, or None if it was outside.
        self._inside_times: dict[int, float | None] = {}

    def update(self, tracks: Sequence[Track], time: float, frame_duration: float) -> None:
        name, box, mask, entries, dwell_seconds = self.count
        for track in tracks:
            x, y, width, height = track.box
            if self._contains_point(x + width / 2, y + height / 2):
                # Time in which the track was hidden or unconfirmed counts if it was inside at both ends.
                if track.id not in self._inside_times:
                    self._inside_times[track.id] = track.start_time if self._contains_point(*track.origin) else None
                inside_time = self._inside_times[track.id]
                dwell_seconds += time + frame_duration - (time if inside_time is None else inside_time)
                self._inside_times[track.id] = time + frame_duration
                if track.id not in self._visitor_ids:
                    self._visitor_ids.add(track.id)
                    entries += 1
            else:
                self._inside_times[track.id] = None
                if track.id in self._visitor_ids and not self._intersects_box(track.box):
                    self._visitor_ids.remove(track.id)
        self.count = ZoneCount(name, box, mask, entries, dwell_seconds)

    def end_track(self, track_id: int) -> None:
        self._visitor_ids.discard(track_id)
        self._inside_times.pop(track_id, None)

    def _contains_point(self, x: float, y: float) -> bool:
        left, top, width, height = self.count.box
        is_in_box = left <= x < left + width and top <= y < top + height
        return is_in_box and self.count.mask.item(int(y) - top, int(x) - left)

    def _intersects_box(self, box: Box) -> bool:
        x = box.x - self.count.box.x
        y = box.y - self.count.box.y
        return bool(self.count.mask[max(y, 0) : max(y + box.height, 0), max(x, 0) : max(x + box.width, 0)].any())


class Heatmap:
    """The time for which objects' boxes covered each pixel.

    It is stored as a 2-D difference array, so adding a box changes four values whatever its size.
    """

    def __init__(self, width: int, height: int) -> None:
        self._differences = np.zeros((height + 1, width + 1))

    def update(self, tracks: Sequence[Track], frame_duration: float) -> None:
        for track in tracks:
            x, y, width, height = track.box
            self._differences[y, x] += frame_duration
            self._differences[y, x + width] -= frame_duration
            self._differences[y + height, x] -= frame_duration
            self._differences[y + height, x + width] += frame_duration

    def compute_seconds(self) -> np.ndarray:
        """Return a float32 HxW image of seconds."""
        seconds = self._differences.cumsum(axis=0).cumsum(axis=1)[:-1, :-1]
        return seconds.round(6).clip(0).astype(np.float32)  # rounding removes the residue of cancellation
