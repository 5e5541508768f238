"""The interface that each kind of source implements."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from fractions import Fraction
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from bgmix.video.conversion import UPRIGHT, DecodedImage, Orientation
from bgmix.video.packets import NO_PACKETS, PacketBatch

DEFAULT_RATE = 25.0
MAX_RATE = 1000
TIME_TOLERANCE = 1e-4
"""Seconds by which a stored timestamp may differ from the time that a user means."""


class RawFrame(NamedTuple):
    """A decoded image before conversion, with the fields of its `Frame`."""

    image: DecodedImage
    index: int  # type: ignore[assignment]
    time: float
    clock: float | None = None
    packets: PacketBatch = NO_PACKETS
    orientation: Orientation = UPRIGHT


class Reader(ABC):
    """An open source, good for one call of `read` or `sample`. `Video` documents the attributes that it shares."""

    name: str
    rate = DEFAULT_RATE
    rate_is_assumed = False
    ignores_fps = False
    """Whether `fps` was given although the source has timestamps."""
    pixel_aspect = Fraction(1)
    live = False
    rereadable = False
    stalled = False
    duration: float | None = None
    """An estimate in seconds, if the source states one."""
    end_index = 0
    end_time = 0.0
    """The index and time that follow the last frame. They are set when `read` reaches the end of a recording."""

    @abstractmethod
    def read(self, start: float, end: float) -> Generator[RawFrame]:
        """Yield frames in order, from `start` or earlier. The caller stops at `end`."""

    def sample(self, count: int, start: float, end: float) -> Generator[RawFrame]:
        """Yield at most `count` evenly spaced frames with `start <= time < end`. Requires `rereadable`."""
        raise NotImplementedError

    @property
    def files(self) -> list[str]:
        return [self.name]

    @property
    def dropped(self) -> int:
        return 0

    @property
    def outage_reason(self) -> str:
        return ""

    def locate(self, time: float) -> tuple[str, float]:
        return self.name, time

    def interrupt(self) -> None:  # noqa: B027 (only live sources wait for frames)
        """End a wait for the next frame. May be called from any thread."""

    def close(self) -> None:
        self.interrupt()

    def _set_constant_rate(self, fps: float | None) -> None:
        self.rate = fps or DEFAULT_RATE
        self.rate_is_assumed = fps is None

    def _get_index_range(self, start: float, end: float, frame_count: int) -> range:
        """Return the indices with `start <= index / rate < end`, for a source with a constant rate."""
        stop = frame_count if end == inf else min(frame_count, ceil((end - TIME_TOLERANCE) * self.rate))
        return range(max(0, ceil((start - TIME_TOLERANCE) * self.rate)), stop)


def select_evenly(indices: range, count: int) -> list[int]:
    """Return at most `count` evenly spaced members of `indices`, including the first and the last."""
    positions = np.linspace(0, len(indices) - 1, min(count, len(indices))).round()
    return [indices[int(position)] for position in positions]
