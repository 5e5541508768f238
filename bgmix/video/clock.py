"""Estimating when a live source's frames were captured, from their timestamps and arrival times.

The arrival time alone is wrong whenever data is delayed and then arrives in a burst. The timestamp alone is wrong
whenever the camera's clock pauses or drifts. The estimate is the timestamp plus the smallest recent transit delay.
"""

import time
from collections import deque
from collections.abc import Callable
from math import inf
from typing import NamedTuple, Self

_MAX_LATENESS_SECONDS = 0.8
"""Beyond this, a packet was either delayed or the camera's clock paused; the packets after it tell which."""
_LOOKAHEAD_SECONDS = 0.5
_POLL_SECONDS = 0.05
_MIN_CATCH_UP_SECONDS = 0.1
_MAX_DRIFT = 0.001
"""Seconds per second by which the camera's clock may run slow."""
_MAX_TIMESTAMP_LEAD_SECONDS = 60.0
_INTERVAL_WINDOW = 50


class Arrival(NamedTuple):
    """When one video packet was received."""

    sequence_number: int
    connection_number: int
    timestamp: float | None
    """The packet's decoding time in seconds, on the camera's clock."""
    monotonic_time: float
    wall_time: float

    @classmethod
    def create(cls, sequence_number: int, connection_number: int, timestamp: float | None) -> Self:
        return cls(sequence_number, connection_number, timestamp, time.monotonic(), time.time())


class CaptureClock:
    """`get_latest` returns the newest arrival, which the receiving thread sees before the consumer does."""

    def __init__(self, get_latest: Callable[[], Arrival | None]) -> None:
        self.reset_count = 0
        """Increases whenever timestamps stop being comparable with earlier ones."""
        self._get_latest = get_latest
        self._previous: Arrival | None = None
        self._timestamp = 0.0
        self._offset = inf
        """The smallest recent difference between arrival time and timestamp."""
        self._delayed_until = -1
        """The sequence number up to which late packets are known to have been delayed in transit."""
        self._intervals: deque[float] = deque(maxlen=_INTERVAL_WINDOW)

    def estimate_delay(self, arrival: Arrival) -> float:
        """Return the seconds from capture to `arrival`. Call it for each arrival in order; it may wait briefly."""
        previous = self._previous
        self._previous = arrival
        step = self._get_step(previous, arrival) if previous else None
        if previous is None or step is None:
            self._timestamp = 0.0
            self._offset = inf
            self.reset_count += 1
            time.sleep(max(0, arrival.monotonic_time + _POLL_SECONDS - time.monotonic()))  # for an initial burst
        else:
            self._timestamp += step
            self._offset += _MAX_DRIFT * max(step, 0)
        offset = arrival.monotonic_time - self._timestamp
        self._offset = min(self._offset, offset)
        if arrival.timestamp is not None:
            self._offset = min(self._offset, self._get_latest_offset(arrival))

        is_late = offset - self._offset > _MAX_LATENESS_SECONDS
        if is_late and arrival.sequence_number > self._delayed_until and not self._is_catching_up(arrival, offset):
            self._offset = offset
            self.reset_count += 1
        if arrival.timestamp is None and arrival.sequence_number > self._delayed_until:
            self._offset = offset
            if previous and step is not None:
                self._intervals.append(arrival.monotonic_time - previous.monotonic_time)
        return offset - self._offset

    def _is_catching_up(self, arrival: Arrival, offset: float) -> bool:
        while True:
            latest = self._get_latest() or arrival
            if latest.connection_number != arrival.connection_number:
                return True  # the last packets of a lost connection, released by its end
            if self._get_latest_offset(arrival) < offset - _MIN_CATCH_UP_SECONDS:
                self._delayed_until = latest.sequence_number
                return True
            if time.monotonic() > arrival.monotonic_time + _LOOKAHEAD_SECONDS:
                return False
            time.sleep(_POLL_SECONDS)

    def _get_latest_offset(self, arrival: Arrival) -> float:
        latest = self._get_latest() or arrival
        step = self._get_step(arrival, latest)
        return inf if step is None else latest.monotonic_time - (self._timestamp + step)

    def _get_step(self, earlier: Arrival, later: Arrival) -> float | None:
        """Return the capture interval between two packets, or None across a discontinuity."""
        if later.connection_number != earlier.connection_number:
            return None
        if earlier.timestamp is None or later.timestamp is None:
            mean_interval = sum(self._intervals) / max(1, len(self._intervals))
            return mean_interval * (later.sequence_number - earlier.sequence_number)
        step = later.timestamp - earlier.timestamp
        elapsed = later.monotonic_time - earlier.monotonic_time
        max_lead = min(_MAX_TIMESTAMP_LEAD_SECONDS, 10 + later.sequence_number - earlier.sequence_number)
        return step if -1 < step < elapsed + max_lead else None
