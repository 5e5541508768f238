"""The subtractor's calls, for each type and memory layout of frame.

python -m benchmarks.library [--only PART] [--size SIZE]
"""

import tempfile
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

import bgmix
from benchmarks.harness import FRAME_COUNTS, SIZES, generate_video, measure_seconds, run_parts

_MAX_FRAME_COUNT = 16
# From a BGR image to a frame. The keys "rgb" and "i420" are also the subtractor's `pixel_format`.
CONVERSIONS = {
    "bgr": lambda image: image,
    "rgb": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2RGB),
    "i420": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420),
    "gray": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
    "BGRA": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2BGRA),
    "cropped": lambda image: image[:, 1:],
    "channels reversed": lambda image: image[..., ::-1],
    "channels first": lambda image: image.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "uint16": lambda image: image * np.uint16(257),
    "uint16 gray": lambda image: image[..., 1] * np.uint16(257),
    "int16 gray": lambda image: image[..., 1] * np.int16(16),
    "float16 gray": lambda image: image[..., 1] / np.float16(255),
    "float32": lambda image: image / np.float32(255),
}


def measure_apply(arguments):
    yield "`apply`, ms per frame", *CONVERSIONS
    for size, images in _generate_images(arguments):
        durations = [_time_apply(arguments.method, name, images) for name in CONVERSIONS]
        yield size, *(f"{1000 * seconds:.2f}" for seconds in durations)


def measure_state(arguments):
    yield "ms", "`train`, per frame", "`background`", "`get_confidence`", "`components_at`", "`save`", "`load`"
    for size, images in _generate_images(arguments):
        for name in ("bgr", "i420", "gray", "uint16 gray"):
            _time_state_calls(arguments.method, name, [image[:120, :160] for image in images])  # compiles
            durations = _time_state_calls(arguments.method, name, images)
            yield f"{size} {name}", *(f"{1000 * seconds:.2f}" for seconds in durations)


def _generate_images(arguments):
    for size in arguments.size or SIZES:
        with bgmix.open_video(generate_video(size, FRAME_COUNTS[size])) as video:
            yield size, [frame.image for frame in islice(video, _MAX_FRAME_COUNT)]


def _create_subtractor(method: str, name: str) -> bgmix.Subtractor:
    return bgmix.Subtractor(method, pixel_format=name if name in ("rgb", "i420") else "bgr", threads=1)


def _time_apply(method: str, name: str, images: list[np.ndarray]) -> float:
    """Return the median of a backward pass. The forward pass compiles, and covers the model's costly first updates."""
    subtractor = _create_subtractor(method, name)
    frames = list(map(CONVERSIONS[name], images))
    for frame in frames:
        subtractor.apply(frame)
    return np.median([measure_seconds(subtractor.apply, frame) for frame in reversed(frames)])


def _time_state_calls(method: str, name: str, images: list[np.ndarray]) -> list[float]:
    subtractor = _create_subtractor(method, name)
    frames = list(map(CONVERSIONS[name], images))
    training_seconds = measure_seconds(subtractor.train, frames)
    subtractor.apply(frames[-1])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.npz")
        return [
            training_seconds / len(frames),
            measure_seconds(subtractor.background),
            measure_seconds(subtractor.get_confidence),
            measure_seconds(subtractor.components_at, 0, 0),
            measure_seconds(subtractor.save, path),
            measure_seconds(bgmix.Subtractor.load, path),
        ]


if __name__ == "__main__":
    run_parts(__doc__, [measure_apply, measure_state])
