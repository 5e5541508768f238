"""Generated scenes with faint, dark or tiny subjects. The seed selects the noise, size, speed and contrast."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
import pytest

import bgmix

HEIGHT, WIDTH = 240, 320
FRAME_RATE = 15
WARMUP_FRAME_COUNT = 90
EDGE_MARGIN = 5
MIN_DETECTION_AREA = 3
MAX_FALSE_POSITIVE_RATE = 0.005

# A frame and its label image: 0 is background, and each subject has its own positive label.
type LabelledFrame = tuple[np.ndarray, np.ndarray]


def create_texture(rng: np.random.Generator, mean: float, deviation: float, blur_sigma: float = 3.0) -> np.ndarray:
    """Return a float32 image of low-pass noise with the given `mean` and standard `deviation`."""
    noise = cv2.GaussianBlur(rng.standard_normal((HEIGHT, WIDTH), dtype=np.float32), (0, 0), blur_sigma)
    return mean + deviation * (noise - noise.mean()) / noise.std()


def add_sensor_noise(rng: np.random.Generator, scene: np.ndarray, noise_sigma: float) -> np.ndarray:
    """Return `scene` plus Gaussian noise as a uint8 BGR frame with equal channels, like a camera in infrared mode."""
    noisy = scene + noise_sigma * rng.standard_normal(scene.shape, dtype=np.float32)
    return cv2.cvtColor(np.clip(np.rint(noisy), 0, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR)


def composite_layer(
    scene: np.ndarray, layer: np.ndarray | float, silhouette: np.ndarray, blur_sigma: float = 0.8
) -> np.ndarray:
    """Blend `layer` over `scene`, with the nonzero pixels of `silhouette`, blurred by `blur_sigma`, as alpha."""
    alpha = cv2.GaussianBlur((silhouette > 0).astype(np.float32), (0, 0), blur_sigma)
    return scene + alpha * (layer - scene)


def create_label_image() -> np.ndarray:
    return np.zeros((HEIGHT, WIDTH), np.uint8)


def draw_person(center_x: float, foot_y: float, height: float) -> np.ndarray:
    """Return the silhouette of a walking person; the gait phase is a function of `center_x`."""
    silhouette = create_label_image()

    def to_point(offset_x: float, offset_y: float) -> tuple[int, int]:
        return round(center_x + offset_x * height), round(foot_y - offset_y * height)

    stride = 0.16 * np.sin(7 * center_x / height)
    cv2.circle(silhouette, to_point(0, 0.92), round(0.075 * height), 1, -1)
    cv2.ellipse(silhouette, to_point(0, 0.64), (round(0.13 * height), round(0.23 * height)), 0, 0, 360, 1, -1)
    for foot_offset in (stride, -stride):
        cv2.line(silhouette, to_point(0, 0.48), to_point(foot_offset, 0.04), 1, round(0.1 * height))
    return silhouette


def generate_walk(
    rng: np.random.Generator, background: np.ndarray, person_layer: np.ndarray, noise_sigma: float, speed: float
) -> Iterator[LabelledFrame]:
    """Yield WARMUP_FRAME_COUNT empty frames, then a person who walks in from the left at `speed` px/frame."""
    height = rng.uniform(60, 110)
    for index in range(WARMUP_FRAME_COUNT + 240):
        labels = draw_person(speed * (index - WARMUP_FRAME_COUNT) - 0.25 * height, 210, height)
        yield add_sensor_noise(rng, composite_layer(background, person_layer, labels, 1.5), noise_sigma), labels


def measure_masks(labelled_frames: Iterable[LabelledFrame]) -> tuple[float, float, float]:
    """Return (recall, detection rate, false positive rate) over the frames after the warm-up."""
    subtractor = bgmix.Subtractor()
    kernel = np.ones((2 * EDGE_MARGIN + 1,) * 2, np.uint8)
    true_positive_count = subject_pixel_count = 0
    detections, false_positive_rates = [], []
    for index, (frame, labels) in enumerate(labelled_frames):
        foreground = subtractor.apply(frame) == 255
        if index < WARMUP_FRAME_COUNT:
            continue
        areas = np.bincount(labels.ravel(), minlength=256)[1:]
        detected_areas = np.bincount(labels[foreground], minlength=256)[1:]
        true_positive_count += int(detected_areas.sum())
        subject_pixel_count += int(areas.sum())
        detections.extend(detected_areas[areas >= MIN_DETECTION_AREA] >= MIN_DETECTION_AREA)
        false_positive_rates.append(foreground[cv2.dilate(labels, kernel) == 0].mean())
    return true_positive_count / subject_pixel_count, float(np.mean(detections)), float(np.mean(false_positive_rates))


@pytest.mark.parametrize("seed", range(2))
def test_faint_person(seed):
    """A distant person under infrared light walks slowly past a fence, and is 14 to 22 levels brighter than it."""
    rng = np.random.default_rng([1, seed])
    contrast, noise_sigma, speed = rng.uniform(14, 22), rng.uniform(0.6, 1.2), rng.uniform(0.3, 0.7)
    illumination = np.linspace(50, 75, HEIGHT, dtype=np.float32)[:, None]
    background = illumination + create_texture(rng, 0, 3)
    background[90:190] += 5 * np.sin(2 * np.pi * np.arange(WIDTH) / 6)  # Fence slats.
    background[:50] = create_texture(rng, 22, 3)[:50]  # Beyond the range of the illuminator.
    background[:80, 20:100] = create_texture(rng, 135, 15)[:80, 20:100]  # Foliage close to the illuminator.
    recall, _, false_positive_rate = measure_masks(
        generate_walk(rng, background, illumination + contrast, noise_sigma, speed)
    )
    assert recall >= 0.6
    assert false_positive_rate <= MAX_FALSE_POSITIVE_RATE


@pytest.mark.parametrize("seed", range(2))
def test_underexposed_person(seed):
    """A person is 4 to 7 levels brighter than a background at level 2. One lit wall is at level 45."""
    rng = np.random.default_rng([2, seed])
    contrast, noise_sigma, speed = rng.uniform(4, 7), rng.uniform(0.3, 0.6), rng.uniform(0.8, 1.3)
    background = create_texture(rng, 2, 0.4)
    background[20:90, 120:200] = create_texture(rng, 45, 5)[20:90, 120:200]
    person_layer = np.full_like(background, 2 + contrast)
    recall, _, false_positive_rate = measure_masks(generate_walk(rng, background, person_layer, noise_sigma, speed))
    assert recall >= 0.6
    assert false_positive_rate <= MAX_FALSE_POSITIVE_RATE


@pytest.mark.parametrize("seed", range(2))
def test_dark_insects(seed):
    """Eight back-lit insects, 16 to 28 pixels long, walk in separate tubes and transmit 55 to 70% of the light."""
    rng = np.random.default_rng([3, seed])
    length, transmittance = rng.uniform(16, 28), rng.uniform(0.55, 0.7)
    speed = length * rng.uniform(0.05, 0.1)
    rows = np.arange(15, HEIGHT, 30)
    background = create_texture(rng, rng.uniform(110, 160), 3, blur_sigma=8)
    background[::30] *= 0.7
    offsets, velocities = rng.uniform(0, 560, len(rows)), speed * rng.uniform(0.7, 1.3, len(rows))

    def generate_frames() -> Iterator[LabelledFrame]:
        axes = round(length / 2), round(length / 5)
        for index in range(WARMUP_FRAME_COUNT + 210):
            labels = create_label_image()
            columns = 20 + np.abs((offsets + velocities * index) % 560 - 280)
            for label, (x, y) in enumerate(zip(columns, rows, strict=True), start=1):
                cv2.ellipse(labels, (round(x), int(y)), axes, 0, 0, 360, label, -1)
            scene = composite_layer(background, transmittance * background, labels, blur_sigma=1.8)
            yield add_sensor_noise(rng, scene, 1.5), labels

    _, detection_rate, false_positive_rate = measure_masks(generate_frames())
    assert detection_rate >= 0.8
    assert false_positive_rate <= MAX_FALSE_POSITIVE_RATE


@pytest.mark.parametrize("seed", range(2))
def test_faint_particles(seed):
    """Forty Gaussian spots, 18 to 30 levels darker than a bright field at their centres, diffuse and drift."""
    rng = np.random.default_rng([4, seed])
    contrast, spot_sigma, step_sigma = rng.uniform(18, 30), rng.uniform(1.8, 2.6), rng.uniform(0.7, 1.2)
    background = create_texture(rng, 130, 2, blur_sigma=20)
    rows, columns = np.arange(HEIGHT, dtype=np.float32), np.arange(WIDTH, dtype=np.float32)

    def compute_profiles(distances: np.ndarray) -> np.ndarray:
        # The exponent is clamped because subnormal values make the sum of products slow.
        return np.exp(-np.minimum(0.5 * (distances / spot_sigma) ** 2, 20))

    def generate_frames() -> Iterator[LabelledFrame]:
        positions = rng.uniform(0, (WIDTH, HEIGHT), (40, 2))
        for _ in range(WARMUP_FRAME_COUNT + 210):
            positions = (positions + rng.normal((0.3, 0.1), step_sigma, positions.shape)) % (WIDTH, HEIGHT)
            column_profiles = compute_profiles(columns - positions[:, :1])
            row_profiles = compute_profiles(rows - positions[:, 1:])
            labels = create_label_image()
            for label, (x, y) in enumerate(positions, start=1):
                cv2.circle(labels, (round(x), round(y)), round(1.2 * spot_sigma), label, -1)
            spots = np.einsum("pr,pc->rc", row_profiles, column_profiles)
            yield add_sensor_noise(rng, background - contrast * spots, 1.0), labels

    _, detection_rate, false_positive_rate = measure_masks(generate_frames())
    assert detection_rate >= 0.5
    assert false_positive_rate <= MAX_FALSE_POSITIVE_RATE


@pytest.mark.parametrize("seed", range(4))
def test_stationary_animal_that_moves_its_head(seed):
    """An animal is in view from frame 0. Its body sways, and its neck and head move to a new pose every 1 to 3 s.

    A detection is 2% or more of the animal's pixels at 255. Only frames in which the head moved 0.5 pixels or more
    are scored for detection; the animal's whole range of motion is excluded from the false positive rate.
    """
    rng = np.random.default_rng([8, seed])
    radius, contrast, transition_frame_count = rng.uniform(16, 26), rng.uniform(45, 80), int(rng.integers(8, 16))
    background = create_texture(rng, 125, 14, blur_sigma=2)
    coat = create_texture(rng, 125 - contrast, 7, blur_sigma=1.5)
    frame_count = WARMUP_FRAME_COUNT + 360

    pose_indices = np.cumsum(rng.integers(FRAME_RATE + 1, 3 * FRAME_RATE, 40))
    key_indices = np.column_stack([pose_indices - transition_frame_count, pose_indices]).ravel()
    poses = rng.uniform((-0.7, -0.15), (0.7, 0.15), (41, 2))  # Neck angle in radians, body offset in radii.
    angles, offsets = (np.interp(range(frame_count), key_indices, np.repeat(pose, 2)[1:-1]) for pose in poses.T)

    subtractor = bgmix.Subtractor()
    in_range = cv2.circle(create_label_image(), (160, 130), round(2.3 * radius) + EDGE_MARGIN, 1, -1) > 0
    detections, false_positive_rates = [], []
    previous_head = np.zeros(2)
    for index, (angle, offset) in enumerate(zip(angles, offsets, strict=True)):
        body = np.array([160 + offset * radius, 130])
        shoulder = body + np.array([0.7 * radius, 0])
        head = shoulder + radius * np.array([np.cos(angle), np.sin(angle)])
        body_point, shoulder_point, head_point = np.rint([body, shoulder, head]).astype(int).tolist()
        silhouette = create_label_image()
        cv2.ellipse(silhouette, body_point, (round(radius), round(0.65 * radius)), 0, 0, 360, 1, -1)
        cv2.line(silhouette, shoulder_point, head_point, 1, round(0.4 * radius))
        cv2.circle(silhouette, head_point, round(0.35 * radius), 1, -1)
        scene = composite_layer(background, np.roll(coat, body_point[0], axis=1), silhouette)
        foreground = subtractor.apply(add_sensor_noise(rng, scene, 2.0)) == 255
        if index >= WARMUP_FRAME_COUNT:
            false_positive_rates.append(foreground[~in_range].mean())
            if np.linalg.norm(head - previous_head) >= 0.5:
                detections.append(foreground[silhouette > 0].mean() >= 0.02)
        previous_head = head

    detection_rate, false_positive_rate = float(np.mean(detections)), float(np.mean(false_positive_rates))
    assert detection_rate >= 0.6
    assert false_positive_rate <= MAX_FALSE_POSITIVE_RATE
