"""The result of a run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bgmix.motion import Counts, Event
from bgmix.outputs.sink import EventPhase, Sink, VideoInfo
from bgmix.pipeline import Result

# A camera runs for weeks, so its summary is bounded. The event log and stderr have everything.
MAX_WARNINGS = 1000
MAX_LIVE_EVENTS = 10_000


@dataclass
class Summary:
    source: str = ""
    frames: int = 0
    width: int = 0
    height: int = 0
    duration: float = 0.0
    """Seconds of video."""
    seconds: float = 0.0
    """Seconds that the run took."""
    dropped: int = 0
    interrupted: bool = False
    """Whether the run was stopped before the end of the source."""
    outputs: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """The first `MAX_WARNINGS`."""
    notes: list[str] = field(default_factory=list)
    """Assumptions on which the results rest."""
    event_count: int = 0
    events: list[Event] = field(default_factory=list)
    """Those that have ended; of a live source, the last `MAX_LIVE_EVENTS`."""
    counts: Counts = field(default_factory=Counts)
    to_record: Callable[[Event], dict[str, Any]] = field(default=Event.as_json, repr=False)

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "frames": self.frames,
            "width": self.width,
            "height": self.height,
            "duration": round(self.duration, 3),
            "seconds": round(self.seconds, 3),
            "dropped": self.dropped,
            "interrupted": self.interrupted,
            "outputs": self.outputs,
            "warnings": self.warnings,
            "events": [self.to_record(event) for event in self.events],
            **self.counts.as_json(),
            "notes": self.notes,
        }


class SummarySink(Sink):
    """Counts frames and collects events in `summary`."""

    def __init__(self, summary: Summary, video: VideoInfo) -> None:
        summary.source = video.name
        summary.width = video.width
        summary.height = video.height
        self._summary = summary
        self._live = video.live
        self._start_time: float | None = None

    def write(self, result: Result) -> None:
        if self._start_time is None:
            self._start_time = result.frame.time
        self._summary.duration = result.frame.time + result.frame_duration - self._start_time
        self._summary.frames += 1

    def write_event(self, phase: EventPhase, event: Event) -> None:
        if phase == "end":
            self._summary.event_count += 1
            self._summary.events.append(event)
            if self._live:
                del self._summary.events[:-MAX_LIVE_EVENTS]
