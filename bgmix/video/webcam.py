"""A camera on this machine, through OpenCV, which supports each system's drivers."""

from functools import partial

from bgmix.errors import InputError, Warn
from bgmix.opencv import cv2
from bgmix.settings.source import SourceSettings, parse_size
from bgmix.video.live import LiveReader
from bgmix.video.reader import DEFAULT_RATE, MAX_RATE
from bgmix.video.receiver import Connection, ConnectionLostError, EncodedFrame, Receiver


def open_webcam(device: int | str, settings: SourceSettings, warn: Warn) -> LiveReader:
    name = f"camera {device}"
    try:
        capture = _connect(device, settings)
    except ConnectionLostError as error:
        raise InputError(f"cannot open {name}: {error}") from None
    rate = capture.get(cv2.CAP_PROP_FPS)
    if not 0 < rate <= MAX_RATE:
        rate = DEFAULT_RATE
    size = (round(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), round(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)))
    if settings.capture_size and parse_size("capture_size", settings.capture_size) != size:
        warn(f"{name} does not offer capture_size {settings.capture_size}; it delivers {size[0]}x{size[1]}")
    if settings.fps and abs(rate - settings.fps) > 0.5:
        warn(f"{name} does not offer fps {settings.fps:g}; it delivers {rate:g}")
    receiver = Receiver(_read_connection(capture), lambda: _read_connection(_connect(device, settings)))
    return LiveReader(receiver, name, rate, warn)


def _connect(device: int | str, settings: SourceSettings) -> cv2.VideoCapture:
    logging = cv2.utils.logging
    previous_level = logging.getLogLevel()
    logging.setLogLevel(logging.LOG_LEVEL_SILENT)  # each driver that fails would print a line
    try:
        capture = cv2.VideoCapture(device, cv2.CAP_ANY if isinstance(device, int) else cv2.CAP_V4L2)
    finally:
        logging.setLogLevel(previous_level)
    if not capture.isOpened():
        raise ConnectionLostError("it is not connected, another program uses it, or permission is denied")
    if settings.capture_size:
        width, height = parse_size("capture_size", settings.capture_size)
        # USB 2 carries the larger sizes at full rate only as MJPEG. A driver without it ignores the request.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
    if settings.fps:
        capture.set(cv2.CAP_PROP_FPS, settings.fps)
    return capture


def _read_connection(capture: cv2.VideoCapture) -> Connection:
    try:
        while (image := capture.read()[1]) is not None:
            yield EncodedFrame(partial(list, [image]), is_keyframe=True, size=image.nbytes)
    finally:
        capture.release()
