"""The per-frame step from a mask to blobs, tracks, events and counts."""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from bgmix.errors import SettingsError
from bgmix.motion.blobs import Blob, Labeler
from bgmix.motion.counting import Counts, LineCounter, ZoneCounter
from bgmix.motion.events import Event, EventSegmenter
from bgmix.motion.regions import Size, convert_to_points, create_region_mask, rasterize_region
from bgmix.motion.tracking import Track, Tracker
from bgmix.settings.events import EventSettings
from bgmix.settings.regions import Line

_get_count = attrgetter("count")


class FrameAnalysis(NamedTuple):
    blobs: list[Blob]
    """Those of at least `min_event_size`, largest first."""
    tracks: list[Track]
    event: Event | None
    counts: Counts


class MotionAnalyzer:
    """Analyzes the masks of one video. `size` is theirs and `source_size` that of the source, as (width, height)."""

    def __init__(
        self, settings: EventSettings, size: Size, source_size: Size, rate: float, first_event_number: int = 1
    ) -> None:
        self.region_mask: np.ndarray | None = None
        """uint8 HxW, 255 where motion counts; None if it counts everywhere."""
        if settings.region or settings.ignore:
            self.region_mask = create_region_mask(settings, size, source_size)
        self.segmenter = EventSegmenter(settings, size, rate)
        self.segmenter.next_number = first_event_number
        self._settings = settings
        self._min_area = settings.min_event_size * size[0] * size[1]
        self._stationary_timeout = settings.stationary_timeout or math.inf
        self._labeler = Labeler()
        self._tracker = Tracker(rate)
        self._line_counters = [_create_line_counter(line, size, source_size) for line in settings.line]
        self._zone_counters = [
            ZoneCounter(zone.name, rasterize_region(f"zone {zone.name}", zone.region, size, source_size))
            for zone in settings.zone
        ]

    def update(
        self, mask: np.ndarray, time: float, clock: float | None = None, scene_changed: bool = False
    ) -> FrameAnalysis:
        """Analyze the next frame. `mask` is cleared, in place, outside `region_mask`."""
        if self.region_mask is not None:
            mask &= self.region_mask
        labeling = self._labeler.label_mask(mask)
        blobs = labeling.get_blobs(self._min_area)
        if scene_changed:  # the foreground is then not made of objects
            labeling = labeling._replace(components=labeling.components[:0])
        tracks = self._tracker.update_from_labeling(labeling, time)
        if self._settings.event_trigger == "blobs":
            event = self.segmenter.update(time, blobs, clock, scene_changed=scene_changed)
        else:
            moving_tracks = [
                track
                for track in tracks
                if track.visible
                and track.area >= self._min_area
                and track.stationary_seconds < self._stationary_timeout
            ]
            onset_time = None
            if new_ids := self._tracker.confirmed_ids:
                onset_time = min((track.start_time for track in moving_tracks if track.id in new_ids), default=None)
            event = self.segmenter.update(
                time, moving_tracks, clock, scene_changed=scene_changed, onset_time=onset_time
            )
        self._update_counters(tracks, time)
        return FrameAnalysis(blobs, tracks, event, self.get_counts())

    def get_counts(self) -> Counts:
        return Counts(tuple(map(_get_count, self._line_counters)), tuple(map(_get_count, self._zone_counters)))

    def finish(self) -> None:
        """End the ongoing event and all tracks, at the end of the video. This can add crossings to the counts."""
        self.segmenter.finish()
        self._end_tracks(self._tracker.end_all_tracks())

    def _update_counters(self, tracks: list[Track], time: float) -> None:
        for line_counter in self._line_counters:
            line_counter.update(tracks)
        for zone_counter in self._zone_counters:
            zone_counter.update(tracks, time, self.segmenter.frame_duration)
        self._end_tracks(self._tracker.ended_ids)

    def _end_tracks(self, track_ids: list[int]) -> None:
        for track_id in track_ids:
            for line_counter in self._line_counters:
                line_counter.end_track(track_id)
            for zone_counter in self._zone_counters:
                zone_counter.end_track(track_id)


def _create_line_counter(line: Line, size: Size, source_size: Size) -> LineCounter:
    start, end = points = convert_to_points(line.lengths, size, source_size)
    if np.array_equal(start, end):
        raise SettingsError(f"line {line} has no length; expected two different points")
    samples = np.linspace(start, end, 1 + int(np.abs(end - start).max().clip(1, 100_000)))
    if not ((samples > 0) & (samples < size)).all(axis=1).any():
        raise SettingsError(f"line {line} does not pass through the {source_size[0]}x{source_size[1]} frame")
    return LineCounter(line.name, *map(tuple, points.tolist()))
