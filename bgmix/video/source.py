"""`Video`: the frames of any source, within a time range and at one size."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from fractions import Fraction
from math import inf
from typing import Self

import numpy as np

from bgmix.errors import InputError, SettingsError, Warn
from bgmix.formatting import format_timecode
from bgmix.settings.source import SourceSettings
from bgmix.video.conversion import FrameConverter, get_upright_size
from bgmix.video.frame import Frame, LazyFrame
from bgmix.video.packets import TimedPacket
from bgmix.video.reader import TIME_TOLERANCE, RawFrame, Reader

_MAX_SKIPPED_PACKETS = 2000


def ignore_warning(_: str) -> None:
    """The `Warn` of a second pass, which would repeat the warnings of the first."""


class Video:
    """An open source: iterate over it once. All its frames have the size and format of the first."""

    name: str
    """For messages: the path, or the URL without its credentials."""
    files: list[str]
    """The name of each file on the timeline."""
    rate: float
    """Frames per second as the source states them. Each frame's own `time` takes precedence."""
    rate_is_assumed: bool
    """Whether times rest on the default rate, because neither the source nor `fps` states one."""
    frame_count: int | None
    """An estimate of the number of frames, if the source states its duration."""
    pixel_aspect: Fraction
    """A pixel's displayed width over its height."""
    live: bool
    """Whether this is a camera or a pipe, which has no known end."""
    rereadable: bool
    """Whether `reopen` and `sample_frames` are available."""
    width: int
    height: int
    shape: tuple[int, ...]
    dtype: np.dtype
    """Of every frame's `image`."""
    source_size: tuple[int, int]
    """Width and height before scaling."""

    def __init__(self, open_reader: Callable[[Warn], Reader], settings: SourceSettings, warn: Warn) -> None:
        """Read and convert the first frame, so that an unusable source raises here."""
        self._open_reader = open_reader
        self._settings = settings
        self._warn = warn
        self._start = settings.start or 0.0
        self._end = settings.end or inf
        self._reader = reader = open_reader(warn)
        self.name = reader.name
        self.files = reader.files
        self.rate = reader.rate
        self.rate_is_assumed = reader.rate_is_assumed
        self.pixel_aspect = reader.pixel_aspect
        self.live = reader.live
        self.rereadable = reader.rereadable
        self.frame_count = None
        if reader.duration:
            self.frame_count = max(1, round((min(reader.duration, self._end) - self._start) * self.rate))

        self._frames = self._read_frames()
        self._first_frame = next(self._frames, None)
        try:
            if self._first_frame is None:
                raise InputError(f"{self.name} has no frame that can be read{_describe_range(settings)}")
            image = self._first_frame.image
            if reader.ignores_fps:
                warn(f"fps is not used: {self.name} has its own timestamps")
        except BaseException:
            self.close()
            raise
        self.height, self.width = image.shape[:2]
        self.shape = image.shape
        self.dtype = image.dtype
        self.source_size = self._converter.source_size

    @property
    def stalled(self) -> bool:
        """Whether a camera is lost at present."""
        return self._reader.stalled

    @property
    def outage_reason(self) -> str:
        """Why a camera sends no video at present; otherwise empty."""
        return self._reader.outage_reason

    @property
    def dropped(self) -> int:
        """The number of a camera's frames that were skipped because the consumer was behind."""
        return self._reader.dropped

    def locate(self, time: float) -> tuple[str, float]:
        """Return the file that holds `time`, and the seconds within that file. `time` must have been reached."""
        return self._reader.locate(time)

    def reopen(self) -> Video:
        """Return a second `Video` of the same source and settings, which emits no warnings."""
        self._validate_rereadable()
        return Video(self._open_reader, self._settings, ignore_warning)

    def sample_frames(self, count: int) -> Generator[Frame]:
        """Yield at most `count` frames, evenly spaced from `start` to `end`, without affecting iteration.

        Where a video has at least `count` / 2 keyframes, only keyframes are decoded. `index` is then an estimate.
        """
        self._validate_rereadable()
        with closing(self._open_reader(ignore_warning)) as reader:
            for raw in reader.sample(count, self._start, self._end):
                yield LazyFrame(raw, self._converter)

    def _validate_rereadable(self) -> None:
        if not self.rereadable:
            raise SettingsError(f"{self.name} can be read only once; expected a recording")

    def _read_frames(self) -> Generator[Frame]:
        sizes: set[tuple[int, int]] = set()
        with closing(self._reader), closing(self._reader.read(self._start, self._end)) as raw_frames:
            for raw in self._select_range(raw_frames):
                size = get_upright_size(raw.image, raw.orientation)
                if not sizes:
                    self._converter = FrameConverter(self.name, self._settings.scale, raw.image, raw.orientation)
                    if raw.orientation.transpose:
                        self.pixel_aspect = 1 / self.pixel_aspect
                elif size not in sizes:
                    name, file_time = self.locate(raw.time)
                    self._warn(
                        f"{name}: the frame size changes to {size[0]}x{size[1]} at {format_timecode(file_time)}; "
                        f"such frames are scaled to {self.width}x{self.height}"
                    )
                sizes.add(size)
                yield LazyFrame(raw, self._converter)

    def _select_range(self, raw_frames: Iterator[RawFrame]) -> Iterator[RawFrame]:
        """The first frame also gets the packets since the last keyframe, which a clip needs for decoding."""
        skipped_packets: list[TimedPacket] = []
        for raw in raw_frames:
            if raw.time >= self._end - TIME_TOLERANCE:
                return
            if raw.time < self._start - TIME_TOLERANCE:
                for packet in raw.packets.items:
                    if packet.is_keyframe or len(skipped_packets) > _MAX_SKIPPED_PACKETS:
                        skipped_packets.clear()
                    skipped_packets.append(packet)
            elif skipped_packets:
                yield raw._replace(packets=raw.packets._replace(items=(*skipped_packets, *raw.packets.items)))
                skipped_packets.clear()
            else:
                yield raw

    def __iter__(self) -> Iterator[Frame]:
        return self

    def __next__(self) -> Frame:
        frame = self._first_frame or next(self._frames)
        self._first_frame = None
        return frame

    def interrupt(self) -> None:
        """End a wait for the next frame of a live source. May be called from any thread."""
        self._reader.interrupt()

    def close(self) -> None:
        self._first_frame = None
        self.interrupt()
        self._frames.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _describe_range(settings: SourceSettings) -> str:
    description = ""
    if settings.start:
        description += f" from {format_timecode(settings.start)} on"
    if settings.end:
        description += f" before {format_timecode(settings.end)}"
    return description
