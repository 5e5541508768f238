import csv
import json
import shutil
from pathlib import Path

import pytest
from harness import limit_file_size

from bgmix import Box, Event, OutputError
from bgmix.outputs.event_log import EventLog

RELEASED = Path(__file__).parents[1] / "cli" / "released"


def append_event(path, **fields):
    log = EventLog(path)
    try:
        log.write_event("end", Event(log.last_number + 1, 1.0, 2.0, 1.5, 0.1, Box(1, 2, 3, 4), **fields))
    finally:
        log.close(completed=True)


def read_rows(path, delimiter=","):
    lines = path.read_text("utf-8-sig").splitlines()
    return list(csv.DictReader(lines, delimiter=delimiter) if path.suffix == ".csv" else map(json.loads, lines))


@pytest.mark.parametrize("name", ["events.csv", "events.jsonl"])
def test_released_log_is_appended_to_and_numbers_continue(tmp_path, name):
    path = Path(shutil.copy(RELEASED / name, tmp_path))
    append_event(path)
    assert path.read_bytes().startswith((RELEASED / name).read_bytes())
    rows = read_rows(path)
    assert [int(row["event"]) for row in rows] == [1, 2, 3]
    assert float(rows[2]["peak_time"]) == 1.5
    assert None not in rows[2]  # no cell beyond the header


def test_released_csv_gains_the_kind_column_when_a_row_needs_it(tmp_path):
    path = Path(shutil.copy(RELEASED / "events.csv", tmp_path))
    append_event(path, kind="scene_change")
    append_event(path)
    rows = read_rows(path)
    assert [row.pop("kind") for row in rows] == ["motion", "motion", "scene_change", "motion"]
    assert rows[:2] == read_rows(RELEASED / "events.csv")


def test_log_saved_by_a_spreadsheet_keeps_its_layout(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text((RELEASED / "events.csv").read_text().replace(",", ";").rstrip(), "utf-8-sig")
    append_event(path)
    assert [(row["event"], row["x"]) for row in read_rows(path, ";")] == [("1", "30"), ("2", "58"), ("3", "1")]


@pytest.mark.parametrize("name", ["events.csv", "events.jsonl"])
def test_truncated_last_row_does_not_corrupt_the_next(tmp_path, name):
    path = tmp_path / name
    path.write_bytes((RELEASED / name).read_bytes()[:-60])
    append_event(path)
    last_line = path.read_text().splitlines()[-1]
    assert last_line.startswith(("2,1.0,2.0,", '{"event": 2, "start": 1.0'))


def test_full_disk_leaves_no_partial_row(tmp_path):
    path = Path(shutil.copy(RELEASED / "events.jsonl", tmp_path))
    with limit_file_size(path.stat().st_size + 20), pytest.raises(OutputError):
        append_event(path)
    assert path.read_bytes() == (RELEASED / "events.jsonl").read_bytes()


@pytest.mark.parametrize("name", ["notes.csv", "notes.jsonl"])
def test_foreign_file_is_not_appended_to(tmp_path, name):
    (tmp_path / name).write_text("name,price\n")
    with pytest.raises(OutputError, match="not an event log"):
        append_event(tmp_path / name)
    assert (tmp_path / name).read_text() == "name,price\n"


def test_clip_path_is_not_a_spreadsheet_formula(tmp_path):
    append_event(tmp_path / "e.csv", clip="=1+1/a.mp4", thumbnail="clips/a.jpg")
    (row,) = read_rows(tmp_path / "e.csv")
    assert (row["clip"], row["thumbnail"]) == ("./=1+1/a.mp4", "clips/a.jpg")
