"""k-means with k-means++ seeding: it initializes EM, and is the baseline in the report."""

import math

import numpy as np

from bgmix.compute.jit import inner_kernel, kernel


@inner_kernel(fastmath={"contract"})
def _assign_rows(
    columns: np.ndarray,
    center: np.ndarray,
    label: int,
    squares: np.ndarray,
    min_squares: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Assign `label` to the rows whose squared distance from `center` is below `min_squares`, and update that."""
    for row in range(len(squares)):
        squares[row] = 0.0
    for i in range(len(center)):
        value = center[i]
        for row in range(len(squares)):
            squares[row] += (columns[i, row] - value) * (columns[i, row] - value)
    for row in range(len(squares)):
        labels[row] = label if squares[row] < min_squares[row] else labels[row]
        min_squares[row] = squares[row] if squares[row] < min_squares[row] else min_squares[row]


@kernel
def _run_lloyd(columns: np.ndarray, random_values: np.ndarray, max_iterations: int, labels: np.ndarray) -> float:
    """Fill `labels` and return the inertia. `random_values` holds one uniform variate for each cluster."""
    column_count, row_count = columns.shape
    cluster_count = len(random_values)
    centers = np.zeros((cluster_count, column_count))
    squares = np.zeros((row_count,))
    min_squares = np.zeros((row_count,))
    inertia = math.inf
    for iteration in range(max_iterations + 1):
        for row in range(row_count):
            min_squares[row] = 1e250
        for k in range(cluster_count):
            if iteration == 0:  # k-means++: sample a row in proportion to its squared distance from the centers
                remaining = 0.0
                for row in range(row_count):
                    remaining += min_squares[row] * random_values[k]
                seed_row = 0
                while seed_row < row_count - 1 and remaining >= min_squares[seed_row]:
                    remaining -= min_squares[seed_row]
                    seed_row += 1
                for i in range(column_count):
                    centers[k, i] = columns[i, seed_row]
            _assign_rows(columns, centers[k], k, squares, min_squares, labels)

        previous_inertia = inertia
        inertia = 0.0
        sums = np.zeros((cluster_count, column_count))
        counts = np.zeros((cluster_count,))
        for row in range(row_count):
            inertia += min_squares[row]
            counts[labels[row]] += 1
            for i in range(column_count):
                sums[labels[row], i] += columns[i, row]
        if inertia >= previous_inertia:
            break
        for k in range(cluster_count):
            if counts[k]:
                for i in range(column_count):
                    centers[k, i] = sums[k, i] / counts[k]
    return inertia


def run_kmeans(
    points: np.ndarray, cluster_count: int, rng: np.random.Generator, max_iterations: int
) -> tuple[np.ndarray, float]:
    """Return each row's cluster, from 0, and the inertia: the sum of squared distances to the centers."""
    labels = np.zeros(len(points), dtype=np.intp)
    columns = np.require(points.T, np.float64, ["C", "W"])
    inertia = _run_lloyd(columns, rng.random(cluster_count), max_iterations, labels)
    return labels, inertia
