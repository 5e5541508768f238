"""Reading a stream ahead in a thread, to measure whether it arrives in real time."""

import threading
import time
from collections import deque
from collections.abc import Iterator

import av

from bgmix.video.clock import Arrival, CaptureClock
from bgmix.video.container import Demuxer

_MAX_BYTES = 32 << 20
_PROBE_WINDOW_SECONDS = 0.5
_PROBE_WINDOW_COUNT = 3
_MAX_INITIAL_BURST_SECONDS = 15.0
"""What a live source may have buffered before it was opened."""
_MAX_REAL_TIME_SPEED = 1.5
_MAX_UNTIMED_SPEED = 3.0
"""Without timestamps the rate is a guess, and a camera may be this much faster."""


class Prefetcher:
    """Owns `demuxer` from here on. Packets wait in a bounded queue, and none is dropped."""

    def __init__(self, demuxer: Demuxer) -> None:
        self.capture_clock: float | None = None
        """When the last video packet that was read had been captured; None without `enable_clock`."""
        self._demuxer = demuxer
        self._queue: deque[tuple[av.Packet, Arrival | None]] = deque()
        self._queued_bytes = 0
        self._latest: Arrival | None = None
        self._media_seconds = 0.0
        self._clock: CaptureClock | None = None
        self.has_ended = False
        self._is_closed = False
        self._error: Exception | None = None
        self._condition = threading.Condition()
        threading.Thread(target=self._receive, name="bgmix-prefetch", daemon=True).start()

    def is_real_time(self, open_time: float) -> bool:
        """Watch the stream for up to 1.5 s. `open_time` is `time.monotonic()` from before it was opened.

        A recording arrives faster than it plays in every window. A camera does so in one at most: it sends bursts.
        """
        max_speed = _MAX_REAL_TIME_SPEED if self._demuxer.has_timestamps else _MAX_UNTIMED_SPEED
        with self._condition:
            previous_seconds = 0.0
            for _ in range(_PROBE_WINDOW_COUNT):
                window_start = time.monotonic()
                if self._condition.wait_for(self._is_probe_over, _PROBE_WINDOW_SECONDS):
                    return self._media_seconds < max_speed * (time.monotonic() - open_time)
                if self._media_seconds - previous_seconds < max_speed * (time.monotonic() - window_start):
                    return True
                previous_seconds = self._media_seconds
        return False

    def enable_clock(self) -> None:
        self._clock = CaptureClock(lambda: self._latest)

    def read_packets(self) -> Iterator[av.Packet]:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self.has_ended or self._is_closed)
                if self._is_closed or not self._queue:
                    break
                packet, arrival = self._queue.popleft()
                self._queued_bytes -= packet.size
                self._condition.notify_all()
            if arrival and self._clock:
                self.capture_clock = arrival.wall_time - self._clock.estimate_delay(arrival)
            yield packet
        if self._error:
            raise self._error

    def close(self) -> None:
        """A blocked read cannot be canceled, so the thread closes the demuxer when that read returns."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _is_probe_over(self) -> bool:
        is_far_ahead = self._media_seconds > _MAX_INITIAL_BURST_SECONDS
        return self.has_ended or is_far_ahead or self._queued_bytes >= _MAX_BYTES

    def _receive(self) -> None:
        try:
            for packet in self._demuxer.read_packets():
                with self._condition:
                    is_video = packet.stream_index == self._demuxer.video_index
                    self._queue.append((packet, self._record_arrival(packet) if is_video else None))
                    self._queued_bytes += packet.size
                    self._condition.notify_all()
                    self._condition.wait_for(lambda: self._queued_bytes < _MAX_BYTES or self._is_closed)
                    if self._is_closed:
                        break
        except Exception as error:
            self._error = error
        finally:
            self._demuxer.close()
            with self._condition:
                self.has_ended = True
                self._condition.notify_all()

    def _record_arrival(self, packet: av.Packet) -> Arrival:
        previous = self._latest
        sequence_number = previous.sequence_number + 1 if previous else 0
        self._latest = arrival = Arrival.create(sequence_number, 0, self._demuxer.get_decoding_time(packet))
        if previous and previous.timestamp is not None and arrival.timestamp is not None:
            self._media_seconds += arrival.timestamp - previous.timestamp
        else:
            self._media_seconds += 1 / self._demuxer.rate
        return arrival
