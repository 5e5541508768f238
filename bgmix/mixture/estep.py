"""The E-step: one pass over the rows gives the log-likelihood and the sufficient statistics for the M-step."""

import math
from typing import Any, NamedTuple

import numpy as np

from bgmix.compute.jit import inner_kernel, kernel
from bgmix.compute.simd_float64 import (
    PARTIAL_SUM_COUNT,
    TILE_ROWS,
    add_to_sum,
    allocate_aligned,
    load,
    maximum,
    shift_left,
    store,
)
from bgmix.mixture.gaussians import Gaussians, TiledRows

_MIN_LOG_RESPONSIBILITY = -200.0  # avoids subnormal numbers, which are slow
_ROUNDING_BIAS = 1.5 * 2.0**52 + 1023  # x + bias holds the biased exponent of 2 ** round(x) in its lowest bits
_EXP_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_LN2 = math.log(2)


class Moments(NamedTuple):
    """Sums over the rows, weighted by the responsibilities z and centered on the current means."""

    counts: np.ndarray  # (G + 1,): n_k
    shifts: np.ndarray  # (G, d): Σ z (x - μ)
    scatters: np.ndarray  # (G, d, d): Σ z (x - μ)(x - μ)ᵀ, in the lower triangle


@inner_kernel
def _invert_cholesky(gaussians: Gaussians, k: int, column_scales: np.ndarray, inverses: np.ndarray) -> float:
    """Store the inverse Cholesky factor of component k in `inverses`.

    Return the component's weighted log density at its mean, or NaN if its covariance is singular.
    """
    covariances = gaussians.covariances
    log_peak = math.log(gaussians.weights[k])
    for i in range(len(column_scales)):
        pivot = covariances[k, i, i]
        for j in range(i):
            factor = 0.0
            for m in range(j + 1):
                factor += inverses[k, j, m] * covariances[k, i, m]
            pivot -= factor * factor
            for m in range(j + 1):
                inverses[k, i, m] -= factor * inverses[k, j, m]
        # The conditional variance must exceed the rounding error of the sums and of the values.
        rounding_error = 1e-8 * column_scales[i] + 1e-14 * abs(gaussians.means[k, i])
        if not pivot > 1e-12 * covariances[k, i, i] + rounding_error * rounding_error:
            return math.nan
        scale = 1 / math.sqrt(pivot)
        inverses[k, i, i] = 1.0
        for m in range(i + 1):
            inverses[k, i, m] *= scale
        log_peak += math.log(scale / math.sqrt(2 * math.pi))
    return log_peak


@inner_kernel(forceinline=True)
def _exp(vector: Any) -> Any:
    """Return exp(x) for x ≤ 0, to 13 digits: 2 ** round(x / ln 2) times a Taylor series of the remainder."""
    x = maximum(vector, _MIN_LOG_RESPONSIBILITY)
    exponent = x * (1 / _LN2) + _ROUNDING_BIAS
    remainder = x - (exponent - _ROUNDING_BIAS) * _LN2
    series = remainder * _EXP_COEFFICIENTS[0] + _EXP_COEFFICIENTS[1]
    for coefficient in _EXP_COEFFICIENTS[2:]:
        series = series * remainder + coefficient
    return series * shift_left(exponent, 52.0)


@inner_kernel(forceinline=True)
def _compute_squared_distances(
    tiles: np.ndarray,
    tile_offset: int,
    means: np.ndarray,
    inverses: np.ndarray,
    k: int,
    is_diagonal: bool,
    deviations: np.ndarray,
) -> Any:
    """Return a tile's squared Mahalanobis distances from component k, and store x - μ in `deviations`."""
    column_count = means.shape[1]
    squares = maximum(0.0, 0.0)
    for i in range(column_count):
        deviation = load(tiles, tile_offset + i) - means[k, i]
        store(deviations, k * column_count + i, deviation)
        whitened = deviation * inverses[k, i, i]
        for j in range(0 if is_diagonal else i):
            whitened = whitened + load(deviations, k * column_count + j) * inverses[k, i, j]
        squares = squares + whitened * whitened
    return squares


@inner_kernel(forceinline=True)
def _accumulate_moments(
    responsibility: Any,
    deviations: np.ndarray,
    k: int,
    column_count: int,
    is_diagonal: bool,
    sums: np.ndarray,
    sum_index: int,
) -> int:
    """Add a tile's moments for component k to `sums`, from `sum_index` on. Return the next index."""
    for i in range(column_count):
        weighted = responsibility * load(deviations, k * column_count + i)
        add_to_sum(sums, sum_index, weighted)
        for j in range(i if is_diagonal else 0, i + 1):
            sum_index += 1
            add_to_sum(sums, sum_index, weighted * load(deviations, k * column_count + j))
        sum_index += 1
    return sum_index


@inner_kernel
def _reduce_moments(sums: np.ndarray, is_diagonal: bool, moments: Moments) -> None:
    """Reduce the partial sums, and unpack them into `moments` in the order of `_accumulate_moments`."""
    for sum_index in range(len(sums) // PARTIAL_SUM_COUNT):
        total = 0.0
        for lane in range(PARTIAL_SUM_COUNT):
            total += sums[sum_index * PARTIAL_SUM_COUNT + lane]
        sums[sum_index] = total
    sum_index = len(moments.counts)
    for k in range(sum_index):
        moments.counts[k] = sums[k]
    for k in range(len(moments.shifts)):
        for i in range(moments.shifts.shape[1]):
            moments.shifts[k, i] = sums[sum_index]
            for j in range(i if is_diagonal else 0, i + 1):
                sum_index += 1
                moments.scatters[k, i, j] = sums[sum_index]
            sum_index += 1


@kernel
def run_e_step(
    rows: TiledRows, gaussians: Gaussians, is_diagonal: bool, scores: np.ndarray
) -> tuple[float, float, Moments]:
    """Return the log-likelihood (NaN if a component is singular), Σ ln(largest responsibility), and the moments.

    A non-empty `scores` is filled instead of the moments: see `score_rows`.
    """
    component_count, column_count = gaussians.means.shape
    moments = Moments(
        np.zeros((component_count + 1,)),
        np.zeros((component_count, column_count)),
        np.zeros((component_count, column_count, column_count)),
    )
    inverses = np.zeros((component_count, column_count, column_count))
    log_peaks = np.zeros((component_count,))
    for k in range(component_count):
        log_peaks[k] = _invert_cholesky(gaussians, k, rows.column_scales, inverses)
        if not math.isfinite(log_peaks[k]):
            return math.nan, math.nan, moments
    log_noise_density = math.log(gaussians.weights[component_count]) + rows.log_noise_density
    class_count = component_count + (gaussians.weights[component_count] > 0)

    moments_per_component = column_count * (4 if is_diagonal else column_count + 3) // 2
    sums = allocate_aligned((component_count + 1 + component_count * moments_per_component) * PARTIAL_SUM_COUNT)
    deviations = allocate_aligned(component_count * column_count * TILE_ROWS)
    # One vector for each class, which ends as its responsibilities, and two for reading lanes as scalars.
    vectors = allocate_aligned((component_count + 3) * TILE_ROWS)
    scratch = component_count + 1
    sum_of_maxima = maximum(0.0, 0.0)
    product_of_totals = maximum(1.0, 1.0)
    log_certainty = 0.0

    for first_row in range(0, rows.size, TILE_ROWS):
        tile_offset = first_row // TILE_ROWS * (column_count + 1)
        row_maximum = maximum(log_noise_density, log_noise_density)
        store(vectors, component_count, row_maximum)
        for k in range(component_count):
            squares = _compute_squared_distances(
                rows.tiles, tile_offset, gaussians.means, inverses, k, is_diagonal, deviations
            )
            log_density = squares * -0.5 + log_peaks[k]
            store(vectors, k, log_density)
            row_maximum = maximum(log_density, row_maximum)

        # Log-sum-exp: a row's density is exp(row_maximum) × total, and its largest responsibility is 1 / total.
        total = maximum(0.0, 0.0)
        for k in range(class_count):
            relative_density = _exp(load(vectors, k) - row_maximum)
            store(vectors, k, relative_density)
            total = total + relative_density
        is_valid = load(rows.tiles, tile_offset + column_count)
        normalizer = is_valid / total
        sum_index = component_count + 1
        for k in range(class_count):
            responsibility = load(vectors, k) * normalizer
            add_to_sum(sums, k, responsibility)
            if scores.size:
                store(vectors, k, responsibility)
            elif k < component_count:
                sum_index = _accumulate_moments(
                    responsibility, deviations, k, column_count, is_diagonal, sums, sum_index
                )
        sum_of_maxima = sum_of_maxima + row_maximum * is_valid
        product_of_totals = product_of_totals * maximum(total * is_valid, 1.0)
        if (
            first_row % (64 * TILE_ROWS) == 63 * TILE_ROWS or first_row + TILE_ROWS >= rows.size
        ):  # one logarithm for 64 rows
            store(vectors, scratch, product_of_totals)
            product_of_totals = maximum(1.0, 1.0)
            for lane in range(TILE_ROWS):
                log_certainty -= math.log(vectors[scratch * TILE_ROWS + lane])
        if scores.size:
            store(vectors, scratch, row_maximum)
            store(vectors, scratch + 1, total)
            for lane in range(TILE_ROWS if first_row + TILE_ROWS < rows.size else rows.size - first_row):
                log_total = math.log(vectors[(scratch + 1) * TILE_ROWS + lane])
                scores[component_count + 1, first_row + lane] = vectors[scratch * TILE_ROWS + lane] + log_total
                for k in range(class_count):
                    scores[k, first_row + lane] = vectors[k * TILE_ROWS + lane]

    _reduce_moments(sums, is_diagonal, moments)
    store(vectors, 0, sum_of_maxima)
    log_likelihood = -log_certainty
    for lane in range(TILE_ROWS):
        log_likelihood += vectors[lane]
    return log_likelihood, log_certainty, moments


def score_rows(rows: TiledRows, gaussians: Gaussians) -> np.ndarray:
    """Return a (G + 2, rows) array: the responsibilities of the Gaussians and of the noise, then the log densities."""
    scores = np.zeros((len(gaussians.means) + 2, rows.size))
    run_e_step(rows, gaussians, False, scores)
    return scores
