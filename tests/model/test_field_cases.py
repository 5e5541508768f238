"""Faults that users of background subtractors meet, at default settings. Each test varies size, contrast and timing."""

import cv2
import numpy as np
import pytest
from scenes import (
    RED,
    add_noise,
    box_to_slices,
    create_texture,
    get_walker_box,
    measure_false_positive_rate,
    measure_recall,
    paint_box,
)

import bgmix

BOX = (60, 40, 30, 30)


def run_subtractor(render_frame, count, noise=2, subtractor=None):
    subtractor, rng = subtractor or bgmix.Subtractor(), np.random.default_rng(1)
    return [subtractor.apply(add_noise(render_frame(t), rng, noise)) for t in range(count)]


def measure_masks(masks, get_box, first):
    """Return the recall and the false positive rate, from frame `first` on."""
    boxes = [get_box(t) for t in range(first, len(masks))]
    return measure_recall(masks[first:], boxes), measure_false_positive_rate(masks[first:], boxes)


@pytest.mark.parametrize(
    ("box", "color", "leave_frame"),
    [(BOX, RED, 40), ((20, 20, 70, 80), (200, 200, 200), 5), ((100, 70, 10, 14), (20, 20, 20), 150),
     ((0, 60, 50, 60), (90, 160, 90), 600)],
)  # fmt: skip
def test_an_object_in_the_first_frames_leaves_no_ghost(box, color, leave_frame):
    scene, subtractor = create_texture(), bgmix.Subtractor()
    masks = run_subtractor(
        lambda t: paint_box(scene, box, color) if t < leave_frame else scene, leave_frame + 90, subtractor=subtractor
    )
    assert not masks[0].any()
    assert measure_recall(masks[-40:], [box] * 40) <= 0.02
    assert np.abs(subtractor.background() - scene)[box_to_slices(box)].mean() <= 4


@pytest.mark.parametrize(
    ("start", "size", "color", "stay_frames"),
    [(100, (16, 32), RED, 300), (30, (16, 32), (30, 30, 30), 300), (100, (60, 60), (235, 235, 235), 300),
     (600, (6, 8), (60, 200, 60), 1500)],
)  # fmt: skip
def test_an_object_that_stops_stays_foreground(start, size, color, stay_frames):
    scene, subtractor, stop_frame = create_texture(), bgmix.Subtractor(), start + 43
    box = get_walker_box(stop_frame, start, size=size)
    render_frame = lambda t: paint_box(scene, get_walker_box(min(t, stop_frame), start, size=size), color)  # noqa: E731
    masks = run_subtractor(render_frame, stop_frame + stay_frames + 1, subtractor=subtractor)
    assert min(measure_recall([mask], [box]) for mask in masks[stop_frame:]) >= 0.9
    assert np.abs(subtractor.background() - scene)[box_to_slices(box)].mean() <= 4


@pytest.mark.parametrize(
    ("speed", "size", "y"), [(0.05, (16, 32), 44), (0.25, (50, 60), 30), (2, (100, 100), 10), (14, (16, 32), 44)]
)
def test_objects_of_any_speed_up_to_half_the_frame(speed, size, y):
    scene, get_box = create_texture(), lambda t: get_walker_box(t, 100, speed, size, y)
    masks = run_subtractor(lambda t: paint_box(scene, get_box(t)), 100 + min(int(150 / speed), 700))
    recall, false_positive_rate = measure_masks(masks, get_box, 100 + int(8 / speed))
    assert recall >= 0.9
    assert false_positive_rate <= 0.002


@pytest.mark.parametrize(
    ("gain", "ramp_frames", "switch_frame"),
    [(0.5, 1, 100), (0.25, 1, 37), (1.35, 1, 203), (0.6, 8, 100), (1.3, 40, 100), ((0.5, 0.7, 0.95), 1, 100)],
)
def test_sudden_and_gradual_illumination_changes(gain, ramp_frames, switch_frame):
    scene, get_box = create_texture(), lambda t: get_walker_box(t, switch_frame + 10)

    def render_frame(t):
        fraction = np.clip((t - switch_frame + 1) / ramp_frames, 0, 1) - np.clip(
            (t - switch_frame - 49) / ramp_frames, 0, 1
        )
        return paint_box(scene, get_box(t)) * (1 + fraction * (np.array(gain) - 1))

    recall, false_positive_rate = measure_masks(
        run_subtractor(render_frame, switch_frame + 90), get_box, switch_frame + 3
    )
    assert recall >= 0.8
    assert false_positive_rate <= 0.02


@pytest.mark.parametrize(("gain", "radius"), [(0.55, 40), (1.35, 60)])
def test_a_patch_of_light_or_cloud_that_drifts_over_the_scene(gain, radius):
    scene, (rows, columns) = create_texture(), np.mgrid[:120, :160]

    def render_frame(t):
        patch = np.exp(-((columns - 3 * (t - 140)) ** 2 + (rows - 60) ** 2) / (2 * radius**2))
        return paint_box(scene, get_walker_box(t, 130)) * (1 + (gain - 1) * patch[..., None])

    recall, false_positive_rate = measure_masks(
        run_subtractor(render_frame, 200), lambda t: get_walker_box(t, 130), 140
    )
    assert recall >= 0.9
    assert false_positive_rate <= 0.02


@pytest.mark.parametrize(("correlation", "offset", "switch"), [(0.5, 30, 100), (0.9, 0, 43), (0.2, -30, 205)])
def test_a_switch_to_infrared(correlation, offset, switch):
    scene, get_box = create_texture(), lambda t: get_walker_box(t, switch + 30)
    night = np.dstack([correlation * scene.mean(axis=2) + (1 - correlation) * create_texture(1)[..., 0] + offset] * 3)
    masks = run_subtractor(lambda t: paint_box(night, get_box(t), 245) if t >= switch else scene, switch + 100)
    recall, false_positive_rate = measure_masks(masks, get_box, switch + 10)
    assert recall >= 0.8
    assert false_positive_rate <= 0.02


def create_shadow_scene(depth, size):
    scene = create_texture()

    def get_patch(t):
        x, y, _, height = get_walker_box(t)
        return x, y + height, *size

    def render_frame(t):
        image = paint_box(scene, get_walker_box(t))
        image[box_to_slices(get_patch(t))] *= depth if t >= 100 else 1
        return image

    return render_frame, [get_patch(t) for t in range(110, 170)]


@pytest.mark.parametrize(("depth", "size"), [(0.65, (32, 16)), (0.8, (20, 30)), (0.55, (48, 24))])
def test_a_cast_shadow_is_background(depth, size):
    render_frame, patches = create_shadow_scene(depth, size)
    masks = run_subtractor(render_frame, 170)
    assert measure_masks(masks, get_walker_box, 110)[0] >= 0.9
    assert measure_recall(masks[110:], patches) <= 0.1
    assert set(np.unique(masks)) == {0, 255}


def test_shadows_are_marked_on_request():
    render_frame, patches = create_shadow_scene(0.65, (32, 16))
    plain, marked = (
        run_subtractor(render_frame, 170),
        run_subtractor(render_frame, 170, subtractor=bgmix.Subtractor(shadows=True)),
    )
    shadows = [np.where(mask == 127, 255, 0) for mask in marked[110:]]
    assert measure_recall(shadows, patches) >= 0.8
    assert measure_false_positive_rate(shadows, patches) <= 0.001
    assert np.array_equal(np.equal(plain, 255), np.equal(marked, 255))


@pytest.mark.parametrize(
    ("streaks", "length", "brightness", "start"), [(30, 6, 60, 0), (60, 10, 40, 0), (20, 8, 100, 105)]
)
def test_rain(streaks, length, brightness, start):
    scene, rng = create_texture(), np.random.default_rng(2)

    def render_frame(t):
        image = paint_box(scene, get_walker_box(t))
        for x, y in rng.integers(0, (160, 120 - length), (streaks * (t >= start), 2)):
            image[y : y + length, x] += brightness
        return image

    recall, false_positive_rate = measure_masks(run_subtractor(render_frame, 170), get_walker_box, 110)
    assert recall >= 0.9
    assert false_positive_rate <= 0.003


@pytest.mark.parametrize(
    ("color", "lit", "period", "grain"), [((220, 200, 170), 3, 10, 1), ((20, 70, 30), 4, 8, 1), ((250,) * 3, 2, 5, 3)]
)
def test_a_dynamic_background(color, lit, period, grain):
    scene = create_texture()
    phases = np.random.default_rng(2).integers(0, period, (30, 160)).repeat(grain, 0).repeat(grain, 1)[:30, :160]

    def render_frame(t):
        image = paint_box(scene, get_walker_box(t))
        image[90:][(t + phases) % period < lit] = color
        return image

    masks = run_subtractor(render_frame, 170)
    assert measure_recall(masks[110:], [(0, 90, 160, 30)] * 60) <= 0.02
    assert measure_masks(masks, get_walker_box, 110)[0] >= 0.9


@pytest.mark.parametrize(("amplitude", "start", "blur"), [(2, 0, 2), (1, 0, 1), (2, 105, 2), (4, 50, 2)])
def test_camera_shake(amplitude, start, blur):
    scene = create_texture(blur=blur)
    offsets = (
        np.random.default_rng(2).integers(-amplitude, amplitude + 1, (170, 2)) * (np.arange(170) >= start)[:, None]
    )
    masks = run_subtractor(lambda t: np.roll(paint_box(scene, get_walker_box(t)), offsets[t], (1, 0)), 170)
    recall, false_positive_rate = measure_masks(masks, lambda t: (*(get_walker_box(t)[:2] + offsets[t]), 16, 32), 110)
    assert recall >= 0.85
    assert false_positive_rate <= 0.01


@pytest.mark.parametrize(("step", "frames", "start"), [(5, 20, 100), (100, 1, 100), (1, 20, 60), (10, 3, 300)])
def test_a_camera_turned_to_a_new_view(step, frames, start):
    scene, get_box = create_texture(width=260), lambda t: get_walker_box(t, start + 50)

    def render_frame(t):
        left = step * np.clip(t - start, 0, frames)
        return paint_box(scene[:, left : left + 160], get_box(t))

    masks = run_subtractor(render_frame, start + 120)
    recall, false_positive_rate = measure_masks(masks, get_box, start + 50)
    assert recall >= 0.85
    assert false_positive_rate <= 0.01
    assert sum(mask.any() for mask in masks[: start + 50]) <= 2  # too few to make an event


def test_a_zoom_does_not_leave_protected_pixels_behind():
    scene = create_texture()
    zoomed = cv2.resize(scene[12:-12, 16:-16], (160, 120))
    masks = run_subtractor(lambda t: paint_box(zoomed, get_walker_box(t, 140)) if t >= 100 else scene, 200)
    recall, false_positive_rate = measure_masks(masks, lambda t: get_walker_box(t, 140), 140)
    assert recall >= 0.85
    assert false_positive_rate <= 0.005


@pytest.mark.parametrize("corrupt", [lambda scene: scene * 0, lambda scene: create_texture(5)])
def test_one_corrupt_frame_leaves_the_model_intact(corrupt):
    scene, get_box = create_texture(), lambda t: get_walker_box(min(t, 143))
    masks = run_subtractor(lambda t: corrupt(scene) if t == 160 else paint_box(scene, get_box(t)), 200)
    recall, false_positive_rate = measure_masks(masks, get_box, 162)
    assert recall >= 0.9
    assert false_positive_rate <= 0.002


@pytest.mark.parametrize(("block", "amplitude", "period"), [(8, 5, 25), (16, 7, 60), (4, 4, 10)])
def test_keyframe_pulses(block, amplitude, period):
    scene = create_texture()
    offsets = (
        np.random.default_rng(2).integers(-amplitude, amplitude + 1, (20, 30, 40, 1)).repeat(block, 1).repeat(block, 2)
    )
    masks = run_subtractor(lambda t: paint_box(scene, get_walker_box(t)) + offsets[t // period, :120, :160], 180)
    assert max(measure_false_positive_rate([masks[t]], [get_walker_box(t)]) for t in range(110, 180)) <= 0.005
    assert measure_masks(masks, get_walker_box, 110)[0] >= 0.9


@pytest.mark.parametrize(
    ("background", "value", "y", "speed"), [(20, 120, 60, 1), (20, 70, 61, 0.5), (200, 60, 33, 1), (120, 220, 60, 1.5)]
)
def test_a_tiny_object(background, value, y, speed):
    scene, get_box = np.full((120, 160, 3), background, np.float32), lambda t: (int(speed * (t - 100)), y, 3, 3)
    masks = run_subtractor(lambda t: paint_box(scene, get_box(t), value), 200)
    assert np.mean([masks[t][box_to_slices(get_box(t))].any() for t in range(105, 200)]) >= 0.9
    assert measure_masks(masks, get_box, 105)[1] <= 0.0005


@pytest.mark.parametrize(("light", "noise"), [(0.3, 6), (1, 14), (0.15, 1)])
def test_dark_and_noisy_video(light, noise):
    scene = create_texture()
    recall, false_positive_rate = measure_masks(
        run_subtractor(lambda t: paint_box(scene, get_walker_box(t), 245) * light, 170, noise), get_walker_box, 110
    )
    assert recall >= 0.9
    assert false_positive_rate <= 0.005


def test_a_slow_drift_is_followed():
    scene, subtractor = create_texture(width=64, height=48), bgmix.Subtractor()
    drift = np.linspace(-1, 1, 64)[:, None] * 0.004  # levels a frame: far less than one stored step of a mean
    masks = run_subtractor(lambda t: scene + t * drift, 4000, subtractor=subtractor)
    assert not np.any(masks)
    assert np.abs(subtractor.background() - (scene + 4000 * drift)).mean() <= 2


@pytest.mark.parametrize("scale", [2, 6])
def test_a_larger_frame_of_the_same_scene_gives_the_same_mask(scale):
    scene = create_texture()
    render_frame = lambda t: paint_box(scene, get_walker_box(t, 20, 4))  # noqa: E731
    small = run_subtractor(render_frame, 40)[-1]
    large = run_subtractor(
        lambda t: cv2.resize(render_frame(t), None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST), 40
    )[-1]
    assert np.count_nonzero(small != large[scale // 2 :: scale, scale // 2 :: scale]) <= 0.1 * np.count_nonzero(small)


@pytest.mark.parametrize("method", ["robust", "classic"])
def test_a_learning_rate_of_zero_freezes_the_model(method):
    scene, subtractor, rng = create_texture(), bgmix.Subtractor(method), np.random.default_rng(2)
    run_subtractor(lambda t: scene, 100, subtractor=subtractor)
    previous = subtractor.background()
    frames = [add_noise(paint_box(scene, BOX), rng) for _ in range(50)]
    masks = [subtractor.apply(frame, learning_rate=0) for frame in frames * 20]
    assert np.array_equal(subtractor.background(), previous)
    assert measure_recall(masks[-1:], [BOX]) >= 0.9


def test_scene_changed_is_set_from_a_camera_move_until_the_new_view_is_learned():
    views = create_texture(0), create_texture(1)
    subtractor = bgmix.Subtractor()
    rng = np.random.default_rng(0)
    flags = []
    for t in range(160):
        subtractor.apply(add_noise(paint_box(views[t >= 100], get_walker_box(t, 20)), rng))
        flags.append(subtractor.scene_changed)
    assert not any(flags[:100])
    assert any(flags[100:110])
    assert not any(flags[150:])
