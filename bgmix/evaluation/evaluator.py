"""Running several methods on the same frames of one sequence, and accumulating their statistics."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from bgmix.compute.jit import measure_compilation
from bgmix.evaluation.images import colorize_mask, encode_thumbnail
from bgmix.evaluation.methods import Method, start_method
from bgmix.evaluation.scores import Counts, Truth
from bgmix.evaluation.sequences import Sample
from bgmix.evaluation.statistics import ErrorFrame, SequenceStatistics
from bgmix.pipeline import get_model_input
from bgmix.settings.model import ModelSettings
from bgmix.video.viewing import Viewer

# Each method gets a batch of consecutive frames. If they alternated at every frame, each model would be evicted from
# the CPU cache by the others, which does not happen in real use.
_MAX_BATCH_FRAMES = 16
_MAX_BATCH_BYTES = 64 << 20
_WARMUP_SIZE = 96


@dataclass(frozen=True)
class FrameMasks:
    sample: Sample
    display_image: np.ndarray
    """8-bit BGR."""
    masks: dict[str, np.ndarray]
    """Boolean, by method."""

    def create_panels(self, truth: Truth | None) -> dict[str, np.ndarray]:
        return {"input": self.display_image} | {name: colorize_mask(mask, truth) for name, mask in self.masks.items()}


class Evaluator:
    """Runs the methods named in `statistics` and updates it. `keep_thumbnails` stores images of the worst frames."""

    def __init__(self, statistics: SequenceStatistics, settings: ModelSettings, keep_thumbnails: bool) -> None:
        self._statistics = statistics
        self._settings = settings
        self._keep_thumbnails = keep_thumbnails
        self._viewer = Viewer()
        self.methods = {name: start_method(name, settings) for name in statistics.methods}

    def evaluate_samples(self, samples: Iterator[Sample]) -> Iterator[FrameMasks]:
        """Yield each frame's masks after counting them."""
        for first in samples:
            batch = [first, *islice(samples, min(_MAX_BATCH_FRAMES - 1, _MAX_BATCH_BYTES // first.image.nbytes))]
            images = [sample.image for sample in batch]
            byte_images = [image if image.dtype == np.uint8 else self._viewer(image) for image in images]
            if not self._statistics.frame_count:
                self._warm_up(images[0], byte_images[0])
            masks = {}
            for name, method in self.methods.items():
                inputs: list[Any] = byte_images
                if method.subtractor:
                    inputs = [get_model_input(sample.frame, method.subtractor) for sample in batch]
                masks[name] = self._apply_timed(name, method, inputs)
            for index, sample in enumerate(batch):
                display_image = self._viewer(byte_images[index])
                frame_masks = FrameMasks(sample, display_image, {name: masks[name][index] for name in masks})
                self._count_pixels(frame_masks)
                yield frame_masks

    def _warm_up(self, image: np.ndarray, byte_image: np.ndarray) -> None:
        """Run a temporary model of each method, so that imports and other one-time costs are not timed."""
        for name in self.methods:
            method = start_method(name, self._settings)
            crop = (image if method.subtractor else byte_image)[:_WARMUP_SIZE, :_WARMUP_SIZE]
            for _ in range(2):
                method.apply(crop)
        for name, method in self.methods.items():
            if not method.subtractor:  # reseeds OpenCV's generator, which the warm-up has advanced
                self.methods[name] = start_method(name, self._settings)

    def _apply_timed(self, name: str, method: Method, images: list[Any]) -> list[np.ndarray]:
        statistics = self._statistics.methods[name]
        masks = []
        # Some kernels are first needed, and so compiled or loaded, late in a video.
        with measure_compilation() as compilation:
            for image in images:
                start_time = time.perf_counter()
                mask = method.apply(image)
                statistics.apply_seconds += time.perf_counter() - start_time
                masks.append(mask == 255)
        statistics.apply_seconds -= compilation.seconds
        return masks

    def _count_pixels(self, frame_masks: FrameMasks) -> None:
        number = frame_masks.sample.number
        truth = frame_masks.sample.truth
        if truth and not (truth.background.any() or truth.foreground.any()):
            truth = None  # CDnet withholds a frame's labels by filling it with 85 or 170
        first_mask = next(iter(frame_masks.masks.values()))
        first_as_truth = Truth(foreground=first_mask, background=~first_mask)
        reference = truth if self._statistics.is_labeled else first_as_truth
        self._statistics.frame_count += 1
        if truth:
            self._statistics.scored_frame_count += 1

        for name, mask in frame_masks.masks.items():
            statistics = self._statistics.methods[name]
            counts = Counts.from_mask(mask, first_as_truth)
            statistics.agreement_counts += counts
            if truth:
                counts = Counts.from_mask(mask, truth)
                statistics.truth_counts += counts
            if not reference:
                continue
            statistics.timeline.add_frame(number, counts)
            if self._keep_thumbnails and statistics.worst_frames.would_keep(number, counts.errors):
                panels = frame_masks.create_panels(reference)
                thumbnails = {caption: encode_thumbnail(panel) for caption, panel in panels.items()}
                statistics.worst_frames.add_frame(ErrorFrame(number, counts.errors, thumbnails))
