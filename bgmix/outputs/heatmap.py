"""An image of where objects spent their time, over the background."""

from collections.abc import Callable
from pathlib import Path
from time import monotonic

import numpy as np

from bgmix.motion import Heatmap
from bgmix.opencv import cv2
from bgmix.outputs.drawing import draw_label
from bgmix.outputs.sink import Sink, VideoInfo
from bgmix.outputs.stills import write_image
from bgmix.pipeline import Result
from bgmix.video.viewing import Viewer

_LIVE_SAVE_INTERVAL_SECONDS = 600.0
_MAX_OPACITY = 0.75


class HeatmapSink(Sink):
    """Writes the image at the end and, on a live source, every ten minutes."""

    def __init__(self, path: Path, video: VideoInfo, get_background: Callable[[], np.ndarray]) -> None:
        self._path = path
        self._get_background = get_background
        self._heatmap = Heatmap(video.width, video.height)
        self._has_frames = False
        self._save_deadline = monotonic() + _LIVE_SAVE_INTERVAL_SECONDS if video.live else float("inf")

    def write(self, result: Result) -> None:
        self._heatmap.update(result.tracks, result.frame_duration)
        self._has_frames = True
        if monotonic() >= self._save_deadline:
            self._save_deadline = monotonic() + _LIVE_SAVE_INTERVAL_SECONDS
            self._save_image()

    def close(self, completed: bool) -> None:
        if self._has_frames:
            self._save_image()

    def _save_image(self) -> None:
        write_image(self._path, render_heatmap(self._heatmap.compute_seconds(), self._get_background()))


def render_heatmap(seconds: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return `background` as 8-bit BGR, colored by `seconds` and with a legend. Where `seconds` is 0 it is unchanged.

    The scale is a square root, so that paths remain visible beside a place where something rested.
    """
    image = Viewer()(background).copy()
    max_seconds = float(seconds.max())
    if max_seconds == 0:
        draw_label(image, "no objects", (0, len(image)))
        return image
    levels = np.sqrt(seconds / max_seconds)
    opacity = _MAX_OPACITY * np.minimum(4 * levels, 1)
    image = cv2.blendLinear(_apply_colormap(levels), image, opacity, 1 - opacity)
    label_box = draw_label(image, "0", (0, len(image)))
    color_bar = image[label_box.y :, label_box.width : label_box.width + image.shape[1] // 5]
    if color_bar.size:
        color_bar[:] = _apply_colormap(np.sqrt(np.linspace(0, 1, color_bar.shape[1]))[None])
    draw_label(image, f"{max_seconds:,.1f} s", (label_box.width + color_bar.shape[1], len(image)))
    return image


def _apply_colormap(levels: np.ndarray) -> np.ndarray:
    """Map `levels` in 0-1 to BGR, from blue through green to red."""
    return cv2.applyColorMap(np.rint(25 + 210 * levels).astype(np.uint8), cv2.COLORMAP_TURBO)
