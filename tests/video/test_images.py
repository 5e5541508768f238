import cv2
import numpy as np
import pytest
import tifffile
from numbered_frames import FRAMES, get_shown_index, list_indices, read_all

import bgmix

THERMAL = np.array([7680 + frame[..., 0].astype(np.uint16) for frame in FRAMES[:12]])
COLOR = np.array(FRAMES[:12])


def test_directory_is_read_in_natural_order_past_other_and_corrupt_files(tmp_path):
    for index, frame in enumerate(FRAMES[:12]):
        suffix = [".png", ".JPG", ".tif"][index % 3]
        cv2.imwrite(tmp_path / f"img{index}{suffix}", frame[..., 0] if index == 7 else frame)
    for name in ("Thumbs.db", "._img1.jpg", "notes.txt", "img3.png"):
        (tmp_path / name).write_text("not an image")
    frames, warnings = read_all(tmp_path, fps=2)
    assert list_indices(frames) == [0, 1, 2, *range(4, 12)]
    assert all(frame.time == frame.index / 2 and frame.image.shape == (120, 160, 3) for frame in frames)
    assert warnings == [f"{tmp_path}: skipped img3.png, damaged or not readable"]
    assert list_indices(read_all(tmp_path, fps=2, start=2, end=3)[0]) == [4, 5]
    with bgmix.open_video(tmp_path, fps=2, start=2.5) as video:
        assert list_indices(list(video.sample_frames(3))) == [5, 8, 11]


@pytest.mark.parametrize(
    ("images", "write"),
    [
        (THERMAL, lambda path: tifffile.imwrite(path, THERMAL, byteorder=">", compression="zlib")),
        (THERMAL, lambda path: tifffile.imwrite(path, THERMAL, bigtiff=True)),
        (THERMAL, lambda path: tifffile.imwrite(path, THERMAL, imagej=True, truncate=True)),
        (THERMAL, lambda path: cv2.imwritemulti(str(path), list(THERMAL))),  # LZW
        (np.float32(THERMAL), lambda path: tifffile.imwrite(path, np.float32(THERMAL))),
        (COLOR, lambda path: tifffile.imwrite(path, COLOR[..., ::-1], photometric="rgb")),
        (COLOR, lambda path: tifffile.imwrite(path, np.moveaxis(COLOR[..., ::-1], 3, 1), photometric="rgb")),
    ],
    ids=["deflate", "bigtiff", "imagej", "lzw", "float", "rgb", "planar"],
)
def test_tiff_stack_gives_every_page_at_its_depth(tmp_path, images, write):
    write(path := tmp_path / "stack.TIF")
    for source in (path, tmp_path):
        frames, warnings = read_all(source)
        assert not warnings
        assert frames[0].image.dtype == images.dtype
        assert np.array_equal([frame.image for frame in frames], images)
    with bgmix.open_video(path, start=0.2) as video:
        assert np.array_equal([frame.image for frame in video.sample_frames(3)], images[[5, 8, 11]])


def test_stacks_and_single_images_share_a_directory(tmp_path):
    cv2.imwritemulti(str(tmp_path / "1.tif"), FRAMES[:5])
    cv2.imwrite(tmp_path / "2.tif", FRAMES[5])
    cv2.imwritemulti(str(tmp_path / "10.tif"), FRAMES[6:9])
    assert list_indices(read_all(tmp_path)[0]) == list(range(9))


def test_truncated_tiff_stack_gives_a_warning(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", THERMAL, imagej=True)
    path.write_bytes(path.read_bytes()[: THERMAL.nbytes // 2])
    frames, warnings = read_all(path)
    assert 1 <= len(frames) < 12
    assert len(warnings) == 1


def test_arrays_from_a_reused_buffer_are_copied():
    def generate_images():
        buffer = np.empty_like(FRAMES[0])
        for frame in FRAMES:
            buffer[:] = frame
            yield buffer

    with bgmix.open_video(generate_images(), start=1, end=2, scale=0.5, fps=10) as video:
        frames = list(video)
        assert (video.live, video.rereadable, video.shape) == (False, False, (60, 80, 3))
        with pytest.raises(bgmix.SettingsError, match="only once"):
            video.reopen()
    assert [(frame.index, frame.time) for frame in frames] == [(index, index / 10) for index in range(10, 20)]
    assert np.array_equal([frame.source_image for frame in frames], FRAMES[10:20])


@pytest.mark.parametrize("images", [FRAMES[:12], COLOR, COLOR[..., 0], COLOR[..., :1], COLOR[..., [0, 1, 2, 2]] / 255])
def test_sequence_of_arrays_can_be_sampled(images):
    with bgmix.open_video(images) as video:
        assert video.frame_count == 12
        assert list_indices(list(video.sample_frames(2))) == [0, 11]
        assert list_indices(list(video)) == list(range(12))


def test_pixel_formats_give_bgr_images():
    i420 = cv2.cvtColor(FRAMES[9], cv2.COLOR_BGR2YUV_I420)
    nv12 = np.vstack([i420[:120], i420[120:].reshape(2, -1).T.reshape(60, 160)])
    expected = cv2.cvtColor(nv12, cv2.COLOR_YUV2BGR_NV12)
    for pixel_format, image in (("rgb", expected[..., ::-1]), ("i420", i420), ("nv12", nv12)):
        (frame,), _ = read_all([image], pixel_format=pixel_format)
        assert get_shown_index(frame.image) == 9
        assert np.abs(frame.image - expected.astype(int)).max() <= 3
        assert (frame.planes is None) == (pixel_format == "rgb")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (FRAMES[0], r"single array of shape \(120, 160, 3\)"),
        (FRAMES[0][..., 0], "single array"),
        ([], "no frame"),
        ([FRAMES[0], None], "frame 1 is a NoneType"),
        ([np.zeros((4, 4, 2))], r"frame 0 has shape \(4, 4, 2\)"),
        (1.5, "source must be a path"),
    ],
)
def test_unusable_arrays_are_rejected_by_cause(source, cause):
    with pytest.raises(bgmix.InputError, match=cause):
        read_all(source)
