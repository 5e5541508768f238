"""`fit_mixture`: validate the arguments, search the models, and return the best fit."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bgmix.errors import InputError, SettingsError
from bgmix.formatting import format_count
from bgmix.mixture.em import CONVERGED
from bgmix.mixture.gaussians import tile_rows
from bgmix.mixture.initialization import complete_initial_parameters
from bgmix.mixture.models import count_parameters, has_full_covariances
from bgmix.mixture.noise import compute_bounding_box, find_isolated_rows
from bgmix.mixture.result import Mixture
from bgmix.mixture.search import Candidate, ModelSearch, compute_criteria
from bgmix.mixture.validation import convert_points, estimate_column_scales, validate_full_rank
from bgmix.settings.declare import validate_names
from bgmix.settings.fit import MODELS, FitSettings, parse_component_counts, parse_model_names


def fit_mixture(
    points: Any,
    components: int | str | Iterable[int] | None = None,
    model: str | Iterable[str] | None = None,
    *,
    noise: Any = False,
    weights: Any = None,
    means: Any = None,
    covariances: Any = None,
    names: Sequence[str] | None = None,
    on_progress: Callable[[int, int], None] = lambda completed, total: None,
    **settings: Any,
) -> Mixture:
    """Fit Gaussian mixtures to `points` (rows × columns, or one column) by EM, and return the best by BIC.

    components: a count or several. Default: 1 to 9.
    model: one or several of mclust's names, or "full", "tied", "diag" and "spherical". Default: all.
    noise: True adds a component of uniform density for outliers; a boolean for each row also sets its initial members.
    weights, means, covariances: initial parameters, of shapes (G,), (G, d) and (G, d, d). Any may be omitted.
    names: the columns' names, for messages and plots. Default: a data frame's own.
    on_progress: called with the number of completed fits and the total.
    settings: the fields of `FitSettings`: criterion, starts, seed, tolerance, max_iterations, accelerate,
        variance_floor and threads.
    """
    validate_names(
        settings, [*FitSettings.get_names(), "components", "model", "noise", "weights", "means", "covariances"]
    )
    fit_settings = FitSettings(**settings)
    variance_floor = fit_settings.variance_floor
    counts = parse_component_counts(range(1, 10) if components is None else components)
    points, names = convert_points(points, names)
    row_count, column_count = points.shape
    models = _select_models(model, column_count)
    candidates = _select_candidates(models, counts, row_count, column_count)
    column_scales = estimate_column_scales(points, names, variance_floor)
    if row_count > column_count and not variance_floor and any(map(has_full_covariances, models)):
        validate_full_rank(points, names)

    noise_mask = _create_noise_mask(noise, points, fit_settings.seed)
    noise_box = compute_bounding_box(points, variance_floor) if noise_mask.any() else None

    initial = None
    parameters = {"weights": weights, "means": means, "covariances": covariances}
    parameters = {name: values for name, values in parameters.items() if values is not None}
    if parameters:
        inliers = points[~noise_mask] if noise_box else points
        initial = complete_initial_parameters(inliers, parameters, noise_mask.mean(), fit_settings.seed)
        initial_count = len(initial.means)
        if components is not None and counts != [initial_count]:
            raise SettingsError(f"the initial parameters have {initial_count} components, but components={components}")
        counts = [initial_count]
        candidates = _select_candidates(models, counts, row_count, column_count)

    rows = tile_rows(points, column_scales, -noise_box.log_volume if noise_box else -math.inf)
    runs = ModelSearch(points, rows, noise_mask, fit_settings).fit_candidates(candidates, initial, on_progress)
    if not runs:
        subject = "the fit from the initial parameters" if initial else "every fit"
        raise InputError(
            f"{subject} is degenerate: a component collapsed onto a few rows or onto repeated values; "
            "try fewer components, a simpler model or a variance floor"
        )

    scores = {candidate: compute_criteria(run) for candidate, run in runs.items()}
    best = _select_best_candidate({candidate: score[fit_settings.criterion] for candidate, score in scores.items()})
    run = runs[best]
    gaussians = run.state.gaussians
    order = np.argsort(-gaussians.weights[:-1], kind="stable")
    return Mixture(
        model=best.model,
        components=best.component_count,
        log_likelihood=run.state.log_likelihood,
        bic=scores[best]["bic"],
        icl=scores[best]["icl"],
        parameters=count_parameters(best.model, best.component_count, column_count, noise_box is not None),
        converged=run.status == CONVERGED,
        iterations=run.iteration_count,
        passes=run.pass_count,
        weights=gaussians.weights[order],
        means=gaussians.means[order],
        covariances=gaussians.covariances[order],
        noise_weight=float(gaussians.weights[-1]),
        noise_box=noise_box,
        log_likelihoods=np.concatenate(run.log_likelihoods),
        mean_paths=np.concatenate(run.mean_paths)[:, order],
        bic_table=_tabulate_scores(scores, "bic", models, counts),
        icl_table=_tabulate_scores(scores, "icl", models, counts),
        points=points,
        names=names,
        settings=fit_settings,
    )


def _select_models(model: str | Iterable[str] | None, column_count: int) -> list[str]:
    models = list(MODELS) if model is None else parse_model_names(model)
    if column_count == 1:
        models = [name[0] for name in models]
    elif {"E", "V"} & set(models):
        raise SettingsError(f"models E and V are for one column, but points has {column_count}; try EEE or VVV")
    return list(dict.fromkeys(models))


def _select_candidates(models: list[str], counts: list[int], row_count: int, column_count: int) -> list[Candidate]:
    """Return the combinations of model and component count for which there are enough rows."""
    candidates = [
        Candidate(model, count)
        for count in counts
        for model in models
        if _get_min_row_count(model, count, column_count) <= row_count
    ]
    if not candidates:
        min_row_count, model = min((_get_min_row_count(model, counts[0], column_count), model) for model in models)
        raise InputError(
            f"too few rows: {row_count}; model {model} with {format_count(counts[0], 'component')} "
            f"needs at least {min_row_count}"
        )
    return candidates


def _get_min_row_count(model: str, component_count: int, column_count: int) -> int:
    return max(
        2 * component_count,
        count_parameters(model, component_count, column_count) // column_count + 1,
        column_count + 1 if has_full_covariances(model) else 0,
    )


def _create_noise_mask(noise: Any, points: np.ndarray, seed: int) -> np.ndarray:
    if noise is None or isinstance(noise, bool | np.bool_):
        return find_isolated_rows(points, seed) if noise else np.zeros(len(points), dtype=bool)
    mask = np.asarray(noise)
    if mask.dtype != bool or mask.shape != (len(points),) or mask.all() or not mask.any():
        raise SettingsError(f"noise must be True, False, or {len(points)} booleans that mark some rows but not all")
    return mask


def _select_best_candidate(scores: dict[Candidate, float]) -> Candidate:
    """Return the first candidate within rounding of the best: with one component, several models are equivalent."""
    best_score = max(scores.values())
    threshold = best_score - 1e-12 * abs(best_score) - 1e-6
    return next(candidate for candidate, score in scores.items() if score >= threshold)


def _tabulate_scores(
    scores: dict[Candidate, dict[str, float]], criterion: str, models: list[str], counts: list[int]
) -> dict[str, dict[int, float]]:
    table = {model: dict.fromkeys(counts, math.nan) for model in models}
    for (model, count), score in scores.items():
        table[model][count] = score[criterion]
    return table
