"""`watch`: from a source to masks, blobs, tracks and events."""

import math
import os
import threading
import time
import weakref
from collections.abc import Generator, Iterable, Iterator
from typing import Self, Unpack

import numpy as np

from bgmix.compute.cores import get_default_thread_count, reserved_cores
from bgmix.errors import SettingsError, Warn, emit_warning
from bgmix.formatting import format_timecode, format_timestamp
from bgmix.model.subtractor import Subtractor
from bgmix.motion import Counts, Event, MotionAnalyzer
from bgmix.pipeline.concurrent_compilation import wait_for_concurrent_compilation
from bgmix.pipeline.model_input import get_model_input, validate_subtractor
from bgmix.pipeline.result import Result
from bgmix.pipeline.stage import Stage, ThreadedStage
from bgmix.pipeline.training import initialize_subtractor, validate_training
from bgmix.settings.declare import get_setting_names, validate_names
from bgmix.settings.keywords import WatchKeywords
from bgmix.settings.run import WATCH_GROUPS, RunSettings
from bgmix.settings.training import TrainingSettings
from bgmix.urls import is_url
from bgmix.video import Frame, Source, Video, get_local_path, list_local_paths, open_video

_QUEUE_BYTES = 32 << 20
_MAX_QUEUED_FRAMES = 32
_MIN_THREADED_PIXELS = 30_000  # for smaller frames, contention for the GIL costs more than the overlap saves
_MIN_EVERY_CORE_PIXELS = 300_000
_POLL_SECONDS = 0.1

MaskedFrame = tuple[Frame, np.ndarray, bool]
"""A frame, its mask, and `Subtractor.scene_changed` as it was after that frame."""


def watch(
    source: Source,
    *,
    subtractor: Subtractor | None = None,
    pixel_format: str = "bgr",
    on_warning: Warn = emit_warning,
    **settings: Unpack[WatchKeywords],
) -> Watch:
    """Iterate over a `Result` for each frame of a source. Leaving the loop stops the threads and closes the source.

    The keywords are the settings of `bgmix run`, other than its outputs. A `subtractor` of your own, such as a
    loaded one, replaces the model's settings. `pixel_format` is that of a source of arrays.
    """
    validate_names(settings, get_setting_names(*WATCH_GROUPS))
    run_settings = RunSettings.from_mapping(settings)
    overrides = run_settings.get_model_overrides()
    if subtractor and overrides:
        raise SettingsError(f"{next(iter(overrides))} is a setting of the subtractor that you passed; set it there")
    run_settings.warn_about_unused()
    subtractor = subtractor or Subtractor(**overrides)
    video = open_source(source, run_settings, subtractor.settings.threads, on_warning, pixel_format)
    try:
        return Watch(video, subtractor, run_settings, on_warning=on_warning)
    except BaseException:
        video.close()
        raise


def open_source(
    source: Source, settings: RunSettings, thread_count: int | None, on_warning: Warn, pixel_format: str = "bgr"
) -> Video:
    """Open `source` with the number of decoding threads that suits a model on `thread_count` threads."""
    if pixel_format != "bgr" and (isinstance(source, str | int) or list_local_paths(source)):
        raise SettingsError(f"pixel_format={pixel_format!r} describes a source of arrays; omit it for a file or camera")
    path = get_local_path(source)
    if not (path and os.path.isdir(path)):  # noqa: PTH112 (never raises)
        # Unlike images, video costs less to decode than to model, so more threads would only slow the model down.
        thread_count = max((thread_count or get_default_thread_count()) // 2, 1)
    return open_video(
        source, **vars(settings.source), pixel_format=pixel_format, threads=thread_count, on_warning=on_warning
    )


class Watch:
    """What `watch` returns: an iterator of `Result`, and a context manager."""

    def __init__(
        self,
        video: Video,
        subtractor: Subtractor,
        settings: RunSettings,
        first_event_number: int = 1,
        on_warning: Warn = emit_warning,
    ) -> None:
        validate_subtractor(subtractor)
        validate_training(video, settings.training)
        self.video = video
        self.subtractor = subtractor
        size = (video.width, video.height)
        self.analyzer = MotionAnalyzer(settings.events, size, video.source_size, video.rate, first_event_number)
        self._event_gap = settings.events.event_gap
        self._on_warning = on_warning
        self._last_frame_time = time.monotonic()
        self._in_scene_change = False
        self._stages = _Stages(video, subtractor, settings.training)
        self._close_stages = weakref.finalize(self, self._stages.close)

    @property
    def events(self) -> list[Event]:
        """All events so far; the last may be ongoing."""
        return self.analyzer.segmenter.events

    @property
    def counts(self) -> Counts:
        """The totals of each line and zone so far. They are final once the iteration has ended."""
        return self.analyzer.get_counts()

    def poll(self) -> Result | None:
        """Like `next`, but return None after 0.1 s without a frame. A lost camera's event ends meanwhile."""
        if not self._close_stages.alive:
            raise StopIteration
        try:
            masked_frame = self._stages.get(_POLL_SECONDS)
        except Exception:  # including StopIteration
            self.close()
            raise
        if masked_frame is None:
            if self.video.stalled and time.monotonic() - self._last_frame_time > self._event_gap:
                self.analyzer.segmenter.finish()
            return None
        wait_for_concurrent_compilation()
        # The model's thread is the bottleneck, so the rest runs in the caller's.
        self._last_frame_time = time.monotonic()
        frame, mask, scene_changed = masked_frame
        analysis = self.analyzer.update(mask, frame.time, frame.clock, scene_changed)
        self._warn_about_scene_change(analysis.event)
        return Result(
            frame=frame,
            mask=mask,
            blobs=analysis.blobs,
            event=analysis.event,
            tracks=analysis.tracks,
            counts=analysis.counts,
            scene_changed=scene_changed,
            candidate=self.analyzer.segmenter.candidate,
            frame_duration=self.analyzer.segmenter.frame_duration,
            source_size=self.video.source_size,
        )

    def _warn_about_scene_change(self, event: Event | None) -> None:
        """Warn once, even if `max_event_duration` splits the scene change into several events."""
        in_scene_change = event is not None and event.kind == "scene_change"
        if event and in_scene_change and not self._in_scene_change:
            start = format_timecode(event.start) if event.clock is None else format_timestamp(event.clock)
            self._on_warning(f"{self.video.name}: scene change at {start}; the camera is covered, blinded or moved")
        self._in_scene_change = in_scene_change

    def __next__(self) -> Result:
        while (result := self.poll()) is None:
            pass
        return result

    def __iter__(self) -> Iterator[Result]:
        with self:
            yield from iter(self.__next__, None)

    def stop(self) -> None:
        """Read no more frames. Those already read still produce results, so the results end where the model does."""
        self._stages.stop()

    def close(self) -> None:
        self._close_stages()
        self.analyzer.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _needs_threads(video: Video, thread_count: int | None, training: TrainingSettings) -> bool:
    if video.live or training.train:  # a wait or a long training in the caller's thread could not be interrupted
        return True
    if thread_count is not None:
        return thread_count > 1
    is_local_recording = video.rereadable and not any(map(is_url, video.files))
    return not is_local_recording or math.prod(video.source_size) >= _MIN_THREADED_PIXELS


def _needs_every_core(video: Video) -> bool:
    """At a camera's rate, or for small frames, a model thread on the decoder's core only adds CPU time."""
    return not video.live and video.width * video.height >= _MIN_EVERY_CORE_PIXELS


class _Stages:
    """The reader and the model. They hold no reference to their `Watch`, so dropping it shuts them down."""

    def __init__(self, video: Video, subtractor: Subtractor, training: TrainingSettings) -> None:
        self._video = video
        self._subtractor = subtractor
        self._training = training
        self._is_threaded = _needs_threads(video, subtractor.settings.threads, training)
        self._stop_requested = threading.Event()
        self._stages: tuple[Stage[Frame], Stage[MaskedFrame]] | None = None

    def get(self, timeout: float) -> MaskedFrame | None:
        if self._stages is None:
            reader = self._create_stage(self._read_frames(), "read")
            self._stages = reader, self._create_stage(self._subtract_background(reader), "model")
        return self._stages[1].get(timeout)

    def _create_stage[Item](self, items: Generator[Item], name: str) -> Stage[Item]:
        if self._video.live:  # a longer queue would only add latency
            return ThreadedStage(items, name, capacity=1)
        if not self._is_threaded:
            return Stage(items)
        frame_bytes = 4 * self._video.width * self._video.height
        return ThreadedStage(items, name, capacity=min(_MAX_QUEUED_FRAMES, max(2, _QUEUE_BYTES // frame_bytes)))

    def _read_frames(self) -> Generator[Frame]:
        with self._video:
            for frame in self._video:
                get_model_input(frame, self._subtractor)  # the frame caches it, so the model's thread converts nothing
                yield frame

    def _subtract_background(self, frames: Iterable[Frame]) -> Generator[MaskedFrame]:
        if self._subtractor.settings.threads is None and self._is_threaded and not _needs_every_core(self._video):
            reserved_cores.set(1)  # for decoding and writing
        subtractor = self._subtractor
        was_warning_enabled = subtractor.warn_on_scene_change
        subtractor.warn_on_scene_change = False  # `Watch` warns instead, with the source's name and the time
        try:
            is_stop_requested = self._stop_requested.is_set
            for frame in initialize_subtractor(subtractor, self._video, self._training, frames, is_stop_requested):
                yield frame, subtractor.apply(get_model_input(frame, subtractor)), subtractor.scene_changed
        finally:
            subtractor.warn_on_scene_change = was_warning_enabled

    def stop(self) -> None:
        if self._stages and not self._stop_requested.is_set():
            self._stop_requested.set()
            self._stages[0].stop()
            self._video.interrupt()

    def close(self) -> None:
        if self._stages is None:
            self._video.close()
            return
        reader, model = self._stages
        self.stop()
        model.stop()
        model.join()
        reader.join(5 if self._video.rereadable else 0.5)  # a read from a silent pipe cannot be interrupted
