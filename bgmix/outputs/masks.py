"""A mask for every frame, as a lossless video or a directory of PNGs."""

from contextlib import suppress
from pathlib import Path

from bgmix.errors import SettingsError
from bgmix.files import translate_os_errors
from bgmix.outputs.destinations import Destination
from bgmix.outputs.sink import Sink
from bgmix.pipeline import Result
from bgmix.video.png import encode_png
from bgmix.video.writer import VIDEO_SUFFIXES

# A name with one of these suffixes is meant as a file, so creating a directory would surprise the user.
_UNSUPPORTED_SUFFIXES = (
    *(".webm", ".wmv", ".flv", ".ts", ".m4v", ".mpg", ".mpeg"),
    *(".gif", ".png", ".jpg", ".tif", ".npy", ".npz"),
)


def create_mask_destination(name: str) -> Destination:
    path = Path(name)
    if not name.endswith(("/", "\\")):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            return Destination("masks", path)
        if path.suffix.lower() in _UNSUPPORTED_SUFFIXES or name == "-":
            raise SettingsError(
                f"cannot write masks to {name}: name a directory, or a {', '.join(VIDEO_SUFFIXES)} file"
            )
    return Destination("masks", path, r"mask-\d{6,}\.png")


class MaskDirectorySink(Sink):
    """Writes 8 bits per pixel, since some readers decode a 1-bit PNG as 0 and 1."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._temporary_path = directory / ".bgmix-mask.png"  # write_atomically costs too much for each frame

    def write(self, result: Result) -> None:
        path = self._directory / f"mask-{result.frame.index:06}.png"
        with translate_os_errors(path):
            self._temporary_path.write_bytes(encode_png(result.mask))
            self._temporary_path.replace(path)

    def close(self, completed: bool) -> None:
        with suppress(OSError):
            self._temporary_path.unlink()
