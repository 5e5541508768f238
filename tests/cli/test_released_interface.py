"""Names that users' scripts depend on, written out so that no rename can change them unnoticed.

The files in released/ come from version 0.1.0.
"""

import csv
import re
from pathlib import Path

import pytest
from harness import run_bgmix, write_video
from scenes import generate_walker_frames

RELEASED = Path(__file__).with_name("released")
SUMMARY_KEYS = [
    *("source", "frames", "width", "height", "duration", "seconds", "dropped", "interrupted"),
    *("outputs", "warnings", "events"),
]
EVENT_KEYS = [
    *("event", "start", "end", "duration", "peak_time", "peak_size", "box"),
    *("start_clock", "end_clock", "clip", "thumbnail"),
]
CSV_HEADER = "event,start,end,duration,peak_time,peak_size,x,y,width,height,start_clock,end_clock,clip,thumbnail"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_command_names():
    commands = re.findall(r"^  (\w+) ", run_bgmix("--help").out.partition("Commands:")[2], re.MULTILINE)
    assert commands[:5] == ["run", "compare", "batch", "pixel", "fit"]


def test_released_config_file_gives_released_keys_and_columns():
    write_video("hall.mp4", generate_walker_frames(100, start=50))
    summary = run_bgmix("run", "hall.mp4", "--config", RELEASED / "settings.toml", "--json").summary
    assert list(summary)[: len(SUMMARY_KEYS)] == SUMMARY_KEYS
    assert summary["frames"] == 90
    assert list(summary["outputs"]) == ["masks", "overlay", "background", "events", "clips", "model"]
    (event,) = summary["events"]
    assert list(event) == [*EVENT_KEYS, "kind"]
    assert Path("events.csv").read_text().splitlines()[0] == f"{CSV_HEADER},kind"
    (row,) = csv.DictReader(Path("events.csv").read_text().splitlines())
    assert [int(row[name]) for name in ("x", "y", "width", "height")] == event["box"]
