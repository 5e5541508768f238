"""`--max-storage` and `--max-age`: deleting the oldest clips that bgmix made, and no other file."""

import contextvars
import os
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from bgmix.errors import emit_warning
from bgmix.motion import Event
from bgmix.outputs.clips import is_bgmix_clip
from bgmix.outputs.notifications import Clip
from bgmix.outputs.sink import EventPhase, Sink

SWEEP_INTERVAL_SECONDS = 60.0
_SECONDS_PER_DAY = 86_400
# A clip that the user has renamed no longer matches, and is kept.
_CLIP_NAME = re.compile(r"(\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d|.*-event-\d{3,})(_\d+)?\.mp4", re.DOTALL)


class _StoredClip(NamedTuple):
    modification_time: float
    name: str
    size: int
    """In bytes, with its thumbnail."""


class _DirectoryState:
    """What all jobs of this process that write to one directory share."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.verified_clips: set[_StoredClip] = set()
        self.open_clips: dict[object, Mapping[int, Clip]] = {}


_directory_states: WeakValueDictionary[Path, _DirectoryState] = WeakValueDictionary()
_directory_states_lock = threading.Lock()


class RetentionSink(Sink):
    """Sweeps `directory` at the start, after each event and every minute, in a thread of its own.

    Clips in `open_clips` are never deleted. The newest of the others is deleted only for its age, so that a hook can
    still read it.
    """

    def __init__(
        self, directory: Path, max_bytes: int | None, max_age_days: float | None, open_clips: Mapping[int, Clip]
    ) -> None:
        self._directory = directory
        self._max_bytes = max_bytes
        self._max_age_days = max_age_days
        with _directory_states_lock:
            self._state = _directory_states.setdefault(directory.resolve(), _DirectoryState())
        self._state.open_clips[self] = open_clips
        self._has_warned = False
        self._is_closed = False
        self._wakeup = threading.Event()
        self._thread = threading.Thread(
            target=self._sweep_periodically, name="bgmix-retention", daemon=True, context=contextvars.copy_context()
        )
        self._thread.start()

    def write_event(self, phase: EventPhase, event: Event) -> None:
        if phase == "end":
            self._wakeup.set()

    def close(self, completed: bool) -> None:
        self._is_closed = True
        self._wakeup.set()
        self._thread.join()
        with self._state.lock:
            self._sweep()
        del self._state.open_clips[self]

    def _sweep_periodically(self) -> None:
        while not self._is_closed:
            with self._state.lock:
                self._sweep()
            self._wakeup.wait(SWEEP_INTERVAL_SECONDS)
            self._wakeup.clear()

    def _sweep(self) -> None:
        clips = self._list_clips()
        total_size = sum(clip.size for clip in clips)
        open_names = {
            clip.path.name for job_clips in list(self._state.open_clips.values()) for clip in list(job_clips.values())
        }
        closed_clips = [clip for clip in clips if clip.name not in open_names]
        for clip in closed_clips:
            age_days = (time.time() - clip.modification_time) / _SECONDS_PER_DAY
            is_expired = self._max_age_days is not None and age_days > self._max_age_days
            is_excess = self._max_bytes is not None and total_size > self._max_bytes and clip is not closed_clips[-1]
            if not (is_expired or is_excess):
                break
            self._delete_clip(self._directory / clip.name)
            total_size -= clip.size  # even after an error: newer clips must not be deleted in its place

    def _list_clips(self) -> list[_StoredClip]:
        """Return bgmix's own clips, oldest first."""
        statuses: dict[str, os.stat_result] = {}
        with suppress(OSError), os.scandir(self._directory) as entries:  # the clip sink reports a missing directory
            for entry in entries:
                with suppress(OSError):  # another camera's sweep may have deleted it
                    if entry.is_file(follow_symlinks=False):
                        statuses[entry.name] = entry.stat()
        clips = set()
        for name in filter(_CLIP_NAME.fullmatch, statuses):
            thumbnail = statuses.get(name.removesuffix(".mp4") + ".jpg")
            size = statuses[name].st_size + (thumbnail.st_size if thumbnail else 0)
            clip = _StoredClip(statuses[name].st_mtime, name, size)
            if clip in self._state.verified_clips or is_bgmix_clip(self._directory / name):
                clips.add(clip)
        self._state.verified_clips = clips
        return sorted(clips)

    def _delete_clip(self, path: Path) -> None:
        try:
            path.with_suffix(".jpg").unlink(missing_ok=True)  # first, since only the clip identifies the pair
            path.unlink(missing_ok=True)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                emit_warning(f"cannot delete the old clip {path}: {error.strerror}")
