"""Video from a URL. FFmpeg's errors quote the URL with its password, so none of them leaves this module."""

import time
import zlib
from collections import OrderedDict, deque
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

import av

from bgmix.errors import InputError, Warn
from bgmix.settings.source import SourceSettings
from bgmix.urls import list_url_encodings, redact_url
from bgmix.video.container import LOW_LATENCY_OPTIONS, Demuxer, describe_error
from bgmix.video.file import FileReader
from bgmix.video.live import LiveReader
from bgmix.video.packets import PacketLog
from bgmix.video.prefetch import Prefetcher
from bgmix.video.reader import Reader
from bgmix.video.receiver import (
    MAX_TIMEOUT_SECONDS,
    AuthenticationError,
    Connection,
    ConnectionLostError,
    EncodedFrame,
    EndOfStreamError,
    Receiver,
)
from bgmix.video.tls import create_tls_context, diagnose_certificate, get_tls_options, uses_tls

_OPEN_TIMEOUT_SECONDS = 20.0
_OPTIONS = LOW_LATENCY_OPTIONS | {
    "rtsp_flags": "prefer_tcp",
    # Resumes an interrupted download where the server supports ranges.
    "reconnect": "1",
    "reconnect_delay_max": "4",
    # With persistent connections, a missing HLS segment fails an assertion in FFmpeg 9.1, which aborts the process.
    "http_persistent": "0",
    "http_multiple": "0",
}
_MAX_CONSECUTIVE_REFUSALS = 4
"""Of credentials that had been accepted. Cameras lock an account after five or more."""
_HLS_SEGMENT_SECONDS = 10.0
_HLS_HISTORY_LENGTH = 4000
_MAX_PENDING_AUDIO_PACKETS = 1000


def open_url(url: str, settings: SourceSettings, warn: Warn, thread_count: int | None) -> Reader:
    client = _Client(url, settings)
    open_time = time.monotonic()
    demuxer = client.open()
    is_recording = _is_recording(demuxer, client.is_http)
    prefetcher = None
    if is_recording is None:
        prefetcher = Prefetcher(demuxer)
        is_recording = not prefetcher.is_real_time(open_time) or (prefetcher.has_ended and demuxer.is_fully_read)
    if is_recording:
        return FileReader(demuxer, client.name, warn, thread_count, client.open, prefetcher=prefetcher, is_remote=True)

    is_hls = demuxer.format_name == "hls"
    history = _PacketHistory() if is_hls else None
    receiver = Receiver(
        _read_connection(demuxer, prefetcher, thread_count, history),
        lambda: _read_connection(client.connect(), None, thread_count, history),
        _HLS_SEGMENT_SECONDS if is_hls else 0.0,
    )
    reader = LiveReader(receiver, client.name, demuxer.rate, warn)
    reader.pixel_aspect = demuxer.pixel_aspect
    reader.ignores_fps = demuxer.ignores_fps
    return reader


def _is_recording(demuxer: Demuxer, is_http: bool) -> bool | None:
    """Decide from the container and the protocol. None if only the rate of arrival can tell."""
    if demuxer.format_name in ("rtsp", "hls"):
        return bool(demuxer.duration)
    if demuxer.format_name == "mpjpeg":
        return False
    if not is_http:
        return demuxer.size > 0
    if demuxer.duration and not demuxer.is_fragmented:
        return True
    return False if _is_placeholder_length(demuxer.size) else None


def _is_placeholder_length(size: int) -> bool:
    """Some cameras state a Content-Length such as 2147483647 or 999999999 for an endless stream."""
    return size >= 10**8 - 1 and any(n.bit_count() == 1 or len(str(n).rstrip("0")) == 1 for n in (size, size + 1))


class _Client:
    def __init__(self, url: str, settings: SourceSettings) -> None:
        self.name = redact_url(url)
        self.is_http = url.lower().startswith(("http:", "https:"))
        self._urls = list_url_encodings(url)
        self._settings = settings
        self._options = _OPTIONS | get_tls_options(self._urls[0], settings)
        self._has_connected = False
        self._refusal_count = 0

    def open(self) -> Demuxer:
        try:
            demuxer = self.connect()
            if self.is_http and demuxer.has_frame_index and not demuxer.can_reach_first_packet():
                # An MP4 with its index at the end, from a server without ranges: FFmpeg spools it to a temporary file.
                demuxer.close()
                self._urls = [f"cache:{self._urls[0]}"]
                self._options["read_ahead_limit"] = "-1"
                demuxer = self.connect()
        except ConnectionLostError as error:
            raise InputError(f"cannot open {self.name}: {error}") from None
        return demuxer

    def connect(self) -> Demuxer:
        for url in self._urls:
            try:
                demuxer = self._open_demuxer(url)
            except av.HTTPUnauthorizedError:
                self._refusal_count += 1
                failure = self._create_refusal_error(401)
                continue
            except av.HTTPForbiddenError:
                failure = self._create_refusal_error(403)
                continue
            except av.FFmpegError as error:
                failure = ConnectionLostError(self._describe_failure(error))
            except InputError as error:  # a camera that is starting up may offer only audio at first
                failure = ConnectionLostError(str(error).replace(self.name, "it", 1))
            else:
                self._urls = [url]
                self._has_connected = True
                self._refusal_count = 0
                return demuxer
            break
        raise failure  # outside the handlers, so that FFmpeg's error is not chained to it

    def _open_demuxer(self, url: str) -> Demuxer:
        timeout = (_OPEN_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS)
        open_demuxer = partial(Demuxer, url, self.name, self._settings.fps, timeout=timeout)
        try:
            return open_demuxer(self._options)
        except (av.InvalidDataError, av.EOFError, av.error.OSError) as error:
            if not self.is_http or not (uses_tls(url) or ".m3u" in url):
                raise
            first_error = error
        from bgmix.video.hls import HlsFetcher

        fetcher = HlsFetcher(create_tls_context(url, self._settings), MAX_TIMEOUT_SECONDS)
        with suppress(av.FFmpegError):
            return open_demuxer(self._options, io_open=fetcher, format="hls")
        raise first_error

    def _create_refusal_error(self, status: int) -> InputError:
        """A camera that is restarting or busy may refuse valid credentials for a while."""
        if self._has_connected and self._refusal_count < _MAX_CONSECUTIVE_REFUSALS:
            return ConnectionLostError(f"the server returned status {status}")
        error_type = AuthenticationError if status == 401 else InputError
        return error_type(f"{self.name} refused the user name or password (status {status})")

    def _describe_failure(self, error: av.FFmpegError) -> str:
        if isinstance(error, av.InvalidDataError) and self.name.lower().endswith(".mpd"):
            return "PyAV's FFmpeg cannot read DASH; use the source's HLS or RTSP address"
        if isinstance(error, av.error.OSError) and (reason := diagnose_certificate(self._urls[0], self._settings)):
            return reason
        return describe_error(error)


class _PacketHistory:
    """Recognizes packets that arrive twice: a new HLS connection starts some segments before the live edge."""

    def __init__(self) -> None:
        self.decoding_state: tuple[av.VideoCodecContext, PacketLog] | None = None
        """Of the connection that delivered the latest new packet."""
        self._fingerprints: OrderedDict[tuple[int | None, int], None] = OrderedDict()

    def contains(self, packet: av.Packet) -> bool:
        return (packet.pts, zlib.crc32(packet)) in self._fingerprints

    def add(self, packet: av.Packet) -> None:
        self._fingerprints[packet.pts, zlib.crc32(packet)] = None
        if len(self._fingerprints) > _HLS_HISTORY_LENGTH:
            self._fingerprints.popitem(last=False)


def _read_connection(
    demuxer: Demuxer, prefetcher: Prefetcher | None, thread_count: int | None, history: _PacketHistory | None
) -> Connection:
    context = demuxer.decoder_context
    context.thread_count = thread_count or 0
    packet_log = demuxer.create_packet_log()
    audio_packets: deque[av.Packet] = deque(maxlen=_MAX_PENDING_AUDIO_PACKETS)
    continues_previous = False
    with closing(prefetcher or demuxer) as source:
        for packet in source.read_packets():
            if packet.stream_index != demuxer.video_index:
                audio_packets.append(packet)
                yield None
                continue
            if history and history.contains(packet):
                # The previous connection's decoder carries on, so no frame is lost while waiting for a keyframe.
                context, packet_log = history.decoding_state or (context, packet_log)
                continues_previous = True
            else:
                decode = partial(_decode_packet, context, packet_log, packet, tuple(audio_packets))
                timestamp = demuxer.get_decoding_time(packet)
                yield EncodedFrame(decode, packet.is_keyframe or continues_previous, packet.size, timestamp, packet_log)
                continues_previous = False
                if history:  # only now is it certain that the receiver accepted the packet
                    history.add(packet)
                    history.decoding_state = (context, packet_log)
            audio_packets.clear()
    if demuxer.io_error:
        raise ConnectionLostError(demuxer.io_error)
    if prefetcher and demuxer.is_fully_read:  # a download that was no faster than real time
        raise EndOfStreamError


def _decode_packet(
    context: av.VideoCodecContext, packet_log: PacketLog, packet: av.Packet, audio_packets: Sequence[av.Packet]
) -> list[av.VideoFrame]:
    for audio_packet in audio_packets:
        packet_log.add_audio(audio_packet)
    packet_log.add_video(packet)
    return context.decode(packet)
