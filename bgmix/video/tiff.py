"""Multi-page TIFF files, in which microscopes and thermal cameras store video."""

import logging
import struct
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bgmix.opencv import cv2
from bgmix.video.conversion import validate_frame_size

if TYPE_CHECKING:
    import tifffile

TIFF_SUFFIXES = (".tif", ".tiff")

_MAX_BATCH_BYTES = 64 << 20
_DESCRIPTION_TAG = 270

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # corruption is reported as a warning instead


def count_pages(path: Path) -> int:
    """Return the number of images in a file; 1 if it is no stack or cannot be parsed."""
    if path.suffix.lower() not in TIFF_SUFFIXES or _is_single_page(path):
        return 1
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            if _is_described_stack(file):
                return file.series[0].size // file.pages.first.size
            if file.pages and _has_missing_pages(file):
                return len(file.pages) + 1  # which is reported as unreadable
            if len(file.pages) == 2 and file.pages.get(1).aspage().is_reduced:  # an image and its thumbnail
                return 1
            return max(1, len(file.pages))
    except OSError, ValueError, IndexError, struct.error:
        return 1


def read_pages(path: Path, indices: Sequence[int]) -> Generator[np.ndarray | None]:
    """Yield each page as gray or BGR at its own depth, or None if it is unreadable."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        first_page = file.pages.first
        validate_frame_size(str(path), first_page.imagewidth, first_page.imagelength)
        is_plain = first_page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        is_upright = first_page.tags.valueof("Orientation", 1) == 1
        if not (is_plain and is_upright and first_page.compression in tifffile.TIFF.DECOMPRESSORS):
            yield from _read_pages_with_opencv(path, indices, max(1, _MAX_BATCH_BYTES // max(1, first_page.nbytes)))
            return
        stack = None
        if _is_described_stack(file):
            stack = tifffile.memmap(path, mode="r").reshape(-1, *first_page.shape)
        for index in indices:
            try:
                page = first_page if stack is not None else file.pages.get(index).aspage()
                if page.size > first_page.size:
                    yield None
                    continue
                samples = page.asarray(maxworkers=1) if stack is None else stack[index]
            except Exception:  # each codec raises its own type for corrupt data
                yield None
            else:
                yield _convert_samples(samples.reshape(page.shaped))


def _convert_samples(samples: np.ndarray) -> np.ndarray:
    """`samples` has tifffile's normalized axes: planar samples, depth, height, width, interleaved samples."""
    image = np.moveaxis(samples[:, 0], 0, -1).reshape(*samples.shape[2:4], -1)
    image = image[..., 2::-1] if image.shape[2] >= 3 else image[..., 0]
    if image.dtype == bool:
        return image * np.uint8(255)
    return np.array(image, image.dtype.newbyteorder("="), order="C")


def _read_pages_with_opencv(path: Path, indices: Sequence[int], batch_size: int) -> Generator[np.ndarray | None]:
    """For LZW, JPEG and palettes. Each call walks the file from its first page, so pages are read in batches."""
    is_consecutive = indices[-1] - indices[0] == len(indices) - 1
    batch: Sequence[np.ndarray] = ()
    batch_start = 0
    for index in indices:
        if not batch_start <= index < batch_start + len(batch):
            batch_start = index
            count = batch_size if is_consecutive else 1
            try:
                _, batch = cv2.imreadmulti(str(path), index, count, flags=cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
            except cv2.error:
                batch = ()
        yield batch[index - batch_start] if batch else None


def _has_missing_pages(file: tifffile.TiffFile) -> bool:
    """Whether the last readable page links to another."""
    if file.pages.next_page_offset is None:
        return False
    file.filehandle.seek(file.pages.next_page_offset)
    return any(file.filehandle.read(file.tiff.offsetsize))


def _is_described_stack(file: tifffile.TiffFile) -> bool:
    """ImageJ stores a large stack as one page, followed by the other images' raw data."""
    return len(file.pages) == 1 and file.series[0].is_truncated


def _is_single_page(path: Path) -> bool:
    """A fast check for directories of many files: one page, and no description that could announce more."""
    try:
        with path.open("rb") as file:
            byte_order = "<" if file.read(2) == b"II" else ">"
            version, offset = struct.unpack(f"{byte_order}HI", file.read(6))
            if version != 42:
                return False
            file.seek(offset)
            (tag_count,) = struct.unpack(f"{byte_order}H", file.read(2))
            tags = [tag for (tag,) in struct.iter_unpack(f"{byte_order}H10x", file.read(12 * tag_count))]
            return file.read(4) == bytes(4) and _DESCRIPTION_TAG not in tags
    except OSError, struct.error:
        return True
