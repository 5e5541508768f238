"""Temporal segmentation of frames into events."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Protocol

from bgmix.motion.blobs import Box
from bgmix.settings.events import EventSettings

type EventKind = Literal["motion", "scene_change"]

_TOLERANCE_SECONDS = 1e-3  # timestamps are rounded
_FLICKER_SECONDS = 0.3
# An object is confirmed some time after it appears; its event starts at most this long before the confirmation.
_MAX_BACKDATE_SECONDS = 2.0


class Detection(Protocol):
    """A `Blob` or a `Track`."""

    @property
    def box(self) -> Box: ...
    @property
    def area(self) -> int: ...


@dataclass(slots=True, eq=False)
class Event:
    """An interval of motion, or of a changed scene. Times are seconds of the video, without padding.

    Its fields are updated while it is `ongoing`.
    """

    number: int
    start: float
    end: float
    peak_time: float
    peak_size: float
    """The fraction of the frame that its objects covered at `peak_time`; 1 for a scene change."""
    box: Box
    """The bounding box of those objects; the whole frame for a scene change."""
    clock: float | None = None
    """When it started, as `time.time()`; None unless the source is live."""
    ongoing: bool = True
    clip: str | None = None
    thumbnail: str | None = None
    kind: EventKind = "motion"
    """`"scene_change"` if the camera was covered, blinded or moved."""

    @property
    def duration(self) -> float:
        return self.end - self.start

    def as_json(self) -> dict[str, Any]:
        """Return the event as logs and hooks get it. The keys are a released interface."""
        return {
            "event": self.number,
            "start": round(self.start, 3),
            "end": round(self.end, 3),
            "duration": round(self.duration, 3),
            "peak_time": round(self.peak_time, 3),
            "peak_size": round(self.peak_size, 6),
            "box": list(self.box),
            "start_clock": self._format_clock(0),
            "end_clock": self._format_clock(self.duration),
            "clip": self.clip,
            "thumbnail": self.thumbnail,
            "kind": self.kind,
        }

    def _format_clock(self, offset_seconds: float) -> str | None:
        if self.clock is None:
            return None
        return datetime.fromtimestamp(self.clock + offset_seconds).astimezone().isoformat(timespec="milliseconds")


class EventSegmenter:
    """Groups frames into events, which never overlap.

    Motion continues until a pause of `event_gap`, and becomes an event once it spans `min_event_duration`. Shorter
    flicker is dropped once it has been absent for as long as it was present, so flicker never adds up to an event.
    A scene change is an event from its first frame, and interrupts motion.
    """

    def __init__(self, settings: EventSettings, size: tuple[int, int], fps: float) -> None:
        self.events: list[Event] = []
        """All events so far; the last may be ongoing. The caller may remove those that it no longer needs."""
        self.candidate: Event | None = None
        """The ongoing event, or motion that may yet become one. Its `number` is 0 until it does."""
        self.next_number = 1
        """The number of the next event. Set it to continue an existing log."""
        self.frame_duration = 1 / fps
        """The duration of the current frame, in seconds."""
        self.max_delay_seconds = _compute_max_delay(settings)
        """The longest time from an event's start to its first report, not counting one frame."""
        self._settings = settings
        self._frame_box = Box(0, 0, *size)
        self._last_event: Event | None = None
        self._previous_time: float | None = None
        self._previous_interval = self.frame_duration
        self._active_seconds = 0.0

    def update(
        self,
        time: float,
        detections: Sequence[Detection],
        clock: float | None = None,
        *,
        scene_changed: bool = False,
        onset_time: float | None = None,
    ) -> Event | None:
        """Process one frame, and return the ongoing event.

        `onset_time` is when the motion of `detections` began, if that was before `time`.
        """
        self._update_frame_duration(time)
        is_active = scene_changed or bool(detections)
        kind: EventKind = "scene_change" if scene_changed else "motion"
        start = time
        if onset_time is not None and not scene_changed:
            start = max(onset_time, time - _MAX_BACKDATE_SECONDS)
        if self.candidate and self._has_ended(self.candidate, time, is_active):
            self.finish()
        if self.candidate and is_active and self.candidate.kind != kind:
            self.finish()
        if is_active:
            is_continuation = False
            if self.candidate and self._exceeds_max_duration(self.candidate, time):
                is_continuation = True
                start = min(self.candidate.end, time)
                self.finish()
            candidate = self.candidate or self._begin_candidate(kind, start, time, clock)
            self._extend_candidate(candidate, time, detections)
            is_long_enough = candidate.duration + _TOLERANCE_SECONDS >= self._settings.min_event_duration
            if not candidate.number and (is_long_enough or is_continuation or scene_changed):
                candidate.number = self.next_number
                self.next_number += 1
                self.events.append(candidate)
                self._last_event = candidate
        return self.candidate if self.candidate and self.candidate.number else None

    def finish(self) -> None:
        """End the ongoing event, as at the end of the video."""
        if self.candidate:
            self.candidate.ongoing = False
            self.candidate = None

    def _update_frame_duration(self, time: float) -> None:
        if self._previous_time is not None:
            interval = time - self._previous_time
            # A single long interval is a dropout, not a new frame rate.
            self.frame_duration = min(self._previous_interval, interval)
            self._previous_interval = interval
        self._previous_time = time

    def _has_ended(self, candidate: Event, time: float, is_active: bool) -> bool:
        gap_seconds = time - candidate.end
        if is_active and gap_seconds < self.frame_duration:
            return False
        if gap_seconds + _TOLERANCE_SECONDS >= self._settings.event_gap:
            return True
        is_flicker = not candidate.number and candidate.duration + _TOLERANCE_SECONDS < _FLICKER_SECONDS
        return is_flicker and time - candidate.start > 2 * self._active_seconds + _TOLERANCE_SECONDS

    def _exceeds_max_duration(self, candidate: Event, time: float) -> bool:
        """Return whether the frame at `time` would make the ongoing event longer than `max_event_duration`."""
        if not (candidate.number and self._settings.max_event_duration):
            return False
        duration = time + self.frame_duration - candidate.start
        return duration > self._settings.max_event_duration + _TOLERANCE_SECONDS

    def _begin_candidate(self, kind: EventKind, start: float, time: float, clock: float | None) -> Event:
        if self._last_event:
            self._last_event.end = min(self._last_event.end, time)
            start = max(start, self._last_event.end)
        start_clock = None if clock is None else clock - (time - start)
        peak_size = 1.0 if kind == "scene_change" else 0.0
        self.candidate = Event(0, start, time, time, peak_size, self._frame_box, start_clock, kind=kind)
        self._active_seconds = time - start
        return self.candidate

    def _extend_candidate(self, candidate: Event, time: float, detections: Sequence[Detection]) -> None:
        candidate.end = time + self.frame_duration
        self._active_seconds += self.frame_duration
        area = sum(detection.area for detection in detections)
        size = min(1.0, area / (self._frame_box.width * self._frame_box.height))
        if size > candidate.peak_size:
            candidate.peak_time = time
            candidate.peak_size = size
            candidate.box = Box.from_union(detection.box for detection in detections)


def _compute_max_delay(settings: EventSettings) -> float:
    min_duration = settings.min_event_duration
    if min_duration <= _FLICKER_SECONDS:
        delay = 2 * min_duration
    else:
        delay = min_duration + max(settings.event_gap, _FLICKER_SECONDS)
    return max(delay, _MAX_BACKDATE_SECONDS) if settings.event_trigger == "objects" else delay
