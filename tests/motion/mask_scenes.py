"""Generated masks with known objects. Boxes are (x, y, width, height)."""

import numpy as np
from scenes import box_to_slices

from bgmix.motion import MotionAnalyzer
from bgmix.settings.events import EventSettings

SIZE = (320, 240)


def draw_mask(boxes, occluders=(), size=SIZE):
    mask = np.zeros(size[::-1], np.uint8)
    for box in boxes:
        mask[box_to_slices(map(round, box))] = 255
    for box in occluders:
        mask[box_to_slices(box)] = 0
    return mask


def generate_path(keyframes, size=(20, 40), fps=25):
    """Return each frame's box, whose center is interpolated between `keyframes` of (seconds, x, y)."""
    key_times, xs, ys = np.transpose(keyframes)
    times = np.arange(round(key_times[-1] * fps) + 1) / fps
    centers = zip(np.interp(times, key_times, xs), np.interp(times, key_times, ys), strict=True)
    return [(round(x - size[0] / 2), round(y - size[1] / 2), *size) for x, y in centers]


def draw_masks(*paths, occluders=()):
    return (draw_mask(boxes, occluders) for boxes in zip(*paths, strict=True))


def compute_iou(box, other):
    width = min(box[0] + box[2], other[0] + other[2]) - max(box[0], other[0])
    height = min(box[1] + box[3], other[1] + other[3]) - max(box[1], other[1])
    intersection = max(width, 0) * max(height, 0)
    return intersection / (box[2] * box[3] + other[2] * other[3] - intersection)


def analyze_masks(masks, fps=25, **settings):
    """Return the finished `MotionAnalyzer`."""
    analyzer = MotionAnalyzer(EventSettings(**settings), SIZE, SIZE, fps)
    for index, mask in enumerate(masks):
        analyzer.update(mask, index / fps)
    analyzer.finish()
    return analyzer


def get_person_boxes(box):
    """Return the head and the body of a person who fills `box`."""
    x, y, width, height = box
    head_size = round(0.14 * height)
    return [(x + (width - head_size) // 2, y, head_size, head_size), (x, y + head_size, width, height - head_size)]
