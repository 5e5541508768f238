"""Writing an excerpt of a source from its own packets, or from images where those cannot be copied."""

import heapq
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from bgmix.errors import InputError, OutputError
from bgmix.files import write_atomically
from bgmix.video.audio import AudioTrack
from bgmix.video.opening import open_video
from bgmix.video.packets import StreamFormat, TimedPacket
from bgmix.video.source import ignore_warning
from bgmix.video.viewing import Viewer, convert_to_yuv420
from bgmix.video.writer import MUXERS, add_h264_stream, get_mp4_time_base, get_muxer_options, translate_write_errors

_CLIP_COMMENT = "bgmix event clip"
_MIN_REORDER_DEPTH = 2


def is_bgmix_clip(path: Path) -> bool:
    """Whether the file carries the tag of an event's clip."""
    try:
        with av.open(path, "r", "mp4", {"probesize": "32", "max_probe_packets": "0"}) as container:
            return container.metadata.get("comment") == _CLIP_COMMENT
    except av.FFmpegError, OSError, ValueError:
        return False


@dataclass(frozen=True)
class ClipSettings:
    size: tuple[int, int]
    """The width and height of the source's frames, after any scaling."""
    rate: float
    pixel_aspect: Fraction = Fraction(1)
    thread_count: int | None = None
    is_tagged: bool = True
    """Whether `is_bgmix_clip` recognizes the file."""


class ClipWriter:
    """The file is created in place at the first frame, and is playable up to its last second at any moment.

    A track holds one format. If the format changes, as it can between files, the remainder goes to further parts,
    which `close` joins by encoding them anew.
    """

    def __init__(self, path: Path, settings: ClipSettings) -> None:
        self._path = path
        self._settings = settings
        self._part: _Part | None = None
        self._part_paths: list[Path] = []
        self._part_start_time = 0.0

    def write_video(self, frame: TimedPacket | np.ndarray, time: float, audio_format: StreamFormat | None) -> None:
        """Add a packet, in decoding order from a keyframe on, or an image from `convert_to_yuv420`."""
        video_format = frame.stream_format if isinstance(frame, TimedPacket) else None
        is_keyframe = not isinstance(frame, TimedPacket) or frame.is_keyframe
        with translate_write_errors(str(self._path)):
            if is_keyframe and not (self._part and self._part.accepts(video_format, audio_format)):
                self._start_part(audio_format)
                self._part_start_time = time
            if self._part:
                self._part.write_video(frame, time - self._part_start_time)

    def write_audio(self, packet: TimedPacket, time: float) -> None:
        if self._part:
            with translate_write_errors(str(self._path)):
                self._part.write_audio(packet, time - self._part_start_time)

    def close(self) -> None:
        with translate_write_errors(str(self._path)), ExitStack() as stack:
            for path in self._part_paths[1:]:
                stack.callback(path.unlink, missing_ok=True)
            self._close_part()
            if len(self._part_paths) > 1:
                self._join_parts()

    def _start_part(self, audio_format: StreamFormat | None) -> None:
        self._close_part()
        path = self._path
        if self._part_paths:
            path = path.with_name(f".{path.stem[:100]}.part-{len(self._part_paths) + 1}{path.suffix}")
        self._part_paths.append(path)
        self._part = _Part(path, self._settings, audio_format)

    def _close_part(self) -> None:
        part = self._part
        self._part = None
        if part:
            part.close()

    def _join_parts(self) -> None:
        viewer = Viewer()
        try:
            audio_format = next(filter(None, map(_read_audio_format, self._part_paths)), None)
            with write_atomically(self._path) as temporary_path, ExitStack() as stack:
                joined = _Part(temporary_path, self._settings, audio_format, encodes_audio=True)
                stack.callback(joined.close)
                for frame in stack.enter_context(open_video(self._part_paths, on_warning=ignore_warning)):
                    joined.write_video(convert_to_yuv420(viewer(frame.image)), frame.time)
                    for packet in frame.packets.items:
                        if not packet.is_video:
                            joined.write_audio(packet, packet.time)
        except InputError as error:
            raise OutputError(f"cannot join the parts of {self._path}: {error}") from None


def _read_audio_format(path: Path) -> StreamFormat | None:
    with suppress(InputError), open_video(path, on_warning=ignore_warning) as video:
        return next(video).packets.audio_format
    return None


class _Part:
    """One container. Its streams are created at the first video frame."""

    def __init__(
        self, path: Path, settings: ClipSettings, audio_format: StreamFormat | None, encodes_audio: bool = False
    ) -> None:
        self._settings = settings
        self._audio_format = audio_format
        self._encodes_audio = encodes_audio
        self._rate = Fraction(settings.rate).limit_denominator(10_000)
        muxer = MUXERS[path.suffix.lower()]
        self._time_base = Fraction(1, 1000) if muxer == "matroska" else get_mp4_time_base(self._rate)
        self._frame_ticks = max(1, round(1 / (self._rate * self._time_base)))
        options = get_muxer_options(muxer, self._time_base) | {"max_interleave_delta": "1000000"}
        if muxer != "matroska":
            # The header waits for the first packets, in which raw AAC and H.264 supply their parameters.
            # With B-frames, FFmpeg's edit list can end too early and hide the last frames, so none is written.
            options["movflags"] += "+delay_moov+negative_cts_offsets"
            options["use_editlist"] = "0"
        self._container = av.open(f"file:{path}", "w", muxer, container_options=options)
        if settings.is_tagged:
            self._container.metadata["comment"] = _CLIP_COMMENT
        self._video_stream: av.VideoStream | None = None
        self._video_format: StreamFormat | None = None
        self._audio_track: AudioTrack | None = None
        self._decoding_times: list[int] = []
        self._previous_dts = -(2**31)

    def accepts(self, video_format: StreamFormat | None, audio_format: StreamFormat | None) -> bool:
        return video_format == self._video_format and audio_format in (None, self._audio_format)

    def write_video(self, frame: TimedPacket | np.ndarray, time: float) -> None:
        pts = round(time * self._time_base.denominator)
        if isinstance(frame, TimedPacket):
            self._copy_packet(frame, pts)
        else:
            self._encode_image(av.VideoFrame.from_numpy_buffer(frame, "yuv420p"), pts)

    def write_audio(self, packet: TimedPacket, time: float) -> None:
        if self._audio_track:
            self._audio_track.write(packet, time)

    def close(self) -> None:
        with self._container:
            if self._video_stream and not self._video_format:
                self._container.mux(self._video_stream.encode(None))
            if self._audio_track:
                self._audio_track.flush()

    def _copy_packet(self, timed: TimedPacket, pts: int) -> None:
        if self._video_stream is None:
            self._add_copied_stream(timed.stream_format)
        # Decoding times are the presentation times in sorted order, delayed by the depth of reordering.
        dts = max(heapq.heappushpop(self._decoding_times, pts), self._previous_dts + 1)
        self._previous_dts = dts
        packet = av.Packet(timed.packet)  # shares the data; overlapping clips need timestamps of their own
        packet.stream = self._video_stream
        packet.time_base = self._time_base
        packet.dts = dts
        packet.pts = max(pts, dts)
        packet.duration = self._frame_ticks
        packet.is_keyframe = timed.is_keyframe
        self._container.mux_one(packet)

    def _add_copied_stream(self, video_format: StreamFormat) -> None:
        stream = self._container.add_stream_from_template(video_format.template, opaque=True)
        assert isinstance(stream, av.VideoStream)
        stream.time_base = self._time_base
        context = stream.codec_context
        depth = context.reorder_depth and max(context.reorder_depth, _MIN_REORDER_DEPTH)
        if not context.width:  # the stream was opened before its first keyframe
            context.width, context.height = self._settings.size
            depth = _MIN_REORDER_DEPTH
        if video_format.codec == "hevc":
            context.codec_tag = "hvc1"  # Apple's players reject FFmpeg's default, hev1
        self._decoding_times = [index * self._frame_ticks for index in range(-depth, 0)]
        self._video_format = video_format
        self._set_video_stream(stream)

    def _encode_image(self, frame: av.VideoFrame, pts: int) -> None:
        settings = self._settings
        stream = self._video_stream or self._set_video_stream(
            add_h264_stream(
                self._container, frame, self._rate, self._time_base, settings.thread_count, settings.pixel_aspect
            )
        )
        frame.pts = self._previous_dts = max(pts, self._previous_dts + 1)
        frame.time_base = self._time_base
        for packet in stream.encode(frame):
            packet.duration = self._frame_ticks
            self._container.mux_one(packet)

    def _set_video_stream(self, stream: av.VideoStream) -> av.VideoStream:
        self._video_stream = stream
        if self._audio_format:
            self._audio_track = AudioTrack(self._container, self._audio_format, self._encodes_audio)
        return stream
