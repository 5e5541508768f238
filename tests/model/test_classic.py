import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference_classic import Gaussian, ReferencePixel, run_batch_em
from scenes import (
    add_noise,
    box_to_slices,
    create_texture,
    get_walker_box,
    measure_false_positive_rate,
    measure_recall,
    paint_box,
)

import bgmix


def generate_multimodal_frames(seed, count, shape):
    """Each pixel switches among three values of its own, with noise and occasional outliers."""
    rng = np.random.default_rng(seed)
    modes = rng.uniform(20, 235, (3, *shape))
    chosen = rng.choice(4, (count, *shape[:2], *[1] * (len(shape) - 2)), p=[0.6, 0.25, 0.12, 0.03])
    return add_noise(np.choose(chosen, [*modes, rng.uniform(0, 255, (count, *shape))]), rng)


@pytest.mark.parametrize(("channels", "components"), [((3,), 3), ((), 3), ((3,), 5)])
def test_the_kernel_agrees_with_the_reference(channels, components):
    settings = {"components": components, "history": 60, "background_share": 0.75, "match_threshold": 3}
    frames = generate_multimodal_frames(0, 150, (2, 37, *channels))
    subtractor = bgmix.Subtractor("classic", **settings)
    masks = np.array([subtractor.apply(frame) for frame in frames])

    expected, scene = np.zeros(masks.shape, bool), np.zeros(frames[0].shape)
    for y, x in np.ndindex(2, 37):
        pixel = ReferencePixel(**settings)
        expected[:, y, x] = [pixel.apply(value.astype(float)) for value in frames[:, y, x]]
        scene[y, x] = pixel.gaussians[0].mean
    assert 0.05 < expected.mean() < 0.5
    assert np.mean((masks == 255) == expected) >= 0.99  # the kernel's state has 16 bits
    assert np.mean(np.abs(subtractor.background() - scene) <= 1) >= 0.97


def test_batch_em_agrees_with_the_reference():
    frames = generate_multimodal_frames(1, 200, (1, 33, 3))
    online, trained = bgmix.Subtractor("classic"), bgmix.Subtractor("classic")
    for frame in frames:
        online.apply(frame)
    trained.train(frames)
    for x in range(33):
        start = [Gaussian(c.weight, np.array(c.mean), c.sigma**2) for c in online.components_at(x, 0)]
        expected, actual = run_batch_em(frames[:, 0, x].astype(float), start)[0], trained.components_at(x, 0)[0]
        assert actual.weight == pytest.approx(expected.weight, abs=0.01)
        assert actual.mean == pytest.approx(expected.mean, abs=0.1)
        assert actual.sigma**2 == pytest.approx(expected.variance, abs=0.3)


@given(seed=st.integers(0, 999), fraction=st.floats(0.05, 1), history=st.integers(2, 300))
def test_weights_sum_to_one_and_the_first_m_are_the_background(seed, fraction, history):
    subtractor = bgmix.Subtractor("classic", background_share=fraction, history=history)
    for frame in generate_multimodal_frames(seed, 40, (1, 4, 3)):
        subtractor.apply(frame)
    for x in range(4):
        components = subtractor.components_at(x, 0)
        weights = np.array([component.weight for component in components])
        assert weights.sum() == pytest.approx(1, abs=1e-3)
        background_count = sum(component.background for component in components)
        assert all(component.background for component in components[:background_count])


@pytest.mark.parametrize(("background_share", "expected_count"), [(0.4, 1), (0.6, 2), (0.9, 3)])
def test_the_background_is_the_fewest_modes_that_cover_background_share(background_share, expected_count):
    modes = [40, 120, 200]
    cycle = [40, 120, 40, 200, 40, 120, 40, 200, 40, 120]  # weights of 0.5, 0.3 and 0.2
    subtractor = bgmix.Subtractor("classic", background_share=background_share)
    for value in cycle * 100:
        subtractor.apply(np.full((1, 1), value, np.uint8))
    background_means = [component.mean[0] for component in subtractor.components_at(0, 0) if component.background]
    assert background_means == pytest.approx(modes[:expected_count], abs=0.5)
    masks = [subtractor.apply(np.full((1, 1), value, np.uint8), learning_rate=0).item() for value in modes]
    assert masks == [0] * expected_count + [255] * (3 - expected_count)


@pytest.mark.parametrize("method", ["classic", "robust"])
def test_training_sees_past_an_object_that_starts_in_view(method):
    scene, rng, box = create_texture(), np.random.default_rng(0), (60, 40, 30, 30)
    frames = [add_noise(paint_box(scene, box) if t < 20 else scene, rng) for t in range(160)]
    untrained, trained = bgmix.Subtractor(method), bgmix.Subtractor(method)
    trained.train(frames)
    assert np.abs(trained.background() - scene)[box_to_slices(box)].mean() <= 2
    assert measure_recall([untrained.apply(frame) for frame in frames[:10]], [box] * 10) == 0
    assert measure_recall([trained.apply(frame) for frame in frames[:10]], [box] * 10) >= 0.95


def test_slow_variances_keep_a_faint_object_visible_after_light_has_moved():
    scene, box = create_texture(), (60, 40, 30, 30)

    def measure_at_ratio(variance_pace):
        subtractor, rng = bgmix.Subtractor("classic", history=50, variance_pace=variance_pace), np.random.default_rng(0)
        for t in range(360):
            subtractor.apply(add_noise(scene + 0.25 * max(t - 300, 0), rng))
        lit = scene + 15
        return measure_recall(
            [subtractor.apply(add_noise(paint_box(lit, box, lit[box_to_slices(box)] + 11), rng))], [box]
        )

    assert measure_at_ratio(0.25) >= 0.9
    assert measure_at_ratio(1) <= 0.5


def test_slow_objects_keeps_the_inside_of_a_large_slow_object():
    scene, get_box = create_texture(), lambda t: get_walker_box(t, 700, 0.5, (70, 60), 30)

    def measure_masks(slow_objects):
        subtractor, rng = bgmix.Subtractor("classic", history=100, slow_objects=slow_objects), np.random.default_rng(0)
        masks = [subtractor.apply(add_noise(paint_box(scene, get_box(t)), rng)) for t in range(960)]
        boxes = [get_box(t) for t in range(860, 960)]
        return measure_recall(masks[860:], boxes), measure_false_positive_rate(masks[860:], boxes)

    recall, false_positive_rate = measure_masks(True)
    assert recall >= 0.95
    assert false_positive_rate <= 0.005
    assert measure_masks(False)[0] <= 0.5


def test_sixteen_bit_state_follows_a_drift_far_below_its_step():
    subtractor = bgmix.Subtractor("classic", history=2000)
    for t in range(12_000):
        subtractor.apply(np.full((1, 1), 100 + (t >= 2000) * 2, np.uint8))
    assert subtractor.components_at(0, 0)[0].mean[0] == pytest.approx(102, abs=0.1)
