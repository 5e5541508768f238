"""The eight plots. Each function draws on `figure` and returns the sentences of its caption."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bgmix.errors import InputError
from bgmix.formatting import format_count
from bgmix.mixture.report.drawing import (
    add_class_legend,
    compute_marginal_densities,
    draw_components,
    draw_rows,
    get_class_colors,
    label_axes,
)
from bgmix.mixture.report.experiments import RANDOM_START_COUNT, Experiments
from bgmix.mixture.result import Mixture

_MAX_GRID_COLUMNS = 5
_CONTOUR_COLORS = ["#9ecae1", "#6baed6", "#3182bd", "#08519c", "#08306b"]
_MASS_OUTSIDE_CONTOURS = np.array([0.01, 0.05, 0.25, 0.5, 0.75])


def _describe_subset(experiments: Experiments, columns: list[int] | None = None) -> list[str]:
    """Return a sentence for the columns and one for the rows, where a plot omits some."""
    row_count, column_count = experiments.fit.points.shape
    sentences = []
    if columns and len(columns) < column_count:
        sentences.append(f"The {len(columns)} columns that best separate the components are shown.")
    if len(experiments.sample_indices) < row_count:
        sentences.append(f"A random {len(experiments.sample_indices):,} of the {row_count:,} rows are used.")
    return sentences


def plot_criterion(figure: Figure, experiments: Experiments) -> list[str]:
    fit = experiments.fit
    axes = figure.subplots()
    for index, (model, scores) in enumerate(fit.criterion_table.items()):
        pair_index = index // 2  # the models come in pairs that differ in volume only
        has_varying_volume = model[0] == "V"
        axes.plot(
            list(scores),
            list(scores.values()),
            label=model,
            color=get_class_colors(pair_index + 1),
            marker="os^vD<>"[pair_index],
            ls="--" if has_varying_volume else "-",
            mfc="white" if has_varying_volume else None,
            ms=5,
            lw=1,
        )
    ranked = [score for _, _, score in fit.ranking()]
    criterion = fit.settings.criterion.upper()
    axes.plot(fit.components, ranked[0], "o", ms=14, mfc="none", mec="black", label="chosen")
    axes.set(xlabel="Components", ylabel=criterion, title=f"{criterion} by model")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    figure.legend(loc="outside right center")
    # The worst fits would compress the range of the best ones into a line.
    visible_range = ranked[0] - ranked[len(ranked) * 3 // 4]
    if len(ranked) > 20 and ranked[0] - ranked[-1] > 2 * visible_range > 0:
        axes.set_ylim(ranked[0] - 1.3 * visible_range, ranked[0] + 0.07 * visible_range)
        axes.set_title(f"{criterion} by model (the worst fits lie below the plot)")
    return [
        "Higher is better.",
        "The letters give the components' volume, shape and orientation: Equal, Varying or Identity.",
        "A gap is a fit that was degenerate or had too few rows.",
    ]


def plot_classification(figure: Figure, experiments: Experiments) -> list[str]:
    fit = experiments.fit
    columns = experiments.select_columns(_MAX_GRID_COLUMNS)
    grid_size = max(1, len(columns) - 1)
    marker_size = None
    if grid_size > 1:
        figure.set_size_inches(9, 8)
        marker_size = 5
    grid = figure.subplots(grid_size, grid_size, squeeze=False, sharex="col", sharey="row")
    for (grid_row, grid_column), axes in np.ndenumerate(grid):
        if grid_column > grid_row:
            axes.remove()
            continue
        pair = [columns[grid_column], columns[grid_row + 1]] if len(columns) > 1 else columns
        draw_rows(axes, experiments.sample_points[:, pair], experiments.sample_classes, marker_size)
        draw_components(axes, fit, pair)
        label_axes(axes, fit, pair)
        axes.label_outer()
    figure.suptitle(f"Classification: model {fit.model}, {format_count(fit.components, 'component')}")
    add_class_legend(figure, fit)
    caption = ["Each row has the color of its most probable class."]
    if len(columns) > 1:
        caption.append("Ellipses are at two standard deviations.")
    return caption + _describe_subset(experiments, columns)


def plot_uncertainty(figure: Figure, experiments: Experiments) -> list[str]:
    fit = experiments.fit
    columns = experiments.select_columns(2)
    points = experiments.sample_points[:, columns]
    uncertainties = fit.uncertainty[experiments.sample_indices]
    axes = figure.subplots()
    label_axes(axes, fit, columns)
    if len(columns) == 1:
        draw_rows(axes, np.column_stack([points, uncertainties]), experiments.sample_classes)
        axes.set_ylabel("Uncertainty")
    else:
        marker_sizes = 3 + np.clip(1e5 / len(points), 60, 300) * uncertainties
        draw_rows(axes, points, experiments.sample_classes, marker_sizes)
        draw_components(axes, fit, columns)
    axes.set_title("Uncertainty")
    add_class_legend(figure, fit)
    return [
        f"A dot's {'height' if len(columns) == 1 else 'size'} shows the probability that its row is of another class.",
        f"That probability is over 10% for {(fit.uncertainty > 0.1).sum():,} of {len(fit.points):,} rows.",
        *_describe_subset(experiments, columns),
    ]


def plot_likelihood(figure: Figure, experiments: Experiments) -> list[str]:
    fit = experiments.fit
    left, right = figure.subplots(1, 2)
    left.plot(np.arange(fit.iterations) + 1, fit.log_likelihoods, "o-", ms=3, color="black")
    left.set(title="The chosen fit", xlabel="Iteration", ylabel="Log-likelihood")
    left.locator_params("x", integer=True, min_n_ticks=1)
    left.ticklabel_format(useOffset=False)
    if np.ptp(fit.log_likelihoods) < 1:  # autoscaling would magnify a negligible gain
        left.set_ylim(fit.log_likelihood - 1.05, fit.log_likelihood + 0.05)
    for run in experiments.plain_fits:
        right.plot(np.arange(run.iterations) + 1, run.log_likelihoods, color=get_class_colors(1), alpha=0.4, lw=1)
    right.set(title="Plain EM from random starts", xlabel="Iteration", xscale="log")
    right.xaxis.set_major_formatter("{x:g}")
    right.tick_params(which="minor", labelbottom=False)
    figure.suptitle("Log-likelihood by iteration")
    outcome = "converged in" if fit.converged else "had not converged after"
    return [
        "No iteration decreases it.",
        f"The chosen fit {outcome} {format_count(fit.iterations, 'iteration')}, from the best start of the search.",
        *_describe_subset(experiments),
    ]


def plot_mean_paths(figure: Figure, experiments: Experiments) -> list[str]:
    columns = experiments.select_columns(2)
    points = experiments.sample_points[:, columns]
    left, right = figure.subplots(1, 2, sharex=True, sharey=len(columns) == 2)
    left.set_title("The chosen fit")
    _draw_mean_paths(left, experiments.fit, columns, points)
    if experiments.median_plain_fit:
        right.set_title("Plain EM from a random start")
        _draw_mean_paths(right, experiments.median_plain_fit, columns, points)
    else:
        right.set_title("Every random start was degenerate")
    figure.suptitle("Paths of the means")
    return [
        "Each mean moves from the square to the star, with a dot for each iteration.",
        *_describe_subset(experiments, columns),
    ]


def _draw_mean_paths(axes: Axes, fit: Mixture, columns: list[int], points: np.ndarray) -> None:
    label_axes(axes, fit, columns)
    if len(columns) == 2:
        draw_rows(axes, points, np.zeros(len(points), dtype=int))
    else:
        axes.set_ylabel("Iteration")
        axes.locator_params("y", integer=True)
    for number, path in enumerate(fit.mean_paths[..., columns].swapaxes(0, 1), 1):
        x = path[:, 0]
        y = path[:, 1] if len(columns) == 2 else np.arange(len(path))
        color = get_class_colors(number)
        axes.plot(x, y, ".-", color=color)
        axes.plot(x[0], y[0], "s", mfc="white", mec=color, ms=7)
        axes.plot(x[-1], y[-1], "*", mfc=color, mec="black", mew=0.6, ms=14)


def plot_iteration_counts(figure: Figure, experiments: Experiments) -> list[str]:
    variants = {"Plain EM": experiments.plain_fits, "SQUAREM": experiments.accelerated_fits}
    iteration_counts = [[fit.iterations for fit in fits] for fits in variants.values()]
    max_count = max(max(counts, default=1) for counts in iteration_counts)
    bin_width = math.ceil(max_count / 30)
    edges = (0.5 + np.arange(0, max_count + bin_width, bin_width)).tolist()
    axes = figure.subplots()
    axes.hist(iteration_counts, edges, color=get_class_colors([1, 2]), label=list(variants))
    axes.set_title(f"Iterations to converge, over {RANDOM_START_COUNT} random starts")
    axes.set(xlabel="Iterations", ylabel="Starts")
    axes.locator_params(integer=True)
    axes.legend()

    caption = []
    for name, fits in variants.items():
        if fits:
            iterations, passes = np.median([(fit.iterations, fit.passes) for fit in fits], axis=0)
            caption.append(f"{name}: a median of {iterations:g} iterations and {passes:g} passes over the rows.")
        if degenerate_count := RANDOM_START_COUNT - len(fits):
            caption.append(f"{degenerate_count} starts of {name} were degenerate.")
        if unconverged_count := sum(not fit.converged for fit in fits):
            caption.append(f"{unconverged_count} starts of {name} reached the iteration limit.")
    return caption + _describe_subset(experiments)


def plot_density(figure: Figure, experiments: Experiments) -> list[str]:
    figure.suptitle("Density fitted to 80% of the rows")
    try:
        fit, holdout_points = experiments.holdout_split
    except InputError as error:
        figure.text(0.5, 0.5, "80% of the rows cannot be fitted", ha="center")
        return [f"With a fifth of the rows held out, {error}."]

    columns = experiments.select_columns(2)
    margins = 3.5 * np.sqrt(fit.covariances.diagonal(axis1=1, axis2=2))
    coordinates = np.linspace((fit.means - margins).min(axis=0), (fit.means + margins).max(axis=0), 300)[:, columns]
    grid = np.stack(np.meshgrid(*coordinates.T), axis=-1)
    densities = compute_marginal_densities(fit, columns, grid.reshape(-1, len(columns)))
    density = densities.sum(axis=0).reshape(grid.shape[:-1])
    ascending = np.sort(density, axis=None)
    levels = np.unique(ascending[np.searchsorted(ascending.cumsum(), ascending.sum() * _MASS_OUTSIDE_CONTOURS)])

    subsets = {"Training": fit.points, "Held out": holdout_points}
    for axes, (name, points) in zip(figure.subplots(1, 2, sharex=True, sharey=True), subsets.items(), strict=True):
        draw_rows(axes, points[: len(experiments.sample_indices), columns])
        if len(columns) == 1:
            axes.plot(coordinates, density, color="black")
        else:
            axes.contour(*coordinates.T, density, levels, colors=_CONTOUR_COLORS)
        scores = fit.score_samples(points)
        axes.set_title(
            f"{name}: {len(points):,} rows\nlog-likelihood {scores.sum():,.1f}, or {scores.mean():.3f} a row"
        )
        label_axes(axes, fit, columns)
        axes.label_outer()
    caption = ["A held-out log-likelihood per row far below the training one indicates overfitting."]
    if len(columns) == 2:
        caption.append("The contours enclose 25, 50, 75, 95 and 99% of the Gaussians' mass.")
    return caption + _describe_subset(experiments, columns)


def plot_kmeans(figure: Figure, experiments: Experiments) -> list[str]:
    fit = experiments.fit
    columns = experiments.select_columns(2)
    labelings = {"Mixture": experiments.sample_classes, "k-means": experiments.kmeans_classes}
    for axes, (name, classes) in zip(figure.subplots(1, 2, sharex=True, sharey=True), labelings.items(), strict=True):
        draw_rows(axes, experiments.sample_points[:, columns], classes)
        label_axes(axes, fit, columns)
        axes.set_title(name)
        axes.label_outer()
    figure.suptitle(f"The same rows under k-means, with k = {fit.components}")
    add_class_legend(figure, fit)
    agreement = np.mean(experiments.sample_classes == experiments.kmeans_classes)
    return [
        f"They agree on {agreement:.1%} of the rows.",
        "k-means uses Euclidean distance in the columns' own units, so it favors spherical clusters of equal size.",
        *_describe_subset(experiments, columns),
    ]
