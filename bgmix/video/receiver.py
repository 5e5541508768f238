"""Receiving a camera's packets in a thread, with reconnection and a bounded delay."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import NamedTuple

from bgmix.errors import InputError
from bgmix.video.clock import Arrival
from bgmix.video.conversion import DecodedImage
from bgmix.video.packets import PacketLog

MAX_DELAY_SECONDS = 1.0
"""How far the consumer may fall behind real-time playback before frames are dropped."""
MAX_TIMEOUT_SECONDS = 30.0

_MAX_BACKLOG_BYTES = 128 << 20
_MAX_BURST_SECONDS = 60.0
_MIN_RETRY_DELAY_SECONDS = 0.25
_MAX_RETRY_DELAY_SECONDS = 5.0
_STALL_SECONDS = 2.0
_TIMEOUT_SECONDS = 6.0
"""Without a video packet, a stall is reported after the first and the connection replaced after the second.
Both grow to three times the longest recent interval between packets."""
_INTERVAL_MEMORY_SECONDS = 60.0
_WARMUP_PACKET_COUNT = 4
"""Until a connection has delivered this many packets, its rate is unknown and the longest timeout applies."""
_TICK_SECONDS = 0.2
_JOIN_SECONDS = 0.3


class ConnectionLostError(InputError):
    """A failure after which the camera may come back."""


class AuthenticationError(InputError):
    """The camera refused the credentials. Further attempts could lock the account."""


class EndOfStreamError(Exception):
    """The source turned out to be a recording, and it is complete."""


class EncodedFrame(NamedTuple):
    decode: Callable[[], Sequence[DecodedImage]]
    is_keyframe: bool
    size: int
    timestamp: float | None = None
    packet_log: PacketLog | None = None


class ReceivedFrame(NamedTuple):
    encoded: EncodedFrame
    arrival: Arrival
    deadline: float
    """The `time.monotonic()` after which it may be dropped."""


type Connection = Generator[EncodedFrame | None]
"""None stands for data other than new video, such as audio."""


class Receiver:
    """Receiving never waits for the consumer, or the delay would accumulate unseen in the network's buffers.

    `min_interval_seconds` is how long the protocol may be silent in normal operation.
    """

    def __init__(
        self, connection: Connection, reconnect: Callable[[], Connection], min_interval_seconds: float = 0.0
    ) -> None:
        self.dropped_count = 0
        self.outage_reason = ""
        """Why no video arrives; empty while it does."""
        self.latest_arrival: Arrival | None = None
        self.closed = threading.Event()
        self._reconnect = reconnect
        self._min_interval_seconds = min_interval_seconds
        self._backlog: deque[ReceivedFrame] = deque()
        self._backlog_bytes = 0
        self._needs_keyframe = True
        self._has_overflowed = False
        self._connection_number = 0
        self._connection_packet_count = 0
        self._sequence_number = 0
        self._longest_interval = 0.0
        self._longest_interval_expiry = 0.0
        self._fatal_error: Exception | None = None
        self._condition = threading.Condition()
        self._supervisor = threading.Thread(target=self._supervise, args=(connection,), name="bgmix-watchdog")
        self._supervisor.daemon = True
        self._supervisor.start()

    def take(self, timeout: float) -> ReceivedFrame | None:
        with self._condition:
            self._condition.wait_for(lambda: self._backlog or self._fatal_error or self.closed.is_set(), timeout)
            if self._backlog:
                return self._pop_oldest()
        if self._fatal_error:
            raise self._fatal_error
        return None

    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def close(self) -> None:
        self.closed.set()
        with self._condition:
            self._condition.notify_all()

    def join(self) -> None:
        """After `close`, wait briefly for the camera to be released. A stalled read ends only at its timeout."""
        self._supervisor.join(_JOIN_SECONDS)

    def _supervise(self, connection: Connection | None) -> None:
        """A blocked read cannot be canceled, so each connection has a thread, which is abandoned on a timeout."""
        retry_delay = _MIN_RETRY_DELAY_SECONDS
        while True:
            try:
                connection = connection or self._reconnect()
            except ConnectionLostError as error:
                self.outage_reason = str(error)
            except Exception as error:
                self._fail(error)
            else:
                start_time = time.monotonic()
                arguments = (connection, self._connection_number)
                thread = threading.Thread(target=self._receive, args=arguments, name="bgmix-receive", daemon=True)
                thread.start()
                self._wait_for_outage(thread)
                if self._connection_packet_count and time.monotonic() - start_time > _MAX_RETRY_DELAY_SECONDS:
                    retry_delay = _MIN_RETRY_DELAY_SECONDS
            connection = None
            with self._condition:
                self._connection_number += 1
                self._connection_packet_count = 0
                self._needs_keyframe = True
            if self._fatal_error or self.closed.wait(retry_delay):
                return
            retry_delay = min(2 * retry_delay, _MAX_RETRY_DELAY_SECONDS)

    def _wait_for_outage(self, thread: threading.Thread) -> None:
        """Silence is counted in ticks, so that the time for which this process was suspended does not count."""
        silent_seconds = 0.0
        while thread.is_alive() and not self.closed.is_set():
            packet_count = self._connection_packet_count
            thread.join(_TICK_SECONDS)
            with self._condition:
                if self._connection_packet_count != packet_count or not thread.is_alive():
                    silent_seconds = 0.0
                    continue
                silent_seconds += _TICK_SECONDS
                tolerance = min(3 * max(self._longest_interval, self._min_interval_seconds), MAX_TIMEOUT_SECONDS)
                if packet_count < _WARMUP_PACKET_COUNT:
                    tolerance = MAX_TIMEOUT_SECONDS
                if silent_seconds > max(_STALL_SECONDS, tolerance):
                    self.outage_reason = f"stalled for {silent_seconds:.0f} s"
                if silent_seconds > max(_TIMEOUT_SECONDS, tolerance):
                    return

    def _receive(self, connection: Connection, connection_number: int) -> None:
        reason = "the stream ended"
        try:
            with closing(connection):
                for encoded in connection:
                    with self._condition:
                        if self.closed.is_set() or connection_number != self._connection_number:
                            return
                        if encoded:
                            self._add(encoded)
        except ConnectionLostError as error:
            reason = str(error)
        except Exception as error:
            self._fail(error)
            return
        if connection_number == self._connection_number:
            self.outage_reason = reason

    def _fail(self, error: Exception) -> None:
        with self._condition:
            self._fatal_error = error
            self._condition.notify_all()

    def _add(self, encoded: EncodedFrame) -> None:
        arrival = Arrival.create(self._sequence_number, self._connection_number, encoded.timestamp)
        if self.latest_arrival and self._connection_packet_count:
            interval = arrival.monotonic_time - self.latest_arrival.monotonic_time
            if interval > self._longest_interval or arrival.monotonic_time > self._longest_interval_expiry:
                self._longest_interval = interval
                self._longest_interval_expiry = arrival.monotonic_time + _INTERVAL_MEMORY_SECONDS
        self.latest_arrival = arrival
        self.outage_reason = ""
        self._sequence_number += 1
        self._connection_packet_count += 1
        if self._needs_keyframe and not encoded.is_keyframe:
            if self._has_overflowed:  # otherwise the stream was joined between keyframes
                self.dropped_count += 1
            return
        self._needs_keyframe = False
        self._has_overflowed = False
        self._backlog.append(ReceivedFrame(encoded, arrival, self._get_deadline(arrival)))
        self._backlog_bytes += encoded.size
        self._drop_overdue(arrival.monotonic_time)
        self._condition.notify_all()

    def _get_deadline(self, arrival: Arrival) -> float:
        """The frames of a burst, such as an HLS segment, fall due at the rate at which they would be played."""
        deadline = arrival.monotonic_time + MAX_DELAY_SECONDS
        if not self._backlog:
            return deadline
        previous = self._backlog[-1]
        step = 0.0
        if arrival.timestamp is not None and previous.arrival.timestamp is not None:
            step = min(max(arrival.timestamp - previous.arrival.timestamp, 0), 1)
        return min(max(deadline, previous.deadline + step), deadline + _MAX_BURST_SECONDS)

    def _drop_overdue(self, current_time: float) -> None:
        """Skip to a later keyframe, which spares the consumer the decoding too."""
        while len(self._backlog) > 1:
            is_full = self._backlog_bytes > _MAX_BACKLOG_BYTES
            if not is_full and self._backlog[0].deadline >= current_time:
                return
            indices = (index for index, frame in enumerate(self._backlog) if index and frame.encoded.is_keyframe)
            keyframe_index = next(indices, None)
            if not is_full and (
                keyframe_index is None or self._backlog[keyframe_index].deadline >= current_time + MAX_DELAY_SECONDS / 2
            ):
                return
            for _ in range(keyframe_index or len(self._backlog)):
                self._pop_oldest()
                self.dropped_count += 1
            if keyframe_index is None:
                self._needs_keyframe = True
                self._has_overflowed = True

    def _pop_oldest(self) -> ReceivedFrame:
        frame = self._backlog.popleft()
        self._backlog_bytes -= frame.encoded.size
        return frame
