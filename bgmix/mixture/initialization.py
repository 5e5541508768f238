"""Initial parameters for EM: from a k-means partition, from another fit, or from the caller."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bgmix.errors import SettingsError
from bgmix.mixture.em import EmState, create_initial_state
from bgmix.mixture.estep import Moments, score_rows
from bgmix.mixture.gaussians import Gaussians, TiledRows, create_gaussians, tile_rows
from bgmix.mixture.kmeans import run_kmeans

_KMEANS_ITERATIONS = 10


def standardize_columns(points: np.ndarray) -> np.ndarray:
    centered = points - points.mean(axis=0)
    deviations = centered.std(axis=0)
    return np.asarray(centered / np.where(deviations > 0, deviations, 1))


def create_scaled_copies(points: np.ndarray) -> list[np.ndarray]:
    """Return the rows standardized, half whitened, whitened and centered. k-means finds other clusters in each."""
    standardized = standardize_columns(points)
    left_vectors, singular_values, _ = np.linalg.svd(standardized, full_matrices=False)
    whitened = left_vectors * (singular_values > 1e-9 * singular_values[0])
    copies = (standardized, whitened * np.sqrt(singular_values), whitened, points - points.mean(axis=0))
    return [np.asfortranarray(copy) for copy in copies]


def find_partitions(scaled_copies: list[np.ndarray], cluster_count: int, run_count: int, seed: int) -> list[np.ndarray]:
    """Return the distinct partitions into `cluster_count` clusters that `run_count` runs of k-means give."""
    rng = np.random.default_rng([seed, cluster_count])
    partitions = {}
    for run_index in range(run_count if cluster_count > 1 else 1):
        points = scaled_copies[run_index % len(scaled_copies)]
        labels, _ = run_kmeans(points, cluster_count, rng, _KMEANS_ITERATIONS)
        _, first_rows = np.unique(labels, return_index=True)
        if len(first_rows) == cluster_count:
            labels = np.argsort(np.argsort(first_rows))[labels]  # numbered by first occurrence, to detect duplicates
            partitions[labels.tobytes()] = labels
    return list(partitions.values())


def initialize_from_partition(
    points: np.ndarray, labels: np.ndarray, cluster_count: int, noise_row_count: int = 0
) -> EmState:
    """Return the state that an E-step with hard assignments to `labels` would give."""
    clusters = [points[labels == k] for k in range(cluster_count)]
    counts = np.array([*map(len, clusters), noise_row_count], dtype=float)
    means = np.array([cluster.mean(axis=0) for cluster in clusters])
    scatters = np.array([(cluster - mean).T @ (cluster - mean) for cluster, mean in zip(clusters, means, strict=True)])
    gaussians = create_gaussians(counts / counts.sum(), means, scatters / counts[:-1, None, None])
    return EmState(gaussians, -math.inf, 0.0, Moments(counts, np.zeros_like(means), scatters))


def remove_each_component(gaussians: Gaussians) -> Iterator[Gaussians]:
    """Yield the mixture without each of its components in turn."""
    for k in range(len(gaussians.means)):
        weights = np.delete(gaussians.weights, k)
        means = np.delete(gaussians.means, k, axis=0)
        covariances = np.delete(gaussians.covariances, k, axis=0)
        yield create_gaussians(weights / weights.sum(), means, covariances)


def split_each_component(gaussians: Gaussians, column_scales: np.ndarray) -> Iterator[Gaussians]:
    """Yield the mixture with each component in turn split along its major axis, and into a narrow and a wide one."""
    for k, covariance in enumerate(gaussians.covariances):
        variances, axes = np.linalg.eigh(covariance / np.outer(column_scales, column_scales))
        shift = 0.7 * math.sqrt(variances[-1]) * axes[:, -1] * column_scales
        narrowed = covariance - np.outer(shift, shift)
        yield _split_component(gaussians, k, shift, [narrowed, narrowed])
        yield _split_component(gaussians, k, np.zeros_like(shift), [covariance / 2, covariance * 2])


def _split_component(gaussians: Gaussians, k: int, shift: np.ndarray, new_covariances: list[np.ndarray]) -> Gaussians:
    weights, means, covariances = (
        np.insert(array, k, array[k], axis=0) for array in (gaussians.weights, gaussians.means, gaussians.covariances)
    )
    weights[k : k + 2] /= 2
    means[k] -= shift
    means[k + 1] += shift
    covariances[k : k + 2] = new_covariances
    return create_gaussians(weights, means, covariances)


def trim_outliers(gaussians: Gaussians, points: np.ndarray, rows: TiledRows) -> Iterator[EmState]:
    """Yield states whose moments omit the 1% and the 5% of rows that are farthest from their own component.

    An outlier inflates the covariance of its component, and so stays in it even if another component fits it better.
    """
    scores = score_rows(rows, gaussians)
    log_peaks = np.log(gaussians.weights[:-1]) - np.linalg.slogdet(gaussians.covariances)[1] / 2
    relative_log_densities = scores[-1] - log_peaks[scores[:-2].argmax(axis=0)]
    for threshold in np.quantile(relative_log_densities, [0.01, 0.05]):
        inliers = points[relative_log_densities >= threshold]
        yield create_initial_state(tile_rows(inliers, rows.column_scales, rows.log_noise_density), gaussians)


def complete_initial_parameters(
    points: np.ndarray, parameters: Mapping[str, Any], noise_weight: float, seed: int
) -> Gaussians:
    """Validate the caller's "weights", "means" and "covariances", and estimate the missing ones from `points`."""
    arrays = _convert_parameters(parameters, points.shape[1])
    component_count = len(next(iter(arrays.values())))

    weights = arrays.get("weights", np.ones(component_count))
    if weights.min() <= 0:
        raise SettingsError(f"the initial weights must be above 0, not {weights.min():g}")

    means = arrays.get("means")
    if means is None:
        rng = np.random.default_rng(seed)
        labels, _ = run_kmeans(standardize_columns(points), component_count, rng, _KMEANS_ITERATIONS)
        clusters = [points[labels == k] for k in range(component_count)]
        means = np.array([cluster.mean(axis=0) if len(cluster) else points[0] for cluster in clusters])

    covariances = arrays.get("covariances")
    if covariances is None:
        variances = points.var(axis=0) / component_count
        covariances = np.array([np.diag(np.where(variances > 0, variances, 1))] * component_count)
    deviations = np.sqrt(np.abs(covariances.diagonal(axis1=1, axis2=2))) + 1e-150
    correlations = covariances / deviations[:, None] / deviations[..., None]
    if not np.allclose(correlations, correlations.mT, atol=1e-6) or np.linalg.eigvalsh(correlations).min() <= 1e-12:
        raise SettingsError("the initial covariances must be symmetric and positive definite")

    return create_gaussians(np.append(weights / weights.sum() * (1 - noise_weight), noise_weight), means, covariances)


def _convert_parameters(parameters: Mapping[str, Any], column_count: int) -> dict[str, np.ndarray]:
    try:
        arrays = {name: np.array(values, dtype=float, ndmin=1) for name, values in parameters.items()}
    except (TypeError, ValueError) as error:
        raise SettingsError(f"the initial weights, means and covariances must be numeric arrays: {error}") from None
    count = len(next(iter(arrays.values())))
    shapes = {"weights": (count,), "means": (count, column_count), "covariances": (count, column_count, column_count)}
    for name, array in arrays.items():
        is_univariate = column_count == 1 and array.shape == (count,)
        if not count or (array.shape != shapes[name] and not is_univariate):
            raise SettingsError(f"the initial {name} must have shape {shapes[name]}, not {array.shape}")
        if not np.isfinite(array).all():
            raise SettingsError(f"the initial {name} must be finite")
    return {name: array.reshape(shapes[name]) for name, array in arrays.items()}
