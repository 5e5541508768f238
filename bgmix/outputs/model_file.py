"""`--model`: resuming from a saved model, and keeping it up to date."""

import contextvars
import threading
from pathlib import Path

import numpy as np

from bgmix.errors import InputError, OutputError, emit_warning
from bgmix.files import translate_os_errors
from bgmix.model.subtractor import Subtractor
from bgmix.outputs.destinations import Destination, find_unused_path
from bgmix.outputs.recovery import ReportState
from bgmix.outputs.sink import Sink
from bgmix.settings.run import RunSettings
from bgmix.video import Video

# The interval doubles: a new model changes fast, and a converged one should not wear out the disk.
FIRST_SAVE_INTERVAL_SECONDS = 5.0
MAX_SAVE_INTERVAL_SECONDS = 600.0


def load_or_create_subtractor(path: Path | None, settings: RunSettings, video: Video) -> Subtractor:
    """Resume from `path` if it exists. A model of another frame format is never overwritten."""
    overrides = settings.get_model_overrides()
    if path is None or not path.is_file():
        return Subtractor(**overrides)
    subtractor = Subtractor.load(path, pixel_format="bgr", **overrides)
    if not subtractor.frames_seen:
        return subtractor
    background = subtractor.background()
    if (background.shape, background.dtype) == (video.shape, video.dtype):
        return subtractor

    mismatch = f"{path} is a model of {_describe_format(background)} frames, but {video.name} gives "
    mismatch += _describe_format(video)
    if not video.live:
        raise InputError(f"{mismatch}; name another file, or delete it to start a new model")
    # Nobody attends the restart of a camera service.
    height, width = background.shape[:2]
    backup_path = find_unused_path(path.with_stem(f"{path.stem}-{width}x{height}"))
    with translate_os_errors(backup_path):
        path.rename(backup_path)
    emit_warning(f"{mismatch}; a new model starts, and the old one is kept as {backup_path}")
    return Subtractor(**overrides)


def _describe_format(image: np.ndarray | Video) -> str:
    color = "color" if len(image.shape) == 3 else "gray"
    return f"{image.shape[1]}x{image.shape[0]} {color} {image.dtype}"


class ModelSink(Sink):
    """Saves periodically, in a thread so that a slow disk delays no frame, and once more when closed."""

    def __init__(self, path: Path, subtractor: Subtractor, report_state: ReportState, live: bool) -> None:
        self._path = path
        self._subtractor = subtractor
        self._report_state = report_state
        self._live = live
        self._closed = threading.Event()
        self._thread = threading.Thread(
            target=self._save_periodically, name="bgmix-save", daemon=True, context=contextvars.copy_context()
        )
        self._thread.start()

    def close(self, completed: bool) -> None:
        self._closed.set()
        self._thread.join()
        try:
            self._save()
        except OutputError as error:
            if completed and not self._live:
                raise
            emit_warning(str(error))

    def _save_periodically(self) -> None:
        interval = FIRST_SAVE_INTERVAL_SECONDS
        while not self._closed.wait(interval):
            self._save_or_report()
            interval = min(2 * interval, MAX_SAVE_INTERVAL_SECONDS)

    def _save_or_report(self) -> None:
        try:
            self._save()
        except OutputError as error:
            self._report_state("model", str(error))
        else:
            self._report_state("model", None)

    def _save(self) -> None:
        # What a covered or moved camera sees must not replace the model of its real view.
        is_suspended = self._subtractor.scene_changed and self._path.exists()
        if self._subtractor.frames_seen and not is_suspended:
            Destination("model", self._path).prepare()
            self._subtractor.save(self._path)
