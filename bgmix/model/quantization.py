"""The mapping between the input's units and the 256 levels that the model works in.

8-bit frames are levels already. For other types, the levels cover the part of the range that the image uses, so that
floats in 0-1, a 10-bit sensor and a thermal camera's few hundred counts all meet the same thresholds.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_SAMPLE_SIDE = 64
_HEADROOM = 1.5  # the span divided by the image's range
_SPAN_IN_NOISE_UNITS = 64  # a flat image is stretched until its noise is at most 4 levels
_MAX_OUTLIER_FRACTION = 0.02  # of the pixels may lie outside the span,
_MAX_OUTLIER_FRAMES = 50  # and more for this many consecutive frames
_REFIT_INTERVAL_FRAMES = 256  # between checks on whether the span has become far too wide
_TAIL_FRACTION = 0.15  # of the values, at each end, are not part of the bulk
_MAX_TAIL_LENGTH = 3  # in widths of the bulk; a longer tail is a hot spot, an overlay or a defect,
_TRIMMED_TAIL_LENGTH = 0.5  # and is trimmed to this
_MAX_NO_DATA_VALUES = 2
_MIN_FEATURE_CONTRAST = 12  # an image's range divided by its noise; noise alone gives 6


def get_sample_spacing(length: int) -> int:
    """Return the distance between the sampled rows, or columns, of an axis of this length."""
    return -(-length // _SAMPLE_SIDE)


def _sample_values(rows: np.ndarray) -> np.ndarray:
    """Return a coarse grid of values from a frame's sampled rows, without alpha."""
    return np.atleast_3d(rows[:, :: get_sample_spacing(rows.shape[1])])[..., :3].astype(np.float64)


class _ValueRange(NamedTuple):
    """The part of the input's range that shows the scene."""

    inliers: np.ndarray  # the sampled values, without no-data values and trimmed tails
    low: float
    high: float
    noise: float  # the median difference between adjacent pixels
    step: float  # the smallest difference between two values

    @property
    def has_features(self) -> bool:
        return self.high - self.low > _MIN_FEATURE_CONTRAST * max(self.noise, self.step)


def _find_no_data_value(values: np.ndarray) -> float | None:
    """Return a value that is too frequent to be trimmed as a tail, and lies far from all the others."""
    distinct_values, counts = np.unique(values, return_counts=True)
    if distinct_values.size < 8 or counts.max() < _TAIL_FRACTION / 3 * values.size:
        return None
    mode = float(distinct_values[counts.argmax()])
    low, high = np.quantile(values[values != mode], [_TAIL_FRACTION, 1 - _TAIL_FRACTION])
    return mode if 0 < _MAX_TAIL_LENGTH * (high - low) < max(low - mode, mode - high) else None


def _measure_range(rows: np.ndarray) -> _ValueRange:
    values = _sample_values(rows)
    values = values[np.isfinite(values)]
    if not values.size:
        return _ValueRange(values, 0.0, 0.0, 0.0, 0.0)
    first_channel = np.atleast_3d(rows)[..., 0].astype(np.float64)
    first_channel = first_channel[np.isfinite(first_channel)]
    for _ in range(_MAX_NO_DATA_VALUES):
        if (no_data := _find_no_data_value(values)) is None:
            break
        values = values[values != no_data]
        first_channel = first_channel[first_channel != no_data]
    noise = float(np.median(np.abs(np.diff(first_channel)))) if first_channel.size > 1 else 0.0
    steps = np.diff(np.unique(values))
    step = float(steps.min()) if steps.size else 0.0

    low, bulk_low, bulk_high, high = np.quantile(values, [0.002, _TAIL_FRACTION, 1 - _TAIL_FRACTION, 0.998])
    # A tail that fits in the minimum span costs no resolution, however narrow the bulk is.
    width = max(bulk_high - bulk_low, max(_SPAN_IN_NOISE_UNITS * noise, 255 * step) / (1 + _MAX_TAIL_LENGTH))
    if low < bulk_low - _MAX_TAIL_LENGTH * width:
        values = values[values >= bulk_low - _TRIMMED_TAIL_LENGTH * width]
    if high > bulk_high + _MAX_TAIL_LENGTH * width:
        values = values[values <= bulk_high + _TRIMMED_TAIL_LENGTH * width]
    low, high = np.quantile(values, [0.002, 0.998]).tolist()
    return _ValueRange(values, low, high, noise, step)


@dataclass
class Quantizer:
    """A value is `offset + level * span / 255`."""

    offset: float = 0.0
    span: float = 255.0
    is_provisional: bool = False  # fitted to a uniform image
    outlier_frame_count: int = 0  # consecutive frames with many values outside the span
    has_features: bool = False  # whether an image with more than noise has been measured

    @property
    def scale(self) -> float:
        """Levels for each unit of the input."""
        return 255 / self.span

    @classmethod
    def fit(cls, rows: np.ndarray) -> Quantizer:
        """Fit the levels to a frame, of which `rows` are sampled at `get_sample_spacing`."""
        return cls._fit_range(_measure_range(rows), rows.dtype)

    @classmethod
    def _fit_range(cls, value_range: _ValueRange, dtype: np.dtype[Any]) -> Quantizer:
        _, low, high, noise, step = value_range
        max_magnitude = max(abs(low), abs(high))
        nominal_span = 65535.0
        if dtype.kind == "f":
            nominal_span = 1.0 if max_magnitude <= 2 else 255.0

        def round_up(span: float) -> float:
            """To the nominal span times a power of two, so that converted 8-bit video gets its own levels back."""
            return nominal_span * 2.0 ** math.ceil(math.log2(span / nominal_span) - 0.01)

        max_span = max(nominal_span, round_up(high - min(low, 0.0) or nominal_span))
        if high == low:
            return cls(min(low, 0.0), max_span, is_provisional=True)
        required_span = max(_HEADROOM * (high - low), 255 * step, min(_SPAN_IN_NOISE_UNITS * noise, 2 * max_magnitude))
        span = min(round_up(required_span), max_span)
        # Shadows and illumination changes scale values about zero, so zero stays level 0 if the image allows.
        if low >= 0 and high <= 2 * span:
            return cls(0.0, span if high <= 1.01 * span else 2 * span, has_features=value_range.has_features)
        return cls((low + high - span) / 2, span, has_features=value_range.has_features)

    def refit(self, rows: np.ndarray, frame_index: int) -> Quantizer | None:
        """Return a new quantizer if the frame's values have left this one's span, or use a small part of it."""
        outlier_fraction = self._measure_outlier_fraction(_sample_values(rows))
        self.outlier_frame_count = self.outlier_frame_count + 1 if outlier_fraction > _MAX_OUTLIER_FRACTION else 0
        is_exceeded = self.outlier_frame_count > _MAX_OUTLIER_FRAMES or outlier_fraction > 0.6
        if not (is_exceeded or self.is_provisional or frame_index % _REFIT_INTERVAL_FRAMES == 0):
            return None
        self.outlier_frame_count = 0
        value_range = _measure_range(rows)
        if self.has_features and not value_range.has_features:
            return None  # the camera is covered or blinded, and the model is needed again afterwards
        self.has_features = value_range.has_features
        fitted = Quantizer._fit_range(value_range, rows.dtype)
        # A hot spot is outside the fitted span too, so it is no reason to refit.
        is_exceeded = is_exceeded and self._measure_outlier_fraction(value_range.inliers) > _MAX_OUTLIER_FRACTION
        is_too_wide = not fitted.is_provisional and fitted.span <= self.span / 4
        if (is_exceeded or is_too_wide) and (fitted.offset, fitted.span) != (self.offset, self.span):
            return fitted
        self.is_provisional = self.is_provisional and fitted.is_provisional
        return None

    def _measure_outlier_fraction(self, values: np.ndarray) -> float:
        tolerance = 0.02 * self.span
        outliers = values[(values < self.offset - tolerance) | (values > self.offset + self.span + tolerance)]
        if not outliers.size:
            return 0.0
        ignored_count = int(np.isnan(values).sum())
        outlier_count = outliers.size
        if self.has_features:  # the extremes may be no-data values, which can fill most of the frame
            outlier_count = int(np.sum((outliers > outliers.min()) & (outliers < outliers.max())))
            ignored_count += outliers.size - outlier_count
        return outlier_count / max(values.size - ignored_count, 1)

    def dequantize(self, levels: np.ndarray, dtype: str) -> np.ndarray:
        values = np.multiply(levels, self.span / 255, dtype=np.float32 if np.dtype(dtype).itemsize <= 2 else np.float64)
        values += self.offset
        if np.dtype(dtype).kind != "f":
            np.rint(values, out=values)
            np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max, out=values)
        return values.astype(dtype, copy=False)
