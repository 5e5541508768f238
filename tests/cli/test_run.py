import csv
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from harness import limit_file_size, read_files, read_video, run_bgmix, start_bgmix_process, write_video
from scenes import box_to_slices, create_texture, generate_walker_frames, get_walker_box

from bgmix import Subtractor, __version__, open_video
from bgmix.errors import emit_warning
from bgmix.pipeline import get_model_input

FRAMES = generate_walker_frames(100, start=50)
EVERY_OUTPUT = {"masks": "m.mkv", "overlay": "o.mp4", "background": "b.png", "events": "e.csv", "clips": "clips"}


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("run") / "hall.mp4", FRAMES)


@pytest.fixture(scope="module")
def masks(video_path):
    subtractor = Subtractor()
    return [subtractor.apply(get_model_input(frame, subtractor)) for frame in open_video(video_path)]


@pytest.fixture(autouse=True)
def working_directory(video_path, tmp_path, monkeypatch):
    shutil.copy(video_path, tmp_path)
    monkeypatch.chdir(tmp_path)


def to_arguments(outputs):
    return [f"--{option}={path}" for option, path in outputs.items()]


def test_default_output_is_a_mask_video(masks):
    status, out, err = run_bgmix("run", "hall.mp4")
    assert (status, err) == (0, "")
    assert "100 frames of 160x120" in out and "1 event:" in out and "hall-masks.mkv" in out
    assert set(read_files()) == {"hall.mp4", "hall-masks.mkv"}
    written, times = read_video("hall-masks.mkv")
    assert np.array_equal(written, masks) and np.any(written[-1])
    assert times == pytest.approx(np.arange(100) / 25)


def test_every_output_and_the_summary():
    summary = run_bgmix("run", "hall.mp4", "--json", "--ignore", "0,100,40,20", *to_arguments(EVERY_OUTPUT)).summary
    assert (summary["frames"], summary["width"], summary["height"], summary["duration"]) == (100, 160, 120, 4)
    assert (summary["warnings"], summary["outputs"]) == ([], EVERY_OUTPUT) and summary["seconds"] > 0
    (event,), (row,) = summary["events"], csv.DictReader(Path("e.csv").read_text().splitlines())
    assert (float(row["start"]), float(row["end"]), row["clip"]) == (event["start"], 4, "clips/hall-event-001.mp4")
    assert np.abs(cv2.imread("b.png") - create_texture()).mean() < 5
    last = read_video("o.mp4", "bgr24")[0][-1].astype(int)
    assert last[68, 90, 2] > 225 and (last[72:80, 84:96, 1] > 170).any()  # the walker is tinted red, in a green box
    assert (last[99:102, :40, 2] - last[99:102, :40, 0]).mean(axis=1).max() > 40  # the region's yellow edge


def test_overwriting_a_mask_directory_removes_stale_masks_only(masks):
    assert run_bgmix("run", "hall.mp4", "--masks", "out/masks").status == 0
    assert np.array_equal(
        [cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in sorted(Path("out/masks").iterdir())], masks
    )
    Path("out/masks/user.png").touch()
    arguments = ["run", "hall.mp4", "--masks", "out/masks", "--start", "0:02", "--end", "2.1", "--scale", "0.5"]
    assert run_bgmix(*arguments).is_one_line(1, "--overwrite")
    assert run_bgmix(*arguments, "--overwrite").status == 0
    assert sorted(os.listdir("out/masks")) == ["mask-000050.png", "mask-000051.png", "mask-000052.png", "user.png"]  # noqa: PTH208
    assert cv2.imread("out/masks/mask-000050.png").shape[:2] == (60, 80)


def test_shadows_survive_in_the_mask_video():
    frames = np.array(FRAMES)
    for t, frame in enumerate(frames[50:], 50):
        shadow_pixels = frame[box_to_slices(get_walker_box(t, 50, size=(32, 16), y=76))]
        shadow_pixels[:] = 0.65 * shadow_pixels
    subtractor = Subtractor(shadows=True)
    video = open_video(write_video("sun.mp4", frames))
    expected = [subtractor.apply(get_model_input(frame, subtractor)) for frame in video]
    assert run_bgmix("run", "sun.mp4", "--shadows").status == 0
    assert np.array_equal(read_video("sun-masks.mkv")[0], expected) and 127 in np.array(expected)


def test_sixteen_bits_reach_the_background():
    write_video("heat.mkv", [7680 + frame[..., 0].astype(np.uint16) for frame in FRAMES], "ffv1", "gray16le")
    assert len(run_bgmix("run", "heat.mkv", "--json", *to_arguments(EVERY_OUTPUT)).summary["events"]) == 1
    assert np.abs(cv2.imread("b.png", cv2.IMREAD_UNCHANGED) - 7680 - create_texture()[..., 0]).mean() < 4


@pytest.mark.parametrize(("rotation", "expected_aspect"), [(0, 8 / 3), (90, 3 / 8)])
def test_outputs_keep_the_pixel_aspect_ratio(rotation, expected_aspect):
    write_video("dvr.mp4", FRAMES, aspect=2, rotation=rotation)
    assert run_bgmix("run", "dvr.mp4", "--overlay", "o.mp4", "--clips", ".").status == 0
    for name in ("o.mp4", "dvr-event-001.mp4"):
        with av.open(name) as written:
            aspect = float(written.streams[0].display_aspect_ratio)
            is_sideways = next(written.decode(video=0)).rotation % 180  # a copied clip keeps the display matrix
        assert (1 / aspect if is_sideways else aspect) == pytest.approx(expected_aspect)


def test_printed_events_are_alone_on_standard_output():
    status, out, err = run_bgmix("run", "hall.mp4", "--events", "-")
    assert (status, json.loads(out)["end"]) == (0, 4) and "100 frames" in err
    assert set(read_files()) == {"hall.mp4"}


def test_options_override_the_config_file():
    Path("c.toml").write_text('scale = 0.5\nend = 1\nevents = "e.jsonl"')
    summary = run_bgmix("run", "hall.mp4", "--config", "c.toml", "--scale", "1", "--json").summary
    assert (summary["width"], summary["frames"], summary["outputs"]) == (160, 25, {"events": "e.jsonl"})


def test_a_model_file_resumes_where_it_stopped(masks):
    assert run_bgmix("run", "hall.mp4", "--end", "3", "--model", "cam.npz", "--masks", "a.mkv").status == 0
    assert (
        run_bgmix("run", "hall.mp4", "--start", "3", "--model", "cam.npz", "--masks", "b.mkv", "--train", "9").status
        == 0
    )
    assert np.array_equal(read_video("a.mkv")[0] + read_video("b.mkv")[0], masks)
    assert Subtractor.load("cam.npz").frames_seen == 100

    Path("notes.npz").write_text("no model")
    previous_files = read_files()
    assert run_bgmix("run", "hall.mp4", "--model", "cam.npz", "--scale", "0.5").is_one_line(1, "160x120", "80x60")
    assert run_bgmix("run", "hall.mp4", "--model", "notes.npz").is_one_line(1, "notes.npz")
    assert read_files() == previous_files


@pytest.mark.parametrize("option", EVERY_OUTPUT)
def test_existing_output_requires_overwrite(option):
    arguments = ["run", "hall.mp4", f"--{option}", EVERY_OUTPUT[option]]
    assert run_bgmix(*arguments).status == 0
    previous_files = read_files()
    assert run_bgmix(*arguments, "--scale", "0.5").is_one_line(1, "exists", "--overwrite")
    assert read_files() == previous_files
    assert run_bgmix(*arguments, "--scale", "0.5", "--overwrite").status == 0
    assert read_files().keys() == previous_files.keys() and read_files() != previous_files


@pytest.mark.parametrize(
    ("status", "message", "arguments"),
    [
        (2, "over the input", "hall.mp4 --overlay ./hall.mp4 --overwrite"),
        (2, "over the input", "hall.mp4 --masks hard.mp4 --overwrite"),
        (2, "over the input", "hall.mp4 --masks soft.mkv --overwrite"),
        (2, "over the input", "stills --masks stills --overwrite"),
        (2, "over the input", "stills --background stills/1.png --overwrite"),
        (2, "over the input", "hall.mp4 --ignore stills/1.png --background stills/1.png --overwrite"),
        (2, "both name", "hall.mp4 --masks a.mkv --overlay a.mkv"),
        (2, ".mkv", "hall.mp4 --masks a.webm"),
        (2, ".mp4", "hall.mp4 --overlay a.gif"),
        (2, ".csv", "hall.mp4 --events a.xlsx"),
        (2, ".png", "hall.mp4 --background a"),
        (2, "scale must be at least", "hall.mp4 --scale 0"),
        (2, "--sclae", "hall.mp4 --sclae 1"),
        (2, "masks must be a path", "hall.mp4 --masks --overwrite"),
        (2, "masks must be a path", "hall.mp4 --masks rtsp://127.0.0.1/a.mkv"),
        (2, "with a unit", "hall.mp4 --clips clips --max-storage 50"),
        (2, "above 0 days", "hall.mp4 --clips clips --max-age 0"),
        (2, "an integer or all", "hall.mp4 --train some"),
        (2, "set only one", "hall.mp4 --train all --reference stills/1.png"),
        (2, "over the input", "hall.mp4 --reference stills/1.png --background stills/1.png --overwrite"),
        (2, "over the input", "hall.mp4 --zone bay=stills/1.png --background stills/1.png --overwrite"),
        (2, "names a directory", "hall.mp4 --clips all.mp4"),
        (1, "name their directory", "stills/%d.png"),
        (2, "no program", "hall.mp4 --on-event not-a-program"),
        (2, "cannot read", "hall.mp4 --config missing.toml"),
        (2, "covers no part", "hall.mp4 --region 500,0,9,9"),
        (1, "No such file", "missing.mp4 --clips clips"),
        (1, "is a file, not a directory", "hall.mp4 --masks hard.mp4/m.mkv"),
        (1, "is a directory", "hall.mp4 --model stills"),
        (1, "cannot write /dev/null/a", "hall.mp4 --events /dev/null/a/e.csv"),
        (1, "too long", f"hall.mp4 --masks {'m' * 300}.mkv"),
    ],
)
def test_usage_error_prints_one_line_and_changes_no_file(status, message, arguments):
    os.link("hall.mp4", "hard.mp4")
    Path("soft.mkv").symlink_to("hall.mp4")
    Path("stills").mkdir()
    cv2.imwrite("stills/1.png", FRAMES[0])
    previous_files = read_files()
    outcome = run_bgmix("run", *arguments.split())
    assert outcome.is_one_line(status, message), outcome
    assert read_files() == previous_files


def test_a_forgotten_command_is_suggested():
    assert run_bgmix("hall.mp4").is_one_line(2, "`bgmix run hall.mp4`")


@pytest.mark.parametrize("max_bytes", [60, 2000])
@pytest.mark.parametrize("output", [*to_arguments(EVERY_OUTPUT), "--masks=m.mp4", "--masks=pngs", "--model=m.npz"])
def test_full_disk_prints_one_line_and_changes_no_file(output, max_bytes):
    arguments = ["run", "hall.mp4", output, "--overwrite"]
    if "model" in output:
        arguments.append("--events=-")
    assert run_bgmix(*arguments).status == 0
    previous_files = read_files()
    largest_size = max(len(content) for name, content in previous_files.items() if name != "hall.mp4")
    with limit_file_size(min(max_bytes, largest_size - 1)):
        outcome = run_bgmix(*arguments)
    assert outcome.is_one_line(1, "cannot write " + output.partition("=")[2], "too large"), outcome
    assert read_files() == previous_files


def test_pipe_prints_its_events_and_writes_no_file():
    data = write_video(Path("hall.ts"), FRAMES).read_bytes()
    with start_bgmix_process("run", "-", stdin=subprocess.PIPE) as process:
        out, err = process.communicate(data, timeout=200)
    assert (process.returncode, json.loads(out)["end"]) == (0, 4) and b"100 frames" in err
    assert set(read_files()) == {"hall.mp4", "hall.ts"}


def test_a_terminal_shows_progress():
    reader, terminal = pty.openpty()
    with start_bgmix_process("run", "hall.mp4", stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        screen_output = b""
        with suppress(OSError), os.fdopen(reader, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                screen_output += chunk
        assert process.wait() == 0
    assert b"Subtracting" in screen_output and b"/100" in screen_output


def test_help_is_grouped_by_topic_and_ends_with_examples():
    sections = re.split(r"^ *([A-Z][\w ,]+):$", run_bgmix("run", "--help").out, flags=re.MULTILINE)
    text_by_title = dict(zip(sections[1::2], sections[2::2], strict=True))
    assert "--max-age DAYS" in text_by_title["Outputs"]
    assert "--scale" in text_by_title["Source"]
    assert "--sensitivity" in text_by_title["Model"]
    assert sections[-2] == "Examples"


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("--pad-before 1", "pad_before"),
        ("--max-age 1", "max_age"),
        ("--audio", "audio"),
        ("--method classic --hold 50", "hold"),
        ("--on-status true", "on_status"),
    ],
)
def test_unused_setting_is_reported(arguments, name):
    outcome = run_bgmix("run", "hall.mp4", "--end", "0.2", "--json", *arguments.split())
    (warning,) = outcome.summary["warnings"]
    assert warning.startswith(f"{name} has no effect")
    assert outcome.is_one_line(0, warning)


def test_library_warning_reaches_the_summary(monkeypatch):
    apply = Subtractor.apply

    def apply_with_warning(self, frame):
        if self.frames_seen == 3:
            emit_warning("from the model's thread")
        return apply(self, frame)

    monkeypatch.setattr(Subtractor, "apply", apply_with_warning)
    outcome = run_bgmix("run", "hall.mp4", "--end", "0.4", "--train", "0", "--json")
    assert outcome.summary["warnings"] == ["from the model's thread"]
    assert outcome.is_one_line(0, "warning: from the model's thread")


@pytest.mark.parametrize("password", ["Xy7 pw/q#9z", "Xy7%20pw%2Fq"])
@pytest.mark.parametrize(
    "template",
    [
        "URL",
        "fit URL",
        "pixel hall.mp4 1 1 --out URL.png",
        "pixel hall.mp4 URL 1",
        *(
            f"run hall.mp4 --{name} URL"
            for name in ("config", "end", "ignore", "overlay", "scale", "reference", "line")
        ),
        "run hall.mp4 --unknown=URL",
    ],
)
def test_misplaced_url_is_echoed_without_its_password(template, password):
    url = f"rtsp://admin:{password}@127.0.0.1:9/live.mp4"
    status, out, err = run_bgmix(*(argument.replace("URL", url) for argument in template.split()))
    assert status != 0
    assert "Xy7" not in out + err + str(list(Path().rglob("*")))


def test_consecutive_files_form_one_timeline():
    write_video("a.mp4", FRAMES[:40])
    write_video("b.mp4", FRAMES[40:75])
    write_video("c.mp4", FRAMES[75:])
    summary = run_bgmix("run", "a.mp4", "b.mp4", "c.mp4", "--events", "e.csv", "--json").summary
    assert (summary["frames"], summary["duration"]) == (100, 4)
    (event,) = summary["events"]
    assert (event["file"], event["file_start"]) == ("b.mp4", pytest.approx(event["start"] - 1.6))
    assert (event["end_file"], event["file_end"]) == ("c.mp4", 1)
    (row,) = csv.DictReader(Path("e.csv").read_text().splitlines())
    assert (row["file"], float(row["file_start"]), row["end_file"]) == ("b.mp4", event["file_start"], "c.mp4")
    assert "b.mp4 at 0:00:00" in run_bgmix("run", "a.mp4", "b.mp4").out
    assert len(read_video("a-masks.mkv")[0]) == 75
    assert run_bgmix("run", "a.mp4", "b.mp4", "--overlay", "b.mp4", "--overwrite").is_one_line(2, "over the input")


def test_assumed_frame_rate_is_in_the_summary():
    Path("stills").mkdir()
    cv2.imwrite("stills/1.png", FRAMES[0])
    assert "assume 25 frames/s; set --fps" in run_bgmix("run", "stills").out
    assert "--fps" in run_bgmix("run", "stills", "--json", "--overwrite").summary["notes"][0]
    assert run_bgmix("run", "stills", "--json", "--overwrite", "--fps", "5").summary["notes"] == []


def test_counts_are_in_the_summary():
    Path("c.toml").write_text('[line]\ngate = "40,0 40,120"\n[zone]\nbay = "20,30,40,60"')
    summary = run_bgmix("run", "hall.mp4", "--config", "c.toml", "--json").summary
    assert sorted(summary["lines"]["gate"].values()) == [0, 1]
    assert summary["zones"] == {"bay": {"entries": 1, "dwell_seconds": pytest.approx(0.8, abs=0.15)}}
    text = run_bgmix("run", "hall.mp4", "--config", "c.toml", "--overwrite").out
    assert "Line gate: " in text and "Zone bay: 1 entry" in text


def test_help_and_version_import_no_slow_module():
    assert run_bgmix("--version").out == f"bgmix {__version__}\n"
    probe = "import sys, bgmix.cli; print(*{'numpy', 'numba', 'av', 'cv2', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == ""
