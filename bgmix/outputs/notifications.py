"""The start and end notifications of events, with the paths of their clips."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bgmix.motion import Event
from bgmix.outputs.sink import EventPhase


@dataclass
class Clip:
    """The files of one event. The clip sink registers it under the event's number when the event starts."""

    path: Path
    thumbnail_path: Path
    is_closed: bool = False
    """True once nothing more will be written, also after an error."""


class Notification(NamedTuple):
    phase: EventPhase
    event: Event
    """A snapshot, with `clip` and `thumbnail` filled in."""


class EventNotifier:
    """Follows a growing list of events. It removes those that have ended from `events` and `clips`, to bound memory."""

    def __init__(self, events: list[Event], clips: dict[int, Clip]) -> None:
        self._events = events
        self._clips = clips
        self._started_count = 0

    def collect_notifications(self) -> list[Notification]:
        """Return those that became due since the last call. Events end in order, each once its clip is closed."""
        notifications = []
        while self._events:
            oldest = self._events[0]
            clip = self._clips.get(oldest.number)
            if self._started_count and not oldest.ongoing and (clip is None or clip.is_closed):
                notifications.append(self._create_notification("end", oldest))
                self._clips.pop(oldest.number, None)
                del self._events[0]
                self._started_count -= 1
            elif self._started_count < len(self._events):
                notifications.append(self._create_notification("start", self._events[self._started_count]))
                self._started_count += 1
            else:
                break
        return notifications

    def _create_notification(self, phase: EventPhase, event: Event) -> Notification:
        snapshot = dataclasses.replace(event)
        if clip := self._clips.get(event.number):
            # A final row names only files that were really written.
            if phase == "start" or _has_content(clip.path):
                snapshot.clip = str(clip.path)
            if phase == "start" or _has_content(clip.thumbnail_path):
                snapshot.thumbnail = str(clip.thumbnail_path)
        return Notification(phase, snapshot)


def relocate_clip(notification: Notification, directory: Path) -> Notification:
    """Return `notification` with the paths that its clip and thumbnail have once they are moved to `directory`."""
    event = dataclasses.replace(notification.event)
    event.clip = event.clip and str(directory / Path(event.clip).name)
    event.thumbnail = event.thumbnail and str(directory / Path(event.thumbnail).name)
    return Notification(notification.phase, event)


def _has_content(path: Path) -> bool:
    try:
        return path.stat().st_size > 0
    except OSError:
        return False
