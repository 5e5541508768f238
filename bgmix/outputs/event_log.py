"""Events as CSV or JSON lines. Each row is written as soon as its event has ended."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bgmix.errors import OutputError, SettingsError
from bgmix.files import translate_os_errors, write_atomically
from bgmix.formatting import escape_spreadsheet_path
from bgmix.motion import Event
from bgmix.outputs.destinations import Destination
from bgmix.outputs.sink import EventPhase, Sink

_SUFFIXES = (".csv", ".jsonl", ".ndjson")
_BOX_COLUMNS = ("x", "y", "width", "height")
_ORIGINAL_COLUMNS = (
    *("event", "start", "end", "duration", "peak_time", "peak_size"),
    *_BOX_COLUMNS,
    *("start_clock", "end_clock", "clip", "thumbnail"),
)
_COLUMNS = (*_ORIGINAL_COLUMNS, "kind")
_FILE_COLUMNS = ("file", "file_start", "end_file", "file_end")
_PATH_COLUMNS = ("clip", "thumbnail", "file", "end_file")
_DEFAULT_KIND = "motion"
_TAIL_BYTES = 64 << 10
_END_MARGIN_SECONDS = 0.001

EventRecord = dict[str, Any]
"""An event as JSON."""


def create_event_destination(name: str) -> Destination:
    if Path(name).suffix.lower() not in _SUFFIXES:
        raise SettingsError(f"cannot write events to {name}: end the name in .csv or .jsonl, or use - to print them")
    return Destination("events", Path(name))


def locate_event(event: Event, locate: Callable[[float], tuple[str, float]]) -> EventRecord:
    """Return the fields that name an event's files on a timeline of several. `locate` is `Video.locate`."""
    file, file_start = locate(event.start)
    end_file, file_end = locate(event.end - _END_MARGIN_SECONDS)  # an event may end exactly with its file
    values = (file, round(file_start, 3), end_file, round(file_end + _END_MARGIN_SECONDS, 3))
    return dict(zip(_FILE_COLUMNS, values, strict=True))


class EventLog(Sink):
    """Appends to the log at `path`, or creates it. `to_record` gives the fields of a row."""

    def __init__(
        self, path: Path, to_record: Callable[[Event], EventRecord] = Event.as_json, has_file_columns: bool = False
    ) -> None:
        self._path = path
        self._to_record = to_record
        self._is_csv = path.suffix.lower() == ".csv"
        self._columns = [*_COLUMNS, *_FILE_COLUMNS] if has_file_columns else list(_COLUMNS)
        self._delimiter = ","
        self.last_number = 0
        """The number of the last event that the file held when it was opened."""
        with translate_os_errors(path):
            has_content = path.is_file() and path.stat().st_size > 0
            ends_with_newline = self._read_existing() if has_content else True
            self._file = path.open("ab", buffering=0)
        try:
            if self._is_csv and not has_content:
                self._append(self._format_row(self._columns))
            elif not ends_with_newline:
                self._append("\n")
        except OutputError:
            self._file.close()
            raise

    def write_event(self, phase: EventPhase, event: Event) -> None:
        if phase == "end":
            self.write_record(self._to_record(event))

    def write_record(self, record: Mapping[str, Any]) -> None:
        if not self._is_csv:
            self._append(json.dumps(record) + "\n")
            return
        cells = {"kind": _DEFAULT_KIND, **record, **dict(zip(_BOX_COLUMNS, record["box"], strict=True))}
        if cells["kind"] != _DEFAULT_KIND and "kind" not in self._columns:
            self._add_kind_column()
        for name in _PATH_COLUMNS:
            if cells.get(name):
                cells[name] = escape_spreadsheet_path(cells[name])
        self._append(self._format_row(cells.get(name) for name in self._columns))

    def close(self, completed: bool) -> None:
        with translate_os_errors(self._path):
            self._file.close()

    def _read_existing(self) -> bool:
        """Adopt the file's columns and last event number. Return whether it ends with a newline."""
        with self._path.open("rb") as file:
            first_line = file.readline(_TAIL_BYTES).decode("utf-8-sig", "replace")
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = file.read().decode("utf-8-sig", "replace")
        if self._is_csv:
            self._delimiter = ";" if first_line.startswith("event;") else ","  # as a spreadsheet may have saved it
            self._columns = next(csv.reader([first_line], delimiter=self._delimiter), [])
            is_event_log = set(self._columns) >= set(_ORIGINAL_COLUMNS)
        else:
            is_event_log = first_line.lstrip().startswith("{") or not first_line.strip()
        if not is_event_log:
            raise OutputError(f"cannot append to {self._path}: it is not an event log of bgmix; name another file")
        for line in reversed(tail.splitlines()):
            with suppress(ValueError, LookupError, TypeError, csv.Error):  # the header, or a truncated row
                self.last_number = self._parse_event_number(line)
                break
        return tail.endswith("\n")

    def _parse_event_number(self, line: str) -> int:
        if not self._is_csv:
            return int(json.loads(line)["event"])
        cells = next(csv.reader([line], delimiter=self._delimiter), [])
        return int(dict(zip(self._columns, cells, strict=True))["event"])

    def _add_kind_column(self) -> None:
        """Migrate a log that predates the column. Until a row needs it, the log keeps its original layout."""
        with (
            write_atomically(self._path) as temporary_path,
            self._path.open(encoding="utf-8", errors="surrogateescape", newline="") as old_file,
            temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as new_file,
        ):
            for index, row in enumerate(filter(None, csv.reader(old_file, delimiter=self._delimiter))):
                new_file.write(self._format_row([*row, _DEFAULT_KIND if index else "kind"]))
            self._file.close()  # Windows cannot replace an open file
        self._columns.append("kind")
        with translate_os_errors(self._path):
            self._file = self._path.open("ab", buffering=0)

    def _format_row(self, cells: Iterable[object]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(cells)
        return line.getvalue()

    def _append(self, line: str) -> None:
        """Write all of `line` or, on a full disk, none of it."""
        data = line.encode(errors="surrogateescape")
        written_count = 0
        with translate_os_errors(self._path):
            try:
                while written_count < len(data):
                    written_count += self._file.write(data[written_count:])
            except OSError:
                with suppress(OSError):
                    self._file.truncate(self._file.seek(0, os.SEEK_END) - written_count)
                raise
