"""A row for each track in each frame, as CSV, JSON lines or MOTChallenge text."""

import json
import os
from contextlib import suppress
from pathlib import Path

from bgmix.errors import OutputError, SettingsError
from bgmix.files import translate_os_errors
from bgmix.motion import Track
from bgmix.outputs.destinations import Destination
from bgmix.outputs.sink import Sink, VideoInfo
from bgmix.pipeline import Result
from bgmix.video import Frame

COLUMNS = (
    *("frame", "time", "id", "x", "y", "width", "height"),
    *("centroid_x", "centroid_y", "area", "velocity_x", "velocity_y", "visible"),
)
_CSV_HEADER = ",".join(COLUMNS) + "\n"
_TAIL_BYTES = 4 << 20  # more than one frame's rows


def _get_values(frame: Frame, track: Track) -> tuple[float, ...]:
    """Return the values of `COLUMNS`."""
    centroid = (round(value, 2) for value in track.centroid)
    velocity = (round(value, 1) + 0.0 for value in track.velocity)  # the addition turns -0.0 into 0.0
    return frame.index, round(frame.time, 4), track.id, *track.box, *centroid, track.area, *velocity, int(track.visible)


def _format_csv_row(frame: Frame, track: Track) -> str:
    return ",".join(map(str, _get_values(frame, track))) + "\n"


def _format_json_row(frame: Frame, track: Track) -> str:
    return json.dumps(dict(zip(COLUMNS, _get_values(frame, track), strict=True))) + "\n"


def _format_motchallenge_row(frame: Frame, track: Track) -> str:
    """Frames count from 1. After the box come a confidence and three unused world coordinates."""
    x, y, width, height = track.box
    return f"{frame.index + 1},{track.id},{x},{y},{width},{height},1,-1,-1,-1\n"


_FORMATTERS = {
    ".csv": _format_csv_row,
    ".jsonl": _format_json_row,
    ".ndjson": _format_json_row,
    ".txt": _format_motchallenge_row,
}


def create_track_destination(name: str) -> Destination:
    if Path(name).suffix.lower() not in _FORMATTERS:
        raise SettingsError(f"cannot write tracks to {name}: end the name in .csv, .jsonl, or .txt for MOTChallenge")
    return Destination("tracks", Path(name))


class TrackSink(Sink):
    """Appends to the file at `path`, or creates it. Ids continue after those at the end of an existing file.

    On a live source, each frame's rows reach the file at once.
    """

    def __init__(self, path: Path, video: VideoInfo) -> None:
        self._path = path
        self._is_live = video.live
        self._format_row = _FORMATTERS[path.suffix.lower()]
        with translate_os_errors(path):
            has_rows = path.is_file() and path.stat().st_size > 0
            self._id_offset = self._resume_file() if has_rows else 0
            self._file = path.open("a", encoding="ascii", newline="")
        if self._format_row is _format_csv_row and not has_rows:
            try:
                self._write_text(_CSV_HEADER)
            except OutputError:
                self.close(completed=False)
                raise

    def write(self, result: Result) -> None:
        tracks = result.tracks
        if self._id_offset:
            tracks = [track._replace(id=track.id + self._id_offset) for track in tracks]
        if tracks:
            self._write_text("".join(self._format_row(result.frame, track) for track in tracks))

    def close(self, completed: bool) -> None:
        with translate_os_errors(self._path):
            self._file.close()

    def _resume_file(self) -> int:
        """Remove a last row that was cut short, and return the largest id among the last rows."""
        with self._path.open("rb+") as file:
            first_line = file.readline(_TAIL_BYTES).decode("utf-8-sig", "replace")
            if self._format_row is _format_csv_row:
                is_track_file = first_line.strip() == _CSV_HEADER.strip()
            else:
                is_track_file = self._parse_id(first_line) > 0
            if not is_track_file:
                raise OutputError(f"cannot append to {self._path}: it is not a track file of bgmix; name another file")
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _TAIL_BYTES))
            *lines, partial_line = file.read().split(b"\n")
            if lines:
                file.truncate(size - len(partial_line))
            else:
                file.write(b"\n")
        if size > _TAIL_BYTES:
            del lines[:1]  # it may begin in the middle of a row
        return max((self._parse_id(line.decode("ascii", "replace")) for line in lines or [partial_line]), default=0)

    def _parse_id(self, line: str) -> int:
        """Return the id in a row, or 0 if `line` is not one."""
        with suppress(ValueError, LookupError, TypeError):
            if self._format_row is _format_json_row:
                return int(json.loads(line)["id"])
            return int(line.split(",")[COLUMNS.index("id") if self._format_row is _format_csv_row else 1])
        return 0

    def _write_text(self, text: str) -> None:
        with translate_os_errors(self._path):
            self._file.write(text)
            if self._is_live:
                self._file.flush()
