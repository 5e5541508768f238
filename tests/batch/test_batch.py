"""`bgmix batch`: inputs, outputs, the summary table, and resuming."""

import json
import os
import re
import shlex
import shutil
from functools import partial
from pathlib import Path, PureWindowsPath

import cv2
import numpy as np
import pytest
from batch_harness import (
    BUSY_FRAME_COUNT,
    QUIET_FRAME_COUNT,
    get_statuses,
    list_outputs,
    read_outputs,
    read_summary_table,
    run_batch,
)
from harness import read_video, run_bgmix
from scenes import generate_walker_frames

from bgmix.batch import batch as batch_module
from bgmix.batch import startup
from bgmix.batch.inputs import strip_common_root
from bgmix.batch.manifest import Manifest
from bgmix.batch.task import run_task
from bgmix.errors import BgmixError

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def run_tasks_in_process(monkeypatch):
    """A worker process takes a second to start. test_workers.py tests the real ones."""

    def run_tasks(tasks, session_token, *_):
        for task in tasks:
            try:
                yield task, run_task(task, session_token)
            except BgmixError as error:
                yield task, error

    monkeypatch.setattr(batch_module, "run_in_processes", run_tasks)
    monkeypatch.setattr(startup, "preload_workers", lambda: None)
    monkeypatch.setenv("OPENCV_FOR_THREADS_NUM", "1")  # restored afterwards


def test_outputs_mirror_the_inputs_and_equal_those_of_run(copy_video):
    copy_video("in/north/cam.mp4", "in/south/cam.mov")
    copy_video("in/south/cam.mp4", content="quiet")
    Path("in/north/broken.mp4").write_text("no video")
    files = run_batch("in/**/*.m*", "--ignore", "0,0,20,120", status=1)
    assert files.pop("in/north/broken.mp4")["error"].startswith("in/north/broken.mp4 is not a video")
    assert set(get_statuses(files).values()) == {"done"}
    prefixes = ["north/cam", "south/cam", "south/cam.mp4"]
    expected = {f"{prefix}-{suffix}" for prefix in prefixes for suffix in ("masks.mkv", "events.csv")}
    assert list_outputs() == {"summary.csv", *expected}

    single = run_bgmix("run", "in/north/cam.mp4", "--ignore", "0,0,20,120", "--masks=m.mkv", "--events=e.csv", "--json")
    assert np.array_equal(read_video("out/north/cam-masks.mkv")[0], read_video("m.mkv")[0])
    assert Path("out/north/cam-events.csv").read_bytes() == Path("e.csv").read_bytes()
    start = str(single.summary["events"][0]["start"])
    assert [(row["file"], row["status"], row["frames"], row["start"]) for row in read_summary_table()] == [
        ("in/north/broken.mp4", "failed", "", ""),
        ("in/north/cam.mp4", "done", "70", start),
        ("in/south/cam.mov", "done", "70", start),
        ("in/south/cam.mp4", "done", "20", ""),
    ]


def test_json_keys_table_columns_and_record_keys_are_stable(copy_video):
    copy_video("a.mp4")
    summary = run_bgmix("batch", "a.mp4", "--out", "out", "--json").summary
    assert " ".join(summary) == "done skipped failed stopped frames seconds summary files warnings"
    file_keys = "source frames width height duration seconds dropped interrupted outputs warnings events status error"
    assert set(summary["files"][0]) >= set(file_keys.split())
    assert " ".join(read_summary_table()[0]) == (
        "file status frames width height duration events event start end peak_time peak_size "
        "box_x box_y box_width box_height clip output message kind"
    )
    assert " ".join(json.loads(Path("out/.bgmix/a.json").read_text())) == "source stamp recipe outputs result"


def test_results_of_version_0_1_0_are_resumed(copy_video):
    fixture = Path(__file__).parent / "fixtures" / "version-0.1.0"
    shutil.copytree(fixture / "videos", "videos")
    shutil.copytree(fixture / "results", "out")
    for path in Path("videos").iterdir():
        os.utime(path, (1_700_000_000, 1_700_000_000))
    yard_options = shlex.split(
        "--events jsonl --history 99 --ignore 0,0,10,10 --region '0,0 100%,0 100%,100% 0,100%' --end 0:01.3"
    )
    assert get_statuses(run_batch("videos/hall.mp4")) == {"videos/hall.mp4": "skipped"}
    assert get_statuses(run_batch("videos/yard.mp4", *yard_options)) == {"videos/yard.mp4": "skipped"}
    rows = [(row["file"], row["frames"], row["start"], row["kind"]) for row in read_summary_table()]
    assert rows == [("videos/hall.mp4", "40", "0.6", "motion"), ("videos/yard.mp4", "33", "0.6", "motion")]
    for options in (["--history", 99], ["--train", 10], ["--line", "gate=9,0 9,40"]):
        assert run_bgmix("batch", "videos/hall.mp4", "--out", "out", *options).is_one_line(1, "--overwrite")
    assert get_statuses(run_batch("videos/hall.mp4", "--history", 99, "--overwrite")) == {"videos/hall.mp4": "done"}


def test_a_second_call_redoes_only_changed_inputs_and_missing_outputs(copy_video):
    copy_video(*(f"in/{name}.mp4" for name in "abcd"), content="quiet")
    cv2.imwrite("area.png", np.tri(120, 160, dtype=np.uint8) * 255)
    run_with_region = partial(run_batch, "--region", "area.png")
    run_with_region("in")
    rows = read_summary_table()
    modification_time = Path("out/a-masks.mkv").stat().st_mtime_ns
    for options in (["--threads", 2, "--scale", 1], ["--events", "csv"]):
        assert set(get_statuses(run_with_region("in", *options)).values()) == {"skipped"}
        assert read_summary_table() == rows

    copy_video("in/b.mp4")
    copy_video("in/new/e.mp4", content="quiet")
    Path("out/c-events.csv").unlink()
    Path("in").rename("moved")
    assert list(get_statuses(run_with_region("moved")).values()) == ["skipped", "done", "done", "skipped", "done"]
    assert Path("out/a-masks.mkv").stat().st_mtime_ns == modification_time
    assert set(get_statuses(run_with_region("moved", "--overwrite")).values()) == {"done"}


def test_other_settings_replace_results_only_with_overwrite(copy_video):
    copy_video("a.mp4", "b.mp4", content="quiet")
    cv2.imwrite("area.png", np.tri(120, 160, dtype=np.uint8) * 255)
    run_batch("b.mp4", "--zone", "bay=area.png")
    original_outputs = read_outputs()
    outcome = run_bgmix("batch", "*.mp4", "--out", "out", "--zone", "bay=area.png", "--history", 99)
    assert outcome.is_one_line(1, "results for b.mp4", "(--history)", "--overwrite")
    cv2.imwrite("area.png", np.tri(120, 160, 9, dtype=np.uint8) * 255)
    assert run_bgmix("batch", "*.mp4", "--out", "out", "--zone", "bay=area.png").is_one_line(1, "(--zone)")
    assert read_outputs() == original_outputs
    assert get_statuses(run_batch("*.mp4", "--history", 99, "--overwrite")) == {"a.mp4": "done", "b.mp4": "done"}


def test_the_table_covers_the_results_of_earlier_calls(copy_video):
    copy_video("a.mp4", "b.mp4", "c.mp4", content="quiet")
    run_batch("a.mp4", "c.mp4")
    for path in Path("out").glob("c-*"):
        path.unlink()
    assert list(run_batch("b.mp4", "--history", 99)) == ["b.mp4"]
    assert [row["file"] for row in read_summary_table()] == ["a.mp4", "b.mp4"]


def test_a_failed_redo_keeps_the_old_outputs_and_their_rows(copy_video):
    copy_video("a.mp4")
    run_batch("a.mp4")
    original_outputs = read_outputs()
    run_batch("a.mp4", "--start", 999, "--clips", "clips", "--masks", "mkv", "--overwrite", status=1)
    assert read_outputs() | {"summary.csv": b""} == original_outputs | {"summary.csv": b""}
    assert [row["status"] for row in read_summary_table()] == ["failed", "done"]
    assert get_statuses(run_batch("a.mp4")) == {"a.mp4": "skipped"}


def test_only_a_recordings_own_outputs_are_replaced(copy_video):
    copy_video("monday/cam.mp4")
    copy_video("tuesday/cam.mp4", "tuesday/yard.mp4", content="quiet")
    run_batch("monday/cam.mp4")
    Path("out/yard-events.csv").write_text("user data")
    files = run_batch("tuesday/*.mp4", status=1)
    assert "--overwrite" in files["tuesday/yard.mp4"]["error"]
    assert Path("out/yard-events.csv").read_text() == "user data"
    assert len(read_video("out/cam-masks.mkv")[0]) == BUSY_FRAME_COUNT
    assert len(read_video(f"out/{files['tuesday/cam.mp4']['outputs']['masks']}")[0]) == QUIET_FRAME_COUNT
    assert get_statuses(run_batch("monday/cam.mp4")) == {"monday/cam.mp4": "skipped"}


def test_outputs_are_not_read_as_inputs_and_replace_no_input(copy_video):
    copy_video("out/a.mp4", "out/a-masks.mkv", content="quiet")
    original_content = Path("out/a-masks.mkv").read_bytes()
    assert set(run_batch("out/*", "--overwrite")) == set(run_batch("out/*")) == {"out/a.mp4", "out/a-masks.mkv"}
    assert Path("out/a-masks.mkv").read_bytes() == original_content


def test_every_output_for_a_directory_of_images(copy_video):
    Path("shots").mkdir()
    for index, frame in enumerate(generate_walker_frames(70, start=30)):
        cv2.imwrite(f"shots/{index}.png", frame)
    options = ["--masks=png", "--overlay=.mp4", "--background=empty.jpg", "--events=jsonl", "--clips=clips/"]
    options += ["--tracks=txt", "--heatmap=png", "--concat=motion.mp4"]
    run_batch("shots", *options)
    clips = {"shots-clips/shots-event-001.mp4", "shots-clips/shots-event-001.jpg"}
    suffixes = ("overlay.mp4", "empty.jpg", "events.jsonl", "tracks.txt", "heatmap.png", "motion.mp4")
    files = {"summary.csv", *(f"shots-{suffix}" for suffix in suffixes)}
    assert list_outputs() == clips | files | {f"shots-masks/mask-{index:06}.png" for index in range(70)}
    assert json.loads(Path("out/shots-events.jsonl").read_text())["clip"] == read_summary_table()[0]["clip"] in clips

    assert "--fps" in read_summary_table()[0]["message"]

    Path("out/shots-masks/notes.txt").write_text("user data")
    run_batch("shots", *options, "--end", 0.08, "--overwrite")
    masks = {f"shots-masks/{name}" for name in ("notes.txt", "mask-000000.png", "mask-000001.png")}
    assert list_outputs() == files - {"shots-motion.mp4"} | masks


def test_a_recording_with_nothing_to_write_is_finished(copy_video):
    copy_video("a.mp4", content="quiet")
    result = run_batch("a.mp4", "--concat", "mp4")["a.mp4"]
    assert (result["outputs"], result["warnings"]) == ({"concat": None}, [])
    assert get_statuses(run_batch("a.mp4", "--concat", "mp4")) == {"a.mp4": "skipped"}
    assert [(row["file"], row["events"], row["output"]) for row in read_summary_table()] == [("a.mp4", "0", "")]


def test_line_and_zone_results_are_in_the_table_and_the_summary(copy_video):
    copy_video("a.mp4", "b.mp4")
    copy_video("c.mp4", content="quiet")
    options = ["--line", "gate=30,0 30,120", "--zone", "bay=20,30,30,60", "--tracks", "csv"]
    outcome = run_bgmix("batch", "*.mp4", "--out", "out", *options)
    expected = run_bgmix("run", "a.mp4", *options[:4], "--tracks", "t.csv", "--json").summary
    assert Path("out/a-tracks.csv").read_bytes() == Path("t.csv").read_bytes()
    crossings = expected["lines"]["gate"]
    assert crossings["forward"] + crossings["backward"] == expected["zones"]["bay"]["entries"] == 1
    columns = ("line_gate_forward", "line_gate_backward", "zone_bay_entries", "zone_bay_dwell_seconds")
    busy_values = [crossings["forward"], crossings["backward"], 1, expected["zones"]["bay"]["dwell_seconds"]]
    table = [[float(row[column]) for column in columns] for row in read_summary_table()]
    assert table == [busy_values, busy_values, [0, 0, 0, 0]]
    assert f"Line gate: {2 * crossings['forward']} forward, {2 * crossings['backward']} backward" in outcome.out


@pytest.mark.parametrize("options", [["--train", "all"], ["--reference", "empty.png"]])
def test_training_options_give_the_masks_of_run(copy_video, options):
    copy_video("a.mp4")
    cv2.imwrite("empty.png", generate_walker_frames(1)[0])
    options = ["--start", 1.6, *options]  # the walker is in the first frame
    run_batch("a.mp4", *options)
    run_bgmix("run", "a.mp4", "--masks", "m.mkv", *options)
    masks, _ = read_video("out/a-masks.mkv")
    assert masks[0].any()
    assert np.array_equal(masks, read_video("m.mkv")[0])


def test_the_hook_gets_the_final_path_of_a_clip_that_exists(copy_video):
    copy_video("a.mp4")
    run_batch("a.mp4", "--clips", "clips", "--on-event", "sh -c 'cat >> messages; ls out/a-clips >> listing'")
    last_message = json.loads(Path("messages").read_text().splitlines()[-1])
    assert last_message["clip"] == str(Path("out/a-clips/a-event-001.mp4").absolute())
    assert Path(last_message["clip"]).is_file()
    assert "a-event-001.mp4" in Path("listing").read_text()


def test_an_unused_setting_is_reported_once(copy_video):
    copy_video("a.mp4", "b.mp4", content="quiet")
    outcome = run_bgmix("batch", "*.mp4", "--out", "out", "--slow-objects")
    assert outcome.is_one_line(0, "slow_objects has no effect")


def test_the_manuals_commands_run(copy_video):
    shutil.copytree(PROJECT_ROOT / "samples", "samples")
    manual = (PROJECT_ROOT / "docs/batch.md").read_text(encoding="utf-8")
    commands = re.findall(r"^bgmix (.*samples.*)", manual, re.MULTILINE)
    assert {run_bgmix(*shlex.split(command), "--end", 0.2).status for command in commands} == {0}


def test_file_names_are_not_formulas_numbers_or_dates(copy_video):
    names = ["=1+1.mp4", "-2.mp4", "@a.mp4", "1.264", "2024-01-05", 'кафе, "門"\n[R].mp4']
    copy_video(*names, os.fsdecode(b"\xff.mp4"), content="quiet")
    Path("+broken.mp4").touch()
    run_batch("*", status=1)
    rows = read_summary_table()
    for row in rows:
        for cell in (row["file"], row["output"], row["message"]):
            assert not cell.startswith(tuple("=+-@"))
            assert not re.fullmatch(r"[\d.-]+", cell)
    assert {Path(row["file"]) for row in rows if "udcff" not in row["file"]} == set(map(Path, [*names, "+broken.mp4"]))


def test_brackets_in_a_pattern_and_inputs_that_are_not_recordings(copy_video):
    copy_video("cam [1]/a.mp4", "cam2/b.mp4", content="quiet")
    os.mkfifo("cam2/pipe.mp4")
    files = run_batch("cam [[]1]/a.mp4", "cam [1]/*.mp4", "cam[2-3]/*", "lost/*.mp4", status=1)
    assert get_statuses(files) == {
        "lost/*.mp4": "failed",
        "cam [1]/a.mp4": "done",
        "cam2/b.mp4": "done",
        "cam2/pipe.mp4": "failed",
    }


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["C:/videos/a", "c:/Videos/b/1"], ["a", "b/1"]),
        (["C:/videos", "D:/videos", "//nas/share/x"], ["C/videos", "D/videos", "nas_share/x"]),
    ],
)
def test_windows_inputs_on_one_drive_or_several(directories, expected):
    relative_paths = strip_common_root([PureWindowsPath(directory) for directory in directories])
    assert [path.as_posix() for path in relative_paths.values()] == expected


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["lost/*.mp4"], 1, "no recording at lost/*.mp4"),
        (["rtsp://cam:secret@127.0.0.1/live"], 1, "no recording at rtsp://"),
        (["a.mp4", "--masks", "rtsp://cam:secret@127.0.0.1/live"], 2, "masks must be a path"),
        (["a.mp4", "--masks", "sub/m.mkv"], 2, "end of each output's name"),
        (["a.mp4", "--events", "e.txt"], 2, ".csv or .jsonl"),
        (["a.mp4", "--on-event", "./missing"], 2, "--on-event"),
        (["a.mp4", "--workers", 2, "--scheduler", "127.0.0.1:1"], 2, "one of them"),
        (["a.mp4"], 1, "summary.csv exists"),
    ],
)
def test_a_usage_error_writes_nothing(copy_video, arguments, status, message):
    copy_video("a.mp4", "out/summary.csv")
    outcome = run_bgmix("batch", *arguments, "--out", "out")
    assert outcome.is_one_line(status, message), outcome.err
    assert "secret" not in outcome.err
    assert [path.name for path in Path("out").iterdir()] == ["summary.csv"]


def test_a_url_is_not_an_output_directory(copy_video):
    copy_video("a.mp4")
    outcome = run_bgmix("batch", "a.mp4", "--out", "rtsp://admin:secret@127.0.0.1/live")
    assert outcome.is_one_line(2, "not a URL") and "secret" not in outcome.err
    assert [path.name for path in Path().iterdir()] == ["a.mp4"]


def test_two_batches_cannot_share_an_output_directory(copy_video):
    copy_video("a.mp4")
    with Manifest(Path("out").absolute()).acquire_lock():
        assert run_bgmix("batch", "a.mp4", "--out", "out").is_one_line(1, "another bgmix run")
