"""Single images: the background and thumbnails."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bgmix.errors import OutputError, SettingsError
from bgmix.files import write_atomically
from bgmix.outputs.destinations import Destination
from bgmix.outputs.sink import Sink
from bgmix.pipeline import Result

_DTYPES_BY_SUFFIX = {
    ".png": ("uint8", "uint16"),
    ".tif": ("uint8", "uint16", "float32"),
    ".tiff": ("uint8", "uint16", "float32"),
    ".jpg": ("uint8",),
    ".jpeg": ("uint8",),
    ".bmp": ("uint8",),
    ".webp": ("uint8",),
}


def create_image_destination(option: str, name: str) -> Destination:
    if Path(name).suffix.lower() not in _DTYPES_BY_SUFFIX:
        raise SettingsError(f"cannot write an image named {name}: end the name in {', '.join(_DTYPES_BY_SUFFIX)}")
    return Destination(option, Path(name))


def write_image(path: Path, image: np.ndarray) -> None:
    """Write `image` at its own bit depth if the format supports that, else stretched to 8 bits."""
    from bgmix.opencv import cv2
    from bgmix.video.viewing import Viewer

    suffix = path.suffix.lower()
    if image.dtype.name not in _DTYPES_BY_SUFFIX[suffix]:
        image = Viewer()(image)
    succeeded, encoded = cv2.imencode(suffix, image)
    if not succeeded:
        raise OutputError(f"cannot write {path}: the image is too large for {suffix}")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(encoded.data)


class BackgroundSink(Sink):
    def __init__(self, path: Path, get_background: Callable[[], np.ndarray]) -> None:
        self._path = path
        self._get_background = get_background
        self._has_frames = False

    def write(self, result: Result) -> None:
        self._has_frames = True

    def close(self, completed: bool) -> None:
        if self._has_frames:
            write_image(self._path, self._get_background())
