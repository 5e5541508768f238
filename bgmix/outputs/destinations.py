"""Output paths, and the checks that no input is overwritten and no file is replaced without `--overwrite`."""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bgmix.errors import OutputError, SettingsError
from bgmix.files import translate_os_errors

LOG_OPTIONS = ("events", "tracks")
"""The outputs that a live source appends to."""
_URL_SCHEME = re.compile(r"(rtsp|rtmp|http|ftp)s?:|(tcp|udp|srt|rtp):", re.IGNORECASE)  # `Path` has collapsed the //


@dataclass(frozen=True)
class Destination:
    """A file or, with `pattern`, the files in a directory whose names match that regular expression."""

    option: str
    path: Path
    pattern: str | None = None

    def __post_init__(self) -> None:
        # A directory must not be created from a misplaced URL and its password.
        if any(map(_URL_SCHEME.fullmatch, self.path.parts[:-1])):
            raise SettingsError(f"--{self.option} must be a path, not a URL")

    @property
    def directory(self) -> Path:
        """The directory in which the files are created."""
        return self.path if self.pattern else self.path.resolve().parent

    @property
    def is_stream(self) -> bool:
        """Whether the path is a device or a named pipe."""
        return not self.pattern and self.path.exists() and not self.path.is_file()

    def list_existing(self) -> list[Path]:
        with translate_os_errors(self.path):
            if self.pattern is None:
                return [self.path] if self.path.is_file() else []
            names = os.listdir(self.path) if self.path.is_dir() else []  # noqa: PTH208 (far faster on many files)
        return [self.path / name for name in sorted(names) if re.fullmatch(self.pattern, name)]

    def prepare(self) -> None:
        """Create the directory and test that it is writable, so that an error occurs before the work, not after."""
        with translate_os_errors(self.path):
            if not self.pattern and self.path.is_dir():
                raise OutputError(f"cannot write {self.path}: it is a directory")
            if self.directory.exists() and not self.directory.is_dir():
                raise OutputError(f"cannot write {self.path}: {self.directory.name} is a file, not a directory")
            if not self.is_stream:
                self.directory.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self.directory).close()


def check_destinations(destinations: list[Destination], inputs: list[Path], overwrite: bool) -> None:
    """Raise if two destinations collide, if one is among `inputs`, or if one exists and `overwrite` is false."""
    input_paths = {_get_file_id(path): path for path in inputs}
    input_paths.pop(None, None)
    by_real_path: dict[str, Destination] = {}
    for destination in destinations:
        other = by_real_path.setdefault(os.path.realpath(destination.path), destination)
        if other is not destination and not (other.pattern and destination.pattern):
            raise SettingsError(f"--{other.option} and --{destination.option} both name {destination.path}")
        existing = destination.list_existing()
        for path in (destination.path, *existing):
            if input_path := input_paths.get(_get_file_id(path)):
                raise SettingsError(f"--{destination.option} would write over the input {input_path}; name another")
        if destination.option in ("background", "heatmap") and _get_file_id(destination.directory) in input_paths:
            raise SettingsError(
                f"--{destination.option} would write over the input: {destination.path} is among its frames"
            )
        if existing and not overwrite:
            raise OutputError(f"{existing[0]} exists; pass --overwrite to replace it")


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return what identifies a file under all of its names, or None if there is no such file."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino


def find_unused_path(path: Path) -> Path:
    """Return the first of NAME.EXT, NAME_2.EXT, NAME_3.EXT, ... that does not exist."""
    candidate, number = path, 1
    while os.path.lexists(candidate):
        number += 1
        candidate = path.with_stem(f"{path.stem}_{number}")
    return candidate


def remove_stale_files(paths: Iterable[Path]) -> None:
    """Remove what an earlier, longer run left in a directory, which would be mistaken for part of this run."""
    for path in paths:
        with translate_os_errors(path):
            path.unlink(missing_ok=True)
