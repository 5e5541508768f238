"""The sample is a generated scene with exact masks. These floors lie just under what the defaults reach on it."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from scenes import add_noise, box_to_slices, create_texture, get_walker_box, measure_recall, paint_box

import bgmix

SAMPLES = Path(__file__).parents[2] / "samples"


@cache
def read_sample(name):
    with bgmix.open_video(SAMPLES / name) as video:
        return np.array([frame.image for frame in video])


@pytest.mark.parametrize(
    ("change", "spacing", "floor"),
    [
        (lambda frame, rng: frame, 1, 0.905),
        (lambda frame, rng: frame, 8, 0.87),
        (lambda frame, rng: add_noise(frame, rng, 8), 2, 0.895),
        (lambda frame, rng: add_noise(frame * 0.4, rng, 1), 2, 0.91),
        (lambda frame, rng: cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), 1, 0.78),
    ],
    ids=["plain", "few frames", "noisy", "dim", "gray"],
)
def test_f_measure_is_above_its_floor(change, spacing, floor):
    subtractor, rng = bgmix.Subtractor(), np.random.default_rng(0)
    actual = (
        np.array([subtractor.apply(change(frame, rng)) for frame in read_sample("courtyard.mp4")[::spacing]]) == 255
    )
    truth = read_sample("courtyard-truth.mkv")[::spacing]
    true_positives, false_positives = np.count_nonzero(actual[truth == 255]), np.count_nonzero(actual[truth <= 50])
    assert 2 * true_positives / (true_positives + false_positives + np.count_nonzero(truth == 255)) >= floor


def get_last_mask(render_frame, count, **settings):
    subtractor, rng = bgmix.Subtractor(**settings), np.random.default_rng(0)
    return [subtractor.apply(add_noise(render_frame(t), rng)) for t in range(count)][-1]


def test_sensitivity_sets_the_faintest_object():
    scene = create_texture(blur=8)

    def is_detected(chroma_offset, sensitivity):
        def render_frame(t):
            image = scene.copy()
            image[box_to_slices(get_walker_box(t, 50))] += (chroma_offset, 0, -chroma_offset)
            return image

        return (
            measure_recall([get_last_mask(render_frame, 90, sensitivity=sensitivity)], [get_walker_box(89, 50)]) > 0.8
        )

    assert (is_detected(7, 1), is_detected(7, 2)) == (False, True)
    assert (is_detected(18, 0.5), is_detected(18, 1)) == (False, True)


def test_min_object_sets_the_smallest_object():
    scene, small, large = (
        create_texture(),
        lambda t: get_walker_box(t, 50, 2, (6, 6), 20),
        lambda t: get_walker_box(t, 50, 2, (12, 12), 70),
    )
    render_frame = lambda t: paint_box(paint_box(scene, small(t)), large(t))  # noqa: E731
    for settings, expected in [({}, [True, True]), ({"min_object": 100}, [False, True])]:
        mask = get_last_mask(render_frame, 90, **settings)
        assert [mask[box_to_slices(box(89))].any() for box in (small, large)] == expected


@pytest.mark.parametrize("hold", [60, 400, 1200])
def test_hold_sets_how_long_a_stopped_object_stays(hold):
    scene, subtractor, rng = create_texture(width=64, height=48), bgmix.Subtractor(hold=hold), np.random.default_rng(0)
    for _ in range(600):
        subtractor.apply(add_noise(scene, rng))
    box = (20, 10, 16, 20)
    observed = [
        measure_recall([subtractor.apply(add_noise(paint_box(scene, box), rng))], [box]) > 0.5 for _ in range(2 * hold)
    ]
    assert 0.8 * hold <= sum(observed) <= 1.3 * hold
