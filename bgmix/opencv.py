"""OpenCV, or one line on why it cannot load. Import it from here: `from bgmix.opencv import cv2`."""

from bgmix.errors import DeviceError

try:
    import cv2
except ImportError as error:
    raise DeviceError(
        f"OpenCV cannot load ({error}): run `apt install libgl1 libglib2.0-0`, "
        "or replace opencv-python with opencv-python-headless"
    ) from None

__all__ = ["cv2"]
