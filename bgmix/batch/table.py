"""The status of each recording, and summary.csv."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from bgmix.files import write_atomically
from bgmix.formatting import escape_spreadsheet_path

SUMMARY_FILE_NAME = "summary.csv"

type Status = Literal["done", "skipped", "failed", "stopped"]

_RECORDING_COLUMNS = ("frames", "width", "height", "duration")
_EVENT_COLUMNS = ("event", "start", "end", "peak_time", "peak_size")
_BOX_COLUMNS = ("box_x", "box_y", "box_width", "box_height")
_COLUMNS = (
    *("file", "status", *_RECORDING_COLUMNS, "events"),
    *(*_EVENT_COLUMNS, *_BOX_COLUMNS, "clip", "output", "message", "kind"),
)


@dataclass(frozen=True)
class Entry:
    name: str
    status: Status
    error: str | None = None
    result: dict[str, Any] = field(default_factory=dict)
    """The run's summary. Outputs are relative to the output directory, and clips to the directory of the outputs."""

    def as_json(self) -> dict[str, Any]:
        return self.result | {"source": self.name, "status": self.status, "error": self.error}


def write_table(path: Path, entries: Sequence[Entry]) -> None:
    """Write a row for each event, and one for each recording without any. Excel needs the byte-order mark."""
    count_columns = {column: None for entry in entries for column in _flatten_counts(entry.result)}
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.DictWriter(file, [*_COLUMNS, *count_columns], quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for entry in entries:
            writer.writerows(_create_rows(entry))


def _flatten_counts(result: dict[str, Any]) -> dict[str, float]:
    """Return the results of `--line` and `--zone` by column, such as line_gate_forward."""
    return {
        f"{prefix}_{name}_{quantity}": value
        for prefix, key in (("line", "lines"), ("zone", "zones"))
        for name, counts in result.get(key, {}).items()
        for quantity, value in counts.items()
    }


def _create_rows(entry: Entry) -> Iterator[dict[str, Any]]:
    row: dict[str, Any] = {
        "file": escape_spreadsheet_path(entry.name),
        "status": "done" if entry.status == "skipped" else entry.status,
    }
    result = entry.result
    # The prefix keeps a message that starts with a file name from being read as a formula.
    if entry.error:
        row["message"] = f"error: {entry.error}"
    elif result.get("warnings"):
        row["message"] = f"warning: {'; '.join(result['warnings'])}"
    elif result.get("notes"):
        row["message"] = f"note: {'; '.join(result['notes'])}"
    if not result:
        yield row
        return

    first_output = next(filter(None, result["outputs"].values()), "")
    row |= {column: result[column] for column in _RECORDING_COLUMNS}
    row |= _flatten_counts(result)
    row["events"] = len(result["events"])
    if first_output:
        row["output"] = escape_spreadsheet_path(first_output)
    if not result["events"]:
        yield row
    for event in result["events"]:
        event_row = row | {column: event[column] for column in _EVENT_COLUMNS}
        event_row |= dict(zip(_BOX_COLUMNS, event["box"], strict=True))
        event_row["kind"] = event.get("kind", "motion")  # records of version 0.1.0 have no kind
        if event["clip"]:
            event_row["clip"] = escape_spreadsheet_path((Path(first_output).parent / event["clip"]).as_posix())
        yield event_row
