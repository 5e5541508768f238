"""RGB and YUV frames give the masks of BGR frames."""

import pickle

import cv2
import numpy as np
import pytest
from scenes import create_texture, generate_walker_frames

import bgmix
from bgmix.yuv import YuvPlanes

all_methods = pytest.mark.parametrize("method", ["robust", "classic", "mog2"])
both_methods = pytest.mark.parametrize("method", ["robust", "classic"])
FRAMES = generate_walker_frames(140)[60:]
SCENE = np.rint(create_texture()).astype(np.uint8)


def convert_to_nv12(frame):
    i420, rows = cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420), len(frame)
    return np.vstack([i420[:rows], i420[rows:].reshape(2, -1).T.reshape(rows // 2, -1)])


CONVERTERS = {
    "rgb": lambda frame: frame[..., ::-1],
    "i420": lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420),
    "nv12": convert_to_nv12,
}


def convert_to_planes(frame, matrix="bt601", is_full_range=False):
    red_weight, blue_weight = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}[matrix]
    blue, green, red = np.moveaxis(frame.astype(float), -1, 0)
    luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
    cb, cr = (blue - luma) / (2 - 2 * blue_weight), (red - luma) / (2 - 2 * red_weight)
    if not is_full_range:
        luma, cb, cr = 16 + luma * 219 / 255, cb * 224 / 255, cr * 224 / 255
    planes = [np.rint(plane).clip(0, 255).astype(np.uint8) for plane in (luma, cb[::2, ::2] + 128, cr[::2, ::2] + 128)]
    return YuvPlanes(*planes, is_full_range, matrix)


def compute_masks(subtractor, frames):
    return np.array([subtractor.apply(frame) for frame in frames]) == 255


def measure_overlap(actual, expected):
    return np.sum(actual[40:] & expected[40:]) / np.sum(actual[40:] | expected[40:])


@all_methods
@pytest.mark.parametrize("pixel_format", CONVERTERS)
def test_masks_and_background_match_those_of_bgr(method, pixel_format):
    convert, subtractor = CONVERTERS[pixel_format], bgmix.Subtractor(method, pixel_format=pixel_format)
    reference = bgmix.Subtractor(method)
    overlap = measure_overlap(compute_masks(subtractor, map(convert, FRAMES)), compute_masks(reference, FRAMES))
    assert overlap >= (1 if pixel_format == "rgb" else 0.9)
    background, expected = subtractor.background(), convert(reference.background())
    assert (background.shape, background.dtype) == (expected.shape, np.uint8)
    assert np.abs(background.astype(int) - expected).mean() <= 1


@both_methods
@pytest.mark.parametrize("matrix", ["bt601", "bt709", "bt2020"])
@pytest.mark.parametrize("is_full_range", [False, True])
def test_planes_are_decoded_by_their_matrix_and_range(method, matrix, is_full_range):
    colors = np.random.default_rng(0).integers(0, 256, (20, 50, 3), np.uint8)
    frame = colors.repeat(2, 0).repeat(2, 1)[:39, :99]  # odd sizes
    subtractor = bgmix.Subtractor(method)
    assert subtractor.apply(convert_to_planes(frame, matrix, is_full_range)).shape == (39, 99)
    assert np.abs(subtractor.background().astype(int) - frame).max() <= 5


@both_methods
def test_planes_and_bgr_frames_share_a_model(method):
    frames = [frame[:119, :159] for frame in FRAMES]
    mixed = [frame if index % 20 < 10 else convert_to_planes(frame, "bt709") for index, frame in enumerate(frames)]
    subtractor = bgmix.Subtractor(method)
    assert measure_overlap(compute_masks(subtractor, mixed), compute_masks(bgmix.Subtractor(method), frames)) >= 0.85
    assert subtractor.frames_seen == len(frames)


@both_methods
@pytest.mark.parametrize("pixel_format", [*CONVERTERS, "bgr"])
def test_train_accepts_the_pixel_format(method, pixel_format):
    subtractor = bgmix.Subtractor(method, pixel_format=pixel_format)
    subtractor.train(map(CONVERTERS.get(pixel_format, convert_to_planes), FRAMES[:12]))
    expected = CONVERTERS.get(pixel_format, np.asarray)(SCENE)
    assert np.abs(subtractor.background().astype(int) - expected).mean() <= 4  # subsampled chroma alone gives 3


def test_component_means_are_in_the_channel_order_of_the_frames():
    subtractor = bgmix.Subtractor("classic", pixel_format="rgb")
    subtractor.apply(np.full((4, 4, 3), (200, 100, 50), np.uint8))
    assert subtractor.components_at(0, 0)[0].mean == pytest.approx((200, 100, 50), abs=1)


def test_the_pixel_format_is_saved_and_can_be_overridden(tmp_path):
    subtractor = bgmix.Subtractor("classic", pixel_format="rgb")
    subtractor.apply(SCENE[..., ::-1])
    subtractor.save(tmp_path / "model.npz")
    assert pickle.loads(pickle.dumps(subtractor)).pixel_format == "rgb"
    assert bgmix.Subtractor.load(tmp_path / "model.npz").pixel_format == "rgb"
    assert np.array_equal(bgmix.Subtractor.load(tmp_path / "model.npz", pixel_format="bgr").background(), SCENE)


PLANES = convert_to_planes(SCENE)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (SCENE, "height . 3 / 2"),
        (np.zeros((10, 8), np.uint8), "height . 3 / 2"),
        (np.zeros((9, 7), np.uint8), "even"),
        (np.zeros((9, 8), np.uint16), "not uint16"),
        (np.zeros((0, 8), np.uint8), "empty"),
        (PLANES._replace(cr=PLANES.cr[1:]), r"expected \(60, 80\)"),
        (PLANES._replace(cb=None), "YuvPlanes.cb"),
        (PLANES._replace(matrix="srgb"), "matrix"),
    ],
)
def test_an_invalid_yuv_frame_raises_input_error(frame, cause):
    subtractor = bgmix.Subtractor(pixel_format="nv12")
    with pytest.raises(bgmix.InputError, match=cause):
        subtractor.apply(frame)
    with pytest.raises(bgmix.InputError, match=cause):
        subtractor.train([frame])


def test_an_unusable_pixel_format_raises_settings_error():
    with pytest.raises(bgmix.SettingsError, match="bgr, rgb, i420, nv12"):
        bgmix.Subtractor(pixel_format="yuyv")
    with pytest.raises(bgmix.SettingsError, match="pixel_format='rgb'"):
        bgmix.watch(FRAMES, subtractor=bgmix.Subtractor(pixel_format="rgb"))
