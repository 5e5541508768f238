import re
import runpy
import shlex
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from harness import read_video, run_bgmix
from scenes import box_to_slices

SAMPLES = Path(__file__).parents[1] / "samples"


def run_sample(script, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [str(script), *map(str, arguments)])
    runpy.run_path(script, run_name="__main__")
    return capsys.readouterr().out


def test_quickstart_prints_boxes_around_the_foreground(monkeypatch, capsys):
    truth = np.array(read_video(SAMPLES / "courtyard-truth.mkv")[0]) == 255
    is_in_box = np.zeros_like(truth)
    for line in run_sample(SAMPLES / "quickstart.py", monkeypatch, capsys).splitlines():
        frame, _, *box = re.findall(r"[\d.]+", line)
        is_in_box[int(frame)][box_to_slices(map(int, box))] = True
    assert is_in_box[truth].mean() > 0.6 and is_in_box[~truth].mean() < 0.1


def test_opencv_script_has_the_same_output_with_cv2(tmp_path, monkeypatch, capsys):
    script, original = SAMPLES / "opencv_script.py", tmp_path / "original.py"
    text = script.read_text(encoding="utf-8")
    assert text.count("bgmix.") == 1
    original.write_text(text.replace("bgmix.", "cv2."), encoding="utf-8")
    output = run_sample(script, monkeypatch, capsys)
    assert (
        output == run_sample(original, monkeypatch, capsys, SAMPLES / "courtyard.mp4") and output.count("frame") > 100
    )


def test_the_example_for_opencv_users_runs(monkeypatch):
    monkeypatch.chdir(SAMPLES.parent)
    (code,) = re.findall(r"```python\n(.*?)```", Path("docs/opencv.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(code, namespace := {})
    assert set(np.unique(namespace["mask"])) == {0, 127, 255}


def test_gate_detector_classifies_each_object_once(monkeypatch, capsys):
    output = run_sample(SAMPLES / "gate_detector.py", monkeypatch, capsys)
    assert output.count("is a vehicle") == 1
    assert 3 <= output.count("is a person") <= 4  # three people, of whom one may get a second id when all meet
    van_height = int(re.search(r"vehicle at .* (\d+)\)", output)[1])
    assert van_height > 70, "the box must be in the pixels of the source"


def test_supervision_annotates_the_blobs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    output = run_sample(SAMPLES / "supervision_detections.py", monkeypatch, capsys)
    assert 4 <= int(re.search(r"\d+", output)[0]) <= 6
    assert cv2.imread("annotated.png").shape == (360, 640, 3)


def test_animal_position_is_known_in_every_frame(monkeypatch, capsys):
    expected = runpy.run_path(SAMPLES / "make_arena.py")["compute_positions"]()
    output = run_sample(SAMPLES / "animal_position.py", monkeypatch, capsys)
    rows = np.loadtxt(output.splitlines(), delimiter=",", skiprows=1)
    assert rows[:, 0].tolist() == list(range(len(expected)))
    assert rows[:, 4].all()
    assert np.abs(rows[:, 2:4] - expected).max() < 4


@pytest.mark.parametrize("page", ["recipes", "tracking"])
def test_the_examples_for_tracks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("samples").symlink_to(SAMPLES)
    text = (SAMPLES.parent / "docs" / f"{page}.md").read_text(encoding="utf-8")
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, {})
    commands = re.findall(r"```sh\nbgmix (.*)\n```", text)
    summaries = [run_bgmix(*shlex.split(command), "--json").summary for command in commands]
    assert summaries[0]["lines"] == {"road": {"forward": 1, "backward": 0}}
    if page == "recipes":
        # The person's center is in the zone from 7 s to the end, at 11 s.
        assert summaries[1]["zones"] == {"meeting": {"entries": 1, "dwell_seconds": pytest.approx(4.1, abs=0.4)}}
        rows = np.loadtxt("mouse.csv", delimiter=",", skiprows=1)
        assert rows[:, [0, 2]].tolist() == [[index, 1] for index in range(350)]
