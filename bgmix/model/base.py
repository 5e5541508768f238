"""The interface between the subtractor and a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bgmix.compute.device import Device
from bgmix.compute.simd import Buffer
from bgmix.model.image import Encoding, Image
from bgmix.model.pixel_formats import decode_image
from bgmix.settings.model import ModelSettings

_MAX_SAVED_MAGNITUDE = 1e9
_BGR_ENCODING, _RGB_ENCODING = Encoding(), Encoding(is_rgb=1)


class Component(NamedTuple):
    """One of a pixel's Gaussians. `mean` has a value for each channel; `background` marks the first M."""

    weight: float
    mean: tuple[float, ...]
    sigma: float
    background: bool


class Method(ABC):
    """The model of one frame size. Its frames are *levels*: uint8, HxW or HxWx3, on its device."""

    def __init__(self, settings: ModelSettings, device: Device, shape: tuple[int, ...]) -> None:
        self.settings = settings
        self.device = device
        self.shape = shape
        self.rows, self.columns = shape[:2]
        self.channels = shape[2] if len(shape) == 3 else 1
        self.update_count = 0
        """The number of frames that the model has learned from."""
        self.scene_changed = False
        """See `Subtractor.scene_changed`."""
        self.device_state: dict[str, Buffer] = {}
        """Arrays on the device, by their keys in a saved model."""
        self.host_state: dict[str, np.ndarray] = {}
        """Small arrays on the host, likewise. With these and `update_count`, a model resumes exactly."""
        self._chroma_placeholder = device.allocate(1, np.uint8)
        self._last_mask: Buffer | None = None

    def create_image(self, frame: Buffer, is_rgb: bool = False) -> Image:
        """Wrap gray, BGR or RGB levels that are on the device."""
        encoding = _RGB_ENCODING if is_rgb and self.channels == 3 else _BGR_ENCODING
        return Image(frame, self._chroma_placeholder, self._chroma_placeholder, encoding)

    def allocate_state(self, key: str, size: int, dtype: DTypeLike) -> Buffer:
        """Return a flat array of zeros that is saved under `key`. Keys are part of the file format."""
        self.device_state[key] = self.device.allocate(size, dtype)
        return self.device_state[key]

    def reset(self) -> None:
        self.update_count = 0
        for buffer in self.device_state.values():
            self.device.clear(buffer)

    def export_state(self) -> dict[str, np.ndarray]:
        arrays = {key: self.device.download(buffer) for key, buffer in self.device_state.items()} | self.host_state
        return {key: array.copy() for key, array in arrays.items()}

    def restore_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Fill a new model from saved arrays. Raises ValueError or KeyError if they are corrupt."""
        for key, buffer in (self.device_state | self.host_state).items():
            array = arrays[key]
            if (array.shape, array.dtype) != (buffer.shape, buffer.dtype):  # kernels do not check bounds
                actual, expected = f"{array.dtype}{list(array.shape)}", f"{buffer.dtype}{list(buffer.shape)}"
                raise ValueError(f"array {key!r} has the wrong size or type: {actual}; expected {expected}")
            self.validate_array(key, array)
            if key in self.host_state:
                buffer[:] = array
            else:
                self.device.copy_into(buffer, array)

    def validate_array(self, key: str, array: np.ndarray) -> None:
        if array.dtype.kind == "f" and not np.all(np.abs(array) <= _MAX_SAVED_MAGNITUDE):
            raise ValueError(f"array {key!r} holds NaN or a value beyond ±{_MAX_SAVED_MAGNITUDE:g}")

    @abstractmethod
    def apply(self, frame: Buffer, learning_rate: float | None) -> Buffer:
        """Return the frame's mask, and update the model unless `learning_rate` is 0. The first frame always updates."""

    def apply_image(self, image: Image, learning_rate: float | None) -> Buffer:
        """`apply` for any pixel format. The default converts RGB and YUV to BGR."""
        self._last_mask = self.apply(decode_image(self.device, image), learning_rate)
        return self._last_mask

    def get_confidence(self) -> np.ndarray:
        """See `Subtractor.get_confidence`. The default is the last mask, as 0 or 1."""
        if self._last_mask is None:
            return np.zeros((self.rows, self.columns), np.float32)
        return (self.device.download(self._last_mask) == 255).astype(np.float32)

    @abstractmethod
    def get_background(self) -> np.ndarray:
        """Return the background image, as float levels in the frames' shape."""

    @abstractmethod
    def get_components(self, x: int, y: int) -> list[Component]:
        """Return the pixel's Gaussians in rank order, in levels."""

    def train(self, frames: np.ndarray) -> None:
        """Initialize an empty model from a stack of gray or BGR frames."""
        for frame in frames:
            self.apply(self.device.upload(frame), None)
