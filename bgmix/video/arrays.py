"""The caller's own arrays as a source."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

import av
import numpy as np

from bgmix.errors import InputError, SettingsError
from bgmix.video.conversion import DecodedImage
from bgmix.video.reader import RawFrame, Reader, select_evenly

_PIXEL_FORMATS = ("bgr", "rgb", "i420", "nv12")
_CHANNEL_COUNTS = (1, 3, 4)


class ArrayReader(Reader):
    """Each array is copied, since decoders reuse their buffers."""

    name = "the image sequence"

    def __init__(self, images: Iterable[Any], fps: float | None, pixel_format: str) -> None:
        if pixel_format not in _PIXEL_FORMATS:
            raise SettingsError(f"pixel_format must be one of {', '.join(_PIXEL_FORMATS)}, not {pixel_format!r}")
        if isinstance(images, np.ndarray) and _is_single_image(images):
            raise InputError(
                f"source is a single array of shape {images.shape}; expected an iterable of images, such as [image]"
            )
        self._images = images
        self._pixel_format = pixel_format
        self._set_constant_rate(fps)
        if isinstance(images, Sequence | np.ndarray):
            self.rereadable = True
            self.duration = len(images) / self.rate

    def read(self, start: float, end: float) -> Generator[RawFrame]:
        for index, image in enumerate(self._images):
            yield self._create_frame(image, index)

    def sample(self, count: int, start: float, end: float) -> Generator[RawFrame]:
        assert isinstance(self._images, Sequence | np.ndarray)
        for index in select_evenly(self._get_index_range(start, end, len(self._images)), count):
            yield self._create_frame(self._images[index], index)

    def _create_frame(self, image: Any, index: int) -> RawFrame:
        try:
            array = np.asarray(image)
        except TypeError, ValueError:
            array = np.empty(0, object)
        if array.dtype.kind not in "buif" or not array.ndim:
            raise InputError(f"frame {index} is a {type(image).__name__}; expected an array of numbers")
        if self._pixel_format in ("i420", "nv12"):
            decoded = _copy_yuv(array, self._pixel_format, index)
        else:
            decoded = _copy_to_bgr(array, self._pixel_format, index)
        return RawFrame(decoded, index, round(index / self.rate, 6))


def _is_single_image(array: np.ndarray) -> bool:
    return array.ndim < 3 or (array.ndim == 3 and array.shape[2] in _CHANNEL_COUNTS)


def _copy_to_bgr(array: np.ndarray, pixel_format: str, index: int) -> DecodedImage:
    if array.ndim < 2 or not array.size or not _is_single_image(array):
        raise InputError(f"frame {index} has shape {array.shape}; expected HxW, HxWx1, HxWx3 or HxWx4")
    if array.ndim == 2 or array.shape[2] == 1:
        return array.reshape(array.shape[:2]).copy()
    if pixel_format == "bgr":
        return array[..., :3].copy()
    if array.dtype not in (np.uint8, np.uint16, np.float32):
        return array[..., 2::-1].copy()
    from bgmix.opencv import cv2  # many times faster than NumPy at reversing channels

    return cv2.cvtColor(array, cv2.COLOR_RGB2BGR)


def _copy_yuv(array: np.ndarray, pixel_format: str, index: int) -> DecodedImage:
    if array.dtype != np.uint8 or array.ndim != 2 or not array.size or array.shape[0] % 3 or array.shape[1] % 2:
        raise InputError(
            f"frame {index} is {array.dtype} of shape {array.shape}; "
            f"{pixel_format} expects uint8 of shape (3 * height / 2, width), with an even height and width"
        )
    planar = array.copy()
    if pixel_format == "nv12":
        height = 2 * len(array) // 3
        chroma_planes = planar[height:].reshape(2, -1)
        chroma_planes[:] = array[height:].reshape(-1, 2).T
    return av.VideoFrame.from_numpy_buffer(planar, "yuv420p")
