"""Events as video: an MP4 and a thumbnail for each, or all of them in one file."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from bgmix.files import translate_os_errors
from bgmix.motion import Event
from bgmix.outputs.drawing import GREEN, draw_box
from bgmix.outputs.excerpt import MAX_LAG_SECONDS, Excerpt
from bgmix.outputs.notifications import Clip
from bgmix.outputs.recent import RecentMedia
from bgmix.outputs.sink import Sink, VideoInfo
from bgmix.outputs.stills import write_image
from bgmix.pipeline import Result
from bgmix.settings.events import EventSettings
from bgmix.video import Frame
from bgmix.video.clip_writer import ClipSettings, is_bgmix_clip
from bgmix.video.viewing import Viewer

__all__ = ["ClipSink", "ConcatSink", "is_bgmix_clip"]


def _create_media(video: VideoInfo, settings: EventSettings, audio: bool) -> RecentMedia:
    # An event is confirmed only some time after its start, and a pause may turn out to lie inside one.
    seconds = settings.pad_before + video.event_delay
    seconds = max(seconds, settings.event_gap - settings.pad_after + video.event_delay) + 2 / video.rate
    is_scaled = (video.width, video.height) != video.source_size
    return RecentMedia(seconds, copies_packets=not is_scaled, keeps_audio=audio or not video.live, live=video.live)


def _create_clip_settings(video: VideoInfo, is_tagged: bool) -> ClipSettings:
    return ClipSettings((video.width, video.height), video.rate, video.pixel_aspect, video.thread_count, is_tagged)


@dataclass
class _OpenClip:
    event: Event
    files: Clip
    excerpt: Excerpt
    peak_frame: Frame

    def write_thumbnail(self) -> None:
        image = Viewer()(self.peak_frame.image).copy()
        draw_box(image, self.event.box, GREEN)
        write_image(self.files.thumbnail_path, image)

    def close(self) -> None:
        self.files.is_closed = True
        self.excerpt.close()
        self.write_thumbnail()


class ClipSink(Sink):
    """Registers each event's files in `clips`, by event number, as it starts. Padding can make clips overlap.

    The clips of a live source have sound only with `audio`.
    """

    def __init__(
        self, directory: Path, video: VideoInfo, settings: EventSettings, clips: dict[int, Clip], audio: bool = False
    ) -> None:
        self._directory = directory
        self._video = video
        self._settings = settings
        self._clips = clips
        self._media = _create_media(video, settings, audio)
        self._open_clips: dict[int, _OpenClip] = {}
        self._peak_frame: Frame | None = None

    def write(self, result: Result) -> None:
        frame = result.frame
        self._media.add(frame)
        if self._peak_frame is None or (result.candidate and result.candidate.peak_time == frame.time):
            self._peak_frame = frame
        if result.event:
            if result.event.number not in self._open_clips:
                self._start_clip(result.event, self._peak_frame)
            self._open_clips[result.event.number].peak_frame = self._peak_frame
        for number, clip in list(self._open_clips.items()):
            end = clip.event.end + self._settings.pad_after
            is_complete = clip.excerpt.extend(end) or frame.time > end + MAX_LAG_SECONDS
            if is_complete and not clip.event.ongoing:
                self._open_clips.pop(number).close()

    def poll(self, is_offline: bool) -> None:
        """A lost camera delivers no padding."""
        for number, clip in list(self._open_clips.items()):
            if is_offline and not clip.event.ongoing:
                self._open_clips.pop(number).close()

    def close(self, completed: bool) -> None:
        with ExitStack() as stack:
            while self._open_clips:
                stack.callback(self._open_clips.popitem()[1].close)

    def _start_clip(self, event: Event, peak_frame: Frame) -> None:
        path = self._create_path(event)
        files = self._clips[event.number] = Clip(path, path.with_suffix(".jpg"))
        excerpt = Excerpt(path, _create_clip_settings(self._video, is_tagged=True), self._media)
        excerpt.begin(event.start - self._settings.pad_before)
        clip = self._open_clips[event.number] = _OpenClip(event, files, excerpt, peak_frame)
        clip.write_thumbnail()

    def _create_path(self, event: Event) -> Path:
        stem = f"{self._video.stem}-event-{event.number:03}"
        if not self._video.live:
            return self._directory / f"{stem}.mp4"
        if event.clock is not None:
            stem = f"{datetime.fromtimestamp(event.clock):%Y-%m-%d_%H-%M-%S}"
        for attempt in count(1):  # a live source replaces no clip, and other cameras may share the directory
            path = self._directory / (f"{stem}.mp4" if attempt == 1 else f"{stem}_{attempt}.mp4")
            with translate_os_errors(path), suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
        return path


class ConcatSink(Sink):
    """All events with their padding in one video. Where paddings overlap, each frame appears once."""

    def __init__(self, path: Path, video: VideoInfo, settings: EventSettings, audio: bool = False) -> None:
        self._settings = settings
        self._media = _create_media(video, settings, audio)
        self._excerpt = Excerpt(path, _create_clip_settings(video, is_tagged=False), self._media)
        self._event: Event | None = None

    def write(self, result: Result) -> None:
        self._media.add(result.frame)
        if self._event:
            self._excerpt.extend(self._event.end + self._settings.pad_after)
        if result.event and result.event is not self._event:
            self._event = result.event
            self._excerpt.begin(result.event.start - self._settings.pad_before)
            self._excerpt.extend(result.event.end + self._settings.pad_after)

    def close(self, completed: bool) -> None:
        self._excerpt.close()
