"""`open_video`: one call for every kind of source."""

import contextvars
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import av
import numpy as np

from bgmix.errors import InputError, Warn, emit_warning
from bgmix.settings.source import SourceSettings
from bgmix.urls import is_url, redact_url
from bgmix.video.arrays import ArrayReader
from bgmix.video.container import LOW_LATENCY_OPTIONS, Demuxer
from bgmix.video.file import FileReader
from bgmix.video.prefetch import Prefetcher
from bgmix.video.reader import Reader
from bgmix.video.source import Video
from bgmix.video.timeline import TimelineReader

type PathName = str | os.PathLike[str]
type Source = PathName | int | Sequence[PathName] | Iterable[np.ndarray]

_MAX_CAMERA_NUMBER = 99  # OpenCV reads a higher number as a choice of driver


def open_video(
    source: Source,
    start: float | str | None = None,
    end: float | str | None = None,
    scale: float = 1,
    *,
    fps: float | None = None,
    capture_size: str | None = None,
    ca_file: PathName | None = None,
    insecure: bool = False,
    pixel_format: str = "bgr",
    threads: int | None = None,
    on_warning: Warn = emit_warning,
) -> Video:
    """Open a source of frames.

    `source` is a video file, a list of consecutive files, a directory of images, a camera's number, device or URL,
    "-" for standard input, or an iterable of arrays in `pixel_format`. Iterating gives each `Frame` with
    `start <= time < end`, shrunk by `scale`. `fps` is the rate of a source without timestamps, and `threads` limits
    the decoder. An unusable source raises `InputError` here. Later corruption, and a camera's loss and return, are
    each a `BgmixWarning`, or a call of `on_warning` with the message.
    """
    values = {"start": start, "end": end, "scale": scale, "fps": fps, "capture_size": capture_size}
    settings = SourceSettings.from_mapping(values | {"ca_file": ca_file, "insecure": insecure})
    if isinstance(source, list | tuple) and len(source) == 1 and _is_path_list(source):
        source = source[0]
    open_reader = partial(_open_reader, source, settings, pixel_format, threads)
    _report_unused_settings(source, settings, on_warning)
    if isinstance(source, str | os.PathLike) and not _is_stored(source):
        return _call_interruptibly(lambda: Video(open_reader, settings, on_warning))
    return Video(open_reader, settings, on_warning)


def get_local_path(source: Source) -> Path | None:
    """Return the one file or directory that `source` names; None for any other kind of source."""
    if not isinstance(source, str | os.PathLike | int):
        if isinstance(source, Iterable) and not isinstance(source, bytes):
            return None
    elif source == "-" or _get_webcam_device(source) is not None:
        return None
    if not isinstance(source, str | os.PathLike) or source == "":
        raise InputError(
            f"source must be a path, a URL, a camera's number or an iterable of arrays, not {source!r:.60}"
        )
    if isinstance(source, str) and is_url(source):
        if not source.lower().startswith("file://"):
            return None
        try:
            return Path.from_uri(source)
        except OSError, ValueError:
            raise InputError(f"{redact_url(source)} does not name a local file") from None
    return Path(source)


def list_local_paths(source: Source) -> list[Path]:
    """Return every file or directory that `source` names."""
    sources = source if isinstance(source, list | tuple) and _is_path_list(source) else [source]
    return [path for path in map(get_local_path, sources) if path]


def _is_path_list(source: Sequence[object]) -> bool:
    return bool(source) and all(isinstance(item, str | os.PathLike) for item in source)


def _is_stored(source: Source) -> bool:
    """Whether `source` is a regular file or a directory, which can be read repeatedly and never blocks."""
    path = get_local_path(source)
    return path is not None and (os.path.isfile(path) or os.path.isdir(path))  # noqa: PTH112, PTH113 (never raise)


def _get_webcam_device(source: object) -> int | str | None:
    if not isinstance(source, str | os.PathLike | int):
        return None
    name = str(source)
    if name.startswith(("/dev/video", "/dev/v4l/")):
        return name
    is_number = re.fullmatch("[0-9]{1,8}", name) and int(name) <= _MAX_CAMERA_NUMBER
    if is_number and (isinstance(source, int) or not Path(name).exists()):
        return int(name)
    return None


def _report_unused_settings(source: Source, settings: SourceSettings, warn: Warn) -> None:
    if settings.capture_size and _get_webcam_device(source) is None:
        warn("capture_size is not used: it applies only to webcams; use scale for other sources")
    if not (isinstance(source, str) and is_url(source)):
        for name in ("ca_file", "insecure"):
            if getattr(settings, name):
                warn(f"{name} is not used: it applies only to URLs")


def _open_reader(
    source: Source, settings: SourceSettings, pixel_format: str, thread_count: int | None, warn: Warn
) -> Reader:
    if (device := _get_webcam_device(source)) is not None:
        from bgmix.video.webcam import open_webcam

        return open_webcam(device, settings, warn)
    if (path := get_local_path(source)) is not None:
        return _open_path(path, warn, settings, thread_count)
    if isinstance(source, list | tuple) and _is_path_list(source):
        for item in source:
            _validate_stored(item)
        open_file = partial(_open_path, settings=settings, thread_count=thread_count)
        return TimelineReader(list_local_paths(source), open_file, warn)
    if not isinstance(source, str):
        assert isinstance(source, Iterable)
        return ArrayReader(source, settings.fps, pixel_format)
    if source != "-":
        from bgmix.video.network import open_url

        return open_url(source, settings, warn, thread_count)
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("standard input holds no video: pipe one in, or name a file")
    return _open_pipe("pipe:0", "standard input", settings, warn, thread_count)


def _validate_stored(source: PathName) -> None:
    if path := get_local_path(source):
        _get_file_status(path)
    if not _is_stored(source):
        raise InputError(f"{redact_url(str(source))} is not a file; only files can be joined into one timeline")


def _get_file_status(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except (OSError, ValueError) as error:
        message = f"cannot open {redact_url(str(path))}: {getattr(error, 'strerror', error)}"
    if re.search(r"\*|%\d*d", path.name):
        message += "; for images name their directory, and for many videos use `bgmix batch`"
    raise InputError(message)  # not chained: the path may be a mistyped URL with a password


def _open_path(path: Path, warn: Warn, settings: SourceSettings, thread_count: int | None) -> Reader:
    status = _get_file_status(path)
    is_regular = stat.S_ISREG(status.st_mode)
    if is_regular and not status.st_size:
        raise InputError(f"{path} is empty")
    if stat.S_ISDIR(status.st_mode) or (is_regular and path.suffix.lower() in (".tif", ".tiff")):
        from bgmix.video.image_directory import ImageReader

        return ImageReader(path, settings.fps, warn, thread_count)
    if not is_regular:
        return _open_pipe(f"file:{path}", str(path), settings, warn, thread_count)
    open_demuxer = partial(_open_demuxer, f"file:{path}", str(path), settings.fps, {})
    return FileReader(open_demuxer(), str(path), warn, thread_count, open_demuxer)


def _open_pipe(address: str, name: str, settings: SourceSettings, warn: Warn, thread_count: int | None) -> Reader:
    open_time = time.monotonic()
    demuxer = _open_demuxer(address, name, settings.fps, LOW_LATENCY_OPTIONS)
    prefetcher = Prefetcher(demuxer)
    if prefetcher.is_real_time(open_time) and not prefetcher.has_ended:
        prefetcher.enable_clock()
    return FileReader(demuxer, name, warn, thread_count, reopen=None, prefetcher=prefetcher)


def _open_demuxer(address: str, name: str, fps: float | None, options: dict[str, str]) -> Demuxer:
    try:
        return Demuxer(address, name, fps, {"pattern_type": "none"} | options)
    except av.FFmpegError as error:
        message = f"cannot open {name}: {error.strerror}"
        if isinstance(error, av.InvalidDataError | av.EOFError):
            message = f"{name} is not a video, or its recording was cut off before it was closed"
        if name.lower().endswith(".ffconcat"):
            message = f"cannot open {name}: a concat list must name existing files by plain relative paths"
            message += "; pass the files themselves to read them as one timeline"
        raise InputError(message) from None


def _call_interruptibly(open_source: Callable[[], Video]) -> Video:
    """FFmpeg blocks on a silent pipe or host where Ctrl-C cannot reach it, so it does so in another thread."""
    future: Future[Video] = Future()

    def run() -> None:
        try:
            future.set_result(open_source())
        except Exception as error:
            future.set_exception(error)

    def close_late_result(completed: Future[Video]) -> None:
        if not completed.exception():
            completed.result().close()

    threading.Thread(target=run, name="bgmix-open", daemon=True, context=contextvars.copy_context()).start()
    try:
        return future.result()
    except KeyboardInterrupt:
        future.add_done_callback(close_late_result)
        raise
