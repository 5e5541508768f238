"""OpenCV's calling conventions: overloads, output arguments, `cv2.UMat`, and which arrays count as images."""

import math
import numbers
import sys
from typing import Any

import numpy as np

from bgmix.errors import InputError, SettingsError
from bgmix.model.frames import FrameFormat, raise_not_an_array, validate_size

_MAX_CHANNELS = 128


def is_umat(value: Any) -> bool:
    return type(value).__name__ == "UMat"  # by name, so that the replacement works where OpenCV cannot load


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_umat(value)


def parse_apply_arguments(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any, float | None]:
    """Return the known foreground, the output array and the rate. As in OpenCV, the shorter overload is tried first."""
    names = ["knownForegroundMask", "fgmask", "learningRate"]
    fits_shorter_form = len(arguments) < 3 and not any(map(_is_array, arguments[1:]))
    if fits_shorter_form and keywords.keys().isdisjoint(names[1 : 1 + len(arguments)]):
        names = names[1:]
    if len(arguments) > len(names):
        raise TypeError(f"apply() takes at most 4 arguments, not {1 + len(arguments)}")
    named_arguments = dict(zip(names, arguments, strict=False))
    for name in keywords:
        if name in named_arguments or name not in ("knownForegroundMask", *names):
            raise TypeError(f"apply() got an unexpected or repeated argument {name!r}")
    named_arguments |= keywords
    fgmask = named_arguments.get("fgmask")
    rate = named_arguments.get("learningRate")
    if fgmask is not None and not _is_array(fgmask):
        hint = f"; to set the rate, write learningRate={fgmask}" if isinstance(fgmask, numbers.Real) else ""
        raise InputError(f"fgmask must be an array or None, not {type(fgmask).__name__}{hint}")
    if rate is not None and (not isinstance(rate, numbers.Real) or math.isnan(rate)):
        raise SettingsError(f"learningRate must be a number, not {rate!r}")
    return named_arguments.get("knownForegroundMask"), fgmask, None if rate is None or rate < 0 else float(rate)


def convert_to_image(image: Any) -> np.ndarray:
    """Return an array that is HxW, or HxWxC with several channels. A 1-D array is one row."""
    array = image.get() if is_umat(image) else image
    if not isinstance(array, np.ndarray):
        raise_not_an_array(array)
    if array.ndim == 1:
        return array[None]
    return array[..., 0] if array.shape[2:] == (1,) else array


def validate_image_format(shape: tuple[int, ...], dtype: np.dtype[Any]) -> FrameFormat:
    validate_size(shape)
    if shape[2:] > (_MAX_CHANNELS,):
        raise InputError(f"a frame has at most {_MAX_CHANNELS} channels, which come last, but its shape is {shape}")
    if dtype.kind not in "buif":
        raise InputError(f"a frame must hold booleans, integers or floats, not {dtype}")
    return FrameFormat(shape, f"{dtype.kind}{dtype.itemsize}")


def validate_known_foreground(known_foreground: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    if known_foreground is None or (isinstance(known_foreground, np.ndarray) and not known_foreground.size):
        return None
    if (
        not _is_array(known_foreground)
        or (pixels := convert_to_image(known_foreground)).dtype != np.uint8
        or pixels.shape != shape
    ):
        raise InputError(f"knownForegroundMask must be a uint8 array of the frame's size, {shape[1]}x{shape[0]}")
    return pixels


def merge_planes(planes: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Return planes of float32 or of `dtype` as one HxWxC image. `planes` is overwritten."""
    if dtype.kind != "f" and planes.dtype != dtype:
        np.rint(planes, out=planes)
    if dtype.kind in "iu" and planes.dtype != dtype:  # float32 may round a mean past the end of the range
        max_value = np.nextafter(np.float32(np.iinfo(dtype).max + 1), np.float32(0))
        np.fmin(np.fmax(planes, np.float32(np.iinfo(dtype).min), out=planes), max_value, out=planes)
    return np.stack(list(planes), axis=-1, dtype=dtype, casting="unsafe")


def write_output(result: np.ndarray, output: Any, as_umat: bool) -> Any:
    """Return the result in the caller's array `output` if its shape and dtype match, else in a new one."""
    if as_umat:
        cv2 = sys.modules["cv2"]
        return cv2.copyTo(result, None, output) if is_umat(output) else cv2.UMat(result)
    if isinstance(output, np.ndarray) and output.flags.writeable:
        target = convert_to_image(output)
        if (target.shape, target.dtype) == (result.shape, result.dtype):
            target[...] = result
            return output
    return result
