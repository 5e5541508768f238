"""Defects in 16-bit and float frames must not reduce the resolution of the rest of the frame."""

import numpy as np
import pytest
from scenes import create_texture, generate_walker_frames, get_walker_box, measure_recall

import bgmix
from bgmix.model.quantization import Quantizer, get_sample_spacing

SCENE = 3 * create_texture()[..., 0] + 29_000
Y, X = np.indices(SCENE.shape)
DEFECTS = {
    "hot spot": lambda image: np.where(np.hypot(X - 130, Y - 15) < 14, image + 20_000, image),
    "smooth hot spot": lambda image: image + 20_000 * np.exp(-((X - 140) ** 2 + (Y - 15) ** 2) / 72),
    "clock": lambda image: np.where((Y < 10) & (X < 80), 65_535 * (X % 7 < 3), image),
    "dead column": lambda image: np.where(X == 3, 0, image),
    "no-data": lambda image: np.where(Y < 4, -9999, image),
    "no-data in 35%": lambda image: np.where(Y < 42, -9999, image),
    "no-data in 70%": lambda image: np.where(Y < 84, -9999, image),
}
all_defects = pytest.mark.parametrize("add_defect", DEFECTS.values(), ids=DEFECTS)


def sample_rows(image, seed=0, add_defect=np.asarray):
    frame = add_defect(image + np.random.default_rng(seed).normal(0, 3, image.shape)).astype(np.float32)
    return frame[:: get_sample_spacing(len(frame))]


@all_defects
def test_a_defect_in_the_first_frame_does_not_widen_the_span(add_defect):
    quantizer = Quantizer.fit(sample_rows(SCENE, 0, add_defect))
    assert quantizer.span <= Quantizer.fit(sample_rows(SCENE)).span
    assert quantizer.offset <= SCENE.min() and SCENE.max() <= quantizer.offset + quantizer.span


@all_defects
@pytest.mark.parametrize("is_in_first_frame", [True, False])
def test_a_defect_causes_no_refit(add_defect, is_in_first_frame):
    quantizer = Quantizer.fit(sample_rows(SCENE, 0, add_defect if is_in_first_frame else np.asarray))
    assert not any(quantizer.refit(sample_rows(SCENE, index, add_defect), index) for index in range(150, 270))


@all_defects
def test_a_change_of_range_is_followed_at_once_despite_a_defect(add_defect):
    quantizer = Quantizer.fit(sample_rows(SCENE, 0, add_defect)).refit(sample_rows(SCENE + 5000, 1, add_defect), 1)
    assert quantizer.offset <= SCENE.min() + 5000 and SCENE.max() + 5000 <= quantizer.offset + quantizer.span


def test_a_large_region_far_from_the_rest_stays_in_the_span():
    image = np.where(Y < 30, SCENE - 4000, SCENE)  # a cold sky
    quantizer = Quantizer.fit(sample_rows(image))
    assert quantizer.offset <= image.min() and image.max() <= quantizer.offset + quantizer.span


@pytest.mark.parametrize("value", [100, 29_300, 40_000])
def test_a_covered_camera_causes_no_refit(value):
    quantizer, cover = Quantizer.fit(sample_rows(SCENE)), np.full(SCENE.shape, value)
    assert not any(quantizer.refit(sample_rows(cover, index), index) for index in range(200, 260))


def test_a_scene_that_was_always_featureless_is_refitted():
    quantizer = Quantizer.fit(sample_rows(np.full(SCENE.shape, 29_000)))
    quantizer = quantizer.refit(sample_rows(np.full(SCENE.shape, 31_000)), 1)
    assert quantizer.offset < 31_000 < quantizer.offset + quantizer.span


@pytest.mark.parametrize("defect", ["smooth hot spot", "clock", "no-data"])
def test_an_object_is_found_beside_a_defect(defect):
    subtractor = bgmix.Subtractor()
    frames = [DEFECTS[defect](3.0 * frame[..., 1] + 29_000) for frame in generate_walker_frames(150)]
    masks = [subtractor.apply(frame.astype(np.float32)) for frame in frames]
    assert measure_recall(masks[110:], [get_walker_box(t) for t in range(110, 150)]) >= 0.9
