"""The model search, the result, and the validation of arguments."""

import pickle

import numpy as np
import pytest
import reference_mixture as reference
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from bgmix import InputError, SettingsError, fit_mixture
from bgmix.mixture.diagnostics import diagnose_fit
from bgmix.mixture.kmeans import run_kmeans

POINTS, LABELS = reference.generate_clusters(400, seed=2, separation=6)


@pytest.fixture(scope="module")
def default_fit():
    return fit_mixture(POINTS)


def test_the_default_search_finds_the_clusters(default_fit):
    assert default_fit.components == 3
    assert adjusted_rand_score(LABELS, default_fit.classification) > 0.98
    assert {model: list(row) for model, row in default_fit.bic_table.items()} == {
        m: [*range(1, 10)] for m in reference.MODELS
    }
    assert default_fit.bic == np.nanmax([list(row.values()) for row in default_fit.bic_table.values()])
    assert default_fit.ranking()[0] == (default_fit.model, 3, default_fit.bic)
    assert list(default_fit.weights) == sorted(default_fit.weights, reverse=True)


def test_the_result_depends_on_the_seed_and_not_on_the_threads():
    expected = fit_mixture(POINTS, "5-7", threads=1).as_dict()
    assert fit_mixture(POINTS, "5-7", threads=5).as_dict() == expected
    assert fit_mixture(POINTS, "5-7", seed=1).as_dict() != expected


def test_parameter_counts():
    # For G = 3 and d = 3: 2 weights and 9 means, then the covariances'.
    counts = dict(zip(reference.MODELS, [1, 3, 3, 5, 7, 9, 6, 8, 10, 12, 12, 14, 16, 18], strict=True))
    assert {model: fit_mixture(POINTS, 3, model, starts=1).parameters - 11 for model in counts} == counts


@pytest.mark.parametrize(
    ("model", "factors"),
    [
        ("EII", [np.eye(2)] * 2),
        ("VII", [np.eye(2), 3 * np.eye(2)]),
        ("EEE", [[[2, 0], [1.5, 1]]] * 2),
        ("EVI", [np.diag([1, 3]), np.diag([3, 1])]),
    ],
)
def test_bic_selects_the_model_that_generated_the_rows(model, factors):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(size=(400, 2)) @ np.transpose(f) + [15 * k, 0] for k, f in enumerate(factors)])
    fit = fit_mixture(points, "1-3")
    assert (fit.model, fit.components) == (model, 2)


def test_one_column_has_models_e_and_v():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(0, 1, 300), rng.normal(9, 3, 200))
    fit = fit_mixture(values.tolist())
    assert (fit.model, fit.components, list(fit.bic_table)) == ("V", 2, ["E", "V"])
    assert fit.predict([0, 9]).tolist() == [1, 2]
    assert fit_mixture(values, 2, "tied").model == "E"
    assert fit_mixture(values, means=[0, 5], covariances=[1, 1], model="V").bic == pytest.approx(fit.bic, abs=0.01)


def test_icl_merges_overlapping_components():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(0, 1, 1500), rng.normal(2.4, 1, 1500))
    assert [fit_mixture(values, "1-3", criterion=name).components for name in ("bic", "icl")] == [2, 1]


def test_a_large_table_is_fitted_on_all_rows_and_keeps_its_rare_cluster():
    points, _ = reference.generate_clusters(30_000, 2, 2, seed=1, separation=6)
    points[:15] = 0.5 * np.random.default_rng(0).normal(size=(15, 2)) + 30
    fit = fit_mixture(points, "1-4", "VVV")
    assert fit.components == 3
    assert np.flatnonzero(fit.classification == 3).tolist() == list(range(15))
    assert fit.log_likelihood == pytest.approx(fit.score_samples(points).sum())


@pytest.mark.parametrize("has_initial_mask", [False, True])
def test_outliers_are_assigned_to_the_noise_component(has_initial_mask):
    points = np.vstack([POINTS, np.random.default_rng(0).uniform(-40, 40, (40, 3))])
    fit = fit_mixture(points, "1-5", "VVV", noise=np.arange(440) >= 420 if has_initial_mask else True)
    assert (fit.components, fit.parameters, fit.z.shape) == (3, 29 + 2, (440, 4))
    assert (fit.classification[400:] == 0).mean() > 0.9
    assert (fit.classification[:400] == 0).mean() < 0.01
    assert fit.weights.sum() + fit.noise_weight == pytest.approx(1)
    assert fit.score_samples([[40, 40, -40]]) == pytest.approx(np.log(fit.noise_weight / np.ptp(points, axis=0).prod()))
    samples, classes = fit.sample(5000, seed=0)
    assert np.ptp(samples[classes == 0], axis=0) == pytest.approx(np.ptp(points, axis=0), rel=0.05)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_small_distant_cluster_is_not_assigned_to_noise(columns):
    points = np.random.default_rng(0).normal(size=(60, columns))
    points[:10] += 80
    classes = fit_mixture(points, "1-2", noise=True).classification
    assert np.bincount(classes).tolist() == [0, 50, 10]


def test_samples_follow_the_fit(default_fit):
    samples, classes = default_fit.sample(60_000, seed=0)
    assert np.array_equal(samples, default_fit.sample(60_000, seed=0)[0])
    for k in range(3):
        assert np.mean(classes == k + 1) == pytest.approx(default_fit.weights[k], abs=0.01)
        np.testing.assert_allclose(samples[classes == k + 1].mean(axis=0), default_fit.means[k], atol=0.05)
        np.testing.assert_allclose(np.cov(samples[classes == k + 1].T), default_fit.covariances[k], atol=0.1)


def test_the_result_pickles_and_takes_any_rows(default_fit):
    copy = pickle.loads(pickle.dumps(default_fit))
    assert np.array_equal(copy.predict(np.asfortranarray(POINTS)[::2]), default_fit.classification[::2])
    assert copy.predict(POINTS[5]).tolist() == [default_fit.classification[5]]
    assert copy.predict(POINTS[:0]).shape == (0,)
    with pytest.raises(InputError, match="has 2 columns; expected 3"):
        copy.predict(POINTS[:, :2])


@pytest.mark.parametrize("seed", range(5))
def test_a_degenerate_component_is_never_selected(seed):
    rng = np.random.default_rng(seed)
    cluster = rng.normal(size=(120, 2))
    repeated = np.vstack([cluster, [[0.3, 0.7]] * 12])
    collinear = np.vstack([cluster, np.linspace(3, 4, 4)[:, None] + 1e-4 * rng.normal(size=(4, 2))])
    for points in (repeated, collinear, np.round(cluster * 1.5), cluster[:12]):
        assert np.linalg.eigvalsh(fit_mixture(points, "1-5").covariances).min() > 1e-4


@pytest.mark.parametrize("mean", [1, 3, 5])
def test_integer_values_do_not_get_a_component_each(mean):
    fit = fit_mixture(np.random.default_rng(0).poisson(mean, 1000))
    assert np.exp(fit.score_samples(np.arange(20))).sum() < 1.1


def test_one_outlier_does_not_hide_a_degenerate_component():
    points = np.random.default_rng(0).normal(size=(400, 2))
    points[:150, 0] = 0
    points[0, 0] = 0.01
    assert fit_mixture(points, "1-4").covariances[:, 0, 0].min() > 1e-4


def test_a_cluster_with_few_distinct_values_is_not_degenerate():
    rng = np.random.default_rng(0)
    fit = fit_mixture(np.append(rng.integers(0, 3, 300), rng.normal(300, 60, 200).round()))
    assert (fit.model, np.bincount(fit.classification).tolist()) == ("V", [0, 300, 200])


def test_a_narrow_cluster_of_many_rows_is_not_degenerate():
    rng = np.random.default_rng(0)
    fit = fit_mixture(np.vstack([rng.normal(size=(200, 2)), rng.normal(5, 1e-5, (50, 2))]), "1-4")
    assert fit.components == 2
    assert np.sqrt(fit.covariances[1].diagonal()) == pytest.approx(1e-5, rel=0.3)


def test_a_floor_lets_repeated_values_be_fitted():
    points = np.array([[10, 7]] * 70 + [[200, 7]] * 30)
    fit = fit_mixture(points, variance_floor=1 / 12)
    assert fit.means.tolist() == [[10, 7], [200, 7]]
    np.testing.assert_allclose(fit.covariances, [np.eye(2) / 12] * 2)
    with pytest.raises(InputError, match="every fit is degenerate"):
        fit_mixture(points[:, 0], 2)


def test_more_columns_than_rows_leaves_the_diagonal_models():
    fit = fit_mixture(np.random.default_rng(0).normal(size=(8, 12)))
    assert {model for model, _, _ in fit.ranking()} == set(reference.MODELS[:6])


class DataFrame(dict):
    """What `fit_mixture` uses of a data frame: `columns`, a column by name, and the whole as an array."""

    columns = property(list)

    def __array__(self, dtype=None, copy=None):
        return np.array([*self.values()], dtype=object).T.astype(dtype or object)


def test_a_data_frames_names_are_used():
    frame = DataFrame(length=POINTS[:, 0], width=POINTS[:, 1])
    assert fit_mixture(frame, 1).names == ["length", "width"]
    with pytest.raises(InputError, match="'kind' holds text"):
        fit_mixture(DataFrame(**frame, kind=["a"] * 400))


def append_column(values):
    return np.column_stack([POINTS, values])


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (append_column(np.full(400, 0.1)), r"'column 4' is constant \(0.1 in"),
        (append_column(2 * POINTS[:, 0] - POINTS[:, 2] + 5), "'column 4' is collinear with 'column 1', 'column 3' "),
        (append_column(np.where(np.arange(400) == 6, np.nan, LABELS)), "row 7 has a missing value .* 'column 4'"),
        (np.ma.masked_equal([1, 2, -99, 4], -99), "row 3 has a missing value"),
        ([1, 2, np.inf], "row 3 has inf"),
        (POINTS[:1], "too few rows: 1"),
        ([], "too few rows: 0"),
        ([["a", "b"]], "must be real numbers"),
        ([[1, 2], [3]], "rows of equal length"),
        (POINTS * 1j, "complex"),
        (np.zeros((4, 4, 4)), r"shape \(rows, columns\)"),
        (np.zeros((3, 201)), "the limit is 200"),
    ],
)
def test_invalid_points_raise_an_error_that_names_the_cause(points, message):
    with pytest.raises(InputError, match=message):
        fit_mixture(points)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"components": 0}, "components must be"),
        ({"components": 2.5}, "components must be"),
        ({"components": "9-1"}, "components must be"),
        ({"components": range(1, 10**12)}, "components must be"),
        ({"model": "VIV"}, "model must be"),
        ({"model": "V"}, "for one column"),
        ({"n_components": 2}, "did you mean components"),
        ({"noise": [True, False]}, "400 booleans"),
        ({"means": POINTS[:2], "components": 3}, "initial parameters have 2 components"),
        ({"means": POINTS[:2, :2]}, r"shape \(2, 3\)"),
        ({"weights": [1, 0]}, "above 0"),
        ({"covariances": np.ones((2, 3, 3))}, "positive definite"),
    ],
)
def test_invalid_arguments_raise_settings_error(arguments, message):
    with pytest.raises(SettingsError, match=message):
        fit_mixture(POINTS, **arguments)


@pytest.mark.parametrize(
    ("points", "components", "expected"),
    [
        (POINTS, "1-3", "largest component count tried; try --components 3-6"),
        (append_column(np.arange(400) + 1), 3, "'column 4' counts the rows"),
        (POINTS[:10], 3, "10 rows are too few"),
        (np.vstack([POINTS, [-9999, 0, 0]]), 4, "class 4 has only one or two rows"),
        (append_column(np.arange(400) % 2), 3, "at most 5 distinct values: 'column 4';"),
        (
            append_column((POINTS[:, 0] + POINTS[:, 2]).round(2)),
            3,
            "'column 4' is collinear with 'column 1', 'column 3',",
        ),
    ],
)
def test_each_diagnostic_is_reported_alone(default_fit, points, components, expected):
    [diagnostic] = diagnose_fit(fit_mixture(points, components, "EEE"))
    assert expected in diagnostic
    assert not list(diagnose_fit(default_fit))


def test_kmeans_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels, cost = min((run_kmeans(POINTS, 3, rng, 100) for _ in range(5)), key=lambda result: result[1])
    peer = KMeans(3, n_init=5, random_state=0).fit(POINTS)
    assert cost == pytest.approx(peer.inertia_)
    assert adjusted_rand_score(labels, peer.labels_) == 1
