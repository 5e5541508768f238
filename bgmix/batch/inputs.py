"""The recordings that patterns match, and their paths within the tree that the outputs mirror."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePath

from bgmix.errors import InputError
from bgmix.urls import redact_url
from bgmix.video.image_directory import list_images

_VIDEO_SUFFIXES = (
    *(".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg"),
    *(".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
)


@dataclass(frozen=True)
class Recording:
    name: str
    """The path as the pattern matched it."""
    path: Path
    """Absolute, because a worker has its own working directory."""
    relative_directory: Path
    """Its parent directory, relative to the common root of all patterns."""


def find_recordings(patterns: Sequence[str]) -> tuple[list[Recording], dict[str, str]]:
    """Return each recording once, and an error for each pattern or directory that yields none."""
    names: dict[Path, str] = {}
    errors: dict[str, str] = {}
    directories = []
    for pattern in patterns:
        matches, root = _expand_pattern(os.path.expanduser(pattern))  # noqa: PTH111 (Path would drop a trailing slash)
        matched_names = {_make_absolute(name): name for name in _expand_directories(matches, errors)}
        if not matched_names:
            redacted = redact_url(pattern)
            errors.setdefault(redacted, f"found no recording at {redacted}")
            continue
        names = matched_names | names
        directories += [_make_absolute(root), *(path.parent for path in matched_names)]
    relative_paths = strip_common_root(directories)
    return [Recording(name, path, relative_paths[path.parent]) for path, name in sorted(names.items())], errors


def strip_common_root[P: PurePath](directories: Sequence[P]) -> dict[P, Path]:
    """Map absolute directories to relative ones. Those on different drives start with the drive's name."""
    if len({directory.anchor.casefold() for directory in directories}) > 1:
        return {
            directory: Path(re.sub(r"\W+", "_", directory.anchor).strip("_"), *directory.parts[1:])
            for directory in directories
        }
    root = directories[0] if directories else PurePath()
    for directory in directories:
        while not directory.is_relative_to(root):
            root = root.parent
    return {directory: Path(*directory.relative_to(root).parts) for directory in directories}


def compute_fingerprint(path: Path) -> list[int]:
    """Return the file count, total size and summed modification time of a file or of a directory's images."""
    try:
        statuses = [(path / name).stat() for name in list_images(path)] if path.is_dir() else [path.stat()]
    except OSError as error:
        raise InputError(f"cannot open {path}: {error.strerror}") from None
    if not all(stat.S_ISREG(status.st_mode) for status in statuses):
        raise InputError(f"{path} is a pipe or a device, not a recording")
    return [len(statuses), sum(status.st_size for status in statuses), sum(status.st_mtime_ns for status in statuses)]


def _make_absolute(name: str | Path) -> Path:
    """Symbolic links are kept, except before a `..`, which refers to the parent of a link's target."""
    parts = Path(name).absolute().parts
    resolved_count = len(parts) - parts[::-1].index("..") if ".." in parts else 1
    return Path(*parts[:resolved_count]).resolve().joinpath(*parts[resolved_count:])


def _expand_pattern(pattern: str) -> tuple[list[str], Path]:
    """Return the matches, and the directory before the first wildcard, which new files cannot change."""
    if os.path.isdir(pattern):  # noqa: PTH112 (never raises)
        return [pattern], Path(pattern)
    if os.path.lexists(pattern):
        return [pattern], Path(pattern).parent
    # Recorders put brackets in file names, so brackets are tried as literals before they are tried as wildcards.
    for glob_pattern, wildcards in ((pattern.replace("[", "[[]"), "*?"), (pattern, "*?[")):
        if matches := glob.glob(glob_pattern, recursive=True):  # noqa: PTH207 (Path.glob takes no absolute pattern)
            return sorted(matches), Path(*takewhile(set(wildcards).isdisjoint, Path(pattern).parts))
    return [], Path()


def _expand_directories(matches: list[str], errors: dict[str, str]) -> Iterator[str]:
    """A directory yields the videos below it or, if there are none, itself as a sequence of images."""

    def record_error(error: OSError) -> None:
        errors[error.filename] = f"cannot read {error.filename}: {error.strerror}"

    for match in matches:
        if not os.path.isdir(match):  # noqa: PTH112 (never raises)
            yield match
            continue
        videos = []
        for directory, subdirectories, file_names in os.walk(match, onerror=record_error):
            subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
            for name in file_names:
                if name.lower().endswith(_VIDEO_SUFFIXES) and not name.startswith("."):
                    videos.append(str(Path(directory, name)))
        if videos:
            yield from videos
        elif match not in errors and list_images(Path(match)):
            yield match
