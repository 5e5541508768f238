"""What `apply` takes, and what it refuses."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import (
    add_noise,
    create_texture,
    generate_walker_frames,
    get_walker_box,
    measure_false_positive_rate,
    measure_recall,
    paint_box,
)

import bgmix

both_methods = pytest.mark.parametrize("method", ["robust", "classic"])
FRAMES = generate_walker_frames(170)
FORMATS = {
    "float32 to 1": lambda frame: frame.astype(np.float32) / 255,
    "float64 to 1": lambda frame: frame / 255,
    "float32 to 255": lambda frame: frame.astype(np.float32),
    "uint16, all of it": lambda frame: frame.astype(np.uint16) * 257,
    "uint16, ten bits": lambda frame: frame.astype(np.uint16) * 4,
    "uint16, eight bits": lambda frame: frame.astype(np.uint16),
    "thermal counts": lambda frame: frame.astype(np.uint16) * 3 + 29_000,
    "int16 about zero": lambda frame: frame.astype(np.int16) * 16 - 2000,
    "degrees about zero": lambda frame: frame.astype(np.float32) / 10 - 12,
    "BGRA": lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA),
}


def check_format(method, frames, scene):
    subtractor, boxes = bgmix.Subtractor(method), [get_walker_box(t) for t in range(110, 170)]
    masks = [subtractor.apply(frame) for frame in frames]
    assert (masks[-1].shape, masks[-1].dtype) == ((120, 160), np.uint8)
    assert measure_recall(masks[110:], boxes) >= 0.9
    assert measure_false_positive_rate(masks[110:], boxes) <= 0.005
    background = subtractor.background()
    assert (background.shape, background.dtype) == (frames[0].shape, frames[0].dtype)
    assert np.abs(background.astype(float) - scene).max() <= 0.03 * np.ptp(scene)  # 2% of its peak, 180


@both_methods
@pytest.mark.parametrize("convert", FORMATS.values(), ids=FORMATS)
def test_pixel_formats(method, convert):
    check_format(method, [convert(frame) for frame in FRAMES], convert(np.rint(create_texture()).astype(np.uint8)))


@both_methods
@pytest.mark.parametrize("shape", [(120, 160), (120, 160, 1)])
def test_one_channel(method, shape):
    scene, rng = create_texture()[..., 0].reshape(shape), np.random.default_rng(0)
    check_format(method, [add_noise(paint_box(scene, get_walker_box(t), 245), rng) for t in range(170)], scene)


@both_methods
def test_floats_that_start_black_and_hold_nan(method):
    frames = [np.zeros((120, 160, 3), np.float32)] * 3 + [FORMATS["float32 to 255"](frame) for frame in FRAMES[3:]]
    for frame in frames[3:]:
        frame[0, :3] = [[np.nan], [np.inf], [-np.inf]]
    subtractor, boxes = bgmix.Subtractor(method), [get_walker_box(t) for t in range(110, 170)]
    masks = [subtractor.apply(frame) for frame in frames][110:]
    assert measure_recall(masks, boxes) >= 0.9
    assert measure_false_positive_rate(masks, boxes) <= 0.005


@both_methods
@pytest.mark.parametrize("part", [np.s_[10:110, 20:140], np.s_[::2, ::2], np.s_[..., ::-1], np.s_[::-1], np.s_[..., 1]])
def test_read_only_views_give_the_masks_of_copies(method, part):
    of_views, of_copies = bgmix.Subtractor(method), bgmix.Subtractor(method)
    for frame in FRAMES[80:130]:
        original, view = frame.copy(), frame[part]
        view.flags.writeable = False
        mask = of_views.apply(view)
        assert np.array_equal(mask, of_copies.apply(view.copy()))
        assert np.array_equal(frame, original)
    assert mask.any()


@both_methods
@given(rows=st.integers(1, 70), columns=st.integers(1, 140), color=st.booleans(), seed=st.integers(0, 99))
def test_any_size_gives_a_mask_of_that_size_and_a_still_scene_an_empty_one(method, rows, columns, color, seed):
    rng = np.random.default_rng(seed)
    scene = rng.integers(0, 256, (rows, columns, 3)[: 2 + color], np.uint8)
    subtractor = bgmix.Subtractor(method)
    assert not np.any([subtractor.apply(scene) for _ in range(20)])
    assert np.abs(subtractor.background().astype(int) - scene).max() <= 1
    for _ in range(6):
        mask = subtractor.apply(rng.integers(0, 256, scene.shape, np.uint8))
        assert mask.shape == (rows, columns)
        assert set(np.unique(mask)) <= {0, 255}


@both_methods
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 4), (5, 4), (9, 70)])
def test_a_change_is_found_in_the_smallest_frames(method, shape):
    subtractor, scene = bgmix.Subtractor(method), np.full((*shape, 3), 100, np.uint8)
    for _ in range(30):
        subtractor.apply(scene)
    changed = paint_box(scene, (0, 0, max(shape[1] // 2, 1), shape[0]))
    assert [subtractor.apply(changed) for _ in range(2)][-1][0, 0] == 255


@both_methods
def test_a_new_size_restarts_the_model_and_says_so(method):
    subtractor, rng, larger = (
        bgmix.Subtractor(method),
        np.random.default_rng(0),
        cv2.resize(create_texture(), (320, 240)),
    )
    for frame in FRAMES[:100]:
        subtractor.apply(frame)
    with pytest.warns(bgmix.RestartWarning, match="160x120.* to 320x240"):
        masks = [subtractor.apply(add_noise(larger, rng)) for _ in range(20)]
    assert masks[0].shape == (240, 320)
    assert max(np.mean(mask == 255) for mask in masks) <= 0.01
    assert subtractor.frames_seen == 20


@both_methods
def test_a_learning_rate_of_one_restarts_from_that_frame(method):
    subtractor = bgmix.Subtractor(method)
    for frame in FRAMES[:140]:
        subtractor.apply(frame)
    assert not subtractor.apply(FRAMES[140], learning_rate=1).any()
    assert np.abs(subtractor.background().astype(int) - FRAMES[140]).max() <= 1


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (None, "did reading it fail"),
        (np.zeros((0, 4, 3), np.uint8), "empty"),
        (np.zeros((3, 8, 8), np.uint8), "channels last"),
        (np.zeros(8, np.uint8), "height x width"),
        (np.zeros((8, 8), bool), "integers or floats"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "above the limit"),
    ],
)
def test_an_invalid_frame_raises_and_leaves_the_model_intact(frame, cause):
    subtractor = bgmix.Subtractor()
    subtractor.apply(FRAMES[0])
    with pytest.raises(bgmix.InputError, match=cause):
        subtractor.apply(frame)
    assert subtractor.frames_seen == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bgmix.Subtractor("best"), "one of robust"),
        (lambda: bgmix.Subtractor(histroy=5), "did you mean history"),
        (lambda: bgmix.Subtractor(components=99), "at most 8"),
        (lambda: bgmix.Subtractor(sensitivity=float("nan")), "a number"),
        (lambda: bgmix.Subtractor().apply(FRAMES[0], 1.5), "learning_rate"),
    ],
)
def test_a_usage_error_names_its_cause(call, cause):
    with pytest.raises(bgmix.SettingsError, match=cause):
        call()
