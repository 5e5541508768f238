"""The sequences that methods are compared on: frames, with their ground truth where there is any."""

from collections.abc import Generator, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from bgmix.errors import InputError, emit_warning
from bgmix.evaluation.cdnet import LabeledDirectory, find_labeled_directories, pair_by_number, read_label_image
from bgmix.evaluation.labels import LabelDecoder
from bgmix.evaluation.scores import Truth
from bgmix.settings.source import SourceSettings
from bgmix.urls import redact_url
from bgmix.video import Frame, Video, open_video
from bgmix.video.image_directory import list_images


@dataclass(frozen=True)
class Sample:
    frame: Frame
    number: int
    """The number in the frame's file name for a labeled directory; otherwise its index."""
    truth: Truth | None

    @property
    def image(self) -> np.ndarray:
        return self.frame.image


@dataclass(frozen=True)
class VideoSequence:
    source: str | Path
    settings: SourceSettings
    labels: LabeledDirectory | Path | None = None
    """Label files paired by number, or a video or directory with one mask for each frame."""
    name: str | None = None
    """None for a single video, whose `Video.name` has any password redacted."""
    category: str = ""

    @property
    def frame_count(self) -> int:
        """Known only for a labeled directory; otherwise 0."""
        return len(self.labels.frame_numbers) if isinstance(self.labels, LabeledDirectory) else 0

    def open_video(self) -> Video:
        # Decoder threads would disturb the timing.
        return open_video(self.source, **asdict(self.settings), threads=1)

    def read_samples(self, video: Video, frames: Iterable[Frame] | None = None) -> Generator[Sample]:
        """Pair `frames`, by default all of `video`, with their truth."""
        if frames is None:
            frames = video
        if isinstance(self.labels, LabeledDirectory):
            yield from _pair_with_files(self.labels, video, frames)
        elif self.labels:
            yield from _pair_with_masks(self.labels, video, frames, is_complete=self.settings.end is None)
        else:
            yield from (Sample(frame, frame.index, None) for frame in frames)


def find_sequences(source: str, truth_path: Path | None, settings: SourceSettings) -> list[VideoSequence]:
    """Return the sequences in `source`: a labeled directory, a tree of them, or anything that `open_video` reads."""
    if truth_path:
        directory = pair_by_number(Path(redact_url(source)), truth_path) if truth_path.is_dir() else None
        return [VideoSequence(source, settings, directory or truth_path)]
    root = Path(source)
    if source and root.is_dir():
        if directories := find_labeled_directories(root):
            return [_create_sequence(directory, root, settings) for directory in directories]
        if not list_images(root):
            raise InputError(f"{root} contains neither images nor sequences with the directories input and groundtruth")
    return [VideoSequence(source, settings)]


def _create_sequence(directory: LabeledDirectory, root: Path, settings: SourceSettings) -> VideoSequence:
    """A sequence's category is its parent directory."""
    relative_path = directory.path.relative_to(root)
    name = relative_path.as_posix() if relative_path.parts else root.resolve().name
    if len(relative_path.parts) > 1:
        category = relative_path.parent.as_posix()
    else:
        category = directory.path.absolute().parent.name
    return VideoSequence(directory.input_directory, settings, directory, name, category)


def _pair_with_files(directory: LabeledDirectory, video: Video, frames: Iterable[Frame]) -> Generator[Sample]:
    decoder = LabelDecoder(directory.label_directory, video.source_size, directory.read_region(video.source_size))
    for frame in frames:
        if frame.index >= len(directory.frame_numbers):
            raise InputError(f"{directory.input_directory} has more frames than files, so labels cannot be paired")
        number = directory.frame_numbers[frame.index]
        truth = None
        if path := directory.label_paths.get(number):
            truth = decoder.decode_truth(read_label_image(path), path, (video.width, video.height))
        yield Sample(frame, number, truth)
    decoder.validate_values()


def _pair_with_masks(path: Path, video: Video, frames: Iterable[Frame], is_complete: bool) -> Generator[Sample]:
    """Mask n belongs to frame n, whatever their timestamps: few tools copy those to their masks."""
    decoder = LabelDecoder(path, video.source_size)
    unlabeled_count = 0
    with open_video(path, threads=1) as masks:
        mask = next(masks, None)
        for frame in frames:
            while mask and mask.index < frame.index:
                mask = next(masks, None)
            truth = None
            if mask is None:
                unlabeled_count += 1
            elif mask.index == frame.index:
                truth = decoder.decode_truth(mask.image, path, (video.width, video.height))
            yield Sample(frame, frame.index, truth)
        decoder.validate_values()
        if unlabeled_count:
            emit_warning(f"{path} ends early: the last {unlabeled_count} frames are not scored")
        elif is_complete and next(masks, None):
            emit_warning(f"{path} has more masks than {video.name} has frames; check that they belong together")
