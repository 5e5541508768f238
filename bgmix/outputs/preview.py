"""The overlay in a window."""

import os
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

from bgmix.errors import DeviceError
from bgmix.opencv import cv2
from bgmix.outputs.sink import Sink, VideoInfo
from bgmix.pipeline import Result

_QUIT_KEYS = (ord("q"), 27)  # 27 is Esc
_REDRAW_INTERVAL_SECONDS = 1 / 40
_MAX_FRAME_DELAY_SECONDS = 0.2  # a time-lapse would otherwise freeze the window
_MAX_WIDTH = 1280
_MAX_HEIGHT = 720


def check_display() -> None:
    """OpenCV aborts the process if it cannot open a window, so a subprocess tries first."""
    remedy = "--overlay FILE.mp4 writes the same image"
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        raise DeviceError(f"--show needs a display, and DISPLAY is not set; {remedy}")
    probe = "import cv2, os; cv2.namedWindow('bgmix'); os._exit(0)"
    if subprocess.run([sys.executable, "-c", probe], stdin=subprocess.DEVNULL, capture_output=True).returncode:
        raise DeviceError(
            f"--show cannot open a window: the display does not respond, or OpenCV is the headless build; {remedy}"
        )


class PreviewSink(Sink):
    """With `real_time`, a recording plays at its own speed. Otherwise at most 40 frames a second are drawn."""

    def __init__(
        self, video: VideoInfo, render: Callable[[Result], np.ndarray], stop_run: Callable[[], None], real_time: bool
    ) -> None:
        self._title = "bgmix: " + video.name.encode("ascii", "replace").decode()
        self._render = render
        self._stop_run = stop_run
        self._real_time = real_time
        self._last_draw_time = 0.0
        self._time_offset = 0.0
        self._is_open = True
        scale = min(1, _MAX_WIDTH / video.width, _MAX_HEIGHT / video.height)
        cv2.namedWindow(self._title, cv2.WINDOW_NORMAL | cv2.WINDOW_KEEPRATIO | cv2.WINDOW_GUI_NORMAL)
        cv2.resizeWindow(self._title, round(video.width * scale), round(video.height * scale))

    def write(self, result: Result) -> None:
        if not self._is_open:
            return
        if self._real_time:
            self._time_offset = self._time_offset or time.monotonic() - result.frame.time
            delay = max(self._time_offset + result.frame.time - time.monotonic(), 0)
            time.sleep(min(delay, _MAX_FRAME_DELAY_SECONDS))
            self._time_offset -= max(delay - _MAX_FRAME_DELAY_SECONDS, 0)
        if time.monotonic() - self._last_draw_time > _REDRAW_INTERVAL_SECONDS:
            self._last_draw_time = time.monotonic()
            cv2.imshow(self._title, self._render(result))
            self.poll(is_offline=False)

    def poll(self, is_offline: bool) -> None:
        """Process the window's events. A quit key or the close button ends the run."""
        if self._is_open and self._last_draw_time and (cv2.waitKey(1) in _QUIT_KEYS or not self._is_visible()):
            self._is_open = False
            self._stop_run()

    def close(self, completed: bool) -> None:
        cv2.destroyAllWindows()

    def _is_visible(self) -> bool:
        try:
            return cv2.getWindowProperty(self._title, cv2.WND_PROP_VISIBLE) != 0
        except cv2.error:  # Qt shuts down with its last window
            return False
