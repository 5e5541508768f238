"""Warnings about a fit that may be unreliable."""

from collections.abc import Iterator

import numpy as np

from bgmix.mixture.result import Mixture
from bgmix.mixture.validation import describe_collinearity

_MAX_CATEGORICAL_LEVELS = 5
_MIN_ROW_COUNT = 25  # below it, small classes and few distinct values are expected


def diagnose_fit(fit: Mixture) -> Iterator[str]:
    """Yield one line for each problem, naming the option of `bgmix fit` that addresses it."""
    row_count = len(fit.points)
    if not fit.converged:
        yield f"EM had not converged after {fit.iterations} iterations; raise --max-iterations"
    counts = list(fit.bic_table[fit.model])
    if len(counts) > 2 and fit.components == counts[-1]:
        yield f"the best fit has the largest component count tried; try --components {counts[-1]}-{2 * counts[-1]}"
    if fit.components > 1 and fit.parameters >= row_count:
        yield f"{row_count} rows are too few for {fit.parameters} parameters, so the classes may be spurious"
    if row_count >= _MIN_ROW_COUNT:
        tiny_components = np.flatnonzero(fit.weights * row_count < 2.5)
        if tiny_components.size and not fit.noise_box:
            yield f"class {tiny_components[0] + 1} has only one or two rows; if there are outliers, try --noise"
        categorical = [name for name, values in zip(fit.names, fit.points.T, strict=True) if _is_categorical(values)]
        if categorical and not fit.settings.variance_floor:
            yield (
                f"Gaussians are a poor model for columns with at most {_MAX_CATEGORICAL_LEVELS} distinct values: "
                f"{', '.join(map(repr, categorical))}; exclude labels with --columns"
            )
        for name, values in zip(fit.names, fit.points.T, strict=True):
            if values[0] in (0, 1) and (np.diff(values) == 1).all():
                yield f"{name!r} counts the rows; if it is not a measurement, exclude it with --columns"
    pooled_covariance = np.einsum("k,kij", fit.weights, fit.covariances)
    correlation_factor = np.linalg.cholesky(pooled_covariance).T / np.sqrt(pooled_covariance.diagonal())
    if collinearity := describe_collinearity(correlation_factor, fit.names, tolerance=1e-2):
        yield f"{collinearity}, or nearly so, and the fit may model their rounding errors; exclude one of these columns"


def _is_categorical(values: np.ndarray) -> bool:
    # The first rows rule out most columns without a full sort.
    return all(len(np.unique(sample)) <= _MAX_CATEGORICAL_LEVELS for sample in (values[:100], values))
