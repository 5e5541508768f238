"""The public subtractor: validates its arguments, and runs one method on one device."""

import dataclasses
import numbers
import os
from collections.abc import Iterable
from importlib import import_module
from typing import Any, Self, Unpack

import numpy as np

from bgmix.compute.device import open_device
from bgmix.compute.locks import create_fork_safe_lock
from bgmix.compute.quantize import quantize_frame
from bgmix.errors import InputError, RestartWarning, SettingsError, emit_warning
from bgmix.model import storage
from bgmix.model.base import Component, Method
from bgmix.model.frames import FrameFormat, raise_not_an_array, validate_format
from bgmix.model.pixel_formats import (
    YUV_FORMATS,
    PixelFormat,
    decode_image,
    encode_yuv,
    get_array_format,
    get_planes_format,
    upload_yuv,
    validate_pixel_format,
)
from bgmix.model.quantization import Quantizer, get_sample_spacing
from bgmix.settings.declare import validate_names
from bgmix.settings.keywords import ModelKeywords, ModelKeywordsWithoutMethod
from bgmix.settings.model import ModelSettings
from bgmix.yuv import YuvPlanes

_METHOD_CLASSES = {"robust": "Robust", "classic": "Classic", "mog2": "Mog2"}  # each in bgmix.model.NAME.method
_LAYOUT_SETTINGS = ("method", "components", "slow_objects")  # they determine the arrays of a saved model
_MAX_TRAINING_BYTES = 1 << 30


class Subtractor:
    """Finds what moves in the frames of one fixed camera.

    >>> subtractor = Subtractor()
    >>> mask = subtractor.apply(np.zeros((120, 160, 3), np.uint8))

    `pixel_format` is that of the arrays given to `apply` and `train`. The other keywords are the fields of
    `bgmix.settings.model.ModelSettings`.
    """

    def __init__(
        self,
        method: str = ModelSettings.method,
        *,
        pixel_format: PixelFormat = "bgr",
        **settings: Unpack[ModelKeywordsWithoutMethod],
    ) -> None:
        validate_names(settings, ModelSettings.get_names())
        self._initialize(ModelSettings(method=method, **settings), pixel_format)
        self.settings.warn_about_unused(self.settings.method)

    def _initialize(self, settings: ModelSettings, pixel_format: PixelFormat) -> None:
        self.settings = settings
        self.pixel_format = validate_pixel_format(pixel_format)
        self.warn_on_scene_change = True
        """Whether `apply` emits a `BgmixWarning` each time `scene_changed` becomes True."""
        self.frames_seen = 0
        """The number of frames since the format last changed or the caller restarted the model."""
        self._device = open_device(settings.device, settings.threads)
        self._lock = create_fork_safe_lock()
        self._format = FrameFormat((), "")
        self._quantizer = Quantizer()
        self._method: Method | None = None

    def __repr__(self) -> str:
        return f"<bgmix.Subtractor {self.settings.method}, {self.frames_seen} frames>"

    @property
    def scene_changed(self) -> bool:
        """True from when the camera is found covered, blinded or moved until the model matches the view again.

        Only the robust method detects this.
        """
        method = self._method
        return method is not None and method.scene_changed

    @property
    def level_size(self) -> float:
        """The size of one of the model's 256 levels, in the frames' units. It is 1 for uint8."""
        return self._quantizer.span / 255

    def apply(self, frame: Any, learning_rate: float | None = None) -> Any:
        """Learn from a frame, and return its mask: uint8 HxW, 255 where something moves.

        The frame is an array in `pixel_format`, or a `YuvPlanes`. "bgr" and "rgb" also accept gray, and alpha.
        `learning_rate` runs from 0, which freezes the model, to 1, which restarts it from this frame. None, or a
        negative number, leaves it to `history`. A frame of a new size or format restarts it with a `RestartWarning`.
        With `device="cuda"`, a frame that is on the GPU gives a mask that is on the GPU.
        """
        rate = _validate_learning_rate(learning_rate)
        device = self._device
        if isinstance(frame, YuvPlanes):
            frame_format = get_planes_format(frame)
        else:
            frame = device.import_frame(frame)
            if not device.is_array(frame):
                raise_not_an_array(frame)
            frame_format = get_array_format(frame.shape, frame.dtype, self.pixel_format)
        with self._lock:
            method = self._method
            if method is not None and frame_format != self._format:
                emit_warning(
                    f"frames changed from {self._format} to {frame_format}; the model restarts", RestartWarning
                )
            if method is None or frame_format != self._format or rate == 1:
                method = None  # so that `_restart` frees it
                method = self._method = self._restart(frame_format, frame)
            elif frame_format.dtype != "uint8" and rate != 0:
                method = self._method = self._requantize(method, frame)
            self.frames_seen += 1
            if self._is_yuv(frame):
                image = upload_yuv(device, frame, self.pixel_format)
            else:
                levels = device.quantize(frame, self._quantizer.offset, self._quantizer.scale)
                image = method.create_image(levels, self.pixel_format == "rgb")
            was_scene_changed = method.scene_changed
            mask = device.export_mask(method.apply_image(image, rate), frame)
        if method.scene_changed and not was_scene_changed and self.warn_on_scene_change:
            emit_warning(f"scene change at frame {self.frames_seen - 1}; the camera is covered, blinded or moved")
        return mask

    def get_confidence(self) -> np.ndarray:
        """Return the last frame's foreground scores: float32 HxW in 0-1, at least 0.5 exactly where the mask is 255.

        They are computed by this call. The classic and mog2 methods give only 0 and 1.
        """
        with self._lock:
            return self._get_method().get_confidence()

    def train(self, frames: Iterable[np.ndarray | YuvPlanes]) -> None:
        """Restart from a batch fit to these frames, which may show objects. `apply` then continues online.

        Of more than 1 GiB of frames, an evenly spaced sample is used.
        """
        sample, frame_count = _sample_training_frames(map(self._convert_training_frame, frames))
        frame_format = validate_format(sample[0].shape, sample[0].dtype)
        with self._lock:
            self._method = self._restart(frame_format, sample[len(sample) // 2])
            stack = np.empty((len(sample), *frame_format.level_shape), np.uint8)
            for index in reversed(range(len(sample))):
                stack[index] = quantize_frame(sample.pop(), self._quantizer.offset, self._quantizer.scale)
            self._method.train(stack)
            self.frames_seen = frame_count

    def background(self) -> np.ndarray:
        """Return the background image, in the frames' pixel format, shape, dtype and units. Alpha is opaque."""
        with self._lock:
            levels = np.clip(self._get_method().get_background(), 0, 255)
            if self.pixel_format in YUV_FORMATS and levels.ndim == 3:
                return encode_yuv(levels, self.pixel_format)
            if self.pixel_format == "rgb" and levels.ndim == 3:
                levels = np.ascontiguousarray(levels[..., ::-1])
            if self._format.shape[2:] == (4,):
                levels = np.dstack([levels, np.full(levels.shape[:2], 255, levels.dtype)])
            return self._quantizer.dequantize(levels, self._format.dtype).reshape(self._format.shape)

    def components_at(self, x: int, y: int) -> list[Component]:
        """Return the Gaussians of the pixel in column `x` and row `y`, in rank order and in the frames' units.

        A color mean is RGB if `pixel_format` is "rgb", else BGR.
        """
        step = -1 if self.pixel_format == "rgb" else 1
        with self._lock:
            method = self._get_method()
            if not (0 <= x < method.columns and 0 <= y < method.rows):
                raise InputError(f"pixel ({x}, {y}) lies outside the {method.columns}x{method.rows} frame")
            return [
                component._replace(
                    mean=tuple(self._quantizer.offset + self.level_size * level for level in component.mean[::step]),
                    sigma=self.level_size * component.sigma,
                )
                for component in method.get_components(x, y)
            ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its settings. An existing file is replaced only once the new one is complete."""
        storage.write_snapshot(path, "Subtractor", self._create_snapshot())

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, pixel_format: PixelFormat | None = None, **settings: Unpack[ModelKeywords]
    ) -> Self:
        """Resume from a saved model. Keywords override its settings; `threads` and `device` are never saved."""
        validate_names(settings, ModelSettings.get_names())
        requested = ModelSettings(**settings)  # validated here, so that a usage error is not reported as corruption
        overrides = {name: getattr(requested, name) for name in settings}
        if pixel_format is not None:
            overrides["pixel_format"] = validate_pixel_format(pixel_format)
        with storage.open_snapshot(path, "Subtractor") as snapshot:
            saved = {**snapshot.header["settings"], "pixel_format": snapshot.header.get("pixel_format", "bgr")}
            conflicts = [name for name in _LAYOUT_SETTINGS if overrides.get(name, saved[name]) != saved[name]]
            if not conflicts:
                subtractor = cls(**{**saved, **overrides})
                subtractor._restore_snapshot(snapshot)
                return subtractor
        raise SettingsError(f"{path} was made with {conflicts[0]} = {saved[conflicts[0]]}, which cannot be changed")

    def __getstate__(self) -> dict[str, Any]:
        header, arrays = self._create_snapshot()
        return {"settings": dataclasses.asdict(self.settings), "header": header, "arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._initialize(ModelSettings(**state["settings"]), state["header"].get("pixel_format", "bgr"))
        self._restore_snapshot(storage.Snapshot(state["header"], state["arrays"]))

    def _create_snapshot(self) -> storage.Snapshot:
        header = {"settings": storage.encode_settings(self.settings), "pixel_format": self.pixel_format}
        with self._lock:
            if self._method is None:
                return storage.Snapshot({**header, "model": None}, {})
            model = storage.encode_model(self._format, self._method)
            model["units"] = storage.encode_quantizer(self._quantizer)
            arrays = self._method.export_state()
            return storage.Snapshot({**header, "model": model, "frames_seen": self.frames_seen}, arrays)

    def _restore_snapshot(self, snapshot: storage.Snapshot) -> None:
        if (model := snapshot.header["model"]) is not None:
            self._format = validate_format(*storage.decode_format(model))
            self._quantizer = storage.decode_quantizer(model["units"])
            self.frames_seen = storage.read_count(snapshot.header, "frames_seen")
            self._method = self._create_method()
            storage.restore_model(self._method, model, snapshot.arrays)

    def _is_yuv(self, frame: Any) -> bool:
        return self.pixel_format in YUV_FORMATS or isinstance(frame, YuvPlanes)

    def _convert_training_frame(self, frame: np.ndarray | YuvPlanes) -> np.ndarray:
        """Validate the frame, and return it as gray or BGR in its own dtype."""
        if isinstance(frame, YuvPlanes):
            get_planes_format(frame)
        elif isinstance(frame, np.ndarray):
            get_array_format(frame.shape, frame.dtype, self.pixel_format)
            if self.pixel_format == "rgb" and frame.shape[2:] in ((3,), (4,)):
                return frame[..., [2, 1, 0, 3][: frame.shape[2]]]
            if self.pixel_format not in YUV_FORMATS:
                return frame
        else:
            raise_not_an_array(frame)
        return self._device.download(decode_image(self._device, upload_yuv(self._device, frame, self.pixel_format)))

    def _get_method(self) -> Method:
        if self._method is None:
            raise InputError("the subtractor has seen no frame yet")
        return self._method

    def _create_method(self) -> Method:
        name = self.settings.method
        method_class = getattr(import_module(f"bgmix.model.{name}.method"), _METHOD_CLASSES[name])
        return method_class(self.settings, self._device, self._format.level_shape)

    def _sample_rows(self, frame: Any) -> np.ndarray:
        return self._device.sample_rows(frame, get_sample_spacing(frame.shape[0]))

    def _restart(self, frame_format: FrameFormat, frame: Any) -> Method:
        self._method = None  # frees the old model before the new one is allocated
        self._format = frame_format
        self.frames_seen = 0
        self._quantizer = Quantizer() if frame_format.dtype == "uint8" else Quantizer.fit(self._sample_rows(frame))
        return self._create_method()

    def _requantize(self, method: Method, frame: Any) -> Method:
        """If the frames have moved to another range of values, restart from the background in the new levels."""
        was_provisional = self._quantizer.is_provisional
        quantizer = self._quantizer.refit(self._sample_rows(frame), self.frames_seen)
        if quantizer is None:
            return method
        background = self._quantizer.dequantize(method.get_background(), "float64")
        self._quantizer = quantizer
        method = self._create_method()
        if not was_provisional:
            method.apply(self._device.quantize(background, quantizer.offset, quantizer.scale), None)
        return method


def _validate_learning_rate(rate: Any) -> float | None:
    if rate is None:
        return None
    if not isinstance(rate, numbers.Real) or not float(rate) <= 1:
        raise SettingsError(f"learning_rate must be None or a number up to 1, not {rate!r}")
    return float(rate) if float(rate) >= 0 else None


def _sample_training_frames(frames: Iterable[np.ndarray]) -> tuple[list[np.ndarray], int]:
    """Return copies of evenly spaced frames, within the memory limit, and the total number of frames."""
    sample: list[np.ndarray] = []
    frame_count = 0
    spacing = 1
    for frame in frames:
        frame_format = FrameFormat(frame.shape, frame.dtype.name)
        if not frame_count:
            expected = frame_format
        elif frame_format != expected:
            raise InputError(
                f"train: frame {frame_count} has format {frame_format}; expected {expected}, the format of frame 0"
            )
        if frame_count % spacing == 0:
            sample.append(frame.copy())  # the caller may reuse its buffer
        if len(sample) > 8 and len(sample) * frame.nbytes > _MAX_TRAINING_BYTES:
            sample = sample[::2]
            spacing *= 2
        frame_count += 1
    if not frame_count:
        raise InputError("there are no frames to train on")
    return sample, frame_count
