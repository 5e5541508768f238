"""Initialization of the background model: `--train N`, `--train all` and `--reference`."""

import copy
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from bgmix.errors import OutputError, SettingsError, redirect_warnings
from bgmix.model.subtractor import Subtractor
from bgmix.settings.training import TrainingSettings
from bgmix.video import Frame, Video

SAMPLE_FRAMES = 100
"""For `train="all"`. `Subtractor.train` thins them further if they exceed its memory limit."""


def validate_training(video: Video, settings: TrainingSettings) -> None:
    """Raise now whatever `initialize_subtractor` would raise about its settings later."""
    if settings.train == "all" and not video.rereadable:
        raise SettingsError(
            f"train='all' needs a recording, but {video.name} can be read only once; give a number of frames"
        )
    if settings.reference:
        with redirect_warnings(lambda _: None):
            _read_reference(settings.reference, video)


def initialize_subtractor(
    subtractor: Subtractor,
    video: Video,
    settings: TrainingSettings,
    frames: Iterable[Frame] | None = None,
    is_stop_requested: Callable[[], bool] = lambda: False,
) -> Iterator[Frame]:
    """Train `subtractor` as `settings` specify, on the first `next`, and then yield every frame of `video`.

    `frames` replaces `video` as the main pass, if another thread reads that.
    """
    frames = video if frames is None else frames
    train = settings.train
    if settings.reference:
        subtractor.train([_read_reference(settings.reference, video)])
    elif train == "all":
        validate_training(video, settings)
        with closing(video.sample_frames(SAMPLE_FRAMES)) as sample:
            subtractor.train(_get_images(sample, is_stop_requested))
    elif train and not video.rereadable:
        frames = _train_and_replay(subtractor, iter(frames), train)
    elif train:
        with video.reopen() as second_pass:
            subtractor.train(_get_images(islice(second_pass, train), is_stop_requested))
    yield from frames


def _read_reference(path: str, video: Video) -> np.ndarray:
    from bgmix.pipeline.reference import read_reference_image  # imports OpenCV

    return read_reference_image(Path(path), video)


def _get_images(frames: Iterable[Frame], is_stop_requested: Callable[[], bool]) -> Iterator[np.ndarray]:
    for frame in frames:
        yield frame.image
        if is_stop_requested():
            return


def _train_and_replay(subtractor: Subtractor, frames: Iterator[Frame], frame_count: int) -> Iterator[Frame]:
    """For a source that cannot be read twice: its first images are spooled to a temporary file, not held in memory."""
    spooled_frames: list[Frame] = []

    def spool_images() -> Iterator[np.ndarray]:
        for frame in islice(frames, frame_count):
            np.save(spool, frame.image)
            spooled_frames.append(copy.replace(frame, image=np.empty(0)))
            yield frame.image

    try:
        with tempfile.TemporaryFile() as spool:
            subtractor.train(spool_images())
            spool.seek(0)
            for frame in spooled_frames:
                yield copy.replace(frame, image=np.load(spool))
    except OSError as error:
        directory = tempfile.gettempdir()
        raise OutputError(f"cannot spool the training frames to {directory}: {error.strerror or error}") from None
    yield from frames
