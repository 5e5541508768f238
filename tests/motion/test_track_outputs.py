import csv
import json

import cv2
import numpy as np
import pytest
from harness import read_video, run_bgmix, write_video
from mask_scenes import compute_iou
from scenes import generate_walker_frames, get_walker_box

import bgmix
from bgmix.motion import Box
from bgmix.outputs.drawing import GREEN, draw_box
from bgmix.outputs.sink import VideoInfo
from bgmix.outputs.tracks import TrackSink
from bgmix.video import VideoWriter

START = 30
COLUMNS = "frame time id x y width height centroid_x centroid_y area velocity_x velocity_y visible"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "walker.mp4", generate_walker_frames(130, START))


def test_the_three_formats_hold_the_same_track(video, tmp_path):
    for name in ("t.csv", "t.jsonl", "t.txt"):
        assert run_bgmix("run", video, "--tracks", tmp_path / name).status == 0
    records = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    header, *rows = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert header == list(records[0]) == COLUMNS.split()
    assert [list(map(float, row)) for row in rows] == [list(record.values()) for record in records]
    boxes = [[record[name] for name in Box._fields] for record in records]
    expected = [[record["frame"] + 1, 1, *box, 1, -1, -1, -1] for record, box in zip(records, boxes, strict=True)]
    assert np.loadtxt(tmp_path / "t.txt", delimiter=",").tolist() == expected
    assert len(records) > 75
    for record, box in zip(records[10:-10], boxes[10:-10], strict=True):
        assert record["time"] == pytest.approx(record["frame"] / 25)
        assert compute_iou(box, get_walker_box(record["frame"], START)) > 0.7


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.txt"])
def test_a_restarted_camera_appends_with_new_ids(video, tmp_path, name):
    path = tmp_path / name
    info = VideoInfo(name="camera", stem="camera", width=160, height=120, source_size=(160, 120), rate=25, live=True)
    result = list(bgmix.watch(video, end=3))[-1]
    for _ in range(3):
        sink = TrackSink(path, info)
        sink.write(result)
        sink.close(completed=False)
        complete_text = path.read_text()
        path.write_text(complete_text + complete_text[:9])  # a row that a power cut left incomplete
    lines = complete_text.splitlines()
    if name == "t.txt":
        ids = [line.split(",")[1] for line in lines]
    else:
        ids = [row["id"] for row in (csv.DictReader(lines) if name == "t.csv" else map(json.loads, lines))]
    assert list(map(int, ids)) == [1, 2, 3]

    path.write_text("name,age\nincomplete")
    with pytest.raises(bgmix.OutputError, match="not a track file"):
        TrackSink(path, info)
    assert path.read_text() == "name,age\nincomplete"


def test_an_unknown_track_format_is_a_usage_error(video, tmp_path):
    outcome = run_bgmix("run", video, "--tracks", tmp_path / "t.xlsx")
    assert outcome.status == 2
    assert ".csv" in outcome.err


def test_counts_reach_the_summary_and_the_overlay(video, tmp_path):
    options = "--line", "gate=120,120 120,0", "--zone", "bay=10,30,50,80", "--overlay", tmp_path / "overlay.mp4"
    summary = run_bgmix("run", video, "--json", *options).summary
    assert summary["lines"] == {"gate": {"forward": 1, "backward": 0}}
    assert summary["zones"] == {"bay": {"entries": 1, "dwell_seconds": pytest.approx(1, abs=0.15)}}
    image = read_video(tmp_path / "overlay.mp4", "bgr24")[0][START + 48].astype(int)
    blue, green, red = image.transpose(2, 0, 1)
    is_green = (green > blue + 90) & (green > red + 90)
    assert is_green[50:72, 76:82].any(axis=1).all(), "the left edge of the box"
    assert is_green[56:64, 30:55].any(axis=0).all(), "the trail"
    assert (blue - red)[10:50, 118:123].max(axis=1).min() > 90, "the line"
    assert (red - green)[80:100, 8:13].max(axis=1).min() > 50, "the zone"


@pytest.mark.parametrize("offset", [0, 1])
def test_a_box_keeps_its_color_in_video(tmp_path, offset):
    image = np.full((120, 160, 3), 100, np.uint8)
    draw_box(image, Box(40 + offset, 30 + offset, 50, 41), GREEN)
    with VideoWriter(tmp_path / "box.mp4", 25) as writer:
        writer.write(image, 0)
    decoded = read_video(tmp_path / "box.mp4", "bgr24")[0][0]
    assert decoded[(image == GREEN).all(axis=2)].mean(axis=0) == pytest.approx(GREEN, abs=35)


def test_the_heatmap_colors_only_the_path(video, tmp_path):
    paths = tmp_path / "heatmap.png", tmp_path / "background.png"
    assert run_bgmix("run", video, "--heatmap", paths[0], "--background", paths[1]).status == 0
    is_changed = (cv2.imread(paths[0]) != cv2.imread(paths[1])).any(axis=2)
    assert is_changed[48:72, 10:150].all()
    assert not is_changed[:38].any()
    assert not is_changed[82:100].any()


def test_a_video_without_objects_gives_a_header_and_a_heatmap(video, tmp_path):
    options = "--tracks", tmp_path / "t.csv", "--heatmap", tmp_path / "heatmap.jpg"
    assert run_bgmix("run", video, "--end", 1, *options).status == 0
    assert (tmp_path / "t.csv").read_text() == COLUMNS.replace(" ", ",") + "\n"
    assert cv2.imread(tmp_path / "heatmap.jpg").shape == (120, 160, 3)
