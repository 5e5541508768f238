"""Visualization of masks: errors in color, thumbnails, and several methods side by side."""

import math
from collections.abc import Mapping
from itertools import batched

import numpy as np

from bgmix.evaluation.scores import Truth
from bgmix.opencv import cv2

# BGR, and distinguishable with color blindness.
COLORS = {
    "true_positive": (255, 255, 255),
    "true_negative": (0, 0, 0),
    "false_positive": (20, 110, 255),
    "false_negative": (255, 160, 50),
    "unscored": (80, 80, 80),
}
# Indexed by mask + 2 × true background + 4 × true foreground.
_PALETTE_ORDER = ("unscored", "unscored", "true_negative", "false_positive", "false_negative", "true_positive")
_PALETTE = np.zeros((256, 1, 3), np.uint8)
_PALETTE[: len(_PALETTE_ORDER), 0] = [COLORS[name] for name in _PALETTE_ORDER]

_THUMBNAIL_WIDTH = 480
_GRID_WIDTH = 1920


def colorize_mask(mask: np.ndarray, truth: Truth | None) -> np.ndarray:
    """Return a boolean mask as BGR, with its errors in color if `truth` is known."""
    if truth is None:
        return cv2.cvtColor(mask.view(np.uint8) * np.uint8(255), cv2.COLOR_GRAY2BGR)
    indices = mask.view(np.uint8) + np.uint8(2) * truth.background + np.uint8(4) * truth.foreground
    return cv2.applyColorMap(indices, _PALETTE)


def _limit_width(image: np.ndarray, max_width: int) -> np.ndarray:
    height, width = image.shape[:2]
    if width <= max_width:
        return image
    return cv2.resize(image, (max_width, max(1, round(height * max_width / width))), interpolation=cv2.INTER_AREA)


def encode_thumbnail(image: np.ndarray) -> bytes:
    """Return a small JPEG file without chroma subsampling, so that thin errors keep their color."""
    options = (cv2.IMWRITE_JPEG_QUALITY, 80, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
    return cv2.imencode(".jpg", _limit_width(image, _THUMBNAIL_WIDTH), options)[1].tobytes()


def arrange_panels(panels: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return BGR images of one size in a grid, each under its caption."""
    column_count = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    tiles = []
    for caption, panel in panels.items():
        image = _limit_width(panel, _GRID_WIDTH // column_count)
        bar_height = max(16, image.shape[1] // 22)
        tile = cv2.copyMakeBorder(image, bar_height, 0, 0, 2, cv2.BORDER_CONSTANT, value=(48, 48, 48))
        origin = (bar_height // 4, bar_height * 3 // 4)
        cv2.putText(tile, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, bar_height / 42, (255, 255, 255), 1, cv2.LINE_AA)
        tiles.append(tile)
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % column_count)
    return np.vstack([np.hstack(row) for row in batched(tiles, column_count, strict=True)])
