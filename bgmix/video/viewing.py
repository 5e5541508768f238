"""Converting frames of any depth to 8 bits for display."""

import numpy as np

from bgmix.opencv import cv2


class Viewer:
    """Converts frames to 8-bit BGR.

    Deeper frames are stretched over the range observed so far: a thermal camera uses so little of its 16 bits that
    the top 8 are constant.
    """

    def __init__(self) -> None:
        self._minimum = np.inf
        self._maximum = -np.inf

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """The result may be `image` itself."""
        if image.dtype != np.uint8:
            image = self._stretch(image)
        if image.ndim == 2:
            return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
        return image[..., :3]

    def _stretch(self, image: np.ndarray) -> np.ndarray:
        sample = image[::4, ::4]
        if image.dtype.kind == "f":
            sample = sample[np.isfinite(sample)]
        if sample.size:
            self._minimum = min(self._minimum, float(sample.min()))
            self._maximum = max(self._maximum, float(sample.max()))
        if self._maximum <= self._minimum:
            return np.zeros(image.shape, np.uint8)
        gain = 255 / (self._maximum - self._minimum)
        return cv2.addWeighted(image, gain, image, 0, -self._minimum * gain, dtype=cv2.CV_8U)


def convert_to_yuv420(image: np.ndarray) -> np.ndarray:
    """Convert 8-bit BGR to an H.264 encoder's input: BT.601 planes in one array. An odd side gains a pixel."""
    height, width = image.shape[:2]
    if height % 2 or width % 2:
        image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
