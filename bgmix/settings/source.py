"""How a source is opened, which of its frames are read, and at what size."""

import datetime
import os
import re
from dataclasses import dataclass
from typing import Any

from bgmix.errors import SettingsError
from bgmix.settings.declare import Settings, setting

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+\.?\d*|\.\d+)s?")
_SIZE = re.compile(r"([1-9]\d{0,4})\s*[xX×]\s*([1-9]\d{0,4})")


def parse_seconds(name: str, value: Any) -> Any:
    """Parse `90`, `1:30` or `0:01:30.5`. Numbers are returned unchanged."""
    if isinstance(value, datetime.time):  # how TOML reads an unquoted 00:01:30
        value = value.isoformat()
    if not isinstance(value, str):
        return value
    match = _TIME.fullmatch(value.strip())
    if not match:
        raise SettingsError(f"{name} must be seconds or a time such as 1:30 or 0:01:30.5, not {value!r}")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds


def parse_size(name: str, value: str) -> tuple[int, int]:
    match = _SIZE.fullmatch(value.strip())
    if not match:
        raise SettingsError(f"{name} must be a width and height such as 1280x720, not {value!r}")
    return int(match[1]), int(match[2])


@dataclass(frozen=True, kw_only=True)
class SourceSettings(Settings):
    start: float | None = setting(
        None, "Begin at this time of the video: 90, 1:30 or 0:01:30.5.", low=0, high=10**9, metavar="TIME"
    )
    end: float | None = setting(None, "Stop at this time of the video.", low=0, high=10**9, metavar="TIME")
    scale: float = setting(
        1.0, "Shrink frames by this factor first: 0.5 halves each side.", low=0.01, high=1, unit="factor"
    )
    fps: float | None = setting(
        None,
        "Frames per second of images or raw video (default 25), or the rate to request from a webcam.",
        low=0.0001,
        high=1000,
        unit="rate",
    )
    capture_size: str | None = setting(None, "The frame size to request from a webcam: 1280x720.", metavar="WxH")
    ca_file: str | None = setting(
        None, "For https:// and rtsps://, trust this PEM file: a camera's certificate or its issuer's.", metavar="FILE"
    )
    insecure: bool = setting(False, "For https:// and rtsps://, accept any certificate.")

    def __post_init__(self) -> None:
        for name in ("start", "end"):
            object.__setattr__(self, name, parse_seconds(name, getattr(self, name)))
        if isinstance(self.ca_file, str | os.PathLike):
            object.__setattr__(self, "ca_file", os.path.expanduser(self.ca_file))  # noqa: PTH111 (keeps it a string)
        super().__post_init__()
        if self.capture_size is not None:
            parse_size("capture_size", self.capture_size)
        if self.end is not None and self.end <= (self.start or 0):
            raise SettingsError(f"end ({self.end:g} s) must be later than start ({self.start or 0:g} s)")
