"""The pixel formats of frames: their validation, and their conversion to and from an `Image`."""

from functools import lru_cache
from typing import Any, Literal, get_args

import numpy as np

from bgmix.compute.device import Device
from bgmix.compute.simd import Buffer
from bgmix.errors import InputError, SettingsError
from bgmix.model.frames import FrameFormat, validate_format
from bgmix.model.image import CHROMA_CENTER, Image, get_planar_encoding, get_ycbcr_matrix, write_bgr
from bgmix.yuv import YuvPlanes

PixelFormat = Literal["bgr", "rgb", "i420", "nv12"]
YUV_FORMATS = ("i420", "nv12")
_MATRICES = ("bt601", "bt709", "bt2020")
_LIMITED_RANGE_BLACK = 16


def validate_pixel_format(pixel_format: Any) -> PixelFormat:
    if not isinstance(pixel_format, str) or pixel_format not in get_args(PixelFormat):
        raise SettingsError(f"pixel_format must be one of {', '.join(get_args(PixelFormat))}, not {pixel_format!r}")
    return pixel_format  # type: ignore[return-value]


@lru_cache(64)  # so that a sequence of frames is validated once
def get_array_format(shape: tuple[int, ...], dtype: np.dtype[Any], pixel_format: PixelFormat) -> FrameFormat:
    """A YUV frame has the format of a uint8 BGR frame of its size, because one model serves both."""
    if pixel_format not in YUV_FORMATS:
        return validate_format(shape, dtype)
    if dtype != np.uint8 or len(shape) != 2 or shape[0] % 3 or shape[1] % 2:
        raise InputError(
            f"a frame with pixel_format={pixel_format!r} must be uint8 of shape (height * 3 / 2, width), "
            f"with an even height and width, not {dtype} of shape {shape}"
        )
    return validate_format((shape[0] * 2 // 3, shape[1], 3), dtype)


def get_planes_format(planes: YuvPlanes) -> FrameFormat:
    y, cb, cr = planes[:3]
    for name, plane in ("y", y), ("cb", cb), ("cr", cr):
        if not isinstance(plane, np.ndarray) or plane.ndim != 2 or plane.dtype != np.uint8:
            raise InputError(f"YuvPlanes.{name} must be a 2-D NumPy array of uint8")
    rows, columns = y.shape
    expected = (rows + 1) // 2, (columns + 1) // 2
    if cb.shape != expected or cr.shape != expected:  # kernels do not check bounds
        raise InputError(f"YuvPlanes.cb and cr have shapes {cb.shape} and {cr.shape}; expected {expected}")
    if planes.matrix not in _MATRICES:
        raise InputError(f"YuvPlanes.matrix must be one of {', '.join(_MATRICES)}, not {planes.matrix!r}")
    return get_array_format((rows, columns, 3), y.dtype, "bgr")


def upload_yuv(device: Device, frame: Any, pixel_format: PixelFormat) -> Image:
    """`frame` is a validated `YuvPlanes`, or an imported array in `pixel_format`."""
    if isinstance(frame, YuvPlanes):
        encoding = get_planar_encoding(frame.matrix, bool(frame.is_full_range), False)
        return Image(device.upload(frame.y), device.upload(frame.cb), device.upload(frame.cr), encoding)
    rows, columns = frame.shape[0] * 2 // 3, frame.shape[1]
    values = device.quantize(frame, 0.0, 1.0).reshape(frame.size)  # contiguous, and on the device
    luma_size = rows * columns
    luma = values[:luma_size].reshape(rows, columns)
    if pixel_format == "nv12":
        cb = cr = values[luma_size:].reshape(rows // 2, columns)
    else:
        cr_start = luma_size * 5 // 4
        cb = values[luma_size:cr_start].reshape(rows // 2, columns // 2)
        cr = values[cr_start:].reshape(rows // 2, columns // 2)
    return Image(luma, cb, cr, get_planar_encoding("bt601", False, pixel_format == "nv12"))


def decode_image(device: Device, image: Image) -> Buffer:
    """Return the image as gray or BGR levels on the device."""
    is_planar = len(image.cb.shape) == 2
    if not (is_planar or image.encoding.is_rgb):
        return image.pixels
    rows, columns = image.pixels.shape[:2]
    bgr = device.allocate_mask(rows, 3 * columns).reshape(rows, columns, 3)
    device.for_each_block(write_bgr, rows, columns, image, bgr)
    return device.quantize(bgr, 0.0, 1.0)  # read-only like an uploaded frame, so that no kernel is compiled twice


def encode_yuv(bgr: np.ndarray, pixel_format: PixelFormat) -> np.ndarray:
    """Return BGR levels as I420 or NV12. An odd height or width is rounded up."""
    bgr = np.pad(bgr, ((0, bgr.shape[0] % 2), (0, bgr.shape[1] % 2), (0, 0)), "edge")
    rows, columns = bgr.shape[:2]
    planes = (get_ycbcr_matrix("bt601", False).astype(np.float32) @ bgr.reshape(-1, 3).T).reshape(3, rows, columns)
    row_sums = planes[1:, ::2] + planes[1:, 1::2]
    chroma = (row_sums[..., ::2] + row_sums[..., 1::2]) / 4 + CHROMA_CENTER
    if pixel_format == "nv12":
        chroma = np.dstack(chroma)
    return np.rint(np.vstack([planes[0] + _LIMITED_RANGE_BLACK, chroma.reshape(-1, columns)])).astype(np.uint8)
