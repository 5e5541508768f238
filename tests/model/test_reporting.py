"""What a subtractor reports besides masks: confidence, and scene changes."""

import numpy as np
import pytest
from scenes import add_noise, create_texture, generate_walker_frames

import bgmix
from bgmix.errors import redirect_warnings


@pytest.mark.parametrize("method", ["robust", "classic", "mog2"])
def test_confidence_is_at_least_one_half_exactly_where_the_mask_is_255(method):
    subtractor = bgmix.Subtractor(method)
    with pytest.raises(bgmix.InputError, match="no frame"):
        subtractor.get_confidence()
    for frame in generate_walker_frames(130)[60:]:
        mask = subtractor.apply(frame)
        confidence = subtractor.get_confidence()
        assert confidence.dtype == np.float32
        assert confidence.min() >= 0 and confidence.max() <= 1
        assert np.array_equal(confidence >= 0.5, mask == 255)
    assert mask.any()


def generate_moved_camera_frames():
    rng, scene = np.random.default_rng(0), create_texture()
    return [add_noise(scene if index < 70 else scene[::-1, ::-1], rng) for index in range(120)]


def test_apply_warns_once_about_a_scene_change():
    subtractor, messages = bgmix.Subtractor(), []
    with redirect_warnings(messages.append):
        for frame in generate_moved_camera_frames():
            subtractor.apply(frame)
    assert len(messages) == 1 and "scene change at frame" in messages[0]


def test_watch_warns_once_about_a_scene_change():
    subtractor, messages = bgmix.Subtractor(threads=1), []
    with redirect_warnings(messages.append):
        list(bgmix.watch(generate_moved_camera_frames(), subtractor=subtractor))
    assert len(messages) == 1 and "scene change" in messages[0]
    assert subtractor.warn_on_scene_change
