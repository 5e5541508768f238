"""Confusion counts by the rules of changedetection.net (CDnet), and the scores derived from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np

type Scores = dict[str, float | None]

SCORE_TITLES = {
    "recall": "Recall",
    "precision": "Precision",
    "specificity": "Specificity",
    "false_positive_rate": "FPR",
    "false_negative_rate": "FNR",
    "percentage_wrong": "PWC",
    "f_measure": "F",
}


@dataclass(frozen=True)
class Truth:
    """One frame's ground truth as two boolean images. A pixel that is in neither is not scored."""

    foreground: np.ndarray
    background: np.ndarray


def divide_or_none(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


@dataclass(frozen=True)
class Counts:
    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    true_negatives: int = 0

    @classmethod
    def from_mask(cls, mask: np.ndarray, truth: Truth) -> Self:
        """Count the pixels of a boolean `mask`."""
        true_positives = int(np.count_nonzero(mask & truth.foreground))
        false_positives = int(np.count_nonzero(mask & truth.background))
        false_negatives = int(np.count_nonzero(truth.foreground)) - true_positives
        true_negatives = int(np.count_nonzero(truth.background)) - false_positives
        return cls(true_positives, false_positives, false_negatives, true_negatives)

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.true_positives + other.true_positives,
            self.false_positives + other.false_positives,
            self.false_negatives + other.false_negatives,
            self.true_negatives + other.true_negatives,
        )

    @property
    def errors(self) -> int:
        return self.false_positives + self.false_negatives

    @property
    def actual_positives(self) -> int:
        return self.true_positives + self.false_negatives

    @property
    def predicted_positives(self) -> int:
        return self.true_positives + self.false_positives

    @property
    def total(self) -> int:
        return self.true_positives + self.true_negatives + self.errors

    def compute_scores(self) -> Scores:
        """A score whose denominator is zero is None."""
        actual_negatives = self.true_negatives + self.false_positives
        return {
            "recall": divide_or_none(self.true_positives, self.actual_positives),
            "precision": divide_or_none(self.true_positives, self.predicted_positives),
            "specificity": divide_or_none(self.true_negatives, actual_negatives),
            "false_positive_rate": divide_or_none(self.false_positives, actual_negatives),
            "false_negative_rate": divide_or_none(self.false_negatives, self.actual_positives),
            "percentage_wrong": divide_or_none(100 * self.errors, self.total),
            "f_measure": divide_or_none(2 * self.true_positives, 2 * self.true_positives + self.errors),
        }

    def as_json(self) -> dict[str, int]:
        return {
            "true_positives": self.true_positives,
            "false_positives": self.false_positives,
            "false_negatives": self.false_negatives,
            "true_negatives": self.true_negatives,
        }


def average_scores(all_scores: Iterable[Scores]) -> Scores:
    """Return the mean of each score over the entries in which it is defined."""
    all_scores = list(all_scores)
    means: Scores = {}
    for name in SCORE_TITLES:
        values = [value for scores in all_scores if (value := scores[name]) is not None]
        means[name] = fmean(values) if values else None
    return means
