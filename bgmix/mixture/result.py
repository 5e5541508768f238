"""A fitted mixture."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bgmix.errors import InputError
from bgmix.mixture.estep import score_rows
from bgmix.mixture.gaussians import create_gaussians, tile_rows
from bgmix.mixture.noise import NoiseBox
from bgmix.mixture.validation import convert_points
from bgmix.settings.fit import FitSettings

type CriterionTable = dict[str, dict[int, float]]
"""Indexed by model, then by component count. NaN where the fit was degenerate or had too few rows."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixture:
    """G Gaussians in d columns, by descending weight. Classes count from 1, as in mclust; 0 is noise."""

    model: str
    components: int
    log_likelihood: float
    bic: float  # 2 × log-likelihood - parameters × ln(rows): higher is better
    icl: float
    parameters: int
    converged: bool
    iterations: int
    passes: int = field(repr=False)  # over the rows: an accelerated iteration takes up to three
    weights: np.ndarray = field(repr=False)  # (G,); with `noise_weight` they sum to 1
    means: np.ndarray = field(repr=False)  # (G, d)
    covariances: np.ndarray = field(repr=False)  # (G, d, d), for every model
    noise_weight: float = field(repr=False)
    noise_box: NoiseBox | None = field(repr=False)
    log_likelihoods: np.ndarray = field(repr=False)  # (iterations,): after each iteration
    mean_paths: np.ndarray = field(repr=False)  # (iterations + 1, G, d): the initial means first
    bic_table: CriterionTable = field(repr=False)
    icl_table: CriterionTable = field(repr=False)
    points: np.ndarray = field(repr=False)
    names: list[str] = field(repr=False)
    settings: FitSettings = field(repr=False)

    def predict_proba(self, points: Any) -> np.ndarray:
        """Return each row's class probabilities: rows × G, and a last column for the noise component, if any."""
        class_count = self.components + 1 if self.noise_box else self.components
        return self._score_points(points)[:class_count].T

    def predict(self, points: Any) -> np.ndarray:
        """Return each row's most probable class."""
        return self._select_classes(self.predict_proba(points))

    def score_samples(self, points: Any) -> np.ndarray:
        """Return each row's log density."""
        return self._score_points(points)[-1].copy()

    def sample(self, size: int = 1, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return `size` rows drawn from the mixture, and the class of each."""
        rng = np.random.default_rng(seed)
        classes = rng.choice(self.components + 1, size, p=[self.noise_weight, *self.weights])
        points = rng.standard_normal((size, len(self.names)))
        for k, factor in enumerate(np.linalg.cholesky(self.covariances)):
            is_member = classes == k + 1
            points[is_member] = points[is_member] @ factor.T + self.means[k]
        if self.noise_box:
            is_noise = classes == 0
            points[is_noise] = self.noise_box.corner + rng.random(points[is_noise].shape) @ self.noise_box.edges
        return points, classes

    @cached_property
    def z(self) -> np.ndarray:
        """`predict_proba` of the fitted rows."""
        return self.predict_proba(self.points)

    @cached_property
    def classification(self) -> np.ndarray:
        """`predict` of the fitted rows."""
        return self._select_classes(self.z)

    @cached_property
    def uncertainty(self) -> np.ndarray:
        """For each fitted row, the probability that it belongs to another class."""
        return 1 - self.z.max(axis=1)

    @property
    def criterion_table(self) -> CriterionTable:
        """The table of the criterion that selected this fit."""
        return self.icl_table if self.settings.criterion == "icl" else self.bic_table

    def ranking(self) -> list[tuple[str, int, float]]:
        """Return the model, component count and criterion of every valid fit, best first."""
        entries = [
            (model, count, score)
            for model, row in self.criterion_table.items()
            for count, score in row.items()
            if not math.isnan(score)
        ]
        selected = (self.model, self.components)
        return sorted(entries, key=lambda entry: (entry[:2] != selected, -round(entry[2], 6)))

    def format_components(self) -> list[list[str]]:
        """Return a row of text for each class: number, weight, row count, and mean ± deviation in each column."""
        row_counts = np.bincount(self.classification, minlength=self.components + 1)
        deviations = np.sqrt(self.covariances.diagonal(axis1=1, axis2=2))
        rows = []
        for k in range(self.components):
            means = map(_format_mean, self.means[k], deviations[k], strict=True)
            rows.append([str(k + 1), f"{self.weights[k]:.3f}", str(row_counts[k + 1]), *means])
        if self.noise_box:
            rows.append(["noise", f"{self.noise_weight:.3f}", str(row_counts[0]), *[""] * len(self.names)])
        return rows

    def as_dict(self) -> dict[str, Any]:
        """Return the fit as JSON-serializable values."""
        return {
            "model": self.model,
            "components": self.components,
            "log_likelihood": self.log_likelihood,
            "bic": self.bic,
            "icl": self.icl,
            "parameters": self.parameters,
            "converged": self.converged,
            "iterations": self.iterations,
            "criterion": self.settings.criterion,
            "rows": len(self.points),
            "columns": self.names,
            "weights": self.weights.tolist(),
            "means": self.means.tolist(),
            "covariances": self.covariances.tolist(),
            "log_likelihoods": self.log_likelihoods.tolist(),
            "noise_weight": self.noise_weight,
            "bic_table": _replace_nan(self.bic_table),
            "icl_table": _replace_nan(self.icl_table),
        }

    def _select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities.argmax(axis=1) + 1) % (self.components + 1)

    def _score_points(self, values: Any) -> np.ndarray:
        column_count = len(self.names)
        if sorted(map(str, getattr(values, "columns", ()))) == sorted(self.names):  # a data frame, in any column order
            values = values[sorted(values.columns, key=lambda name: self.names.index(str(name)))]
        points, _ = convert_points(values)
        if column_count > 1 and np.ndim(values) == 1:  # a single row
            points = points.T
        if points.shape[1] != column_count:
            raise InputError(f"points has {points.shape[1]} columns; expected {column_count}, as in the fitted rows")
        log_noise_density = -self.noise_box.log_volume if self.noise_box else -np.inf
        rows = tile_rows(points, np.zeros(column_count), log_noise_density)
        gaussians = create_gaussians(np.append(self.weights, self.noise_weight), self.means, self.covariances)
        return score_rows(rows, gaussians)


def _replace_nan(table: CriterionTable) -> dict[str, dict[int, float | None]]:
    return {
        model: {count: None if math.isnan(score) else score for count, score in row.items()}
        for model, row in table.items()
    }


def _format_mean(mean: float, deviation: float) -> str:
    """Round both values to the third significant digit of `deviation`."""
    decimals = 2 - int(np.floor(np.log10(deviation)))
    if not -6 < decimals < 9:
        return f"{mean:.6g} ± {deviation:.3g}"
    decimals = max(decimals, 0)
    return f"{mean:z.{decimals}f} ± {deviation:.{decimals}f}"
