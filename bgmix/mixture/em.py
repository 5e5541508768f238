"""The EM loop, accelerated by SQUAREM (Varadhan and Roland 2008)."""

import math
from typing import NamedTuple

import numpy as np

from bgmix.compute.jit import inner_kernel, kernel
from bgmix.mixture.degeneracy import has_degenerate_component
from bgmix.mixture.estep import Moments, run_e_step
from bgmix.mixture.gaussians import Gaussians, TiledRows
from bgmix.mixture.models import EQUAL, IDENTITY, Constraints, parse_constraints
from bgmix.mixture.mstep import run_m_step

RUNNING, CONVERGED, DEGENERATE = range(3)

_MAX_OPERATIONS_PER_CALL = 2**28  # bounds the time between returns to Python, which handles Ctrl-C


class EmOptions(NamedTuple):
    variance_floor: float
    tolerance: float
    accelerate: bool
    max_iterations: int
    min_variances: np.ndarray  # (d,): a component that ends below this in any column is degenerate


class EmState(NamedTuple):
    """Parameters, and the result of an E-step on them."""

    gaussians: Gaussians
    log_likelihood: float
    log_certainty: float  # Σ ln(a row's largest responsibility), for ICL
    moments: Moments


@inner_kernel
def _extrapolate(first: Gaussians, second: Gaussians, third: Gaussians, max_step: float) -> tuple[Gaussians, float]:
    """Return the SQUAREM extrapolation of three successive EM iterates, and its step length."""
    component_count, column_count = first.means.shape
    # Squared norms of the first and second differences, scaled by each component's variance so that units cancel.
    velocity = 0.0
    curvature = 0.0
    for k in range(component_count):
        a, b, c = first.weights[k], second.weights[k], third.weights[k]
        velocity += (b - a) ** 2 / c
        curvature += (c - 2 * b + a) ** 2 / c
        for i in range(column_count):
            scale = third.weights[k] / third.covariances[k, i, i]
            a, b, c = first.means[k, i], second.means[k, i], third.means[k, i]
            velocity += scale * (b - a) ** 2
            curvature += scale * (c - 2 * b + a) ** 2
    step = math.sqrt(velocity / curvature)
    step = step if step < max_step else max_step  # also replaces NaN

    a, b, c = (1 - step) ** 2, 2 * step * (1 - step), step**2
    weights = np.zeros((component_count + 1,))
    means = np.zeros((component_count, column_count))
    covariances = np.zeros((component_count, column_count, column_count))
    for k in range(component_count + 1):
        weights[k] = a * first.weights[k] + b * second.weights[k] + c * third.weights[k]
    for k in range(component_count):
        for i in range(column_count):
            means[k, i] = a * first.means[k, i] + b * second.means[k, i] + c * third.means[k, i]
            for j in range(column_count):
                covariances[k, i, j] = (
                    a * first.covariances[k, i, j] + b * second.covariances[k, i, j] + c * third.covariances[k, i, j]
                )
    return Gaussians(weights, means, covariances, third.axes, third.volumes), step


@kernel
def _iterate(
    rows: TiledRows,
    state: EmState,
    constraints: Constraints,
    options: EmOptions,
    log_likelihoods: np.ndarray,
    mean_paths: np.ndarray,
) -> tuple[EmState, int, int, int]:
    """Fill `log_likelihoods` and `mean_paths`, one entry for each iteration.

    Return the final state, the status, the iteration count and the number of passes over the rows.
    """
    is_diagonal = constraints.orientation == IDENTITY
    no_scores = np.zeros((0, 0))
    current, likelihood, certainty, moments = state
    previous = current
    may_extrapolate = False
    max_step = 4.0
    previous_gain = math.inf
    status = RUNNING
    iteration_count = 0
    pass_count = 0
    while status == RUNNING and iteration_count < len(log_likelihoods):
        candidate = run_m_step(moments, current, constraints, options.variance_floor)
        new_likelihood, new_certainty, new_moments = math.nan, certainty, moments
        if may_extrapolate:
            extrapolated, step = _extrapolate(previous, current, candidate, max_step)
            if step > 1.2:
                # Extrapolation can violate the model's constraints; the EM step after it restores them.
                trial_likelihood, _, trial_moments = run_e_step(rows, extrapolated, is_diagonal, no_scores)
                pass_count += 1
                if math.isfinite(trial_likelihood):
                    extrapolated = run_m_step(trial_moments, extrapolated, constraints, options.variance_floor)
                    new_likelihood, new_certainty, new_moments = run_e_step(rows, extrapolated, is_diagonal, no_scores)
                    pass_count += 1
                if new_likelihood > likelihood:
                    candidate = extrapolated
                    if step == max_step:
                        max_step *= 4
                else:
                    max_step = step / 2 if step > 4 else 2.0
        is_extrapolated = new_likelihood > likelihood
        if not is_extrapolated:
            new_likelihood, new_certainty, new_moments = run_e_step(rows, candidate, is_diagonal, no_scores)
            pass_count += 1

        if not math.isfinite(new_likelihood):
            status = DEGENERATE
        elif new_likelihood < likelihood:  # possible only through rounding or the variance floor
            status = CONVERGED
        else:
            gain = new_likelihood - likelihood
            if previous_gain + gain < options.tolerance * rows.size:
                status = CONVERGED
            previous_gain = gain
            may_extrapolate = options.accelerate and not is_extrapolated and gain < 0.01 * rows.size
            previous = current
            current = candidate
            likelihood, certainty, moments = new_likelihood, new_certainty, new_moments
            log_likelihoods[iteration_count] = likelihood
            for k in range(mean_paths.shape[1]):
                for i in range(mean_paths.shape[2]):
                    mean_paths[iteration_count, k, i] = current.means[k, i]
            iteration_count += 1
    return EmState(current, likelihood, certainty, moments), status, iteration_count, pass_count


def create_initial_state(rows: TiledRows, gaussians: Gaussians) -> EmState:
    """Initial parameters need not satisfy the model's constraints, so their log-likelihood is taken as -inf."""
    _, _, moments = run_e_step(rows, gaussians, False, np.zeros((0, 0)))
    return EmState(gaussians, -math.inf, 0.0, moments)


class EmRun:
    """Resumable EM for one model from one initial state."""

    def __init__(self, rows: TiledRows, model: str, state: EmState, options: EmOptions) -> None:
        if parse_constraints(model).orientation == EQUAL:
            # Shared axes converge to the nearest local optimum, so start from the pooled principal axes.
            scatters = state.moments.scatters
            pooled_axes = np.linalg.eigh(scatters.sum(axis=0))[1].T
            axes = np.ascontiguousarray([pooled_axes] * len(scatters))
            state = state._replace(gaussians=state.gaussians._replace(axes=axes))
        self.rows = rows
        self.model = model
        self.state = state
        self.options = options
        self.status = RUNNING
        self.iteration_count = 0
        self.pass_count = 0
        self.log_likelihoods: list[np.ndarray] = []
        self.mean_paths = [state.gaussians.means[None]]

    @property
    def is_finished(self) -> bool:
        return self.status != RUNNING or self.iteration_count >= self.options.max_iterations

    def run_iterations(self, max_count: int) -> None:
        """Run up to `max_count` iterations; fewer on a large table, so that each call is short."""
        component_count, column_count = self.state.gaussians.means.shape
        operations_per_iteration = self.rows.size * component_count * (column_count + 4) ** 2
        max_count = min(
            max_count,
            max(6, _MAX_OPERATIONS_PER_CALL // operations_per_iteration),
            self.options.max_iterations - self.iteration_count,
        )
        log_likelihoods = np.empty(max_count)
        mean_paths = np.empty((max_count, component_count, column_count))
        self.state, self.status, iteration_count, pass_count = _iterate(
            self.rows, self.state, parse_constraints(self.model), self.options, log_likelihoods, mean_paths
        )
        self.log_likelihoods.append(log_likelihoods[:iteration_count].copy())
        self.mean_paths.append(mean_paths[:iteration_count].copy())
        self.iteration_count += iteration_count
        self.pass_count += pass_count
        if self.status != DEGENERATE and self._is_degenerate():
            self.status = DEGENERATE

    def _is_degenerate(self) -> bool:
        gaussians = self.state.gaussians
        # A variance floor exists to allow components on repeated values.
        check_repeated_values = self.is_finished and not self.options.variance_floor
        variances = gaussians.covariances.diagonal(axis1=1, axis2=2)
        if check_repeated_values and (variances < self.options.min_variances).any():
            return True
        return has_degenerate_component(self.rows, gaussians, self.model, inspect_rows=check_repeated_values)
