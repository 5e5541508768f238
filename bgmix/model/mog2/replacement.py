"""A drop-in replacement for OpenCV's `BackgroundSubtractorMOG2`, with the same calls and the same masks."""

import dataclasses
import numbers
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from bgmix.compute.cpu import Cpu
from bgmix.compute.locks import create_fork_safe_lock
from bgmix.errors import InputError
from bgmix.files import write_atomically
from bgmix.model import storage
from bgmix.model.frames import FrameFormat
from bgmix.model.mog2.calls import (
    convert_to_image,
    is_umat,
    merge_planes,
    parse_apply_arguments,
    validate_image_format,
    validate_known_foreground,
    write_output,
)
from bgmix.model.mog2.method import Mog2
from bgmix.model.mog2.parameters import Parameters
from bgmix.settings.model import ModelSettings

_PARAMETER_FILES = (".xml", ".yml", ".yaml", ".json")
_NAME_IN_FILES = "BackgroundSubtractor.MOG2"


def createBackgroundSubtractorMOG2(
    history: int | None = 500,
    varThreshold: float | None = 16,
    detectShadows: bool | None = True,
    *,
    threads: int | None = None,
) -> BackgroundSubtractorMOG2:
    """As `cv2.createBackgroundSubtractorMOG2`. `threads` defaults to the core count, and changes no mask."""
    named_arguments = {"history": history, "varThreshold": varThreshold}
    # As in OpenCV, None or a number up to 0 selects the default, and the threshold is rounded to float32.
    overrides: dict[str, Any] = {
        name: value
        for name, value in named_arguments.items()
        if value is not None and not (isinstance(value, numbers.Real) and value <= 0)
    }
    parameters = Parameters(**overrides, detectShadows=True if detectShadows is None else detectShadows)
    parameters = dataclasses.replace(parameters, varThreshold=float(np.float32(parameters.varThreshold)))
    return BackgroundSubtractorMOG2(parameters, threads)


def _create_accessors(name: str) -> tuple[Callable[..., Any], Callable[..., None]]:
    def getter(self: BackgroundSubtractorMOG2) -> Any:
        return getattr(self._parameters, name)

    def setter(self: BackgroundSubtractorMOG2, *value: Any, **by_keyword: Any) -> None:
        # OpenCV's keywords are irregular (`ratio`, `ct`, `varMin`), and a single value is unambiguous.
        if len(values := [*value, *by_keyword.values()]) != 1:
            raise TypeError(f"{name} takes one value, not {len(values)}")
        self._set_parameters({name: values[0]})

    return getter, setter


class BackgroundSubtractorMOG2:
    """Made by `createBackgroundSubtractorMOG2`. Unlike OpenCV's, it can be pickled, copied, saved and loaded."""

    getBackgroundRatio, setBackgroundRatio = _create_accessors("backgroundRatio")
    getComplexityReductionThreshold, setComplexityReductionThreshold = _create_accessors("complexityReductionThreshold")
    getDetectShadows, setDetectShadows = _create_accessors("detectShadows")
    getHistory, setHistory = _create_accessors("history")
    getNMixtures, setNMixtures = _create_accessors("nmixtures")
    getShadowThreshold, setShadowThreshold = _create_accessors("shadowThreshold")
    getShadowValue, setShadowValue = _create_accessors("shadowValue")
    getVarInit, setVarInit = _create_accessors("varInit")
    getVarMax, setVarMax = _create_accessors("varMax")
    getVarMin, setVarMin = _create_accessors("varMin")
    getVarThreshold, setVarThreshold = _create_accessors("varThreshold")
    getVarThresholdGen, setVarThresholdGen = _create_accessors("varThresholdGen")

    def __init__(self, parameters: Parameters, threads: int | None = None) -> None:
        self._parameters = parameters
        self._settings = ModelSettings(method="mog2", threads=threads)
        self._lock = create_fork_safe_lock()
        self._format = FrameFormat((), "")
        self._model: Mog2 | None = None

    def apply(self, image: Any, *arguments: Any, **keywords: Any) -> Any:
        """`apply(image[, fgmask[, learningRate]])` or `apply(image, knownForegroundMask[, fgmask[, learningRate]])`.

        Returns the mask: 0 for background, 127 for shadow and 255 for foreground.
        """
        known_foreground, fgmask, rate = parse_apply_arguments(arguments, keywords)
        frame = convert_to_image(image)
        frame_format = validate_image_format(frame.shape, frame.dtype)
        known_mask = validate_known_foreground(known_foreground, frame.shape[:2])
        with self._lock:
            if self._model is None or frame_format != self._format or (rate or 0) >= 1:
                self._model = None  # free the old model before making the new
                self._format = frame_format
                self._model = self._create_model(frame_format)
            mask = self._model.apply(frame, rate, known_mask)
        return write_output(mask, fgmask, as_umat=any(map(is_umat, (image, known_foreground, fgmask))))

    def getBackgroundImage(self, backgroundImage: Any = None) -> Any:
        """A blend of the background's Gaussians, in the frames' dtype. It is empty before the first frame."""
        with self._lock:
            if self._model is None:
                return np.zeros((0, 0), np.uint8)
            shape, dtype = self._format
            planes = self._model.get_background_planes(as_uint8=dtype == "u1")
        image = merge_planes(planes, np.dtype(dtype)).reshape(shape)
        return write_output(image, backgroundImage, is_umat(backgroundImage))

    def save(self, filename: str | os.PathLike[str]) -> None:
        """Write the whole model, for `load`. A name in .xml, .yml or .json gets OpenCV's file: the parameters alone."""
        path = Path(filename)
        if path.suffix.lower() not in _PARAMETER_FILES:
            storage.write_snapshot(path, type(self).__name__, self._create_snapshot())
            return
        from bgmix.opencv import cv2

        text = cv2.FileStorage(path.suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
        self.write(text, self.getDefaultName())
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text.releaseAndGetString())

    @classmethod
    def load(cls, filename: str | os.PathLike[str], *, threads: int | None = None) -> Self:
        """Resume from a file that `save` wrote."""
        loaded = cls(Parameters(), threads)
        with storage.open_snapshot(filename, cls.__name__) as snapshot:
            loaded._restore_snapshot(snapshot)
        return loaded

    def write(self, fs: Any, name: str = "") -> None:
        """Write the parameters to a `cv2.FileStorage`, as OpenCV does."""
        from bgmix.opencv import cv2

        if name:
            fs.startWriteStruct(name, cv2.FILE_NODE_MAP)
        for key, value in {"format": 3, "name": _NAME_IN_FILES, **vars(self._parameters)}.items():
            fs.write(key, int(value) if isinstance(value, bool) else value)
        if name:
            fs.endWriteStruct()

    def read(self, fn: Any) -> None:
        """Take the parameters from a `cv2.FileNode`, which OpenCV's class or this one wrote."""
        if not fn.isMap() or fn.getNode("name").string() != _NAME_IN_FILES:
            raise InputError("this node of the file does not hold MOG2's parameters")
        nodes = {name: fn.getNode(name) for name in vars(self._parameters)}
        if missing := [name for name, node in nodes.items() if not (node.isInt() or node.isReal())]:
            raise InputError(f"the file gives no number for {missing[0]}")
        self._set_parameters({name: int(node.real()) if node.isInt() else node.real() for name, node in nodes.items()})

    def clear(self) -> None:
        """Does nothing, as in OpenCV. A learning rate of 1 restarts the model."""

    def empty(self) -> bool:
        return False

    def getDefaultName(self) -> str:
        return "BackgroundSubtractor_MOG2"

    def __getstate__(self) -> dict[str, Any]:
        return {"threads": self._settings.threads, **self._create_snapshot()._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        BackgroundSubtractorMOG2.__init__(self, Parameters(), state["threads"])
        self._restore_snapshot(storage.Snapshot(state["header"], state["arrays"]))

    def _set_parameters(self, changes: dict[str, Any]) -> None:
        with self._lock:
            self._parameters = dataclasses.replace(self._parameters, **changes)
            if self._model:
                self._model.set_parameters(self._parameters)

    def _create_model(self, frame_format: FrameFormat) -> Mog2:
        return Mog2(self._settings, Cpu(self._settings.threads), frame_format.shape, self._parameters)

    def _create_snapshot(self) -> storage.Snapshot:
        with self._lock:
            model = storage.encode_model(self._format, self._model) if self._model else None
            header = {"parameters": dataclasses.asdict(self._parameters), "model": model}
            return storage.Snapshot(header, self._model.export_state() if self._model else {})

    def _restore_snapshot(self, snapshot: storage.Snapshot) -> None:
        self._parameters = Parameters(**snapshot.header["parameters"])
        if (model := snapshot.header["model"]) is not None:
            self._format = validate_image_format(*storage.decode_format(model))
            self._model = self._create_model(self._format)
            storage.restore_model(self._model, model, snapshot.arrays)
