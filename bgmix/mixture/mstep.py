"""The M-step of all 14 models, as one block coordinate descent.

With W_k the scatter matrix of component k, it minimizes Σ_k n_k ln det Σ_k + tr(W_k Σ_k⁻¹). It alternates between the
variances along fixed axes (Celeux and Govaert 1995) and the axes for fixed variances. The axes are updated by Givens
rotations, as in Jacobi's eigenvalue method, which handles both equal and varying orientations.
"""

import math

import numpy as np

from bgmix.compute.jit import inner_kernel
from bgmix.mixture.estep import Moments
from bgmix.mixture.gaussians import Gaussians
from bgmix.mixture.models import EQUAL, IDENTITY, VARYING, Constraints

_MAX_SWEEPS = 200
_MAX_OPERATIONS = 2**18  # bounds sweeps × G × d³; an unfinished descent resumes in the next EM iteration
_TOLERANCE = 1e-9  # the descent stops below this gain in log-likelihood per row


@inner_kernel
def _rotate_scatters(scatters: np.ndarray, axes: np.ndarray) -> None:
    """Replace each W_k by D_kᵀ W_k D_k."""
    component_count, column_count, _ = axes.shape
    product = np.zeros((column_count, column_count))
    for k in range(component_count):
        for i in range(column_count):
            for j in range(column_count):
                total = 0.0
                for m in range(column_count):
                    total += axes[k, i, m] * scatters[k, j, m]
                product[i, j] = total
        for i in range(column_count):
            for j in range(i + 1):
                total = 0.0
                for m in range(column_count):
                    total += product[i, m] * axes[k, j, m]
                scatters[k, i, j] = scatters[k, j, i] = total


@inner_kernel
def _update_variances(
    constraints: Constraints, counts: np.ndarray, scatters: np.ndarray, volumes: np.ndarray, variances: np.ndarray
) -> float:
    """Update the shapes for the current volumes, then the volumes. Return the cost, Σ_k n_k ln λ_k."""
    component_count, column_count = variances.shape
    pooled_count = 0.0
    pooled_trace = 0.0
    for k in range(component_count):
        log_determinant = 0.0
        for i in range(column_count):
            if constraints.shape == IDENTITY:
                variances[k, i] = 1.0
            elif constraints.shape == VARYING:
                variances[k, i] = scatters[k, i, i]
                log_determinant += math.log(variances[k, i])
            elif k == 0:
                variances[k, i] = 0.0
                for other in range(component_count):
                    variances[k, i] += scatters[other, i, i] / volumes[other]
                log_determinant += math.log(variances[k, i])
            else:
                variances[k, i] = variances[0, i]
        scale = math.exp(-log_determinant / column_count)  # gives the shape a determinant of 1
        trace = 0.0  # tr(W_k A_k⁻¹) / d
        for i in range(column_count):
            variances[k, i] *= scale
            trace += scatters[k, i, i] / variances[k, i] / column_count
        volumes[k] = trace / counts[k]
        pooled_count += counts[k]
        pooled_trace += trace

    cost = 0.0
    for k in range(component_count):
        if constraints.volume == EQUAL:
            volumes[k] = pooled_trace / pooled_count
        for i in range(column_count):
            variances[k, i] *= volumes[k]
        cost += counts[k] * math.log(volumes[k])
    return cost


@inner_kernel
def _update_axes(scatters: np.ndarray, variances: np.ndarray, axes: np.ndarray, start: int, stop: int) -> None:
    """Apply the optimal Givens rotation to each pair of the axes shared by components `start` to `stop - 1`."""
    column_count = variances.shape[1]
    for i in range(column_count):
        for j in range(i):
            # The gain at angle θ is cosine_term × cos 2θ + sine_term × sin 2θ.
            cosine_term = 0.0
            sine_term = 0.0
            for k in range(start, stop):
                # With equal variances every angle is optimal. 1e-14 breaks the tie so that they can diverge.
                precision_difference = 1 / variances[k, j] - (1 + 1e-14) / variances[k, i]
                cosine_term += precision_difference * (scatters[k, i, i] - scatters[k, j, j])
                sine_term += precision_difference * 2 * scatters[k, i, j]
            norm = math.sqrt(cosine_term * cosine_term + sine_term * sine_term)
            if not norm > 0:
                continue
            major = math.sqrt(0.5 + 0.5 * abs(cosine_term) / norm)
            minor = 0.5 * sine_term / (norm * major)
            cos, sin = (major, minor) if cosine_term >= 0 else (minor, major)
            for k in range(start, stop):
                for m in range(column_count):
                    a, b = axes[k, i, m], axes[k, j, m]
                    axes[k, i, m], axes[k, j, m] = cos * a + sin * b, cos * b - sin * a
                    a, b = scatters[k, i, m], scatters[k, j, m]
                    scatters[k, i, m], scatters[k, j, m] = cos * a + sin * b, cos * b - sin * a
                for m in range(column_count):
                    a, b = scatters[k, m, i], scatters[k, m, j]
                    scatters[k, m, i], scatters[k, m, j] = cos * a + sin * b, cos * b - sin * a


@inner_kernel
def run_m_step(moments: Moments, current: Gaussians, constraints: Constraints, variance_floor: float) -> Gaussians:
    """Return the maximum-likelihood parameters for `moments`, with no variance below `variance_floor`."""
    counts = moments.counts
    shifts = moments.shifts
    component_count, column_count = shifts.shape
    weights = np.zeros((component_count + 1,))
    means = np.zeros((component_count, column_count))
    covariances = np.zeros((component_count, column_count, column_count))
    axes = current.axes.copy()
    volumes = current.volumes.copy()
    updated = Gaussians(weights, means, covariances, axes, volumes)

    total_count = 0.0
    for k in range(component_count + 1):
        total_count += counts[k]
    for k in range(component_count + 1):
        weights[k] = counts[k] / total_count
    scatters = np.zeros((component_count, column_count, column_count))
    for k in range(component_count):
        for i in range(column_count):
            means[k, i] = current.means[k, i] + shifts[k, i] / counts[k]
            for j in range(i + 1):
                scatter = moments.scatters[k, i, j] - shifts[k, i] * shifts[k, j] / counts[k]
                scatters[k, i, j] = scatters[k, j, i] = scatter
            scatters[k, i, i] += 1e-6 * variance_floor * counts[k]  # repeated values must give the floor, not NaN

    if variance_floor == 0 and constraints.volume == constraints.shape == constraints.orientation:
        # EEE and VVV need no decomposition.
        is_pooled = constraints.volume == EQUAL
        for k in range(component_count):
            start, stop = (0, component_count) if is_pooled else (k, k + 1)
            scale = 1 / (total_count - counts[component_count] if is_pooled else counts[k])
            for other in range(start, stop):
                for i in range(column_count):
                    for j in range(column_count):
                        covariances[k, i, j] += scale * scatters[other, i, j]
        return updated

    has_axes = constraints.orientation != IDENTITY
    if has_axes:
        _rotate_scatters(scatters, axes)
        max_sweeps = min(_MAX_SWEEPS, 1 + _MAX_OPERATIONS // (component_count * column_count**3))
    elif constraints.volume == VARYING and constraints.shape == EQUAL:
        max_sweeps = _MAX_SWEEPS
    else:
        max_sweeps = 0  # the first update is the closed-form solution
    group_size = component_count if constraints.orientation == EQUAL else 1
    variances = np.zeros((component_count, column_count))
    cost = _update_variances(constraints, counts, scatters, volumes, variances)
    for _ in range(max_sweeps):
        if has_axes:
            for start in range(0, component_count, group_size):
                _update_axes(scatters, variances, axes, start, start + group_size)
        previous_cost = cost
        cost = _update_variances(constraints, counts, scatters, volumes, variances)
        if not (previous_cost - cost) * column_count / 2 > _TOLERANCE * total_count:
            break

    for k in range(component_count):
        for m in range(column_count):
            variance = variance_floor if variances[k, m] < variance_floor else variances[k, m]  # keeps NaN
            for i in range(column_count):
                for j in range(column_count):
                    covariances[k, i, j] += variance * (axes[k, m, i] * axes[k, m, j])
    return updated
