"""A camera as a source: its delay stays bounded, and its timeline continues across lost connections."""

import time
from collections.abc import Generator, Iterator, Sequence
from math import inf

import av

from bgmix.errors import InputError, Warn
from bgmix.video.clock import CaptureClock
from bgmix.video.conversion import UPRIGHT, DecodedImage, Orientation
from bgmix.video.packets import NO_PACKETS, TimedPacket
from bgmix.video.reader import RawFrame, Reader
from bgmix.video.receiver import EndOfStreamError, ReceivedFrame, Receiver

_FIRST_FRAME_TIMEOUT_SECONDS = 30.0
_POLL_SECONDS = 0.1
_MIN_STEP_SECONDS = 1 / 120
"""Between frames without timestamps that arrive in one burst."""
_MAX_SKIPPED_PACKETS = 2000


class LiveReader(Reader):
    live = True

    def __init__(self, receiver: Receiver, name: str, rate: float, warn: Warn) -> None:
        self.name = name
        self.rate = rate
        self._receiver = receiver
        self._warn = warn
        self._clock = CaptureClock(lambda: receiver.latest_arrival)
        self._late_count = 0
        self._corrupt_connection_number = -1
        self._origin = inf
        """The `time.monotonic()` that corresponds to time 0; infinite before the first frame."""
        self._time = 0.0
        self._previous_timestamp: float | None = None
        self._reset_count = 0

    @property
    def dropped(self) -> int:
        return self._receiver.dropped_count + self._late_count

    @property
    def outage_reason(self) -> str:
        return self._receiver.outage_reason

    def interrupt(self) -> None:
        self._receiver.close()

    def close(self) -> None:
        self._receiver.close()
        self._receiver.join()

    def read(self, start: float, end: float) -> Generator[RawFrame]:
        frame_count = 0
        orientation = None
        packets: list[TimedPacket] = []
        for received in self._receive(end):
            arrival = received.arrival
            packet_log = received.encoded.packet_log
            delay = self._clock.estimate_delay(arrival)
            for image in self._decode(received):
                timestamp = pts = None
                if isinstance(image, av.VideoFrame):
                    orientation = orientation or Orientation.from_frame(image)
                    pts = image.pts
                    timestamp = None if arrival.timestamp is None else image.time
                frame_time = self._advance_time(timestamp, arrival.monotonic_time - delay)
                batch = packet_log.release(pts, frame_time) if packet_log else NO_PACKETS
                packets += batch.items
                is_late = time.monotonic() > received.deadline and self._receiver.has_backlog()
                if is_late and len(packets) < _MAX_SKIPPED_PACKETS:
                    self._late_count += 1
                    continue
                index = frame_count + self.dropped
                batch = batch._replace(items=tuple(packets))
                yield RawFrame(image, index, frame_time, arrival.wall_time - delay, batch, orientation or UPRIGHT)
                frame_count += 1
                packets.clear()

    def _advance_time(self, timestamp: float | None, capture_time: float) -> float:
        """The camera's timestamps are free of network jitter, so they set the step wherever they are continuous."""
        step = 0.0
        is_continuous = self._reset_count == self._clock.reset_count
        if is_continuous and timestamp is not None and self._previous_timestamp is not None:
            step = timestamp - self._previous_timestamp
        if self._origin == inf:
            self._origin = capture_time
        elif 0 < step < capture_time - self._origin - self._time + 10:
            self._time += step
            self._origin = capture_time - self._time
        else:
            self._time = max(capture_time - self._origin, self._time + _MIN_STEP_SECONDS)
        self._previous_timestamp = timestamp
        self._reset_count = self._clock.reset_count
        return round(self._time, 6)

    def _decode(self, received: ReceivedFrame) -> Sequence[DecodedImage]:
        try:
            return received.encoded.decode()
        except av.FFmpegError:
            if self._corrupt_connection_number != received.arrival.connection_number:
                self._corrupt_connection_number = received.arrival.connection_number
                self._warn(f"{self.name} sends damaged frames; they are skipped")
            return []

    def _receive(self, end: float) -> Iterator[ReceivedFrame]:
        """Yield what arrives, with one warning when the camera is lost and another when it is back."""
        start_time = last_arrival_time = time.monotonic()
        connection_number = 0
        while not self._receiver.closed.is_set():
            try:
                received = self._receiver.take(_POLL_SECONDS)
            except EndOfStreamError:
                return
            outage_reason = self._receiver.outage_reason
            if self._origin == inf:
                is_lost = received is None and outage_reason
                if is_lost or time.monotonic() - start_time > _FIRST_FRAME_TIMEOUT_SECONDS:
                    raise InputError(f"{self.name} sends no frame that can be decoded")
            if received is None:
                if outage_reason and not self.stalled:
                    self.stalled = True
                    self._warn(f"lost {self.name}: {outage_reason}; reconnecting")
                if self.stalled and time.monotonic() - self._origin >= end:
                    return
                continue
            arrival = received.arrival
            is_new_connection = arrival.connection_number != connection_number
            # The end of a stalled connection releases a last frame, which is not a recovery.
            if is_new_connection or (self.stalled and not outage_reason):
                self.stalled = False
                self._warn(f"{self.name} is back after a loss of {arrival.monotonic_time - last_arrival_time:.1f} s")
            connection_number = arrival.connection_number
            if not self.stalled:
                last_arrival_time = arrival.monotonic_time
            yield received
