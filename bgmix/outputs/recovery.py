"""On a live source, an output that fails is reported and reopened later, while detection continues."""

import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bgmix.errors import OutputError, emit_warning
from bgmix.files import translate_os_errors
from bgmix.formatting import format_count
from bgmix.motion import Event
from bgmix.outputs.destinations import LOG_OPTIONS, Destination, find_unused_path
from bgmix.outputs.sink import EventPhase, Sink
from bgmix.pipeline import Result

CHECK_INTERVAL_SECONDS = 1.0
"""Between checks that the output still exists, and before the first attempt to reopen it."""
MAX_RETRY_DELAY_SECONDS = 60.0
MAX_QUEUED_EVENTS = 20_000
_PROBE_BYTES = 64 << 10

ReportState = Callable[[str, str | None], None]
"""Called with an output's option and its error message, or None when the output works again."""


class RecoveringSink(Sink):
    """Wraps the sink that `create_sink` makes for a path, and replaces it after an `OutputError` or a deletion.

    Frames are dropped meanwhile; events are queued. A file that cannot be appended to continues as NAME_2.EXT.
    """

    def __init__(
        self, destination: Destination, create_sink: Callable[[Path], Sink], report_state: ReportState
    ) -> None:
        self._destination = destination
        self._create_sink = create_sink
        self._report_state = report_state
        self._path = destination.path
        self._sink: Sink | None = None
        self._queued_events: deque[tuple[EventPhase, Event]] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._retry_delay = CHECK_INTERVAL_SECONDS
        self._open_time = self._next_check_time = time.monotonic()
        self._has_existed = False
        self.has_failed = False
        try:
            self._sink = create_sink(self._path)
        except OutputError as error:
            self._handle_error(error)

    def write(self, result: Result) -> None:
        self._call_sink(lambda sink: sink.write(result))

    def write_event(self, phase: EventPhase, event: Event) -> None:
        self._queued_events.append((phase, event))
        if self._sink:
            self._next_check_time = 0  # a row written to a deleted file would be lost
        self._call_sink(self._flush_events)

    def poll(self, is_offline: bool) -> None:
        self._call_sink(lambda sink: sink.poll(is_offline))

    def close(self, completed: bool) -> None:
        self._next_check_time = 0
        self._call_sink(self._flush_events)
        sink, self._sink = self._sink, None
        try:
            if sink:
                sink.close(completed)
        except OutputError as error:
            self.has_failed = True
            emit_warning(str(error))
        lost_count = sum(phase == "end" for phase, _ in self._queued_events)
        if lost_count and self._destination.option == "events":
            emit_warning(f"{format_count(lost_count, 'event')} could not be written to {self._path}")

    def _call_sink(self, action: Callable[[Sink], None]) -> None:
        if time.monotonic() >= self._next_check_time:
            self._next_check_time = time.monotonic() + CHECK_INTERVAL_SECONDS
            if self._sink:
                self._check_for_deletion()
            if not self._sink:
                self._reopen()
        try:
            if self._sink:
                action(self._sink)
        except OutputError as error:
            self._handle_error(error)

    def _check_for_deletion(self) -> None:
        if self._path.exists():
            self._has_existed = True
        elif self._has_existed or not self._path.parent.exists():
            self._handle_error(OutputError(f"cannot write {self._path}: it was deleted or moved"))

    def _flush_events(self, sink: Sink) -> None:
        while self._queued_events:
            sink.write_event(*self._queued_events[0])
            self._queued_events.popleft()

    def _handle_error(self, error: OutputError) -> None:
        sink, self._sink = self._sink, None
        if sink:
            with suppress(OutputError):
                sink.close(completed=False)
        self.has_failed = True
        self._report_state(self._destination.option, str(error))
        # Back off while each attempt fails again soon, as on a disk that is almost full.
        if time.monotonic() - self._open_time > MAX_RETRY_DELAY_SECONDS:
            self._retry_delay = CHECK_INTERVAL_SECONDS
        self._next_check_time = time.monotonic() + self._retry_delay
        self._retry_delay = min(2 * self._retry_delay, MAX_RETRY_DELAY_SECONDS)

    def _reopen(self) -> None:
        destination = self._destination
        if destination.is_stream:  # opening a named pipe without a reader would block
            return
        try:
            destination.prepare()
            with translate_os_errors(destination.path), tempfile.TemporaryFile(dir=destination.directory) as probe:
                probe.write(bytes(_PROBE_BYTES))
        except OutputError:
            return
        is_appendable = destination.pattern or destination.option in LOG_OPTIONS
        self._path = destination.path if is_appendable else find_unused_path(destination.path)
        self._open_time = time.monotonic()
        try:
            self._sink = self._create_sink(self._path)
            self._flush_events(self._sink)
        except OutputError as error:
            self._handle_error(error)
        else:
            self._has_existed = self._path.exists()
            self._report_state(destination.option, None)
