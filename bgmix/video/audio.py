"""The audio track of a clip: copied where players accept the codec, and converted to AAC otherwise."""

import io
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer

from bgmix.video.packets import StreamFormat, TimedPacket

_COPYABLE_CODECS = ("aac", "mp3", "mp2", "ac3", "eac3", "opus", "flac", "alac")
_AAC_RATE = 48_000
_MAX_DRIFT_SECONDS = 0.1
_MAX_SILENCE_SECONDS = 10


class AudioTrack:
    """With `always_encodes`, it accepts packets of any format; otherwise only those of `stream_format`."""

    def __init__(self, container: OutputContainer, stream_format: StreamFormat, always_encodes: bool) -> None:
        self._container = container
        self._format = stream_format
        self._encodes = always_encodes or stream_format.codec not in _COPYABLE_CODECS
        self._filter: av.BitStreamFilterContext | None = None
        template = stream_format.template
        assert isinstance(template, av.AudioStream)
        if self._encodes:
            layout = "mono" if template.codec_context.channels == 1 else "stereo"
            self._stream = container.add_stream("aac", _AAC_RATE, {"aac_coder": "fast"}, layout=layout)
        else:
            self._stream = container.add_stream_from_template(template, opaque=True)
            if stream_format.codec == "aac" and not stream_format.extradata:  # as MPEG-TS carries it
                self._filter = av.BitStreamFilterContext("aac_adtstoasc", template)
        self._rate = self._stream.codec_context.sample_rate
        self._time_base = self._stream.time_base = Fraction(1, self._rate)
        self._next_pts = 0
        self._converter: _SampleConverter | None = None

    def write(self, timed: TimedPacket, time: float) -> None:
        pts = round(time * self._rate)
        if self._encodes:
            self._encode(timed, pts)
        elif pts >= self._next_pts and timed.stream_format == self._format:
            self._copy(timed.packet, pts)

    def flush(self) -> None:
        if self._encodes:
            self._container.mux(self._stream.encode(None))

    def _copy(self, source: av.Packet, pts: int) -> None:
        try:
            packets = self._filter.filter(av.Packet(source)) if self._filter else [av.Packet(source)]
        except av.FFmpegError:  # corrupt audio must not cost the clip
            return
        for packet in packets:
            packet.stream = self._stream
            packet.time_base = self._time_base
            # Without an edit list a track starts at 0, so the first packet absorbs any initial delay.
            packet.pts = packet.dts = pts if self._next_pts else 0
            packet.duration = round((source.duration or 0) * float(source.time_base) * self._rate)
            packet.is_keyframe = True
            self._next_pts = pts + max(1, packet.duration // 2)  # consecutive files overlap by their padding
            self._container.mux_one(packet)

    def _encode(self, timed: TimedPacket, pts: int) -> None:
        if self._converter is None or self._converter.stream_format != timed.stream_format:
            self._converter = _SampleConverter(timed.stream_format, self._stream.codec_context.layout)
        frames, skipped_seconds = self._converter.convert(timed.packet)
        pts += round(skipped_seconds * self._rate)
        drift_seconds = (pts - self._next_pts) / self._rate
        if drift_seconds < -_MAX_DRIFT_SECONDS:
            return
        if drift_seconds > _MAX_SILENCE_SECONDS and self._next_pts:
            self._next_pts = pts
        elif frames and drift_seconds > (_MAX_DRIFT_SECONDS if self._next_pts else 0):
            frames.insert(0, self._create_silence(min(pts - self._next_pts, _MAX_SILENCE_SECONDS * self._rate)))
        for frame in frames:
            frame.pts = self._next_pts
            frame.time_base = self._time_base
            self._next_pts += frame.samples
            self._container.mux(self._stream.encode(frame))

    def _create_silence(self, sample_count: int) -> av.AudioFrame:
        layout = self._stream.codec_context.layout
        frame = av.AudioFrame.from_ndarray(np.zeros((layout.nb_channels, sample_count), np.float32), "fltp", layout)
        frame.sample_rate = self._rate
        return frame


class _SampleConverter:
    def __init__(self, stream_format: StreamFormat, layout: av.AudioLayout) -> None:
        self.stream_format = stream_format
        # Only a stream made from a template gives a new decoder all of the source's parameters.
        self._owner = av.open(io.BytesIO(), "w", stream_format.owner.format.name)
        stream = self._owner.add_stream_from_template(stream_format.template, opaque=True)
        assert isinstance(stream, av.AudioStream)
        self._decoder = stream.codec_context
        self._decoder.pkt_timebase = stream_format.time_base
        self._resampler = av.AudioResampler("fltp", layout, _AAC_RATE)

    def convert(self, packet: av.Packet) -> tuple[list[av.AudioFrame], float]:
        """Return the samples, and how many seconds after the packet they begin: a decoder may skip its first ones."""
        try:
            decoded = self._decoder.decode(packet)
            ticks = decoded[0].pts - (packet.pts or 0) if decoded and decoded[0].pts is not None else 0
            frames = [output for frame in decoded for output in self._resampler.resample(frame)]
        except av.FFmpegError, ValueError:
            return [], 0.0
        return frames, ticks * float(packet.time_base)
