"""The parameters of a mixture, and the memory layout of the rows for the E-step."""

from typing import NamedTuple

import numpy as np

from bgmix.compute.simd_float64 import TILE_ROWS, allocate_aligned


class Gaussians(NamedTuple):
    """G components in d columns. Covariance k is λ_k D_k A_k D_kᵀ: volume, orientation and shape."""

    weights: np.ndarray  # (G + 1,): the last is the noise component's, 0 without one
    means: np.ndarray  # (G, d)
    covariances: np.ndarray  # (G, d, d)
    # An iterative M-step is warm-started from these two, so that the likelihood cannot decrease.
    axes: np.ndarray  # (G, d, d): D_kᵀ, one axis in each row
    volumes: np.ndarray  # (G,): λ_k


class TiledRows(NamedTuple):
    """A table in tiles of 32 rows. Each has a vector for each column, then one of 1 for a row or 0 for padding."""

    tiles: np.ndarray
    size: int
    column_scales: np.ndarray  # (d,): the scale against which a variance is tested for zero
    log_noise_density: float  # -ln(volume); -inf without a noise component

    def project(self, direction: np.ndarray) -> np.ndarray:
        """Return each row's dot product with `direction`."""
        values = self.tiles.reshape(-1, len(direction) + 1, TILE_ROWS)[:, :-1]
        return np.ravel(direction @ values)[: self.size]


def tile_rows(points: np.ndarray, column_scales: np.ndarray, log_noise_density: float = -np.inf) -> TiledRows:
    row_count, column_count = points.shape
    full_tile_count, remainder = divmod(row_count, TILE_ROWS)
    tile_count = full_tile_count + bool(remainder)
    tiles = allocate_aligned(tile_count * (column_count + 1) * TILE_ROWS)
    by_row = tiles.reshape(-1, column_count + 1, TILE_ROWS).transpose(0, 2, 1)
    full_tiles = by_row[:full_tile_count]
    full_tiles[..., :column_count] = points[: full_tile_count * TILE_ROWS].reshape(
        full_tile_count, TILE_ROWS, column_count
    )
    full_tiles[..., column_count] = 1
    if remainder:
        by_row[-1, :, :column_count] = points[-1]  # padding must have a finite density
        by_row[-1, :remainder] = np.column_stack([points[-remainder:], np.ones(remainder)])
    return TiledRows(tiles, row_count, column_scales, log_noise_density)


def create_gaussians(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Gaussians:
    """Copy parameters into the layout that the kernels expect. `weights` ends with the noise component's."""
    component_count, column_count = means.shape
    axes = np.broadcast_to(np.eye(column_count), (component_count, column_count, column_count))
    arrays = (weights, means, covariances, axes, np.ones(component_count))
    return Gaussians(*(np.array(array, dtype=np.float64, order="C") for array in arrays))
