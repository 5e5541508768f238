"""Directories in the layout of changedetection.net: input/, groundtruth/, temporalROI.txt and ROI.bmp."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bgmix.errors import InputError, emit_warning
from bgmix.evaluation.labels import convert_to_gray
from bgmix.video.image_directory import list_images, read_image

_MAX_DEPTH = 4
_REGION_FILES = ("roi.bmp", "roi.png", "roi.jpg")


def _list_entries(directory: Path) -> dict[str, Path]:
    """Return the visible entries by lowercase name, because data sets made on Windows vary in case."""
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"cannot read {directory}: {error.strerror}") from None
    return {path.name.lower(): path for path in paths if not path.name.startswith((".", "__"))}


def find_labeled_directories(root: Path) -> list[LabeledDirectory]:
    """Return every labeled directory at or below `root`."""
    visited: set[str] = set()

    def search_directory(directory: Path, depth: int) -> Iterator[LabeledDirectory]:
        visited.add(os.path.realpath(directory))
        entries = _list_entries(directory)
        missing = [name for name in ("input", "groundtruth") if name not in entries or not entries[name].is_dir()]
        if not missing:
            yield LabeledDirectory(directory, entries)
        elif len(missing) == 1:
            emit_warning(f"{directory} is skipped: it has no {missing[0]} directory")
        elif depth < _MAX_DEPTH:
            for path in entries.values():
                if path.is_dir() and os.path.realpath(path) not in visited:
                    yield from search_directory(path, depth + 1)

    return list(search_directory(root, 0))


class LabeledDirectory:
    """One sequence. A frame and its label file are paired by the last number in their names."""

    def __init__(self, path: Path, entries: dict[str, Path]) -> None:
        self.path = path
        self.input_directory = entries["input"]
        self.label_directory = entries["groundtruth"]
        self._region_path = next((entries[name] for name in _REGION_FILES if name in entries), None)
        self.frame_numbers = list(_index_by_number(self.input_directory))
        """In the order in which `open_video` reads the frames."""

        range_path = entries.get("temporalroi.txt")
        first, last = _read_frame_range(range_path) if range_path else (0, math.inf)
        all_label_paths = _index_by_number(self.label_directory)
        self.label_paths = {
            number: all_label_paths[number]
            for number in self.frame_numbers
            if number in all_label_paths and first <= number <= last
        }
        """By frame number, for the frames to score."""
        if not self.label_paths:
            scope = f" from {first} to {last}, the range in temporalROI.txt," if range_path else ""
            raise InputError(f"{path}: no frame{scope} has a label file with its number")
        if unpaired := sorted(all_label_paths.keys() - self.frame_numbers):
            emit_warning(f"{all_label_paths[unpaired[0]]} has no frame with its number ({len(unpaired)} such files)")

    def read_region(self, source_size: tuple[int, int]) -> np.ndarray | None:
        """Return the pixels to score in frames of this width and height, or None for all."""
        path = self._region_path
        if path is None:
            return None
        image = convert_to_gray(read_label_image(path))
        height, width = image.shape
        if (width, height) != source_size:  # this occurs in CDnet itself, whose labels also mark the outside with 85
            emit_warning(
                f"{path} is ignored: it is {width}x{height}, and the frames are {source_size[0]}x{source_size[1]}"
            )
            return None
        white = int(image.max())
        if np.mean((image > 0.1 * white) & (image < 0.9 * white)) > 0.05:
            emit_warning(f"{path} is ignored: it is not a black-and-white mask")
            return None
        if not white:
            raise InputError(f"{path} is all black, which leaves no pixel to score")
        return image > white / 2


def pair_by_number(source: Path, mask_directory: Path) -> LabeledDirectory | None:
    """Pair masks with a subset of the frames in `source`. Return None if mask n belongs to frame n."""
    mask_numbers = _list_numbers(mask_directory)
    if source.is_dir():
        frame_numbers = _list_numbers(source)
        if len(frame_numbers) == len(mask_numbers):
            return None
        if mask_numbers and None not in frame_numbers and set(mask_numbers) <= set(frame_numbers):
            return LabeledDirectory(source, {"input": source, "groundtruth": mask_directory})
    is_consecutive = any(mask_numbers == list(range(start, start + len(mask_numbers))) for start in (0, 1))
    if None not in mask_numbers and not is_consecutive:
        raise InputError(
            f"the masks in {mask_directory} are numbered from {mask_numbers[0]} to {mask_numbers[-1]}, so they cannot "
            f"be paired with {source}; supply a mask for every frame, or the frames as images with the same numbers"
        )
    return None


def read_label_image(path: Path) -> np.ndarray:
    image = read_image(path)
    if image is None:
        raise InputError(f"{path} is corrupt, or is not an image")
    return image


def _parse_number(file_name: str) -> int | None:
    numbers = re.findall("[0-9]+", Path(file_name).stem)
    return int(numbers[-1]) if numbers else None


def _list_numbers(directory: Path) -> list[int | None]:
    return [_parse_number(name) for name in list_images(directory)]


def _index_by_number(directory: Path) -> dict[int, Path]:
    paths: dict[int, Path] = {}
    for name in list_images(directory):
        number = _parse_number(name)
        if number is None:
            raise InputError(f"{directory / name} has no frame number in its name")
        if number in paths:
            raise InputError(f"{directory} has two files for frame {number}: {paths[number].name} and {name}")
        paths[number] = directory / name
    if not paths:
        raise InputError(f"{directory} contains no images")
    return paths


def _read_frame_range(path: Path) -> tuple[int, float]:
    try:
        with path.open(encoding="ascii", errors="ignore") as file:
            text = file.read(4096).replace("\0", "")  # only the digits matter, in UTF-8 or UTF-16
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    numbers = [float(word) for word in re.findall(r"\d+(?:\.\d+)?(?:[eE]\+?\d+)?", text)]
    if len(numbers) != 2 or not all(number.is_integer() for number in numbers) or numbers[0] > numbers[1]:
        raise InputError(f"{path} must hold the first and the last frame to score, as in 470 1700, not {text!r:.40}")
    return int(numbers[0]), int(numbers[1])
