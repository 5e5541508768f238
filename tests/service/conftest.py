import numpy as np
import pytest
from camera_server import CameraServer
from harness import write_video
from scenes import add_noise, create_texture, get_walker_box, paint_box

import bgmix


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BGMIX_TOKEN", raising=False)


@pytest.fixture(scope="module")
def walker_video(tmp_path_factory):
    """Three seconds, with a walker in the middle."""
    scene, rng = create_texture(), np.random.default_rng(0)
    frames = [add_noise(paint_box(scene, get_walker_box(t, start=25, speed=5)), rng) for t in range(75)]
    path = write_video(tmp_path_factory.mktemp("video") / "walker.mp4", frames)
    list(bgmix.watch(path))  # compile now, or a camera's first frames would be dropped
    return path


@pytest.fixture
def camera_server(tmp_path_factory, program):
    with CameraServer(tmp_path_factory.mktemp("rtsp"), program("mediamtx"), program("ffmpeg")) as server:
        yield server
