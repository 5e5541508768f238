"""Elements that several plots draw: rows, ellipses and marginal densities, over one or two columns."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bgmix.mixture.result import Mixture
from bgmix.reporting.figures import remove_control_characters

# The dark colors of tab20, then the light ones, without the grays.
_PALETTE = colormaps["tab20"]([0, 2, 4, 6, 8, 10, 12, 16, 18, 1, 3, 5, 7, 9, 11, 13, 17, 19])
_NOISE_COLOR = (0.6, 0.6, 0.6, 1.0)
_MAX_LABEL_LENGTH = 36


def get_class_colors(classes: Any) -> Any:
    """Return RGBA for one class number or an array of them. Class 0 is noise."""
    classes = np.asarray(classes)
    return np.where(classes[..., None] == 0, _NOISE_COLOR, _PALETTE[(classes - 1) % len(_PALETTE)])


def add_class_legend(figure: Figure, fit: Mixture) -> None:
    labels = {number: str(number) for number in range(1, min(fit.components, len(_PALETTE)) + 1)}
    if fit.noise_box:
        labels[0] = "noise"
    handles = [
        Line2D([], [], ls="", marker="o", color=tuple(get_class_colors(number)), label=label)
        for number, label in labels.items()
    ]
    figure.legend(handles=handles, title="Class", loc="outside right center")


def label_axes(axes: Axes, fit: Mixture, columns: list[int]) -> None:
    axes.set_xlabel(_shorten_label(fit.names[columns[0]]))
    axes.set_ylabel(_shorten_label(fit.names[columns[1]]) if len(columns) > 1 else "Density")


def _shorten_label(name: str) -> str:
    name = remove_control_characters(name)
    return name if len(name) <= _MAX_LABEL_LENGTH else f"{name[: _MAX_LABEL_LENGTH - 1]}…"


def draw_rows(axes: Axes, points: np.ndarray, classes: np.ndarray | None = None, marker_sizes: Any = None) -> None:
    """Draw two columns as a scatter plot, or one as a histogram stacked by class."""
    if points.shape[1] == 2:
        if marker_sizes is None:
            marker_sizes = np.clip(4000 / len(points), 3, 14)
        colors = "0.45" if classes is None else get_class_colors(classes)
        x, y = points.T
        axes.scatter(x, y, s=marker_sizes, color=colors, alpha=0.75, linewidths=0, rasterized=len(points) > 300)
        return
    values = points[:, 0]
    if classes is None:
        classes = np.zeros(len(values), dtype=int)
    edges = compute_bin_edges(values)
    baseline = 0.0
    for number in np.unique(classes):
        top = baseline + np.histogram(values[classes == number], edges)[0] / np.diff(edges) / len(values)
        axes.stairs(top, edges, baseline=baseline, fill=True, color=get_class_colors(number), alpha=0.45)
        baseline = top


def compute_bin_edges(values: np.ndarray) -> np.ndarray:
    """Return bins whose width is a multiple of the values' quantization step, so that the histogram does not alias."""
    value_range = np.ptp(values)
    width = value_range / np.clip(2 * np.sqrt(len(values)), 5, 80) or 1.0
    step = np.diff(np.unique(values)).min(initial=value_range) or 1.0
    width = step * np.ceil(width / step)
    edge_count = (value_range + step / 2) // width + 2
    return np.asarray(values.min() - step / 2 + width * np.arange(edge_count))


def draw_components(axes: Axes, fit: Mixture, columns: list[int]) -> None:
    """Draw each component's ellipse at two standard deviations or, over one column, its weighted density."""
    if len(columns) == 1:
        grid = np.linspace(*axes.get_xlim(), 400)
        for number, density in enumerate(compute_marginal_densities(fit, columns, grid[:, None]), 1):
            axes.plot(grid, density, color=get_class_colors(number))
        return
    angles = np.linspace(0, 2 * np.pi, 80)
    unit_circle = np.array([np.cos(angles), np.sin(angles)])
    factors = _compute_cholesky_factors(fit, columns)
    for number, (mean, factor) in enumerate(zip(fit.means[:, columns], factors, strict=True), 1):
        x, y = mean[:, None] + 2 * factor @ unit_circle
        axes.plot(x, y, color=get_class_colors(number) * [0.7, 0.7, 0.7, 1], lw=1.2)
        axes.plot(*mean, "+", color="black", ms=7)


def compute_marginal_densities(fit: Mixture, columns: list[int], positions: np.ndarray) -> np.ndarray:
    """Return each component's weighted density at `positions`, with the other columns integrated out."""
    densities = []
    factors = _compute_cholesky_factors(fit, columns)
    for weight, mean, factor in zip(fit.weights, fit.means[:, columns], factors, strict=True):
        squared_distances = (np.linalg.solve(factor, (positions - mean).T) ** 2).sum(axis=0)
        densities.append(weight * np.exp(-squared_distances / 2) / (np.sqrt(2 * np.pi) * factor.diagonal()).prod())
    return np.array(densities)


def _compute_cholesky_factors(fit: Mixture, columns: list[int]) -> np.ndarray:
    return np.linalg.cholesky(fit.covariances[:, columns][:, :, columns])
