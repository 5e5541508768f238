"""A source's compressed packets, placed on the timeline of its decoded frames so that clips can copy them."""

import io
from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, Self

import av
from av.container import OutputContainer
from av.stream import Stream

COPYABLE_VIDEO_CODECS = ("h264", "hevc", "av1", "vp9", "mpeg4", "mpeg2video", "mpeg1video")
"""Those that players accept in MP4."""

_MAX_DECODER_DELAY = 48
"""Frames after which a packet is known to yield none: 16 for reordering, and the rest for decoding threads."""
_MAX_PENDING_PACKETS = 2000
_MAX_AUDIO_SKEW_SECONDS = 10.0


@dataclass(frozen=True)
class StreamFormat:
    """A stream's codec parameters. Packets of equal formats can share an MP4 track."""

    codec: str
    parameters: tuple[object, ...]
    extradata: bytes | None
    time_base: av.AVRational = field(compare=False)
    template: Stream = field(compare=False)
    """For `add_stream_from_template`. Unlike the source's stream, it outlives the source's container."""
    owner: OutputContainer = field(compare=False)

    @classmethod
    def from_stream(cls, stream: av.VideoStream | av.AudioStream) -> Self | None:
        """Return None if the stream's parameters are incomplete, or no container can hold its codec."""
        parameters: tuple[object, ...]
        if isinstance(stream, av.VideoStream):
            context = stream.codec_context
            parameters = (context.width, context.height, context.coded_side_data.get("display_matrix"))
        else:
            parameters = (stream.codec_context.sample_rate, stream.codec_context.layout.name)
            if not stream.codec_context.sample_rate:
                return None
        for muxer in ("mp4", "nut", "wav"):
            owner = av.open(io.BytesIO(), "w", muxer)
            try:
                template = owner.add_stream_from_template(stream, opaque=True)
            except ValueError:
                continue
            codec = stream.codec_context.codec.canonical_name
            return cls(codec, parameters, stream.codec_context.extradata, stream.time_base, template, owner)
        return None


@dataclass(slots=True)
class TimedPacket:
    packet: av.Packet
    stream_format: StreamFormat
    is_video: bool
    is_keyframe: bool
    """Always False for audio."""
    time: float
    """The presentation time, on the timeline of `Frame.time`."""


class PacketBatch(NamedTuple):
    """The packets that were completed between one frame and the next."""

    items: tuple[TimedPacket, ...] = ()
    covers_video: bool = False
    """Whether the video's packets are included. If not, a clip has to encode the frame's image."""
    audio_format: StreamFormat | None = None


NO_PACKETS = PacketBatch()


@dataclass(slots=True)
class _PendingPacket:
    packet: av.Packet
    is_video: bool
    pts: int | None
    expiry_frame_count: int = 0
    time: float | None = None


class PacketLog:
    """Holds each packet until the time of its frame is known, and releases packets in decoding order.

    Taking times from the frames makes clips agree with events for every source, whatever its timestamps were.
    The packets of a stream without a format are not released.
    """

    def __init__(self, video_format: StreamFormat | None, audio_format: StreamFormat | None, has_pts: bool) -> None:
        self._video_format = video_format
        self._audio_format = audio_format
        self._has_pts = has_pts
        self._pending: deque[_PendingPacket] = deque(maxlen=_MAX_PENDING_PACKETS)
        self._frame_count = 0
        self._offset = 0.0
        """Seconds from a timestamp to the timeline."""
        self._video_time = 0.0
        self._time_base = 0.0

    def add_video(self, packet: av.Packet) -> None:
        if self._video_format or self._audio_format:
            self._time_base = self._time_base or float(packet.time_base)
            delay = 0 if packet.is_discard else _MAX_DECODER_DELAY
            self._pending.append(_PendingPacket(packet, True, packet.pts, self._frame_count + delay))

    def add_audio(self, packet: av.Packet) -> None:
        if self._audio_format and packet.pts is not None:
            self._pending.append(_PendingPacket(packet, False, packet.pts))

    def release(self, pts: int | None, time: float, is_last: bool = False) -> PacketBatch:
        """Record the `time` of the frame with this `pts`, and return the packets that are now complete."""
        if not self._frame_count:
            self._offset = time - (pts or 0) * self._time_base
            self._video_time = time
        self._frame_count += 1
        for index, entry in enumerate(self._pending):
            if entry.pts == pts and entry.is_video and entry.time is None:
                entry.time = time
                if entry.packet.is_keyframe:  # every earlier packet has yielded its frame by now, or never will
                    for earlier in islice(self._pending, index):
                        earlier.expiry_frame_count = 0
                break
        released = []
        while self._pending and (is_last or self._is_complete(self._pending[0], pts)):
            entry = self._pending.popleft()
            packet = entry.packet
            if entry.is_video:
                self._video_time = self._get_video_time(entry)
                if self._video_format:
                    released.append(TimedPacket(packet, self._video_format, True, packet.is_keyframe, self._video_time))
            elif self._audio_format:
                audio_time = (entry.pts or 0) * float(packet.time_base) + self._offset
                if abs(audio_time - self._video_time) < _MAX_AUDIO_SKEW_SECONDS:
                    released.append(TimedPacket(packet, self._audio_format, False, False, audio_time))
        return PacketBatch(tuple(released), self._video_format is not None, self._audio_format)

    def _is_complete(self, entry: _PendingPacket, frame_pts: int | None) -> bool:
        """A packet may yield no frame of its own: a second field, or a corrupt one."""
        if entry.time is not None or entry.pts is None or self._frame_count > entry.expiry_frame_count:
            return True
        return self._has_pts and frame_pts is not None and 0 < (frame_pts - entry.pts) * self._time_base < 1

    def _get_video_time(self, entry: _PendingPacket) -> float:
        if entry.time is None:
            if entry.pts is None or not self._has_pts:
                return self._video_time + 0.001
            return entry.pts * self._time_base + self._offset
        if entry.pts is not None:
            offset = entry.time - entry.pts * self._time_base
            if abs(offset - self._offset) > 0.5:  # smaller changes are jitter, which would make the audio stutter
                self._offset = offset
        return entry.time
