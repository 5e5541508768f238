"""Outputs of a live source: restarts, failures and recovery. The source is a named pipe that the test feeds."""

import csv
import json
import os
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
from harness import limit_file_size, read_video, wait_until
from scenes import add_noise, create_texture, generate_walker_frames

from bgmix import Subtractor
from bgmix.job import Job
from bgmix.outputs import recovery, summary
from bgmix.settings.run import RunSettings

WALK = generate_walker_frames(160, start=25)  # one event, which has ended well before the last frame
SHORT_EVENTS = {"event_gap": 0.4, "pad_before": 0.2, "pad_after": 0.2}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recovery, "CHECK_INTERVAL_SECONDS", 0.02)
    os.mkfifo("camera")


class LiveRun:
    def __init__(self, settings):
        self.settings = RunSettings.from_mapping(settings)
        self.warnings = []
        self.job = self.summary = self.future = self.pipe = None
        self.sent_count = 0

    def run_job(self):
        self.job = Job("camera", self.settings, self.warnings.append)
        return self.job.run()

    def send_frames(self, frames):
        """Return once the job has processed all but the few frames that the demuxer holds back."""
        for frame in frames:
            self.pipe.write(cv2.imencode(".jpg", frame)[1].data)
        self.pipe.flush()
        self.sent_count += len(frames)
        wait_until(lambda: self.future.done() or (self.job and self.job.get_status().frames > self.sent_count - 15))

    def wait_for_warning(self, text):
        wait_until(lambda: self.future.done() or any(text in warning for warning in self.warnings))


@contextmanager
def start_live_run(**settings):
    run = LiveRun(settings)
    with ThreadPoolExecutor() as executor:
        run.future = executor.submit(run.run_job)
        with Path("camera").open("wb") as run.pipe:
            yield run
        run.summary = run.future.result()


def read_rows(path="e.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def create_logging_command(path):
    return shlex.join([sys.executable, "-S", "-c", f"print(input(), file=open({path!r}, 'a'))"])


def read_messages(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()] if Path(path).exists() else []


def test_restart_appends_to_the_logs_and_replaces_no_clip():
    for overwrite in (False, False, True):
        with start_live_run(events="e.csv", tracks="t.csv", clips="clips", overwrite=overwrite, **SHORT_EVENTS) as run:
            run.send_frames(WALK)
        assert any("appends" in warning for warning in run.warnings) == overwrite
    rows = read_rows()
    assert [row["event"] for row in rows] == ["1", "2", "3"]
    assert {row["id"] for row in read_rows("t.csv")} == {"1", "2", "3"}
    assert sorted(row["clip"] for row in rows) == sorted(map(str, Path("clips").glob("*.mp4")))


def test_deleted_directory_is_reported_and_writing_resumes():
    outputs = {"events": "out/e.csv", "clips": "out/clips", "masks": "out/m.mkv"}
    with start_live_run(**outputs, on_status=create_logging_command("status"), **SHORT_EVENTS) as run:
        run.send_frames(WALK[:70])
        shutil.rmtree("out")
        run.wait_for_warning("--clips is being written again")
        run.send_frames(WALK[70:] + WALK)
    rows = read_rows("out/e.csv")
    assert [row["event"] for row in rows] == ["1", "2"]
    assert all(read_video(row["clip"])[0] for row in rows)
    assert len(read_video("out/m.mkv")[0]) > len(WALK)
    wait_until(lambda: len(read_messages("status")) == len(outputs))
    assert {(item["type"], item["output"]) for item in read_messages("status")} == {
        ("output_error", option) for option in outputs
    }


def test_full_disk_stops_neither_detection_nor_later_outputs():
    with start_live_run(events="e.csv", clips="clips", overlay="o.mp4", **SHORT_EVENTS) as run:
        run.send_frames(WALK[:20] * 3)
        with limit_file_size(0):
            run.send_frames(WALK)
            status = run.job.get_status()
        assert (status.online, status.events) == (True, 1)
        assert status.output_errors.keys() == {"events", "clips", "overlay"}
        wait_until(lambda: not run.job.get_status().output_errors)
        run.send_frames(WALK)
    lost, recorded = read_rows()
    assert (lost["event"], lost["clip"], lost["thumbnail"]) == ("1", "", "")
    assert read_video(recorded["clip"])[0]
    assert len(read_video("o_2.mp4")[0]) >= len(WALK)
    assert sum("detection continues" in warning for warning in run.warnings) == 3


def test_model_of_another_size_is_kept_as_a_backup():
    subtractor = Subtractor()
    subtractor.apply(np.zeros((60, 80, 3), np.uint8))
    subtractor.save("cam.npz")
    with start_live_run(model="cam.npz") as run:
        run.send_frames(WALK[:60])
    assert "cam-80x60.npz" in run.warnings[0]
    assert Subtractor.load("cam-80x60.npz").background().shape == (60, 80, 3)
    assert Subtractor.load("cam.npz").background().shape == (120, 160, 3)


def test_summary_and_event_list_are_bounded(monkeypatch):
    monkeypatch.setattr(summary, "MAX_LIVE_EVENTS", 2)
    with start_live_run(event_gap=0.4) as run:
        run.send_frames(WALK * 3)
    assert run.summary.event_count == 3
    assert [event.number for event in run.summary.events] == [2, 3]
    assert not run.job.get_status().online


def test_covered_camera_gives_event_hook_and_warning_and_keeps_the_saved_model(monkeypatch):
    apply = Subtractor.apply

    def apply_and_flag_darkness(self, frame):
        self.is_dark = np.mean(getattr(frame, "y", frame)) < 40
        return apply(self, frame)

    monkeypatch.setattr(Subtractor, "apply", apply_and_flag_darkness)
    monkeypatch.setattr(Subtractor, "scene_changed", property(lambda self: getattr(self, "is_dark", False)))
    rng = np.random.default_rng(0)
    empty_frames = [add_noise(create_texture(), rng) for _ in range(100)]
    with start_live_run(model="cam.npz") as run:
        run.send_frames(empty_frames)
    with start_live_run(model="cam.npz", events="e.csv", on_event=create_logging_command("calls")) as run:
        run.send_frames(empty_frames[:30] + [add_noise(np.full((120, 160, 3), 8.0), rng, 1) for _ in range(100)])
    assert [row["kind"] for row in read_rows()] == ["scene_change"]
    assert any("scene change" in warning for warning in run.warnings)
    wait_until(lambda: len(read_messages("calls")) == 2)
    assert {message["kind"] for message in read_messages("calls")} == {"scene_change"}
    assert np.abs(Subtractor.load("cam.npz").background() - create_texture()).mean() < 6


def test_failed_live_run_keeps_both_the_old_output_and_its_partial_one(monkeypatch):
    apply = Subtractor.apply

    def apply_or_fail(self, frame):
        if self.frames_seen == 59:
            raise MemoryError
        return apply(self, frame)

    monkeypatch.setattr(Subtractor, "apply", apply_or_fail)
    Path("m.mkv").write_text("old")
    with pytest.raises(MemoryError), start_live_run(masks="m.mkv", overwrite=True) as run:
        run.send_frames(WALK[:60])
    (partial_path,) = Path().glob("m.partial-*.mkv")
    assert (Path("m.mkv").read_text(), len(read_video(partial_path)[0])) == ("old", 59)
    assert partial_path.name in run.warnings[-1]
