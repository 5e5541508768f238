"""The optional noise component: a uniform density over a bounding box of the rows."""

from dataclasses import dataclass

import numpy as np

from bgmix.mixture.initialization import standardize_columns

_BLOCK_ROW_COUNT = 1000
_REFERENCE_ROW_COUNT = 1000


@dataclass(frozen=True, eq=False)
class NoiseBox:
    corner: np.ndarray
    edges: np.ndarray  # orthogonal vectors, one in each row

    @property
    def log_volume(self) -> float:
        return float(np.log(np.linalg.norm(self.edges, axis=1)).sum())


def compute_bounding_box(points: np.ndarray, variance_floor: float) -> NoiseBox:
    """Return the smaller of the boxes aligned with the columns and with the principal axes."""
    column_count = points.shape[1]
    centered = points - points.mean(axis=0)
    orientations = [np.eye(column_count)]
    if np.linalg.matrix_rank(centered / (centered.std(axis=0) + 1e-300)) == column_count:
        orientations.append(np.linalg.svd(centered, full_matrices=False)[2])
    min_length = np.sqrt(12 * variance_floor)  # a uniform density's variance is length² / 12
    boxes = []
    for axes in orientations:
        coordinates = points @ axes.T
        lengths = np.maximum(np.ptp(coordinates, axis=0), min_length)
        boxes.append(NoiseBox(coordinates.min(axis=0) @ axes, lengths[:, None] * axes))
    return min(boxes, key=lambda box: box.log_volume)


def find_isolated_rows(points: np.ndarray, seed: int) -> np.ndarray:
    """Return the initial noise mask: the rows that are far from their tenth nearest neighbor."""
    standardized = np.asfortranarray(standardize_columns(points))
    references = np.random.default_rng(seed).permutation(standardized)[:_REFERENCE_ROW_COUNT]
    neighbor_rank = min(10, len(references) // 4 + 1, len(references) - 1)
    # |x - y|² = |x|² + (|y|² - 2 x·y), and only the second term depends on the neighbor.
    squared_distances = (standardized**2).sum(axis=1)
    for start in range(0, len(points), _BLOCK_ROW_COUNT):
        block = slice(start, start + _BLOCK_ROW_COUNT)
        terms = (references**2).sum(axis=1) - 2 * standardized[block] @ references.T
        squared_distances[block] += np.partition(terms, neighbor_rank)[:, neighbor_rank]
    quartile, median, upper_limit = np.quantile(squared_distances, [0.25, 0.5, 0.95])
    is_noise = squared_distances > np.clip(6 * quartile, median, upper_limit)
    is_noise[squared_distances.argmax()] = True  # EM cannot increase a weight of 0
    return np.asarray(is_noise)
