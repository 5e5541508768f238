"""Recorded video: every frame that can be recovered, with its true index and time."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain
from math import floor

import av

from bgmix.errors import InputError, Warn
from bgmix.formatting import format_count, format_timecode
from bgmix.settings.model import MAX_PIXELS
from bgmix.video.container import Demuxer
from bgmix.video.conversion import Orientation
from bgmix.video.decoder import Decoder, Packets
from bgmix.video.keyframes import decode_keyframes, select_keyframes
from bgmix.video.prefetch import Prefetcher
from bgmix.video.reader import TIME_TOLERANCE, RawFrame, Reader

_MAX_BUFFERED_BYTES = 64 << 20
_MIN_SKIP_SECONDS = 1.0
_REORDER_WINDOW = 64
"""Packets within which the decoder's input and output order can differ."""


class FileReader(Reader):
    """A file, a download or a pipe. No frame is dropped.

    `reopen` opens the same source again, and is None for a pipe. `prefetcher` supplies the packets if it has
    already read some from `demuxer`.
    """

    def __init__(
        self,
        demuxer: Demuxer,
        name: str,
        warn: Warn,
        thread_count: int | None,
        reopen: Callable[[], Demuxer] | None,
        *,
        prefetcher: Prefetcher | None = None,
        is_remote: bool = False,
    ) -> None:
        self.name = name
        self.rate = demuxer.rate
        self.rate_is_assumed = demuxer.rate_is_assumed
        self.ignores_fps = demuxer.ignores_fps
        self.pixel_aspect = demuxer.pixel_aspect
        self.live = reopen is None
        self.rereadable = reopen is not None
        self.duration = None if prefetcher else demuxer.duration
        self._demuxer = demuxer
        self._warn = warn
        self._reopen = reopen
        self._prefetcher = prefetcher
        self._is_remote = is_remote
        is_local_file = self.rereadable and not is_remote
        self._decoder = Decoder(demuxer.decoder_context, thread_count, self._create_context if is_local_file else None)
        self._packet_log = demuxer.create_packet_log()
        self._packets = prefetcher.read_packets() if prefetcher else demuxer.read_packets()
        demuxer.on_corruption = self._record_corruption

        self._packet_count = 0
        self._recent_pts: deque[int] = deque(maxlen=_REORDER_WINDOW)
        self._last_audio_packet: av.Packet | None = None
        self._start = 0.0
        self._time = 0.0
        self._step = 1 / self.rate
        self._corruption_count = 0
        self._first_corruption_time = 0.0

    def read(self, start: float, end: float) -> Generator[RawFrame]:
        self._start = start
        frames = self._decode()
        frame = next(frames, None)
        if frame is None:
            self._validate_download()
            message = f"{self.name} has no frame that can be decoded"
            if not self._demuxer.decoder_context.width:
                message += f": it is damaged, or above the limit of {MAX_PIXELS:,} pixels"
            raise InputError(message)
        orientation = Orientation.from_frame(frame)
        index = 0
        if start > _MIN_SKIP_SECONDS and self._can_skip(frame):
            origin = self._get_timestamp(frame) or 0.0
            leading_count = self._count_packets_before(frame)
            if self._skip_packets(frame, start):
                frames = self._decode()
                frame = next(frames, None)
                if frame is None:
                    raise InputError(f"{self.name} has no frame that can be decoded from {format_timecode(start)} on")
                index = self._count_packets_before(frame) - leading_count
                timestamp = self._get_timestamp(frame)
                self._time = index / self.rate if timestamp is None else timestamp - origin
        try:
            yield from self._assign_times(frame, frames, index, orientation)
            self._validate_download()
            self._check_truncation()
        finally:
            if self._corruption_count:
                self._warn(
                    f"{self.name} is damaged ({format_count(self._corruption_count, 'error')}, the first near "
                    f"{format_timecode(self._first_corruption_time)}); every recoverable frame was used"
                )

    def sample(self, count: int, start: float, end: float) -> Generator[RawFrame]:
        assert self._reopen
        with closing(self._reopen()) as demuxer:
            keyframe_times, end = select_keyframes(demuxer, count, start, end, self._is_remote)
        if 2 * len(keyframe_times) >= count:
            with closing(self._reopen()) as demuxer:
                yield from decode_keyframes(demuxer, keyframe_times, self._is_remote)
            return
        previous_interval = -1
        for raw in self.read(start, end):
            interval = floor((raw.time + TIME_TOLERANCE - start) / max(end - start, TIME_TOLERANCE) * count)
            if interval >= count:
                return
            if interval > previous_interval:
                previous_interval = interval
                yield raw

    def interrupt(self) -> None:
        if self._prefetcher:
            self._prefetcher.close()

    def close(self) -> None:
        (self._prefetcher or self._demuxer).close()
        # These refer back to this object. Left to the cycle collector, the decoders of many files would pile up.
        self._demuxer.on_corruption = lambda: None
        self._decoder.close()

    def _assign_times(
        self, frame: av.VideoFrame, later_frames: Iterator[av.VideoFrame], index: int, orientation: Orientation
    ) -> Iterator[RawFrame]:
        timestamp = self._get_timestamp(frame)
        while True:
            # A recording is read one frame ahead, so that its last frame can carry the trailing audio.
            next_frame = None if self.live else next(later_frames, None)
            time = round(self._time, 6)
            packets = self._packet_log.release(frame.pts, time, is_last=not self.live and next_frame is None)
            clock = self._prefetcher.capture_clock if self._prefetcher else None
            yield RawFrame(frame, index, time, clock, packets, orientation)
            index += 1
            if self.live:
                next_frame = next(later_frames, None)
            if next_frame is None:
                break
            frame = next_frame
            timestamp = self._advance_time(timestamp, self._get_timestamp(frame))
        stated_step = frame.duration * self._demuxer.time_base if self._demuxer.has_timestamps else 0
        self._step = max(stated_step, self._step)
        self.end_index = index
        self.end_time = self._time + max(stated_step, 1 / self.rate)

    def _get_timestamp(self, frame: av.VideoFrame) -> float | None:
        if not self._demuxer.has_timestamps:
            return None
        timestamp = frame.pts if self._demuxer.has_pts else frame.dts
        return None if timestamp is None else timestamp * self._demuxer.time_base

    def _advance_time(self, previous: float | None, current: float | None) -> float | None:
        """Advance the time from one frame's timestamp to the next. Return the timestamp to continue from."""
        if current is None or previous is None:
            self._time += 1 / self.rate
            return current if previous is None else previous + 1 / self.rate
        if current > previous:
            self._step = current - previous
            self._time += self._step
            return current
        if previous - current < 1:  # the timestamps are out of order
            self._time += 0.001
            return previous + 0.001
        self._time += 1 / self.rate  # the timestamps were reset
        return current

    def _can_skip(self, first_frame: av.VideoFrame) -> bool:
        """Whether each packet holds one frame, whose position follows from the packet's timestamp."""
        context = self._demuxer.decoder_context
        if first_frame.interlaced_frame and context.name in ("h264", "hevc"):  # a packet may hold a single field
            return False
        return first_frame.pts is not None and (self._demuxer.has_pts or not context.has_b_frames)

    def _skip_packets(self, first_frame: av.VideoFrame, start: float) -> bool:
        """Count packets without decoding them, up to the last keyframe before `start`. Return whether any were."""
        demuxer = self._demuxer
        seconds_per_tick = demuxer.time_base if demuxer.has_timestamps else 1 / self.rate
        start_pts = (first_frame.pts or 0) + (start + TIME_TOLERANCE) / seconds_per_tick
        can_seek = demuxer.has_frame_index and not self._prefetcher
        needs_count = can_seek and demuxer.seek_forward(start_pts * seconds_per_tick, self._packet_count)
        if needs_count:
            self._packets = demuxer.read_packets()
        has_skipped = needs_count
        buffered: list[av.Packet] = []
        buffered_bytes = 0
        buffered_video_count = 0
        for packet in self._packets:
            is_video = packet.stream_index == demuxer.video_index
            pts = packet.pts if is_video else None
            if is_video and needs_count:
                self._packet_count = demuxer.count_packets_before(packet)
                needs_count = False
            if pts is not None and pts <= start_pts and packet.is_keyframe:
                self._packet_count += buffered_video_count
                buffered.clear()
                buffered_bytes = buffered_video_count = 0
                has_skipped = True
            buffered.append(packet)
            buffered_bytes += packet.size
            buffered_video_count += is_video and not packet.is_discard
            if buffered_bytes > _MAX_BUFFERED_BYTES or (pts is not None and pts > start_pts):
                break
        self._packets = chain(buffered, self._packets)
        if has_skipped:
            self._recent_pts.clear()
            self._packet_log = demuxer.create_packet_log()
        return has_skipped

    def _count_packets_before(self, frame: av.VideoFrame) -> int:
        """Return the number of packets that precede a just-decoded frame in presentation order."""
        return self._packet_count - sum(pts >= (frame.pts or 0) for pts in self._recent_pts)

    def _decode(self) -> Iterator[av.VideoFrame]:
        return self._decoder.decode(self._read_video_packets(), self._record_corruption)

    def _read_video_packets(self) -> Packets:
        # Not a `for` loop: `_skip_packets` replaces the iterator while this generator is suspended.
        while (packet := next(self._packets, None)) is not None:
            if packet.stream_index != self._demuxer.video_index:
                self._packet_log.add_audio(packet)
                self._last_audio_packet = packet
                continue
            if not packet.is_discard:
                self._packet_count += 1
                self._recent_pts.append(packet.pts or 0)
            self._packet_log.add_video(packet)
            yield packet
        yield None

    def _create_context(self) -> av.VideoCodecContext:
        assert self._reopen
        with closing(self._reopen()) as demuxer:
            return demuxer.decoder_context

    def _record_corruption(self) -> None:
        if self._time + 1 / self.rate >= self._start:
            if not self._corruption_count:
                self._first_corruption_time = self._time
            self._corruption_count += 1

    def _validate_download(self) -> None:
        """An incomplete download is an error, unlike an incomplete file: the remainder exists."""
        demuxer = self._demuxer
        if not self._is_remote or demuxer.is_fully_read:
            return
        if demuxer.io_error or self._is_truncated() or (demuxer.size and not self.duration):
            self._corruption_count = 0
            reason = demuxer.io_error or "the connection was closed"
            raise InputError(f"the download of {self.name} stopped at {format_timecode(self._time)}: {reason}")

    def _is_truncated(self) -> bool:
        demuxer = self._demuxer
        if not self.duration or demuxer.has_discontinuity:
            return False
        end_time = self._time + self._step
        audio = self._last_audio_packet
        if not demuxer.has_video_duration and audio is not None and audio.pts is not None:
            end_time = max(end_time, audio.pts * float(audio.time_base) - demuxer.start_time)
        tolerance = 3 / self.rate + (0.1 if demuxer.has_video_duration else 0.5)
        if demuxer.format_name == "hls":  # a playlist's durations may be rounded
            tolerance += 0.5 + 0.02 * self.duration
        return end_time < self.duration - tolerance

    def _check_truncation(self) -> None:
        """A truncated file may end without any error."""
        end = format_timecode(self.end_time)
        if self._demuxer.io_error:
            self._warn(f"{self.name} cannot be read beyond {end}: {self._demuxer.io_error}")
        elif self.duration and self._is_truncated():
            self._warn(f"{self.name} is cut short: it ends at {end}, but states {format_timecode(self.duration)}")
