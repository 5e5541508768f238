"""Rasterization of regions. Sizes are (width, height); coordinates in settings are pixels of `source_size`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bgmix.errors import InputError, SettingsError
from bgmix.settings.events import EventSettings
from bgmix.settings.regions import Length, Region, Shape

type Size = tuple[int, int]

_ROUNDING_TOLERANCE = 1e-6
_ASPECT_RATIO_TOLERANCE = 0.02


def create_region_mask(settings: EventSettings, size: Size, source_size: Size) -> np.ndarray:
    """Return a uint8 image of `size` that is 255 where motion counts, and 0 elsewhere."""
    region_mask = np.full(size[::-1], 0 if settings.region else 255, np.uint8)
    for region in settings.region:
        region_mask[rasterize_region("region", region, size, source_size)] = 255
    for region in settings.ignore:
        region_mask[rasterize_region("ignore", region, size, source_size)] = 0
    if not region_mask.any():
        raise SettingsError("region and ignore leave nothing to watch")
    return region_mask


def convert_to_points(lengths: Sequence[Length], size: Size, source_size: Size) -> np.ndarray:
    """Return alternating x and y `lengths` as an Nx2 array, in pixels of `size`."""
    values = np.reshape([length.value for length in lengths], (-1, 2))
    is_percent = np.reshape([length.percent for length in lengths], (-1, 2))
    return values * size / np.where(is_percent, 100, source_size)


def rasterize_region(label: str, region: Region, size: Size, source_size: Size) -> np.ndarray:
    """Return a boolean image of `size` that is true inside `region`. `label` begins the error message."""
    if isinstance(region, Shape):
        is_inside = _rasterize_shape(convert_to_points(region.lengths, size, source_size), size)
    else:
        is_inside = _read_mask_image(region, size)
    if not is_inside.any():
        raise SettingsError(f"{label} {region} covers no part of the {source_size[0]}x{source_size[1]} frame")
    return is_inside


def _rasterize_shape(points: np.ndarray, size: Size) -> np.ndarray:
    canvas = np.zeros(size[::-1], np.uint8)
    if len(points) == 2:
        # Rounded outward, so that a scaled frame keeps no part of an ignored clock.
        left, top = np.floor(points[0] + _ROUNDING_TOLERANCE).astype(int).clip(0)
        right, bottom = np.ceil(points.sum(axis=0) - _ROUNDING_TOLERANCE).astype(int).clip(0)
        canvas[top:bottom, left:right] = 1
    else:
        from bgmix.opencv import cv2

        cv2.fillPoly(canvas, [np.rint(points).astype(np.int32)], (1,))
    return canvas > 0


def _read_mask_image(path: Path, size: Size) -> np.ndarray:
    """Return the bright part of a mask image, or the opaque part of a layer that is painted in one color."""
    from bgmix.opencv import cv2

    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except OSError, cv2.error:
        image = None
    if image is None:
        raise InputError(f"cannot read the mask image {path}")
    height, width = image.shape[:2]
    if abs(width * size[1] - height * size[0]) > _ASPECT_RATIO_TOLERANCE * width * size[1] + width + height:
        raise InputError(
            f"the mask image {path} is {width}x{height}; expected the aspect ratio of the {size[0]}x{size[1]} frame"
        )
    channels = np.atleast_3d(image)
    brightness = channels[..., :3].max(axis=2)
    is_inside = brightness > brightness.max() / 2
    if channels.shape[2] == 4:
        is_opaque = channels[..., 3] > channels[..., 3].max() / 2
        if not is_opaque.all():
            is_inside = is_opaque & is_inside if (is_opaque & is_inside).any() else is_opaque
    return cv2.resize(is_inside.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
