"""What a run writes, and where."""

import os
import re
from dataclasses import dataclass

from bgmix.errors import SettingsError
from bgmix.settings.declare import Settings, setting
from bgmix.urls import is_url

_RESULT_PATH_SETTINGS = ("masks", "overlay", "background", "events", "clips", "concat", "tracks", "heatmap")
_PATH_SETTINGS = (*_RESULT_PATH_SETTINGS, "model")
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|b)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class OutputSettings(Settings):
    masks: str | None = setting(
        None, "A mask for every frame: a lossless .mkv, .mp4, .mov or .avi, or a directory of PNGs.", metavar="PATH"
    )
    overlay: str | None = setting(None, "The video with motion, tracks, counts and time drawn in.", metavar="VIDEO")
    background: str | None = setting(None, "The empty scene at the end: .png, .jpg or .tif.", metavar="IMAGE")
    events: str | None = setting(None, "A row for each event: .csv, .jsonl, or - to print them.", metavar="FILE")
    clips: str | None = setting(None, "An MP4 and a thumbnail for each event.", metavar="DIRECTORY")
    tracks: str | None = setting(
        None, "A row for each object in each frame: .csv, .jsonl, or .txt for MOTChallenge.", metavar="FILE"
    )
    heatmap: str | None = setting(None, "Where objects spent their time, over the background.", metavar="IMAGE")
    concat: str | None = setting(None, "All events, one after another, as one MP4.", metavar="VIDEO")
    audio: bool = setting(False, "Keep a live camera's sound in its clips. Clips of recordings always keep it.")
    max_storage: str | None = setting(
        None, "Delete bgmix's oldest clips while they take more than this, such as 50GB.", metavar="SIZE"
    )
    max_age: float | None = setting(None, "Delete bgmix's clips that are older than this.", high=10**6, unit="days")
    show: bool = setting(False, "Open a preview window; q or Esc ends the run.")
    on_event: str | None = setting(
        None, "Run this at each event's start and end, with the event as JSON on its input.", metavar="COMMAND"
    )
    on_status: str | None = setting(
        None, "Run this when a camera goes offline or comes back, or an output fails.", metavar="COMMAND"
    )
    model: str | None = setting(None, "Resume from this saved model, and keep it up to date.", metavar="FILE")
    overwrite: bool = setting(False, "Replace outputs that exist, once the new ones are complete.")

    def __post_init__(self) -> None:
        for name in _PATH_SETTINGS:
            if isinstance(path := getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, _parse_path(name, path))
        if self.max_storage is not None:
            _parse_size("max_storage", self.max_storage)
        super().__post_init__()
        if self.max_age is not None and self.max_age <= 0:
            raise SettingsError(f"max_age must be above 0 days, not {self.max_age:g}; omit it to keep all clips")

    @property
    def max_storage_bytes(self) -> int | None:
        return None if self.max_storage is None else _parse_size("max_storage", self.max_storage)

    @property
    def has_results(self) -> bool:
        """Whether any result is requested. A model file or a status hook is not a result."""
        return any(getattr(self, name) for name in (*_RESULT_PATH_SETTINGS, "show", "on_event"))


def _parse_size(name: str, value: object) -> int:
    """The unit is required: a bare 50 that was meant as gigabytes would delete every clip."""
    match = _SIZE.fullmatch(str(value).strip())
    if not match or not float(match[1]):
        raise SettingsError(f"{name} must be a size above 0 with a unit, such as 500MB, 50GB or 2TiB, not {value!r}")
    number, prefix, is_binary = match.groups()
    exponent = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return round(float(number) * (1024 if is_binary else 1000) ** exponent)


def _parse_path(name: str, path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    is_option = isinstance(path, str) and text.startswith("--")  # as in `--masks --overwrite`
    if not text or "\0" in text or is_option or is_url(text):
        raise SettingsError(f"{name} must be a path, not {path!r}")
    return os.path.expanduser(text)  # noqa: PTH111 (Path would drop a trailing slash)
