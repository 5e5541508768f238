"""The classic method for one pixel, in plain floats, as the papers give it."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Gaussian:
    weight: float
    mean: np.ndarray
    variance: float

    def get_distance(self, value):
        return np.mean((value - self.mean) ** 2)

    @property
    def rank(self):
        return self.weight / np.sqrt(self.variance)


class ReferencePixel:
    def __init__(self, components=3, background_share=0.7, history=500, match_threshold=3.5, variance_pace=0.25):
        self.max_components, self.fraction, self.history = components, background_share, history
        self.threshold, self.variance_rate_ratio = match_threshold, variance_pace
        self.gaussians, self.update_count = [], 0

    def apply(self, value):
        """Whether the value is foreground."""
        self.update_count += 1
        rate = max(1 / self.update_count, 1 / self.history)
        matches = [g for g in self.gaussians if g.get_distance(value) < self.threshold**2 * g.variance]
        rank = [g is matches[0] for g in self.gaussians].index(True) if matches else None
        is_background = matches and sum(g.weight for g in self.gaussians[:rank]) <= self.fraction

        for gaussian in self.gaussians:
            gaussian.weight *= 1 - rate
        if matches:
            matched = matches[0]
            matched.weight += rate
            rho = rate / matched.weight
            variance_rate_ratio = max(1 / (self.update_count * rate), self.variance_rate_ratio)
            matched.variance = np.clip(
                matched.variance + rho * variance_rate_ratio * (matched.get_distance(value) - matched.variance), 6, 200
            )
            matched.mean = matched.mean + rho * (value - matched.mean)
        else:
            self.gaussians[self.max_components - 1 :] = [Gaussian(rate, np.array(value, float), 30)]
        if not matches or rank:
            self.gaussians.sort(key=lambda gaussian: -gaussian.rank)

        dominant, *others = self.gaussians
        total = sum(gaussian.weight for gaussian in others)
        for gaussian in others:  # a replaced component's weight goes to the trailing components
            gaussian.weight *= (1 - dominant.weight) / total
        return self.update_count > 1 and not is_background


def run_batch_em(values, gaussians, rounds=6):
    """Rounds of EM for spherical Gaussians, beside a faint uniform component."""
    channels = values.shape[1]
    for _ in range(rounds):
        squares = np.array([((values - g.mean) ** 2).sum(axis=1) for g in gaussians])
        variances, weights = np.array([[g.variance, g.weight] for g in gaussians]).T[..., None]
        densities = weights * np.exp(-squares / (2 * variances)) / (2 * np.pi * variances) ** (channels / 2)
        responsibilities = densities / (densities.sum(axis=0) + 0.01 / 256**channels)
        for gaussian, responsibility in zip(gaussians, responsibilities, strict=True):
            gaussian.weight, gaussian.mean = (
                responsibility.sum() / responsibilities.sum(),
                np.average(values, 0, responsibility),
            )
            gaussian.variance = np.clip(
                np.average(((values - gaussian.mean) ** 2).mean(axis=1), 0, responsibility), 6, 200
            )
    return sorted(gaussians, key=lambda gaussian: -gaussian.rank)
