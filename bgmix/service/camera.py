"""One camera: a `Job` in a thread of its own, which is started again whenever it fails."""

import dataclasses
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from bgmix.errors import BgmixError, InputError, SettingsError, Warn, redact_message, redirect_warnings
from bgmix.formatting import format_timestamp
from bgmix.job import Job
from bgmix.motion import Event
from bgmix.outputs.destinations import find_unused_path
from bgmix.outputs.hook import Hook, parse_command
from bgmix.outputs.sink import EventPhase, Sink, VideoInfo
from bgmix.outputs.status import JobStatus
from bgmix.pipeline import Result
from bgmix.service.config import CameraConfig, is_recording, list_output_files
from bgmix.service.history import EventHistory
from bgmix.service.live_view import LiveView
from bgmix.settings.outputs import OutputSettings
from bgmix.urls import redact_url
from bgmix.video import AuthenticationError, get_local_path

MIN_RETRY_DELAY_SECONDS = 0.5
MAX_RETRY_DELAY_SECONDS = 5.0
AUTHENTICATION_RETRY_DELAY_SECONDS = 1800.0
"""Cameras lock an account after a few wrong passwords in a row, typically for up to half an hour."""
_COUNTERS = ("frames", "dropped", "events")

type State = Literal["connecting", "online", "offline", "failed", "finished"]


class Camera(Sink):
    """`on_warning` and `print_event` are called from the camera's thread."""

    def __init__(self, config: CameraConfig, on_warning: Warn, print_event: Callable[[dict[str, Any]], object]) -> None:
        self.config = config
        self.history = EventHistory(config.settings.outputs.clips)
        self.view: LiveView | None = None
        """It outlives its job, so the last image remains while the camera is down."""
        self._warn: Warn = lambda message: on_warning(f"{config.name}: {message}")
        self._print_event = print_event
        self._job: Job | None = None
        self._idle_state: State = "connecting"
        """The state while there is no job."""
        self._error: str | None = None
        self._previous_totals: Counter[str] = Counter()
        self._status_hook: Hook | None = None
        self._is_reported_offline = False
        self._playback_origin: float | None = None
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="bgmix-camera", daemon=True)

    def start(self) -> None:
        if command := self.config.settings.outputs.on_status:
            with redirect_warnings(self._warn):
                self._status_hook = Hook(parse_command(command, "--on-status"))
        self._thread.start()

    def stop(self) -> None:
        self._stop_requested.set()
        if job := self._job:
            job.stop()

    def join(self) -> None:
        """After `stop`, wait until the outputs are complete. An attempt to connect has none, and is abandoned."""
        while self._job and self._thread.is_alive():
            self._thread.join(0.05)
        if self._status_hook:
            with redirect_warnings(self._warn):
                self._status_hook.close(lambda: True)

    @property
    def has_failed_permanently(self) -> bool:
        return self._idle_state == "failed" and not self._thread.is_alive()

    def get_status(self) -> dict[str, Any]:
        """Return the camera's entry in /health."""
        job, view = self._job, self.view
        status = job.get_status() if job else JobStatus()
        state = self._idle_state
        if status.frames:
            state = "online" if status.online else "offline"
        error = self._error
        if job and state == "offline" and (reason := job.video.outage_reason):
            error = redact_message(f"lost {job.video.name}: {reason}; reconnecting")
        return {
            "online": status.online,
            "state": state,
            "error": error,
            "fps": round(status.fps, 1) if status.online else 0.0,
            **{name: self._previous_totals[name] + getattr(status, name) for name in _COUNTERS},
            "scene_changed": status.scene_changed,
            "output_errors": status.output_errors,
            **(view.result.counts.as_json() if view and view.result else {"lines": {}, "zones": {}}),
        }

    def write(self, result: Result) -> None:
        if self._error:
            self._error = None
            self._warn("online")
            self._send_status("online")
        if result.frame.clock is None:  # a recording plays at its own speed
            if self._playback_origin is None:
                self._playback_origin = time.monotonic() - result.frame.time
            self._stop_requested.wait(self._playback_origin + result.frame.time - time.monotonic())

    def write_event(self, phase: EventPhase, event: Event) -> None:
        if phase == "end" and self.config.prints_events and self._job:
            self._print_event({"camera": self.config.name} | self._job.to_record(event))

    def _supervise(self) -> None:
        if not is_recording(self.config.source):
            self._load_history()
        retry_delay = MIN_RETRY_DELAY_SECONDS
        while not self._stop_requested.is_set():
            try:
                self._run_job()
                return
            except Exception as error:  # also a bug, which must not end this camera for good
                if not self._handle_error(error):
                    return
                is_refused = isinstance(error, AuthenticationError)
            self._stop_requested.wait(AUTHENTICATION_RETRY_DELAY_SECONDS if is_refused else retry_delay)
            retry_delay = min(2 * retry_delay, MAX_RETRY_DELAY_SECONDS)

    def _run_job(self) -> None:
        config = self.config
        settings = dataclasses.replace(config.settings, outputs=self._get_job_outputs())
        self._job = job = Job(
            config.source, settings, self._warn, camera_name=config.name, on_status=self._forward_status
        )
        self._playback_origin = None
        try:
            if self._stop_requested.is_set():
                job.video.close()
                return
            job.run(sinks=[self._create_view, self._prepare_history, lambda _: self])
            self._idle_state = "finished"
        finally:
            status = job.get_status()
            self._job = None
            self._previous_totals.update({name: getattr(status, name) for name in _COUNTERS})

    def _get_job_outputs(self) -> OutputSettings:
        """The status hook outlives each job. After a restart, a file that cannot be appended to goes on as NAME_2."""
        outputs = self.config.settings.outputs
        changes: dict[str, Any] = {"on_status": None}
        if self._previous_totals["frames"]:
            for option, path in list_output_files(outputs).items():
                if option not in ("events", "model"):
                    changes[option] = str(find_unused_path(path))
        return dataclasses.replace(outputs, **changes)

    def _create_view(self, video: VideoInfo) -> Sink:
        self.view = LiveView(video)
        return self.view

    def _prepare_history(self, video: VideoInfo) -> Sink:
        if video.live:  # the job has just added the row of any event that a crash interrupted
            self._load_history()
        return self.history

    def _load_history(self) -> None:
        if (log_path := self.config.settings.outputs.events) and log_path != "-":
            self.history.load(Path(log_path))

    def _handle_error(self, error: Exception) -> bool:
        """Report `error` unless it repeats the last one. Return whether another attempt could succeed."""
        source = self.config.source
        is_retryable = not isinstance(error, SettingsError) and source != "-" and get_local_path(source) is None
        message = str(error) if isinstance(error, BgmixError) else redact_message(f"{type(error).__name__}: {error}")
        if isinstance(error, AuthenticationError):
            message += f"; the next attempt is in {AUTHENTICATION_RETRY_DELAY_SECONDS / 60:g} minutes"
        elif is_retryable:
            message += "; retrying"
        self._idle_state = "offline" if is_retryable and isinstance(error, InputError) else "failed"
        if message != self._error:
            self._error = message
            self._warn(message)
            self._send_status("offline", message=message)
        return is_retryable

    def _send_status(self, message_type: str, **details: str) -> None:
        source = redact_url(str(self.config.source))
        clock = format_timestamp(time.time())
        self._forward_status(
            {"type": message_type, "camera": self.config.name, "source": source, "clock": clock} | details
        )

    def _forward_status(self, message: dict[str, Any]) -> None:
        """Pass a message to the status hook, so that `offline` and `online` alternate across jobs."""
        if message["type"] in ("offline", "online"):
            is_offline = message["type"] == "offline"
            if is_offline == self._is_reported_offline:
                return
            self._is_reported_offline = is_offline
        if self._status_hook:
            self._status_hook.send(message)
