"""The latest image of a camera. It is drawn and encoded only on request, outside the camera's threads."""

from bgmix.opencv import cv2
from bgmix.outputs.overlay import Painter
from bgmix.outputs.sink import Sink, VideoInfo
from bgmix.pipeline import Result

_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 80]


class LiveView(Sink):
    def __init__(self, video: VideoInfo) -> None:
        self.video = video
        self.result: Result | None = None
        self._painter: Painter | None = None

    def write(self, result: Result) -> None:
        self.result = result

    def encode_jpeg(self, max_width: int) -> bytes:
        """Return the overlay of `result` with square pixels. Only one thread may call this at a time."""
        assert self.result is not None
        self._painter = self._painter or Painter(self.video.region_mask)
        image = self._painter(self.result)
        width = min(self.video.width, max_width)
        height = max(1, round(width * self.video.height / self.video.width / self.video.pixel_aspect))
        while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:  # halving is the fast case of INTER_AREA
            image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        if image.shape[:2] != (height, width):
            image = cv2.resize(image, (width, height))
        return cv2.imencode(".jpg", image, _JPEG_OPTIONS)[1].tobytes()
