"""A journal of the events that have started but have no row yet, so that a killed run loses none."""

import json
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from bgmix.errors import OutputError, emit_warning
from bgmix.files import get_sidecar_path, write_atomically
from bgmix.motion import Event
from bgmix.outputs.event_log import EventLog, EventRecord
from bgmix.outputs.sink import EventPhase, Sink
from bgmix.pipeline import Result

_SAVE_INTERVAL_SECONDS = 1.0
_CLIP_FIELDS = ("clip", "thumbnail")


class EventJournal(Sink):
    """Keeps the open events in a hidden file beside the log. It must come after the log in the list of sinks."""

    def __init__(self, log_path: Path) -> None:
        self._path = _get_journal_path(log_path)
        self._records: dict[int, EventRecord] = {}
        self._next_save_time = 0.0
        self._latest_event: Event | None = None

    def write(self, result: Result) -> None:
        self._latest_event = result.event or self._latest_event
        self.poll(is_offline=False)

    def poll(self, is_offline: bool) -> None:
        event = self._latest_event
        if event and event.number in self._records and time.monotonic() >= self._next_save_time:
            record = self._records[event.number]
            self._records[event.number] = event.as_json() | {name: record[name] for name in _CLIP_FIELDS}
            self._save()

    def write_event(self, phase: EventPhase, event: Event) -> None:
        if phase == "start":
            self._records[event.number] = event.as_json()
        else:
            self._records.pop(event.number, None)
        self._save()

    def _save(self) -> None:
        self._next_save_time = time.monotonic() + _SAVE_INTERVAL_SECONDS
        with suppress(OutputError, OSError):  # the log reports a full disk
            if self._records:
                with write_atomically(self._path, sync=False) as temporary_path:
                    temporary_path.write_text(json.dumps(list(self._records.values())), encoding="ascii")
            else:
                self._path.unlink()


def recover_event_log(log_path: Path) -> int:
    """Append the rows that a killed run left in the journal. Return the number of the last event in the log."""
    journal_path = _get_journal_path(log_path)
    try:
        records = json.loads(journal_path.read_bytes())
    except OSError, ValueError:  # none, or one that a power cut left empty
        records = []
    if not (records or log_path.is_file()):
        return 0
    with ExitStack() as stack:
        log = EventLog(log_path)
        stack.callback(log.close, completed=True)
        last_number = log.last_number
        for record in records:
            if record["event"] > last_number:
                missing_files = [name for name in _CLIP_FIELDS if record[name] and not Path(record[name]).is_file()]
                log.write_record(record | dict.fromkeys(missing_files))
                last_number = record["event"]
                emit_warning(
                    f"the previous run ended abruptly during event {last_number}; its row is now in {log_path}"
                )
    with suppress(OSError):
        journal_path.unlink()
    return last_number


def _get_journal_path(log_path: Path) -> Path:
    return get_sidecar_path(log_path, ".journal")
