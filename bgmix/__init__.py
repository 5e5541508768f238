"""Find what moves in video from a fixed camera."""

# Numba needs this module, which cannot be imported once the main thread has ended while others still run.
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING

from bgmix.errors import BgmixError, BgmixWarning, DeviceError, InputError, OutputError, RestartWarning, SettingsError

__version__ = "0.2.0"

__all__ = [
    "BgmixError",
    "BgmixWarning",
    "Blob",
    "Box",
    "DeviceError",
    "Event",
    "Frame",
    "InputError",
    "OutputError",
    "RestartWarning",
    "Result",
    "SettingsError",
    "Subtractor",
    "Track",
    "Tracker",
    "Video",
    "Watch",
    "createBackgroundSubtractorMOG2",
    "find_blobs",
    "fit_mixture",
    "open_video",
    "watch",
]

if TYPE_CHECKING:
    from bgmix.mixture import fit_mixture
    from bgmix.model.mog2.replacement import createBackgroundSubtractorMOG2
    from bgmix.model.subtractor import Subtractor
    from bgmix.motion import Blob, Box, Event, Track, Tracker, find_blobs
    from bgmix.pipeline import Result, Watch, watch
    from bgmix.video import Frame, Video, open_video
else:
    # Imported on first use: Numba, PyAV and OpenCV would make `bgmix --help` take a second.
    _LAZY_EXPORTS = {
        "bgmix.mixture": ("fit_mixture",),
        "bgmix.model.mog2.replacement": ("createBackgroundSubtractorMOG2",),
        "bgmix.model.subtractor": ("Subtractor",),
        "bgmix.motion": ("Blob", "Box", "Event", "Track", "Tracker", "find_blobs"),
        "bgmix.pipeline": ("Result", "Watch", "watch"),
        "bgmix.video": ("Frame", "Video", "open_video"),
    }

    def __getattr__(name: str) -> object:
        for module_name, names in _LAZY_EXPORTS.items():
            if name in names:
                globals()[name] = value = getattr(import_module(module_name), name)
                return value
        raise AttributeError(f"module 'bgmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
