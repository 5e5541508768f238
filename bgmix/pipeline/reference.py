"""`--reference`: an image of the empty scene, converted to the format of a video's frames."""

from pathlib import Path

import numpy as np

from bgmix.errors import InputError, emit_warning
from bgmix.opencv import cv2
from bgmix.video import Video, open_video

_ASPECT_TOLERANCE = 0.01


def read_reference_image(path: Path, video: Video) -> np.ndarray:
    """The image may have another resolution than `video`, but must show the same view."""
    if not path.is_file():
        raise InputError(f"cannot read the reference image {path}: there is no such file")
    with open_video(path.absolute()) as reference:
        image = next(reference).image

    height, width = image.shape[:2]
    source_width, source_height = video.source_size
    is_frame_size = (width, height) == (video.width, video.height)
    if not is_frame_size:
        if abs(width * source_height / (height * source_width) - 1) > _ASPECT_TOLERANCE:
            raise InputError(
                f"the reference image {path} is {width}x{height}; expected {source_width}x{source_height}, "
                "or another size with that aspect ratio"
            )
        image = cv2.resize(image, (video.width, video.height), interpolation=cv2.INTER_AREA)

    if image.ndim == 3 and len(video.shape) == 2:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    elif image.ndim == 2 and len(video.shape) == 3:
        emit_warning(f"the reference image {path} is gray, so any color in {video.name} counts as a change")
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)

    if image.dtype == np.uint16 and video.dtype == np.uint8:
        image = cv2.convertScaleAbs(image, alpha=1 / 257)
    if image.dtype != video.dtype:
        raise InputError(
            f"the reference image {path} is {image.dtype}; expected {video.dtype} like {video.name}, "
            "as --background FILE.tif writes it"
        )
    return image
