"""Copying intervals of a source, one after another, into a video file."""

from math import inf
from pathlib import Path

from bgmix.outputs.recent import RecentMedia
from bgmix.video import TIME_TOLERANCE
from bgmix.video.clip_writer import ClipSettings, ClipWriter

MAX_LAG_SECONDS = 1.0
"""How long after a frame its packet, or the audio for it, may arrive."""


class Excerpt:
    """Call `begin` for each interval, and then `extend` after each frame, as the interval's end becomes known."""

    def __init__(self, path: Path, settings: ClipSettings, media: RecentMedia) -> None:
        self._writer = ClipWriter(path, settings)
        self._media = media
        self._frame_duration = 1 / settings.rate
        self._video_number = -1
        self._audio_number = 0
        """The next items of `media` to write."""
        self._start_time = -inf
        self._latest_time = -inf
        """The source times of the interval's first frame, and of the latest frame written."""
        self._time_shift = 0.0
        """From the source's time to the file's."""
        self._has_audio = False

    def begin(self, start: float) -> None:
        """Continue at the keyframe before `start`. If that has been written already, the intervals merge."""
        number = self._media.find_keyframe(start - TIME_TOLERANCE)
        if number < self._video_number:
            return
        end_of_file = 0.0 if self._latest_time == -inf else self._latest_time + self._frame_duration + self._time_shift
        self._video_number = number
        self._start_time = self._latest_time = self._media.video[number].time
        self._time_shift = end_of_file - self._start_time

    def extend(self, end: float) -> bool:
        """Write what has arrived up to `end`, and return whether that is everything."""
        is_video_complete = self._write_video(end - TIME_TOLERANCE)
        is_audio_complete = self._write_audio(min(end, self._latest_time + self._frame_duration))
        return is_video_complete and (is_audio_complete or not self._has_audio)

    def close(self) -> None:
        self._writer.close()

    def _write_video(self, end: float) -> bool:
        video = self._media.video
        self._video_number = max(self._video_number, video.start)
        while self._video_number < video.stop:
            item = video[self._video_number]
            # With B-frames, a later frame is needed to decode earlier ones, which then fill the gap before it.
            may_be_reference = self._latest_time + self._frame_duration < end and item.time < end + MAX_LAG_SECONDS
            if item.time >= end and item.time > self._latest_time and not may_be_reference:
                return True
            if item.time >= self._start_time:  # otherwise it refers to frames before the keyframe
                audio_format = item.audio_format if self._media.expects_audio else None
                self._writer.write_video(item.load(), item.time + self._time_shift, audio_format)
                self._latest_time = max(self._latest_time, item.time)
                self._has_audio = audio_format is not None
            self._video_number += 1
        return False

    def _write_audio(self, end: float) -> bool:
        audio = self._media.audio
        self._audio_number = max(self._audio_number, audio.start)
        while self._audio_number < audio.stop:
            packet = audio[self._audio_number]
            if packet.time >= end:
                return True
            if packet.time >= self._start_time:
                self._writer.write_audio(packet, packet.time + self._time_shift)
            self._audio_number += 1
        return False
