"""MOG2's twelve parameters, with OpenCV's names, defaults and precision."""

import dataclasses
import math
import numbers
from typing import Any

import numpy as np

from bgmix.errors import SettingsError

_RANGES = {"history": (1, 2**31 - 1), "nmixtures": (1, 255)}


@dataclasses.dataclass(frozen=True)
class Parameters:
    """The names are the keys of OpenCV's parameter files and of saved models, so they must not change."""

    history: int = 500
    nmixtures: int = 5
    backgroundRatio: float = 0.9
    varThreshold: float = 16.0
    varThresholdGen: float = 9.0
    varInit: float = 15.0
    varMin: float = 4.0
    varMax: float = 75.0
    complexityReductionThreshold: float = 0.05
    detectShadows: bool = True
    shadowValue: int = 127
    shadowThreshold: float = 0.5

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _validate_parameter(field.name, field.type, getattr(self, field.name)))


def _validate_parameter(name: str, kind: Any, value: Any) -> Any:
    if kind is float:
        if not isinstance(value, numbers.Real) or math.isnan(value):
            raise SettingsError(f"{name} must be a number, not {value!r}")
        with np.errstate(over="ignore"):
            return float(value if name == "varThreshold" else np.float32(float(value)))
    if not isinstance(value, numbers.Integral | np.bool_):
        raise SettingsError(f"{name} must be {'true or false' if kind is bool else 'an integer'}, not {value!r}")
    low, high = _RANGES.get(name, (-math.inf, math.inf))
    if not low <= int(value) <= high:
        raise SettingsError(f"{name} must be from {low} to {high}, not {value}")
    return int(value) % 256 if name == "shadowValue" else kind(value)
