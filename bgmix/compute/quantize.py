"""Conversion of frames on the host to 8 bits."""

import numpy as np

from bgmix.compute.jit import kernel


def quantize_frame(frame: np.ndarray, offset: float, scale: float) -> np.ndarray:
    """`Device.quantize`, from a NumPy array to a NumPy array."""
    if frame.ndim == 3 and frame.shape[2] == 1:
        frame = frame[..., 0]
    levels = frame = pack_channels(frame)
    if frame.dtype != np.uint8:
        has_kernel = frame.dtype in (np.uint16, np.int16, np.float32, np.float64)
        values = _flatten_read_only(frame if has_kernel else frame.astype(np.float64))
        levels = np.empty(frame.shape, np.uint8)
        float_type = np.float64 if values.dtype == np.float64 else np.float32
        _quantize_values(values, float_type(offset), float_type(scale), levels.reshape(-1))
    if frame.shape[2:] != (4,):
        return levels
    colors = np.empty((*frame.shape[:2], 3), np.uint8)
    _remove_alpha(_flatten_read_only(levels), colors.reshape(-1))
    return colors


def pack_channels(frame: np.ndarray) -> np.ndarray:
    """Return `frame`, or a contiguous copy if its rows are not contiguous, as in `rgb[..., ::-1]` or `bgra[..., :3]`.

    `np.ascontiguousarray` copies such a frame one pixel at a time, which takes longer than the model does.
    """
    if frame.ndim == 2 or frame.flags.c_contiguous or frame[0].flags.c_contiguous:
        return frame
    packed = np.empty(frame.shape, frame.dtype)
    for channel in range(frame.shape[2]):
        packed[..., channel] = frame[..., channel]
    return packed


def _flatten_read_only(array: np.ndarray) -> np.ndarray:
    """One compiled variant of a kernel then serves read-only and writable frames."""
    values = np.ascontiguousarray(array).reshape(-1)
    values.flags.writeable = False
    return values


@kernel
def _quantize_values(values: np.ndarray, offset: float, scale: float, levels: np.ndarray) -> None:
    for index in range(values.size):
        difference = type(offset)(values[index]) - offset  # without the cast, integers would be promoted to float64
        level = np.float32(difference * scale) + np.float32(0.5)
        level = level if level > np.float32(0) else np.float32(0)
        levels[index] = np.int32(level if level < np.float32(255) else np.float32(255))


@kernel
def _remove_alpha(values: np.ndarray, colors: np.ndarray) -> None:
    for pixel in range(values.size // 4):
        for channel in range(3):
            colors[np.uintp(3 * pixel + channel)] = values[np.uintp(4 * pixel + channel)]
