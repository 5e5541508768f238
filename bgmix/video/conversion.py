"""Converting decoded images to upright arrays of one size and format."""

import re
import threading
from typing import Literal, NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import DTypeLike

from bgmix.errors import InputError
from bgmix.settings.model import MAX_PIXELS
from bgmix.yuv import YuvPlanes

type DecodedImage = av.VideoFrame | np.ndarray
type Size = tuple[int, int]

# The keys are FFmpeg's AVColorSpace values. swscale treats 2, "unspecified", as BT.601.
_MATRICES: dict[int, Literal["bt601", "bt709", "bt2020"]] = {
    1: "bt709",
    2: "bt601",
    5: "bt601",
    6: "bt601",
    9: "bt2020",
}
_UNSUPPORTED_MATRICES = {8: "YCgCo", 10: "BT.2020 constant luminance", 14: "ICtCp", 16: "YCgCo-Re", 17: "YCgCo-Ro"}
_YUV420_FORMATS = ("yuv420p", "yuvj420p")
# From these formats, swscale has vector code for planar RGB but not for packed. With the merge, that is 1.5x as fast.
_DEEP_OR_444_YUV = re.compile(r"yuvj?444p|yuv4\d\dp\d+le")
_PLANAR_FORMATS = {"bgr24": "gbrp", "bgr48le": "gbrp16le"}


class Orientation(NamedTuple):
    """The steps from the stored image to the displayed one, in the order in which they apply."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self:
        """Read the display matrix, which maps (x, y) to (a x + c y, b x + d y). FFmpeg turns EXIF tags into one."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(a) >= abs(b):
            return cls(transpose=False, flip_x=a < 0, flip_y=d < 0)
        return cls(transpose=True, flip_x=c < 0, flip_y=b < 0)

    def apply(self, image: np.ndarray) -> np.ndarray:
        if not any(self):
            return image
        from bgmix.opencv import cv2  # several times faster than NumPy at these copies

        if self.transpose:
            image = cv2.transpose(image)
        if self.flip_x:
            image = cv2.flip(image, 1)
        if self.flip_y:
            image = cv2.flip(image, 0)
        return image


UPRIGHT = Orientation()


def validate_frame_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name} has frames of {width}x{height}, above the limit of {MAX_PIXELS:,} pixels")


def get_upright_size(image: DecodedImage, orientation: Orientation) -> Size:
    if isinstance(image, np.ndarray):
        return image.shape[1], image.shape[0]
    if orientation.transpose:
        return image.height, image.width
    return image.width, image.height


class FrameConverter:
    """The first image fixes the size, channels and depth of all results. Methods may be called from any thread."""

    def __init__(self, name: str, scale: float, first_image: DecodedImage, orientation: Orientation) -> None:
        self._name = name
        self.source_size = width, height = get_upright_size(first_image, orientation)
        validate_frame_size(name, width, height)
        self.size = (max(1, round(width * scale)), max(1, round(height * scale)))
        self._is_color, self.dtype = _get_array_format(first_image)
        self.has_planes = _is_upright_yuv420(first_image, orientation)
        self._lock = threading.Lock()
        # One for each target, since a reformatter rebuilds its tables whenever its parameters change.
        self._reformatters: dict[tuple[Size, str], VideoReformatter] = {}

    def convert_to_array(self, image: DecodedImage, orientation: Orientation, size: Size) -> np.ndarray:
        if isinstance(image, np.ndarray):
            return self._conform_array(image, size)
        stored_size = (size[1], size[0]) if orientation.transpose else size
        pixel_format = _get_pixel_format(self._is_color, self.dtype)
        if pixel_format in _PLANAR_FORMATS and _DEEP_OR_444_YUV.fullmatch(image.format.name):
            array = _merge_planes(self._reformat(image, stored_size, _PLANAR_FORMATS[pixel_format]), self.dtype)
        else:
            converted = self._reformat(image, stored_size, pixel_format)
            # A frame that needed no conversion is the decoder's reference frame, which the caller must not modify.
            array = np.array(converted.to_ndarray(), order="C", copy=True if converted is image else None)
        return self._conform_array(orientation.apply(array), size)

    def convert_to_planes(self, image: DecodedImage, orientation: Orientation) -> YuvPlanes:
        if not isinstance(image, av.VideoFrame) or not _is_upright_yuv420(image, orientation):
            # The format changed within the source. Consumers still get one kind of frame throughout.
            bgr = av.VideoFrame.from_ndarray(self.convert_to_array(image, orientation, self.size), "bgr24")
            image = bgr.reformat(format="yuv420p", dst_colorspace="ITU601", dst_color_range="MPEG", threads=1)
        pixel_format = image.format.name
        is_full_range = pixel_format == "yuvj420p" or image.color_range == ColorRange.JPEG
        matrix = _MATRICES.get(image.colorspace, "bt601")
        width, height = self.size
        if (image.width, image.height) == (2 * width, 2 * height) and width % 2 == height % 2 == 0:
            y, cb, cr = (_halve_plane(_view_plane(plane)) for plane in image.planes)
        else:
            if (image.width, image.height) != self.size:
                image = self._reformat(image, self.size, pixel_format)
            y, cb, cr = map(_view_plane, image.planes)
        return YuvPlanes(y, cb, cr, is_full_range, matrix)

    def _reformat(self, frame: av.VideoFrame, size: Size, pixel_format: str) -> av.VideoFrame:
        with self._lock:
            reformatter = self._reformatters.get((size, pixel_format))
            if reformatter is None:
                reformatter = self._reformatters[size, pixel_format] = VideoReformatter()
            try:
                return reformatter.reformat(frame, *size, pixel_format, interpolation="AREA", threads=1)
            except av.FFmpegError as error:
                reason = error.strerror
        if frame.colorspace in _UNSUPPORTED_MATRICES:
            reason = f"FFmpeg does not support its color matrix, {_UNSUPPORTED_MATRICES[frame.colorspace]}"
        raise InputError(f"cannot convert the {frame.format.name} frames of {self._name}: {reason}")

    def _conform_array(self, image: np.ndarray, size: Size) -> np.ndarray:
        is_color = image.ndim == 3
        if (image.shape[1], image.shape[0]) == size and is_color == self._is_color and image.dtype == self.dtype:
            return image
        from bgmix.opencv import cv2

        image = image.astype(_get_array_format(image)[1], copy=False)
        if (image.shape[1], image.shape[0]) != size:
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        if is_color != self._is_color:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if is_color else cv2.COLOR_GRAY2BGR)
        if image.dtype != self.dtype:
            white_level = _get_white_level(self.dtype)
            gain = white_level / _get_white_level(image.dtype)
            image = (image * gain).clip(0, white_level).astype(self.dtype)
        return image


def _view_plane(plane: av.video.plane.VideoPlane, dtype: DTypeLike = np.uint8) -> np.ndarray:
    rows = np.frombuffer(plane, dtype).reshape(plane.height, -1)
    rows.flags.writeable = False  # the decoder predicts later frames from this memory
    return rows[:, : plane.width]


def _merge_planes(frame: av.VideoFrame, dtype: np.dtype) -> np.ndarray:
    from bgmix.opencv import cv2

    green, blue, red = (_view_plane(plane, dtype) for plane in frame.planes)
    return cv2.merge([blue, green, red])


def _halve_plane(plane: np.ndarray) -> np.ndarray:
    from bgmix.opencv import cv2  # at exactly this factor, several times faster than swscale

    halved = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    halved.flags.writeable = False
    return halved


def _is_upright_yuv420(image: DecodedImage, orientation: Orientation) -> bool:
    if isinstance(image, np.ndarray) or any(orientation):
        return False
    return image.format.name in _YUV420_FORMATS and image.colorspace in _MATRICES


def _get_white_level(dtype: np.dtype) -> float:
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def _get_array_format(image: DecodedImage) -> tuple[bool, np.dtype]:
    """Return whether the array for `image` has color, and its dtype."""
    if isinstance(image, np.ndarray):
        is_supported = image.dtype in (np.uint8, np.uint16)
        return image.ndim == 3, image.dtype if is_supported else np.dtype(np.float32)
    stored_format = image.format
    is_color = len(stored_format.components) > 2 or stored_format.has_palette
    if stored_format.name.startswith("grayf"):
        return is_color, np.dtype(np.float32)
    return is_color, np.dtype(np.uint16 if stored_format.components[0].bits > 8 else np.uint8)


def _get_pixel_format(is_color: bool, dtype: np.dtype) -> str:
    if is_color:
        return "bgr24" if dtype == np.uint8 else "bgr48le"
    return {"uint8": "gray", "uint16": "gray16le", "float32": "grayf32le"}[dtype.name]
