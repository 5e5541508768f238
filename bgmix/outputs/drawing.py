"""Drawing of boxes and labels on 8-bit BGR images, sized in proportion to the image."""

import numpy as np

from bgmix.motion import Box
from bgmix.opencv import cv2

type Color = tuple[int, int, int]

GREEN = (60, 255, 60)
WHITE = (255, 255, 255)
BLACK = (0, 0, 0)


def get_line_width(image: np.ndarray) -> int:
    """Return an even width, since video stores one color for each 2x2 block of pixels."""
    return 2 * (1 + min(image.shape[:2]) // 1200)


def draw_box(image: np.ndarray, box: Box, color: Color) -> None:
    """Draw an outline that covers whole 2x2 blocks, so that it keeps its color under chroma subsampling."""
    width = get_line_width(image)
    left = max(box.x - width + 1, 0) & ~1
    top = max(box.y - width + 1, 0) & ~1
    right = min((box.x + box.width + width) & ~1, image.shape[1])
    bottom = min((box.y + box.height + width) & ~1, image.shape[0])
    for inset in range(width):
        cv2.rectangle(image, (left + inset, top + inset), (right - 1 - inset, bottom - 1 - inset), color)


def draw_label(image: np.ndarray, text: str, bottom_left: tuple[float, float], color: Color = BLACK) -> Box:
    """Draw `text` on a rectangle of `color`, moved to lie within the image, and return that rectangle."""
    font_scale = max(0.35, min(image.shape[:2]) / 1100)
    weight = max(1, round(1.5 * font_scale))
    (text_width, text_height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, font_scale, weight)
    margin = text_height // 4
    width = text_width + 2 * margin
    height = text_height + 2 * margin
    left = max(0, min(int(bottom_left[0]), image.shape[1] - width))
    top = max(0, min(int(bottom_left[1]), image.shape[0]) - height)
    box = Box(left, top, width, height)
    cv2.rectangle(image, box, color, cv2.FILLED)
    text_color = WHITE if color == BLACK else BLACK
    origin = left + margin, top + text_height
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, text_color, weight, cv2.LINE_AA)
    return box
