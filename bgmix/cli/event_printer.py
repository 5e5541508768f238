"""What `bgmix run` prints while it works."""

import json
import sys

from bgmix.cli.console import flush_or_discard, is_reader_gone, print_message, print_result
from bgmix.formatting import format_timecode
from bgmix.job import Job
from bgmix.motion import Event
from bgmix.outputs.sink import EventPhase, Sink, VideoInfo


class EventPrinter(Sink):
    """Announces a live source and its events on stderr. With `prints_records`, prints JSON lines on stdout."""

    def __init__(self, job: Job, video: VideoInfo, prints_records: bool) -> None:
        self._job = job
        self._live = video.live
        self._prints_records = prints_records
        if video.live:
            print_message(f"watching {video.name} at {video.width}x{video.height}; Ctrl-C stops")

    def write_event(self, phase: EventPhase, event: Event) -> None:
        record = self._job.to_record(event)
        if phase == "start" and self._live:
            start = record["start_clock"] or format_timecode(event.start)
            print_message(f"event {event.number} started at {start}")
        if phase == "end" and self._prints_records:
            print_line = self._print_or_report if self._live else print_result
            if not print_line(json.dumps(record)):
                self._job.stop()

    def close(self, completed: bool) -> None:
        flush_or_discard(sys.stdout)

    def _print_or_report(self, line: str) -> bool:
        """Like `print_result`, but on a full disk the line stays buffered until a later flush succeeds."""
        try:
            print(line, flush=True)
        except OSError as error:
            if is_reader_gone(error):
                return False
            self._job.report_output_state("events", f"cannot print the events: {error.strerror}")
        else:
            self._job.report_output_state("events", None)
        return True
