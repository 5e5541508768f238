"""Validation of the points that a mixture is fitted to."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from bgmix.errors import InputError
from bgmix.settings.fit import MAX_COLUMNS

_MAX_MAGNITUDE = 1e75  # keeps squared ratios finite


def convert_points(values: Any, names: Sequence[str] | None = None) -> tuple[np.ndarray, list[str]]:
    """Return a float64 copy of `values` with shape (rows, columns), and the column names."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        points = np.ma.filled(np.ma.array(values, dtype=np.float64, order="C", copy=True), np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        for name in getattr(values, "columns", ()):
            if not all(isinstance(cell, numbers.Real) for cell in values[name]):
                raise InputError(f"column {str(name)!r} holds text or missing values; exclude or fill it") from None
        raise InputError(f"points must be real numbers, in rows of equal length: {error}") from None
    points = np.asarray(points[:, None] if points.ndim == 1 else points)
    if points.ndim != 2 or not points.shape[1]:
        raise InputError(f"points must have shape (rows, columns), not {points.shape}")
    column_count = points.shape[1]
    if column_count > MAX_COLUMNS:
        raise InputError(f"points has {column_count} columns; the limit is {MAX_COLUMNS}")

    if names is None:
        names = getattr(values, "columns", [f"column {number}" for number in range(1, column_count + 1)])
    names = [str(name) for name in names]
    if len(names) != column_count:
        raise InputError(f"names has {len(names)} entries; expected {column_count}, one for each column")

    if points.size and not -_MAX_MAGNITUDE <= points.min() <= points.max() <= _MAX_MAGNITUDE:
        row, column = np.argwhere(~(np.abs(points) <= _MAX_MAGNITUDE))[0]
        value = points[row, column]
        if np.isnan(value):
            raise InputError(f"row {row + 1} has a missing value (NaN) in {names[column]!r}")
        raise InputError(f"row {row + 1} has {value:g} in {names[column]!r}; the limit is ±{_MAX_MAGNITUDE:g}")
    return points, names


def estimate_column_scales(points: np.ndarray, names: list[str], variance_floor: float) -> np.ndarray:
    """Return each column's interquartile range or, where that is zero, its standard deviation.

    A constant column is an error unless there is a variance floor.
    """
    sample = np.sort(_subsample_rows(points), axis=0)
    lower_quartiles = sample[len(sample) // 4]
    upper_quartiles = sample[3 * len(sample) // 4]
    scales = upper_quartiles - lower_quartiles
    resolutions = 1e-13 * np.abs(upper_quartiles) + 1 / _MAX_MAGNITUDE
    for column in np.flatnonzero(scales <= resolutions):
        scales[column] = points[:, column].std()
        if scales[column] <= resolutions[column] and not variance_floor:
            raise InputError(
                f"{names[column]!r} is constant ({upper_quartiles[column]:g} in every row); "
                "exclude it, or set a variance floor"
            )
    return np.maximum(scales, np.sqrt(variance_floor))


def validate_full_rank(points: np.ndarray, names: list[str]) -> None:
    """Reject linearly dependent columns, which make every full covariance singular."""
    # Columns that are independent in a subsample are independent in all rows, which usually saves a pass.
    for rows in (_subsample_rows(points), points):
        centered = rows - rows.mean(axis=0)
        normalized = centered / (np.linalg.norm(centered, axis=0) + 1e-300)
        collinearity = describe_collinearity(np.asarray(np.linalg.qr(normalized, mode="r")), names, tolerance=3e-6)
        if not collinearity:
            return
    raise InputError(f"{collinearity} (a linear combination of them); exclude one of these columns")


def describe_collinearity(factor: np.ndarray, names: list[str], tolerance: float) -> str | None:
    """Name the first column whose relative residual, regressed on the preceding columns, is below `tolerance`.

    `factor` is the upper triangular R for which RᵀR is the correlation matrix.
    """
    dependent_columns = np.flatnonzero(np.abs(factor.diagonal()) < tolerance)
    if not dependent_columns.size:
        return None
    column = dependent_columns[0]
    coefficients = np.abs(np.linalg.solve(factor[:column, :column], factor[:column, column]))
    predictors = np.flatnonzero(coefficients > max(tolerance, 1e-4) * coefficients.max())
    return f"{names[column]!r} is collinear with {', '.join(repr(names[index]) for index in predictors)}"


def _subsample_rows(points: np.ndarray) -> np.ndarray:
    return points[:: len(points) // 1000 + 1]
