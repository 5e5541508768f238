"""Generated scenes with known answers. Boxes are (x, y, width, height)."""

import cv2
import numpy as np

RED = (30, 30, 220)


def create_texture(seed=0, width=160, height=120, blur=2):
    """A still BGR scene in 60-180, as floats."""
    blurred = cv2.GaussianBlur(np.random.default_rng(seed).random((height, width, 3), np.float32), (0, 0), blur)
    return 60 + 120 * (blurred - blurred.min()) / (blurred.max() - blurred.min())


def get_walker_box(t, start=100, speed=2, size=(16, 32), y=44):
    """The box at frame t of a walker who enters from the left at frame `start`."""
    return int(speed * (max(t, start) - start)) - size[0], y, *size


def box_to_slices(box):
    x, y, width, height = box
    return np.s_[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]


def paint_box(scene, box, color=RED):
    image = scene.copy()
    image[box_to_slices(box)] = color
    return image


def add_noise(image, rng, noise=2):
    """Return the image with Gaussian sensor noise, as uint8."""
    noisy = image + noise * rng.standard_normal(image.shape, np.float32)
    return np.clip(np.rint(noisy), 0, 255).astype(np.uint8)


def generate_walker_frames(count, start=100, seed=0, width=160, height=120):
    """Frames of the plain scene, with the walker from frame `start`."""
    scene, rng = create_texture(seed, width, height), np.random.default_rng(seed)
    return [add_noise(paint_box(scene, get_walker_box(t, start)), rng) for t in range(count)]


def measure_recall(masks, boxes):
    """Return the mean fraction of the box that is foreground, over the frames that show it."""
    parts = [mask[box_to_slices(box)] for mask, box in zip(masks, boxes, strict=True)]
    return np.mean([np.mean(part == 255) for part in parts if part.size])


def measure_false_positive_rate(masks, boxes, margin=2):
    """Return the mean foreground fraction among the pixels more than `margin` from the box."""
    fractions = []
    for mask, (x, y, width, height) in zip(masks, boxes, strict=True):
        outside = np.ones(mask.shape, bool)
        outside[box_to_slices((x - margin, y - margin, width + 2 * margin, height + 2 * margin))] = False
        fractions.append(np.mean(mask[outside] == 255))
    return np.mean(fractions)
