"""The command in a subprocess, on a camera, with signals."""

import csv
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from harness import read_video, run_bgmix, start_bgmix_process, wait_until, write_video
from mock_camera import MockCamera, contains_password
from PIL import ImageGrab
from scenes import generate_walker_frames

from bgmix import Subtractor, find_blobs, open_video

FRAMES = generate_walker_frames(250, start=150)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Fill the compile cache for BGR and for YUV planes, or the command would drop frames meanwhile.
    find_blobs(Subtractor().apply(FRAMES[0]))
    Subtractor(pixel_format="i420").apply(FRAMES[0][..., 0])


@pytest.fixture
def camera():
    with MockCamera() as mock:
        yield mock


def collect_stderr(process):
    """Return a list to which the lines of its stderr are appended."""
    lines = []
    threading.Thread(target=lambda: [lines.append(line.decode()) for line in process.stderr], daemon=True).start()
    return lines


def count_frames(path):
    try:
        with open_video(path, on_warning=lambda _: None) as video:
            return sum(1 for _ in video)
    except ValueError:
        return 0


def test_stream_stalls_reconnects_and_is_interrupted_while_stalled(camera, tmp_path):
    camera.play(FRAMES[:150])
    outputs = ["--events", "e.jsonl", "--clips", "clips", "--masks", "m.mkv", "--model", "cam.npz"]
    outputs += ["--on-status", "sh -c 'cat >> status.jsonl'"]
    with start_bgmix_process("run", camera.url, "--json", *outputs) as process:
        stderr_lines = collect_stderr(process)
        wait_until(lambda: any("lost" in line for line in stderr_lines))
        time.sleep(3)
        camera.play(FRAMES[150:220])  # and stalls again, with the walker in view
        wait_until(lambda: (tmp_path / "e.jsonl").stat().st_size)
        assert Subtractor.load("cam.npz").frames_seen  # saved along the way
        process.send_signal(signal.SIGINT)
        assert process.wait(5) == 0  # sooner than the stalled read times out
        out = process.stdout.read().decode()
    summary = json.loads(out)
    (event,) = summary["events"]
    assert event == json.loads((tmp_path / "e.jsonl").read_text())
    assert event["start"] > 10 and event["start_clock"][:10] in event["clip"]
    assert any("is back" in warning for warning in summary["warnings"])
    assert len(read_video("m.mkv")[0]) == Subtractor.load("cam.npz").frames_seen == summary["frames"]
    assert count_frames(event["clip"]) > 20 and cv2.imread(event["thumbnail"]) is not None
    status_text = (tmp_path / "status.jsonl").read_text()
    assert [json.loads(line)["type"] for line in status_text.splitlines()][-3:] == ["offline", "online", "offline"]
    all_text = out + "".join(stderr_lines) + status_text + str(list(tmp_path.rglob("*")))
    assert not contains_password(all_text)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_outputs_open_after_a_signal_in_the_middle_of_an_event(tmp_path, signal_number):
    """The pipe falls silent after 200 frames, so all but the last second of them must be on disk."""
    data = write_video(tmp_path / "a.mjpeg", FRAMES[:201], "mjpeg", "yuvj420p").read_bytes()
    outputs = ["--masks", "m.mkv", "--overlay", "o.mp4", "--clips", "clips", "--events", "e.csv", "--model", "m.npz"]
    with start_bgmix_process("run", "-", *outputs, stdin=subprocess.PIPE) as process:
        process.stdin.write(data)
        process.stdin.flush()
        wait_until(lambda: min(count_frames("m.mkv"), count_frames("o.mp4")) >= 175)
        wait_until(lambda: any(count_frames(clip) >= 70 for clip in tmp_path.glob("clips/*.mp4")))
        process.send_signal(signal_number)
        assert process.wait(30) == (0 if signal_number == signal.SIGTERM else -9)
    (clip,) = tmp_path.glob("clips/*.mp4")
    assert count_frames(clip) >= 70 and cv2.imread(clip.with_suffix(".jpg")) is not None
    assert min(len(read_video(name)[0]) for name in ("m.mkv", "o.mp4")) >= 175
    if signal_number == signal.SIGKILL:
        assert clip.name not in (tmp_path / "e.csv").read_text()
        with start_bgmix_process("run", "-", "--events", "e.csv", stdin=subprocess.PIPE) as process:
            assert b"ended abruptly during event 1" in process.communicate(data, timeout=200)[1]
    rows = list(csv.DictReader((tmp_path / "e.csv").read_text().splitlines()))
    assert [row["event"] for row in rows] == (["1"] if signal_number == signal.SIGTERM else ["1", "2"])
    assert rows[0]["clip"] == f"clips/{clip.name}"
    assert not clip.name.startswith("-")  # other programs would read it as an option
    assert float(rows[0]["start"]) == pytest.approx(6, abs=0.3)
    if signal_number == signal.SIGTERM:
        with av.open("o.mp4") as overlay:
            assert overlay.streams[0].frames == count_frames("m.mkv") == Subtractor.load("m.npz").frames_seen


def test_interrupted_recording_exits_with_the_signal_status(monkeypatch):
    apply = Subtractor.apply

    def apply_and_interrupt(self, frame):
        if self.frames_seen == 10:
            os.kill(os.getpid(), signal.SIGTERM)
        return apply(self, frame)

    monkeypatch.setattr(Subtractor, "apply", apply_and_interrupt)
    status, out, _ = run_bgmix("run", write_video("a.mp4", FRAMES), "--json")
    assert (status, json.loads(out)["interrupted"]) == (143, True)
    assert 10 < len(read_video("a-masks.mkv")[0]) == json.loads(out)["frames"] < 250


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_show_without_a_display_is_an_error(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert run_bgmix("run", "a.mp4", "--show").is_one_line(1, "needs a display")


def test_the_preview_in_a_real_window(camera, program, monkeypatch):
    # By default the server restarts whenever its last client leaves, and refuses others meanwhile.
    options = "-noreset", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"
    with subprocess.Popen([program("Xvfb"), *options], stdout=subprocess.PIPE) as server:
        try:
            monkeypatch.setenv("DISPLAY", display := ":" + server.stdout.readline().decode().strip())
            camera.play(FRAMES[100:] * 9)
            with start_bgmix_process("run", camera.url, "--show") as process:

                def shows_a_green_box():
                    assert process.poll() is None, process.stderr.read()
                    time.sleep(0.2)
                    screen = np.array(ImageGrab.grab(xdisplay=display), int)
                    return np.sum(screen[..., 1] - screen[..., 0] > 120) > 30

                wait_until(shows_a_green_box)
                process.terminate()
                assert process.wait(30) == 0
        finally:
            server.terminate()
    assert run_bgmix("run", "a.mp4", "--show").is_one_line(1, "cannot open a window")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_full_standard_output_does_not_end_a_live_run(tmp_path):
    data = write_video(tmp_path / "a.mjpeg", FRAMES[100:] * 2, "mjpeg", "yuvj420p").read_bytes()
    with (
        Path("/dev/full").open("wb") as stdout,
        start_bgmix_process("run", "-", "--event-gap", "0.4", stdin=subprocess.PIPE, stdout=stdout) as process,
    ):
        stderr = process.communicate(data, timeout=200)[1].decode()
    assert process.returncode == 0, stderr
    assert stderr.count("cannot print the events") == 1
    assert "300 frames" in stderr and "2 events" in stderr
