"""All outputs of one run, and the order in which they are notified and closed."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bgmix.motion import Event
from bgmix.outputs.destinations import Destination
from bgmix.outputs.notifications import Clip, EventNotifier, Notification, relocate_clip
from bgmix.outputs.recovery import RecoveringSink, ReportState
from bgmix.outputs.sink import Sink
from bgmix.outputs.staging import OutputFiles
from bgmix.pipeline import Result


class OutputSet:
    """Distributes results and event notifications, and closes the sinks in the order that keeps their files consistent.

    Writers produce files from frames. Logs record events, with the paths of their clips. Listeners, such as hooks, may
    open those paths, so while clips are staged they are notified only once the clips are in their final location.
    """

    def __init__(self, files: OutputFiles, events: list[Event], live: bool, report_state: ReportState) -> None:
        self.clips: dict[int, Clip] = {}
        """By event number; for the clip sink to fill."""
        self._files = files
        self._live = live
        self._report_state = report_state
        self._notifier = EventNotifier(events, self.clips)
        self._writers: list[Sink] = []
        self._logs: list[Sink] = []
        self._listeners: list[Sink] = []
        self._sinks: list[Sink] = []
        self._recovering_sinks: dict[str, RecoveringSink] = {}
        self._deferred: list[Notification] = []

    def add_file(self, destination: Destination, create_sink: Callable[[Path], Sink]) -> None:
        """Add the sink of an output option. On a live source it is recreated after an error."""
        option = destination.option
        path = self._files.paths[option]
        sink: Sink
        if self._live:
            sink = RecoveringSink(dataclasses.replace(destination, path=path), create_sink, self._report_output_state)
            self._recovering_sinks[option] = sink
        else:
            sink = create_sink(path)
        if option == "events":
            self.add_log(sink)
        else:
            self.add_writer(sink)

    def add_writer(self, sink: Sink) -> None:
        self._writers.append(sink)
        self._sinks.append(sink)

    def add_log(self, sink: Sink) -> None:
        self._logs.append(sink)
        self._sinks.append(sink)

    def add_listener(self, sink: Sink) -> None:
        self._listeners.append(sink)
        self._sinks.append(sink)

    def write(self, result: Result) -> None:
        for sink in self._sinks:
            sink.write(result)
        self._notify(self._sinks)

    def poll(self, is_offline: bool) -> None:
        for sink in self._sinks:
            sink.poll(is_offline)
        self._notify(self._sinks)

    def finish(self, completed: bool, keep_partial: bool) -> None:
        """Close every sink, even if one raises. Staged files replace the old ones only if `completed`.

        Otherwise they are kept beside the old ones if `keep_partial`, and removed if not.
        """
        with ExitStack() as stack:
            stack.push(partial(_close_sinks, self._listeners, completed))
            stack.callback(self._files.discard)
            with ExitStack() as file_stack:
                file_stack.push(partial(_close_sinks, self._logs, completed))
                file_stack.callback(self._write_last_rows, completed, keep_partial)
                file_stack.push(partial(_close_sinks, self._writers, completed))
            if completed:
                self._files.commit([option for option, sink in self._recovering_sinks.items() if sink.has_failed])
            if completed or keep_partial:
                self._files.keep_partial()
            _deliver(self._deferred, self._listeners)

    def _report_output_state(self, option: str, error: str | None) -> None:
        if error and option == "clips":
            for clip in self.clips.values():  # their events must end however the sink failed
                clip.is_closed = True
        self._report_state(option, error)

    def _write_last_rows(self, completed: bool, keep_partial: bool) -> None:
        self._notify([*self._logs, *self._listeners])
        if completed:
            self._deferred = [relocate_clip(item, self._files.get_final_path("clips")) for item in self._deferred]
        elif not keep_partial:
            self._deferred.clear()  # their clips are about to be removed
        _deliver(self._deferred, self._logs)

    def _notify(self, sinks: Sequence[Sink]) -> None:
        if notifications := self._notifier.collect_notifications():
            if self._files.is_staged("clips"):
                self._deferred += notifications
            else:
                _deliver(notifications, sinks)


def _deliver(notifications: Sequence[Notification], sinks: Sequence[Sink]) -> None:
    for phase, event in notifications:
        for sink in sinks:
            sink.write_event(phase, event)


def _close_sinks(sinks: Sequence[Sink], completed: bool, error_type: type[BaseException] | None, *_: object) -> None:
    """An exit callback for `ExitStack.push`."""
    with ExitStack() as stack:
        for sink in reversed(sinks):
            stack.callback(sink.close, completed and error_type is None)
