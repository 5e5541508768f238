import os
import shutil
import time
from pathlib import Path

import pytest
from harness import read_files, run_bgmix, wait_until, write_video
from scenes import generate_walker_frames

from bgmix.outputs.notifications import Clip
from bgmix.outputs.retention import RetentionSink


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """Holds hall.mp4, and the clip and thumbnail of its one event."""
    directory = tmp_path_factory.mktemp("retention")
    video = write_video(directory / "hall.mp4", generate_walker_frames(60, start=20))
    assert run_bgmix("run", video, "--clips", directory).status == 0
    return directory


@pytest.fixture(autouse=True)
def pair_size(template_directory, tmp_path, monkeypatch):
    """Fill the current directory with clips that are 1 to 4 days old, and older files of the user."""
    monkeypatch.chdir(tmp_path)
    clip, thumbnail = (template_directory / f"hall-event-001{suffix}" for suffix in (".mp4", ".jpg"))
    files = [(clip, "burglar.mp4", 9), (template_directory / "hall.mp4", "2020-01-09_00-00-00.mp4", 9)]
    files += [(thumbnail, "2020-01-09_00-00-00.jpg", 9), (thumbnail, "2020-01-08_00-00-00.jpg", 8)]
    for age_days in range(1, 5):
        files += [(path, f"2020-01-0{age_days}_00-00-00{path.suffix}", age_days) for path in (clip, thumbnail)]
    for path, name, age_days in files:
        os.utime(shutil.copy(path, name), (0, time.time() - age_days * 86_400))
    return clip.stat().st_size + thumbnail.stat().st_size


def get_pair_names(*ages):
    return {f"2020-01-0{age_days}_00-00-00{suffix}" for age_days in ages for suffix in (".mp4", ".jpg")}


@pytest.mark.parametrize(
    ("max_pairs", "max_age", "expected_ages"),
    [(None, None, ()), (3.5, None, (3, 4)), (None, 3.5, (4,)), (4.5, 1.5, (2, 3, 4)), (0.1, None, (1, 2, 3, 4))],
)
def test_only_the_oldest_own_clips_are_deleted(template_directory, pair_size, max_pairs, max_age, expected_ages):
    previous_names = set(read_files())
    arguments = ["run", template_directory / "hall.mp4", "--clips", ".", "--json"]
    if max_pairs:
        arguments.append(f"--max-storage={round(max_pairs * pair_size)}B")
    if max_age:
        arguments.append(f"--max-age={max_age}")
    summary = run_bgmix(*arguments).summary
    assert previous_names - set(read_files()) == get_pair_names(*expected_ages)
    assert Path(summary["events"][0]["clip"]).is_file()
    assert summary["warnings"] == []


def test_open_clip_of_another_job_is_not_deleted():
    previous_names = set(read_files())
    open_path = Path("2020-01-04_00-00-00.mp4")
    other_sink = RetentionSink(Path(), None, 100, {1: Clip(open_path, open_path.with_suffix(".jpg"))})
    sink = RetentionSink(Path(), None, 1.5, {})
    wait_until(lambda: not Path("2020-01-02_00-00-00.mp4").exists())  # without any event
    sink.close(completed=True)
    other_sink.close(completed=True)
    assert previous_names - set(read_files()) == get_pair_names(2, 3)
