import cv2
import numpy as np
import pytest
from harness import read_video
from scenes import create_texture

import bgmix
from bgmix.video import VideoWriter
from bgmix.video.png import encode_png
from bgmix.video.writer import VIDEO_SUFFIXES

TIMES = [0, 0.04, 0.08, 0.4, 0.44, 3.0]


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
@pytest.mark.parametrize(("content", "values"), [("binary", [0, 255]), ("gray", [0, 127, 255])])
@pytest.mark.parametrize("shape", [(1, 1), (37, 51)])
def test_masks_and_times_read_back_exactly(tmp_path, suffix, content, values, shape):
    masks = np.random.default_rng(0).choice(np.uint8(values), (len(TIMES), *shape))
    path = tmp_path / f"masks{suffix}"
    with VideoWriter(path, 25, content) as writer:
        for mask, time in zip(masks, TIMES, strict=True):
            writer.write(mask, time)
    assert np.array_equal(read_video(path)[0], masks)
    assert [frame.time for frame in bgmix.open_video(path)] == pytest.approx(TIMES)
    capture = cv2.VideoCapture(str(path))
    assert np.array_equal([capture.read()[1][..., 1] for _ in masks], masks)


def test_encoded_png_reads_back_exactly():
    mask = np.random.default_rng(0).choice(np.uint8([0, 127, 255]), (37, 102))[:, ::2]
    assert np.array_equal(cv2.imdecode(np.frombuffer(encode_png(mask), np.uint8), cv2.IMREAD_UNCHANGED), mask)


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
@pytest.mark.parametrize("content", ["binary", "view"])
def test_times_survive_a_gap_of_hours(tmp_path, suffix, content):
    times = [0, 0.04, 0.08, 28_800, 28_800.04, 28_800.08, 28_801]
    path = tmp_path / f"video{suffix}"
    with VideoWriter(path, 25, content) as writer:
        for time in times:
            writer.write(np.zeros((16, 16), np.uint8), time)
    assert [frame.time for frame in bgmix.open_video(path)] == pytest.approx(times, abs=1e-3)


def test_view_content_keeps_colors_and_pads_an_odd_size(tmp_path):
    image = np.full((37, 51, 3), (40, 90, 220), np.uint8)
    with VideoWriter(tmp_path / "v.mp4") as writer:
        writer.write(image)
    (actual,), _ = read_video(tmp_path / "v.mp4", "bgr24")
    assert actual.shape == (38, 52, 3)
    assert np.abs(actual - image[0, 0].astype(int)).max() <= 5


def test_view_content_stretches_a_narrow_sixteen_bit_range(tmp_path):
    with VideoWriter(tmp_path / "v.mp4") as writer:
        writer.write((7680 + create_texture()[..., 0]).astype(np.uint16))
    assert np.ptp(read_video(tmp_path / "v.mp4")[0][0]) > 200


@pytest.mark.parametrize("content", ["binary", "view"])
def test_missing_directory_is_named(tmp_path, content):
    with pytest.raises(bgmix.OutputError, match=r"missing/v\.mkv: No such"):
        VideoWriter(tmp_path / "missing" / "v.mkv", 25, content).write(np.zeros((8, 8), np.uint8))


def test_long_mask_video_is_seekable(tmp_path):
    masks = np.random.default_rng(0).choice(np.uint8([0, 255]), (160, 8, 8))
    with VideoWriter(tmp_path / "m.mkv", 25, "binary") as writer:
        for mask in masks:
            writer.write(mask)
    assert np.array_equal([frame.image for frame in bgmix.open_video(tmp_path / "m.mkv", start=5)], masks[125:])
    capture = cv2.VideoCapture(str(tmp_path / "m.mkv"))
    capture.set(cv2.CAP_PROP_POS_FRAMES, 125)
    assert np.array_equal(capture.read()[1][..., 0], masks[125])
