"""Realistic videos, each case at default settings."""

import cv2
import numpy as np
import pytest
from harness import read_video, run_bgmix, write_video
from scenes import add_noise, box_to_slices, create_texture, generate_walker_frames, get_walker_box, paint_box


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_summary(source, *options):
    return run_bgmix("run", source, "--json", *options).summary


def get_start_times(summary):
    return [event["start"] for event in summary["events"]]


def test_a_burnt_in_clock_is_ignored():
    frames = generate_walker_frames(400, start=200)
    for t, frame in enumerate(frames):
        cv2.putText(frame[box_to_slices((4, 4, 60, 12))], f"{t // 25 * 7919:06}", (0, 10), 0, 0.45, (255, 255, 255), 2)
    assert get_start_times(get_summary(write_video("a.mp4", frames), "--ignore", "4,4,60,12")) == pytest.approx(
        [8], abs=0.3
    )
    assert not np.array(read_video("a-masks.mkv")[0])[:, 4:16, 4:64].any()


def test_corrupt_frames_are_skipped_and_reported(tmp_path):
    path = write_video(tmp_path / "a.avi", generate_walker_frames(300, start=200), "mjpeg", "yuvj420p")
    jpegs = path.read_bytes().split(b"\xff\xd8\xff")
    for number in (101, 102, 103):
        length = jpegs[number].rindex(b"\xff\xd9") + 2
        jpegs[number] = bytes(length + 3) + jpegs[number][length:]
    path.write_bytes(
        b"".join(jpeg if n in (0, 101, 102, 103) else b"\xff\xd8\xff" + jpeg for n, jpeg in enumerate(jpegs))
    )
    summary = get_summary(path)
    assert summary["frames"] == 297
    assert "3 errors, the first near 0:00:03.96" in summary["warnings"][0]
    assert get_start_times(summary) == pytest.approx([8], abs=0.3)


def test_random_bytes_print_one_error_line(tmp_path):
    (tmp_path / "noise.avi").write_bytes(np.random.default_rng(1).bytes(99_999))
    assert run_bgmix("run", "noise.avi").is_one_line(1, "noise.avi")


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_variable_frame_rate_keeps_source_timestamps(name):
    times = [0.04 * t if t < 100 else 4 + 0.2 * (t - 100) for t in range(250)]
    summary = get_summary(write_video(name, generate_walker_frames(250, start=150), times=times))
    assert (get_start_times(summary), summary["warnings"]) == (pytest.approx([14], abs=0.6), [])
    assert read_video("a-masks.mkv")[1] == pytest.approx(times)


def test_masks_follow_the_display_rotation():
    get_summary(write_video("a.mp4", generate_walker_frames(140), rotation=90))
    mask = read_video("a-masks.mkv")[0][-1]
    assert mask.shape == (160, 120)
    assert np.rot90(mask, -1)[box_to_slices(get_walker_box(139))].mean() > 0.9 * 255


def test_an_event_at_the_end_of_the_file_has_its_last_frame():
    frames = generate_walker_frames(150, start=110)
    (event,) = get_summary(write_video("a.mp4", frames), "--clips", "clips")["events"]
    assert (event["start"], event["end"]) == (pytest.approx(4.4, abs=0.3), 6)
    images, _ = read_video(event["clip"], "bgr24")
    padded_count = 150 - round(25 * (event["start"] - 2))
    assert padded_count <= len(images) < padded_count + 25  # from the preceding keyframe
    assert np.argmin([np.abs(images[-1] - frame.astype(int)).mean() for frame in frames]) == 149


@pytest.mark.parametrize("name", ["00.08[R][0@0] кафе 門", "-x 100%d: 'a' \"b\" $c\n", "caf\udce9", "n" * 250])
def test_unusual_file_names(tmp_path, name):
    expected = get_start_times(get_summary(write_video("plain.mp4", generate_walker_frames(70, start=30))))
    (directory := tmp_path / "my videos").mkdir()
    source, short_name = (tmp_path / "plain.mp4").rename(directory / f"{name}.mp4"), name[:200]
    names = {"masks": ".mkv", "overlay": " o.mp4", "background": ".png", "events": ".csv", "clips": "", "model": ".npz"}
    arguments = ["run", source, *(f"--{option}={directory / short_name}{end}" for option, end in names.items())]
    assert run_bgmix(*arguments).status == 0
    assert get_start_times(run_bgmix("run", source, "--json").summary) == expected != []
    assert len([path for path in directory.rglob("*") if path.is_file() and path.stat().st_size]) == 8


@pytest.mark.parametrize("rate", [1, 5, 30])
def test_one_event_at_any_frame_rate(rate):
    scene, rng = create_texture(), np.random.default_rng(rate)
    frames = [add_noise(paint_box(scene, get_walker_box(t, 10 * rate, speed=30 / rate)), rng) for t in range(20 * rate)]
    assert get_start_times(get_summary(write_video("a.mp4", frames, rate=rate))) == pytest.approx(
        [10], abs=0.5 + 1 / rate
    )


@pytest.mark.parametrize(("speed", "frames"), [(5, 20), (2, 40), (25, 4)])
def test_a_pan_to_a_new_view_is_a_scene_change_and_not_motion(speed, frames):
    panorama, rng, entry_frame = create_texture(width=260), np.random.default_rng(0), 130 + frames
    views = [panorama[:, speed * np.clip(t - 100, 0, frames) :][:, :160] for t in range(entry_frame + 70)]
    video = write_video(
        "a.mp4", [add_noise(paint_box(view, get_walker_box(t, entry_frame)), rng) for t, view in enumerate(views)]
    )
    summary = get_summary(video)
    assert [event["kind"] for event in summary["events"]] == ["scene_change", "motion"]
    assert get_start_times(summary)[1] == pytest.approx(entry_frame / 25 + 0.1, abs=0.2)
    assert any("scene change at 0:00:04" in warning for warning in summary["warnings"])
