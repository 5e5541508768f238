"""The state of a running job, for `--on-status` and for monitors in other threads."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bgmix.errors import emit_warning
from bgmix.formatting import format_timestamp
from bgmix.outputs.sink import Sink
from bgmix.pipeline import Result

_RATE_WINDOW_SECONDS = 5.0
_RATE_WINDOW_FRAMES = 1000


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    online: bool = False
    """Whether frames are arriving: false before the first frame, while a camera is lost, and after the run."""
    fps: float = 0.0
    """Frames processed per second, over the last few seconds."""
    frames: int = 0
    dropped: int = 0
    events: int = 0
    """The number of events that have ended."""
    scene_changed: bool = False
    output_errors: Mapping[str, str] = field(default_factory=dict)
    """By option, the message of each output that is failing at present."""


class StatusMonitor(Sink):
    """Passes a message to `send` whenever the camera goes offline or returns, or an output starts to fail."""

    def __init__(self, source_name: str, send: Callable[[dict[str, Any]], None]) -> None:
        self._source_name = source_name
        self._send = send
        self._lock = threading.Lock()
        self._frame_times: deque[float] = deque(maxlen=_RATE_WINDOW_FRAMES)
        self._output_errors: dict[str, str] = {}
        self._was_lost = False
        self.is_online = False
        self.scene_changed = False

    def write(self, result: Result) -> None:
        self._frame_times.append(time.monotonic())
        self.scene_changed = result.scene_changed

    def update_connection(self, is_offline: bool) -> None:
        if is_offline != self._was_lost:
            self._was_lost = is_offline
            self._send_message("offline" if is_offline else "online")
        self.is_online = bool(self._frame_times) and not is_offline

    def close(self, completed: bool) -> None:
        self.is_online = False

    def report_output_state(self, option: str, error: str | None) -> None:
        """Record the error of an output, or with None its recovery. Only changes are reported. Thread-safe."""
        with self._lock:
            was_failing = self._output_errors.pop(option, None) is not None
            if error:
                self._output_errors[option] = error
        if error and not was_failing:
            emit_warning(f"{error}; detection continues, and --{option} resumes when it can")
            self._send_message("output_error", output=option, message=error)
        elif was_failing and not error:
            emit_warning(f"--{option} is being written again")

    def get_output_errors(self) -> dict[str, str]:
        with self._lock:
            return dict(self._output_errors)

    def measure_frame_rate(self) -> float:
        current_time = time.monotonic()
        times = [value for value in self._frame_times.copy() if value > current_time - _RATE_WINDOW_SECONDS]
        if len(times) < 2 or times[-1] == times[0]:
            return len(times) / _RATE_WINDOW_SECONDS
        return (len(times) - 1) / (times[-1] - times[0])

    def _send_message(self, message_type: str, **details: str) -> None:
        self._send(
            {"type": message_type, "source": self._source_name, "clock": format_timestamp(time.time())} | details
        )
