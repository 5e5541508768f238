"""The recent events of one camera: those in its log, and those that happen while it runs."""

import csv
import json
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from bgmix.motion import Event
from bgmix.outputs.sink import EventPhase, Sink

MAX_EVENT_COUNT = 10_000
_TAIL_BYTES = 512 * MAX_EVENT_COUNT


class HistoryEntry(NamedTuple):
    """Entries sort from oldest to newest."""

    timestamp: float
    """Its start as `time.time()`; 0 in a recording."""
    number: int
    start: float
    """Seconds of the video."""
    duration: float | None
    """None while it is ongoing."""
    kind: str
    clip: str
    """The name of a file in the camera's directory of clips, or empty."""
    thumbnail: str


class EventHistory(Sink):
    """Holds the last `MAX_EVENT_COUNT` events. Safe in any thread."""

    def __init__(self, clip_directory: str | None) -> None:
        self._clip_directory = Path(clip_directory) if clip_directory else None
        self._lock = threading.Lock()
        self.entries: list[HistoryEntry] = []
        """Oldest first. It is replaced and never modified, so that readers need no lock."""

    def load(self, log_path: Path) -> None:
        """Add the rows of an event log. Rows that cannot be parsed are skipped."""
        entries = []
        with suppress(OSError):  # the job reports a log that it cannot use
            for record in _read_last_records(log_path) if log_path.is_file() else ():
                with suppress(ValueError, LookupError, TypeError, OverflowError):
                    entries.append(_parse_record(record))
        self._merge(entries)

    def write_event(self, phase: EventPhase, event: Event) -> None:
        entry = _parse_record(event.as_json())
        self._merge([entry._replace(duration=None) if phase == "start" else entry])

    def locate_file(self, name: str) -> Path | None:
        """Return the path of a clip or thumbnail, or None unless `name` belongs to one of these events."""
        is_listed = any(name == entry.clip or name == entry.thumbnail for entry in reversed(self.entries))
        return self.get_existing_path(name) if is_listed else None

    def get_existing_path(self, name: str) -> Path | None:
        if not (name and self._clip_directory):
            return None
        path = self._clip_directory / name
        return path if os.path.isfile(path) and not path.is_symlink() else None  # noqa: PTH113 (never raises)

    def _merge(self, new_entries: list[HistoryEntry]) -> None:
        with self._lock:
            by_start = {entry[:2]: entry for entry in (*self.entries, *new_entries)}
            self.entries = sorted(by_start.values())[-MAX_EVENT_COUNT:]


def _read_last_records(path: Path) -> Iterator[Mapping[str, Any]]:
    with path.open("rb") as file:
        header = file.readline(_TAIL_BYTES).decode("utf-8-sig", "replace")
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = file.read().decode("utf-8-sig", "surrogateescape").splitlines()
    if path.suffix.lower() == ".csv":
        with suppress(csv.Error):
            yield from csv.DictReader([header, *lines], delimiter=";" if header.startswith("event;") else ",")
        return
    for line in lines:
        with suppress(ValueError):
            yield json.loads(line)


def _parse_record(record: Mapping[str, Any]) -> HistoryEntry:
    start_clock = record["start_clock"]
    return HistoryEntry(
        timestamp=datetime.fromisoformat(start_clock).timestamp() if start_clock else 0.0,
        number=int(record["event"]),
        start=_parse_seconds(record["start"]),
        duration=_parse_seconds(record["duration"]),
        kind=sys.intern(record.get("kind") or "motion"),
        clip=_get_file_name(record["clip"], ".mp4"),
        thumbnail=_get_file_name(record["thumbnail"], ".jpg"),
    )


def _parse_seconds(value: object) -> float:
    seconds = float(str(value).replace(",", "."))  # as a spreadsheet may have saved it
    return round(seconds * 1000) / 1000  # raises for NaN and infinity, which JSON cannot hold


def _get_file_name(path: str | None, suffix: str) -> str:
    """The directory is dropped, so that clips are still found after it has moved, and no row can lead out of it."""
    return Path(path).name if path and Path(path).suffix == suffix else ""
