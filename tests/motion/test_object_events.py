"""Events from objects, at default settings: first on generated masks, then on generated video through the model."""

import cv2
import numpy as np
import pytest
from mask_scenes import analyze_masks, draw_mask, draw_masks, generate_path

import bgmix

WIDTH, HEIGHT = 320, 240


def get_intervals(events):
    return [(event.start, event.end) for event in events]


def find_events(masks, fps=25, **settings):
    return np.reshape(get_intervals(analyze_masks(masks, fps, **settings).segmenter.events), (-1, 2))


def sum_overlap(intervals, start, end):
    return sum(max(0, min(end, other_end) - max(start, other_start)) for other_start, other_end in intervals)


@pytest.mark.parametrize(
    ("fps", "seconds", "size"), [(25, 1, (16, 32)), (15, 1, (60, 30)), (5, 1, (30, 60)), (1, 4, (16, 32))]
)
def test_an_object_that_is_briefly_in_view_starts_an_event(fps, seconds, size):
    path = generate_path([(0, -40, 100), (3, -40, 100), (3 + seconds, 360, 100), (10, 360, 100)], size, fps)
    assert find_events(draw_masks(path), fps) == pytest.approx(np.array([[3, 3 + seconds]]), abs=0.15 + 1 / fps)


PARKING = [(0, -40, 100), (2, 160, 100), (50, 160, 100), (52, 360, 100), (56, 360, 100)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[0, 32], [50, 52]]),
        ({"stationary_timeout": 5}, [[0, 7], [50, 52]]),
        ({"stationary_timeout": 0}, [[0, 52]]),
        ({"event_trigger": "blobs"}, [[0, 52]]),
    ],
)
def test_a_stationary_object_releases_its_event_until_it_moves(settings, expected):
    masks = draw_masks(generate_path(PARKING, (60, 30), fps=10))
    assert find_events(masks, 10, **settings) == pytest.approx(np.array(expected), abs=0.6)


def test_a_flickering_or_eroding_outline_is_not_movement():
    rng = np.random.default_rng(0)
    boxes = [(100 + rng.integers(2), 100, 90 - index // 8 + rng.integers(2), 40) for index in range(500)]
    assert find_events(draw_masks(boxes), 10) == pytest.approx(np.array([[0, 30]]), abs=0.5)


def test_a_person_who_lingers_keeps_the_event_open():
    swaying = [(time, 160 + 4 * (-1) ** (time // 4), 100) for time in range(2, 70, 4)]
    path = generate_path([(0, -20, 100), *swaying], fps=10)
    assert find_events(draw_masks(path), 10) == pytest.approx(np.array([[0, 66]]), abs=0.5)


def test_an_animal_that_moves_only_its_head_keeps_the_event_open():
    heads = [(170, 100 + 14 * np.sin(index / 9), 14, 12) for index in range(600)]
    assert find_events(draw_masks([(130, 96, 44, 22)] * 600, heads), 10) == pytest.approx(np.array([[0, 60]]), abs=0.5)


def test_a_visitor_keeps_one_id_while_passing_a_parked_vehicle():
    vehicle = generate_path([(0, 160, 100), (14, 160, 100)], (130, 60))
    visitor = generate_path([(0, -20, 125), (2, -20, 125), (14, 340, 125)], (16, 44))
    tracker = bgmix.Tracker(25)
    assert {track.id for mask in draw_masks(vehicle, visitor) for track in tracker.update(mask)} == {1, 2}


def test_erratic_insects_start_no_event():
    rng = np.random.default_rng(0)
    masks = [draw_mask([]) for _ in range(600)]
    for first_index in range(20, 580, 70):
        position = rng.uniform(60, 180, 2)
        for index in range(first_index, first_index + 12):
            position += rng.normal(0, 22, 2)
            masks[index] = draw_mask([(*position, 9, 9)])
    assert len(find_events(masks, event_trigger="blobs")) >= 6
    assert len(find_events(masks)) == 0


def test_a_person_in_rain_gives_the_only_event():
    rng = np.random.default_rng(0)
    path = generate_path([(0, -20, 150), (10, -20, 150), (14, 340, 150), (20, 340, 150)], (24, 70))
    masks = [draw_mask([box, *((x, y, 2, 40) for x, y in rng.uniform(0, 320, (15, 2)))]) for box in path]
    assert find_events(masks) == pytest.approx(np.array([[10, 14]]), abs=0.6)


def test_a_track_that_stays_behind_on_a_strand_does_not_hold_the_event_open():
    """The person vanishes at a strand whose length flickers."""
    path = generate_path([(0, -20, 120), (5, -20, 120), (9, 200, 120)], (24, 70))
    people = [[box] for box in path] + [[]] * 250
    lengths = np.tile([200, 80], len(people) // 2 + 1)
    masks = [
        draw_mask([*boxes, (198, 120 - length // 2, 4, length)]) for boxes, length in zip(people, lengths, strict=False)
    ]
    ((start, end),) = find_events(masks)
    assert start == pytest.approx(5.2, abs=0.6)
    assert end <= 11


def create_background(rng, mean):
    noise = cv2.GaussianBlur(rng.standard_normal((HEIGHT, WIDTH), np.float32), (0, 0), 3)
    return mean + 10 * (noise - noise.mean()) / noise.std()


def composite(image, level, alpha, blur_sigma=0.8):
    return image + cv2.GaussianBlur(alpha, (0, 0), blur_sigma) * np.float32(level - image)


def add_person(image, level, progress, height):
    """Draw a walking person, who crosses the frame as `progress` goes from 0 to 1."""
    if not -0.1 < progress < 1.1:
        return image
    alpha = np.zeros_like(image)

    def to_point(x, y):
        return round(progress * WIDTH + x * height), round(220 - y * height)

    stride = 0.16 * np.sin(7 * progress * WIDTH / height)
    cv2.circle(alpha, to_point(0, 0.92), round(0.075 * height), 1, -1)
    cv2.ellipse(alpha, to_point(0, 0.64), (round(0.13 * height), round(0.23 * height)), 0, 0, 360, 1, -1)
    for foot_x in (stride, -stride):
        cv2.line(alpha, to_point(0, 0.48), to_point(foot_x, 0.04), 1, round(0.1 * height))
    return composite(image, level, alpha)


def watch_images(images, fps, rng):
    """Add sensor noise to gray `images`, and return the start and end of each event."""
    noisy_images = (image + 1.5 * rng.standard_normal(image.shape, np.float32) for image in images)
    watcher = bgmix.watch((np.rint(image).clip(0, 255).astype(np.uint8) for image in noisy_images), fps=fps)
    for _ in watcher:
        pass
    return get_intervals(watcher.events)


def create_snow(rng):
    """Return a function from the time to the opacity of defocused flakes, which cross the frame in 0.3 to 1.1 s."""
    count = round(40 * rng.uniform(6, 14))
    entry_times = rng.uniform(0, 40, count)
    entry_columns = rng.uniform(-40, WIDTH, count)
    velocities = rng.uniform(300, 525) * np.column_stack([rng.normal(0.2, 0.2, count), rng.uniform(0.7, 1.4, count)])
    diameters = rng.uniform(6, 12) * rng.uniform(0.5, 1.5, count)
    opacities = rng.uniform(0.2, 0.7, count)

    def draw_snow(time):
        alpha = np.zeros((HEIGHT, WIDTH), np.float32)
        ages = time - entry_times
        for flake in np.flatnonzero((ages >= 0) & (ages * velocities[:, 1] < HEIGHT + 40)):
            start = (entry_columns[flake], -20) + ages[flake] * velocities[flake]
            endpoints = np.rint([start, start + velocities[flake] / 30]).astype(int).tolist()  # motion blur
            cv2.line(alpha, *endpoints, opacities[flake], round(diameters[flake]))
        return alpha

    return draw_snow


def create_spider_web(rng):
    """Return a function from the time to the opacity of three defocused strands, which sway in gusts."""
    thickness = int(rng.integers(3, 7))
    amplitude, opacity, frequency = rng.uniform((8, 0.3, 0.5), (20, 0.55, 1.2))
    anchor_columns = rng.uniform(20, WIDTH - 20, (3, 2))
    phases = rng.uniform(0, 2 * np.pi, 3)
    fractions = np.linspace(0, 1, 24)

    def draw_web(time):
        alpha = np.zeros((HEIGHT, WIDTH), np.float32)
        envelope = amplitude * (0.6 + 0.4 * np.sin(2 * np.pi * time / 11 + phases[0]))
        for (top_x, bottom_x), phase in zip(anchor_columns, phases, strict=True):
            angle = 2 * np.pi * frequency * time + phase
            displacement = envelope * (0.7 * np.sin(angle) + 0.3 * np.sin(2.3 * angle))
            columns = top_x + (bottom_x - top_x) * fractions + displacement * np.sin(np.pi * fractions)
            points = np.rint(np.column_stack([columns, HEIGHT * fractions])).astype(np.int32)
            cv2.polylines(alpha, [points], False, opacity, thickness)
        return alpha

    return draw_web


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("create_occluder", [create_snow, create_spider_web])
def test_only_the_person_behind_snow_or_a_web_starts_an_event(create_occluder, seed):
    rng = np.random.default_rng(seed)
    draw_occluder = create_occluder(rng)
    background = create_background(rng, 60)
    level, height = rng.uniform((115, 70), (150, 110))
    images = (
        composite(add_person(background, level, (time - 26) / 6, height), 240, draw_occluder(time), blur_sigma=2)
        for time in np.arange(40 * 15) / 15
    )
    intervals = watch_images(images, 15, rng)
    assert sum_overlap(intervals, 26, 32) >= 0.6 * 6
    assert sum_overlap(intervals, 6, 24) + sum_overlap(intervals, 34, 40) <= 0.15 * 24


@pytest.mark.parametrize("level", [60, 180])
def test_a_parked_car_does_not_hide_a_later_visitor(level):
    rng = np.random.default_rng(level)
    background = create_background(rng, 120)
    length = int(rng.integers(80, 130))

    def draw_scene(time):
        left = round(200 - length / 2 - (205 + length / 2) * np.clip((12 - time) / 4, 0, 1) ** 2)
        alpha = np.zeros_like(background)
        cv2.rectangle(alpha, (left, 75), (left + length, 100), 1, -1)
        cv2.rectangle(alpha, (left + length // 4, 55), (left + 3 * length // 4, 75), 1, -1)
        return add_person(composite(background, level, alpha), 50, (time - 60) / 6, 75)

    (car_start, car_end), visitor_interval = watch_images(map(draw_scene, np.arange(70 * 8) / 8), 8, rng)
    assert car_start == pytest.approx(8, abs=0.5)
    assert 12 <= car_end <= 12 + 30 + 1.5
    assert visitor_interval == pytest.approx((60, 66), abs=1)
