"""Writing videos that keep their frames' times, and that still open if the process is killed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Stream
from av.video.reformatter import ColorRange, Colorspace

from bgmix.errors import OutputError, SettingsError
from bgmix.video.png import encode_png

if TYPE_CHECKING:
    from bgmix.video.viewing import Viewer

type Content = Literal["view", "gray", "binary"]

MUXERS = {".mkv": "matroska", ".mp4": "mp4", ".mov": "mov", ".avi": "avi"}
VIDEO_SUFFIXES = tuple(MUXERS)
CLIP_SUFFIXES = (".mp4", ".mov", ".mkv")
"""For copied packets, whose presentation times AVI cannot store."""

_KEYFRAME_INTERVAL = 50
# No look-ahead: frames that the encoder holds back would be lost with the process.
_H264_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "g": str(_KEYFRAME_INTERVAL)}
_LOSSY_OPTIONS = _H264_OPTIONS | {"coder": "cabac", "deblock": "0:0", "crf": "23"}
_LOSSLESS_OPTIONS = _H264_OPTIONS | {"qp": "0"}
_MAX_MP4_GAP_TICKS = 2**31 - 2**16
_MAX_AVI_GAP_TICKS = 50_000


def validate_video_path(path: Path, suffixes: tuple[str, ...] = VIDEO_SUFFIXES) -> None:
    if path.suffix.lower() not in suffixes:
        raise SettingsError(f"cannot write a video named {path}: end the name in {', '.join(suffixes)}")


def get_mp4_time_base(rate: Fraction) -> Fraction:
    """About a millisecond. A frame's duration has 31 bits, which at the customary 90 kHz overflow in 6.6 hours."""
    if rate.denominator == 1:
        return Fraction(1, rate.numerator * ceil(1000 / rate))
    return Fraction(1, 1000)


def get_muxer_options(muxer: str, time_base: Fraction) -> dict[str, str]:
    """Return options with which a file is readable, up to its last half second, while it is being written."""
    options = {"flush_packets": "1"}
    if muxer == "matroska":
        options["cluster_time_limit"] = "500"
    elif muxer in ("mp4", "mov"):
        options["movflags"] = "hybrid_fragmented"  # becomes an ordinary MP4 when it is closed
        options["frag_duration"] = "500000"
        options["video_track_timescale"] = str(time_base.denominator)
    return options


def add_h264_stream(
    container: OutputContainer,
    first_frame: av.VideoFrame,
    rate: Fraction,
    time_base: Fraction,
    thread_count: int | None,
    pixel_aspect: Fraction,
) -> av.VideoStream:
    """Add an encoder for frames like `first_frame`: lossless for gray, and for viewing for yuv420p."""
    is_lossless = first_frame.format.name == "gray"
    stream = container.add_stream("libx264", rate, _LOSSLESS_OPTIONS if is_lossless else _LOSSY_OPTIONS)
    assert isinstance(stream, av.VideoStream)
    context = stream.codec_context
    context.width = first_frame.width
    context.height = first_frame.height
    context.pix_fmt = first_frame.format.name
    context.thread_count = thread_count or 0
    stream.time_base = context.time_base = time_base
    if is_lossless:
        context.color_range = ColorRange.JPEG
    else:
        context.color_range = ColorRange.MPEG
        context.colorspace = Colorspace.ITU601
        context.sample_aspect_ratio = pixel_aspect
    return stream


@contextmanager
def translate_write_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise OutputError(f"cannot write {name}: {error.strerror}") from None


class VideoWriter:
    """A video file, created in place at the first `write`. Every frame must have the size of the first.

    `content` is "view" (H.264 from gray or BGR frames of any depth), "gray" (lossless, from uint8 HxW), or "binary"
    (lossless at one bit per pixel, from uint8 HxW of 0 and 255). `name` replaces the path in error messages.
    `pixel_aspect` is a pixel's displayed width over its height.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        rate: float = 25,
        content: Content = "view",
        *,
        threads: int | None = None,
        name: str | None = None,
        pixel_aspect: Fraction = Fraction(1),
    ) -> None:
        self.frame_count = 0
        self._path = Path(path)
        validate_video_path(self._path)
        self._name = name or os.fspath(path)
        self._muxer = MUXERS[self._path.suffix.lower()]
        self._content = content
        self._uses_png = content != "view" and self._muxer != "mp4"  # few players accept PNG in MP4
        self._rate = Fraction(rate).limit_denominator(10_000)
        self._thread_count = threads
        self._pixel_aspect = pixel_aspect
        time_bases = {"avi": 1 / self._rate, "matroska": Fraction(1, 1000)}
        self._time_base = time_bases.get(self._muxer, get_mp4_time_base(self._rate))
        self._ticks_per_second = float(1 / self._time_base)
        self._frame_ticks = max(1, round(self._ticks_per_second / rate))
        self._container: OutputContainer | None = None
        self._stream: Stream
        self._viewer: Viewer | None = None
        self._previous_pts = -1
        self._omitted_ticks = 0

    def write(self, image: np.ndarray, time: float | None = None) -> None:
        """Add a frame at `time` seconds, or by default at the constant rate."""
        if time is None:
            time = self.frame_count / float(self._rate)
        with self._closing_on_error():
            frame = None if self._uses_png else self._convert_frame(image)
            if self._container is None:
                self._open(image, frame)
            pts = self._bridge_gap(max(round(time * self._ticks_per_second), self._previous_pts + 1))
            if frame is None:
                self._write_png(image, pts)
            else:
                frame.pts = pts
                frame.time_base = self._time_base
                self._encode(frame)
        self.frame_count += 1

    def close(self) -> None:
        if self._container:
            with self._closing_on_error():
                if not self._uses_png:
                    self._encode(None)
                self._container.close()
            self._container = None

    def _convert_frame(self, image: np.ndarray) -> av.VideoFrame:
        if self._content != "view":
            return av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), "gray")
        from bgmix.video.viewing import Viewer, convert_to_yuv420  # masks alone need no OpenCV

        self._viewer = self._viewer or Viewer()
        return av.VideoFrame.from_numpy_buffer(convert_to_yuv420(self._viewer(image)), "yuv420p")

    def _open(self, image: np.ndarray, frame: av.VideoFrame | None) -> None:
        muxer = self._muxer
        options = get_muxer_options(muxer, self._time_base)
        if muxer == "matroska" and self._uses_png:
            # FFmpeg puts PNG in Matroska, but PyAV offers only a format's native codecs unless the muxer is wrapped.
            self._path.open("wb").close()  # the wrapper opens the file later, in its own thread
            inner_options = ":".join(f"{key}={value}" for key, value in options.items())
            options = {"fifo_format": muxer, "format_opts": inner_options, "queue_size": "8"}
            muxer = "fifo"
        self._container = container = av.open(f"file:{self._path}", "w", muxer, container_options=options)
        if frame is not None:
            self._stream = add_h264_stream(
                container, frame, self._rate, self._time_base, self._thread_count, self._pixel_aspect
            )
            return
        # This encoder only supplies the stream's parameters; `encode_png` produces the packets.
        self._stream = stream = container.add_stream("png", self._rate)
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.height, context.width = image.shape
        context.pix_fmt = "monob" if self._content == "binary" else "gray"
        context.color_range = ColorRange.JPEG
        context.thread_count = 1
        stream.time_base = context.time_base = self._time_base

    def _bridge_gap(self, pts: int) -> int:
        """Return the timestamp to write, after working around the container's limit on the gap between frames."""
        if self._muxer == "avi":  # a gap is stored as empty chunks, of which FFmpeg adds at most 60,000 at once
            for filler_pts in range(self._previous_pts + _MAX_AVI_GAP_TICKS, pts, _MAX_AVI_GAP_TICKS):
                self._mux(av.Packet(0), filler_pts)
        elif self._muxer != "matroska":  # a gap of more than about 24 days is shortened to that
            self._omitted_ticks += max(0, pts - self._previous_pts - _MAX_MP4_GAP_TICKS)
        self._previous_pts = pts
        return pts - self._omitted_ticks

    def _write_png(self, mask: np.ndarray, pts: int) -> None:
        packet = av.Packet(encode_png(mask, bit_depth=1 if self._content == "binary" else 8))
        # Matroska keeps the position of every keyframe in memory until the file is closed.
        packet.is_keyframe = self._muxer != "matroska" or self.frame_count % _KEYFRAME_INTERVAL == 0
        self._mux(packet, pts)

    def _mux(self, packet: av.Packet, pts: int) -> None:
        assert self._container
        packet.stream = self._stream
        packet.time_base = self._time_base
        packet.pts = packet.dts = pts
        packet.duration = self._frame_ticks
        self._container.mux_one(packet)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        assert self._container and isinstance(self._stream, av.VideoStream)
        for packet in self._stream.encode(frame):
            packet.duration = self._frame_ticks
            self._container.mux_one(packet)

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            with translate_write_errors(self._name):
                yield
        except OutputError:
            if self._container:
                with suppress(av.FFmpegError, OSError):
                    self._container.close()
            self._container = None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
