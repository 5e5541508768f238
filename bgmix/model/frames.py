"""Validation of frames."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from bgmix.compute.simd import pad_to_blocks
from bgmix.errors import InputError
from bgmix.settings.model import MAX_PIXELS


class FrameFormat(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        channels = self.shape[2] if len(self.shape) == 3 else 1
        return f"{self.shape[1]}x{self.shape[0]}, {channels}-channel {self.dtype}"

    @property
    def level_shape(self) -> tuple[int, ...]:
        """The shape that is modeled: gray or BGR, without alpha."""
        return (*self.shape[:2], 3) if self.shape[2:] in ((3,), (4,)) else self.shape[:2]


def validate_size(shape: tuple[int, ...]) -> None:
    if len(shape) not in (2, 3):
        raise InputError(f"a frame must be height x width, or height x width x channels, not of shape {shape}")
    if min(shape) < 1:
        raise InputError(f"the frame is empty: its shape is {shape}")
    if shape[0] * pad_to_blocks(shape[1]) > MAX_PIXELS:
        raise InputError(f"a frame of {shape[1]}x{shape[0]} is above the limit of {MAX_PIXELS:,} pixels")


def raise_not_an_array(frame: Any) -> NoReturn:
    hint = "; did reading it fail?" if frame is None else ""
    raise InputError(f"a frame must be a NumPy array, not {type(frame).__name__}{hint}")


def validate_format(shape: tuple[int, ...], dtype: np.dtype[Any]) -> FrameFormat:
    validate_size(shape)
    if shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"a frame must be gray, BGR or BGRA, with the channels last, not of shape {shape}")
    if dtype.kind not in "uif":
        raise InputError(f"a frame must hold integers or floats, not {dtype}")
    return FrameFormat(tuple(shape), dtype.name)
