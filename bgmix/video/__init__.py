"""Frames from files, directories, pipes, cameras and arrays, and video files on disk. Only this package uses PyAV."""

from bgmix.errors import Warn, emit_warning
from bgmix.video.frame import Frame
from bgmix.video.opening import Source, get_local_path, list_local_paths, open_video
from bgmix.video.reader import TIME_TOLERANCE
from bgmix.video.receiver import AuthenticationError
from bgmix.video.source import Video
from bgmix.video.writer import VideoWriter

__all__ = [
    "TIME_TOLERANCE",
    "AuthenticationError",
    "Frame",
    "Source",
    "Video",
    "VideoWriter",
    "Warn",
    "emit_warning",
    "get_local_path",
    "list_local_paths",
    "open_video",
]
