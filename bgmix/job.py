"""One source, run to its outputs."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from bgmix.errors import OutputError, Warn, emit_warning, redirect_warnings
from bgmix.formatting import format_count
from bgmix.motion import Event
from bgmix.outputs.destinations import LOG_OPTIONS, Destination
from bgmix.outputs.event_log import EventLog, locate_event
from bgmix.outputs.hook import Command, EventHook, Hook, parse_command
from bgmix.outputs.journal import EventJournal, recover_event_log
from bgmix.outputs.masks import MaskDirectorySink
from bgmix.outputs.model_file import ModelSink, load_or_create_subtractor
from bgmix.outputs.output_set import OutputSet
from bgmix.outputs.plan import get_source_stem, plan_outputs
from bgmix.outputs.sink import Sink, VideoInfo
from bgmix.outputs.staging import OutputFiles
from bgmix.outputs.status import JobStatus, StatusMonitor
from bgmix.outputs.stills import BackgroundSink
from bgmix.outputs.summary import MAX_WARNINGS, Summary, SummarySink
from bgmix.outputs.tracks import TrackSink
from bgmix.outputs.videos import VideoSink
from bgmix.pipeline import Watch, open_source
from bgmix.settings.run import RunSettings
from bgmix.settings.training import TrainingSettings
from bgmix.video import Source, list_local_paths

SinkFactory = Callable[[VideoInfo], Sink]


class Job:
    """What `bgmix run` does. Several jobs can run in one process, each in a thread of its own.

    The constructor opens the source, and nothing is written before `run`. With no result requested, a recording gets
    NAME-masks.mkv in the current directory, and `outputs.events` of a live source becomes "-", which leaves the events
    to the caller. With `discard_partial`, outputs appear only if the run completes. With `relative_clip_paths`, the
    log and the summary name clips relative to the parent of their directory, so that the results can be moved.
    `camera_name` is added to the messages for hooks, and `on_status` receives those of `--on-status`.
    """

    def __init__(
        self,
        source: Source,
        settings: RunSettings,
        on_warning: Warn = lambda _: None,
        *,
        discard_partial: bool = False,
        relative_clip_paths: bool = False,
        camera_name: str | None = None,
        on_status: Callable[[dict[str, Any]], None] = lambda _: None,
    ) -> None:
        self._start_time = time.perf_counter()
        self._source = source
        self._settings = settings
        self._on_warning = on_warning
        self._discard_partial = discard_partial
        self._relative_clip_paths = relative_clip_paths
        self._camera_field = {"camera": camera_name} if camera_name else {}
        self._on_status = on_status
        self._summary = Summary(to_record=self.to_record)
        self._is_stop_requested = False
        self._status_hook: Hook | None = None
        self._stem = get_source_stem(source)
        self.outputs = settings.outputs
        with redirect_warnings(self._record_warning):
            self._plan = self._plan_outputs()
            self._event_command = _parse_optional_command(self.outputs.on_event, "--on-event")
            self._status_command = _parse_optional_command(self.outputs.on_status, "--on-status")
            if self.outputs.show:
                from bgmix.outputs.preview import check_display

                check_display()
            self.video = open_source(source, settings, settings.model.threads, self._emit_warning)
        self._monitor = StatusMonitor(self.video.name, self._send_status)
        if not self.outputs.has_results and self.video.live:
            self.outputs = dataclasses.replace(self.outputs, events="-")
        elif not self.outputs.has_results:
            self.outputs = dataclasses.replace(self.outputs, masks=f"{self._stem}-masks.mkv")

    def stop(self) -> None:
        """Make `run` finish every output and return. Safe in a signal handler or another thread."""
        self._is_stop_requested = True

    def get_status(self) -> JobStatus:
        """Safe in another thread."""
        return JobStatus(
            online=self._monitor.is_online,
            fps=self._monitor.measure_frame_rate(),
            frames=self._summary.frames,
            dropped=self.video.dropped,
            events=self._summary.event_count,
            scene_changed=self._monitor.scene_changed,
            output_errors=self._monitor.get_output_errors(),
        )

    def report_output_state(self, option: str, error: str | None) -> None:
        """Let a sink of the caller report its error, or with None its recovery, as the built-in outputs do."""
        self._monitor.report_output_state(option, error)

    def to_record(self, event: Event) -> dict[str, Any]:
        """Return `event` as it appears in the log and the summary."""
        record = self._to_full_record(event)
        for name in ("clip", "thumbnail"):
            if self._relative_clip_paths and record[name]:
                record[name] = "/".join(Path(record[name]).parts[-2:])
        return record

    def run(self, on_frame: Callable[[], None] = lambda: None, sinks: Sequence[SinkFactory] = ()) -> Summary:
        """Process the source to its end, or until `stop`, and close it. `sinks` create the caller's own outputs."""
        with redirect_warnings(self._record_warning), ExitStack() as stack:
            try:
                files = self._open_files(stack)
                self._warn_about_unused_settings()
                watcher = stack.enter_context(self._create_watcher())  # from here on it owns the video
            except BaseException:
                self.video.close()
                raise
            if self._status_command:
                self._status_hook = Hook(self._status_command)
                stack.callback(self._status_hook.close, lambda: self._is_stop_requested)
            try:
                self._write_outputs(watcher, files, on_frame, sinks)
            except OutputError as error:
                raise OutputError(files.hide_staged_paths(str(error))) from None
            self._summary.counts = watcher.counts
            return self._complete_summary(files)

    def _to_hook_record(self, event: Event) -> dict[str, Any]:
        return self._camera_field | self._to_full_record(event)

    def _to_full_record(self, event: Event) -> dict[str, Any]:
        if len(self.video.files) > 1:
            return event.as_json() | locate_event(event, self.video.locate)
        return event.as_json()

    def _warn_about_unused_settings(self) -> None:
        self._settings.warn_about_unused()
        if self._status_command and not self.video.live:
            emit_warning(f"on_status has no effect, because {self.video.name} is not a live source")
        for option in LOG_OPTIONS if self.video.live and self.outputs.overwrite else ():
            if option in self._plan and self._plan[option].list_existing():
                emit_warning(f"overwrite does not apply to {self._plan[option].path}: a live source appends to it")

    def _plan_outputs(self) -> dict[str, Destination]:
        settings = self._settings
        reference = Path(settings.training.reference) if settings.training.reference else None
        regions = (*settings.events.region, *settings.events.ignore, *(zone.region for zone in settings.events.zone))
        inputs = (*list_local_paths(self._source), reference, *regions)
        return plan_outputs(self.outputs, self._stem, [path for path in inputs if isinstance(path, Path)])

    def _open_files(self, stack: ExitStack) -> OutputFiles:
        self._plan = self._plan_outputs()  # now with the default output
        files = OutputFiles(
            self._plan, live=self.video.live, overwrite=self.outputs.overwrite, discard_partial=self._discard_partial
        )
        files.open(stack)
        stack.callback(files.discard)
        return files

    def _create_watcher(self) -> Watch:
        settings, plan = self._settings, self._plan
        subtractor = load_or_create_subtractor(plan["model"].path if "model" in plan else None, settings, self.video)
        if subtractor.frames_seen:
            if settings.training.train or settings.training.reference:
                name = "train" if settings.training.train else "reference"
                emit_warning(f"--{name} is not used, because the model resumes from {self.outputs.model}")
            settings = dataclasses.replace(settings, training=TrainingSettings(train=0))
        last_event_number = recover_event_log(plan["events"].path) if self.video.live and "events" in plan else 0
        return Watch(self.video, subtractor, settings, last_event_number + 1)

    def _write_outputs(
        self, watcher: Watch, files: OutputFiles, on_frame: Callable[[], None], sinks: Sequence[SinkFactory]
    ) -> None:
        outputs = OutputSet(files, watcher.events, self.video.live, self._monitor.report_output_state)
        try:
            self._add_sinks(outputs, watcher, sinks)
            is_real_time = self._process_frames(watcher, outputs, on_frame)
        except BaseException:
            watcher.close()
            with suppress(OutputError):  # the first error is the cause
                # Unlike a recording, a live source cannot be processed again.
                outputs.finish(completed=False, keep_partial=self.video.live and not self._discard_partial)
            raise
        # Being stopped is the normal end of a camera's run.
        completed = is_real_time or not self._summary.interrupted
        outputs.finish(completed, keep_partial=not self._discard_partial)

    def _process_frames(self, watcher: Watch, outputs: OutputSet, on_frame: Callable[[], None]) -> bool:
        """Return whether the frames arrived in real time. At the end the watcher is closed, which ends its event."""
        is_real_time = False
        while True:
            try:
                result = watcher.poll()
            except StopIteration:
                return is_real_time
            if result is None:
                outputs.poll(self.video.stalled)
            else:
                outputs.write(result)
                is_real_time = result.frame.clock is not None
                on_frame()
            self._monitor.update_connection(self.video.stalled)
            if self._is_stop_requested:
                self._summary.interrupted = True
                watcher.stop()

    def _add_sinks(self, outputs: OutputSet, watcher: Watch, sinks: Sequence[SinkFactory]) -> None:
        video = self._describe_video(watcher)
        for option, destination in self._plan.items():
            if option == "model":
                report_state = self._monitor.report_output_state
                outputs.add_writer(ModelSink(destination.path, watcher.subtractor, report_state, video.live))
            else:
                outputs.add_file(destination, partial(self._create_file_sink, destination, video, watcher, outputs))
        if video.live and "events" in self._plan and not self._plan["events"].is_stream:
            outputs.add_log(EventJournal(self._plan["events"].path))
        outputs.add_listener(SummarySink(self._summary, video))
        outputs.add_listener(self._monitor)
        if self._event_command:
            outputs.add_listener(
                EventHook(self._event_command, video.name, self._to_hook_record, lambda: self._is_stop_requested)
            )
        if "clips" in self._plan and (self.outputs.max_storage or self.outputs.max_age):
            from bgmix.outputs.retention import RetentionSink

            limits = self.outputs.max_storage_bytes, self.outputs.max_age
            outputs.add_listener(RetentionSink(self._plan["clips"].path, *limits, outputs.clips))
        if self.outputs.show:
            from bgmix.outputs.overlay import Painter
            from bgmix.outputs.preview import PreviewSink

            real_time = not (self._plan or video.live)
            outputs.add_writer(PreviewSink(video, Painter(video.region_mask), self.stop, real_time))
        for create_sink in sinks:
            outputs.add_listener(create_sink(video))

    def _create_file_sink(
        self, destination: Destination, video: VideoInfo, watcher: Watch, outputs: OutputSet, path: Path
    ) -> Sink:
        """Modules that need OpenCV are imported only for the outputs that use them."""
        match destination.option:
            case "masks" if destination.pattern:
                return MaskDirectorySink(path)
            case "masks":
                has_shadows = watcher.subtractor.settings.shadows
                return VideoSink(path, video, lambda result: result.mask, "gray" if has_shadows else "binary")
            case "overlay":
                from bgmix.outputs.overlay import Painter

                return VideoSink(path, video, Painter(video.region_mask))
            case "background":
                return BackgroundSink(path, watcher.subtractor.background)
            case "tracks":
                return TrackSink(path, video)
            case "heatmap":
                from bgmix.outputs.heatmap import HeatmapSink

                return HeatmapSink(path, video, watcher.subtractor.background)
            case "events":
                return EventLog(path, self.to_record, has_file_columns=len(self.video.files) > 1)
            case "clips":
                from bgmix.outputs.clips import ClipSink

                return ClipSink(path, video, self._settings.events, outputs.clips, self.outputs.audio)
            case "concat":
                from bgmix.outputs.clips import ConcatSink

                return ConcatSink(path, video, self._settings.events, self.outputs.audio)
        raise AssertionError(f"there is no sink for --{destination.option}")

    def _describe_video(self, watcher: Watch) -> VideoInfo:
        return VideoInfo(
            name=self.video.name,
            stem=self._stem,
            width=self.video.width,
            height=self.video.height,
            source_size=self.video.source_size,
            rate=self.video.rate,
            live=self.video.live,
            pixel_aspect=self.video.pixel_aspect,
            thread_count=self._settings.model.threads,
            region_mask=watcher.analyzer.region_mask,
            event_delay=watcher.analyzer.segmenter.max_delay_seconds,
        )

    def _emit_warning(self, message: str) -> None:
        """For the source, whose threads do not inherit this job's context."""
        with redirect_warnings(self._record_warning):
            emit_warning(message)

    def _record_warning(self, message: str) -> None:
        if len(self._summary.warnings) < MAX_WARNINGS:
            self._summary.warnings.append(message)
        self._on_warning(message)

    def _send_status(self, message: dict[str, Any]) -> None:
        message = message | self._camera_field
        self._on_status(message)
        if self._status_hook:
            self._status_hook.send(message)

    def _complete_summary(self, files: OutputFiles) -> Summary:
        summary = self._summary
        summary.dropped = self.video.dropped
        if summary.dropped:
            dropped = format_count(summary.dropped, "frame")
            emit_warning(f"dropped {dropped} to keep up with {self.video.name}; --scale 0.5 is faster")
        if self.video.rate_is_assumed:
            summary.notes.append(
                f"{self.video.name} states no frame rate, so times assume {self.video.rate:g} frames/s; set --fps"
            )
        summary.outputs = files.list_outputs()
        summary.seconds = time.perf_counter() - self._start_time
        return summary


def _parse_optional_command(command: str | None, option: str) -> Command | None:
    return parse_command(command, option) if command else None
