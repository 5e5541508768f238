"""An old output is replaced only by a complete new one, and two runs cannot share an output."""

import csv
import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from harness import read_files, read_video, wait_until, write_video
from scenes import generate_walker_frames

from bgmix import OutputError
from bgmix.job import Job
from bgmix.settings.run import RunSettings

OUTPUTS = {"masks": "m.mkv", "overlay": "o.mp4", "background": "b.png", "events": "e.csv", "clips": "clips"}
FRAME_COUNT = 150


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("staging") / "hall.mp4", generate_walker_frames(FRAME_COUNT, start=20))


@pytest.fixture
def create_job(video_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda settings, **options: Job(video_path, RunSettings.from_mapping({"threads": 1} | settings), **options)


def run_until_frame(job, frame_count):
    return job.run(lambda: job.get_status().frames == frame_count and job.stop())


@pytest.mark.parametrize("masks", ["m.mkv", "masks/"])
def test_interrupted_overwrite_keeps_old_outputs_and_names_partial_ones(create_job, masks):
    settings = OUTPUTS | {"masks": masks, "overwrite": True}
    create_job(settings).run()
    old_files = read_files()

    summary = run_until_frame(create_job(settings | {"scale": 0.5}), 80)
    assert read_files().items() >= old_files.items()
    assert summary.outputs.keys() == OUTPUTS.keys()
    for path in summary.outputs.values():
        assert "partial" in path
        assert any(path in warning for warning in summary.warnings)
    (row,) = csv.DictReader(Path(summary.outputs["events"]).read_text().splitlines())
    assert Path(row["clip"]).parent == Path(summary.outputs["clips"])
    assert read_video(row["clip"])[0][0].shape == (60, 80)


def test_hook_reads_the_new_clip_when_overwriting(create_job):
    create_job({"clips": "clips"}).run()
    code = "import json, shutil; event = json.loads(input()); event['end'] and shutil.copy(event['clip'], 'copy.mp4')"
    command = shlex.join([sys.executable, "-S", "-c", code])
    summary = create_job({"clips": "clips", "scale": 0.5, "overwrite": True, "on_event": command}).run()
    assert summary.events[0].clip == "clips/hall-event-001.mp4"
    wait_until(lambda: read_files().get("copy.mp4") == Path(summary.events[0].clip).read_bytes())
    assert read_video("copy.mp4")[0][0].shape == (60, 80)


def test_discard_partial_writes_all_or_nothing(create_job):
    settings = {"masks": "out/m.mkv", "events": "out/e.jsonl", "clips": "out/clips"}
    run_until_frame(create_job(settings, discard_partial=True), 80)
    assert read_files() == {}

    summary = create_job(settings, discard_partial=True, relative_clip_paths=True).run()
    (record,) = summary.as_json()["events"]
    assert record == json.loads(Path("out/e.jsonl").read_text())
    assert record["clip"] == "clips/hall-event-001.mp4"
    assert set(read_files()) == {"out/m.mkv", "out/e.jsonl", f"out/{record['clip']}", f"out/{record['thumbnail']}"}


@pytest.mark.parametrize("output", [{"masks": "m.mkv"}, {"masks": "m/"}, {"clips": "c"}, {"model": "m.npz"}], ids=str)
def test_second_run_on_the_same_output_is_refused(create_job, output):
    settings = {"events": "-", "overwrite": True} | output
    first_job = create_job(settings)
    errors = []

    def start_second_job():
        if first_job.get_status().frames == 10:
            with pytest.raises(OutputError) as error:
                create_job(settings).run()
            errors.append(str(error.value))

    assert first_job.run(start_second_job).frames == FRAME_COUNT
    assert "another bgmix run" in errors[0]
    assert not list(Path().rglob(".*"))
    assert create_job(settings | {"end": 1}).run().frames == 25


def test_overwriting_keeps_a_symbolic_link_and_permissions(create_job):
    Path("target.csv").write_text("old")
    Path("target.csv").chmod(0o600)
    Path("e.csv").symlink_to("target.csv")
    create_job({"events": "e.csv", "overwrite": True, "end": 1}).run()
    assert Path("e.csv").is_symlink()
    assert Path("target.csv").read_text().startswith("event,")
    assert os.stat("target.csv").st_mode & 0o777 == 0o600  # noqa: PTH116


def test_old_output_that_nothing_replaces_is_reported(create_job):
    create_job({"concat": "all.mp4"}).run()
    old_files = read_files()
    summary = create_job({"concat": "all.mp4", "overwrite": True, "end": 0.4}).run()
    assert (summary.outputs, read_files()) == ({}, old_files)
    assert "all.mp4 is still from an earlier run" in summary.warnings[-1]
