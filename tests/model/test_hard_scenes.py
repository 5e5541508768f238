"""Low contrast, large objects, scene changes and training, at default settings, on generated scenes."""

import pickle

import cv2
import numpy as np
import pytest
from harness import read_video, write_video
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

pytestmark = pytest.mark.filterwarnings("ignore::bgmix.BgmixWarning")


def run_scene(get_image, frame_count, noise=2, subtractor=None):
    """Return the masks, and `scene_changed` after each frame."""
    subtractor = subtractor or bgmix.Subtractor()
    rng = np.random.default_rng(1)
    masks, flags = [], []
    for t in range(frame_count):
        masks.append(subtractor.apply(add_noise(get_image(t), rng, noise)))
        flags.append(subtractor.scene_changed)
    return masks, np.array(flags)


@pytest.mark.parametrize(("gain", "offset"), [(0.22, 100), (0.22, 0), (0.5, 120)])
def test_an_affine_change_of_intensity_barely_changes_the_masks(gain, offset):
    scene = 2 * create_texture() - 120

    def get_image(t):
        return paint_box(scene, get_walker_box(t, 40), (170, 170, 200))

    expected = np.array(run_scene(get_image, 100)[0]) > 0
    actual = np.array(run_scene(lambda t: gain * get_image(t) + offset, 100, noise=0.7)[0]) > 0
    assert (expected & actual).sum() / (expected | actual).sum() >= 0.9


@pytest.mark.parametrize(("level", "noise"), [(3, 0.5), (20, 3), (128, 0), (128, 1), (128, 4), (200, 8)])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_an_empty_flat_scene_gives_empty_masks(level, noise, is_compressed, tmp_path):
    rng = np.random.default_rng(0)
    scene = level + 0.03 * (create_texture(blur=10) - 120)
    frames = [add_noise(scene, rng, noise) for _ in range(120)]
    if is_compressed:
        frames, _ = read_video(write_video(tmp_path / "flat.avi", frames, codec="mpeg4"), "bgr24")
    subtractor = bgmix.Subtractor()
    assert not np.any([subtractor.apply(frame) for frame in frames])
    assert not subtractor.scene_changed


@pytest.mark.parametrize("speed", [1, 8, 200])
@pytest.mark.parametrize("is_textured", [False, True])
def test_an_object_over_85_percent_of_the_frame_is_foreground(speed, is_textured):
    scene = create_texture()
    surface = 0.4 * create_texture(7) + (0, 20, 130) if is_textured else np.full_like(scene, 30)

    def get_box(t):
        return 0, 0, min(max(speed * (t - 60), 0), 136), 120

    frame_count = 60 + 136 // speed + 60
    masks, flags = run_scene(lambda t: paint_box(scene, get_box(t), surface[box_to_slices(get_box(t))]), frame_count)
    assert min(measure_recall([masks[t]], [get_box(t)]) for t in range(70, frame_count)) >= 0.85
    assert not flags.any()


@pytest.mark.parametrize(
    "create_view",
    [
        lambda: np.full((120, 160, 3), 8.0),
        lambda: np.full((120, 160, 3), 255.0),
        lambda: np.full((120, 160, 3), 120.0),
        lambda: create_texture(5),
    ],
    ids=["covered", "blinded", "sprayed", "moved"],
)
def test_a_lost_view_is_reported_and_detection_resumes_when_it_returns(create_view):
    scene, view = create_texture(), create_view()
    box = (60, 40, 30, 30)
    subtractor = bgmix.Subtractor()
    masks, flags = run_scene(lambda t: scene if t < 60 else view, 160, subtractor=subtractor)
    assert not flags[:60].any() and flags[66:75].all()
    assert flags[-1] == (view.std() == 0)  # a new view is adopted, but a blind camera is still reported
    assert not np.any(masks)

    masks, flags = run_scene(lambda t: paint_box(scene, box), 10, subtractor=pickle.loads(pickle.dumps(subtractor)))
    assert measure_recall(masks, [box] * 10) >= 0.9
    assert measure_false_positive_rate(masks, [box] * 10) <= 0.005
    assert not flags.any()


@pytest.mark.parametrize(
    "change",
    [
        lambda scene: 0.3 * scene,
        lambda scene: scene * np.linspace(1.1, 1.5, 160)[:, None],
        lambda scene: np.dstack([0.5 * scene.mean(axis=2) + 0.5 * create_texture(1)[..., 0] + 30] * 3),
    ],
    ids=["lights off", "lamp", "infrared"],
)
def test_a_change_of_illumination_is_not_a_scene_change(change):
    scene = create_texture()
    changed = change(scene)
    masks, flags = run_scene(lambda t: scene if t < 60 else changed, 120)
    assert not flags.any()
    assert np.mean(np.array(masks[70:]) > 0) <= 0.005


@pytest.mark.parametrize(("zoom_step", "pan_step"), [(0.001, 0), (0.004, 0), (0, 0.3), (0, 2)])
def test_the_model_recovers_within_50_frames_of_a_slow_zoom_or_pan(zoom_step, pan_step):
    scene = create_texture(width=400)

    def get_image(t):
        step = np.clip(t - 60, 0, 80)
        transform = cv2.getRotationMatrix2D((80, 60), 0, 1 + zoom_step * step)
        transform[0, 2] -= pan_step * step
        return paint_box(cv2.warpAffine(scene, transform, (160, 120)), get_walker_box(t, 190))

    masks, flags = run_scene(get_image, 230)
    boxes = [get_walker_box(t, 190) for t in range(195, 230)]
    assert measure_recall(masks[195:], boxes) >= 0.85
    assert measure_false_positive_rate(masks[195:], boxes) <= 0.005
    assert not flags[190:].any()


@pytest.mark.parametrize("level", [20, 235])
def test_training_finds_a_subject_that_rests_for_80_percent_of_the_recording(level):
    scene, rng = create_texture(), np.random.default_rng(0)
    boxes = [(30 + 5 * max(t - 79, 0), 40, 20, 30) for t in range(100)]
    frames = [add_noise(paint_box(scene, box, level), rng) for box in boxes]
    subtractor = bgmix.Subtractor()
    subtractor.train(frames)
    masks = [subtractor.apply(frame) for frame in frames]
    assert min(measure_recall([mask], [box]) for mask, box in zip(masks, boxes, strict=True)) >= 0.9
    assert measure_false_positive_rate(masks, boxes) <= 0.002


def test_a_car_is_found_inside_the_soft_beam_of_its_headlights():
    scene = 0.5 * create_texture(blur=4)
    rows, columns = np.mgrid[:120, :160]

    def get_box(t):
        return get_walker_box(t, 60, size=(14, 10), y=55)

    def get_image(t):
        beam = np.exp(-((columns - get_box(t)[0] - 25) ** 2 / 1200 + (rows - 60) ** 2 / 500)) * (t >= 60)
        return paint_box(scene * (1 + beam[..., None] * (1.4, 1.0, 0.7)), get_box(t), (20, 20, 20))

    masks, _ = run_scene(get_image, 120)
    boxes = [get_box(t) for t in range(75, 120)]
    assert measure_recall(masks[75:], boxes) >= 0.7
    assert measure_false_positive_rate(masks[75:], boxes, margin=6) <= 0.05  # the beam covers 0.2


@pytest.mark.parametrize(("low", "high"), [((7, -3), (13, 4)), ((9, -1), (12, 2))], ids=["wide", "narrow"])
def test_a_camera_that_shakes_about_a_new_position_is_not_a_scene_change(low, high):
    scene = create_texture(width=320, height=240)
    offsets = np.random.default_rng(3).integers(low, high, (160, 2)) * (np.arange(160) >= 60)[:, None]
    masks, flags = run_scene(lambda t: np.roll(scene, offsets[t], (1, 0)), 160)
    assert not flags.any()
    assert np.mean(np.array(masks) > 0) <= 0.005


def test_a_detail_that_an_object_of_the_first_frame_hid_is_absorbed():
    road = 0.3 * create_texture(width=320, height=240) + 40
    marking = (150, 120, 12, 4)

    def get_image(t):
        return paint_box(road, marking, 230) if t >= 10 else road

    masks, _ = run_scene(get_image, 100)
    assert masks[12].any()
    assert not np.any(masks[70:])


def test_training_on_frames_that_objects_mostly_cover_does_not_blind_the_model():
    scene, rng = create_texture(), np.random.default_rng(0)
    boxes = [(int(x), 0, 120, 120) for x in rng.choice([0, 40], 60)]
    surfaces = (0.8 * create_texture(seed, blur=6)[:, :120] + (0, 0, 60) for seed in range(1, 61))
    frames = [scene] * 10 + [paint_box(scene, box, surface) for box, surface in zip(boxes, surfaces, strict=True)]
    subtractor = bgmix.Subtractor()
    subtractor.train([add_noise(frame, rng) for frame in frames])
    masks, _ = run_scene(lambda t: paint_box(scene, get_walker_box(t, 0), (90, 90, 170)), 40, subtractor=subtractor)
    assert measure_recall(masks[10:], [get_walker_box(t, 0) for t in range(10, 40)]) >= 0.9
