"""The methods that can be compared, bgmix's and OpenCV's, each as a function from an image to a mask."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bgmix.errors import emit_warning
from bgmix.model.subtractor import Subtractor
from bgmix.opencv import cv2
from bgmix.settings.model import ModelSettings
from bgmix.settings.training import TrainingSettings

type Apply = Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class Method:
    apply: Apply
    """Returns a mask in which only 255 is foreground."""
    subtractor: Subtractor | None = None
    """None for OpenCV's methods, which need 8-bit images."""


def _add_postprocessing(subtractor: Any) -> Apply:
    """Add the usual clean-up of OpenCV's masks: shadow removal, a median filter and a morphological closing."""
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))

    def apply(image: np.ndarray) -> np.ndarray:
        _, mask = cv2.threshold(subtractor.apply(image), 254, 255, cv2.THRESH_BINARY)
        return cv2.morphologyEx(cv2.medianBlur(mask, 5), cv2.MORPH_CLOSE, disk)

    return apply


_OPENCV_FACTORIES: dict[str, Callable[[], Apply]] = {
    "mog2": lambda: cv2.createBackgroundSubtractorMOG2().apply,
    "mog2-cleaned": lambda: _add_postprocessing(cv2.createBackgroundSubtractorMOG2()),
    "knn": lambda: cv2.createBackgroundSubtractorKNN().apply,
    "knn-cleaned": lambda: _add_postprocessing(cv2.createBackgroundSubtractorKNN()),
}


def start_method(name: str, settings: ModelSettings) -> Method:
    """Return a method with a new model. Each of bgmix's gets the `settings` that it uses; OpenCV's get none."""
    if name in _OPENCV_FACTORIES:
        cv2.setRNGSeed(0)  # KNN uses OpenCV's global generator, so its score would depend on what ran before
        return Method(_OPENCV_FACTORIES[name]())
    method = _get_bgmix_method(name, settings)
    values = {
        field.name: getattr(settings, field.name)
        for field in fields(settings)
        if not field.metadata["methods"] or method in field.metadata["methods"]
    }
    values["method"] = method
    subtractor = Subtractor(**values)
    return Method(subtractor.apply, subtractor)


def warn_about_unused_settings(names: Sequence[str], settings: ModelSettings, training: TrainingSettings) -> None:
    """Emit a warning for each setting that differs from its default although none of the methods `names` uses it."""
    bgmix_methods = {_get_bgmix_method(name, settings) for name in names if name not in _OPENCV_FACTORIES}
    for group in (settings, training):
        for field in fields(group):
            if field.name == "threads" or getattr(group, field.name) == field.default:
                continue
            users = bgmix_methods.intersection(field.metadata["methods"] or bgmix_methods)
            if not users or (field.name == "method" and "bgmix" not in names):
                emit_warning(f"{field.name} has no effect on the methods compared ({', '.join(names)})")


def _get_bgmix_method(name: str, settings: ModelSettings) -> str:
    return settings.method if name == "bgmix" else name


@contextmanager
def limit_opencv_threads(thread_count: int) -> Iterator[None]:
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(thread_count)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_count)
