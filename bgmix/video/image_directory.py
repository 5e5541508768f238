"""A directory of images, or a multi-page TIFF file, as a source."""

import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from bgmix.compute.cores import get_core_count
from bgmix.errors import InputError, Warn
from bgmix.opencv import cv2
from bgmix.settings.model import MAX_PIXELS
from bgmix.video.reader import RawFrame, Reader, select_evenly
from bgmix.video.tiff import count_pages, read_pages

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pnm", ".jp2")
_MAX_THREAD_COUNT = 8


def list_images(directory: Path) -> list[str]:
    """Return the names of a directory's images in natural order: frame2 before frame10."""
    try:
        with os.scandir(directory) as entries:
            names = [entry.name for entry in entries if _is_image(entry)]
    except OSError as error:
        raise InputError(f"cannot read {directory}: {error.strerror}") from None
    return sorted(names, key=_get_natural_key)


def _is_image(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(IMAGE_SUFFIXES) and not entry.name.startswith(".") and not entry.is_dir()


def _get_natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name.casefold().rpartition(".")[0])
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def read_image(path: Path) -> np.ndarray | None:
    """Return gray or BGR at the file's own depth, or None if it is not a readable image."""
    # OpenCV cannot report a size without allocating the image; Pillow reads only the header.
    try:
        with suppress(OSError, ValueError), Image.open(path) as header:
            if header.width * header.height > MAX_PIXELS:
                raise Image.DecompressionBombError
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise InputError(f"{path} is above the limit of {MAX_PIXELS:,} pixels") from None
    try:
        return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except OSError, cv2.error:
        return None


def _read_images(paths: Iterable[Path], thread_count: int) -> Generator[np.ndarray | None]:
    """Images take longer to decode than to model, so several are read concurrently."""
    if thread_count == 1:
        yield from map(read_image, paths)
        return
    with ThreadPoolExecutor(thread_count, "bgmix-image") as pool:
        readers = (_submit_read(pool, path) for path in paths)
        pending = deque(islice(readers, thread_count))
        while pending:
            image = pending.popleft()()
            pending.extend(islice(readers, 1))
            yield image


def _submit_read(pool: ThreadPoolExecutor, path: Path) -> Callable[[], np.ndarray | None]:
    try:
        return pool.submit(read_image, path).result
    except RuntimeError:  # an executor refuses work once the main thread has ended
        return partial(read_image, path)


class _Location(NamedTuple):
    file_name: str
    page: int | None
    """None unless the file is a stack."""


class ImageReader(Reader):
    """A frame's index is its position among the images, so an unreadable image leaves a gap."""

    rereadable = True

    def __init__(self, path: Path, fps: float | None, warn: Warn, thread_count: int | None) -> None:
        self.name = str(path)
        self._warn = warn
        self._thread_count = min(thread_count or get_core_count(), _MAX_THREAD_COUNT)
        self._directory = path if path.is_dir() else path.parent
        self._locations: list[_Location] = []
        for file_name in list_images(path) if path.is_dir() else [path.name]:
            page_count = count_pages(self._directory / file_name)
            pages = range(page_count) if page_count > 1 else [None]
            self._locations += (_Location(file_name, page) for page in pages)
        if not self._locations:
            raise InputError(
                f"{path} contains no images (.png, .jpg, .tif and similar); "
                "name the directory that holds the frames, or use `bgmix batch` for many videos"
            )
        self._set_constant_rate(fps)
        self.end_index = len(self._locations)
        self.end_time = self.duration = self.end_index / self.rate

    def read(self, start: float, end: float) -> Generator[RawFrame]:
        return self._read_frames(self._get_index_range(start, end, self.end_index))

    def sample(self, count: int, start: float, end: float) -> Generator[RawFrame]:
        return self._read_frames(select_evenly(self._get_index_range(start, end, self.end_index), count))

    def _read_frames(self, indices: Sequence[int]) -> Generator[RawFrame]:
        unreadable: list[_Location] = []
        has_frames = False
        try:
            with closing(self._load_images(indices)) as images:
                for index, image in zip(indices, images, strict=True):
                    if image is None:
                        unreadable.append(self._locations[index])
                    else:
                        has_frames = True
                        yield RawFrame(image, index, index / self.rate)
        finally:
            if unreadable and has_frames:
                description, page = unreadable[0]
                if page is not None:
                    description += f" page {page + 1}"
                if len(unreadable) > 1:
                    description += f" and {len(unreadable) - 1} more"
                self._warn(f"{self.name}: skipped {description}, damaged or not readable")

    def _load_images(self, indices: Sequence[int]) -> Generator[np.ndarray | None]:
        locations = (self._locations[index] for index in indices)
        for stack_name, group in groupby(locations, _get_stack_name):
            if stack_name:
                yield from read_pages(self._directory / stack_name, [location.page or 0 for location in group])
            else:
                yield from _read_images(
                    (self._directory / location.file_name for location in group), self._thread_count
                )


def _get_stack_name(location: _Location) -> str | None:
    return None if location.page is None else location.file_name
