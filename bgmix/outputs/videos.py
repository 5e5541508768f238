"""Output videos with a frame for each frame of the source."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bgmix.outputs.sink import Sink, VideoInfo
from bgmix.pipeline import Result
from bgmix.video import VideoWriter
from bgmix.video.writer import Content


class VideoSink(Sink):
    """Encodes the image that `render` makes of each result, at the source's timestamps."""

    def __init__(
        self, path: Path, video: VideoInfo, render: Callable[[Result], np.ndarray], content: Content = "view"
    ) -> None:
        self._render = render
        self._writer = VideoWriter(
            path, video.rate, content, threads=video.thread_count, pixel_aspect=video.pixel_aspect
        )

    def write(self, result: Result) -> None:
        self._writer.write(self._render(result), result.frame.time)

    def close(self, completed: bool) -> None:
        self._writer.close()
