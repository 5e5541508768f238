import shutil
from pathlib import Path

import pytest
from harness import run_bgmix, write_video
from scenes import generate_walker_frames


@pytest.fixture(scope="session")
def batch_videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    videos = {
        "busy": write_video(directory / "busy.mp4", generate_walker_frames(70, start=30)),
        "quiet": write_video(directory / "quiet.mp4", generate_walker_frames(20, seed=1)),
    }
    run_bgmix("run", videos["busy"], "--events", "-")  # compiles once, for all the workers
    return videos


@pytest.fixture
def copy_video(batch_videos, tmp_path, monkeypatch):
    """Change to a temporary directory, and return a function that copies a video to the given paths there."""
    monkeypatch.chdir(tmp_path)

    def copy_to_paths(*names, content="busy"):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(batch_videos[content], name)

    return copy_to_paths
