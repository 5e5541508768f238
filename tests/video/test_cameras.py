import itertools
import time
import traceback

import cv2
import numpy as np
import pytest
from harness import run_bgmix, wait_until, write_video
from mock_camera import HANG_UP, PASSWORD, MockCamera, contains_password
from scenes import generate_walker_frames

import bgmix
from bgmix.video import AuthenticationError, clock, receiver

STILL = generate_walker_frames(25)


@pytest.fixture
def camera():
    with MockCamera() as mock:
        yield mock


def test_wrong_password_fails_at_once_and_is_not_echoed(camera):
    camera.password = "another"
    with pytest.raises(AuthenticationError, match="refused the user name or password") as raised:
        bgmix.open_video(camera.url)
    assert raised.value.__context__ is None
    assert not contains_password("".join(traceback.format_exception(raised.value)))
    for arguments in (
        ["run", camera.url],
        [camera.url],
        ["run", camera.url, camera.url],
        ["run", camera.url.replace("://", ":")],
    ):
        outcome = run_bgmix(*arguments)
        assert outcome.status and "127.0.0.1" in outcome.err
        assert not contains_password(outcome.err)


@pytest.mark.parametrize("password", ["Xy%41z", "XyAz"])
def test_percent_escape_in_a_password_may_be_literal_or_encoded(camera, password):
    camera.password = password
    camera.play(STILL)
    bgmix.open_video(camera.url.replace(PASSWORD, "Xy%41z")).close()
    assert camera.connections == 1


def test_stream_is_reopened_past_a_403_until_the_password_changes(camera, monkeypatch):
    monkeypatch.setattr(receiver, "_MAX_RETRY_DELAY_SECONDS", 0.1)
    warnings = []
    camera.play([*STILL, HANG_UP, *STILL])
    with bgmix.open_video(camera.url, on_warning=warnings.append) as video:
        camera.error_statuses = [403] * 5
        frames = list(itertools.takewhile(lambda frame: frame.index < 40, video))
        assert (camera.connections, camera.error_statuses) == (2, [])
        assert np.all(np.diff([frame.time for frame in frames]) > 0)
        assert frames[-1].clock == pytest.approx(time.time(), abs=30)
        assert "is back" in warnings[-1]
        camera.password = "another"
        camera.play([HANG_UP])
        with pytest.raises(AuthenticationError):
            list(video)
    assert not contains_password(warnings)


def test_end_is_reached_while_the_camera_is_lost(camera):
    camera.play([*STILL[:10], HANG_UP])
    with bgmix.open_video(camera.url, end=2, on_warning=lambda _: None) as video:
        assert len(list(video)) + video.dropped == 10
        assert video.stalled


def test_slow_consumer_gets_recent_frames_and_a_count_of_the_rest(camera):
    camera.play(STILL * 40)
    with bgmix.open_video(camera.url) as video:
        for _ in range(7):
            frame = next(video)
            time.sleep(0.4)
        assert 25 <= frame.index <= 6 + video.dropped


@pytest.mark.parametrize(("keyframe_indices", "expected_first"), [({0, 30, 60, 90}, 60), ({0}, None)])
def test_full_backlog_skips_to_a_keyframe(keyframe_indices, expected_first):
    def generate_frames():
        for index in range(100):
            yield receiver.EncodedFrame(lambda index=index: [index], index in keyframe_indices, 128 * 2**20 // 45)

    source = receiver.Receiver(generate_frames(), lambda: (frame for frame in ()))
    wait_until(lambda: source.outage_reason)
    source.close()
    received = source.take(0)
    assert (received and received.encoded.decode()[0]) == expected_first
    assert source.dropped_count == (expected_first or 100)


class SimulatedTime:
    def __init__(self):
        self.seconds = 0.0

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds


CAPTURE_TIMES = np.arange(1000) / 25
AFTER_STALL = np.arange(1000) >= 100


@pytest.mark.parametrize("has_timestamps", [True, False])
@pytest.mark.parametrize(
    ("capture_times", "arrival_times"),
    [
        (CAPTURE_TIMES, np.maximum(CAPTURE_TIMES, 19 * AFTER_STALL)),
        (CAPTURE_TIMES, np.maximum(CAPTURE_TIMES, (12 + (CAPTURE_TIMES - 4) / 2) * AFTER_STALL)),
        (CAPTURE_TIMES + 15 * AFTER_STALL, CAPTURE_TIMES + 15 * AFTER_STALL),
        (CAPTURE_TIMES * 1.2, CAPTURE_TIMES * 1.2),
    ],
    ids=["stall, then a burst", "stall, then twice the rate", "camera's clock pauses", "camera's clock is slow"],
)
def test_capture_time_is_right_within_a_second(monkeypatch, has_timestamps, capture_times, arrival_times):
    monkeypatch.setattr(clock, "time", simulated := SimulatedTime())
    arrivals = [
        clock.Arrival(index, 0, index / 25 if has_timestamps else None, arrival_time, arrival_time)
        for index, arrival_time in enumerate(arrival_times)
    ]
    estimator = clock.CaptureClock(lambda: arrivals[np.searchsorted(arrival_times, simulated.seconds, "right") - 1])
    estimates = []
    for arrival in arrivals:
        simulated.seconds = max(simulated.seconds, arrival.monotonic_time)
        estimates.append(arrival.wall_time - estimator.estimate_delay(arrival))
    assert estimates == pytest.approx(capture_times, abs=1)


def test_webcam_is_reopened_when_it_stops_and_reports_an_unavailable_size(tmp_path, monkeypatch):
    """OpenCV's real capture reads a file here, in place of a device."""
    path = write_video(tmp_path / "a.avi", STILL, "mjpeg", "yuvj420p")
    devices = []
    open_capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda device, _: devices.append(device) or open_capture(str(path)))
    for source in ("0", 1, "/dev/video2"):
        warnings = []
        with bgmix.open_video(source, capture_size="1280x720", on_warning=warnings.append) as video:
            assert video.live
            assert next(frame for frame in video if frame.index >= 25).image.shape == (120, 160, 3)
        assert "does not offer capture_size 1280x720; it delivers 160x120" in warnings[0]
    assert list(dict.fromkeys(devices)) == [0, 1, "/dev/video2"]


def test_missing_webcam_gives_one_line(capfd):
    assert run_bgmix("run", "/dev/video-missing").is_one_line(1, "cannot open camera")
    assert not capfd.readouterr().err
