"""Label images with CDnet's values: 0 background, 50 shadow, 85 outside the region, 170 unknown, 255 foreground."""

from pathlib import Path

import numpy as np

from bgmix.errors import InputError, emit_warning
from bgmix.evaluation.scores import Truth
from bgmix.opencv import cv2

_OUTSIDE_REGION = np.uint8(85)
# A value counts as the nearest label, because lossy formats change every value slightly.
_MAX_BACKGROUND = 67
_MIN_FOREGROUND = 213
_IS_INVALID = np.isin(np.arange(256), (0, 50, 85, 170, 255), invert=True).astype(np.uint8)


def convert_to_gray(image: np.ndarray) -> np.ndarray:
    """Return a label image of any depth and channel count as uint8 HxW."""
    if image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if image.dtype == np.uint8:
        return image
    return cv2.convertScaleAbs(image, alpha=255 / 65535 if image.max() > 255 else 1)


class LabelDecoder:
    """Decodes one sequence's labels. `region` is a boolean image of `source_size`, or None to score every pixel."""

    def __init__(self, path: Path, source_size: tuple[int, int], region: np.ndarray | None = None) -> None:
        self._path = path
        self._source_size = source_size
        self._region = region
        self._pixel_count = 0
        self._invalid_count = 0
        self._max_value = 0

    def decode_truth(self, image: np.ndarray, image_path: Path, frame_size: tuple[int, int]) -> Truth:
        """`frame_size` is the width and height of the frames, which are smaller than the labels after `--scale`."""
        height, width = image.shape[:2]
        source_width, source_height = self._source_size
        if (width, height) != self._source_size:
            raise InputError(
                f"{image_path} is {width}x{height}; expected {source_width}x{source_height}, as the frames"
            )
        labels = convert_to_gray(image)
        self._pixel_count += labels.size
        self._invalid_count += cv2.countNonZero(cv2.LUT(labels, _IS_INVALID))
        self._max_value = max(self._max_value, int(labels.max()))
        if self._region is not None:
            labels = np.where(self._region, labels, _OUTSIDE_REGION)
        if frame_size != self._source_size:
            labels = cv2.resize(labels, frame_size, interpolation=cv2.INTER_NEAREST_EXACT)
        return Truth(foreground=labels >= _MIN_FOREGROUND, background=labels <= _MAX_BACKGROUND)

    def validate_values(self) -> None:
        """Reject another encoding, such as 0 and 1, which would give plausible but wrong scores."""
        if not self._invalid_count:
            return
        if self._max_value < _MIN_FOREGROUND:
            raise InputError(
                f"{self._path} has no label above {self._max_value}; mark foreground with 255 and background with 0"
            )
        emit_warning(
            f"{self._path}: {self._invalid_count / self._pixel_count:.2%} of the labels are not 0, 50, 85, 170 or 255, "
            "and count as the nearest of these"
        )
