"""The additional fits that the plots compare the selected one with. Each is computed on first use."""

from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from bgmix.errors import InputError
from bgmix.mixture.fit import fit_mixture
from bgmix.mixture.kmeans import run_kmeans
from bgmix.mixture.result import Mixture

RANDOM_START_COUNT = 50
_MAX_SAMPLE_SIZE = 5000  # more rows would slow the random starts and saturate the scatter plots


class Experiments:
    def __init__(self, fit: Mixture) -> None:
        self.fit = fit
        self._permutation = np.random.default_rng(fit.settings.seed).permutation(len(fit.points))
        self.sample_indices = np.sort(self._permutation[:_MAX_SAMPLE_SIZE])
        """The rows that are drawn, and that the random starts are fitted to."""
        self.sample_points = fit.points[self.sample_indices]
        self.sample_classes = fit.classification[self.sample_indices]

    @cached_property
    def plain_fits(self) -> list[Mixture]:
        """The non-degenerate fits from random starts, by plain EM."""
        return self._fit_random_starts(accelerate=False)

    @cached_property
    def accelerated_fits(self) -> list[Mixture]:
        """The non-degenerate fits from the same random starts, with SQUAREM."""
        return self._fit_random_starts(accelerate=True)

    @cached_property
    def median_plain_fit(self) -> Mixture | None:
        """Of the plain fits that reached the highest likelihood, the one with the median iteration count."""
        if not self.plain_fits:
            return None
        maximum = max(fit.log_likelihood for fit in self.plain_fits)
        best_fits = [fit for fit in self.plain_fits if fit.log_likelihood > maximum - 0.5]
        best_fits.sort(key=lambda fit: fit.iterations)
        return best_fits[len(best_fits) // 2]

    @cached_property
    def holdout_split(self) -> tuple[Mixture, np.ndarray]:
        """The model refitted to a random 80% of the rows, and the other 20%."""
        holdout_count = -(-len(self._permutation) // 5)
        holdout_points, training_points = np.split(self.fit.points[self._permutation], [holdout_count])
        return self._refit_model(training_points), holdout_points

    @cached_property
    def kmeans_classes(self) -> np.ndarray:
        """The sample's clusters from the best of ten runs of k-means, numbered to match the mixture's classes."""
        count = self.fit.components
        rng = np.random.default_rng(self.fit.settings.seed)
        results = [run_kmeans(self.sample_points, count, rng, max_iterations=300) for _ in range(10)]
        labels, _ = min(results, key=lambda result: result[1])
        contingency = np.zeros((count, count + 1))
        np.add.at(contingency, (labels, self.sample_classes), 1)
        numbers = np.arange(1, count + 1)
        while True:  # swap the numbers of two clusters while that increases the agreement
            gains = contingency[:, numbers] - contingency[:, numbers].diagonal()
            first, second = np.unravel_index((gains + gains.T).argmax(), gains.shape)
            if first == second:
                return np.asarray(numbers[labels])
            numbers[first], numbers[second] = numbers[second], numbers[first]

    def select_columns(self, count: int) -> list[int]:
        """Return the `count` columns with the highest ratio of between- to within-component variance, in order."""
        fit = self.fit
        within = fit.weights @ fit.covariances.diagonal(axis1=1, axis2=2)
        between = fit.weights @ (fit.means - np.average(fit.means, axis=0, weights=fit.weights)) ** 2
        ranking = np.argsort(-np.round(between / within, 9), kind="stable")
        return sorted(ranking[:count].tolist())

    def _fit_random_starts(self, accelerate: bool) -> list[Mixture]:
        rng = np.random.default_rng(self.fit.settings.seed)
        fits = []
        for _ in range(RANDOM_START_COUNT):
            means = rng.choice(self.sample_points, self.fit.components, replace=False)
            with suppress(InputError):  # a degenerate fit
                fits.append(self._refit_model(self.sample_points, means=means, accelerate=accelerate))
        return fits

    def _refit_model(self, points: np.ndarray, **overrides: Any) -> Mixture:
        fit = self.fit
        settings = asdict(fit.settings) | overrides
        return fit_mixture(points, fit.components, fit.model, noise=bool(fit.noise_box), names=fit.names, **settings)
