"""The E-step, the M-steps and the loop, against the reference implementation and scikit-learn."""

import numpy as np
import pytest
import reference_mixture as reference
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

from bgmix import fit_mixture
from bgmix.mixture.em import EmOptions, EmRun, create_initial_state
from bgmix.mixture.gaussians import create_gaussians, tile_rows


def create_initial_parameters(points, count):
    columns = points.shape[1]
    weights = np.arange(1, count + 1) / np.arange(1, count + 1).sum()
    return {"weights": weights, "means": points[:count], "covariances": np.array([4 * np.eye(columns) + 1] * count)}


@pytest.mark.parametrize("model", reference.MODELS)
def test_one_iteration_matches_the_reference(model):
    points, _ = reference.generate_clusters(size=203, columns=4)
    start = create_initial_parameters(points, 3)
    fit = fit_mixture(points, model=model, max_iterations=1, **start)

    weights, means, covariances = reference.run_m_step(
        points, reference.compute_responsibilities(reference.compute_log_densities(points, **start)), model
    )
    order = np.argsort(-weights)
    np.testing.assert_allclose(fit.weights, weights[order], rtol=1e-10)
    np.testing.assert_allclose(fit.means, means[order], rtol=1e-9)
    np.testing.assert_allclose(fit.covariances, covariances[order], atol=2e-3)
    log_densities = reference.compute_log_densities(points, weights, means, covariances)
    assert fit.log_likelihood == pytest.approx(np.logaddexp.reduce(log_densities, axis=1).sum(), abs=5e-3)
    assert not fit.converged


@pytest.mark.parametrize(("size", "columns"), [(31, 1), (32, 2), (65, 5), (2049, 3), (4200, 11)])
def test_scores_match_the_reference_at_any_size(size, columns):
    points, _ = reference.generate_clusters(size, columns, 2, separation=1)
    fit = fit_mixture(points, 2, "full", starts=1)
    log_densities = reference.compute_log_densities(points, fit.weights, fit.means, fit.covariances)
    densities = np.logaddexp.reduce(log_densities, axis=1)
    z = reference.compute_responsibilities(log_densities)
    np.testing.assert_allclose(fit.score_samples(points), densities, atol=1e-10)
    np.testing.assert_allclose(fit.predict_proba(points), z, atol=1e-10)
    np.testing.assert_allclose(fit.uncertainty, 1 - z.max(axis=1), atol=1e-10)
    assert np.array_equal(fit.classification, z.argmax(axis=1) + 1)
    assert fit.log_likelihood == pytest.approx(densities.sum(), rel=1e-12)
    assert fit.bic == pytest.approx(2 * densities.sum() - fit.parameters * np.log(size), rel=1e-12)
    assert fit.icl == pytest.approx(fit.bic + 2 * np.log(z.max(axis=1)).sum(), rel=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_plain_em_follows_scikit_learn(covariance_type):
    points, _ = reference.generate_clusters(separation=1.5)
    precisions = {"full": [np.eye(3)] * 3, "tied": np.eye(3), "diag": np.ones((3, 3)), "spherical": np.ones(3)}[
        covariance_type
    ]
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": points[:3], "precisions_init": precisions}
    peer = GaussianMixture(
        3, covariance_type=covariance_type, max_iter=8, tol=0, reg_covar=0, init_params="random", **start
    )
    peer.fit(points)
    fit = fit_mixture(
        points,
        model=covariance_type,
        weights=[0.2, 0.3, 0.5],
        means=points[:3],
        covariances=[np.eye(3)] * 3,
        max_iterations=8,
        tolerance=0,
        accelerate=False,
    )
    assert fit.iterations == 8
    np.testing.assert_allclose(fit.means, peer.means_[np.argsort(-peer.weights_)], rtol=1e-8)
    assert fit.bic == pytest.approx(-peer.bic(points), rel=1e-10)


@pytest.mark.parametrize("model", reference.MODELS)
@given(seed=st.integers(0, 999), columns=st.integers(2, 5))
def test_no_m_step_decreases_the_reference_likelihood(model, seed, columns):
    points, _ = reference.generate_clusters(250, columns, 2, seed, separation=1.5)
    rows = tile_rows(points, np.ones(columns))
    initial = create_gaussians(np.array([0.5, 0.5, 0]), points[:2], np.array([9 * np.eye(columns)] * 2))
    options = EmOptions(0.0, 0.0, False, 1000, np.zeros(columns))
    run = EmRun(rows, model, create_initial_state(rows, initial), options)
    log_likelihoods = []
    for _ in range(12):
        # The loop rejects a step that decreases the likelihood, unless the previous value is -inf.
        run.state = run.state._replace(log_likelihood=-np.inf)
        run.run_iterations(1)
        gaussians = run.state.gaussians
        log_densities = reference.compute_log_densities(
            points, gaussians.weights[:-1], gaussians.means, gaussians.covariances
        )
        log_likelihoods.append(np.logaddexp.reduce(log_densities, axis=1).sum())
    assert run.iteration_count == 12
    assert np.diff(log_likelihoods).min() > -1e-8
    assert log_likelihoods[-1] > log_likelihoods[0]


@pytest.mark.parametrize("model", reference.MODELS)
@given(seed=st.integers(0, 999), columns=st.integers(2, 5), noise=st.booleans(), accelerate=st.booleans())
def test_em_converges_to_a_fixed_point_that_satisfies_its_constraints(model, seed, columns, noise, accelerate):
    points, _ = reference.generate_clusters(250, columns, 2, seed, separation=1.5)
    fit = fit_mixture(points, 2, model, noise=noise, accelerate=accelerate, starts=2, max_iterations=20_000)
    assert fit.converged
    assert len(fit.log_likelihoods) == fit.iterations == len(fit.mean_paths) - 1
    assert fit.log_likelihoods[-1] == fit.log_likelihood == pytest.approx(fit.score_samples(points).sum())
    np.testing.assert_allclose(fit.z.mean(axis=0)[:2], fit.weights, atol=2e-3)
    np.testing.assert_allclose(fit.z[:, :2].T @ points / fit.z[:, :2].sum(axis=0)[:, None], fit.means, atol=0.03)

    first, second = fit.covariances
    variances = np.linalg.eigvalsh(fit.covariances)
    volumes = variances.prod(axis=1, keepdims=True) ** (1 / columns)
    if model[0] == "E":
        np.testing.assert_allclose(volumes[0], volumes[1])
    if model[1] != "V":
        np.testing.assert_allclose(variances[0] / volumes[0], variances[1] / volumes[1] if model[1] == "E" else 1)
    if model[2] != "V":
        np.testing.assert_allclose(first @ second, second @ first, atol=1e-9)
    if model[2] == "I":
        assert np.count_nonzero(fit.covariances) == 2 * columns


def test_acceleration_saves_passes_where_components_overlap():
    plain_passes = accelerated_passes = 0
    for seed in range(6):
        points, _ = reference.generate_clusters(1000, 2, 3, seed, separation=1)
        plain = fit_mixture(points, 3, "VVV", starts=1, accelerate=False)
        assert plain.passes == plain.iterations
        plain_passes += plain.passes
        accelerated_passes += fit_mixture(points, 3, "VVV", starts=1).passes
    assert accelerated_passes < 0.7 * plain_passes


@pytest.mark.parametrize("model", ["VVV", "EEE", "VEE", "EVV", "VVI", "EVI"])
def test_units_and_offsets_do_not_change_the_fit(model):
    points, _ = reference.generate_clusters()
    scales = np.array([1e-7, 1, 1e9])
    plain = fit_mixture(points, 3, model)
    rescaled = fit_mixture((points + 1e6) * scales, 3, model)
    assert np.array_equal(plain.classification, rescaled.classification)
    assert rescaled.log_likelihood + len(points) * np.log(scales).sum() == pytest.approx(plain.log_likelihood, abs=0.01)


def test_rows_far_from_every_component_get_finite_scores():
    fit = fit_mixture(reference.generate_clusters()[0], 3, "VVV")
    distant_point = np.full((1, 3), 1e6)
    log_densities = reference.compute_log_densities(distant_point, fit.weights, fit.means, fit.covariances)
    assert fit.score_samples(distant_point) == pytest.approx(log_densities.max())
    assert fit.predict_proba(distant_point).sum() == pytest.approx(1)
