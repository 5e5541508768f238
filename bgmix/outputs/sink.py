"""The protocol that every output implements."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from bgmix.motion import Event
from bgmix.pipeline import Result

EventPhase = Literal["start", "end"]


@dataclass(frozen=True, kw_only=True, eq=False)
class VideoInfo:
    """What a sink may know about the video whose results it receives."""

    name: str
    """The path, or the URL without its password."""
    stem: str
    """The prefix of file names that are derived from the source."""
    width: int
    height: int
    source_size: tuple[int, int]
    """Width and height before scaling."""
    rate: float
    """The nominal frames per second."""
    live: bool = False
    pixel_aspect: Fraction = Fraction(1)
    thread_count: int | None = None
    """The limit for an encoder; None for no limit."""
    region_mask: np.ndarray | None = None
    """uint8 HxW, 255 where motion counts; None if it counts everywhere."""
    event_delay: float = 0.0
    """The maximum seconds between an event's start and its first appearance as `Result.event`."""


class Sink:
    """One output of a run. A subclass overrides the methods that it needs; all are called from one thread.

    A sink modifies neither results nor events, and raises `OutputError` if it cannot write.
    """

    def write(self, result: Result) -> None:
        """Process the next frame."""

    def write_event(self, phase: EventPhase, event: Event) -> None:
        """Process a snapshot of an event. The "end" phase comes once the event's clip, if any, is complete."""

    def poll(self, is_offline: bool) -> None:
        """Called in place of `write` after 0.1 s without a frame. `is_offline` is true while a camera is lost."""

    def close(self, completed: bool) -> None:
        """Finish the output. `completed` is false if the run failed, or was stopped before the end of a recording."""
