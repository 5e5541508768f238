"""Cameras on a real RTSP server: failures, recovery, and the cost of viewers."""

import contextlib
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from camera_server import PASSWORD
from harness import read_video, wait_until
from service_harness import SHORT_EVENTS, format_cameras, format_log_row, run_service

from bgmix.outputs.overlay import Painter
from bgmix.service import app
from bgmix.service.live_view import LiveView

STATUS_HOOK = "on_status = 'tee -a status.jsonl'\n"


def list_status_types(camera):
    lines = Path("status.jsonl").read_text().splitlines()
    return [message["type"] for message in map(json.loads, lines) if message["camera"] == camera]


def wait_for_frames(client, camera, count):
    expected_count = client.get_status(camera)["frames"] + count
    wait_until(lambda: client.get_status(camera)["frames"] >= expected_count, 60)


def test_a_camera_is_waited_for_at_the_start_and_after_a_loss(camera_server, walker_video):
    cameras = format_cameras(door=camera_server.publish("door", walker_video), yard=camera_server.get_url("yard"))
    with run_service(STATUS_HOOK + cameras) as client:
        client.wait_for_state("door", "online")
        client.wait_for_state("yard", "offline")
        assert client.request("/health").status == 503 and "404" in client.get_status("yard")["error"]

        camera_server.publish("yard", walker_video)
        client.wait_for_state("yard", "online")
        assert client.request("/health").status == 200 and client.get_status("yard")["error"] is None

        camera_server.unpublish("yard")
        client.wait_for_state("yard", "offline")
        assert client.request("/health").status == 503 and client.get_status("yard")["fps"] == 0
        wait_until(lambda: "404 Not Found; reconnecting" in client.get_status("yard")["error"])
        wait_for_frames(client, "door", 10)
        assert client.get_status("door")["fps"] > 0

        camera_server.publish("yard", walker_video)
        client.wait_for_state("yard", "online")
        assert client.get_status("yard")["error"] is None
    assert list_status_types("yard") == ["offline", "online", "offline", "online"]
    assert list_status_types("door") == []
    assert sum("cannot open" in warning for warning in client.warnings) == 1


def test_failures_are_isolated_and_show_no_password(camera_server, walker_video):
    url = camera_server.publish("door", walker_video)
    Path("blocked").touch()
    toml = STATUS_HOOK + format_cameras(
        good=url, missing="missing.mp4", refused=camera_server.get_url("door", "hunter2")
    )
    toml += format_cameras(outside=url) + "region = '900,900,10,10'\n"
    toml += format_cameras(blocked=url) + "clips = 'blocked/clips'\n"
    with run_service(toml) as client:
        for name in ("missing", "outside", "blocked"):
            client.wait_for_state(name, "failed")
        client.wait_for_state("refused", "offline")
        assert "password" in client.get_status("refused")["error"]
        assert "covers no part" in client.get_status("outside")["error"]

        Path("blocked").unlink()
        client.wait_for_state("blocked", "online")
        wait_for_frames(client, "good", 100)  # longer than a second refusal would take
        assert camera_server.count_log_lines("closed: authentication failed") == 1
        replies = [client.request(path, camera="refused").body for path in ("/health", "/shapes", "/image", "/")]
    text = f"{replies} {client.warnings} {Path('status.jsonl').read_text()}"
    assert "hunter2" not in text and PASSWORD not in text
    assert (list_status_types("refused"), list_status_types("blocked")) == (["offline"], ["offline", "online"])


def test_a_camera_restarts_after_an_unexpected_exception(camera_server, walker_video, monkeypatch):
    url = camera_server.publish("door", walker_video)
    errors = []

    def write(view, result):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(LiveView, "write", write)
    with run_service(f"{SHORT_EVENTS}{STATUS_HOOK}events = '-'\nmasks = 'm.mkv'\n{format_cameras(door=url)}") as client:
        wait_until(lambda: client.printed_events, 60)
        previous_frame_count = client.get_status("door")["frames"]
        errors.append(RuntimeError(f"a bug at {url}"))
        wait_until(lambda: "door: online" in client.warnings, 60)
        assert client.get_status("door")["frames"] >= previous_frame_count
        assert client.list_events()[-1]["event"] == client.printed_events[0]["event"] == 1
    assert client.printed_events[0]["camera"] == "door"
    assert len(read_video("m.mkv")[0]) >= previous_frame_count and read_video("m_2.mkv")[0]
    assert "RuntimeError: a bug" in str(client.warnings) and PASSWORD not in str(client.warnings)
    assert list_status_types("door") == ["offline", "online"]


def test_images_are_encoded_only_on_request(camera_server, walker_video, monkeypatch):
    painted_results = []
    paint = Painter.__call__
    monkeypatch.setattr(Painter, "__call__", lambda self, result: painted_results.append(result) or paint(self, result))
    toml = format_cameras(door=camera_server.publish("door", walker_video)) + "ignore = '0,0,100%,25%'"
    with run_service(toml) as client:
        wait_for_frames(client, "door", 10)
        assert not painted_results
        image = cv2.imdecode(np.frombuffer(client.request("/image", camera="door").body, np.uint8), cv2.IMREAD_COLOR)
        wait_for_frames(client, "door", 10)
    assert len(painted_results) == 1 and image.shape == (120, 160, 3)
    blue, _, red = image[30 - 1].mean(axis=0)  # the border of the ignored area is yellow
    assert red > blue + 60


def test_viewers_share_a_cpu_budget(walker_video, monkeypatch):
    def encode_slowly(view, max_width):
        start_times.append(time.monotonic())
        deadline = time.thread_time() + 0.01
        while time.thread_time() < deadline:
            pass
        return b""

    start_times = []
    monkeypatch.setattr(LiveView, "encode_jpeg", encode_slowly)
    with run_service(format_cameras(door=walker_video)) as client, ThreadPoolExecutor(6) as pool:
        wait_for_frames(client, "door", 1)
        list(pool.map(lambda _: client.request("/image", camera="door"), range(6)))
    assert len(start_times) == 6
    assert start_times[-1] - start_times[0] > 4 * 0.01 / app.MAX_IMAGE_CPU_FRACTION


def test_stalled_clients_block_neither_detection_nor_shutdown(camera_server, walker_video):
    Path("clips").mkdir()
    with Path("clips/large.mp4").open("wb") as file:
        file.truncate(200 << 20)
    Path("e.jsonl").write_text(format_log_row(1, "clips/large"))
    toml = "clips = 'clips'\nevents = 'e.jsonl'\n" + format_cameras(door=camera_server.publish("door", walker_video))
    with contextlib.ExitStack() as stack, run_service(toml) as client:
        client.wait_for_state("door", "online")
        for path in ("/media?camera=door&file=large.mp4", "/image?camera=door") * 3:
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.port)))
            connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert connection.recv(12) == b"HTTP/1.1 200"
        wait_for_frames(client, "door", 25)
        assert client.request("/image", camera="door").status == 200


def test_a_recording_plays_once_at_its_own_speed(walker_video):
    start_time = time.monotonic()
    with run_service(f"{SHORT_EVENTS}clips = 'clips'\n{format_cameras(file=walker_video)}") as client:
        client.wait_for_state("file", "finished")
        assert time.monotonic() - start_time > 2.9
        (event,) = client.list_events()
        assert event["timecode"].startswith("0:00:01") and event["clip"] == "walker-event-001.mp4"
        assert client.get_status("file")["frames"] == 75 and client.request("/image", camera="file").status == 200
    assert sorted(path.name for path in Path().rglob("*.*")) == ["cameras.toml", event["thumbnail"], event["clip"]]
