"""Opening a container, choosing its streams, and reading its packets with continuous timestamps."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import islice
from typing import Any

import av
from av.container import InputContainer
from av.stream import Discard, Disposition

from bgmix.errors import InputError
from bgmix.settings.model import MAX_PIXELS
from bgmix.video.conversion import validate_frame_size
from bgmix.video.packets import COPYABLE_VIDEO_CODECS, PacketLog, StreamFormat
from bgmix.video.reader import DEFAULT_RATE, MAX_RATE

LOW_LATENCY_OPTIONS = {"fpsprobesize": "0", "analyzeduration": "1000000", "formatprobesize": "65536"}
"""For live sources: by default FFmpeg analyzes several seconds of a stream before it returns the first packet."""

_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would render the text as a video
_PIXEL_LIMIT_OPTIONS = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 16)}  # decoders count their padding too
_MAX_CONSECUTIVE_ERRORS = 100
# The thresholds at which the ffmpeg program repairs a discontinuity in MPEG-TS and similar formats.
_MAX_FORWARD_JUMP_SECONDS = 10.0
_MAX_BACKWARD_JUMP_SECONDS = 0.1


class Demuxer:
    """The packets of a container's first video stream that is not cover art, and of its first audio stream.

    The constructor raises `av.FFmpegError`, which quotes `address`; callers translate it.
    """

    def __init__(self, address: str, name: str, fps: float | None, options: dict[str, str], **keywords: Any) -> None:
        self._container: InputContainer = av.open(address, "r", options=_PIXEL_LIMIT_OPTIONS | options, **keywords)
        try:
            self._stream = stream = _select_video_stream(self._container, name)
        except InputError:
            self._container.close()
            raise
        self.decoder_context = stream.codec_context
        """Remains usable after `close`."""
        self.decoder_context.options = dict(_PIXEL_LIMIT_OPTIONS)
        self.format_name = self._container.format.name
        is_playlist = self.format_name in ("hls", "concat")
        self.size = 0 if is_playlist else max(0, self._container.size or 0)
        """Of the media, in bytes; 0 if unknown."""
        self.time_base = float(stream.time_base)
        self.start_time = (stream.start_time or 0) * self.time_base
        aspect = stream.sample_aspect_ratio
        self.pixel_aspect = Fraction(aspect.numerator, aspect.denominator) if aspect else Fraction(1)
        self.has_timestamps = _has_timestamps(self._container.format)
        stated_rate = _get_stated_rate(stream, self.has_timestamps, fps)
        self.rate = stated_rate or DEFAULT_RATE
        self.ignores_fps = fps is not None and self.has_timestamps
        self.rate_is_assumed = stated_rate is None and not self.has_timestamps
        # AVI stores no presentation timestamps, and FFmpeg cannot reconstruct them for these codecs.
        is_avi_h26x = self.format_name == "avi" and self.decoder_context.name in ("h264", "hevc")
        self.has_pts = self.has_timestamps and not is_avi_h26x
        """If not, each packet's `pts` is an identifier that increases in decoding order."""
        self.duration = self._get_stated_duration()
        self.has_video_duration = bool(stream.duration or "DURATION" in stream.metadata)
        """If not, `duration` covers the audio too."""
        self.is_fragmented = "mp4" in self.format_name and not stream.frames
        self.allows_discontinuities = bool(self._container.format.flags & av.format.Flags.ts_discont.value)

        self.video_index = stream.index
        audio_stream = next((audio for audio in self._container.streams.audio if audio.codec_context), None)
        self._audio_index = audio_stream.index if audio_stream else None
        for other in self._container.streams:
            if other.index not in (self.video_index, self._audio_index):
                other.discard = Discard.all
        is_copyable = self.decoder_context.codec.canonical_name in COPYABLE_VIDEO_CODECS
        self._video_format = StreamFormat.from_stream(stream) if is_copyable else None
        self._audio_format = StreamFormat.from_stream(audio_stream) if audio_stream else None

        self.on_corruption: Callable[[], None] = lambda: None
        self.io_error = ""
        """Why reading stopped early, without the address; empty at a normal end."""
        self.has_discontinuity = False
        self._byte_position = 0
        self._packet_count = 0
        self._timestamp_offset = 0
        self._previous_dts: int | None = None
        self._previous_duration = 0
        self._peeked_packets: list[av.Packet] = []

    @property
    def is_fully_read(self) -> bool:
        """Whether the packets so far reach the end of a container of known size, give or take a trailer."""
        return bool(self.size) and not self.io_error and self._byte_position >= 0.95 * self.size - 16384

    def create_packet_log(self) -> PacketLog:
        return PacketLog(self._video_format, self._audio_format, self.has_pts)

    def get_decoding_time(self, packet: av.Packet) -> float | None:
        timestamp = packet.pts if packet.dts is None else packet.dts
        if timestamp is None or not self.has_timestamps:
            return None
        return timestamp * self.time_base

    def read_packets(self) -> Iterator[av.Packet]:
        """Yield video and audio packets from the current position, skipping what cannot be parsed."""
        while self._peeked_packets:
            yield self._peeked_packets.pop(0)
        error_count = 0
        while error_count < _MAX_CONSECUTIVE_ERRORS:
            try:
                for packet in self._container.demux():
                    if not packet.size:
                        continue
                    error_count = 0
                    if packet.pos is not None:
                        self._byte_position = packet.pos + packet.size
                    if packet.stream_index == self.video_index:
                        self._repair_timestamps(packet)
                        yield packet
                    elif packet.stream_index == self._audio_index:
                        if self._timestamp_offset:
                            offset = self._timestamp_offset * self.time_base / float(packet.time_base)
                            _shift_timestamps(packet, round(offset))
                        yield packet
                return
            except av.InvalidDataError:
                self.on_corruption()
                error_count += 1
            except av.FFmpegError as error:
                self.io_error = describe_error(error)
                return

    def _repair_timestamps(self, packet: av.Packet) -> None:
        if not self.has_pts:
            packet.pts = packet.dts if self.has_timestamps else self._packet_count
            self._packet_count += 1
        elif self.allows_discontinuities and (dts := packet.dts) is not None:
            if self._previous_dts is not None:
                step = (dts - self._previous_dts) * self.time_base
                if self.format_name == "hls" and step > 0.5 + 2 / self.rate:  # FFmpeg skips a missing segment
                    self.on_corruption()
                if not -_MAX_BACKWARD_JUMP_SECONDS <= step <= _MAX_FORWARD_JUMP_SECONDS + 1 / self.rate:
                    self._timestamp_offset += self._previous_dts + self._previous_duration - dts
                    self.has_discontinuity = True
            self._previous_dts = dts
            self._previous_duration = packet.duration or round(1 / (self.rate * self.time_base))
            if self._timestamp_offset:
                _shift_timestamps(packet, self._timestamp_offset)

    def seek(self, timestamp: float) -> bool:
        """Move to a keyframe at or before `timestamp` seconds. Return whether that succeeded."""
        self._peeked_packets.clear()
        try:
            self._container.seek(round(timestamp / self.time_base), stream=self._stream)
        except av.FFmpegError:
            return False
        return True

    @property
    def has_frame_index(self) -> bool:
        """Whether the container lists every frame, so that `count_packets_before` works after a seek."""
        return self.format_name == "avi" or ("mp4" in self.format_name and not self.is_fragmented)

    def seek_forward(self, timestamp: float, packet_count: int) -> bool:
        """Move to a keyframe that is presented before `timestamp`, unless it is among the first `packet_count`."""
        entries = self._stream.index_entries
        index = entries.search_timestamp(int(timestamp / self.time_base))
        if index > 0:  # the index holds decoding times, so this keyframe may be presented too late
            index = entries.search_timestamp(entries[index].timestamp - 1)
        return index > packet_count and self.seek(entries[index].timestamp * self.time_base)

    def can_reach_first_packet(self) -> bool:
        """False for an MP4 whose index follows its data, on a connection that cannot seek back."""
        packets = []
        for packet in self.read_packets():
            packets.append(packet)
            if packet.stream_index == self.video_index:
                self._peeked_packets = packets
                return self.count_packets_before(packet) == 0
        return False

    def count_packets_before(self, packet: av.Packet) -> int:
        entries = self._stream.index_entries
        index = bisect_right(entries, packet.pos or 0, key=lambda entry: entry.pos) - 1
        return sum(not entry.is_discard for entry in islice(entries, index))

    def close(self) -> None:
        self._container.close()

    def _get_stated_duration(self) -> float | None:
        container = self._container
        stream = self._stream
        if not self.has_timestamps or container.duration_estimation_method == "bitrate":
            return None
        if self.format_name == "avi":  # FFmpeg shortens the duration of a truncated AVI, but not its frame count
            return stream.frames * self.time_base or None
        if stream.duration:
            return stream.duration * self.time_base
        if not container.duration:
            return None
        try:  # Matroska states a stream's duration in a tag
            hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "").split(":"))
        except ValueError:
            return container.duration / av.time_base - self.start_time
        return 3600 * hours + 60 * minutes + seconds - self.start_time


def describe_error(error: av.FFmpegError) -> str:
    """Return the cause without the address, which may hold a password."""
    if isinstance(error, av.ExitError):
        return "the connection timed out"
    if isinstance(error, av.InvalidDataError):
        return "it sends no video"
    return str(error.strerror)


def _shift_timestamps(packet: av.Packet, offset: int) -> None:
    if packet.pts is not None:
        packet.pts += offset
    if packet.dts is not None:
        packet.dts += offset


def _select_video_stream(container: InputContainer, name: str) -> av.VideoStream:
    if container.format.name in _TEXT_FORMATS:
        raise InputError(f"{name} is text, not a video")
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        raise InputError(f"{name} has no video stream")
    context = streams[0].codec_context
    if context is None:
        raise InputError(f"{name} uses a codec that FFmpeg cannot decode")
    validate_frame_size(name, context.width, context.height)
    return streams[0]


def _has_timestamps(container_format: av.ContainerFormat) -> bool:
    """Raw streams and sequences of JPEG images have none, although FFmpeg generates some for them."""
    if container_format.flags & av.format.Flags.no_timestamps.value:
        return False
    name = container_format.name
    return name not in ("mpjpeg", "image2", "image2pipe") and not name.endswith("_pipe")


def _get_stated_rate(stream: av.VideoStream, has_timestamps: bool, fps: float | None) -> float | None:
    if has_timestamps:
        rates = [stream.average_rate, stream.codec_context.framerate, stream.guessed_rate]
    elif fps:
        return fps
    elif stream.codec_context.name == "mjpeg":
        return None
    else:
        rates = [stream.codec_context.framerate]
    return next((float(rate) for rate in rates if rate and float(rate) <= MAX_RATE), None)
