"""Detection of degenerate components whose covariance is not yet singular.

The likelihood grows without bound as a component shrinks onto repeated values or collinear rows. One or two outliers
often keep its covariance positive definite, and such a spurious maximum would win by BIC.
"""

import numpy as np

from bgmix.mixture.estep import score_rows
from bgmix.mixture.gaussians import Gaussians, TiledRows
from bgmix.mixture.models import VARYING, parse_constraints

_MIN_VARIANCE_RATIO = 1e-3  # relative to the pooled variance in that direction, or to the component's largest


def estimate_quantization_variances(points: np.ndarray) -> np.ndarray:
    """Return each column's minimum variance, given the step to which its values were rounded.

    A narrower Gaussian would give one rounded value a probability above 1.
    """
    sample = np.sort(points[:: len(points) // 1000 + 1], axis=0)
    gaps = np.diff(sample, axis=0)
    steps = gaps.min(axis=0, where=gaps > 0, initial=np.inf)
    return np.asarray(np.minimum(steps**2 / (2 * np.pi), sample.var(axis=0) / 10))


def has_degenerate_component(rows: TiledRows, gaussians: Gaussians, model: str, inspect_rows: bool) -> bool:
    """Return whether a component has a tiny variance in some direction, estimated from too few rows.

    With `inspect_rows`, which can cost a pass over the rows, repeated rows count once.
    """
    weights = gaussians.weights[:-1]
    full_rank_row_count = gaussians.means.shape[1] + 1
    if len(weights) == 1:
        return False
    if weights.min() * rows.size >= 3 * full_rank_row_count and not inspect_rows:
        return False

    pooled_covariance = np.einsum("k,kij", weights / weights.sum(), gaussians.covariances)
    whitening = np.linalg.inv(np.linalg.cholesky(pooled_covariance))
    whitened_covariances = whitening @ gaussians.covariances @ whitening.T
    eigenvalues = np.linalg.eigvalsh(whitened_covariances)
    is_small = eigenvalues[:, 0] < _MIN_VARIANCE_RATIO
    is_flat = eigenvalues[:, 0] < _MIN_VARIANCE_RATIO * eigenvalues[:, -1]
    is_flat &= parse_constraints(model).shape == VARYING
    # Rows are collinear by chance more often than they coincide, so a flat component needs more support.
    min_row_counts = full_rank_row_count * np.select([is_flat, is_small], [3, 2], default=0)
    if (weights * rows.size < min_row_counts).any():
        return True
    if not inspect_rows or not min_row_counts.any():
        return False

    scores = score_rows(rows, gaussians)
    log_densities = scores[-1]
    for k in np.flatnonzero(min_row_counts):
        minor_axis = np.linalg.eigh(whitened_covariances[k])[1][:, 0] @ whitening
        deviations = rows.project(minor_axis) - gaussians.means[k] @ minor_axis
        variance_terms = scores[k] * deviations**2
        if np.partition(variance_terms, -2)[-2:].sum() > 0.75 * variance_terms.sum():  # two rows set the variance
            return True
        distinct_row_count = len(np.unique(log_densities[scores[k] > 0.5]))  # equal rows have equal densities
        min_distinct_count = min_row_counts[k] if is_flat[k] else full_rank_row_count + 1
        if distinct_row_count < min_distinct_count:
            return True
    return False
